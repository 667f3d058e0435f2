"""Writing label tiers, and preserving the edits that the user made to them."""

import pytest
from eaf_tools import (
    GLOSS,
    SUGGESTED,
    add_cell,
    build_outline,
    edit_eaf,
    find_cells,
    find_tier,
    remove_cell,
    write_minimal_eaf,
)
from lxml import etree
from review_tools import add_tier, merge_spans, read_cell_values, retime_span, set_values, split_span, write_suggestions

import elan_isl
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import get_tier_name
from elan_isl.eaf.header_records import LabelTierKind
from elan_isl.eaf.saving import save_in_place
from elan_isl.errors import EafError
from elan_isl.tiers.gloss_tiers import find_gloss_tiers, find_named_tiers
from elan_isl.tiers.label_tiers import LabelWriter

GROUP_TIER = f"{GLOSS}-group"


def save_labels(path, texts, kind=LabelTierKind.GROUP):
    """Write `texts` to the file at `path`: one label for every span, or a label for each span id."""
    document = Document.read_file(path)
    if isinstance(texts, str):
        texts = dict.fromkeys((span.id for span in document.get_annotations(document.find_tier(GLOSS))), texts)
    writer = LabelWriter(document, kind, "elan-isl test")
    preserved_ids = writer.write_labels(GLOSS, texts)
    save_in_place(writer)
    return preserved_ids


@pytest.fixture
def eaf(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["USER", "", "", ""]})
    save_labels(path, {"a1": "1", "a2": "2", "a3": "3", "a4": "4"})
    return path


def test_write_labels_updates_cells_and_is_idempotent(eaf):
    save_labels(eaf, {"a1": "", "a2": "<&>"})
    assert read_cell_values(eaf, GROUP_TIER) == {"a1": "", "a2": "<&>", "a3": "3", "a4": "4"}
    assert list(map(get_tier_name, Document.read_file(eaf).tiers)) == [GLOSS, GROUP_TIER]
    before = eaf.read_bytes()
    save_labels(eaf, {"a1": "", "a2": "<&>"})
    assert eaf.read_bytes() == before


def test_write_labels_preserves_edited_cleared_and_deleted_cells(eaf):
    set_values(eaf, GROUP_TIER, a1="edited", a2="")
    with edit_eaf(eaf) as root:
        remove_cell(find_cells(root, GROUP_TIER)[2])
    for text in ("edited", "other"):  # A cell stays the user's even after a run generates the same text.
        assert save_labels(eaf, text) == {"a1", "a2", "a3"}
        assert read_cell_values(eaf, GROUP_TIER) == {"a1": "edited", "a2": "", "a4": text}


def test_write_labels_replaces_only_generated_text_after_split_merge_and_retime(eaf):
    set_values(eaf, GROUP_TIER, a4="edited")
    split_span(eaf, "a1", "a8", 500)
    merge_spans(eaf, "a2", "a3")
    retime_span(eaf, "a4", 50)
    save_labels(eaf, {"a1": "new"})
    assert read_cell_values(eaf, GROUP_TIER) == {"a1": "new", "a8": "", "a2": "", "a4": "edited"}


def test_write_labels_preserves_cell_with_child_annotation(eaf):
    with edit_eaf(eaf) as root:
        notes = add_tier(root, "Notes", PARENT_REF=GROUP_TIER, LINGUISTIC_TYPE_REF="isl-group")
        add_cell(notes, "n1", find_cells(root, GROUP_TIER)[0].get("ANNOTATION_ID"), "odd")
    assert save_labels(eaf, "new") == {"a1"}
    assert read_cell_values(eaf, GROUP_TIER)["a1"] == "1"


def test_write_labels_follows_renamed_tier_and_recreates_deleted_tier(eaf):
    set_values(eaf, GROUP_TIER, a1="edited")
    with edit_eaf(eaf) as root:
        find_tier(root, GROUP_TIER).set("TIER_ID", "Clusters")
    save_labels(eaf, "new")
    assert list(read_cell_values(eaf, "Clusters").values()) == ["edited", "new", "new", "new"]
    with edit_eaf(eaf) as root:
        root.remove(find_tier(root, "Clusters"))
    assert save_labels(eaf, "fresh") == set()
    assert list(read_cell_values(eaf, GROUP_TIER).values()) == 4 * ["fresh"]


def test_write_labels_preserves_all_cells_when_record_is_missing(eaf):
    with edit_eaf(eaf) as root:
        root.find("HEADER").clear()
    assert len(save_labels(eaf, "new")) == 4
    assert list(read_cell_values(eaf, GROUP_TIER).values()) == ["1", "2", "3", "4"]


def test_write_labels_rejects_user_tier_with_generated_name(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["A"], GROUP_TIER: ["user text"]})
    with pytest.raises(EafError, match="that elan-isl did not make"):
        save_labels(path, "1")


def test_tier_selection_excludes_label_tiers(eaf, tmp_path):
    document = Document.read_file(eaf)
    assert list(map(get_tier_name, find_gloss_tiers(document))) == [GLOSS]
    with pytest.raises(EafError, match="never used as glosses"):
        find_named_tiers(document, [GROUP_TIER])
    document = Document.read_file(
        write_minimal_eaf(tmp_path / "b.eaf", {"Finger-spelled": ["A"], "ISL-spelled-1": ["B"]})
    )
    assert list(map(get_tier_name, find_gloss_tiers(document))) == ["Finger-spelled"]


def test_clean_restores_file_with_label_and_suggestion_tiers(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["USER", ""]})
    before = build_outline(etree.parse(path).getroot())
    save_labels(path, "1")
    write_suggestions(path, "A")
    save_labels(path, "ANN", LabelTierKind.SPELLED)
    assert read_cell_values(path) == {"a1": "A", "a2": "A"}
    [cleaned] = elan_isl.clean(path).files
    assert {GROUP_TIER, SUGGESTED, f"{GLOSS}-spelled"} < set(cleaned.removed_tiers)
    assert build_outline(etree.parse(path).getroot()) == before


def test_clean_rejects_edited_label_unless_it_equals_gloss(eaf):
    set_values(eaf, GROUP_TIER, a1="USER", a2="HOUSE")
    [failure] = elan_isl.clean(eaf).failures
    assert f'"HOUSE" on "{GROUP_TIER}"' in str(failure)
    assert "USER" not in str(failure)
