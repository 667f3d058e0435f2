"""Semi-Markov decoding of running signing into the spans of its signs.

Each segmentation of an active interval has a probability, given by the network's outputs at its boundaries and by
the lengths of its spans. Boundaries are often ambiguous, so the most probable segmentation is seldom correct. The
decoder maximizes the expected F1 instead: forward-backward gives each span's posterior probability, from which follows
its expected number of matches with true spans, and Viterbi finds the segmentation with the highest total.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from elan_isl.tasks.segmentation.activity_detection import TimestepRange
from elan_isl.tasks.segmentation.metrics import MIN_IOU
from elan_isl.tasks.segmentation.network import END_OUTPUT, INSIDE_OUTPUT, LOG_LENGTH_OUTPUT, START_OUTPUT
from elan_isl.tracking.sample_format import FloatArray

SpanTable = NDArray[np.float64]
"""A value for each possible span: a row for each end timestep, and a column for each of `SPAN_LENGTHS`."""
PauseScores = NDArray[np.float64]
"""For each timestep, the score of leaving it outside every span."""

MAX_SPAN_TIMESTEPS = 90
MIN_SPAN_TIMESTEPS = 3
SPAN_LENGTHS = np.arange(1, MAX_SPAN_TIMESTEPS + 1)
MAX_CHUNK_TIMESTEPS = 1800
LOG_ZERO = -1e9
BOUNDARY_WEIGHT = 0.85
PAUSE_WEIGHT = 0.3
VITERBI_PAUSE_DIVISOR = 50
LOG_LENGTH_STD = 0.3
SPAN_COST = 0.38  # A span raises the expected F1 if its expected matches exceed about half of the attainable F1.
MATCH_REWARD = 0.7
MATCH_REWARD_PER_IOU = 0.4


def decode_spans(outputs: FloatArray, span_insertion_bonus: float) -> Iterator[TimestepRange]:
    """Yield the spans of one active interval in time order.

    Args:
        outputs: The network's outputs for each timestep of the interval.
        span_insertion_bonus: A term that is added to the score of every span.
    """
    for chunk_start, chunk_end in _split_into_chunks(outputs):
        chunk_outputs = outputs[chunk_start:chunk_end]
        span_scores = _score_spans(chunk_outputs, span_insertion_bonus)
        pause_scores = -PAUSE_WEIGHT * chunk_outputs[:, INSIDE_OUTPUT].astype(float)
        expected_matches = _compute_expected_matches(_run_forward_backward(span_scores, pause_scores))
        span_gains = np.where(span_scores > LOG_ZERO, expected_matches - SPAN_COST, LOG_ZERO)
        for start, end in _run_viterbi(span_gains, pause_scores / VITERBI_PAUSE_DIVISOR):
            yield chunk_start + start, chunk_start + end


def _split_into_chunks(outputs: FloatArray) -> Iterator[TimestepRange]:
    """Split a long interval at its highest start logits, which bounds the size of the span tables."""
    start = 0
    while start < len(outputs):
        end = len(outputs)
        if end - start > MAX_CHUNK_TIMESTEPS:
            min_end = start + MAX_CHUNK_TIMESTEPS // 2
            max_end = start + MAX_CHUNK_TIMESTEPS - MAX_SPAN_TIMESTEPS
            end = min_end + int(outputs[min_end:max_end, START_OUTPUT].argmax())
        yield start, end
        start = end


def _score_spans(outputs: FloatArray, span_insertion_bonus: float) -> SpanTable:
    """Return each span's unnormalized log-probability: its boundary logits plus a log-normal length term."""
    ends = np.arange(len(outputs) + 1)[:, None]
    starts = (ends - SPAN_LENGTHS).clip(0)
    # The edges of the interval are known boundaries, so their logits are replaced by 0.
    start_logits = np.r_[0, outputs[1:, START_OUTPUT], 0]
    end_logits = np.r_[0, outputs[1:, END_OUTPUT], 0]
    boundary_scores = BOUNDARY_WEIGHT * (start_logits[starts] + end_logits[ends]) / 2
    cumulative_log_lengths = np.r_[0, np.cumsum(outputs[:, LOG_LENGTH_OUTPUT], dtype=float)]
    predicted_log_lengths = (cumulative_log_lengths[ends] - cumulative_log_lengths[starts]) / SPAN_LENGTHS
    length_z_scores = (np.log(SPAN_LENGTHS) - predicted_log_lengths) / LOG_LENGTH_STD
    scores = boundary_scores - length_z_scores**2 / 2 - np.log(SPAN_LENGTHS) + span_insertion_bonus
    return np.where((ends >= SPAN_LENGTHS) & (SPAN_LENGTHS >= MIN_SPAN_TIMESTEPS), scores, LOG_ZERO)


