"""The cache of tracking results, which makes a repeated or resumed run fast. Deleting it loses only time."""

import hashlib
import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from elan_isl.errors import ElanIslError, SetupError
from elan_isl.storage.file_status import FileStatus, compute_file_digest, get_file_status, get_status_if_readable

logger = logging.getLogger(__name__)

SIZE_LIMIT_VARIABLE = "ELAN_ISL_CACHE_LIMIT_MB"
DEFAULT_SIZE_LIMIT_MB = 5000
BYTES_PER_MB = 1_000_000
LOCK_TIMEOUT_SECONDS = 5
READ_BATCH_SIZE = 500

SCHEMA_VERSION = 2
# With auto_vacuum, the file shrinks when entries are evicted. VACUUM applies that setting to an existing file.
SCHEMA = f"""
BEGIN IMMEDIATE;
DROP TABLE IF EXISTS results;
CREATE TABLE results (
    name TEXT, version TEXT, key BLOB, last_used_ns INTEGER, value BLOB, PRIMARY KEY (name, version, key)
);
CREATE INDEX results_by_last_use ON results (last_used_ns);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
PRAGMA auto_vacuum = FULL;
VACUUM;
"""
ENTRY_CONDITION = "name = ? AND version = ? AND key = ?"

EntryId = tuple[str, str, bytes]
"""The name and version of a namespace, and the hash of a key in it."""


def get_cache_directory() -> Path:
    """Return the directory that ELAN_ISL_CACHE names, or else the one in the user's cache directory."""
    return Path(os.environ.get("ELAN_ISL_CACHE") or platformdirs.user_cache_path("elan-isl", appauthor=False))


def get_size_limit_bytes() -> int:
    """Return the maximum size of the cache, which ELAN_ISL_CACHE_LIMIT_MB may set."""
    text = os.environ.get(SIZE_LIMIT_VARIABLE, "").strip() or str(DEFAULT_SIZE_LIMIT_MB)
    if not text.isdecimal():
        raise SetupError(f'{SIZE_LIMIT_VARIABLE} is "{text}".\n  Set it to a whole number of megabytes, or unset it.')
    return int(text) * BYTES_PER_MB


def list_cache_files() -> list[Path]:
    """Return the database and its journal, if they exist. The cache directory may also hold the user's files."""
    database_path = _get_database_path()
    return sorted(database_path.parent.glob(f"{database_path.name}*"))


def erase_cache_files() -> None:
    """Overwrite the files of the cache with zeros, and delete them. Raise ElanIslError if they are in use."""
    try:
        if _is_database_locked():
            raise ElanIslError(
                f"{get_cache_directory()}: another program holds the cache's lock.\n"
                "  Run the command again when it has finished."
            )
        for path in list_cache_files():
            size = path.stat().st_size
            with path.open("r+b") as file:
                for offset in range(0, size, BYTES_PER_MB):
                    file.write(bytes(min(BYTES_PER_MB, size - offset)))
                file.flush()
                os.fsync(file.fileno())
            path.unlink()
    except OSError as error:
        raise ElanIslError(
            f"{get_cache_directory()}: the cache cannot be deleted: {error.strerror}.\n"
            "  Wait for other runs of elan-isl to finish, and check the directory's permissions."
        ) from error


