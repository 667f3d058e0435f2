"""Identification of the saved tier that a recognizer's input came from. ELAN sends only times and values."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from elan_isl.corpus.corpus_file import CorpusFile
from elan_isl.corpus.recordings import Corpus
from elan_isl.corpus.settings import SETTINGS_FILE_NAME, TierSettings
from elan_isl.eaf.elements import Annotation, Element, get_tier_name, normalize_text
from elan_isl.eaf.guesses import inherits_guess
from elan_isl.errors import EafError
from elan_isl.spans import IntervalIndex
from elan_isl.tiers.candidate_format import has_multiple_candidates
from elan_isl.tiers.gloss_tiers import are_hand_pair, may_be_generated

logger = logging.getLogger(__name__)

SpanKey = tuple[int, int, str]
"""A span's start and end in milliseconds, and its normalized value."""


@dataclass(frozen=True)
class SourceTier:
    """A tier of a saved EAF that the input may have come from."""

    file: CorpusFile
    tier: Element
    annotations: Sequence[Annotation]
    shares_spans: bool
    """False if the input is selections or an unsaved tier. This tier then identifies only the signer."""
    participant: str = ""
    """Empty if tiers of several participants match the input equally well."""
    matches_both_hands: bool = False
    """Whether the tier of the signer's other hand matches the input equally well."""

    @property
    def tier_settings(self) -> TierSettings:
        """The settings that apply to this tier."""
        return self.file.get_tier_settings(self.tier)


class _MatchScore(NamedTuple):
    """How well a saved tier matches the input. Scores are compared field by field."""

    is_identical: bool
    is_user_tier: bool
    same_times_count: int
    same_span_count: int
    is_gloss_tier: bool


def find_source_tier(spans: Sequence[Annotation], eaf_paths: Sequence[Path]) -> SourceTier | None:
    """Return the tier in `eaf_paths` that best matches `spans`, or None if there is no tier.

    Raises:
        EafError: A file cannot be read, `spans` are generated suggestions, or the best matches differ in settings.
    """
    input_keys = set(map(_get_span_key, spans))
    scored_tiers = list(_score_saved_tiers(input_keys, eaf_paths))
    best_score = max((score for score, _ in scored_tiers), default=None)
    values = [value for _, _, value in input_keys if value]
    is_generated_tier = best_score is not None and best_score.is_identical and not best_score.is_user_tier
    if values and (is_generated_tier or all(map(has_multiple_candidates, values))):
        raise EafError("That tier holds suggestions, which are never used as glosses.\n  Choose your own gloss tier.")

    best_matches = [source for score, source in scored_tiers if score == best_score]
    if not best_matches:
        return None
    tier_settings = [source.tier_settings for source in best_matches]
    if len({(settings.video, settings.offset_ms, settings.location) for settings in tier_settings}) > 1:
        raise EafError(
            f"{SETTINGS_FILE_NAME} has different rules for this file's tiers, "
            "and it is not clear which of them the input is.\n"
            "  Save the file, and choose a tier as the input."
        )
    best_match = best_matches[0]
    logger.debug('%s: tier "%s" matches: %s', best_match.file.document.path, get_tier_name(best_match.tier), best_score)
    participants = {source.file.participants[source.tier] for source in best_matches}
    # The guesses on every tier of every file are included, in case the best match is not the real source.
    guesses = [annotation for _, source in scored_tiers for annotation in source.annotations if annotation.is_guess]
    return replace(
        best_match,
        annotations=[*best_match.annotations, *guesses],
        participant=participants.pop() if len(participants) == 1 else "",
        matches_both_hands=any(are_hand_pair(best_match.tier, source.tier) for source in best_matches),
    )


def apply_saved_provenance(spans: Sequence[Annotation], saved_annotations: Sequence[Annotation]) -> list[Annotation]:
    """Return `spans` with `is_guess` and the vocabulary `entry_id` recovered from `saved_annotations`."""
    entry_ids = {_get_span_key(annotation): annotation.entry_id for annotation in reversed(saved_annotations)}
    guesses = [annotation for annotation in saved_annotations if annotation.is_guess]
    guess_keys = set(map(_get_span_key, guesses))
    guess_index = IntervalIndex(guesses)

    def restore_provenance(span: Annotation) -> Annotation:
        key = _get_span_key(span)
        is_guess = key in guess_keys if key in entry_ids else inherits_guess(span, guess_index)
        return replace(span, is_guess=is_guess, entry_id=entry_ids.get(key, ""))

    return list(map(restore_provenance, spans))


def _score_saved_tiers(input_keys: set[SpanKey], eaf_paths: Sequence[Path]) -> Iterator[tuple[_MatchScore, SourceTier]]:
    input_times = {(start_ms, end_ms) for start_ms, end_ms, _ in input_keys}
    corpus = Corpus(eaf_paths, ())
    for eaf_path in eaf_paths:
        try:
            file = corpus.open_file(eaf_path)
            annotations_by_tier = {tier: file.document.get_annotations(tier) for tier in file.document.tiers}
        except EafError as error:  # An unreadable file cannot be skipped, since it may be the one open in ELAN.
            raise EafError(
                f"{eaf_path}: {error}\n  If it is not the file that you have open, choose that under Input."
            ) from error
        gloss_tiers = _select_gloss_tiers(file)
        for tier, annotations in annotations_by_tier.items():
            saved_keys = set(map(_get_span_key, annotations))
            score = _MatchScore(
                is_identical=bool(input_keys) and saved_keys == input_keys,
                is_user_tier=not may_be_generated(tier),
                same_times_count=len(input_times & {annotation.times for annotation in annotations}),
                same_span_count=len(saved_keys & input_keys),
                is_gloss_tier=tier in gloss_tiers,
            )
            yield score, SourceTier(file, tier, annotations, shares_spans=score.same_times_count > 0)


def _select_gloss_tiers(file: CorpusFile) -> list[Element]:
    try:
        return file.select_tiers()
    except EafError as error:  # The user chose the input tier, so detection is not required.
        logger.debug("%s: no gloss tier was detected: %s", file.document.path, error)
        return []


def _get_span_key(annotation: Annotation) -> SpanKey:
    return annotation.start_ms, annotation.end_ms, normalize_text(annotation.value)
