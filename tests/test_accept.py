"""Accepting suggestions into empty spans, and undoing that."""

import copy
import shutil
import subprocess
import sys

import pytest
from eaf_tools import (
    CANDIDATES,
    GLOSS,
    SUGGESTED,
    add_cell,
    edit_eaf,
    find_cells,
    find_tier,
    read_directory,
    remove_cell,
    write_minimal_eaf,
)
from lxml import etree
from review_tools import (
    add_plugin_tiers,
    add_span,
    add_tier,
    copy_elan_reviewed_file,
    find_annotation,
    merge_spans,
    read_annotations,
    read_cell_values,
    read_glosses,
    read_guess_ids,
    retime_span,
    save_without_edits,
    set_values,
    split_span,
    write_suggestions,
)

import elan_isl
from elan_isl.corpus.glosses import get_training_gloss


@pytest.fixture
def eaf(tmp_path):
    """a1 has a gloss, a2 was corrected, a3 rejected, a4 and a5 are unedited, and a6 has only candidates."""
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["USER", "", "", " ", "", ""]})
    write_suggestions(path, {"a1": "A", "a2": "B", "a3": "C", "a4": ("D", 0.57), "a5": ("E", 0.9), "a6": ("", 0.3)})
    set_values(path, SUGGESTED, a2=" SEA\u0301N ", a3="")
    return path


def accept_and_get_outcomes(path, **options):
    """Run accept on `path`, and map each span id, or the start time if there is none, to the name of its outcome."""
    report = elan_isl.accept(path, **options)
    assert not report.failures
    decisions = [decision for tier in report.files[0].tiers for decision in tier.decisions]
    return {decision.annotation_id or decision.start_ms: decision.outcome.name for decision in decisions}


@pytest.mark.parametrize(
    ("options", "expected_a4", "expected_a5", "expected_guess_ids"),
    [
        ([], " ", "", []),
        (["--reviewed"], "D", "E", []),
        (["--reviewed-until", "00:00:04.000"], "D", "", []),
        (["--reviewed-until", "0:04,9"], "D", "", []),
        (["--reviewed-until", "3.999"], " ", "", []),
        (["--min-confidence", "0.9"], " ", "E", ["a5"]),
        (["--min-confidence", "0.57"], "D", "E", ["a4", "a5"]),
        (["--min-confidence", "0", "--reviewed-until", "4"], "D", "E", ["a5"]),
    ],
)
def test_accept_fills_spans_that_options_select(eaf, run, options, expected_a4, expected_a5, expected_guess_ids):
    result = run("accept", eaf, *options)
    assert result.exit_code == 0
    assert "1 that you changed" in result.stdout
    assert read_glosses(eaf) == ["USER", "SEÁN", "", expected_a4, expected_a5, ""]
    assert read_guess_ids(eaf) == expected_guess_ids
    before = read_directory(eaf.parent)
    assert "Nothing to save" in run("accept", eaf, *options).stdout
    assert read_directory(eaf.parent) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--reviewed-until", "5000"], "as ELAN shows it"),
        (["--reviewed-until", "00:01:02:12"], "as ELAN shows it"),
        (["--reviewed-until", "1:75"], "as ELAN shows it"),
        (["--reviewed-until", "4", "b.eaf"], "one at a time"),
        (["--min-confidence", "90"], "from 0 to 1"),
        (["--min-confidence", "nan"], "from 0 to 1"),
        (["--reviewed", "--min-confidence", "0.9"], "every suggestion"),
        (["--undo", "--reviewed"], "only with --tier"),
        (["--from-tier", GLOSS], f'suggestions: "{SUGGESTED}"'),
        (["--tier", "Missing"], 'no tier "Missing"'),
    ],
)
def test_accept_rejects_invalid_options_without_writing(eaf, run, options, message):
    before = read_directory(eaf.parent)
    result = run("accept", eaf, *options)
    assert result.exit_code
    assert message in result.stderr
    assert read_directory(eaf.parent) == before


