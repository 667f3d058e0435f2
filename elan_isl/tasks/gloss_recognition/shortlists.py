"""Each span's most likely glosses with their ranking features, which is all that calibration sees."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from elan_isl.tasks.gloss_recognition.example_index import ExampleIndex
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.feature_inputs import (
    RIDGE_NEIGHBOR_COUNT,
    Exclusion,
    FeatureInputs,
    compute_kernel_matrix,
)
from elan_isl.tasks.gloss_recognition.ranking_features import PRIOR_MEANS, RANKING_FEATURES, FeatureValues
from elan_isl.tracking.sample_format import FloatArray

SHORTLIST_SIZE = 48
SPAN_BATCH_SIZE = 64  # This bounds the memory of the (examples, spans) arrays.
MAX_THREAD_COUNT = 4
MAX_PRECOMPUTED_KERNEL_SIZE = 4000  # A kernel matrix of this many examples takes 64 MB.


class Shortlists(NamedTuple):
    """Each span's highest-scoring glosses under the default weights, in descending order of score."""

    labels: NDArray[np.intp]
    """Indices into `ExampleIndex.glosses`, of shape (spans, shortlist size)."""
    features: FloatArray
    """Shape (spans, shortlist size, features). All features are NaN for a gloss with no usable example."""


def build_shortlists(
    index: ExampleIndex, spans: Examples, exclusion: Exclusion, core_count: int, size: int = SHORTLIST_SIZE
) -> Shortlists:
    """Return the highest-scoring glosses of each span, with their features.

    Args:
        index: The examples.
        spans: The query spans. There must be at least one.
        exclusion: The examples that a span may not use.
        core_count: The maximum number of threads.
        size: The maximum number of glosses for each span.
    """
    # The index fills these caches on first use, which must not happen on several threads.
    timelines = index.timelines.get_timelines(spans.signs)
    index.timelines.get_neighbor_rows()
    if any(sign.context for sign in spans.signs):
        index.get_text_context()

    def build_batch(start: int) -> Shortlists:
        batch = slice(start, start + SPAN_BATCH_SIZE)
        batch_spans = Examples(spans.signs[batch], spans.embeddings[batch])
        inputs = FeatureInputs(index, batch_spans, timelines[batch], exclusion, kernel_matrix)
        return _select_top_glosses([feature.compute_values(inputs) for feature in RANKING_FEATURES], size)

    # The matrices are small, so parallel batches are faster than a multithreaded BLAS.
    with _get_threadpool_controller().limit(limits=1), ThreadPoolExecutor(min(core_count, MAX_THREAD_COUNT)) as pool:
        kernel_matrix = None
        if len(index) <= MAX_PRECOMPUTED_KERNEL_SIZE and len(index) ** 2 < len(spans) * RIDGE_NEIGHBOR_COUNT**2:
            kernel_matrix = compute_kernel_matrix(index.get_vectors(np.arange(len(index))))
        batches = list(pool.map(build_batch, range(0, len(spans), SPAN_BATCH_SIZE)))
    return Shortlists._make(np.concatenate(arrays) for arrays in zip(*batches, strict=True))


def _select_top_glosses(feature_values: Sequence[FeatureValues], size: int) -> Shortlists:
    scores = np.transpose(sum(weight * values for weight, values in zip(PRIOR_MEANS, feature_values, strict=True)))
    # NaN sorts last, so a gloss with no usable example is chosen only if there are too few others.
    labels = np.argpartition(-scores, min(size, scores.shape[1]) - 1, axis=1)[:, :size]
    order = np.lexsort([labels, -np.take_along_axis(scores, labels, axis=1)])
    labels = np.take_along_axis(labels, order, axis=1)
    columns = [np.take_along_axis(np.broadcast_to(values, scores.T.shape).T, labels, 1) for values in feature_values]
    features = np.stack(columns, axis=-1, dtype=np.float32)
    return Shortlists(labels, np.where(np.isnan(features).any(axis=-1, keepdims=True), np.float32("nan"), features))


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    """Return a shared controller, because scanning the loaded libraries takes longer than ranking a batch."""
    return ThreadpoolController()
