"""Writing the suggestion, candidate and choice tiers under a source tier, without overwriting the user's edits."""

import logging
from collections.abc import Mapping

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Element, get_annotation_value, normalize_text
from elan_isl.eaf.header_records import Author, SuggestionRow, SuggestionTierKind, compute_checksum
from elan_isl.eaf.vocabulary import get_vocabulary_name
from elan_isl.errors import Skip
from elan_isl.tiers.accepted_glosses import refresh_accepted_record
from elan_isl.tiers.candidate_format import parse_top_candidate
from elan_isl.tiers.child_tiers import ChildTierWriter
from elan_isl.tiers.suggestion_tiers import ReviewState, SuggestionCell, SuggestionTiers

logger = logging.getLogger(__name__)

AUTHOR_BY_STATE = {
    ReviewState.UNTOUCHED: Author.MODEL,
    ReviewState.CORRECTED: Author.USER,
    ReviewState.REJECTED: Author.USER,
    ReviewState.UNKNOWN: Author.UNKNOWN,
    ReviewState.STALE: Author.STALE,
    ReviewState.STALE_EDIT: Author.STALE,
}


class SuggestionWriter(ChildTierWriter):
    """A revision of `document` that writes the tiers of `annotate`, with `made_by` as their ANNOTATOR."""

    def __init__(self, document: Document, made_by: str) -> None:
        super().__init__(document, made_by)
        self.generated_tiers: dict[Element, list[Element]] = {}
        """The tiers that were written under each source tier."""

    def write_suggestions(
        self, source_name: str, suggestions: Mapping[str, tuple[str, str]], twin_ids: Mapping[str, str] | None = None
    ) -> set[str]:
        """Write suggestions under a source tier, and clear the generated suggestions that are stale.

        Args:
            source_name: The name of the source tier.
            suggestions: The suggested gloss and the candidate list for each span id. Either may be "".
            twin_ids: The `Suggestion.twin_id` for each span id.

        Returns:
            The ids in `suggestions` whose gloss was not written, because the user edited the cell, referred to it
            or made a choice.
        """
        tier_pair = SuggestionTiers(self.document, self.get_source_tier(source_name))
        vocabulary = self.document.get_vocabulary(tier_pair.source)
        suggested_tier = self.open_tier(tier_pair.suggested)
        candidates_tier = self.open_tier(tier_pair.candidates)
        choice_tier = self._open_choice_tier(source_name, tier_pair)
        self.generated_tiers[self.get_working_tier(tier_pair.source)] = [
            tier for tier in (suggested_tier, candidates_tier, choice_tier) if tier is not None
        ]
        links_entries = (
            vocabulary and self.document.supports_cve_ref and get_vocabulary_name(suggested_tier) == vocabulary.name
        )
        was_saved_after_run = bool(self.document.suggestion_record.tiers) and not self.document.is_unsaved
        may_follow_review = tier_pair.suggested.tier is not None or was_saved_after_run
        rows = {}
        preserved_ids = set()
        for cell in tier_pair.cells:
            span = cell.span
            if span.skip_reason is Skip.DUPLICATE_ID:
                continue
            needs_update = span.id in suggestions or cell.state.is_stale
            gloss, candidates_text = suggestions.get(span.id, ("", ""))
            row = _build_current_row(tier_pair, cell)
            if tier_pair.choice.get_cell_text(span.id):
                # The choice refers to the candidates that the user read, so they stay. A stale row stays stale.
                if cell.state is ReviewState.STALE and self._may_replace_suggestion(cell):
                    row = row._replace(text="", entry_id="", cell_id=self.write_cell(suggested_tier, span.id, ""))
                rows[span.id] = row
                preserved_ids |= {span.id} & suggestions.keys()
                continue
            if needs_update:
                row = row._replace(twin_id=(twin_ids or {}).get(span.id, ""))
            if needs_update and choice_tier is not None and not row.choice_id:
                row = row._replace(choice_id=self.write_cell(choice_tier, span.id, ""))
            if needs_update and self._may_replace_suggestion(cell):
                gloss, entry_id = vocabulary.resolve_entry(gloss) if vocabulary else (gloss, "")
                top_candidate = parse_top_candidate(candidates_text)
                is_new = bool(gloss) and not cell.suggestion.has_value(normalize_text(gloss), entry_id)
                self.has_new_suggestions |= is_new
                row = row._replace(
                    is_renewed=cell.is_renewed or (is_new and may_follow_review),
                    text=normalize_text(gloss),
                    entry_id=entry_id,
                    author=Author.MODEL,
                    cell_id=self.write_cell(suggested_tier, span.id, gloss, entry_id if links_entries else ""),
                    percent=top_candidate.percent if gloss and top_candidate else 0,
                )
            elif span.id in suggestions:
                preserved_ids.add(span.id)
            has_edited_candidates = tier_pair.has_typed_candidates(span.id) or tier_pair.has_cleared_candidates(span)
            # Without the record, a suggestion that differs from a newer top candidate would look like a correction.
            is_evidence = cell.state is ReviewState.UNKNOWN and bool(row.candidates_id)
            is_evidence |= cell.state is ReviewState.STALE_EDIT and tier_pair.has_only_top_candidates(cell)
            if needs_update and not (has_edited_candidates or is_evidence or self.is_referenced(row.candidates_id)):
                row = row._replace(
                    candidates_id=self.write_cell(candidates_tier, span.id, candidates_text),
                    candidates_checksum=compute_checksum(candidates_text),
                )
            if row.cell_id or row.candidates_id or row.author is not Author.MODEL:
                rows[span.id] = row
        self.write_rows(self.document.suggestion_record, source_name, rows)
        # The candidates that were just replaced may be the only evidence that a changed gloss is still a guess.
        refresh_accepted_record(self.document).write_property(self.root)
        return preserved_ids

    def _open_choice_tier(self, source_name: str, tier_pair: SuggestionTiers) -> Element | None:
        """Return the choice tier, or None if one of the user's tiers has its name."""
        name = f"{source_name}-{SuggestionTierKind.CHOICE}"
        if tier_pair.choice.tier is None and self.has_tier(name):
            logger.warning('%s: has its own tier "%s", so no choice tier is added.', self.document.path, name)
            return None
        return self.open_tier(tier_pair.choice)

    def _may_replace_suggestion(self, cell: SuggestionCell) -> bool:
        return cell.state in (ReviewState.UNTOUCHED, ReviewState.STALE) and not self.is_referenced(cell.suggestion.id)


def _build_current_row(tier_pair: SuggestionTiers, cell: SuggestionCell) -> SuggestionRow:
    """Return a row that describes `cell` as it is now. Its checksum is always that of a generated candidate list."""
    span = cell.span
    candidates = tier_pair.candidates
    stored_row = tier_pair.record_rows.get(span.id)
    if candidates.get_cell_text(span.id) and not tier_pair.has_typed_candidates(span.id):
        checksum = compute_checksum(get_annotation_value(candidates.cells_by_span_id[span.id]))
    else:
        checksum = stored_row.candidates_checksum if stored_row else ""
    author = AUTHOR_BY_STATE[cell.state]
    return SuggestionRow(
        start_ms=span.start_ms,
        end_ms=span.end_ms,
        text=normalize_text(cell.suggestion.value),
        entry_id=cell.suggestion.entry_id,
        author=author,
        cell_id=cell.suggestion.id,
        percent=cell.percent if author is Author.MODEL else 0,
        candidates_id=candidates.get_cell_id(span.id),
        candidates_checksum=checksum,
        is_renewed=cell.is_renewed,
        choice_id=tier_pair.choice.get_cell_id(span.id),
        twin_id=stored_row.twin_id if stored_row else "",
    )
