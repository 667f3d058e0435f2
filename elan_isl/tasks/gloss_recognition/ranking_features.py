"""The features by which glosses are ranked for a query span. To add one, append an entry to `RANKING_FEATURES`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from elan_isl.tasks.gloss_recognition.feature_inputs import MASKED_SIMILARITY, FeatureInputs
from elan_isl.tracking.sample_format import FloatArray

DENSITY_NEIGHBOR_COUNT = 20
RECENCY_SCALE_MS = 20_000

MIN_DURATION_MS = 100
REFERENCE_DURATION_MS = 500
MAX_DURATION_MS = 1500

FeatureValues = FloatArray | float


@dataclass(frozen=True)
class RankingFeature:
    """One input of the multinomial logit that turns a span's shortlist into probabilities."""

    name: str
    """The feature's key in a model file's model.json, so it cannot change."""
    default_weight: float
    """The weight that is used when there are too few examples to calibrate on."""
    prior_std: float
    """The standard deviation of the Gaussian prior on the weight during calibration."""
    allow_negative: bool
    """Whether calibration may give the feature a negative weight."""
    compute_values: Callable[[FeatureInputs], FeatureValues]
    """Returns values that broadcast to (glosses, spans). NaN removes a gloss from a span's ranking."""
    prior_mean: float | None = None
    """The mean of the prior, which also selects the shortlist, if it differs from `default_weight`."""


def _compute_max_similarity(stream: str, inputs: FeatureInputs) -> FloatArray:
    similarities = np.where(inputs.usable_mask, inputs.similarities[stream], MASKED_SIMILARITY)
    return inputs.reduce_by_gloss(np.maximum, similarities)


def _compute_mean_similarity(stream: str, inputs: FeatureInputs) -> FloatArray:
    return inputs.reduce_by_gloss(np.add, inputs.similarities[stream] * inputs.usable_mask) / inputs.example_counts


def _compute_log_signer_example_count(inputs: FeatureInputs) -> FloatArray:
    return np.log1p(inputs.reduce_by_gloss(np.add, inputs.same_signer_mask))


def _compute_neighbor_density(inputs: FeatureInputs) -> FloatArray:
    """Return the mean similarity of each span's nearest examples. A span that is close to many is ambiguous."""
    nearest = np.sort(inputs.nearest_examples[1].clip(0), axis=1)[:, -DENSITY_NEIGHBOR_COUNT:]
    density: FloatArray = nearest.sum(axis=1) / DENSITY_NEIGHBOR_COUNT
    return density


def _compute_log_duration(inputs: FeatureInputs) -> FloatArray:
    """Return the log of each span's relative duration. A short span is recognized less reliably."""
    durations_ms = np.clip([sign.end_ms - sign.start_ms for sign in inputs.signs], MIN_DURATION_MS, MAX_DURATION_MS)
    return np.asarray(np.log(durations_ms / REFERENCE_DURATION_MS), np.float32)


def _compute_type_productivity(inputs: FeatureInputs) -> FloatArray:
    """Return a high value for a rare gloss of a type, such as depicting signs, whose glosses seldom recur.

    A span that resembles such an example probably shares its type, but not its gloss.
    """
    return inputs.index.compute_type_productivities()[:, None] / inputs.example_counts


def _compute_bigram_probability(direction: int, inputs: FeatureInputs) -> FloatArray:
    counts = inputs.bigram_counts[direction]
    probabilities: FloatArray = counts / (counts.sum(axis=0) + 1)
    return probabilities


def _compute_max_context_similarity(inputs: FeatureInputs) -> FeatureValues:
    matches = inputs.context_matches
    return inputs.reduce_by_gloss(np.maximum, matches.similarities) if matches else 0


def _compute_mean_context_similarity(inputs: FeatureInputs) -> FeatureValues:
    matches = inputs.context_matches
    return inputs.reduce_by_gloss(np.add, matches.similarities) / (inputs.example_counts + 1) if matches else 0


