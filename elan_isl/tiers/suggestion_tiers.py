"""Reading the tiers that `annotate` generated under a source tier, to determine how each suggestion was reviewed."""

from collections import ChainMap
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, Element, get_tier_name, normalize_text
from elan_isl.eaf.guesses import is_respelling
from elan_isl.eaf.header_records import Author, SuggestionRow, SuggestionTierKind, compute_checksum
from elan_isl.eaf.provenance import RowIndex
from elan_isl.eaf.text_checksums import fold_spelling
from elan_isl.eaf.vocabulary import get_vocabulary_name
from elan_isl.results import Outcome
from elan_isl.tiers.candidate_format import is_candidate_list, parse_top_candidate, split_merged_lists
from elan_isl.tiers.child_tiers import ChildTier, find_parent_tiers

EMPTY_ANNOTATION = Annotation("", "")


class ReviewState(Enum):
    """What has happened to a suggestion since it was written."""

    UNTOUCHED = auto()
    """The cell has the generated text, or none yet. The user may have read it, since the file does not record that."""
    CORRECTED = auto()
    """The user typed the text."""
    REJECTED = auto()
    """The user cleared or deleted the cell."""
    ABSENT = auto()
    """The plugin has no suggestion for the span, and nothing shows that it had one."""
    UNKNOWN = auto()
    """The text may be generated or the user's."""
    STALE = auto()
    """The span was split, merged or retimed, and the text is generated or empty."""
    STALE_EDIT = auto()
    """The span was split, merged or retimed, and the text may be the user's."""
    INVALID_CHOICE = auto()
    """The choice is a number that selects no candidate."""
    AMBIGUOUS_CHOICE = auto()
    """The choice differs from the user's correction of the suggestion."""

    @property
    def may_be_user_text(self) -> bool:
        return self not in (ReviewState.UNTOUCHED, ReviewState.REJECTED, ReviewState.ABSENT, ReviewState.STALE)

    @property
    def is_unusable(self) -> bool:
        """Whether the text can never be accepted. `accept` reports it as the Outcome of the same name."""
        return self.is_stale or self in (ReviewState.INVALID_CHOICE, ReviewState.AMBIGUOUS_CHOICE)

    @property
    def is_stale(self) -> bool:
        return self in (ReviewState.STALE, ReviewState.STALE_EDIT)


@dataclass(frozen=True, slots=True)
class SuggestionCell:
    """A span with its suggestion."""

    span: Annotation
    suggestion: Annotation
    """`EMPTY_ANNOTATION` if the suggestion tier has no annotation for the span."""
    state: ReviewState
    percent: int = 0
    """The probability of the generated text."""
    is_renewed: bool = False
    """Whether a later run of `annotate` changed the suggestion, and the user has not saved the file since."""
    correction_outcome: Outcome = Outcome.CORRECTED
    """What `accept` reports if it fills the span from a cell in the CORRECTED state. It names the text's origin."""
    differs_from_twin: bool = False
    """Whether the user gave different texts to this span and to the other hand's span of the same sign."""


