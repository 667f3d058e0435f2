"""Reading the choice tier, on which a digit selects a candidate, 0 rejects all, and other text is the gloss."""

import unicodedata
from dataclasses import replace

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, get_tier_name, normalize_text
from elan_isl.results import Outcome
from elan_isl.tiers.candidate_format import is_partial_gloss, parse_candidate_glosses
from elan_isl.tiers.suggestion_tiers import (
    EMPTY_ANNOTATION,
    ReviewState,
    SuggestionCell,
    SuggestionTiers,
    find_suggestion_tiers,
)


def apply_choices(tiers: SuggestionTiers) -> list[SuggestionCell]:
    """Return the cells of `tiers`. Where a span has a choice, the cell's suggestion is the gloss that it selects."""
    return [_apply_choice(tiers, cell) for cell in tiers.cells]


def find_unaccepted_texts(document: Document) -> list[tuple[str, Annotation, str]]:
    """Return the tier name, the span and the gloss of each choice or correction for an empty span of `document`."""
    return [
        (get_tier_name(tiers.source), cell.span, normalize_text(cell.suggestion.value))
        for tiers in find_suggestion_tiers(document)
        for cell in apply_choices(tiers)
        if cell.state is ReviewState.CORRECTED and not normalize_text(cell.span.value)
    ]


def _apply_choice(tiers: SuggestionTiers, cell: SuggestionCell) -> SuggestionCell:
    span = cell.span
    choice = tiers.choice.get_cell_text(span.id)
    if not choice:
        return cell
    symbols = _fold_symbols(choice)
    rejected_cell = replace(cell, suggestion=EMPTY_ANNOTATION, state=ReviewState.REJECTED)
    if symbols and set(symbols) <= {"0"} and (len(symbols) == 1 or cell.state.is_stale):
        is_own_text = cell.state in (ReviewState.CORRECTED, ReviewState.STALE_EDIT)
        return cell if is_own_text or cell.state.is_stale else rejected_cell

    gloss: str | None = choice
    # A text such as "12" or "2." is more probably a mistyped digit than a gloss, and so is a merge of two digits.
    if not symbols or (any(map(str.isdecimal, symbols)) and not any(map(str.isalpha, symbols))):
        glosses = parse_candidate_glosses(tiers.candidates.get_cell_text(span.id))
        gloss = {str(rank): candidate for rank, candidate in enumerate(glosses, 1)}.get(symbols)
        is_unusable = gloss is None or is_partial_gloss(gloss) or cell.state.is_stale
        if is_unusable and span.has_user_text:
            return rejected_cell  # The user has since typed the gloss, which supersedes the digit.

    text = gloss or choice
    if cell.state.is_stale:
        state = ReviewState.STALE_EDIT
    elif gloss is None:
        state = ReviewState.INVALID_CHOICE
    elif _is_contradicted(cell, gloss):
        if is_partial_gloss(gloss):
            return cell  # The user completed the partial candidate on the suggestion tier.
        state = ReviewState.AMBIGUOUS_CHOICE
    else:
        state = ReviewState.CORRECTED
    suggestion = replace(span, id=tiers.choice.get_cell_id(span.id), value=text, entry_id="", is_guess=False)
    return SuggestionCell(span, suggestion, state, correction_outcome=Outcome.CHOSEN)


def _is_contradicted(cell: SuggestionCell, gloss: str) -> bool:
    """Return whether the user changed the suggestion in `cell` to another whole gloss than `gloss`."""
    text = normalize_text(cell.suggestion.value)
    return cell.state is ReviewState.CORRECTED and text != gloss and not is_partial_gloss(text)


def _fold_symbols(text: str) -> str:
    """Return `text` without spaces and invisible characters, and with the digits of any script or width in ASCII."""
    return "".join(
        str(unicodedata.decimal(character, character))
        for character in unicodedata.normalize("NFKC", text)
        if not character.isspace() and unicodedata.category(character) != "Cf"
    )
