"""Decoding packets into frames in presentation order, with a placeholder wherever the picture is damaged."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import av
from av.video.frame import PictureType

from elan_isl.video.bitstreams import has_zeroed_sector, is_entry_point

MAX_REORDERED_FRAME_COUNT = 16
PLACEHOLDER_BYTES = 1  # Xvid and DivX write a packet of this size in place of a delayed frame.


@dataclass(frozen=True)
class Discontinuity:
    """The end of a contiguous run of packets. Timestamps are in the stream's time base."""

    damage_start: int | None = None
    """The timestamp from which frames are lost. None if the run is complete."""
    damage_duration: int = 0
    """The duration that is lost, if no run follows."""


@dataclass(frozen=True)
class DecodedFrame:
    """A frame that has not been converted to RGB. Timestamps are in the stream's time base."""

    timestamp: int
    duration: int
    image: av.VideoFrame | None
    """None if the picture is damaged or missing until the next frame."""


PacketStream = Iterator[av.Packet[Any] | Discontinuity]
"""Packets in decoding order, each with `pts` and `dts`. The last item is a Discontinuity."""


class FrameDecoder:
    """Decodes one PacketStream, from its first keyframe.

    Damage extends to the next keyframe, so a frame's state is the same from whichever earlier keyframe decoding starts.

    Args:
        codec: The decoder, whose state is discarded.
        is_timed_by_order: Whether the packets' timestamps apply to the frames in output order, as in AVI.
    """

    def __init__(self, codec: av.VideoCodecContext, is_timed_by_order: bool) -> None:
        self._codec = codec
        self._is_timed_by_order = is_timed_by_order
        self._recent_pts: deque[int] = deque(maxlen=MAX_REORDERED_FRAME_COUNT)
        self._keyframe_pts: int | None = None
        self._last_dts = 0
        self._last_duration = 0
        self._lost_frames: list[tuple[int, int]] = []
        self._is_reference_damaged = False

    def decode_frames(self, packets: PacketStream) -> Iterator[DecodedFrame]:
        """Yield the frames of `packets`, with nondecreasing timestamps for the damaged ones."""
        self._reset()
        previous: DecodedFrame | None = None
        for item in packets:
            frames: Iterable[DecodedFrame] = ()
            if isinstance(item, Discontinuity):
                frames = self._finish_run(item)
            elif self._keyframe_pts is not None or is_entry_point(item, self._codec.name):
                frames = self._decode_packet(item)
            elif previous:
                frames = [DecodedFrame(item.dts or 0, item.duration or 0, None)]
            for frame in frames:
                if previous and not frame.image and frame.timestamp <= previous.timestamp:
                    frame = replace(frame, timestamp=previous.timestamp + bool(previous.image))
                previous = frame
                yield frame

    def _reset(self) -> None:
        self._codec.flush_buffers()
        self._recent_pts.clear()
        self._lost_frames.clear()
        self._keyframe_pts = None
        self._is_reference_damaged = False

    def _decode_packet(self, packet: av.Packet[Any]) -> list[DecodedFrame]:
        pts = packet.pts or 0
        if self._keyframe_pts is None:
            self._keyframe_pts = pts
        images = self._decode_images(packet)
        if images is None:
            if pts >= max(self._recent_pts, default=pts):
                return self._finish_run(Discontinuity(packet.dts, packet.duration or 0))
            # A B-frame may be skipped unseen, so its error must not affect the state of any other frame.
            if pts > self._keyframe_pts:
                heapq.heappush(self._lost_frames, (pts, packet.duration or 0))
        self._recent_pts.append(pts)
        self._last_dts = packet.dts or 0
        self._last_duration = packet.duration or 0
        return self._build_frames(images or [])

    def _decode_images(self, packet: av.Packet[Any] | None) -> list[av.VideoFrame] | None:
        """Return the decoder's output for `packet`, or None if it is invalid."""
        if packet and has_zeroed_sector(packet, self._codec.name):
            return None
        try:
            return self._codec.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            return [] if packet and packet.size == PLACEHOLDER_BYTES else None

    def _finish_run(self, discontinuity: Discontinuity) -> list[DecodedFrame]:
        """Return the frames that the decoder has buffered, and wait for a keyframe."""
        images = (self._recent_pts and self._decode_images(None)) or []
        if self._is_timed_by_order:
            for number, image in enumerate(images, 1):
                image.dts = self._last_dts + number * self._last_duration
        frames = self._build_frames(images) + self._pop_lost_frames(math.inf)
        self._reset()
        damage_start = discontinuity.damage_start
        if damage_start is None:
            return frames
        intact_frames = [frame for frame in frames if frame.timestamp < damage_start]
        return [*intact_frames, DecodedFrame(damage_start, discontinuity.damage_duration, None)]

    def _build_frames(self, images: list[av.VideoFrame]) -> list[DecodedFrame]:
        frames = []
        for image in images:
            timestamp = image.dts if self._is_timed_by_order else image.pts
            if timestamp is None:
                continue
            is_corrupt = image.is_corrupt
            if image.key_frame or (is_corrupt and image.pict_type != PictureType.B):
                self._is_reference_damaged = is_corrupt
            frames += self._pop_lost_frames(timestamp)
            frames.append(
                DecodedFrame(timestamp, image.duration, None if is_corrupt or self._is_reference_damaged else image)
            )
        return frames

    def _pop_lost_frames(self, end_timestamp: float) -> list[DecodedFrame]:
        frames = []
        while self._lost_frames and self._lost_frames[0][0] < end_timestamp:
            frames.append(DecodedFrame(*heapq.heappop(self._lost_frames), None))
        return frames
