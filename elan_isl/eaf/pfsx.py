"""ELAN's view settings (.pfsx), which open a file with its glosses and their generated tiers in adjacent columns."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from lxml import etree

from elan_isl.eaf.editing import INDENT, serialize_xml
from elan_isl.eaf.elements import Element, get_linguistic_type, get_tier_name
from elan_isl.storage.atomic_writes import write_atomically

logger = logging.getLogger(__name__)

TRANSCRIPTION_MODE = "2"
SCHEMA_ATTRIBUTES = {
    "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/Prefs_v1.1.xsd"
}


def create_view_settings(
    eaf_path: Path, children_by_source: Mapping[Element, Sequence[Element]], sources: Collection[Path] = ()
) -> None:
    """Write view settings for the tiers in `children_by_source` next to `eaf_path`, unless it already has some.

    They name tiers, so they are no more open than `eaf_path` or any of `sources`.
    """
    settings_path = eaf_path.with_suffix(".pfsx")
    try:
        if not os.path.lexists(settings_path):
            write_atomically(settings_path, build_view_settings(children_by_source), sources=[eaf_path, *sources])
    except OSError as error:  # The settings are optional, and the EAF is already saved.
        logger.debug("Cannot write the view settings %s: %s", settings_path, error)


def remove_view_settings(eaf_path: Path, generated_content: bytes) -> None:
    """Delete the view settings of `eaf_path` if they still equal `generated_content`."""
    settings_path = eaf_path.with_suffix(".pfsx")
    try:
        if settings_path.read_bytes() == generated_content:
            settings_path.unlink()
    except OSError as error:
        logger.debug("Did not remove the view settings %s: %s", settings_path, error)


def build_view_settings(children_by_source: Mapping[Element, Sequence[Element]]) -> bytes:
    """Return a .pfsx file that shows each source tier in `children_by_source` next to its child tiers."""
    rows = [[source_tier, *child_tiers] for source_tier, child_tiers in children_by_source.items()]
    column_types = list(map(get_linguistic_type, rows[0]))
    root = etree.Element("preferences", {"version": "1.1", **SCHEMA_ATTRIBUTES})
    mode_preference = etree.SubElement(root, "pref", key="LayoutManager.CurrentMode")
    etree.SubElement(mode_preference, "Int").text = TRANSCRIPTION_MODE
    _add_preference_list(root, "TranscriptionTable.ColumnTypes", column_types)
    tier_map = etree.SubElement(root, "prefGroup", key="TranscriptionTable.TierMap")
    for row in rows:
        if list(map(get_linguistic_type, row)) == column_types:  # ELAN allows one linguistic type per column.
            _add_preference_list(tier_map, get_tier_name(row[0]), list(map(get_tier_name, row)))
    etree.indent(root, INDENT)
    return serialize_xml(root)


def _add_preference_list(parent: Element, key: str, values: Sequence[str]) -> None:
    preference_list = etree.SubElement(parent, "prefList", key=key)
    for value in values:
        etree.SubElement(preference_list, "String").text = value
