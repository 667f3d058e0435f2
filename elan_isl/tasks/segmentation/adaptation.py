"""Adapting the segmenter to a corpus's boundaries, by refitting its output layer and decoding parameters in numpy."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.options import Convention, Signing
from elan_isl.results import Adaptation
from elan_isl.spans import IntervalIndex, TimeInterval
from elan_isl.tasks.segmentation.activity_detection import detect_signing, find_active_intervals
from elan_isl.tasks.segmentation.conventions import infer_convention, widen_spans
from elan_isl.tasks.segmentation.decoding import MAX_SPAN_TIMESTEPS, MIN_SPAN_TIMESTEPS
from elan_isl.tasks.segmentation.excerpts import TrackedExcerpt, select_excerpts, track_training_excerpts
from elan_isl.tasks.segmentation.inference import FAST_SIGNING_MARGIN, SegmenterOutput, build_output, find_spans
from elan_isl.tasks.segmentation.metrics import MatchCounts, count_matches
from elan_isl.tasks.segmentation.network import (
    END_OUTPUT,
    INSIDE_OUTPUT,
    LOG_LENGTH_OUTPUT,
    START_OUTPUT,
    STROKE_OUTPUT,
    Segmenter,
    load_bundled_segmenter,
)
from elan_isl.tracking.sample_format import FloatArray
from elan_isl.tracking.trajectories import TIMESTEP_MS

logger = logging.getLogger(__name__)

MIN_SPAN_COUNT = 40
MIN_EXCERPT_COUNT = 2
MAX_ISOLATED_SPANS_PER_INTERVAL = 1.5
FOLD_COUNT = 3
BOUNDARY_STD_TIMESTEPS = 1.5  # Annotators disagree about a boundary by one or two frames.
L2_STRENGTH = 30.0  # The penalty is on the distance from the initial weights, not from zero.
BIAS_L2_STRENGTH = 1.0
NEWTON_STEP_COUNT = 8
MIN_CURVATURE = 0.1  # This keeps a Newton step from overshooting where the initial weights are confidently wrong.
INSERTION_BONUS_OFFSETS = (0, -0.6, 0.6, -1.2, 1.2)


@dataclass(frozen=True, eq=False)
class _EncodedExcerpt:
    """An excerpt with its hidden states, which adaptation does not change."""

    true_spans: tuple[TimeInterval, ...]
    output: SegmenterOutput
    """The output before adaptation."""
    hidden_states: FloatArray

    @cached_property
    def signing(self) -> Signing:
        """The type of signing. It is judged by `true_spans`, because a short excerpt always looks isolated."""
        interval_count = len(self.output.find_words())
        is_running = len(self.true_spans) > MAX_ISOLATED_SPANS_PER_INTERVAL * interval_count
        return Signing.RUNNING if is_running else Signing.ISOLATED

    @cached_property
    def widened_spans(self) -> list[TimeInterval]:
        """`true_spans` with their transitions. The gaps that remain may have signs that are not annotated."""
        return widen_spans(self.true_spans)

    def propose_spans(self, segmenter: Segmenter) -> list[TimeInterval]:
        """Return the spans from `segmenter` whose midpoint lies in an annotated part of the excerpt."""
        output = replace(self.output, outputs=self.hidden_states @ segmenter.output_weights)
        spans, _ = find_spans(output, segmenter, self.signing)
        midpoints_ms = [(span.start_ms + span.end_ms) // 2 for span in spans]
        return [
            span
            for span, midpoint_ms in zip(spans, midpoints_ms, strict=True)
            if any(start_ms <= midpoint_ms <= end_ms for start_ms, end_ms in self.widened_spans)
        ]


def adapt_segmenter(
    segmenter: Segmenter,
    recordings: Sequence[Recording],
    minutes: float,
    resources: ComputeResources,
    convention: Convention | None = None,
) -> tuple[Segmenter | None, Adaptation | None]:
    """Fit a segmenter to the user's spans.

    Args:
        segmenter: The segmenter to improve on. Fitting starts from it if it has the right convention, and otherwise
            from the bundled one.
        recordings: The tiers with the spans.
        minutes: The maximum duration of video to track.
        resources: The hardware, cache and progress callback.
        convention: The convention of the result. By default, it is that of the spans.

    Returns:
        The adapted segmenter, or None unless it has a higher cross-validated F1 than `segmenter`.
        The F1 before and after, or None if there are too few spans to cross-validate.
    """
    excerpts = select_excerpts(recordings, 60_000 * minutes, resources.cache)
    span_count = sum(len(excerpt.spans) for excerpt in excerpts)
    if span_count < MIN_SPAN_COUNT:
        logger.info("Not adapting the segmenter: %d usable spans, and %d are required", span_count, MIN_SPAN_COUNT)
        return None, None
    if convention is None:
        inferred = infer_convention(recordings)
        convention = inferred.convention if inferred else segmenter.convention or Convention.TOUCHING
    return _adapt_to_excerpts(segmenter, track_training_excerpts(excerpts, resources), convention)


def build_training_targets(
    spans: NDArray[np.float64], strokes: NDArray[np.float64] | None, timestep_count: int
) -> FloatArray:
    """Build the target of each network output for each timestep.

    Args:
        spans: The start and the end of each true span in timesteps, shaped (spans, 2) and sorted.
        strokes: The same spans without their transitions, if those are known.
        timestep_count: The number of rows of the result.

    Returns:
        A column for each of `OUTPUT_NAMES`. The log-length is NaN outside the spans, and the stroke without `strokes`.
    """
    timesteps = np.arange(timestep_count)
    nearest_boundaries = [
        boundaries[np.round(np.interp(timesteps, boundaries, np.arange(len(boundaries)))).astype(int)]
        for boundaries in spans.T
    ]
    boundary_z_scores = (timesteps - np.array(nearest_boundaries)) / BOUNDARY_STD_TIMESTEPS
    start_targets, end_targets = np.exp(-(boundary_z_scores**2) / 2)
    lengths = _compute_span_lengths(spans, timestep_count)
    log_lengths = np.where(lengths > 0, np.log(lengths.clip(MIN_SPAN_TIMESTEPS, MAX_SPAN_TIMESTEPS)), np.nan)
    stroke_targets = (
        np.full(timestep_count, np.nan) if strokes is None else _compute_span_lengths(strokes, timestep_count) > 0
    )
    return np.stack([start_targets, end_targets, lengths > 0, log_lengths, stroke_targets], axis=1, dtype=np.float32)


def _compute_span_lengths(spans: NDArray[np.float64], timestep_count: int) -> NDArray[np.float64]:
    """Return for each timestep the length of the one of `spans` that contains it, or 0."""
    midpoints = np.arange(timestep_count) + 0.5
    starts, ends = spans[(np.searchsorted(spans[:, 0], midpoints) - 1).clip(0)].T
    return np.where((starts < midpoints) & (midpoints < ends), ends - starts, 0)


def _adapt_to_excerpts(
    segmenter: Segmenter, tracked_excerpts: Sequence[TrackedExcerpt], convention: Convention
) -> tuple[Segmenter | None, Adaptation | None]:
    """Cross-validate a fit with `convention` against `segmenter`, and return what `adapt_segmenter` does."""
    active_excerpts = [
        excerpt for excerpt in tracked_excerpts if find_active_intervals(detect_signing(excerpt.trajectory.hands))
    ]
    if len(active_excerpts) < MIN_EXCERPT_COUNT:
        logger.info("Not adapting the segmenter: signing was detected in %d excerpts", len(active_excerpts))
        return None, None
    with threadpool_limits(1):  # The matrices are too small to gain from BLAS threads.
        excerpts = [_encode_excerpt(segmenter, excerpt) for excerpt in active_excerpts]
        counts_before = _evaluate_segmenter(segmenter, excerpts)
        if segmenter.convention is not convention:
            segmenter = load_bundled_segmenter(convention)
            excerpts = [_encode_excerpt(segmenter, excerpt) for excerpt in active_excerpts]
        counts_after = _cross_validate_fit(segmenter, excerpts)
        adaptation = Adaptation(
            span_count=counts_before.true_count,
            f1_before=counts_before.f1,
            f1_after=counts_after.f1,
            kept=counts_after.f1 > counts_before.f1,
        )
        logger.info("Cross-validated the segmenter on %d excerpts: %s", len(excerpts), adaptation)
        adapted_segmenter = _fit_segmenter(segmenter, excerpts) if adaptation.kept else None
    return adapted_segmenter, adaptation


def _encode_excerpt(segmenter: Segmenter, excerpt: TrackedExcerpt) -> _EncodedExcerpt:
    trajectory = excerpt.trajectory
    hidden_states = segmenter.compute_hidden_states(trajectory.hands)
    return _EncodedExcerpt(
        true_spans=excerpt.spans,
        output=build_output(trajectory.hands, hidden_states @ segmenter.output_weights, trajectory.first_timestep),
        hidden_states=hidden_states,
    )


def _evaluate_segmenter(segmenter: Segmenter, excerpts: Sequence[_EncodedExcerpt]) -> MatchCounts:
    return MatchCounts.sum_counts(
        count_matches(excerpt.propose_spans(segmenter), excerpt.true_spans) for excerpt in excerpts
    )


def _cross_validate_fit(segmenter: Segmenter, excerpts: Sequence[_EncodedExcerpt]) -> MatchCounts:
    fold_counts = []
    for fold in range(min(FOLD_COUNT, len(excerpts))):
        training_excerpts = [excerpt for index, excerpt in enumerate(excerpts) if index % FOLD_COUNT != fold]
        fitted_segmenter = _fit_segmenter(segmenter, training_excerpts)
        fold_counts.append(_evaluate_segmenter(fitted_segmenter, excerpts[fold::FOLD_COUNT]))
    return MatchCounts.sum_counts(fold_counts)


def _fit_segmenter(segmenter: Segmenter, excerpts: Sequence[_EncodedExcerpt]) -> Segmenter:
    """Fit the margins to the isolated signing in `excerpts`, and the other parameters to the running signing."""
    isolated_excerpts = [excerpt for excerpt in excerpts if excerpt.signing is Signing.ISOLATED]
    running_excerpts = [excerpt for excerpt in excerpts if excerpt.signing is Signing.RUNNING]
    if isolated_excerpts:
        segmenter = replace(segmenter, margins=_fit_margins(segmenter, isolated_excerpts))
    if running_excerpts:
        output_weights = _fit_output_weights(segmenter.output_weights, running_excerpts)
        active_states = [excerpt.hidden_states[excerpt.output.signing_mask] for excerpt in running_excerpts]
        log_lengths = np.concatenate([states @ output_weights[:, LOG_LENGTH_OUTPUT] for states in active_states])
        segmenter = replace(
            segmenter, output_weights=output_weights, fast_signing_threshold=log_lengths.mean() - FAST_SIGNING_MARGIN
        )
        candidates = [
            replace(segmenter, span_insertion_bonus=segmenter.span_insertion_bonus + offset)
            for offset in INSERTION_BONUS_OFFSETS
        ]
        segmenter = max(candidates, key=lambda candidate: _evaluate_segmenter(candidate, running_excerpts).f1)
    return Segmenter.from_bytes(segmenter.to_bytes())  # The round trip rounds the values as saving will.


def _fit_margins(segmenter: Segmenter, excerpts: Sequence[_EncodedExcerpt]) -> FloatArray:
    """Return the median margins of the active intervals that overlap exactly one true span."""
    untrimmed_segmenter = replace(segmenter, margins=np.zeros(2, np.float32))
    margins = []
    for excerpt in excerpts:
        span_index = IntervalIndex(excerpt.true_spans)
        for interval in excerpt.propose_spans(untrimmed_segmenter):
            spans = list(span_index.find_overlapping(interval))
            if len(spans) == 1:
                margins_ms = np.array([spans[0].start_ms - interval.start_ms, interval.end_ms - spans[0].end_ms])
                margins.append(margins_ms / interval.duration_ms)
    return np.median(margins, axis=0).clip(0, 1).astype(np.float32) if margins else segmenter.margins


def _fit_output_weights(initial_weights: FloatArray, excerpts: Sequence[_EncodedExcerpt]) -> FloatArray:
    """Fit L2-regularized logistic regression for the logits, and ridge regression for the log-length."""
    hidden_states, targets = _build_training_set(excerpts)
    output_weights = initial_weights.astype(float)
    l2_strengths = np.r_[np.full(len(initial_weights) - 1, L2_STRENGTH), BIAS_L2_STRENGTH]
    # Every annotated timestep is inside a span, so that output has nothing to learn.
    for output_index in (START_OUTPUT, END_OUTPUT, LOG_LENGTH_OUTPUT, STROKE_OUTPUT):
        output_targets = targets[:, output_index]
        is_logit = output_index != LOG_LENGTH_OUTPUT
        labeled_mask = ~np.isnan(output_targets)
        inputs = hidden_states[labeled_mask]
        weights = output_weights[:, output_index]  # This is a view, so the Newton steps update `output_weights`.
        for _ in range(NEWTON_STEP_COUNT if is_logit else 1):
            if is_logit:
                predictions = (1 + np.tanh(inputs @ weights / 2)) / 2  # This form of the sigmoid cannot overflow.
                curvatures = np.maximum(predictions * (1 - predictions), MIN_CURVATURE)
            else:
                predictions = inputs @ weights
                curvatures = np.ones(len(predictions))
            penalty_gradient = l2_strengths * (weights - initial_weights[:, output_index])
            gradient = inputs.T @ (predictions - output_targets[labeled_mask]) + penalty_gradient
            hessian = inputs.T @ (inputs * curvatures[:, None]) + np.diag(l2_strengths)
            weights -= np.linalg.solve(hessian, gradient)
    return output_weights.astype(np.float32)


def _build_training_set(excerpts: Sequence[_EncodedExcerpt]) -> tuple[NDArray[np.float64], FloatArray]:
    """Return the hidden states and the targets of the active timesteps in the annotated part of each excerpt."""
    hidden_states = []
    targets = []
    for excerpt in excerpts:
        spans, strokes = (
            np.array([excerpt.widened_spans, excerpt.true_spans]) / TIMESTEP_MS - excerpt.output.first_timestep
        )
        excerpt_targets = build_training_targets(spans, strokes, len(excerpt.output.signing_mask))
        train_mask = excerpt.output.signing_mask & (excerpt_targets[:, INSIDE_OUTPUT] > 0)
        hidden_states.append(excerpt.hidden_states[train_mask])
        targets.append(excerpt_targets[train_mask])
    return np.concatenate(hidden_states).astype(float), np.concatenate(targets)
