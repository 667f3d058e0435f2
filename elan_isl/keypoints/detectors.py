"""One call of each keypoint network: cropping its input and decoding its outputs.

The box scales and shifts are those that MediaPipe's networks were trained with. A hand index is 0 for the signer's left
and 1 for the signer's right.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.keypoints import landmarks
from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.boxes import Box
from elan_isl.keypoints.tinting import is_gray_crop, tint_with_fixed_gains
from elan_isl.keypoints.weights import KeypointNetwork

Pixels = NDArray[np.uint8]

ANCHOR_GRIDS = {KeypointNetwork.PERSON: ((28, 2), (14, 2), (7, 6)), KeypointNetwork.PALM: ((24, 2), (12, 6))}
"""For each grid of a detector, the number of cells along a side and the number of anchors in a cell."""
MIN_DETECTION_LOGITS = {KeypointNetwork.PERSON: 0, KeypointNetwork.PALM: -2}
"""The threshold for palms is low, because the hand network verifies each one."""
MAX_MERGE_DISTANCE = 0.6  # The unit is the side of the higher-scoring detection.
TINTED_NETWORKS = (KeypointNetwork.PALM, KeypointNetwork.RECROP, KeypointNetwork.HAND)

MIN_BODY_PRESENCE = 0.5
BODY_VALUES_PER_LANDMARK = 5
BODY_VISIBILITY_COLUMN = 3
MIN_HAND_PRESENCE = 0.5
HAND_DEPTH_SCALE = 0.4
NOMINAL_HAND_BOX_SIDE = 0.8  # The unit is the shoulder width.

THUMBNAIL_PX = 48
MAX_NOISE_LEVELS = 20
MAX_CHANGED_FRACTION = 0.005


@dataclass(frozen=True, eq=False)
class Detection:
    """A face or a palm, with the alignment points that orient the crop for the landmark network."""

    score: float
    center: complex
    side: float
    points: NDArray[np.complex128]

    def get_body_box(self) -> Box:
        """Return the crop for the body network, if this is a face."""
        hip_center, top = self.points[:2]
        return _build_body_box(hip_center, top)

    def get_hand_box(self) -> Box:
        """Return the crop for the hand network, if this is a palm."""
        wrist, _, middle_knuckle = self.points[:3]
        palm_box = Box.from_direction(self.center, middle_knuckle - wrist, self.side)
        return palm_box.shift_and_scale(shift_up=0.5, scale=2.6)


@dataclass(frozen=True, eq=False)
class Body:
    """The body landmarks of one person in one frame."""

    points: NDArray[np.complex128]
    visibility: NDArray[np.float32]
    """One logit for each point. Above 0, the point is probably visible."""
    is_low_confidence: bool = False
    """Whether the face's score was so low that it may be a hand in an image with no person."""

    @property
    def nose(self) -> complex:
        return complex(self.points[landmarks.BODY_NOSE])

    @cached_property
    def neck(self) -> complex:
        return complex(self.points[landmarks.BODY_SHOULDERS].mean())

    @cached_property
    def shoulder_width(self) -> float:
        """The distance between the shoulders, or an estimate from the neck's length if the torso is rotated."""
        left, right = self.points[landmarks.BODY_SHOULDERS]
        return max(float(abs(left - right)), 1.25 * abs(self.nose - self.neck))

    def get_wrist(self, hand_index: int) -> complex:
        """Return the position of the wrist for `hand_index`."""
        return complex(self.points[landmarks.BODY_WRISTS[hand_index]])

    def get_knuckles(self, hand_index: int) -> complex:
        """Return the center of the knuckles for `hand_index`."""
        pinky_knuckle = self.points[landmarks.BODY_PINKY_KNUCKLES[hand_index]]
        index_knuckle = self.points[landmarks.BODY_INDEX_KNUCKLES[hand_index]]
        return complex(pinky_knuckle + 2 * index_knuckle) / 3

    def get_rough_hand_box(self, hand_index: int) -> Box:
        """Return the box for `hand_index` that `refine_hand_boxes` expects."""
        knuckles = self.get_knuckles(hand_index)
        up = knuckles - self.get_wrist(hand_index)
        return Box.from_direction(knuckles, up, 2 * abs(up)).shift_and_scale(shift_up=0.1, scale=2.7)

    def get_nominal_hand_box(self, hand_index: int) -> Box:
        """Return a box of typical size for `hand_index`, for use when refinement mistakes the face for the hand."""
        up = self.get_knuckles(hand_index) - self.points[landmarks.BODY_ELBOWS[hand_index]]
        side = NOMINAL_HAND_BOX_SIDE * self.shoulder_width
        return Box.from_direction(self.get_wrist(hand_index), up, side).shift_and_scale(shift_up=0.25)

    def get_tracking_box(self) -> Box:
        """Return the crop in which to estimate this body in an adjacent frame."""
        return _build_body_box(self.points[landmarks.BODY_BOX_CENTER], self.points[landmarks.BODY_BOX_TOP])