class Cache:
    """An SQLite key-value store that evicts the least recently used entries beyond its size limit.

    If it is damaged, locked, full or not writable, lookups miss and nothing raises.
    """

    def __init__(self) -> None:
        self._path = _get_database_path()
        self._size_limit_bytes = get_size_limit_bytes()
        self._connection: sqlite3.Connection | None = None
        self._pending_uses: dict[EntryId, int] = {}
        self._digests: dict[tuple[Path, FileStatus], bytes] = {}
        self._video_statuses: dict[tuple[Path, str], FileStatus] = {}
        try:
            # Only the user may read the cache, since it holds images of hands.
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # Closing an existing database would release this process's locks on it.
                self._path.touch(mode=0o600, exist_ok=False)
            self._connection = _connect_database(self._path)
        except (OSError, sqlite3.Error) as error:
            self._handle_error(error)

    def close(self) -> None:
        """Record which entries were used, apply the size limit, and close the database connection."""
        self._record_uses()
        self._evict_entries()
        self._disconnect()

    def open_namespace(self, name: str, version: str) -> "CacheNamespace":
        """Return the entries with this `name` and `version`, after evicting those of any other version."""
        # Two range conditions use the index, where != would scan the whole namespace.
        for operator in "<>":
            outdated_rows = f"FROM results WHERE name = ? AND version {operator} ?"
            if self.execute_sql(f"SELECT 1 {outdated_rows} LIMIT 1", name, version):
                logger.info("Evicting outdated %s entries from the cache", name)
                self.execute_sql(f"DELETE {outdated_rows}", name, version)
        return CacheNamespace(self, name, version)

    def fingerprint_video(self, path: Path) -> str:
        """Return a hash of the content of `path`, which identifies a video after it has been moved."""
        status = get_file_status(path)
        digest = self.find_video_digest(path, status)
        if digest is None:
            digest = compute_file_digest(path)
            self.store_video_digest(path, status, digest)
        video_id = digest[:16].hex()
        self._video_statuses.setdefault((path.absolute(), video_id), status)
        return video_id

    def find_video_digest(self, path: Path, status: FileStatus) -> bytes | None:
        """Return the stored `compute_file_digest` of `path` for its `status`, or None if there is none."""
        key = (path.resolve(), status)
        if key not in self._digests and (digest := self._fingerprints.get_value(key)):
            self._digests[key] = digest
        return self._digests.get(key)

    def store_video_digest(self, path: Path, status: FileStatus, digest: bytes) -> None:
        """Store the `digest` of `path`, for this run alone if `status`, from before the hashing, is outdated."""
        key = (path.resolve(), status)
        self._digests[key] = digest
        if get_status_if_readable(path) == status:
            self._fingerprints.set_value(key, digest)

    @property
    def _fingerprints(self) -> "CacheNamespace":
        return CacheNamespace(self, "fingerprints", "1")

    def has_video_changed(self, path: Path, video_id: str) -> bool:
        """Return whether `path` has changed at any time since `fingerprint_video` returned `video_id` for it.

        Call this after decoding, and before using or storing the result.
        """
        key = (path.absolute(), video_id)
        if key in self._video_statuses and self._video_statuses[key] != get_status_if_readable(path):
            self._video_statuses[key] = ()  # A decoder may still have the other file open after it is put back.
        return self._video_statuses.get(key) == ()

    def read_entry(self, entry_id: EntryId) -> bytes | None:
        """Return the stored bytes of `entry_id`, or None if there are none."""
        row = self.execute_sql(f"SELECT value FROM results WHERE {ENTRY_CONDITION}", *entry_id)
        if row:
            self._pending_uses[entry_id] = time.time_ns()  # One transaction for each read would be slow.
        return row[0] if row else None

    def write_entry(self, entry_id: EntryId, value: bytes) -> None:
        """Store `value` for `entry_id`, and evict other entries if the cache is then too large."""
        self._pending_uses.pop(entry_id, None)
        self.execute_sql("REPLACE INTO results VALUES (?, ?, ?, ?, ?)", *entry_id, time.time_ns(), value)
        self._evict_entries()

    def execute_sql(self, statement: str, *parameters: object) -> Any:
        """Return the first row of the result of `statement`, or None if there is none or the database fails."""
        try:
            return self._connection.execute(statement, parameters).fetchone() if self._connection else None
        except sqlite3.Error as error:
            self._handle_error(error)
            return None

    def _record_uses(self) -> None:
        if self._connection and self._pending_uses:
            rows = [(time_ns, *entry_id) for entry_id, time_ns in self._pending_uses.items()]
            self._pending_uses.clear()
            try:
                with self._connection:
                    self._connection.execute("BEGIN IMMEDIATE")
                    self._connection.executemany(f"UPDATE results SET last_used_ns = ? WHERE {ENTRY_CONDITION}", rows)
            except sqlite3.Error as error:
                self._handle_error(error)

    def _evict_entries(self) -> None:
        size_query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        oldest_query = "SELECT rowid FROM results ORDER BY last_used_ns LIMIT 1"
        while (size_row := self.execute_sql(size_query)) and size_row[0] > self._size_limit_bytes:
            self._record_uses()
            oldest_row = self.execute_sql(oldest_query)
            self.execute_sql(f"DELETE FROM results WHERE rowid = ({oldest_query})")
            if self.execute_sql(oldest_query) == oldest_row:  # The table is empty, or cannot be changed.
                break

    def _handle_error(self, error: Exception) -> None:
        logger.debug("The cache at %s failed: %s", self._path, error)
        error_code = _get_primary_error_code(error)
        if error_code == sqlite3.SQLITE_BUSY:
            logger.warning("Another program holds the lock on %s, so this run continues with no cache.", self._path)
            self._disconnect()
        elif error_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            self._disconnect()
            with suppress(OSError):
                self._path.unlink()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


@dataclass(frozen=True)
class CacheNamespace:
    """One version of one kind of cached value. A key is a tuple of values with a stable `repr`."""

    cache: Cache
    name: str
    version: str

    def get_value(self, key: tuple[object, ...]) -> bytes | None:
        """Return the value for `key`, or None if it is missing or fails its checksum."""
        stored_value = self.cache.read_entry((self.name, self.version, _hash_key(key)))
        try:
            return zlib.decompress(stored_value) if stored_value else None
        except zlib.error:
            return None

    def iterate_values(self, keys: Sequence[tuple[object, ...]]) -> Iterator[bytes | None]:
        """Yield `get_value` for each of `keys`. A batch shares one transaction, since locking is slow."""
        for start in range(0, len(keys), READ_BATCH_SIZE):
            self.cache.execute_sql("BEGIN")
            try:
                values = list(map(self.get_value, keys[start : start + READ_BATCH_SIZE]))
            finally:
                self.cache.execute_sql("COMMIT")
            yield from values

    def set_value(self, key: tuple[object, ...], value: bytes, compress: bool = True) -> None:
        """Store `value` for `key`, with a checksum. Set `compress` to False for data that does not shrink."""
        stored_value = zlib.compress(value, level=int(compress))
        self.cache.write_entry((self.name, self.version, _hash_key(key)), stored_value)


def _get_database_path() -> Path:
    return get_cache_directory() / "spans" / "cache.sqlite"


def _get_primary_error_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_database_locked() -> bool:
    if not list_cache_files():
        return False
    try:
        with closing(sqlite3.connect(_get_database_path(), LOCK_TIMEOUT_SECONDS, isolation_level=None)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        return _get_primary_error_code(error) == sqlite3.SQLITE_BUSY
    return False


def _connect_database(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, LOCK_TIMEOUT_SECONDS, isolation_level=None)
    try:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("PRAGMA secure_delete = ON")  # An evicted entry must not stay readable in a free page.
        if connection.execute("PRAGMA user_version").fetchone() != (SCHEMA_VERSION,):
            connection.executescript(SCHEMA)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _hash_key(key: tuple[object, ...]) -> bytes:
    return hashlib.sha256(repr(key).encode()).digest()
