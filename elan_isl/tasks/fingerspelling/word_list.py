"""Word lists: reading them, and ranking their words by weighted edit distance from the decoded letters."""

import json
import logging
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from elan_isl.corpus.glosses import normalize_gloss
from elan_isl.errors import ElanIslError
from elan_isl.results import Candidate
from elan_isl.tasks.fingerspelling.alphabet import LETTERS
from elan_isl.tracking.sample_format import FloatArray

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 5_000_000
MAX_WORD_COUNT = 100_000
MAX_WORD_LENGTH = 50
MAX_CANDIDATE_COUNT = 5
# Digits and column separators are excluded. A leading # or * marks a fingerspelled loan sign, as in #BUS.
WORD_PATTERN = re.compile(r"(?=.*[a-z])[#*]?[a-z .'`&!_/()\u02b9-\u02bf\u2010-\u2015\u2018\u2019\u2212\u00b7-]+")
COMMENT_PATTERN = re.compile(r"#(?!\w\S*$)")
# Unicode decomposes neither these letters nor those with a stroke, such as Ł and Ø, whose names give their base.
LATIN_TRANSLITERATIONS = str.maketrans({"æ": "ae", "œ": "oe", "ð": "d", "þ": "th", "ŋ": "n", "ə": "e", "\u0131": "i"})
MODIFIED_LETTER_NAME_PATTERN = re.compile(r"LATIN SMALL LETTER ([A-Z]) WITH ")
FORMAT_HINT = "Save it as plain text in UTF-8, with one word or name on each line and nothing else."

# Costs are negative log-probabilities in nats: a cost of 3 makes a word 20 times less probable.
MAX_SUBSTITUTION_COST = 5.0
DELETION_COST = 2.5  # Fast fingerspelling omits letters.
INSERTION_COST = 3.0  # The hand passes through other handshapes between two letters.
MOVING_LETTER_COST = 1.5  # J, X and Z may be decoded as any letter or as none.
UNLISTED_WORD_COST_PER_LETTER = 2.8


