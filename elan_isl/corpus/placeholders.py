"""Recognizing the values that name no sign: placeholders, and glosses with a question mark."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

from elan_isl.corpus.settings import matches_pattern_ignoring_case
from elan_isl.tiers.candidate_format import ELLIPSIS, is_partial_gloss

# UNKNOWN, UNCLEAR and PAUSE are also the glosses of signs, so they are placeholders only in brackets or after "$".
PLACEHOLDER_PATTERN = re.compile(
    r"""
    [\s\-\u2010-\u2015\u2212_.\u2026*~/\#()\[\]{}<>]+
    | [\W_]* (xx+ | n/a | (in|un)decipherable | unintelligible | false[\W_]?start) [\W_]*
    | [(\[{<$] \s* (unknown | unclear | unklar | illegible | pause) \s* [)\]}>^*]*
    | .* [(\[] (false[\W_]?start | indecipherable) [)\]] .*
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Unicode normalization and Greek keyboards both give a semicolon for the Greek question mark.
GREEK_QUESTION_PATTERN = re.compile(r"[\u0386-\u03ce];$")


def is_placeholder(gloss: str, patterns: Iterable[str] = ()) -> bool:
    """Return whether the normalized `gloss` is a common placeholder or a partial gloss, or matches `patterns`."""
    if PLACEHOLDER_PATTERN.fullmatch(gloss) or (ELLIPSIS in gloss and is_partial_gloss(gloss)):
        return True
    return bool(gloss) and any(matches_pattern_ignoring_case(gloss, pattern) for pattern in patterns)


def has_question_mark(text: str) -> bool:
    """Return whether `text` contains the question mark of any script."""
    return any(map(_is_question_mark, text)) or bool(GREEK_QUESTION_PATTERN.search(text.rstrip()))


@cache
def _is_question_mark(character: str) -> bool:
    name = unicodedata.name(character, "")
    return "QUESTION" in name or "INTERROBANG" in name
