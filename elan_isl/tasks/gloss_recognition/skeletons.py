"""Rasterizes a color-coded hand skeleton, in numpy or torch. Each finger has a hue, and is brighter towards its tip.

A bone is a row of antialiased dots. A dot is the outer product of a vertical and a horizontal triangle filter, so one
matrix product draws all of them.
"""

import colorsys
from typing import Any

import numpy as np

from elan_isl.keypoints.landmarks import HAND_LANDMARK_COUNT
from elan_isl.tracking.sample_format import BONES, HAND_IMAGE_PX, compute_hand_square

FINGER_COUNT = 5
BONES_PER_FINGER = 4
DOTS_PER_BONE = 7
LINE_WIDTH_PX = 0.7


def _build_skeleton_constants() -> dict[str, Any]:
    """Return the constant arguments of `draw_skeletons`. The keys are also tensor names in the bundled network."""
    bone_starts, bone_ends = np.eye(HAND_LANDMARK_COUNT)[np.array(BONES).T, None]
    dot_fractions = (np.arange(DOTS_PER_BONE)[:, None] + 0.5) / DOTS_PER_BONE
    bone_colors = [
        colorsys.hsv_to_rgb(finger / FINGER_COUNT, 1, 0.4 + 0.2 * bone)
        for finger in range(FINGER_COUNT)
        for bone in range(BONES_PER_FINGER)
    ]
    constants = {
        "dots": (bone_starts + dot_fractions * (bone_ends - bone_starts)).reshape(-1, HAND_LANDMARK_COUNT),
        "spacing": ((bone_ends - bone_starts) / DOTS_PER_BONE)
        .repeat(DOTS_PER_BONE, 1)
        .reshape(-1, HAND_LANDMARK_COUNT),
        "colours": np.repeat(bone_colors, DOTS_PER_BONE, 0).T[:, None],
        "pixels": np.arange(HAND_IMAGE_PX) + 0.5 - HAND_IMAGE_PX / 2,
    }
    return {name: np.ascontiguousarray(value, np.float32) for name, value in constants.items()}


SKELETON_CONSTANTS = _build_skeleton_constants()


def draw_skeletons(xy: Any, dots: Any, spacing: Any, colours: Any, pixels: Any) -> Any:
    """Return an RGB image of each hand, of shape (..., 3, HAND_IMAGE_PX, HAND_IMAGE_PX).

    Pass `SKELETON_CONSTANTS` as the arguments after `xy`, converted to tensors if `xy` is a tensor.

    Args:
        xy: The landmarks, of shape (..., 21, 2).
        dots: The matrix that maps landmarks to dot positions.
        spacing: The matrix that maps landmarks to the vector between consecutive dots.
        colours: The RGB color of each dot.
        pixels: The coordinate of each pixel center, relative to the image center.
    """
    center, side_length = compute_hand_square(xy)
    landmarks_px = ((xy - center) * (HAND_IMAGE_PX / side_length)).reshape(-1, HAND_LANDMARK_COUNT, 2)
    dot_positions = dots @ landmarks_px
    dot_spacings = spacing @ landmarks_px
    # A dot's intensity grows with the spacing, so that short and long bones are equally bright.
    intensities = 0.1 + 0.5 * (dot_spacings * dot_spacings).sum(-1) ** 0.5
    horizontal = _apply_triangle_filter(dot_positions[..., :1] - pixels)
    vertical = _apply_triangle_filter(dot_positions[:, None, :, 1] - pixels[:, None])
    rows = (vertical[:, None] * (colours * intensities[:, None, None])).reshape(-1, 3 * HAND_IMAGE_PX, len(dots))
    return (rows @ horizontal).reshape(*xy.shape[:-2], 3, HAND_IMAGE_PX, HAND_IMAGE_PX)


def _apply_triangle_filter(offset_px: Any) -> Any:
    return (1 - abs(offset_px) / (2 * LINE_WIDTH_PX)).clip(0)
