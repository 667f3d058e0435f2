"""An HTML page that shows spans as animated thumbnails. Its markup is in `templates/gallery.html`."""

import base64
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from elan_isl.compute.resources import ComputeResources
from elan_isl.errors import ErrorMessage, VideoError, get_cause_id
from elan_isl.reports.html_page import write_page
from elan_isl.reports.thumbnails import THUMBNAIL_PX, extract_thumbnails
from elan_isl.results import Failure, Occurrence
from elan_isl.storage.sources import Sources
from elan_isl.tracking.sample_format import TIMESTEP_COUNT

MAX_THUMBNAILS = 1000  # Each thumbnail adds about 35 kB to the page.
MAX_SECTIONS_WITH_THUMBNAILS = 250
MIN_ANIMATION_MS = 900  # At its real speed, a sign of 200 ms is too fast to recognize.


class Tile(NamedTuple):
    """One span on the page, with an optional note for its caption."""

    span: Occurrence
    note: str = ""


class Section(NamedTuple):
    """A heading, and the tiles under it."""

    heading: str
    tiles: Sequence[Tile]


class _Animation(NamedTuple):
    jpeg_base64: str
    duration_ms: int


def write_gallery(
    path: Path,
    title: str,
    introduction: str,
    sections: Sequence[Section],
    resources: ComputeResources,
    sources: Sources,
) -> list[Failure]:
    """Write a gallery page. Spans beyond `MAX_THUMBNAILS` are listed without a thumbnail.

    Args:
        path: The HTML file to write.
        title: The title of the page.
        introduction: The paragraph under the title.
        sections: The spans to show. The first tiles of each section have priority for thumbnails.
        resources: The hardware and progress callback for extracting the thumbnails.
        sources: The files that the spans come from.

    Returns:
        One failure for each EAF whose video could not be decoded.
    """
    thumbnails = extract_thumbnails(_select_thumbnail_spans(sections), resources)
    animations = {
        span: _build_animation(span, thumbnail)
        for span, thumbnail in thumbnails.items()
        if isinstance(thumbnail, bytes) and thumbnail
    }
    write_page(
        path,
        "gallery.html",
        sources,
        title=title,
        introduction=introduction,
        sections=sections,
        animations=animations,
        frame_px=THUMBNAIL_PX,
        frame_count=TIMESTEP_COUNT,
    )
    errors = {span.path: result for span, result in thumbnails.items() if isinstance(result, VideoError)}
    return [
        Failure(eaf_path, ErrorMessage(f"has no images on the page: {error}", f"page {get_cause_id(str(error))}"))
        for eaf_path, error in errors.items()
    ]


def _select_thumbnail_spans(sections: Sequence[Section]) -> Iterator[Occurrence]:
    """Select up to `MAX_THUMBNAILS` spans from `sections` in round-robin order."""
    rounds = zip_longest(*(section.tiles for section in sections[:MAX_SECTIONS_WITH_THUMBNAILS]))
    spans = (tile.span for tile in chain.from_iterable(rounds) if tile is not None)
    return islice(spans, MAX_THUMBNAILS)


def _build_animation(span: Occurrence, jpeg: bytes) -> _Animation:
    duration_ms = max(MIN_ANIMATION_MS, span.end_ms - span.start_ms)
    return _Animation(base64.b64encode(jpeg).decode(), duration_ms)
