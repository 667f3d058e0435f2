"""Writing proposed spans to a time-aligned tier. A later run replaces only those that the user has not edited."""

import logging
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from lxml import etree

from elan_isl.eaf.document import Document
from elan_isl.eaf.editing import INDENT, add_child, add_section, remove_element, set_annotation_value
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
from elan_isl.eaf.header_records import Author, HeaderRecord, LabelTierKind
from elan_isl.eaf.revision import Revision, collect_referenced_ids, collect_time_slot_ids
from elan_isl.errors import EafError
from elan_isl.options import SIGNS_TIER
from elan_isl.spans import HasTimes, IntervalIndex, TimeInterval, compute_iou
from elan_isl.tiers.child_tiers import collect_xml_ids, find_child_tiers, generate_annotation_ids, generate_unused_ids
from elan_isl.tiers.gloss_tiers import get_participant, may_be_generated
from elan_isl.tiers.label_tiers import LabelTier
from elan_isl.tiers.suggestion_tiers import ReviewState, SuggestionTiers

logger = logging.getLogger(__name__)

SIGNS_TYPE_ID = "isl-signs"
SIGNS_NAME_PATTERN = re.compile(rf"{SIGNS_TIER}( [LR]H)?(-\d+)?")
MIN_TWIN_IOU = 0.4
TIME_SLOT_ID_PREFIX = "ts"
"""The prefix that ELAN uses, on which other programs rely."""


class Proposal(NamedTuple):
    """The result of proposing spans on one tier."""

    spans: tuple[TimeInterval, ...]
    """The unedited proposed spans that the tier now has."""
    kept_count: int
    """The number of spans that the user created or edited."""


def has_proposed_spans(document: Document) -> bool:
    """Return whether the segmenter has run on `document`. The plugin leaves no record, but only its tier's name."""
    return bool(document.segment_record.tiers) or any(
        SIGNS_NAME_PATTERN.fullmatch(get_tier_name(tier)) for tier in document.tiers
    )


def find_unedited_spans(document: Document, tier: Element) -> dict[str, list[str]]:
    """Map the id of each unedited proposed span on `tier` of `document` to the ids of its generated cells.

    A span counts as edited if its times or its value changed, if the user edited a cell under it, or if any of the
    user's annotations depends on it.
    """
    rows = document.segment_record.tiers.get(get_tier_name(tier), {})
    empty_spans = [
        span
        for span in document.get_annotations(tier)
        if rows.get(span.id) == span.times and not span.skip_reason and not normalize_text(span.value)
    ]
    if not empty_spans:
        return {}
    tier_pair = SuggestionTiers(document, tier)
    label_tiers = [LabelTier(document, tier, kind) for kind in LabelTierKind]
    generated_tiers = [*tier_pair.tiers, *(labels.tier for labels in label_tiers if labels.tier is not None)]
    user_sections = [section for section in document.root if section not in generated_tiers]
    referenced_ids = set().union(*map(collect_referenced_ids, user_sections))
    cell_ids_by_span_id: dict[str, list[str]] = {}
    for generated_tier in generated_tiers:
        for cell in iter_annotations(generated_tier):
            cell_ids_by_span_id.setdefault(cell.get("ANNOTATION_REF", ""), []).append(get_annotation_id(cell))
    reviewed_ids = {
        cell.span.id for cell in tier_pair.cells if cell.state not in (ReviewState.UNTOUCHED, ReviewState.STALE)
    }
    aligned_children = [child for child in find_child_tiers(document, tier) if collect_time_slot_ids([child])]
    child_span_index = IntervalIndex(
        span for child in aligned_children for span in document.get_annotations(child) if not span.skip_reason
    )
    other_slot_ids = collect_time_slot_ids([other for other in document.tiers if other is not tier])
    slot_ids_by_span_id = {get_annotation_id(span): collect_time_slot_ids([span]) for span in iter_annotations(tier)}

    def is_edited(span: Annotation) -> bool:
        return bool(
            span.id in reviewed_ids
            or tier_pair.has_typed_candidates(span.id)
            or any(labels.build_current_row(span).author is not Author.MODEL for labels in label_tiers)
            or referenced_ids & {span.id, *cell_ids_by_span_id.get(span.id, ())}
            or slot_ids_by_span_id[span.id] & other_slot_ids
            or any(child_span_index.find_overlapping(span))
        )

    return {span.id: cell_ids_by_span_id.get(span.id, []) for span in empty_spans if not is_edited(span)}


def trim_to_free_intervals(spans: Iterable[TimeInterval], occupied: Iterable[HasTimes]) -> Iterator[TimeInterval]:
    """Yield the longest part of each of `spans` that is outside `occupied`, if it is more than half of the span."""
    occupied_index = IntervalIndex(occupied)
    for span in spans:
        free_parts = []
        start_ms = span.start_ms
        for interval in sorted(occupied_index.find_overlapping(span), key=lambda interval: interval.start_ms):
            free_parts.append(TimeInterval(start_ms, interval.start_ms))
            start_ms = max(start_ms, interval.end_ms)
        free_parts.append(TimeInterval(start_ms, span.end_ms))
        longest_part = max(free_parts, key=lambda part: part.duration_ms)
        if 2 * longest_part.duration_ms > span.duration_ms:
            yield longest_part


