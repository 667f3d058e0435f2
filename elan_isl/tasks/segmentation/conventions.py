"""The two conventions for spans: recognizing them in a user's spans, and converting between them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from elan_isl.corpus.corpus_file import Recording
from elan_isl.options import Convention
from elan_isl.spans import TimeInterval
from elan_isl.tasks.segmentation.activity_detection import TimestepRange
from elan_isl.tracking.sample_format import FloatArray

MAX_TRANSITION_MS = 500  # A longer gap is a pause, or has signs that are not annotated.
TYPICAL_TRANSITION_MS = 200
BOUNDARY_PHASE = 0.25
"""Where in a transition two touching spans meet. Some corpora put that at its start, and others in its middle."""
MIN_TRANSITION_COUNT = 4
MAX_RUNNING_SIGN_MS = 900  # In a word list, the gaps between spans are rests and not transitions.
MIN_STROKE_GAP_FRACTION = 0.22  # Some corpora separate touching spans by a frame or two.
MIN_STROKE_FRACTION = 0.35
MIN_STROKE_TIMESTEPS = 3


class InferredConvention(NamedTuple):
    """The convention of some spans."""

    convention: Convention
    span_count: int
    """The number of spans that show it."""


def infer_convention(recordings: Iterable[Recording]) -> InferredConvention | None:
    """Return the convention of the user's spans in `recordings`, or None if too few are in running signing."""
    pairs = [pair for recording in recordings for pair in _iter_adjacent_pairs(recording)]
    if len(pairs) < MIN_TRANSITION_COUNT:
        return None
    if median(second.end_ms - first.end_ms for first, second in pairs) > MAX_RUNNING_SIGN_MS:
        return None
    gap_fraction = median((second.start_ms - first.end_ms) / (second.end_ms - first.end_ms) for first, second in pairs)
    convention = Convention.STROKE if gap_fraction >= MIN_STROKE_GAP_FRACTION else Convention.TOUCHING
    return InferredConvention(convention, len({span for pair in pairs for span in pair}))


def widen_spans(spans: Sequence[TimeInterval]) -> list[TimeInterval]:
    """Extend `spans`, which are sorted and disjoint, so that they meet in each transition."""
    gaps_ms = [second.start_ms - first.end_ms for first, second in pairwise(spans)]
    outer_ms = min(median(gaps_ms or [0]), TYPICAL_TRANSITION_MS)
    transitions_ms = [outer_ms, *(gap_ms if gap_ms <= MAX_TRANSITION_MS else outer_ms for gap_ms in gaps_ms), outer_ms]
    return [
        TimeInterval(
            round(span.start_ms - before_ms + BOUNDARY_PHASE * before_ms),
            round(span.end_ms + BOUNDARY_PHASE * after_ms),
        )
        for span, (before_ms, after_ms) in zip(spans, pairwise(transitions_ms), strict=True)
    ]


def trim_to_stroke(span: TimestepRange, stroke_logits: FloatArray) -> TimestepRange:
    """Return the part of `span` with the highest sum of `stroke_logits`, which has a value for every timestep."""
    start, end = span
    min_length = min(end - start, max(MIN_STROKE_TIMESTEPS, round(MIN_STROKE_FRACTION * (end - start))))
    # tanh bounds each logit, so that one confident timestep does not dominate the sum.
    sums = np.r_[0, np.cumsum(np.tanh(stroke_logits[start:end] / 2))]
    stroke_end = min_length + int((sums[min_length:] - np.minimum.accumulate(sums)[:-min_length]).argmax())
    stroke_start = int(sums[: stroke_end - min_length + 1].argmin())
    return start + stroke_start, start + stroke_end


def _iter_adjacent_pairs(recording: Recording) -> Iterator[tuple[TimeInterval, TimeInterval]]:
    """Yield each two spans that only a transition separates, if the user has drawn, moved or glossed both."""
    spans = [span for span in recording.annotations if not span.skip_reason and span.end_ms > span.start_ms]
    for first, second in pairwise(spans):
        is_adjacent = 0 <= second.start_ms - first.end_ms <= MAX_TRANSITION_MS
        if is_adjacent and all(span.value or span.id not in recording.proposed_ids for span in (first, second)):
            yield TimeInterval(*first.times), TimeInterval(*second.times)
