"""Finding drift in typed glosses: near-duplicate spellings, malformed prefixes and unmatched two-handed markers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from elan_isl.corpus.corpus_file import Recording, get_configured_prefixes
from elan_isl.corpus.gloss_types import COLON_PREFIX_PATTERN, GlossTypes, learn_gloss_types
from elan_isl.corpus.glosses import get_training_gloss, normalize_gloss
from elan_isl.corpus.spelling_variants import find_spelling_variants
from elan_isl.eaf.elements import Annotation
from elan_isl.results import DriftKind
from elan_isl.spans import IntervalIndex
from elan_isl.tiers.candidate_format import is_partial_gloss

TWO_HANDED_MARKER_PATTERN = re.compile(r"(?<![^\W_])2[-/]?h(?![^\W_])", re.IGNORECASE)
LEADING_WORD_PATTERN = re.compile(r"\w+")
MIN_TYPO_LENGTH = 6  # Shorter words that differ in one letter are mostly different words.
MIN_FREQUENCY_RATIO = 2
MAX_TYPO_COUNT = 2

Finding = tuple[DriftKind, str]
"""A kind of drift, and the text that was probably meant, which may be empty."""


def find_gloss_drift(recordings: Sequence[Recording]) -> Iterator[tuple[Recording, Annotation, DriftKind, str]]:
    """Yield each span of `recordings` whose text has drifted, with the kind of drift and the probable intended text."""
    counts = Counter(get_training_gloss(span) for recording in recordings for span in recording.annotations)
    del counts[""]
    findings = find_drifted_glosses(counts, learn_gloss_types(counts, get_configured_prefixes(recordings)))
    for recording in recordings:
        has_other_hand_tier = recording.other_hand_annotations or (recording.hand and recording.empty_tier_names)
        other_hand_index = IntervalIndex(
            [span for span in recording.other_hand_annotations if span.value.strip() and not span.skip_reason]
        )
        for span in recording.annotations:
            gloss = get_training_gloss(span)
            if gloss in findings:
                yield recording, span, *findings[gloss]
            elif is_partial_gloss(normalize_gloss(span.value)):
                yield recording, span, DriftKind.PREFIX, ""
            has_marker = has_other_hand_tier and TWO_HANDED_MARKER_PATTERN.search(gloss)
            if has_marker and not span.skip_reason and not list(other_hand_index.find_overlapping(span)):
                yield recording, span, DriftKind.OTHER_HAND, ""


def find_drifted_glosses(counts: Mapping[str, int], gloss_types: GlossTypes) -> dict[str, Finding]:
    """Return a finding for each gloss that looks mistyped, given the token `counts` and the corpus's `gloss_types`."""
    findings: dict[str, Finding] = {gloss: (DriftKind.SPELLING, expected) for gloss, expected in _find_typos(counts)}
    for expected, *variants in find_spelling_variants(counts):
        findings.update(dict.fromkeys(variants, (DriftKind.SPELLING, expected)))
    colon_glosses = filter(COLON_PREFIX_PATTERN.match, counts)
    type_counts = Counter(filter(None, map(gloss_types.get_type, colon_glosses)))
    for gloss in counts:
        expected_gloss = _correct_prefix(gloss, type_counts)
        if expected_gloss is not None:
            findings[gloss] = (DriftKind.PREFIX, expected_gloss)
        elif gloss in gloss_types.prefixes or (gloss_types.get_type(gloss) and gloss.count("(") != gloss.count(")")):
            findings[gloss] = (DriftKind.PREFIX, "")
    return findings


def _find_typos(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Yield each rare gloss with a more frequent one that differs by one inserted, changed or transposed letter."""
    # Two strings within one edit share a string with at most one deletion, so no pairwise comparison is needed.
    glosses_by_key = defaultdict(list)
    for gloss in counts:
        if counts[gloss] >= MIN_FREQUENCY_RATIO:
            for key in _list_deletions(gloss):
                glosses_by_key[key].append(gloss)
    for gloss, count in counts.items():
        if count > MAX_TYPO_COUNT:
            continue
        matches = [
            other
            for key in _list_deletions(gloss)
            for other in glosses_by_key.get(key, ())
            if counts[other] >= MIN_FREQUENCY_RATIO * count and _is_typo(gloss, other)
        ]
        if matches:
            yield gloss, max(matches, key=lambda other: (counts[other], other))


def _list_deletions(text: str) -> list[str]:
    return [text[:index] + text[index + 1 :] for index in range(len(text) + 1)]


def _is_typo(gloss: str, expected: str) -> bool:
    """Return whether one long word differs by one edit. Digits and short codes mark variants, as in PT:PRO1."""
    words = re.split(r"([\W\d_]+)", gloss)
    expected_words = re.split(r"([\W\d_]+)", expected)
    if len(words) != len(expected_words):
        return False
    pairs = [pair for pair in zip(words, expected_words, strict=True) if pair[0] != pair[1]]
    if len(pairs) != 1:
        return False
    word, expected_word = pairs[0]
    if not (word + expected_word).isalpha() or len(expected_word) < MIN_TYPO_LENGTH:
        return False
    return len(word) != len(expected_word) or _count_differences(word, expected_word) == 1 or _is_anagram(*pairs[0])


def _count_differences(first: str, second: str) -> int:
    return sum(left != right for left, right in zip(first, second, strict=True))


def _is_anagram(first: str, second: str) -> bool:
    return sorted(first.casefold()) == sorted(second.casefold())


def _correct_prefix(gloss: str, type_counts: Counter[str]) -> str | None:
    """Return `gloss` with its prefix corrected, "" if that is malformed beyond repair, or None if it is well formed.

    `type_counts` has the number of distinct glosses of each type whose prefix ends in a colon.
    """
    match = LEADING_WORD_PATTERN.match(gloss)
    if not match or not type_counts:
        return None
    head = match[0]
    remainder = gloss[match.end() :]
    if colon_prefix := COLON_PREFIX_PATTERN.match(gloss):
        if colon_prefix.end() == len(gloss) or gloss[colon_prefix.end()] == ":":
            return ""
        for name, count in type_counts.most_common():
            # DSL and DSM are both types, so only a head that is no type at all may differ by a letter.
            is_near = head not in type_counts and len(name) != len(head) > 1
            is_near = is_near and (head in _list_deletions(name) or name in _list_deletions(head))
            if count >= MIN_FREQUENCY_RATIO * type_counts[head] and (_is_anagram(head, name) or is_near):
                return name + remainder
        return None
    if head not in type_counts:
        return None
    if remainder.startswith("("):
        return ""
    # A single letter may start a lexical or fingerspelled gloss, such as G-R.
    separator = re.match(r"\s*[:;.\-_ ]\s*(?=\w)", remainder)
    return f"{head}:{remainder[separator.end() :]}" if separator and len(head) > 1 else None
