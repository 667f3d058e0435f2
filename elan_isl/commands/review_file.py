"""Keeping one EAF in step with the decisions of a review, while ELAN may have it open or may change it."""

import hashlib
import logging
import threading
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from elan_isl.corpus.corpus_file import compute_document_digest
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import normalize_text
from elan_isl.eaf.saving import CONCURRENT_CHANGE_MESSAGE, check_writable, save_incrementally
from elan_isl.errors import EafError, ElanIslError
from elan_isl.storage.file_status import FileStatus, get_status_if_readable
from elan_isl.storage.journal import JournalStore, Record
from elan_isl.tiers.gloss_edits import (
    EditState,
    GlossEdit,
    SpanAddress,
    SpanLocator,
    SpanValue,
    apply_edits,
    merge_edits,
)

logger = logging.getLogger(__name__)


class SpanChange(NamedTuple):
    """A change of the value at `address`. `twin_address` is as for `GlossEdit`."""

    address: SpanAddress
    old_value: SpanValue
    new_value: SpanValue
    twin_address: SpanAddress | None


class ReviewFile:
    """The edits of the EAF at `path`. Each is in `journals` before it is acknowledged, and is saved later.

    `synchronize_edits` may run on another thread than the other methods, so that a slow save delays no decision.

    Attributes:
        digest: The hash of the content that the review has seen or written last.
        backup_path: The backup from before the last series of saves, if there was one.
        save_error: Why the file cannot be saved at present, or "".
        was_changed_elsewhere: Whether another program has changed the file since the user was last told.
    """

    def __init__(self, path: Path, journals: JournalStore) -> None:
        self.path = path
        self.digest = b""
        self.backup_path: Path | None = None
        self.save_error = ""
        self.was_changed_elsewhere = False
        self._journals = journals
        self._lock = threading.Lock()
        self._status: FileStatus | None = None
        self._saved_digest = b""
        self._edits: dict[SpanAddress, GlossEdit] = {}
        for record in journals.read_orphaned_records(path):
            if edit := _parse_record(record):
                self._edits[edit.address] = edit

    def list_edits(self, *states: EditState) -> list[GlossEdit]:
        """Return the edits that are in one of `states`."""
        with self._lock:
            return [edit for edit in self._edits.values() if edit.state in states]

    def read_value(self, address: SpanAddress) -> SpanValue:
        """Return the value at `address`, with any pending edit. Raise EafError if the file has an unseen change."""
        edit = self._edits.get(address)
        if edit and edit.state in (EditState.PENDING, EditState.SAVED):
            return edit.value
        document = Document.read_file(self.path)
        span = SpanLocator(document).find_span(address)
        if span is None or compute_document_digest(document) != self.digest:
            raise EafError(f'"{self.path.name}" has just changed.\n  Check the sign, and enter its gloss again.')
        return SpanValue(span.value, span.entry_id)

    def record_changes(self, changes: Iterable[SpanChange]) -> None:
        """Journal `changes`. Raise EafError if that fails."""
        with self._lock:
            edits = []
            for address, old_value, new_value, twin_address in changes:
                old_edit = self._edits.get(address)
                is_continued = old_edit is not None and old_edit.state in (EditState.PENDING, EditState.SAVED)
                old_texts = old_edit.replaced_texts if old_edit and is_continued else ()
                replaced_texts = tuple(dict.fromkeys([*old_texts, normalize_text(old_value.text)]))
                edits.append(GlossEdit(address, new_value, replaced_texts, twin_address=twin_address))
            try:
                self._journals.append_records(self.path, map(asdict, edits), map(asdict, self._edits.values()))
            except OSError as error:
                raise EafError(
                    f'The decision was not recorded, because nothing can be written beside "{self.path.name}": '
                    f"{error.strerror}.\n  Check the directory's permissions and free space, and enter it again."
                ) from error
            self._edits.update((edit.address, edit) for edit in edits)

    def override_conflicts(self, conflicts: Iterable[GlossEdit]) -> None:
        """Make `conflicts` pending again, so that they replace the text that the file was seen to have."""
        self.record_changes(
            SpanChange(edit.address, SpanValue(edit.file_text or ""), edit.value, edit.twin_address)
            for edit in conflicts
        )

    def discard_edits(self, edits: Iterable[GlossEdit]) -> None:
        """Forget `edits`, so that the file's own values stand."""
        with self._lock:
            for edit in edits:
                del self._edits[edit.address]
            self._journals.replace_records(self.path, list(map(asdict, self._edits.values())))

    def synchronize_edits(self) -> SpanLocator | None:
        """Merge the edits with the file, and save the pending ones. An error becomes `save_error`.

        Returns:
            The spans of the file before this save, if another program has changed it.
        """
        changed_spans = None
        try:
            status = get_status_if_readable(self.path)
            if status == self._status:
                check_writable(self.path)
            if status != self._status or self.list_edits(EditState.PENDING):
                document = Document.read_file(self.path)
                locator = SpanLocator(document)
                pending_edits = self._merge_edits(locator)
                digest = compute_document_digest(document)
                if self.digest and digest != self.digest:
                    changed_spans = locator
                    self.was_changed_elsewhere = True
                self.digest = digest
                self._status = status
                check_writable(self.path)
                if pending_edits:
                    self._save_edits(document, pending_edits, locator)
            self.save_error = ""
        except (ElanIslError, OSError) as error:
            logger.debug("%s was not saved", self.path, exc_info=True)
            self.save_error = _describe_error(self.path, error)
        return changed_spans

    def _merge_edits(self, locator: SpanLocator) -> list[GlossEdit]:
        old_edits = self.list_edits(*EditState)
        merged_edits = merge_edits(old_edits, locator)
        if merged_edits != old_edits:
            self._replace_edits(old_edits, merged_edits)
        return [edit for edit in merged_edits if edit.state is EditState.PENDING]

    def _save_edits(self, document: Document, edits: list[GlossEdit], locator: SpanLocator) -> None:
        # Another program's version is in no backup yet, so it starts a new series.
        backup_path = self.backup_path if self.digest == self._saved_digest else None
        self.backup_path, content = save_incrementally(apply_edits(document, edits, locator), backup_path)
        self.digest = self._saved_digest = hashlib.sha256(content).digest()
        save_number = 1 + max((edit.save_number for edit in self.list_edits(*EditState)), default=0)
        self._replace_edits(edits, [replace(edit, state=EditState.SAVED, save_number=save_number) for edit in edits])

    def _replace_edits(self, old_edits: list[GlossEdit], new_edits: list[GlossEdit]) -> None:
        """Replace `old_edits` by `new_edits`, except where the user has decided again meanwhile."""
        new_edits_by_address = {edit.address: edit for edit in new_edits}
        with self._lock:
            for edit in old_edits:
                if self._edits.get(edit.address) != edit:
                    continue
                if edit.address in new_edits_by_address:
                    self._edits[edit.address] = new_edits_by_address[edit.address]
                else:
                    del self._edits[edit.address]
            self._journals.replace_records(self.path, list(map(asdict, self._edits.values())))


def _parse_record(record: Record) -> GlossEdit | None:
    """Return the edit in the journal `record` of an earlier review, or None if it is malformed."""
    try:
        state = EditState(record["state"])
        return GlossEdit(
            address=SpanAddress(*record["address"]),
            value=SpanValue(*record["value"]),
            replaced_texts=tuple(record["replaced_texts"]),
            state=EditState.SAVED_EARLIER if state is EditState.SAVED else state,
            save_number=int(record["save_number"]),
            twin_address=SpanAddress(*twin) if (twin := record.get("twin_address")) else None,
        )
    except (KeyError, TypeError, ValueError):
        logger.debug("Ignoring a malformed journal record", exc_info=True)
        return None


def _describe_error(path: Path, error: ElanIslError | OSError) -> str:
    if isinstance(error, OSError):
        return f'"{path.name}" could not be saved: {error.strerror}.\n  Check its permissions and the free space.'
    message = str(error)
    if message == CONCURRENT_CHANGE_MESSAGE:
        return f'"{path.name}" is being changed by another program.\n  Wait until that has finished.'
    message = message.partition(" (annotate can write")[0]
    return message if message.startswith(('"', "the directory", "another")) else f'"{path.name}" {message}'
