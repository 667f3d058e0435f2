"""Who may access what elan-isl writes. A new file is private until its access is set, and empty until then too."""

import logging
import os
import secrets
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    from elan_isl.storage import windows_access as system_access
else:
    from elan_isl.storage import posix_access as system_access

logger = logging.getLogger(__name__)

get_change_time = system_access.get_change_time


def choose_temporary_path(directory: Path, label: str = "") -> Path:
    """Return an unused, hidden path in `directory`, with `label` before the random part of its name."""
    return directory / f".elan-isl-{label}{secrets.token_hex(6)}.tmp"


@contextmanager
def open_restricted_file(path: Path, like: Path | None, sources: Collection[Path]) -> Iterator[BinaryIO]:
    """Create `path`, and yield it for writing. It is deleted if the block raises.

    Args:
        path: The file, which must not exist.
        like: A file whose owner, access and extended attributes to copy. If None, the system's defaults apply.
        sources: The files that the content comes from. Nobody gets access that one of them denies.
    """
    file = os.fdopen(system_access.create_private_file(path), "wb") if like or sources else path.open("xb")
    try:
        with file:
            if like:
                _report_losses(like, system_access.set_access(path, like, sources, keep_identity=True))
            elif sources:
                with _create_probe(path) as probe_path:
                    _report_losses(path.parent, system_access.set_access(path, probe_path, sources, False))
            yield file
    except BaseException:
        with suppress(OSError):
            path.unlink()
        raise


def create_directory(directory: Path, sources: Collection[Path] = (), like: Path | None = None) -> None:
    """Create `directory` and its parents, unless it exists. `sources` and `like` are as for `open_restricted_file`."""
    try:
        directory.mkdir(parents=True)
    except FileExistsError:
        if not directory.is_dir():
            raise
    else:
        if sources or like:
            system_access.set_access(directory, like or directory, sources, keep_identity=bool(like))


@contextmanager
def _create_probe(path: Path) -> Iterator[Path]:
    """Yield an empty file beside `path`, which shows the access that the umask and the directory give by default."""
    probe_path = choose_temporary_path(path.parent)
    probe_path.touch(exist_ok=False)
    try:
        yield probe_path
    finally:
        with suppress(OSError):
            probe_path.unlink()


def _report_losses(path: Path, losses: list[str]) -> None:
    if losses:
        logger.warning(
            "%s: the file system did not accept the %s.\n  Check who can read the files there.", path, ", ".join(losses)
        )
