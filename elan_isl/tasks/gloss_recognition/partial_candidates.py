"""Partial candidates, such as FS:…, for signs whose type is recognizable although their whole gloss is new.

A kernel ridge regression scores every stem at once. Its held-out predictions have a closed form, so calibration needs
no refitting, and the whole costs a small fraction of ranking the whole glosses.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from elan_isl.corpus.gloss_types import GlossTypes
from elan_isl.results import Candidate
from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.classifier import PASSAGE_MS
from elan_isl.tasks.gloss_recognition.examples import Examples, concatenate_streams, find_overlapping_examples
from elan_isl.tiers.candidate_format import ELLIPSIS
from elan_isl.tracking.sample_format import FloatArray

MAX_EXAMPLE_COUNT = 1500  # This bounds the time to invert the kernel matrix.
MAX_STEM_COUNT = 100
SPAN_BATCH_SIZE = 2048
KERNEL_SHARPNESS = 2.0
DURATION_KERNEL_WEIGHT = 0.2
L2_STRENGTH = 0.5
PRIOR_WEIGHTS = (6.0, 1.0, 0.0)
"""The logistic weights, without data, of a stem's score, of the log odds of its frequency, and of the intercept."""
PRIOR_STDS = (3.0, 0.5, 1.0)
NEWTON_ITERATION_COUNT = 8
MIN_PROBABILITY = 0.1
MIN_REFINEMENT_RATIO = 0.8
"""A longer stem replaces the type's prefix if it keeps this fraction of the probability."""


def find_partial_candidates(
    examples: Examples, gloss_types: GlossTypes, spans: Examples, whole_probabilities: Sequence[float]
) -> list[Candidate | None]:
    """Return the partial candidate of each of `spans`, or None where no type is likelier than every whole gloss.

    Args:
        examples: The labeled spans. One that overlaps a span is not used for that span.
        gloss_types: The corpus's sign types.
        spans: The query spans.
        whole_probabilities: The probability of each span's first whole candidate.
    """
    if not gloss_types.prefixes or not len(spans):
        return [None] * len(spans)
    classifier = _StemClassifier(examples, gloss_types)
    if not classifier.stems:
        return [None] * len(spans)
    return [
        classifier.select_candidate(probabilities, max(whole_probability, MIN_PROBABILITY))
        for probabilities, whole_probability in zip(
            classifier.iterate_probabilities(spans), whole_probabilities, strict=True
        )
    ]


