"""Creation of a new EAF for a video."""

import mimetypes
from pathlib import Path
from xml.etree import ElementTree

import pympi

from elan_isl.eaf.urls import format_file_url, format_relative_url

ELAN_VIDEO_MIME_TYPES = ("video/mp4", "video/mpeg", "video/quicktime")


def create_eaf(eaf_path: Path, video_path: Path, time_origin_ms: int = 0) -> pympi.Eaf:
    """Return an EAF with no tiers, to be saved at `eaf_path`, that links to `video_path` with `time_origin_ms`."""
    eaf = pympi.Eaf(author="elan-isl")
    eaf.properties.clear()  # pympi adds a lastUsedAnnotationId property that it never updates.
    eaf.remove_tier("default")
    absolute_video_path = video_path.parent.resolve() / video_path.name
    mime_type = mimetypes.guess_type(video_path)[0]
    eaf.add_linked_file(
        format_file_url(absolute_video_path),
        relpath=format_relative_url(absolute_video_path, eaf_path.parent.resolve()),
        mimetype=mime_type if mime_type in ELAN_VIDEO_MIME_TYPES else "video/*",
        time_origin=time_origin_ms or None,
    )
    return eaf


def serialize_eaf(eaf: pympi.Eaf) -> bytes:
    """Return `eaf` as UTF-8 XML. pympi's `to_file` is not used, because it renames an existing file."""
    content: bytes = ElementTree.tostring(pympi.Elan.to_adocument(eaf), "UTF-8", xml_declaration=True)
    return content
