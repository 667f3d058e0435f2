"""Modification of an EAF's XML tree. New elements follow the schema's order and ELAN's indentation."""

from itertools import count

from lxml import etree

from elan_isl.eaf.elements import Element, find_by_attribute, get_annotation_value

# A section is a child of the root element. The EAF schema requires this order.
SECTION_ORDER = [
    "LICENSE",
    "HEADER",
    "TIME_ORDER",
    "TIER",
    "LINGUISTIC_TYPE",
    "LOCALE",
    "LANGUAGE",
    "CONSTRAINT",
    "CONTROLLED_VOCABULARY",
    "LEXICON_REF",
    "REF_LINK_SET",
    "EXTERNAL_REF",
]
SYMBOLIC_ASSOCIATION = "Symbolic_Association"
INDENT = "    "


def add_section(root: Element, tag: str, **attributes: str) -> Element:
    """Add and return a child of `root` with `tag` and `attributes`, at the last position that the schema allows."""
    preceding_tags = SECTION_ORDER[: SECTION_ORDER.index(tag) + 1]
    section = etree.Element(tag, attributes)
    previous = next(root.iterchildren(*preceding_tags, reversed=True), None)
    if previous is None:
        section.tail = "\n" + INDENT
        root.insert(0, section)
    else:
        section.tail = previous.tail
        previous.tail = "\n" + INDENT
        previous.addnext(section)
    return section


def add_child(parent: Element, tag: str, **attributes: str) -> Element:
    """Append and return an indented child of `parent` with `tag` and `attributes`."""
    parent_indent = "\n" + INDENT * sum(1 for _ in parent.iterancestors())
    last_child = next(parent.iterchildren(reversed=True), None)
    if last_child is None:
        parent.text = parent_indent + INDENT
    else:
        last_child.tail = parent_indent + INDENT
    child = etree.SubElement(parent, tag, attributes)
    child.tail = parent_indent
    return child


def remove_element(element: Element) -> None:
    """Remove `element` from its parent, preserving the indentation of what follows it."""
    parent = element.getparent()
    assert parent is not None
    previous = element.getprevious()
    if previous is None:
        parent.text = element.tail
    else:
        previous.tail = element.tail
    element.clear()  # lxml clears a large subtree much faster than it detaches one.
    parent.remove(element)


def set_annotation_value(annotation: Element, text: str, entry_id: str = "") -> None:
    """Set the value of `annotation` to `text`, and link it to the vocabulary entry `entry_id`, or to none."""
    value_element = next(annotation.iterchildren("ANNOTATION_VALUE"), None)
    if value_element is None:
        value_element = add_child(annotation, "ANNOTATION_VALUE")
    if get_annotation_value(annotation) != text:
        value_element.text = text
        for comment in value_element:
            comment.tail = None
    if entry_id:
        annotation.set("CVE_REF", entry_id)
    else:
        annotation.attrib.pop("CVE_REF", "")  # Otherwise ELAN would restore the text of the old entry.


def find_property(root: Element, name: str) -> Element | None:
    """Return the header property of `root` called `name`, or None."""
    return find_by_attribute(root, "HEADER/PROPERTY", "NAME", name)


def set_property(root: Element, name: str, text: str) -> None:
    """Set the header property of `root` called `name` to `text`, creating the property and the header if needed."""
    property_element = find_property(root, name)
    if property_element is None:
        header = root.find("HEADER")
        if header is None:
            header = add_section(root, "HEADER")
        property_element = add_child(header, "PROPERTY", NAME=name)
    property_element.text = text


def ensure_association_type(root: Element, preferred_id: str, vocabulary_name: str = "") -> str:
    """Find or create a symbolic-association linguistic type, and return its id.

    Args:
        root: The root element to modify.
        preferred_id: The id to use. If a type with another definition has it, a suffix such as "-2" is added.
        vocabulary_name: The controlled vocabulary that the type must have, or "" for none.
    """
    if find_by_attribute(root, "CONSTRAINT", "STEREOTYPE", SYMBOLIC_ASSOCIATION) is None:
        add_section(
            root, "CONSTRAINT", DESCRIPTION="1-1 association with a parent annotation", STEREOTYPE=SYMBOLIC_ASSOCIATION
        )
    types_by_id = {element.get("LINGUISTIC_TYPE_ID"): element for element in root.iterfind("LINGUISTIC_TYPE")}
    type_id = preferred_id
    suffixes = count(2)
    while type_id in types_by_id:
        existing_type = types_by_id[type_id]
        is_association = existing_type.get("CONSTRAINTS") == SYMBOLIC_ASSOCIATION
        if is_association and existing_type.get("CONTROLLED_VOCABULARY_REF", "") == vocabulary_name:
            return type_id
        type_id = f"{preferred_id}-{next(suffixes)}"
    attributes = {"CONSTRAINTS": SYMBOLIC_ASSOCIATION, "GRAPHIC_REFERENCES": "false", "TIME_ALIGNABLE": "false"}
    if vocabulary_name:
        attributes["CONTROLLED_VOCABULARY_REF"] = vocabulary_name
    add_section(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=type_id, **attributes)
    return type_id


def serialize_xml(root: Element) -> bytes:
    """Return the document of `root` in UTF-8, as ELAN writes it, including any comments outside `root`."""
    return b'<?xml version="1.0" encoding="UTF-8"?>\n' + etree.tostring(root.getroottree(), encoding="UTF-8") + b"\n"
