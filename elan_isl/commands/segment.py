"""The command that proposes a span for each sign, and creates an EAF for a bare video."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, permutations
from pathlib import Path

from elan_isl.commands.file_batch import SavePlan, reread_document
from elan_isl.commands.run_context import RunContext
from elan_isl.compute.fingerprints import prefetch_fingerprints
from elan_isl.corpus.bare_videos import (
    create_blank_document,
    find_eafs_and_videos,
    get_eaf_path,
    get_eaf_paths,
    is_video,
)
from elan_isl.corpus.corpus_file import CorpusFile, Recording, compute_document_digest
from elan_isl.corpus.paths import InputPaths, read_document
from elan_isl.corpus.recordings import Corpus, check_signers_distinguishable
from elan_isl.eaf.document import Document, read_media_links
from elan_isl.eaf.elements import get_tier_name, normalize_text
from elan_isl.eaf.media import find_time_origins
from elan_isl.eaf.saving import save_new_file
from elan_isl.errors import EafError, ElanIslError
from elan_isl.options import (
    SIGNS_TIER,
    Convention,
    Device,
    Progress,
    Signing,
    Stage,
    StrPath,
    ignore_progress,
    parse_choice,
)
from elan_isl.results import SegmentationReport, SegmentedFile, SegmentedTier
from elan_isl.spans import Clip, TimeInterval
from elan_isl.tasks.gloss_recognition.model_file import Model
from elan_isl.tasks.segmentation.inference import Segmentation, convert_to_timeline, create_window_tracker, segment_clip
from elan_isl.tasks.segmentation.selection import SegmenterSelector, SelectedSegmenter
from elan_isl.tiers.span_proposals import SpanWriter, align_with_other_hand
from elan_isl.tracking.shared_signers import survey_shared_signers
from elan_isl.tracking.video_windows import WindowTracker, build_full_video_clip

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SegmentationRequest:
    """The validated arguments of `segment`."""

    tier_names: Sequence[str]
    model: StrPath | None
    media_dirs: Sequence[StrPath]
    dry_run: bool
    signing: Signing = Signing.AUTO
    convention: Convention = Convention.AUTO
    example_recordings: Sequence[Recording] = ()
    """Tiers of files that are not segmented, whose spans show how the user marks signs."""


@dataclass(frozen=True)
class _FilePlan:
    eaf_path: Path
    new_content: bytes | None
    """The document to start from, if the file does not exist yet."""
    digest: bytes
    recordings: Sequence[Recording]
    """The tiers that take spans."""
    example_recordings: Sequence[Recording]
    """The tiers whose spans show how the user marks signs."""
    video_clips: dict[Recording, Clip] = field(default_factory=dict)
    """The whole video of each of `recordings`."""


def segment(
    files: Iterable[StrPath] | StrPath,
    *,
    model: StrPath | None = None,
    tiers: Sequence[str] = (),
    signing: Signing = Signing.AUTO,
    media_dirs: Sequence[StrPath] = (),
    dry_run: bool = False,
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    convention: Convention = Convention.AUTO,
) -> SegmentationReport:
    """Propose a span for each sign. A span that the user made, moved, glossed or deleted stays that way.

    A file that fails is left unchanged, and is listed in the report's `failures`.

    Args:
        files: EAF files, videos, directories or glob patterns. A bare video gets a new EAF beside it.
        model: A model made by `train`, whose adapted segmenter to use.
        tiers: The tiers to put the spans on, one for each signer or for each hand. The default is "Signs".
        signing: Whether the signs are continuous or isolated. By default, this is detected for each video.
        media_dirs: Additional directories to search for videos.
        dry_run: Whether to compute the report without saving any EAF.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
        convention: Whether the spans touch or cover only the strokes. By default, they follow the model's segmenter, or
            else the user's own spans in `files`, and otherwise touch.
    """
    tier_names = [tiers] if isinstance(tiers, str) else list(tiers) or [SIGNS_TIER]
    if not all(normalize_text(name) and name.isprintable() for name in tier_names):
        raise ElanIslError("a tier's name is empty, or has a control character.\n  Check `tiers`.")
    request = SegmentationRequest(
        tier_names=tier_names,
        model=model,
        media_dirs=media_dirs,
        dry_run=dry_run,
        signing=parse_choice(Signing, signing),
        convention=parse_choice(Convention, convention),
    )
    paths = find_eafs_and_videos(files)
    with RunContext(device, jobs, scheduler, progress) as context:
        return segment_files(context, paths, request)


def segment_files(context: RunContext, paths: InputPaths, request: SegmentationRequest) -> SegmentationReport:
    """Segment the EAFs and videos `paths` as `request` asks, and report the failures of `context`."""
    gloss_model = context.load_model(request.model)
    corpus = Corpus(get_eaf_paths(paths), (), request.media_dirs, new_tier_names=request.tier_names)
    plans_by_source = context.process_files(paths, partial(_plan_file, corpus, request.tier_names))
    prefetch_fingerprints(
        (recording.video.path for plan in plans_by_source.values() for recording in plan.recordings), context.resources
    )
    plans_by_source = context.process_files(
        list(plans_by_source), lambda path: _add_video_clips(context, plans_by_source[path]), Stage.CHECKING_VIDEOS
    )
    plans = {plan.eaf_path: plan for plan in plans_by_source.values()}
    save_plan = SavePlan(context, list(plans), dry_run=request.dry_run)
    failed_paths = context.failed_paths
    eaf_paths = [path for path in plans if path not in failed_paths]
    videos = [video for path in eaf_paths for video in _list_videos(plans[path].video_clips)]
    examples = [recording for path in eaf_paths for recording in plans[path].example_recordings]
    selector = SegmenterSelector(
        gloss_model.segmenter, request.convention, [*examples, *request.example_recordings], context.resources
    )
    tracker = create_window_tracker(videos, context.resources)

    def segment_file(eaf_path: Path) -> SegmentedFile:
        plan = plans[eaf_path]
        selected = selector.select_segmenter(plan.example_recordings)
        return _write_file(save_plan, plan, _segment_videos(plan.video_clips, tracker, selected, request.signing))

    segmented_files = context.process_files(eaf_paths, segment_file)
    return SegmentationReport(
        files=tuple(segmented_files.values()),
        adapted=selector.model_segmenter is not None,
        failures=tuple(context.failures),
        usage=context.hardware.usage,
        obstacles=save_plan.obstacles,
    )


def segment_recordings(
    context: RunContext, recordings: Sequence[Recording], model: Model, signing: Signing, convention: Convention
) -> tuple[list[SegmentedTier], bool]:
    """Detect the spans for each of `recordings`, without saving them or avoiding existing spans.

    Args:
        context: The run.
        recordings: Each selects a video, a signer and possibly a hand.
        model: Supplies the segmenter, if it has an adapted one.
        signing: Whether the signs are continuous or isolated.
        convention: As for `segment`.

    Returns:
        A tier for each recording, and whether the segmenter of `model` was used.
    """
    selector = SegmenterSelector(model.segmenter, convention, recordings, context.resources)
    context.source_paths.update(recording.video.path for recording in recordings)
    video_clips = _build_video_clips(context, recordings)
    tracker = create_window_tracker(_list_videos(video_clips), context.resources)
    tiers = _segment_videos(video_clips, tracker, selector.select_segmenter(recordings[:1]), signing)
    return tiers, selector.model_segmenter is not None


def _build_video_clips(context: RunContext, recordings: Iterable[Recording]) -> dict[Recording, Clip]:
    return {
        recording: build_full_video_clip(recording.video.path, recording.location, context.resources.cache)
        for recording in recordings
    }


def _list_videos(video_clips: Mapping[Recording, Clip]) -> list[tuple[Clip, Path]]:
    """Return each distinct clip of `video_clips` with its path. The tiers of a signer's two hands share one."""
    return list({clip: recording.video.path for recording, clip in video_clips.items()}.items())


