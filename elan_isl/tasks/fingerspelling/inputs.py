"""Preprocessing of a hand crop's image and points for the letter network, shared by training and inference."""

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.keypoints.landmarks import HAND_LANDMARK_COUNT
from elan_isl.tracking.sample_format import BONES, FloatArray

INPUT_PX = 64
MARGIN_PX = 12  # A hand crop has this margin so that augmentation can shift and rotate it.
LOCAL_MEAN_KERNEL_SIZE = (7, 7)
LOCAL_CONTRAST_KERNEL_SIZE = (11, 11)
BONE_STARTS = [start for start, _ in BONES]
LANDMARK_PAIRS = np.triu_indices(HAND_LANDMARK_COUNT, 1)
MEAN_LANDMARK_DISTANCE = 1.2
POINT_FEATURE_COUNT = 3 * HAND_LANDMARK_COUNT + 3 * len(BONES) + len(LANDMARK_PAIRS[0])


def trim_margin(image: NDArray[np.uint8]) -> FloatArray:
    """Remove the margin of a hand crop's `image`, resize it to `INPUT_PX`, and scale its values to [0, 1]."""
    trimmed_image = image[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX].astype(np.float32) / 255
    return np.asarray(cv2.resize(trimmed_image, (INPUT_PX, INPUT_PX), interpolation=cv2.INTER_AREA), np.float32)


def build_image_input(image: FloatArray) -> FloatArray:
    """Return two channels: `image` standardized globally, and with local contrast normalization.

    The second channel keeps the fingers of a dark hand distinct against a bright background.
    """
    standardized = (image - image.mean()) / (image.std() + 0.01)
    high_pass = standardized - cv2.blur(standardized, LOCAL_MEAN_KERNEL_SIZE)
    local_contrast = cv2.blur(abs(high_pass), LOCAL_CONTRAST_KERNEL_SIZE)
    return np.stack([standardized, high_pass / (local_contrast + 0.1)], dtype=np.float32)


def build_points_input(points: FloatArray) -> FloatArray:
    """Return the normalized positions, bone directions and pairwise distances of `points`, shaped (crops, 21, 3)."""
    positions = points - points.mean(1, keepdims=True)
    positions /= np.sqrt((positions**2).sum(2, keepdims=True).mean(1, keepdims=True)) + 1e-6
    bone_directions = positions[:, 1:] - positions[:, BONE_STARTS]
    bone_directions /= np.linalg.norm(bone_directions, axis=2, keepdims=True) + 0.05
    distances = np.linalg.norm(positions[:, LANDMARK_PAIRS[0]] - positions[:, LANDMARK_PAIRS[1]], axis=2)
    feature_groups = [
        positions.reshape(-1, 3 * HAND_LANDMARK_COUNT),
        bone_directions.reshape(-1, 3 * len(BONES)),
        distances - MEAN_LANDMARK_DISTANCE,
    ]
    return np.hstack(feature_groups, dtype=np.float32)
