"""The timestamps of every video packet, from one pass over a file that does not index them reliably.

After a seek, a demuxer estimates timestamps, and after damage it miscounts them. A packet is therefore recognized by
its position and content, and takes its timestamps from this index. Timestamps are in the stream's time base.
"""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from elan_isl.errors import VideoError
from elan_isl.video.bitstreams import has_zeroed_asf_data
from elan_isl.video.containers import (
    ERROR_HINT,
    MAX_MISSING_DURATION_S,
    demux_packets,
    is_mpeg,
    open_container,
    read_declared_duration_s,
)
from elan_isl.video.decoding import PLACEHOLDER_BYTES, Discontinuity

CACHED_INDEX_COUNT = 8
FINGERPRINT_BYTES = 256
ORDER_TIMED_FORMATS = ("avi", "asf", "mpeg", "mpegvideo")
"""The formats that lack a presentation timestamp for each frame."""
MAX_MISSING_PTS_FRACTION = 0.1
MAX_JITTER_S = 0.5
MIN_FORWARD_JOIN_S = 10  # FFmpeg also takes a larger jump in an MPEG stream for a new clock, and not for lost frames.
MAX_STAMP_INTERVAL_FRAMES = 42  # An MPEG program stream has a timestamp at least every 0.7 s.
MAX_REORDER_DISTANCE = 5  # A frame's positions in the file and in display order differ by about this much at most.
MIN_GAP_FRAMES = 0.9
MAX_OVERHEAD_BYTES = 1024
MAX_OVERHEAD_FRACTION = 0.1
AVI_CHUNK_HEADER_BYTES = 8
MAX_INSPECTED_BYTES = 1 << 20

# The timestamps are floats, so that NaN can stand for a missing one. An unknown position is -1.
PACKET_DTYPE = np.dtype(
    [
        ("position", "i8"),
        ("size", "i8"),
        ("fingerprint", "i8"),
        ("pts", "f8"),
        ("dts", "f8"),
        ("duration", "f8"),
        ("is_keyframe", "?"),
        ("is_corrupt", "?"),
    ]
)
PacketTable = NDArray[np.void]

_index_lock = Lock()


@dataclass(frozen=True, eq=False)
class PacketIndex:
    """The video packets of one file, in file order."""

    packets: PacketTable
    """Their timestamps are on one continuous timeline."""
    seek_targets: NDArray[np.int64]
    """What to pass to the demuxer to reach each packet: a position in an MPEG stream, and otherwise a timestamp."""
    runs: list[tuple[range, Discontinuity]]
    """The packets that can be decoded without interruption from a keyframe, and how each such run ends."""
    is_timed_by_order: bool
    """Whether the timestamps apply to the frames in the decoder's output order."""


def compute_fingerprint(packet: av.Packet[Any]) -> int:
    """Return a number that tells the content of `packet` from that of its neighbours."""
    return packet.size << 32 | zlib.crc32(memoryview(packet)[:FINGERPRINT_BYTES])


def get_packet_index(path: Path, stream_index: int) -> PacketIndex:
    """Return the index of track `stream_index` of the file at `path`. The jobs of one process share it."""
    status = path.stat()
    with _index_lock:
        file_version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return _build_packet_index(path.absolute(), stream_index, file_version)


