"""Tests of ranking, calibration and selection, on synthetic embeddings of known difficulty."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from elan_isl.options import Stage
from elan_isl.results import Candidate, Caution
from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.calibration import DEFAULT_CALIBRATION, Calibration, fit_calibration
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier, Novelty, Ranking, SpanKind
from elan_isl.tasks.gloss_recognition.examples import Examples, find_overlapping_examples
from elan_isl.tasks.gloss_recognition.feature_inputs import Exclusion
from elan_isl.tasks.gloss_recognition.ranking_features import DEFAULT_WEIGHTS, PRIOR_MEANS, RANKING_FEATURES
from elan_isl.tasks.gloss_recognition.selection import Selection, select_caution, select_suggestions
from elan_isl.tracking.sample_format import EMBEDDING_SIZE

DIMENSION_COUNT = 12
CENTROIDS = np.random.default_rng(0).normal(size=(75, 3, DIMENSION_COUNT))


def make_sign(gloss="A", video="video", start_ms=0, end_ms=500, participant="signer"):
    return Sign(gloss=gloss, video=video, start_ms=start_ms, end_ms=end_ms, tier="tier", participant=participant)


def make_examples(labels, seed, noise=(1.1, 1.25, 1.5), centroids=CENTROIDS, signer_count=7):
    """Return an example near the centroid of each of `labels`. Each signer has one video."""
    rng = np.random.default_rng(seed)
    vectors = centroids[labels] + np.reshape(noise, (-1, 1)) * rng.normal(size=(len(labels), 3, DIMENSION_COUNT))
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    embeddings = np.pad(vectors, [(0, 0), (0, 0), (0, EMBEDDING_SIZE - DIMENSION_COUNT)])
    signs = []
    for row, label in enumerate(labels):
        signer = f"{seed}-{row % signer_count}"
        signs.append(make_sign(f"G{label}", signer, start_ms=100 * row, end_ms=100 * row + 100, participant=signer))
    return Examples(signs, embeddings.astype(np.float32))


def make_rankings(*probabilities):
    """Return a ranking for each of `probabilities`, whose only candidate is the gloss "A"."""
    return [Ranking((Candidate("A", probability),), DEFAULT_CALIBRATION, probability) for probability in probabilities]


def compute_correct_mask(rankings, spans):
    return np.array([ranking.top_gloss == sign.gloss for ranking, sign in zip(rankings, spans.signs, strict=True)])


def compute_confident_mask(rankings, precision=0.8):
    selections = select_suggestions(rankings, [make_sign()] * len(rankings), precision)
    return np.array([selection.gloss is not None for selection in selections])


@pytest.mark.parametrize("seed", range(2))
def test_rank_spans_is_calibrated_when_a_fifth_of_glosses_have_no_example(seed):
    spans = make_examples(np.arange(1500) % 75, 100 + seed)
    rankings = GlossClassifier(make_examples(np.arange(360) % 60, seed)).rank_spans(spans)
    confidences = np.array([ranking.candidates[0].probability for ranking in rankings])
    correct_mask = compute_correct_mask(rankings, spans)
    for quartile in np.array_split(np.argsort(confidences), 4):
        assert confidences[quartile].mean() == pytest.approx(correct_mask[quartile].mean(), abs=0.1)
    for precision in (0.8, 0.9):
        assert correct_mask[compute_confident_mask(rankings, precision)].mean() > precision - 0.05
        assert correct_mask.mean() < precision - 0.05
    coverage = {precision: compute_confident_mask(rankings, precision).mean() for precision in (0.8, 0.9, 0.95)}
    assert coverage[0.8] > coverage[0.9]
    assert coverage[0.9] > coverage[0.95]
    assert coverage[0.95] > 0.1
    assert max(sum(candidate.probability for candidate in ranking.candidates) for ranking in rankings) <= 1 + 1e-6


@pytest.mark.parametrize("noise", [0.3, 1.5, 1000])
def test_fit_calibration_matches_scipy_minimize(noise):
    examples = make_examples(np.arange(200) % 40, 0, noise=(1.0, noise, noise))
    calibration_set = GlossClassifier(examples).build_calibration_set(examples, Exclusion())
    prior_stds = [feature.prior_std for feature in RANKING_FEATURES]

    def compute_loss(weights):
        logits = np.nan_to_num(calibration_set.features.astype(float) @ weights, nan=-np.inf)
        true_logits = np.where(calibration_set.correct_mask, logits, 0).sum(axis=1)
        cross_entropies = np.log1p(np.exp(logits).sum(axis=1)) - true_logits
        penalty = (((weights - PRIOR_MEANS) / prior_stds) ** 2).sum() / 2
        return calibration_set.sample_weights @ cross_entropies + penalty

    bounds = [(None if feature.allow_negative else 0, None) for feature in RANKING_FEATURES]
    expected = minimize(compute_loss, PRIOR_MEANS, bounds=bounds, tol=1e-12)
    assert fit_calibration(calibration_set).weights == pytest.approx(expected.x, abs=0.02)


def test_is_default_compares_by_value():
    loaded = Calibration(tuple(DEFAULT_WEIGHTS), replace(DEFAULT_CALIBRATION.reliability))
    assert loaded.is_default
    assert not replace(loaded, reliability=replace(loaded.reliability, slope=0.9)).is_default


def test_rank_spans_gives_same_probability_alone_and_in_parallel_batches():
    examples = make_examples(np.random.default_rng(0).zipf(1.5, 300) % 75, 1)
    spans = make_examples(np.arange(150) % 75, 2)
    classifier = GlossClassifier(examples, core_count=2)
    batched_rankings = classifier.rank_spans(spans)
    assert len(batched_rankings) == len(spans)
    for row, batched in enumerate(batched_rankings):
        [alone] = classifier.rank_spans(spans.select_rows(np.array([row])))
        assert alone.candidates[0].probability == pytest.approx(batched.candidates[0].probability, abs=1e-4)


def test_rank_spans_reports_progress_after_each_chunk(monkeypatch):
    monkeypatch.setattr("elan_isl.tasks.gloss_recognition.classifier.RANKING_CHUNK_SIZE", 4)
    examples = make_examples(np.arange(10), 1)
    calls = []
    GlossClassifier(examples).rank_spans(examples, progress=lambda *arguments: calls.append(arguments))
    assert calls == [(Stage.COMPARING, done_count, 10) for done_count in (4, 8, 10)]


def test_rank_spans_does_not_apply_known_video_calibration_to_new_signer():
    # Each signer has different centroids, and the new signer's are the first signer's with the glosses shifted by one.
    labels = np.arange(200) % 20
    first, second, new_signer = (
        make_examples(labels, offset, noise=0.3, centroids=CENTROIDS[offset:], signer_count=1) for offset in (0, 20, 1)
    )
    classifier = GlossClassifier(first.merge_updates(second))
    known_rankings = classifier.rank_spans(first)
    assert compute_confident_mask(known_rankings).mean() > 0.9
    assert compute_correct_mask(known_rankings, first).mean() > 0.9
    assert not compute_confident_mask(classifier.rank_spans(new_signer)).any()


def test_get_calibrations_fits_only_known_video_when_examples_have_one_video():
    calibrations = GlossClassifier(make_examples(np.arange(200) % 20, 1, signer_count=1)).get_calibrations()
    fitted_cases = [kind.novelty for kind, calibration in calibrations.items() if not calibration.is_default]
    assert fitted_cases == [Novelty.KNOWN_VIDEO, Novelty.NEW_PASSAGE]


def test_rank_spans_treats_video_with_one_example_as_new():
    spans = make_examples(np.arange(20), 2, signer_count=1)
    examples = make_examples(np.arange(200) % 20, 1, signer_count=1).merge_updates(spans.select_rows(np.array([0])))
    assert {ranking.calibration for ranking in GlossClassifier(examples).rank_spans(spans)} == {DEFAULT_CALIBRATION}


def test_rank_spans_ignores_query_span_label():
    examples = make_examples(np.arange(120) % 20, 1)
    relabeled = Examples([replace(examples.signs[0], gloss="G7"), *examples.signs[1:]], examples.embeddings)
    query = examples.select_rows(np.array([0]))

    def compute_probabilities(examples):
        [ranking] = GlossClassifier(examples, dict.fromkeys(map(SpanKind, Novelty), DEFAULT_CALIBRATION)).rank_spans(
            query
        )
        return {candidate.gloss: candidate.probability for candidate in ranking.candidates}

    assert compute_probabilities(examples) == pytest.approx(compute_probabilities(relabeled), abs=1e-4)


def test_count_correct_is_not_reduced_by_pure_noise_stream():
    examples, spans = (make_examples(np.arange(600) % 60, seed, noise=(1.0, 1.0, 1000)) for seed in (1, 2))
    without_noise = Examples(examples.signs, examples.embeddings * np.float32([[1], [1], [0]]))
    assert GlossClassifier(examples).count_correct(spans) >= GlossClassifier(without_noise).count_correct(spans) - 9


def test_rank_spans_is_never_confident_with_random_embeddings():
    examples, spans = (make_examples(np.arange(300) % 10, seed, noise=1000) for seed in (1, 2))
    assert not compute_confident_mask(GlossClassifier(examples).rank_spans(spans)).any()


def test_count_correct_needs_only_one_example_per_gloss():
    classifier = GlossClassifier(make_examples(np.arange(60), 1, noise=0.2))
    assert set(classifier.get_calibrations().values()) == {DEFAULT_CALIBRATION}
    assert classifier.count_correct(make_examples(np.arange(60), 2, noise=0.2)) == 60


def test_rank_spans_returns_no_candidate_when_query_is_only_example():
    examples = make_examples([0], 1)
    [ranking] = GlossClassifier(examples).rank_spans(examples)
    assert ranking.candidates == ()
    assert not compute_confident_mask([ranking]).any()


@pytest.mark.parametrize(("known_count", "unknown_count", "expected_count"), [(1, 0, 1), (10, 100, 10), (2, 100, 0)])
def test_select_suggestions_requires_min_coverage_on_uncalibrated_tier(known_count, unknown_count, expected_count):
    classifier = GlossClassifier(make_examples(np.arange(10), 1, noise=0.01))
    labels = np.r_[np.arange(known_count), 10 + np.arange(unknown_count) % 60]
    spans = make_examples(labels, 2, noise=0.01, signer_count=1)
    long_signs = [replace(sign, end_ms=sign.start_ms + 900) for sign in spans.signs]
    rankings = classifier.rank_spans(Examples(long_signs, spans.embeddings))
    assert compute_confident_mask(rankings[:known_count]).all()

    def count_suggested(signs):
        return sum(bool(selection.gloss) for selection in select_suggestions(rankings, signs, 0.8)[:known_count])

    assert count_suggested(spans.signs) == expected_count
    in_separate_videos = [replace(sign, video=str(row < known_count)) for row, sign in enumerate(spans.signs)]
    assert count_suggested(in_separate_videos) == known_count


@pytest.mark.parametrize(
    ("probability", "group_gloss", "precision", "expected"),
    [
        (0.3, "A", 0.8, Selection("A", by_group=True)),
        (0.3, "B", 0.8, Selection(None)),
        (0.3, "A", 0.9, Selection(None)),
        (0.9, "A", 0.8, Selection("A")),
        (0.9, "B", 0.8, Selection("A")),
    ],
)
def test_select_suggestions_accepts_top_candidate_that_matches_group(probability, group_gloss, precision, expected):
    assert select_suggestions(make_rankings(probability), [make_sign()], precision, [group_gloss]) == [expected]


def test_select_suggestions_removes_disallowed_gloss():
    selections = select_suggestions(make_rankings(0.9, 0.9), [make_sign()] * 2, 0.8, is_allowed=lambda row, _: row == 0)
    assert selections == [Selection("A"), Selection(None, is_disallowed=True)]


def test_select_caution_ignores_group_and_vocabulary_rules():
    assert select_caution(make_rankings(0.9), [Selection(None, is_disallowed=True)]) is None
    selections = [Selection(None), Selection("A", by_group=True)]
    assert select_caution(make_rankings(0.3, 0.3), selections) is Caution.UNCHECKED


def test_find_overlapping_examples_excludes_touching_spans_and_pads_empty_ones():
    intervals = [("v", 0, 500), ("v", 500, 900), ("v", 400, 600), ("w", 0, 500), ("w", 900, 900)]
    signs = [make_sign(video=video, start_ms=start_ms, end_ms=end_ms) for video, start_ms, end_ms in intervals]
    assert [rows.tolist() for rows in find_overlapping_examples(signs, signs)] == [[0, 2], [1, 2], [0, 1, 2], [3], [4]]


def test_rank_spans_is_less_confident_in_one_off_gloss_of_productive_type():
    examples, spans = (make_examples(np.arange(20), seed, noise=0.3) for seed in (1, 2))
    typed_signs = [replace(sign, gloss=f"DS:{sign.gloss}") for sign in examples.signs[:10]]
    typed_examples = Examples([*typed_signs, *examples.signs[10:]], examples.embeddings)
    lexical_probabilities, typed_probabilities = (
        np.array([ranking.candidates[0].probability for ranking in GlossClassifier(source).rank_spans(spans)])
        for source in (examples, typed_examples)
    )
    assert (typed_probabilities[:10] < lexical_probabilities[:10] - 0.03).all()
    assert (typed_probabilities[10:] >= lexical_probabilities[10:]).all()