def _plan_file(corpus: Corpus, tier_names: Sequence[str], path: Path) -> _FilePlan:
    eaf_path = get_eaf_path(path)
    is_new = is_video(path) and not os.path.lexists(eaf_path)
    if is_video(path) and not is_new and not _was_created_for(eaf_path, path):
        raise EafError(
            f'"{eaf_path.name}" exists already, and is never replaced.\n'
            "  If it belongs to this video, pass that file instead. If not, rename one of them."
        )
    document = create_blank_document(path) if is_new else read_document(eaf_path)
    file, tiers = corpus.open_revision(SpanWriter(document, tier_names))
    recordings = [file.build_recording(tier, file.select_video(tier)) for tier in tiers]
    check_signers_distinguishable(recordings)
    return _FilePlan(
        eaf_path=eaf_path,
        new_content=document.content if is_new else None,
        digest=compute_document_digest(document),
        recordings=recordings,
        example_recordings=_find_example_recordings(file, recordings),
    )


def _add_video_clips(context: RunContext, plan: _FilePlan) -> _FilePlan:
    plan = replace(plan, video_clips=_build_video_clips(context, plan.recordings))
    _check_clips_distinct(plan.video_clips)
    video_ids = {recording: clip.video_id for recording, clip in plan.video_clips.items()}
    if message := survey_shared_signers(video_ids, context.resources).get(plan.eaf_path):
        raise EafError(message)
    return plan


