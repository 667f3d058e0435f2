"""An EAF's media links: the files that they resolve to, and their time origins."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from elan_isl.eaf.document import parse_milliseconds
from elan_isl.eaf.elements import Element, normalize_text
from elan_isl.eaf.urls import (
    UNDECODED_BYTE_PATTERN,
    decode_url,
    find_path_on_own_share,
    format_file_url,
    format_relative_url,
    is_network_path,
    normalize_slashes,
    strip_file_scheme,
)
from elan_isl.errors import EafError

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts"),
    *(".avi", ".dv", ".wmv", ".webm", ".mkv", ".ogv", ".mxf"),
}
DATA_SUFFIXES = {".pose", ".csv", ".tsv", ".txt", ".json", ".xml", ".npy", ".npz", ".bvh", ".c3d", ".srt", ".vtt"}
AUDIO_SUFFIXES = {".wav", ".mp3", ".m4a", ".flac", ".aif", ".aiff", ".aac", ".wma", ".oga"}
URL_ATTRIBUTES_BY_TAG = {
    "MEDIA_DESCRIPTOR": ("MEDIA_URL", "RELATIVE_MEDIA_URL"),
    "LINKED_FILE_DESCRIPTOR": ("LINK_URL", "RELATIVE_LINK_URL"),
}
LOCAL_PATH_PATTERN = re.compile(r"\.\.?/|[A-Za-z]:/|/[^/]")
SCHEME_OR_HOST_PATTERN = re.compile(r"\w+:|//")


@dataclass(frozen=True)
class LinkedVideo:
    """A video file, and its offset from an EAF's timeline."""

    path: Path
    origin_ms: int
    """Video time is timeline time plus this."""
    substitute_for: str | None = None
    """The file name in the link, if that file is missing and `path` was found under another name."""


def find_video_links(root: Element) -> list[Element]:
    """Return the media links in `root`, except those to audio, images and data files.

    A link of unknown type counts only if no other link is known to be a video.
    """
    links = list(filter(_may_be_video, root.iterfind("HEADER/MEDIA_DESCRIPTOR")))
    return list(filter(_is_known_video, links)) or links


def fold_file_name(name: str) -> str:
    """Return a key for comparing the file `name` that ignores percent-encoding, case and Unicode form."""
    latin1_name = UNDECODED_BYTE_PATTERN.sub(lambda match: chr(ord(match[0]) & 0xFF), decode_url(name))
    return normalize_text(latin1_name).casefold()


def split_link_url(link: Element) -> tuple[str, ...]:
    """Return the components of the absolute URL of `link`, or of its relative URL if it has no absolute one."""
    url = _get_absolute_url(link) or link.get("RELATIVE_MEDIA_URL", "")
    return PurePosixPath(normalize_slashes(url)).parts


def get_link_file_name(link: Element) -> str:
    """Return the file name in the URL of `link`."""
    return PurePosixPath(*split_link_url(link)).name


def list_candidate_paths(link: Element, eaf_path: Path) -> list[Path]:
    """Return the local paths that `link`, in the EAF at `eaf_path`, may refer to.

    They are in ELAN's search order, so the first that exists is the file that ELAN shows.
    """
    absolute_paths = _list_path_variants(_get_absolute_url(link), eaf_path)
    return list(dict.fromkeys([*absolute_paths, *_list_relative_candidates(link, eaf_path)]))


def resolve_link(link: Element, eaf_path: Path) -> Path | None:
    """Return the existing file that `link`, in the EAF at `eaf_path`, refers to, or None."""
    # os.path.isfile returns False where Path.is_file raises: for an overlong name or an inaccessible directory.
    return next(filter(os.path.isfile, list_candidate_paths(link, eaf_path)), None)


def resolve_relative_link(link: Element, eaf_path: Path, linked_path: Path) -> Path | None:
    """Return the file that `link` would resolve to without its absolute URL, which resolves to `linked_path`.

    If the relative URL agrees with the absolute one, the EAF was not moved, and that is `linked_path` itself.
    """
    relative_paths = _list_path_variants(_get_relative_url(link), eaf_path)
    if any(os.path.isfile(path) and path.samefile(linked_path) for path in relative_paths):
        return linked_path
    return next(filter(os.path.isfile, _list_relative_candidates(link, eaf_path)), None)


