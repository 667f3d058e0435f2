"""Expanding file, directory and glob arguments to EAF paths. Windows shells do not expand wildcards."""

import glob
import logging
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cache
from pathlib import Path

from elan_isl.corpus.settings import has_wildcard
from elan_isl.eaf.copies import compute_path_hash, find_source_path, get_source_hash
from elan_isl.eaf.document import Document, read_header
from elan_isl.eaf.elements import Element
from elan_isl.eaf.media import find_video_links, resolve_link
from elan_isl.errors import EafError
from elan_isl.options import StrPath
from elan_isl.storage.backups import BACKUP_DIRECTORY_NAME

logger = logging.getLogger(__name__)

EAF_SUFFIXES = frozenset({".eaf"})
# "*" also matches the sidecar files of an EAF: macOS's AppleDouble files, and ELAN's backups, locks and view settings.
SIDECAR_PATTERN = re.compile(r"\._.*|.*\.(eaf\.\d+|eaf\.lock|pfsx)", re.IGNORECASE)
HIDDEN_PREFIXES = (".", "$")  # These cover the trash directories, such as ".Trash" and "$RECYCLE.BIN".

RecordingKey = tuple[str, frozenset[str]]
"""What an EAF shares with its copies, whatever its name: its DATE attribute and the real paths of its videos."""


class InputPaths(list[Path]):
    """The files of a run, with the `directories` among its arguments, which are also searched for videos."""

    def __init__(self, paths: Iterable[Path], directories: Sequence[Path]) -> None:
        super().__init__(paths)
        self.directories = directories


def expand_paths(
    files: Iterable[StrPath] | StrPath,
    excluded_directory: StrPath | None = None,
    suffixes: Set[str] = EAF_SUFFIXES,
    keep_copies: bool = False,
) -> InputPaths:
    """Expand `files` to distinct file paths, in the order given.

    Args:
        files: Files, directories to search recursively, or glob patterns. A directory or pattern with no match is
            returned unchanged, so that it is reported like any file that cannot be read.
        excluded_directory: A directory that no search enters.
        suffixes: The lowercase suffixes of the files to search for.
        keep_copies: Whether to include a copy made with `output_dir` even if its source is included.

    Raises:
        EafError: All of `files` are backups or sidecar files.
    """
    arguments = list(map(Path, files if isinstance(files, Iterable) and not isinstance(files, str) else [files]))
    primary_arguments = [path for path in arguments if not _is_sidecar(path)]
    if arguments and not primary_arguments:
        raise EafError(f"{arguments[0]}: is a backup or an auxiliary file of an EAF.\n  Pass the .eaf file itself.")
    excluded_real_path = os.path.realpath(excluded_directory) if excluded_directory else None
    paths_by_real_path: dict[str, Path] = {}
    for argument in primary_arguments:
        for path in list(_expand_argument(argument, excluded_real_path, suffixes)) or [argument]:
            paths_by_real_path.setdefault(os.path.realpath(path), path)
    paths = list(paths_by_real_path.values())
    return InputPaths(paths if keep_copies else _exclude_copies(paths), list(filter(os.path.isdir, arguments)))


def read_document(path: Path) -> Document:
    """Read the EAF at `path`. Raise EafError for a directory or pattern that `expand_paths` left unexpanded."""
    if os.path.isdir(path) and os.access(path, os.R_OK):
        raise EafError(
            "is a directory with no .eaf file in or below it.\n  Pass the directory that contains the corpus."
        )
    if has_wildcard(str(path)) and not os.path.lexists(path):
        raise EafError("matches no .eaf file.\n  Check its spelling and the current directory.")
    return Document.read_file(path)


def walk_files(
    directory: Path, excluded_real_path: str | None = None, suffixes: Set[str] = EAF_SUFFIXES
) -> Iterator[Path]:
    """Yield the files with `suffixes` in and below `directory`, without entering `excluded_real_path`.

    Unreadable directories are yielded last, so that the caller reports them.
    """
    errors: list[OSError] = []
    for parent, names in walk_directories(directory, excluded_real_path, errors.append):
        yield from (parent / name for name in names if _is_input_file(parent / name, suffixes))
    yield from (Path(error.filename) for error in errors)


