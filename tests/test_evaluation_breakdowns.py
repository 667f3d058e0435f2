"""The breakdowns, confidence intervals, CSV export and replay of `evaluate`."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, edit_eaf, find_cells, read_directory
from lxml import html

import elan_isl
from elan_isl import Failure, Keystrokes
from elan_isl.reports.evaluation import write_evaluation_report
from elan_isl.spans import Sign
from elan_isl.storage.sources import Sources
from elan_isl.tasks.gloss_recognition.breakdowns import estimate_proportion
from elan_isl.tasks.gloss_recognition.held_out import count_usable_examples
from elan_isl.tasks.gloss_recognition.metrics import Prediction

GLOSSED_FILES = ["a.eaf", "b.eaf", "c.eaf"]
UNSEEN_GLOSS = "=ONLY-IN-A"


def rename_gloss(file_names, old_gloss, new_gloss):
    for file_name in file_names:
        with edit_eaf(file_name) as root:
            for cell in find_cells(root, GLOSS):
                if cell[0].text == old_gloss:
                    cell[0].text = new_gloss


def get_span_counts(accuracies):
    return {name: accuracy.span_count for name, accuracy in accuracies.items()}


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def typed_corpus(corpus):
    """A corpus with two pointing glosses, and one gloss that occurs twice in a.eaf and in no other file."""
    rename_gloss(["a.eaf"], SIGNS[0], UNSEEN_GLOSS)
    rename_gloss(GLOSSED_FILES, SIGNS[1], "PT:PRO1")
    rename_gloss(GLOSSED_FILES, SIGNS[2], "PT:PRO2")
    return corpus


@pytest.mark.parametrize(
    ("success_count", "total_count", "expected_limits"),
    [(18, 24, (0.5510, 0.8800)), (0, 20, (0, 0.1611)), (1, 1, (0.2065, 1))],
)
def test_proportion_has_wilson_interval(success_count, total_count, expected_limits):
    proportion = estimate_proportion([index < success_count for index in range(total_count)])
    assert proportion.value == success_count / total_count
    assert (proportion.low, proportion.high) == pytest.approx(expected_limits, abs=1e-4)


def test_example_count_excludes_overlapping_and_later_spans():
    def create_sign(start_ms):
        return Sign(gloss="A", video="v", start_ms=start_ms, end_ms=start_ms + 500, tier="t", participant="p")

    queries = [create_sign(start_ms) for start_ms in (0, 1000, 1100, 2000)]
    assert count_usable_examples(queries, [create_sign(100)]) == [0, 1, 1, 1]
    assert count_usable_examples(queries, [create_sign(100)], is_replayed=True) == [0, 2, 2, 4]


def test_evaluate_groups_spans_by_type_example_count_and_signer(typed_corpus):
    evaluation = elan_isl.evaluate(GLOSSED_FILES)
    assert get_span_counts(evaluation.by_sign_type) == {"(lexical)": 12, "PT": 12}
    assert get_span_counts(evaluation.by_example_count) == {"0": 2, "2-4": 22}
    assert evaluation.by_example_count["0"].top5.value == 0
    assert sorted(accuracy.unseen.value for accuracy in evaluation.by_signer.values()) == [0, 0, 0.25]
    assert evaluation.overall.unseen.value == 2 / 24
    assert evaluation.overall.top1.value == pytest.approx(evaluation.top1)
    assert [(fold.example_count, fold.span_count) for fold in evaluation.folds] == 3 * [(16, 8)]
    assert all(evaluation.folds[span.fold - 1].signers == (span.signer,) for span in evaluation.spans)
    assert evaluation.keystrokes is None


def test_partial_candidate_counts_for_a_gloss_that_was_never_seen(corpus, run):
    for file_name in GLOSSED_FILES:
        rename_gloss([file_name], SIGNS[0], f"FS:{file_name}")
    summary = run("evaluate", *GLOSSED_FILES, "--csv", "spans.csv").stdout
    rows = [row for row in read_rows("spans.csv") if row["sign_type"] == "FS"]
    evaluation = elan_isl.evaluate(GLOSSED_FILES)
    assert {(row["top5"], row["partial_candidate"], row["gloss_or_prefix"]) for row in rows} == {("0", "FS:…", "1")}
    assert evaluation.non_lexical == evaluation.by_sign_type["FS"]
    assert evaluation.non_lexical.gloss_or_prefix.value == 1
    assert "Gloss or prefix" in summary


def test_prefixes_setting_overrides_learned_sign_types(typed_corpus):
    (typed_corpus / "elan-isl.toml").write_text("format = 1\nprefixes = []\n")
    assert get_span_counts(elan_isl.evaluate(GLOSSED_FILES).by_sign_type) == {"(lexical)": 24}


def test_replay_learns_each_span_only_after_ranking_it(typed_corpus):
    original_files = read_directory(typed_corpus)
    evaluation = elan_isl.evaluate(GLOSSED_FILES, replay=True)
    first, second = [span for span in evaluation.spans if span.true_gloss == UNSEEN_GLOSS]
    assert (first.example_count, second.example_count) == (0, 1)
    assert (first.is_correct(5), second.is_correct(5)) == (False, True)
    assert first.keystrokes == Keystrokes(unaided_count=11, aided_count=11)
    assert second.keystrokes == Keystrokes(unaided_count=11, aided_count=1)
    assert evaluation.keystrokes.aided_count == 23 + 11
    assert "replayed" in evaluation.method
    assert read_directory(typed_corpus) == original_files


def test_replayed_files_do_not_learn_from_each_other(corpus):
    elan_isl.train("c.eaf", "c.model", quick=True)
    rename_gloss(["a.eaf", "b.eaf"], SIGNS[0], UNSEEN_GLOSS)
    evaluation = elan_isl.evaluate(["a.eaf", "b.eaf"], model="c.model", replay=True)
    assert [span.example_count for span in evaluation.spans if span.true_gloss == UNSEEN_GLOSS] == [0, 1, 0, 1]


def test_summary_page_table_and_json_agree(typed_corpus, run):
    summary = run("evaluate", *GLOSSED_FILES, "--replay", "--csv", "spans.csv", "--report", "r.html").stdout
    metrics = json.loads(run("evaluate", *GLOSSED_FILES, "--replay", "--json").stdout)
    rows = read_rows("spans.csv")
    page = html.parse("r.html").getroot()
    page_rows = {row[0].text: [cell.text for cell in row[1:]] for row in page.iter("tr")}
    assert sum(int(row["top1"]) for row in rows) / 24 == metrics["overall"]["top1"]["value"]
    assert sum(int(row["aided_keystrokes"]) for row in rows) == metrics["keystrokes"]["aided_count"]
    assert all(row["top1"] == str(int(row["candidate_1"] == row["true_gloss"])) for row in rows)
    assert rows[0]["true_gloss"] == f"'{UNSEEN_GLOSS}"
    assert page_rows["All"][4] == "4.2% (0.7-20.2)"
    assert page_rows["PT"][0] == "12"
    assert "Wilson" in page.text_content()
    assert "4.2% (0.7-20.2)" in summary
    assert "Keystrokes saved" in summary


def test_skipped_span_counts_as_wrong_and_saves_no_keystroke(corpus):
    with edit_eaf("a.eaf") as root:
        for slot in root.findall("TIME_ORDER/TIME_SLOT")[-2:]:
            slot.set("TIME_VALUE", str(int(slot.get("TIME_VALUE")) + 600_000))
    evaluation = elan_isl.evaluate(GLOSSED_FILES, replay=True, csv="spans.csv")
    [row] = [row for row in read_rows("spans.csv") if row["skipped"]]
    assert (row["fold"], row["top5"], row["probability_5"]) == ("", "0", "")
    assert row["aided_keystrokes"] == row["unaided_keystrokes"]
    assert evaluation.by_example_count["(skipped)"].span_count == 1
    assert evaluation.overall.unseen.value == 0


@pytest.mark.parametrize("options", [["--csv", "a.eaf"], ["--csv", "r.html", "--report", "r.html"]])
def test_evaluate_rejects_unsafe_csv_path(corpus, run, options):
    original_files = read_directory(corpus)
    assert run("evaluate", *GLOSSED_FILES, *options).exit_code == 1
    assert read_directory(corpus) == original_files


def test_page_shows_parameter_names_as_words(corpus):
    failure = Failure(Path("d.eaf"), "d.eaf: no video is in `media_dirs`.")
    evaluation = replace(elan_isl.evaluate(GLOSSED_FILES), failures=(failure,))
    write_evaluation_report(Path("r.html"), evaluation, [Prediction("A", signer="")], 0.8, Sources())
    assert "no video is in the media dirs option." in Path("r.html").read_text("utf-8")
