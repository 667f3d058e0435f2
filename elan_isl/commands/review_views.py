"""What the review page shows, as values that can be serialized to JSON."""

import logging
import threading
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from elan_isl.commands.review_file import ReviewFile
from elan_isl.commands.review_session import ReviewSession
from elan_isl.eaf.document import Document
from elan_isl.errors import ElanIslError, Skip, VideoError
from elan_isl.reports.frame_sheets import FrameSheet, render_frame_sheet
from elan_isl.results import Suspect, condense_failures
from elan_isl.spans import TimeInterval, compute_overlap_ms, format_time
from elan_isl.tasks.review.grids import find_groups, find_likely_tokens, find_suspects
from elan_isl.tasks.review.options import SignOptions
from elan_isl.tasks.review.signs import ReviewSign, get_signer_key
from elan_isl.tiers.choices import find_unaccepted_texts
from elan_isl.tiers.gloss_edits import EditState, GlossEdit, SpanAddress

logger = logging.getLogger(__name__)

Json = dict[str, Any]

NEIGHBOR_COUNT = 3
PREFETCH_COUNT = 2
MAX_TRANSLATION_GAP_MS = 3000
CONTEXT_MARGIN_MS = 1500
MIN_CLIP_MS = 120
SIGN_HEIGHT_PX = 400
TILE_HEIGHT_PX = 220
CACHED_SHEET_COUNT = 64
CACHED_FILE_COUNT = 8


