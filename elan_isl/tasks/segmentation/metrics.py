"""The F1 score of proposed spans against ground-truth spans."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from elan_isl.spans import IntervalIndex, TimeInterval, compute_iou

MIN_IOU = 0.5
"""The intersection over union at which two spans match."""


class MatchCounts(NamedTuple):
    """The span counts from which F1 is computed."""

    matched_count: int
    proposed_count: int
    true_count: int

    @classmethod
    def sum_counts(cls, counts: Iterable["MatchCounts"]) -> "MatchCounts":
        """Return the field-wise sum of `counts`, which is all zeros if `counts` is empty."""
        return cls._make(map(sum, zip(cls(0, 0, 0), *counts, strict=True)))

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.matched_count / max(1, self.proposed_count + self.true_count)


def count_matches(proposed_spans: Sequence[TimeInterval], true_spans: Sequence[TimeInterval]) -> MatchCounts:
    """Match `proposed_spans` to `true_spans` greedily and one to one, and return the counts."""
    proposed_index = IntervalIndex(proposed_spans)
    matched_spans = set()
    for true_span in true_spans:
        for proposed_span in proposed_index.find_overlapping(true_span):
            if proposed_span not in matched_spans and compute_iou(proposed_span, true_span) >= MIN_IOU:
                matched_spans.add(proposed_span)
                break
    return MatchCounts(len(matched_spans), len(proposed_spans), len(true_spans))
