"""The formats of a recognizer's parameters, input tiers and result file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from lxml import etree

from elan_isl.eaf.editing import serialize_xml
from elan_isl.eaf.elements import Annotation, parse_xml
from elan_isl.errors import ElanIslError, Skip
from elan_isl.storage.output_files import OutputFile

Tiers = Mapping[str, Sequence[Annotation]]
"""The annotations of each tier, by name. A name must have no space, since ELAN would split it there."""

# ELAN escapes the values in neither format, so no XML or CSV parser can read them.
XML_SPAN_PATTERN = re.compile(
    r'<span start="([\d.]+)" end="([\d.]+)"><v>(.*?)</v></span>\s*(?=<span start=|</TIER>\s*\Z)', re.S
)
CSV_SPAN_PATTERN = re.compile(r'^(\d+\.\d+);(\d+\.\d+);(?:"(.*?)")?\s*(?=^\d+\.\d+;\d+\.\d+;|\Z)', re.S | re.M)
EMPTY_TIER_PATTERN = re.compile(rb'\s*(<\?xml[^>]*>\s*<TIER[^>]*>\s*(</TIER>)?|"#starttime".*)?\s*')
RESULT_HEADER_PATTERN = re.compile(rb'<\?xml[^>]*>\s*<TIERS>\s*<TIER columns="(ISL-|Signs")')
RESULT_HEADER_BYTES = 200
OUTPUT_HINT = "Under Output, name a new file in a writable directory."


def parse_parameters(stdin: bytes) -> dict[str, str]:
    """Return the parameters in the XML document `stdin` by name, omitting the empty ones."""
    try:
        stdin.decode("utf-8")
        return {element.get("name", ""): element.text for element in parse_xml(stdin).iter("param") if element.text}
    except UnicodeDecodeError as error:
        raise ElanIslError(
            "This old ELAN version corrupted a path that has accents or other non-ASCII characters.\n"
            "  Upgrade to ELAN 6.9 or later, or give those directories and files ASCII names."
        ) from error
    except etree.XMLSyntaxError as error:
        raise ElanIslError("No parameters were received.\n  Start this from ELAN's Recognizers tab.") from error


def read_spans(path: Path) -> tuple[Annotation, ...]:
    """Return the spans of the XML or CSV tier at `path` in time order. Raise ElanIslError if there is none."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ElanIslError(f"{path}: cannot be read.\n  Choose a tier or selections as the input.") from error
    is_xml = text.lstrip().startswith("<")
    rows = (XML_SPAN_PATTERN if is_xml else CSV_SPAN_PATTERN).findall(text)
    if not rows or (is_xml and len(rows) != text.count("<span start=")):
        raise ElanIslError("The input has no spans in ELAN's format.\n  Choose a tier with annotations, or selections.")
    spans = []
    for index, (start, end, value) in enumerate(rows):
        start_ms = _parse_time_ms(start)
        end_ms = _parse_time_ms(end)
        skip_reason = Skip.REVERSED if end_ms < start_ms else None
        spans.append(Annotation(str(index), value, start_ms, end_ms, skip_reason))
    return tuple(sorted(spans, key=lambda span: span.times))


def read_optional_spans(path: str | None) -> tuple[Annotation, ...]:
    """Return the spans at `path`, or none if the input was not chosen or is an empty tier."""
    if not path:
        return ()
    with suppress(OSError):  # `read_spans` reports an unreadable file.
        if EMPTY_TIER_PATTERN.fullmatch(Path(path).read_bytes()):
            return ()
    return read_spans(Path(path))


def serialize_tiers(tiers: Tiers) -> bytes:
    """Return `tiers` as the XML document that ELAN loads."""
    root = etree.Element("TIERS")
    for name, annotations in tiers.items():
        tier = etree.SubElement(root, "TIER", columns=name)
        for annotation in annotations:
            # Times are integer milliseconds, since ELAN parses seconds as 32-bit floats, which moves some boundaries.
            span = etree.SubElement(tier, "span", start=str(annotation.start_ms), end=str(annotation.end_ms))
            etree.SubElement(span, "v").text = annotation.value
    return serialize_xml(root)


@contextmanager
def open_result_file(path: str) -> Iterator[OutputFile]:
    """Check that `path` can be written, delete any earlier result there, and yield the file to write.

    ELAN offers to load the file even after a failure, so it exists only while it holds this run's whole result.
    It is deleted if the block raises.
    """
    if not path:
        raise ElanIslError(f"There is no file for the result.\n  {OUTPUT_HINT}")
    result_file = OutputFile(
        Path(path), "result", is_generated=_is_result_or_empty, error_hint=OUTPUT_HINT, needs_backup=False
    )
    result_file.check_destination()
    try:
        # Only a real write detects Windows access control lists, which `check_destination` cannot see.
        result_file.write_bytes(b"")
        result_file.path.unlink()
        yield result_file
    except BaseException:
        with suppress(OSError):
            if _is_result_or_empty(result_file.path):
                result_file.path.unlink()
        raise


def _is_result_or_empty(path: Path) -> bool:
    """An empty file is accepted because ELAN creates one before it starts the recognizer."""
    with path.open("rb") as file:
        header = file.read(RESULT_HEADER_BYTES)
    return not header or bool(RESULT_HEADER_PATTERN.match(header))


def _parse_time_ms(text: str) -> int:
    """ELAN writes seconds with a decimal point, and milliseconds without one."""
    return round(float(text) * (1000 if "." in text else 1))
