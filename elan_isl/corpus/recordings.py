"""Reading the EAF files of one run into recordings."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from elan_isl.corpus.corpus_file import CorpusFile, Recording
from elan_isl.corpus.paths import InputPaths, read_document
from elan_isl.corpus.settings import SETTINGS_HINT, matches_pattern
from elan_isl.corpus.settings_coverage import check_tiers_exist, report_unmatched_settings
from elan_isl.corpus.settings_file import read_settings
from elan_isl.corpus.settings_lookup import SettingsLocator
from elan_isl.corpus.video_lookup import VideoFinder
from elan_isl.eaf.document import Document
from elan_isl.eaf.editing import serialize_xml
from elan_isl.eaf.elements import Element, get_tier_name
from elan_isl.errors import EafError, ElanIslError, VideoError
from elan_isl.options import StrPath
from elan_isl.results import Failure
from elan_isl.tiers.span_proposals import SpanWriter

logger = logging.getLogger(__name__)


class Corpus:
    """Opens the files of one run, which share their parsed settings and the directory listings of the video search."""

    def __init__(
        self,
        paths: Sequence[Path],
        tiers: Sequence[str] | str,
        media_dirs: Iterable[StrPath] = (),
        new_tier_names: Sequence[str] = (),
    ) -> None:
        """Read the settings for `paths`, and store the names of the `tiers` and the `media_dirs` to search.

        `new_tier_names` are the tiers that the run may create, which a rule may therefore name.

        Raises:
            VideoError: One of `media_dirs` is not a directory.
            SettingsError: A settings file is invalid, or names a tier or participant that its corpus lacks.
        """
        self.media_directories = (
            [Path(media_dirs)] if isinstance(media_dirs, str | Path) else list(map(Path, media_dirs))
        )
        for directory in self.media_directories:
            if not os.path.isdir(directory):
                raise VideoError(
                    f"{directory}: is not a directory.\n"
                    "  Pass `media_dirs` with the directory that contains the videos."
                )
        locator = SettingsLocator()
        self._locations = {path: locator.locate_settings(path) for path in paths}
        settings_paths = dict.fromkeys(location.settings_path for location in self._locations.values())
        self._settings_by_path = {path: read_settings(path) for path in settings_paths}
        for settings in self._settings_by_path.values():
            check_tiers_exist(settings, new_tier_names)
        self._finder = VideoFinder(paths, paths.directories if isinstance(paths, InputPaths) else ())
        self._tier_names = [tiers] if isinstance(tiers, str) else tiers
        # Tier names may differ between files, but a name that no file has is probably a typing error.
        self._optional_tier_names = (
            _find_existing_tier_names(paths, self._tier_names) if len(self._tier_names) > 1 else set()
        )

    @property
    def has_tier_names(self) -> bool:
        """Whether the caller named the tiers to read."""
        return bool(self._tier_names)

    def report_unmatched_settings(self) -> None:
        """Log a notice for each setting that matches nothing but is not an error. This may read the whole corpus."""
        for settings in self._settings_by_path.values():
            report_unmatched_settings(settings)

    def open_file(self, path: Path) -> CorpusFile:
        """Read the EAF at `path`, which must be one of this corpus's paths."""
        return self.apply_settings(read_document(path))

    def open_revision(self, writer: SpanWriter) -> tuple[CorpusFile, list[Element]]:
        """Return the file as `writer` would save it, and the writer's tiers in it, so that rules match new tiers."""
        file = self.apply_settings(Document(writer.document.path, serialize_xml(writer.root)))
        names = set(map(get_tier_name, writer.tiers))
        return file, [tier for tier in file.document.tiers if get_tier_name(tier) in names]

    def select_tiers(self, file: CorpusFile) -> list[Element]:
        """Return the tiers of `file` that this run reads."""
        tiers = file.select_tiers(self._tier_names, self._optional_tier_names)
        logger.debug("%s: selected the tiers %s", file.document.path, list(map(get_tier_name, tiers)))
        return tiers

    def apply_settings(self, document: Document) -> CorpusFile:
        """Return `document`, whose path must be one of this corpus's paths, with its settings."""
        settings_path, rule_path = self._locations[document.path]
        return CorpusFile(
            document, self._settings_by_path[settings_path], self._finder, self.media_directories, rule_path
        )


