"""Gloss suggestions for recordings: rank the glosses for each embedded span, and select the confident ones."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from elan_isl.corpus.corpus_file import Recording, get_configured_prefixes
from elan_isl.corpus.gloss_types import learn_gloss_types
from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.eaf.vocabulary import Vocabulary
from elan_isl.errors import Skip
from elan_isl.results import Caution, Suggestion
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan, EmbeddingResult
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.partial_candidates import find_partial_candidates
from elan_isl.tasks.gloss_recognition.selection import select_caution, select_suggestions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SuggestionResult:
    """The outcome of `suggest_glosses`."""

    suggestions: dict[Recording, list[Suggestion]] = field(default_factory=dict)
    example_count: int = 0
    gloss_count: int = 0
    caution: Caution | None = None


def suggest_glosses(
    embedded: EmbeddingResult, spans: Sequence[EmbeddedSpan], classifier: GlossClassifier, precision: float
) -> SuggestionResult:
    """Return a Suggestion for each of `spans`, grouped by recording.

    Args:
        embedded: The embeddings of all spans of the recordings.
        spans: Those of `embedded.spans` that need a suggestion.
        classifier: Ranks the glosses.
        precision: The target fraction of suggestions that are correct.
    """
    query_spans = [span for span in spans if not isinstance(span.outcome, Skip)]
    queries = embedded.examples.select_rows(np.array([span.outcome for span in query_spans]))
    rankings = classifier.rank_spans(queries)
    group_glosses = find_group_glosses(embedded.recordings)
    selections = select_suggestions(
        rankings,
        queries.signs,
        precision,
        group_glosses=[group_glosses.get((span.recording, span.annotation.id)) for span in query_spans],
        is_allowed=lambda row, gloss: query_spans[row].recording.gloss_filter.allows_gloss(gloss),
    )
    logger.info("Suggested a gloss for %d of %d spans", sum(bool(one.gloss) for one in selections), len(spans))

    decisions = zip(rankings, selections, strict=True)
    suggestions: dict[Recording, list[Suggestion]] = {recording: [] for recording in embedded.recordings}
    for span in spans:
        annotation = span.annotation
        if isinstance(span.outcome, Skip):
            suggestion = Suggestion(annotation.id, *annotation.times, skipped=span.outcome)
        else:
            ranking, selection = next(decisions)
            suggestion = Suggestion(
                annotation.id,
                *annotation.times,
                gloss=selection.gloss,
                candidates=ranking.candidates,
                by_group=selection.by_group,
            )
            if span.recording.vocabulary:
                suggestion = _translate_suggestion(suggestion, span.recording.vocabulary)
        suggestions[span.recording].append(suggestion)
    return SuggestionResult(suggestions, caution=select_caution(rankings, selections))


def add_partial_candidates(result: SuggestionResult, embedded: EmbeddingResult, examples: Examples) -> SuggestionResult:
    """Return `result` with the partial candidates that `examples` support, for the spans of `embedded`."""
    glosses = (sign.gloss for sign in examples.signs)
    gloss_types = learn_gloss_types(glosses, get_configured_prefixes(embedded.recordings))
    if not gloss_types.prefixes:
        return result
    rows = {
        (span.recording, span.annotation.id): span.outcome
        for span in embedded.spans
        if not isinstance(span.outcome, Skip)
    }
    ranked = {
        (recording, suggestion.annotation_id): suggestion.candidates[0].probability
        for recording, suggestions in result.suggestions.items()
        for suggestion in suggestions
        if suggestion.candidates
    }
    queries = embedded.examples.select_rows(np.array([rows[key] for key in ranked]))
    partials = dict(
        zip(ranked, find_partial_candidates(examples, gloss_types, queries, [*ranked.values()]), strict=True)
    )
    updated_suggestions = {
        recording: [
            replace(suggestion, partial=partials.get((recording, suggestion.annotation_id)))
            for suggestion in suggestions
        ]
        for recording, suggestions in result.suggestions.items()
    }
    return replace(result, suggestions=updated_suggestions)


def _translate_suggestion(suggestion: Suggestion, vocabulary: Vocabulary) -> Suggestion:
    """Return `suggestion` with its glosses in the language of `vocabulary`."""
    candidates = tuple(
        replace(candidate, gloss=vocabulary.translate_gloss(candidate.gloss)) for candidate in suggestion.candidates
    )
    return replace(
        suggestion, gloss=suggestion.gloss and vocabulary.translate_gloss(suggestion.gloss), candidates=candidates
    )


def find_group_glosses(recordings: Iterable[Recording]) -> dict[tuple[Recording, str], str]:
    """Return the gloss of the group of each empty span in `recordings`, by recording and annotation id.

    The groups are those that `cluster` wrote. A group has a gloss if the user gave its members exactly one.
    """
    members = [
        (recording, annotation, recording.group_ids[annotation.id])
        for recording in recordings
        for annotation in recording.annotations
        if annotation.id in recording.group_ids
    ]
    glosses_by_group = defaultdict(set)
    for _, annotation, group_id in members:
        if gloss := get_training_gloss(annotation):
            glosses_by_group[group_id].add(gloss)
    return {
        (recording, annotation.id): min(glosses_by_group[group_id])
        for recording, annotation, group_id in members
        if len(glosses_by_group[group_id]) == 1 and not annotation.value.strip()
    }
