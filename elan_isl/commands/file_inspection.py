"""The inspection of one file for `check`. It continues after an error, so that the user can fix all errors at once."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from threading import Lock

from elan_isl.compute.onnx_runtime import Network
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.gloss_languages import select_label_vocabularies
from elan_isl.corpus.glosses import get_training_gloss, is_doubted
from elan_isl.corpus.recordings import Corpus, check_signers_distinguishable
from elan_isl.eaf.elements import get_tier_name
from elan_isl.eaf.header_records import find_properties_with_removed_text
from elan_isl.eaf.media import LinkedVideo
from elan_isl.errors import ElanIslError, SetupError, Skip, VideoError
from elan_isl.keypoints.networks import get_graphs, get_networks
from elan_isl.keypoints.optimized_graphs import load_optimized_graphs
from elan_isl.keypoints.weights import KeypointNetwork
from elan_isl.options import Articulator, Device, Progress
from elan_isl.regions import Framing, Region, SignerLocation
from elan_isl.reports.preview import PreviewWriter
from elan_isl.results import CheckedFile, CheckedTier, Suggestion
from elan_isl.spans import Clip, Sign
from elan_isl.tiers.gloss_tiers import may_be_generated
from elan_isl.tracking.dominant_hands import build_side_probe, infer_tier_side
from elan_isl.tracking.frame_samples import SAMPLED_FRAME_COUNT, SampledFrame, track_sampled_frames
from elan_isl.tracking.hand_activity import HandActivity, measure_hand_activity
from elan_isl.tracking.jobs import ClipExtractor, ExtractionResult, TrackingJob
from elan_isl.tracking.sampling import SAMPLE_EXTRACTOR, compute_timestep_times_ms
from elan_isl.tracking.shared_signers import find_shared_signer_errors
from elan_isl.tracking.signer_selection import (
    SignerKey,
    SignerSelectionError,
    format_several_people_error,
    select_signers,
)
from elan_isl.tracking.span_clips import SpanClip, build_span_clips, format_tier_error, is_mostly_multi_person
from elan_isl.tracking.survey import find_survey_times_ms
from elan_isl.video import Video, open_video


class FileInspector:
    """A thread-safe inspector of the files of `corpus`.

    Args:
        corpus: Opens the files and finds their videos.
        preview_writer: Saves the tracked frames, if given.
        progress: Receives the progress of downloading the keypoint networks.
        context_tiers: The patterns of the context tiers' names, or None for the default.
    """

    def __init__(
        self,
        corpus: Corpus,
        preview_writer: PreviewWriter | None,
        progress: Progress,
        context_tiers: Sequence[str] | None = None,
    ) -> None:
        self._context_tiers = context_tiers
        self._glossed_signs: dict[Recording, list[Sign]] = {}
        self.tracking_error: str | None = None
        """Why the keypoint networks are unavailable."""
        self._corpus = corpus
        self._corpus_lock = Lock()
        self._preview_writer = preview_writer
        self._select_signer = cache(_select_signer)  # The tiers of both hands share a signer.
        self._measure_activities = cache(_measure_activities)
        self._networks: Mapping[KeypointNetwork, Network] = {}
        try:
            get_graphs(load_optimized_graphs, progress)
            self._networks = get_networks(load_optimized_graphs, Device.CPU)
        except SetupError as error:
            self.tracking_error = str(error)

    @property
    def sign_identities(self) -> set[tuple[str, str, int, int]]:
        """The `Sign.identity` of each glossed span inspected so far, with one language for each vocabulary."""
        vocabularies = select_label_vocabularies(sorted(self._glossed_signs, key=lambda recording: recording.path))
        identities = set()
        for recording, signs in self._glossed_signs.items():
            vocabulary = vocabularies.get(recording)
            for sign in signs:
                gloss = vocabulary.translate_gloss(sign.gloss) if vocabulary else sign.gloss
                identities.add(replace(sign, gloss=gloss).identity)
        return identities

    def inspect_file(self, path: Path) -> CheckedFile:
        """Return how the EAF at `path` is interpreted, with all of its errors."""
        try:
            with self._corpus_lock:
                file = self._corpus.open_file(path)
                tiers = self._corpus.select_tiers(file)
                # The video is filled in below, so that the spans are reported even if it is missing.
                recordings = [file.build_recording(tier, LinkedVideo(path, 0)) for tier in tiers]
        except ElanIslError as error:
            return CheckedFile(path, faults=(str(error),))

        checked_tiers = []
        recordings_with_video = []
        for tier, recording in zip(tiers, recordings, strict=True):
            try:
                with self._corpus_lock:
                    recordings_with_video.append(replace(recording, video=file.select_video(tier)))
                checked_tiers.append(self._inspect_video(recordings_with_video[-1]))
            except ElanIslError as error:
                spans = build_span_clips(recording, f"{path} {recording.participant}")
                checked_tier = self._inspect_spans(recording, {span: span.skip_reason for span in spans})
                checked_tiers.append(replace(checked_tier, fault=str(error)))
            context_tiers = file.select_context_tiers(tier, self._context_tiers)
            checked_tiers[-1] = replace(checked_tiers[-1], context_tiers=tuple(map(get_tier_name, context_tiers)))
        errors = [tier.fault for tier in checked_tiers if tier.fault]
        try:
            check_signers_distinguishable(recordings_with_video)
        except ElanIslError as error:
            errors.append(str(error))
        if self._networks:
            errors += find_shared_signer_errors(
                recordings_with_video, lambda recording: self._select_signer(recording.video.path, recording.location)
            ).values()

        read_names = {name for tier in checked_tiers for name in (tier.name, *tier.context_tiers)}
        other_tiers = [
            tier for tier in file.document.tiers if get_tier_name(tier) not in read_names and not may_be_generated(tier)
        ]
        return CheckedFile(
            path=path,
            tiers=tuple(checked_tiers),
            other_tiers=tuple(map(get_tier_name, other_tiers)),
            videos=file.video_names,
            settings=file.settings.path,
            rules=tuple(rule.number for rule in file.rules if any(file.is_covered_by(rule, tier) for tier in tiers)),
            faults=tuple(dict.fromkeys(errors)),
            properties_with_removed_text=find_properties_with_removed_text(file.document.root),
        )

    def _inspect_video(self, recording: Recording) -> CheckedTier:
        inferred_hand = self._infer_hand(recording)
        spans = list(build_span_clips(recording, str(recording.video.path.resolve()), inferred_hand))
        skip_reasons = {span: span.skip_reason for span in spans}
        with open_video(recording.video.path) as video:
            skip_reasons |= dict.fromkeys(_find_damaged_spans(video, spans), Skip.DAMAGED_VIDEO)
            outside_spans = list(_find_spans_outside(video, [span for span in spans if not span.skip_reason]))
            skip_reasons |= dict.fromkeys(outside_spans, Skip.OUTSIDE_VIDEO)
            usable_spans = [span for span in spans if not skip_reasons[span]]
            checked_tier = replace(
                self._inspect_spans(recording, skip_reasons),
                video=recording.video.path,
                substitute_for=recording.video.substitute_for,
                offset_ms=recording.video.origin_ms,
                inferred_hand=inferred_hand,
            )
            framing = self._select_signer(recording.video.path, recording.location) if self._networks else None
            if isinstance(framing, SignerSelectionError):
                return replace(
                    checked_tier,
                    preview=self._write_numbered_people(recording, video, framing.regions),
                    fault=format_tier_error(recording, framing),
                    signer_regions=framing.regions,
                )
            if isinstance(framing, VideoError):
                raise framing
            sampled_frames = (
                track_sampled_frames(usable_spans, video, framing, self._networks) if self._networks else []
            )
        preview_path = None
        if self._preview_writer and sampled_frames:
            preview_path = self._preview_writer.write_preview(recording, sampled_frames)
        return replace(
            checked_tier,
            glances=Counter(frame.skip_reason for frame in sampled_frames),
            preview=preview_path,
            fault=_find_video_error(recording, sampled_frames, all_outside=bool(outside_spans) and not usable_spans),
        )

    def _infer_hand(self, recording: Recording) -> Articulator | None:
        """Return what `infer_tier_sides` would for `recording`, but without the cache."""
        probe = build_side_probe(recording)
        if not probe or not self._networks:
            return None
        video_path = recording.video.path
        framing = self._select_signer(video_path, recording.location)
        if isinstance(framing, VideoError):
            return None
        spans = (span for span in build_span_clips(probe, str(video_path)) if not span.skip_reason)
        clips = tuple(span.clip._replace(framing=framing) for span in spans)
        return infer_tier_side(recording, self._measure_activities(video_path, clips))

    def _write_numbered_people(self, recording: Recording, video: Video, regions: Sequence[Region]) -> Path | None:
        if not self._preview_writer or not regions:
            return None
        times_ms = find_survey_times_ms(video)
        [frames] = video.read_frames([times_ms[1 :: math.ceil(len(times_ms) / SAMPLED_FRAME_COUNT)]])
        return self._preview_writer.write_numbered_people(recording, list(filter(None, frames)), regions)

    def _inspect_spans(self, recording: Recording, skip_reasons: Mapping[SpanClip, Skip | None]) -> CheckedTier:
        self._glossed_signs[recording] = [
            span.sign for span, skip_reason in skip_reasons.items() if span.sign.gloss and not skip_reason
        ]
        return CheckedTier(
            name=recording.tier,
            participant=recording.participant,
            hand=recording.hand,
            side=recording.side,
            region=recording.region,
            spans=tuple(
                Suggestion(span.annotation.id, *span.annotation.times, skipped=skip_reason)
                for span, skip_reason in skip_reasons.items()
            ),
            glossed_count=sum(bool(get_training_gloss(annotation)) for annotation in recording.annotations),
            doubted_count=sum(map(is_doubted, recording.annotations)),
        )


def _find_damaged_spans(video: Video, spans: Sequence[SpanClip]) -> Iterator[SpanClip]:
    """Find the spans whose data is lost. Corruption within a frame shows only when a command decodes that frame."""
    for span in spans:
        if not span.skip_reason and any(map(video.is_data_lost, compute_timestep_times_ms(span.clip))):
            yield span


def _select_signer(video_path: Path, location: SignerLocation | None) -> Framing | VideoError | None:
    """Survey in this thread and without the cache, whose key would require reading the whole video."""

    def run_survey(survey: ClipExtractor, clips: list[Clip]) -> Iterable[tuple[Clip, ExtractionResult]]:
        return TrackingJob(survey, video_path, clips).compute_results(Device.CPU) if clips else ()

    key = SignerKey(str(video_path), location)
    return select_signers([key], {key.video_id: video_path}, run_survey)[key]


def _measure_activities(video_path: Path, clips: tuple[Clip, ...]) -> list[HandActivity]:
    results = TrackingJob(SAMPLE_EXTRACTOR, video_path, list(clips)).compute_results(Device.CPU) if clips else ()
    return [measure_hand_activity(sample) for _, sample in results if not isinstance(sample, Skip | VideoError)]


def _find_spans_outside(video: Video, spans: Sequence[SpanClip]) -> Iterator[SpanClip]:
    """Search inwards from both ends, so that a tier with no such span costs only two frames."""

    def lacks_frame(timestep: int, span: SpanClip) -> bool:
        time_ms = compute_timestep_times_ms(span.clip)[timestep]
        return not video.read_frame(time_ms) and not video.is_damaged(time_ms)

    yield from takewhile(partial(lacks_frame, 0), sorted(spans, key=lambda span: span.clip.start_ms))
    yield from takewhile(partial(lacks_frame, -1), sorted(spans, key=lambda span: -span.clip.end_ms))


def _find_video_error(recording: Recording, sampled_frames: Sequence[SampledFrame], all_outside: bool) -> str | None:
    if all_outside:
        return (
            f'every span of tier "{recording.tier}" lies outside "{recording.video.path.name}".\n'
            "  Check that it is the right video, and check its offset."
        )
    multi_person_count = sum(frame.skip_reason is Skip.SEVERAL_PEOPLE for frame in sampled_frames)
    if not recording.location and is_mostly_multi_person(multi_person_count, len(sampled_frames)):
        return format_tier_error(
            recording, SignerSelectionError(format_several_people_error(recording.video.path.name))
        )
    return None
