"""Classifying the tiers of a document: which hold the user's glosses, and which elan-isl generated."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import combinations

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import (
    Element,
    get_annotation_value,
    get_linguistic_type,
    get_tier_name,
    iter_annotations,
    normalize_text,
)
from elan_isl.eaf.header_records import ANNOTATOR_PREFIX, GENERATED_TYPE_PATTERN, LabelTierKind, SuggestionTierKind
from elan_isl.errors import EafError
from elan_isl.options import HANDS_BY_ROLE, HANDS_BY_SIDE, Articulator
from elan_isl.tiers.tier_names import is_mouthing_name, parse_tier_name

logger = logging.getLogger(__name__)

# ELAN appends a number to a repeated tier name, and "-cp" to the name of a copy.
# The choice tier is known only by its type and annotator, since "Lexical-choice" is a plausible name for a user's tier.
SUGGESTION_NAME_PATTERN = re.compile(rf".*-({SuggestionTierKind.SUGGESTED}|{SuggestionTierKind.CANDIDATES})(-\d+|-cp)*")
LABEL_NAME_PATTERN = re.compile(rf"(.*)-({'|'.join(LabelTierKind)})(-\d+|-cp)*")
SIMILAR_TIER = "ISL-similar"
SIMILAR_NAME_PATTERN = re.compile(rf"{SIMILAR_TIER}(-\d+)?")
GLOSS_NAME_PATTERNS = [
    re.compile(r"lexical gloss$", re.IGNORECASE),
    re.compile(r"lexical$|.*(glos|lexem)", re.IGNORECASE),
    re.compile(r"signs?\b", re.IGNORECASE),
]
"""The names of gloss tiers, from the most specific to the least."""
BOTH_HANDS_NAME_PATTERN = re.compile(r".*\b(both|two.hand|2h\b)", re.IGNORECASE)
ID_GLOSS_NAME_PATTERN = re.compile(r".*id[\W_]?glos", re.IGNORECASE)
NEUTRAL_WORD_PATTERN = re.compile(r"\w{0,3}sl|ls\w{1,2}|dgs|ngt|vgt|lis|auslan|libras|signs?|signer|\w|\w*\d")
"""A word that names a sign language or a signer. Any other word in a hand tier's name may mean a feature."""
ELAN_DEFAULT_TIER = "default"
"""The empty tier that ELAN adds to every new file."""
MAX_MEAN_WORDS_PER_GLOSS = 1.5
MIN_GLOSSES_PER_PROPOSAL = 0.5
"""With this many glosses for each span that `segment` proposed on another tier, a file counts as glossed."""
TIERS_REMEDY = 'Pass `tiers` with each tier that has signs, or list them under "tiers" in elan-isl.toml.'


class NoSpansError(EafError):
    """A file has no gloss tier with spans. It may have other tiers, such as translations."""


def get_generated_kind(tier: Element) -> str:
    """Return the kind that the linguistic type of `tier` names, such as "suggested", or "" for a user's type."""
    match = GENERATED_TYPE_PATTERN.fullmatch(get_linguistic_type(tier))
    return match[1] if match else ""


def has_generated_annotator(tier: Element) -> bool:
    """Return whether the ANNOTATOR of `tier` is elan-isl."""
    return tier.get("ANNOTATOR", "").startswith(ANNOTATOR_PREFIX)


def may_be_generated(tier: Element) -> bool:
    """Return whether the type, the annotator or the name of `tier` is that of a generated tier.

    Any one of them is sufficient, because training on generated text would be an undetected error.
    """
    name = normalize_text(get_tier_name(tier))
    # A label suffix alone is not sufficient: "Finger-spelled" is a user's tier.
    label_match = LABEL_NAME_PATTERN.fullmatch(name)
    has_label_name = label_match and label_match[1] in ("ISL", normalize_text(tier.get("PARENT_REF", "")))
    return bool(
        get_generated_kind(tier)
        or has_generated_annotator(tier)
        or SUGGESTION_NAME_PATTERN.fullmatch(name)
        or has_label_name
        or SIMILAR_NAME_PATTERN.fullmatch(name)
    )


