"""The choice tier: selecting a candidate with one digit in ELAN."""

import shutil
from pathlib import Path

import pytest
from eaf_tools import CANDIDATES, CHOICE, GLOSS, SUGGESTED, edit_eaf, find_tier, write_minimal_eaf
from lxml import etree
from review_tools import (
    add_span,
    add_tier,
    drop_header_properties,
    merge_spans,
    read_cell_values,
    read_glosses,
    read_guess_ids,
    retime_span,
    set_values,
    split_span,
    write_suggestions,
)

import elan_isl
from elan_isl import Outcome
from elan_isl.eaf.document import Document
from elan_isl.eaf.saving import save_in_place
from elan_isl.tiers.suggestion_writer import SuggestionWriter

CANDIDATE_LIST = "DOG 0.60 | CAT 0.20 | BIG | SMALL 0.05 | FS:… 0.70"


def write_candidates(path, candidate_list=CANDIDATE_LIST):
    writer = SuggestionWriter(Document.read_file(path), "elan-isl test")
    span_ids = read_cell_values(path, GLOSS)
    writer.write_suggestions(GLOSS, dict.fromkeys(span_ids, (candidate_list.split()[0], candidate_list)))
    save_in_place(writer)


def accept_outcomes(path, **options):
    [file] = elan_isl.accept(path, **options).files
    return {decision.annotation_id: decision.outcome for decision in file.tiers[0].decisions}


def delete_tier(path, name):
    with edit_eaf(path) as root:
        root.remove(find_tier(root, name))


def list_tier_names(path):
    return [tier.get("TIER_ID") for tier in etree.parse(path).iter("TIER")]


@pytest.fixture
def eaf(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["", ""]})
    write_candidates(path)
    return path