@lru_cache(CACHED_INDEX_COUNT)
def _build_packet_index(path: Path, stream_index: int, file_version: tuple[int, ...]) -> PacketIndex:
    with open_container(path) as container:
        stream = container.streams[stream_index]
        assert isinstance(stream, av.VideoStream)
        format_name = container.format.name
        ticks_per_second = 1 / float(stream.time_base)
        decoder_delay = stream.codec_context.reorder_depth
        declared_s = read_declared_duration_s(path, container, stream)
        # This is read first, since the demuxer adds entries with its own count of frames.
        avi_index = {entry.pos: entry.timestamp for entry in stream.index_entries} if format_name == "avi" else {}
        packets, extents, end_s = _scan_packets(container, stream)
        is_mpeg_stream = is_mpeg(container)
    if format_name == "avi":
        packets = _apply_avi_index(path, packets, extents, avi_index)
    if np.isnan(packets["pts"]).all() and np.isnan(packets["dts"]).all():
        raise VideoError(f'"{path}" contains no video with timestamps.\n  {ERROR_HINT}')

    # In a transport stream, the second field of a frame is a packet that may have no timestamps.
    lacks_pts = format_name != "mpegts" and bool(np.isnan(packets["pts"]).mean() > MAX_MISSING_PTS_FRACTION)
    is_timed_by_order = format_name in ORDER_TIMED_FORMATS or lacks_pts
    _fill_timestamps(packets, is_timed_by_order)
    frame_duration = float(np.median(packets["duration"]))
    positions = np.maximum.accumulate(packets["position"].clip(0))
    seek_targets = positions if is_mpeg_stream else packets["pts"].astype(np.int64)
    unparsed_bytes = _count_unparsed_bytes(positions, extents)
    if format_name == "mpeg":
        _remove_timestamp_jitter(packets, MAX_JITTER_S * ticks_per_second)
        packets["pts"] = packets["dts"] + decoder_delay * frame_duration
    joins = _join_parts(packets, unparsed_bytes, ticks_per_second) if is_mpeg_stream else []
    if is_timed_by_order:
        packets["pts"] = np.maximum.accumulate(packets["pts"])
    if format_name == "asf":
        _mark_asf_losses(path, packets, positions)
    gaps = _find_gaps(packets, unparsed_bytes, is_constant_rate=format_name == "mpeg")
    if is_timed_by_order:
        # A frame takes the `dts` of the packet that makes the decoder output it.
        packets["dts"] = packets["pts"] - decoder_delay * frame_duration
    if format_name == "avi":
        end_s = (packets["pts"][-1] + frame_duration) / ticks_per_second  # Its header gives the video's own duration.
    is_truncated = declared_s > end_s + MAX_MISSING_DURATION_S
    runs = _split_into_runs(packets, joins, gaps, round(declared_s * ticks_per_second) if is_truncated else None)
    return PacketIndex(packets, seek_targets, runs, is_timed_by_order)


def _scan_packets(container: InputContainer, stream: av.VideoStream) -> tuple[PacketTable, NDArray[np.int64], float]:
    """Return the packets of `stream`, the position and size of those of all streams, and when the last one ends."""
    rows = []
    extents = []
    end_timestamps: dict[int, int] = {}
    position = 0
    for packet in demux_packets(container):
        position = packet.pos or position
        extents.append((position, packet.size))
        end_timestamp = (packet.pts or packet.dts or 0) + (packet.duration or 0)
        end_timestamps[packet.stream_index] = max(end_timestamp, end_timestamps.get(packet.stream_index, 0))
        if packet.stream_index == stream.index:
            content = (-1 if packet.pos is None else packet.pos, packet.size, compute_fingerprint(packet))
            timing = (packet.pts, packet.dts, packet.duration or 0)
            rows.append((*content, *timing, packet.is_keyframe and packet.size > PLACEHOLDER_BYTES, packet.is_corrupt))
    ends_s = [end * float(container.streams[index].time_base) for index, end in end_timestamps.items()]
    return np.array(rows, PACKET_DTYPE), np.array(sorted(extents), np.int64).reshape(-1, 2), max(ends_s, default=0)


def _apply_avi_index(
    path: Path, packets: PacketTable, extents: NDArray[np.int64], timestamps_by_position: dict[int, int]
) -> PacketTable:
    """Return `packets` with the timestamps of the file's index, without those whose time is unknown.

    AVI numbers its frames by counting, so only its index can place the frames that follow a damaged stretch.
    """
    chunk_positions = packets["position"] - AVI_CHUNK_HEADER_BYTES
    indexed_dts = np.array([timestamps_by_position.get(position) for position in chunk_positions.tolist()], float)
    is_indexed = ~np.isnan(indexed_dts)
    packets["dts"][is_indexed] = indexed_dts[is_indexed]
    chunk_ends = extents.sum(axis=1) + extents[:, 1] % 2
    with path.open("rb") as file:
        for position in chunk_ends[:-1][extents[1:, 0] - chunk_ends[:-1] > AVI_CHUNK_HEADER_BYTES]:
            file.seek(position)
            if not file.read(4).replace(b" ", b"").isalnum():  # Padding, an empty frame or an index has a chunk id.
                return packets[np.flatnonzero(is_indexed | (packets["position"] < position))]
    return packets