def find_user_tiers(document: Document) -> list[Element]:
    """Return the tiers of `document` that elan-isl did not generate."""
    return [tier for tier in document.tiers if not may_be_generated(tier)]


def find_named_tiers(document: Document, names: Sequence[str], optional: Iterable[str] = ()) -> list[Element]:
    """Return the tiers of `document` with these `names`. A name in `optional` may be missing if another is found.

    Raises:
        EafError: A required tier is missing, or a named tier is generated.
    """
    tiers_by_name = {name: document.find_tier(name) for name in names}
    tiers = list(dict.fromkeys(tier for tier in tiers_by_name.values() if tier is not None))
    missing_names = [
        name for name, tier in tiers_by_name.items() if tier is None and (name not in optional or not tiers)
    ]
    if missing_names:
        raise _build_selection_error(document, f"has no tier {quote_names(missing_names)}.")
    if generated_tiers := list(filter(may_be_generated, tiers)):
        raise _build_selection_error(
            document, f"tier {quote_tier_names(generated_tiers)} holds suggestions, which are never used as glosses."
        )
    return tiers


def find_matching_tiers(document: Document, matches_name: Callable[[str], bool]) -> list[Element]:
    """Return the user's tiers in `document` that have spans and satisfy `matches_name`, a pattern from the settings."""
    matches = [tier for tier in find_user_tiers(document) if matches_name(get_tier_name(tier)) and _has_spans(tier)]
    if tiers := exclude_child_tiers(matches):
        return _validate_tiers(document, tiers)
    has_other_glosses = any(_has_gloss_name(tier) and _has_spans(tier) for tier in find_user_tiers(document))
    raise (EafError if has_other_glosses else NoSpansError)(
        'has no tier with spans that matches "tiers" in elan-isl.toml.\n'
        f"  Its tiers: {_format_user_tiers(document)}\n"
        '  Add the name of the tier that has the signs to "tiers".'
    )


def find_gloss_tiers(document: Document) -> list[Element]:
    """Detect the gloss tiers of `document` by name: one for each signer, or one for each of a signer's hands.

    Raises:
        EafError: No tier qualifies, or the choice is ambiguous.
    """
    user_tiers = find_user_tiers(document)
    tiers = _detect_gloss_tiers(document, user_tiers)
    has_text = any(get_annotation_value(span).strip() for tier in tiers for span in iter_annotations(tier))
    if not has_text and all(get_tier_name(tier) in document.segment_record.tiers for tier in tiers):
        # `segment` adds its tier to glossed files too, where its name outranks one such as "RH" or "default".
        with suppress(EafError):
            other_tiers = _detect_gloss_tiers(document, [tier for tier in user_tiers if tier not in tiers])
            if _are_superseded(tiers, other_tiers):
                return other_tiers
    return tiers


def _are_superseded(proposed_tiers: Sequence[Element], other_tiers: Sequence[Element]) -> bool:
    """Return whether `other_tiers` already gloss the signing that `proposed_tiers` mark with empty spans."""
    gloss_tiers = [tier for tier in other_tiers if not is_mouthing_name(get_tier_name(tier))]
    return all(
        sum(_count_texts(other) for other in gloss_tiers if may_share_signer(tier, other))
        >= MIN_GLOSSES_PER_PROPOSAL * len(list(iter_annotations(tier)))
        for tier in proposed_tiers
    )


def _count_texts(tier: Element) -> int:
    return sum(bool(get_annotation_value(annotation).strip()) for annotation in iter_annotations(tier))


