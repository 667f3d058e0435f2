"""Finding a linked video that was moved, converted, or renamed to another case or Unicode form."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from elan_isl.corpus.paths import walk_directories
from elan_isl.corpus.settings import SETTINGS_FILE_NAME, matches_pattern_ignoring_case
from elan_isl.corpus.video_identity import (
    count_common_directories,
    has_conflicting_directory,
    has_unique_name,
    have_same_content,
    is_generic_directory,
    read_end_time_ms,
)
from elan_isl.eaf.copies import find_source_path
from elan_isl.eaf.document import read_header, read_media_links
from elan_isl.eaf.elements import Element
from elan_isl.eaf.media import (
    VIDEO_SUFFIXES,
    fold_file_name,
    get_link_file_name,
    list_candidate_paths,
    resolve_link,
    resolve_relative_link,
    split_link_url,
)
from elan_isl.errors import VideoError
from elan_isl.spans import format_time

logger = logging.getLogger(__name__)

CONVERTED_MARKER_PATTERN = re.compile(r"[ _-]*(\(converted\)|(?<=[ _-])converted)$")
END_TOLERANCE_MS = 500  # A conversion may drop the last frames, and the last span may end with the audio.
MAX_UNANNOTATED_END_MS = 2000
MAX_UNANNOTATED_END_FRACTION = 0.1

StemIndex = dict[str, list[Path]]
"""Files by their normalized stem, which a video shares with its converted copies."""


class AmbiguousVideoError(VideoError):
    """Several files match a link equally well."""


@dataclass(frozen=True)
class VideoQuery:
    """What is known about the video of one link."""

    link: Element
    eaf: Path
    source_path: Path | None
    """The source of `eaf`, if that is a copy. The search starts there."""
    media_directories: Sequence[Path]
    span_ends_ms: Sequence[int]
    """The end of each span of the tier in video time, in increasing order."""
    timeline_end_ms: int = 0
    """The end of the last annotation on any tier in video time, or 0 if there is none."""
    confirmed_pattern: str = ""
    """The "video" setting. A substitute whose name matches it may continue past `timeline_end_ms`."""


@dataclass
class VideoSearchResult:
    """The video of one link, or the reasons why similar files were rejected."""

    path: Path | None = None
    is_substitute: bool = False
    """Whether `path` has another name than the link."""
    rejections: dict[Path, str] = field(default_factory=dict)
    unconfirmed_path: Path | None = None
    """One of `rejections` that is merely longer than the annotations, so that a setting can confirm it."""


class VideoFinder:
    """Searches for linked videos, and caches the directory listings and durations for all files of a run.

    Args:
        eafs: The files of the run. A video that one of them links is not taken for another video of the same name.
        directories: The directories in which those files were found, which are also searched for videos.
    """

    def __init__(self, eafs: Sequence[Path] = (), directories: Sequence[Path] = ()) -> None:
        self._eafs = eafs
        self._directories = directories
        self._listings: dict[Path, list[Path]] = {}
        self._stem_indexes: dict[Path, StemIndex] = {}
        self._read_end_time_ms = cache(read_end_time_ms)

    def find_video(self, query: VideoQuery) -> VideoSearchResult:
        """Search for the video of `query`.

        ELAN's own search comes first. Then the same name is tried in ELAN's directories, below the media directories
        and elsewhere in the corpus, and last a substitute in any of those.

        Raises:
            AmbiguousVideoError: Several files match equally well.
        """
        link = query.link
        if path := resolve_link(link, query.eaf):
            return VideoSearchResult(_choose_among_corpus_copies(path, query))
        eaf = query.source_path or query.eaf
        name = get_link_file_name(link)
        elan_directories = dict.fromkeys(
            self._resolve_directory(path.parent) for path in list_candidate_paths(link, eaf)
        )
        elan_matches = [
            path
            for directory in filter(None, elan_directories)
            for path in self._list_directory(directory)
            if normalize_stem(path.name) == normalize_stem(name)
        ]
        result = VideoSearchResult(_get_only_file(_filter_by_name(elan_matches, name), name))
        if result.path:
            return result

        def select_video(candidates: Sequence[Path], is_substitute: bool) -> bool:
            reasons = {path: self.check_duration(path, query.span_ends_ms, is_substitute) for path in candidates}
            for path in candidates if is_substitute else ():
                if not reasons[path] and (excess_reason := self._check_excess_duration(path, query)):
                    reasons[path] = excess_reason
                    result.unconfirmed_path = path
            result.rejections.update((path, reason) for path, reason in reasons.items() if reason)
            result.path = _get_only_file([path for path, reason in reasons.items() if not reason], name)
            result.is_substitute = is_substitute
            return bool(result.path)

        substitutes = _filter_videos(elan_matches)
        for roots in (query.media_directories, self._list_corpus_directories(query)):
            matches = self._search_directories(roots, link, eaf, result.rejections)
            if select_video(_filter_by_parent_directories(_filter_by_name(matches, name), link), is_substitute=False):
                logger.info('%s: the video "%s" is not at its linked path, so %s is used', eaf, name, result.path)
                return result
            substitutes += _filter_by_parent_directories(_filter_videos(matches), link)
        confirmed_substitutes = [
            path for path in substitutes if matches_video_pattern(path.name, query.confirmed_pattern)
        ]
        select_video(confirmed_substitutes or substitutes, is_substitute=True)
        return result

    def check_duration(self, path: Path, span_ends_ms: Sequence[int], is_substitute: bool) -> str | None:
        """Return why the video at `path` is too short for the sorted `span_ends_ms`, or None if it is not.

        A substitute must contain all spans. For a file with the linked name, half suffice, and the rest are skipped.
        """
        end_ms = self._read_end_time_ms(path) if span_ends_ms else None
        if end_ms is None or span_ends_ms[-1 if is_substitute else len(span_ends_ms) // 2] <= end_ms + END_TOLERANCE_MS:
            return None
        return f"it ends at {format_time(round(end_ms))}, and the spans continue to {format_time(span_ends_ms[-1])}"

    def _check_excess_duration(self, path: Path, query: VideoQuery) -> str | None:
        """Return why the substitute at `path` is too long to be taken for the video of `query`, or None if it is not.

        Every longer video contains the spans, so only an end near that of the annotations is evidence. Motion is not:
        on real recordings, it often matches another recording's spans as well as its own.
        """
        has_marker = CONVERTED_MARKER_PATTERN.search(fold_file_name(path.stem))
        if has_marker or not query.timeline_end_ms or matches_video_pattern(path.name, query.confirmed_pattern):
            return None
        end_ms = self._read_end_time_ms(path) or 0
        if end_ms - query.timeline_end_ms <= max(MAX_UNANNOTATED_END_MS, MAX_UNANNOTATED_END_FRACTION * end_ms):
            return None
        return (
            f"it continues to {format_time(round(end_ms))}, and the annotations end at "
            f"{format_time(query.timeline_end_ms)}, so it may be another recording"
        )

    def _list_corpus_directories(self, query: VideoQuery) -> list[Path]:
        """Return the run's directories, and those such as "Videos" in or beside the directory of the EAF."""
        directory = (query.source_path or query.eaf).parent
        neighbours = [*self._list_directory(directory), *self._list_directory(directory / "..")]
        source_directories = [directory] if query.source_path else []
        generic_directories = [path for path in neighbours if is_generic_directory(path.name)]
        return [*self._directories, *source_directories, *generic_directories]

    def _search_directories(
        self, roots: Sequence[Path], link: Element, eaf: Path, rejections: dict[Path, str]
    ) -> list[Path]:
        """Return the files below `roots` with the stem of `link`. Add those of other recordings to `rejections`."""
        resolved_roots = [self._resolve_directory(root) or root for root in roots]
        stem = normalize_stem(get_link_file_name(link))
        matches = [(path, root) for root in resolved_roots for path in self._index_directory(root).get(stem, [])]
        if has_unique_name(link):
            return [path for path, _ in matches]
        accepted_paths = []
        for path, root in matches:
            if has_conflicting_directory(path, root, link, eaf):
                reason = f'the link is to "{"/".join(split_link_url(link)[-2:])}", in another directory'
            elif owner := self._find_other_owner(path, link, eaf):
                reason = f"it is the video of {owner}"
            else:
                accepted_paths.append(path)
                continue
            if _filter_videos([path]):
                rejections.setdefault(path, reason)
        return accepted_paths

    def _find_other_owner(self, path: Path, link: Element, eaf: Path) -> Path | None:
        """Return another EAF of the run whose link, to another directory than that of `link`, fits `path` better."""
        common_count = count_common_directories(path, link)
        for other_eaf, other_link in self._links_by_stem.get(normalize_stem(path.name), []):
            if other_eaf == eaf or split_link_url(other_link)[:-1] == split_link_url(link)[:-1]:
                continue
            linked_path = resolve_link(other_link, other_eaf)
            if linked_path and not linked_path.parent.samefile(path.parent):
                continue
            if count_common_directories(path, other_link) > common_count or (linked_path and not common_count):
                return other_eaf
        return None

    @cached_property
    def _links_by_stem(self) -> dict[str, list[tuple[Path, Element]]]:
        links_by_stem = defaultdict(list)
        for eaf in self._eafs:
            if find_source_path(eaf, read_header(eaf)):  # A copy's links were rewritten.
                continue
            for link in read_media_links(eaf):
                # A copy of the element does not keep its document in memory.
                links_by_stem[normalize_stem(get_link_file_name(link))].append((eaf, copy(link)))
        return links_by_stem

    def _resolve_directory(self, directory: Path) -> Path | None:
        """Return `directory` as it is named on disk, ignoring case and Unicode form, if the match is unique."""
        resolved = Path(directory.anchor)
        for part in directory.relative_to(resolved).parts:
            if os.path.isdir(resolved / part):
                resolved /= part
                continue
            matches = _filter_by_name(self._list_directory(resolved), part)
            if len(matches) != 1:
                return None
            resolved = matches[0]
        return resolved

    def _list_directory(self, directory: Path) -> list[Path]:
        if directory not in self._listings:
            try:
                self._listings[directory] = sorted(directory.iterdir())
            except OSError as error:
                logger.debug("Cannot list %s in the video search: %s", directory, error)
                self._listings[directory] = []
        return self._listings[directory]

    def _index_directory(self, directory: Path) -> StemIndex:
        if directory not in self._stem_indexes:
            stem_index: StemIndex = defaultdict(list)
            for parent, names in walk_directories(directory):
                for name in names:
                    stem_index[normalize_stem(name)].append(parent / name)
            self._stem_indexes[directory] = stem_index
        return self._stem_indexes[directory]


