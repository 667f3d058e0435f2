"""Output files other than EAFs. A mistyped output path must never replace one of the user's files."""

import logging
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import platformdirs
from filelock import Timeout

from elan_isl.errors import ElanIslError
from elan_isl.storage.access import create_directory
from elan_isl.storage.atomic_writes import FILE_IN_USE_CAUSE, FILE_IN_USE_HINT, FileInUseError, open_atomic_writer
from elan_isl.storage.backups import back_up_file, lock_directory
from elan_isl.storage.file_status import compute_file_digest

logger = logging.getLogger(__name__)

_active_backup_records: list[dict[Path, Path]] = []


@dataclass(frozen=True)
class OutputFile:
    """A file to write atomically, which may replace only an earlier output of the same kind, with a backup."""

    path: Path
    description: str
    """The kind of file, as error messages name it."""
    is_generated: Callable[[Path], bool] | None = None
    """Recognizes an earlier output by its content. If None, the file's hash is recorded when it is written."""
    allowed_suffixes: tuple[str, ...] = ()
    """If empty, every suffix except .eaf is allowed."""
    error_type: type[ElanIslError] = ElanIslError
    error_hint: str = "Choose another path."
    sources: Collection[Path] = ()
    """The files that the content comes from. The output is no more open than any of them."""
    expected_digest: str | None = None
    """If the content extends the existing file, that file's hash before it was read. It must not have changed."""
    needs_backup: bool = True
    """False for a file that only carries a result to another program."""

    def check_destination(self) -> None:
        """Raise `error_type` if the file cannot or must not be written. Call this before a long computation."""
        directory = self.path.parent
        suffix = self.path.suffix.lower()
        if not os.path.isdir(directory):
            raise self._build_error(f'there is no directory "{directory}"')
        if self.allowed_suffixes and suffix not in self.allowed_suffixes:
            raise self._build_error(f"the name of a {self.description} must end in {self.allowed_suffixes[0]}")
        if os.path.lexists(self.path) and not self._is_replaceable():
            raise self._build_error(
                f"exists and is not an unchanged {self.description} from elan-isl, so it will not be replaced"
            )
        if suffix == ".eaf":
            raise self._build_error("is named like an annotation file")
        if not os.access(directory, os.W_OK):
            raise self._build_error(f'the output directory "{directory}" is not writable')

    @contextmanager
    def open_writer(self) -> Iterator[BinaryIO]:
        """Yield a temporary file that replaces `path` if the block does not raise."""
        try:
            with open_atomic_writer(self.path, self._guard_replacement, self.sources) as file:
                yield file
        except FileInUseError as error:
            raise self.error_type(f"{self.path}: was not saved: {FILE_IN_USE_CAUSE}.\n  {FILE_IN_USE_HINT}") from error
        except Timeout as error:
            raise self._build_error("another elan-isl is saving in its directory") from error
        except OSError as error:
            raise self._build_error(f"cannot be written: {error.strerror}") from error

    def write_bytes(self, content: bytes) -> None:
        """Write `content` as the whole file."""
        with self.open_writer() as file:
            file.write(content)

    @contextmanager
    def _guard_replacement(self, temporary_path: Path) -> Iterator[None]:
        self.check_destination()
        new_digest = compute_file_digest(temporary_path).hex()
        if self.is_generated is None:
            with suppress(OSError):  # Without the marker, a later run refuses to replace the file, which is safe.
                get_marker_directory().mkdir(parents=True, exist_ok=True)
                (get_marker_directory() / new_digest).touch()
        real_path = self.path.resolve() if self.path.is_symlink() else self.path
        if not (self.needs_backup and real_path.exists()) or compute_file_digest(real_path).hex() == new_digest:
            yield  # No content is lost.
            return
        with lock_directory(real_path.parent):
            if self.expected_digest not in (None, compute_file_digest(real_path).hex()):
                raise self.error_type(
                    f"{self.path}: was changed by another run during this one, so it was not replaced.\n"
                    "  Run the command again."
                )
            with back_up_file(real_path) as backup_path:
                yield
        logger.info("Replaced %s, with the backup %s", self.path, backup_path)
        for record in _active_backup_records:
            record[self.path] = backup_path

    def _is_replaceable(self) -> bool:
        try:
            if not self.path.is_file():
                return False
            if self.is_generated:
                return self.is_generated(self.path)
            if not os.access(self.path, os.W_OK):
                return False
            return (get_marker_directory() / compute_file_digest(self.path).hex()).exists()
        except OSError:
            return False

    def _build_error(self, cause: str) -> ElanIslError:
        return self.error_type(f"{self.path}: {cause}.\n  {self.error_hint}")


@contextmanager
def record_output_backups() -> Iterator[dict[Path, Path]]:
    """Yield a dictionary that receives the backup of each `OutputFile` that any thread replaces in the block."""
    _active_backup_records.append({})
    try:
        yield _active_backup_records[-1]
    finally:
        _active_backup_records.pop()


def create_output_directory(directory: Path, parameter_name: str, sources: Collection[Path] = ()) -> None:
    """Create `directory` if it is missing, no more open than `sources`, since file names may identify people.

    `parameter_name` is the argument that an error message refers to.
    """
    try:
        create_directory(directory, sources)
    except OSError as error:
        raise ElanIslError(
            f"{directory}: cannot be created as a directory: {error.strerror}.\n  Pass another `{parameter_name}`."
        ) from error


def get_marker_directory() -> Path:
    """Return the directory that has an empty file named by the hash of each export. It outlasts the cache."""
    return platformdirs.user_data_path("elan-isl", appauthor=False) / "exports"
