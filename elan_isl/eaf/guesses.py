"""Identifying guesses: glosses that were accepted unread, and that the user has not edited since.

A guess is never used for training or scoring, so a span that may contain one is treated as a guess.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from elan_isl.eaf.elements import Annotation, normalize_text
from elan_isl.eaf.header_records import AcceptedGloss
from elan_isl.eaf.provenance import RowIndex
from elan_isl.eaf.text_checksums import COPIED_TIER_SUFFIX_PATTERN, fold_spelling
from elan_isl.spans import IntervalIndex

AcceptedRowsByTier = Mapping[str, Mapping[str, AcceptedGloss]]


def has_guesses(rows_by_tier: AcceptedRowsByTier, tier_name: str) -> bool:
    """Return whether `rows_by_tier` records a guess for `tier_name`, or for the tier that it is a copy of."""
    return any(row.is_guess for row in _collect_tier_rows(rows_by_tier, tier_name).values())


def mark_guesses(
    spans: Sequence[Annotation],
    rows_by_tier: AcceptedRowsByTier,
    tier_name: str,
    find_edited_candidates: Callable[[Annotation], list[str]],
) -> list[Annotation]:
    """Return `spans` with `is_guess` set. A guess that Find and Replace changed is still a guess.

    Args:
        spans: The spans of one tier.
        rows_by_tier: The record of accepted glosses.
        tier_name: The name of the tier.
        find_edited_candidates: Returns the candidate lists of a span, except those that are as `annotate` wrote them.
    """
    rows = _collect_tier_rows(rows_by_tier, tier_name)
    if not rows:
        return list(spans)
    row_index = RowIndex(rows)
    unmoved_ids = {span.id for span in spans if row_index.get_unmoved_row(span)}
    moved_guesses = RowIndex(
        {span_id: row for span_id, row in rows.items() if row.is_guess and span_id not in unmoved_ids}
    )

    texts_by_id = {span.id: normalize_text(span.value) for span in spans}
    tier_texts = set(texts_by_id.values())
    moved_texts = {text for span_id, text in texts_by_id.items() if span_id not in unmoved_ids and span_id not in rows}

    def was_replaced(span: Annotation, row: AcceptedGloss) -> bool:
        """Return whether other occurrences of the text in `row` have changed in the same way as `span`."""
        text = texts_by_id[span.id]
        if not text or row.text in tier_texts:
            return False
        if span.id != row.reference_id and texts_by_id.get(row.reference_id) == text:
            return True
        candidate_lists = find_edited_candidates(span)
        has_new_text, has_old_text = (
            any(candidates.startswith(f"{gloss} 0.") for candidates in candidate_lists) for gloss in (text, row.text)
        )
        return has_new_text and not has_old_text

    def has_guess(span: Annotation, row: AcceptedGloss) -> bool:
        return span.has_value(row.text, row.entry_id) or is_respelling(span, row.text) or was_replaced(span, row)

    def is_guess(span: Annotation) -> bool:
        if span.id in unmoved_ids:
            row = rows[span.id]
            # A merge and a split can restore the times of a span, and leave both parts with the joined text.
            was_merged = texts_by_id[span.id] in moved_texts and _contains_gloss(span, row.text)
            return row.is_guess and (has_guess(span, row) or was_merged)
        return any(
            has_guess(span, row) or _contains_gloss(span, row.text) for row in moved_guesses.find_source_rows(span)
        )

    return [replace(span, is_guess=True) if is_guess(span) else span for span in spans]


def is_respelling(annotation: Annotation, gloss: str) -> bool:
    """Return whether the value of `annotation` differs from `gloss` at most in case and word separators."""
    return fold_spelling(annotation.value) == fold_spelling(gloss)


def inherits_guess(span: Annotation, saved_guesses: IntervalIndex[Annotation]) -> bool:
    """Return whether an unsaved split, merge or retiming may have put one of `saved_guesses` into `span`."""
    return any(_contains_gloss(span, normalize_text(guess.value)) for guess in saved_guesses.find_overlapping(span))


def _contains_gloss(span: Annotation, gloss: str) -> bool:
    """Return whether the value of `span` contains `gloss` as whole words, as it does after a split or a merge."""
    words = span.value.split()
    sequences = (" ".join(words[start:end]) for end in range(len(words) + 1) for start in range(end))
    return fold_spelling(gloss) in map(fold_spelling, sequences)


def _collect_tier_rows(rows_by_tier: AcceptedRowsByTier, tier_name: str) -> dict[str, AcceptedGloss]:
    original_name = COPIED_TIER_SUFFIX_PATTERN.sub("", tier_name)
    return {**rows_by_tier.get(original_name, {}), **rows_by_tier.get(tier_name, {})}
