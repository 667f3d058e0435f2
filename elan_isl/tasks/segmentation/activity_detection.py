"""Rule-based activity detection: the timesteps in which the signer is signing, as opposed to resting."""

import numpy as np

from elan_isl.tracking.sample_format import BoolArray, FloatArray
from elan_isl.tracking.trajectories import TIMESTEP_MS

TimestepRange = tuple[int, int]
"""A half-open range of timestep indices."""

# Distances are in shoulder widths, and y increases downward from the neck.
MAX_SIGNING_Y = 1.05
MIN_RESTING_Y = 0.55  # Folded hands rest at about this height.
MAX_STATIONARY_DISPLACEMENT = 0.035
DISPLACEMENT_RADIUS_TIMESTEPS = 3
MAX_LOW_HOLD_MS = 1000
MAX_HOLD_MS = 3000  # A hand that is stationary for longer is resting at any height, even at the chin.
MIN_PAUSE_MS = 150
MIN_ACTIVE_INTERVAL_MS = 200


def detect_signing(hands: FloatArray) -> BoolArray:
    """Return a mask of the timesteps of `hands`, shaped (timesteps, 2, 21, 3), in which either hand is active."""
    return np.asarray(detect_active_hands(hands).any(axis=1))


def detect_active_hands(hands: FloatArray) -> BoolArray:
    """Return a mask, shaped (timesteps, 2), of where each of `hands` is raised and not resting."""
    return np.column_stack([_detect_hand_activity(hand) for hand in hands.swapaxes(0, 1)[..., :2]])


def find_active_intervals(signing_mask: BoolArray, min_pause_ms: int = MIN_PAUSE_MS) -> list[TimestepRange]:
    """Merge the runs of `signing_mask` that are less than `min_pause_ms` apart, and drop very short results."""
    intervals: list[TimestepRange] = []
    for start, end in _find_true_runs(signing_mask):
        if intervals and (start - intervals[-1][1]) * TIMESTEP_MS < min_pause_ms:
            start = intervals.pop()[0]
        intervals.append((start, end))
    return [(start, end) for start, end in intervals if (end - start) * TIMESTEP_MS >= MIN_ACTIVE_INTERVAL_MS]


def _detect_hand_activity(hand: FloatArray) -> BoolArray:
    """Return a mask of the timesteps in which `hand`, shaped (timesteps, 21, 2), is raised and not resting."""
    hand_y = hand[..., 1].mean(axis=1)
    active_mask: BoolArray = hand_y < MAX_SIGNING_Y
    displacement = np.fmax(
        _compute_displacement(hand, -DISPLACEMENT_RADIUS_TIMESTEPS),
        _compute_displacement(hand, DISPLACEMENT_RADIUS_TIMESTEPS),
    )
    for start, end in _find_true_runs(displacement < MAX_STATIONARY_DISPLACEMENT):
        hold_ms = (end - start) * TIMESTEP_MS
        is_low = hand_y[start:end].mean() > MIN_RESTING_Y
        is_at_edge = start == 0 or end == len(hand)
        if hold_ms > MAX_HOLD_MS or (is_low and (hold_ms > MAX_LOW_HOLD_MS or is_at_edge)):
            active_mask[start:end] = False
    return active_mask


def _compute_displacement(hand: FloatArray, offset_timesteps: int) -> FloatArray:
    """Return the mean distance of the landmarks of `hand` from their positions `offset_timesteps` later."""
    offset_indices = (np.arange(len(hand)) + offset_timesteps).clip(0, len(hand) - 1)
    displacement: FloatArray = np.linalg.norm(hand[offset_indices] - hand, axis=-1).mean(axis=1)
    return displacement


def _find_true_runs(mask: BoolArray) -> list[TimestepRange]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
