"""The sign network's input and output for one span. Model files store both, so this is part of their format."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float32]
BoolArray = NDArray[np.bool_]
PixelValue = TypeVar("PixelValue", float, NDArray[Any])

TIMESTEP_COUNT = 12
IMAGE_TIMESTEPS = slice(1, None, 2)
"""The timesteps whose hand images the bundled network takes."""
HAND_IMAGE_PX = 32
BONES = [(0 if joint % 4 == 1 else joint - 1, joint) for joint in range(1, 21)]
"""Pairs of MediaPipe hand landmarks. The wrist is 0, followed by four joints for each finger, thumb first."""
MASK_RADIUS = 0.11
"""The radius of the mask around each bone, as a fraction of the image's side."""

# If no body is visible, these proportions are assumed. They are in shoulder widths.
NOMINAL_PALM_LENGTH = 0.26
NOMINAL_NOSE_POSITION = (0.0, -0.57)
NOMINAL_HAND_DEPTH_BELOW_NECK = 0.3

SAMPLE_DTYPE = np.dtype(
    [
        ("points", "<f2", (TIMESTEP_COUNT, 2, 21, 3)),
        ("nose", "<f2", (2,)),
        ("pictures", "u1", (TIMESTEP_COUNT, 2, HAND_IMAGE_PX, HAND_IMAGE_PX)),
    ]
)
"""The sample of one span. The signer's left hand comes first, then the right.

For `points` and `nose`, the origin is midway between the shoulders, and the unit is the shoulder width. x points to
the right of the image, y down, and z away from the camera, measured from the wrist. A missing or lowered hand is NaN.
`pictures` holds a grayscale image of each hand, which is black outside the hand's mask.
"""
Samples = NDArray[np.void]
SAMPLE_FIELDS = ("points", "nose", "pictures")

EMBEDDING_STREAMS = ("trajectory", "posture", "pictures")
"""The network returns one embedding for each. The four 3D-CNN streams share the last."""
EMBEDDING_SIZE = 192


def estimate_signing_space(
    hand_x: PixelValue, hand_y: PixelValue, palm_length: PixelValue
) -> tuple[PixelValue, PixelValue, PixelValue]:
    """Estimate the neck's x, the neck's y and the shoulder width, in pixels, where no body was detected.

    A hand at (`hand_x`, `hand_y`) is assumed to be in front of the chest, and `palm_length` to be of nominal size.
    """
    shoulder_width = palm_length / NOMINAL_PALM_LENGTH
    return hand_x, hand_y - NOMINAL_HAND_DEPTH_BELOW_NECK * shoulder_width, shoulder_width


def compute_hand_square(xy: Any) -> tuple[Any, Any]:
    """Return the center and side of the square crop of a hand, from `xy` of shape (..., 21, 2) in numpy or torch."""
    center = xy.mean(-2)[..., None, :]
    rms_radius = ((xy - center) ** 2).sum(-1).mean(-1) ** 0.5
    return center, 4.8 * rms_radius[..., None, None] + 1e-4
