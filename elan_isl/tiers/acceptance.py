"""Accepting suggestions: deciding which to copy into the empty spans of their source tier, and copying them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from elan_isl.eaf.elements import Annotation, get_tier_name, normalize_text
from elan_isl.eaf.guesses import is_respelling
from elan_isl.eaf.header_records import AcceptanceReason, AcceptedGloss
from elan_isl.eaf.revision import Revision
from elan_isl.errors import Skip
from elan_isl.results import AcceptedFile, AcceptedTier, Outcome
from elan_isl.tiers.accepted_glosses import (
    assign_reference_ids,
    build_accepted_row,
    build_decision,
    refresh_accepted_record,
    undo_accepted_glosses,
)
from elan_isl.tiers.candidate_format import is_partial_gloss
from elan_isl.tiers.gloss_tiers import find_named_tiers
from elan_isl.tiers.suggestion_sources import TierSuggestions, find_tier_suggestions
from elan_isl.tiers.suggestion_tiers import ReviewState, SuggestionCell
from elan_isl.tiers.twin_corrections import HandPairTest, TwinIndex

logger = logging.getLogger(__name__)

REASON_BY_OUTCOME = {
    Outcome.CORRECTED: AcceptanceReason.CORRECTED,
    Outcome.CHOSEN: AcceptanceReason.CORRECTED,
    Outcome.READ: AcceptanceReason.READ,
    Outcome.FROM_OTHER_HAND: AcceptanceReason.READ,
    Outcome.GUESSED: AcceptanceReason.GUESSED,
}
"""The outcomes that fill a span, each with the reason that the header record stores for it."""
MODIFYING_OUTCOMES = {*REASON_BY_OUTCOME, Outcome.CONFIRMED, Outcome.EMPTIED, Outcome.WITHDRAWN}


@dataclass(frozen=True)
class AcceptancePolicy:
    """Which unedited suggestions to accept. The fields are the parameters of `elan_isl.accept`."""

    reviewed: bool
    reviewed_until_ms: int | None
    min_confidence: float | None

    def is_reviewed(self, span: Annotation) -> bool:
        """Return whether the user declared that they read the suggestion for `span`."""
        if self.reviewed:
            return True
        return self.reviewed_until_ms is not None and not span.skip_reason and span.end_ms <= self.reviewed_until_ms

    def is_confident(self, cell: SuggestionCell) -> bool:
        """Return whether the probability of the suggestion in `cell` reaches `min_confidence`."""
        return self.min_confidence is not None and cell.percent / 100 >= self.min_confidence


def revise_accepted_glosses(
    revision: Revision,
    policy: AcceptancePolicy,
    tier_names: Sequence[str],
    from_tier_names: Sequence[str],
    undo: bool,
    are_hands: HandPairTest,
) -> AcceptedFile:
    """Copy suggestions into empty spans, or undo that, and update the header record of accepted glosses.

    Args:
        revision: The working copy to edit.
        policy: Which unedited suggestions to accept. The user's corrections are always accepted.
        tier_names: The source tiers to edit. Empty means all.
        from_tier_names: The suggestion tiers to copy from. Empty means all.
        undo: Whether to empty the accepted glosses that are unchanged, instead of accepting more.
        are_hands: Pairs the tiers for which the plugin made suggestions.

    Raises:
        EafError: None of the named tiers exists, or it is ambiguous which suggestions belong to which tier.
    """
    document = revision.document
    sources = find_named_tiers(document, tier_names, optional=tier_names) if tier_names else []
    record = refresh_accepted_record(document)
    if undo:
        accepted_tiers = undo_accepted_glosses(revision, sources or document.tiers, record)
    else:
        accepted_tiers = []
        twin_index = TwinIndex(document, are_hands)
        for suggestions in find_tier_suggestions(document, sources, from_tier_names):
            source_name = get_tier_name(suggestions.source)
            logger.debug("%s: accepting into %r from %r", document.path, source_name, suggestions.from_tier)
            rows = record.tiers.setdefault(source_name, {})
            reviewed_suggestions = replace(suggestions, cells=twin_index.apply_twin_reviews(suggestions.cells))
            accepted_tiers.append(_accept_suggestions(revision, reviewed_suggestions, policy, rows))
    if any(decision.outcome in MODIFYING_OUTCOMES for tier in accepted_tiers for decision in tier.decisions):
        record.write_property(revision.root)
    return AcceptedFile(document.path, tuple(accepted_tiers))


def _accept_suggestions(
    revision: Revision, suggestions: TierSuggestions, policy: AcceptancePolicy, rows: dict[str, AcceptedGloss]
) -> AcceptedTier:
    """Fill the spans of one source tier, and add a row to `rows` for each gloss that is filled or confirmed."""
    vocabulary = revision.document.get_vocabulary(suggestions.source)
    gloss_filter = revision.document.get_gloss_filter(suggestions.source)
    stored_rows = revision.document.accepted_record.tiers.get(get_tier_name(suggestions.source), {})
    decisions = []
    for cell in suggestions.cells:
        span = cell.span
        text = normalize_text(cell.suggestion.value)
        if span.is_guess and _is_own_suggestion(cell, stored_rows.get(span.id)):
            outcome = _decide_guess_outcome(cell, policy, rows[span.id])
        else:
            outcome = _decide_outcome(cell, policy, rows.get(span.id))
        if outcome in REASON_BY_OUTCOME and not gloss_filter.allows_gloss(text):
            outcome = Outcome.NOT_IN_VOCABULARY
        if outcome in (*REASON_BY_OUTCOME, Outcome.NOT_IN_VOCABULARY) and is_partial_gloss(text):
            outcome = Outcome.INCOMPLETE
        if outcome in (Outcome.WITHDRAWN, Outcome.KEPT):
            text = normalize_text(span.value)
        if outcome is Outcome.WITHDRAWN:
            revision.set_gloss(span.id, "")
            del rows[span.id]
        elif outcome is Outcome.CONFIRMED:
            text = normalize_text(span.value)
            rows[span.id] = build_accepted_row(span, text, span.entry_id, AcceptanceReason.READ)
        elif outcome in REASON_BY_OUTCOME:
            text, entry_id = vocabulary.resolve_entry(text, cell.suggestion.entry_id) if vocabulary else (text, "")
            revision.set_gloss(span.id, text, entry_id)
            rows[span.id] = build_accepted_row(span, text, entry_id, REASON_BY_OUTCOME[outcome])
        if outcome:
            decisions.append(build_decision(span, text, outcome))
        if cell.differs_from_twin:
            decisions.append(build_decision(span, normalize_text(span.value) or text, Outcome.HANDS_DIFFER))
    assign_reference_ids(revision.document.get_annotations(suggestions.source), rows)
    return AcceptedTier(get_tier_name(suggestions.source), suggestions.from_tier, tuple(decisions))


def _is_own_suggestion(cell: SuggestionCell, stored_row: AcceptedGloss | None) -> bool:
    """Return whether the suggestion in `cell` is empty, or is the guess in its span before or after a replacement."""
    text = normalize_text(cell.suggestion.value)
    if not text or cell.span.has_value(text, cell.suggestion.entry_id):
        return True
    was_accepted = stored_row is not None and cell.suggestion.has_value(stored_row.text, stored_row.entry_id)
    return cell.state is ReviewState.UNTOUCHED and (was_accepted or is_respelling(cell.span, text))


def _decide_guess_outcome(cell: SuggestionCell, policy: AcceptancePolicy, row: AcceptedGloss) -> Outcome | None:
    """Return whether the guess in `row` is confirmed or withdrawn, or None if it remains a guess."""
    if cell.state.is_unusable or cell.state is ReviewState.ABSENT:
        return None
    if cell.state is ReviewState.REJECTED:
        may_empty = row.reason is AcceptanceReason.GUESSED and cell.span.skip_reason is not Skip.DUPLICATE_ID
        return Outcome.WITHDRAWN if may_empty else Outcome.KEPT
    is_read = cell.state is ReviewState.CORRECTED or (policy.is_reviewed(cell.span) and not cell.is_renewed)
    return Outcome.CONFIRMED if is_read else None


def _decide_outcome(cell: SuggestionCell, policy: AcceptancePolicy, row: AcceptedGloss | None) -> Outcome | None:
    """Return None if there is nothing to change or report. `row` is what an earlier run accepted for the span."""
    span = cell.span
    suggestion = cell.suggestion
    text = normalize_text(suggestion.value)
    has_new_text = bool(text) and not span.has_value(text, suggestion.entry_id)
    is_corrected = cell.state is ReviewState.CORRECTED
    was_accepted = row is not None and suggestion.has_value(row.text, row.entry_id)
    if not has_new_text:
        return None
    if cell.state.is_unusable:
        return Outcome[cell.state.name]
    if normalize_text(span.value):
        return Outcome.CONFLICT if is_corrected and not was_accepted else None
    if Skip.DUPLICATE_ID in (span.skip_reason, suggestion.skip_reason):
        return Outcome.DUPLICATE_ID
    is_own_correction = is_corrected and cell.correction_outcome is not Outcome.FROM_OTHER_HAND
    if row is not None and row.is_idle_hand and not is_own_correction:
        return Outcome.IDLE_HAND
    # A user who emptied one hand's accepted gloss has decided that the sign is one-handed, whatever its gloss.
    if was_accepted or (row is not None and cell.correction_outcome is Outcome.FROM_OTHER_HAND):
        return Outcome.CLEARED
    if is_corrected:
        return cell.correction_outcome
    if policy.is_reviewed(span) and not cell.is_renewed:
        return Outcome.READ
    if policy.is_confident(cell):
        return Outcome.GUESSED
    return Outcome.RENEWED if policy.is_reviewed(span) else Outcome.WAITING