@dataclass(frozen=True, eq=False)
class Hand:
    """The landmarks of one hand in one frame."""

    points: NDArray[np.complex128]
    depth: NDArray[np.float64]
    presence: float
    handedness: float
    """The probability that this is a right hand. It is unreliable for a fist, so the arms take precedence."""
    source_pixels: Pixels
    """The image in which the landmarks were estimated."""
    features: NDArray[np.float32] | None = None
    """The hand network's penultimate activations. Only the graphs of `load_feature_graphs` output them."""

    @cached_property
    def center(self) -> complex:
        return complex(self.points.mean())

    def is_unchanged_in(self, pixels: Pixels) -> bool:
        """Return whether `pixels` matches `source_pixels` around the hand, so that the landmarks can be reused."""
        differences = cv2.absdiff(self._thumbnail, self._tracking_box.crop_image(pixels, THUMBNAIL_PX))
        # The threshold scales with contrast, because motion changes the pixels of dim video less.
        noise_levels = min(MAX_NOISE_LEVELS, int(np.ptp(self._thumbnail)) // 6)
        return bool(np.count_nonzero(differences > noise_levels) <= MAX_CHANGED_FRACTION * differences.size)

    def is_duplicate_of(self, other: "Hand") -> bool:
        """Return whether the landmarks of `other` are so close to these that both describe one hand."""
        return bool(abs(self.points - other.points).mean() < 0.08 * self._tracking_box.side)

    def get_tracking_box(self) -> Box:
        """Return the crop in which to estimate this hand in an adjacent frame."""
        return self._tracking_box

    @cached_property
    def _thumbnail(self) -> Pixels:
        return self._tracking_box.crop_image(self.source_pixels, THUMBNAIL_PX)

    @cached_property
    def _tracking_box(self) -> Box:
        points = self.points
        knuckles = (points[landmarks.INDEX_MCP] + points[landmarks.RING_MCP] + 2 * points[landmarks.MIDDLE_MCP]) / 4
        rotation = Box.from_direction(0, knuckles - points[landmarks.WRIST], 1).top_edge
        upright = points[landmarks.PROXIMAL_HAND_LANDMARKS] / rotation
        top_left = complex(upright.real.min(), upright.imag.min())
        bottom_right = complex(upright.real.max(), upright.imag.max())
        size = bottom_right - top_left
        center = ((top_left + bottom_right) / 2 - 0.1j * size.imag) * rotation
        return Box(center, 2 * max(size.real, size.imag) * rotation)


def run_detector(network: KeypointNetwork, pixels: Pixels, transform: complex = 1) -> TrackerGenerator[list[Detection]]:
    """Detect faces or palms, with weighted non-maximum suppression.

    Args:
        network: `PERSON`, which detects faces, or `PALM`.
        pixels: The image to search.
        transform: Rotates the searched region by its angle, and enlarges it by its magnitude.

    Returns:
        The detections in descending order of score.
    """
    side_px = network.value.side_px
    image_box = Box.from_image(pixels)
    box = Box(image_box.center, transform * image_box.top_edge)
    [(offsets, logits)] = yield network, [_crop_input(box, pixels, network)]
    candidate_mask = logits[:, 0] > MIN_DETECTION_LOGITS[network]
    scores = 1 / (1 + np.exp(-logits[candidate_mask, 0]))
    # Each anchor predicts a center, a size, and then the alignment points.
    xy = offsets[candidate_mask].reshape(len(scores), offsets.shape[1] // 2, 2)
    sides = xy[:, 1].max(axis=1) * box.side / side_px
    points = box.map_to_image(xy + _compute_anchors(network)[candidate_mask, None], side_px)
    detections = []
    remaining_mask = np.ones(len(scores), bool)
    while remaining_mask.any():
        best_index = int(np.argmax(scores * remaining_mask))
        distances = abs(points[:, 0] - points[best_index, 0])
        merged_mask = remaining_mask & (distances <= MAX_MERGE_DISTANCE * abs(sides[best_index]))
        mean_points = np.average(points[merged_mask], axis=0, weights=scores[merged_mask])
        mean_side = np.average(sides[merged_mask], weights=scores[merged_mask])
        detections.append(
            Detection(score=scores[best_index], center=mean_points[0], side=mean_side, points=mean_points[2:])
        )
        remaining_mask &= ~merged_mask
    return detections


def estimate_body(pixels: Pixels, box: Box) -> TrackerGenerator[Body | None]:
    """Estimate the body landmarks in `box` of the image `pixels`. Return None if no body is present."""
    network = KeypointNetwork.BODY
    box = box.snap_to_grid()
    [(values, presence)] = yield network, [_crop_input(box, pixels, network)]
    rows = values.reshape(-1, BODY_VALUES_PER_LANDMARK)
    if presence[0] > MIN_BODY_PRESENCE:
        return Body(box.map_to_image(rows, network.value.side_px), rows[:, BODY_VISIBILITY_COLUMN])
    return None


def refine_hand_boxes(pixels: Pixels, rough_boxes: list[Box]) -> TrackerGenerator[list[Box]]:
    """Return a crop for the hand network for each of `rough_boxes` in the image `pixels`."""
    network = KeypointNetwork.RECROP
    rough_boxes = [box.snap_to_grid() for box in rough_boxes]
    outputs = yield network, [_crop_input(box, pixels, network, replicate_border=True) for box in rough_boxes]
    refined_boxes = []
    for box, (values,) in zip(rough_boxes, outputs, strict=True):
        center, base = box.map_to_image(values.reshape(2, 2), network.value.side_px)
        up = center - base
        refined_boxes.append(Box.from_direction(center, up, 2 * abs(up)).shift_and_scale(shift_up=0.1))
    return refined_boxes


def estimate_hands(
    pixels: Pixels, boxes: list[Box], min_presence: float = MIN_HAND_PRESENCE, close_up: bool = False
) -> TrackerGenerator[list[Hand | None]]:
    """Estimate the hand landmarks in each box.

    Args:
        pixels: The image.
        boxes: The regions to crop.
        min_presence: The presence score that a hand must exceed.
        close_up: Whether no body is visible. The image border then often cuts through a hand, so crops are padded with
            black: the network would take a replicated border for part of the hand.

    Returns:
        One hand for each box, or None where no hand is present.
    """
    network = KeypointNetwork.HAND
    side_px = network.value.side_px
    boxes = [box.snap_to_grid() for box in boxes]
    outputs = yield network, [_crop_input(box, pixels, network, replicate_border=not close_up) for box in boxes]
    hands: list[Hand | None] = []
    for box, (values, presence, handedness, *extra_outputs) in zip(boxes, outputs, strict=True):
        xyz = values.reshape(-1, 3)
        hand = Hand(
            points=box.map_to_image(xyz, side_px),
            depth=xyz[:, 2].astype(float) * box.side / side_px / HAND_DEPTH_SCALE,
            presence=float(presence[0]),
            handedness=float(handedness[0]),
            source_pixels=pixels,
            features=extra_outputs[0] if extra_outputs else None,
        )
        hands.append(hand if hand.presence > min_presence else None)
    return hands


def _build_body_box(hip_center: complex, top: complex) -> Box:
    return Box.from_direction(hip_center, top - hip_center, 2.5 * abs(top - hip_center))


@cache
def _compute_anchors(network: KeypointNetwork) -> NDArray[np.float64]:
    grids = [
        np.repeat((np.mgrid[:cell_count, :cell_count].reshape(2, -1).T[:, ::-1] + 0.5) / cell_count, anchor_count, 0)
        for cell_count, anchor_count in ANCHOR_GRIDS[network]
    ]
    return np.concatenate(grids) * network.value.side_px


def _crop_input(box: Box, pixels: Pixels, network: KeypointNetwork, replicate_border: bool = False) -> Pixels:
    crop = box.crop_image(pixels, network.value.side_px, replicate_border)
    return tint_with_fixed_gains(crop) if network in TINTED_NETWORKS and is_gray_crop(crop) else crop
