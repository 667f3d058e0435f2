"""The state of a review: its signs, the decisions about them, and the files that those are saved in."""

import threading
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from elan_isl.commands.review_file import ReviewFile, SpanChange
from elan_isl.commands.run_context import RunContext
from elan_isl.corpus.gloss_languages import select_label_vocabularies
from elan_isl.corpus.glosses import is_doubted_gloss, normalize_gloss
from elan_isl.eaf.elements import normalize_text
from elan_isl.errors import ElanIslError
from elan_isl.options import StrPath
from elan_isl.regions import Framing
from elan_isl.results import Failure, ReviewSummary
from elan_isl.storage.journal import JournalStore
from elan_isl.tasks.review.ranking import OptionRanker
from elan_isl.tasks.review.signs import ReviewSign, build_review_signs
from elan_isl.tiers.candidate_format import ELLIPSIS
from elan_isl.tiers.gloss_edits import EditState, SpanLocator, SpanValue
from elan_isl.tracking.extraction import find_framings
from elan_isl.tracking.signer_selection import SignerKey
from elan_isl.tracking.span_clips import get_video_id

MAX_GLOSS_LENGTH = 500
MAX_UNDO_COUNT = 1000
MAX_BLOCKING_FIT_EXAMPLE_COUNT = 2000
"""With more examples, the page opens before the calibration has been fitted."""


@dataclass(frozen=True)
class GlossChoice:
    """The user's gloss for one sign."""

    sign_index: int
    text: str
    shown_text: str
    """The text that the page showed for the sign, so that a newer one is never overwritten unseen."""
    hand_mask: Sequence[bool] | None = None
    """Which of the sign's spans take the gloss. By default, those of `ReviewSign.hand_mask`."""


@dataclass(frozen=True)
class _Change:
    sign: ReviewSign
    old_values: tuple[SpanValue, ...]
    new_values: tuple[SpanValue, ...]

    def list_span_changes(self) -> list[SpanChange]:
        """Return a change for each of the sign's spans whose value differs."""
        addresses = self.sign.addresses
        twin_addresses = addresses[::-1] if len(addresses) > 1 else [None]
        changes = map(SpanChange, addresses, self.old_values, self.new_values, twin_addresses)
        return [change for change in changes if change.old_value != change.new_value]


