"""Reading the suggestion and candidate tiers that the ELAN plugin created.

They have no parent tier and no header record, so a suggestion is classified from its times and candidates alone.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, Element, get_tier_name, normalize_text
from elan_isl.eaf.guesses import is_respelling
from elan_isl.eaf.header_records import SuggestionTierKind
from elan_isl.options import MIN_SUGGESTED_PERCENT
from elan_isl.spans import IntervalIndex
from elan_isl.tiers.candidate_format import parse_top_candidate, split_merged_lists
from elan_isl.tiers.child_tiers import ChildTierKind
from elan_isl.tiers.gloss_tiers import find_user_tiers, prefer_gloss_tiers
from elan_isl.tiers.suggestion_tiers import EMPTY_ANNOTATION, ReviewState, SuggestionCell


def find_plugin_tiers(document: Document, kind: ChildTierKind) -> dict[str, Element]:
    """Return the plugin's tiers of `kind` in `document`, by the suffix that ELAN gives each run: "", "-1" and so on."""
    tiers_by_suffix = {}
    for tier in document.tiers:
        match = re.fullmatch(rf"ISL-{kind}(-\d+)?", get_tier_name(tier))
        if match and not tier.get("PARENT_REF"):
            tiers_by_suffix[match[1] or ""] = tier
    return tiers_by_suffix


class PluginRun:
    """The output of one run of the plugin: the suggestion tier of `document` with `suffix`, and its candidates."""

    def __init__(self, document: Document, suffix: str) -> None:
        suggested_tiers = find_plugin_tiers(document, SuggestionTierKind.SUGGESTED)
        candidate_tiers = find_plugin_tiers(document, SuggestionTierKind.CANDIDATES)
        self.document = document
        self.tier = suggested_tiers[suffix]
        # ELAN numbers the two names independently, so the suffixes no longer pair the tiers after one is deleted.
        self._is_paired = suggested_tiers.keys() == candidate_tiers.keys()
        matching_tiers = [candidate_tiers[suffix]] if self._is_paired else candidate_tiers.values()
        self._candidate_cells = [cell for tier in matching_tiers for cell in document.get_annotations(tier)]
        self._candidate_index = IntervalIndex(self._candidate_cells)
        self.suggestions = [cell for cell in document.get_annotations(self.tier) if normalize_text(cell.value)]
        self._times = {cell.times for cell in [*self.suggestions, *(self._candidate_cells if self._is_paired else ())]}

    def find_source_tiers(self) -> list[Element]:
        """Return the possible input tiers: those that share at least half as many span times as the best match."""
        match_counts = {
            tier: len(self._times & self.document.get_span_times(tier)) for tier in find_user_tiers(self.document)
        }
        max_count = max(match_counts.values(), default=0)
        return [tier for tier, match_count in match_counts.items() if 2 * match_count >= max_count]

    def find_closest_tier(self) -> Element | None:
        """Return the gloss tier whose span times differ least from this run's, or None if there is a tie."""
        difference_counts = {
            tier: len(self._times ^ self.document.get_span_times(tier))
            for tier in prefer_gloss_tiers(self.find_source_tiers())
        }
        tiers = [tier for tier, count in difference_counts.items() if count == min(difference_counts.values())]
        return tiers[0] if len(tiers) == 1 else None

    def get_top_gloss(self, span: Annotation) -> str:
        """Return the gloss of the first candidate at the times of `span`, or "" if there is none."""
        cells = (cell for cell in self._candidate_index.find_overlapping(span) if cell.times == span.times)
        top_candidate = next((parse_top_candidate(cell.value) for cell in cells), None)
        return top_candidate.gloss if top_candidate else ""

    def build_cells(self, spans: Sequence[Annotation]) -> list[SuggestionCell]:
        """Return a cell for each of `spans` and for each suggestion whose times match no span, in time order."""
        suggestions_by_times = {cell.times: cell for cell in self.suggestions if not cell.skip_reason}
        cells = []
        for span in spans:
            if suggestion := suggestions_by_times.get(span.times):
                state, percent = self.classify_suggestion(suggestion)
                cells.append(SuggestionCell(span, suggestion, state, percent))
            else:
                cells.append(SuggestionCell(span, EMPTY_ANNOTATION, self._classify_missing_suggestion(span)))
        matched_ids = {cell.suggestion.id for cell in cells}
        span_index = IntervalIndex(spans)
        cells += [self._build_stale_cell(cell, span_index) for cell in self.suggestions if cell.id not in matched_ids]
        return sorted(cells, key=lambda cell: cell.span.times)

    def classify_suggestion(self, suggestion: Annotation) -> tuple[ReviewState, int]:
        """Return the review state of `suggestion` and its probability in percent.

        The plugin only ever suggests its top candidate, so any other text is the user's.
        """
        text = normalize_text(suggestion.value)
        overlapping_cells = list(self._candidate_index.find_overlapping(suggestion))
        unmoved_cells = [
            cell
            for cell in overlapping_cells
            if cell.times == suggestion.times and len(split_merged_lists(cell.value)) == 1
        ]
        candidate_cells = unmoved_cells or overlapping_cells
        top_candidates = list(filter(None, (parse_top_candidate(cell.value) for cell in candidate_cells)))
        matching_percents = [candidate.percent for candidate in top_candidates if candidate.gloss == text]
        is_respelled = any(
            candidate.gloss != text and is_respelling(suggestion, candidate.gloss) for candidate in top_candidates
        )
        if overlapping_cells and not unmoved_cells:
            return ReviewState.STALE if matching_percents else ReviewState.STALE_EDIT, 0
        if suggested_percents := [percent for percent in matching_percents if percent >= MIN_SUGGESTED_PERCENT]:
            return ReviewState.UNTOUCHED, min(suggested_percents)
        return (
            ReviewState.CORRECTED if top_candidates and self._is_paired and not is_respelled else ReviewState.UNKNOWN,
            0,
        )

    def _classify_missing_suggestion(self, span: Annotation) -> ReviewState:
        """A guess that is the top candidate of its span was a suggestion, which the user has since removed."""
        was_suggested = span.is_guess and self.classify_suggestion(span)[0] is ReviewState.UNTOUCHED
        return ReviewState.REJECTED if was_suggested and self._is_paired else ReviewState.ABSENT

    def _build_stale_cell(self, suggestion: Annotation, span_index: IntervalIndex[Annotation]) -> SuggestionCell:
        """Pair `suggestion` with an overlapping span that has its text, or else with an empty placeholder span."""
        text = normalize_text(suggestion.value)
        agreeing_spans = (span for span in span_index.find_overlapping(suggestion) if span.has_value(text))
        span = next(agreeing_spans, replace(suggestion, id="", value=""))
        state, _ = self.classify_suggestion(suggestion)
        return SuggestionCell(span, suggestion, ReviewState.STALE_EDIT if state.may_be_user_text else ReviewState.STALE)


def find_plugin_runs(document: Document) -> list[PluginRun]:
    """Return one run for each of the plugin's suggestion tiers in `document`."""
    return [PluginRun(document, suffix) for suffix in find_plugin_tiers(document, SuggestionTierKind.SUGGESTED)]
