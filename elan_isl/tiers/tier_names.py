"""Parsing the hand or the kind from a tier name, such as "GlossR S1", "Glosa_NonDH S2" or "LH-IDgloss"."""

import re
from functools import cache
from typing import NamedTuple

from elan_isl.eaf.elements import normalize_text
from elan_isl.options import Articulator
from elan_isl.tiers.words import split_words

WORD_BOUNDARY_PATTERN = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
HAND_NOUN_PATTERN = r"hand|hånd|main|mano|mà|mão|käsi|ręka"
# NON_DOMINANT is tested first, because "non dominant" contains "dominant".
HAND_PATTERNS = {
    Articulator.NON_DOMINANT: r"(non?|nicht|niet|não) ?(dh|dom|dominante?)|ndh?|weak|passiv[ae]?|pasiva",
    # "main" is also French for "hand".
    Articulator.DOMINANT: r"dh|dom|dominante?|strong|a[ck]tiv[ae]?|main(?! (droite|gauche))",
    Articulator.LEFT: r"lh?|left|link(s|e|er|erhand)|gauche|izquierda|esquer[rd]a|sinistra|vänster|venstre|vasen|lewa",
    Articulator.RIGHT: (
        r"rh?|right|recht(s|e|er|erhand)|droite|derecha|dreta|direita|destra|höger|hø[jy]re|oikea|prawa"
    ),
}
# These match the result of `normalize_name`.
MOUTHING_PATTERN = re.compile(r"\b(mouthing|mouth$|mundbild|mondbeeld|munrorelse|labiali|oraliza)")
SIGNER_NUMBER_PATTERN = re.compile(r"\b(?:[a-z]*0*(\d+)|([ab]))\b")


class TierName(NamedTuple):
    """The parts of a tier name."""

    hand: Articulator | None
    words: frozenset[str]
    """The case-folded words, except those that name the hand."""


@cache
def parse_tier_name(name: str) -> TierName:
    """Split `name` into the hand that it mentions, if any, and its other words."""
    text = WORD_BOUNDARY_PATTERN.sub(" ", normalize_text(name)).casefold()
    for hand, pattern in HAND_PATTERNS.items():
        phrase_pattern = rf"\b(({HAND_NOUN_PATTERN}) )?({pattern})( ({HAND_NOUN_PATTERN}))?\b"
        remainder, match_count = re.subn(phrase_pattern, "", text, count=1)
        if match_count:
            return TierName(hand, frozenset(remainder.split()))
    return TierName(None, frozenset(text.split()))


def normalize_name(name: str) -> str:
    """Return the words of `name`, in lower case and without accents, separated by single spaces."""
    return " ".join(split_words(name))


def is_mouthing_name(name: str) -> bool:
    """Return whether `name` is that of a mouthing tier, such as "Mouthing" or "Mouth S1"."""
    return bool(MOUTHING_PATTERN.search(SIGNER_NUMBER_PATTERN.sub("", normalize_name(name)).strip()))
