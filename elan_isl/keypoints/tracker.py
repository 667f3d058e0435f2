"""Tracking one signer's hands through the frames of a clip. No state is shared between clips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from elan_isl.errors import Skip
from elan_isl.keypoints import landmarks
from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.detectors import (
    MIN_HAND_PRESENCE,
    Body,
    Hand,
    Pixels,
    estimate_body,
    estimate_hands,
    refine_hand_boxes,
)
from elan_isl.keypoints.palm_tracking import track_palms_in_every_frame, track_palms_on_demand
from elan_isl.keypoints.people import are_different_people, find_people
from elan_isl.keypoints.tinting import is_gray_frame, tint_with_normalized_brightness
from elan_isl.regions import Region
from elan_isl.video import Frame

HandPair = list[Hand | None]
"""The signer's left hand, then the right."""

LEFT_HAND = 0
RIGHT_HAND = 1
HAND_INDICES = (LEFT_HAND, RIGHT_HAND)
BODY_INTERVAL_MS_BY_HAND_COUNT = (130, 130, 400)  # While both hands are tracked, the body is not needed to find one.
MAX_WRIST_DISTANCE = 0.4  # This is measured from a hand's wrist to the body's, in shoulder widths.
MAX_BOX_DISTANCE = 0.25  # A hand that has moved further from its crop is estimated again in a new crop.
MIN_RESTING_DISTANCE = 1.25  # This is measured down from the neck, in shoulder widths.
MAX_KNUCKLES_Y = 1.05  # The unit is the image height. A hand just below the image is still partly visible.


@dataclass(frozen=True)
class Track:
    """The keypoints of one signer in one clip."""

    hands: list[HandPair]
    """One pair for each frame."""
    bodies: list[Body]
    """The body in some of the frames. Empty if only hands are visible."""
    body_frames: Sequence[Frame] = ()
    """The frame of each body."""

    def select_hand(self, hand_index: int) -> "Track":
        """Return a copy in which the hand other than `hand_index` is None."""
        hands = [[pair[index] if index == hand_index else None for index in HAND_INDICES] for pair in self.hands]
        return replace(self, hands=hands)