@pytest.mark.parametrize(
    ("choice", "expected_gloss", "expected_outcome"),
    [
        ("1", "DOG", Outcome.CHOSEN),
        *((choice, "CAT", Outcome.CHOSEN) for choice in ["2", " 2\n", "\u3000\uff12", "\u200f\u0662", "\u2461"]),
        ("3", "BIG | SMALL", Outcome.CHOSEN),
        ("4", "", Outcome.INCOMPLETE),
        *((choice, "", None) for choice in ["0", "\uff10"]),
        *((choice, "", Outcome.INVALID_CHOICE) for choice in ["5", "12", "1 2", "2.", "-1", "00", "9" * 5000]),
        ("2ND", "2ND", Outcome.CHOSEN),
        ("FS:…", "", Outcome.INCOMPLETE),
        (" ", "DOG", Outcome.READ),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_choice_overrides_a_read_suggestion(eaf, choice, expected_gloss, expected_outcome):
    set_values(eaf, CHOICE, a1=choice)
    assert accept_outcomes(eaf, reviewed=True).get("a1") is expected_outcome
    assert read_glosses(eaf) == [expected_gloss, "DOG"]


@pytest.mark.parametrize(
    ("suggestion", "choice", "expected_gloss", "expected_outcome"),
    [
        ("OWL", "2", "", Outcome.AMBIGUOUS_CHOICE),
        ("CAT", "2", "CAT", Outcome.CHOSEN),
        ("", "2", "CAT", Outcome.CHOSEN),
        ("OWL", "0", "OWL", Outcome.CORRECTED),
        ("FS:OWL", "4", "FS:OWL", Outcome.CORRECTED),
    ],
)
def test_choice_beside_an_edited_suggestion(eaf, suggestion, choice, expected_gloss, expected_outcome):
    set_values(eaf, SUGGESTED, a1=suggestion)
    set_values(eaf, CHOICE, a1=choice)
    assert accept_outcomes(eaf)["a1"] is expected_outcome
    assert read_glosses(eaf) == [expected_gloss, ""]


def test_choice_never_replaces_a_gloss(eaf):
    set_values(eaf, GLOSS, a1="OWL")
    set_values(eaf, CHOICE, a1="2")
    assert accept_outcomes(eaf)["a1"] is Outcome.CONFLICT
    assert read_glosses(eaf) == ["OWL", ""]


@pytest.mark.parametrize("choice", ["4", "7"])
def test_typed_gloss_supersedes_a_digit_that_gives_none(eaf, choice):
    set_values(eaf, CHOICE, a1=choice)
    set_values(eaf, GLOSS, a1="FS:OWL")
    assert "a1" not in accept_outcomes(eaf)
    assert elan_isl.clean(eaf).failures == ()


@pytest.mark.parametrize(
    ("choice", "expected_gloss", "expected_guess_ids"),
    [("1", "DOG", []), ("0", "", []), ("2", "DOG", ["a1"]), ("7", "DOG", ["a1"])],
)
def test_choice_reviews_an_earlier_guess(eaf, choice, expected_gloss, expected_guess_ids):
    elan_isl.accept(eaf, min_confidence=0.5)
    set_values(eaf, CHOICE, a1=choice)
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf)[0] == expected_gloss
    assert read_guess_ids(eaf) == expected_guess_ids


def test_emptied_gloss_is_not_filled_again(eaf):
    set_values(eaf, CHOICE, a1="2")
    elan_isl.accept(eaf)
    set_values(eaf, GLOSS, a1="")
    assert accept_outcomes(eaf)["a1"] is Outcome.CLEARED


def test_undo_empties_chosen_glosses(eaf):
    set_values(eaf, CHOICE, a1="2", a2="OWL")
    elan_isl.accept(eaf)
    assert accept_outcomes(eaf, undo=True) == {"a1": Outcome.EMPTIED, "a2": Outcome.EMPTIED}


@pytest.mark.parametrize(
    "damage", [lambda path: None, drop_header_properties, lambda path: delete_tier(path, SUGGESTED)]
)
def test_rerun_keeps_the_candidates_of_a_choice(eaf, damage):
    set_values(eaf, CHOICE, a1="2")
    damage(eaf)
    for _ in range(2):
        write_candidates(eaf, "OWL 0.60 | BEE 0.20")
    assert read_cell_values(eaf, CANDIDATES)["a1"] == CANDIDATE_LIST
    elan_isl.accept(eaf)
    assert read_glosses(eaf) == ["CAT", ""]


def test_choice_is_accepted_without_the_suggestion_tier(eaf):
    set_values(eaf, CHOICE, a1="2")
    delete_tier(eaf, SUGGESTED)
    assert accept_outcomes(eaf) == {"a1": Outcome.CHOSEN}


def test_digit_never_selects_a_candidate_that_was_written_after_it(eaf):
    set_values(eaf, CHOICE, a1="1")
    delete_tier(eaf, CANDIDATES)
    write_candidates(eaf, "OWL 0.60 | BEE 0.20")
    assert accept_outcomes(eaf)["a1"] is Outcome.INVALID_CHOICE


SPAN_EDITS = {
    "split": lambda path: split_span(path, "a1", "a9", 500),
    "merge": lambda path: merge_spans(path, "a1", "a2"),
    "retime": lambda path: retime_span(path, "a1", -200),
}


@pytest.mark.parametrize("rerun_count", [0, 2])
@pytest.mark.parametrize("choice", ["2", "OWL"])
@pytest.mark.parametrize("edit", SPAN_EDITS)
def test_choice_under_a_changed_span_is_stale(eaf, edit, choice, rerun_count):
    set_values(eaf, CHOICE, a1=choice)
    SPAN_EDITS[edit](eaf)
    for _ in range(rerun_count):
        write_candidates(eaf)
    outcomes = accept_outcomes(eaf, reviewed=True)
    outcomes.pop("a2", None)
    assert set(outcomes.values()) == {Outcome.STALE_EDIT}


@pytest.mark.parametrize("edit", SPAN_EDITS)
def test_clearing_a_stale_choice_lets_a_rerun_renew_the_span(eaf, edit):
    set_values(eaf, CHOICE, a1="2", a2="1")
    SPAN_EDITS[edit](eaf)
    write_candidates(eaf)
    set_values(eaf, CHOICE, a1="", a2="", a9="")
    write_candidates(eaf, "OWL 0.60 | BEE 0.20")
    set_values(eaf, CHOICE, a1="2", a2="2", a9="2")
    elan_isl.accept(eaf)
    assert set(read_glosses(eaf)) == {"BEE"}


def test_merged_choice_is_stale_without_the_record(eaf):
    set_values(eaf, CHOICE, a1="OWL", a2="BEE")
    set_values(eaf, SUGGESTED, a1="", a2="")
    merge_spans(eaf, "a1", "a2")
    drop_header_properties(eaf)
    assert accept_outcomes(eaf) == {"a1": Outcome.STALE_EDIT}


@pytest.mark.parametrize("choice", ["2", "4", "7", "OWL"])
def test_clean_refuses_a_choice_that_was_not_accepted(eaf, choice):
    set_values(eaf, CHOICE, a1=choice)
    [failure] = elan_isl.clean(eaf).failures
    assert f'"{choice}" on "{CHOICE}"' in failure.message


@pytest.mark.parametrize("choice", ["0", "2", "OWL"])
def test_clean_removes_accepted_choices(eaf, choice):
    set_values(eaf, CHOICE, a1=choice)
    elan_isl.accept(eaf)
    elan_isl.clean(eaf)
    assert b"isl" not in eaf.read_bytes()


def test_deleted_choice_tier_is_added_again(eaf):
    delete_tier(eaf, CHOICE)
    write_candidates(eaf)
    assert read_cell_values(eaf, CHOICE) == {"a1": "", "a2": ""}


def test_tier_of_the_user_with_the_same_name_is_not_a_choice_tier(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""]})
    with edit_eaf(path) as root:
        add_tier(root, CHOICE)
        add_span(root, CHOICE, "a5", 0, 1000, "2")
    write_suggestions(path, "DOG")
    assert accept_outcomes(path) == {"a1": Outcome.WAITING}
    elan_isl.clean(path)
    assert list_tier_names(path) == [GLOSS, CHOICE]


