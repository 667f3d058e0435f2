"""Eight invented signs, as the positions of MediaPipe's 21 hand landmarks over time.

Each sign is named for its form, and belongs to no sign language. A point is the complex number x + iy, with y down.
Poses are defined for the right hand, and are mirrored for the left.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PALM_LENGTH = 0.3  # The unit is the shoulder width.

# These describe an upright right hand that faces the camera, in palm lengths from the wrist.
# The fingers are in order from the index finger to the little finger.
KNUCKLE_POSITIONS = np.array([0.26 - 0.98j, -1j, -0.22 - 0.93j, -0.42 - 0.81j])
FINGER_BONE_LENGTHS = np.outer([0.86, 0.95, 0.88, 0.7], [0.46, 0.29, 0.25])
SPREAD_DEGREES = np.array([14, 0, -13, -30])
FIST_BONE_DEGREES = np.array([70, 165, 205])  # Each angle is measured from the upright direction.
EXTENDED_THUMB_POINTS = np.array([0.27 - 0.14j, 0.53 - 0.37j, 0.73 - 0.58j, 0.92 - 0.73j])
CURLED_THUMB_POINTS = np.array([0.25 - 0.15j, 0.4 - 0.44j, 0.25 - 0.7j, 0.01 - 0.79j])
CURLED_THUMB_DEPTHS = np.array([-0.1, -0.3, -0.55, -0.65])


@dataclass(frozen=True)
class Handshape:
    """The configuration of the fingers."""

    curls: tuple[float, float, float, float, float]
    """The flexion of each finger, starting with the thumb: 0 is extended and 1 is closed."""
    spread: float = 1
    """The factor that is applied to `SPREAD_DEGREES`."""


@dataclass(frozen=True, eq=False)
class Hand:
    """The 21 landmarks of one hand."""

    points: NDArray[np.complex128]
    depths: NDArray[np.float64]
    """These increase away from the camera, and determine only which parts occlude others."""


@dataclass(frozen=True)
class Pose:
    """The shape, position and rotation of the right hand at one time."""

    shape: Handshape
    wrist: complex
    """The position in shoulder widths from the neck."""
    inward_degrees: float = 0


@dataclass(frozen=True)
class SyntheticSign:
    """The movement of one sign."""

    compute_pose: Callable[[float], Pose]
    """A function of the phase, which is 0 at the start of the sign and 1 at its end."""
    two_handed: bool = False


@dataclass(frozen=True)
class Variation:
    """How one performance differs from the citation form of the sign."""

    shift: complex = 0
    movement_scale: float = 1
    tilt_degrees: float = 0


NO_VARIATION = Variation()

OPEN = Handshape((0, 0, 0, 0, 0))
FLAT = Handshape((0.2, 0, 0, 0, 0), spread=0.3)
FIST = Handshape((1, 1, 1, 1, 1))
POINT = Handshape((1, 0, 1, 1, 1), spread=0.3)
VEE = Handshape((1, 0, 0, 1, 1), spread=1.6)
ELL = Handshape((0, 0, 1, 1, 1), spread=0.3)
PINKY = Handshape((1, 1, 1, 1, 0), spread=0.7)
THREE = Handshape((1, 0, 0, 0, 1), spread=1.2)


def _compute_sine(phase: float, cycle_count: float) -> float:
    return float(np.sin(2 * np.pi * cycle_count * phase))


SIGNS = {
    "OPEN-WAVE": SyntheticSign(
        lambda t: Pose(OPEN, -0.8 - 0.1j + 0.07 * _compute_sine(t, 1.5), 18 * _compute_sine(t, 1.5))
    ),
    "FIST-KNOCK": SyntheticSign(lambda t: Pose(FIST, -0.42 + 0.48j + 0.09j * _compute_sine(t, 2), 10)),
    "POINT-RISE": SyntheticSign(lambda t: Pose(POINT, -0.6 + 0.45j - 0.5j * t)),
    "VEE-SLIDE": SyntheticSign(lambda t: Pose(VEE, -0.2 + 0.62j - 0.55 * t, 20 - 25 * t)),
    "PINKY-CIRCLE": SyntheticSign(lambda t: Pose(PINKY, -0.62 + 0.35j + 0.12 * np.exp(2j * np.pi * t))),
    "FLATS-PART": SyntheticSign(lambda t: Pose(FLAT, -0.36 + 0.65j - 0.4 * t, 15 - 25 * t), two_handed=True),
    "ELLS-DROP": SyntheticSign(lambda t: Pose(ELL, -0.7 + 0.15j + 0.45j * t), two_handed=True),
    "THREES-TILT": SyntheticSign(lambda t: Pose(THREE, -0.6 + 0.6j + 0.1 * t, 45 * t - 10), two_handed=True),
}
GLOSSES = tuple(SIGNS)


def build_hand(shape: Handshape) -> Hand:
    """Return an upright right hand with `shape` that faces the camera, in palm lengths from its wrist."""
    thumb_curl, *finger_curls = shape.curls
    bone_angles = np.radians(np.outer(finger_curls, FIST_BONE_DEGREES))
    directions = -1j * np.exp(1j * np.radians(shape.spread * SPREAD_DEGREES * (1 - np.array(finger_curls))))
    knuckle_padding = ((0, 0), (1, 0))
    joint_distances = np.pad(np.cumsum(FINGER_BONE_LENGTHS * np.cos(bone_angles), axis=1), knuckle_padding)
    joint_depths = np.pad(np.cumsum(FINGER_BONE_LENGTHS * -np.sin(bone_angles), axis=1), knuckle_padding)
    finger_points = KNUCKLE_POSITIONS[:, None] + directions[:, None] * joint_distances
    finger_points += 0.3 * joint_depths * KNUCKLE_POSITIONS.real[:, None]  # Fingers converge as they close.
    thumb_points = EXTENDED_THUMB_POINTS + thumb_curl * (CURLED_THUMB_POINTS - EXTENDED_THUMB_POINTS)
    return Hand(
        points=np.r_[0, thumb_points, finger_points.ravel()],
        depths=np.r_[0, thumb_curl * CURLED_THUMB_DEPTHS, joint_depths.ravel()],
    )


def build_raised_hands(gloss: str | None, phase: float, left_handed: bool, variation: Variation) -> list[Hand | None]:
    """Return the left hand and the right hand, in shoulder widths from the neck. A lowered hand is None.

    Args:
        gloss: The sign, or None for the rest pose.
        phase: The time within the sign, from 0 to 1.
        left_handed: Whether a one-handed sign uses the left hand.
        variation: How this performance differs from the citation form.
    """
    if gloss is None:
        return [None, None]
    sign = SIGNS[gloss]
    pose = sign.compute_pose(phase)
    midpoint = sign.compute_pose(0.5).wrist
    wrist = midpoint + variation.movement_scale * (pose.wrist - midpoint) + variation.shift
    rotation = np.exp(1j * np.radians(pose.inward_degrees + variation.tilt_degrees))
    upright_hand = build_hand(pose.shape)
    right_hand = Hand(wrist + PALM_LENGTH * rotation * upright_hand.points, upright_hand.depths)
    left_hand = Hand(-right_hand.points.conj(), right_hand.depths)
    if sign.two_handed:
        return [left_hand, right_hand]
    return [left_hand, None] if left_handed else [None, right_hand]