def test_accept_preserves_ids_and_children_and_writes_backup(eaf):
    with edit_eaf(eaf) as root:
        add_cell(add_tier(root, "Notes", PARENT_REF=GLOSS, LINGUISTIC_TYPE_REF="isl-suggested"), "a90", "a2", "fast")
    before = eaf.read_bytes()
    assert elan_isl.accept(eaf).files[0].backup.read_bytes() == before
    with edit_eaf(eaf) as root:
        find_annotation(root, "a2")[0].text = None
        root.find("HEADER").remove(root.find("HEADER/PROPERTY[@NAME='elan-isl.accepted']"))
    assert eaf.read_bytes() == before


def test_accept_never_overwrites_gloss(eaf, run):
    set_values(eaf, SUGGESTED, a1="OTHER")
    result = run("accept", eaf, "--reviewed")
    assert read_glosses(eaf)[0] == "USER"
    assert 'never written over.\n      00:00:00.000-00:00:01.000 "OTHER"' in result.stdout


def test_accept_dry_run_writes_nothing_and_failed_file_does_not_stop_batch(eaf, run):
    eaf.with_name("~a.eaf.lock").touch()
    other = shutil.copy(eaf, eaf.with_name("b.eaf"))
    before = read_directory(eaf.parent)
    result = run("accept", eaf, other, "--reviewed", "--dry-run")
    assert result.stdout.count("Would fill 3 spans") == 2
    assert "would not save" in result.stdout
    assert read_directory(eaf.parent) == before
    result = run("accept", eaf, eaf.with_name("none.eaf"), other)
    assert result.exit_code == 1
    assert "open in ELAN" in result.stderr
    assert "cannot be read" in result.stderr
    assert eaf.read_bytes() == before[eaf]
    assert read_glosses(other)[1] == "SEÁN"


def test_accept_detects_correction_after_suggestions_are_rewritten(eaf):
    write_suggestions(eaf, "SEÁN")
    assert accept_and_get_outcomes(eaf) == {"a2": "CORRECTED", "a4": "WAITING", "a5": "WAITING", "a6": "WAITING"}


def test_accept_copies_text_typed_in_empty_cell_or_under_new_span(eaf):
    set_values(eaf, SUGGESTED, a6="MAYBE")
    with edit_eaf(eaf) as root:
        add_span(root, GLOSS, "a50", 6000, 7000)
        add_cell(find_tier(root, SUGGESTED), "a51", "a50", "TYPED")
    elan_isl.accept(eaf)
    assert read_glosses(eaf)[-2:] == ["MAYBE", "TYPED"]


def test_accept_does_not_treat_find_and_replace_as_correction(eaf):
    set_values(eaf, SUGGESTED, a5="E1")
    set_values(eaf, CANDIDATES, a5="E1 0.90 | a5 0.10")
    assert accept_and_get_outcomes(eaf)["a5"] == "WAITING"


def test_accept_does_not_refill_gloss_cleared_by_user(eaf):
    elan_isl.accept(eaf, min_confidence=0.9)
    set_values(eaf, GLOSS, a5="")
    assert accept_and_get_outcomes(eaf, reviewed=True)["a5"] == "CLEARED"
    assert read_glosses(eaf)[4] == ""


def test_accept_skips_spans_with_duplicate_id(eaf):
    with edit_eaf(eaf) as root:
        add_tier(root, "Other")
        add_span(root, "Other", "a2", 0, 500)
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf, "Other") == [""]
    assert read_glosses(eaf)[1] == ""


def test_accept_skips_and_lists_stale_suggestions_until_rewritten(eaf, run):
    retime_span(eaf, "a2", -1)
    split_span(eaf, "a4", "a40", 3500)
    merge_spans(eaf, "a5", "a6")
    result = run("accept", eaf, "--reviewed")
    assert result.exit_code == 0
    assert "Filled 0 spans" in result.stdout
    for line in ('01.999 "SEÁN"', '03.500 "D"', '03.500-00:00:04.000 "D"', '04.000-00:00:06.000 "E"'):
        assert line in result.stdout
    write_suggestions(eaf, "NEW")
    save_without_edits(eaf)
    assert accept_and_get_outcomes(eaf, reviewed=True) == {
        "a2": "STALE_EDIT",
        "a4": "READ",
        "a40": "READ",
        "a5": "READ",
    }
    set_values(eaf, SUGGESTED, a2="AGAIN")
    assert accept_and_get_outcomes(eaf) == {"a2": "CORRECTED"}


