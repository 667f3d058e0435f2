"""Ranking every gloss for a sign, with a model that learns from each decision."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from elan_isl.corpus.corpus_file import get_configured_prefixes
from elan_isl.corpus.gloss_types import learn_gloss_types
from elan_isl.results import Candidate
from elan_isl.tasks.gloss_recognition.calibration import DEFAULT_CALIBRATION, Calibration
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier, Novelty, SpanKind
from elan_isl.tasks.gloss_recognition.examples import Examples, concatenate_streams
from elan_isl.tasks.gloss_recognition.partial_candidates import find_partial_candidates
from elan_isl.tasks.review.new_glosses import NewGlosses, fold_text
from elan_isl.tasks.review.options import Option, OptionKind, SignOptions
from elan_isl.tasks.review.signs import ReviewSign
from elan_isl.tiers.candidate_format import ELLIPSIS
from elan_isl.tracking.sample_format import FloatArray

MIN_NEW_PROBABILITY = 0.02
UNLEARNED_TEXT_PROBABILITY = 1e-5
"""The probability, for each token, of a text that has no example, such as a placeholder."""
MAX_WORD_SOURCE_COUNT = 8
"""Further tokens of a gloss seldom show another form of its word."""
REFIT_GROWTH_FACTOR = 1.25


@dataclass(frozen=True)
class FittedParameters:
    """What is too slow to update after each decision."""

    calibrations: dict[bool, Calibration] = field(default_factory=dict)
    """The calibration for signs with and without context."""
    partial_candidates: dict[int, Candidate] = field(default_factory=dict)
    """By sign index."""


class OptionRanker:
    """Ranks the options for `signs`, whose rows index `embeddings`. `examples` has their glosses and the model's."""

    def __init__(self, signs: Sequence[ReviewSign], embeddings: FloatArray, examples: Examples) -> None:
        self.parameters = FittedParameters()
        self._signs = signs
        self._embeddings = embeddings
        self._initial_examples = examples
        self._classifier = GlossClassifier(examples) if len(examples) else None
        self._row_count = len(examples)
        self._rows_by_identity = {sign.identity: row for row, sign in enumerate(examples.signs)}
        self._fitted_example_count = 0
        self.recordings = list(dict.fromkeys(span.recording for sign in signs for span in sign.spans))
        self._new_glosses = NewGlosses(span.value for tier in self.recordings for span in tier.context_annotations)
        self.signs_by_text: dict[str, list[ReviewSign]] = defaultdict(list)
        """The signs that have each gloss, or each text that is not learned from."""
        for sign in signs:
            self._index_sign(sign)
        first_signs = (sign for sign in signs if sign.needs_gloss and sign.token.context)
        if first_sign := next(first_signs, None):
            self.score_glosses([first_sign])  # This builds the index of context words, which would delay a later key.

    @property
    def example_count(self) -> int:
        """The number of examples in use."""
        return len(self._rows_by_identity)

    def add_sign(self, sign: ReviewSign) -> None:
        """Learn from the current gloss of `sign`."""
        self._index_sign(sign)
        if sign.gloss and sign.row is not None and sign.token.identity not in self._rows_by_identity:
            example = Examples([sign.token], self._embeddings[[sign.row]])
            if self._classifier:
                self._classifier.add_examples(example)
            else:
                self._classifier = GlossClassifier(example)
            self._rows_by_identity[sign.token.identity] = self._row_count
            self._row_count += 1

    def remove_sign(self, sign: ReviewSign) -> None:
        """Forget the current gloss of `sign`, unless another file has the same token."""
        key = sign.gloss or sign.text
        if not key:
            return
        others = self.signs_by_text[key]
        others.remove(sign)
        if not others:
            del self.signs_by_text[key]
        identity = sign.token.identity
        if (
            self._classifier
            and identity in self._rows_by_identity
            and all(other.token.identity != identity for other in others)
        ):
            self._classifier.disable_example(self._rows_by_identity.pop(identity))

    def score_glosses(self, signs: Sequence[ReviewSign]) -> list[dict[str, float]]:
        """Return the probability of each gloss with an example, for `signs`. An untracked one has only its context."""
        if not self._classifier:
            return [{} for _ in signs]
        zeros = np.zeros(self._embeddings.shape[1:], np.float32)
        embeddings = np.stack([zeros if sign.row is None else self._embeddings[sign.row] for sign in signs])
        tokens = [replace(sign.token, gloss="") for sign in signs]
        calibration = self.parameters.calibrations.get(any(token.context for token in tokens), DEFAULT_CALIBRATION)
        return self._classifier.score_all_glosses(Examples(tokens, embeddings), calibration)

    def rank_options(self, sign: ReviewSign) -> SignOptions:
        """Rank every gloss that the tier of `sign` allows, and prepare to propose new ones."""
        [scores] = self.score_glosses([sign])
        top_probability = max(scores.values(), default=0)
        new_probability = max(MIN_NEW_PROBABILITY, 1 - sum(scores.values()))
        for text, signs in self.signs_by_text.items():
            scores.setdefault(text, UNLEARNED_TEXT_PROBABILITY * len(signs))
        recording = sign.recording
        vocabulary = recording.vocabulary
        near_scores = self._new_glosses.score_near_words(sign.token.context)
        entry_scores = {}
        if vocabulary:
            allows_gloss = recording.gloss_filter.allows_gloss
            scores = {vocabulary.translate_gloss(text): score for text, score in scores.items() if allows_gloss(text)}
            word_scores = {fold_text(word): new_probability * score for word, score in near_scores.items()}
            entries = sorted(set(vocabulary.texts or vocabulary.glosses.values()).difference(scores))
            entry_scores = {Option(text, OptionKind.ENTRY): word_scores.get(fold_text(text), 0) for text in entries}
        known_scores = {Option(text, OptionKind.GLOSS): score for text, score in scores.items()} | entry_scores
        # A word that differs from a gloss only in case or accents would start a spelling variant.
        known_keys = {fold_text(text) for text in (*scores, *recording.spellings)}

        def score_new_glosses(text: str) -> dict[str, float]:
            if vocabulary and vocabulary.texts is not None:
                return {}
            completions = self._new_glosses.complete_gloss(text, near_scores).items()
            return {
                gloss: new_probability * score for gloss, score in completions if fold_text(gloss) not in known_keys
            }

        partial = self.parameters.partial_candidates.get(sign.index)
        partial_text = partial.gloss if partial and partial.probability > top_probability else None
        if partial_text and not any(text.startswith(partial_text.removesuffix(ELLIPSIS)) for text in scores):
            partial_text = None  # A tag or a spelling pattern is no prefix to fill in.
        return SignOptions(
            dict(sorted(known_scores.items(), key=lambda item: -item[1])), score_new_glosses, partial_text
        )

    def find_example(self, sign: ReviewSign, gloss: str) -> ReviewSign | None:
        """Return the other token of `gloss` that is most similar to `sign`, or None if the corpus has none."""
        token = sign.token
        others = [
            other
            for other in self.signs_by_text.get(gloss, ())
            if other.spans[0].sign.identity[1:] != token.identity[1:] and other.gloss
        ]
        tracked_signs = [other for other in others if other.row is not None]
        if sign.row is None or not tracked_signs:
            return next(iter(tracked_signs or others), None)
        return tracked_signs[int(np.argmax(self.get_vectors(tracked_signs) @ self.get_vectors([sign])[0]))]

    def get_vectors(self, signs: Sequence[ReviewSign]) -> FloatArray:
        """Return a unit vector for each of `signs`, which must have been tracked. There must be at least one."""
        return concatenate_streams(self._embeddings[np.array([sign.row for sign in signs])])

    def build_examples(self, signs: Sequence[ReviewSign]) -> Examples:
        """Return the tracked `signs` with their current glosses."""
        return Examples([sign.token for sign in signs], self._embeddings[np.array([sign.row for sign in signs], int)])

    def collect_examples(self) -> Examples:
        """Return a copy of the examples that are in use."""
        initial = self._initial_examples
        rows = [row for row in self._rows_by_identity.values() if row < len(initial)]
        added_signs = {
            sign.token.identity: sign
            for sign in self._signs
            if sign.gloss and sign.row is not None and self._rows_by_identity[sign.token.identity] >= len(initial)
        }
        added = self.build_examples(list(added_signs.values()))
        retained = initial.select_rows(np.array(rows))
        return Examples([*retained.signs, *added.signs], np.concatenate([retained.embeddings, added.embeddings]))

    def start_fitting(self) -> "ParameterFit | None":
        """Return a fit to the current examples, or None if they have not grown enough since the last one."""
        unglossed_signs = [sign for sign in self._signs if sign.needs_gloss and sign.row is not None]
        if self.example_count <= REFIT_GROWTH_FACTOR * self._fitted_example_count or not unglossed_signs:
            return None
        self._fitted_example_count = self.example_count
        indices = [sign.index for sign in unglossed_signs]
        prefixes = get_configured_prefixes(self.recordings)
        return ParameterFit(self.collect_examples(), self.build_examples(unglossed_signs), indices, prefixes)

    def _index_sign(self, sign: ReviewSign) -> None:
        if sign.text:
            self.signs_by_text[sign.gloss or sign.text].append(sign)
        if sign.gloss and len(self.signs_by_text[sign.gloss]) <= MAX_WORD_SOURCE_COUNT:
            self._new_glosses.learn_gloss(sign.gloss, sign.spans[0].sign.context)


@dataclass(frozen=True)
class ParameterFit:
    """A snapshot of the `examples` and the unglossed `spans`, with their sign `indices`, to fit on another thread."""

    examples: Examples
    spans: Examples
    indices: Sequence[int]
    prefixes: Sequence[str] | None

    def fit_parameters(self) -> FittedParameters:
        """Fit the calibrations, and find the partial candidates."""
        classifier = GlossClassifier(self.examples)
        calibrations = {
            has_context: classifier.get_calibration(SpanKind(Novelty.KNOWN_VIDEO, has_context))
            for has_context in {bool(sign.context) for sign in self.spans.signs}
        }
        gloss_types = learn_gloss_types((sign.gloss for sign in self.examples.signs), self.prefixes)
        partials = find_partial_candidates(self.examples, gloss_types, self.spans, [0] * len(self.spans))
        pairs = zip(self.indices, partials, strict=True)
        return FittedParameters(calibrations, {index: partial for index, partial in pairs if partial})
