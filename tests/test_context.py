"""Tests of ranking with context words and neighboring glosses, on synthetic embeddings."""

import string
from dataclasses import replace

import numpy as np
import pytest
from test_classifier import compute_confident_mask, compute_correct_mask, make_examples

from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.examples import Examples

GLOSS_COUNT = 40
NOISE = (1.8, 2.0, 2.4)


def generate_words(letters, seed):
    """Return a random word of `letters` for each gloss."""
    return ["".join(word) for word in np.random.default_rng(seed).choice(list(letters), (GLOSS_COUNT, 7))]


GLOSS_WORDS = generate_words(string.ascii_lowercase, 0)
FOREIGN_WORDS = generate_words("бвгджзклмнпфцчш", 1)


def make_sentences(seed, words=None, is_informative=True):
    """Return 240 spans with random glosses. Each has three of `words` as context, of which one may name its gloss."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(240) % GLOSS_COUNT
    examples = make_examples(labels, seed, noise=NOISE)
    signs = []
    for sign, label in zip(examples.signs, labels, strict=True):
        word_labels = rng.choice(GLOSS_COUNT, 3, replace=False)
        if is_informative and label not in word_labels:
            word_labels[0] = label
        context = tuple((words[word_label], 300) for word_label in word_labels) if words else ()
        signs.append(replace(sign, gloss=GLOSS_WORDS[label].upper(), context=context))
    return Examples(signs, examples.embeddings)


def compute_accuracy(examples, spans):
    return compute_correct_mask(GlossClassifier(examples).rank_spans(spans), spans).mean()


@pytest.fixture(scope="module")
def baseline_accuracy():
    """The top-1 accuracy without context."""
    return compute_accuracy(make_sentences(1), make_sentences(2))


def test_spelling_improves_ranking_when_examples_have_no_context(baseline_accuracy):
    inflected_words = [f"{word}s" for word in GLOSS_WORDS]
    assert compute_accuracy(make_sentences(1), make_sentences(2, inflected_words)) > baseline_accuracy + 0.15


def test_cooccurrence_improves_ranking_in_another_language(baseline_accuracy):
    accuracy = compute_accuracy(make_sentences(1, FOREIGN_WORDS), make_sentences(2, FOREIGN_WORDS))
    assert accuracy > baseline_accuracy + 0.15


@pytest.mark.parametrize("words", [GLOSS_WORDS, FOREIGN_WORDS], ids=["same language", "another language"])
def test_uninformative_context_does_not_lower_accuracy(baseline_accuracy, words):
    examples = make_sentences(1, words, is_informative=False)
    assert compute_accuracy(examples, make_sentences(2, words, is_informative=False)) > baseline_accuracy - 0.03


def test_unvalidated_context_causes_few_wrong_suggestions():
    spans = make_sentences(2, GLOSS_WORDS, is_informative=False)
    rankings = GlossClassifier(make_sentences(1)).rank_spans(spans)
    wrong_mask = compute_confident_mask(rankings) & ~compute_correct_mask(rankings, spans)
    assert wrong_mask.mean() < 0.05


def test_context_of_examples_does_not_affect_spans_without_context():
    spans = make_sentences(2)
    rankings = GlossClassifier(make_sentences(1, GLOSS_WORDS)).rank_spans(spans)
    assert rankings == GlossClassifier(make_sentences(1)).rank_spans(spans)


def test_neighboring_glosses_improve_ranking():
    def compute_gap_accuracy(labels):
        spans = make_examples(labels, 3, noise=NOISE, signer_count=1)
        is_query = np.arange(len(labels)) % 7 == 3
        return compute_accuracy(spans.select_rows(~is_query), spans.select_rows(is_query))

    cyclic_labels = np.arange(400) % GLOSS_COUNT
    shuffled_labels = np.random.default_rng(0).permutation(cyclic_labels)
    assert compute_gap_accuracy(cyclic_labels) > compute_gap_accuracy(shuffled_labels) + 0.2


def test_add_examples_equals_building_at_once():
    examples = make_sentences(1, GLOSS_WORDS)
    spans = examples.select_rows(np.arange(200, 240))
    complete = GlossClassifier(examples.select_rows(np.arange(200)))
    incremental = GlossClassifier(examples.select_rows(np.arange(20)), complete.get_calibrations())
    for rows in np.array_split(np.arange(20, 200), 5):
        incremental.rank_spans(spans)  # Ranking fills the caches that `add_examples` must invalidate.
        incremental.add_examples(examples.select_rows(rows))
    for actual, expected in zip(incremental.rank_spans(spans), complete.rank_spans(spans), strict=True):
        expected_probabilities = {candidate.gloss: candidate.probability for candidate in expected.candidates}
        probabilities = {candidate.gloss: candidate.probability for candidate in actual.candidates}
        assert probabilities == pytest.approx(expected_probabilities, abs=1e-4)