def read_recordings(
    paths: Sequence[Path],
    tiers: Sequence[str] | str,
    video: StrPath | None = None,
    media_dirs: Iterable[StrPath] = (),
    context_tiers: Sequence[str] | None = (),
) -> tuple[list[Recording], list[Failure]]:
    """Read one recording for each selected tier of each EAF.

    Args:
        paths: The EAF files.
        tiers: The names of the tiers to read. If empty, the settings or automatic detection select them.
        video: A video to use instead of the linked one. It requires a single path.
        media_dirs: Directories to search recursively for videos that are not at their linked path.
        context_tiers: The patterns of the context tiers' names. If None, the settings or detection select them.

    Returns:
        The recordings, and one failure for each file that could not be read.

    Raises:
        SettingsError: A settings file is invalid. That affects every file, so it is not returned as a failure.
        VideoError: `video` or `media_dirs` is invalid.
        EafError: One of `context_tiers` matches no tier of any file.
    """
    if video and len(paths) > 1:
        raise VideoError(
            f"`video` names the video of one file, but {len(paths)} files were given.\n  Run them one at a time."
        )
    corpus = Corpus(paths, tiers, media_dirs)
    corpus.report_unmatched_settings()
    context_tiers = resolve_context_tiers(paths, context_tiers)
    override_path = Path(video) if video else None
    recordings = []
    failures = []
    for path in paths:
        try:
            file = corpus.open_file(path)
            file_recordings = [
                file.build_recording(tier, file.select_video(tier, override_path), context_tiers)
                for tier in corpus.select_tiers(file)
            ]
            check_signers_distinguishable(file_recordings)
            recordings += file_recordings
        except ElanIslError as error:
            failures.append(Failure(path, str(error)))
    return recordings, failures


def check_signers_distinguishable(recordings: Sequence[Recording]) -> None:
    """Raise VideoError if two participants of `recordings` share a video and do not have different sides or regions."""
    for first, second in combinations((recording for recording in recordings if recording.participant), 2):
        locations = {first.location, second.location} - {None}
        are_distinguishable = first.video.path != second.video.path or len(locations) == 2
        if not are_distinguishable and first.participant.casefold() != second.participant.casefold():
            raise VideoError(
                f'tiers "{first.tier}" and "{second.tier}" have different participants, but one video.\n'
                f'  Set "side" to left for one and right for the other, or a "region" for each, {SETTINGS_HINT}.'
            )


def resolve_context_tiers(paths: Sequence[Path], patterns: Sequence[str] | None) -> Sequence[str] | None:
    """Return `patterns`, with a single string as a list. Raise EafError if one matches no tier of the EAFs `paths`."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    for pattern in patterns or ():
        if not any(matches_pattern(name, pattern) for name in _iterate_tier_names(paths)):
            raise EafError(f'no file has a tier named "{pattern}".\n  Correct `context_tiers`.')
    return patterns


def _iterate_tier_names(paths: Sequence[Path]) -> Iterator[str]:
    for path in paths:
        with suppress(ElanIslError):  # The error is reported later, by `Corpus.open_file`.
            yield from map(get_tier_name, Document.read_file(path).tiers)


def _find_existing_tier_names(paths: Sequence[Path], names: Sequence[str]) -> set[str]:
    existing_names: set[str] = set()
    for path in paths:
        with suppress(ElanIslError):  # The error is reported later, by `Corpus.open_file`.
            document = Document.read_file(path)
            existing_names.update(name for name in names if document.find_tier(name) is not None)
        if existing_names == set(names):
            break
    return existing_names
