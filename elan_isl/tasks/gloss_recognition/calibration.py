"""Converts ranking features to probabilities.

The model is a multinomial logit over a span's shortlist and one extra class, "none of these", whose logit is 0. Each
feature's weight is fitted on the user's own examples, so a stream or a context tier that does not help gets none.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elan_isl.tasks.gloss_recognition.ranking_features import DEFAULT_WEIGHTS, PRIOR_MEANS, RANKING_FEATURES
from elan_isl.tasks.gloss_recognition.reliability import DEFAULT_RELIABILITY, Reliability, measure_reliability
from elan_isl.tracking.sample_format import BoolArray, FloatArray

MAX_NEWTON_ITERATION_COUNT = 100
MAX_STEP_HALVING_COUNT = 30
WEIGHT_TOLERANCE = 1e-6
STORED_DECIMAL_COUNT = 4
PRECISION_PERCENTS = range(50, 100)
# The default calibration suggests nothing at a higher precision, because it has no data to verify that precision.
MAX_UNCALIBRATED_PRECISION = 0.95
UNMEASURED_THRESHOLDS = tuple(
    percent / 100 if percent / 100 <= MAX_UNCALIBRATED_PRECISION else 1 for percent in PRECISION_PERCENTS
)
"""What a model of format 1 stores if it had too few examples to measure its thresholds."""

Float64Array = NDArray[np.float64]


class CalibrationSet(NamedTuple):
    """The shortlists of labeled spans that were ranked as if they were unlabeled."""

    features: FloatArray
    """Shape (spans, shortlist size, features)."""
    correct_mask: BoolArray
    """Shape (spans, shortlist size). A row is all False if the true gloss is not on the shortlist."""
    sample_weights: Float64Array
    """The weight of each span in the likelihood and in the precision."""

    @classmethod
    def concatenate_sets(cls, calibration_sets: Iterable["CalibrationSet"]) -> "CalibrationSet":
        """Return one set with the spans of all `calibration_sets`, whose shortlists must have the same size."""
        return cls._make(np.concatenate(arrays) for arrays in zip(*calibration_sets, strict=True))


@dataclass(frozen=True)
class Calibration:
    """The parameters that convert ranking features to probabilities and suggestions."""

    weights: tuple[float, ...]
    """One for each of `RANKING_FEATURES`."""
    reliability: Reliability = DEFAULT_RELIABILITY
    """How these weights did on held-out examples."""
    thresholds: tuple[float, ...] = ()
    """A model of format 1 has these instead of a reliability: the probability to exceed, for `PRECISION_PERCENTS`."""

    @property
    def is_default(self) -> bool:
        """Whether there were too few examples to measure the reliability on."""
        return self.reliability == DEFAULT_RELIABILITY and self.thresholds in {(), UNMEASURED_THRESHOLDS}

    def get_threshold(self, precision: float) -> float:
        """Return the stored threshold for `precision`, a fraction that is rounded up to a whole percent."""
        return self.thresholds[PRECISION_PERCENTS.index(math.ceil(round(100 * precision, 6)))]

    def compute_logits(self, features: FloatArray) -> FloatArray:
        """Return the weighted sum over the last axis of `features`, or -inf for a gloss whose features are NaN."""
        return np.nan_to_num(features @ np.array(self.weights, np.float32), nan=-np.inf)

    def compute_probabilities(self, features: FloatArray) -> FloatArray:
        """Return each gloss's probability from `features`, of shape (..., glosses, features). They sum to under 1."""
        logits = self.compute_logits(features)
        probabilities: FloatArray = np.exp(logits - _compute_log_normalizer(logits)[..., None])
        return probabilities


DEFAULT_CALIBRATION = Calibration(DEFAULT_WEIGHTS)


def fit_calibration(calibration_set: CalibrationSet) -> Calibration:
    """Fit the weights to `calibration_set`, and measure their reliability on it."""
    calibration = Calibration(_fit_weights(calibration_set))
    probabilities = calibration.compute_probabilities(calibration_set.features)
    reliability = measure_reliability(
        top_probabilities=probabilities.max(axis=1),
        is_correct=calibration_set.correct_mask[np.arange(len(probabilities)), probabilities.argmax(axis=1)],
        is_shortlisted=calibration_set.correct_mask.sum(axis=1) > 0,
        sample_weights=calibration_set.sample_weights,
    )
    return Calibration(calibration.weights, reliability)


def _compute_log_normalizer(logits: FloatArray) -> FloatArray:
    """Return the log-sum-exp over the last axis of `logits`, including the logit 0 of "none of these"."""
    max_logit = logits.max(axis=-1, initial=0)
    shifted_total = np.exp(logits - max_logit[..., None]).sum(axis=-1) + np.exp(-max_logit)
    log_normalizer: FloatArray = max_logit + np.log(shifted_total)
    return log_normalizer


def _fit_weights(calibration_set: CalibrationSet) -> tuple[float, ...]:
    """Return the maximum a posteriori weights, by projected Newton's method with a backtracking line search.

    SciPy's optimizers are not used, because importing them takes longer than this whole function.
    """
    sample_weights = calibration_set.sample_weights
    logit_mask = np.where(np.isnan(calibration_set.features[..., 0]), -np.inf, 0)
    features = np.nan_to_num(calibration_set.features).astype(float)
    observed_totals = np.einsum("s,sg,sgf->f", sample_weights, calibration_set.correct_mask, features)
    prior_means = np.array(PRIOR_MEANS)
    prior_stds = np.array([feature.prior_std for feature in RANKING_FEATURES], float)
    lower_bounds = np.array([-np.inf if feature.allow_negative else 0 for feature in RANKING_FEATURES])

    def compute_loss(weights: Float64Array) -> float:
        log_normalizers = _compute_log_normalizer(features @ weights + logit_mask)
        z_scores = (weights - prior_means) / prior_stds
        return float(sample_weights @ log_normalizers - observed_totals @ weights + z_scores @ z_scores / 2)

    def search_line(weights: Float64Array, step: Float64Array) -> Float64Array:
        loss = compute_loss(weights)
        for halving_count in range(MAX_STEP_HALVING_COUNT):
            new_weights: Float64Array = np.maximum(weights + step / 2**halving_count, lower_bounds)
            if compute_loss(new_weights) < loss:
                return new_weights
        return weights

    weights = prior_means
    for _ in range(MAX_NEWTON_ITERATION_COUNT):
        logits = features @ weights + logit_mask
        weighted_features = np.exp(logits - _compute_log_normalizer(logits)[:, None])[..., None] * features
        expected_features = weighted_features.sum(axis=1)
        gradient = sample_weights @ expected_features - observed_totals + (weights - prior_means) / prior_stds**2
        hessian = np.tensordot(sample_weights, weighted_features.transpose(0, 2, 1) @ features, 1)
        hessian += np.diag(prior_stds**-2.0) - (sample_weights * expected_features.T) @ expected_features
        # A weight at its lower bound stays fixed unless the gradient moves it away from the bound.
        free_mask = (weights > lower_bounds + WEIGHT_TOLERANCE) | (gradient < 0)
        step = np.zeros_like(weights)
        step[free_mask] = np.linalg.solve(hessian[free_mask][:, free_mask], -gradient[free_mask])
        previous_weights = weights
        weights = search_line(weights, step)
        if abs(weights - previous_weights).max() < WEIGHT_TOLERANCE:
            break
    return tuple(round(float(weight), STORED_DECIMAL_COUNT) for weight in weights)
