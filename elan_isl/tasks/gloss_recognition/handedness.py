"""Deciding whether a sign is two-handed, from its keypoints and from the examples of its gloss."""

from collections.abc import Sequence

from elan_isl.tracking.hand_activity import HandActivity

MIN_TWO_HANDED_PROBABILITY = 0.5
VIDEO_PROBABILITY_RANGE = (0.15, 0.9)
"""With both hands raised, the video alone is never certain, so a few examples of the gloss can outweigh it."""
LEFT_EMPTY_ODDS_FACTOR = 0.1
"""Applies where the user types two-handed signs on both tiers, and left this hand's span empty."""
MIN_RAISED_SHARE = 0.5
"""This limits the effect of `raised_share`, since a few spans estimate it poorly."""


def estimate_two_handed_probability(
    activity: HandActivity,
    example_probabilities: Sequence[float] = (),
    was_left_empty: bool = False,
    raised_share: float = 1,
) -> float:
    """Return the probability that a sign is made with both hands.

    Args:
        activity: What the hands do in the video.
        example_probabilities: The same probability for each other example of the sign's gloss.
        was_left_empty: Whether the user glossed only one hand here, and glosses both hands elsewhere in the file.
        raised_share: The fraction of the signer's signs with a span and a raised hand on both sides. It is lower for
            a signer who lowers the idle hand, whose raised hand is therefore stronger evidence.
    """
    if len(activity.raised_hands) < 2:
        return 0
    min_probability, max_probability = VIDEO_PROBABILITY_RANGE
    video_probability = min_probability + (max_probability - min_probability) * activity.joint_score
    # The prior has the weight of one example.
    gloss_probability = (sum(example_probabilities) + 0.5) / (len(example_probabilities) + 1)
    odds = video_probability * gloss_probability / ((1 - video_probability) * (1 - gloss_probability))
    odds /= max(raised_share, MIN_RAISED_SHARE)
    if was_left_empty:
        odds *= LEFT_EMPTY_ODDS_FACTOR
    return odds / (1 + odds)
