"""Stretches: the parts of a signer's video in which the user has marked no span."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from elan_isl.corpus.corpus_file import Recording
from elan_isl.eaf.elements import normalize_text
from elan_isl.spans import TimeInterval
from elan_isl.tracking.span_clips import MAX_SPAN_MS

MIN_STRETCH_MS = 1000
"""A shorter gap between two spans is the transition from one sign to the next."""
OPEN_END_MS = 2**53
"""The end of the last stretch of a video whose duration has not been read."""


def find_stretches(recordings: Sequence[Recording]) -> dict[Recording, list[TimeInterval]]:
    """Return the stretches of each signer of each file in timeline time, under the first of that signer's `recordings`.

    In a segmented file, an empty span does not end a stretch, since its boundaries may be wrong.
    """
    recordings_by_signer = defaultdict(list)
    for recording in recordings:
        recordings_by_signer[recording.path, recording.video, recording.location].append(recording)
    return {
        signer_recordings[0]: _find_gaps(span for tier in signer_recordings for span in _list_marked_spans(tier))
        for signer_recordings in recordings_by_signer.values()
    }


def clip_stretches(stretches: Iterable[Sequence[int]], origin_ms: int, video_end_ms: int) -> list[TimeInterval]:
    """Convert `stretches` to video time by `origin_ms`, and return their parts from 0 to `video_end_ms`."""
    intervals = []
    for start_ms, end_ms in stretches:
        interval = TimeInterval(max(0, start_ms + origin_ms), min(end_ms + origin_ms, video_end_ms))
        is_whole_timeline = (start_ms, end_ms) == (0, OPEN_END_MS)
        if interval.duration_ms >= (1 if is_whole_timeline else MIN_STRETCH_MS):
            intervals.append(interval)
    return intervals


def _list_marked_spans(recording: Recording) -> list[TimeInterval]:
    return [
        TimeInterval(*span.times)
        for span in recording.annotations
        if not span.skip_reason
        and span.end_ms - span.start_ms <= MAX_SPAN_MS
        and (normalize_text(span.value) or not recording.is_segmented)
    ]


def _find_gaps(spans: Iterable[TimeInterval]) -> list[TimeInterval]:
    gaps = []
    start_ms = 0
    for span in sorted(spans):
        if span.start_ms - start_ms >= MIN_STRETCH_MS:
            gaps.append(TimeInterval(start_ms, span.start_ms))
        start_ms = max(start_ms, span.end_ms)
    return [*gaps, TimeInterval(start_ms, OPEN_END_MS)]
