"""Deciding which hands make each sign. A hand that rests, or holds its position from an earlier sign, makes none."""

from collections.abc import Sequence

import numpy as np

from elan_isl.keypoints.landmarks import WRIST
from elan_isl.options import HANDS_BY_SIDE, Articulator, Signing
from elan_isl.tasks.segmentation.activity_detection import MIN_RESTING_Y, TimestepRange, detect_active_hands
from elan_isl.tasks.segmentation.kinematics import smooth_tracks
from elan_isl.tracking.hand_activity import measure_point_activity
from elan_isl.tracking.sample_format import FloatArray

Hands = frozenset[Articulator]

# Distances are in shoulder widths.
SMOOTHING_STD_TIMESTEPS = 1.5
TRANSITION_FRACTION = 0.3
"""The share of a span in which a hand may still be leaving the previous sign."""
MAX_HOLD_MOVEMENT = 0.035
MIN_LONG_HOLD_TIMESTEPS = 24
MIN_NON_DOMINANT_MOVEMENT_RATIO = 0.25  # The body carries a holding hand along with the other one.
MIN_INDEPENDENT_MOVEMENT_RATIO = 0.5
MIN_JOINT_SCORE = 0.5
DOMINANT_MOVEMENT_WEIGHT = 2
LIFT_MOVEMENT = 0.2
"""The movement that is added for a hand that was resting when the span began."""


def extract_active_points(hands: FloatArray) -> FloatArray:
    """Return the smoothed x and y of `hands`, shaped (timesteps, 2, 21, 2), with NaN wherever a hand is resting."""
    points = smooth_tracks(hands[..., :2], SMOOTHING_STD_TIMESTEPS)
    points[~detect_active_hands(hands)] = np.nan
    return points


def assign_hands(
    points: FloatArray, spans: Sequence[TimestepRange], signing: Signing
) -> tuple[list[Hands], Articulator]:
    """Return the hands that make each sign, and the dominant hand, which is the one that moves more in all.

    Args:
        points: The result of `extract_active_points`.
        spans: The signs, each with the transition into it.
        signing: The type of signing. An isolated sign follows no other, so a still hand may be its base.
    """
    movements = [_measure_movements(points[start:end]) for start, end in spans]
    dominant_hand = max(reversed(HANDS_BY_SIDE), key=lambda hand: sum(movement[hand] for movement in movements))
    hands = [
        _select_hands(points[start:end], movement, dominant_hand, signing)
        for (start, end), movement in zip(spans, movements, strict=True)
    ]
    return hands, dominant_hand


def is_long_hold(points: FloatArray) -> bool:
    """Return whether `points`, the active points of one span, are too many for a short sign and show no movement."""
    return len(points) >= MIN_LONG_HOLD_TIMESTEPS and max(_measure_movements(points).values()) < MAX_HOLD_MOVEMENT


def _select_hands(
    points: FloatArray, movements: dict[Articulator, float], dominant_hand: Articulator, signing: Signing
) -> Hands:
    """Return the hands that make the sign in `points`, given each hand's `movements` in all of it."""
    stroke_points = points[int(TRANSITION_FRACTION * len(points)) :]
    if np.isnan(stroke_points).all():
        return frozenset({dominant_hand})
    activity = measure_point_activity(stroke_points)
    if len(activity.raised_hands) < 2:
        return activity.raised_hands or frozenset({dominant_hand})

    if signing is Signing.ISOLATED and activity.joint_score >= MIN_JOINT_SCORE:
        return activity.raised_hands
    other_hand = dominant_hand.other
    if movements[other_hand] < max(MAX_HOLD_MOVEMENT, MIN_NON_DOMINANT_MOVEMENT_RATIO * movements[dominant_hand]):
        return frozenset({dominant_hand})
    if movements[dominant_hand] < min(MAX_HOLD_MOVEMENT, MIN_NON_DOMINANT_MOVEMENT_RATIO * movements[other_hand]):
        return frozenset({other_hand})

    stroke_movements = _measure_movements(stroke_points)
    are_both_moving = min(stroke_movements.values()) > MIN_INDEPENDENT_MOVEMENT_RATIO * max(stroke_movements.values())
    are_both_high = np.nanmean(stroke_points[..., 1], axis=(0, 2)).max() < MIN_RESTING_Y
    if activity.joint_score >= MIN_JOINT_SCORE or (are_both_moving and are_both_high):
        return activity.raised_hands
    stroke_movements[dominant_hand] *= DOMINANT_MOVEMENT_WEIGHT
    return frozenset({activity.leading_hand or max(HANDS_BY_SIDE, key=stroke_movements.__getitem__)})


def _measure_movements(points: FloatArray) -> dict[Articulator, float]:
    """Return the root-mean-square distance of each hand's landmarks from their mean positions in `points`."""
    movements = dict.fromkeys(HANDS_BY_SIDE, 0.0)
    for index, hand in enumerate(HANDS_BY_SIDE):
        active_mask = ~np.isnan(points[:, index, WRIST, 0])
        if active_mask.any():
            movement = float(np.sqrt(points[active_mask, index].var(axis=0).sum(axis=1).mean()))
            movements[hand] = movement + LIFT_MOVEMENT * (not active_mask[0])
    return movements
