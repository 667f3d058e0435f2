"""A working copy of a document, and the verification that it differs from the original only as declared."""

import copy
import logging
from collections.abc import Iterator, Set
from itertools import zip_longest

from lxml import etree

from elan_isl.eaf.document import Document
from elan_isl.eaf.editing import SYMBOLIC_ASSOCIATION, serialize_xml, set_annotation_value
from elan_isl.eaf.elements import (
    Element,
    get_annotation_id,
    get_annotation_value,
    get_linguistic_type,
    get_tier_name,
    iter_annotations,
    normalize_text,
)
from elan_isl.eaf.guess_backup import is_guess_backup_element
from elan_isl.eaf.header_records import ANNOTATOR_PREFIX, GENERATED_TYPE_PATTERN, rewrite_records
from elan_isl.eaf.save_marker import update_save_marker
from elan_isl.errors import EafError

logger = logging.getLogger(__name__)

CONTAINER_TAGS = ("HEADER", "TIME_ORDER")
ID_ATTRIBUTES_BY_TAG = {"TIER": "TIER_ID", "LINGUISTIC_TYPE": "LINGUISTIC_TYPE_ID", "TIME_SLOT": "TIME_SLOT_ID"}


class Revision:
    """An editable copy of `document`. Every change must be declared, or `verify_changes` raises.

    Attributes:
        document: The unmodified original.
        root: The root element of the working copy.
        filled_tiers: The names of the generated tiers whose annotations may be added or changed.
        removed_tiers: The names of the tiers that may be removed.
        has_new_suggestions: Whether a suggestion was added or changed, so that the file needs another review.
    """

    def __init__(self, document: Document) -> None:
        self.document = document
        self.root = copy.deepcopy(document.root.getroottree()).getroot()
        self.filled_tiers: set[str] = set()
        self.removed_tiers: set[str] = set()
        self.has_new_suggestions = False
        self._declared_keys: set[tuple[str, str]] = set()
        self._declared_glosses: dict[str, tuple[str, str]] = {}  # Each span id maps to its text and CVE_REF.
        self._replaced_ids: set[str] = set()
        self._spans_by_id: dict[str, Element] = {}

    def get_working_tier(self, tier: Element) -> Element:
        """Return the working copy of `tier`, which is a tier of `document`."""
        # Generated tiers are appended, so the original tiers keep their indices.
        return self.root.findall("TIER")[self.document.tiers.index(tier)]

    def declare_change(self, element: Element) -> Element:
        """Allow `element` (an annotation, time slot, tier or linguistic type) to be added or removed, and return it."""
        self._declared_keys.add(_get_element_key(element))
        return element

    def set_gloss(self, span_id: str, text: str, entry_id: str = "") -> None:
        """Set the value of the span `span_id` to `text`, linked to the vocabulary entry `entry_id`.

        The old value or `text` must be empty: `verify_changes` rejects the replacement of one gloss by another.
        """
        if not self._spans_by_id:
            self._spans_by_id = {get_annotation_id(span): span for span in iter_annotations(self.root)}
        span = self._spans_by_id[span_id]
        set_annotation_value(span, text, entry_id if self.document.supports_cve_ref else "")
        self._declared_glosses[span_id] = (text, span.get("CVE_REF", ""))

    def replace_gloss(self, span_id: str, text: str, entry_id: str = "") -> None:
        """Like `set_gloss`, but the span may have another gloss, which the user has chosen to replace."""
        self._replaced_ids.add(span_id)
        self.set_gloss(span_id, text, entry_id)

    def verify_changes(self) -> bytes:
        """Serialize the working copy, parse it again to compare it with `document`, and return its bytes.

        Every save calls this, so it first updates the header records and the save marker.

        Raises:
            EafError: The result cannot be parsed, has a new dangling reference, or has an undeclared change.
        """
        rewrite_records(self.root)
        update_save_marker(self.root, self.has_new_suggestions or self.document.is_unsaved)
        content = serialize_xml(self.root)
        try:
            revised = Document(self.document.path, content)
        except EafError as error:
            raise EafError(f"was not saved, because the result {error}") from error
        for is_satisfied in (
            self._has_only_declared_removals,
            self._has_no_new_dangling_references,
            self._has_declared_glosses,
            self._has_same_protected_content,
        ):
            if not is_satisfied(revised):
                logger.info("The revision of %s fails the check %s", self.document.path, is_satisfied.__name__)
                raise EafError(
                    "could not be saved without other changes, so it was left as it is.\n  Please report this."
                )
        return content

    def _has_only_declared_removals(self, revised: Document) -> bool:
        removable_ids = {element_id for _, element_id in self._declared_keys}
        for tier in self._find_removed_tiers():
            removable_ids.update(map(get_annotation_id, iter_annotations(tier)))
        return self.document.id_counts.keys() - revised.id_counts.keys() <= removable_ids

    def _has_no_new_dangling_references(self, revised: Document) -> bool:
        return _find_dangling_references(revised.root) <= _find_dangling_references(self.document.root)

    def _has_declared_glosses(self, revised: Document) -> bool:
        """Return whether `revised` has each gloss that was passed to `set_gloss`, and none replaced another gloss."""
        original_values = {
            get_annotation_id(span): get_annotation_value(span) for span in self._find_gloss_spans(self.document.root)
        }
        revised_spans = self._find_gloss_spans(revised.root)
        if len(revised_spans) != len(self._declared_glosses):
            return False
        for span in revised_spans:
            span_id = get_annotation_id(span)
            value = get_annotation_value(span)
            if (value, span.get("CVE_REF", "")) != self._declared_glosses[span_id]:
                return False
            if normalize_text(original_values[span_id]) and value and span_id not in self._replaced_ids:
                return False
        return True

    def _has_same_protected_content(self, revised: Document) -> bool:
        pairs = zip_longest(self._iter_protected_content(self.document), self._iter_protected_content(revised))
        return all(original_item == revised_item for original_item, revised_item in pairs)

    def _iter_protected_content(self, document: Document) -> Iterator[object]:
        """Yield, in a fixed order, comparable items for everything in `document` that must not change."""
        root = document.root
        mutable_tier_names = self.filled_tiers | self.removed_tiers
        protected_type_ids = {
            get_linguistic_type(tier) for tier in document.tiers if get_tier_name(tier) not in mutable_tier_names
        }
        removable_slot_ids = collect_time_slot_ids(self._find_removed_tiers())

        def is_mutable(element: Element) -> bool:
            if _get_element_key(element) in self._declared_keys:
                return True
            match element.tag:
                case "ANNOTATION":
                    return any(_get_element_key(span) in self._declared_keys for span in iter_annotations(element))
                case "TIER":
                    return get_tier_name(element) in mutable_tier_names
                case "LINGUISTIC_TYPE":
                    type_id = element.get("LINGUISTIC_TYPE_ID", "")
                    return bool(GENERATED_TYPE_PATTERN.fullmatch(type_id)) and type_id not in protected_type_ids
                case "CONSTRAINT":
                    return element.get("STEREOTYPE") == SYMBOLIC_ASSOCIATION
                case "CONTROLLED_VOCABULARY" | "LANGUAGE":
                    return is_guess_backup_element(element)
                case "PROPERTY":
                    return element.get("NAME", "").startswith(f"{ANNOTATOR_PREFIX}.")
                case "TIME_SLOT":
                    return element.get("TIME_SLOT_ID") in removable_slot_ids
            return False

        def iter_items(element: Element) -> Iterator[object]:
            if is_mutable(element):
                return
            if element is root or element.tag in CONTAINER_TAGS or self._may_contain_declared_change(element):
                is_gloss = get_annotation_id(element) in self._declared_glosses
                # A revision may add a container that has no attributes, so such a container is not compared.
                if element.tag not in CONTAINER_TAGS or element.attrib:
                    attributes = [
                        (name, value) for name, value in element.items() if not (is_gloss and name == "CVE_REF")
                    ]
                    yield element.tag, attributes
                for child in element:
                    if not (is_gloss and child.tag == "ANNOTATION_VALUE"):
                        yield from iter_items(child)
            else:
                yield etree.tostring(element, with_tail=False)

        for element in (*root.itersiblings(preceding=True), root, *root.itersiblings()):
            yield from iter_items(element)

    def _may_contain_declared_change(self, element: Element) -> bool:
        if self._declared_keys and element.tag == "TIER":
            return True
        return bool(self._declared_glosses) and bool(self._find_gloss_spans(element))

    def _find_gloss_spans(self, parent: Element) -> list[Element]:
        """Return the annotations in `parent` whose ids were passed to `set_gloss`."""
        return [span for span in iter_annotations(parent) if get_annotation_id(span) in self._declared_glosses]

    def _find_removed_tiers(self) -> list[Element]:
        return [tier for tier in self.document.tiers if get_tier_name(tier) in self.removed_tiers]