def _detect_gloss_tiers(document: Document, user_tiers: list[Element]) -> list[Element]:
    nonempty_tiers = list(filter(_has_spans, user_tiers))
    if not nonempty_tiers:
        raise NoSpansError(
            "has no spans.\n  Run elan-isl segment, or make an annotation for each sign in ELAN. It may be left empty."
        )
    for pattern in GLOSS_NAME_PATTERNS:
        if matches := filter_tiers_by_name(nonempty_tiers, pattern):
            logger.debug("%s: tiers %s match %r", document.path, quote_tier_names(matches), pattern.pattern)
            return _select_among_matches(document, matches, user_tiers)
    if empty_tiers := [tier for tier in user_tiers if _has_gloss_name(tier)]:
        raise _build_selection_error(document, f"tier {quote_tier_names(empty_tiers)} has no spans.", NoSpansError)
    used_tiers = [tier for tier in user_tiers if tier in nonempty_tiers or get_tier_name(tier) != ELAN_DEFAULT_TIER]
    plausible_tiers = [tier for tier in used_tiers if not _contains_sentences(tier)]
    paired_tiers = _filter_paired_tiers(filter(_has_spans, plausible_tiers), user_tiers)
    if hand_tiers := list(filter(_names_only_hand, paired_tiers)):
        # Some corpora put two-handed signs on a third tier, which the pair alone would omit.
        if both_tiers := filter_tiers_by_name(nonempty_tiers, BOTH_HANDS_NAME_PATTERN):
            raise _build_ambiguity_error([*hand_tiers, *both_tiers])
        return _select_among_matches(document, hand_tiers, user_tiers)
    if len(used_tiers) == 1 and plausible_tiers:
        logger.debug("%s: using the only tier, %s", document.path, quote_tier_names(used_tiers))
        return _validate_tiers(document, used_tiers)
    if not plausible_tiers:
        raise _build_selection_error(document, "cannot tell which tier holds the glosses.", NoSpansError)
    raise (EafError if any(map(_has_spans, plausible_tiers)) else NoSpansError)(
        "cannot tell which tier holds the glosses.\n"
        f"  Its tiers that do not hold sentences: {quote_tier_names(plausible_tiers)}\n  {TIERS_REMEDY}"
    )


def find_empty_gloss_tiers(document: Document) -> list[Element]:
    """Detect the gloss tiers of `document` among those with no spans yet. Raise EafError if the choice is ambiguous."""
    tiers = [tier for tier in find_user_tiers(document) if not tier.get("PARENT_REF") and not _has_spans(tier)]
    for pattern in GLOSS_NAME_PATTERNS:
        if matches := filter_tiers_by_name(tiers, pattern):
            return _select_among_matches(document, matches, tiers)
    return []


def filter_tiers_by_name(tiers: Iterable[Element], pattern: re.Pattern[str]) -> list[Element]:
    """Return the `tiers` whose normalized name starts with a match of `pattern`."""
    return [tier for tier in tiers if pattern.match(normalize_text(get_tier_name(tier)))]


def prefer_gloss_tiers(tiers: list[Element]) -> list[Element]:
    """Return the `tiers` with the most specific gloss name, or else all. A translation may have the same spans."""
    for pattern in GLOSS_NAME_PATTERNS:
        if gloss_tiers := filter_tiers_by_name(tiers, pattern):
            return exclude_child_tiers(gloss_tiers)
    return tiers


def exclude_child_tiers(tiers: Sequence[Element]) -> list[Element]:
    """Return the `tiers` whose parent is not among them. A child, such as a translation, describes the same signs."""
    names = set(map(get_tier_name, tiers))
    return [tier for tier in tiers if tier.get("PARENT_REF") not in names]


def get_participant(tier: Element) -> str:
    """Return the normalized PARTICIPANT of `tier`, or "" if it has none."""
    return normalize_text(tier.get("PARTICIPANT", ""))


def infer_participant(document: Document, tier: Element) -> str:
    """Return the participant of the other hand's tier of `tier`, since some corpora set it on only one of the two."""
    names = {get_participant(other) for other in document.tiers if are_hand_pair(tier, other)}
    return names.pop() if len(names) == 1 else ""


def may_share_signer(first: Element, second: Element) -> bool:
    """Return whether the tiers `first` and `second` do not name two different participants."""
    return len({get_participant(tier).casefold() for tier in (first, second)} - {""}) < 2


def infer_hand(tier: Element) -> Articulator | None:
    """Return the hand that the name of `tier` mentions, if any."""
    return parse_tier_name(get_tier_name(tier)).hand


def are_hand_pair(first: Element, second: Element) -> bool:
    """Return whether the tiers `first` and `second` are one signer's two hands, as "Gloss" and "Gloss NonDH" are."""
    first_name = parse_tier_name(get_tier_name(first))
    second_name = parse_tier_name(get_tier_name(second))
    hands = {first_name.hand, second_name.hand}
    are_opposite_hands = hands in ({*HANDS_BY_SIDE}, {*HANDS_BY_ROLE}, {None, Articulator.NON_DOMINANT})
    return are_opposite_hands and first_name.words == second_name.words and may_share_signer(first, second)


