"""Removing the generated tiers from a document, with the time slots, types and header properties that they added."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence

from elan_isl.eaf.copies import COPY_PROPERTY, SOURCE_PROPERTY, read_source_record
from elan_isl.eaf.document import Document
from elan_isl.eaf.editing import SYMBOLIC_ASSOCIATION, find_property, remove_element
from elan_isl.eaf.elements import (
    Annotation,
    Element,
    find_by_attribute,
    get_annotation_id,
    get_linguistic_type,
    get_tier_name,
    iter_annotations,
    normalize_text,
)
from elan_isl.eaf.header_records import GENERATED_TYPE_PATTERN, LabelTierKind, SuggestionTierKind
from elan_isl.eaf.pfsx import build_view_settings
from elan_isl.eaf.revision import Revision, collect_referenced_ids, collect_time_slot_ids
from elan_isl.eaf.save_marker import update_save_marker
from elan_isl.errors import EafError
from elan_isl.results import CleanedFile
from elan_isl.spans import format_time
from elan_isl.tiers.accepted_glosses import refresh_accepted_record
from elan_isl.tiers.candidate_format import is_candidate_list
from elan_isl.tiers.choices import apply_choices
from elan_isl.tiers.gloss_tiers import SIMILAR_NAME_PATTERN, find_user_tiers, quote_names, quote_tier_names
from elan_isl.tiers.label_tiers import find_label_tiers
from elan_isl.tiers.plugin_tiers import find_plugin_runs, find_plugin_tiers
from elan_isl.tiers.suggestion_tiers import SuggestionCell, SuggestionTiers, find_suggestion_tiers

logger = logging.getLogger(__name__)

MAX_LISTED_EDITS = 10
SEARCH_RESULT_PATTERN = re.compile(r"\d+: -?\d\.\d\d")
"""The rank and the similarity that the plugin's search writes, such as "3: 0.82"."""
SPELLING_PATTERN = re.compile(r"([a-z]\.)+( ([a-z]\.)+)*")
"""The letters that the plugin reads, such as "d.a.n.", or several such values that ELAN merged."""
PLUGIN_TIER_KINDS = (
    SuggestionTierKind.SUGGESTED,
    SuggestionTierKind.CANDIDATES,
    LabelTierKind.SPELLED,
    LabelTierKind.WORDLIST,
)

UserEdit = tuple[Element, Annotation]
"""A generated tier, and an annotation on it that may hold the user's text."""


def remove_generated_tiers(revision: Revision) -> tuple[CleanedFile, bytes | None]:
    """Remove the generated tiers from `revision`. Accepted glosses remain.

    Returns:
        The report, and the ELAN view settings that annotate writes for these tiers, or None if it wrote no tier.

    Raises:
        EafError: A generated tier may hold the user's text, or one of the user's tiers or links depends on it.
    """
    document = revision.document
    tier_pairs = find_suggestion_tiers(document)
    label_tiers = {labels.tier: labels for labels in find_label_tiers(document) if labels.tier is not None}
    generated_tiers = [
        *(tier for tier_pair in tier_pairs for tier in tier_pair.tiers),
        *(tier for kind in PLUGIN_TIER_KINDS for tier in find_plugin_tiers(document, kind).values()),
        *_find_search_tiers(document),
        *label_tiers,
    ]
    _check_no_dependents(document, generated_tiers)
    user_edits = [
        *(edit for tier_pair in tier_pairs for edit in _find_suggestion_edits(tier_pair)),
        *_find_plugin_edits(document),
        *((tier, cell) for tier, labels in label_tiers.items() for cell in labels.find_user_edits()),
    ]
    if user_edits:
        raise _build_user_edits_error(user_edits)
    view_settings = build_view_settings({pair.source: pair.tiers for pair in tier_pairs}) if tier_pairs else None
    logger.debug("%s: removing the tiers %s", document.path, quote_tier_names(generated_tiers))
    guess_count = _prune_accepted_record(revision)
    _remove_tiers(revision, generated_tiers)
    _remove_records_and_sections(revision)
    return CleanedFile(document.path, tuple(map(get_tier_name, generated_tiers)), guess_count), view_settings


