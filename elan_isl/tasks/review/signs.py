"""The signs of a review. A sign has one span, or one on each hand's tier."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.hand_tiers import find_twin_spans
from elan_isl.eaf.elements import Annotation, normalize_text
from elan_isl.errors import Skip
from elan_isl.options import Articulator
from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan, EmbeddingResult
from elan_isl.tasks.gloss_recognition.hand_suggestions import iterate_hand_roles
from elan_isl.tasks.gloss_recognition.handedness import MIN_TWO_HANDED_PROBABILITY, estimate_two_handed_probability
from elan_isl.tiers.gloss_edits import SpanAddress
from elan_isl.tracking.hand_activity import measure_hand_activity
from elan_isl.tracking.span_samples import map_span_samples

USUALLY_LEADING_HANDS = (Articulator.DOMINANT, Articulator.RIGHT)


@dataclass(eq=False, slots=True)
class ReviewSign:
    """One sign, with its current text."""

    spans: tuple[EmbeddedSpan, ...]
    """The spans as they were read, the leading hand's first."""
    texts: tuple[str, ...]
    """The current normalized text of each of `spans`."""
    gloss: str
    """The current label to learn from. It is empty for a placeholder, a guess or no text."""
    is_two_handed: bool = False
    """Whether the video suggests that both of `spans` take the gloss."""
    is_missing: bool = False
    """Whether another program has deleted or retimed one of `spans` during the review."""
    index: int = 0

    @property
    def recording(self) -> Recording:
        """The leading hand's tier."""
        return self.spans[0].recording

    @property
    def annotation(self) -> Annotation:
        """The leading hand's span, as it was read."""
        return self.spans[0].annotation

    @property
    def token(self) -> Sign:
        """The classifier's description of the sign, with its current gloss."""
        return replace(self.spans[0].sign, gloss=self.gloss)

    @property
    def row(self) -> int | None:
        """The row of the sign's embedding, or None if it could not be tracked."""
        outcome = self.spans[0].outcome
        return None if isinstance(outcome, Skip) else outcome

    @property
    def text(self) -> str:
        """The current text of the first span that has any."""
        return next(filter(None, self.texts), "")

    @property
    def needs_gloss(self) -> bool:
        """Whether the sign still needs a gloss."""
        return not self.text and not self.is_missing

    @property
    def addresses(self) -> list[SpanAddress]:
        """The location of each of `spans` in the file."""
        return [SpanAddress(span.recording.tier, span.annotation.id, *span.annotation.times) for span in self.spans]

    @property
    def hand_mask(self) -> tuple[bool, ...]:
        """Which of `spans` take a gloss by default: those that have one now, or else those that the video suggests."""
        return tuple(map(bool, self.texts)) if self.text else (True, self.is_two_handed)[: len(self.spans)]


def build_review_signs(embedded: EmbeddingResult, resources: ComputeResources) -> list[ReviewSign]:
    """Return the signs of `embedded` that have valid times, by file, signer and time. `resources` has their samples."""
    spans = [span for span in embedded.spans if not span.annotation.skip_reason]
    pairs = list(_pair_twins(embedded.recordings, spans))
    gloss_counts = Counter(span.recording for span in spans if span.sign.gloss)
    # An empty span beside a glossed one marks a one-handed sign, unless it is on the tier with more glosses.
    undecided_keys = [
        (span.recording, span.annotation.id)
        for pair in pairs
        if not any(
            _get_text(span) and gloss_counts[span.recording] > gloss_counts[twin.recording]
            for span, twin in (pair, pair[::-1])
        )
        for span in pair
        if not all(map(_get_text, pair))
    ]
    activities = map_span_samples(measure_hand_activity, undecided_keys, resources)
    leading_keys = {key for key, _, is_leading in iterate_hand_roles(activities) if is_leading}

    def rank_hand(span: EmbeddedSpan) -> tuple[bool, bool, int, bool]:
        is_idle = span.annotation.id in span.recording.idle_hand_ids and not _get_text(span)
        is_leading = (span.recording, span.annotation.id) in leading_keys
        return not is_idle, is_leading, gloss_counts[span.recording], span.recording.hand in USUALLY_LEADING_HANDS

    signs = []
    for pair in pairs:
        leader, follower = sorted(pair, key=rank_hand, reverse=True)
        if _get_text(follower) in ("", _get_text(leader)):
            activity = activities.get((leader.recording, leader.annotation.id))
            probability = estimate_two_handed_probability(activity) if activity else 0
            signs.append(_build_sign((leader, follower), probability >= MIN_TWO_HANDED_PROBABILITY))
    paired_ids = {id(span) for sign in signs for span in sign.spans}
    signs += [_build_sign((span,)) for span in spans if id(span) not in paired_ids]

    signer_keys = dict.fromkeys(map(get_signer_key, embedded.recordings))
    signer_indices = {key: index for index, key in enumerate(signer_keys)}
    signs.sort(key=lambda sign: (signer_indices[get_signer_key(sign.recording)], sign.annotation.times))
    for index, sign in enumerate(signs):
        sign.index = index
    return signs


def get_signer_key(recording: Recording) -> tuple[object, ...]:
    """Return a key that is equal for the tiers of one signer in one file."""
    return recording.path, recording.video.path, recording.location


def _pair_twins(
    recordings: Sequence[Recording], spans: Sequence[EmbeddedSpan]
) -> Iterator[tuple[EmbeddedSpan, EmbeddedSpan]]:
    """Yield each two of `spans` that mark one sign on the tiers of the two hands. No span is in two pairs."""
    unpaired_spans: dict[tuple[Path, str], EmbeddedSpan] = {
        (span.recording.path, span.annotation.id): span for span in spans if span.recording.hand
    }
    for recording in recordings:
        twins: Mapping[str, Annotation] = find_twin_spans(recording.annotations, recording.other_hand_annotations)
        for span_id, twin in twins.items():
            keys = (recording.path, span_id), (recording.path, twin.id)
            if all(key in unpaired_spans for key in keys):
                yield unpaired_spans.pop(keys[0]), unpaired_spans.pop(keys[1])


def _build_sign(spans: tuple[EmbeddedSpan, ...], is_two_handed: bool = False) -> ReviewSign:
    return ReviewSign(spans, tuple(map(_get_text, spans)), spans[0].sign.gloss, is_two_handed)


def _get_text(span: EmbeddedSpan) -> str:
    return normalize_text(span.annotation.value)