def test_file_of_release_0_1_0_gets_the_choice_tier(tmp_path):
    path = shutil.copyfile(Path(__file__).parent / "fixtures/release_0_1_0/suggested.eaf", tmp_path / "a.eaf")
    write_candidates(path)
    assert list_tier_names(path) == [GLOSS, SUGGESTED, CANDIDATES, CHOICE]


def test_choice_follows_the_controlled_vocabulary(tmp_path):
    path = shutil.copyfile(Path(__file__).parent / "fixtures/release_0_1_0/vocabulary.eaf", tmp_path / "a.eaf")
    write_candidates(path, "OWL 0.60 | OPEN-WAVE 0.20")
    set_values(path, CHOICE, a2="1", a3="BEE", a4="2")
    outcomes = accept_outcomes(path)
    root = etree.parse(path).getroot()
    assert [outcomes["a2"], outcomes["a3"]] == [Outcome.NOT_IN_VOCABULARY] * 2
    assert root.xpath("//ALIGNABLE_ANNOTATION[@CVE_REF]/ANNOTATION_VALUE/text()") == ["OPEN-WAVE"]
    assert root.find("LINGUISTIC_TYPE[@LINGUISTIC_TYPE_ID='isl-choice']").get("CONTROLLED_VOCABULARY_REF") is None


def test_review_by_digits_through_the_command(corpus, run):
    run("annotate", ".", "--jobs", 1)
    path = corpus / "new.eaf"
    candidate_lists = read_cell_values(path, CANDIDATES)
    set_values(path, CHOICE, **dict(zip(candidate_lists, ["2", "0", "OWL", "9"], strict=True)))
    output = run("accept", path).output
    assert read_glosses(path) == [next(iter(candidate_lists.values())).split()[3], "", "OWL", ""]
    assert "2 that you chose" in output
    assert "Skipped 1 whose choice is no candidate's position" in output