def _find_search_tiers(document: Document) -> list[Element]:
    return [
        tier
        for tier in document.tiers
        if SIMILAR_NAME_PATTERN.fullmatch(get_tier_name(tier)) and not tier.get("PARENT_REF")
    ]


def _check_no_dependents(document: Document, generated_tiers: list[Element]) -> None:
    names = set(map(get_tier_name, generated_tiers))
    dependent_tiers = [
        tier for tier in document.tiers if tier not in generated_tiers and tier.get("PARENT_REF") in names
    ]
    if dependent_tiers:
        raise EafError(
            f"was not cleaned, because your tier {quote_tier_names(dependent_tiers)} depends on a generated tier.\n"
            "  In ELAN, give it another parent, or delete it."
        )
    cell_ids = {get_annotation_id(cell) for tier in generated_tiers for cell in iter_annotations(tier)}
    if cell_ids & collect_referenced_ids(document.root):
        raise EafError(
            f"was not cleaned, because it has links to annotations on {quote_names(sorted(names))}.\n"
            "  Delete those links in ELAN."
        )


def _build_user_edits_error(user_edits: Sequence[UserEdit]) -> EafError:
    lines = ["was not cleaned, because this may be your text, and it is not among the glosses:"]
    for tier, cell in user_edits[:MAX_LISTED_EDITS]:
        lines.append(f'{format_time(cell.start_ms)} "{normalize_text(cell.value)}" on "{get_tier_name(tier)}"')
    if len(user_edits) > MAX_LISTED_EDITS:
        lines.append(f"and {len(user_edits) - MAX_LISTED_EDITS} more")
    lines.append(
        "Run elan-isl accept first. In ELAN, type what it skips as the gloss, or clear it, or delete the tier."
    )
    return EafError("\n  ".join(lines))


def _find_suggestion_edits(tier_pair: SuggestionTiers) -> Iterator[UserEdit]:
    document = tier_pair.document
    removable_ids = set()
    for cell, chosen_cell in zip(tier_pair.cells, apply_choices(tier_pair), strict=True):
        span_id = cell.span.id
        if _is_removable(document, tier_pair.source, cell):
            removable_ids.add(cell.suggestion.id)
        if _is_removable(document, tier_pair.source, chosen_cell):
            removable_ids.add(tier_pair.choice.get_cell_id(span_id))
        if span_id in tier_pair.candidates.cells_by_span_id and not tier_pair.has_typed_candidates(span_id):
            removable_ids.add(tier_pair.candidates.get_cell_id(span_id))
    for tier in tier_pair.tiers:
        yield from _find_user_edits(document, tier, lambda cell: cell.id in removable_ids)


def _find_plugin_edits(document: Document) -> Iterator[UserEdit]:
    for run in find_plugin_runs(document):
        edits_by_id = {cell.id: cell for cell in run.suggestions if run.classify_suggestion(cell)[0].may_be_user_text}
        if not edits_by_id:
            continue
        for source in run.find_source_tiers():
            for cell in run.build_cells(document.get_annotations(source)):
                if _is_removable(document, source, cell):
                    edits_by_id.pop(cell.suggestion.id, None)
        yield from ((run.tier, edit) for edit in edits_by_id.values())
    for kind in (SuggestionTierKind.CANDIDATES, LabelTierKind.WORDLIST):
        for tier in find_plugin_tiers(document, kind).values():
            yield from _find_user_edits(document, tier, lambda cell: is_candidate_list(cell.value))
    for tier in find_plugin_tiers(document, LabelTierKind.SPELLED).values():
        yield from _find_user_edits(document, tier, lambda cell: _is_removable_spelling(document, cell))
    for tier in _find_search_tiers(document):
        yield from _find_user_edits(document, tier, lambda cell: bool(SEARCH_RESULT_PATTERN.fullmatch(cell.value)))


def _find_user_edits(document: Document, tier: Element, is_removable: Callable[[Annotation], bool]) -> list[UserEdit]:
    cells = document.get_annotations(tier)
    return [(tier, cell) for cell in cells if normalize_text(cell.value) and not is_removable(cell)]


