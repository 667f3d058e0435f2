"""Revising the suggestions for spans that coincide on the tiers of a signer's two hands.

Such spans are ranked as one sign. One hand leads, and keeps that suggestion. The other hand gets the same suggestion
if the sign is two-handed, its own if it is raised for another reason, and none if it is lowered.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.corpus.hand_tiers import find_twin_spans
from elan_isl.eaf.elements import Annotation, normalize_text
from elan_isl.errors import Skip
from elan_isl.options import HANDS_BY_SIDE, Articulator
from elan_isl.results import Candidate, Suggestion
from elan_isl.tasks.gloss_recognition.embedder import Embedder
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan, EmbeddingResult
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.handedness import MIN_TWO_HANDED_PROBABILITY, estimate_two_handed_probability
from elan_isl.tasks.gloss_recognition.handedness_evidence import HandednessEvidence
from elan_isl.tasks.gloss_recognition.inference import SuggestionResult
from elan_isl.tasks.gloss_recognition.model_file import Model
from elan_isl.tracking.hand_activity import HandActivity, infer_dominant_hand, isolate_hand, measure_hand_activity
from elan_isl.tracking.sample_format import FloatArray, Samples
from elan_isl.tracking.span_samples import SpanKey, map_span_samples

SuggestFunction = Callable[[EmbeddingResult, Sequence[EmbeddedSpan]], SuggestionResult]


@dataclass(frozen=True)
class _SecondHand:
    """An empty span whose twin, on the other hand's tier, leads the sign."""

    span: EmbeddedSpan
    hand: Articulator
    """The span's own hand, left or right."""
    activity: HandActivity
    twin: Annotation
    shared_suggestion: Suggestion
    """The suggestion for the sign as a whole."""

    @property
    def twin_gloss(self) -> str:
        """The gloss that the user gave the twin, if any."""
        return get_training_gloss(self.twin)

    @property
    def gloss(self) -> str:
        """The gloss of the sign, or "". A candidate that is not suggested is too often wrong to be evidence."""
        return self.twin_gloss or self.shared_suggestion.gloss or ""


def assign_hand_suggestions(
    result: SuggestionResult,
    embedded: EmbeddingResult,
    model: Model,
    resources: ComputeResources,
    suggest: SuggestFunction,
) -> SuggestionResult:
    """Return `result` with a revised suggestion for each empty span of a hand that does not lead its sign.

    Args:
        result: The suggestions, in which coinciding spans were ranked with both hands.
        embedded: The spans of the run, including the glossed ones.
        model: The sign network, which embeds a hand alone, and the examples from training.
        resources: The hardware and the cache of samples.
        suggest: Ranks spans of an EmbeddingResult, and selects their suggestions.
    """
    twins = {
        (recording, span_id): twin
        for recording in embedded.recordings
        for span_id, twin in find_twin_spans(recording.annotations, recording.other_hand_annotations).items()
        if recording.hand
    }
    unfinished_recordings = {
        recording
        for recording in embedded.recordings
        if any((recording, span.id) in twins and not normalize_text(span.value) for span in recording.annotations)
    }
    if not unfinished_recordings:
        return result
    suggestions = _index_suggestions(result)
    spans = {_get_key(span): span for span in embedded.spans if not isinstance(span.outcome, Skip)}
    twin_keys = [key for key in spans if key in twins and key[0] in unfinished_recordings]
    activities = map_span_samples(measure_hand_activity, twin_keys, resources)
    second_hands = list(_find_second_hands(spans, twins, activities, suggestions))
    # With one hand lowered, the video is decisive, so no example needs to be read.
    glosses = {second_hand.gloss for second_hand in second_hands if len(second_hand.activity.raised_hands) > 1}
    evidence = HandednessEvidence(glosses, embedded, twins, model, resources)
    raised_counts = Counter(key[0] for key, activity in activities.items() if len(activity.raised_hands) > 1)

    separate_hands = []
    for second_hand in second_hands:
        key = _get_key(second_hand.span)
        recording = second_hand.span.recording
        sign_count = max(len(recording.annotations), len(recording.other_hand_annotations))
        probability = estimate_two_handed_probability(
            second_hand.activity,
            evidence.get_example_probabilities(replace(second_hand.span.sign, gloss=second_hand.gloss)),
            was_left_empty=bool(second_hand.twin_gloss) and recording in evidence.doubling_recordings,
            raised_share=raised_counts[recording] / sign_count,
        )
        if probability >= MIN_TWO_HANDED_PROBABILITY:
            suggestions[key] = _share_suggestion(second_hand, probability)
        else:
            suggestions[key] = Suggestion(key[1], *second_hand.span.annotation.times, is_idle_hand=True)
            if second_hand.hand in second_hand.activity.raised_hands:
                separate_hands.append(second_hand)
    suggestions |= _rank_separately(separate_hands, embedded, model.embedder, resources, suggest)
    revised_suggestions = {
        recording: [old if old.skipped else suggestions[recording, old.annotation_id] for old in old_suggestions]
        for recording, old_suggestions in result.suggestions.items()
    }
    return replace(result, suggestions=revised_suggestions)


def _find_second_hands(
    spans: Mapping[SpanKey, EmbeddedSpan],
    twins: Mapping[SpanKey, Annotation],
    activities: Mapping[SpanKey, HandActivity],
    suggestions: Mapping[SpanKey, Suggestion],
) -> Iterator[_SecondHand]:
    # The times are part of the key, because the ids of a recognizer's input are not those of the saved file.
    suggestions_by_file = {
        (recording.path, span_id, value.start_ms, value.end_ms): value
        for (recording, span_id), value in suggestions.items()
    }
    for key, hand, is_leading_hand in iterate_hand_roles(activities):
        span = spans[key]
        twin = twins[key]
        is_leading = not normalize_text(twin.value) and is_leading_hand
        if not is_leading and not normalize_text(span.annotation.value):
            shared_suggestion = suggestions_by_file.get((span.recording.path, twin.id, *twin.times), suggestions[key])
            yield _SecondHand(span, hand, activities[key], twin, shared_suggestion)


