"""Rotated square regions of an image. A point is the complex number x + iy, in pixels, with y pointing down."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Box:
    """A rotated square."""

    center: complex
    top_edge: complex
    """A vector from left to right. Its length is the side, and its angle is the rotation."""

    @classmethod
    def from_direction(cls, center: complex, up: complex, side: float) -> "Box":
        """Return the box of size `side` at `center` whose top faces `up`. It is upright if `up` is zero."""
        return cls(center, 1j * side * (up / abs(up) if up else -1j))

    @classmethod
    def from_image(cls, pixels: NDArray[np.uint8]) -> "Box":
        """Return the smallest upright box that is centered on the image `pixels` and contains it."""
        height, width = pixels.shape[:2]
        return cls(complex(width, height) / 2, max(width, height))

    @property
    def side(self) -> float:
        return abs(self.top_edge)

    def shift_and_scale(self, shift_up: float = 0, scale: float = 1) -> "Box":
        """Return this box moved toward its top edge by `shift_up` side lengths, then enlarged by `scale`."""
        return Box(self.center - 1j * shift_up * self.top_edge, scale * self.top_edge)

    def compute_distance(self, other: "Box") -> float:
        """Return a bound on the displacement of an edge's midpoint from `other`, in side lengths of `other`."""
        return (abs(self.center - other.center) + abs(self.top_edge - other.top_edge) / 2) / other.side

    def snap_to_grid(self) -> "Box":
        """Round the box to half pixels, so that floating-point differences between devices do not change a crop."""
        return Box(_round_to_half_pixel(self.center), _round_to_half_pixel(self.top_edge))

    def crop_image(self, pixels: NDArray[np.uint8], side_px: int, replicate_border: bool = False) -> NDArray[np.uint8]:
        """Return this region of `pixels` as a square of `side_px`, padded with black unless `replicate_border`."""
        step = self.top_edge / side_px
        corner = self.center + (0.5 + 0.5j) * (step - self.top_edge - 1)  # OpenCV's coordinates are pixel centers.
        matrix = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        border = cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT
        return np.asarray(cv2.warpAffine(pixels, matrix, (side_px, side_px), flags=flags, borderMode=border), np.uint8)

    def map_to_image(self, xy: NDArray[Any], side_px: int) -> Any:
        """Convert the coordinates `xy` in a crop of `side_px` to complex points in the source image."""
        return self.center + (convert_to_complex(xy) / side_px - (0.5 + 0.5j)) * self.top_edge


def convert_to_complex(xy: NDArray[Any]) -> Any:
    """Return x + iy for the first two values on the last axis of `xy`."""
    return np.array(xy[..., :2], float, order="C").view(complex)[..., 0]


def _round_to_half_pixel(point: complex) -> complex:
    return complex(round(2 * point.real), round(2 * point.imag)) / 2