def _is_removable_spelling(document: Document, cell: Annotation) -> bool:
    """Return whether `cell` has the form of the plugin's output, or repeats the user's annotation at its times."""
    text = normalize_text(cell.value)
    spans = (span for tier in find_user_tiers(document) for span in document.get_annotations(tier))
    return bool(SPELLING_PATTERN.fullmatch(text)) or any(
        span.times == cell.times and span.has_value(text) for span in spans
    )


def _is_removable(document: Document, source: Element, cell: SuggestionCell) -> bool:
    """Return whether the suggestion in `cell` is generated, equals the gloss, or was accepted as the gloss earlier."""
    suggestion = cell.suggestion
    accepted_row = document.accepted_record.tiers.get(get_tier_name(source), {}).get(cell.span.id)
    return (
        not cell.state.may_be_user_text
        or cell.span.has_value(normalize_text(suggestion.value), suggestion.entry_id)
        or (accepted_row is not None and suggestion.has_value(accepted_row.text, accepted_row.entry_id))
    )


def _prune_accepted_record(revision: Revision) -> int:
    """Delete the rows of reviewed glosses, and return the number of guesses, whose rows keep them out of training."""
    document = revision.document
    record = refresh_accepted_record(document)
    recorded_tiers = (tier for tier in document.tiers if record.tiers.get(get_tier_name(tier)))
    guess_ids = {span.id for tier in recorded_tiers for span in document.get_annotations(tier) if span.is_guess}
    record.tiers = {
        tier_name: {span_id: row for span_id, row in rows.items() if span_id in guess_ids}
        for tier_name, rows in record.tiers.items()
    }
    record.write_property(revision.root)
    return sum(map(len, record.tiers.values()))


def _remove_tiers(revision: Revision, tiers: list[Element]) -> None:
    """Remove `tiers`, and the time slots and generated linguistic types that no remaining tier uses."""
    root = revision.root
    revision.removed_tiers.update(map(get_tier_name, tiers))
    # Working tiers are found by index, so all are looked up before any is removed.
    for tier in list(map(revision.get_working_tier, tiers)):
        remove_element(tier)
    remaining_tiers = root.findall("TIER")
    unused_slot_ids = collect_time_slot_ids(tiers) - collect_time_slot_ids(remaining_tiers)
    for slot in list(root.iter("TIME_SLOT")):
        if slot.get("TIME_SLOT_ID") in unused_slot_ids:
            remove_element(slot)
    used_type_ids = set(map(get_linguistic_type, remaining_tiers))
    for linguistic_type in root.findall("LINGUISTIC_TYPE"):
        type_id = linguistic_type.get("LINGUISTIC_TYPE_ID", "")
        if GENERATED_TYPE_PATTERN.fullmatch(type_id) and type_id not in used_type_ids:
            remove_element(linguistic_type)


def _remove_records_and_sections(revision: Revision) -> None:
    """Remove the header records of the generated tiers, and the unused sections that were added for those tiers."""
    root = revision.root
    suggestion_record = revision.document.suggestion_record
    label_records = revision.document.label_records.values()
    added_tags = set(suggestion_record.added_sections).union(*(record.added_sections for record in label_records))
    property_names = [suggestion_record.name, *(record.name for record in label_records), COPY_PROPERTY]
    if not read_source_record(root.find("HEADER")).has_settings:  # Otherwise the copy would lose its settings.
        property_names.append(SOURCE_PROPERTY)
    unused_elements = [find_property(root, name) for name in property_names]
    is_constraint_used = find_by_attribute(root, "LINGUISTIC_TYPE", "CONSTRAINTS", SYMBOLIC_ASSOCIATION) is not None
    if "CONSTRAINT" in added_tags and not is_constraint_used:
        unused_elements.append(find_by_attribute(root, "CONSTRAINT", "STEREOTYPE", SYMBOLIC_ASSOCIATION))
    for element in unused_elements:
        if element is not None:
            remove_element(element)
    update_save_marker(root, revision.document.is_unsaved)
    header = root.find("HEADER")
    if "HEADER" in added_tags and header is not None and not len(header) and not header.attrib:
        remove_element(header)
