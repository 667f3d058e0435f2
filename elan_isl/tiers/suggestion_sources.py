"""Pairing each source tier with the suggestions to accept, which come from annotate or from the ELAN plugin."""

from collections.abc import Sequence
from dataclasses import dataclass

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Element, get_tier_name, normalize_text
from elan_isl.eaf.guesses import has_guesses
from elan_isl.errors import EafError
from elan_isl.tiers.choices import apply_choices
from elan_isl.tiers.gloss_tiers import prefer_gloss_tiers, quote_names, quote_tier_names
from elan_isl.tiers.plugin_tiers import PluginRun, find_plugin_runs
from elan_isl.tiers.suggestion_tiers import EMPTY_ANNOTATION, ReviewState, SuggestionCell, find_suggestion_tiers


@dataclass(frozen=True)
class TierSuggestions:
    """The suggestions for the spans of one source tier."""

    source: Element
    from_tier: str | None
    """The name of the suggestion tier. None if the source tier has only guesses from an earlier run."""
    cells: list[SuggestionCell]


def find_tier_suggestions(
    document: Document, sources: Sequence[Element], from_tier_names: Sequence[str]
) -> list[TierSuggestions]:
    """Return at most one set of suggestions for each source tier.

    Args:
        document: The document to search.
        sources: The source tiers to consider. Empty means all.
        from_tier_names: The names of the suggestion tiers to consider. Empty means all.

    Raises:
        EafError: No tier has one of `from_tier_names`, or the pairing is ambiguous.
    """
    tier_pairs = {
        pair.tiers[0] if pair.suggested.tier is not None else pair.tiers[-1]: pair
        for pair in find_suggestion_tiers(document)
        if pair.suggested.tier is not None or any(map(pair.choice.get_cell_text, pair.choice.cells_by_span_id))
    }
    plugin_runs = {run.tier: run for run in find_plugin_runs(document)}
    selected_tiers = _select_suggestion_tiers([*tier_pairs, *plugin_runs], from_tier_names)
    matches = [
        TierSuggestions(pair.source, get_tier_name(tier), apply_choices(pair))
        for tier, pair in tier_pairs.items()
        if tier in selected_tiers and (not sources or pair.source in sources)
    ]
    for tier, run in plugin_runs.items():
        source = _find_source_tier(run, sources) if tier in selected_tiers and run.suggestions else None
        if source is not None:
            cells = run.build_cells(document.get_annotations(source))
            matches.append(TierSuggestions(source, get_tier_name(tier), cells))
    _check_sources_are_unique(matches)
    if from_tier_names:
        return matches
    # Guesses remain after the generated tiers are removed, and can still be confirmed.
    matched_sources = {match.source for match in matches}
    for tier in sources or document.tiers:
        if tier not in matched_sources and has_guesses(document.accepted_record.tiers, get_tier_name(tier)):
            spans = document.get_annotations(tier)
            cells = [SuggestionCell(span, EMPTY_ANNOTATION, ReviewState.UNTOUCHED) for span in spans]
            matches.append(TierSuggestions(tier, None, cells))
    return matches


def _select_suggestion_tiers(tiers: list[Element], names: Sequence[str]) -> list[Element]:
    """Return the `tiers` with these `names`. One match is sufficient, because tier names vary within a corpus."""
    if not names:
        return tiers
    normalized_names = set(map(normalize_text, names))
    selected_tiers = [tier for tier in tiers if normalize_text(get_tier_name(tier)) in normalized_names]
    if not selected_tiers:
        raise EafError(
            f"has no suggestions on a tier {quote_names(names)}.\n"
            f"  Its tiers of suggestions: {quote_tier_names(tiers) or 'none'}"
        )
    return selected_tiers


def _find_source_tier(run: PluginRun, sources: Sequence[Element]) -> Element | None:
    tiers = prefer_gloss_tiers([tier for tier in run.find_source_tiers() if not sources or tier in sources])
    if not tiers:
        return None
    if len(tiers) == 1:
        return tiers[0]
    raise EafError(
        f'tier "{get_tier_name(run.tier)}" matches the spans of several tiers: {quote_tier_names(tiers)}.\n'
        "  Pass `tiers` with the one to fill."
    )


def _check_sources_are_unique(matches: Sequence[TierSuggestions]) -> None:
    for match in matches:
        names = [str(other.from_tier) for other in matches if other.source is match.source]
        if len(names) > 1:
            raise EafError(
                f'has several tiers of suggestions for "{get_tier_name(match.source)}": {quote_names(names)}.\n'
                "  Pass `from_tiers` with the one that you reviewed."
            )
