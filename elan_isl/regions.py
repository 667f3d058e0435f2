"""Rectangular parts of a picture, and the framing in which one signer is tracked. A point is x + iy, with y down."""

from collections.abc import Iterable
from typing import NamedTuple

from elan_isl.options import Side


class Region(NamedTuple):
    """A rectangle, in fractions of the picture's width and height, or in pixels."""

    left: float
    top: float
    right: float
    bottom: float

    def __str__(self) -> str:
        return f"[{', '.join(f'{edge:g}' for edge in self)}]"

    @classmethod
    def from_points(cls, points: Iterable[complex]) -> "Region":
        """Return the smallest region that contains all `points`."""
        x_values, y_values = zip(*((point.real, point.imag) for point in points), strict=True)
        return cls(min(x_values), min(y_values), max(x_values), max(y_values))

    @property
    def corners(self) -> tuple[complex, complex]:
        """The top left and the bottom right."""
        return complex(self.left, self.top), complex(self.right, self.bottom)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def is_in_pixels(self) -> bool:
        """Whether this value of the "region" setting is in pixels, and not in fractions."""
        return max(self) > 1

    def contains_point(self, point: complex) -> bool:
        """Return whether `point` is inside this region."""
        return self.left <= point.real < self.right and self.top <= point.imag < self.bottom

    def intersect_with(self, other: "Region") -> "Region":
        """Return the part that this region shares with `other`. If there is none, its width or height is negative."""
        return Region(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def extend_to(self, other: "Region") -> "Region":
        """Return the smallest region that contains this one and `other`."""
        return Region.from_points([*self.corners, *other.corners])

    def scale_by(self, x_factor: float, y_factor: float) -> "Region":
        """Return this region with its x values multiplied by `x_factor`, and its y values by `y_factor`."""
        return Region(self.left * x_factor, self.top * y_factor, self.right * x_factor, self.bottom * y_factor)

    def normalize_to(self, outer: "Region") -> "Region":
        """Return this region in fractions of `outer`, which is in the same unit."""
        shifted = Region.from_points(corner - outer.corners[0] for corner in self.corners)
        return shifted.scale_by(1 / outer.width, 1 / outer.height)

    def rotate_by(self, quarter_turns: int) -> "Region":
        """Return where this region, in fractions, lies after its picture is turned counterclockwise."""
        return Region.from_points(rotate_point(corner, quarter_turns) for corner in self.corners)


SignerLocation = Side | Region
"""The setting that selects one of the people in a video."""


class Framing(NamedTuple):
    """How to transform each frame of a video so that it shows one signer upright and at a normal size."""

    quarter_turns: int
    """The counterclockwise rotation that makes the displayed picture upright."""
    picture: Region
    """The whole upright picture, in the pixels of a frame of the default size."""
    crop: Region
    """The part of `picture` to track. Whatever lies outside `picture` is black."""
    zoom: float = 1
    """The factor by which to raise the resolution of `picture`, as far as the video has it."""
    face_zone: Region | None = None
    """The part of the crop, in fractions, that contains no other person's face. None if nobody has to be excluded."""
    signer_face: Region | None = None
    """The middle of the signer's face in `picture`. None if the survey did not find the signer."""

    @property
    def displayed_size_px(self) -> tuple[float, float]:
        """The width and height of `picture` before it is turned upright."""
        size_px = self.picture.width, self.picture.height
        return size_px[::-1] if self.quarter_turns % 2 else size_px


def rotate_point(point: complex, quarter_turns: int) -> complex:
    """Return where `point`, in fractions, lies after its picture is turned counterclockwise by `quarter_turns`."""
    center = 0.5 + 0.5j
    return center + (point - center) * (-1j) ** (quarter_turns % 4)
