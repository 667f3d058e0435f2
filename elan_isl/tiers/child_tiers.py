"""Finding, creating and writing a generated child tier. Suggestions and labels share this code."""

import logging
from collections.abc import Iterator, Set
from itertools import count
from typing import Any

from elan_isl.eaf.document import Document
from elan_isl.eaf.editing import (
    SYMBOLIC_ASSOCIATION,
    add_child,
    add_section,
    ensure_association_type,
    set_annotation_value,
)
from elan_isl.eaf.elements import (
    Element,
    find_by_attribute,
    get_annotation_id,
    get_annotation_value,
    get_tier_name,
    iter_annotations,
    normalize_text,
)
from elan_isl.eaf.header_records import GENERATED_ID_PREFIX, HeaderRecord, LabelTierKind, Row, SuggestionTierKind
from elan_isl.eaf.revision import Revision, collect_referenced_ids
from elan_isl.eaf.vocabulary import get_vocabulary_name
from elan_isl.errors import EafError
from elan_isl.tiers.gloss_tiers import get_generated_kind, has_generated_annotator

logger = logging.getLogger(__name__)

ID_ATTRIBUTES = {"ANNOTATION_ID", "TIME_SLOT_ID", "EXT_REF_ID", "LANGUAGE_CODE", "LANG_ID", "LEX_REF_ID", "REF_LINK_ID"}

ChildTierKind = SuggestionTierKind | LabelTierKind


class ChildTier:
    """The generated tier of one kind under a source tier, as the document has it. `tier` is None if it has none.

    Args:
        document: The document that contains `source`.
        source: The parent tier.
        kind: The kind of generated tier, which is also the suffix of its default name.
        recorded_cell_ids: The annotation ids that the header record lists for this tier.
    """

    def __init__(self, document: Document, source: Element, kind: ChildTierKind, recorded_cell_ids: Set[str]) -> None:
        self.document = document
        self.source = source
        self.kind = kind
        self.tier = self._find_tier(recorded_cell_ids)
        self.cells_by_span_id = {} if self.tier is None else _index_cells(self.tier)

    def get_cell_id(self, span_id: str) -> str:
        """Return the annotation id of the cell under the span `span_id`, or "" if there is no cell."""
        cell = self.cells_by_span_id.get(span_id)
        return "" if cell is None else get_annotation_id(cell)

    def get_cell_text(self, span_id: str) -> str:
        """Return the normalized text of the cell under the span `span_id`, or "" if there is no cell."""
        cell = self.cells_by_span_id.get(span_id)
        return "" if cell is None else normalize_text(get_annotation_value(cell))

    def has_generated_cells(self) -> bool:
        """Return whether any cell has an annotation id that elan-isl assigned."""
        cells = () if self.tier is None else iter_annotations(self.tier)
        return any(get_annotation_id(cell).startswith(GENERATED_ID_PREFIX) for cell in cells)

    def _find_tier(self, recorded_cell_ids: Set[str]) -> Element | None:
        """Match by cell ids first, because the user may have renamed the tier or copied it for their own use."""
        children = find_child_tiers(self.document, self.source)
        for tier in children:
            if any(get_annotation_id(cell) in recorded_cell_ids for cell in tier.iter("REF_ANNOTATION")):
                return tier
        for tier in children:
            has_default_suffix = get_tier_name(tier).endswith(f"-{self.kind}")
            if has_default_suffix and get_generated_kind(tier) == self.kind and has_generated_annotator(tier):
                return tier
        return None


