"""Tinting grayscale video in a skin color, because the hand networks were trained on color and miss many gray hands.

There are two methods, which give different pixels. The sign network was trained on keypoints from the fixed-gain tint,
and letter models on hand features from the normalized tint, so replacing either would invalidate stored models.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.video import Frame

# The fixed-gain tint applies to single crops.
MAX_GRAY_CROP_CHROMA = 2
SKIN_GAINS_RGB = (1.25, 0.88, 0.68)

# The normalized tint applies to whole frames.
MIN_COLOR_FRAME_CHROMA = 12  # Compression leaves a few levels of chroma in grayscale video.
SKIN_COLOR_RGB = np.array([230, 175, 147])
MIN_WHITE_LEVEL = 32


def is_gray_crop(crop: NDArray[np.uint8]) -> bool:
    """Return whether every sampled pixel of `crop` is gray."""
    return bool(_sample_chroma(crop, stride=16).max() <= MAX_GRAY_CROP_CHROMA)


def tint_with_fixed_gains(crop: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Multiply each channel of `crop` by a constant, so that a dim crop stays dim."""
    return np.asarray(cv2.transform(crop, np.diag(SKIN_GAINS_RGB)))


def is_gray_frame(frame: Frame) -> bool:
    """Return whether `frame` is gray, allowing for compression artifacts and a few colored pixels."""
    return bool(np.percentile(_sample_chroma(frame.pixels, stride=8), 99.9) < MIN_COLOR_FRAME_CHROMA)


def tint_with_normalized_brightness(frames: Sequence[Frame]) -> list[Frame]:
    """Convert `frames` to gray, and map the first frame's white level to the color of well-lit skin.

    The palm detector misses nearly half of gray hands, and few of the tinted ones.
    """
    gray_images = [cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2GRAY) for frame in frames]
    white_level = max(float(np.percentile(gray_images[0][::4, ::4], 99.7)), MIN_WHITE_LEVEL)
    color_map = (np.arange(256)[:, None, None] * SKIN_COLOR_RGB / white_level).clip(0, 255).astype(np.uint8)
    return [
        replace(frame, pixels=np.asarray(cv2.applyColorMap(gray_image, color_map), np.uint8))
        for frame, gray_image in zip(frames, gray_images, strict=True)
    ]


def _sample_chroma(pixels: NDArray[np.uint8], stride: int) -> NDArray[np.uint8]:
    """Return the difference between the highest and lowest channel of every `stride`-th pixel."""
    return np.asarray(np.ptp(pixels[::stride, ::stride], axis=2))