def align_with_other_hand(
    spans: Sequence[TimeInterval], other_spans: Sequence[TimeInterval], other_user_spans: Sequence[HasTimes]
) -> list[TimeInterval]:
    """Return one hand's `spans` in time order, with each two-handed sign at the times that it has on the other tier.

    Args:
        spans: The detected spans of this hand.
        other_spans: Those of the other hand. A span that is in both is a two-handed sign.
        other_user_spans: The user's spans on the other hand's tier.
    """
    user_span_index = IntervalIndex(other_user_spans)
    two_handed_spans = set(spans) & set(other_spans)
    copied_spans: list[TimeInterval] = []
    remaining_spans = []
    for span in spans:
        neighbors = list(user_span_index.find_overlapping(span)) if span in two_handed_spans else []
        twins = [
            TimeInterval(twin.start_ms, twin.end_ms) for twin in neighbors if compute_iou(twin, span) > MIN_TWIN_IOU
        ]
        if twins:
            copied_spans += trim_to_free_intervals(twins[:1], copied_spans[-1:])
        else:
            remaining_spans.append(next(trim_to_free_intervals([span], neighbors), span))
    return sorted([*copied_spans, *trim_to_free_intervals(remaining_spans, copied_spans)])


class _TierState(NamedTuple):
    """What a tier had before this run."""

    unedited_spans: dict[str, list[str]]
    """The result of `find_unedited_spans`."""
    user_spans: list[Annotation]
    rows: Mapping[str, TimeInterval]
    """The times at which each span was proposed, by annotation id."""