def _fill_timestamps(packets: PacketTable, is_timed_by_order: bool) -> None:
    """Give each of `packets` both timestamps and a duration."""
    dts = np.where(np.isnan(packets["dts"]), packets["pts"], packets["dts"])
    known_indices = np.flatnonzero(~np.isnan(dts))
    steps = np.diff(dts[known_indices]) / np.diff(known_indices)
    typical_step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1
    packets["duration"][packets["duration"] <= 0] = typical_step
    if np.median(packets["duration"]) < typical_step * 0.6:  # A remuxed AVI has several ticks for each frame.
        packets["duration"] = typical_step
    elapsed = np.cumsum(packets["duration"]) - packets["duration"]
    packets["dts"] = elapsed + _fill_forward((dts - elapsed)[known_indices], known_indices, len(packets))
    stamped_indices = np.flatnonzero(~np.isnan(packets["pts"]))
    if is_timed_by_order or not len(stamped_indices):
        packets["pts"] = packets["dts"]
    else:
        delays = (packets["pts"] - packets["dts"])[stamped_indices]
        packets["pts"] = packets["dts"] + _fill_forward(delays, stamped_indices, len(packets))


def _fill_forward(values: NDArray[np.float64], indices: NDArray[np.intp], length: int) -> NDArray[np.float64]:
    """Return an array of `length` that has `values` at `indices`, each repeated until the next."""
    filled: NDArray[np.float64] = values[(np.searchsorted(indices, np.arange(length), side="right") - 1).clip(0)]
    return filled


def _remove_timestamp_jitter(packets: PacketTable, max_jitter: float) -> None:
    """Count frames, and follow the stored timestamps only where they deviate from the count persistently.

    A program stream has one timestamp for each pack of data, which is sometimes assigned to a neighbouring frame.
    """
    elapsed = np.cumsum(packets["duration"]) - packets["duration"]
    stamped_indices = np.union1d([0], np.flatnonzero(packets["position"] >= 0))
    offsets = (packets["dts"] - elapsed)[stamped_indices]
    offsets = np.median(sliding_window_view(np.pad(offsets, 1, "edge"), 3), axis=1)
    medians = np.median(sliding_window_view(np.pad(offsets, 4, "reflect"), 9), axis=1)
    offsets = np.where(abs(offsets - medians) <= max_jitter, medians, offsets)
    packets["dts"] = elapsed + _fill_forward(offsets, stamped_indices, len(packets))


