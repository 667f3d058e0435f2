"""The evidence of translations: a sign is more likely where the sentence contains a word of its gloss."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elan_isl.eaf.elements import Annotation
from elan_isl.tasks.gloss_recognition.text_context import TextContextIndex
from elan_isl.tiers.words import split_words
from elan_isl.tracking.sample_format import FloatArray

MIN_WORD_SIMILARITY = 0.55
"""This admits inflections, such as "houses" for HOUSE, and the longer word of a compound gloss."""

Sentence = tuple[int, int, str]
"""The start and end of a context annotation in timeline time, and its normalized words, separated by spaces."""


class SentenceMatches(NamedTuple):
    """The sentences that contain a word of a gloss. Each array has one row for each pair of sentence and gloss."""

    times_ms: NDArray[np.int64]
    gloss_indices: NDArray[np.int64]
    similarities: FloatArray

    def compute_evidence(self, times_ms: NDArray[np.int64], gloss_count: int) -> FloatArray:
        """Return the best match, from 0 to 1, of each of `gloss_count` glosses at the middle of each of `times_ms`."""
        evidence = np.zeros((len(times_ms), gloss_count), np.float32)
        if len(times_ms) and len(self.times_ms):
            middles_ms = times_ms.sum(axis=1) // 2
            starts_ms, ends_ms = self.times_ms.T
            for row in np.flatnonzero((starts_ms <= middles_ms.max()) & (ends_ms > middles_ms.min())):
                column = evidence[:, self.gloss_indices[row]]
                in_sentence_mask = (middles_ms >= starts_ms[row]) & (middles_ms < ends_ms[row])
                np.maximum(column, self.similarities[row] * in_sentence_mask, out=column)
        return evidence


def list_sentences(annotations: Iterable[Annotation]) -> list[Sentence]:
    """Return the sentences of the context `annotations` that have valid times."""
    return [
        (*annotation.times, " ".join(split_words(annotation.value)))
        for annotation in annotations
        if not annotation.skip_reason
    ]


class SentenceMatcher:
    """Finds the words of `glosses` in sentences. An empty gloss matches nothing."""

    def __init__(self, glosses: Sequence[str]) -> None:
        self._index = TextContextIndex()
        self._index.add_glosses(glosses)
        self._has_glosses = any(glosses)

    def match_sentences(self, sentences: Sequence[Sentence]) -> SentenceMatches:
        """Return those of `sentences` that contain a word of a gloss."""
        vocabulary = set(" ".join(words for _, _, words in sentences).split()) if self._has_glosses else set()
        similar_words = set(filter(self._index.match_word, vocabulary))
        rows = [
            (start_ms, end_ms, gloss_index, similarity)
            for start_ms, end_ms, words in (sentences if similar_words else ())
            for word in similar_words.intersection(words.split())
            for gloss_index, similarity in self._index.match_word(word).items()
            if similarity >= MIN_WORD_SIMILARITY
        ]
        table = np.array(rows).reshape(-1, 4)
        return SentenceMatches(table[:, :2].astype(np.int64), table[:, 2].astype(np.int64), table[:, 3].astype("f4"))
