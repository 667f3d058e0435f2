"""A few-shot classifier that ranks glosses by their examples. A new gloss needs one example and no training."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elan_isl.options import Progress, Stage, ignore_progress
from elan_isl.results import Candidate
from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.calibration import (
    DEFAULT_CALIBRATION,
    Calibration,
    CalibrationSet,
    fit_calibration,
)
from elan_isl.tasks.gloss_recognition.example_index import NO_LABEL, ExampleIndex
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.feature_inputs import Exclusion
from elan_isl.tasks.gloss_recognition.ranking_features import RANKING_FEATURES
from elan_isl.tasks.gloss_recognition.shortlists import build_shortlists
from elan_isl.tasks.gloss_recognition.timelines import Timeline
from elan_isl.tracking.sample_format import FloatArray

logger = logging.getLogger(__name__)

CANDIDATE_COUNT = 5
RANKING_CHUNK_SIZE = 8192  # This number of spans bounds the memory of the shortlists.
MIN_CALIBRATION_SPAN_COUNT = 30
MIN_IN_VOCABULARY_SPAN_COUNT = 15
MAX_CALIBRATION_SPAN_COUNT = 1000
MAX_OUT_OF_VOCABULARY_SPAN_COUNT = 300
# In a new file of a real corpus, 11% to 35% of the glosses occur in no other file.
OUT_OF_VOCABULARY_FRACTION = 0.2
PASSAGE_MS = 10_000


class Novelty(StrEnum):
    """How a query span relates to the examples. The values are keys in the model file.

    Signs recur within a passage and a video, and vary between signers, so each case has its own calibration.
    """

    KNOWN_VIDEO = "known video"
    """The span has an example within PASSAGE_MS."""
    NEW_PASSAGE = "new passage"
    NEW_VIDEO = "new video"
    NEW_SIGNER = "new signer"


# Calibration simulates each case by ranking the examples without those that such a span would not have.
EXCLUSIONS_BY_NOVELTY = {
    Novelty.KNOWN_VIDEO: Exclusion(),
    Novelty.NEW_PASSAGE: Exclusion(PASSAGE_MS),
    Novelty.NEW_VIDEO: Exclusion(math.inf),
    Novelty.NEW_SIGNER: Exclusion(math.inf, ("signer",)),
}


class SpanKind(NamedTuple):
    """The properties of a query span that select its calibration."""

    novelty: Novelty
    has_context: bool = False


Calibrations = Mapping[SpanKind, Calibration]


@dataclass(frozen=True)
class Ranking:
    """One span's candidates, the most probable first, with the calibration that gave their probabilities."""

    candidates: tuple[Candidate, ...]
    calibration: Calibration
    known_probability: float
    """The sum of the probabilities on the whole shortlist."""

    @property
    def top_gloss(self) -> str | None:
        """The gloss of the first candidate, or None if there is no candidate."""
        return self.candidates[0].gloss if self.candidates else None