class ChildTierWriter(Revision):
    """A revision of `document` that writes generated child tiers, with `made_by` as their ANNOTATOR.

    Cells are added or updated but never removed, so no annotation that refers to a cell loses its parent.
    """

    def __init__(self, document: Document, made_by: str) -> None:
        super().__init__(document)
        self._made_by = made_by
        self._referenced_ids = collect_referenced_ids(document.root) - {""}
        self._unused_ids = generate_annotation_ids(document)
        self._cells_by_tier: dict[Element, dict[str, Element]] = {}
        self._records_by_name: dict[str, HeaderRecord[Any]] = {}

    def get_source_tier(self, name: str) -> Element:
        """Return the tier of the original document whose name is exactly `name`."""
        return next(tier for tier in self.document.tiers if get_tier_name(tier) == name)

    def has_tier(self, name: str) -> bool:
        """Return whether the working copy has a tier whose name is exactly `name`."""
        return find_by_attribute(self.root, "TIER", "TIER_ID", name) is not None

    def is_referenced(self, cell_id: str) -> bool:
        """Return whether a note or a link refers to the cell `cell_id`, whose value must then stay as it is."""
        return cell_id in self._referenced_ids

    def open_tier(self, child: ChildTier) -> Element:
        """Return the working copy of the tier of `child`, ready for `write_cell`. Create the tier if it is missing."""
        source = child.source
        holds_glosses = child.kind is SuggestionTierKind.SUGGESTED
        vocabulary_name = get_vocabulary_name(source) if holds_glosses and self.document.get_vocabulary(source) else ""
        tier = self._add_tier(source, child.kind) if child.tier is None else self.get_working_tier(child.tier)
        has_suggestion_type = get_generated_kind(tier) in list(SuggestionTierKind)
        lacks_vocabulary = vocabulary_name and get_vocabulary_name(tier) != vocabulary_name
        if child.tier is None or (has_suggestion_type and lacks_vocabulary):
            tier.set("LINGUISTIC_TYPE_REF", ensure_association_type(self.root, f"isl-{child.kind}", vocabulary_name))
        if holds_glosses and (language := source.get("LANG_REF")):
            # ELAN may not apply the vocabulary to a tier that has no language.
            tier.set("LANG_REF", language)
        # An ANNOTATOR that the user entered is not replaced.
        if has_generated_annotator(tier) or not tier.get("ANNOTATOR"):
            tier.set("ANNOTATOR", self._made_by)
        self.filled_tiers.add(get_tier_name(tier))
        self._cells_by_tier[tier] = _index_cells(tier)
        logger.debug('%s: writing the %s tier "%s"', self.document.path, child.kind, get_tier_name(tier))
        return tier

    def write_cell(self, tier: Element, span_id: str, text: str, entry_id: str = "") -> str:
        """Set the cell under a span, adding the cell if it is missing, and return its annotation id.

        Args:
            tier: A tier that `open_tier` returned.
            span_id: The id of the parent annotation.
            text: The new value.
            entry_id: The controlled vocabulary entry to link the value to, or "" for no link.
        """
        cell = self._cells_by_tier[tier].get(span_id)
        if cell is None:
            wrapper = add_child(tier, "ANNOTATION")
            cell = add_child(wrapper, "REF_ANNOTATION", ANNOTATION_ID=next(self._unused_ids), ANNOTATION_REF=span_id)
        set_annotation_value(cell, text, entry_id)
        return get_annotation_id(cell)

    def write_rows(self, stored_record: HeaderRecord[Row], source_name: str, rows: dict[str, Row]) -> None:
        """Set the `rows` of the tier `source_name` in the working copy of `stored_record`."""
        name = stored_record.name
        if name not in self._records_by_name:
            added_sections = sorted({*stored_record.added_sections, *_find_missing_sections(self.document.root)})
            self._records_by_name[name] = HeaderRecord(name, dict(stored_record.tiers), added_sections)
        record = self._records_by_name[name]
        record.tiers[source_name] = rows
        record.write_property(self.root)

    def _add_tier(self, source: Element, kind: ChildTierKind) -> Element:
        name = f"{get_tier_name(source)}-{kind}"
        if self.has_tier(name):
            raise EafError(f'already has a tier "{name}" that elan-isl did not make.\n  Rename that tier in ELAN.')
        tier = add_section(self.root, "TIER", PARENT_REF=get_tier_name(source), TIER_ID=name)
        if participant := source.get("PARTICIPANT"):
            tier.set("PARTICIPANT", participant)
        return tier


def find_child_tiers(document: Document, parent: Element) -> list[Element]:
    """Return the tiers of `document` that depend directly on `parent`."""
    return [tier for tier in document.tiers if tier.get("PARENT_REF") == get_tier_name(parent)]


def find_parent_tiers(document: Document) -> list[Element]:
    """Return the tiers of `document` that have a child tier."""
    parent_names = {tier.get("PARENT_REF") for tier in document.tiers}
    return [tier for tier in document.tiers if get_tier_name(tier) in parent_names]


def collect_xml_ids(root: Element) -> set[str]:
    """Return the values of all id attributes under `root`, which share one namespace in XML."""
    return {value for element in root.iter("*") for name, value in element.items() if name in ID_ATTRIBUTES}


def generate_annotation_ids(document: Document) -> Iterator[str]:
    """Return an endless iterator of annotation ids that neither `document` nor its header records use.

    ELAN and pympi number annotations a1, a2 and so on. A different prefix avoids collisions without changing their
    counter. Recorded ids are excluded so that a new annotation does not inherit the row of a deleted one.
    """
    used_ids = collect_xml_ids(document.root)
    used_ids.update(document.suggestion_record.span_ids)
    for rows in document.suggestion_record.tiers.values():
        used_ids.update(cell_id for row in rows.values() for cell_id in (row.cell_id, row.candidates_id, row.choice_id))
    for record in document.label_records.values():
        used_ids.update(record.span_ids)
        used_ids.update(row.cell_id for rows in record.tiers.values() for row in rows.values())
    used_ids.update(document.segment_record.span_ids)
    return generate_unused_ids(GENERATED_ID_PREFIX, used_ids)


def generate_unused_ids(prefix: str, used_ids: Set[str]) -> Iterator[str]:
    """Yield `prefix` followed by 1, 2 and so on, skipping `used_ids`."""
    for number in count(1):
        if f"{prefix}{number}" not in used_ids:
            yield f"{prefix}{number}"


def _index_cells(tier: Element) -> dict[str, Element]:
    return {cell.get("ANNOTATION_REF", ""): cell for cell in iter_annotations(tier)}


def _find_missing_sections(root: Element) -> list[str]:
    """Return the tags of the sections that a child tier and its header record need, and that `root` lacks."""
    missing_tags = []
    if root.find("HEADER") is None:
        missing_tags.append("HEADER")
    if find_by_attribute(root, "CONSTRAINT", "STEREOTYPE", SYMBOLIC_ASSOCIATION) is None:
        missing_tags.append("CONSTRAINT")
    return missing_tags
