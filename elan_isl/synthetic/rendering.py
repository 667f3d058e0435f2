"""Images of a synthetic signer. Unless a name ends in `_px`, coordinates are in shoulder widths from the neck."""

import cmath
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.synthetic.signers import HEIGHT_PX, WIDTH_PX, Color, Signer
from elan_isl.synthetic.signs import NO_VARIATION, PALM_LENGTH, Hand, Variation, build_raised_hands

SUBPIXEL_BITS = 4  # Without OpenCV's fixed-point coordinates, joints would move in whole pixels.
# Each layer is a relative width and a brightness, from the edge of a limb to its center.
SHADING_LAYERS = ((1.0, 0.68), (0.82, 0.86), (0.6, 0.97), (0.3, 1.04))
UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(32) / 32)
UNIT_SEMICIRCLE = np.exp(1j * np.pi * np.linspace(-0.5, 0.5, 9))
# These are the x directions of the signer's left and right. The signer's left is on the right of the image.
SIDE_DIRECTIONS = (1, -1)
LIP_COLOR = (170, 90, 84)
SCLERA_COLOR = (240, 236, 230)
IRIS_COLOR = (45, 32, 26)
FINGER_RADII = PALM_LENGTH * np.array([0.125, 0.115, 0.1, 0.088])
THUMB_RADII = PALM_LENGTH * np.array([0.2, 0.15, 0.12, 0.1])

# These are indices of MediaPipe's hand landmarks. Each finger has four consecutive landmarks, from base to tip.
WRIST = 0
THUMB_BASE = 1
INDEX_BASE = 5
MIDDLE_BASE = 9
RING_BASE = 13
LITTLE_BASE = 17
TIP_OFFSET = 3
FINGER_BASES = [THUMB_BASE, INDEX_BASE, MIDDLE_BASE, RING_BASE, LITTLE_BASE]
PALM_OUTLINE = [WRIST, *FINGER_BASES]


def draw_frame(
    signer: Signer, gloss: str | None, phase: float = 0.5, variation: Variation = NO_VARIATION, *, body: bool = True
) -> NDArray[np.uint8]:
    """Return an RGB image of a signer.

    Args:
        signer: The signer to draw.
        gloss: The sign, or None for the rest pose.
        phase: The time within the sign, from 0 to 1.
        variation: How this performance differs from the citation form.
        body: If false, only the raised hands and their forearms are drawn.
    """
    canvas = _Canvas(_draw_static_layer(signer, body).copy(), signer)
    hands = build_raised_hands(gloss, phase, signer.left_handed, variation)
    for direction, hand in zip(SIDE_DIRECTIONS, hands, strict=True):
        wrist = hand.points[WRIST] if hand else 0.66 * direction + 1.65j
        if body:
            _draw_arm(canvas, direction, wrist)
        elif hand:
            canvas.draw_limb([wrist + 0.2 * direction + 2j, wrist], [0.15, 0.07], signer.skin)
        if hand:
            _draw_hand(canvas, hand)
    return canvas.pixels


def compute_hand_points(
    signer: Signer, gloss: str | None, phase: float = 0.5, variation: Variation = NO_VARIATION
) -> list[NDArray[np.complex128] | None]:
    """Return the 21 landmarks, in pixels, of the left and right hands that `draw_frame` draws for the same arguments.

    A lowered hand is None.
    """
    hands = build_raised_hands(gloss, phase, signer.left_handed, variation)
    return [signer.neck_px + signer.shoulder_width_px * hand.points if hand else None for hand in hands]


def scale_brightness(color: Color, brightness: float) -> Color:
    """Return `color` with each channel multiplied by `brightness` and clipped to 255."""
    red, green, blue = (min(255, round(brightness * channel)) for channel in color)
    return red, green, blue


@dataclass(frozen=True, eq=False)
class _Canvas:
    """Draws anti-aliased shapes on `pixels`, in the coordinates of `signer`."""

    pixels: NDArray[np.uint8]
    signer: Signer

    def draw_polygon(self, vertices: NDArray[np.complexfloating], color: Color) -> None:
        vertices_px = self.signer.neck_px + self.signer.shoulder_width_px * vertices
        fixed_point_vertices = (vertices_px * 2**SUBPIXEL_BITS).view(float).reshape(-1, 2).astype(np.int32)
        cv2.fillPoly(self.pixels, [fixed_point_vertices], color, cv2.LINE_AA, SUBPIXEL_BITS)

    def draw_ellipse(self, center: complex, half_width: float, half_height: float, color: Color) -> None:
        self.draw_polygon(center + half_width * UNIT_CIRCLE.real + 1j * half_height * UNIT_CIRCLE.imag, color)

    def draw_capsule(self, start: complex, end: complex, radii: tuple[float, float], color: Color) -> None:
        cap = UNIT_SEMICIRCLE * cmath.rect(1, cmath.phase(end - start))
        self.draw_polygon(np.concatenate([start - radii[0] * cap, end + radii[1] * cap]), color)

    def draw_limb(self, joints: Sequence[complex], radii: Sequence[float], color: Color) -> None:
        """Draw capsules between consecutive `joints`, shaded to look cylindrical."""
        for width, brightness in SHADING_LAYERS:
            layer_color = scale_brightness(color, brightness)
            for (start, end), (start_radius, end_radius) in zip(pairwise(joints), pairwise(radii), strict=True):
                self.draw_capsule(start, end, (width * start_radius, width * end_radius), layer_color)


