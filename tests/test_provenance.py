"""Only text that the user typed or read becomes a gloss, and the header records retain no text."""

import json
import shutil
from pathlib import Path

import pytest
from eaf_tools import GLOSS, SUGGESTED, edit_eaf, find_cells, remove_cell, write_minimal_eaf
from lxml import etree
from review_tools import (
    add_plugin_tiers,
    add_span,
    add_tier,
    drop_header_properties,
    merge_spans,
    read_glosses,
    read_guess_ids,
    replace_in_values,
    retime_span,
    save_without_edits,
    set_values,
    write_suggestions,
)

import elan_isl
from elan_isl import Outcome
from elan_isl.eaf.document import Document
from elan_isl.eaf.revision import Revision
from elan_isl.eaf.saving import save_copy

RELEASE_DIRECTORY = Path(__file__).parent / "fixtures" / "release_0_1_0"


@pytest.fixture
def eaf(tmp_path):
    """a1 has the user's gloss, with which its suggestion agrees. a2 and a3 are empty."""
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["GIVE-UP", "", ""]})
    write_suggestions(path, {"a1": "GIVE-UP", "a2": "GIVE-UP", "a3": "NS:MARY-ANN"})
    return path


@pytest.fixture
def guessed_eaf(eaf):
    elan_isl.accept(eaf, min_confidence=0.5)
    return eaf


def test_suggestion_changed_by_later_run_is_read_only_after_a_save(eaf, run):
    save_without_edits(eaf)
    for _ in range(2):
        write_suggestions(eaf, {"a2": "GIVE-UP", "a3": "OTHER"})
    assert "Skipped 1 that a later annotate changed" in run("accept", eaf, "--reviewed").stdout
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf) == ["GIVE-UP", "GIVE-UP", ""]
    save_without_edits(eaf)
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf)[2] == "OTHER"


def test_tier_annotated_after_a_review_is_not_read(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {"RH": [""], "LH": [""]})
    write_suggestions(eaf, "R", tier="RH")
    save_without_edits(eaf)
    write_suggestions(eaf, "L", tier="LH")
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf, "RH") + read_glosses(eaf, "LH") == ["R", ""]


@pytest.mark.parametrize("argument", ["", "*.eaf"])
def test_accept_takes_only_saved_or_named_files_as_read(eaf, run, argument):
    saved, named = (shutil.copy(eaf, eaf.with_name(name)) for name in ("saved.eaf", "named.eaf"))
    save_without_edits(saved)
    write_suggestions(saved, {"a2": "GIVE-UP"})
    result = run("accept", eaf.parent / argument, named, "--reviewed")
    assert [read_glosses(path)[1] for path in (eaf, saved, named)] == ["", "GIVE-UP", "GIVE-UP"]
    assert f"Left 1 file as unread, not saved in ELAN since annotate:\n  {eaf}\n" in result.stdout


def test_saves_by_elan_isl_do_not_count_as_a_review(guessed_eaf):
    elan_isl.clean(guessed_eaf)
    copy_path = guessed_eaf.parent / "copies" / "a.eaf"
    save_copy(Revision(Document.read_file(guessed_eaf)), copy_path)
    for path in (guessed_eaf, copy_path):
        elan_isl.accept(path.parent / "*.eaf", reviewed=True)
        assert read_guess_ids(path) == ["a2", "a3"]


def test_unopened_file_of_earlier_release_is_not_read(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""]})
    write_suggestions(eaf, "A")
    root = etree.parse(eaf).getroot()
    root.find("HEADER").remove(root.find("HEADER/PROPERTY[@NAME='elan-isl.unsaved']"))
    eaf.write_bytes(b'<?xml version="1.0" encoding="UTF-8"?>\n' + etree.tostring(root) + b"\n")
    assert elan_isl.accept(tmp_path, reviewed=True).files[0].is_unread


@pytest.mark.parametrize("is_cleaned", [False, True])
@pytest.mark.parametrize("tiers", [[], [GLOSS]])
@pytest.mark.parametrize(("old_text", "new_text"), [("-", "_"), ("-", " "), ("MARY", "Mary"), ("GIVE-UP", "QUIT")])
def test_guesses_survive_find_and_replace(guessed_eaf, old_text, new_text, tiers, is_cleaned):
    if is_cleaned:
        elan_isl.clean(guessed_eaf)
    replace_in_values(guessed_eaf, old_text, new_text, tiers)
    assert read_guess_ids(guessed_eaf) == ["a2", "a3"]
    write_suggestions(guessed_eaf, "OTHER")
    assert read_guess_ids(guessed_eaf) == ["a2", "a3"]


def test_sole_guess_survives_renaming_on_all_tiers(guessed_eaf):
    replace_in_values(guessed_eaf, "NS:", "NAME:")
    assert read_guess_ids(guessed_eaf) == ["a2", "a3"]


def test_merged_guess_survives_find_and_replace(guessed_eaf):
    merge_spans(guessed_eaf, "a2", "a3")
    replace_in_values(guessed_eaf, "-", "_")
    assert read_guess_ids(guessed_eaf) == ["a2"]


def test_replaced_guess_can_be_confirmed(guessed_eaf):
    replace_in_values(guessed_eaf, "GIVE-UP", "QUIT", [GLOSS])
    elan_isl.accept(guessed_eaf, reviewed=True)
    assert read_guess_ids(guessed_eaf) == []


@pytest.mark.parametrize("text", ["OTHER", "GIVE-UP+", "NS:MARY-ANN"])
def test_edited_guess_is_the_users_gloss(guessed_eaf, text):
    write_suggestions(guessed_eaf, "OTHER")
    set_values(guessed_eaf, GLOSS, a2=text)
    assert read_guess_ids(guessed_eaf) == ["a3"]