class ReviewViews:
    """Reads `session` for the page. Each method may be called on any thread."""

    def __init__(self, session: ReviewSession) -> None:
        self._session = session
        self._analysis_lock = threading.Lock()
        self._suspects: list[tuple[ReviewSign, str, Suspect]] | None = None
        self._groups: dict[str, list[ReviewSign]] | None = None
        self._ranking: tuple[int, SignOptions] | None = None
        """The index and the options of the sign that was shown last, which each typed letter narrows."""
        self._render_sheet = lru_cache(CACHED_SHEET_COUNT)(render_frame_sheet)
        self._read_unaccepted_texts = lru_cache(CACHED_FILE_COUNT)(_read_unaccepted_texts)

    def describe_status(self) -> Json:
        """Return the progress, the state of saving, and the notices about files."""
        session = self._session
        with session.lock:
            files = session.files.values()
            last_signs = session.get_last_decision()
            return {
                "total": len(session.queue),
                "open": sum(sign.needs_gloss for sign in session.queue),
                "unsaved": sum(len(file.list_edits(EditState.PENDING)) for file in files),
                "last": {"text": last_signs[0].text, "count": len(last_signs)} if last_signs else None,
                "notices": [
                    notice for index, file in enumerate(files) for notice in self._iterate_notices(index, file)
                ],
            }

    def list_warnings(self) -> list[str]:
        """Return a message for each part of the corpus that the review leaves out."""
        warnings = [f"{failure.path.name}: {failure.message}" for failure in condense_failures(self._session.failures)]
        if self._session.untimed_count:
            warnings.append(
                f"Spans with no valid times or id are left out ({self._session.untimed_count}).\n"
                "  Run elan-isl check to list them."
            )
        return warnings

    def describe_next_sign(self, index: int) -> Json | None:
        """Describe the first sign after number `index` that needs a gloss, or return None if there is none."""
        with self._session.lock:
            sign = next(self._iterate_unglossed_signs(index), None)
            return self.describe_sign(sign.index) if sign else None

    def describe_previous_sign(self, index: int) -> Json | None:
        """Describe the sign of the queue before number `index`, or the nearest one. Return None if it is empty."""
        with self._session.lock:
            queue = self._session.queue
            position = bisect_left(queue, index, key=lambda sign: sign.index)
            return self.describe_sign(queue[max(0, position - 1)].index) if queue else None

    def describe_sign(self, index: int) -> Json:
        """Describe the sign number `index`, with its context and its ranked options."""
        session = self._session
        with session.lock:
            sign = session.get_sign(index)
            session.current_path = sign.recording.path
            self._ranking = None
            outcome = sign.spans[0].outcome
            vocabulary = sign.recording.vocabulary
            unglossed_signs = self._iterate_unglossed_signs(index)
            return self._describe_tile(sign) | {
                "tiers": [span.recording.tier for span in sign.spans],
                "handMask": sign.hand_mask,
                "skipReason": outcome.value if isinstance(outcome, Skip) else None,
                "vocabulary": vocabulary.name if vocabulary and vocabulary.texts is not None else None,
                "unacceptedText": self._find_unaccepted_text(sign),
                "translations": _list_translations(sign),
                "before": self._list_neighbors(sign, range(max(0, index - NEIGHBOR_COUNT), index)),
                "after": self._list_neighbors(sign, range(index + 1, index + 1 + NEIGHBOR_COUNT)),
                "upcoming": [other.index for _, other in zip(range(PREFETCH_COUNT), unglossed_signs, strict=False)],
                "options": self.describe_options(index, ""),
            }

    def describe_options(self, index: int, text: str) -> Json:
        """Return the options of the sign number `index` once `text` is typed, and whether digits take them."""
        with self._session.lock:
            if not self._ranking or self._ranking[0] != index:
                self._ranking = index, self._session.ranker.rank_options(self._session.get_sign(index))
            options = self._ranking[1]
            return {
                "items": [option._asdict() for option in options.select_options(text)],
                "areDigitsKeys": options.are_digits_keys(text),
            }

    def list_glosses(self) -> list[Json]:
        """Return the glosses that have an example in the corpus, the commonest first."""
        with self._session.lock:
            counts = Counter(sign.gloss for sign in self._session.signs if sign.gloss and sign.row is not None)
        return [{"name": gloss, "count": count} for gloss, count in counts.most_common()]

    def describe_gloss(self, gloss: str) -> Json:
        """Return the likeliest unglossed tokens of `gloss`, and an example of it."""
        session = self._session
        with session.lock:
            tokens = find_likely_tokens(session.ranker, self._list_tracked_unglossed_signs(), gloss)
            examples = session.ranker.signs_by_text.get(gloss, ())
            return {
                "example": examples[0].index if examples else None,
                "tiles": [self._describe_tile(sign) | {"probability": probability} for sign, probability in tokens],
            }

    def describe_suspects(self) -> Json:
        """Return the suspects that still have the doubted gloss. They are found once, on the first call."""
        session = self._session
        with self._analysis_lock:
            if self._suspects is None:
                with session.lock:
                    signs = [sign for sign in session.signs if sign.gloss and sign.row is not None]
                    glosses = {sign: sign.gloss for sign in signs}
                    spans = session.ranker.build_examples(signs)
                    examples = session.ranker.collect_examples()
                suspects = find_suspects(signs, spans, examples, session.core_count)
                self._suspects = [(sign, glosses[sign], suspect) for sign, suspect in suspects]
        with session.lock:
            tiles = [
                self._describe_tile(sign) | {"likelier": suspect.likelier}
                for sign, gloss, suspect in self._suspects
                if sign.gloss == gloss and not sign.is_missing
            ]
        return {"example": None, "tiles": tiles}

    def list_groups(self) -> list[Json]:
        """Return the groups of similar signs that have an unglossed member. They are found once, on the first call."""
        counts = {name: sum(sign.needs_gloss for sign in signs) for name, signs in self._get_groups().items()}
        return [{"name": name, "count": count} for name, count in counts.items() if count]

    def describe_group(self, name: str) -> Json:
        """Return the unglossed members of the group `name`."""
        signs = self._get_groups().get(name, ())
        return {"example": None, "tiles": [self._describe_tile(sign) for sign in signs if sign.needs_gloss]}

    def render_clip(
        self, index: int, is_large: bool, has_margin: bool
    ) -> tuple[FrameSheet, TimeInterval, TimeInterval]:
        """Return the frames of the sign number `index`, their interval, and the sign's interval, in video time."""
        sign = self._session.get_sign(index)
        token = sign.spans[0].sign
        span = TimeInterval(token.start_ms, token.end_ms)
        margin_ms = CONTEXT_MARGIN_MS if has_margin else max(0, MIN_CLIP_MS - span.duration_ms) // 2
        interval = TimeInterval(max(0, span.start_ms - margin_ms), span.end_ms + margin_ms)
        framing = self._session.framings.get(sign.recording)
        height_px = SIGN_HEIGHT_PX if is_large else TILE_HEIGHT_PX
        return self._render_sheet(sign.recording.video.path, interval, framing, height_px), interval, span

    def find_example_index(self, index: int, text: str) -> int:
        """Return the example of the gloss `text` to compare with sign number `index`. Raise VideoError for none."""
        with self._session.lock:
            sign = self._session.get_sign(index)
            example = self._session.ranker.find_example(sign, self._session.get_label(sign, text))
        if not example:
            raise VideoError("No example in these files")
        return example.index

    def _find_unaccepted_text(self, sign: ReviewSign) -> str | None:
        if not sign.needs_gloss:
            return None
        texts = self._read_unaccepted_texts(sign.recording.path)
        return next((texts[address] for address in sign.addresses if address in texts), None)

    def _get_groups(self) -> dict[str, list[ReviewSign]]:
        with self._analysis_lock:
            if self._groups is None:
                with self._session.lock:
                    signs = self._list_tracked_unglossed_signs()
                session = self._session
                self._groups = find_groups(signs, session.ranker.get_vectors(signs), session.graph) if signs else {}
            return self._groups

    def _list_tracked_unglossed_signs(self) -> list[ReviewSign]:
        return [sign for sign in self._session.queue if sign.needs_gloss and sign.row is not None]

    def _iterate_unglossed_signs(self, index: int) -> Iterator[ReviewSign]:
        queue = self._session.queue
        return (sign for sign in queue[bisect_right(queue, index, key=lambda sign: sign.index) :] if sign.needs_gloss)

    def _list_neighbors(self, sign: ReviewSign, indices: range) -> list[str]:
        neighbors = self._session.signs[indices.start : indices.stop]
        return [other.text for other in neighbors if get_signer_key(other.recording) == get_signer_key(sign.recording)]

    def _describe_tile(self, sign: ReviewSign) -> Json:
        return {
            "index": sign.index,
            "file": sign.recording.path.name,
            "tier": sign.recording.tier,
            "time": format_time(sign.annotation.start_ms),
            "text": sign.text,
        }

    def _iterate_notices(self, file_index: int, file: ReviewFile) -> Iterator[Json]:
        name = file.path.name
        pending_count = len(file.list_edits(EditState.PENDING))
        if file.save_error and (pending_count or file.path == self._session.current_path):
            message = f"{file.save_error}\n  You can go on: your decisions are kept, and are saved as soon as possible."
            yield {"kind": "blocked", "file": file_index, "message": message}
        if conflicts := file.list_edits(EditState.CONFLICT):
            yield {
                "kind": "conflict",
                "file": file_index,
                "message": f'"{name}" was changed in ELAN, and differs from your decisions here.\n'
                "  Both versions are kept until you choose.",
                "lines": list(map(_describe_conflict, conflicts)),
                "canOverride": any(edit.file_text is not None for edit in conflicts),
            }
        elif file.was_changed_elsewhere:
            message = (
                f'"{name}" was changed in ELAN or another program. Its changes and your decisions are both kept.\n'
                "  Close it in ELAN before you finish here. New and retimed spans appear in the next review."
            )
            yield {"kind": "changed", "file": file_index, "message": message}


