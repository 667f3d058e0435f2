"""Read-only access to an EAF. The complete XML tree is retained, so that saving preserves unknown elements."""

import logging
import math
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import cast

from lxml import etree

from elan_isl.eaf.elements import (
    MAX_XML_DEPTH,
    Annotation,
    Element,
    get_annotation_id,
    get_annotation_value,
    get_linguistic_type,
    get_tier_name,
    has_multilingual_vocabularies,
    iter_annotations,
    normalize_text,
    parse_limited_xml,
    read_limited_file,
)
from elan_isl.eaf.guesses import mark_guesses
from elan_isl.eaf.header_records import (
    AcceptedGloss,
    HeaderRecord,
    LabelRow,
    LabelTierKind,
    SuggestionRow,
    SuggestionTierKind,
    compute_checksum,
    read_accepted_record,
    read_label_record,
    read_segment_record,
    read_suggestion_record,
)
from elan_isl.eaf.save_marker import is_unsaved
from elan_isl.eaf.vocabulary import GlossFilter, Vocabulary, read_vocabulary
from elan_isl.errors import EafError, Skip
from elan_isl.spans import TimeInterval

logger = logging.getLogger(__name__)

MAX_EAF_MB = 400
HEADER_CHUNK_BYTES = 1 << 11  # The parser also builds whatever follows the header in its last chunk.
MAX_TIME_MS = 2**53  # A float cannot represent every integer above this.