def walk_directories(
    directory: Path, excluded_real_path: str | None = None, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Yield `directory` and each searchable directory below it once, with the sorted names of its files.

    Symbolic links are followed last, so that a directory keeps its own name, and never to an ancestor of `directory`.
    `excluded_real_path` is not entered, and `on_error` receives the error of each unreadable directory.
    """
    visited_paths = set(map(str, directory.resolve().parents))
    roots = deque([directory])
    while roots:
        for parent, subdirectories, names in os.walk(roots.popleft(), onerror=on_error):
            real_path = os.path.realpath(parent)
            if real_path in visited_paths:
                subdirectories.clear()
                continue
            visited_paths.add(real_path)
            subdirectories[:] = sorted(
                name for name in subdirectories if _is_searchable(Path(parent, name), excluded_real_path)
            )
            roots.extend(filter(os.path.islink, (Path(parent, name) for name in subdirectories)))
            yield Path(parent), sorted(names)


def _exclude_copies(paths: Sequence[Path]) -> list[Path]:
    """Omit each copy whose source is among `paths`. It would repeat the source's glosses, even since corrected ones."""
    paths_by_hash = {compute_path_hash(path): path for path in paths}
    kept_paths = []

    @cache
    def index_originals() -> dict[RecordingKey | None, Path]:
        headers = {path: _read_eaf_header(path) for path in paths}
        return {
            _get_recording_key(path, header): path for path, header in headers.items() if not get_source_hash(header)
        }

    for path in paths:
        header = _read_eaf_header(path)
        source_path = find_source_path(path, header)
        included_source = paths_by_hash.get(compute_path_hash(source_path) if source_path else get_source_hash(header))
        is_orphan = get_source_hash(header) and not (source_path or included_source)  # Its source may be renamed.
        if is_orphan and (recording_key := _get_recording_key(path, header)):
            included_source = index_originals().get(recording_key)
        if included_source in (None, path):
            kept_paths.append(path)
        else:
            logger.warning("%s was left out, because it is a copy of %s, which is read.", path, included_source)
    return kept_paths


def _read_eaf_header(path: Path) -> Element | None:
    return read_header(path) if path.suffix.lower() in EAF_SUFFIXES and os.path.isfile(path) else None


def _get_recording_key(path: Path, header: Element | None) -> RecordingKey | None:
    """Return the creation date and the existing videos of the EAF at `path`, or None if it has no such video."""
    root = None if header is None else header.getparent()
    if root is None:
        return None
    videos = filter(None, (resolve_link(link, path) for link in find_video_links(root)))
    real_paths = frozenset(map(os.path.realpath, videos))
    return (root.get("DATE", ""), real_paths) if real_paths else None


def _expand_argument(argument: Path, excluded_real_path: str | None, suffixes: Set[str]) -> Iterator[Path]:
    if os.path.isdir(argument):
        yield from walk_files(argument, excluded_real_path, suffixes)
    elif not os.path.lexists(argument):
        # Brackets are first taken literally, as in "Corpus [2019]/*.eaf", and only then as a character class.
        matches = _expand_glob(str(argument).replace("[", "[[]")) or _expand_glob(str(argument))
        if len(matches) == 1 and not has_wildcard(str(argument)):
            return  # A missing "Signer[4].eaf" must not select "Signer4.eaf".
        for match in sorted(matches):
            if os.path.isdir(match):
                if _is_searchable(match, excluded_real_path):
                    yield from walk_files(match, excluded_real_path, suffixes)
            elif _is_input_file(match, suffixes) and os.path.realpath(match.parent) != excluded_real_path:
                yield match


def _expand_glob(pattern: str) -> list[Path]:
    return list(map(Path, glob.iglob(pattern, recursive=True)))  # noqa: PTH207  (Path.glob rejects absolute patterns.)


def _is_searchable(directory: Path, excluded_real_path: str | None) -> bool:
    is_hidden = directory.name.startswith(HIDDEN_PREFIXES) or directory.name == "System Volume Information"
    return not is_hidden and not _is_sidecar(directory) and os.path.realpath(directory) != excluded_real_path


def _is_input_file(path: Path, suffixes: Set[str]) -> bool:
    return path.suffix.lower() in suffixes and not _is_sidecar(path)


def _is_sidecar(path: Path) -> bool:
    return BACKUP_DIRECTORY_NAME in (path.name, path.parent.name) or bool(SIDECAR_PATTERN.fullmatch(path.name))
