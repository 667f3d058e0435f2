"""The sets of signs that a review confirms together: the likeliest tokens of a gloss, suspects, and groups."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from elan_isl.options import DEFAULT_SIMILARITY
from elan_isl.results import Suspect
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.review.ranking import OptionRanker
from elan_isl.tasks.review.signs import ReviewSign
from elan_isl.tasks.similarity.audit import find_label_errors, sort_suspects
from elan_isl.tasks.similarity.clustering import cluster_vectors, compute_min_similarity
from elan_isl.tasks.similarity.occurrences import build_occurrence
from elan_isl.tracking.sample_format import FloatArray

TOKEN_COUNT = 60
MAX_SUSPECT_COUNT = 120


def find_likely_tokens(
    ranker: OptionRanker, unglossed_signs: Sequence[ReviewSign], gloss: str
) -> list[tuple[ReviewSign, float]]:
    """Return those of the tracked `unglossed_signs` that are likeliest to be `gloss`, with `ranker`'s probability."""
    examples = [sign for sign in ranker.signs_by_text.get(gloss, ()) if sign.row is not None]
    if not examples or not unglossed_signs:
        return []
    # The classifier is too slow for every sign of a corpus, so similarity selects those that it ranks.
    similarities = ranker.get_vectors(unglossed_signs) @ ranker.get_vectors(examples).T
    rows = np.argsort(-similarities.max(axis=1) - similarities.mean(axis=1), kind="stable")[:TOKEN_COUNT]
    signs = [unglossed_signs[row] for row in rows]
    tokens = [(sign, scores.get(gloss, 0)) for sign, scores in zip(signs, ranker.score_glosses(signs), strict=True)]
    return sorted(tokens, key=lambda token: -token[1])


def find_suspects(
    signs: Sequence[ReviewSign], spans: Examples, examples: Examples, core_count: int
) -> list[tuple[ReviewSign, Suspect]]:
    """Return `audit`'s suspects among `signs` for which another gloss is likelier, the most doubtful first.

    `spans` has a row for each of `signs`, and `examples` is what to compare them with, on `core_count` threads.
    """
    if not signs or examples.gloss_count < 2:
        return []
    signs_by_occurrence = {build_occurrence(sign.spans[0]): sign for sign in signs}
    errors = find_label_errors(spans, list(signs_by_occurrence), examples, core_count=core_count)
    suspects = sort_suspects(suspect for suspect in errors if suspect.likelier_fit > suspect.fit)
    return [(signs_by_occurrence[suspect.span], suspect) for suspect in suspects[:MAX_SUSPECT_COUNT]]


def find_groups(
    unglossed_signs: Sequence[ReviewSign], vectors: FloatArray, graph: bytes
) -> dict[str, list[ReviewSign]]:
    """Return the groups that `cluster` wrote for `unglossed_signs`, or else those it would find from `vectors`.

    `graph` is the network that gave the vectors.
    """
    groups = defaultdict(list)
    for sign in unglossed_signs:
        if group_id := sign.recording.group_ids.get(sign.annotation.id):
            groups[group_id].append(sign)
    if not groups:
        clusters = cluster_vectors(vectors, compute_min_similarity(DEFAULT_SIMILARITY, graph))
        return {f"G{number}": [unglossed_signs[row] for row in rows] for number, rows in enumerate(clusters, 1)}
    named_groups: dict[str, list[ReviewSign]] = {}
    for group_id, members in sorted(groups.items()):
        label = group_id.partition(" ")[2]
        # Each run of `cluster` numbers its groups from 1, so the run's id tells equal labels apart.
        named_groups[group_id if label in named_groups else label] = members
    return named_groups
