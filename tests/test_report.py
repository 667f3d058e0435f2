"""The evaluation metrics, and the HTML pages."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, edit_eaf, find_cells, read_directory
from lxml import html
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from elan_isl import Candidate, Occurrence
from elan_isl.reports.charts import build_confusion_matrix
from elan_isl.reports.gallery import Section, Tile
from elan_isl.reports.html_page import render_template
from elan_isl.storage.sources import Sources
from elan_isl.tasks.gloss_recognition.metrics import Prediction, compute_mean_class_accuracy, compute_roc_auc

GLOSSED_FILES = ["a.eaf", "b.eaf", "c.eaf"]
MARKUP = '"><script>alert(1)</script>&É'
RELEASED_PREFIX = (
    '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="elan-isl">\n'
)
CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def create_prediction(true_gloss, candidates):
    return Prediction(true_gloss, signer="", is_in_vocabulary=True, candidates=tuple(candidates))


def read_grid_labels(matrix, tag):
    """Return the text of the label elements named `tag`, by grid line."""
    return {int(label.get("style").split(":")[1]): label.text for label in matrix.iter(tag)}


def test_metrics_match_scikit_learn_on_dense_scores():
    rng = np.random.default_rng(0)
    labels = rng.choice(5, 300, p=[0.5, 0.2, 0.1, 0.1, 0.1])
    one_hot_labels = np.eye(5)[labels]
    scores = (rng.random((300, 5)) + 0.4 * one_hot_labels) * (rng.random((300, 5)) < 0.7)
    scores[:, 0] += 0.01
    predictions = [
        create_prediction(str(label), (Candidate(str(index), row[index]) for index in np.argsort(-row) if row[index]))
        for label, row in zip(labels, scores, strict=True)
    ]
    assert compute_roc_auc(predictions) == pytest.approx(roc_auc_score(one_hot_labels, scores))
    assert compute_mean_class_accuracy(predictions) == pytest.approx(balanced_accuracy_score(labels, scores.argmax(1)))
    assert compute_roc_auc(predictions[:1]) is None


def test_confusion_matrix_aligns_cells_with_labels_near_diagonal():
    pairs = [(f"G{number}", f"G{number}") for number in range(300)] + 2 * [("G7", "G250"), ("G1", "ONLY-PREDICTED")]
    predictions = [create_prediction(true_gloss, [Candidate(gloss, 1)]) for true_gloss, gloss in pairs]
    predictions.append(Prediction("G3", signer=""))
    matrix = html.fromstring(render_template("confusion_matrix.html", matrix=build_confusion_matrix(predictions)))
    row_labels = read_grid_labels(matrix, "b")
    column_labels = read_grid_labels(matrix, "u")
    cell_counts = {}
    for cell in matrix.iter("i"):
        row, column = map(int, cell.get("style").split(";")[0].removeprefix("grid-area:").split("/"))
        cell_counts[row_labels[row], column_labels[column]] = int(cell.text)
        if column_labels[column] != "(no answer)":
            assert abs(row - column) <= 2
    assert cell_counts == {**Counter(pairs), ("G3", "(no answer)"): 1}


def test_evaluation_report_shows_metrics_escapes_text_and_loads_nothing(corpus, run):
    for name in GLOSSED_FILES:
        with edit_eaf(name) as root:
            root.find("TIER[@PARTICIPANT]").set("PARTICIPANT", MARKUP + name)
            for cell in find_cells(root, GLOSS):
                if cell[0].text == SIGNS[0]:
                    cell[0].text = MARKUP
    metrics = json.loads(run("evaluate", *GLOSSED_FILES, "--json", "--report", "r.html").stdout)
    content = (corpus / "r.html").read_bytes()
    page = html.fromstring(content)
    rows = {row[0].text: [cell.text for cell in row[1:]] for row in page.iter("tr")}
    assert rows["Mean class accuracy"][0] == f"{metrics['mean_class_accuracy']:.1%}"
    assert rows["ROC AUC"][0] == f"{metrics['roc_auc']:.3f}"
    assert rows[MARKUP][0] == "6"
    assert rows[MARKUP + "a.eaf"][0] == "8"
    assert rows["posture"] == [f"{metrics['stream_top1']['posture']:.1%}"]
    assert page.xpath("//polyline/@points")[0].count(",") == 24
    assert not page.xpath("//script | //*[@src or @href]")
    assert page.xpath("//meta[@http-equiv='Content-Security-Policy']/@content") == [CONTENT_SECURITY_POLICY]
    assert content.startswith(RELEASED_PREFIX.encode())
    assert "Saved the report" in run("evaluate", *GLOSSED_FILES, "--report", "r.html").stdout


def test_gallery_template_escapes_text():
    span = Occurrence(
        path=Path("a.eaf"),
        tier=MARKUP,
        participant="",
        annotation_id="a1",
        start_ms=0,
        end_ms=500,
        gloss=MARKUP,
        video=Path("a.mp4"),
        time_origin_ms=0,
        side=None,
    )
    content = render_template(
        "gallery.html",
        sources=Sources(),
        title=MARKUP,
        introduction=MARKUP,
        sections=[Section(MARKUP, [Tile(span, MARKUP)])],
        animations={},
        frame_px=144,
        frame_count=8,
    )
    page = html.fromstring(content)
    assert content.startswith(RELEASED_PREFIX)
    assert not page.xpath("//script")
    assert page.xpath("(//title | //h1 | //h2 | //li/b | //li/i)/text()") == 5 * [MARKUP]
    assert page.xpath("//li/span/@title") == [f"a.eaf, {MARKUP}"]


@pytest.mark.parametrize("report_name", ["a.eaf", "user.html", "missing/r.html", "new-name.eaf"])
def test_evaluate_rejects_unsafe_report_path_and_changes_no_file(corpus, run, report_name):
    (corpus / "user.html").write_text("<p>Written by the user</p>")
    original_files = read_directory(corpus)
    result = run("evaluate", *GLOSSED_FILES, "--report", report_name)
    assert result.exit_code == 1
    assert report_name in result.stderr
    assert read_directory(corpus) == original_files