class ReviewSession:
    """Reads, tracks and embeds the EAFs `paths` in `context`. The other arguments are as for `annotate`.

    Attributes:
        lock: Guards the signs and the ranker. Methods acquire it themselves, and readers of attributes must hold it.
        queue: The signs that have needed a gloss at some time in this review, in order.
        current_path: The file on the page, which is watched for changes even if it has no edits.
    """

    def __init__(
        self,
        context: RunContext,
        paths: Sequence[Path],
        model: StrPath | None,
        tiers: Sequence[str],
        context_tiers: Sequence[str] | None,
        media_dirs: Sequence[StrPath],
        video: StrPath | None,
    ) -> None:
        self.lock = threading.RLock()
        self.core_count = context.hardware.core_count
        self.current_path: Path | None = None
        self._synchronization_lock = threading.Lock()
        self._history: deque[list[_Change]] = deque(maxlen=MAX_UNDO_COUNT)
        self._journals = JournalStore()
        self.files = {path: ReviewFile(path, self._journals) for path in paths}

        recordings = context.load_recordings(paths, tiers, media_dirs, video, context_tiers=context_tiers)
        gloss_model = context.load_model(model, recordings)
        self.graph = gloss_model.embedder.graph
        embedded = context.embed_spans(recordings, gloss_model)
        self.signs = build_review_signs(embedded, context.resources)
        if not self.signs:
            raise context.build_error(
                "there is no span to review.\n  Make spans in ELAN or with elan-isl segment, or check `tiers`.",
                embedded.skipped,
            )
        self.failures = list(context.failures)
        self.untimed_count = sum(bool(span.annotation.skip_reason) for span in embedded.spans)
        examples = embedded.examples.select_glossed()
        if len(gloss_model.examples):
            examples = gloss_model.examples.merge_updates(examples, embedded.doubted_signs)
        self.ranker = OptionRanker(self.signs, embedded.examples.embeddings, examples)
        self._label_vocabularies = select_label_vocabularies(recordings)
        self._initial_texts = [sign.texts for sign in self.signs]
        self.queue = [sign for sign in self.signs if sign.needs_gloss]
        self._signs_by_path: dict[Path, list[ReviewSign]] = defaultdict(list)
        for sign in self.signs:
            self._signs_by_path[sign.recording.path].append(sign)
        self._decided_signs: set[ReviewSign] = set()

        video_ids = {
            tier.video.path: get_video_id(tier.video.path, context.resources.cache) for tier in embedded.recordings
        }
        keys = {tier: SignerKey(video_ids[tier.video.path], tier.location) for tier in embedded.recordings}
        framings = find_framings(
            keys.values(), {key.video_id: tier.video.path for tier, key in keys.items()}, context.resources
        )
        self.framings = {tier: framing for tier, key in keys.items() if isinstance(framing := framings[key], Framing)}

        for recording in recordings:
            self.files[recording.path].digest = recording.digest
        for file in self.files.values():
            if file.list_edits(EditState.PENDING):
                self._synchronize_file(file)
                self._refresh_signs(file, None)
        if self.ranker.example_count <= MAX_BLOCKING_FIT_EXAMPLE_COUNT:
            self.update_parameters()

    def get_sign(self, index: int) -> ReviewSign:
        """Return the sign number `index`. Raise ElanIslError if there is none."""
        if not 0 <= index < len(self.signs):
            raise ElanIslError(f"There is no sign number {index}.\n  Reload the page.")
        return self.signs[index]

    def get_label(self, sign: ReviewSign, text: str) -> str:
        """Return the gloss that the model learns if `sign` has `text`, which is empty for a placeholder."""
        recording = sign.recording
        if is_doubted_gloss(text, recording.placeholders):
            return ""
        vocabulary = self._label_vocabularies.get(recording)
        gloss = vocabulary.translate_gloss(normalize_gloss(text)) if vocabulary else normalize_gloss(text)
        return recording.spellings.get(gloss, gloss)

    def decide_glosses(self, choices: Iterable[GlossChoice]) -> None:
        """Journal and learn `choices`, as one step to undo. If one is invalid, raise ElanIslError and take none."""
        with self.lock:
            changes = [self._build_change(choice) for choice in {one.sign_index: one for one in choices}.values()]
            applied_changes: list[_Change] = []
            try:
                self._apply_changes(
                    [change for change in changes if change.old_values != change.new_values], applied_changes
                )
            finally:
                if applied_changes:
                    self._history.append(applied_changes)

    def undo_decision(self) -> list[ReviewSign]:
        """Revert the last call of `decide_glosses`, and return its signs. Raise ElanIslError if that is impossible."""
        with self.lock:
            if not self._history:
                raise ElanIslError("There is nothing to undo.")
            changes = [
                _Change(change.sign, change.new_values, change.old_values)
                for change in self._history[-1]
                if change.sign.texts == _get_texts(change.new_values) and not change.sign.is_missing
            ]
            self._apply_changes(changes, [])
            self._history.pop()
            if not changes:
                raise ElanIslError("That gloss was changed in ELAN afterwards, so it was not undone.")
            return [change.sign for change in changes]

    def get_last_decision(self) -> list[ReviewSign]:
        """Return the signs that `undo_decision` would revert."""
        return [change.sign for change in self._history[-1]] if self._history else []

    def resolve_conflicts(self, path: Path, keeps_review: bool) -> None:
        """Settle the conflicts in `path`, for the review's glosses if `keeps_review`, or else for the file's."""
        file = self.files[path]
        with self._synchronization_lock, self.lock:
            conflicts = file.list_edits(EditState.CONFLICT)
            if keeps_review:
                file.override_conflicts([edit for edit in conflicts if edit.file_text is not None])
            self._refresh_signs(file, None)
            if not keeps_review:
                file.discard_edits(conflicts)
        self._synchronize_file(file)

    def synchronize_files(self) -> None:
        """Save the pending decisions, and take in what other programs have changed."""
        for file in self.files.values():
            if file.path == self.current_path or file.list_edits(*EditState):
                self._synchronize_file(file)

    def update_parameters(self) -> None:
        """Refit the ranker if its examples have grown enough. Decisions can be made meanwhile."""
        with self.lock:
            fit = self.ranker.start_fitting()
        if fit:
            self.ranker.parameters = fit.fit_parameters()

    def close(self) -> ReviewSummary:
        """Save what can be saved, and leave the rest in the journals for the next review."""
        self.synchronize_files()
        self._journals.close()
        failures = list(self.failures)
        for file in self.files.values():
            pending_count = len(file.list_edits(EditState.PENDING))
            conflict_count = len(file.list_edits(EditState.CONFLICT))
            if pending_count:
                hint = f"Then run elan-isl review again, which saves the decisions that are waiting ({pending_count})."
                failures.append(Failure(file.path, f"{file.save_error}\n  {hint}"))
            elif conflict_count:
                message = (
                    f"differs from this review's decisions in {conflict_count} of its spans. Both versions are kept.\n"
                    "  Run elan-isl review again, and choose between them."
                )
                failures.append(Failure(file.path, message))
        return ReviewSummary(
            decision_count=sum(sign.texts != self._initial_texts[sign.index] for sign in self._decided_signs),
            unglossed_count=sum(sign.needs_gloss for sign in self.signs),
            backups={file.path: file.backup_path for file in self.files.values() if file.backup_path},
            failures=tuple(failures),
        )

    def _build_change(self, choice: GlossChoice) -> _Change:
        sign = self.get_sign(choice.sign_index)
        if sign.is_missing:
            raise ElanIslError("This span was moved or deleted in ELAN.\n  Skip it. The next review shows it as it is.")
        if sign.text != choice.shown_text:
            raise ElanIslError(
                f'This sign was changed elsewhere to "{sign.text}".\n  Enter your gloss again to replace that.'
            )
        hand_mask = sign.hand_mask if choice.hand_mask is None else choice.hand_mask
        if len(hand_mask) != len(sign.spans) or not any(hand_mask):
            raise ElanIslError(f"`hand_mask` must select some of {len(sign.spans)} spans.\n  Reload the page.")
        text = _check_gloss(choice.text)
        file = self.files[sign.recording.path]
        old_values = tuple(
            file.read_value(address) if old_text else SpanValue()
            for address, old_text in zip(sign.addresses, sign.texts, strict=True)
        )
        new_values = []
        for span, is_selected in zip(sign.spans, hand_mask, strict=True):
            vocabulary = span.recording.vocabulary
            if is_selected and vocabulary and not span.recording.gloss_filter.allows_gloss(text):
                raise ElanIslError(
                    f'"{text}" is not in the vocabulary "{vocabulary.name}".\n'
                    "  Choose an entry, or skip this sign and add the entry in ELAN."
                )
            value = SpanValue(*vocabulary.resolve_entry(text)) if vocabulary else SpanValue(text)
            new_values.append(value if is_selected else SpanValue())
        return _Change(sign, old_values, tuple(new_values))

    def _apply_changes(self, changes: Sequence[_Change], applied_changes: list[_Change]) -> None:
        """Journal and learn `changes` file by file, and append those that succeed to `applied_changes`."""
        changes_by_path = defaultdict(list)
        for change in changes:
            changes_by_path[change.sign.recording.path].append(change)
        for path, file_changes in changes_by_path.items():
            self.files[path].record_changes(
                span_change for change in file_changes for span_change in change.list_span_changes()
            )
            for change in file_changes:
                self._set_texts(change.sign, _get_texts(change.new_values))
                self._decided_signs.add(change.sign)
            applied_changes += file_changes

    def _set_texts(self, sign: ReviewSign, texts: tuple[str, ...], is_guess: bool = False) -> None:
        self.ranker.remove_sign(sign)
        sign.texts = texts
        sign.gloss = "" if is_guess else self.get_label(sign, sign.text)
        self.ranker.add_sign(sign)
        if sign.needs_gloss and sign not in self.queue:
            self.queue = sorted([*self.queue, sign], key=lambda one: one.index)

    def _synchronize_file(self, file: ReviewFile) -> None:
        with self._synchronization_lock:
            if changed_spans := file.synchronize_edits():
                with self.lock:
                    self._refresh_signs(file, changed_spans)

    def _refresh_signs(self, file: ReviewFile, locator: SpanLocator | None) -> None:
        """Give the signs of `file` the texts of its edits, or else those of `locator` if there is one."""
        edit_texts = {edit.address: edit.file_text for edit in file.list_edits(EditState.CONFLICT)}
        edit_texts |= {edit.address: edit.value.text for edit in file.list_edits(EditState.PENDING, EditState.SAVED)}
        for sign in self._signs_by_path[file.path]:
            texts = list(sign.texts)
            is_guess = False
            spans = [locator.find_span(address) if locator else None for address in sign.addresses]
            for index, (address, span) in enumerate(zip(sign.addresses, spans, strict=True)):
                if address in edit_texts:
                    texts[index] = normalize_text(edit_texts[address] or "")
                elif span:
                    texts[index] = normalize_text(span.value)
                    is_guess |= span.is_guess
            if locator:
                sign.is_missing = None in spans
            if tuple(texts) != sign.texts:
                self._set_texts(sign, tuple(texts), is_guess)


def _get_texts(values: Iterable[SpanValue]) -> tuple[str, ...]:
    return tuple(normalize_text(value.text) for value in values)


def _check_gloss(text: str) -> str:
    """Return `text` normalized. Raise ElanIslError if it cannot be saved as a gloss."""
    if len(text) > MAX_GLOSS_LENGTH:
        raise ElanIslError(f"The gloss is over the limit of {MAX_GLOSS_LENGTH} characters.\n  Shorten it.")
    gloss = normalize_gloss(text)
    if not gloss:
        raise ElanIslError("The gloss is empty.\n  Type one, or take a candidate.")
    if any(unicodedata.category(char) in ("Cc", "Cs") or char in "\ufffe\uffff" for char in gloss):
        raise ElanIslError("The gloss has a control character, which an EAF cannot hold.\n  Type it again.")
    if gloss.endswith(ELLIPSIS):
        raise ElanIslError("The gloss ends in an ellipsis.\n  Replace it with the rest of the gloss.")
    return gloss
