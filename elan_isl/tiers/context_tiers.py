"""Selecting the translation and mouthing tiers whose words are evidence for the glosses of a tier."""

import logging
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, Element, get_linguistic_type, get_tier_name
from elan_isl.spans import IntervalIndex
from elan_isl.tiers.gloss_tiers import are_hand_pair, find_user_tiers, get_participant, infer_participant
from elan_isl.tiers.tier_names import SIGNER_NUMBER_PATTERN, is_mouthing_name, normalize_name
from elan_isl.tiers.words import split_words

logger = logging.getLogger(__name__)

# These match the start of a word of a tier's name or type, in lower case and without accents.
TRANSLATION_PATTERN = re.compile(
    r"\b(\w*transl|trad\b|tradu|\w*ue?bersetz|overs(a|ae|æ|e)tt|vertal|kaannos|t[lł]umacz|preklad|перевод"
    r"|aistri|subtit|english\b|deutsch\b|ft\b)"
)
# A literal translation or a translated gloss is written from the glosses.
EXCLUDED_NAME_PATTERN = re.compile(
    r"\b(lit\b|littransl|literal|translit|\w*glos|lexem|gebarde|comment|komment|notes?\b)"
)
MIN_DERIVED_FRACTION = 0.9
MIN_EVIDENCE_COUNT = 3
MAX_ALIGNMENT_ERROR_MS = 40
DERIVED_MESSAGE = '%s: tier "%s" is not used as context, because it repeats or renames the glosses.'


def find_context_tiers(
    document: Document, gloss_tier: Element, is_requested: Callable[[str], bool] | None = None
) -> list[Element]:
    """Return the tiers of `document` that translate, or give the mouthings of, the signer of `gloss_tier`.

    `is_requested` selects tiers by name, instead of the detection. A tier that is derived from the glosses is never
    returned, since it would leak them.
    """
    user_tiers = find_user_tiers(document)
    hand_tiers = [gloss_tier, *(tier for tier in user_tiers if are_hand_pair(tier, gloss_tier))]
    if is_requested:
        selected_tiers = [tier for tier in user_tiers if is_requested(get_tier_name(tier))]
    else:
        selected_tiers = [tier for tier in user_tiers if _has_context_name(document, tier, hand_tiers)]
    # A requested tier may name its translator as the participant. Unlike a signer, a translator has no other tier.
    signer_tiers = [
        tier for tier in user_tiers if not is_requested or tier not in selected_tiers or _has_excluded_name(tier)
    ]
    signers = {get_participant(tier).casefold() for tier in [gloss_tier, *signer_tiers]} - {""}

    tiers = []
    for tier in selected_tiers:
        if not _has_same_signer(document, tier, gloss_tier, signers):
            continue
        annotations = [annotation for annotation in document.get_annotations(tier) if split_words(annotation.value)]
        if tier in hand_tiers or _is_derived_from_hands(document, annotations, gloss_tier, hand_tiers):
            level = logging.WARNING if is_requested else logging.DEBUG
            logger.log(level, DERIVED_MESSAGE, document.path, get_tier_name(tier))
        elif annotations:
            tiers.append(tier)
    return tiers


def _has_context_name(document: Document, tier: Element, hand_tiers: Sequence[Element]) -> bool:
    if _has_excluded_name(tier):
        return False
    if is_mouthing_name(get_tier_name(tier)):
        return True
    name = normalize_name(get_tier_name(tier))
    if not TRANSLATION_PATTERN.search(f"{name} {normalize_name(get_linguistic_type(tier))}"):
        return False
    # A descendant of a gloss tier translates single glosses.
    return not any(ancestor in hand_tiers for ancestor in _list_lineage(document, tier))


def _has_excluded_name(tier: Element) -> bool:
    return bool(EXCLUDED_NAME_PATTERN.search(normalize_name(get_tier_name(tier))))


def _list_lineage(document: Document, tier: Element) -> list[Element]:
    """Return `tier` and then its ancestors. A cycle of parent references ends the list."""
    tiers_by_name = {get_tier_name(element): element for element in document.tiers}
    lineage = [tier]
    while (parent := tiers_by_name.get(lineage[-1].get("PARENT_REF", ""))) is not None and parent not in lineage:
        lineage.append(parent)
    return lineage


def _has_same_signer(document: Document, tier: Element, gloss_tier: Element, signers: Set[str]) -> bool:
    """Compare the participants, or else the signers in the tiers' names, as in "Gloss S1" and "Translation S2"."""
    signer = _find_signer(document, tier, signers)
    gloss_signer = _find_signer(document, gloss_tier, signers)
    if signer and gloss_signer:
        return signer == gloss_signer
    numbers = _parse_signer_numbers(tier)
    gloss_numbers = _parse_signer_numbers(gloss_tier)
    return not (numbers and gloss_numbers) or bool(numbers & gloss_numbers)