def _find_example_recordings(file: CorpusFile, recordings: Sequence[Recording]) -> Sequence[Recording]:
    """Return `recordings`, the tiers that take spans, and the file's other gloss tiers."""
    names = {recording.tier for recording in recordings}
    try:
        tiers = [tier for tier in file.select_tiers() if get_tier_name(tier) not in names]
        return [*recordings, *(file.build_recording(tier, file.select_video(tier)) for tier in tiers)]
    except ElanIslError as error:  # A file that is being segmented need not have a gloss tier.
        logger.debug("%s: no other tier shows the convention: %s", file.document.path, error)
        return recordings


def _check_clips_distinct(video_clips: Mapping[Recording, Clip]) -> None:
    for first, second in combinations(video_clips, 2):
        are_two_hands = (
            first.has_other_hand_tier and second.has_other_hand_tier and first.hand and first.hand.other is second.hand
        )
        if video_clips[first] == video_clips[second] and not are_two_hands:
            raise EafError(
                f'tiers "{first.tier}" and "{second.tier}" would get the same spans: they have one signer, and '
                "are not that signer's two hands.\n"
                '  Pass `tiers` with one tier for each signer, or for each hand, such as "Signs RH" and "Signs LH".'
            )


def _was_created_for(eaf_path: Path, video_path: Path) -> bool:
    """Return whether an earlier run created `eaf_path` for `video_path`, so that the command can be repeated."""
    links_video = os.path.isfile(video_path) and find_time_origins(video_path, read_media_links(eaf_path), eaf_path)
    return bool(links_video) and Document.read_file(eaf_path).root.get("AUTHOR") == "elan-isl"


def _segment_videos(
    video_clips: Mapping[Recording, Clip], tracker: WindowTracker, selected: SelectedSegmenter, signing: Signing
) -> list[SegmentedTier]:
    """Return a tier for each recording of `video_clips`. Each clip is segmented once."""
    segmentations = {
        clip: segment_clip(clip, tracker, selected.segmenter, signing) for clip, _ in _list_videos(video_clips)
    }
    return [_build_tier(recording, segmentations[clip], selected) for recording, clip in video_clips.items()]


def _build_tier(recording: Recording, segmentation: Segmentation, selected: SelectedSegmenter) -> SegmentedTier:
    hand = segmentation.resolve_hand(recording.hand if recording.has_other_hand_tier else None)
    return SegmentedTier(
        name=recording.tier,
        video=recording.video.path,
        time_origin_ms=recording.video.origin_ms,
        side=recording.side,
        region=recording.region,
        signing=segmentation.signing,
        spans=tuple(convert_to_timeline(segmentation.select_spans(hand), recording.video.origin_ms)),
        kept_count=0,
        crowded_ms=segmentation.multi_person_ms,
        damaged=tuple(segmentation.damaged_intervals),
        substitute_for=recording.video.substitute_for,
        hand=hand,
        convention=selected.segmenter.convention,
        learned_span_count=selected.learned_span_count,
        adaptation=selected.adaptation,
    )


def _write_file(save_plan: SavePlan, plan: _FilePlan, detected_tiers: Sequence[SegmentedTier]) -> SegmentedFile:
    eaf_path = plan.eaf_path
    document = Document(eaf_path, plan.new_content) if plan.new_content else reread_document(eaf_path, plan.digest)
    writer = SpanWriter(document, [tier.name for tier in detected_tiers])
    elements = dict(zip(plan.video_clips, writer.tiers, strict=True))
    detected_spans = {
        recording: list(map(TimeInterval._make, tier.spans))
        for recording, tier in zip(plan.video_clips, detected_tiers, strict=True)
    }
    spans = dict(detected_spans)
    for recording, other in permutations(plan.video_clips, 2):
        if plan.video_clips[recording] == plan.video_clips[other]:
            user_spans = writer.find_user_spans(elements[other])
            spans[recording] = align_with_other_hand(detected_spans[recording], detected_spans[other], user_spans)
    written_tiers = []
    for recording, detected_tier in zip(plan.video_clips, detected_tiers, strict=True):
        proposal = writer.propose_spans(elements[recording], spans[recording])
        written_tiers.append(replace(detected_tier, spans=proposal.spans, kept_count=proposal.kept_count))
    if plan.new_content and not save_plan.dry_run:
        save_new_file(writer, [tier.video for tier in detected_tiers])
        return SegmentedFile(eaf_path, tuple(written_tiers), written=eaf_path, backup=None)
    return SegmentedFile(eaf_path, tuple(written_tiers), *save_plan.save_revision(writer))