class SpanWriter(Revision):
    """A revision of `document` that writes proposed spans to the tiers `tier_names`. Missing tiers are added empty."""

    def __init__(self, document: Document, tier_names: Iterable[str]) -> None:
        super().__init__(document)
        self._record = HeaderRecord(document.segment_record.name, dict(document.segment_record.tiers))
        self._unused_ids = generate_annotation_ids(document)
        unique_names = dict.fromkeys(map(normalize_text, tier_names))
        self.tiers = list(dict.fromkeys(map(self._find_or_add_tier, unique_names)))
        """The working copies of the named tiers."""

    def propose_spans(self, tier: Element, spans: Sequence[TimeInterval]) -> Proposal:
        """Replace the unedited proposed spans on `tier`, one of `self.tiers`, with the parts of `spans` that are free.

        Raises:
            EafError: The tier has a span with invalid times or a duplicate id.
        """
        tier_name = get_tier_name(tier)
        unedited_spans, user_spans, rows = self._read_tier_state(tier_name)
        edited_rows = {span_id: row for span_id, row in rows.items() if span_id not in unedited_spans}
        intervals = list(trim_to_free_intervals(spans, [*user_spans, *edited_rows.values()]))
        span_ids = {rows[span_id]: span_id for span_id in unedited_spans}
        obsolete_ids = [span_ids[interval] for interval in span_ids.keys() - set(intervals)]
        obsolete_cell_ids = [cell_id for span_id in obsolete_ids for cell_id in unedited_spans[span_id]]
        self._remove_annotations({*obsolete_ids, *obsolete_cell_ids})
        span_ids |= self._add_spans(tier, [interval for interval in intervals if interval not in span_ids])
        self._record.tiers[tier_name] = edited_rows | {span_ids[interval]: interval for interval in intervals}
        self._record.write_property(self.root)
        logger.debug('%s: proposed %d spans on "%s"', self.document.path, len(intervals), tier_name)
        return Proposal(tuple(intervals), len(user_spans))

    def find_user_spans(self, tier: Element) -> list[Annotation]:
        """Return the spans on `tier`, one of `self.tiers`, that the user created or edited."""
        return self._read_tier_state(get_tier_name(tier)).user_spans

    def _read_tier_state(self, tier_name: str) -> _TierState:
        original_tier = self.document.find_tier(tier_name)
        existing_spans = [] if original_tier is None else self.document.get_annotations(original_tier)
        if any(span.skip_reason for span in existing_spans):
            raise EafError(
                f'tier "{tier_name}" has spans with invalid times or ids, so its free intervals are unknown.\n'
                "  Run elan-isl check to find them, or pass `tiers` with a new name."
            )
        unedited_spans = {} if original_tier is None else find_unedited_spans(self.document, original_tier)
        user_spans = [span for span in existing_spans if span.id not in unedited_spans]
        # Nothing is proposed again where the user deleted, moved or merged a proposal, until the tier is emptied.
        rows = self._record.tiers.get(tier_name, {}) if existing_spans else {}
        return _TierState(unedited_spans, user_spans, rows)

    def _find_or_add_tier(self, name: str) -> Element:
        original_tier = self.document.find_tier(name)
        tier = self._add_tier(name) if original_tier is None else self.get_working_tier(original_tier)
        linguistic_type = self._find_linguistic_type(get_linguistic_type(tier))
        has_constraints = linguistic_type is not None and linguistic_type.get("CONSTRAINTS")
        if tier.get("PARENT_REF") or may_be_generated(tier) or has_constraints:
            raise EafError(
                f'tier "{name}" depends on another tier or is for suggestions, so it cannot take new spans.\n'
                "  Pass `tiers` with another name."
            )
        return tier

    def _find_linguistic_type(self, type_id: str) -> Element | None:
        return find_by_attribute(self.root, "LINGUISTIC_TYPE", "LINGUISTIC_TYPE_ID", type_id)

    def _ensure_alignable_type(self, type_id: str) -> None:
        """Add a time-alignable linguistic type, unless one has the id `type_id`."""
        if self._find_linguistic_type(type_id) is None:
            attributes = {"GRAPHIC_REFERENCES": "false", "LINGUISTIC_TYPE_ID": type_id, "TIME_ALIGNABLE": "true"}
            self.declare_change(add_section(self.root, "LINGUISTIC_TYPE", **attributes))

    def _add_tier(self, name: str) -> Element:
        """Add a tier with no ANNOTATOR: it will hold the user's glosses, so it must not be classified as generated."""
        self._ensure_alignable_type(SIGNS_TYPE_ID)
        tier = self.declare_change(add_section(self.root, "TIER", LINGUISTIC_TYPE_REF=SIGNS_TYPE_ID, TIER_ID=name))
        participants = set(map(get_participant, self.document.tiers)) - {""}
        named_participants = [
            participant for participant in participants if f" {participant.casefold()} " in f" {name.casefold()} "
        ]
        possible_participants = named_participants or list(participants)
        if len(possible_participants) == 1:
            tier.set("PARTICIPANT", possible_participants[0])
        return tier

    def _remove_annotations(self, annotation_ids: set[str]) -> None:
        """Remove the annotations with `annotation_ids`, and the time slots that only they use."""
        annotations = [
            annotation for annotation in iter_annotations(self.root) if get_annotation_id(annotation) in annotation_ids
        ]
        slot_ids = collect_time_slot_ids(annotations)
        for annotation in annotations:
            wrapper = self.declare_change(annotation).getparent()
            assert wrapper is not None
            remove_element(wrapper)
        unused_slot_ids = slot_ids - collect_time_slot_ids([self.root])
        for slot in list(self.root.iter("TIME_SLOT")):
            if slot.get("TIME_SLOT_ID") in unused_slot_ids:
                remove_element(self.declare_change(slot))

    def _add_spans(self, tier: Element, intervals: Sequence[TimeInterval]) -> dict[TimeInterval, str]:
        """Add an empty span to `tier` for each of `intervals`, and return the annotation ids."""
        span_ids = {interval: next(self._unused_ids) for interval in intervals}
        slot_ids = iter(self._add_time_slots([time_ms for interval in intervals for time_ms in interval]))
        for span_id in span_ids.values():
            attributes = {"ANNOTATION_ID": span_id, "TIME_SLOT_REF1": next(slot_ids), "TIME_SLOT_REF2": next(slot_ids)}
            span = add_child(add_child(tier, "ANNOTATION"), "ALIGNABLE_ANNOTATION", **attributes)
            set_annotation_value(self.declare_change(span), "")
        return span_ids

    def _add_time_slots(self, times_ms: Sequence[int]) -> list[str]:
        """Insert a time slot for each of `times_ms` in time order, as ELAN expects, and return the slot ids."""
        time_order = self.root.find("TIME_ORDER")
        if time_order is None:
            time_order = add_section(self.root, "TIME_ORDER")
        aligned_slots = [slot for slot in time_order.iterfind("TIME_SLOT") if slot.get("TIME_VALUE", "").isdecimal()]
        aligned_times_ms = [int(slot.get("TIME_VALUE", "")) for slot in aligned_slots]
        used_ids = collect_xml_ids(self.root) | collect_time_slot_ids([self.document.root])
        slot_ids = list(islice(generate_unused_ids(TIME_SLOT_ID_PREFIX, used_ids), len(times_ms)))
        for slot_id, time_ms in zip(slot_ids, times_ms, strict=True):
            attributes = {"TIME_SLOT_ID": slot_id, "TIME_VALUE": str(time_ms)}
            index = bisect_right(aligned_times_ms, time_ms)
            if index < len(aligned_slots):
                slot = etree.Element("TIME_SLOT", attributes)
                aligned_slots[index].addprevious(slot)
                slot.tail = "\n" + 2 * INDENT
            else:
                slot = add_child(time_order, "TIME_SLOT", **attributes)
            self.declare_change(slot)
        return slot_ids
