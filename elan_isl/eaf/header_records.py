"""Provenance records, stored as JSON in an EAF's header properties, that distinguish generated text from the user's.

ELAN preserves header properties and annotation ids when it saves, and drops any other custom markup. Every released
format must stay readable. A row is stored as a JSON array, and is parsed by calling the type annotation of each field
of its NamedTuple, so the order and the types of those fields are part of the format. Fields with a
default may be absent from a stored row. Format 1 stored tier names, texts and entry ids, and format 2 their checksums.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

from elan_isl.eaf.editing import find_property, remove_element, set_property
from elan_isl.eaf.elements import Element, get_annotation_id, get_tier_name, iter_annotations, normalize_text
from elan_isl.eaf.guess_backup import read_guess_backup, write_guess_backup
from elan_isl.eaf.text_checksums import REMOVED_TEXT, compute_salt, encode_text, has_absent_text, resolve_checksums
from elan_isl.errors import EafError
from elan_isl.spans import TimeInterval
from elan_isl.version import VERSION

RECORD_FORMAT = 2
SALT_PATTERN = re.compile(r'"salt":"(\w+)"')
CHECKSUM_FIELDS = ("text", "entry_id")
SUGGESTIONS_PROPERTY = "elan-isl.suggestions"
ACCEPTED_PROPERTY = "elan-isl.accepted"
SEGMENTS_PROPERTY = "elan-isl.segments"

DEFAULT_ERROR_HINT = "Delete that property. The suggestions that the file has now will then be left as they are."
ERROR_HINTS_BY_PROPERTY = {
    ACCEPTED_PROPERTY: (
        "Restore the file from a backup: without that property, unreviewed guesses would be treated as your glosses."
    ),
}


class SuggestionTierKind(StrEnum):
    """The child tiers that `annotate` generates for a source tier. They share one record."""

    SUGGESTED = "suggested"
    CANDIDATES = "candidates"
    CHOICE = "choice"

    @property
    def type_id(self) -> str:
        """The preferred id of the tier's linguistic type."""
        return f"isl-{self}"


class LabelTierKind(StrEnum):
    """The child tiers that `cluster` and `spell` generate for a source tier. Each has its own record."""

    GROUP = "group"
    SPELLED = "spelled"
    WORDLIST = "wordlist"


# These identify generated tiers, linguistic types and annotations.
ANNOTATOR_PREFIX = "elan-isl"
HITS_TYPE_ID = "isl-similar"
GENERATED_TYPE_PATTERN = re.compile(rf"isl-({'|'.join([*SuggestionTierKind, *LabelTierKind])}|similar)(-\d+)?")
GENERATED_ID_PREFIX = "isl_"


class Author(StrEnum):
    """Who wrote the text of a cell (an annotation on a generated child tier), as of the last save."""

    MODEL = "model"
    USER = "person"
    """The user edited or deleted the cell. It is not overwritten until its span changes."""
    UNKNOWN = "unknown"
    STALE = "stale"
    """The text is not the model's, and was written before the span's times changed."""


class AcceptanceReason(StrEnum):
    """Why `accept` wrote a gloss."""

    CORRECTED = "corrected"
    """The user edited the suggestion."""
    READ = "read"
    """The user reviewed the suggestion and left it unchanged."""
    GUESSED = "guessed"
    """The suggestion was accepted on its confidence, without review."""
    INHERITED = "inherited"
    """`accept` did not write the gloss: ELAN split, merged or copied it from a guess."""


class SuggestionRow(NamedTuple):
    """The state of one span's suggestion and candidates when `annotate` last saved."""

    start_ms: int
    end_ms: int
    text: str
    entry_id: str
    author: Author
    cell_id: str
    percent: int
    """The probability of `text`, if the model wrote it."""
    candidates_id: str
    candidates_checksum: str
    is_renewed: bool = False
    """Whether a later run of `annotate` changed `text`, and no other program had saved the file since."""
    choice_id: str = ""
    twin_id: str = ""
    """The span on the other hand's tier whose suggestion this span shares, as the second hand of one sign."""


class LabelRow(NamedTuple):
    """The state of one span's label when `cluster` or `spell` last saved."""

    start_ms: int
    end_ms: int
    text: str
    author: Author
    cell_id: str