class Document:
    """A parsed EAF. To modify it, create a `Revision`.

    Attributes:
        path: The path of the file, which need not exist yet.
        content: The bytes that were parsed.
        root: The ANNOTATION_DOCUMENT element.
        tiers: The TIER elements, in file order.
    """

    def __init__(self, path: Path, content: bytes) -> None:
        self.path = path
        self.content = content
        self.root = parse_limited_xml(content, MAX_EAF_MB)
        if self.root.tag != "ANNOTATION_DOCUMENT":
            raise EafError(f"is not an ELAN file: its root element is <{self.root.tag!s}>.\n  Pass an .eaf file.")
        self.tiers = self.root.findall("TIER")
        self._vocabularies_by_tier: dict[Element, Vocabulary | None] = {}
        self._annotations_by_tier: dict[Element, list[Annotation]] = {}

    @classmethod
    def read_file(cls, path: Path) -> "Document":
        """Read and parse the EAF at `path`. Raise `EafError` if it is unreadable, malformed or too large."""
        return cls(path, read_limited_file(path, MAX_EAF_MB))

    def find_tier(self, name: str) -> Element | None:
        """Return the tier called `name`, comparing normalized names if there is no exact match."""
        matches = [tier for tier in self.tiers if get_tier_name(tier) == name]
        if not matches:
            matches = [tier for tier in self.tiers if normalize_text(get_tier_name(tier)) == normalize_text(name)]
        if len(matches) > 1:
            raise EafError(f'has {len(matches)} tiers called "{name}".\n  Rename all but one of them.')
        return matches[0] if matches else None

    def get_annotations(self, tier: Element) -> list[Annotation]:
        """Return the annotations of `tier` in time order, with `is_guess` set.

        A reference annotation has the times of its nearest time-aligned ancestor.
        """
        self._check_time_units()
        if tier not in self._annotations_by_tier:
            vocabulary = self.get_vocabulary(tier)
            annotations = [self._build_annotation(element, vocabulary) for element in iter_annotations(tier)]
            annotations.sort(key=lambda annotation: annotation.times)
            self._annotations_by_tier[tier] = mark_guesses(
                annotations, self.accepted_record.tiers, get_tier_name(tier), self._find_edited_candidates
            )
        return list(self._annotations_by_tier[tier])

    def get_span_times(self, tier: Element) -> set[tuple[int, int]]:
        """Return the start and end, in milliseconds, of each annotation of `tier` that has valid times."""
        timings = map(self._resolve_times, iter_annotations(tier))
        return {(start_ms, end_ms) for start_ms, end_ms, skip_reason in timings if not skip_reason}

    def get_stored_text(self, annotation_id: str) -> str:
        """Return the normalized text stored for `annotation_id`, even if its vocabulary entry has been renamed."""
        return normalize_text(get_annotation_value(self._elements_by_id[annotation_id]))

    def get_vocabulary(self, tier: Element) -> Vocabulary | None:
        """Return the controlled vocabulary of `tier`, or None if it has none."""
        if tier not in self._vocabularies_by_tier:
            self._vocabularies_by_tier[tier] = read_vocabulary(self.path, tier)
        return self._vocabularies_by_tier[tier]

    def get_gloss_filter(self, tier: Element) -> GlossFilter:
        """Return the filter of the glosses that may be written to `tier`."""
        vocabulary = self.get_vocabulary(tier)
        annotations = self.get_annotations(tier) if vocabulary else []
        user_glosses = frozenset(normalize_text(span.value) for span in annotations if not span.is_guess)
        return GlossFilter(vocabulary, user_glosses)

    @cached_property
    def supports_cve_ref(self) -> bool:
        """Whether the format is EAF 2.8 or later. In older files, ELAN links values to vocabulary entries by text."""
        return has_multilingual_vocabularies(self.root)

    @cached_property
    def is_unsaved(self) -> bool:
        """Whether no other program has saved the file since `annotate` last changed its suggestions."""
        return is_unsaved(self.root, self.content)

    @cached_property
    def suggestion_record(self) -> HeaderRecord[SuggestionRow]:
        """The suggestions that `annotate` last saved."""
        return read_suggestion_record(self.root)

    @cached_property
    def label_records(self) -> dict[LabelTierKind, HeaderRecord[LabelRow]]:
        """The labels that `cluster` and `spell` last saved."""
        return {kind: read_label_record(self.root, kind) for kind in LabelTierKind}

    @cached_property
    def segment_record(self) -> HeaderRecord[TimeInterval]:
        """The spans that `segment` proposed."""
        return read_segment_record(self.root)

    @cached_property
    def accepted_record(self) -> HeaderRecord[AcceptedGloss]:
        """The glosses that `accept` wrote."""
        return read_accepted_record(self.root)

    @cached_property
    def last_time_ms(self) -> int:
        """The latest time of any time slot, or 0 if there is none."""
        return max(filter(None, self._times_ms_by_slot_id.values()), default=0)

    @cached_property
    def id_counts(self) -> Counter[str]:
        """The number of annotations that have each id. In a valid file, every count is 1."""
        return Counter(map(get_annotation_id, iter_annotations(self.root)))

    def _find_edited_candidates(self, span: Annotation) -> list[str]:
        """Return the candidate lists at the times of `span` that the record of suggestions does not have."""
        return self._edited_candidates_by_times.get(span.times, [])

    @cached_property
    def _edited_candidates_by_times(self) -> dict[tuple[int, int], list[str]]:
        checksums = {row.candidates_checksum for rows in self.suggestion_record.tiers.values() for row in rows.values()}
        lists_by_times: dict[tuple[int, int], list[str]] = {}
        for tier in self.tiers:
            if SuggestionTierKind.CANDIDATES not in get_tier_name(tier) + get_linguistic_type(tier):
                continue
            for cell in iter_annotations(tier):
                text = normalize_text(get_annotation_value(cell))
                if compute_checksum(text) not in checksums:
                    lists_by_times.setdefault(self._resolve_times(cell)[:2], []).append(text)
        return lists_by_times

    def _check_time_units(self) -> None:
        header = self.root.find("HEADER")
        units = "milliseconds" if header is None else header.get("TIME_UNITS", "milliseconds")
        if units != "milliseconds":
            raise EafError(
                f"counts time in {units}, not milliseconds.\n  Save it from a current ELAN, and check its times."
            )

    def _build_annotation(self, element: Element, vocabulary: Vocabulary | None) -> Annotation:
        value = get_annotation_value(element)
        entry_id = ""
        if vocabulary:
            value, entry_id = vocabulary.resolve_entry(value, element.get("CVE_REF", ""))
        start_ms, end_ms, skip_reason = self._resolve_times(element)
        return Annotation(
            id=get_annotation_id(element),
            value=value,
            start_ms=start_ms,
            end_ms=end_ms,
            skip_reason=skip_reason,
            entry_id=entry_id,
        )

    def _resolve_times(self, element: Element) -> tuple[int, int, Skip | None]:
        """Return the start and end of `element` in milliseconds, and the reason if they are invalid."""
        ancestor = self._find_aligned_ancestor(element)
        if isinstance(ancestor, Skip):
            return 0, 0, ancestor
        start_ms = self._times_ms_by_slot_id.get(ancestor.get("TIME_SLOT_REF1", ""))
        end_ms = self._times_ms_by_slot_id.get(ancestor.get("TIME_SLOT_REF2", ""))
        if start_ms is None or end_ms is None:
            return 0, 0, Skip.UNALIGNED
        return start_ms, end_ms, Skip.REVERSED if end_ms < start_ms else None

    def _find_aligned_ancestor(self, element: Element) -> Element | Skip:
        for _ in range(MAX_XML_DEPTH):  # A longer chain of references is assumed to be a cycle.
            annotation_id = get_annotation_id(element)
            if not annotation_id or self.id_counts[annotation_id] > 1:
                return Skip.DUPLICATE_ID
            if element.tag == "ALIGNABLE_ANNOTATION":
                return element
            parent = self._elements_by_id.get(element.get("ANNOTATION_REF", ""))
            if parent is None or annotation_id in self._subdivision_ids:
                break
            element = parent
        return Skip.UNALIGNED

    @cached_property
    def _elements_by_id(self) -> dict[str, Element]:
        return {get_annotation_id(element): element for element in iter_annotations(self.root)}

    @cached_property
    def _subdivision_ids(self) -> set[str]:
        """The ids of reference annotations that share their parent with another annotation on the same tier."""
        subdivision_ids: set[str] = set()
        for tier in self.tiers:
            parent_ids = {
                get_annotation_id(child): child.get("ANNOTATION_REF") for child in tier.iter("REF_ANNOTATION")
            }
            child_counts = Counter(parent_ids.values())
            subdivision_ids.update(
                child_id for child_id, parent_id in parent_ids.items() if child_counts[parent_id] > 1
            )
        return subdivision_ids

    @cached_property
    def _times_ms_by_slot_id(self) -> dict[str, int | None]:
        return {
            slot.get("TIME_SLOT_ID", ""): parse_milliseconds(slot.get("TIME_VALUE", ""))
            for slot in self.root.iter("TIME_SLOT")
        }


