"""Atomic saving of a revision, with a backup, that never overwrites another program's changes."""

import hashlib
import logging
import os
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from elan_isl.eaf.copies import (
    COPY_PROPERTY,
    SOURCE_PROPERTY,
    compute_path_hash,
    find_source_path,
    format_source_record,
)
from elan_isl.eaf.document import Document
from elan_isl.eaf.editing import serialize_xml, set_property
from elan_isl.eaf.elements import parse_xml
from elan_isl.eaf.media import rewrite_links
from elan_isl.eaf.revision import Revision
from elan_isl.errors import EafError
from elan_isl.storage.access import choose_temporary_path, create_directory
from elan_isl.storage.atomic_writes import (
    FILE_IN_USE_CAUSE,
    FILE_IN_USE_HINT,
    FileInUseError,
    create_file,
    remove_files,
    remove_leftovers,
    retry_while_busy,
    sync_directory,
    write_atomically,
)
from elan_isl.storage.backups import back_up_file, lock_directory

logger = logging.getLogger(__name__)

# The value of COPY_PROPERTY in a copy is "1 <hash of the source path> <checksum of the copy>".
# The checksum is computed over the whole file, with PLACEHOLDER_CHECKSUM in its own position.
PLACEHOLDER_CHECKSUM = b"sha256:" + b"0" * 64

READ_ONLY_HINT = "Make it writable. (annotate can write a copy instead: pass `output_dir`.)"
CONCURRENT_CHANGE_MESSAGE = (
    "was changed by another program during this run, so nothing was saved.\n  Run the command again."
)


def check_writable(path: Path) -> None:
    """Raise `EafError` if `path` is open in ELAN, is read-only, or is in a read-only directory."""
    for equivalent_path in {path.absolute(), path.resolve()}:
        lock_path = equivalent_path.with_name(f"~{equivalent_path.name}.lock")
        if lock_path.exists():
            raise EafError(
                f'"{path.name}" is open in ELAN.\n  Close it there. If it is not open, delete "{lock_path}".'
            )
    # os.access always succeeds for the superuser, so the write bits are tested too.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise EafError(f'"{path.name}" is read-only.\n  {READ_ONLY_HINT}')
    directory = path.resolve().parent
    if directory.exists() and not os.access(directory, os.W_OK):
        raise EafError(f'the directory "{directory}" is read-only.\n  {READ_ONLY_HINT}')
    is_sticky = path.exists() and directory.stat().st_mode & stat.S_ISVTX
    if sys.platform != "win32" and is_sticky and os.geteuid() not in (0, path.stat().st_uid, directory.stat().st_uid):
        raise EafError(
            f'"{path.name}" belongs to another user, and the sticky bit of "{directory}" lets only its owner replace '
            "it.\n  Ask its owner to run the command, or work on a copy."
        )


def check_copy_destination(source_path: Path, copy_path: Path) -> None:
    """Raise `EafError` unless `copy_path` is writable, and is either absent or an unedited copy of `source_path`."""
    check_writable(copy_path)
    if not copy_path.exists() and not copy_path.is_symlink():
        return
    content = copy_path.read_bytes() if copy_path.is_file() else b""
    _, source_marker, remainder = content.partition(_build_source_marker(source_path))
    if not source_marker:
        raise EafError(
            f'"{copy_path}" exists, and is not a copy that elan-isl made of it.\n  Choose another `output_dir`.'
        )
    stored_checksum = remainder[: len(PLACEHOLDER_CHECKSUM)]
    if stored_checksum != _compute_copy_checksum(content.replace(stored_checksum, PLACEHOLDER_CHECKSUM, 1)):
        raise EafError(
            f'"{copy_path}" was edited after elan-isl wrote it.\n  Annotate that file itself, to keep the edits.'
        )


def save_in_place(revision: Revision, saved_document: Document | None = None) -> Path | None:
    """Replace the file of `revision`, and return the path of its backup, or None if nothing has changed.

    `saved_document` is the file's content, if `revision` is based on the verified result of an unsaved revision of it.
    """
    document = saved_document or revision.document
    if serialize_xml(revision.root) == serialize_xml(document.root):
        logger.debug("%s has no changes to save", document.path)
        return None
    return _replace_file(document.path, document.content, revision.verify_changes())


def save_incrementally(revision: Revision, backup_path: Path | None) -> tuple[Path, bytes]:
    """Replace the file of `revision` as one of a series of saves, and return the backup's path and the new content.

    `backup_path` is the backup of an earlier save in the series. If it is None, a backup is made.
    """
    content = revision.verify_changes()
    return _replace_file(revision.document.path, revision.document.content, content, (), backup_path), content


