"""Keypoints for every frame. Each half-second chunk is tracked independently, so it can be cached and parallelized."""

import math
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elan_isl.errors import Skip
from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.detectors import Body, estimate_body
from elan_isl.keypoints.tracker import Track, track_signer
from elan_isl.spans import Clip
from elan_isl.tracking.jobs import ClipExtractor
from elan_isl.tracking.sample_format import HAND_IMAGE_PX
from elan_isl.tracking.sampling import crop_masked_hand
from elan_isl.video import Frame, Video

CHUNK_MS = 500
TIME_EPSILON_MS = 1e-4  # Timestamps are whole microseconds, so no frame starts within this of a chunk's end.
BODY_LANDMARK_COUNT = 33
MAX_BODY_INTERVAL_MS = 130

FRAME_DTYPE = np.dtype(
    [
        ("time_ms", "<f8"),
        ("view", "u1"),
        ("picture", "<u2", (2,)),
        ("hands", "<f4", (2, 21, 3)),
        ("hand_confidence", "<f4", (2,)),
        ("body", "<f4", (BODY_LANDMARK_COUNT, 2)),
        ("body_confidence", "<f4", (BODY_LANDMARK_COUNT,)),
        ("body_read", "?"),
        ("neck", "<f4", (2,)),
        ("nose", "<f4", (2,)),
        ("shoulder_width", "<f4"),
    ]
)
"""One frame, in video time and pixels, with NaN for what was not detected. The names are those of exported arrays.

`view` is a FrameContent, and `picture` the frame's width and height. The last three fields are medians over the chunk.
"""
IMAGE_FRAME_DTYPE = np.dtype([*FRAME_DTYPE.descr, ("hand_images", "u1", (2, HAND_IMAGE_PX, HAND_IMAGE_PX))])
"""One frame with the masked image of each hand, as in a sample."""
TrackedFrames = NDArray[np.void]


class FrameContent(IntEnum):
    """Who is visible in a frame."""

    SIGNER = 0
    NO_BODY = 1
    SEVERAL_PEOPLE = 2


class FrameTrackingOptions(NamedTuple):
    """How densely to track."""

    min_interval_ms: int
    """Frames that are closer together than this may be omitted."""
    with_body: bool = False
    """Whether to fill in the body landmarks of every frame."""
    with_images: bool = False
    """Whether the frames have `IMAGE_FRAME_DTYPE`, so that samples can be assembled from them."""

    @property
    def dtype(self) -> np.dtype[np.void]:
        """The type of a tracked frame."""
        return IMAGE_FRAME_DTYPE if self.with_images else FRAME_DTYPE


WHOLE_VIDEO_TRACKING = FrameTrackingOptions(min_interval_ms=33, with_images=True)
"""The options that segmentation, search and the samples of segmented files share, so that they share cached chunks."""


def create_frame_extractor(options: FrameTrackingOptions) -> ClipExtractor:
    """Return the extractor that turns a chunk into TrackedFrames, as `options` ask."""
    return ClipExtractor(
        name="frames",
        version=1,
        dtype=options.dtype,
        get_frame_times_ms=partial(_get_chunk_times_ms, options.min_interval_ms),
        track_clip=partial(_track_chunk, options),
        allows_missing_frames=True,
        cache_key=tuple(options),
    )