def read_header(path: Path) -> Element | None:
    """Return the HEADER element of the EAF at `path`, or None if it cannot be read.

    Parsing stops after the header, so this is fast enough to call for every file in a directory.
    """
    # `iterparse` fails on a file whose name is not UTF-8.
    parser = etree.XMLPullParser(tag="HEADER", resolve_entities=False, no_network=True, huge_tree=True)
    try:
        with path.open("rb") as file:
            while chunk := file.read(HEADER_CHUNK_BYTES):
                parser.feed(chunk)
                for _, header in parser.read_events():
                    return cast(Element, header)
    except (OSError, etree.XMLSyntaxError) as error:
        logger.debug("Cannot read the header of %s: %s", path, error)
    return None


def read_media_links(path: Path) -> list[Element]:
    """Return the MEDIA_DESCRIPTOR elements in the `read_header` of `path`, or an empty list if it cannot be read."""
    header = read_header(path)
    return [] if header is None else header.findall("MEDIA_DESCRIPTOR")


def parse_milliseconds(text: str) -> int | None:
    """Return the number in `text` rounded to an integer, or None if it is not a valid time."""
    try:
        number = float(text)
    except ValueError:
        return None
    return round(number) if math.isfinite(number) and abs(number) < MAX_TIME_MS else None