class GlossClassifier:
    """Ranks the glosses of a set of examples for query spans.

    Args:
        examples: The labeled spans. There must be at least one.
        calibrations: Calibrations to reuse. A missing one is fitted to `examples` when it is first needed.
        core_count: The maximum number of threads.
    """

    def __init__(self, examples: Examples, calibrations: Calibrations | None = None, core_count: int = 1) -> None:
        self._index = ExampleIndex(examples)
        self._calibrations = dict(calibrations or {})
        self._core_count = core_count
        self._video_counts = Counter(sign.video for sign in examples.signs)
        self._signer_counts = Counter(sign.signer for sign in examples.signs)
        self._min_video_count = _compute_min_known_count(self._video_counts)
        self._min_signer_count = _compute_min_known_count(self._signer_counts)

    def __contains__(self, gloss: str) -> bool:
        return gloss in self._index.label_by_gloss

    def add_examples(self, examples: Examples) -> None:
        """Use `examples` in every later ranking. The calibrations that have been fitted are kept."""
        self._index.add_examples(examples)
        self._video_counts.update(sign.video for sign in examples.signs)
        self._signer_counts.update(sign.signer for sign in examples.signs)

    def disable_example(self, row: int) -> None:
        """Exclude the example that was added as number `row`, counting from 0, from every later ranking."""
        self._index.disabled_rows.append(row)

    def score_all_glosses(self, spans: Examples, calibration: Calibration) -> list[dict[str, float]]:
        """Return, for each of a few `spans`, the probability under `calibration` of each gloss that has an example."""
        glosses = self._index.glosses
        labels, features = build_shortlists(self._index, spans, Exclusion(), 1, len(glosses))
        return [
            {glosses[label]: probability for label, probability in zip(*rows, strict=True) if probability}
            for rows in zip(labels.tolist(), calibration.compute_probabilities(features).tolist(), strict=True)
        ]

    def rank_spans(
        self, spans: Examples, candidate_count: int = CANDIDATE_COUNT, progress: Progress = ignore_progress
    ) -> list[Ranking]:
        """Return at most `candidate_count` candidates for each of `spans`, and call `progress` after each chunk."""
        return list(self.iterate_rankings(spans, candidate_count, progress))

    def iterate_rankings(self, spans: Examples, candidate_count: int, progress: Progress) -> Iterator[Ranking]:
        """Yield the results of `rank_spans` one by one, for a caller that need not hold all of them in memory."""
        for start in range(0, len(spans), RANKING_CHUNK_SIZE):
            end = min(start + RANKING_CHUNK_SIZE, len(spans))
            chunk = Examples(spans.signs[start:end], spans.embeddings[start:end])
            shortlists = build_shortlists(self._index, chunk, Exclusion(), self._core_count)
            timelines = self._index.timelines.get_timelines(chunk.signs)
            for sign, timeline, labels, features in zip(chunk.signs, timelines, *shortlists, strict=True):
                calibration = self.get_calibration(SpanKind(self._get_novelty(sign, timeline), bool(sign.context)))
                yield self._build_ranking(labels, features, calibration, candidate_count)
            progress(Stage.COMPARING, end, len(spans))

    def count_correct(self, spans: Examples) -> int:
        """Return the number of `spans` whose top candidate is their own gloss."""
        pairs = zip(spans.signs, self.rank_spans(spans), strict=True)
        return sum(ranking.top_gloss == sign.gloss for sign, ranking in pairs)

    def get_calibrations(self) -> Calibrations:
        """Return the calibration for every kind of span that the examples can simulate, fitting any missing one."""
        context_cases = sorted({False, *(bool(sign.context) for sign in self._index.signs)})
        kinds = [SpanKind(novelty, has_context) for novelty in Novelty for has_context in context_cases]
        return {kind: self.get_calibration(kind) for kind in kinds}

    def get_calibration(self, kind: SpanKind) -> Calibration:
        """Return the calibration for spans of this `kind`, fitting it on first use."""
        calibration = self._calibrations.get(kind)
        if not calibration:
            calibration = self._fit_calibration(kind)
            logger.debug("The calibration for %s is %s.", kind, "default" if calibration.is_default else "fitted")
            self._calibrations[kind] = calibration
        return calibration

    def build_calibration_set(self, spans: Examples, exclusion: Exclusion) -> CalibrationSet:
        """Rank the labeled `spans`, each without the examples that `exclusion` names.

        A curated set of examples has every gloss many times, while new video has glosses with no example. So some spans
        are ranked again without their gloss's examples, and weighted to make up `OUT_OF_VOCABULARY_FRACTION`.
        """
        base_set = self._rank_labeled_spans(spans, exclusion)
        in_vocabulary_mask = base_set.correct_mask.any(axis=1)
        missing_weight = in_vocabulary_mask.sum() / (1 - OUT_OF_VOCABULARY_FRACTION) - len(spans)
        if missing_weight <= 0:
            return base_set
        rows = np.flatnonzero(in_vocabulary_mask)[:MAX_OUT_OF_VOCABULARY_SPAN_COUNT]
        simulated_set = self._rank_labeled_spans(
            spans.select_rows(rows), exclusion._replace(fields=(*exclusion.fields, "gloss"))
        )
        simulated_set = simulated_set._replace(sample_weights=simulated_set.sample_weights * missing_weight / len(rows))
        return CalibrationSet.concatenate_sets([base_set, simulated_set])

    def _rank_labeled_spans(self, spans: Examples, exclusion: Exclusion) -> CalibrationSet:
        labels, features = build_shortlists(self._index, spans, exclusion, self._core_count)
        true_labels = np.array([self._index.label_by_gloss.get(sign.gloss, NO_LABEL) for sign in spans.signs])
        correct_mask = (labels == true_labels[:, None]) & ~np.isnan(features[..., 0])
        return CalibrationSet(features, correct_mask, sample_weights=np.ones(len(spans)))

    def _get_novelty(self, sign: Sign, timeline: Timeline) -> Novelty:
        gaps_ms = np.maximum(*timeline.compute_gaps_ms(sign))
        if self._video_counts[sign.video] >= self._min_video_count:
            is_in_known_passage = ((gaps_ms >= 0) & (gaps_ms < PASSAGE_MS)).any()
            return Novelty.KNOWN_VIDEO if is_in_known_passage else Novelty.NEW_PASSAGE
        return Novelty.NEW_VIDEO if self._signer_counts[sign.signer] >= self._min_signer_count else Novelty.NEW_SIGNER

    def _fit_calibration(self, kind: SpanKind) -> Calibration:
        """Fit the calibration for `kind`.

        If the examples cannot simulate that case, the result is the default calibration. That of an easier case is
        never the fallback, because it would be overconfident.
        """
        signs = self._index.signs
        rows = [row for row, sign in enumerate(signs) if not sign.fitted]
        if len(rows) < MIN_CALIBRATION_SPAN_COUNT:
            return DEFAULT_CALIBRATION
        if kind.has_context:
            rows = [row for row in rows if signs[row].context]
            if len(rows) < MIN_CALIBRATION_SPAN_COUNT:
                return _reset_context_weights(self.get_calibration(SpanKind(kind.novelty)))
        rows = list(np.random.default_rng(0).permutation(rows)[:MAX_CALIBRATION_SPAN_COUNT])
        spans = Examples(
            [signs[row] if kind.has_context else replace(signs[row], context=()) for row in rows],
            self._index.embeddings[rows],
        )
        calibration_set = self.build_calibration_set(spans, EXCLUSIONS_BY_NOVELTY[kind.novelty])
        if calibration_set.correct_mask.sum() < MIN_IN_VOCABULARY_SPAN_COUNT:
            return DEFAULT_CALIBRATION
        return fit_calibration(calibration_set)

    def _build_ranking(
        self, labels: NDArray[np.intp], features: FloatArray, calibration: Calibration, candidate_count: int
    ) -> Ranking:
        logits = calibration.compute_logits(features)
        probabilities = calibration.compute_probabilities(features)
        candidates = tuple(
            Candidate(self._index.glosses[labels[index]], float(probabilities[index]))
            for index in np.argsort(-logits, kind="stable")[:candidate_count]
            if np.isfinite(logits[index])
        )
        return Ranking(candidates, calibration, known_probability=float(probabilities.sum()))


def _reset_context_weights(calibration: Calibration) -> Calibration:
    """Return `calibration` with the default weights for context words.

    A fit without context leaves those at their prior means, which are too high for a tier that was not validated.
    """
    weights = tuple(
        feature.default_weight if feature.name.startswith("context:") else weight
        for feature, weight in zip(RANKING_FEATURES, calibration.weights, strict=True)
    )
    return replace(calibration, weights=weights)


def _compute_min_known_count(example_counts: Counter[str]) -> float:
    """Return how many examples make a video or a signer known: half as many as the median example's has.

    The calibration reflects the median example, so it would be overconfident for one with far fewer examples.
    """
    return median(example_counts[key] for key in example_counts.elements()) / 2
