"""Hand crops: the image, keypoints and position of the fingerspelling hand in each frame."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.errors import Skip
from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.boxes import Box
from elan_isl.keypoints.detectors import Hand, Pixels
from elan_isl.keypoints.hand_features import HAND_FEATURE_COUNT
from elan_isl.keypoints.landmarks import HAND_LANDMARK_COUNT, KNUCKLES, PALM_LANDMARKS, WRIST
from elan_isl.keypoints.tracker import HAND_INDICES, Track, find_hands
from elan_isl.options import HANDS_BY_SIDE, Articulator
from elan_isl.regions import Region
from elan_isl.tracking.sample_format import BoolArray, compute_hand_square
from elan_isl.video import Frame

HAND_CROP_PX = 96
HAND_CROP_SCALE = 1.2  # A crop's side is this multiple of the side from `compute_hand_square`.
MAX_OVERSAMPLING = 6
OVERSAMPLING_ROUNDING_BIAS = 0.3

HAND_CROP_DTYPE = np.dtype(
    [
        ("time_ms", "<f8"),
        ("image", "u1", (HAND_CROP_PX, HAND_CROP_PX)),
        ("points", "<f4", (HAND_LANDMARK_COUNT, 3)),
        ("features", "<f2", HAND_FEATURE_COUNT),
        ("x_axis", "<c8"),
        ("palm_center", "<c8"),
        ("other_palm_center", "<c8"),
        ("neck", "<c8"),
        ("shoulder_width", "<f4"),
    ]
)
"""One frame's hand crop. A coordinate that was not detected is NaN.

`image` is grayscale, and rotated so that the knuckles are above the wrist. `points` are relative to its center, in
units of its side. `x_axis` is the vector along its top edge. That and the later fields are in the video's pixels,
with a point written as x + yj.
"""

HandCrops = NDArray[np.void]


def track_hand_crops(
    frames: Sequence[Frame], face_zone: Region | None, spelling_hand: Articulator | None
) -> TrackerGenerator[HandCrops | Skip]:
    """Track the fingerspelling hand, and return a crop for each frame or the reason to skip the clip.

    Args:
        frames: Consecutive frames of one clip.
        face_zone: Selects one of several people, or is None if the frames show one.
        spelling_hand: The hand to crop. None selects the hand that is the higher one in more frames.
    """
    track = yield from find_hands(frames, face_zone)
    if isinstance(track, Skip):
        return track
    if spelling_hand and track.bodies:
        track = track.select_hand(HANDS_BY_SIDE.index(spelling_hand))
    hand_index = _find_higher_hand(track)
    hand_crops = np.zeros(len(frames), HAND_CROP_DTYPE)
    for field in ("points", "shoulder_width"):
        hand_crops[field] = np.nan
    for field in ("x_axis", "palm_center", "other_palm_center", "neck"):
        hand_crops[field] = complex(np.nan, np.nan)
    if track.bodies and not track.bodies[0].is_low_confidence:
        hand_crops["neck"] = track.bodies[0].neck
        hand_crops["shoulder_width"] = track.bodies[0].shoulder_width
    for hand_crop, frame, hands in zip(hand_crops, frames, track.hands, strict=True):
        hand_crop["time_ms"] = frame.time_ms
        if hand := hands[hand_index]:
            fill_hand_crop(hand_crop, frame.pixels, hand)
        if other_hand := hands[1 - hand_index]:
            hand_crop["other_palm_center"] = _compute_palm_center(other_hand)
    return hand_crops


def fill_hand_crop(hand_crop: np.void, pixels: Pixels, hand: Hand) -> None:
    """Set the fields of `hand_crop` that describe `hand`, which was detected in `pixels`."""
    assert hand.features is not None, "the hand was not tracked with the graphs of load_feature_graphs"
    box = _compute_crop_box(hand)
    crop_points = (hand.points - box.center) / box.top_edge
    hand_crop["image"] = _crop_grayscale_image(pixels, box)
    hand_crop["points"] = np.stack([crop_points.real, crop_points.imag, hand.depth / box.side], axis=1)
    hand_crop["features"] = hand.features
    hand_crop["x_axis"] = box.top_edge
    hand_crop["palm_center"] = _compute_palm_center(hand)


def has_hand(hand_crops: HandCrops) -> BoolArray:
    """Return a mask of the `hand_crops` in which the hand was detected."""
    return np.asarray(~np.isnan(hand_crops["palm_center"]))


def _find_higher_hand(track: Track) -> int:
    """Return the index of the hand that is above the other in more frames. A missing hand counts as lowest."""
    hand_y = np.array([[hand.center.imag if hand else np.inf for hand in hands] for hands in track.hands])
    return max(HAND_INDICES, key=lambda index: (hand_y[:, index] < hand_y[:, 1 - index]).sum())


def _compute_palm_center(hand: Hand) -> complex:
    return complex(hand.points[PALM_LANDMARKS].mean())


def _compute_crop_box(hand: Hand) -> Box:
    center, side = compute_hand_square(np.stack([hand.points.real, hand.points.imag], axis=1))
    up_direction = hand.points[KNUCKLES].mean() - hand.points[WRIST]
    return Box.from_direction(complex(*center[0]), up_direction, HAND_CROP_SCALE * side.item())


def _crop_grayscale_image(pixels: Pixels, box: Box) -> NDArray[np.uint8]:
    # A large hand is cropped near its native resolution and then downsampled, so that the fingers do not alias.
    oversampling = int(np.clip(round(box.side / HAND_CROP_PX + OVERSAMPLING_ROUNDING_BIAS), 1, MAX_OVERSAMPLING))
    image = cv2.cvtColor(box.crop_image(pixels, HAND_CROP_PX * oversampling), cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(image, (HAND_CROP_PX, HAND_CROP_PX), interpolation=cv2.INTER_AREA), np.uint8)