def test_accept_and_undo_apply_review_saved_by_elan(shared, tmp_path):
    eaf = copy_elan_reviewed_file(shared, tmp_path)
    before = read_cell_values(eaf, GLOSS)
    suggestions = read_cell_values(eaf)
    outcomes = {span: outcome for span, outcome in accept_and_get_outcomes(eaf).items() if outcome != "WAITING"}
    assert outcomes == {"a8": "CORRECTED", "a12": "CORRECTED"} | dict.fromkeys(["a9", "a209", "a15", "a18"], "STALE")
    assert read_cell_values(eaf, GLOSS) == before | {"a8": "NEW", "a12": "FIX"}
    elan_isl.accept(eaf, reviewed_until_ms=102_232)
    assert read_cell_values(eaf, GLOSS) == before | {"a2": "H", "a8": "NEW", "a12": "FIX", "a26": "P"}
    elan_isl.accept(eaf, undo=True)
    assert read_cell_values(eaf, GLOSS) == before
    assert read_cell_values(eaf) == suggestions


def test_accept_detects_corrections_from_candidates_when_record_is_missing(shared, tmp_path):
    eaf = shutil.copyfile(shared / "elan/captures/review/after.eaf", tmp_path / "after.eaf")
    before = read_cell_values(eaf, GLOSS)
    elan_isl.accept(eaf, min_confidence=0.5)
    assert read_cell_values(eaf, GLOSS) == before | {"a8": "NEW", "a12": "FIX"}


def test_get_training_gloss_excludes_guess_until_edited_or_reviewed(eaf):
    elan_isl.accept(eaf, min_confidence=0.5)
    write_suggestions(eaf, {"a4": "D", "a5": "E"})
    assert list(map(get_training_gloss, read_annotations(eaf))) == ["USER", "SEÁN", "", "", "", ""]
    set_values(eaf, GLOSS, a4="D2", a5="E ")
    assert list(map(get_training_gloss, read_annotations(eaf)))[3:5] == ["D2", ""]
    assert accept_and_get_outcomes(eaf, reviewed=True) == {"a5": "CONFIRMED"}
    assert get_training_gloss(read_annotations(eaf)[4]) == "E"


def test_accept_does_not_confirm_guess_with_edited_or_rejected_suggestion(eaf):
    elan_isl.accept(eaf, min_confidence=0.5)
    set_values(eaf, SUGGESTED, a4="", a5="OTHER")
    assert accept_and_get_outcomes(eaf, reviewed=True) == {"a4": "WITHDRAWN", "a5": "CONFLICT"}
    assert read_guess_ids(eaf) == ["a5"]


def test_guess_mark_survives_split_merge_rename_and_copy(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["USER", "", "", "", "G"], "Left": ["", "", "G"]})
    write_suggestions(eaf, "G")
    elan_isl.accept(eaf, min_confidence=0.5)
    merge_spans(eaf, "a1", "a2")
    split_span(eaf, "a3", "a30", 2500)
    retime_span(eaf, "a4", -200)
    with edit_eaf(eaf) as root:
        for name in (SUGGESTED, CANDIDATES):
            root.remove(find_tier(root, name))
        find_tier(root, GLOSS).set("TIER_ID", "RH")
        copied_tier = add_tier(root, "RH-cp")
        copied_tier.extend(copy.deepcopy(wrapper) for wrapper in find_tier(root, "RH"))
        for wrapper in copied_tier:
            wrapper[0].set("ANNOTATION_ID", "c" + wrapper[0].get("ANNOTATION_ID"))
    assert read_guess_ids(eaf, "RH") == ["a1", "a3", "a30", "a4"]
    assert read_guess_ids(eaf, "Left") == []
    elan_isl.accept(eaf, undo=True)
    assert read_glosses(eaf, "RH") == ["USER G", "", "G", "", "G"]
    elan_isl.clean(eaf)
    assert read_guess_ids(eaf, "RH") == ["a1", "a30"]
    assert read_guess_ids(eaf, "RH-cp") == ["ca1", "ca3", "ca30", "ca4"]


