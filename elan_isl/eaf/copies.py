"""The link from a copy made with `output_dir` to its source, whose settings, videos and vocabulary apply to it."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from elan_isl.eaf.elements import Element, find_by_attribute
from elan_isl.eaf.urls import is_network_path, normalize_slashes, strip_file_scheme

COPY_PROPERTY = "elan-isl.copy"
SOURCE_PROPERTY = "elan-isl.source"
SOURCE_FORMAT = 1


class SourceRecord(NamedTuple):
    """The value of SOURCE_PROPERTY."""

    path: str = ""
    """The source's path from the directory of the copy, or its absolute path if it is on another drive."""
    has_settings: bool = False
    """Whether a settings file applied to the source when the copy was made."""


def compute_path_hash(path: Path) -> str:
    """Return the hash with which COPY_PROPERTY identifies the source at `path`."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]


def get_source_hash(header: Element | None) -> str:
    """Return the `compute_path_hash` of the source of the EAF with `header`, or "" if it is not a copy."""
    fields = _get_property_text(header, COPY_PROPERTY).split()
    return fields[1] if len(fields) > 1 else ""


def format_source_record(source_path: Path, copy_path: Path, has_settings: bool) -> str:
    """Return the value of SOURCE_PROPERTY for the copy of `source_path` at `copy_path`."""
    path = os.path.abspath(source_path)  # noqa: PTH100  (Links are kept, since settings may be above one.)
    with suppress(ValueError):  # There is no relative path to another drive.
        path = os.path.relpath(path, copy_path.parent.resolve())
    return json.dumps({"format": SOURCE_FORMAT, "path": Path(path).as_posix(), "has_settings": has_settings})


def read_source_record(header: Element | None) -> SourceRecord:
    """Return the SOURCE_PROPERTY in `header`, or an empty record if it is absent or invalid."""
    with suppress(ValueError, RecursionError):
        match json.loads(_get_property_text(header, SOURCE_PROPERTY)):
            case {"format": 1, "path": str(path), "has_settings": bool(has_settings)}:
                return SourceRecord(path, has_settings)
    return SourceRecord()


def find_source_path(eaf_path: Path, header: Element | None) -> Path | None:
    """Return the existing source of the EAF at `eaf_path` with `header`, or None if it has none or is not a copy."""
    recorded_path = read_source_record(header).path
    source_hash = get_source_hash(header)
    if header is None or not (recorded_path or source_hash):
        return None
    directory = eaf_path.parent.resolve()
    # A copy that was moved, or was made by release 0.1.0, identifies its source only by the hash.
    nearby_paths = (parent / eaf_path.name for parent in _iter_nearby_directories(directory, header))
    candidates = [path for path in nearby_paths if compute_path_hash(path) == source_hash]
    if recorded_path and not is_network_path(recorded_path):
        candidates.insert(0, Path(os.path.normpath(directory / recorded_path)))
    source_path = next(filter(os.path.isfile, candidates), None)
    # A reviewed copy may have replaced its source.
    return source_path if source_path and compute_path_hash(source_path) != compute_path_hash(eaf_path) else None


def _iter_nearby_directories(directory: Path, header: Element) -> Iterator[Path]:
    """Yield the ancestors of `directory`, and those of each media file that `header` links."""
    yield from directory.parents
    for link in header.iterfind("MEDIA_DESCRIPTOR"):
        for attribute in ("RELATIVE_MEDIA_URL", "MEDIA_URL"):
            path = strip_file_scheme(normalize_slashes(link.get(attribute, "")))
            if not is_network_path(path):
                yield from Path(os.path.normpath(directory / path)).parents


def _get_property_text(header: Element | None, name: str) -> str:
    element = None if header is None else find_by_attribute(header, "PROPERTY", "NAME", name)
    return "" if element is None else element.text or ""
