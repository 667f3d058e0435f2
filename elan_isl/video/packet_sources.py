"""Random access to a video track's packets. Timestamps are in the stream's time base."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import av
import numpy as np
from av.container import InputContainer

from elan_isl.errors import VideoError
from elan_isl.video.containers import ERROR_HINT, MAX_MISSING_DURATION_S, demux_packets, is_mpeg, open_container
from elan_isl.video.decoding import MAX_REORDERED_FRAME_COUNT, Discontinuity, PacketStream
from elan_isl.video.packet_index import compute_fingerprint, get_packet_index

MIN_SEEK_DISTANCE_S = 1.5  # Beyond the index, a shorter gap is assumed to be faster to decode than to seek.
SEEK_MARGIN_S = 0.5
SAMPLE_HEADER_BYTES = 8
REORDER_DELAY_S = 0.1  # With B-frames, a frame's decoding time precedes its presentation time by about this much.


class PacketSource(Protocol):
    """The packets of one track. Only the stream that was started last may be read."""

    is_timed_by_order: bool
    """Whether the timestamps apply to the frames in the decoder's output order."""
    requested_timestamps: Sequence[float]
    """The sorted timestamps whose frames are needed. If there are any, other frames before them may be omitted."""

    def read_from_start(self) -> PacketStream:
        """Return all packets."""

    def iter_seek_attempts(self, timestamp: float) -> Iterator[PacketStream]:
        """Yield the packets from ever earlier keyframes, beginning near `timestamp`, which may be infinite."""

    def is_seeking_faster(self, start_timestamp: int, target_timestamp: float) -> bool:
        """Return whether a seek reaches `target_timestamp` sooner than decoding from `start_timestamp`."""

    def is_data_missing(self, timestamp: float) -> bool:
        """Return whether the file seems to lack data near `timestamp`, without decoding it."""


class Mp4PacketSource:
    """A PacketSource that relies on the index of an MP4 or QuickTime file.

    Args:
        path: The file.
        container: The open file, from which no packet has been read.
        stream: Its video track.
        origin: The timestamp at which the timeline starts.
    """

    is_timed_by_order = False
    requested_timestamps: Sequence[float] = ()

    def __init__(self, path: Path, container: InputContainer, stream: av.VideoStream, origin: float) -> None:
        self._path = path
        self._container = container
        self._stream = stream
        self._ticks_per_second = 1 / float(stream.time_base)
        self._declared_end = round(origin) + (stream.duration or 0)
        self._container_end = origin + (container.duration or 0) / av.time_base * self._ticks_per_second
        self._is_unread = True

    def read_from_start(self) -> PacketStream:
        """See `PacketSource`."""
        if self._is_unread:
            self._is_unread = False
            yield from self._read_packets(self._container)
            return
        with open_container(self._path) as container:  # A seek may not reach the packets before an edit list's start.
            yield from self._read_packets(container)

    def iter_seek_attempts(self, timestamp: float) -> Iterator[PacketStream]:
        """See `PacketSource`."""
        target = self._container_end if timestamp == math.inf else timestamp
        margin = 0.0
        while target - margin > (self._stream.start_time or 0):
            self._container.seek(round(target - margin), stream=self._stream)
            yield self._read_packets(self._container)
            margin = 2 * margin + SEEK_MARGIN_S * self._ticks_per_second

    def is_seeking_faster(self, start_timestamp: int, target_timestamp: float) -> bool:
        """See `PacketSource`."""
        target_dts = target_timestamp - REORDER_DELAY_S * self._ticks_per_second
        if start_timestamp < target_dts < math.inf:
            entries = self._stream.index_entries
            keyframe_index = entries.search_timestamp(round(target_dts))
            if keyframe_index >= 0 and entries[keyframe_index].timestamp > start_timestamp:
                return True
            # The index of a fragmented MP4 covers only the fragments that have been read.
            if keyframe_index >= 0 and target_dts <= entries[len(entries) - 1].timestamp:
                return False
        return target_timestamp - start_timestamp > MIN_SEEK_DISTANCE_S * self._ticks_per_second

    def is_data_missing(self, timestamp: float) -> bool:
        """See `PacketSource`."""
        entries = self._stream.index_entries
        indices = {entries.search_timestamp(round(timestamp), any_frame=any_frame) for any_frame in (False, True)}
        with self._path.open("rb", buffering=0) as file:
            for index in indices - {-1}:
                file.seek(entries[index].pos)
                if not any(file.read(SAMPLE_HEADER_BYTES)):
                    return True
        return False

    def _read_packets(self, container: InputContainer) -> PacketStream:
        codec = self._stream.codec_context
        can_skip_frames = codec.name == "h264"  # In MP4, both fields of an H.264 frame are in one packet.
        recent_pts: deque[int] = deque(maxlen=MAX_REORDERED_FRAME_COUNT)
        last_packet = None
        for packet in demux_packets(container, container.streams[self._stream.index]):
            if packet.pts is None:
                packet.pts = packet.dts
            if can_skip_frames and packet.pts is not None and not packet.is_discard:
                recent_pts.append(packet.pts)
                codec.skip_frame = "NONREF" if self._is_superseded(recent_pts) else "DEFAULT"
            last_packet = packet
            yield packet
        if last_packet:
            last_dts = last_packet.dts or 0
            end = max([last_packet.pts or 0, *recent_pts]) + (last_packet.duration or 0)
            entries = container.streams[self._stream.index].index_entries
            is_indexed_to_end = len(entries) and entries[len(entries) - 1].timestamp <= last_dts
            is_short = self._declared_end - end > MAX_MISSING_DURATION_S * self._ticks_per_second
            if is_short and not is_indexed_to_end:
                yield Discontinuity(last_dts, self._declared_end - last_dts)
                return
        yield Discontinuity()

    def _is_superseded(self, recent_pts: deque[int]) -> bool:
        """Return whether another frame replaces the last of `recent_pts` by the next requested timestamp."""
        pts = recent_pts[-1]
        index = bisect_left(self.requested_timestamps, pts)
        if index == len(self.requested_timestamps):
            return False
        return any(pts < other_pts <= self.requested_timestamps[index] for other_pts in recent_pts)