def _read_unaccepted_texts(path: Path) -> dict[SpanAddress, str]:
    try:
        texts = find_unaccepted_texts(Document.read_file(path))
    except (ElanIslError, OSError):  # An unreadable file gets a notice, and its signs can still be glossed.
        logger.debug("The choices in %s were not read", path, exc_info=True)
        return {}
    return {SpanAddress(tier_name, span.id, *span.times): text for tier_name, span, text in texts}


def _describe_conflict(edit: GlossEdit) -> str:
    own_text = f'"{edit.value.text}"' if edit.value.text else "empty"
    start = f"{format_time(edit.address.start_ms)}, {edit.address.tier}: {own_text} here, but"
    if edit.file_text is None:
        return f"{start} the span was moved or deleted. Type the gloss in ELAN if it still applies."
    return f'{start} "{edit.file_text}" in the file.' if edit.file_text else f"{start} empty in the file."


def _list_translations(sign: ReviewSign) -> list[str]:
    """Return the context annotations that overlap `sign`, or else those that are near it."""
    span = sign.annotation
    for margin_ms in (1, MAX_TRANSLATION_GAP_MS):
        interval = TimeInterval(span.start_ms - margin_ms, span.end_ms + margin_ms)
        annotations = [
            annotation
            for annotation in sign.recording.context_annotations
            if compute_overlap_ms(annotation, interval) > 1 and annotation.value.strip()
        ]
        if annotations:
            return [annotation.value for annotation in annotations]
    return []
