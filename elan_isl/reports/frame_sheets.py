"""A clip as one JPEG with its frames in a grid, which any browser can animate whatever the video's codec."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from elan_isl.errors import VideoError
from elan_isl.regions import Framing
from elan_isl.spans import TimeInterval
from elan_isl.tracking.framing import apply_framing
from elan_isl.video import open_video

MAX_FRAME_RATE = 50
DEFAULT_FRAME_RATE = 25
MAX_FRAME_COUNT = 100
DECODING_BATCH_SIZE = 10  # This bounds the number of frames in memory at their full size.
MAX_ASPECT_RATIO = 1.8
JPEG_QUALITY = 80


class FrameSheet(NamedTuple):
    """The frames of a clip, evenly spaced in time, in row-major order."""

    jpeg: bytes
    frame_count: int
    column_count: int


def render_frame_sheet(video_path: Path, interval: TimeInterval, framing: Framing | None, height_px: int) -> FrameSheet:
    """Render the part `interval` of a video, in video time. A frame that is damaged or outside the video is black.

    Args:
        video_path: The video.
        interval: The part to render. A long one gets a lower frame rate.
        framing: The rotation and crop that show the signer, or None for the whole picture.
        height_px: The maximum height of a frame.

    Raises:
        VideoError: If no frame of `interval` can be decoded.
    """
    images: dict[int, cv2.typing.MatLike] = {}
    with open_video(video_path) as video:
        apply_framing(video, framing)
        frame_rate = min(video.nominal_frame_rate or DEFAULT_FRAME_RATE, MAX_FRAME_RATE)
        frame_count = min(max(1, round(interval.duration_ms * frame_rate / 1000)), MAX_FRAME_COUNT)
        times_ms = [
            interval.start_ms + (index + 0.5) * interval.duration_ms / frame_count for index in range(frame_count)
        ]
        for start in range(0, frame_count, DECODING_BATCH_SIZE):
            [frames] = video.read_frames([times_ms[start : start + DECODING_BATCH_SIZE]])
            for index, frame in enumerate(frames, start):
                if frame:
                    if not images:
                        height, width = frame.pixels.shape[:2]
                        scale = min(1, height_px / height, MAX_ASPECT_RATIO * height_px / width)
                        height, width = math.ceil(scale * height), math.ceil(scale * width)
                    images[index] = cv2.resize(frame.pixels, (width, height), interpolation=cv2.INTER_AREA)
    if not images:
        raise VideoError(f'"{video_path.name}" has no picture at this time.\n  Check the span and the video\'s offset.')
    column_count = math.ceil(math.sqrt(frame_count))
    sheet = np.zeros((math.ceil(frame_count / column_count) * height, column_count * width, 3), np.uint8)
    for index, image in images.items():
        row, column = divmod(index, column_count)
        sheet[row * height : (row + 1) * height, column * width : (column + 1) * width] = image
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(sheet, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return FrameSheet(jpeg.tobytes(), frame_count, column_count)