class SuggestionTiers:
    """The suggestion, candidate and choice tiers under `source`, compared with the header record of `document`."""

    def __init__(self, document: Document, source: Element) -> None:
        self.document = document
        self.source = source
        self.record_rows = document.suggestion_record.tiers.get(get_tier_name(source), {})
        rows = self.record_rows.values()
        self.suggested = ChildTier(document, source, SuggestionTierKind.SUGGESTED, {row.cell_id for row in rows})
        self.candidates = ChildTier(
            document, source, SuggestionTierKind.CANDIDATES, {row.candidates_id for row in rows}
        )
        self.choice = ChildTier(document, source, SuggestionTierKind.CHOICE, {row.choice_id for row in rows} - {""})
        self.tiers = [child.tier for child in (self.suggested, self.candidates, self.choice) if child.tier is not None]
        """The elements of those of the three tiers that exist."""
        self._row_index = RowIndex(self.record_rows)
        self._is_record_missing = not self.record_rows and (
            self.suggested.has_generated_cells()
            or any(map(self.candidates.get_cell_text, self.candidates.cells_by_span_id))
        )

    @cached_property
    def cells(self) -> list[SuggestionCell]:
        """One cell for each span of the source tier, in time order."""
        spans = self.document.get_annotations(self.source)
        tier = self.suggested.tier
        if tier is None:
            # This is the first run, or the user deleted the tier to reset the suggestions.
            return [SuggestionCell(span, EMPTY_ANNOTATION, self._classify_without_tier(span)) for span in spans]
        suggestions = {suggestion.id: suggestion for suggestion in self.document.get_annotations(tier)}
        if get_vocabulary_name(tier) != get_vocabulary_name(self.source):
            # The entry ids of another vocabulary do not identify entries of the source tier's vocabulary.
            suggestions = {cell_id: replace(suggestion, entry_id="") for cell_id, suggestion in suggestions.items()}
        cells = []
        for span in spans:
            has_cell = span.id in self.suggested.cells_by_span_id
            suggestion = suggestions[self.suggested.get_cell_id(span.id)] if has_cell else EMPTY_ANNOTATION
            state = self._classify_suggestion(span, suggestion)
            row = self.record_rows.get(span.id)
            is_renewed = row is not None and row.is_renewed and self.document.is_unsaved
            cells.append(SuggestionCell(span, suggestion, state, row.percent if row else 0, is_renewed))
        return cells

    def has_typed_candidates(self, span_id: str) -> bool:
        """Return whether the candidate cell under the span `span_id` contains text that the user typed."""
        candidate_lists = split_merged_lists(self.candidates.get_cell_text(span_id))
        if self._is_record_missing:
            return not all(map(is_candidate_list, candidate_lists))
        if compute_checksum(" ".join(candidate_lists)) in self._rows_by_checksum:
            return False
        return not all(compute_checksum(text) in self._rows_by_checksum for text in candidate_lists)

    def has_cleared_candidates(self, span: Annotation) -> bool:
        """Return whether the user cleared or deleted the candidate cell under `span`."""
        row = self._row_index.get_unmoved_row(span)
        had_candidates = row is not None and bool(row.candidates_checksum)
        return had_candidates and self.candidates.tier is not None and not self.candidates.get_cell_text(span.id)

    def has_only_top_candidates(self, cell: SuggestionCell) -> bool:
        """Return whether the suggestion in `cell` consists of words of its span's top candidates."""
        candidate_lists = split_merged_lists(self.candidates.get_cell_text(cell.span.id))
        top_candidates = filter(None, map(parse_top_candidate, candidate_lists))
        words = {fold_spelling(word) for candidate in top_candidates for word in candidate.gloss.split()}
        return all(fold_spelling(word) in words for word in cell.suggestion.value.split())

    def _classify_suggestion(self, span: Annotation, suggestion: Annotation) -> ReviewState:
        if self._is_record_missing:
            return self._classify_without_record(span, suggestion)
        unmoved_row = self._row_index.get_unmoved_row(span)
        if unmoved_row and not self._was_merged_and_split(span, unmoved_row):
            return self._classify_unmoved(span, suggestion, unmoved_row)
        text = normalize_text(suggestion.value)
        source_rows = self._row_index.find_source_rows(span)
        if not source_rows and not self.candidates.get_cell_text(span.id):
            # The span is new. An empty cell is not a rejection, because ELAN creates one when the cursor enters it.
            return ReviewState.CORRECTED if text else ReviewState.UNTOUCHED
        if not text or self._is_inherited_generated_text(span, suggestion, source_rows):
            return ReviewState.STALE
        return ReviewState.STALE_EDIT

    def _classify_without_tier(self, span: Annotation) -> ReviewState:
        """A choice outlasts the suggestion tier, and is stale under the same conditions as a suggestion."""
        is_stale = self.choice.get_cell_text(span.id) and self._classify_suggestion(span, EMPTY_ANNOTATION).is_stale
        return ReviewState.STALE if is_stale else ReviewState.UNTOUCHED

    def _was_merged_and_split(self, span: Annotation, row: SuggestionRow) -> bool:
        """Return whether `span` has joined candidate lists, although a later split restored the times in `row`."""
        text = self.candidates.get_cell_text(span.id)
        is_joined = len(split_merged_lists(text)) > 1 and compute_checksum(text) != row.candidates_checksum
        return row.author is Author.MODEL and is_joined and not self.has_typed_candidates(span.id)

    def _classify_unmoved(self, span: Annotation, suggestion: Annotation, row: SuggestionRow) -> ReviewState:
        text = normalize_text(suggestion.value)
        was_generated = row.author is Author.MODEL
        if not text:
            if row.author is Author.STALE:
                return ReviewState.STALE
            was_deleted = row.cell_id and not suggestion.id
            return ReviewState.UNTOUCHED if was_generated and not row.text and not was_deleted else ReviewState.REJECTED
        if row.author is Author.USER:
            return ReviewState.CORRECTED
        is_unchanged = suggestion.has_value(row.text, row.entry_id)
        if is_unchanged and was_generated and row.cell_id == suggestion.id:
            return ReviewState.UNTOUCHED
        # Find and Replace does not show that the user read the text. Over all tiers, it also changes the top candidate.
        top_candidate = parse_top_candidate(self.candidates.get_cell_text(span.id))
        is_top_candidate = row.author is not Author.STALE and top_candidate and top_candidate.gloss == text
        if is_unchanged or (row.text and (is_respelling(suggestion, row.text) or is_top_candidate)):
            return ReviewState.STALE_EDIT if row.author is Author.STALE else ReviewState.UNKNOWN
        return ReviewState.CORRECTED

    def _classify_without_record(self, span: Annotation, suggestion: Annotation) -> ReviewState:
        """Assume that any cell may be the user's. Only a text that differs from the top candidate certainly is."""
        text = normalize_text(suggestion.value)
        candidates_text = self.candidates.get_cell_text(span.id)
        is_merged = len(split_merged_lists(candidates_text)) > 1
        if not text:
            return ReviewState.STALE if is_merged and self.choice.get_cell_text(span.id) else ReviewState.REJECTED
        if is_merged:
            return ReviewState.STALE_EDIT
        top_candidate = parse_top_candidate(candidates_text)
        is_corrected = top_candidate and not is_respelling(suggestion, top_candidate.gloss) and not suggestion.entry_id
        return ReviewState.CORRECTED if is_corrected else ReviewState.UNKNOWN

    def _is_inherited_generated_text(
        self, span: Annotation, suggestion: Annotation, source_rows: list[SuggestionRow]
    ) -> bool:
        """Return whether a split, a merge or a retiming of generated suggestions explains the text of `suggestion`.

        ELAN copies and joins the candidate lists in the same way, so their checksums identify the original rows.
        """
        rows_by_checksum = ChainMap({row.candidates_checksum: row for row in source_rows}, self._rows_by_checksum)
        checksums = list(map(compute_checksum, split_merged_lists(self.candidates.get_cell_text(span.id))))
        matched_rows = [rows_by_checksum[checksum] for checksum in checksums if checksum in rows_by_checksum]
        if len(checksums) > 1:
            merged_text = " ".join(row.text for row in matched_rows if row.author is Author.MODEL)
            return self.document.get_stored_text(suggestion.id) == normalize_text(merged_text)
        rows = [self.record_rows[span.id]] if span.id in self.record_rows else [*matched_rows, *source_rows]
        return any(row.author is Author.MODEL and suggestion.has_value(row.text, row.entry_id) for row in rows)

    @cached_property
    def _rows_by_checksum(self) -> dict[str, SuggestionRow]:
        # If rows have the same checksum, the one whose span is no longer in the document is sorted last and retained:
        # ELAN probably merged that span into another.
        span_ids = sorted(self.record_rows, key=lambda span_id: span_id not in self.document.id_counts)
        rows = (self.record_rows[span_id] for span_id in span_ids)
        return {row.candidates_checksum: row for row in rows if row.candidates_checksum}


def find_suggestion_tiers(document: Document) -> list[SuggestionTiers]:
    """Return one item for each tier of `document` that has a suggestion, candidate or choice tier under it."""
    tier_pairs = (SuggestionTiers(document, source) for source in find_parent_tiers(document))
    return [tier_pair for tier_pair in tier_pairs if tier_pair.tiers]
