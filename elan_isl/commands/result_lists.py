"""Validation of the options that `search` and `audit` share."""

from pathlib import Path

from elan_isl.errors import ElanIslError
from elan_isl.options import StrPath
from elan_isl.reports.csv_table import get_table_file
from elan_isl.reports.html_page import check_page_destination


def check_list_options(limit: int, csv: StrPath | None, page: StrPath | None) -> None:
    """Raise ElanIslError if `limit` is not positive, or if the file `csv` or `page` cannot be written."""
    if limit < 1:
        raise ElanIslError(f"`limit` is {limit}.\n  Pass at least 1.")
    if csv:
        get_table_file(Path(csv)).check_destination()
    if page:
        check_page_destination(Path(page))
