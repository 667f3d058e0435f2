"""The video clip of each span of a recording, and the extraction of a result for each span."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from elan_isl.compute.fingerprints import prefetch_fingerprints
from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.context_words import ContextIndex
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.corpus.hand_tiers import compute_sign_intervals
from elan_isl.eaf.elements import Annotation
from elan_isl.errors import Skip, VideoError
from elan_isl.options import HANDS_BY_ROLE, Articulator, Stage
from elan_isl.regions import SignerLocation
from elan_isl.results import Failure
from elan_isl.spans import Clip, Sign
from elan_isl.storage.cache import Cache
from elan_isl.tracking.shared_signers import survey_shared_signers
from elan_isl.tracking.signer_selection import SignerKey, SignerSelectionError, format_several_people_error

MAX_SPAN_MS = 20_000

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class SpanClip:
    """One span of a recording, with the sign that it marks and the clip that shows it."""

    recording: Recording
    annotation: Annotation
    sign: Sign
    clip: Clip

    @property
    def skip_reason(self) -> Skip | None:
        """Why the span cannot be tracked, as far as that is known without the video."""
        if self.annotation.skip_reason:
            return self.annotation.skip_reason
        if self.clip.end_ms - self.clip.start_ms > MAX_SPAN_MS:
            return Skip.TOO_LONG
        return Skip.WHICH_HAND if self.clip.hand in HANDS_BY_ROLE else None


@dataclass(frozen=True)
class SpanResults(Generic[Result]):
    """The outcome of `extract_spans`."""

    recordings: list[Recording]
    """The recordings of the files that did not fail."""
    results: dict[SpanClip, Result | Skip]
    """The result for each selected span of `recordings`, in their order."""
    all_spans: list[SpanClip]
    """Every span, including those that were not selected and those of files that failed during tracking."""
    failures: list[Failure]
    tier_keys: set[tuple[str, str]]
    """The `Sign.video` and `Sign.tier` of each of `recordings`, and of the empty tiers of their files."""


def format_signer_video_id(video_id: str, location: SignerLocation | None) -> str:
    """Return the `Sign.video` of the signer at `location` in `video_id`. Two people at once make two distinct signs."""
    return f"{video_id} {location}" if location else video_id


def build_span_clips(recording: Recording, video_id: str, side: Articulator | None = None) -> Iterator[SpanClip]:
    """Yield a SpanClip for each annotation of `recording`, whose video has the fingerprint `video_id`.

    `side` is the inferred hand, left or right, of a tier that is named for its role.
    """
    hand = side or recording.hand
    signer_video_id = format_signer_video_id(video_id, recording.location)
    tier_hash = _hash_name(recording.tier)
    participant_hash = _hash_name(recording.participant)
    vocabulary = recording.vocabulary
    context_index = ContextIndex(recording.context_annotations)
    intervals = compute_sign_intervals(recording.annotations, recording.other_hand_annotations)
    for annotation, interval in zip(recording.annotations, intervals, strict=True):
        start_ms = interval.start_ms + recording.video.origin_ms
        end_ms = interval.end_ms + recording.video.origin_ms
        sign = Sign(
            gloss=get_training_gloss(annotation),
            video=signer_video_id,
            start_ms=start_ms,
            end_ms=end_ms,
            tier=tier_hash,
            participant=participant_hash,
            entry=vocabulary.get_entry_key(annotation.entry_id) if vocabulary and annotation.entry_id else "",
            context=context_index.find_words(annotation),
        )
        clip_hand = hand if interval.one_handed else None
        clip = Clip(video_id, start_ms, end_ms, recording.location, clip_hand, from_chunks=recording.is_segmented)
        yield SpanClip(recording, annotation, sign, clip)


def extract_spans(
    recordings: Sequence[Recording],
    extract_results: Callable[[list[Clip], Mapping[str, Path]], Iterable[tuple[Clip, Result | Skip | VideoError]]],
    resources: ComputeResources,
    span_filter: Callable[[SpanClip], bool] | None = None,
    sides: Mapping[Recording, Articulator] | None = None,
) -> SpanResults[Result]:
    """Compute a result for each span, and turn each video error into a failure of the files that use that video.

    Args:
        recordings: The recordings whose spans to process.
        extract_results: Takes distinct clips and the path of each `video_id`, and yields each clip with its result.
        resources: The hardware, cache and progress callback.
        span_filter: Selects the spans to process. By default, all are selected.
        sides: The result of `infer_tier_sides`.
    """
    prefetch_fingerprints((recording.video.path for recording in recordings), resources)
    video_ids: dict[Recording, str] = {}
    errors: dict[Path, str] = {}
    for done, recording in enumerate(recordings, 1):
        try:
            video_ids[recording] = get_video_id(recording.video.path, resources.cache)
        except VideoError as error:
            errors[recording.path] = str(error)
        resources.progress(Stage.CHECKING_VIDEOS, done, len(recordings))

    all_spans = [
        span
        for recording, video_id in video_ids.items()
        for span in build_span_clips(recording, video_id, (sides or {}).get(recording))
    ]
    selected_spans = list(filter(span_filter, all_spans))
    trackable_spans = [span for span in selected_spans if not span.skip_reason]
    video_paths = {video_id: recording.video.path for recording, video_id in video_ids.items()}
    results_by_clip: dict[Clip, Result | Skip] = {}
    errors_by_signer = {}
    for clip, result in extract_results(list(dict.fromkeys(span.clip for span in trackable_spans)), video_paths):
        if isinstance(result, VideoError):
            errors_by_signer[SignerKey.from_clip(clip)] = result
        else:
            results_by_clip[clip] = result

    errors |= _find_multi_person_files(trackable_spans, results_by_clip)
    errors |= survey_shared_signers(video_ids, resources)
    for recording, video_id in video_ids.items():
        if signer_error := errors_by_signer.get(SignerKey(video_id, recording.location)):
            errors[recording.path] = format_tier_error(recording, signer_error)
    return SpanResults(
        recordings=[recording for recording in recordings if recording.path not in errors],
        results={
            span: span.skip_reason or results_by_clip[span.clip]
            for span in selected_spans
            if span.recording.path not in errors
        },
        all_spans=all_spans,
        failures=[Failure(path, message) for path, message in errors.items()],
        tier_keys={
            _get_tier_key(recording, tier_name, video_id)
            for recording, video_id in video_ids.items()
            if recording.path not in errors
            for tier_name in (recording.tier, *recording.empty_tier_names)
        },
    )


def get_video_id(video_path: Path, cache: Cache) -> str:
    """Return the fingerprint of the video at `video_path`, from `cache` if possible. Raise VideoError if unreadable."""
    try:
        return cache.fingerprint_video(video_path)
    except OSError as error:
        raise VideoError(
            f'cannot read the video "{video_path}": {error.strerror}.\n  Check its name and permissions.'
        ) from error


def is_mostly_multi_person(multi_person_count: int, total_count: int) -> bool:
    """Return whether over half of `total_count` spans or frames show several people.

    The remainder cannot be trusted then either, since the one person who was detected may be the wrong one.
    """
    return 2 * multi_person_count > total_count


def format_tier_error(recording: Recording, error: VideoError) -> str:
    """Return the message of `error`, with the tier of `recording` if the error concerns who signs that tier."""
    return (
        f'tier "{recording.tier}": {error}'
        if recording.tier and isinstance(error, SignerSelectionError)
        else str(error)
    )


def _find_multi_person_files(spans: Sequence[SpanClip], results_by_clip: Mapping[Clip, object]) -> dict[Path, str]:
    span_counts = Counter(span.recording for span in spans if not span.recording.location)
    multi_person_counts = Counter(
        span.recording for span in spans if results_by_clip.get(span.clip) is Skip.SEVERAL_PEOPLE
    )
    return {
        recording.path: format_tier_error(
            recording, SignerSelectionError(format_several_people_error(recording.video.path.name))
        )
        for recording, span_count in span_counts.items()
        if is_mostly_multi_person(multi_person_counts[recording], span_count)
    }


def _get_tier_key(recording: Recording, tier_name: str, video_id: str) -> tuple[str, str]:
    one_span_recording = replace(recording, tier=tier_name, annotations=(Annotation("", ""),), context_annotations=())
    [span] = build_span_clips(one_span_recording, video_id)
    return span.sign.video, span.sign.tier


def _hash_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:12] if name else ""