def _run_forward_backward(span_scores: SpanTable, pause_scores: PauseScores) -> SpanTable:
    """Return each span's posterior probability, which is the sum over all segmentations that contain it."""
    timestep_count = len(pause_scores)
    padding = MAX_SPAN_TIMESTEPS  # `forward` is padded at its start and `backward` at its end, to avoid bounds checks.

    forward = np.full(padding + timestep_count + 1, LOG_ZERO)
    forward[padding] = 0
    for end in range(1, timestep_count + 1):
        span_paths = forward[end : padding + end][::-1] + span_scores[end]
        pause_path = forward[padding + end - 1] + pause_scores[end - 1]
        forward[padding + end] = np.logaddexp.reduce(span_paths, initial=pause_path)

    backward = np.full(timestep_count + 1 + padding, LOG_ZERO)
    backward[timestep_count] = 0
    padded_scores = np.pad(span_scores, ((0, padding), (0, 0)), constant_values=LOG_ZERO)
    for start in reversed(range(timestep_count)):
        span_paths = backward[start + SPAN_LENGTHS] + padded_scores[start + SPAN_LENGTHS, SPAN_LENGTHS - 1]
        pause_path = backward[start + 1] + pause_scores[start]
        backward[start] = np.logaddexp.reduce(span_paths, initial=pause_path)

    ends = np.arange(timestep_count + 1)[:, None]
    log_partition = forward[-1]
    posteriors: SpanTable = np.exp(
        forward[padding + ends - SPAN_LENGTHS] + span_scores + backward[ends] - log_partition
    )
    return posteriors


def _compute_expected_matches(posteriors: SpanTable) -> SpanTable:
    """Return each span's expected match reward, if the true spans are distributed as `posteriors`."""
    padded = np.pad(posteriors, ((MAX_SPAN_TIMESTEPS, MAX_SPAN_TIMESTEPS), (0, 0)))
    expected_matches = np.zeros_like(posteriors)
    for end_offset in range(-MAX_SPAN_TIMESTEPS // 2, MAX_SPAN_TIMESTEPS // 2 + 1):
        shifted_posteriors = padded[MAX_SPAN_TIMESTEPS + end_offset :][: len(posteriors)]
        expected_matches += shifted_posteriors @ _compute_match_rewards(end_offset)
    return expected_matches


@cache
def _compute_match_rewards(end_offset: int) -> NDArray[np.float64]:
    """Return the reward by true length (rows) and proposed length (columns), if the true span ends later.

    `end_offset` is the true end minus the proposed end, in timesteps.
    """
    true_lengths = SPAN_LENGTHS[:, None]
    intersection = (min(0, end_offset) - np.maximum(-SPAN_LENGTHS, end_offset - true_lengths)).clip(0)
    iou = intersection / (true_lengths + SPAN_LENGTHS - intersection)
    # The inequality is strict, because otherwise both halves of a true span would be rewarded for matching it.
    return np.where(iou > MIN_IOU, MATCH_REWARD + MATCH_REWARD_PER_IOU * iou, 0)


def _run_viterbi(span_gains: SpanTable, pause_scores: PauseScores) -> list[TimestepRange]:
    """Return the spans of the segmentation with the highest total of `span_gains` and `pause_scores`."""
    padding = MAX_SPAN_TIMESTEPS
    best_totals = np.full(padding + len(span_gains), LOG_ZERO)
    best_totals[padding] = 0
    best_lengths = np.zeros(len(span_gains), int)  # A length of 0 stands for a pause of one timestep.
    for end in range(1, len(span_gains)):
        pause_path = best_totals[padding + end - 1] + pause_scores[end - 1]
        span_paths = best_totals[end : padding + end][::-1] + span_gains[end]
        paths = np.r_[pause_path, span_paths]
        best_totals[padding + end] = paths.max()
        best_lengths[end] = paths.argmax()

    spans = []
    end = len(span_gains) - 1
    while end > 0:
        length = int(best_lengths[end])
        if length:
            spans.append((end - length, end))
        end -= length or 1
    return spans[::-1]
