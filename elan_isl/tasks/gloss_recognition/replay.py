"""Simulating a linguist who glosses spans in order, while the classifier learns from each decision."""

from collections.abc import Sequence

import numpy as np

from elan_isl.options import Progress, Stage
from elan_isl.tasks.gloss_recognition.classifier import CANDIDATE_COUNT, GlossClassifier, Ranking
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.shortlists import SHORTLIST_SIZE


def replay_spans(classifier: GlossClassifier, spans: Examples, progress: Progress) -> tuple[list[Ranking], list[bool]]:
    """Rank each of `spans` in time order, and then add it to `classifier`. Report each step to `progress`.

    Returns:
        In the order of `spans`, each span's ranking, and whether its gloss had an example by then.
    """
    order = sorted(range(len(spans)), key=lambda row: (spans.signs[row].video, spans.signs[row].start_ms))
    results = {}
    for done, row in enumerate(order, 1):
        span = spans.select_rows(np.array([row]))
        results[row] = classifier.rank_spans(span, SHORTLIST_SIZE)[0], span.signs[0].gloss in classifier
        classifier.add_examples(span)
        progress(Stage.REPLAYING, done, len(order))
    return [results[row][0] for row in range(len(spans))], [results[row][1] for row in range(len(spans))]


def count_keystrokes(gloss: str, ranked_glosses: Sequence[str]) -> int:
    """Return the keys needed to enter `gloss`, if typing narrows `ranked_glosses` and one key picks a shown candidate.

    Typing the whole gloss takes one key for each character, and one to confirm it.
    """
    for typed_count in range(len(gloss)):
        typed_text = gloss[:typed_count].casefold()
        matches = [candidate for candidate in ranked_glosses if candidate.casefold().startswith(typed_text)]
        if gloss in matches[:CANDIDATE_COUNT]:
            return typed_count + 1
    return len(gloss) + 1
