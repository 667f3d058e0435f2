"""Writing suggestions again after the user has edited the earlier ones in ELAN."""

import random
import shutil

import pytest
from eaf_tools import (
    CANDIDATES,
    CHOICE,
    GLOSS,
    SUGGESTED,
    add_cell,
    edit_eaf,
    find_cells,
    find_tier,
    remove_cell,
    write_minimal_eaf,
)
from lxml import etree
from review_tools import (
    add_span,
    copy_elan_reviewed_file,
    merge_spans,
    read_cell_values,
    retime_span,
    set_values,
    split_span,
    write_suggestions,
)

from elan_isl import EafError


@pytest.fixture
def eaf(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""] * 5})
    write_suggestions(path, "OLD")
    return path


def test_write_suggestions_preserves_edited_cleared_and_deleted_cells(eaf):
    with edit_eaf(eaf) as root:
        changed, cleared, deleted, reentered, _ = find_cells(root, SUGGESTED)
        changed[0].text = "USER"
        cleared[0].text = ""
        remove_cell(deleted)
        remove_cell(reentered)
        add_cell(find_tier(root, SUGGESTED), "a90", "a4", "")
    for value in ("NEW", "", "OLD"):
        assert write_suggestions(eaf, value) == {"a1", "a2", "a3", "a4"}
        assert read_cell_values(eaf) == {"a1": "USER", "a2": "", "a4": "", "a5": value}
    assert [tier.get("TIER_ID") for tier in etree.parse(eaf).iter("TIER")] == [GLOSS, SUGGESTED, CANDIDATES, CHOICE]


@pytest.mark.parametrize("seed", range(15))
def test_write_suggestions_preserves_user_edits_in_random_history(eaf, seed):
    rng = random.Random(seed)
    user_values = {}
    for step in range(8):
        with edit_eaf(eaf) as root:
            for cell in find_cells(root, SUGGESTED):
                span_id = cell.get("ANNOTATION_REF")
                edit = rng.choice(["A", "B", "", None, *["unchanged"] * 12])
                if edit is None:
                    remove_cell(cell)
                    user_values[span_id] = None
                elif edit not in ("unchanged", cell[0].text or ""):
                    user_values[span_id] = cell[0].text = edit
        value = rng.choice(["A", "B", "", f"V{step}"])
        write_suggestions(eaf, value)
        span_ids = ["a1", "a2", "a3", "a4", "a5"]
        expected = [user_values.get(span_id, value) for span_id in span_ids]
        assert list(map(read_cell_values(eaf).get, span_ids)) == expected


def test_write_suggestions_preserves_cell_with_child_annotation(eaf):
    with edit_eaf(eaf) as root:
        notes = etree.Element("TIER", TIER_ID="Notes", PARENT_REF=SUGGESTED, LINGUISTIC_TYPE_REF="isl-suggested")
        find_tier(root, CANDIDATES).addnext(notes)
        parent_id = find_cells(root, SUGGESTED)[1].get("ANNOTATION_ID")
        add_cell(notes, "a90", parent_id, "agreed")
    write_suggestions(eaf, "NEW")
    assert read_cell_values(eaf, "Notes") == {parent_id: "agreed"}
    assert find_cells(etree.parse(eaf).getroot(), SUGGESTED)[1].get("ANNOTATION_ID") == parent_id
    assert list(read_cell_values(eaf).values()) == ["NEW", "OLD", "NEW", "NEW", "NEW"]


def test_write_suggestions_fills_empty_cell_under_new_span(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["", ""]})
    write_suggestions(eaf, "")
    with edit_eaf(eaf) as root:
        add_span(root, GLOSS, "a50", 5000, 6000)
        add_cell(find_tier(root, SUGGESTED), "a51", "a50", "")
    write_suggestions(eaf, "NEW")
    assert read_cell_values(eaf) == {"a1": "NEW", "a2": "NEW", "a50": "NEW"}


def test_write_suggestions_replaces_stale_cells_without_user_text(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""] * 9})
    write_suggestions(eaf, dict(zip([f"a{n}" for n in range(1, 10)], "ABCDEFGHI", strict=True)))
    set_values(eaf, SUGGESTED, a4="USER", a6="USER", a8="USER", a9="")
    merge_spans(eaf, "a1", "a2")
    merge_spans(eaf, "a3", "a4")
    split_span(eaf, "a5", "a50", 4500)
    split_span(eaf, "a6", "a60", 5500)
    for span in ("a7", "a8", "a9"):
        retime_span(eaf, span, -10)
    user_values = {"a3": "C USER", "a6": "USER", "a60": "USER", "a8": "USER"}
    for value in ("NEW", "NEWER"):
        assert write_suggestions(eaf, value) == user_values.keys()
        assert read_cell_values(eaf) == user_values | dict.fromkeys(["a1", "a5", "a50", "a7", "a9"], value)
        expected_candidates = {span_id: f"{value} 0.80 | {span_id} 0.10" for span_id in read_cell_values(eaf)}
        assert read_cell_values(eaf, CANDIDATES) == expected_candidates


