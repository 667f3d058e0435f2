"""Evidence on whether a video that is not at its linked path belongs to the recording that links it."""

import logging
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath

from elan_isl.eaf.elements import Element
from elan_isl.eaf.media import fold_file_name, get_link_file_name, split_link_url
from elan_isl.eaf.urls import normalize_slashes, strip_file_scheme
from elan_isl.errors import VideoError

logger = logging.getLogger(__name__)

GENERIC_DIRECTORY_PATTERN = re.compile(
    r"(([vw][ií]d[eé]o|media|movie|film|clip|recording|footage|original|converted|compressed|raw|data|file|download"
    r"|mp4|mpe?g|mov|avi|h264|hd|sd|\d{3,4}p|eaf|elan|annotation)[se]?[ _-]*)+"
)
"""Matches the folded name of a directory that says what kind of file it holds, and not whose recording."""
YEAR_PATTERN = re.compile(r"(19|20)\d\d")
MIN_UNIQUE_NAME_DIGITS = 7
"""A name with this many digits has a date or a corpus id. A camera's counter has fewer, and repeats."""
SAMPLE_SIZE_BYTES = 1 << 16
SAMPLE_COUNT = 8


def is_generic_directory(name: str) -> bool:
    """Return whether the directory `name` is one such as "Videos", which does not identify a recording."""
    return bool(GENERIC_DIRECTORY_PATTERN.fullmatch(fold_file_name(name)))


def has_unique_name(link: Element) -> bool:
    """Return whether the file name in `link` is unlikely to occur in another directory."""
    return sum(map(str.isdigit, Path(get_link_file_name(link)).stem)) >= MIN_UNIQUE_NAME_DIGITS


def count_common_directories(path: Path, link: Element) -> int:
    """Return the number of trailing directories that `path` and `link` share, ignoring generic ones."""
    names = _fold_specific_names(path.absolute().parent.parts)
    pairs = zip(reversed(names), reversed(_list_link_directories(link)), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def has_conflicting_directory(path: Path, search_root: Path, link: Element, eaf: Path) -> bool:
    """Return whether `path`, below `search_root`, is in a directory such as Cork where `link` in `eaf` has Dublin."""
    link_names = _list_link_directories(link)
    names = _fold_specific_names(path.parent.relative_to(search_root).parts)
    if not names or not link_names or names[-1] in link_names or _was_directory_renamed(link, eaf):
        return False
    if link_names[-1] in _fold_specific_names(path.absolute().parent.parts):
        return False
    # Videos are often sorted into a directory for each year, which conflicts only with another year.
    return not YEAR_PATTERN.fullmatch(names[-1]) or any(map(YEAR_PATTERN.fullmatch, link_names))


def have_same_content(first: Path, second: Path) -> bool:
    """Return whether two videos have the same size and the same bytes at several offsets. They may be very large."""
    return first.samefile(second) or _read_samples(first) == _read_samples(second)


def read_end_time_ms(path: Path) -> float | None:
    """Return the video time at which `path` ends, or None if it cannot be decoded, which tracking then reports."""
    from elan_isl.video import open_video  # Deferred, so that accept and clean start without PyAV and NumPy.

    try:
        with open_video(path) as video:
            return video.find_end_time_ms()
    except VideoError as error:
        logger.debug("Cannot read the duration of %s: %s", path, error)
        return None


def _was_directory_renamed(link: Element, eaf: Path) -> bool:
    """Return whether `link` names the EAF's own directory under a former name, which says nothing of the video."""
    relative_path = PurePosixPath(strip_file_scheme(normalize_slashes(link.get("RELATIVE_MEDIA_URL", ""))))
    # A numbered video, such as 1.mp4, is identified by its directory alone.
    if len(relative_path.parts) != 1 or relative_path.stem.isdigit():
        return False
    return _list_link_directories(link)[-1] not in _fold_specific_names(eaf.absolute().parent.parts)


def _list_link_directories(link: Element) -> list[str]:
    return _fold_specific_names(split_link_url(link)[:-1])


def _fold_specific_names(parts: Iterable[str]) -> list[str]:
    """Return the folded directory names in `parts`, without generic ones, "..", roots, drives and URL schemes."""
    return [
        fold_file_name(part)
        for part in parts
        if not (part.endswith(("..", ":", "/", "\\")) or is_generic_directory(part))
    ]


def _read_samples(path: Path) -> tuple[int, list[bytes]]:
    size = path.stat().st_size
    samples = []
    try:
        with path.open("rb") as file:
            for index in range(SAMPLE_COUNT):
                file.seek(index * size // SAMPLE_COUNT)
                samples.append(file.read(SAMPLE_SIZE_BYTES))
    except OSError as error:
        raise VideoError(f'cannot read the video "{path}": {error.strerror}.\n  Check its permissions.') from error
    return size, samples
