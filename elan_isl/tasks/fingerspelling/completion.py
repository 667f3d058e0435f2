"""Completing a fingerspelling prefix, such as FS:…, with the letters that were read."""

import re
from dataclasses import replace

from elan_isl.corpus.gloss_types import SPELLED_PREFIXES, TAG_MARK
from elan_isl.results import Suggestion
from elan_isl.tiers.candidate_format import ELLIPSIS

# Glosses do not show which of their prefixes means fingerspelling, so these are the conventions of published corpora.
FINGERSPELLING_PREFIX_PATTERN = re.compile(r"(?:fs|fingerspell\w*|\$alpha\d?)(?:\([^()]*\))?[:(\-_.]|[#*]|@b|@fs", re.I)


def complete_prefix(suggestion: Suggestion, partial_gloss: str) -> Suggestion:
    """Return the letters and words of `suggestion` in the notation of `partial_gloss`.

    `suggestion` is unchanged unless `partial_gloss` is a fingerspelling prefix, with or without an ellipsis.
    """
    prefix = partial_gloss.strip().removesuffix(ELLIPSIS)
    is_known_prefix = prefix in SPELLED_PREFIXES.values() or FINGERSPELLING_PREFIX_PATTERN.fullmatch(prefix)
    if not suggestion.gloss or not is_known_prefix:
        return suggestion
    return replace(
        suggestion,
        gloss=_format_gloss(prefix, suggestion.gloss.replace(".", "")),
        candidates=tuple(replace(word, gloss=_format_gloss(prefix, word.gloss)) for word in suggestion.candidates),
    )


def _format_gloss(prefix: str, word: str) -> str:
    if prefix == SPELLED_PREFIXES["."]:
        return ".".join(word.lower()) + "."
    if prefix == SPELLED_PREFIXES["-"]:
        return "-".join(word.upper())
    if prefix.startswith(TAG_MARK):
        return word.upper() + prefix
    return prefix + word.upper() + (")" if prefix.endswith("(") else "")
