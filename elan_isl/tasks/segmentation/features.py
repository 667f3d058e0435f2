"""The segmenter's input features for each timestep. They are computed from hand keypoints, never from images."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from elan_isl.keypoints.landmarks import (
    FINGERTIPS,
    INDEX_MCP,
    INDEX_TIP,
    MIDDLE_MCP,
    PALM_LANDMARKS,
    PINKY_MCP,
    THUMB_TIP,
    WRIST,
)
from elan_isl.tracking.sample_format import FloatArray

FEATURE_COUNT = 68
MIRROR_SCALE = np.array([-1, 1, 1], np.float32)
MEAN_HANDSHAPE_DISTANCE = 0.7
MAX_COMPRESSED_VALUE = 3

# A handshape is described by the distance from each of the first landmarks to the corresponding second one.
HANDSHAPE_FIRST_LANDMARKS = [*FINGERTIPS, THUMB_TIP, *FINGERTIPS[:-1]]
HANDSHAPE_SECOND_LANDMARKS = [*(WRIST for _ in FINGERTIPS), INDEX_TIP, PINKY_MCP, *FINGERTIPS[2:]]


class HandDescription(NamedTuple):
    """One hand, with a row for each timestep."""

    palm_center: FloatArray
    palm_size: FloatArray
    handshape: FloatArray
    """Distances between landmarks, in units of `palm_size`."""
    orientation: FloatArray
    """The unit vector along the palm, then the palm's unit normal."""


def mirror_hands(hands: FloatArray) -> FloatArray:
    """Return the mirror image of `hands`, shaped (timesteps, 2, 21, 3), with left and right swapped."""
    return hands[:, ::-1] * MIRROR_SCALE


def compute_features(hands: FloatArray) -> FloatArray:
    """Return features of `hands`, shaped (timesteps, FEATURE_COUNT), all of order 1. A missing hand gives zeros."""
    left_features = _compute_hand_features(hands[:, 0] * MIRROR_SCALE)
    right_features = _compute_hand_features(hands[:, 1])
    palm_distance = compute_norm((hands[:, 0] - hands[:, 1])[:, PALM_LANDMARKS, :2].mean(axis=1))
    separation_speed = compress_range(compute_derivative(palm_distance), scale=0.03)
    return np.nan_to_num(np.hstack([left_features, right_features, palm_distance, separation_speed], dtype=np.float32))


def describe_hand(hand: FloatArray) -> HandDescription:
    """Return the position, size, handshape and orientation of `hand`, which is shaped (timesteps, 21, 3)."""
    length_axis = hand[:, MIDDLE_MCP] - hand[:, WRIST]
    width_axis = hand[:, INDEX_MCP] - hand[:, PINKY_MCP]
    palm_normal = np.cross(hand[:, INDEX_MCP] - hand[:, WRIST], -width_axis)
    palm_size = compute_norm(length_axis) + compute_norm(width_axis) + 1e-3
    handshape_vectors = hand[:, HANDSHAPE_FIRST_LANDMARKS] - hand[:, HANDSHAPE_SECOND_LANDMARKS]
    return HandDescription(
        palm_center=hand[:, PALM_LANDMARKS, :2].mean(axis=1),
        palm_size=palm_size,
        handshape=np.divide(compute_norm(handshape_vectors)[..., 0], palm_size),
        orientation=np.hstack([axis / (compute_norm(axis) + 1e-6) for axis in (length_axis, palm_normal)]),
    )


def _compute_hand_features(hand: FloatArray) -> FloatArray:
    """Return the position, handshape and orientation of `hand`, shaped (timesteps, 21, 3), and their derivatives."""
    palm_center, palm_size, handshape, orientation = describe_hand(hand)
    finger_extensions = handshape[:, : len(FINGERTIPS)]
    velocity = compute_derivative(palm_center)
    static_features = [~np.isnan(palm_size), 2 * palm_center, 2 * (handshape - MEAN_HANDSHAPE_DISTANCE), orientation]
    motion_features = [
        compress_range(velocity, scale=0.03),
        compress_range(compute_norm(velocity), scale=0.02),
        compress_range(compute_norm(compute_derivative(velocity)), scale=0.01),
        compress_range(compute_derivative(hand[:, INDEX_TIP, :2]) - velocity, scale=0.03),
        compress_range(compute_norm(compute_derivative(handshape)), scale=0.1),
        compress_range(compute_norm(compute_derivative(orientation)), scale=0.1),
        compress_range(compute_derivative(palm_size) / palm_size, scale=0.05),
        compress_range(compute_derivative(finger_extensions), scale=0.1),
    ]
    return np.hstack([*static_features, *motion_features], dtype=np.float32)


def compute_norm(vectors: FloatArray) -> FloatArray:
    """Return the length of `vectors` along their last axis, which is kept."""
    norms: FloatArray = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return norms


def compute_derivative(values: NDArray[Any]) -> FloatArray:
    """Return the change of `values` per timestep, along their first axis."""
    return np.gradient(values, axis=0) if len(values) > 1 else np.zeros_like(values)


def compress_range(values: NDArray[Any], scale: float) -> FloatArray:
    """Compress `values` of typical size `scale`, so that a cut in the video looks like any other fast movement."""
    compressed: FloatArray = np.arcsinh(values / scale).clip(-MAX_COMPRESSED_VALUE, MAX_COMPRESSED_VALUE)
    return compressed