class AcceptedGloss(NamedTuple):
    """A gloss that `accept` wrote, with the times that its span had then."""

    start_ms: int
    end_ms: int
    text: str
    entry_id: str
    reason: AcceptanceReason
    reference_id: str = ""
    """For a guess, another span of the tier that had the same text. Find and Replace changes both alike."""

    @property
    def is_guess(self) -> bool:
        """Whether the user has not reviewed the gloss."""
        return self.reason in (AcceptanceReason.GUESSED, AcceptanceReason.INHERITED)

    @property
    def is_idle_hand(self) -> bool:
        """Whether `review` left the span empty, because the user glossed its sign on the other hand only."""
        return not self.text


Row = TypeVar("Row", SuggestionRow, LabelRow, AcceptedGloss, TimeInterval)


@dataclass
class HeaderRecord(Generic[Row]):
    """The content of one header property."""

    name: str
    """The name of the property."""
    tiers: dict[str, dict[str, Row]] = field(default_factory=dict)
    """The rows, keyed by the current name of the source tier and then by the id of the span."""
    added_sections: list[str] = field(default_factory=list)
    """The tags of the sections that were added to the file because the generated tiers need them."""

    @property
    def span_ids(self) -> set[str]:
        """The ids of all spans that have a row."""
        return {span_id for rows in self.tiers.values() for span_id in rows}

    def write_property(self, root: Element) -> None:
        """Store this record in the header of `root`, or remove its property if there are no rows."""
        if serialized_record := self._serialize_rows(root, self.tiers):
            set_property(root, self.name, serialized_record)
        elif (property_element := find_property(root, self.name)) is not None:
            remove_element(property_element)
        if self.name == ACCEPTED_PROPERTY:
            guesses = {
                tier_name: {key: row for key, row in rows.items() if isinstance(row, AcceptedGloss) and row.is_guess}
                for tier_name, rows in self.tiers.items()
            }
            write_guess_backup(root, self._serialize_rows(root, guesses))

    def _serialize_rows(self, root: Element, rows_by_tier: Mapping[str, Mapping[str, Any]]) -> str | None:
        # A stored salt is retained, so that an unchanged record needs no save.
        property_element = find_property(root, self.name)
        stored_salt = None if property_element is None else SALT_PATTERN.search(property_element.text or "")
        salt = stored_salt[1] if stored_salt else compute_salt(root)
        encode = cache(partial(encode_text, salt=salt))
        encoded_tiers = {
            encode(tier_name): {span_id: _map_text_fields(row, encode) for span_id, row in rows.items()}
            for tier_name, rows in rows_by_tier.items()
            if rows
        }
        if not encoded_tiers:
            return None
        payload: dict[str, object] = {"format": RECORD_FORMAT, "salt": salt, "tiers": encoded_tiers}
        if self.added_sections:
            payload["added"] = self.added_sections
        return json.dumps(payload, separators=(",", ":"), sort_keys=True)


def format_annotator(details: str) -> str:
    """Return the ANNOTATOR attribute of a generated tier: the program, its version, and then `details`."""
    return f"{ANNOTATOR_PREFIX} {VERSION}{details}"


def compute_checksum(value: str) -> str:
    """Return the CRC-32 of the normalized `value` in hexadecimal, or "" if `value` is blank."""
    text = normalize_text(value)
    return f"{zlib.crc32(text.encode()):08x}" if text else ""


def read_suggestion_record(root: Element) -> HeaderRecord[SuggestionRow]:
    """Return the record of suggestions in the header of `root`."""
    return _read_record(root, SUGGESTIONS_PROPERTY, SuggestionRow)


def read_label_record(root: Element, kind: LabelTierKind) -> HeaderRecord[LabelRow]:
    """Return the record of the labels of `kind` in the header of `root`."""
    return _read_record(root, f"elan-isl.{kind}", LabelRow)


def read_segment_record(root: Element) -> HeaderRecord[TimeInterval]:
    """Return the record of proposed spans in the header of `root`."""
    return _read_record(root, SEGMENTS_PROPERTY, TimeInterval)


def read_accepted_record(root: Element) -> HeaderRecord[AcceptedGloss]:
    """Return the record of accepted glosses in the header of `root`."""
    return _read_record(root, ACCEPTED_PROPERTY, AcceptedGloss)


def rewrite_records(root: Element) -> None:
    """Store every record of `root` in the current format, without the checksums of texts that `root` no longer has."""
    for record in _iter_readable_records(root):
        record.write_property(root)


