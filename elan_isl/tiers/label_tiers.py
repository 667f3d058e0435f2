"""Reading and writing label tiers, such as `Gloss-group`, which hold one generated text for each span."""

from collections.abc import Iterator, Mapping

from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, Element, get_tier_name, normalize_text
from elan_isl.eaf.header_records import Author, LabelRow, LabelTierKind
from elan_isl.eaf.provenance import RowIndex
from elan_isl.eaf.revision import collect_referenced_ids
from elan_isl.errors import Skip
from elan_isl.tiers.child_tiers import ChildTier, ChildTierWriter, find_parent_tiers

RUN_ID_SEPARATOR = ", run "
"""Precedes the id of a clustering run in the ANNOTATOR of a group tier."""


class LabelTier(ChildTier):
    """The label tier of one `kind` under `source`, compared with the header record of `document`."""

    def __init__(self, document: Document, source: Element, kind: LabelTierKind) -> None:
        rows = document.label_records[kind].tiers.get(get_tier_name(source), {})
        super().__init__(document, source, kind, {row.cell_id for row in rows.values()})
        # The user resets the labels by deleting the tier, so the rows of a missing tier are ignored.
        self._rows = {} if self.tier is None else rows
        self._row_index = RowIndex(self._rows)
        self._is_record_missing = not rows and self.has_generated_cells()

    def build_current_row(self, span: Annotation) -> LabelRow:
        """Return a row that describes the cell under `span` as it is now."""
        text = self.get_cell_text(span.id)
        return LabelRow(
            start_ms=span.start_ms,
            end_ms=span.end_ms,
            text=text,
            author=Author.MODEL if self._is_generated_text(span, text) else Author.USER,
            cell_id=self.get_cell_id(span.id),
        )

    def is_stale(self, span: Annotation) -> bool:
        """Return whether `span` was added, split, merged or retimed after the labels were written."""
        return self._row_index.get_unmoved_row(span) is None

    def get_group_ids(self) -> dict[str, str]:
        """Map the id of each span with an unedited label to a group id, which is unique across clustering runs."""
        run_id = "" if self.tier is None else self.tier.get("ANNOTATOR", "").partition(RUN_ID_SEPARATOR)[2]
        if not run_id:
            return {}
        # A referenced cell is never updated, so its label may be from an earlier run.
        referenced_ids = collect_referenced_ids(self.document.root)
        group_ids = {}
        for span in self.document.get_annotations(self.source):
            if span.skip_reason or span.id not in self._rows:
                continue
            row = self.build_current_row(span)
            # A retimed span is still the same sign. A split creates a new span id, and a merge changes the text.
            is_unedited = row.author is Author.MODEL and row.text == self._rows[span.id].text
            if row.text and is_unedited and row.cell_id not in referenced_ids:
                group_ids[span.id] = f"{run_id} {row.text}"
        return group_ids

    def find_user_edits(self) -> Iterator[Annotation]:
        """Return the cells that may hold the user's text, except those that repeat the gloss of their span."""
        removable_ids = set()
        for span in self.document.get_annotations(self.source):
            row = self.build_current_row(span)
            if row.author is Author.MODEL or span.has_value(row.text):
                removable_ids.add(row.cell_id)
        cells = [] if self.tier is None else self.document.get_annotations(self.tier)
        return (cell for cell in cells if normalize_text(cell.value) and cell.id not in removable_ids)

    def _is_generated_text(self, span: Annotation, text: str) -> bool:
        if self._is_record_missing:
            return False
        if unmoved_row := self._row_index.get_unmoved_row(span):
            return unmoved_row.author is Author.MODEL and unmoved_row.text == text
        if not text:
            return True
        source_rows = sorted(set(self._row_index.find_source_rows(span)))
        if any(row.author is not Author.MODEL and row.text == text for row in source_rows):
            return False
        # A split copies one label, and a merge joins consecutive labels.
        labels = [row.text for row in source_rows if row.author is Author.MODEL and row.text]
        return any(text == " ".join(labels[start:end]) for end in range(len(labels) + 1) for start in range(end))


def find_label_tiers(document: Document) -> list[LabelTier]:
    """Return the label tiers of every kind that `document` has."""
    label_tiers = (
        LabelTier(document, source, kind) for source in find_parent_tiers(document) for kind in LabelTierKind
    )
    return [label_tier for label_tier in label_tiers if label_tier.tier is not None]


class LabelWriter(ChildTierWriter):
    """A revision of `document` that writes label tiers of `kind`, with `made_by` as their ANNOTATOR."""

    def __init__(self, document: Document, kind: LabelTierKind, made_by: str) -> None:
        super().__init__(document, made_by)
        self._default_kind = kind

    def write_labels(self, source_name: str, texts: Mapping[str, str], kind: LabelTierKind | None = None) -> set[str]:
        """Write labels under a source tier, and clear the generated labels that are stale.

        Args:
            source_name: The name of the source tier.
            texts: The label for each span id. "" clears a generated label.
            kind: The kind of label tier, if it is not the writer's. One revision can write several kinds.

        Returns:
            The ids in `texts` that were not written, because the user edited their cells or referred to them.
        """
        kind = kind or self._default_kind
        label_tier = LabelTier(self.document, self.get_source_tier(source_name), kind)
        working_tier = self.open_tier(label_tier)
        rows = {}
        preserved_ids = set()
        for span in self.document.get_annotations(label_tier.source):
            if span.skip_reason is Skip.DUPLICATE_ID:
                continue
            row = label_tier.build_current_row(span)
            text = texts.get(span.id, "")
            if row.author is not Author.MODEL or self.is_referenced(row.cell_id):
                preserved_ids.add(span.id)
            elif (span.id in texts or label_tier.is_stale(span)) and (text or row.cell_id):
                row = row._replace(text=normalize_text(text), cell_id=self.write_cell(working_tier, span.id, text))
            if row.cell_id or row.author is not Author.MODEL:
                rows[span.id] = row
        self.write_rows(self.document.label_records[kind], source_name, rows)
        return preserved_ids & texts.keys()