def test_get_annotations_rejects_damaged_accepted_record(eaf):
    elan_isl.accept(eaf, min_confidence=0.5)
    eaf.write_text(eaf.read_text("utf-8").replace('"guessed"', '"invalid"'), "utf-8")
    with pytest.raises(elan_isl.EafError, match=r"elan-isl\.accepted.* is damaged"):
        read_annotations(eaf)


def test_undo_empties_only_unchanged_glosses(eaf, run):
    elan_isl.accept(eaf, reviewed_until_ms=4000, min_confidence=0.5)
    set_values(eaf, GLOSS, a4="D2")
    assert "Would empty 2 glosses" in run("accept", eaf, "--undo", "--dry-run").stdout
    assert read_glosses(eaf)[4] == "E"
    assert "Kept 1" in run("accept", eaf, "--undo").stdout
    assert read_glosses(eaf) == ["USER", "", "", "D2", "", ""]
    set_values(eaf, GLOSS, a5="E")
    assert read_guess_ids(eaf) == []
    assert accept_and_get_outcomes(eaf) == {"a2": "CORRECTED"}


def test_undo_keeps_only_copy_of_correction(eaf):
    elan_isl.accept(eaf)
    set_values(eaf, SUGGESTED, a2="")
    assert accept_and_get_outcomes(eaf, undo=True) == {"a2": "KEPT"}
    assert read_glosses(eaf)[1] == "SEÁN"


def test_accept_reads_format_1_records(tmp_path):
    header = (
        '<PROPERTY NAME="elan-isl.suggestions">{"format":1,"tiers":{"Old name":{'
        '"a1":[0,1000,"A","","model","isl_1",81,"",""],"a2":[1000,2000,"B","","person","isl_2",0,"",""]}}}</PROPERTY>'
        '<PROPERTY NAME="elan-isl.accepted">{"format":1,"tiers":{"Old name":{"a3":[2000,3000,"C","","guessed"]}}}'
        "</PROPERTY>"
    )
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["", "", "C"]}, header)
    with edit_eaf(eaf) as root:
        tier = add_tier(root, SUGGESTED, PARENT_REF=GLOSS)
        add_cell(tier, "isl_1", "a1", "A")
        add_cell(tier, "isl_2", "a2", "B")
    assert accept_and_get_outcomes(eaf, min_confidence=0.81) == {"a1": "GUESSED", "a2": "CORRECTED"}
    assert read_guess_ids(eaf) == ["a1", "a3"]


def test_accept_fills_each_hand_from_its_own_suggestions(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {"RH": [""], "LH": [""]})
    write_suggestions(eaf, "R", tier="RH")
    write_suggestions(eaf, "L", tier="LH")
    elan_isl.accept(eaf, reviewed=True, tiers="LH")
    assert read_glosses(eaf, "RH") + read_glosses(eaf, "LH") == ["", "L"]
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf, "RH") + read_glosses(eaf, "LH") == ["R", "L"]


@pytest.fixture
def plugin_eaf(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {"Words": [""] * 5, GLOSS: [""] * 5, "Mouthing": [""]})
    add_plugin_tiers(path, [("A", 0.9), ("B", 0.9), ("C", 0.6), ("D", 0.2), ("E", 0.9)])
    return path


def test_accept_matches_plugin_suggestions_by_time(plugin_eaf):
    set_values(plugin_eaf, "ISL-suggested", s2="FIXED")
    with edit_eaf(plugin_eaf) as root:
        add_span(root, "ISL-suggested", "a99", 3000, 4000, "D")
    retime_span(plugin_eaf, "a15", -100)
    assert accept_and_get_outcomes(plugin_eaf, min_confidence=0.8) == {
        "a11": "GUESSED",
        "a12": "CORRECTED",
        "a13": "WAITING",
        "a14": "CORRECTED",
        4000: "STALE",
    }
    assert read_glosses(plugin_eaf) == ["A", "FIXED", "", "D", ""]
    assert read_guess_ids(plugin_eaf) == ["a11"]
    elan_isl.accept(plugin_eaf, undo=True)
    assert read_glosses(plugin_eaf) == read_glosses(plugin_eaf, "Words") == [""] * 5