def track_signer(frames: Sequence[Frame], face_zone: Region | None = None) -> TrackerGenerator[Track | Skip]:
    """Track the hands and body of the signer in `frames`. `face_zone` selects one of several people."""
    # Several frames are tried, because a hand may occlude the face in one.
    for frame in dict.fromkeys([frames[0], frames[-1], frames[len(frames) // 2]]):
        people = yield from find_people(frame.pixels, face_zone)
        if len(people) > 1:
            return Skip.SEVERAL_PEOPLE
        if people:
            track = yield from _track_with_body(frames, people[0], frame, has_second_person=bool(face_zone))
            has_hands_in_most_frames = 2 * sum(map(any, track.hands)) > len(frames)
            if face_zone or not people[0].is_low_confidence or has_hands_in_most_frames:
                return track
    if face_zone:
        return Skip.NOBODY_THERE
    hands_by_frame = yield from track_palms_in_every_frame(frames)
    return Track([_assign_sides(hands_by_frame, index) for index in range(len(frames))], bodies=[])


def find_hands(frames: Sequence[Frame], face_zone: Region | None) -> TrackerGenerator[Track | Skip]:
    """Track the hands in `frames` for fingerspelling. `face_zone` selects one of several people.

    Unlike `track_signer`, this drops hands of low presence, and searches further in gray, dim or close-up video.
    Where the arms lead to no hand, each pair has the higher hand first instead of the left.
    """
    is_gray = is_gray_frame(frames[0])
    if is_gray:
        frames = tint_with_normalized_brightness(frames)
    bodies = []
    if face_zone or (yield from find_people(frames[len(frames) // 2].pixels)):
        track = yield from track_signer(frames, face_zone)
        if isinstance(track, Skip):
            return track
        # The handshape of a hand with low presence is unreliable.
        confident_pairs = [[hand if _is_confident(hand) else None for hand in pair] for pair in track.hands]
        if face_zone or any(map(any, confident_pairs)):
            return Track(confident_pairs, track.bodies)
        # A hand that is extended toward the camera occludes its arm, so the palm detector may still find it.
        bodies = track.bodies
    hands_by_frame = yield from track_palms_on_demand(frames)
    if not (any(hands_by_frame) or is_gray or bodies):
        hands_by_frame = yield from track_palms_on_demand(tint_with_normalized_brightness(frames))
    return Track([[*hands, None, None][:2] for hands in hands_by_frame], bodies)


def _track_with_body(
    frames: Sequence[Frame], body: Body, body_frame: Frame, has_second_person: bool
) -> TrackerGenerator[Track]:
    """Track each hand from its previous box. The arms locate a missing hand, and decide which hand is which."""
    bodies = [body]
    body_frames = [body_frame]
    pairs: list[HandPair] = []
    previous_pair: HandPair = [None, None]
    for index, frame in enumerate(frames):
        pair = yield from _update_hands(frame.pixels, previous_pair, body)
        hand_count = _count_hands(pair)
        is_body_stale = abs(frame.time_ms - body_frame.time_ms) >= BODY_INTERVAL_MS_BY_HAND_COUNT[hand_count]
        if index == 0 or is_body_stale or hand_count < _count_hands(previous_pair) or _has_duplicate(pair):
            new_body = (
                body if frame is body_frame else (yield from estimate_body(frame.pixels, body.get_tracking_box()))
            )
            if new_body and not (has_second_person and are_different_people(new_body, bodies[0])):
                pair = yield from _match_hands_to_arms(frame.pixels, pair, new_body)
                gap_indices = [earlier for earlier in range(index) if frames[earlier].time_ms > body_frame.time_ms]
                yield from _backfill_hands(frames, [*pairs, pair], gap_indices, new_body)
                body = new_body
                body_frame = frame
                bodies.append(body)
                body_frames.append(body_frame)
        pairs.append(pair)
        previous_pair = pair
    return Track(pairs, bodies, body_frames)


def _update_hands(pixels: Pixels, adjacent_pair: HandPair, body: Body) -> TrackerGenerator[HandPair]:
    """Estimate in `pixels` the raised hands of `adjacent_pair`, reusing those that have not moved."""
    pair = [hand if hand and _is_raised(hand.center, body) else None for hand in adjacent_pair]
    boxes = {
        hand_index: hand.get_tracking_box()
        for hand_index, hand in enumerate(pair)
        if hand and not hand.is_unchanged_in(pixels)
    }
    estimates = yield from estimate_hands(pixels, list(boxes.values()))
    for (hand_index, box), hand in zip(boxes.items(), estimates, strict=True):
        pair[hand_index] = hand
        if hand and hand.get_tracking_box().compute_distance(box) > MAX_BOX_DISTANCE:
            [recentered_hand] = yield from estimate_hands(pixels, [hand.get_tracking_box()])
            if recentered_hand and recentered_hand.presence > hand.presence:
                pair[hand_index] = recentered_hand
    return pair


def _backfill_hands(
    frames: Sequence[Frame], pairs: list[HandPair], frame_indices: list[int], body: Body
) -> TrackerGenerator[None]:
    """Track a newly found hand backward through `frame_indices`, and add it to `pairs` in place."""
    for index in reversed(frame_indices):
        missing_hands = [None if hand else later for hand, later in zip(pairs[index], pairs[index + 1], strict=True)]
        new_hands = yield from _update_hands(frames[index].pixels, missing_hands, body)
        merged_pair = [hand or new_hand for hand, new_hand in zip(pairs[index], new_hands, strict=True)]
        if not _has_duplicate(merged_pair):
            pairs[index][:] = merged_pair


def _match_hands_to_arms(pixels: Pixels, tracked_pair: HandPair, body: Body) -> TrackerGenerator[HandPair]:
    """Drop each hand that is not on its arm, and search at the end of each raised arm that has no hand."""
    pair = [hand if hand and _is_on_arm(hand, body, index) else None for index, hand in enumerate(tracked_pair)]
    pair = _remove_duplicate(pair, body)
    max_y = MAX_KNUCKLES_Y * pixels.shape[0]
    visible_indices = [index for index in HAND_INDICES if body.get_knuckles(index).imag < max_y]
    missing_indices = [
        index for index in visible_indices if not pair[index] and _is_raised(body.get_knuckles(index), body)
    ]
    boxes = yield from refine_hand_boxes(pixels, [body.get_rough_hand_box(index) for index in missing_indices])
    estimates = yield from estimate_hands(pixels, boxes, min_presence=0)
    for index, hand in zip(missing_indices, estimates, strict=True):
        pair[index] = hand if _is_confident(hand) else (yield from _estimate_fallback_hand(pixels, hand, body, index))
    return _remove_duplicate(pair, body)


def _estimate_fallback_hand(
    pixels: Pixels, first_estimate: Hand | None, body: Body, hand_index: int
) -> TrackerGenerator[Hand | None]:
    """Return the best estimate on the arm, however low its presence is.

    A blurred hand in front of the face has low presence. If it were dropped, the resting hand would represent the sign.
    """
    if body.visibility[landmarks.BODY_WRISTS[hand_index]] < 0:
        return None
    [second_estimate] = yield from estimate_hands(pixels, [body.get_nominal_hand_box(hand_index)], min_presence=0)
    candidates = [hand for hand in (first_estimate, second_estimate) if hand and _is_on_arm(hand, body, hand_index)]
    return max(candidates, key=lambda hand: hand.presence, default=None)


def _assign_sides(hands_by_frame: list[list[Hand]], frame_index: int) -> HandPair:
    """Decide which hand is which with no body: by position if any frame has two hands, otherwise by handedness."""
    if len(hands_by_frame[frame_index]) != 1:
        return [*hands_by_frame[frame_index]] or [None, None]
    [hand] = hands_by_frame[frame_index]
    two_hand_indices = [index for index, hands in enumerate(hands_by_frame) if len(hands) == 2]
    if two_hand_indices:
        left, right = hands_by_frame[min(two_hand_indices, key=lambda index: abs(index - frame_index))]
        is_right = abs(hand.center - right.center) < abs(hand.center - left.center)
    else:
        is_right = sum(other.handedness - 0.5 for hands in hands_by_frame for other in hands) > 0
    return [None, hand] if is_right else [hand, None]


def _remove_duplicate(pair: HandPair, body: Body) -> HandPair:
    """If one hand was found for both arms, keep it for the nearer arm."""
    left, right = pair
    if left and right and left.is_duplicate_of(right):
        is_right = _compute_wrist_distance(right, body, RIGHT_HAND) < _compute_wrist_distance(left, body, LEFT_HAND)
        return [None, right] if is_right else [left, None]
    return pair


def _has_duplicate(pair: HandPair) -> bool:
    left, right = pair
    return bool(left and right and left.is_duplicate_of(right))


def _count_hands(pair: HandPair) -> int:
    return sum(hand is not None for hand in pair)


def _is_confident(hand: Hand | None) -> bool:
    return hand is not None and hand.presence > MIN_HAND_PRESENCE


def _is_raised(point: complex, body: Body) -> bool:
    return point.imag < body.neck.imag + MIN_RESTING_DISTANCE * body.shoulder_width


def _is_on_arm(hand: Hand, body: Body, hand_index: int) -> bool:
    distance = _compute_wrist_distance(hand, body, hand_index)
    other_arm_distance = _compute_wrist_distance(hand, body, 1 - hand_index)
    return distance < min(other_arm_distance, MAX_WRIST_DISTANCE * body.shoulder_width)


def _compute_wrist_distance(hand: Hand, body: Body, hand_index: int) -> float:
    return float(abs(hand.points[landmarks.WRIST] - body.get_wrist(hand_index)))