def save_new_file(revision: Revision, sources: Collection[Path] = ()) -> None:
    """Create the file of `revision`, no more open than `sources`. Raise `EafError` if it already exists."""
    path = revision.document.path

    def check_absent() -> None:
        if os.path.lexists(path):
            raise EafError(
                "was created by another program during this run, and is never replaced.\n  Run the command again."
            )

    check_absent()
    write_atomically(path, revision.verify_changes(), check_absent, sources)
    logger.info("Created %s", path)


def save_copy(
    revision: Revision, copy_path: Path, source_paths: Collection[Path] = (), has_settings: bool = False
) -> None:
    """Save `revision` at `copy_path`, with its media links updated, if `check_copy_destination` allows it.

    The copy is no more open than any of `source_paths`, or by default than its original. `has_settings` records that it
    must not be read without the settings file of its original.
    """
    source_path = revision.document.path
    sources = source_paths or [source_path]
    root = parse_xml(revision.verify_changes())
    create_directory(copy_path.parent, sources)
    rewrite_links(root, source_path, copy_path)
    original_path = find_source_path(source_path, root.find("HEADER")) or source_path  # It may be a copy itself.
    set_property(root, SOURCE_PROPERTY, format_source_record(original_path, copy_path, has_settings))
    set_property(root, COPY_PROPERTY, (_build_source_marker(source_path) + PLACEHOLDER_CHECKSUM).decode())
    placeholder_content = serialize_xml(root)
    new_content = placeholder_content.replace(PLACEHOLDER_CHECKSUM, _compute_copy_checksum(placeholder_content), 1)
    old_content = copy_path.read_bytes() if copy_path.is_file() else None
    check_copy_destination(source_path, copy_path)
    if old_content is None:
        write_atomically(copy_path, new_content, lambda: check_copy_destination(source_path, copy_path), sources)
        logger.info("Created %s as a copy of %s", copy_path, source_path)
    elif old_content != new_content:
        _replace_file(copy_path, old_content, new_content, sources)


def _build_source_marker(source_path: Path) -> bytes:
    """Return the start of the value of COPY_PROPERTY, which identifies `source_path` without disclosing it."""
    return b"1 %s " % compute_path_hash(source_path).encode()


def _compute_copy_checksum(content: bytes) -> bytes:
    return b"sha256:" + hashlib.sha256(content).hexdigest().encode()


def _replace_file(
    path: Path, old_content: bytes, new_content: bytes, sources: Collection[Path] = (), backup_path: Path | None = None
) -> Path:
    """Write `new_content` to `path` if it still contains `old_content`, and return the path of the backup.

    No backup is made if `backup_path` names an earlier one.
    """
    real_path = path.resolve() if path.is_symlink() else path

    def check_unchanged() -> None:
        check_writable(path)
        if real_path.read_bytes() != old_content:
            raise EafError(CONCURRENT_CHANGE_MESSAGE)

    def replace_if_unchanged() -> None:
        check_unchanged()
        new_path.replace(real_path)

    new_path = choose_temporary_path(real_path.parent, "new-")
    link_path = choose_temporary_path(real_path.parent, "old-")
    try:
        retry_while_busy(check_unchanged)
        with _lock_directory(real_path.parent), ExitStack() as stack:
            stack.callback(remove_files, [new_path, link_path])
            retry_while_busy(check_unchanged)
            create_file(new_path, new_content, real_path, sources)
            backup_path = backup_path or stack.enter_context(back_up_file(real_path))
            # ELAN ignores the directory lock, and may save between the last check and the rename. A hard link to the
            # original allows that to be detected and rolled back. Some USB drives and network shares have none.
            # Windows refuses the rename while ELAN has the file open, and could not delete the link to a busy file.
            if sys.platform != "win32":
                with suppress(OSError):
                    link_path.hardlink_to(real_path)
            retry_while_busy(replace_if_unchanged)
            if link_path.exists() and link_path.read_bytes() != old_content:
                link_path.replace(real_path)
                raise EafError(CONCURRENT_CHANGE_MESSAGE)
            sync_directory(real_path.parent)
    except FileInUseError as error:
        raise EafError(f"was not saved: {FILE_IN_USE_CAUSE}.\n  {FILE_IN_USE_HINT}") from error
    logger.info("Saved %s, with the backup %s", path, backup_path)
    return backup_path


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Block other runs from saving in `directory`, and remove the temporary files that a killed save left there."""
    try:
        with lock_directory(directory):
            for label in ("new", "old"):
                remove_leftovers(directory, f".elan-isl-{label}*.tmp")
            yield
    except Timeout as error:
        raise EafError(
            f'another elan-isl is saving in the directory "{directory}".\n  Run the command again when it has finished.'
        ) from error
