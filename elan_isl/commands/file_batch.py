"""Processing and saving the files of one command, so that an error in one file does not stop the others."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from elan_isl.commands.interrupts import note_changes_on_interrupt
from elan_isl.corpus.corpus_file import Recording, compute_document_digest
from elan_isl.corpus.paths import read_document
from elan_isl.corpus.settings_lookup import find_settings_path
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import normalize_text
from elan_isl.eaf.revision import Revision
from elan_isl.eaf.saving import (
    CONCURRENT_CHANGE_MESSAGE,
    check_copy_destination,
    check_writable,
    save_copy,
    save_in_place,
)
from elan_isl.errors import INSUFFICIENT_MEMORY_MESSAGE, EafError, ElanIslError, ErrorMessage, SetupError
from elan_isl.options import Progress, Stage, StrPath, ignore_progress
from elan_isl.results import Failure, ReviewedFile, ReviewReport

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Value = TypeVar("Value")


class FileBatch:
    """Collects the failures of the files of one command, and reports to `progress`."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.failures: list[Failure] = []

    @property
    def failed_paths(self) -> set[Path]:
        """The files that have failed so far."""
        return {failure.path for failure in self.failures}

    def process_files(
        self, paths: Sequence[Path], process_file: Callable[[Path], Result], stage: Stage | None = None
    ) -> dict[Path, Result]:
        """Return the result of `process_file` for each of `paths`, and record a failure for each that raises.

        Progress is reported under `stage`, if one is given. A SetupError affects every file, so it propagates.
        """
        progress = self.progress if stage else ignore_progress
        results = {}
        with note_changes_on_interrupt(paths):
            for done, path in enumerate(paths, 1):
                try:
                    results[path] = process_file(path)
                except SetupError:
                    raise
                except (ElanIslError, OSError, MemoryError) as error:
                    logger.debug("%s failed", path, exc_info=True)
                    self.failures.append(_build_failure(path, error))
                progress(stage or "", done, len(paths))
        return results


class SavePlan:
    """Where each EAF will be saved. Write errors are detected on construction, before any tracking.

    Args:
        batch: Receives the failures. Its files that have already failed are not checked.
        paths: The EAF files.
        output_directory: Where to save copies. If None, the files are saved in place.
        dry_run: If true, nothing is saved, and write errors become `obstacles` instead of failures.
    """

    def __init__(
        self, batch: FileBatch, paths: Sequence[Path], output_directory: StrPath | None = None, dry_run: bool = False
    ) -> None:
        self.dry_run = dry_run
        self._batch = batch
        self._source_paths: dict[Path, set[Path]] = {}
        self._copy_paths = _plan_copies(paths, Path(output_directory)) if output_directory else {}
        failed_paths = batch.failed_paths
        checks = FileBatch(ignore_progress)
        checks.process_files([path for path in paths if path not in failed_paths], self._check_destination)
        self.obstacles = tuple(checks.failures) if dry_run else ()
        if not dry_run:
            batch.failures += checks.failures

    def get_destination(self, path: Path) -> Path:
        """Return the file to which `path` is saved."""
        return self._copy_paths.get(path, path)

    def get_source_paths(self, path: Path) -> set[Path]:
        """Return `path` and the videos that were read for it, once `save_files` has reached it."""
        return self._source_paths.get(path, {path})

    def select_writable(self, recordings: Iterable[Recording]) -> list[Recording]:
        """Return those of `recordings` whose file has not failed."""
        failed_paths = self._batch.failed_paths
        return [recording for recording in recordings if recording.path not in failed_paths]

    def save_files(
        self, values: Mapping[Recording, Value], write_file: Callable[[Document, Mapping[Recording, Value]], Result]
    ) -> tuple[Result, ...]:
        """Read each writable file again, and return what `write_file` returns for it.

        Args:
            values: What to write for each recording.
            write_file: Takes a document and the values of its recordings, edits it, and calls `save_revision`.
        """
        values_by_path: dict[Path, dict[Recording, Value]] = defaultdict(dict)
        for recording in self.select_writable(values):
            values_by_path[recording.path][recording] = values[recording]

        def save_file(path: Path) -> Result:
            file_values = values_by_path[path]
            self._source_paths[path] = list_source_paths(file_values)
            return write_file(self._reread_document(path, next(iter(file_values)).digest), file_values)

        with note_changes_on_interrupt(self._copy_paths.values()):
            return tuple(self._batch.process_files(list(values_by_path), save_file, Stage.WRITING).values())

    def save_revision(self, revision: Revision) -> tuple[Path | None, Path | None]:
        """Save `revision`, and return the file that was written and its backup. Either may be None."""
        path = revision.document.path
        if self.dry_run:
            return None, None
        if path in self._copy_paths:
            has_settings = find_settings_path(path) is not None
            save_copy(revision, self._copy_paths[path], self.get_source_paths(path), has_settings)
            return self._copy_paths[path], None
        return self._save_in_place(revision)

    def _reread_document(self, path: Path, expected_digest: bytes) -> Document:
        return reread_document(path, expected_digest)

    def _save_in_place(self, revision: Revision) -> tuple[Path | None, Path | None]:
        backup_path = save_in_place(revision)
        return revision.document.path if backup_path else None, backup_path

    def _check_destination(self, path: Path) -> None:
        if path in self._copy_paths:
            check_copy_destination(path, self._copy_paths[path])
        else:
            check_writable(path)


