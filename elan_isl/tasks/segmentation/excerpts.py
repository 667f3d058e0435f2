"""Selecting and tracking the annotated excerpts of a corpus on which the segmenter is adapted."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.eaf.elements import Annotation
from elan_isl.errors import VideoError
from elan_isl.spans import Clip, IntervalIndex, TimeInterval
from elan_isl.storage.cache import Cache
from elan_isl.tasks.segmentation.inference import SEGMENTER_TRACKING
from elan_isl.tracking.excerpt_tracking import ExcerptTracker
from elan_isl.tracking.span_clips import get_video_id
from elan_isl.tracking.trajectories import Trajectory, build_trajectory

logger = logging.getLogger(__name__)

MAX_GAP_MS = 3000  # A longer gap between spans may contain signs that are not annotated.
MAX_EXCERPT_MS = 12_000
MIN_EXCERPT_SPAN_COUNT = 3
EXCERPT_MARGIN_MS = 500
MIN_USER_SPAN_FRACTION = 0.25  # A user who corrects proposed spans leaves some of them unchanged.


@dataclass(frozen=True)
class TrainingExcerpt:
    """A clip with the consecutive spans that it contains, in video time."""

    video_path: Path
    clip: Clip
    spans: tuple[TimeInterval, ...]


@dataclass(frozen=True, eq=False)
class TrackedExcerpt:
    """The hand trajectory of a `TrainingExcerpt`, with its spans in video time."""

    trajectory: Trajectory
    spans: tuple[TimeInterval, ...]


def select_excerpts(recordings: Sequence[Recording], budget_ms: float, cache: Cache) -> list[TrainingExcerpt]:
    """Return a reproducible random sample of excerpts of `recordings` that last at most `budget_ms` in total.

    If a signer has several tiers for one video, only the one with the most spans of the user's is used. `cache`
    holds the fingerprints of the videos.
    """
    largest_recordings = {}
    for recording in sorted(recordings, key=lambda recording: (_count_user_spans(recording), recording.tier)):
        with suppress(VideoError):  # An unreadable video is reported by the step that needs it.
            largest_recordings[get_video_id(recording.video.path, cache), str(recording.location or "")] = recording
    excerpts = [
        excerpt
        for (video_id, _), recording in sorted(largest_recordings.items())
        for excerpt in _iter_excerpts(recording, video_id)
    ]
    shuffled_indices = np.random.default_rng(0).permutation(len(excerpts))
    durations_ms = np.array([excerpt.clip.end_ms - excerpt.clip.start_ms for excerpt in excerpts])
    selected_indices = shuffled_indices[durations_ms[shuffled_indices].cumsum() <= budget_ms]
    return [excerpts[index] for index in sorted(selected_indices)]


def track_training_excerpts(excerpts: Sequence[TrainingExcerpt], resources: ComputeResources) -> list[TrackedExcerpt]:
    """Track the hands in each of `excerpts`, omitting those whose video cannot be read."""
    video_paths = {excerpt.clip.video_id: excerpt.video_path for excerpt in excerpts}
    clips = [excerpt.clip for excerpt in excerpts]
    tracker = ExcerptTracker(clips, video_paths, SEGMENTER_TRACKING, resources)
    tracked_excerpts = []
    for excerpt in excerpts:
        try:
            tracked_excerpts.append(TrackedExcerpt(build_trajectory(tracker.get_frames(excerpt.clip)), excerpt.spans))
        except VideoError as error:
            logger.info("Omitting a training excerpt of %s: %s", excerpt.video_path, error)
    return tracked_excerpts


def _count_user_spans(recording: Recording) -> int:
    return sum(span.id not in recording.proposed_ids for span in recording.annotations)


def _iter_excerpts(recording: Recording, video_id: str) -> Iterator[TrainingExcerpt]:
    """Yield an excerpt for each group of spans that is large enough and that the user has created or corrected.

    The user's spans alone delimit the groups. The proposed spans between them count as confirmed only on a tier where
    the user has corrected some, so that filling the gaps of a tier does not change the next adaptation.
    """
    confirmed_ids = recording.proposed_ids if recording.proposal_count > len(recording.proposed_ids) else frozenset()
    proposed_index = IntervalIndex(span for span in recording.annotations if span.id in confirmed_ids)
    user_spans = [span for span in recording.annotations if span.id not in recording.proposed_ids]
    for user_group in filter(None, _group_consecutive_spans(user_spans)):
        proposed_spans = proposed_index.find_overlapping(TimeInterval(user_group[0].start_ms, user_group[-1].end_ms))
        group = sorted([*user_group, *proposed_spans], key=lambda span: span.times)
        if len(group) >= MIN_EXCERPT_SPAN_COUNT and len(user_group) >= MIN_USER_SPAN_FRACTION * len(group):
            spans = tuple(TimeInterval(*span.times).shift_by(recording.video.origin_ms) for span in group)
            start_ms = spans[0].start_ms - EXCERPT_MARGIN_MS
            end_ms = spans[-1].end_ms + EXCERPT_MARGIN_MS
            yield TrainingExcerpt(recording.video.path, Clip(video_id, start_ms, end_ms, recording.location), spans)


def _group_consecutive_spans(annotations: Sequence[Annotation]) -> Iterator[list[Annotation]]:
    """Split `annotations` at each overlap or long gap, and wherever a group would exceed `MAX_EXCERPT_MS`."""
    group: list[Annotation] = []
    for span in annotations:
        if span.skip_reason or span.end_ms <= span.start_ms:
            continue
        if group:
            gap_ms = span.start_ms - group[-1].end_ms
            if not 0 <= gap_ms <= MAX_GAP_MS or span.end_ms - group[0].start_ms > MAX_EXCERPT_MS:
                yield group
                group = []
        group.append(span)
    yield group