class _StemClassifier:
    """Estimates, for each stem that `gloss_types` finds in `examples`, the probability that a gloss starts with it."""

    def __init__(self, examples: Examples, gloss_types: GlossTypes) -> None:
        rows = np.random.default_rng(0).permutation(len(examples))[:MAX_EXAMPLE_COUNT]
        self._signs = [examples.signs[row] for row in rows]
        self._vectors = concatenate_streams(examples.embeddings[rows])
        stems_by_gloss = {
            gloss: gloss_types.list_stems(gloss) for gloss in sorted({sign.gloss for sign in self._signs})
        }
        gloss_counts = Counter(stem for stems in stems_by_gloss.values() for stem in stems)
        # A longer stem that only one gloss has would add nothing to that whole candidate.
        self.stems = [
            stem
            for stem, count in gloss_counts.most_common(MAX_STEM_COUNT)
            if count > 1 or stem in gloss_types.prefixes
        ]
        if not self.stems:
            return
        prefix_by_stem = {stem: stems[0] for stems in stems_by_gloss.values() for stem in stems}
        self._prefix_columns = [self.stems.index(prefix_by_stem[stem]) for stem in self.stems]
        self._type_columns = sorted(set(self._prefix_columns))
        self._targets = np.array([[stem in stems_by_gloss[sign.gloss] for stem in self.stems] for sign in self._signs])
        frequencies = (self._targets.sum(axis=0) + 1) / (len(rows) + 2)
        self._log_odds = np.log(frequencies / (1 - frequencies))
        self._centered_targets = (self._targets - frequencies).astype(np.float32)
        kernel = self._compute_kernel(self._signs, self._vectors)
        kernel[np.diag_indices_from(kernel)] += L2_STRENGTH
        self._inverse = np.linalg.inv(kernel)
        self._coefficients = self._inverse @ self._centered_targets

    def iterate_probabilities(self, spans: Examples) -> Iterator[NDArray[np.float64]]:
        """Yield the probability of each of `stems` for each of `spans`."""
        videos = {sign.video for sign in self._signs}
        weights_by_novelty = {
            is_new: self._fit_weights(by_video=is_new and len(videos) > 1)
            for is_new in {sign.video not in videos for sign in spans.signs}
        }
        overlapping_rows = find_overlapping_examples(spans.signs, self._signs)
        for start in range(0, len(spans), SPAN_BATCH_SIZE):
            batch = slice(start, start + SPAN_BATCH_SIZE)
            kernel = self._compute_kernel(spans.signs[batch], concatenate_streams(spans.embeddings[batch]))
            for sign, similarities, scores, rows in zip(
                spans.signs[batch], kernel, kernel @ self._coefficients, overlapping_rows[batch], strict=True
            ):
                own_scores = self._inverse[rows] @ similarities @ self._compute_residuals(rows) if len(rows) else 0
                slope, prior_weight, intercept = weights_by_novelty[sign.video not in videos]
                yield _compute_sigmoid(slope * (scores - own_scores) + prior_weight * self._log_odds + intercept)

    def select_candidate(self, probabilities: NDArray[np.float64], min_probability: float) -> Candidate | None:
        """Return the longest well-supported stem of the likeliest type, if that is above `min_probability`."""
        type_column = self._type_columns[probabilities[self._type_columns].argmax()]
        type_probability = probabilities[type_column]
        if type_probability <= min_probability:
            return None
        threshold = max(min_probability, MIN_REFINEMENT_RATIO * type_probability)
        columns = [
            column
            for column in np.flatnonzero(probabilities > threshold)
            if self._prefix_columns[column] == type_column
        ]
        column = max(columns, key=lambda column: (len(self.stems[column]), probabilities[column]))
        return Candidate(self.stems[column] + ELLIPSIS, float(min(probabilities[column], type_probability)))

    def _compute_kernel(self, signs: Sequence[Sign], vectors: FloatArray) -> FloatArray:
        """Return the similarity of `signs` to the examples. Duration counts, since spelling and depiction are slow."""
        differences = _compute_log_durations(signs)[:, None] - _compute_log_durations(self._signs)
        kernel: FloatArray = np.exp(KERNEL_SHARPNESS * (vectors @ self._vectors.T - 1))
        kernel += DURATION_KERNEL_WEIGHT * np.exp(-np.square(differences))
        return kernel

    def _compute_residuals(self, rows: NDArray[np.intp]) -> FloatArray:
        """Return the errors on the examples in `rows` of a regression that is fitted without them."""
        return np.linalg.solve(self._inverse[rows[:, None], rows], self._coefficients[rows]).astype(np.float32)

    def _fit_weights(self, by_video: bool) -> NDArray[np.float64]:
        """Fit the logistic weights on held-out scores, leaving out each video if `by_video`, or else each passage."""
        rows_by_group: dict[Hashable, list[int]] = defaultdict(list)
        for row, sign in enumerate(self._signs):
            rows_by_group[sign.video, 0 if by_video else sign.start_ms // PASSAGE_MS].append(row)
        scores = self._centered_targets.copy()
        for rows in rows_by_group.values():
            scores[rows] -= self._compute_residuals(np.array(rows))
        columns = self._type_columns
        features = np.stack(np.broadcast_arrays(scores[:, columns], self._log_odds[columns], 1), axis=-1).reshape(-1, 3)
        targets = self._targets[:, columns].ravel()
        precisions = np.array(PRIOR_STDS) ** -2
        weights = np.zeros(3)  # Newton's method can diverge from a confident starting point.
        for _ in range(NEWTON_ITERATION_COUNT):
            probabilities = _compute_sigmoid(features @ weights)
            gradient = features.T @ (probabilities - targets) + precisions * (weights - PRIOR_WEIGHTS)
            hessian = (features.T * probabilities * (1 - probabilities)) @ features + np.diag(precisions)
            weights -= np.linalg.solve(hessian, gradient)
        return weights


def _compute_log_durations(signs: Sequence[Sign]) -> FloatArray:
    return np.log(np.array([max(sign.end_ms - sign.start_ms, 1) for sign in signs], np.float32))


def _compute_sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    probabilities: NDArray[np.float64] = (1 + np.tanh(logits / 2)) / 2
    return probabilities
