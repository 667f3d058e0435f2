"""Deriving the training label from an annotation's value."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from elan_isl.corpus.placeholders import has_question_mark, is_placeholder
from elan_isl.eaf.elements import Annotation, normalize_text

DOUBT_CACHE_SIZE = 1 << 14
# Pasted text often contains soft hyphens, directional marks and word joiners.
INVISIBLE_CHARACTER_PATTERN = re.compile("[\u00ad\u200e\u200f\u202a-\u202e\u2060]")


def normalize_gloss(text: str) -> str:
    """Return `text` without invisible characters, and with its whitespace and Unicode form normalized."""
    return normalize_text(INVISIBLE_CHARACTER_PATTERN.sub("", text))


def get_training_gloss(annotation: Annotation) -> str:
    """Return the label of `annotation`, which is empty for an unreviewed guess or a doubted gloss."""
    return "" if annotation.is_guess or is_doubted(annotation) else normalize_gloss(annotation.value)


def is_doubted(annotation: Annotation) -> bool:
    """Return whether `annotation` has a question mark or is a placeholder, such as XXX."""
    return annotation.is_placeholder or is_doubted_gloss(annotation.value)


def is_doubted_gloss(text: str, placeholders: Sequence[str] = ()) -> bool:
    """Return whether `text` has a question mark, is a common placeholder, or matches one of `placeholders`."""
    return _is_doubted_text(text, tuple(placeholders))


@lru_cache(DOUBT_CACHE_SIZE)  # A corpus repeats its glosses, and each span is tested several times.
def _is_doubted_text(text: str, placeholders: tuple[str, ...]) -> bool:
    return has_question_mark(text) or is_placeholder(normalize_gloss(text), placeholders)


def mark_placeholders(annotations: Iterable[Annotation], placeholders: Sequence[str]) -> list[Annotation]:
    """Return `annotations` with `is_placeholder` set on those that match the settings' `placeholders`."""
    if not placeholders:
        return list(annotations)
    return [
        replace(span, is_placeholder=is_placeholder(normalize_gloss(span.value), placeholders)) for span in annotations
    ]


def apply_spellings(annotations: Iterable[Annotation], spellings: Mapping[str, str]) -> tuple[Annotation, ...]:
    """Return `annotations` with each variant in `spellings` replaced by its canonical gloss."""
    return tuple(_apply_spelling(annotation, spellings) for annotation in annotations)


def _apply_spelling(annotation: Annotation, spellings: Mapping[str, str]) -> Annotation:
    canonical_gloss = spellings.get(get_training_gloss(annotation))
    # The vocabulary entry is cleared, because it identifies the variant.
    return replace(annotation, value=canonical_gloss, entry_id="") if canonical_gloss else annotation
