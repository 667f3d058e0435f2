"""Tests of the precision of suggestions when the share of unknown signs changes, on synthetic embeddings."""

import numpy as np
import pytest
from test_classifier import compute_confident_mask, compute_correct_mask, make_examples

from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.reliability import measure_reliability

KNOWN_GLOSS_COUNT = 40
SPAN_COUNT = 800
CENTROIDS = np.random.default_rng(1).normal(size=(400, 3, 12))


def rank_mixture(seed, unknown_fraction):
    """Return the rankings of spans of which `unknown_fraction` have no example, and whether each is correct."""
    rng = np.random.default_rng(seed)
    known_labels = rng.integers(KNOWN_GLOSS_COUNT, size=SPAN_COUNT)
    unknown_labels = rng.integers(KNOWN_GLOSS_COUNT, len(CENTROIDS), size=SPAN_COUNT)
    labels = np.where(rng.random(SPAN_COUNT) < unknown_fraction, unknown_labels, known_labels)
    spans = make_examples(labels, 100 + seed, centroids=CENTROIDS)
    examples = make_examples(np.arange(240) % KNOWN_GLOSS_COUNT, seed, centroids=CENTROIDS)
    rankings = GlossClassifier(examples).rank_spans(spans)
    return rankings, compute_correct_mask(rankings, spans)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("unknown_fraction", [0, 0.5, 0.8])
def test_precision_holds_and_coverage_is_near_best_threshold(seed, unknown_fraction):
    rankings, correct_mask = rank_mixture(seed, unknown_fraction)
    confident_mask = compute_confident_mask(rankings, 0.8)
    order = np.argsort([-ranking.candidates[0].probability for ranking in rankings])
    counts = np.arange(1, SPAN_COUNT + 1)
    best_count = counts[correct_mask[order].cumsum() >= 0.8 * counts].max()
    assert correct_mask[confident_mask].mean() >= 0.75
    assert confident_mask.sum() >= best_count / 2


def test_almost_nothing_is_suggested_if_every_sign_is_unknown():
    rankings, _ = rank_mixture(0, unknown_fraction=1)
    assert compute_confident_mask(rankings, 0.8).mean() < 0.02


def test_estimate_correctness_lowers_overconfident_probabilities():
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.5, 0.99, 2000)
    is_correct = rng.random(2000) < probabilities - 0.25
    reliability = measure_reliability(probabilities, is_correct, rng.random(2000) < 0.8, np.ones(2000))
    estimates = reliability.estimate_correctness(probabilities, np.full(2000, 0.99))
    assert estimates.mean() == pytest.approx(is_correct.mean(), abs=0.03)
