"""Maintaining the glosses that were accepted earlier: updating their header record, and undoing them."""

from collections import defaultdict
from collections.abc import Sequence

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, Element, get_tier_name, normalize_text
from elan_isl.eaf.guesses import has_guesses, is_respelling
from elan_isl.eaf.header_records import ACCEPTED_PROPERTY, AcceptanceReason, AcceptedGloss, HeaderRecord
from elan_isl.eaf.revision import Revision
from elan_isl.errors import Skip
from elan_isl.results import AcceptedTier, Decision, Outcome
from elan_isl.tiers.choices import apply_choices
from elan_isl.tiers.plugin_tiers import find_plugin_runs
from elan_isl.tiers.suggestion_tiers import find_suggestion_tiers


def build_accepted_row(span: Annotation, text: str, entry_id: str, reason: AcceptanceReason) -> AcceptedGloss:
    """Return the row which records that `span` received `text` and `entry_id` for `reason`."""
    return AcceptedGloss(start_ms=span.start_ms, end_ms=span.end_ms, text=text, entry_id=entry_id, reason=reason)


def build_decision(span: Annotation, text: str, outcome: Outcome) -> Decision:
    """Return the report that the suggestion `text` for `span` had this `outcome`."""
    return Decision(annotation_id=span.id, start_ms=span.start_ms, end_ms=span.end_ms, text=text, outcome=outcome)


def refresh_accepted_record(document: Document) -> HeaderRecord[AcceptedGloss]:
    """Return the record of accepted glosses, updated to the current spans of `document`.

    Each guess gets its own row. Otherwise, confirming or undoing one part of a split guess would unmark the other.
    """
    stored_rows_by_tier = document.accepted_record.tiers
    record: HeaderRecord[AcceptedGloss] = HeaderRecord(ACCEPTED_PROPERTY)
    for tier in document.tiers:
        tier_name = get_tier_name(tier)
        stored_rows = stored_rows_by_tier.get(tier_name, {})
        if not stored_rows and not has_guesses(stored_rows_by_tier, tier_name):
            continue
        rows = record.tiers.setdefault(tier_name, {})
        spans = document.get_annotations(tier)
        for span in spans:
            row = stored_rows.get(span.id)
            if span.is_guess:
                is_original = row and row.reason is AcceptanceReason.GUESSED and _is_unedited_guess(document, span, row)
                reason = AcceptanceReason.GUESSED if is_original else AcceptanceReason.INHERITED
                rows[span.id] = build_accepted_row(span, document.get_stored_text(span.id), span.entry_id, reason)
            elif row:
                # The user has edited this guess, so a later Find and Replace must not make it a guess again.
                is_edited_guess = row.is_guess and normalize_text(span.value)
                rows[span.id] = row._replace(reason=AcceptanceReason.READ) if is_edited_guess else row
        assign_reference_ids(spans, rows)
    return record


def assign_reference_ids(spans: Sequence[Annotation], rows: dict[str, AcceptedGloss]) -> None:
    """Set the `reference_id` of each guess in `rows` to another of `spans` with its text, preferably not a guess."""
    guesses = {span_id: row for span_id, row in rows.items() if row.is_guess}
    ids_by_text = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.id in guesses):
        ids_by_text[guesses[span.id].text if span.id in guesses else normalize_text(span.value)].append(span.id)
    for span_id, row in guesses.items():
        other_ids = (other_id for other_id in ids_by_text[row.text] if other_id != span_id)
        rows[span_id] = row._replace(reference_id=next(other_ids, ""))


def undo_accepted_glosses(
    revision: Revision, tiers: Sequence[Element], record: HeaderRecord[AcceptedGloss]
) -> list[AcceptedTier]:
    """Empty the unchanged accepted glosses on `tiers` in `revision`, and delete their rows from `record`."""
    document = revision.document
    suggestions_by_times = _group_suggestions_by_times(document)

    def may_empty_span(span: Annotation, row: AcceptedGloss) -> bool:
        if row.reason is AcceptanceReason.INHERITED or span.skip_reason is Skip.DUPLICATE_ID:
            return False
        # A correction that no suggestion tier still has is the only copy of the user's text.
        is_only_copy = row.reason is AcceptanceReason.CORRECTED and not any(
            suggestion.has_value(row.text, row.entry_id) for suggestion in suggestions_by_times[span.times]
        )
        return not is_only_copy and _is_unchanged(document, span, row)

    accepted_tiers = []
    for tier in tiers:
        rows = record.tiers.get(get_tier_name(tier))
        if not rows:
            continue
        decisions = []
        for span in document.get_annotations(tier):
            text = normalize_text(span.value)
            if text and span.id in rows and not rows[span.id].is_idle_hand:
                outcome = Outcome.EMPTIED if may_empty_span(span, rows[span.id]) else Outcome.KEPT
                decisions.append(build_decision(span, text, outcome))
                if outcome is Outcome.EMPTIED:
                    revision.set_gloss(span.id, "")
                    del rows[span.id]
        accepted_tiers.append(AcceptedTier(get_tier_name(tier), None, tuple(decisions)))
    return accepted_tiers


def _is_unedited_guess(document: Document, span: Annotation, row: AcceptedGloss) -> bool:
    """Return whether `span` has only the guess in `row`, possibly respelled, and so none of the user's text."""
    is_unmoved = span.times == (row.start_ms, row.end_ms)
    is_respelled = is_unmoved and not span.entry_id and is_respelling(span, row.text)
    return is_respelled or _is_unchanged(document, span, row)


def _is_unchanged(document: Document, span: Annotation, row: AcceptedGloss) -> bool:
    """Return whether `span` still has the gloss in `row`, allowing for a renamed vocabulary entry.

    The entry id alone is not sufficient, because it can survive a merge or an edit of the text.
    """
    text = document.get_stored_text(span.id)
    may_be_renamed = span.times == (row.start_ms, row.end_ms) and text == normalize_text(span.value)
    return span.has_value(row.text, row.entry_id) and (text == row.text or may_be_renamed)


def _group_suggestions_by_times(document: Document) -> dict[tuple[int, int], list[Annotation]]:
    suggestions_by_times = defaultdict(list)
    for tier_pair in find_suggestion_tiers(document):
        for cell in [*tier_pair.cells, *apply_choices(tier_pair)]:
            suggestions_by_times[cell.span.times].append(cell.suggestion)
    for run in find_plugin_runs(document):
        for suggestion in run.suggestions:
            suggestions_by_times[suggestion.times].append(suggestion)
    return suggestions_by_times
