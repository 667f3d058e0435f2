"""Detecting whether another program has saved an EAF since `annotate` last changed its suggestions.

Reading a suggestion leaves no trace, but saving does: ELAN lays out the XML differently even if nothing was edited.
A checksum is used instead of the modification time, which copying and synchronizing change.
"""

import hashlib
import re

from elan_isl.eaf.editing import find_property, remove_element, serialize_xml, set_property
from elan_isl.eaf.elements import Element
from elan_isl.eaf.guess_backup import read_guess_backup
from elan_isl.eaf.header_records import SUGGESTIONS_PROPERTY

SAVE_MARKER_PROPERTY = "elan-isl.unsaved"
NO_CHECKSUM = "no"
# A copy in an output directory has other links and properties, and git may convert line endings.
IGNORED_CONTENT_PATTERN = re.compile(
    rb'<(?:PROPERTY NAME="elan-isl\.[^>]*>[^<]*</PROPERTY|(?:MEDIA_DESCRIPTOR|LINKED_FILE_DESCRIPTOR|EXTERNAL_REF)'
    rb" [^>]*)>\s*"
)


def is_unsaved(root: Element, content: bytes) -> bool:
    """Return whether only elan-isl has written `content`, parsed as `root`, since its suggestions last changed."""
    marker = find_property(root, SAVE_MARKER_PROPERTY)
    if marker is None:
        # Release 0.1.0 wrote no marker, so only the layout shows which program saved last.
        return find_property(root, SUGGESTIONS_PROPERTY) is not None and content == serialize_xml(root)
    return marker.text != NO_CHECKSUM and marker.text == _compute_checksum(content)


def update_save_marker(root: Element, unsaved: bool) -> None:
    """Make `is_unsaved` return `unsaved` for `root`. Remove the marker if `root` has nothing to review."""
    marker = find_property(root, SAVE_MARKER_PROPERTY)
    if find_property(root, SUGGESTIONS_PROPERTY) is None and read_guess_backup(root) is None:
        if marker is not None:
            remove_element(marker)
        return
    if marker is None:
        set_property(root, SAVE_MARKER_PROPERTY, NO_CHECKSUM)  # Adding it changes the whitespace of the header.
    content = serialize_xml(root)
    if is_unsaved(root, content) != unsaved:
        set_property(root, SAVE_MARKER_PROPERTY, _compute_checksum(content) if unsaved else NO_CHECKSUM)


def _compute_checksum(content: bytes) -> str:
    # The whitespace before each match is stripped here, since a pattern that starts with it is far slower to search.
    *pieces, last_piece = IGNORED_CONTENT_PATTERN.split(content.replace(b"\r\n", b"\n"))
    return hashlib.sha256(b"".join([*map(bytes.rstrip, pieces), last_piece])).hexdigest()[:16]
