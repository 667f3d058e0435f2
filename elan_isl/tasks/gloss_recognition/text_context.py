"""What the words of a translation or a mouthing say about the gloss of a span."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from elan_isl.spans import Sign
from elan_isl.tiers.words import split_words
from elan_isl.tracking.sample_format import BoolArray, FloatArray

# A word's weight decays exponentially with its distance from the span, on these time scales.
NEAR_SCALE_MS = 1000
FAR_SCALE_MS = 5000
COOCCURRENCE_SCALE_MS = 1500
MIN_SPELLING_SIMILARITY = 0.4


class ContextMatches(NamedTuple):
    """How well the context of each span matches each gloss and each example."""

    near_spellings: FloatArray
    """The best spelling match, weighted by its word's distance on a short time scale, as (glosses, spans)."""
    rare_spellings: FloatArray
    """The best spelling match, weighted by its word's rarity and its distance on a long time scale."""
    similarities: FloatArray
    """The similarity of each example's context, as (examples, spans). It needs no shared spelling or language."""


class TextContextIndex:
    """Inverted indexes from character trigrams to glosses, and from context words to examples."""

    def __init__(self) -> None:
        self._gloss_count = 0
        self._example_count = 0
        self._context_mask = np.zeros(0, bool)
        self._terms: list[tuple[int, int, float]] = []
        """The label, the trigram count and the weight of each word of each gloss."""
        self._terms_by_trigram: dict[str, list[int]] = defaultdict(list)
        self._matches_by_word: dict[str, dict[int, float]] = {}
        self._postings: dict[str, tuple[array[int], array[float]]] = defaultdict(lambda: (array("i"), array("f")))
        """The rows of the examples that have each word in their context, and its weight in each."""

    def add_glosses(self, glosses: Iterable[str]) -> None:
        """Append `glosses`, which take the next labels."""
        for gloss in glosses:
            words = _split_gloss(gloss)
            for word in words:
                trigrams = _get_trigrams(word)
                for trigram in trigrams:
                    self._terms_by_trigram[trigram].append(len(self._terms))
                # One word of a compound gloss is weaker evidence than a whole gloss.
                self._terms.append((self._gloss_count, len(trigrams), math.sqrt(len(word) / len("".join(words)))))
            self._gloss_count += 1
            self._matches_by_word.clear()

    def add_examples(self, signs: Sequence[Sign]) -> None:
        """Append `signs`, which take the next rows."""
        words = [word for sign in signs for word, _ in sign.context]
        word_counts = np.array([len(sign.context) for sign in signs], np.intp)
        word_mask = np.arange(word_counts.max(initial=0)) < word_counts[:, None]
        distances_ms = np.full(word_mask.shape, np.inf, np.float32)
        distances_ms[word_mask] = [distance_ms for sign in signs for _, distance_ms in sign.context]
        word_weights = _weigh_words(distances_ms.T).T[word_mask].tolist()
        word_rows = (self._example_count + word_mask.nonzero()[0]).tolist()
        for word, row, weight in zip(words, word_rows, word_weights, strict=True):
            rows, weights = self._postings[word]
            rows.append(row)
            weights.append(weight)
        self._example_count += len(signs)
        self._context_mask = np.append(self._context_mask, [bool(sign.context) for sign in signs]).astype(bool)

    def match_contexts(self, signs: Sequence[Sign], usable_mask: BoolArray) -> ContextMatches:
        """Compare the context of each of `signs` with the glosses and the examples in its column of `usable_mask`.

        A word's rarity is also computed from only those examples. Otherwise every word of a calibration span would seem
        more frequent than the words of a new span do.
        """
        words = list(dict.fromkeys(word for sign in signs for word, _ in sign.context))
        row_by_word = {word: row for row, word in enumerate(words)}
        distances_ms = np.full((len(words), len(signs)), np.inf, np.float32)
        for column, sign in enumerate(signs):
            rows = [row_by_word[word] for word, _ in sign.context]
            distances_ms[rows, column] = [distance_ms for _, distance_ms in sign.context]
        example_weights = np.zeros((len(words), self._example_count), np.float32)
        for word, word_weights in zip(words, example_weights, strict=True):
            if word in self._postings:
                example_rows, weights = self._postings[word]
                word_weights[np.array(example_rows)] = np.array(weights)

        total_counts = np.count_nonzero(usable_mask[self._context_mask], axis=0).astype(np.float32) + 2
        # This is the inverse document frequency, scaled to at most 1.
        rarities = 1 - np.log1p(np.square(example_weights) @ usable_mask.astype(np.float32)) / np.log(total_counts)
        return ContextMatches(
            near_spellings=self._match_spellings(words, np.exp(-distances_ms / NEAR_SCALE_MS)),
            rare_spellings=self._match_spellings(words, np.exp(-distances_ms / FAR_SCALE_MS) * rarities),
            similarities=example_weights.T @ (_weigh_words(distances_ms) * rarities**2) * usable_mask,
        )

    def _match_spellings(self, words: Sequence[str], word_factors: FloatArray) -> FloatArray:
        """Return each gloss's best product of a spelling match with one of `words` and its row of `word_factors`."""
        best_matches = np.zeros((self._gloss_count, word_factors.shape[1]), np.float32)
        for word, factors in zip(words, word_factors, strict=True):
            matches = self.match_word(word)
            labels = np.fromiter(matches, np.intp)
            similarities = np.fromiter(matches.values(), np.float32)
            best_matches[labels] = np.maximum(best_matches[labels], similarities[:, None] * factors)
        return best_matches

    def match_word(self, word: str) -> dict[int, float]:
        """Return the Dice coefficient of the trigrams of `word` and of each similar gloss, by label."""
        if word not in self._matches_by_word:
            trigrams = _get_trigrams(word)
            shared_counts = Counter(term for trigram in trigrams for term in self._terms_by_trigram.get(trigram, ()))
            matches: dict[int, float] = {}
            for term, shared_count in shared_counts.items():
                label, trigram_count, weight = self._terms[term]
                similarity = 2 * shared_count / (len(trigrams) + trigram_count)
                if similarity >= MIN_SPELLING_SIMILARITY:
                    matches[label] = max(matches.get(label, 0), weight * similarity)
            self._matches_by_word[word] = matches
        return self._matches_by_word[word]


def _split_gloss(gloss: str) -> list[str]:
    """Return the words of `gloss` without variant numbers. Single letters, as in D-O-G, are joined into one word."""
    words = [word.strip("0123456789") or word for word in split_words(gloss)]
    is_fingerspelled = len(words) > 1 and all(len(word) == 1 and word.isascii() for word in words)
    return ["".join(words)] if is_fingerspelled else words


def _get_trigrams(word: str) -> set[str]:
    padded_word = f"  {word} "  # The start counts for more than the end, where inflections differ.
    return {padded_word[index : index + 3] for index in range(len(padded_word) - 2)}


def _weigh_words(distances_ms: FloatArray) -> FloatArray:
    """Return unit vectors along the first axis of the words' `distances_ms`, in which nearer words count for more."""
    weights = np.exp(-distances_ms / COOCCURRENCE_SCALE_MS)
    unit_weights: FloatArray = weights / (np.sqrt(np.square(weights).sum(axis=0)) + 1e-12)
    return unit_weights
