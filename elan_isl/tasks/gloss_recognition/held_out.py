"""Ranking the held-out spans of one fold, either all at once or by replaying each file."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from elan_isl.options import Progress
from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.classifier import Calibrations, GlossClassifier, Ranking
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan
from elan_isl.tasks.gloss_recognition.examples import Examples, find_overlapping_examples
from elan_isl.tasks.gloss_recognition.replay import replay_spans
from elan_isl.tasks.gloss_recognition.shortlists import SHORTLIST_SIZE


class Split(NamedTuple):
    """The examples and the held-out spans of one fold. `test_spans` is aligned with `test_examples`."""

    training_examples: Examples
    test_examples: Examples
    test_spans: list[EmbeddedSpan]


class HeldOutRanking(NamedTuple):
    """The result for one held-out span."""

    ranking: Ranking
    example_count: int
    """The number of examples of the span's gloss that the ranking could use."""
    stream_glosses: dict[str, str | None]
    """The top gloss of each stream when that stream is used alone. It is empty in a replay."""


def rank_split(split: Split, calibrations: Calibrations, core_count: int) -> list[HeldOutRanking]:
    """Rank the test spans of `split` by its training examples, with `calibrations` and `core_count` threads."""
    classifier = GlossClassifier(split.training_examples, calibrations, core_count)
    rankings = classifier.rank_spans(split.test_examples, SHORTLIST_SIZE)
    stream_glosses: list[dict[str, str | None]] = [{} for _ in rankings]
    for stream in split.training_examples.streams:
        stream_classifier = GlossClassifier(split.training_examples.select_stream(stream), None, core_count)
        for row, ranking in enumerate(stream_classifier.rank_spans(split.test_examples.select_stream(stream), 1)):
            if ranking.candidates:
                stream_glosses[row][stream] = ranking.top_gloss
    example_counts = count_usable_examples(split.test_examples.signs, split.training_examples.signs)
    return list(map(HeldOutRanking, rankings, example_counts, stream_glosses))


def replay_split(split: Split, calibrations: Calibrations, core_count: int, progress: Progress) -> list[HeldOutRanking]:
    """Rank as `rank_split` does, but also by the earlier spans of the same file. Report each span to `progress`.

    Each file starts from the training examples alone, so that no result depends on the order of the files.
    """
    calibrations = GlossClassifier(split.training_examples, calibrations, core_count).get_calibrations()
    signs = split.test_examples.signs
    rows_by_path = defaultdict(list)
    for row in sorted(range(len(signs)), key=lambda row: (signs[row].video, signs[row].start_ms)):
        rows_by_path[split.test_spans[row].recording.path].append(row)
    results = {}
    for rows in rows_by_path.values():
        spans = split.test_examples.select_rows(np.array(rows))
        classifier = GlossClassifier(split.training_examples, calibrations, core_count)
        rankings, _ = replay_spans(classifier, spans, progress)
        example_counts = count_usable_examples(spans.signs, split.training_examples.signs, is_replayed=True)
        for row, ranking, example_count in zip(rows, rankings, example_counts, strict=True):
            results[row] = HeldOutRanking(ranking, example_count, stream_glosses={})
    return [results[row] for row in range(len(signs))]


def count_usable_examples(queries: Sequence[Sign], examples: Sequence[Sign], is_replayed: bool = False) -> list[int]:
    """Return, for each of `queries`, the number of `examples` that have its gloss and do not overlap it.

    If `is_replayed`, each query is also an example for the queries after it.
    """
    signs = [*examples, *queries]
    gloss_counts = Counter(sign.gloss for sign in examples)
    learned_count = len(examples)
    example_counts = []
    for query, overlapping_rows in zip(queries, find_overlapping_examples(queries, signs), strict=True):
        excluded_count = sum(signs[row].gloss == query.gloss for row in overlapping_rows if row < learned_count)
        example_counts.append(gloss_counts[query.gloss] - excluded_count)
        if is_replayed:
            gloss_counts[query.gloss] += 1
            learned_count += 1
    return example_counts