def iterate_hand_roles(activities: Mapping[SpanKey, HandActivity]) -> Iterator[tuple[SpanKey, Articulator, bool]]:
    """Yield each span of `activities`, its tier's hand (left or right), and whether that hand leads the sign."""
    activities_by_recording: dict[Recording, dict[str, HandActivity]] = defaultdict(dict)
    for (recording, span_id), activity in activities.items():
        activities_by_recording[recording][span_id] = activity
    for recording, tier_activities in activities_by_recording.items():
        dominant_hand = _infer_file_dominant_hand(recording, tier_activities.values())
        hand = _resolve_side(recording, dominant_hand)
        for span_id, activity in tier_activities.items():
            yield (recording, span_id), hand, hand is _select_leading_hand(activity, dominant_hand)


def _select_leading_hand(activity: HandActivity, dominant_hand: Articulator) -> Articulator:
    """Return `dominant_hand`, unless only the other hand is raised, or only it moves and is far higher."""
    other_hand = dominant_hand.other
    is_sole_signing_hand = {other_hand} in (activity.raised_hands, activity.moving_hands)
    return other_hand if is_sole_signing_hand and activity.leading_hand is other_hand else dominant_hand


def _infer_file_dominant_hand(recording: Recording, activities: Iterable[HandActivity]) -> Articulator:
    """Return the hand that more often leads in `activities`, or has a span or a gloss of its own. A tie is right.

    Where only two-handed signs have coinciding spans, the video of those hardly shows the dominant hand.
    """
    leading_hands = [activity.leading_hand for activity in activities]
    if recording.hand is not None and recording.hand in HANDS_BY_SIDE:
        for hand, spans in (
            (recording.hand, recording.annotations),
            (recording.hand.other, recording.other_hand_annotations),
        ):
            leading_hands += [hand] * (len(spans) + sum(span.has_user_text for span in spans))
    return infer_dominant_hand(leading_hands) or Articulator.RIGHT


def _resolve_side(recording: Recording, dominant_hand: Articulator) -> Articulator:
    if recording.hand is not None and recording.hand in HANDS_BY_SIDE:
        return recording.hand
    return dominant_hand if recording.hand is Articulator.DOMINANT else dominant_hand.other


def _share_suggestion(second_hand: _SecondHand, probability: float) -> Suggestion:
    """Return the suggestion for the second hand of a sign that is two-handed with `probability`."""
    recording = second_hand.span.recording
    annotation = second_hand.span.annotation
    gloss = second_hand.twin_gloss or second_hand.shared_suggestion.gloss
    is_allowed = bool(gloss) and recording.gloss_filter.allows_gloss(str(gloss))
    if gloss and recording.vocabulary:
        gloss = recording.vocabulary.translate_gloss(gloss)
    suggestion = second_hand.shared_suggestion
    if gloss and second_hand.twin_gloss:
        suggestion = Suggestion(annotation.id, *annotation.times, candidates=(Candidate(gloss, probability),))
    return replace(
        suggestion,
        annotation_id=annotation.id,
        start_ms=annotation.start_ms,
        end_ms=annotation.end_ms,
        gloss=gloss if is_allowed else None,
        twin_id="" if second_hand.twin.has_user_text else second_hand.twin.id,
    )


def _rank_separately(
    second_hands: Sequence[_SecondHand],
    embedded: EmbeddingResult,
    embedder: Embedder,
    resources: ComputeResources,
    suggest: SuggestFunction,
) -> dict[SpanKey, Suggestion]:
    """Rank each of `second_hands` without the leading hand. A still hand may be resting, so it gets only candidates."""

    def embed_hand(hand: Articulator, sample: Samples) -> FloatArray:
        return embedder.embed_samples(isolate_hand(sample, hand), resources.hardware)

    embeddings: dict[SpanKey, FloatArray] = {}
    for hand in HANDS_BY_SIDE:
        keys = [_get_key(second_hand.span) for second_hand in second_hands if second_hand.hand is hand]
        embeddings |= map_span_samples(partial(embed_hand, hand), keys, resources)
    if not embeddings:
        return {}
    second_hands_by_key = {_get_key(second_hand.span): second_hand for second_hand in second_hands}
    spans = [replace(second_hands_by_key[key].span, outcome=row) for row, key in enumerate(embeddings)]
    examples = Examples([span.sign for span in spans], np.concatenate(list(embeddings.values())))
    suggestions = _index_suggestions(suggest(replace(embedded, spans=spans, examples=examples), spans))
    for key, suggestion in suggestions.items():
        second_hand = second_hands_by_key[key]
        is_still = second_hand.hand not in second_hand.activity.moving_hands
        if is_still or suggestion.gloss == second_hand.gloss:
            suggestions[key] = replace(suggestion, gloss=None, is_idle_hand=is_still)
    return suggestions


def _index_suggestions(result: SuggestionResult) -> dict[SpanKey, Suggestion]:
    return {
        (recording, suggestion.annotation_id): suggestion
        for recording, suggestions in result.suggestions.items()
        for suggestion in suggestions
    }


def _get_key(span: EmbeddedSpan) -> SpanKey:
    return span.recording, span.annotation.id