def split_into_chunks(excerpt: Clip) -> list[Clip]:
    """Return the chunks that overlap `excerpt`. They are aligned to the start of the video."""
    starts_ms = range(max(0, excerpt.start_ms) // CHUNK_MS * CHUNK_MS, excerpt.end_ms, CHUNK_MS)
    return [Clip(excerpt.video_id, start_ms, start_ms + CHUNK_MS, excerpt.location) for start_ms in starts_ms]


def _get_chunk_times_ms(interval_ms: int, chunk: Clip, video: Video) -> list[float]:
    return [*range(chunk.start_ms, chunk.end_ms, interval_ms), chunk.end_ms - TIME_EPSILON_MS]


def _track_chunk(options: FrameTrackingOptions, chunk: Clip, frames: list[Frame]) -> TrackerGenerator[TrackedFrames]:
    frames = [frame for frame in dict.fromkeys(frames) if chunk.start_ms <= frame.time_ms < chunk.end_ms]
    rows = np.zeros(len(frames), options.dtype)
    if not frames:
        return rows
    for field in ("hands", "body", "neck", "nose", "shoulder_width"):
        rows[field] = np.nan
    rows["time_ms"] = [frame.time_ms for frame in frames]
    rows["picture"] = [frame.pixels.shape[1::-1] for frame in frames]

    track = yield from track_signer(frames, chunk.face_zone)
    if isinstance(track, Skip):
        rows["view"] = FrameContent.SEVERAL_PEOPLE if track is Skip.SEVERAL_PEOPLE else FrameContent.NO_BODY
        return rows
    for row, frame, pair in zip(rows, frames, track.hands, strict=True):
        for hand_index, hand in enumerate(pair):
            if hand:
                row["hands"][hand_index] = np.stack([hand.points.real, hand.points.imag, hand.depth], axis=1)
                row["hand_confidence"][hand_index] = hand.presence
                if options.with_images:
                    row["hand_images"][hand_index] = crop_masked_hand(frame.pixels, hand)
    if not track.bodies:
        rows["view"] = FrameContent.NO_BODY
        return rows

    rows["neck"] = np.median([(body.neck.real, body.neck.imag) for body in track.bodies], axis=0)
    rows["nose"] = np.median([(body.nose.real, body.nose.imag) for body in track.bodies], axis=0)
    rows["shoulder_width"] = np.median([body.shoulder_width for body in track.bodies])
    if options.with_body:
        bodies_by_frame = yield from _estimate_missing_bodies(frames, track)
        _interpolate_bodies(rows, bodies_by_frame, track.bodies[0])
        rows["body_read"] = [bodies_by_frame.get(frame) is not None for frame in frames]
    return rows


def _estimate_missing_bodies(frames: list[Frame], track: Track) -> TrackerGenerator[dict[Frame, Body | None]]:
    """Add to the bodies that the hand tracker needed, until there are enough to interpolate between."""
    bodies: dict[Frame, Body | None] = dict(zip(track.body_frames, track.bodies, strict=True))
    last_body = track.bodies[0]
    last_body_ms = -math.inf
    for frame in frames:
        is_due = frame.time_ms - last_body_ms >= MAX_BODY_INTERVAL_MS or frame is frames[-1]
        if is_due and frame not in bodies:
            bodies[frame] = yield from estimate_body(frame.pixels, last_body.get_tracking_box())
        if body := bodies.get(frame):
            last_body = body
            last_body_ms = frame.time_ms
    return {frame: bodies[frame] for frame in frames if frame in bodies}


def _interpolate_bodies(rows: TrackedFrames, bodies_by_frame: dict[Frame, Body | None], placeholder: Body) -> None:
    """Fill in the body of each row that lies between two detections. `placeholder` stands in with a weight of 0."""
    times_ms = [frame.time_ms for frame in bodies_by_frame]
    weights = np.stack([np.interp(rows["time_ms"], times_ms, one_hot) for one_hot in np.eye(len(times_ms))], axis=1)
    valid_mask = weights @ [body is None for body in bodies_by_frame.values()] == 0
    bodies = [body or placeholder for body in bodies_by_frame.values()]
    points = weights[valid_mask] @ [body.points[:BODY_LANDMARK_COUNT] for body in bodies]
    logits = weights[valid_mask] @ [body.visibility[:BODY_LANDMARK_COUNT] for body in bodies]
    rows["body"][valid_mask] = np.stack([points.real, points.imag], axis=-1)
    rows["body_confidence"][valid_mask] = (1 + np.tanh(logits / 2)) / 2  # This is a sigmoid that cannot overflow.