def quote_names(names: Iterable[str]) -> str:
    """Format `names` for a message, in double quotes and separated by commas."""
    return ", ".join(f'"{name}"' for name in names)


def quote_tier_names(tiers: Iterable[Element]) -> str:
    """Format the names of `tiers` for a message."""
    return quote_names(map(get_tier_name, tiers))


def _select_among_matches(document: Document, matches: list[Element], user_tiers: list[Element]) -> list[Element]:
    """Return the gloss tiers among `matches`, with their other hands from `user_tiers`, or raise EafError."""
    matches = exclude_child_tiers(matches)
    matches = [tier for tier in matches if not any(_is_auxiliary_tier(tier, other) for other in matches)]
    other_hand_tiers = _filter_paired_tiers([tier for tier in user_tiers if tier not in matches], matches)
    matches += filter(_has_spans, other_hand_tiers)
    # Of one signer's tiers, a pair of hands is preferred to any other tier, and a pair of ID glosses to another pair.
    paired_tiers = _filter_paired_tiers(matches, user_tiers)
    for preferred_tiers in (paired_tiers, filter_tiers_by_name(paired_tiers, ID_GLOSS_NAME_PATTERN)):
        matches = [
            tier
            for tier in matches
            if tier in preferred_tiers or not any(may_share_signer(tier, other) for other in preferred_tiers)
        ]
    if any(may_share_signer(*pair) and not are_hand_pair(*pair) for pair in combinations(matches, 2)):
        raise _build_ambiguity_error(matches)
    return _validate_tiers(document, matches)


def _filter_paired_tiers(tiers: Iterable[Element], other_tiers: Sequence[Element]) -> list[Element]:
    return [tier for tier in tiers if any(are_hand_pair(tier, other) for other in other_tiers)]


def _names_only_hand(tier: Element) -> bool:
    """Return whether `tier` is named like "ASL right hand", and not like "Right hand location"."""
    words = parse_tier_name(get_tier_name(tier)).words - parse_tier_name(get_participant(tier)).words
    return all(map(NEUTRAL_WORD_PATTERN.fullmatch, words))


def _validate_tiers(document: Document, tiers: Iterable[Element]) -> list[Element]:
    """Look `tiers` up by name, which raises EafError if two tiers of `document` have the same name."""
    return find_named_tiers(document, list(map(get_tier_name, tiers)))


def _is_auxiliary_tier(tier: Element, main_tier: Element) -> bool:
    """Return whether the name of `tier` extends that of `main_tier`, as "Glosa_DH_extra S1" extends "Glosa_DH S1"."""
    name = parse_tier_name(get_tier_name(tier))
    main_name = parse_tier_name(get_tier_name(main_tier))
    return bool(name.hand) and name.hand is main_name.hand and name.words > main_name.words


def _has_gloss_name(tier: Element) -> bool:
    return any(filter_tiers_by_name([tier], pattern) for pattern in GLOSS_NAME_PATTERNS)


def _has_spans(tier: Element) -> bool:
    return next(iter_annotations(tier), None) is not None


def _contains_sentences(tier: Element) -> bool:
    word_lists = (get_annotation_value(annotation).split() for annotation in iter_annotations(tier))
    word_counts = [len(words) for words in word_lists if words]
    return sum(word_counts) > MAX_MEAN_WORDS_PER_GLOSS * len(word_counts)


def _build_ambiguity_error(tiers: Iterable[Element]) -> EafError:
    return EafError(f"several tiers may hold the glosses: {quote_tier_names(tiers)}.\n  {TIERS_REMEDY}")


def _build_selection_error(document: Document, cause: str, error_type: type[EafError] = EafError) -> EafError:
    return error_type(f"{cause}\n  Its tiers: {_format_user_tiers(document)}\n  {TIERS_REMEDY}")


def _format_user_tiers(document: Document) -> str:
    return quote_tier_names(find_user_tiers(document)) or "none"
