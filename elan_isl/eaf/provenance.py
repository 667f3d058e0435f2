"""Matching a span to the rows of a header record, after ELAN may have split, merged or retimed the span.

Splitting a span copies its value and its child annotations to both parts. Merging two spans joins their values with a
space. Neither is an edit by the user. Each caller decides how to treat a text that the source rows do not explain.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Generic, TypeVar

from elan_isl.eaf.elements import Annotation
from elan_isl.spans import HasTimes, IntervalIndex

Row = TypeVar("Row", bound=HasTimes)


class RowIndex(Generic[Row]):
    """The rows that a header record has for one tier, indexed by span id and by time."""

    def __init__(self, rows_by_span_id: Mapping[str, Row]) -> None:
        self.rows_by_span_id = rows_by_span_id

    def get_unmoved_row(self, span: Annotation) -> Row | None:
        """Return the row that has both the id and the times of `span`, or None if the span is new or has moved."""
        row = self.rows_by_span_id.get(span.id)
        return row if row is not None and (row.start_ms, row.end_ms) == span.times else None

    def find_source_rows(self, span: Annotation) -> list[Row]:
        """Return the rows that a split, a merge or a retiming may have taken the text of `span` from.

        These are the rows that overlap `span`, followed by the row with its id, which may therefore occur twice.
        """
        source_rows = list(self._interval_index.find_overlapping(span))
        if span.id in self.rows_by_span_id:
            source_rows.append(self.rows_by_span_id[span.id])
        return source_rows

    @cached_property
    def _interval_index(self) -> IntervalIndex[Row]:
        return IntervalIndex(self.rows_by_span_id.values())
