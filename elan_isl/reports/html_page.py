"""Rendering and writing of self-contained HTML pages, from the Jinja2 templates in `templates/`."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from elan_isl.spans import format_time
from elan_isl.storage.output_files import OutputFile
from elan_isl.storage.sources import Sources

if TYPE_CHECKING:
    import jinja2

PAGE_PREFIX = '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="elan-isl">\n'
"""The first bytes of every generated page. They identify replaceable pages of any version, so they must not change."""


def check_page_destination(path: Path) -> None:
    """Raise `ElanIslError` unless `path` is a new HTML file or a generated page, so that a typo overwrites nothing."""
    _get_page_file(path).check_destination()


def write_page(path: Path, template_name: str, sources: Sources, **variables: object) -> None:
    """Render the template `template_name` with `sources` and `variables`, and write the page to `path` atomically."""
    page = render_template(template_name, sources=sources, **variables)
    _get_page_file(path, sources.access_paths).write_bytes(page.encode(errors="replace"))


def render_template(template_name: str, **variables: object) -> str:
    """Return the HTML of the template `template_name`. All text in `variables` is escaped."""
    return _get_environment().get_template(template_name).render(variables)


def format_percent(fraction: float | None, decimal_count: int = 1) -> str:
    """Return `fraction` as a percentage with `decimal_count` decimals, or "-" if it is None."""
    return "-" if fraction is None else f"{fraction:.{decimal_count}%}"


@cache
def _get_environment() -> "jinja2.Environment":
    import jinja2  # The import is deferred, because most runs write no page.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("elan_isl.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["page_prefix"] = PAGE_PREFIX
    environment.filters["percent"] = format_percent
    environment.filters["time"] = format_time
    return environment


def _get_page_file(path: Path, source_paths: Collection[Path] = ()) -> OutputFile:
    return OutputFile(path, "page", _is_generated_page, allowed_suffixes=(".html", ".htm"), sources=source_paths)


def _is_generated_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(PAGE_PREFIX)) == PAGE_PREFIX.encode()
