"""Checks of a packet's bytes, for the faults that neither its container nor its decoder reports."""

import re
from typing import Any

import av

VOP_START_CODE = b"\0\0\1\xb6"
VOP_SEARCH_BYTES = 256
MAX_PLACEHOLDER_VOP_BYTES = 19  # This is FFmpeg's MAX_NVOP_SIZE.
ZEROED_SECTOR = bytes(480)  # A sector has 512 bytes, some of which may have held the container's headers.
NONZERO_BYTE_PATTERN = re.compile(rb"[^\0]")
CODECS_WITHOUT_ZERO_RUNS = ("h264", "hevc", "wmv1", "wmv2", "wmv3")
"""Their frames contain no long run of zero bytes, and their decoders often accept one."""


def is_entry_point(packet: av.Packet[Any], codec_name: str) -> bool:
    """Return whether decoding with `codec_name` can start at `packet`.

    Where Xvid packs a B-frame with a keyframe, the placeholder or B-frame that follows may be flagged as a keyframe.
    """
    if not packet.is_keyframe or codec_name != "mpeg4":
        return packet.is_keyframe
    vop_header = bytes(memoryview(packet)[:VOP_SEARCH_BYTES]).partition(VOP_START_CODE)[2]
    is_predicted = bool(vop_header) and vop_header[0] >> 6 != 0
    return not is_predicted and packet.size > MAX_PLACEHOLDER_VOP_BYTES


def has_zeroed_asf_data(blocks: bytes, block_size: int) -> bool:
    """Return whether `blocks`, of `block_size` bytes each, have a zeroed sector that is not the padding of a block."""
    return any(
        not blocks[start] or ZEROED_SECTOR in blocks[start : start + block_size].rstrip(b"\0")
        for start in range(0, len(blocks), block_size)
    )


def has_zeroed_sector(packet: av.Packet[Any], codec_name: str) -> bool:
    """Return whether zeros have replaced a part of `packet`, whose codec is `codec_name`."""
    if codec_name not in CODECS_WITHOUT_ZERO_RUNS:
        return False
    content = bytes(packet)
    start = content.find(ZEROED_SECTOR)
    next_byte = NONZERO_BYTE_PATTERN.search(content, start) if start >= 0 else None
    # Padding at a constant bit rate is followed by the end of the packet, or by the last byte of a start code.
    return next_byte is not None and next_byte[0] != b"\1"
