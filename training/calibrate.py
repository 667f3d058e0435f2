"""Fit the default calibration, which applies when a corpus has too few examples to fit its own.

It simulates such small corpora, from both continuous signing and citation forms, and prints a weight for each ranking
feature. Copy each weight to the feature's `default_weight` in elan_isl/tasks/gloss_recognition/ranking_features.py.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from elan_isl.compute.resources import open_resources
from elan_isl.corpus.recordings import read_recordings
from elan_isl.tasks.gloss_recognition.calibration import CalibrationSet, fit_calibration
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.embedding import embed_spans
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.feature_inputs import Exclusion
from elan_isl.tasks.gloss_recognition.model_file import load_model
from elan_isl.tasks.gloss_recognition.ranking_features import FEATURE_NAMES
from elan_isl.tasks.gloss_recognition.shortlists import SHORTLIST_SIZE

MAX_SUPPORT_COUNT_BY_PATTERN = {"aec/*_part[12].eaf": 300, "emergency8/S00*.eaf": 16}
"""The largest support set to sample from each corpus. No reported accuracy is measured on these files."""
MIN_SUPPORT_COUNT = 3
QUERY_COUNT = 60
EPISODES_PER_CORPUS = 200
ONE_SHOT_PROBABILITY = 0.5


def sample_episode(examples: Examples, max_support_count: int, rng: np.random.Generator) -> CalibrationSet:
    """Rank random query spans against a random support set, as in one episode of few-shot learning.

    Args:
        examples: The glossed spans from which both sets are sampled.
        max_support_count: The upper bound of the support set's size, which is log-uniform.
        rng: The random number generator.
    """
    rows = rng.permutation(len(examples))
    support_count = round(np.exp(rng.uniform(np.log(MIN_SUPPORT_COUNT), np.log(max_support_count))))
    support = examples.select_rows(rows[:support_count])
    if rng.random() < ONE_SHOT_PROBABILITY:
        _, first_rows = np.unique([sign.gloss for sign in support.signs], return_index=True)
        support = support.select_rows(first_rows)
    queries = examples.select_rows(rows[support_count : support_count + QUERY_COUNT])
    episode = GlossClassifier(support).build_calibration_set(queries, Exclusion())
    # Episodes can be concatenated only if their shortlists have the same size.
    padding = (0, SHORTLIST_SIZE - episode.correct_mask.shape[1])
    return episode._replace(
        features=np.pad(episode.features, [(0, 0), padding, (0, 0)], constant_values=np.nan),
        correct_mask=np.pad(episode.correct_mask, [(0, 0), padding]),
    )


def main() -> None:
    """Print the fitted weight of each ranking feature."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the directory that contains aec/ and emergency8/")
    data_directory = parser.parse_args().data_directory
    rng = np.random.default_rng(0)
    embedder = load_model(None).embedder
    episodes = []
    for pattern, max_support_count in MAX_SUPPORT_COUNT_BY_PATTERN.items():
        recordings, _ = read_recordings(sorted(data_directory.glob(pattern)), [], context_tiers=None)
        with open_resources() as resources:
            examples = embed_spans(recordings, embedder, resources).examples.select_glossed()
        without_context = Examples([replace(sign, context=()) for sign in examples.signs], examples.embeddings)
        for source in (examples, without_context):
            episodes += [sample_episode(source, max_support_count, rng) for _ in range(EPISODES_PER_CORPUS // 2)]
    calibration = fit_calibration(CalibrationSet.concatenate_sets(episodes))
    for feature_name, weight in zip(FEATURE_NAMES, calibration.weights, strict=True):
        print(f"{weight:6.1f}  {feature_name}")
    print(f"{calibration.reliability.known_fraction:6.1f}  known_fraction of DEFAULT_RELIABILITY")


if __name__ == "__main__":
    main()