class WordList:
    """The words that a fingerspelled span is likely to be."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        encoded_words = [_encode_word(word) for word in words]
        word_indices_by_length = defaultdict(list)
        for word_index, encoded_word in enumerate(encoded_words):
            word_indices_by_length[len(encoded_word)].append(word_index)
        # Words of equal length form one array, so that their edit distances are computed together.
        self._batches = [
            (np.array(word_indices), np.array([encoded_words[index] for index in word_indices], np.int64).T)
            for word_indices in word_indices_by_length.values()
        ]

    def rank_words(self, log_probabilities: FloatArray) -> tuple[Candidate, ...]:
        """Return the most probable words, given a row of `log_probabilities` for each decoded letter.

        The probabilities of all the words sum to less than 1. The remainder is that of an unlisted word.
        """
        substitution_costs = np.minimum(-log_probabilities, MAX_SUBSTITUTION_COST)
        # The extra last column is selected by the index -1 of a moving letter.
        substitution_costs = np.pad(substitution_costs, ((0, 0), (0, 1)), constant_values=MOVING_LETTER_COST)
        scores = np.empty(len(self.words))
        for word_indices, letter_indices in self._batches:
            edit_distances = _compute_edit_distances(substitution_costs, letter_indices)
            scores[word_indices] = -edit_distances - math.log(len(self.words))
        unlisted_word_score = -UNLISTED_WORD_COST_PER_LETTER * len(log_probabilities)
        probabilities = np.exp(scores - np.logaddexp.reduce([*scores, unlisted_word_score]))
        best_indices = np.argsort(-scores, kind="stable")[:MAX_CANDIDATE_COUNT]
        return tuple(Candidate(self.words[index], float(probabilities[index])) for index in best_indices)


def read_word_list(path: Path) -> WordList:
    """Read the Unicode text file at `path`, which has one word on each line, and log and skip any other line.

    Raises:
        ElanIslError: The file is unreadable or too large, or most of its lines are not words.
    """
    words: dict[str, str] = {}
    invalid_lines = []
    for line_number, line in enumerate(_read_lines(path), 1):
        word = normalize_gloss(line).strip('",; ')  # A spreadsheet may add quotes and empty columns.
        if not word or COMMENT_PATTERN.match(word):
            continue
        if len(word) > MAX_WORD_LENGTH or not WORD_PATTERN.fullmatch(_fold_case_and_accents(word)):
            invalid_lines.append(f'line {line_number}: "{word[:MAX_WORD_LENGTH]}"')
            continue
        words.setdefault(word.casefold(), word)
        if len(words) > MAX_WORD_COUNT:
            raise _build_size_limit_error(path)
    if len(invalid_lines) > len(words):
        raise ElanIslError(
            f"{path}, {invalid_lines[0]} is not a word of up to {MAX_WORD_LENGTH} letters.\n  {FORMAT_HINT}"
        )
    if not words:
        raise ElanIslError(f"{path}: contains no words.\n  {FORMAT_HINT}")
    logger.debug("Read %d words from %s", len(words), path)
    for invalid_line in invalid_lines:
        logger.warning(
            "%s, %s is skipped: it is not a word of up to %d Latin letters.", path, invalid_line, MAX_WORD_LENGTH
        )
    return WordList(list(words.values()))


def _read_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise _build_size_limit_error(path)
        return content.decode(json.detect_encoding(content)).splitlines()
    except OSError as error:
        raise ElanIslError(f"{path}: cannot be read: {error.strerror}.\n  Check the word list's path.") from error
    except UnicodeDecodeError as error:
        raise ElanIslError(f"{path}: is not text in UTF-8 or UTF-16.\n  {FORMAT_HINT}") from error


def _build_size_limit_error(path: Path) -> ElanIslError:
    return ElanIslError(
        f"{path}: is over the limit of {MAX_WORD_COUNT:,} words or {MAX_FILE_BYTES // 10**6} MB.\n"
        "  List only the names and words that are likely: a short list also ranks better."
    )


def _fold_case_and_accents(word: str) -> str:
    decomposed_word = unicodedata.normalize("NFKD", word.casefold())
    base_characters = (
        _get_base_letter(character) for character in decomposed_word if not unicodedata.combining(character)
    )
    return "".join(base_characters).translate(LATIN_TRANSLITERATIONS)


def _get_base_letter(character: str) -> str:
    match = None if character.isascii() else MODIFIED_LETTER_NAME_PATTERN.match(unicodedata.name(character, ""))
    return match[1].lower() if match else character


def _encode_word(word: str) -> list[int]:
    """Return the index in `LETTERS` of each letter of `word`, or -1 for J, X or Z. A doubled letter counts once."""
    letters = re.findall("[a-z]", _fold_case_and_accents(word))
    return [LETTERS.find(letter) for letter, _ in groupby(letters)]


def _compute_edit_distances(substitution_costs: FloatArray, letter_indices: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the weighted edit distance from each word to the decoded letters, by the Wagner-Fischer algorithm.

    Args:
        substitution_costs: For each decoded letter (rows), the cost of aligning it with each letter (columns).
        letter_indices: Encoded words of equal length, shaped (letters, words).
    """
    deletion_costs = np.where(letter_indices < 0, MOVING_LETTER_COST, DELETION_COST)
    cumulative_deletion_costs = np.pad(deletion_costs.cumsum(0), ((1, 0), (0, 0)))
    distances = cumulative_deletion_costs
    for letter_costs in substitution_costs:
        next_distances = distances + INSERTION_COST
        next_distances[1:] = np.minimum(next_distances[1:], distances[:-1] + letter_costs[letter_indices])
        # A running minimum applies any number of consecutive deletions without a loop over the word's letters.
        distances = np.minimum.accumulate(next_distances - cumulative_deletion_costs) + cumulative_deletion_costs
    return np.asarray(distances[-1])