def _define_stream_features(
    stream: str, *, max_weight: float, mean_weight: float, prior_std: float
) -> tuple[RankingFeature, RankingFeature]:
    """Return the features for the maximum and the mean similarity to a gloss's examples in `stream`."""
    define_feature = partial(RankingFeature, prior_std=prior_std, allow_negative=False)
    return (
        define_feature(
            name=f"{stream}: nearest example",
            default_weight=max_weight,
            compute_values=partial(_compute_max_similarity, stream),
        ),
        define_feature(
            name=f"{stream}: mean of examples",
            default_weight=mean_weight,
            compute_values=partial(_compute_mean_similarity, stream),
        ),
    )


# The default weights are fitted by training/calibrate.py, on small corpora. Some evidence helps only with more examples
# than those have, so it has a higher prior mean.
RANKING_FEATURES = (
    *_define_stream_features("trajectory", max_weight=3.2, mean_weight=0.9, prior_std=3),
    *_define_stream_features("posture", max_weight=0.0, mean_weight=0.0, prior_std=3),
    *_define_stream_features("pictures", max_weight=2.3, mean_weight=1.5, prior_std=2),
    RankingFeature(
        name="share of the blend",
        default_weight=4.3,
        prior_std=3,
        allow_negative=False,
        compute_values=lambda inputs: inputs.ridge_coefficients,
    ),
    RankingFeature(
        name="log of example count",
        default_weight=0.0,
        prior_std=0.5,
        allow_negative=False,
        compute_values=lambda inputs: np.log(inputs.example_counts),
    ),
    RankingFeature(
        name="log of the signer's example count",
        default_weight=0.0,
        prior_std=0.5,
        allow_negative=False,
        compute_values=_compute_log_signer_example_count,
    ),
    RankingFeature(
        name="crowding",
        default_weight=-2.4,
        prior_std=3,
        allow_negative=True,
        compute_values=_compute_neighbor_density,
    ),
    RankingFeature(
        name="log of length",
        default_weight=0.9,
        prior_std=1,
        allow_negative=False,
        compute_values=_compute_log_duration,
    ),
    RankingFeature(
        name="bias",
        default_weight=-5.6,
        prior_std=5,
        allow_negative=True,
        compute_values=lambda inputs: 1,
    ),
    RankingFeature(
        name="recency in the video",
        default_weight=0.0,
        prior_mean=1.0,
        prior_std=2,
        allow_negative=False,
        compute_values=lambda inputs: np.exp(-inputs.gaps_to_gloss_ms / RECENCY_SCALE_MS),
    ),
    RankingFeature(
        name="follows the previous gloss",
        default_weight=0.9,
        prior_std=3,
        allow_negative=False,
        compute_values=partial(_compute_bigram_probability, 0),
    ),
    RankingFeature(
        name="precedes the next gloss",
        default_weight=1.8,
        prior_std=3,
        allow_negative=False,
        compute_values=partial(_compute_bigram_probability, 1),
    ),
    RankingFeature(
        name="context: spelling of a near word",
        default_weight=0.7,
        prior_std=3,
        allow_negative=False,
        compute_values=lambda inputs: inputs.context_matches.near_spellings if inputs.context_matches else 0,
    ),
    RankingFeature(
        name="context: spelling of a rare word",
        default_weight=1.8,
        prior_mean=4.0,
        prior_std=3,
        allow_negative=False,
        compute_values=lambda inputs: inputs.context_matches.rare_spellings if inputs.context_matches else 0,
    ),
    RankingFeature(
        name="context: nearest example",
        default_weight=0.0,
        prior_mean=3.0,
        prior_std=5,
        allow_negative=False,
        compute_values=_compute_max_context_similarity,
    ),
    RankingFeature(
        name="context: mean of examples",
        default_weight=0.0,
        prior_mean=10.0,
        prior_std=15,
        allow_negative=False,
        compute_values=_compute_mean_context_similarity,
    ),
    RankingFeature(
        name="productivity of the sign type",
        default_weight=-1.6,
        prior_std=2,
        allow_negative=True,
        compute_values=_compute_type_productivity,
    ),
)
FEATURE_NAMES = tuple(feature.name for feature in RANKING_FEATURES)
DEFAULT_WEIGHTS = tuple(feature.default_weight for feature in RANKING_FEATURES)
PRIOR_MEANS = tuple(feature.prior_mean or feature.default_weight for feature in RANKING_FEATURES)