def find_properties_with_removed_text(root: Element) -> tuple[str, ...]:
    """Return the names of the records of format 1 in `root` that hold a text which no annotation has any more."""
    return tuple(
        record.name
        for record in _iter_readable_records(root)
        if has_absent_text({getattr(row, "text", "") for rows in record.tiers.values() for row in rows.values()}, root)
    )


def _iter_readable_records(root: Element) -> Iterator[HeaderRecord[Any]]:
    readers: list[Callable[[Element], HeaderRecord[Any]]] = [
        read_suggestion_record,
        read_segment_record,
        read_accepted_record,
        *(partial(read_label_record, kind=kind) for kind in LabelTierKind),
    ]
    for read_record in readers:
        with suppress(EafError):  # A command that needs a damaged record reports it. The others leave it as it is.
            yield read_record(root)


def _read_record(root: Element, property_name: str, row_type: type[Row]) -> HeaderRecord[Row]:
    if (property_element := find_property(root, property_name)) is not None:
        serialized_record = property_element.text or ""
    elif property_name == ACCEPTED_PROPERTY and (backup := read_guess_backup(root)) is not None:
        serialized_record = backup
    else:
        return HeaderRecord(property_name)
    field_types: list[Callable[[Any], Any]] = list(row_type.__annotations__.values())

    def parse_row(values: list[Any]) -> Row:
        return row_type(*(field_types[index](value) for index, value in enumerate(values)))

    try:
        payload = json.loads(serialized_record)
        if payload["format"] > RECORD_FORMAT:
            raise EafError(
                f'its header property "{property_name}" has format {payload["format"]}, from a newer elan-isl.\n'
                "  Upgrade elan-isl."
            )
        rows_by_tier = {
            tier_name: {span_id: parse_row(values) for span_id, values in rows.items()}
            for tier_name, rows in payload["tiers"].items()
        }
        if payload["format"] > 1:
            rows_by_tier = _resolve_texts(root, rows_by_tier, payload["salt"])
        added_sections = list(map(str, payload.get("added", [])))
        return HeaderRecord(property_name, _apply_tier_renames(root, rows_by_tier), added_sections)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        error_hint = ERROR_HINTS_BY_PROPERTY.get(property_name, DEFAULT_ERROR_HINT)
        raise EafError(f'its header property "{property_name}" is damaged.\n  {error_hint}') from error


def _map_text_fields(row: Row, convert: Callable[[str], str]) -> Row:
    texts: dict[str, Any] = {name: convert(getattr(row, name)) for name in CHECKSUM_FIELDS if name in row._fields}
    return row._replace(**texts)


def _resolve_texts(root: Element, rows_by_tier: dict[str, dict[str, Row]], salt: str) -> dict[str, dict[str, Row]]:
    """Return `rows_by_tier` with each checksum replaced by its text in `root`."""
    checksums: set[str] = {
        getattr(row, name, "") for rows in rows_by_tier.values() for row in rows.values() for name in CHECKSUM_FIELDS
    }
    texts = resolve_checksums({*checksums, *rows_by_tier}, salt, root)
    resolved_rows = {}
    for index, (checksum, rows) in enumerate(rows_by_tier.items()):
        # The index keeps renamed tiers distinct until `_apply_tier_renames` identifies them.
        tier_name = f"{REMOVED_TEXT}{index}" if texts[checksum].startswith(REMOVED_TEXT) else texts[checksum]
        resolved_rows[tier_name] = {span_id: _map_text_fields(row, texts.__getitem__) for span_id, row in rows.items()}
    return resolved_rows


def _apply_tier_renames(root: Element, rows_by_tier: dict[str, dict[str, Row]]) -> dict[str, dict[str, Row]]:
    """Key `rows_by_tier` by the current tier names in `root`. Renaming a tier does not change its annotation ids."""
    tier_names_by_id: dict[str, str] = {}
    for tier in root.iterfind("TIER"):
        tier_names_by_id.update(dict.fromkeys(map(get_annotation_id, iter_annotations(tier)), get_tier_name(tier)))
    rows_by_current_name: dict[str, dict[str, Row]] = {}
    for stored_name, rows in rows_by_tier.items():
        current_name = next((tier_names_by_id[span_id] for span_id in rows if span_id in tier_names_by_id), stored_name)
        rows_by_current_name.setdefault(current_name, {}).update(rows)
    return rows_by_current_name
