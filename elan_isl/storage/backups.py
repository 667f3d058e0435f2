"""The backup of each file that is replaced, and the lock under which runs replace files in one directory."""

import filecmp
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock

from elan_isl.storage.access import choose_temporary_path, create_directory
from elan_isl.storage.atomic_writes import (
    open_new_file,
    remove_files,
    remove_leftovers,
    retry_while_busy,
    sync_directory,
)

logger = logging.getLogger(__name__)

BACKUP_DIRECTORY_NAME = "elan-isl-backups"
LOCK_TIMEOUT_SECONDS = 60


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Block other runs from replacing files in `directory`. The system releases the lock if the process is killed.

    Raises:
        filelock.Timeout: If another run holds the lock for LOCK_TIMEOUT_SECONDS.
    """
    backup_directory = directory / BACKUP_DIRECTORY_NAME
    create_directory(backup_directory, like=directory)  # Any user who can save a file must be able to back it up.
    lock_mode = backup_directory.stat().st_mode & 0o666 | 0o600
    with FileLock(backup_directory / ".lock", timeout=LOCK_TIMEOUT_SECONDS, mode=lock_mode):
        remove_leftovers(backup_directory, ".elan-isl-*.tmp")
        yield


@contextmanager
def back_up_file(path: Path) -> Iterator[Path]:
    """Copy `path`, with its access, and yield the backup's path. The block replaces `path`, under `lock_directory`.

    If the block raises and `path` still has that content, nothing was overwritten, so the backup is removed.
    """
    status = path.stat()
    backup_path = _choose_backup_path(path)
    temporary_path = choose_temporary_path(backup_path.parent)

    try:
        with path.open("rb") as source, open_new_file(temporary_path, path) as target:
            shutil.copyfileobj(source, target)
        retry_while_busy(lambda: temporary_path.rename(backup_path))
    finally:
        remove_files([temporary_path])
    sync_directory(backup_path.parent)
    try:
        yield backup_path
    except Exception:
        with suppress(OSError):
            if filecmp.cmp(path, backup_path, shallow=False):
                backup_path.unlink()
        raise
    if status.st_nlink > 1:
        logger.warning(
            "%s: had other hard links, which keep the previous content.\n  Link them again, or use symbolic links.",
            path,
        )


def _choose_backup_path(path: Path) -> Path:
    stem = f"{path.name}.{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (path.parent / BACKUP_DIRECTORY_NAME / f"{stem}-{number}.bak" for number in count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))
