"""The frame that is displayed at a video time."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from elan_isl.errors import VideoError
from elan_isl.video.containers import (
    DECODER_OPTIONS,
    ERROR_HINT,
    MAX_PIXEL_COUNT,
    find_origin_ms,
    is_mp4,
    open_container,
    select_video_stream,
)
from elan_isl.video.decoding import DecodedFrame, FrameDecoder, PacketStream
from elan_isl.video.display import MAX_FRAME_SIDE_PX, DisplayConverter
from elan_isl.video.packet_sources import Mp4PacketSource, PacketSource, ScannedPacketSource

logger = logging.getLogger(__name__)

EDGE_TOLERANCE_MS = 100  # A span that reaches the end of the timeline often extends past the last frame.


@dataclass(frozen=True, eq=False)
class Frame:
    """One video frame, with its presentation time."""

    time_ms: float
    pixels: NDArray[np.uint8]
    """The RGB image, as a player displays it, with square pixels."""


@contextmanager
def open_video(path: Path) -> Iterator["Video"]:
    """Open the video at `path`. FFmpeg's errors, including those inside the `with` block, become `VideoError`."""
    try:
        with closing(Video(path)) as video:
            yield video
    except av.FFmpegError as error:
        raise VideoError(f'cannot decode the video "{path}": {error.strerror}.\n  {ERROR_HINT}') from error


