"""Detecting that a file has changed: by its status, which reads only a part of it, or by its hash."""

import hashlib
import zlib
from pathlib import Path

from elan_isl.storage.access import get_change_time

SAMPLED_BLOCK_COUNT = 16
SAMPLED_BLOCK_BYTES = 8192

FileStatus = tuple[int, ...]


def get_file_status(path: Path) -> FileStatus:
    """Return the inode, size, timestamps and a checksum of `path`, at least one of which changes with the file.

    The checksum covers evenly spaced blocks. It is for file systems such as FAT, which have no change time.
    """
    status = path.stat()
    checksum = 0
    with path.open("rb", buffering=0) as file:
        for offset in range(0, status.st_size, max(SAMPLED_BLOCK_BYTES, status.st_size // SAMPLED_BLOCK_COUNT)):
            file.seek(offset)
            checksum = zlib.crc32(file.read(SAMPLED_BLOCK_BYTES), checksum)
    return status.st_ino, status.st_size, status.st_mtime_ns, get_change_time(path), checksum


def get_status_if_readable(path: Path) -> FileStatus:
    """Return the result of `get_file_status`, or an empty tuple if `path` cannot be read."""
    try:
        return get_file_status(path)
    except OSError:
        return ()


def compute_file_digest(path: Path) -> bytes:
    """Return the SHA-256 hash of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
