"""Proposing new glosses from the words of translations, written as the corpus writes its glosses.

A gloss is often the dictionary form of a nearby word. The rewriting of endings, such as -ing to nothing, is learned
from the corpus's own glosses, so no language is built in.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice

from elan_isl.corpus.gloss_types import SPELLED_PATTERN
from elan_isl.corpus.spelling_variants import COMBINING_ACCENT_PATTERN
from elan_isl.spans import ContextWords
from elan_isl.tasks.review.letter_model import LetterModel
from elan_isl.tiers.words import split_words

MIN_STEM_LENGTH = 3
MAX_ENDING_LENGTH = 5
MAX_GLOSS_ENDING_LENGTH = 3
DISTANCE_SCALE_MS = 3000
UNCHANGED_PRIOR_COUNT = 1.0
"""The pseudo-count of a word being its own gloss."""
FULL_WEIGHT_WORD_LENGTH = 6
"""Shorter words are more often function words, which have no sign."""
MAX_CORPUS_WORD_COUNT = 100
# These are the fractions of new glosses that come from a nearby word, from any word of the corpus, and from neither.
NEAR_WORD_SHARE = 0.4
CORPUS_WORD_SHARE = 0.3
UNSEEN_WORD_SHARE = 0.3
SPELLED_FACTOR = 0.05
COMPOUND_FACTOR = 0.01
FOLDED_TEXT_CACHE_SIZE = 1 << 16

LAST_PART_PATTERN = re.compile(r"(.*[-:+>._ ]|)(.*)", re.DOTALL)
SPELLED_START_PATTERN = re.compile(r"\w([.-])(?:\w\1)*\w?")


@lru_cache(FOLDED_TEXT_CACHE_SIZE)
def fold_text(text: str) -> str:
    """Return `text` without case and accents, so that plain letters find any gloss. Other scripts keep their marks."""
    return COMBINING_ACCENT_PATTERN.sub("", unicodedata.normalize("NFKD", text.casefold()))


class NewGlosses:
    """Scores the glosses that the words of the context `texts` may become."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._letters = LetterModel()
        self._words_by_initial: dict[str, dict[str, None]] = defaultdict(dict)
        """The words of the translations, the commonest first, and then those of the glosses."""
        self._spellings: dict[str, str] = {}
        """The commonest spelling, with its accents, of each result of `split_words`."""
        for token, _ in Counter(token for text in dict.fromkeys(texts) for token in text.split()).most_common():
            words = split_words(token)
            for word in words:
                self._spellings.setdefault(word, _strip_punctuation(token).lower() if len(words) == 1 else word)
        for word in self._spellings.values():
            self._add_word(word)
        self._learned_glosses: set[str] = set()
        self._case_counts: Counter[Callable[[str], str]] = Counter({str.upper: 0})
        self._separator_counts: Counter[str] = Counter()
        self._gloss_endings: dict[str, Counter[str]] = defaultdict(Counter)
        """How often each ending of a word was rewritten to each ending of a gloss."""
        self._ending_counts: Counter[str] = Counter()
        self._matched_words: set[str] = set()

    def learn_gloss(self, gloss: str, context: ContextWords) -> None:
        """Learn the case of `gloss`, and how it differs from the most similar word of `context`."""
        if gloss not in self._learned_glosses:
            self._learned_glosses.add(gloss)
            self._case_counts.update(
                convert for convert in (str.upper, str.lower, str.title) if convert(gloss) == gloss
            )
            if spelled_match := SPELLED_PATTERN.fullmatch(gloss):
                self._separator_counts[spelled_match[1]] += 1
            elif gloss.isalpha():
                self._add_word(gloss.lower())
        target = gloss.lower()
        folded_start = fold_text(gloss)[:MIN_STEM_LENGTH]
        spellings = [self._spellings.get(word, word) for word, _ in context if word[:MIN_STEM_LENGTH] == folded_start]
        word = max(spellings, key=lambda spelling: _count_shared_letters(spelling, target), default="")
        stem_length = _count_shared_letters(word, target)
        is_rewritable = (
            len(word) - stem_length <= MAX_ENDING_LENGTH and len(target) - stem_length <= MAX_GLOSS_ENDING_LENGTH
        )
        if stem_length >= MIN_STEM_LENGTH and is_rewritable and word not in self._matched_words:
            self._matched_words.add(word)
            for start in _list_ending_starts(word):
                self._ending_counts[word[start:]] += 1
                if start <= stem_length:
                    self._gloss_endings[word[start:]][target[start:]] += 1

    def score_near_words(self, context: ContextWords) -> dict[str, float]:
        """Return the probabilities of the glosses that the words of `context` suggest, given that the gloss is new."""
        weights = {
            self._spellings.get(word, word): math.exp(-distance_ms / DISTANCE_SCALE_MS) * _weigh_length(word)
            for word, distance_ms in context
        }
        scale = NEAR_WORD_SHARE / (sum(weights.values()) or 1)
        return self._rewrite_words({word: scale * weight for word, weight in weights.items()})

    def complete_gloss(self, text: str, near_scores: Mapping[str, float]) -> dict[str, float]:
        """Return the probabilities of the new glosses that start with `text`, with those of `near_scores`."""
        query = fold_text(text)
        scores = dict(near_scores)
        match = LAST_PART_PATTERN.fullmatch(text)
        assert match is not None
        head, tail = match.groups()
        if SPELLED_START_PATTERN.fullmatch(text):
            _add_scores(scores, self._score_corpus_words(text[::2]))
        elif head:
            # The last part of a compound, or the free part after a prefix such as FS:, is a word too.
            head = self._convert_case(head) if head.islower() else head
            part_scores = self.complete_gloss(tail, near_scores)
            _add_scores(scores, {head + part: COMPOUND_FACTOR * score for part, score in part_scores.items()})
        elif text:
            _add_scores(scores, self._score_corpus_words(text))
            completions = self._letters.complete_word(text.lower()) if len(text) > 1 else {}
            _add_scores(scores, {self._convert_case(word): UNSEEN_WORD_SHARE * p for word, p in completions.items()})
        return {gloss: score for gloss, score in scores.items() if fold_text(gloss).startswith(query)}

    def _convert_case(self, word: str) -> str:
        return max(self._case_counts, key=self._case_counts.__getitem__)(word)

    def _add_word(self, word: str) -> None:
        self._words_by_initial[fold_text(word)[:1]].setdefault(word)
        self._letters.add_word(word)

    def _score_corpus_words(self, text: str) -> dict[str, float]:
        """Return the glosses from those words of all translations and glosses whose stem may start with `text`."""
        query = fold_text(text)
        stem = query[: max(MIN_STEM_LENGTH, len(query) - MAX_GLOSS_ENDING_LENGTH)]
        words = (word for word in self._words_by_initial.get(query[:1], ()) if fold_text(word).startswith(stem))
        scale = CORPUS_WORD_SHARE / max(1, sum(map(len, self._words_by_initial.values())))
        return self._rewrite_words({word: scale * _weigh_length(word) for word in islice(words, MAX_CORPUS_WORD_COUNT)})

    def _rewrite_words(self, weights: Mapping[str, float]) -> dict[str, float]:
        scores: dict[str, float] = defaultdict(float)
        for word, weight in weights.items():
            for gloss, probability in self._rewrite_word(word):
                scores[self._convert_case(gloss)] += weight * probability
        return scores

    def _rewrite_word(self, word: str) -> Iterator[tuple[str, float]]:
        """Yield forms of `word` with their probabilities. Each longer ending is interpolated with the shorter ones."""
        remaining_probability = 1.0
        for start in _list_ending_starts(word):
            ending = word[start:]
            denominator = self._ending_counts[ending] + UNCHANGED_PRIOR_COUNT
            gloss_endings = self._gloss_endings.get(ending, Counter())
            for gloss_ending, count in gloss_endings.items():
                yield word[:start] + gloss_ending, remaining_probability * count / denominator / 2
            remaining_probability *= 1 - sum(gloss_endings.values()) / denominator / 2
        yield word, remaining_probability
        if self._separator_counts and len(word) > 1:
            yield self._separator_counts.most_common(1)[0][0].join(word), SPELLED_FACTOR


def _add_scores(totals: dict[str, float], scores: Mapping[str, float]) -> None:
    for gloss, score in scores.items():
        totals[gloss] = totals.get(gloss, 0) + score


def _weigh_length(word: str) -> float:
    return min(1, len(word) / FULL_WEIGHT_WORD_LENGTH) ** 2


def _list_ending_starts(word: str) -> range:
    """Return the index at which each ending of `word` starts, the longest ending first."""
    return range(max(MIN_STEM_LENGTH, len(word) - MAX_ENDING_LENGTH), len(word) + 1)


def _count_shared_letters(first: str, second: str) -> int:
    """Return the length of the common prefix of `first` and `second`."""
    mismatches = (index for index, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(mismatches, min(len(first), len(second)))


def _strip_punctuation(token: str) -> str:
    return unicodedata.normalize("NFC", "".join(char for char in token if unicodedata.category(char)[0] in "LMN"))