def test_respelled_suggestion_is_not_a_correction(eaf):
    replace_in_values(eaf, "-", "_", [SUGGESTED])
    elan_isl.accept(eaf)
    assert read_glosses(eaf) == ["GIVE-UP", "", ""]


@pytest.mark.parametrize("is_cleaned", [False, True])
def test_guesses_survive_loss_of_header_properties(guessed_eaf, is_cleaned):
    if is_cleaned:
        elan_isl.clean(guessed_eaf)
    drop_header_properties(guessed_eaf)
    assert read_guess_ids(guessed_eaf) == ["a2", "a3"]
    elan_isl.accept(guessed_eaf, undo=True)
    assert read_glosses(guessed_eaf) == ["GIVE-UP", "", ""]
    assert b"elan-isl.guesses" not in guessed_eaf.read_bytes()


@pytest.mark.parametrize("version", ["2.7", "2.8", "3.0"])
def test_file_with_guesses_conforms_to_its_schema(shared, eaf, version):
    with edit_eaf(eaf) as root:
        root.attrib.update({"FORMAT": version, "VERSION": version})
    elan_isl.accept(eaf, min_confidence=0.5)
    etree.XMLSchema(file=str(shared / f"elan/schemas/EAFv{version}.xsd")).assertValid(etree.parse(eaf))


@pytest.mark.parametrize("options", [[], ["--reviewed"], ["--min-confidence", "0.5"]])
def test_guess_with_cleared_suggestion_is_withdrawn(guessed_eaf, run, options):
    set_values(guessed_eaf, SUGGESTED, a1="", a3="")
    assert "Withdrew 1 guessed earlier" in run("accept", guessed_eaf, *options).stdout
    elan_isl.accept(guessed_eaf, reviewed=True)
    assert read_glosses(guessed_eaf) == ["GIVE-UP", "GIVE-UP", ""]


def test_guess_is_withdrawn_only_if_the_plugin_suggested_it(guessed_eaf):
    elan_isl.clean(guessed_eaf)
    add_plugin_tiers(guessed_eaf, [("A", 0.9), ("GIVE-UP", 0.9)])
    with edit_eaf(guessed_eaf) as root:
        remove_cell(find_cells(root, "ISL-suggested")[1])
    [tier] = elan_isl.accept(guessed_eaf).files[0].tiers
    assert [decision.annotation_id for decision in tier.having(Outcome.WITHDRAWN)] == ["a2"]


@pytest.mark.parametrize("options", [{"reviewed": True}, {"min_confidence": 0.5}])
def test_name_does_not_outlive_its_annotations(eaf, options):
    elan_isl.accept(eaf, **options)
    replace_in_values(eaf, "NS:MARY-ANN", "ANON")
    assert b"MARY" not in eaf.read_bytes()


def test_checksum_of_removed_text_is_discarded_by_the_next_save(eaf):
    elan_isl.accept(eaf, reviewed=True)
    [rows] = json.loads(etree.parse(eaf).findtext("HEADER/PROPERTY[@NAME='elan-isl.accepted']"))["tiers"].values()
    replace_in_values(eaf, "NS:MARY-ANN", "ANON")
    write_suggestions(eaf, {"a2": "OTHER"})
    assert rows["a3"][2] not in eaf.read_text("utf-8")


def test_any_save_migrates_all_records_of_format_1(tmp_path):
    eaf = shutil.copy(RELEASE_DIRECTORY / "suggested.eaf", tmp_path / "a.eaf")
    elan_isl.accept(eaf)
    assert "OPEN-WAVE" not in "".join(etree.parse(eaf).find("HEADER").itertext())


def test_check_reports_removed_text_in_format_1_until_clean(tmp_path, run):
    eaf = shutil.copy(RELEASE_DIRECTORY / "accepted.eaf", tmp_path / "a.eaf")
    assert "header property" not in run("check", eaf).stdout
    replace_in_values(eaf, "FIST-KNOCK", "ANON")
    with edit_eaf(eaf) as root:
        for tier in root.findall("TIER[@PARENT_REF]"):
            root.remove(tier)
    assert 'header property "elan-isl.accepted" holds text' in run("check", eaf).stdout
    elan_isl.clean(eaf)
    assert b"FIST-KNOCK" not in eaf.read_bytes().partition(b"</HEADER>")[0]
    assert "header property" not in run("check", eaf).stdout


def test_retiming_another_span_does_not_change_the_record_of_guesses(guessed_eaf):
    elan_isl.clean(guessed_eaf)
    retime_span(guessed_eaf, "a1", -10)
    assert elan_isl.clean(guessed_eaf).files[0].backup is None


def test_min_confidence_accepts_gloss_with_candidate_separator(eaf):
    write_suggestions(eaf, {"a2": ("a | b", 0.99)})
    elan_isl.accept(eaf, min_confidence=0.9)
    assert read_glosses(eaf)[1:] == ["a | b", ""]


@pytest.mark.parametrize(("spelling", "expected_failure_count"), [("d.a.n.", 0), ("DAN", 0), ("ask Úna", 1)])
def test_clean_removes_plugin_spellings_without_user_text(tmp_path, spelling, expected_failure_count):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["DAN"]})
    with edit_eaf(eaf) as root:
        for index, (name, text) in enumerate({"ISL-spelled": spelling, "ISL-wordlist-1": "Dan 0.90"}.items()):
            add_tier(root, name)
            add_span(root, name, f"p{index}", 0, 1000, text)
    assert len(elan_isl.clean(eaf).failures) == expected_failure_count
    assert len(etree.parse(eaf).findall("TIER")) == (3 if expected_failure_count else 1)


def test_clean_reports_file_without_generated_tiers(tmp_path, run):
    assert "It has no generated tiers." in run("clean", write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""]})).stdout