def get_time_origin(link: Element) -> int:
    """Return the TIME_ORIGIN of `link` in milliseconds. Raise `EafError` if it is not a number."""
    origin_ms = parse_milliseconds(link.get("TIME_ORIGIN") or "0")
    if origin_ms is None:
        raise EafError(
            f'the TIME_ORIGIN of "{get_link_file_name(link)}" is not a number.\n  Synchronise it again in ELAN.'
        )
    return origin_ms


def find_time_origins(video_path: Path, links: Iterable[Element], eaf_path: Path) -> set[int]:
    """Return the time origins of the `links`, in the EAF at `eaf_path`, that refer to `video_path`."""

    def is_link_to_video(link: Element) -> bool:
        if linked_path := resolve_link(link, eaf_path):
            return linked_path.samefile(video_path)
        # ELAN searches more directories than `resolve_link` does, so an unresolved link is matched by file name.
        return fold_file_name(get_link_file_name(link)) == fold_file_name(video_path.name)

    return {get_time_origin(link) for link in links if is_link_to_video(link)}


def rewrite_links(root: Element, source_path: Path, copy_path: Path) -> None:
    """Update the links in `root` so that they resolve from `copy_path` to the same files as from `source_path`."""
    copy_directory = copy_path.parent.resolve()
    for tag, (absolute_attribute, relative_attribute) in URL_ATTRIBUTES_BY_TAG.items():
        for link in root.iterfind(f"HEADER/{tag}"):
            linked_path = resolve_link(link, source_path)
            if not linked_path:
                continue
            target_path = linked_path.parent.resolve() / linked_path.name
            if target_path.drive == copy_directory.drive:
                link.set(relative_attribute, format_relative_url(target_path, copy_directory))
            path_from_copy = resolve_link(link, copy_path)
            if not (path_from_copy and path_from_copy.samefile(target_path)):
                link.set(absolute_attribute, format_file_url(target_path))


def _get_absolute_url(link: Element) -> str:
    return link.get("MEDIA_URL") or link.get("LINK_URL") or ""


def _get_relative_url(link: Element) -> str:
    return link.get("RELATIVE_MEDIA_URL") or link.get("RELATIVE_LINK_URL") or ""


def _list_relative_candidates(link: Element, eaf_path: Path) -> list[Path]:
    file_name = get_link_file_name(link)
    urls = [f"./{file_name}", _get_relative_url(link), f"../Media/{file_name}", f"../media/{file_name}"]
    return [path for url in urls for path in _list_path_variants(url, eaf_path)]


def _list_path_variants(url: str, eaf_path: Path) -> list[Path]:
    """Return the path in `url` as written, decoded and normalized. None is on another host than `eaf_path`."""
    paths = []
    for variant in dict.fromkeys((url, decode_url(url), normalize_text(decode_url(url)))):
        path = _parse_local_path(variant)
        if path and not is_network_path(path):
            paths.append(eaf_path.parent / path)
        elif variant and (share_path := find_path_on_own_share(variant, eaf_path.parent.resolve())):
            paths.append(Path(share_path))
    return paths


def _parse_local_path(url: str) -> str:
    """Return the path in `url`, or "" if `url` refers to another host."""
    url = normalize_slashes(url)
    path = strip_file_scheme(url)
    is_local = LOCAL_PATH_PATTERN.match(path) or not SCHEME_OR_HOST_PATTERN.match(url)
    return path if is_local else ""


def _may_be_video(link: Element) -> bool:
    file_name = get_link_file_name(link)
    if not file_name or link.get("MIME_TYPE", "").startswith(("audio", "image")):
        return False
    return Path(file_name).suffix.lower() not in AUDIO_SUFFIXES | DATA_SUFFIXES


def _is_known_video(link: Element) -> bool:
    suffix = Path(get_link_file_name(link)).suffix.lower()
    return suffix in VIDEO_SUFFIXES or link.get("MIME_TYPE", "").startswith("video")
