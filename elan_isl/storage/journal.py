"""Write-ahead journals, which keep the edits of a file until they are saved, even if the process is killed.

Each run has its own journal for each file, in the backup directory, and holds one lock in that directory. A journal
whose lock is free belongs to a run that has ended, and the next run takes over its records.
"""

import json
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from elan_isl.storage.access import create_directory
from elan_isl.storage.atomic_writes import remove_files, sync_directory, write_atomically
from elan_isl.storage.backups import BACKUP_DIRECTORY_NAME

JOURNAL_NAME_PATTERN = re.compile(r"\.(?P<file_name>.+)\.(?P<run_id>[0-9a-f]{8})\.review")

Record = dict[str, Any]


class JournalStore:
    """The journals of one run. Nothing is created on disk before the first write."""

    def __init__(self) -> None:
        self._run_id = secrets.token_hex(4)
        self._locks: dict[Path, BaseFileLock] = {}
        self._orphans_by_directory: dict[Path, dict[str, list[Path]]] = {}
        self._appendable_paths: set[Path] = set()

    def read_orphaned_records(self, path: Path) -> Iterator[Record]:
        """Yield the records that runs which have ended left for the file `path`, the oldest first."""
        for journal_path in self._list_orphans(path):
            with suppress(FileNotFoundError):  # A concurrent run has taken it over.
                for line in journal_path.read_bytes().splitlines():
                    with suppress(ValueError):  # A crash can truncate the last line, which was never acknowledged.
                        yield json.loads(line)

    def append_records(self, path: Path, new_records: Iterable[Record], old_records: Iterable[Record]) -> None:
        """Add `new_records` to the journal of `path` durably. A new journal starts with `old_records`."""
        journal_path = self._get_journal_path(path)
        if journal_path not in self._appendable_paths or not journal_path.exists():
            self.replace_records(path, [*old_records, *new_records])
            return
        self._appendable_paths.remove(journal_path)  # A write that fails may leave an incomplete line.
        with journal_path.open("ab") as file:
            file.write(_serialize_records(new_records))
            file.flush()
            os.fsync(file.fileno())
        self._appendable_paths.add(journal_path)

    def replace_records(self, path: Path, records: list[Record]) -> None:
        """Make `records` the whole journal of `path`, and delete its orphaned journals."""
        journal_path = self._get_journal_path(path)
        if records:
            self._lock_directory(journal_path.parent)
            write_atomically(journal_path, _serialize_records(records), sources=[path])
            sync_directory(journal_path.parent)
            self._appendable_paths.add(journal_path)
        else:
            remove_files([journal_path])
        orphans = self._list_orphans(path)
        remove_files(orphans)
        orphans.clear()

    def close(self) -> None:
        """Release the locks, so that the next run takes over this run's journals."""
        for lock in self._locks.values():
            lock.release()
        remove_files(Path(lock.lock_file) for lock in self._locks.values())

    def _get_journal_path(self, path: Path) -> Path:
        real_path = path.resolve()
        return real_path.parent / BACKUP_DIRECTORY_NAME / f".{real_path.name}.{self._run_id}.review"

    def _lock_directory(self, directory: Path) -> None:
        create_directory(directory, like=directory.parent)
        if directory not in self._locks:
            lock = _create_lock(directory, self._run_id)
            lock.acquire()
            self._locks[directory] = lock

    def _list_orphans(self, path: Path) -> list[Path]:
        directory = self._get_journal_path(path).parent
        if directory not in self._orphans_by_directory:
            orphans = defaultdict(list)
            for journal_path in sorted(directory.glob(".*.review"), key=os.path.getmtime):
                match = JOURNAL_NAME_PATTERN.fullmatch(journal_path.name)
                if match and os.access(journal_path, os.R_OK) and _has_ended(directory, match["run_id"]):
                    orphans[match["file_name"]].append(journal_path)
            self._orphans_by_directory[directory] = orphans
        return self._orphans_by_directory[directory][path.resolve().name]


def _create_lock(directory: Path, run_id: str) -> BaseFileLock:
    mode = directory.stat().st_mode & 0o666 | 0o600
    return FileLock(directory / f".review-{run_id}.lock", timeout=0, mode=mode, thread_local=False)


def _has_ended(directory: Path, run_id: str) -> bool:
    lock = _create_lock(directory, run_id)
    if os.path.exists(lock.lock_file):
        try:
            with lock:
                pass
        except (Timeout, PermissionError):
            return False
        remove_files([Path(lock.lock_file)])
    return True


def _serialize_records(records: Iterable[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
