"""Features that describe how the hands move and change, and not which sign they make or how well they are tracked."""

import numpy as np

from elan_isl.keypoints.landmarks import FINGERTIPS, PALM_LANDMARKS
from elan_isl.tasks.segmentation.features import (
    MIRROR_SCALE,
    compress_range,
    compute_derivative,
    compute_norm,
    describe_hand,
)
from elan_isl.tracking.sample_format import FloatArray

KINEMATIC_FEATURE_COUNT = 61
SMOOTHING_STD_TIMESTEPS = 1.0
CONTRAST_RADII_TIMESTEPS = (1, 3, 6)


def smooth_tracks(values: FloatArray, std_timesteps: float = SMOOTHING_STD_TIMESTEPS) -> FloatArray:
    """Apply a Gaussian filter of `std_timesteps` along the first axis of `values`. NaN stays, and does not spread."""
    from scipy.ndimage import gaussian_filter1d  # The import is deferred because it is slow.

    valid_mask = ~np.isnan(values)
    sums = gaussian_filter1d(np.nan_to_num(values), std_timesteps, axis=0, truncate=2.5, mode="nearest")
    weights = gaussian_filter1d(valid_mask.astype(np.float32), std_timesteps, axis=0, truncate=2.5, mode="nearest")
    smoothed: FloatArray = np.divide(sums, weights, out=np.full_like(sums, np.nan), where=valid_mask)
    return smoothed


def compute_kinematic_features(hands: FloatArray) -> FloatArray:
    """Return features of `hands`, shaped (timesteps, KINEMATIC_FEATURE_COUNT). A missing hand gives zeros."""
    hands = smooth_tracks(hands)
    left_hand = hands[:, 0] * MIRROR_SCALE
    right_hand = hands[:, 1]
    palm_distance = compute_norm((hands[:, 0] - right_hand)[:, PALM_LANDMARKS, :2].mean(axis=1))
    separation_speed = compress_range(compute_derivative(palm_distance), scale=0.03)
    height_difference = abs(left_hand - right_hand)[:, PALM_LANDMARKS, 1:2].mean(axis=1)
    features = [
        _compute_hand_features(left_hand),
        _compute_hand_features(right_hand),
        palm_distance,
        separation_speed,
        height_difference,
    ]
    return np.nan_to_num(np.hstack(features, dtype=np.float32))


def _compute_hand_features(hand: FloatArray) -> FloatArray:
    palm_center, _, handshape, orientation = describe_hand(hand)
    velocity = compute_derivative(palm_center)
    finger_extensions = handshape[:, : len(FINGERTIPS)]
    features = [
        ~np.isnan(palm_center[:, :1]),
        2 * palm_center,
        compress_range(velocity, scale=0.03),
        compress_range(compute_norm(compute_derivative(velocity)), scale=0.01),
        compress_range(compute_derivative(finger_extensions), scale=0.06),
    ]
    for radius in CONTRAST_RADII_TIMESTEPS:
        scale = radius**0.5
        features += [
            compress_range(_compute_contrast(palm_center, radius), scale=0.05 * scale),
            compress_range(_compute_contrast(handshape, radius), scale=0.15 * scale),
            compress_range(_compute_contrast(orientation[:, :3], radius), scale=0.15 * scale),
            compress_range(_compute_contrast(orientation[:, 3:], radius), scale=0.15 * scale),
            compress_range(_compute_contrast(hand[:, FINGERTIPS, :2].mean(axis=1), radius), scale=0.05 * scale),
            compress_range(_compute_contrast(velocity, radius), scale=0.03),
        ]
    return np.hstack(features, dtype=np.float32)


def _compute_contrast(values: FloatArray, radius: int) -> FloatArray:
    """Return the distance between the local means of `values` at `radius` timesteps before and after each timestep.

    A repeated movement averages out, so a large radius responds to the change from one sign to the next.
    """
    if radius > 1:
        values = smooth_tracks(values, radius / 2)
    timesteps = np.arange(len(values))
    return compute_norm(
        values.take(timesteps + radius, axis=0, mode="clip") - values.take(timesteps - radius, axis=0, mode="clip")
    )
