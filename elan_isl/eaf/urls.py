"""Conversion between file paths and the URLs in an EAF, which link to media and to vocabularies."""

import os
import re
from pathlib import Path, PurePath
from urllib.parse import unquote

# ELAN has written forms such as "file:/../a.mp4", which a standard URL parser reads incorrectly.
FILE_SCHEME_PATTERN = re.compile(r"^file:(//localhost(?=/)|/*(?=[A-Za-z]:/|\.\.?/)|//)?")
SHARE_URL_PATTERN = re.compile(r"(?:file:)?(?://|/{4,5})(?P<host>[^/:]+)/(?P<share>[^/]+)/(?P<path>[^:]+)")
UNDECODED_BYTE_PATTERN = re.compile("[\udc80-\udcff]")
"""Matches the surrogate with which Python represents a byte of a file name that is not UTF-8."""


def format_file_url(path: Path) -> str:
    """Return the URL of the absolute `path` as ELAN writes it, without percent-encoding."""
    return _escape_undecoded_bytes(decode_url(path.as_uri()))


def format_relative_url(path: Path, directory: Path) -> str:
    """Return the URL of `path` relative to `directory`, starting with "./" or "../" as ELAN writes it."""
    relative_path = _escape_undecoded_bytes(Path(os.path.relpath(path, directory)).as_posix())
    return relative_path if relative_path.startswith("../") else f"./{relative_path}"


def normalize_slashes(url: str) -> str:
    """Return `url` with Windows backslashes replaced by forward slashes."""
    return url.replace("\\", "/")


def strip_file_scheme(url: str) -> str:
    """Return `url`, which must use forward slashes, without its "file:" prefix if it has one."""
    return FILE_SCHEME_PATTERN.sub("", url)


def is_network_path(path: str) -> bool:
    """Return whether `path` is a UNC path, which Windows would open by contacting another host."""
    return normalize_slashes(path).startswith("//")


def decode_url(url: str) -> str:
    """Return `url` without percent-encoding. Bytes that are not UTF-8 are represented as in a file name."""
    return unquote(url, errors="surrogateescape")


def find_path_on_own_share(url: str, directory: PurePath) -> str:
    """Return the path of `url` if it is on the network share that contains the resolved `directory`, or else "".

    The path starts with an ancestor of `directory`, so opening it contacts no other host.
    """
    match = SHARE_URL_PATTERN.fullmatch(normalize_slashes(url))
    if not match:
        return ""
    if is_network_path(directory.drive):
        is_same_share = directory.drive.casefold() == f"\\\\{match['host']}\\{match['share']}".casefold()
        roots = [type(directory)(directory.anchor)] if is_same_share else []
    else:  # macOS and Linux mount a share as a directory with its name.
        roots = [path for path in (directory, *directory.parents) if path.name.casefold() == match["share"].casefold()]
    return str(roots[-1].joinpath(*match["path"].split("/"))) if roots else ""


def _escape_undecoded_bytes(text: str) -> str:
    """Percent-encode the bytes in `text` that are not UTF-8, since XML cannot contain them."""
    return UNDECODED_BYTE_PATTERN.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", text)
