"""Size-limited parsing of ELAN's XML files, and accessors for their elements."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lxml import etree

from elan_isl.errors import INSUFFICIENT_MEMORY_MESSAGE, EafError, Skip

Element = etree._Element

BYTES_PER_MB = 10**6
# Each tag takes memory however short it is, so the tag count is limited too. ELAN writes about 50 bytes per tag.
MIN_BYTES_PER_TAG = 40
MAX_XML_DEPTH = 64
EXCESSIVE_DEPTH_MESSAGE = (
    f"nests its XML over the limit of {MAX_XML_DEPTH} levels, which ELAN never does.\n  Restore it from a backup."
)


@dataclass(frozen=True, slots=True)
class Annotation:
    """One annotation, in timeline time. The times may be invalid if `skip_reason` is set."""

    id: str
    value: str
    start_ms: int = 0
    end_ms: int = 0
    skip_reason: Skip | None = None
    is_guess: bool = False
    """Whether the value is a suggestion that was accepted without review, and that the user has not edited since."""
    entry_id: str = ""
    """The id of its entry in the tier's controlled vocabulary, which stays the same if the entry is renamed."""
    is_placeholder: bool = False
    """Whether the settings list the value as one that names no sign."""

    @property
    def times(self) -> tuple[int, int]:
        """The start and end in milliseconds."""
        return self.start_ms, self.end_ms

    @property
    def has_user_text(self) -> bool:
        """Whether the value is neither blank nor a guess."""
        return bool(normalize_text(self.value)) and not self.is_guess

    def has_value(self, text: str, entry_id: str = "") -> bool:
        """Return whether the normalized value equals `text`, or the annotation links to the entry `entry_id`."""
        return normalize_text(self.value) == text or (entry_id != "" and entry_id == self.entry_id)


def has_multilingual_vocabularies(root: Element) -> bool:
    """Return whether `root` is in EAF 2.8 or later, where vocabularies have languages and entry ids."""
    return not re.fullmatch(r"1\.\d|2\.[0-7]", root.get("VERSION", ""))


def parse_xml(content: bytes) -> Element:
    """Parse `content` without resolving entities or using the network, and return the root element."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, strip_cdata=False, huge_tree=True)
    try:
        return etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        # libxml2 reports a failed allocation as a parse error, which other parse errors may follow.
        if any(entry.type == etree.ErrorTypes.ERR_NO_MEMORY for entry in parser.error_log):
            raise MemoryError from error
        raise


def read_limited_file(path: Path, max_size_mb: int) -> bytes:
    """Return the content of `path`. Raise `EafError` if it is unreadable or larger than `max_size_mb`."""
    try:
        _check_size(path.stat().st_size, max_size_mb)
        return path.read_bytes()
    except OSError as error:
        raise EafError(f"cannot be read: {error.strerror}.\n  Check its name and permissions.") from error
    except MemoryError as error:
        raise EafError(INSUFFICIENT_MEMORY_MESSAGE) from error


def parse_limited_xml(content: bytes, max_size_mb: int) -> Element:
    """Parse the untrusted `content`, and return the root element.

    Raises:
        EafError: `content` is malformed, has a DOCTYPE, is nested too deeply, or has more bytes or tags than
            `max_size_mb` allows.
    """
    _check_size(len(content), max_size_mb)
    max_tag_count = max_size_mb * BYTES_PER_MB // MIN_BYTES_PER_TAG
    if content.count(b"<") > max_tag_count:
        raise EafError(f"is over the limit of {max_tag_count:,} XML tags.\n  Split it into smaller files.")
    try:
        root = parse_xml(content)
    except MemoryError as error:
        raise EafError(INSUFFICIENT_MEMORY_MESSAGE) from error
    except etree.XMLSyntaxError as error:
        if "Excessive depth" in error.msg:
            raise EafError(EXCESSIVE_DEPTH_MESSAGE) from error
        raise EafError(f"is not well-formed XML: {error.msg}.\n  Fix it, or restore it from a backup.") from error
    if root.getroottree().docinfo.doctype:
        raise EafError("has a DOCTYPE, which ELAN never writes and which is not safe to read.\n  Delete the DOCTYPE.")
    if root.xpath(f"boolean({'/*' * (MAX_XML_DEPTH + 1)})"):
        raise EafError(EXCESSIVE_DEPTH_MESSAGE)
    return root


def _check_size(size_bytes: int, max_size_mb: int) -> None:
    if size_bytes > max_size_mb * BYTES_PER_MB:
        raise EafError(f"is over the limit of {max_size_mb} MB.\n  Check that it is the right file, or split it.")


def iter_annotations(parent: Element) -> Iterator[Element]:
    """Iterate over the time-aligned and reference annotations in `parent`, in file order."""
    return parent.iter("ALIGNABLE_ANNOTATION", "REF_ANNOTATION")


def get_annotation_id(annotation: Element) -> str:
    """Return the id of `annotation`, or "" if it has none."""
    return annotation.get("ANNOTATION_ID", "")


def get_tier_name(tier: Element) -> str:
    """Return the name of `tier`, or "" if it has none."""
    return tier.get("TIER_ID", "")


def get_linguistic_type(tier: Element) -> str:
    """Return the id of the linguistic type of `tier`, or "" if it has none."""
    return tier.get("LINGUISTIC_TYPE_REF", "")


def get_annotation_value(annotation: Element) -> str:
    """Return the text of `annotation` as stored, without normalization."""
    value_element = next(annotation.iterchildren("ANNOTATION_VALUE"), None)
    return "" if value_element is None else get_element_text(value_element)


def get_element_text(element: Element) -> str:
    """Return all the text in `element`, including any that follows an XML comment inside it."""
    if not len(element):
        return element.text or ""
    return etree.tostring(element, method="text", encoding="unicode", with_tail=False)


def find_by_attribute(parent: Element, path: str, attribute: str, value: str) -> Element | None:
    """Return the first element at `path` under `parent` whose `attribute` equals `value`, or None."""
    # `value` may contain quotes, so it cannot be part of a path predicate.
    return next((element for element in parent.iterfind(path) if element.get(attribute) == value), None)


def normalize_text(text: str) -> str:
    """Return `text` for comparison: in NFC form, without zero-width spaces, and with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())
