"""Learning the prefixes that name a sign's type, such as PT: or CL-, from a corpus's own glosses.

A notation is recognized by its productivity: many distinct glosses start with the same word and a delimiter.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# A head is a word or a symbol at the start of a gloss. Parameters in parentheses may follow it, as in DSM(BENT2):.
HEAD_PATTERN = re.compile(r"""(?P<word>\w+)(?:\([^()]*\))?(?P<delimiter>[:+>.\- ])(?=\W*\w)|[*#$%&'"~!^=](?=\w)""")
COLON_PREFIX_PATTERN = re.compile(r"\w+(?:\([^()]*\))?:")
TAG_PATTERN = re.compile(r"(?<=.)@\w+")
SPELLED_PATTERN = re.compile(r"[^\W\d_]([.-])(?:[^\W\d_]{1,2}\1)*[^\W\d_]\1?")
PART_END_PATTERN = re.compile(r"\)[:+]?|[:+>.\- ]")
SPELLED_PREFIXES = {"-": "_-_-", ".": "_._."}
"""The prefix that stands for letter-by-letter glosses, such as D-O-G, for each separator."""
TAG_MARK = "@"
DELIMITERS = ":+>.-( "
MIN_PRODUCTIVITY = {":": (2, 0.0), "+": (3, 0.005), ">": (3, 0.005), "": (3, 0.005)}
"""The minimum count and share of distinct glosses for each delimiter. Symbols and tags have the empty delimiter."""
# Hyphens, dots and spaces also join the words of lexical glosses, such as LOOK-AT, so they need more evidence.
MIN_WORD_SEPARATOR_PRODUCTIVITY = (10, 0.02)


@dataclass(frozen=True)
class GlossTypes:
    """The sign types of one corpus."""

    prefixes: tuple[str, ...] = ()
    """The markers of the types: a prefix such as "PT:", a tag such as "@b", or one of `SPELLED_PREFIXES`."""

    def get_type(self, gloss: str) -> str | None:
        """Return the prefix of `gloss` without its delimiter, such as "PT" or "DSM", or None for a lexical gloss."""
        prefix = self.find_prefix(gloss)
        if prefix is None or prefix in SPELLED_PREFIXES.values():
            return prefix
        return prefix.rstrip(DELIMITERS) or prefix

    def find_prefix(self, gloss: str) -> str | None:
        """Return the longest of `prefixes` that `gloss` starts with, or else its first known tag, or None."""
        spelled_prefix = _get_spelled_prefix(gloss)
        if spelled_prefix in self.prefixes:
            return spelled_prefix
        matches = [prefix for prefix in self.prefixes if _has_prefix(gloss, prefix)]
        if matches:
            return max(matches, key=len)
        return next((tag for tag in TAG_PATTERN.findall(gloss) if tag in self.prefixes), None)

    def list_stems(self, gloss: str) -> list[str]:
        """Return the leading parts of `gloss` that name its type, the shortest first, such as DSM( and DSM(BENT2):."""
        prefix = self.find_prefix(gloss)
        if prefix is None:
            return []
        if not gloss.startswith(prefix):
            return [prefix]
        part_ends = [match.end() for match in PART_END_PATTERN.finditer(gloss, len(prefix))]
        return [prefix, *(gloss[:end] for end in part_ends if end < len(gloss))]


def learn_gloss_types(glosses: Iterable[str], prefixes: Sequence[str] | None = None) -> GlossTypes:
    """Return the sign types that `glosses` use.

    Args:
        glosses: The corpus's glosses. Repeated ones count once.
        prefixes: The prefixes to use instead of learning them. If it is empty, every gloss is lexical.
    """
    if prefixes is not None:
        return GlossTypes(tuple(filter(None, prefixes)))
    vocabulary = set(filter(None, glosses))
    markers = [marker for gloss in vocabulary for marker in _list_markers(gloss)]
    counts = Counter((head, delimiter) for head, delimiter, _ in markers)

    def is_productive(head: str, delimiter: str) -> bool:
        min_count, min_share = MIN_PRODUCTIVITY.get(delimiter, MIN_WORD_SEPARATOR_PRODUCTIVITY)
        return counts[head, delimiter] >= max(min_count, min_share * len(vocabulary))

    heads = {head for head, delimiter in counts if is_productive(head, delimiter)}
    # A type may have several delimiters, as in INDEX+me and INDEX-me. G: does not make G-STRING a gesture, though.
    colon_heads = {head for head in heads if is_productive(head, ":")}
    learned_prefixes = {
        prefix
        for head, delimiter, prefix in markers
        if is_productive(head, delimiter) or (head in heads - colon_heads and counts[head, delimiter] > 1)
    }
    return GlossTypes(tuple(sorted(learned_prefixes)))


def _list_markers(gloss: str) -> list[tuple[str, str, str]]:
    """Return the head, the delimiter and the prefix of each part of `gloss` that could name a type."""
    if spelled_prefix := _get_spelled_prefix(gloss):
        return [(spelled_prefix, "", spelled_prefix)]
    markers = [(tag, "", tag) for tag in set(TAG_PATTERN.findall(gloss))]
    match = HEAD_PATTERN.match(gloss)
    if match and match["word"]:
        markers.append((match["word"], match["delimiter"], gloss[: match.end("word") + 1]))
    elif match:
        markers.append((match[0], "", match[0]))
    return markers


def _get_spelled_prefix(gloss: str) -> str | None:
    match = SPELLED_PATTERN.fullmatch(gloss)
    return SPELLED_PREFIXES[match[1]] if match else None


def _has_prefix(gloss: str, prefix: str) -> bool:
    """Return whether `gloss` starts with `prefix`. G does not match GO, but DS matches DSM(B):CAR."""
    if not gloss.startswith(prefix):
        return False
    splits_word = prefix[-1].isalnum() and gloss[len(prefix) : len(prefix) + 1].isalnum()
    return not splits_word or (len(prefix) > 1 and COLON_PREFIX_PATTERN.match(gloss) is not None)