class ScannedPacketSource:
    """A PacketSource that relies on a PacketIndex.

    Args:
        path: The file.
        container: The open file.
        stream: Its video track.
    """

    requested_timestamps: Sequence[float] = ()

    def __init__(self, path: Path, container: InputContainer, stream: av.VideoStream) -> None:
        self._path = path
        self._container = container
        self._stream = stream
        self._index = get_packet_index(path, stream.index)
        self._packets = self._index.packets
        self.is_timed_by_order = self._index.is_timed_by_order
        is_usable = np.zeros(len(self._packets), bool)
        for run, _ in self._index.runs:
            is_usable[run.start : run.stop] = True
        self._keyframe_indices = np.flatnonzero(self._packets["is_keyframe"] & is_usable)
        self._keyframe_timestamps = np.maximum.accumulate(self._packets["pts"][self._keyframe_indices])

    def read_from_start(self) -> PacketStream:
        """See `PacketSource`."""
        return self._read_packets(0)

    def iter_seek_attempts(self, timestamp: float) -> Iterator[PacketStream]:
        """See `PacketSource`."""
        return map(self._read_packets, reversed(self._keyframe_indices[: self._count_keyframes(timestamp)]))

    def is_seeking_faster(self, start_timestamp: int, target_timestamp: float) -> bool:
        """See `PacketSource`."""
        # The keyframe of an open GOP follows some of its frames, so reaching those takes the keyframe before it too.
        margin = 4 * self._packets["duration"][0]
        return self._count_keyframes(target_timestamp - margin) > self._count_keyframes(start_timestamp + margin)

    def is_data_missing(self, timestamp: float) -> bool:
        """See `PacketSource`."""
        # Damage in the previous group of pictures also affects the leading frames of an open one.
        group_number = self._count_keyframes(timestamp)
        return any(
            0 <= group_number - self._count_keyframes(discontinuity.damage_start) <= 1
            for _, discontinuity in self._index.runs
            if discontinuity.damage_start is not None
        )

    def _count_keyframes(self, end_timestamp: float) -> int:
        return int(np.searchsorted(self._keyframe_timestamps, end_timestamp, side="right"))

    def _read_packets(self, start_index: int) -> PacketStream:
        for run, discontinuity in self._index.runs:
            if run.stop < start_index or (run and run.stop == start_index):
                continue
            indices = range(max(run.start, start_index), run.stop)
            packets = self._demux_from(indices.start)
            for row in self._packets[indices.start : indices.stop]:
                packet = next(packets, None)
                if packet is None or compute_fingerprint(packet) != row["fingerprint"]:
                    raise VideoError(f'the video "{self._path}" changed while it was read.\n  {ERROR_HINT}')
                packet.pts = round(row["pts"])
                packet.dts = round(row["dts"])
                packet.duration = round(row["duration"])
                packet.is_keyframe = bool(row["is_keyframe"])
                yield packet
            yield discontinuity

    def _demux_from(self, start_index: int) -> Iterator[av.Packet[Any]]:
        """Yield the packets from number `start_index`, seeking ever earlier until the demuxer passes through it."""
        keyframe_number = int(np.searchsorted(self._keyframe_indices, start_index))
        distance = 0
        while distance < keyframe_number:
            target = int(self._index.seek_targets[self._keyframe_indices[keyframe_number - distance]])
            distance = 2 * distance + 1
            try:
                self._container.seek(target, stream=self._stream, unsupported_byte_offset=is_mpeg(self._container))
            except av.FFmpegError:
                continue
            packets = demux_packets(self._container, self._stream)
            if first_packet := self._find_packet(packets, start_index):
                yield first_packet
                yield from packets
                return
        with open_container(self._path) as container:
            packets = demux_packets(container, container.streams[self._stream.index])
            yield from (packet for index, packet in enumerate(packets) if index >= start_index)

    def _find_packet(self, packets: Iterator[av.Packet[Any]], target_index: int) -> av.Packet[Any] | None:
        """Advance `packets` to number `target_index` and return it, or return None if it is passed unrecognized."""
        fingerprints = self._packets["fingerprint"]
        index: int | None = None
        for packet in packets:
            fingerprint = compute_fingerprint(packet)
            if index is not None and fingerprints[index + 1] == fingerprint:
                index += 1
            elif packet.pos is not None:
                matches = np.flatnonzero((fingerprints == fingerprint) & (self._packets["position"] == packet.pos))
                index = int(matches[0]) if len(matches) == 1 else None
            else:
                index = None
            if index is not None and index >= target_index:
                return packet if index == target_index else None
        return None