class Video:
    """A random-access frame reader. Create one with `open_video`.

    Reading is fastest in increasing time order. The result for a time does not depend on earlier calls.
    """

    _decoded_frames: Iterator[DecodedFrame]
    _current_frame: DecodedFrame
    _next_frame: DecodedFrame | None

    def __init__(self, path: Path) -> None:
        self._path = path
        self.set_transform(None, MAX_FRAME_SIDE_PX)
        self._container = open_container(path)
        try:
            self._open_stream()
        except BaseException:
            self.close()
            raise
        self._first_frame_ms = self._get_start_ms(self._current_frame)
        self._converter = DisplayConverter(self._stream, self._current_frame.image)
        logger.debug("Opened %s: %s in %s", path, self._stream.codec_context.name, self._container.format.name)

    def close(self) -> None:
        """Close the file."""
        self._decoded_frames = iter(())  # The generator may have opened the file a second time.
        self._container.close()

    @property
    def shorter_side_px(self) -> int:
        """The smaller of the frame's width and height, before scaling."""
        return self._converter.shorter_side_px

    @property
    def nominal_frame_rate(self) -> float:
        """The average frames per second that the file declares, or 0. It does not determine any frame's time."""
        return float(self._stream.average_rate or 0)

    @property
    def declared_duration_ms(self) -> float:
        """The duration that the file declares, or 0. It may be wrong."""
        return (self._stream.duration or 0) * self._tick_ms or (self._container.duration or 0) / 1000

    def set_transform(
        self, transform: Callable[[NDArray[np.uint8]], NDArray[np.uint8]] | None, max_side_px: int
    ) -> None:
        """Scale each later frame down to at most `max_side_px`, and then pass its pixels through `transform`."""
        self._transform = transform or np.asarray
        self._max_side_px = max_side_px
        self._cached_frame: Frame | None = None

    def read_frame(self, time_ms: float) -> Frame | None:
        """Return the frame that is displayed at `time_ms`, or None if that is damaged or outside the video."""
        return self.read_frames([[time_ms]])[0][0]

    def read_frames(self, time_groups_ms: Sequence[Sequence[float]]) -> list[list[Frame | None]]:
        """Return the result of `read_frame` for each time in `time_groups_ms`, in the same grouping.

        The frames are read in one pass, which skips the decoding of other frames where the codec allows it.
        """
        times_ms = sorted({time_ms for group in time_groups_ms for time_ms in group})
        self._source.requested_timestamps = [self._convert_to_timestamp(time_ms) for time_ms in times_ms]
        frames_by_time = {time_ms: self._load_frame(time_ms) for time_ms in times_ms}
        self._source.requested_timestamps = ()
        return [[frames_by_time[time_ms] for time_ms in group] for group in time_groups_ms]

    def is_damaged(self, time_ms: float) -> bool:
        """Return whether the picture at `time_ms` is corrupt, or is missing from a file that should have it."""
        frame = self._find_frame(time_ms)
        return frame is not None and frame.image is None

    def is_data_lost(self, time_ms: float) -> bool:
        """Return `is_damaged` where the file lacks data near `time_ms`, and otherwise False, without decoding."""
        return self._source.is_data_missing(self._convert_to_timestamp(time_ms)) and self.is_damaged(time_ms)

    def find_end_time_ms(self) -> float:
        """Return the last time that has a frame or is damaged. This decodes the end, since durations are unreliable."""
        self._advance_to(math.inf)
        return self._get_end_ms(self._current_frame) + EDGE_TOLERANCE_MS

    def _open_stream(self) -> None:
        stream = select_video_stream(self._container)
        if stream and stream.codec_context:
            self._stream = stream
            codec = stream.codec_context
            codec.thread_count = 1
            codec.options = dict(DECODER_OPTIONS)
            if not 0 < codec.width * codec.height <= MAX_PIXEL_COUNT:  # A decoder reports 0 for a size that it rejects.
                raise VideoError(
                    f'the frame size of "{self._path}" is over the limit of 8K, or cannot be read.\n'
                    "  Convert it to MP4 (H.264) at 1920 by 1080 or less, and link that."
                )
            codec.open()
            self._origin_ms = find_origin_ms(self._path, self._container)
            self._tick_ms = 1000 * stream.time_base.numerator / stream.time_base.denominator
            self._source: PacketSource = (
                Mp4PacketSource(self._path, self._container, stream, self._origin_ms / self._tick_ms)
                if is_mp4(self._container)
                else ScannedPacketSource(self._path, self._container, stream)
            )
            if self._start_decoding(self._source.read_from_start()):
                return
        raise VideoError(f'"{self._path}" contains no video that can be decoded.\n  {ERROR_HINT}')

    def _load_frame(self, time_ms: float) -> Frame | None:
        frame = self._find_frame(time_ms)
        if not frame or not frame.image:
            return None
        start_ms = self._get_start_ms(frame)
        if not self._cached_frame or self._cached_frame.time_ms != start_ms:
            pixels = self._converter.convert_to_rgb(frame.image, self._max_side_px)
            self._cached_frame = Frame(start_ms, self._transform(pixels))
        return self._cached_frame

    def _find_frame(self, time_ms: float) -> DecodedFrame | None:
        if time_ms < self._first_frame_ms - EDGE_TOLERANCE_MS:
            return None
        self._advance_to(max(time_ms, self._first_frame_ms))
        if not self._next_frame and time_ms > self._get_end_ms(self._current_frame) + EDGE_TOLERANCE_MS:
            return None
        return self._current_frame

    def _advance_to(self, time_ms: float) -> None:
        """Make the last frame that starts at or before `time_ms` the current one."""
        timestamp = self._convert_to_timestamp(time_ms)
        is_backward = time_ms < self._get_start_ms(self._current_frame)
        if is_backward or (self._next_frame and self._source.is_seeking_faster(self._next_frame.timestamp, timestamp)):
            self._seek_before(time_ms)
        while self._next_frame and self._get_start_ms(self._next_frame) <= time_ms:
            self._current_frame = self._next_frame
            self._next_frame = next(self._decoded_frames, None)

    def _seek_before(self, time_ms: float) -> None:
        """Restart decoding at a frame no later than `time_ms`."""
        for packets in self._source.iter_seek_attempts(self._convert_to_timestamp(time_ms)):
            if self._start_decoding(packets) and self._get_start_ms(self._current_frame) <= time_ms:
                return
        self._start_decoding(self._source.read_from_start())

    def _start_decoding(self, packets: PacketStream) -> bool:
        """Start decoding `packets`, and return whether they contain a frame."""
        decoder = FrameDecoder(self._stream.codec_context, self._source.is_timed_by_order)
        self._decoded_frames = decoder.decode_frames(packets)
        first_frame = next(self._decoded_frames, None)
        if first_frame:
            self._current_frame = first_frame
            self._next_frame = next(self._decoded_frames, None)
        return first_frame is not None

    def _get_start_ms(self, frame: DecodedFrame) -> float:
        return round(frame.timestamp * self._tick_ms - self._origin_ms, 3)

    def _get_end_ms(self, frame: DecodedFrame) -> float:
        return self._get_start_ms(frame) + frame.duration * self._tick_ms

    def _convert_to_timestamp(self, time_ms: float) -> float:
        """Return the timestamp up to which frames start at or before `time_ms`, once rounded to microseconds."""
        time_us = float(np.floor(round(max(time_ms, self._first_frame_ms) * 1000, 4)))
        return ((time_us + 0.499) / 1000 + self._origin_ms) / self._tick_ms
