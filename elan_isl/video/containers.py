"""Opening a container, and what its headers declare: the video track, the timeline's origin and the duration."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

MAX_PIXEL_COUNT = 8192 * 4608  # This is above 8K. A small file can declare a frame size that exhausts the memory.
DECODER_OPTIONS = {"max_pixels": str(MAX_PIXEL_COUNT)}
ERROR_HINT = "Check that it plays to the end in ELAN. If it does, convert it to MP4 (H.264) and link that."
MAX_MISSING_DURATION_S = 1  # A video that ends earlier than declared by more than this is truncated.
ASF_FILE_PROPERTIES_GUID = UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
ASF_FILE_PROPERTIES = struct.Struct("<48xQ8xQI")
"""The play duration in units of 100 ns, the preroll in ms, and the flags, which follow the object's GUID."""
ASF_BROADCAST_FLAG = 1
ASF_HEADER_SEARCH_BYTES = 1 << 20


def open_container(path: Path, **options: str) -> InputContainer:
    """Open the file at `path` for demuxing, with FFmpeg's `options`."""
    # Without the whitelist, a playlist with a video's suffix could make FFmpeg open a network address.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file", **DECODER_OPTIONS, **options})


def is_mp4(container: InputContainer) -> bool:
    """Return whether `container` is MP4 or QuickTime, which index every frame with its exact time."""
    return container.format.name.startswith("mov")


def is_mpeg(container: InputContainer) -> bool:
    """Return whether `container` is an MPEG program or transport stream, which has no index and no duration."""
    return container.format.name in ("mpeg", "mpegts")


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the video track of `container` that a player shows: the first enabled one, or else the first."""
    still_flags = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & still_flags]
    return max(streams, key=lambda stream: bool(stream.disposition & Disposition.default), default=None)


def demux_packets(container: InputContainer, *streams: Stream) -> Iterator[av.Packet[Any]]:
    """Yield the nonempty packets of `streams`, or of all streams, until `container` ends or cannot be parsed."""
    with suppress(av.InvalidDataError):
        yield from (packet for packet in container.demux(*streams) if packet.size)


def find_origin_ms(path: Path, container: InputContainer) -> float:
    """Return the timestamp at which a player's timeline starts in `container`, which was opened from `path`."""
    if container.start_time and is_mp4(container):
        # An edit list places the tracks on a timeline that starts at 0, even if all of them begin with an empty edit.
        with open_container(path, ignore_editlist="1") as unedited:
            if unedited.start_time != container.start_time:
                return 0
    return (container.start_time or 0) / 1000


def read_declared_duration_s(path: Path, container: InputContainer, stream: av.VideoStream) -> float:
    """Return the duration in the header of `container`, or 0. `stream` is its video track, and `path` its file."""
    # For a truncated AVI or ASF, FFmpeg replaces the declared duration with an estimate from the file's size.
    if container.format.name == "avi":
        return stream.frames * float(stream.time_base)
    if container.format.name == "asf":
        with path.open("rb") as file:
            properties = file.read(ASF_HEADER_SEARCH_BYTES).partition(ASF_FILE_PROPERTIES_GUID)[2]
        duration, preroll_ms, flags = ASF_FILE_PROPERTIES.unpack_from(properties.ljust(ASF_FILE_PROPERTIES.size, b"\0"))
        return 0 if flags & ASF_BROADCAST_FLAG else float(duration / 1e7 - preroll_ms / 1000)
    return (container.duration or 0) / av.time_base if container.duration_estimation_method == "stream" else 0
