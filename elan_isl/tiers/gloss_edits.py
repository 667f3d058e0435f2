"""The glosses that the user decides in a review, and their three-way merge with a file that ELAN may have changed."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, get_tier_name, normalize_text
from elan_isl.eaf.header_records import AcceptanceReason, AcceptedGloss, HeaderRecord
from elan_isl.eaf.revision import Revision
from elan_isl.tiers.accepted_glosses import build_accepted_row, refresh_accepted_record


class SpanAddress(NamedTuple):
    """A span of one file, as it was when the review read it."""

    tier: str
    annotation_id: str
    start_ms: int
    end_ms: int


class SpanValue(NamedTuple):
    """The text of a span, and the id of its vocabulary entry if it has one."""

    text: str = ""
    entry_id: str = ""


class EditState(StrEnum):
    """Where an edit is. The values are stored in the journal."""

    PENDING = "pending"
    SAVED = "saved"
    SAVED_EARLIER = "saved earlier"
    """An earlier review saved it, so any later change in ELAN is more likely to be intended."""
    CONFLICT = "conflict"
    """The file has something else, and the user has to choose."""


@dataclass(frozen=True)
class GlossEdit:
    """The value that the user decided for one span."""

    address: SpanAddress
    value: SpanValue
    replaced_texts: tuple[str, ...]
    """The normalized texts that the edit may overwrite: the span's original text, and each earlier decision."""
    state: EditState = EditState.PENDING
    save_number: int = 0
    """Increases with each save of the file. It is 0 until the edit is saved."""
    file_text: str | None = None
    """In a conflict, the normalized text that the file has instead, or None if the span was deleted or retimed."""
    twin_address: SpanAddress | None = None
    """The span of the same sign on the other hand's tier, if there is one."""


class SpanLocator:
    """Finds the spans of `document`, even if ELAN has renumbered them."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._spans_by_tier: dict[str, dict[tuple[int, int], list[Annotation]]] = {}

    def find_span(self, address: SpanAddress) -> Annotation | None:
        """Return the span at `address`, or None if it was deleted or retimed. An id alone may have been reused."""
        if address.tier not in self._spans_by_tier:
            tier = self._document.find_tier(address.tier)
            spans_by_times = defaultdict(list)
            for span in () if tier is None else self._document.get_annotations(tier):
                if not span.skip_reason:
                    spans_by_times[span.times].append(span)
            self._spans_by_tier[address.tier] = spans_by_times
        spans = self._spans_by_tier[address.tier][address.start_ms, address.end_ms]
        if len(spans) == 1:
            return spans[0]
        return next((span for span in spans if span.id == address.annotation_id), None)


def merge_edits(edits: Collection[GlossEdit], locator: SpanLocator) -> list[GlossEdit]:
    """Return `edits` in the states that the file of `locator` gives them, without those that no longer matter.

    ELAN does not notice that a file has changed, so its Save reverts the edits that were saved after it opened the
    file. Those become pending again if the span is empty: any text may be the user's, and so is a conflict. A surviving
    edit shows that ELAN had read its save and every earlier one, whose changes were therefore intended.
    """
    spans = {edit: locator.find_span(edit.address) for edit in edits}
    present_edits = {edit for edit, span in spans.items() if span and _is_applied(edit, span)}
    read_save_number = max(
        (edit.save_number for edit in present_edits if normalize_text(edit.value.text) not in edit.replaced_texts),
        default=0,
    )
    merged_edits = []
    state: EditState
    for edit, span in spans.items():
        is_replaceable = span is not None and normalize_text(span.value) in edit.replaced_texts
        is_reverted = is_replaceable and edit.save_number > read_save_number
        is_emptied = is_reverted and span is not None and not normalize_text(span.value)
        was_undone = not edit.value.text
        if edit in present_edits:
            state = EditState.SAVED if edit.state in (EditState.PENDING, EditState.CONFLICT) else edit.state
        elif (edit.state is EditState.PENDING and is_replaceable) or (edit.state is EditState.SAVED and is_emptied):
            state = EditState.PENDING
        elif (was_undone or edit.state is EditState.SAVED_EARLIER) and not is_reverted:
            continue
        else:
            state = EditState.CONFLICT
        file_text = normalize_text(span.value) if span and state is EditState.CONFLICT else None
        merged_edits.append(replace(edit, state=state, file_text=file_text))
    return merged_edits


def apply_edits(document: Document, edits: Collection[GlossEdit], locator: SpanLocator) -> Revision:
    """Return a revision of `document` with the pending `edits`. Each becomes the user's own gloss, never a guess."""
    revision = Revision(document)
    record = refresh_accepted_record(document)
    has_record_changed = False
    for edit in edits:
        span = locator.find_span(edit.address)
        tier = document.find_tier(edit.address.tier)
        assert span is not None and tier is not None
        vocabulary = document.get_vocabulary(tier)
        text, entry_id = vocabulary.resolve_entry(*edit.value) if vocabulary else (edit.value.text, "")
        revision.replace_gloss(span.id, text, entry_id)
        has_record_changed |= record.tiers.get(get_tier_name(tier), {}).pop(span.id, None) is not None
    has_record_changed |= _record_idle_hands(record, edits, locator)
    if has_record_changed:
        record.write_property(revision.root)
    return revision


def _record_idle_hands(record: HeaderRecord[AcceptedGloss], edits: Collection[GlossEdit], locator: SpanLocator) -> bool:
    """Give the empty span of each one-handed sign in `edits` a row with no text, and return whether `record` changed.

    Without that row, `accept` would copy the gloss or its suggestion to the other hand.
    """
    edited_texts = {edit.address: edit.value.text for edit in edits}
    has_changed = False
    for edit in edits:
        addresses = [edit.address, edit.twin_address] if edit.twin_address else []
        spans = {address: span for address in addresses if (span := locator.find_span(address))}
        empty_spans = {
            address: span
            for address, span in spans.items()
            if not normalize_text(edited_texts.get(address, span.value))
        }
        for address, span in empty_spans.items():
            rows = record.tiers.setdefault(address.tier, {})
            if len(empty_spans) < len(spans):
                rows[span.id] = build_accepted_row(span, "", "", AcceptanceReason.READ)
                has_changed = True
            elif span.id in rows and rows[span.id].is_idle_hand:  # The decision was undone.
                del rows[span.id]
                has_changed = True
    return has_changed


def _is_applied(edit: GlossEdit, span: Annotation) -> bool:
    return span.has_value(normalize_text(edit.value.text), edit.value.entry_id) and not span.is_guess
