"""The recognizer "find signs"."""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum

from elan_isl.commands.run_context import RunContext
from elan_isl.commands.segment import segment_recordings
from elan_isl.corpus.corpus_file import Recording
from elan_isl.eaf.elements import Annotation
from elan_isl.errors import ElanIslError
from elan_isl.options import SIGNS_TIER, Articulator, Convention, Signing, parse_choice
from elan_isl.plugin.eaf_lookup import read_recording
from elan_isl.plugin.pipe import Pipe
from elan_isl.plugin.protocol import Tiers, read_optional_spans
from elan_isl.reports.segmentation import format_run_adaptation, format_span_choices
from elan_isl.reports.video_damage import format_video_damage
from elan_isl.results import SegmentedTier
from elan_isl.spans import TimeInterval
from elan_isl.tiers.span_proposals import align_with_other_hand, trim_to_free_intervals

HAND_TIER_NAMES = {Articulator.RIGHT: f"{SIGNS_TIER} RH", Articulator.LEFT: f"{SIGNS_TIER} LH"}


class Hands(StrEnum):
    """Which tiers the recognizer returns."""

    AUTO = "auto"
    """One tier. If the input is one hand's tier, it has only that hand's signs."""
    SEPARATE = "separate"
    """A tier for each hand."""


def recognize(context: RunContext, parameters: Mapping[str, str], pipe: Pipe) -> Tiers:
    """Return tiers with an empty span for each sign in the video that the spans in `parameters` do not cover."""
    signing = parse_choice(Signing, parameters.get("signing", Signing.AUTO))
    convention = parse_choice(Convention, parameters.get("convention", Convention.AUTO))
    hands = parse_choice(Hands, parameters.get("hands", Hands.AUTO))
    recording = read_recording(parameters, pipe, read_optional_spans(parameters.get("spans")))
    model = context.load_model(parameters.get("model"), [recording])
    recordings = _split_hands(recording) if hands is Hands.SEPARATE else [recording]
    tiers, uses_model = segment_recordings(context, recordings, model, signing, convention)
    _send_summary(pipe, tiers[0], model.name if uses_model else None)
    if tiers[0].adaptation:
        pipe.send_message("INFO", format_run_adaptation(tiers[0].adaptation))

    new_tiers = {}
    detected_spans = [list(map(TimeInterval._make, tier.spans)) for tier in tiers]
    for index, tier in enumerate(tiers):
        spans = detected_spans[index]
        name = SIGNS_TIER
        if hands is Hands.SEPARATE and tier.hand:
            spans = align_with_other_hand(spans, detected_spans[1 - index], recordings[1 - index].annotations)
            name = HAND_TIER_NAMES[tier.hand]
        if spans := list(trim_to_free_intervals(spans, recordings[index].annotations)):
            pipe.send_message("INFO", " ".join([f"Spans proposed: {len(spans)}.", *format_span_choices(tier)]))
            new_tiers[name] = [Annotation("", "", *span) for span in spans]
    if not new_tiers:
        raise ElanIslError("No new sign was found.\n  Check that the video shows the signer's hands.")
    return new_tiers


def _split_hands(recording: Recording) -> list[Recording]:
    """Return a recording for each hand, with the spans that it has already. A tier of no hand counts for both."""
    recording = replace(
        recording, hand=recording.hand if recording.has_other_hand_tier else None, has_other_hand_tier=True
    )
    if recording.hand:
        other_spans = recording.other_hand_annotations
        return [
            recording,
            replace(recording, hand=recording.hand.other, annotations=other_spans, proposed_ids=frozenset()),
        ]
    return [replace(recording, hand=hand) for hand in HAND_TIER_NAMES]


def _send_summary(pipe: Pipe, tier: SegmentedTier, segmenter_name: str | None) -> None:
    """Report to `pipe` how `tier` was segmented. `segmenter_name` is None for the bundled segmenter."""
    pipe.send_message("INFO", f"Signing: {tier.signing}. Segmenter: {segmenter_name or 'bundled'}.")
    if tier.damaged:
        pipe.send_message("WARNING", format_video_damage(tier.damaged))
    if tier.crowded_ms:
        pipe.send_message(
            "WARNING", f"Skipped {tier.crowded_ms / 1000:.1f} s in which more than one person is in view."
        )
