"""Applying the review of a two-handed sign on one hand's tier to its twin on the other hand's tier."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, Element, normalize_text
from elan_isl.results import Outcome
from elan_isl.spans import IntervalIndex, overlaps_half_of_shorter
from elan_isl.tiers.choices import apply_choices
from elan_isl.tiers.plugin_tiers import find_plugin_runs
from elan_isl.tiers.suggestion_tiers import EMPTY_ANNOTATION, ReviewState, SuggestionCell, find_suggestion_tiers

HandPairTest = Callable[[Element, Element], bool]
"""Returns whether two tiers are the two hands of one signer."""


class _Twin(NamedTuple):
    cell: SuggestionCell
    is_leading: bool
    """Whether this hand leads the sign, so that rejecting its suggestion also rejects the other hand's."""


class TwinIndex:
    """The twin of each suggestion for a two-handed sign in `document`.

    `annotate` records its twins. The plugin cannot, so its twins are found on the tiers that `are_hands` pairs.
    """

    def __init__(self, document: Document, are_hands: HandPairTest) -> None:
        self._twins = dict([*_find_recorded_twins(document), *_find_plugin_twins(document, are_hands)])

    def apply_twin_reviews(self, cells: Sequence[SuggestionCell]) -> list[SuggestionCell]:
        """Return `cells`, with the review of its twin applied to each one that the user has not edited."""
        return [_apply_twin_review(cell, self._twins[cell]) if cell in self._twins else cell for cell in cells]


def _apply_twin_review(cell: SuggestionCell, twin: _Twin) -> SuggestionCell:
    own_edit = _get_user_edit(cell)
    twin_edit = _get_user_edit(twin.cell)
    if own_edit and twin_edit:
        return replace(cell, differs_from_twin=not own_edit.has_value(normalize_text(twin_edit.value)))
    if cell.state is not ReviewState.UNTOUCHED or cell.span.has_user_text:
        return cell
    if twin_edit:
        # The two tiers may have different vocabularies, so the entry is looked up by its text.
        suggestion = replace(twin_edit, entry_id="")
        return SuggestionCell(cell.span, suggestion, ReviewState.CORRECTED, correction_outcome=Outcome.FROM_OTHER_HAND)
    if twin.cell.span.has_user_text:
        return cell
    if twin.cell.state is ReviewState.REJECTED and twin.is_leading:
        return SuggestionCell(cell.span, EMPTY_ANNOTATION, ReviewState.REJECTED)
    if twin.cell.state.is_unusable and twin.cell.state.may_be_user_text:
        # The user may disagree with the shared suggestion, so it must not be accepted as read.
        return SuggestionCell(cell.span, twin.cell.suggestion, twin.cell.state)
    return cell


def _get_user_edit(cell: SuggestionCell) -> Annotation | None:
    """Return the user's text in the span of `cell`, unless that is the unedited suggestion, or else the correction."""
    if not cell.span.has_user_text:
        return cell.suggestion if cell.state is ReviewState.CORRECTED else None
    has_suggestion = cell.span.has_value(normalize_text(cell.suggestion.value), cell.suggestion.entry_id)
    return None if has_suggestion and cell.state is not ReviewState.CORRECTED else cell.span


def _find_recorded_twins(document: Document) -> Iterator[tuple[SuggestionCell, _Twin]]:
    tier_sets = find_suggestion_tiers(document)
    twin_ids = {
        span_id: row.twin_id for tiers in tier_sets for span_id, row in tiers.record_rows.items() if row.twin_id
    }
    if not twin_ids:
        return
    cells = {cell.span.id: cell for tiers in tier_sets for cell in apply_choices(tiers) if not cell.span.skip_reason}
    for span_id, twin_id in twin_ids.items():
        cell = cells.get(span_id)
        leading_cell = cells.get(twin_id)
        if cell and leading_cell and overlaps_half_of_shorter(cell.span, leading_cell.span):
            yield cell, _Twin(leading_cell, is_leading=True)
            yield leading_cell, _Twin(cell, is_leading=False)


def _find_plugin_twins(document: Document, are_hands: HandPairTest) -> Iterator[tuple[SuggestionCell, _Twin]]:
    """Pair the overlapping suggestions that have the same top candidate, from one run on each hand's tier.

    A gloss in a span may be older than the run, so only a correction of the suggestion counts as a review.
    """
    runs = find_plugin_runs(document)
    sources = {run: run.find_closest_tier() for run in runs} if len(runs) > 1 else {}
    for (run, source), (other_run, other_source) in permutations(sources.items(), 2):
        is_only_run = list(sources.values()).count(other_source) == 1
        if source is None or other_source is None or not is_only_run or not are_hands(source, other_source):
            continue
        other_cells = other_run.build_cells(document.get_annotations(other_source))
        corrections = {
            cell.span: replace(cell, span=replace(cell.span, value=""))
            for cell in other_cells
            if cell.state is ReviewState.CORRECTED
        }
        correction_index = IntervalIndex(corrections)
        for cell in run.build_cells(document.get_annotations(source)):
            top_gloss = run.get_top_gloss(cell.span)
            for span in correction_index.find_overlapping(cell.span):
                if (
                    top_gloss
                    and top_gloss == other_run.get_top_gloss(span)
                    and overlaps_half_of_shorter(cell.span, span)
                ):
                    yield cell, _Twin(corrections[span], is_leading=False)
