"""End-to-end tests of cluster, search and audit."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, read_directory, read_spans, read_values, write_minimal_eaf
from lxml import html
from review_tools import read_annotations, set_values
from sklearn.cluster import AgglomerativeClustering

import elan_isl
from elan_isl.cli import COMMANDS
from elan_isl.corpus.recordings import read_recordings
from elan_isl.reports import gallery
from elan_isl.synthetic import write_eaf
from elan_isl.tasks.gloss_recognition.inference import find_group_glosses
from elan_isl.tasks.similarity import search_index
from elan_isl.tasks.similarity.clustering import cluster_vectors, compute_min_similarity

GROUP_TIER = f"{GLOSS}-group"
MARKUP_GLOSS = '=<b>"Á"&'


def replace_glosses(name, glosses):
    """Recreate the EAF called `name` with the same spans, labeled with `glosses`."""
    path = Path(f"{name}.eaf")
    old_spans = read_spans(path)
    path.unlink()
    new_spans = [(*span[:2], gloss) for span, gloss in zip(old_spans, glosses, strict=True)]
    write_eaf(path, Path(f"{name}.mp4"), new_spans, participant=name)


def set_first_gloss(name, gloss):
    set_values(f"{name}.eaf", GLOSS, **{read_annotations(Path(f"{name}.eaf"))[0].id: gloss})


def test_cluster_groups_across_files_and_annotate_propagates_one_gloss(corpus, run):
    replace_glosses("a", [""] * 8)
    replace_glosses("b", [""] * 7 + ["KNOWN"])
    result = run("cluster", "a.eaf", "b.eaf", "new.eaf")
    assert "19 of 19 unglossed spans in 4 groups" in result.stdout
    labels = read_values("new.eaf", GROUP_TIER)
    assert read_values("a.eaf", GROUP_TIER) == 2 * labels
    assert read_values("b.eaf", GROUP_TIER) == (2 * labels)[:7]
    assert len(set(labels)) == 4
    assert labels[3] == "G4"
    page = html.parse("groups.html")
    assert len(page.xpath("//section[1]//img[starts-with(@src, 'data:image/jpeg')]")) == 5
    assert "new" in page.xpath("//section[1]//span/text()")
    assert "shows the people" in page.xpath("string()")
    assert not re.search(r"https?:|<script", Path("groups.html").read_text())
    files_before = read_directory(corpus)
    assert run("cluster", "a.eaf", "b.eaf", "new.eaf").exit_code == 0
    assert read_directory(corpus) == files_before

    set_first_gloss("a", "HELLO")
    report = elan_isl.annotate(["a.eaf", "new.eaf"], only_empty=True)
    assert [suggestion.gloss for file in report.files for suggestion in file.tiers[0].suggestions].count("HELLO") == 2
    assert read_values("new.eaf") == ["HELLO", "", "", ""]


def test_find_group_glosses_requires_same_run_and_no_conflicting_gloss(corpus):
    def list_group_glosses():
        recordings, _ = read_recordings([Path("a.eaf"), Path("b.eaf")], ())
        return sorted((recording.path.stem, gloss) for (recording, _), gloss in find_group_glosses(recordings).items())

    for name in "ab":
        replace_glosses(name, [""] * 8)
        elan_isl.cluster(f"{name}.eaf")
    set_first_gloss("a", "ONE")
    assert list_group_glosses() == [("a", "ONE")]
    replace_glosses("a", [""] * 8)
    elan_isl.cluster(["a.eaf", "b.eaf"])
    set_first_gloss("a", "ONE")
    set_values("b.eaf", GROUP_TIER, **{read_annotations(Path("b.eaf"))[4].id: ""})
    assert list_group_glosses() == [("a", "ONE"), ("b", "ONE")]
    set_first_gloss("b", "TWO")
    assert list_group_glosses() == []


def test_cluster_reports_errors_before_changing_files(corpus, run):
    Path("groups.html").write_text("user content")
    files_before = read_directory(corpus)
    assert "will not be replaced" in run("cluster", "new.eaf").stderr
    assert "no empty span" in run("cluster", "a.eaf", "--no-page").stderr
    assert "between 0 and 1" in run("cluster", "new.eaf", "--likeness", "70").stderr
    assert "No two are alike" in run("cluster", "new.eaf", "--dry-run").stdout
    assert read_directory(corpus) == files_before


@pytest.mark.parametrize(("margin", "expected_group_count"), [(-0.005, 1), (0.005, 0)])
def test_cluster_converts_likeness_to_the_scale_of_the_bundled_network(corpus, margin, expected_group_count):
    reports = [elan_isl.search("new.eaf", like="new.eaf", at_ms=span[0] + 100) for span in read_spans("new.eaf")]
    max_similarity = max(report.hits[0].likeness for report in reports)
    likeness = (max_similarity + margin) ** (1 / 0.85)
    assert len(elan_isl.cluster("new.eaf", likeness=likeness, dry_run=True).groups) == expected_group_count


def test_compute_min_similarity_keeps_likeness_for_a_graph_without_posture_encoder():
    assert compute_min_similarity(0.55, b"posture.strong.weight") == 0.55


def test_cluster_vectors_matches_sklearn_average_linkage():
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(40, 16))
    vectors = (centers[rng.integers(40, size=600)] + rng.normal(size=(600, 16))).astype(np.float32)
    vectors[:6] = vectors[0]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    reference = AgglomerativeClustering(None, metric="cosine", linkage="average", distance_threshold=0.5)
    labels = reference.fit_predict(vectors)
    expected_groups = (np.flatnonzero(labels == label).tolist() for label in set(labels))
    groups = cluster_vectors(vectors, 0.5)
    assert sorted(map(sorted, groups)) == sorted(rows for rows in expected_groups if len(rows) > 1)
    assert list(map(len, groups)) == sorted(map(len, groups), reverse=True)


def test_search_finds_each_token_once_and_changes_no_eaf(corpus, run):
    shutil.copy("b.eaf", "copy.eaf")
    files_before = read_directory(corpus)
    at_ms = read_spans("a.eaf")[1][0] + 100
    report = elan_isl.search(corpus, like="a.eaf", at_ms=at_ms, limit=7)
    assert sorted(hit.span.gloss for hit in report.hits[:6]) == ["", *[SIGNS[1]] * 5]
    assert report.hits[6].span.gloss != SIGNS[1]
    assert report.query[0].gloss == SIGNS[1]
    table_rows = run("search", ".", "--like", f"a.eaf@{at_ms / 1000}", "--other-signers").stdout.splitlines()[2:]
    assert len(table_rows) == 20
    assert not any("a.eaf" in row for row in table_rows)
    [hit] = elan_isl.search(corpus, gloss=SIGNS[2], limit=1).hits
    assert (hit.span.path.name, hit.span.start_ms) == ("new.eaf", read_spans("new.eaf")[2][0])
    assert read_directory(corpus) == files_before
    model = elan_isl.train("a.eaf", "a.model", quick=True).model
    assert elan_isl.search("new.eaf", gloss=SIGNS[2], model=model, limit=1).hits[0].span.start_ms == hit.span.start_ms


def test_search_reuses_index_until_eaf_settings_or_video_changes(corpus, monkeypatch):
    def find_best_hit():
        return elan_isl.search(["a.eaf", "new.eaf"], gloss=SIGNS[0], limit=1).hits[0]

    first = find_best_hit()
    with monkeypatch.context() as patch:
        patch.delattr(search_index, "SignerCorpus")
        assert find_best_hit() == first
    set_first_gloss("new", "OTHER")
    assert find_best_hit().span.gloss == "OTHER"
    Path("elan-isl.toml").write_text('format = 1\n[spellings]\nRIGHT = ["OTHER"]\n')
    assert find_best_hit().span.gloss == "RIGHT"
    shutil.copyfile("a.mp4", "new.mp4")
    assert find_best_hit().likeness != first.likeness


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "not clear which sign"),
        (["--like", "a.eaf"], "needs the time"),
        (["--like", "a.eaf@5000"], "as ELAN shows it"),
        (["--like", "a.eaf@9:00"], "The nearest starts at 00:00:0"),
        (["--like", "gone.eaf@1"], "cannot find"),
        (["--gloss", "open-wav"], 'Did you mean "OPEN-WAVE"'),
        (["--gloss", "OPEN-WAVE", "--csv", "a.mp4"], "will not be replaced"),
        (["--gloss", "OPEN-WAVE", "--page", "a.eaf"], "must end in .html"),
    ],
)
def test_search_reports_cause_of_invalid_arguments(corpus, run, arguments, message):
    result = run("search", "a.eaf", *arguments)
    assert result.exit_code
    assert message in result.stderr


def test_search_escapes_glosses_in_csv_and_html_and_keeps_edited_csv(corpus, run, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_THUMBNAILS", 2)
    set_first_gloss("new", MARKUP_GLOSS)
    arguments = ["search", "a.eaf", "new.eaf", "--gloss", SIGNS[0], "--limit", 3, "--csv", "t.csv", "--page", "p.html"]
    assert run(*arguments).exit_code == 0
    assert run(*arguments).exit_code == 0  # The second run replaces the outputs of the first.
    rows = list(csv.DictReader(Path("t.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert rows[0]["gloss"] == f"'{MARKUP_GLOSS}"
    assert rows[0]["file"] == "new.eaf"
    assert len(rows) == 3
    page = html.parse("p.html")
    assert MARKUP_GLOSS in page.xpath("//b/text()")
    assert len(page.xpath("//img")) == 2
    assert len(page.xpath("//li")) == 3
    Path("t.csv").write_bytes(Path("t.csv").read_bytes() + b"user note")
    assert "will not be replaced" in run(*arguments).stderr


def test_audit_ranks_wrong_gloss_first_and_finds_duplicate_glosses(corpus, run):
    replace_glosses("b", [SIGNS[1], *SIGNS[1:], *SIGNS])
    report = elan_isl.audit(corpus)
    first = report.suspects[0]
    assert (first.span.path.name, first.span.gloss, first.likelier) == ("b.eaf", SIGNS[1], SIGNS[0])
    assert first.fit < report.suspects[1].fit / 2
    assert not report.twins
    replace_glosses("b", 2 * [*SIGNS[:3], "OTHER-NAME"])
    assert [set(pair.glosses) for pair in elan_isl.audit(corpus).twins] == [{"OTHER-NAME", SIGNS[3]}]
    result = run("audit", ".", "--limit", 2, "--csv", "t.csv", "--page", "p.html")
    assert "OTHER-NAME (2)" in result.stdout
    assert len(Path("t.csv").read_text().splitlines()) == 4
    assert len(html.parse("p.html").xpath("//img")) == 4
    assert "not two glosses" in run("audit", "new.eaf").stderr


def test_clean_removes_plugin_search_tiers_unless_user_edited(tmp_path):
    path = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["A"], "ISL-similar": ["1: 0.83"], "ISL-similar-1": ["yes"]})
    assert '"yes" on "ISL-similar-1"' in elan_isl.clean(path).failures[0].message
    set_values(path, "ISL-similar-1", a21="")
    assert elan_isl.clean(path).files[0].removed_tiers == ("ISL-similar", "ISL-similar-1")


def test_help_lists_every_command_once_under_a_stage(run):
    stages = run("--help").stdout.partition("Get ready:")[2]
    assert re.findall(r"^  (\S+)", stages, re.MULTILINE) == [command.name for command in COMMANDS]
    assert "Start from bare video:\n  segment" in stages
