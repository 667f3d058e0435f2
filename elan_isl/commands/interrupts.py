"""Telling the user which files an interrupted command has already changed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def note_changes_on_interrupt(paths: Iterable[Path]) -> Iterator[None]:
    """Add a note to a KeyboardInterrupt in the block, which lists those of `paths` that the block changed or created.

    The file system is consulted, because the interrupt may arrive between replacing a file and recording that.
    """
    initial_versions = {path: _get_file_version(path) for path in paths}
    try:
        yield
    except KeyboardInterrupt as interrupt:
        changed_paths = [path for path, version in initial_versions.items() if _get_file_version(path) != version]
        if changed_paths:
            heading = f"Interrupted after saving {len(changed_paths)} of {len(initial_versions)} files:"
            # This replaces the note of a nested block, which lists some of the same files.
            interrupt.__notes__ = ["\n  ".join([heading, *map(str, changed_paths)])]
        raise


def _get_file_version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