def _count_unparsed_bytes(positions: NDArray[np.int64], extents: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return, for each of `positions`, the bytes since the previous one that are neither packets nor overhead."""
    parsed_totals = np.concatenate([[0], np.cumsum(extents[:, 1])])[np.searchsorted(extents[:, 0], positions)]
    distances = np.diff(positions, prepend=positions[0])
    parsed_bytes = np.diff(parsed_totals, prepend=parsed_totals[0])
    block_size = np.gcd.reduce(distances)  # ASF and transport streams pad their packets to blocks of one size.
    allowed_bytes = (1 + MAX_OVERHEAD_FRACTION) * parsed_bytes + MAX_OVERHEAD_BYTES + 2 * block_size
    unparsed_bytes: NDArray[np.float64] = np.maximum(distances - allowed_bytes, 0.0)
    return unparsed_bytes


def _join_parts(packets: PacketTable, unparsed_bytes: NDArray[np.float64], ticks_per_second: float) -> list[int]:
    """Shift each part of a concatenated MPEG stream to follow the previous one, and return where the parts start."""
    jumps_s = np.diff(packets["dts"], prepend=packets["dts"][0]) / ticks_per_second
    # Damage leaves unparsed bytes in proportion to the time that it skips, and a concatenation does not.
    bytes_per_second = packets["size"].sum() / packets["duration"].sum() * ticks_per_second
    recent_unparsed_bytes = np.convolve(unparsed_bytes, np.ones(MAX_STAMP_INTERVAL_FRAMES))[: len(packets)]
    is_forward_join = (jumps_s > MIN_FORWARD_JOIN_S) & (recent_unparsed_bytes < 0.1 * bytes_per_second * jumps_s)
    joins: list[int] = np.flatnonzero((jumps_s < -MAX_JITTER_S) | is_forward_join).tolist()
    for start, end in zip(joins, [*joins[1:], len(packets)], strict=False):
        part = packets[start:end]
        shift = (packets["pts"] + packets["duration"])[:start].max() - part["pts"].min()
        part["pts"] += shift
        part["dts"] += shift
    return joins


def _mark_asf_losses(path: Path, packets: PacketTable, positions: NDArray[np.int64]) -> None:
    """Mark as corrupt each of `packets` that precedes a pause with zeroed data, which may be smaller than a block."""
    block_size = int(np.gcd.reduce(np.diff(positions)))
    pauses = np.diff(packets["pts"]) - packets["duration"][:-1]
    pause_indices = np.flatnonzero(pauses > MIN_GAP_FRAMES * np.median(packets["duration"])) if block_size else ()
    with path.open("rb") as file:
        for index in pause_indices:
            file.seek(positions[index])
            size = min(int(positions[index + 1] - positions[index]) + block_size, MAX_INSPECTED_BYTES)
            packets["is_corrupt"][index] |= has_zeroed_asf_data(file.read(size), block_size)


def _find_gaps(packets: PacketTable, unparsed_bytes: NDArray[np.float64], is_constant_rate: bool) -> dict[int, int]:
    """Return the index of each packet that follows lost frames, with the index of the first unusable one before it."""
    displayed = packets[np.argsort(packets["pts"], kind="stable")]
    pauses = np.diff(displayed["pts"]) - displayed["duration"][:-1]
    gaps = {}
    for index in (np.flatnonzero(pauses > MIN_GAP_FRAMES * np.median(packets["duration"])) + 1).tolist():
        start = max(1, index - (MAX_STAMP_INTERVAL_FRAMES if is_constant_rate else MAX_REORDER_DISTANCE))
        end = min(len(packets), index + 1 + (0 if is_constant_rate else MAX_REORDER_DISTANCE))
        losses = unparsed_bytes[start:end] + packets["is_corrupt"][start - 1 : end - 1]
        loss_index = start + int(losses.argmax()) if losses.any() else index
        if is_constant_rate:
            gaps[index] = loss_index - 1
        elif losses.any():  # At a variable frame rate, a pause is a still picture unless data is missing too.
            gaps[loss_index] = loss_index - 1
    return gaps


def _split_into_runs(
    packets: PacketTable, joins: list[int], gaps: dict[int, int], declared_end: int | None
) -> list[tuple[range, Discontinuity]]:
    """Divide `packets` at `joins` and `gaps`. `declared_end` is given if the file is truncated before it."""
    runs = []
    start = 0
    for boundary in sorted({*joins, *gaps, len(packets)}):
        end = boundary
        discontinuity = Discontinuity()
        if boundary in gaps:
            end = max(start, gaps[boundary])
            discontinuity = Discontinuity(int(packets["dts"][end]))
        elif boundary < len(packets) and not packets["is_keyframe"][boundary]:
            discontinuity = Discontinuity(int(packets["dts"][boundary]))
        elif boundary == len(packets) and declared_end:
            end = boundary - 1
            discontinuity = Discontinuity(int(packets["dts"][end]), declared_end - int(packets["dts"][end]))
        keyframe_indices = start + np.flatnonzero(packets["is_keyframe"][start:end])
        if not len(keyframe_indices) and discontinuity.damage_start is None and start:
            discontinuity = Discontinuity(int(packets["pts"][start:end].max()), int(packets["duration"][start]))
        runs.append((range(min(keyframe_indices[:1].tolist(), default=end), end), discontinuity))
        start = boundary
    return runs
