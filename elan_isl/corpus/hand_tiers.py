"""Pairing the spans of one hand's tier with those of the other hand's, to find the interval of each sign."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.eaf.elements import Annotation
from elan_isl.spans import IntervalIndex, compute_iou, overlaps_half_of_shorter

MAX_ONSET_DIFFERENCE_MS = 100  # The two hands of one sign start within two or three frames of each other.
MIN_SAME_SIGN_IOU = 0.5


class SignInterval(NamedTuple):
    """The interval to track for a span, in timeline time."""

    start_ms: int
    end_ms: int
    one_handed: bool = False
    """Whether the other hand makes a different sign at the same time, and so must be excluded."""


class _IndexedSpan(NamedTuple):
    start_ms: int
    end_ms: int
    span_index: int


def compute_sign_intervals(spans: Sequence[Annotation], other_hand_spans: Sequence[Annotation]) -> list[SignInterval]:
    """Return an interval for each of `spans`, given the `other_hand_spans`.

    Both spans of a two-handed sign get the same interval, so that they become one example.
    """
    intervals = [SignInterval(span.start_ms, span.end_ms) for span in spans]
    for index, _ in _find_overlapping_pairs(spans, other_hand_spans):
        intervals[index] = intervals[index]._replace(one_handed=True)
    for index, twin in _match_twins(spans, other_hand_spans):
        # The longer span may continue as a hold while the other hand makes the next sign.
        shorter = min(spans[index], twin, key=lambda item: (item.end_ms - item.start_ms, item.start_ms))
        intervals[index] = SignInterval(shorter.start_ms, shorter.end_ms)
    return intervals


def find_twin_spans(spans: Sequence[Annotation], other_hand_spans: Sequence[Annotation]) -> dict[str, Annotation]:
    """Return, by the id of each of `spans` that has one, the span of `other_hand_spans` that marks the same sign."""
    return {spans[index].id: twin for index, twin in _match_twins(spans, other_hand_spans)}


def _match_twins(
    spans: Sequence[Annotation], other_hand_spans: Sequence[Annotation]
) -> Iterator[tuple[int, Annotation]]:
    """Yield an index into `spans` and its twin. Matching is greedy, in descending order of overlap."""
    index_pairs = sorted(_find_overlapping_pairs(spans, other_hand_spans))
    index_pairs.sort(key=lambda pair: _compute_sort_key(spans[pair[0]], other_hand_spans[pair[1]]))
    matched_indices = set()
    matched_other_indices = set()
    for index, other_index in index_pairs:
        twin = other_hand_spans[other_index]
        if index in matched_indices or other_index in matched_other_indices or not _are_one_sign(spans[index], twin):
            continue
        matched_indices.add(index)
        matched_other_indices.add(other_index)
        yield index, twin


def _find_overlapping_pairs(
    spans: Sequence[Annotation], other_hand_spans: Sequence[Annotation]
) -> Iterator[tuple[int, int]]:
    """Yield the indices of each two spans that overlap by at least half of the shorter one."""
    other_hand_index = IntervalIndex(_index_usable_spans(other_hand_spans))
    for span in _index_usable_spans(spans):
        for other_span in other_hand_index.find_overlapping(span):
            if overlaps_half_of_shorter(span, other_span):
                yield span.span_index, other_span.span_index


def _index_usable_spans(spans: Sequence[Annotation]) -> list[_IndexedSpan]:
    return [_IndexedSpan(span.start_ms, span.end_ms, index) for index, span in enumerate(spans) if not span.skip_reason]


def _are_one_sign(first: Annotation, second: Annotation) -> bool:
    if get_training_gloss(first) and get_training_gloss(second):
        return get_training_gloss(first) == get_training_gloss(second)
    onset_difference_ms = abs(first.start_ms - second.start_ms)
    return compute_iou(first, second) >= MIN_SAME_SIGN_IOU or onset_difference_ms <= MAX_ONSET_DIFFERENCE_MS


def _compute_sort_key(first: Annotation, second: Annotation) -> tuple[float, list[tuple[int, int]]]:
    """Return a key that is symmetric in `first` and `second`, so that both tiers find the same pairs."""
    return -compute_iou(first, second), sorted([first.times, second.times])
