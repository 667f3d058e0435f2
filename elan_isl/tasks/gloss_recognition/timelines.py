"""The examples of each video in time order, which give a span its overlapping and its neighboring examples."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elan_isl.spans import Sign

# Two videos with this many identical annotations are treated as copies of one video, such as a transcoded one.
MIN_DUPLICATE_VIDEO_ANNOTATION_COUNT = 3
# Shorter spans are padded to one frame for the overlap test, because spans within a frame show the same image.
MIN_SPAN_DURATION_MS = 40


# A longer pause between two signs ends a phrase, so that they are not neighbors.
MAX_NEIGHBOR_GAP_MS = 1500
NO_ROW = -1


class Timeline(NamedTuple):
    """The examples of one video, sorted by start time."""

    rows: NDArray[np.intp]
    starts_ms: NDArray[np.float64]
    ends_ms: NDArray[np.float64]

    def compute_gaps_ms(self, sign: Sign) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the time from each example's end to the start of `sign`, and from its end to each example's start.

        Both are negative for an example that overlaps `sign`. Spans that only touch do not overlap.
        """
        start_ms, end_ms = _pad_interval(sign)
        return start_ms - self.ends_ms, self.starts_ms - end_ms


class TimelineIndex:
    """Groups examples by video. Copies of a video, detected by their identical annotations, count as one video."""

    def __init__(self, signs: Iterable[Sign] = ()) -> None:
        self._intervals_by_video: dict[str, list[tuple[float, float, int]]] = defaultdict(list)
        self._row_count = 0
        self._first_video_by_annotation: dict[tuple[str, int, int, str], str] = {}
        self._shared_annotations: set[tuple[tuple[str, int, int, str], str]] = set()
        self._shared_counts: Counter[tuple[str, str]] = Counter()
        self._copies_by_video: dict[str, frozenset[str]] = {}
        self._neighbor_rows = np.zeros((2, 0), np.intp)
        self._changed_videos: set[str] = set()
        self._timelines: dict[frozenset[str], Timeline] = {}
        self.add_examples(signs)

    def add_examples(self, signs: Iterable[Sign]) -> None:
        """Append `signs`, which take the next row numbers."""
        for sign in signs:
            self._intervals_by_video[sign.video].append((*_pad_interval(sign), self._row_count))
            self._row_count += 1
            self._detect_copy(sign)
            self._timelines.pop(self._get_copies(sign.video), None)
            self._changed_videos.add(sign.video)

    def get_neighbor_rows(self) -> NDArray[np.intp]:
        """Return the row of the previous and of the next example of each example, or NO_ROW, with shape (2, rows)."""
        if self._changed_videos:
            added_count = self._row_count - self._neighbor_rows.shape[1]
            self._neighbor_rows = np.pad(self._neighbor_rows, [(0, 0), (0, added_count)], constant_values=NO_ROW)
            for video in self._changed_videos:
                rows, starts_ms, ends_ms = self._get_timeline(self._get_copies(video))
                # Spans that overlap, such as those of two hands, are simultaneous and not consecutive.
                previous = np.searchsorted(np.maximum.accumulate(ends_ms), starts_ms, side="right") - 1
                following = np.searchsorted(starts_ms, ends_ms)
                has_previous = (previous >= 0) & (starts_ms - ends_ms[previous] <= MAX_NEIGHBOR_GAP_MS)
                has_next = np.append(starts_ms, np.inf)[following] - ends_ms <= MAX_NEIGHBOR_GAP_MS
                self._neighbor_rows[0, rows] = np.where(has_previous, rows[previous], NO_ROW)
                self._neighbor_rows[1, rows] = np.where(has_next, rows.take(following, mode="clip"), NO_ROW)
            self._changed_videos.clear()
        return self._neighbor_rows

    def get_timelines(self, signs: Sequence[Sign]) -> list[Timeline]:
        """Return the timeline of the video of each of `signs`. Their annotations also serve to detect copies."""
        for sign in signs:
            self._detect_copy(sign)
        return [self._get_timeline(self._get_copies(sign.video)) for sign in signs]

    def _get_copies(self, video: str) -> frozenset[str]:
        return self._copies_by_video.setdefault(video, frozenset([video]))

    def _get_timeline(self, videos: frozenset[str]) -> Timeline:
        if videos not in self._timelines:
            intervals = sorted(interval for video in videos for interval in self._intervals_by_video.get(video, ()))
            starts_ms, ends_ms, rows = np.array(intervals, float).reshape(-1, 3).T.copy()
            self._timelines[videos] = Timeline(rows.astype(np.intp), starts_ms, ends_ms)
        return self._timelines[videos]

    def _detect_copy(self, sign: Sign) -> None:
        if not sign.gloss:
            return
        annotation = (sign.gloss, sign.start_ms, sign.end_ms, sign.participant)
        first_video = self._first_video_by_annotation.setdefault(annotation, sign.video)
        if first_video == sign.video or (annotation, sign.video) in self._shared_annotations:
            return
        self._shared_annotations.add((annotation, sign.video))
        self._shared_counts[first_video, sign.video] += 1
        if self._shared_counts[first_video, sign.video] == MIN_DUPLICATE_VIDEO_ANNOTATION_COUNT:
            copies = self._get_copies(first_video) | self._get_copies(sign.video)
            self._copies_by_video.update(dict.fromkeys(copies, copies))


def _pad_interval(sign: Sign) -> tuple[float, float]:
    padding_ms = max(0, MIN_SPAN_DURATION_MS - (sign.end_ms - sign.start_ms)) / 2
    return sign.start_ms - padding_ms, sign.end_ms + padding_ms
