"""How often a top candidate is right: on held-out examples, and on new spans with another share of unknown signs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elan_isl.tracking.sample_format import BoolArray, FloatArray

Float64Array = NDArray[np.float64]

PROBABILITY_GRID = np.linspace(0, 1, 101)
PROBABILITY_EPSILON = 1e-5
ITERATION_COUNT = 100
# Platt scaling has a Gaussian prior on its slope and intercept, which is centered on the identity.
PLATT_PRIOR_MEANS = np.array([1.0, 0.0])
PLATT_PRIOR_STDS = np.array([0.5, 1.0])
MIN_PLATT_CURVATURE = 0.02  # This floor keeps a Newton step from overshooting.
PRIOR_SPAN_COUNT = 5
"""The weight of the held-out fraction of known signs, in spans, when that fraction is estimated for new spans."""
# Held-out trials have fewer examples than the classifier, so new unknown signs look more familiar than theirs did.
PRIOR_SHIFT_GAIN = 1.25
STORED_DECIMAL_COUNT = 4


@dataclass(frozen=True)
class Reliability:
    """What held-out examples showed about a calibration's probabilities. The field names are keys in the model file."""

    known_fraction: float
    """The fraction of those examples whose gloss was on their shortlist."""
    slope: float
    intercept: float
    """With `slope`, the Platt scaling from the logit of the top probability to that of being right."""
    example_counts: tuple[float, ...]
    """For each value of PROBABILITY_GRID, the number of those examples whose top probability reached it."""

    def estimate_correctness(self, top_probabilities: Float64Array, known_probabilities: Float64Array) -> Float64Array:
        """Return the probability that the top candidate is right, for each of a set of spans.

        If the spans hold more unknown signs than the held-out examples did, all probabilities fall. They never rise,
        since on continuous signing unknown signs look so much like known ones that the opposite estimate is unstable.

        Args:
            top_probabilities: The calibrated probability of each span's top candidate.
            known_probabilities: The sum of the probabilities on each span's shortlist.
        """
        known_logits = _logit(known_probabilities)
        shift = PRIOR_SHIFT_GAIN * min(0, self._estimate_prior_shift(known_logits))
        adjusted = top_probabilities * _sigmoid(known_logits + shift) / _sigmoid(known_logits)
        correctness: Float64Array = np.minimum(adjusted, _sigmoid(self.slope * _logit(adjusted) + self.intercept))
        return correctness

    def count_examples(self, top_probabilities: Float64Array) -> Float64Array:
        """Return the number of held-out examples whose top probability reached each of `top_probabilities`."""
        return np.interp(top_probabilities, PROBABILITY_GRID, self.example_counts)

    def _estimate_prior_shift(self, known_logits: Float64Array) -> float:
        """Return the change in the log-odds of a known sign, by expectation-maximization over the spans."""
        shift = 0.0
        for _ in range(ITERATION_COUNT):
            known_count = _sigmoid(known_logits + shift).sum() + PRIOR_SPAN_COUNT * self.known_fraction
            shift = float(_logit(known_count / (len(known_logits) + PRIOR_SPAN_COUNT)) - _logit(self.known_fraction))
        return shift


DEFAULT_RELIABILITY = Reliability(known_fraction=0.4, slope=1, intercept=0, example_counts=(0,) * len(PROBABILITY_GRID))


def measure_reliability(
    top_probabilities: FloatArray, is_correct: BoolArray, is_shortlisted: BoolArray, sample_weights: Float64Array
) -> Reliability:
    """Summarize the rankings of held-out examples. Each argument has one value for each example.

    Args:
        top_probabilities: The probability of the top candidate.
        is_correct: Whether that candidate is the example's gloss.
        is_shortlisted: Whether the example's gloss is on its shortlist.
        sample_weights: How much the example counts.
    """
    inputs = np.column_stack([_logit(top_probabilities), np.ones(len(top_probabilities))])
    coefficients = PLATT_PRIOR_MEANS.copy()
    for _ in range(ITERATION_COUNT):
        predictions = _sigmoid(inputs @ coefficients)
        curvatures = sample_weights * np.maximum(predictions * (1 - predictions), MIN_PLATT_CURVATURE)
        hessian = (inputs.T * curvatures) @ inputs + np.diag(PLATT_PRIOR_STDS**-2)
        gradient = inputs.T @ (sample_weights * (predictions - is_correct))
        coefficients -= np.linalg.solve(hessian, gradient + (coefficients - PLATT_PRIOR_MEANS) / PLATT_PRIOR_STDS**2)
    slope, intercept = coefficients.round(STORED_DECIMAL_COUNT).tolist()
    example_counts = (top_probabilities >= PROBABILITY_GRID[:, None]) @ sample_weights
    return Reliability(
        known_fraction=round(float(np.average(is_shortlisted, weights=sample_weights)), STORED_DECIMAL_COUNT),
        slope=slope,
        intercept=intercept,
        example_counts=tuple(example_counts.round(1).tolist()),
    )


def _logit(probabilities: Any) -> Any:
    clipped = np.clip(probabilities, PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
    return np.log(clipped / (1 - clipped))


def _sigmoid(logits: Any) -> Any:
    return (1 + np.tanh(logits / 2)) / 2