def revise_files(
    paths: Sequence[Path], revise: Callable[[Revision], ReviewedFile], dry_run: bool, progress: Progress
) -> ReviewReport[ReviewedFile]:
    """Edit each of `paths` with `revise`, and save it in place unless `dry_run` is true.

    Nothing is tracked, so write errors need not be detected early, and a locked file that needs no change succeeds.
    """

    def revise_file(path: Path) -> ReviewedFile:
        revision = Revision(read_document(path))
        result = revise(revision)
        return result if dry_run else replace(result, backup=save_in_place(revision))

    batch = FileBatch(progress)
    results = batch.process_files(paths, revise_file, Stage.REVISING_FILES)
    obstacles = SavePlan(batch, paths, dry_run=True).obstacles if dry_run else ()
    return ReviewReport(files=tuple(results.values()), failures=tuple(batch.failures), obstacles=obstacles)


def list_source_paths(recordings: Iterable[Recording]) -> set[Path]:
    """Return the EAFs and the videos of `recordings`."""
    return {path for recording in recordings for path in (recording.path, recording.video.path)}


def reread_document(path: Path, expected_digest: bytes) -> Document:
    """Read `path` again for editing, and raise EafError if its hash is no longer `expected_digest`.

    Documents are not kept between reading and writing, since those of a large corpus would not fit in memory.
    """
    document = Document.read_file(path)
    if compute_document_digest(document) != expected_digest:
        raise EafError(CONCURRENT_CHANGE_MESSAGE)
    return document


def check_distinct_names(output_names: Sequence[tuple[Path, str]], directory: Path, error_hint: str) -> None:
    """Raise EafError with `error_hint` if two of `output_names` would be one file in `directory`.

    Each item is a source file and its output's name. Case is ignored, as it is on Windows and macOS.
    """
    keys = [normalize_text(name).casefold() for _, name in output_names]
    key_counts = Counter(keys)
    sources = [str(source) for (source, _), key in zip(output_names, keys, strict=True) if key_counts[key] > 1]
    if sources:
        raise EafError(f"these files would get the same name in {directory}: {', '.join(sources)}.\n  {error_hint}")


def _plan_copies(paths: Sequence[Path], directory: Path) -> dict[Path, Path]:
    if os.path.isfile(directory):
        raise EafError(f"{directory}: is a file.\n  Pass a directory as `output_dir`.")
    check_distinct_names([(path, path.name) for path in paths], directory, "Rename them, or annotate them in place.")
    return {path: directory / path.name for path in paths}


def _build_failure(path: Path, error: ElanIslError | OSError | MemoryError) -> Failure:
    if isinstance(error, MemoryError):
        return Failure(path, INSUFFICIENT_MEMORY_MESSAGE)
    if isinstance(error, OSError):
        message = f"could not be saved: {error}.\n  Check the directory's permissions and free space."
        return Failure(path, ErrorMessage(message, f"errno {error.errno}"))
    return Failure(path, str(error))
