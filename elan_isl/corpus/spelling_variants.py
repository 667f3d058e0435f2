"""Finding glosses that are probably spelling variants of one gloss. They are reported, and never merged."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping

COMBINING_ACCENT_PATTERN = re.compile("[\u0300-\u036f]")
MODIFIER_SUFFIX_PATTERN = re.compile(r"[\s*+]+$")  # A trailing * or + marks a modified or repeated form.
# Dots and a leading * or # are kept, because they mark fingerspelling. A separator between digits is significant too.
SEPARATOR_PATTERN = re.compile(r"""(?!(?<=\d).\d)[\s_+=,'"\u2010-\u2015\u2018-\u201f-]""")
# This matches single letters between separators. The Spanish alphabet's CH, LL and RR count as letters.
FINGERSPELLING_PATTERN = re.compile(r"\b(?:[^\W\d]|ch|ll|rr)(?: +(?:[^\W\d]|ch|ll|rr)\b)+")


def find_spelling_variants(counts: Mapping[str, int]) -> tuple[tuple[str, ...], ...]:
    """Group the glosses in `counts` that differ only in case, accents or separators.

    Fingerspelling, such as D-O-G, is another sign than the word that it spells.

    Each group starts with its most frequent spelling. The group with the most tokens in other spellings comes first.
    """
    glosses_by_key = defaultdict(list)
    for gloss in sorted(counts, key=lambda gloss: (-counts[gloss], gloss)):
        glosses_by_key[_compute_comparison_key(gloss) or gloss].append(gloss)
    groups = [tuple(group) for group in glosses_by_key.values() if len(group) > 1]
    return tuple(sorted(groups, key=lambda group: -sum(counts[gloss] for gloss in group[1:])))


def _compute_comparison_key(gloss: str) -> str:
    unaccented = COMBINING_ACCENT_PATTERN.sub("", unicodedata.normalize("NFKD", gloss).casefold())
    stem = MODIFIER_SUFFIX_PATTERN.sub("", unaccented)
    # Each run of single letters is marked, so that D-O-G matches D_O_G but not DOG.
    marked_stem = FINGERSPELLING_PATTERN.sub(r"<\g<0>>", SEPARATOR_PATTERN.sub(" ", stem))
    return marked_stem.replace(" ", "")