def test_accept_requires_from_tier_for_several_plugin_runs(plugin_eaf, run):
    add_plugin_tiers(plugin_eaf, [("Z", 0.9)] * 5, "-1")
    result = run("accept", plugin_eaf, "--reviewed")
    assert result.exit_code == 1
    assert '"ISL-suggested", "ISL-suggested-1"' in result.stderr
    assert accept_and_get_outcomes(plugin_eaf, from_tiers="ISL-suggested-1")["a11"] == "WAITING"
    assert run("accept", plugin_eaf, "--reviewed", "--from-tier", "ISL-suggested-1").exit_code == 0
    assert read_glosses(plugin_eaf) == ["Z"] * 5


def test_accept_does_not_infer_correction_from_candidates_of_other_run(plugin_eaf):
    add_plugin_tiers(plugin_eaf, [("Z", 0.9)] * 5, "-1")
    with edit_eaf(plugin_eaf) as root:
        root.remove(find_tier(root, "ISL-suggested"))
        find_tier(root, "ISL-suggested-1").set("TIER_ID", "ISL-suggested")
    assert set(accept_and_get_outcomes(plugin_eaf).values()) == {"WAITING"}
    with edit_eaf(plugin_eaf) as root:
        root.remove(find_tier(root, "ISL-candidates-1"))
        find_tier(root, "ISL-candidates").set("TIER_ID", "ISL-candidates-2")
    assert set(accept_and_get_outcomes(plugin_eaf, min_confidence=0.1).values()) == {"WAITING"}


def test_accept_treats_merged_plugin_suggestions_as_stale(plugin_eaf):
    for first, second in (("a11", "a12"), ("s1", "s2"), ("c1", "c2")):
        merge_spans(plugin_eaf, first, second)
    assert accept_and_get_outcomes(plugin_eaf, reviewed=True)["a11"] == "STALE_EDIT"
    assert read_glosses(plugin_eaf)[0] == " "


def test_accept_rejects_ambiguous_plugin_source_tier(tmp_path, run):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {"GlossL": [""] * 3, "GlossR": [""] * 3})
    add_plugin_tiers(eaf, [("A", 0.9)] * 3)
    assert 'several tiers: "GlossL", "GlossR"' in run("accept", eaf, "--reviewed").stderr
    with edit_eaf(eaf) as root:
        for cell in find_cells(root, "GlossL")[1:]:
            remove_cell(cell)
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf, "GlossL") == [""]
    assert read_glosses(eaf, "GlossR") == ["A"] * 3


def test_accept_reads_recognizer_tiers_saved_by_elan(shared, tmp_path):
    content = (shared / "elan/captures/saved-by-elan-7.0.eaf").read_bytes()
    eaf = tmp_path / "a.eaf"
    eaf.write_bytes(content.replace(b'"ISL-Gloss', b'"ISL-suggested'))
    before = read_glosses(eaf, "Signs RH")
    assert accept_and_get_outcomes(eaf, from_tiers="ISL-suggested-1")["a1"] == "WAITING"
    elan_isl.accept(eaf, reviewed=True, from_tiers="ISL-suggested-1", tiers="Signs RH")
    assert read_glosses(eaf, "Signs RH")[:4] == ["SIGN-0 & é", *before[1:4]]
    assert len(etree.parse(eaf).findall("TIER")) == content.count(b"<TIER ")


def test_accept_and_clean_import_no_heavy_modules(eaf):
    script = """if True:
        import sys
        from elan_isl.cli import main
        for command in ("accept", "clean"):
            main([command, sys.argv[1]], standalone_mode=False)
        assert not {"numpy", "cv2", "av", "onnxruntime", "torch"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script, eaf], check=True)
    assert read_glosses(eaf)[1] == "SEÁN"
    assert len(etree.parse(eaf).findall("TIER")) == 1