def _find_signer(document: Document, tier: Element, signers: Set[str]) -> str:
    """Return the one of `signers` that `tier`, an ancestor, the other hand's tier or the name gives, or else ""."""
    participants = [*map(get_participant, _list_lineage(document, tier)), infer_participant(document, tier)]
    candidates = [participant.casefold() for participant in participants if participant]
    if not candidates:
        name = f" {normalize_name(get_tier_name(tier))} "
        named_signers = [signer for signer in signers if f" {normalize_name(signer)} " in name]
        candidates = named_signers if len(named_signers) == 1 else []
    return next((candidate for candidate in candidates if candidate in signers), "")


def _parse_signer_numbers(tier: Element) -> set[str]:
    """Return the signer ids in the name of `tier`, so that "S1", "Signer 1" and "P01" all give "1"."""
    matches = SIGNER_NUMBER_PATTERN.findall(normalize_name(get_tier_name(tier)))
    return {number or letter for number, letter in matches}


def _split_stems(text: str) -> set[str]:
    """Return the words of `text` without variant numbers, as in "HOUSE1"."""
    return {word.strip(string.digits) or word for word in split_words(text)}


def _is_aligned(annotation: Annotation, span: Annotation) -> bool:
    offsets_ms = (annotation.start_ms - span.start_ms, annotation.end_ms - span.end_ms)
    return max(map(abs, offsets_ms)) <= MAX_ALIGNMENT_ERROR_MS


def _is_derived_from_hands(
    document: Document, annotations: Sequence[Annotation], gloss_tier: Element, hand_tiers: Sequence[Element]
) -> bool:
    """Return whether `annotations` derive from `gloss_tier`, from the largest of `hand_tiers`, or from all of them."""
    # The few spans of a smaller tier can match the mouthings by chance, so it is not tested alone.
    sources = {(gloss_tier,), (max(hand_tiers, key=len),), tuple(hand_tiers)}
    return any(
        _is_derived(annotations, [span for tier in tiers for span in document.get_annotations(tier)])
        for tiers in sources
    )


def _is_derived(annotations: Sequence[Annotation], spans: Sequence[Annotation]) -> bool:
    """Return whether `annotations` repeat the glosses of `spans`, or rename them one by one."""
    glossed_spans = [span for span in spans if split_words(span.value) and not span.skip_reason]
    if len(glossed_spans) < MIN_EVIDENCE_COUNT:
        return False
    index = IntervalIndex(annotations)
    words = {annotation.id: _split_stems(annotation.value) for annotation in annotations}
    gloss_words: dict[str, set[str]] = defaultdict(set)
    repeated_count = 0
    covered_count = 0
    texts_by_gloss = defaultdict(list)
    for span in glossed_spans:
        overlapping = list(index.find_overlapping(span))
        span_words = _split_stems(span.value)
        covered_count += bool(overlapping)
        repeated_count += any(span_words & words[annotation.id] for annotation in overlapping)
        for annotation in overlapping:
            gloss_words[annotation.id] |= span_words
            if _is_aligned(annotation, span):
                texts_by_gloss[span.value].append(annotation.value)

    # A translation has words that no gloss has, and mouthings accompany only some signs.
    word_count = sum(len(words[annotation_id]) for annotation_id in gloss_words)
    gloss_word_count = sum(len(words[annotation_id] & found) for annotation_id, found in gloss_words.items())
    repeats_glosses = (
        repeated_count >= max(MIN_EVIDENCE_COUNT, MIN_DERIVED_FRACTION * covered_count)
        and gloss_word_count >= MIN_DERIVED_FRACTION * word_count
    )
    aligned_count = sum(map(len, texts_by_gloss.values()))
    consistent_count = sum(max(Counter(texts).values()) for texts in texts_by_gloss.values())
    renames_glosses = min(aligned_count, consistent_count) >= MIN_DERIVED_FRACTION * len(glossed_spans)
    # Text that also covers the spans with no gloss yet cannot have been written from the glosses.
    empty_spans = [span for span in spans if not span.value.strip() and not span.skip_reason]
    covered_empty_count = sum(
        any(annotation.id not in gloss_words for annotation in index.find_overlapping(span)) for span in empty_spans
    )
    return (repeats_glosses or renames_glosses) and 2 * covered_empty_count <= len(empty_spans)
