"""A ranked list of spans as a CSV file."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from elan_isl.results import Occurrence
from elan_isl.storage.output_files import OutputFile
from elan_isl.storage.sources import Sources

SPAN_COLUMNS = ("rank", "file", "tier", "participant", "start_ms", "end_ms", "gloss")
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")

CellValue = str | int | float


def get_table_file(path: Path, source_paths: Collection[Path] = ()) -> OutputFile:
    """Return the output file for a table at `path`, which is no more open than `source_paths`."""
    return OutputFile(path, "table", sources=source_paths)


def write_csv_table(
    path: Path, rows: Iterable[tuple[Occurrence, Sequence[CellValue]]], extra_columns: Sequence[str], sources: Sources
) -> None:
    """Write `rows`, which come from `sources`, to `path`. Each row is a span and its values for `extra_columns`."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*SPAN_COLUMNS, *extra_columns])
    for rank, (span, extra_values) in enumerate(rows, 1):
        file_name = sources.format_path(span.path)
        span_values = (rank, file_name, span.tier, span.participant, span.start_ms, span.end_ms, span.gloss)
        writer.writerow(map(_format_cell, (*span_values, *extra_values)))
    # Excel recognizes UTF-8 only by its byte order mark.
    get_table_file(path, sources.access_paths).write_bytes(text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _format_cell(value: CellValue) -> str:
    if isinstance(value, str):
        # Without the apostrophe, a spreadsheet would evaluate a gloss such as "=SAME" as a formula.
        return f"'{value}" if value.startswith(FORMULA_PREFIXES) else value
    return f"{value:.3f}" if isinstance(value, float) else str(value)
