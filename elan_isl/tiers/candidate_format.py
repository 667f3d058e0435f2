"""Parsing a candidate list, such as `HOUSE 0.81 | HOME 0.09`, which `Suggestion.candidates_text` formats."""

import re
from typing import NamedTuple

from elan_isl.eaf.elements import normalize_text

CANDIDATE_SEPARATOR = " | "
ELLIPSIS = "\u2026"
CANDIDATE_PATTERN = re.compile(r"(.+) 0\.(\d\d)")
MULTIPLE_CANDIDATES_PATTERN = re.compile(re.escape(CANDIDATE_SEPARATOR).join(2 * [CANDIDATE_PATTERN.pattern]))
ITEM_BOUNDARY_PATTERN = re.compile(r"(?<= 0\.\d\d)" + re.escape(CANDIDATE_SEPARATOR))
"""A separator that follows a probability. Any other is part of a gloss."""
LIST_BOUNDARY_PATTERN = re.compile(r"(?<= 0\.\d\d) (?!\| )")
"""A space that follows a probability and does not start a separator."""


class ParsedCandidate(NamedTuple):
    """A gloss and its probability in percent."""

    gloss: str
    percent: int


def split_merged_lists(text: str) -> list[str]:
    """Return the candidate lists in `text`. There are several if ELAN joined them when it merged their spans."""
    normalized_text = normalize_text(text)
    return LIST_BOUNDARY_PATTERN.split(normalized_text) if normalized_text else []


def is_candidate_list(text: str) -> bool:
    """Return whether every item of `text` is a gloss followed by a probability."""
    return all(map(CANDIDATE_PATTERN.fullmatch, _split_items(text)))


def has_multiple_candidates(text: str) -> bool:
    """Return whether `text` lists at least two candidates. A single one could be a gloss that ends in a number."""
    return MULTIPLE_CANDIDATES_PATTERN.fullmatch(normalize_text(text)) is not None


def parse_top_candidate(text: str) -> ParsedCandidate | None:
    """Return the first candidate of `text`, or None if `text` does not start with one."""
    match = CANDIDATE_PATTERN.fullmatch(_split_items(text)[0])
    return ParsedCandidate(match[1], int(match[2])) if match else None


def parse_candidate_glosses(text: str) -> list[str]:
    """Return the glosses of the candidate list `text` in order, or none if `text` is not a single such list."""
    matches = list(map(CANDIDATE_PATTERN.fullmatch, _split_items(text)))
    is_single_list = all(matches) and len(split_merged_lists(text)) == 1
    return [match[1] for match in matches if match] if is_single_list else []


def is_partial_gloss(text: str) -> bool:
    """Return whether `text` ends in an ellipsis, as a partial candidate does until a person completes it."""
    return _split_items(text)[-1].endswith(ELLIPSIS) or find_partial_candidate(text) is not None


def find_partial_candidate(text: str) -> str | None:
    """Return the partial candidate at the end of the candidate list `text`, without its probability, or None."""
    match = CANDIDATE_PATTERN.fullmatch(_split_items(text)[-1])
    return match[1] if match and match[1].endswith(ELLIPSIS) else None


def _split_items(text: str) -> list[str]:
    return ITEM_BOUNDARY_PATTERN.split(normalize_text(text))