def collect_time_slot_ids(tiers: list[Element]) -> set[str]:
    """Return the ids of the time slots that the annotations on `tiers` refer to."""
    spans = (span for tier in tiers for span in tier.iter("ALIGNABLE_ANNOTATION"))
    return {span.get(attribute, "") for span in spans for attribute in ("TIME_SLOT_REF1", "TIME_SLOT_REF2")}


def collect_referenced_ids(parent: Element) -> set[str]:
    """Return the ids of the annotations that a reference annotation or a reference link in `parent` refers to."""
    referenced_ids = {child.get("ANNOTATION_REF", "") for child in parent.iter("REF_ANNOTATION")}
    for link in parent.iter("CROSS_REF_LINK", "GROUP_REF_LINK"):
        for attribute in ("REF1", "REF2", "REFS"):
            referenced_ids.update(link.get(attribute, "").split())
    return referenced_ids


def _get_element_key(element: Element) -> tuple[str, str]:
    tag = str(element.tag)
    return tag, element.get(ID_ATTRIBUTES_BY_TAG.get(tag, "ANNOTATION_ID"), "")


def _find_dangling_references(root: Element) -> set[tuple[str, str]]:
    """Return the kind and id of each missing element that `root` refers to.

    ELAN fails to open a file with such a reference, or drops the element that contains it.
    """
    tiers = root.findall("TIER")
    types = root.findall("LINGUISTIC_TYPE")
    stereotypes = {constraint.get("STEREOTYPE") for constraint in root.iterfind("CONSTRAINT")}
    missing_ids_by_kind: dict[str, Set[str | None]] = {
        "annotation": collect_referenced_ids(root) - set(map(get_annotation_id, iter_annotations(root))),
        "slot": collect_time_slot_ids(tiers) - {slot.get("TIME_SLOT_ID") for slot in root.iter("TIME_SLOT")},
        "tier": {tier.get("PARENT_REF") for tier in tiers} - set(map(get_tier_name, tiers)),
        "type": set(map(get_linguistic_type, tiers)) - {element.get("LINGUISTIC_TYPE_ID") for element in types},
        "constraint": {element.get("CONSTRAINTS") for element in types} - stereotypes,
    }
    return {(kind, missing_id) for kind, ids in missing_ids_by_kind.items() for missing_id in ids if missing_id}
