"""Finds probable annotation errors: spans with the wrong gloss, and pairs of glosses for the same sign."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from elan_isl.options import DEFAULT_SIMILARITY, Progress, ignore_progress
from elan_isl.results import Occurrence, Suspect, Twins
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.embedder import has_posture_encoder
from elan_isl.tasks.gloss_recognition.examples import Examples, concatenate_streams
from elan_isl.tasks.gloss_recognition.shortlists import SHORTLIST_SIZE
from elan_isl.tasks.similarity.clustering import BLOCK_SIZE

# This is the similarity that one pair of spans can reach by chance. It shrinks with the square root of the pair count.
SINGLE_PAIR_NOISE = 0.4
# The similarities of unrelated spans have a smaller variance in networks that derive from release 0.1.0.
LINEAR_POSTURE_SINGLE_PAIR_NOISE = 0.35
MIN_DUPLICATE_SIMILARITY = 0.25
# The similarity between two duplicate glosses may be this much lower than the similarity within each.
MAX_DUPLICATE_SIMILARITY_GAP = 0.1
FIT_DECIMALS = 3


def find_label_errors(
    spans: Examples,
    occurrences: Sequence[Occurrence],
    examples: Examples,
    progress: Progress = ignore_progress,
    core_count: int = 1,
) -> Iterator[Suspect]:
    """Yield the leave-one-out probability of each span's gloss, with the most probable other gloss.

    Args:
        spans: The glossed spans to check. One that has no other candidate is not yielded.
        occurrences: The location of each of `spans`.
        examples: The examples to rank by, which include `spans`.
        progress: Called after each chunk of spans.
        core_count: The maximum number of threads.
    """
    example_counts = Counter(sign.gloss for sign in examples.signs)
    rankings = GlossClassifier(examples, core_count=core_count).iterate_rankings(spans, SHORTLIST_SIZE, progress)
    for ranking, sign, occurrence in zip(rankings, spans.signs, occurrences, strict=True):
        probabilities = {candidate.gloss: candidate.probability for candidate in ranking.candidates}
        other_example_count = example_counts[sign.gloss] - 1
        # The only example of a gloss is scored by the probability of "none of these".
        fit = probabilities.pop(sign.gloss, 0.0) if other_example_count > 0 else 1 - sum(probabilities.values())
        if probabilities:
            other_gloss, other_probability = next(iter(probabilities.items()))
            yield Suspect(
                span=occurrence,
                fit=max(0.0, fit),
                likelier=other_gloss,
                likelier_fit=other_probability,
                example_count=other_example_count,
            )


def sort_suspects(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Return `suspects` with the lowest fit first, and in a tie, the one with the most probable other gloss.

    Fits are compared as they are displayed. Smaller differences mean little, since a gloss outside the shortlist has 0.
    """
    return sorted(suspects, key=lambda suspect: (round(suspect.fit, FIT_DECIMALS), -suspect.likelier_fit))


def find_duplicate_glosses(spans: Examples, occurrences: Sequence[Occurrence], graph: bytes) -> list[Twins]:
    """Return the pairs of glosses whose `spans` are about as similar as the spans of one gloss, the closest first.

    A pair with few spans needs a higher similarity. `occurrences` holds the location of each of `spans`, and `graph`
    is the network that embedded them.
    """
    single_pair_noise = SINGLE_PAIR_NOISE if has_posture_encoder(graph) else LINEAR_POSTURE_SINGLE_PAIR_NOISE
    vectors = concatenate_streams(spans.embeddings)
    glosses, labels, counts = np.unique([sign.gloss for sign in spans.signs], return_inverse=True, return_counts=True)
    centroids = np.zeros((len(glosses), vectors.shape[1]), np.float32)
    np.add.at(centroids, labels, vectors / counts[labels, None])
    # The rows are in ascending order of similarity to their centroid, so each gloss keeps its most typical span.
    medoids = {labels[row]: occurrences[row] for row in np.argsort((vectors * centroids[labels]).sum(axis=1))}

    # The mean similarity within each gloss is smoothed by counting the corpus's mean as one more example.
    within_totals = counts * (centroids**2).sum(axis=1) - 1
    corpus_mean = (within_totals.sum() + DEFAULT_SIMILARITY) / ((counts - 1).sum() + 1)
    within_similarities = (within_totals + corpus_mean) / counts

    gaps_and_pairs = []
    for start in range(0, len(centroids), BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        similarities = centroids[block] @ centroids.T
        noise = single_pair_noise / np.sqrt(np.outer(counts[block], counts))
        gaps = (within_similarities[block, None] + within_similarities) / 2 - (similarities - noise)
        has_small_gap = gaps <= MAX_DUPLICATE_SIMILARITY_GAP + noise / 2
        is_similar = similarities >= MIN_DUPLICATE_SIMILARITY + noise / 2
        for block_row, second in np.argwhere(np.triu(has_small_gap & is_similar, start + 1)):
            first = start + block_row
            pair = Twins(
                glosses=(str(glosses[first]), str(glosses[second])),
                example_counts=(int(counts[first]), int(counts[second])),
                likeness=float(similarities[block_row, second]),
                examples=(medoids[first], medoids[second]),
            )
            gaps_and_pairs.append((gaps[block_row, second], pair))
    return [pair for _, pair in sorted(gaps_and_pairs, key=lambda item: item[0])]
