"""The sentences in which the command line and the plugin say how spans were proposed."""

from collections.abc import Iterator

from elan_isl.options import Convention, Signing
from elan_isl.results import Adaptation, SegmentedTier

CONVENTION_LABELS = {Convention.TOUCHING: "They touch", Convention.STROKE: "They cover the strokes only"}


def format_span_choices(tier: SegmentedTier) -> Iterator[str]:
    """Yield a sentence for the hand of the spans of `tier`, and one for their convention, where those apply."""
    if tier.hand:
        yield f"They are the {tier.hand} hand's."
    if tier.convention and tier.signing is Signing.RUNNING:
        reason = f", like {tier.learned_span_count} of yours" if tier.learned_span_count else ""
        yield f"{CONVENTION_LABELS[tier.convention]}{reason}."


def format_run_adaptation(adaptation: Adaptation) -> str:
    """Return the sentences that report `adaptation` of the bundled segmenter during a run of segment."""
    return (
        f"Tried the segmenter on {adaptation.span_count} spans of yours: F1 {adaptation.f1_before:.1%} as it was, "
        f"{adaptation.f1_after:.1%} adapted. It was used {'adapted' if adaptation.kept else 'as it was'}."
    )
