"""The tiers that represent the signers of a file, even if it has no spans yet or is a video with no EAF."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from elan_isl.corpus.bare_videos import create_blank_document, get_eaf_paths, is_video
from elan_isl.corpus.corpus_file import CorpusFile, Recording
from elan_isl.corpus.paths import InputPaths
from elan_isl.corpus.recordings import Corpus, check_signers_distinguishable
from elan_isl.corpus.settings import matches_pattern
from elan_isl.eaf.elements import Element, get_tier_name
from elan_isl.errors import ElanIslError
from elan_isl.options import SIGNS_TIER, StrPath
from elan_isl.tiers.gloss_tiers import NoSpansError, exclude_child_tiers, find_empty_gloss_tiers, find_user_tiers
from elan_isl.tiers.span_proposals import SpanWriter

logger = logging.getLogger(__name__)


class SignerCorpus(Corpus):
    """A corpus of the EAFs and videos `paths`. `tiers` and `media_dirs` are as for `Corpus`."""

    def __init__(self, paths: InputPaths, tiers: Sequence[str] | str, media_dirs: Sequence[StrPath]) -> None:
        self._new_tier_names = [tiers] if isinstance(tiers, str) else list(tiers) or [SIGNS_TIER]
        super().__init__(get_eaf_paths(paths), tiers, media_dirs, self._new_tier_names)

    def open_signer_tiers(self, path: Path) -> tuple[CorpusFile, list[Element]]:
        """Return the file at `path` and its gloss tiers, which may be empty. If it has none, one is added in memory."""
        if is_video(path):
            return self.open_revision(SpanWriter(create_blank_document(path), self._new_tier_names))
        file = self.open_file(path)
        try:
            return file, self.select_tiers(file)
        except NoSpansError:
            if empty_tiers := _find_empty_tiers(file):
                return file, empty_tiers
        return self.open_revision(SpanWriter(file.document, self._new_tier_names))

    def read_signers(self, path: Path, context_tiers: Sequence[str] | None = ()) -> list[Recording]:
        """Return a recording, with `context_tiers`, for each tier that `open_signer_tiers` returns for `path`.

        Unless tiers were named, the empty gloss tiers of the file's other participants are included.
        """
        file, tiers = self.open_signer_tiers(path)
        recordings = build_signer_recordings(file, tiers, context_tiers)
        try:
            if not self.has_tier_names and (other_tiers := _find_other_signer_tiers(file, tiers)):
                recordings = build_signer_recordings(file, [*tiers, *other_tiers], context_tiers)
        except ElanIslError as error:
            logger.warning("%s: a signer with no spans was left out: %s", path, error)
        return [replace(recording, path=path) for recording in recordings]


def build_signer_recordings(
    file: CorpusFile, tiers: Sequence[Element], context_tiers: Sequence[str] | None
) -> list[Recording]:
    """Return a recording, with `context_tiers`, for each of `tiers` in `file`."""
    recordings = [file.build_recording(tier, file.select_video(tier), context_tiers) for tier in tiers]
    check_signers_distinguishable(recordings)
    return recordings


def _find_other_signer_tiers(file: CorpusFile, tiers: Sequence[Element]) -> list[Element]:
    """Return the empty gloss tiers of `file` that name a participant other than those of `tiers`."""
    known_names = {file.participants[tier].casefold() for tier in tiers}
    if "" in known_names or {name.casefold() for name in file.participants.values()} <= {"", *known_names}:
        return []
    return [tier for tier in _find_empty_tiers(file) if file.participants[tier].casefold() not in {"", *known_names}]


def _find_empty_tiers(file: CorpusFile) -> list[Element]:
    """Return the gloss tiers of `file` for signers who have no spans, as in a file made from a template."""
    if not file.settings.tiers:
        return find_empty_gloss_tiers(file.document)
    return exclude_child_tiers(
        [
            tier
            for tier in find_user_tiers(file.document)
            if any(map(partial(matches_pattern, get_tier_name(tier)), file.settings.tiers))
        ]
    )
