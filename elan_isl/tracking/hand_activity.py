"""What each hand does in a sample: whether it is raised, whether it moves, and whether the two act together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elan_isl.options import HANDS_BY_SIDE, Articulator
from elan_isl.tracking.sample_format import FloatArray, Samples

# Distances are in shoulder widths.
MIN_RAISED_FRACTION = 0.4
MIN_MOVEMENT = 0.08
MOVEMENT_NOISE = 0.02
CONTACT_DISTANCE = 0.15
LEADING_HEIGHT_DIFFERENCE = 0.6
CONTACT_STEEPNESS = 4
# These are the weights of a logistic regression, fitted on the files that `benchmarks.hands` does not score.
JOINT_INTERCEPT = 0.7
CONTACT_WEIGHT = 2.2
HEIGHT_DIFFERENCE_WEIGHT = -3.1
MOVEMENT_RATIO_WEIGHT = 1.2
SHAPE_DIFFERENCE_WEIGHT = -1.2


@dataclass(frozen=True)
class HandActivity:
    """The activity of the two hands during one span."""

    raised_hands: frozenset[Articulator]
    moving_hands: frozenset[Articulator]
    leading_hand: Articulator | None
    """The only raised hand, or the one that is far above the other."""
    joint_score: float
    """From 0 to 1: how clearly the hands touch, or match in height, movement and shape. A resting hand does not."""


def measure_hand_activity(sample: Samples) -> HandActivity:
    """Return the activity in `sample`, an array of one sample that shows at least one hand."""
    return measure_point_activity(sample["points"][0, ..., :2].astype(np.float32))


def measure_point_activity(points: FloatArray) -> HandActivity:
    """Return the activity in `points`, which are shaped (timesteps, 2, 21, 2) and show at least one hand."""
    visible_mask = ~np.isnan(points[..., 0, 0])
    min_timestep_count = MIN_RAISED_FRACTION * visible_mask.any(axis=1).sum()
    tracks = {
        hand: points[visible_mask[:, index], index]
        for index, hand in enumerate(HANDS_BY_SIDE)
        if visible_mask[:, index].sum() >= min_timestep_count
    }
    moving_hands = frozenset(hand for hand, track in tracks.items() if _compute_movement(track) >= MIN_MOVEMENT)
    shared_points = points[visible_mask.all(axis=1)]
    if len(tracks) == 1 or not len(shared_points):
        return HandActivity(frozenset(tracks), moving_hands, min(tracks) if len(tracks) == 1 else None, 0)

    heights = {hand: -float(np.quantile(track[..., 1].mean(axis=1), 0.25)) for hand, track in tracks.items()}
    height_difference = max(heights.values()) - min(heights.values())
    leading_hand = max(heights, key=heights.__getitem__) if height_difference > LEADING_HEIGHT_DIFFERENCE else None
    return HandActivity(frozenset(tracks), moving_hands, leading_hand, _compute_joint_score(shared_points))


def infer_dominant_hand(leading_hands: Sequence[Articulator | None], min_margin: int = 1) -> Articulator | None:
    """Return the hand that occurs at least `min_margin` more times than the other in `leading_hands`, if any."""
    left_count, right_count = map(leading_hands.count, HANDS_BY_SIDE)
    if abs(left_count - right_count) < min_margin:
        return None
    return Articulator.LEFT if left_count > right_count else Articulator.RIGHT


def isolate_hand(sample: Samples, hand: Articulator) -> Samples:
    """Return a copy of `sample` with only `hand`, which is left or right."""
    other_index = HANDS_BY_SIDE.index(hand.other)
    isolated_sample = sample.copy()
    isolated_sample["points"][:, :, other_index] = np.nan
    isolated_sample["pictures"][:, :, other_index] = 0
    return isolated_sample


def _compute_movement(track: FloatArray) -> float:
    """Return the root mean square displacement of one hand, from `track` of shape (timesteps, landmarks, 2)."""
    return float(np.sqrt(_select_middle_half(track).var(axis=0).sum(axis=1).mean()))


def _compute_joint_score(points: FloatArray) -> float:
    """Return `HandActivity.joint_score` for `points` of shape (timesteps, hands, landmarks, 2)."""
    movements = [_compute_movement(track) + MOVEMENT_NOISE for track in points.swapaxes(0, 1)]
    left_points, right_points = _select_middle_half(points).swapaxes(0, 1)
    min_distance = np.linalg.norm(left_points[:, :, None] - right_points[:, None], axis=-1).min()
    height_differences = np.abs((left_points - right_points)[..., 1].mean(axis=1))
    # A shape is the landmarks relative to the wrist. The left one is mirrored, so symmetric hands have equal shapes.
    shapes = np.stack([(left_points - left_points[:, :1]) * (-1, 1), right_points - right_points[:, :1]])
    hand_sizes = np.linalg.norm(shapes, axis=-1).mean(axis=(0, 2)) + 1e-6
    shape_differences = np.linalg.norm(shapes[0] - shapes[1], axis=-1).mean(axis=1) / hand_sizes
    logit = (
        JOINT_INTERCEPT
        + CONTACT_WEIGHT / (1 + (min_distance / CONTACT_DISTANCE) ** CONTACT_STEEPNESS)
        + HEIGHT_DIFFERENCE_WEIGHT * np.median(height_differences)
        + MOVEMENT_RATIO_WEIGHT * min(movements) / max(movements)
        + SHAPE_DIFFERENCE_WEIGHT * np.median(shape_differences)
    )
    return float(1 + np.tanh(logit / 2)) / 2


def _select_middle_half(timesteps: FloatArray) -> FloatArray:
    """In running signing, a span's first and last quarters show the transitions from and to its neighbours."""
    margin_count = len(timesteps) // 4
    return timesteps[margin_count : len(timesteps) - margin_count]