def test_write_suggestions_preserves_choice_between_merged_suggestions(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["", ""]})
    write_suggestions(eaf, {"a1": "A", "a2": "B"})
    merge_spans(eaf, "a1", "a2")
    set_values(eaf, SUGGESTED, a1="A")
    assert write_suggestions(eaf, "NEW") == {"a1"}
    assert read_cell_values(eaf) == {"a1": "A"}


def test_write_suggestions_clears_stale_cell_without_new_suggestion(eaf):
    merge_spans(eaf, "a1", "a2")
    write_suggestions(eaf, {"a3": "NEW"})
    assert read_cell_values(eaf) == {"a1": "", "a3": "NEW", "a4": "OLD", "a5": "OLD"}
    assert read_cell_values(eaf, CANDIDATES)["a1"] == ""


def test_write_suggestions_preserves_edited_and_cleared_candidates(eaf):
    set_values(eaf, CANDIDATES, a1="not OLD 0.80", a2="")
    for value in ("NEW", "NEWER"):
        write_suggestions(eaf, value)
        assert list(read_cell_values(eaf, CANDIDATES).values())[:3] == ["not OLD 0.80", "", f"{value} 0.80 | a3 0.10"]


def test_write_suggestions_follows_renamed_tiers(eaf):
    with edit_eaf(eaf) as root:
        find_tier(root, GLOSS).set("TIER_ID", "RH")
        for name in (SUGGESTED, CANDIDATES, CHOICE):
            find_tier(root, name).set("PARENT_REF", "RH")
        find_tier(root, SUGGESTED).attrib.update({"TIER_ID": "Guess", "ANNOTATOR": "me"})
    write_suggestions(eaf, "NEW", tier="RH")
    assert set(read_cell_values(eaf, "Guess").values()) == {"NEW"}
    assert [tier.get("ANNOTATOR") for tier in etree.parse(eaf).iter("TIER")] == [None, "me", *["elan-isl test"] * 2]


def test_write_suggestions_recreates_deleted_tiers(eaf):
    with edit_eaf(eaf) as root:
        for name in (SUGGESTED, CANDIDATES):
            root.remove(find_tier(root, name))
    assert write_suggestions(eaf, "NEW") == set()
    assert list(read_cell_values(eaf).values()) == ["NEW"] * 5


def test_write_suggestions_removes_vocabulary_link_of_replaced_value(eaf):
    with edit_eaf(eaf) as root:
        find_cells(root, SUGGESTED)[0].set("CVE_REF", "old-entry")
    write_suggestions(eaf, "NEW")
    assert b"CVE_REF" not in eaf.read_bytes()


def test_write_suggestions_rejects_user_tier_with_generated_name(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""], SUGGESTED: ["USER"]})
    with pytest.raises(EafError, match="that elan-isl did not make"):
        write_suggestions(eaf, "NEW")


@pytest.mark.parametrize(
    ("record", "message"),
    [('{"format": 3}', "newer elan-isl"), ("{invalid", "is damaged"), ("[" * 9999, "is damaged")],
    ids=range(3),
)
def test_write_suggestions_rejects_unreadable_record(eaf, record, message):
    with edit_eaf(eaf) as root:
        root.find("HEADER/PROPERTY").text = record
    with pytest.raises(EafError, match=message):
        write_suggestions(eaf, "NEW")


def test_write_suggestions_preserves_all_cells_when_record_is_missing(shared, tmp_path):
    eaf = shutil.copyfile(shared / "elan/captures/review/after.eaf", tmp_path / "after.eaf")
    before = read_cell_values(eaf)
    write_suggestions(eaf, "NEW")
    write_suggestions(eaf, "NEWER")
    assert read_cell_values(eaf) == before


def test_write_suggestions_preserves_review_saved_by_elan(shared, tmp_path):
    eaf = copy_elan_reviewed_file(shared, tmp_path)
    before = read_cell_values(eaf)
    preserved_ids = write_suggestions(eaf, "FRESH")
    # a4 was deleted, a6 was cleared, a8 and a12 were corrected, and a14 was deleted and then entered with the cursor.
    assert preserved_ids == {"a4", "a6", "a8", "a12", "a14"}
    assert read_cell_values(eaf) == {
        span: value if span in preserved_ids else "FRESH" for span, value in before.items()
    }
    assert [span for span, text in read_cell_values(eaf, CANDIDATES).items() if not text.startswith("FRESH")] == ["a3"]