@lru_cache(maxsize=8)
def _draw_static_layer(signer: Signer, has_body: bool) -> NDArray[np.uint8]:
    canvas = _Canvas(np.full((HEIGHT_PX, WIDTH_PX, 3), signer.background, np.uint8), signer)
    if has_body:
        _draw_torso(canvas)
        _draw_head(canvas)
    return canvas.pixels


def _draw_torso(canvas: _Canvas) -> None:
    signer = canvas.signer
    half_outline = np.array([0.14 - 0.2j, 0.52 - 0.1j, 0.52 + 0.4j, 0.43 + 1.1j, 0.48 + 1.6j, 0.48 + 4j])
    canvas.draw_polygon(np.r_[half_outline, -half_outline.conj()[::-1]], signer.shirt)
    neck_joints = [-0.45j, -0.17j]
    canvas.draw_limb(neck_joints, [0.125, 0.135], scale_brightness(signer.skin, 0.85))


def _draw_head(canvas: _Canvas) -> None:
    skin = canvas.signer.skin
    hair = canvas.signer.hair
    canvas.draw_ellipse(-0.7j, 0.26, 0.27, hair)
    for direction in SIDE_DIRECTIONS:
        ear = 0.235 * direction - 0.58j
        canvas.draw_ellipse(ear, 0.035, 0.065, scale_brightness(skin, 0.85))
    for scale, brightness in zip(np.linspace(1, 0.6, 6), np.linspace(0.8, 1, 6), strict=True):
        canvas.draw_ellipse(-0.58j, 0.225 * scale, 0.3 * scale, scale_brightness(skin, brightness))
    canvas.draw_ellipse(-0.86j, 0.19, 0.075, hair)
    for direction in SIDE_DIRECTIONS:
        _draw_eye(canvas, direction)
    _draw_nose(canvas)
    canvas.draw_ellipse(-0.415j, 0.078, 0.024, LIP_COLOR)
    canvas.draw_ellipse(-0.417j, 0.074, 0.003, scale_brightness(LIP_COLOR, 0.5))


def _draw_eye(canvas: _Canvas, direction: int) -> None:
    center = 0.095 * direction - 0.63j
    canvas.draw_ellipse(center - 0.004j, 0.056, 0.032, scale_brightness(canvas.signer.skin, 0.65))
    canvas.draw_ellipse(center, 0.043, 0.018, SCLERA_COLOR)
    canvas.draw_ellipse(center, 0.019, 0.019, IRIS_COLOR)
    eyebrow_start = center - 0.045 * direction - 0.06j
    eyebrow_end = center + 0.055 * direction - 0.055j
    canvas.draw_capsule(eyebrow_start, eyebrow_end, (0.01, 0.006), canvas.signer.hair)


def _draw_nose(canvas: _Canvas) -> None:
    skin = canvas.signer.skin
    canvas.draw_capsule(0.018 - 0.61j, 0.024 - 0.53j, (0.006, 0.012), scale_brightness(skin, 0.86))
    canvas.draw_ellipse(-0.505j, 0.045, 0.014, scale_brightness(skin, 0.68))


def _draw_arm(canvas: _Canvas, direction: int, wrist: complex) -> None:
    shoulder = 0.5 * direction + 0.03j
    elbow = 0.7 * direction + 0.85j + 0.25 * (wrist.real - 0.6 * direction)
    canvas.draw_limb([shoulder, elbow], [0.15, 0.125], scale_brightness(canvas.signer.shirt, 1.15))
    canvas.draw_limb([elbow, wrist], [0.11, 0.075], canvas.signer.skin)


def _draw_hand(canvas: _Canvas, hand: Hand) -> None:
    points = hand.points
    wrist = points[WRIST]
    heel = wrist + 0.55 * (points[LITTLE_BASE] - points[MIDDLE_BASE]) + 0.2 * (points[MIDDLE_BASE] - wrist)
    outline = [*points[PALM_OUTLINE], heel]
    canvas.draw_limb([*outline, outline[0]], [0.13 * PALM_LENGTH] * (len(outline) + 1), canvas.signer.skin)
    canvas.draw_polygon(np.array(outline), canvas.signer.skin)
    # The farthest finger is drawn first, so that nearer fingers occlude it.
    for base_index in sorted(FINGER_BASES, key=lambda index: -hand.depths[index + TIP_OFFSET]):
        _draw_finger(canvas, hand, base_index)


def _draw_finger(canvas: _Canvas, hand: Hand, base_index: int) -> None:
    skin = canvas.signer.skin
    tip_index = base_index + TIP_OFFSET
    joints = list(hand.points[base_index : tip_index + 1])
    radii = list(THUMB_RADII if base_index == THUMB_BASE else FINGER_RADII)
    canvas.draw_limb(joints, radii, skin)
    if hand.depths[tip_index] < 0:
        # The outer bones of a curled finger occlude its first bone, and its nail faces the camera.
        canvas.draw_limb(joints[1:], radii[1:], skin)
        nail_start = 0.6 * joints[-1] + 0.4 * joints[-2]
        canvas.draw_capsule(nail_start, joints[-1], (0.5 * radii[-1],) * 2, scale_brightness(skin, 1.15))
    else:
        # This covers the shaded edge where an extended finger joins the palm.
        canvas.draw_capsule(joints[0], 0.75 * joints[0] + 0.25 * hand.points[WRIST], (0.9 * radii[0],) * 2, skin)
