"""Helpers that read and edit EAFs independently of the code under test."""

from contextlib import contextmanager
from pathlib import Path

import pympi
from lxml import etree

GLOSS = "Lexical Gloss"
SUGGESTED = f"{GLOSS}-suggested"
CANDIDATES = f"{GLOSS}-candidates"
CHOICE = f"{GLOSS}-choice"


def read_spans(path, tier=GLOSS):
    """Return pympi's tuples for the annotations of `tier` in the EAF at `path`, in time order."""
    return sorted(pympi.Eaf(str(path)).get_annotation_data_for_tier(tier))


def read_values(path, tier=SUGGESTED):
    """Return the annotation values of `tier` in the EAF at `path`, in time order."""
    return [span[2] for span in read_spans(path, tier)]


def find_tier(root, name):
    """Return the tier called `name` in `root`."""
    return next(tier for tier in root.iter("TIER") if tier.get("TIER_ID") == name)


def find_cells(root, name):
    """Return the annotation elements of the tier called `name` in `root`."""
    return [wrapper[0] for wrapper in find_tier(root, name)]


@contextmanager
def edit_eaf(path):
    """Yield the root of the EAF at `path`, and then save it as ELAN does: reindented, and without comments."""
    root = etree.fromstring(Path(path).read_bytes(), etree.XMLParser(remove_comments=True))
    yield root
    etree.indent(root, "  ")
    Path(path).write_bytes(etree.tostring(root, encoding="UTF-8", xml_declaration=True))


def remove_cell(cell):
    """Remove the annotation `cell` from its tier."""
    wrapper = cell.getparent()
    wrapper.getparent().remove(wrapper)


def add_cell(tier, annotation_id, parent_id, value):
    """Append to `tier` a reference annotation with `annotation_id` and `value` that refers to `parent_id`."""
    wrapper = etree.SubElement(tier, "ANNOTATION")
    cell = etree.SubElement(wrapper, "REF_ANNOTATION", ANNOTATION_ID=annotation_id, ANNOTATION_REF=parent_id)
    etree.SubElement(cell, "ANNOTATION_VALUE").text = value


def build_outline(element):
    """Return `element` as nested tuples, for a comparison that ignores indentation."""
    text = element.text or ""
    if element.tag != "ANNOTATION_VALUE":
        text = text.strip()
    return str(element.tag), dict(element.attrib), text, [build_outline(child) for child in element]


def strip_generated_elements(content, original_content):
    """Return the outline of the EAF `content` without the elements that elan-isl added to `original_content`."""
    root = etree.fromstring(content)
    original_root = etree.fromstring(original_content)
    for element in list(root.iter("TIER", "LINGUISTIC_TYPE", "PROPERTY")):
        names = [element.get(attribute, "") for attribute in ("ANNOTATOR", "NAME", "LINGUISTIC_TYPE_ID")]
        if any(name.startswith(("elan-isl", "isl-")) for name in names):
            element.getparent().remove(element)
    for required_section in ("CONSTRAINT[@STEREOTYPE='Symbolic_Association']", "HEADER"):
        if original_root.find(required_section) is None:
            root.remove(root.find(required_section))
    return build_outline(root)


def read_directory(directory):
    """Return the content of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def write_minimal_eaf(path, tiers, header=""):
    """Write an EAF with no media to `path`, and return `path`.

    Args:
        path: The file to write.
        tiers: The values of each tier, by name. They fill consecutive one-second spans, whose ids start at "a1" on
            the first tier and at "a11" on the second.
        header: The XML inside the HEADER element.
    """
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="ts{index}" TIME_VALUE="{1000 * index}"/>' for index in range(10))
    body = ""
    for tier_index, (name, values) in enumerate(tiers.items()):
        body += f'<TIER TIER_ID="{name}" LINGUISTIC_TYPE_REF="default-lt">'
        for index, value in enumerate(values):
            body += (
                f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{10 * tier_index + index + 1}" '
                f'TIME_SLOT_REF1="ts{index}" TIME_SLOT_REF2="ts{index + 1}">'
                f"<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"
            )
        body += "</TIER>"
    path.write_text(
        '<ANNOTATION_DOCUMENT AUTHOR="" DATE="2020-01-01T00:00:00Z" FORMAT="3.0" VERSION="3.0">'
        f"<HEADER>{header}</HEADER><TIME_ORDER>{slots}</TIME_ORDER>{body}"
        '<LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="default-lt" TIME_ALIGNABLE="true"/></ANNOTATION_DOCUMENT>',
        encoding="utf-8",
    )
    return path
