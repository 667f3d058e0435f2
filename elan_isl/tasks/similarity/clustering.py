"""Average-linkage clustering of unit vectors. Unlike scikit-learn's, it needs no matrix of all pairwise distances.

The mean similarity between two clusters is the dot product of their centroids, so a cluster needs only a centroid and a
size. Reciprocal nearest neighbors can be merged in any order, so each iteration merges all such pairs.
"""

import numpy as np

from elan_isl.options import Progress, Stage, ignore_progress
from elan_isl.tasks.gloss_recognition.embedder import has_posture_encoder
from elan_isl.tracking.sample_format import FloatArray

BLOCK_SIZE = 256  # This number of rows bounds the memory of a similarity matrix.
LIKENESS_EXPONENT = 0.85
"""It maps 0.5 and 0.55 to the thresholds that give the group sizes and purity of release 0.1.0 on AEC parts 1 and 2."""


def compute_min_similarity(likeness: float, graph: bytes) -> float:
    """Return the clustering threshold for the embeddings of the network `graph`.

    `likeness`, from 0 to 1, is on the scale of release 0.1.0. The retrained network gives higher similarities, also
    between different signs, so the same threshold would give less pure groups.
    """
    return float(likeness**LIKENESS_EXPONENT) if has_posture_encoder(graph) else likeness


def cluster_vectors(
    vectors: FloatArray, min_similarity: float, progress: Progress = ignore_progress
) -> list[list[int]]:
    """Merge clusters of the unit `vectors` while their mean similarity is at least `min_similarity`.

    Returns:
        The row indices of each cluster of two or more. The largest cluster is first, and within a cluster the row
        nearest to its centroid is first.
    """
    vector_count = len(vectors)
    # A cluster is identified by one of its rows, which indexes these four.
    centroids = vectors.copy()
    members = [[row] for row in range(vector_count)]
    nearest = np.zeros(vector_count, np.intp)
    nearest_similarities = np.zeros(vector_count, np.float32)

    active = np.arange(vector_count)  # These clusters may still be merged.
    stale = active  # These clusters need their nearest neighbor recomputed.
    while len(active) > 1:
        active_centroids = centroids[active]
        for start in range(0, len(stale), BLOCK_SIZE):
            rows = stale[start : start + BLOCK_SIZE]
            similarities = np.where(rows[:, None] == active, -np.inf, centroids[rows] @ active_centroids.T)
            nearest[rows] = active[similarities.argmax(axis=1)]
            nearest_similarities[rows] = similarities.max(axis=1)
            progress(Stage.CLUSTERING, vector_count - len(active), vector_count)
        # Merging two clusters never raises their maximum similarity to a third, so these can be dropped permanently.
        active = active[nearest_similarities[active] >= min_similarity]
        if len(active) < 2:
            break
        targets = active[(nearest[nearest[active]] == active) & (active < nearest[active])]
        if not len(targets):
            # Identical vectors can form a cycle of nearest neighbors with no reciprocal pair.
            targets = active[[nearest_similarities[active].argmax()]]
        for target, source in zip(targets, nearest[targets], strict=True):
            sizes = [len(members[target]), len(members[source])]
            centroids[target] = np.average(centroids[[target, source]], axis=0, weights=sizes)
            members[target] = members[target] + members[source]
            members[source] = []
        active = np.setdiff1d(active, nearest[targets])
        stale = active[np.isin(nearest[active], targets) | ~np.isin(nearest[active], active)]
    progress(Stage.CLUSTERING, vector_count, vector_count)

    clusters = [cluster for cluster, rows in enumerate(members) if len(rows) > 1]
    clusters.sort(key=lambda cluster: (-len(members[cluster]), -np.linalg.norm(centroids[cluster])))
    return [sorted(members[cluster], key=lambda row: -vectors[row] @ centroids[cluster]) for cluster in clusters]
