"""Tracking hands with the palm detector alone, for frames in which no body is visible.

Both trackers make a forward pass, and then a backward pass that fills gaps. They search differently, so they give
different landmarks. The sign network was trained on those of `track_palms_in_every_frame`, and letter models on those
of `track_palms_on_demand`, so neither can replace the other.
"""

from collections.abc import Sequence
from itertools import cycle

from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.boxes import Box
from elan_isl.keypoints.detectors import Hand, Pixels, estimate_hands, run_detector
from elan_isl.keypoints.weights import KeypointNetwork
from elan_isl.video import Frame

MIN_CONFIDENT_PALM_SCORE = 0.5
MIN_HAND_DISTANCE = 0.25  # The unit is the side of a hand's box.

MAX_PALM_COUNT = 3
SEARCH_TRANSFORMS = (1, 1.4j, 1.4, -1.4j)  # A palm that is missed at one rotation or scale is often found at another.

SEARCH_INTERVAL_FRAMES = 3
CLOSE_UP_SCALE = 1.7  # The detector needs a margin around a hand that fills the image.
QUADRANT_SCALE = 0.6


def track_palms_in_every_frame(frames: Sequence[Frame]) -> TrackerGenerator[list[list[Hand]]]:
    """Return up to two hands for each of `frames`, the one on the image's right first.

    The detector runs once on every frame, so a second hand is found whenever it appears.
    """
    hands_by_frame: list[list[Hand]] = []
    hands: list[Hand] = []
    for frame, transform in zip(frames, cycle(SEARCH_TRANSFORMS)):
        palms = (yield from run_detector(KeypointNetwork.PALM, frame.pixels, transform))[:MAX_PALM_COUNT]
        confident_boxes = [palm.get_hand_box() for palm in palms if palm.score > MIN_CONFIDENT_PALM_SCORE]
        other_boxes = [palm.get_hand_box() for palm in palms[len(confident_boxes) :]]
        hands = yield from _add_hands(frame.pixels, [], confident_boxes + _get_tracking_boxes(hands) + other_boxes)
        hands_by_frame.append(hands)
    for index in reversed(range(len(frames) - 1)):
        boxes = _get_tracking_boxes(hands_by_frame[index + 1])
        hands_by_frame[index] = yield from _add_hands(frames[index].pixels, hands_by_frame[index], boxes)
    return hands_by_frame


def track_palms_on_demand(frames: Sequence[Frame]) -> TrackerGenerator[list[list[Hand]]]:
    """Return up to two hands for each of `frames`, the higher one first.

    The detector runs only while no hand is tracked, and then at several scales.
    """
    hands_by_frame: list[list[Hand]] = []
    previous_hands: list[Hand] = []
    for index, frame in enumerate(frames):
        hands = yield from _estimate_distinct_hands(frame.pixels, _get_tracking_boxes(previous_hands))
        # The search is slow, and the backward pass fills the frames that it skips.
        if not hands and (index % SEARCH_INTERVAL_FRAMES == 0 or previous_hands):
            hands = yield from _search_at_several_scales(frame.pixels)
        hands_by_frame.append(hands)
        previous_hands = hands
    for index in reversed(range(len(frames) - 1)):
        if not hands_by_frame[index]:
            boxes = _get_tracking_boxes(hands_by_frame[index + 1])
            hands_by_frame[index] = yield from _estimate_distinct_hands(frames[index].pixels, boxes)
    return hands_by_frame


def _get_tracking_boxes(hands: list[Hand]) -> list[Box]:
    return [hand.get_tracking_box() for hand in hands]


def _add_hands(pixels: Pixels, hands: list[Hand], boxes: list[Box]) -> TrackerGenerator[list[Hand]]:
    """Extend `hands` from each of `boxes` in turn until there are two, and sort them from right to left."""
    for box in boxes:
        distances = (abs(box.center - other.center) for other in _get_tracking_boxes(hands))
        if len(hands) < 2 and all(distance > MIN_HAND_DISTANCE * box.side for distance in distances):
            [new_hand] = yield from estimate_hands(pixels, [box], close_up=True)
            if new_hand and not any(new_hand.is_duplicate_of(hand) for hand in hands):
                hands = [*hands, new_hand]
    return sorted(hands, key=lambda hand: -hand.center.real)


def _estimate_distinct_hands(pixels: Pixels, boxes: list[Box]) -> TrackerGenerator[list[Hand]]:
    """Return the hands in up to two `boxes`, from top to bottom. Of two that coincide, keep the higher presence."""
    estimates = yield from estimate_hands(pixels, boxes, close_up=True)
    hands = [hand for hand in estimates if hand]
    if len(hands) == 2:
        first, second = hands
        if abs(first.center - second.center) < MIN_HAND_DISTANCE * first.get_tracking_box().side:
            return [max(hands, key=lambda hand: hand.presence)]
    return sorted(hands, key=lambda hand: hand.center.imag)


def _search_at_several_scales(pixels: Pixels) -> TrackerGenerator[list[Hand]]:
    """Search the whole image, then the image with a margin for a close-up, then each quadrant for a small hand."""
    image_box = Box.from_image(pixels)
    height, width = pixels.shape[:2]
    quadrants = [
        Box(image_box.center + complex(x * width, y * height) / 5, QUADRANT_SCALE * image_box.top_edge)
        for y in (-1, 1)
        for x in (-1, 1)
    ]
    side_px = 2 * KeypointNetwork.PALM.value.side_px
    for region in (image_box, image_box.shift_and_scale(scale=CLOSE_UP_SCALE), *quadrants):
        palms = yield from run_detector(KeypointNetwork.PALM, region.crop_image(pixels, side_px))
        palms = palms[:1] + [palm for palm in palms[1:2] if palm.score > MIN_CONFIDENT_PALM_SCORE]
        corner = region.center - region.top_edge * (0.5 + 0.5j)
        scale = region.top_edge / side_px
        boxes_in_crop = [palm.get_hand_box() for palm in palms]
        boxes = [Box(corner + box.center * scale, box.top_edge * scale) for box in boxes_in_crop]
        rough_hands = yield from _estimate_distinct_hands(pixels, boxes)
        hands = yield from _estimate_distinct_hands(pixels, _get_tracking_boxes(rough_hands))
        if hands:
            return hands
    return []
