"""The few options that are shown for a sign, narrowed by what the user has typed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from elan_isl.tasks.gloss_recognition.classifier import CANDIDATE_COUNT
from elan_isl.tasks.review.new_glosses import fold_text

MAX_COMPLETED_LENGTH = 30
MIN_KNOWN_OPTION_COUNT = 2
"""Once the user types, new glosses leave this many positions to the known glosses that match."""


class OptionKind(StrEnum):
    """Where an option comes from."""

    GLOSS = "gloss"
    ENTRY = "entry"
    """An entry of the controlled vocabulary that nobody has used yet."""
    NEW = "new"
    PARTIAL = "partial"


class Option(NamedTuple):
    """A text to offer for a sign, in the language of its tier."""

    text: str
    kind: OptionKind


@dataclass
class SignOptions:
    """Everything that may be offered for one sign."""

    known_scores: Mapping[Option, float]
    """The probability of each gloss and entry that the tier allows, in descending order."""
    score_new_glosses: Callable[[str], Mapping[str, float]]
    """Returns the probabilities of the new glosses that start with a text."""
    partial_text: str | None = None
    _shown_options: dict[str, list[Option]] = field(default_factory=dict)

    def select_options(self, text: str) -> list[Option]:
        """Return the options to show once `text` is typed. Case and accents do not matter."""
        text = text.lstrip()
        if text not in self._shown_options:
            self._shown_options[text] = self._select_options(text)
        return self._shown_options[text]

    def are_digits_keys(self, text: str) -> bool:
        """Return whether a digit after `text` takes an option. Otherwise it is typed, and other keys take options.

        A digit is text after any character, as in PRO1, and everywhere if a known gloss starts with one.
        """
        return not text and not any(option.text[0].isdecimal() for option in self.known_scores)

    def _select_options(self, text: str) -> list[Option]:
        query = fold_text(text)
        matches = [option for option in self.known_scores if fold_text(option.text).startswith(query)]
        # A gloss that is typed in full comes first, since Enter would take it in the typed case and accents.
        matches.sort(key=lambda option: fold_text(option.text) != query)
        scores = {option: self.known_scores[option] for option in matches[:CANDIDATE_COUNT]}
        if len(text) <= MAX_COMPLETED_LENGTH:
            # Typing on demotes the new glosses that were shown, except the likeliest: a fast typist does not look.
            passed_options = {option for end in range(len(text)) for option in self.select_options(text[:end])}
            new_scores = self.score_new_glosses(text)
            top_score = max(new_scores.values(), default=0)
            for gloss, score in new_scores.items():
                option = Option(gloss, OptionKind.NEW)
                scores[option] = 0 if option in passed_options and score < top_score else score
        retained_options = matches[:MIN_KNOWN_OPTION_COUNT]
        options = sorted(scores, key=lambda option: (option not in retained_options, -scores[option]))[:CANDIDATE_COUNT]
        options.sort(key=lambda option: (fold_text(option.text) != query, -scores[option]))
        if not text and self.partial_text:
            return [*options[: CANDIDATE_COUNT - 1], Option(self.partial_text, OptionKind.PARTIAL)]
        if len(options) < CANDIDATE_COUNT and len(query) > 1:
            # The text may be a later part of a gloss, such as "at" of LOOK-AT.
            options += [option for option in self.known_scores if fold_text(option.text).find(query) > 0]
        return options[:CANDIDATE_COUNT]
