"""Writing proposed spans to a tier, with no video."""

import shutil

import pytest
from eaf_tools import GLOSS, add_cell, build_outline, edit_eaf, find_cells, find_tier, remove_cell, write_minimal_eaf
from lxml import etree
from review_tools import (
    add_span,
    add_tier,
    read_annotations,
    read_cell_values,
    retime_span,
    set_values,
    write_suggestions,
)

import elan_isl
from elan_isl.eaf.document import Document
from elan_isl.eaf.editing import set_annotation_value
from elan_isl.eaf.saving import save_in_place
from elan_isl.errors import EafError
from elan_isl.spans import TimeInterval
from elan_isl.tiers.span_proposals import SpanWriter

INITIAL_SPANS = [TimeInterval(1000 * index, 1000 * index + 800) for index in range(5)]
SHIFTED_SPANS = [span.shift_by(100) for span in INITIAL_SPANS]


def save_proposal(path, spans, name="Signs"):
    """Propose `spans` on the tier `name` of the file at `path`, and return the proposal and the backup path."""
    writer = SpanWriter(Document.read_file(path), [name])
    proposal = writer.propose_spans(writer.tiers[0], spans)
    return proposal, save_in_place(writer)


def read_span_times(path, tier="Signs"):
    return [span.times for span in read_annotations(path, tier)]


@pytest.fixture
def eaf(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {"Translation": ["one", "two"]})
    save_proposal(path, INITIAL_SPANS)
    return path


@pytest.fixture
def span_ids(eaf):
    return [span.id for span in read_annotations(eaf, "Signs")]


def test_propose_spans_replaces_unedited_spans_and_their_suggestions(eaf):
    assert save_proposal(eaf, INITIAL_SPANS)[1] is None
    write_suggestions(eaf, "A", "Signs")
    save_proposal(eaf, [INITIAL_SPANS[0], *SHIFTED_SPANS[1:]])
    assert read_span_times(eaf) == [INITIAL_SPANS[0], *SHIFTED_SPANS[1:]]
    assert list(read_cell_values(eaf, "Signs-suggested").values()) == ["A"]
    slot_times_ms = [int(slot.get("TIME_VALUE")) for slot in etree.parse(eaf).iter("TIME_SLOT")]
    assert slot_times_ms == sorted(slot_times_ms)
    assert len(slot_times_ms) == 20
    write_suggestions(eaf, "B", "Signs")
    assert list(read_cell_values(eaf, "Signs-suggested").values()) == 5 * ["B"]


def test_propose_spans_preserves_glossed_moved_deleted_and_reviewed_spans(eaf, span_ids):
    write_suggestions(eaf, "A", "Signs")
    set_values(eaf, "Signs", **{span_ids[0]: "HOUSE"})
    retime_span(eaf, span_ids[1], -500)
    set_values(eaf, "Signs-suggested", **{span_ids[3]: "USER"})
    with edit_eaf(eaf) as root:
        for tier in ("Signs", "Signs-suggested", "Signs-candidates"):
            remove_cell(find_cells(root, tier)[2])
    for _ in range(2):
        assert save_proposal(eaf, SHIFTED_SPANS)[0].kept_count == 3
        assert read_span_times(eaf) == [INITIAL_SPANS[0], (1000, 1300), INITIAL_SPANS[3], SHIFTED_SPANS[4]]
    assert read_cell_values(eaf, "Signs-suggested")[span_ids[3]] == "USER"


def test_propose_spans_preserves_span_with_user_child_annotation(eaf, span_ids):
    with edit_eaf(eaf) as root:
        add_cell(add_tier(root, "Notes", PARENT_REF="Signs"), "n1", span_ids[0], "odd")
        add_tier(root, "Phases", PARENT_REF="Signs")
        add_span(root, "Phases", "p1", 1100, 1200, "stroke")
    save_proposal(eaf, SHIFTED_SPANS)
    assert read_span_times(eaf) == [*INITIAL_SPANS[:2], *SHIFTED_SPANS[2:]]


def test_propose_spans_fills_only_gaps_of_user_tier(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["", "USER"]})
    save_proposal(path, [TimeInterval(100, 900), TimeInterval(1800, 2600), TimeInterval(3000, 3500)], GLOSS)
    assert read_span_times(path, GLOSS) == [(0, 1000), (1000, 2000), (2000, 2600), (3000, 3500)]


def test_propose_spans_recreates_deleted_tier_and_clean_keeps_it(eaf):
    with edit_eaf(eaf) as root:
        root.remove(find_tier(root, "Signs"))
    save_proposal(eaf, SHIFTED_SPANS)
    before = build_outline(etree.parse(eaf).getroot())
    write_suggestions(eaf, "A", "Signs")
    elan_isl.clean(eaf)
    assert read_span_times(eaf) == SHIFTED_SPANS
    assert build_outline(etree.parse(eaf).getroot()) == before


def test_span_writer_rejects_dependent_tier(eaf):
    write_suggestions(eaf, "A", "Signs")
    with pytest.raises(EafError, match="cannot take new spans"):
        save_proposal(eaf, INITIAL_SPANS, "Signs-suggested")


def test_verify_changes_rejects_undeclared_span_edit(eaf):
    writer = SpanWriter(Document.read_file(eaf), ["Signs"])
    writer.propose_spans(writer.tiers[0], [INITIAL_SPANS[0], *SHIFTED_SPANS[1:]])
    set_annotation_value(find_cells(writer.root, "Signs")[0], "undeclared")
    with pytest.raises(EafError, match="could not be saved without other changes"):
        writer.verify_changes()


def test_propose_spans_preserves_annotations_and_schema_validity_of_real_files(shared, tmp_path):
    schema = etree.XMLSchema(file=str(shared / "elan/schemas/EAFv3.0.xsd"))
    saved_count = 0
    for source in (path for path in sorted((shared / "eaf").rglob("*.eaf")) if path.stat().st_size < 100_000):
        path = shutil.copyfile(source, tmp_path / "real.eaf")
        try:
            before = Document.read_file(path)
            annotations = list(map(before.get_annotations, before.tiers))
        except EafError:
            continue
        save_proposal(path, INITIAL_SPANS, "New signs")
        after = Document.read_file(path)
        assert list(map(after.get_annotations, after.tiers[:-1])) == annotations
        assert read_span_times(path, "New signs") == INITIAL_SPANS
        assert schema.validate(after.root) or not schema.validate(before.root), source
        saved_count += 1
    assert saved_count > 20
