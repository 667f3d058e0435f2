"""Atomic file replacement: after a crash, a path holds either its old content or its new content."""

import errno
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from elan_isl.storage.access import choose_temporary_path, open_restricted_file

if sys.platform != "win32":
    import fcntl

RETRY_DELAYS_SECONDS = (0.05, 0.15, 0.3, 0.5, 1.0)
BUSY_ERRORS = (errno.EACCES, errno.EBUSY, errno.EAGAIN)  # Python reports Windows's sharing violation as EACCES.
TEMPORARY_FILE_PATTERN = f".elan-isl-{'[0-9a-f]' * 12}.tmp"
FILE_IN_USE_CAUSE = "another program, such as a virus scanner or a sync client, has it open"
FILE_IN_USE_HINT = "Close that program or wait for it, and run the command again."


class FileInUseError(PermissionError):
    """A file stayed busy through every retry."""


@contextmanager
def open_atomic_writer(
    path: Path,
    guard_replacement: Callable[[Path], AbstractContextManager[object]] = nullcontext,
    sources: Collection[Path] = (),
) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block does not raise.

    The permissions of `path`, and any symbolic link to it, are kept as far as `sources` allow.

    Args:
        path: The file to create or replace.
        guard_replacement: Takes the path of the finished temporary file, and returns the context in which it is
            renamed. It may raise to cancel the replacement.
        sources: The files that the content comes from. The result is no more open than any of them.
    """
    path = path.resolve()
    temporary_path = choose_temporary_path(path.parent)
    with _register_writer(path.parent):
        try:
            with open_new_file(temporary_path, path if path.exists() else None, sources) as file:
                yield file
            with guard_replacement(temporary_path):
                retry_while_busy(lambda: temporary_path.replace(path))
        finally:
            remove_files([temporary_path])


def write_atomically(
    path: Path, content: bytes, last_check: Callable[[], object] = lambda: None, sources: Collection[Path] = ()
) -> None:
    """Replace the content of `path`, leaving it no more open than `sources`.

    `last_check` runs just before the replacement, and may raise to cancel it.
    """
    with open_atomic_writer(path, lambda temporary_path: nullcontext(last_check()), sources) as file:
        file.write(content)


def create_file(path: Path, content: bytes, like: Path | None = None, sources: Collection[Path] = ()) -> None:
    """Create `path` with `content`. `like` and `sources` set its access, as for `open_restricted_file`.

    Raises:
        FileExistsError: If `path` exists.
    """
    with open_new_file(path, like, sources) as file:
        file.write(content)


@contextmanager
def open_new_file(path: Path, like: Path | None, sources: Collection[Path] = ()) -> Iterator[BinaryIO]:
    """Yield the file of `open_restricted_file`, and sync it to disk after the block."""
    with open_restricted_file(path, like, sources) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def retry_while_busy(operation: Callable[[], object]) -> None:
    """Call `operation`, and repeat it for about two seconds while its file is busy. Then raise FileInUseError."""
    for delay_seconds in (*RETRY_DELAYS_SECONDS, None):
        try:
            operation()
            return
        except OSError as error:
            if error.errno not in BUSY_ERRORS:
                raise
            if delay_seconds is None:
                raise FileInUseError(error.errno, FILE_IN_USE_CAUSE) from error
            time.sleep(delay_seconds)


def remove_files(paths: Iterable[Path]) -> None:
    """Delete those of `paths` that exist and can be deleted."""
    for path in paths:
        with suppress(OSError):
            retry_while_busy(path.unlink)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, so that a rename survives a power failure."""
    with suppress(OSError):  # Windows cannot open a directory, and some network shares cannot sync one.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_leftovers(directory: Path, pattern: str) -> None:
    """Delete the temporary files of killed runs, which match `pattern` in `directory`."""
    for path in directory.glob(pattern):
        with suppress(OSError):  # It belongs to another user, or is open on Windows.
            path.unlink()


@contextmanager
def _register_writer(directory: Path) -> Iterator[None]:
    """Remove leftovers from `directory` if nobody is writing there, and protect this run's files during the block."""
    with ExitStack() as stack:
        if sys.platform == "win32":  # A file that is being written cannot be deleted, so no lock is needed.
            remove_leftovers(directory, TEMPORARY_FILE_PATTERN)
        else:
            with suppress(OSError):  # Some network shares have no locks. Leftovers stay there.
                descriptor = os.open(directory, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_leftovers(directory, TEMPORARY_FILE_PATTERN)
                retry_while_busy(lambda: fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB))
        yield
