"""The comparisons between a batch of query spans and the examples, from which the ranking features are computed."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elan_isl.tasks.gloss_recognition.example_index import NO_LABEL, ExampleIndex
from elan_isl.tasks.gloss_recognition.examples import Examples, compute_vector_scales
from elan_isl.tasks.gloss_recognition.text_context import ContextMatches
from elan_isl.tasks.gloss_recognition.timelines import MAX_NEIGHBOR_GAP_MS, NO_ROW, Timeline
from elan_isl.tracking.sample_format import EMBEDDING_STREAMS, BoolArray, FloatArray

MASKED_SIMILARITY = np.float32(-2)  # This is below any cosine similarity.
RIDGE_NEIGHBOR_COUNT = 128
RIDGE_PENALTY = 0.1
KERNEL_GAMMA = 2
# Examples this close share the span's sentence, so their context is alike whatever their gloss.
MIN_COOCCURRENCE_GAP_MS = 8000


class Exclusion(NamedTuple):
    """The examples that a span may not use. Those that overlap it are always excluded, since they leak its label."""

    margin_ms: float = 0
    """Examples in the span's video are excluded if they are closer to it than this."""
    fields: tuple[str, ...] = ()
    """Attributes of `Sign`. An example that equals the span in any of them is excluded."""


class FeatureInputs:
    """The intermediate results that the features share. Arrays have the shape (examples, spans) or (glosses, spans).

    A feature must not read the `gloss` of `signs`, which is the label to predict, and must ignore the examples that are
    False in `usable_mask`.

    Args:
        index: The examples.
        spans: The query spans.
        timelines: The examples in the video of each span.
        exclusion: The examples that a span may not use.
        kernel_matrix: The kernel of all pairs of examples, if it has been computed.
    """

    def __init__(
        self,
        index: ExampleIndex,
        spans: Examples,
        timelines: list[Timeline],
        exclusion: Exclusion,
        kernel_matrix: FloatArray | None,
    ) -> None:
        self.index = index
        self.signs = spans.signs
        self.reduce_by_gloss = index.reduce_by_gloss
        self._spans = spans
        self._kernel_matrix = kernel_matrix
        self.usable_mask = np.ones((len(index), len(spans)), bool)
        self.usable_mask[index.disabled_rows] = False
        for field in exclusion.fields:
            self.usable_mask &= ~index.match_field(self.signs, field)
        self._video_examples = []
        """For each span, the rows of the usable examples in its video, and their gaps before and after it."""
        for column, (sign, timeline) in enumerate(zip(self.signs, timelines, strict=True)):
            gaps_ms = np.array(timeline.compute_gaps_ms(sign))
            excluded_mask = gaps_ms.max(axis=0) < exclusion.margin_ms
            self.usable_mask[timeline.rows[excluded_mask], column] = False
            retained_mask = self.usable_mask[timeline.rows, column]
            self._video_examples.append((timeline.rows[retained_mask], gaps_ms[:, retained_mask]))

    @cached_property
    def similarities(self) -> dict[str, FloatArray]:
        """The cosine similarities of the embeddings, for each stream."""
        products = self.index.embeddings.transpose(1, 0, 2) @ self._spans.embeddings.transpose(1, 2, 0)
        return dict(zip(EMBEDDING_STREAMS, products, strict=True))

    @cached_property
    def joint_similarities(self) -> FloatArray:
        """The cosine similarities over all streams, or MASKED_SIMILARITY for an unusable example."""
        scales = zip(self.index.vector_scales.T, compute_vector_scales(self._spans.embeddings).T, strict=True)
        similarities = sum(
            self.similarities[stream] * example_scales[:, None] * span_scales
            for stream, (example_scales, span_scales) in zip(EMBEDDING_STREAMS, scales, strict=True)
        )
        return np.where(self.usable_mask, similarities, MASKED_SIMILARITY)

    @cached_property
    def same_signer_mask(self) -> BoolArray:
        """The usable examples that have the span's signer."""
        return self.index.match_field(self.signs, "signer") & self.usable_mask

    @cached_property
    def example_counts(self) -> FloatArray:
        """The number of usable examples of each gloss, or NaN if there is none."""
        counts = self.reduce_by_gloss(np.add, self.usable_mask)
        counts[counts == 0] = np.nan
        return counts

    @cached_property
    def nearest_examples(self) -> tuple[NDArray[np.intp], FloatArray]:
        """The rows and similarities of each span's nearest examples, unsorted, with shape (spans, neighbors)."""
        similarities = np.ascontiguousarray(self.joint_similarities.T)
        count = min(RIDGE_NEIGHBOR_COUNT, len(self.index))
        rows = np.argpartition(similarities, -count, axis=1)[:, -count:]
        return rows, np.take_along_axis(similarities, rows, axis=1)

    @cached_property
    def ridge_coefficients(self) -> FloatArray:
        """Each gloss's share when kernel ridge regression approximates the span by its nearest examples.

        This discounts an example that is similar to everything. A separate fit on each span's neighbors keeps the cost
        linear in the number of examples, and lets `usable_mask` differ between spans.
        """
        rows, similarities = self.nearest_examples
        usable_mask = similarities > MASKED_SIMILARITY
        if self._kernel_matrix is None:
            kernels = compute_kernel_matrix(self.index.get_vectors(rows))
        else:
            kernels = self._kernel_matrix.take(rows[:, :, None] * len(self.index) + rows[:, None, :])
        # An unusable example gets a zero row and a zero target, so its coefficient is zero.
        kernels[~usable_mask] = 0
        kernels[:, range(rows.shape[1]), range(rows.shape[1])] += RIDGE_PENALTY
        targets = np.exp(KERNEL_GAMMA * (similarities - 1)) * usable_mask
        coefficients = self._create_gloss_array()
        columns = np.arange(len(rows))[:, None]
        np.add.at(
            coefficients, (self.index.labels[rows], columns), np.linalg.solve(kernels, targets[..., None])[..., 0]
        )
        return coefficients

    @cached_property
    def gaps_to_gloss_ms(self) -> FloatArray:
        """The time between the span and the nearest example of each gloss in its video, or infinity."""
        gloss_gaps_ms = self._create_gloss_array(np.inf)
        for span_gaps_ms, (rows, gaps_ms) in zip(gloss_gaps_ms.T, self._video_examples, strict=True):
            np.minimum.at(span_gaps_ms, self.index.labels[rows], gaps_ms.max(axis=0).astype(np.float32))
        return gloss_gaps_ms

    @cached_property
    def bigram_counts(self) -> FloatArray:
        """How often each gloss follows the span's previous gloss, and precedes its next one, as (2, glosses, spans)."""
        neighbor_rows = self.index.timelines.get_neighbor_rows()
        neighbor_labels = np.where(neighbor_rows == NO_ROW, NO_LABEL, self.index.labels[neighbor_rows])
        counts = np.stack([self._create_gloss_array()] * 2)
        for column, (rows, gaps_ms) in enumerate(self._video_examples):
            for direction, direction_gaps_ms in enumerate(np.where(gaps_ms >= 0, gaps_ms, np.inf)):
                if direction_gaps_ms.min(initial=np.inf) <= MAX_NEIGHBOR_GAP_MS:
                    label = self.index.labels[rows[direction_gaps_ms.argmin()]]
                    matching_rows = np.flatnonzero(neighbor_labels[direction] == label)
                    matching_rows = matching_rows[self.usable_mask[matching_rows, column]]
                    np.add.at(counts[direction, :, column], self.index.labels[matching_rows], 1)
        return counts

    @cached_property
    def context_matches(self) -> ContextMatches | None:
        """How well each span's context matches the glosses and the examples, or None if no span has a context."""
        if not any(sign.context for sign in self.signs):
            return None
        usable_mask = self.usable_mask.copy()
        for column, (rows, gaps_ms) in enumerate(self._video_examples):
            usable_mask[rows[gaps_ms.max(axis=0) < MIN_COOCCURRENCE_GAP_MS], column] = False
        return self.index.get_text_context().match_contexts(self.signs, usable_mask)

    def _create_gloss_array(self, value: float = 0) -> FloatArray:
        return np.full((len(self.index.glosses), len(self.signs)), value, np.float32)


def compute_kernel_matrix(vectors: FloatArray) -> FloatArray:
    """Return the Gaussian kernel of every pair of the unit `vectors`."""
    exponents: FloatArray = vectors @ vectors.swapaxes(-1, -2)
    exponents -= 1  # The operations are in place, since the matrix may be large.
    exponents *= KERNEL_GAMMA
    return np.exp(exponents, out=exponents)
