"""The scored spans and windows of a search: their order, and the interval that each stands for."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from elan_isl.results import Hit, Occurrence
from elan_isl.spans import TimeInterval
from elan_isl.tasks.similarity.search_index import TierIndex
from elan_isl.tasks.similarity.window_index import MAX_WINDOW_MS

WINDOW_ROW = -1
MIN_VOTING_IOU = 0.3
VOTING_TEMPERATURE = 0.1
"""A window whose score is lower by this much has 1/e of the weight in box voting."""
MIN_SAME_SPAN_IOU = 0.7
"""A window that overlaps a span by this much is reported as that span."""

CANDIDATE_DTYPE = np.dtype(
    [
        ("tier", "i4"),
        ("row", "i4"),
        ("times_ms", "i8", (2,)),
        ("similarity", "f4"),
        ("score", "f4"),
        ("in_translation", "?"),
    ]
)
"""A span or a window: the number of its tier, the span's row or WINDOW_ROW, its timeline times, and its scores."""
Candidates = NDArray[np.void]


def rank_candidates(batches: Iterable[Candidates], indexes: Sequence[TierIndex]) -> Iterator[tuple[TierIndex, Hit]]:
    """Yield each candidate of `batches` as a hit, best first, with its tier among `indexes`. Hits may overlap."""
    # The order of the batches depends on the cache, so it must not break ties.
    candidates = np.concatenate(list(batches))
    candidates = candidates[np.lexsort((candidates["times_ms"][:, 0], candidates["tier"]))]
    tier_offsets = np.searchsorted(candidates["tier"], np.arange(len(indexes) + 1))
    starts_ms = np.ascontiguousarray(candidates["times_ms"][:, 0])
    for position in np.argsort(-candidates["score"], kind="stable"):
        candidate = candidates[position]
        index = indexes[candidate["tier"]]
        if candidate["row"] == WINDOW_ROW:
            first, last = tier_offsets[candidate["tier"] : candidate["tier"] + 2]
            bounds = first + np.searchsorted(starts_ms[first:last], candidate["times_ms"] - (MAX_WINDOW_MS, 0))
            span = _locate_window(index, candidate, candidates[slice(*bounds)])
        else:
            span = index.get_occurrence(candidate["row"])
        yield index, Hit(span, min(1.0, float(candidate["similarity"])), bool(candidate["in_translation"]))


def _locate_window(index: TierIndex, window: np.void, neighbors: Candidates) -> Occurrence:
    """Refine `window` by box voting: the weighted mean of the `neighbors` that overlap it is finer than their grid."""
    voters = neighbors[_compute_ious(neighbors["times_ms"], window["times_ms"]) >= MIN_VOTING_IOU]
    voters = voters[voters["row"] == WINDOW_ROW]
    weights = np.exp(np.minimum(0, voters["score"] - window["score"]) / VOTING_TEMPERATURE).astype(float)
    times_ms = np.average(voters["times_ms"], axis=0, weights=weights).round().astype(np.int64)
    same_rows = np.flatnonzero(_compute_ious(index.times_ms, times_ms) >= MIN_SAME_SPAN_IOU)
    if len(same_rows):
        return index.get_occurrence(same_rows[0])
    return index.locate_interval(TimeInterval(*times_ms.tolist()))


def _compute_ious(intervals_ms: NDArray[np.int64], other_ms: NDArray[np.int64]) -> NDArray[np.float64]:
    overlaps_ms = np.diff(intervals_ms.clip(*other_ms)).ravel()
    ious: NDArray[np.float64] = overlaps_ms / (np.diff(intervals_ms).ravel() + np.diff(other_ms) - overlaps_ms)
    return ious