def normalize_stem(name: str) -> str:
    """Return the key that the file `name` shares with its converted copies."""
    folded_name = fold_file_name(name)
    return CONVERTED_MARKER_PATTERN.sub("", folded_name.rpartition(".")[0] or folded_name)


def matches_video_pattern(name: str, pattern: str) -> bool:
    """Return whether the file `name` matches `pattern`, which is a value of the "video" setting."""
    return matches_pattern_ignoring_case(fold_file_name(name), fold_file_name(pattern))


def _choose_among_corpus_copies(linked_path: Path, query: VideoQuery) -> Path:
    """Return `linked_path`, unless the EAF was copied with a video of its own that differs from it."""
    own_path = resolve_relative_link(query.link, query.eaf, linked_path)
    if not own_path or have_same_content(linked_path, own_path):
        return linked_path
    chosen_paths = [
        path
        for path in (linked_path, own_path)
        if any(path.resolve().is_relative_to(directory.resolve()) for directory in query.media_directories)
    ]
    if len(chosen_paths) == 1:
        return chosen_paths[0]
    raise AmbiguousVideoError(
        f'it is not clear which video is meant: it links "{linked_path}", but its own "{own_path}" differs.\n'
        "  Pass `media_dirs` with the directory of the right one, or link it again in ELAN."
    )


def _get_only_file(candidates: Iterable[Path], name: str) -> Path | None:
    files: dict[str, Path] = {}
    for path in filter(os.path.isfile, candidates):
        files.setdefault(os.path.realpath(path), path)
    if len(files) > 1:
        raise AmbiguousVideoError(
            f'several files could be the video "{name}": {", ".join(map(str, files.values()))}.\n'
            f'  Link the right one in ELAN, or set "video" in {SETTINGS_FILE_NAME}.'
        )
    return next(iter(files.values()), None)


def _filter_by_name(paths: Iterable[Path], name: str) -> list[Path]:
    return [path for path in paths if fold_file_name(path.name) == fold_file_name(name)]


def _filter_videos(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]


def _filter_by_parent_directories(paths: Sequence[Path], link: Element) -> list[Path]:
    """Keep the `paths` that share the most trailing directories with `link`: Cork/1.mp4, and not Dublin/1.mp4."""
    max_count = max((count_common_directories(path, link) for path in paths), default=0)
    return [path for path in paths if count_common_directories(path, link) == max_count]
