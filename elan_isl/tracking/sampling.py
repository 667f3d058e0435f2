"""The sample of a span: normalized hand keypoints and masked hand images at evenly spaced timesteps."""

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.errors import Skip
from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.boxes import Box
from elan_isl.keypoints.detectors import Hand, Pixels
from elan_isl.keypoints.landmarks import MIDDLE_MCP, WRIST
from elan_isl.keypoints.networks import GraphLoader
from elan_isl.keypoints.optimized_graphs import load_float_hand_graphs, load_optimized_graphs
from elan_isl.keypoints.tracker import Track, track_signer
from elan_isl.options import HANDS_BY_SIDE
from elan_isl.spans import Clip
from elan_isl.tracking.jobs import ClipExtractor
from elan_isl.tracking.sample_format import (
    BONES,
    HAND_IMAGE_PX,
    MASK_RADIUS,
    NOMINAL_NOSE_POSITION,
    SAMPLE_DTYPE,
    TIMESTEP_COUNT,
    Samples,
    compute_hand_square,
    estimate_signing_space,
)
from elan_isl.video import Frame, Video

NOMINAL_FRAME_RATE = 30
HIGH_FRAME_RATE = 40
SMALL_VIDEO_BELOW_PX = 360
OVERSAMPLING = 4
"""Hand images are cropped and masked at this multiple of their size and then downsampled, to avoid aliasing."""


def compute_timestep_times_ms(clip: Clip, frame_rate: float = 0) -> list[float]:
    """Return the video time of each timestep of `clip`.

    If `frame_rate` is high, the timesteps of a short clip share frames as they would at the nominal rate.
    """
    duration_ms = clip.end_ms - clip.start_ms
    frame_count = TIMESTEP_COUNT
    if frame_rate > HIGH_FRAME_RATE:
        frame_count = min(TIMESTEP_COUNT, max(1, round(duration_ms * NOMINAL_FRAME_RATE / 1000)))
    frame_indices = [int((timestep + 0.5) * frame_count / TIMESTEP_COUNT) for timestep in range(TIMESTEP_COUNT)]
    return [clip.start_ms + duration_ms * (index + 0.5) / frame_count for index in frame_indices]


def get_timestep_times_ms(clip: Clip, video: Video) -> list[float]:
    """Return the video time of each timestep of `clip`, whatever the frame rate of `video`."""
    return compute_timestep_times_ms(clip)


def track_clip_frames(clip: Clip, frames: list[Frame]) -> TrackerGenerator[Track | Skip]:
    """Track the signer of `clip` through the distinct `frames`, and keep only `clip.hand` if that is set."""
    track = yield from track_signer(frames, clip.face_zone)
    if clip.hand and isinstance(track, Track):
        return track.select_hand(HANDS_BY_SIDE.index(clip.hand))
    return track


def track_sample(clip: Clip, frames: list[Frame]) -> TrackerGenerator[Samples | Skip]:
    """Return an array that holds the one sample of `clip`, given the frame of each timestep in `frames`."""
    distinct_frames = list(dict.fromkeys(frames))
    track = yield from track_clip_frames(clip, distinct_frames)
    if isinstance(track, Skip):
        return track
    if not any(map(any, track.hands)):
        return Skip.NO_HANDS

    points, images, nose = normalize_track(distinct_frames, track)
    frame_indices = [distinct_frames.index(frame) for frame in frames]
    return np.array([(points[frame_indices], nose, images[frame_indices])], SAMPLE_DTYPE)


def normalize_track(
    frames: list[Frame], track: Track
) -> tuple[NDArray[np.float16], NDArray[np.uint8], tuple[float, float]]:
    """Return the points and hand images of `track` in each of `frames`, and the nose, as in `SAMPLE_DTYPE`."""
    origin_px, unit_px, nose = _measure_signing_space(track)
    points = np.full((len(frames), *SAMPLE_DTYPE["points"].shape[1:]), np.nan, np.float16)
    images = np.zeros((len(frames), *SAMPLE_DTYPE["pictures"].shape[1:]), np.uint8)
    for frame_index, (frame, pair) in enumerate(zip(frames, track.hands, strict=True)):
        for hand_index, hand in enumerate(pair):
            if hand:
                xy = hand.points - origin_px
                points[frame_index, hand_index] = np.stack([xy.real, xy.imag, hand.depth], axis=1) / unit_px
                images[frame_index, hand_index] = crop_masked_hand(frame.pixels, hand)
    return points, images, (nose.real, nose.imag)


def _get_sample_times_ms(clip: Clip, video: Video) -> list[float]:
    return compute_timestep_times_ms(clip, video.nominal_frame_rate)


def _select_sample_graphs(shorter_side_px: float) -> GraphLoader:
    # On the blurred hands of a small video, the quantized hand network loses about one point of accuracy.
    return load_float_hand_graphs if shorter_side_px < SMALL_VIDEO_BELOW_PX else load_optimized_graphs


def _measure_signing_space(track: Track) -> tuple[complex, float, complex]:
    """Return the origin and the unit in pixels, and the position of the nose in that coordinate system."""
    if track.bodies:
        origin_px = _compute_median_point([body.neck for body in track.bodies])
        unit_px = float(np.median([body.shoulder_width for body in track.bodies]))
        nose_px = _compute_median_point([body.nose for body in track.bodies])
        return origin_px, unit_px, (nose_px - origin_px) / unit_px
    hands = [hand for pair in track.hands for hand in pair if hand]
    palm_lengths_px = [
        np.hypot(abs(hand.points[MIDDLE_MCP] - hand.points[WRIST]), hand.depth[MIDDLE_MCP]) for hand in hands
    ]
    center = _compute_median_point([hand.center for hand in hands])
    neck_x, neck_y, unit_px = estimate_signing_space(center.real, center.imag, float(np.median(palm_lengths_px)))
    return complex(neck_x, neck_y), unit_px, complex(*NOMINAL_NOSE_POSITION)


def _compute_median_point(points: list[complex]) -> complex:
    return complex(np.median(np.real(points)), np.median(np.imag(points)))


def crop_masked_hand(pixels: Pixels, hand: Hand) -> NDArray[np.uint8]:
    """Return the grayscale image of `hand` in `pixels`, which is black outside the hand's mask."""
    crop_px = HAND_IMAGE_PX * OVERSAMPLING
    xy = np.stack([hand.points.real, hand.points.imag], axis=1)
    center, side = compute_hand_square(xy)
    crop = Box(complex(*center[0]), side.item()).crop_image(pixels, crop_px)
    gray = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)
    joints = (((xy - center) / side + 0.5) * crop_px).astype(np.int32)
    mask = np.zeros_like(gray)
    cv2.polylines(mask, list(joints[BONES]), isClosed=False, color=255, thickness=round(2 * MASK_RADIUS * crop_px))
    image = cv2.resize(cv2.bitwise_and(gray, mask), (HAND_IMAGE_PX, HAND_IMAGE_PX), interpolation=cv2.INTER_AREA)
    return np.asarray(image, np.uint8)


SAMPLE_EXTRACTOR = ClipExtractor(
    name="samples",
    version=1,
    dtype=SAMPLE_DTYPE,
    get_frame_times_ms=_get_sample_times_ms,
    track_clip=track_sample,
    select_graphs=_select_sample_graphs,
)
