"""Tests of `train`, `evaluate` and the model file."""

import json
import os
import shutil
import zipfile
from functools import partial
from pathlib import Path

import onnx
import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, SUGGESTED, edit_eaf, find_cells, read_directory, read_spans, read_values
from onnx import TensorProto, helper

import elan_isl
from elan_isl import ModelError
from elan_isl.synthetic import write_eaf
from elan_isl.tasks.gloss_recognition.classifier import Novelty, SpanKind
from elan_isl.tasks.gloss_recognition.model_file import load_model
from elan_isl.tasks.gloss_recognition.ranking_features import FEATURE_NAMES

GLOSSED_FILES = ["a.eaf", "b.eaf", "c.eaf"]


@pytest.fixture
def model_path(corpus):
    """Return the path of a model with the 16 examples of a.eaf and b.eaf."""
    return elan_isl.train(["a.eaf", "b.eaf"], "ab.model", quick=True).model


def edit_member(path, name, transform):
    """Replace the member `name` of the archive at `path` with `transform` of its content."""
    with zipfile.ZipFile(path) as archive:
        members = {member_name: archive.read(member_name) for member_name in archive.namelist()}
    members[name] = transform(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member_name, content in members.items():
            archive.writestr(member_name, content)


def extend_graph(path, nodes=(), initializers=()):
    """Append `nodes` and `initializers` to the network of the model at `path`."""

    def transform_network(content):
        network = onnx.load_from_string(content)
        network.graph.node.extend(nodes)
        network.graph.initializer.extend(initializers)
        return network.SerializeToString()

    edit_member(path, "network.onnx", transform_network)


def update_metadata(path, **fields):
    """Set `fields` in the metadata of the model at `path`."""
    edit_member(path, "model.json", lambda content: json.dumps(json.loads(content) | fields))


def set_feature_weights(path, weights):
    """Replace the weights of every calibration of the model at `path` with `weights`, a mapping by feature name."""
    with zipfile.ZipFile(path) as archive:
        calibrations = json.loads(archive.read("model.json"))["calibrations"]
    update_metadata(path, calibrations={name: stored | {"weights": weights} for name, stored in calibrations.items()})


def build_external_tensor():
    """Return a tensor whose data ONNX Runtime would read from another file."""
    tensor = TensorProto(name="external", data_type=TensorProto.UINT8, dims=[4], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="a.eaf")
    return tensor


def test_annotate_with_model_handles_file_without_glosses(model_path, run):
    assert run("annotate", "new.eaf", "--model", model_path).exit_code == 0
    assert read_values("new.eaf") == SIGNS
    assert b"model ab.model " in Path("new.eaf").read_bytes()


def test_annotate_adds_file_glosses_to_examples_without_modifying_model(model_path):
    content_before = model_path.read_bytes()
    write_eaf(Path("extra.eaf"), Path("c.mp4"), [(*read_spans("c.eaf")[0][:2], "NEW-GLOSS")], participant="P")
    report = elan_isl.annotate(["a.eaf", "extra.eaf", "new.eaf"], model=model_path)
    assert report.example_count == 17
    assert report.gloss_count == 5
    assert "NEW-GLOSS" in [candidate.gloss for candidate in report.files[-1].tiers[0].suggestions[0].candidates]
    assert model_path.read_bytes() == content_before


def test_search_finds_model_examples_stored_under_old_spelling(model_path):
    expected_hits = elan_isl.search("new.eaf", gloss=SIGNS[1], model=model_path).hits
    Path("elan-isl.toml").write_text(f'format = 1\n[spellings]\nRESPELLED = ["{SIGNS[1]}"]\n', "utf-8")
    hits = elan_isl.search("new.eaf", gloss="RESPELLED", model=model_path).hits
    assert hits[0].span.start_ms == read_spans("new.eaf")[1][0]
    assert [hit.likeness for hit in hits] == [hit.likeness for hit in expected_hits]


def test_train_from_model_keeps_examples_and_applies_corrections(model_path, run):
    options = ["--from", model_path, "-o", model_path, "--quick"]
    Path("b.mp4").unlink()
    with edit_eaf("a.eaf") as root:
        find_cells(root, GLOSS)[0][0].text = "WRONG"
    assert "24 examples of 5 glosses" in run("train", "a.eaf", "c.eaf", *options).stdout
    with edit_eaf("a.eaf") as root:
        find_cells(root, GLOSS)[0][0].text = SIGNS[0]
    assert "24 examples of 4 glosses" in run("train", "a.eaf", *options).stdout


def test_train_from_model_removes_doubted_example_and_keeps_other_hand_tier(model_path):
    left_hand_span = (*read_spans("a.eaf")[1][:2], "HOLD")
    write_eaf(Path("left.eaf"), Path("a.mp4"), [left_hand_span], participant="Signer1", tier="GlossL")
    with edit_eaf("a.eaf") as root:
        find_cells(root, GLOSS)[0][0].text = "?" + SIGNS[0]
    assert elan_isl.train("a.eaf", model_path, start_from=model_path, quick=True).example_count == 15
    assert elan_isl.train("left.eaf", model_path, start_from=model_path, quick=True).example_count == 16


def test_train_does_not_replace_model_if_input_file_fails(model_path, run):
    content_before = model_path.read_bytes()
    Path("b.mp4").unlink()
    result = run("train", "a.eaf", "b.eaf", "-o", model_path, "--quick")
    assert result.exit_code == 1
    assert "b.mp4" in result.stderr
    assert model_path.read_bytes() == content_before


def test_train_rejects_suggestions_as_training_data(model_path, run):
    run("annotate", "new.eaf", "--model", model_path)
    assert "no gloss to learn from" in run("train", "new.eaf", "-o", "m", "--quick").stderr
    assert "holds suggestions" in run("train", "new.eaf", "-o", "m", "--quick", "--tier", SUGGESTED).stderr
    assert not Path("m").exists()


def test_model_file_contains_no_participant_name_or_path(model_path):
    with zipfile.ZipFile(model_path) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert [text for text in (b"Signer1", b"a.mp4", b"a.eaf", b".py") if text in content] == []


@pytest.mark.parametrize("output_path", ["a.eaf", "a.mp4", "missing/m.model", "."])
def test_train_rejects_invalid_output_path_and_modifies_nothing(corpus, run, output_path):
    files_before = read_directory(corpus)
    assert run("train", "b.eaf", "-o", output_path, "--quick").exit_code == 1
    assert read_directory(corpus) == files_before


def test_train_without_torch_suggests_quick_option(corpus, run, monkeypatch):
    monkeypatch.setattr("elan_isl.training.find_spec", lambda name: None)
    assert "--quick" in run("train", "a.eaf", "-o", "m").stderr


@pytest.mark.parametrize(
    ("corrupt_model", "expected_message"),
    [
        (Path.unlink, "cannot be read"),
        (lambda path: os.truncate(path, 100_000), "is damaged"),
        (partial(shutil.copy, "a.eaf"), "is damaged"),
        (partial(edit_member, name="embeddings.bin", transform=lambda content: content[:-2]), "is damaged"),
        (partial(edit_member, name="embeddings.bin", transform=lambda content: content * 50), "is damaged"),
        (partial(edit_member, name="network.onnx", transform=lambda content: content[:5000]), "is damaged"),
        (partial(update_metadata, examples=[{"gloss": 3}] * 16), "is damaged"),
        (partial(update_metadata, format=99), "is in format 99"),
        (partial(extend_graph, initializers=[build_external_tensor()]), "reads another file"),
        (
            partial(extend_graph, nodes=[helper.make_node("Constant", [], ["c"], value=build_external_tensor())]),
            "reads another file",
        ),
        (
            partial(extend_graph, nodes=[helper.make_node("Relu", ["nose"], ["c"], domain="com.microsoft")]),
            "custom operator",
        ),
        (partial(extend_graph, nodes=[helper.make_node("Loop", [], ["c"], body=onnx.GraphProto(name="b"))]), "loops"),
    ],
)
def test_annotate_rejects_corrupt_or_unsafe_model(model_path, run, corrupt_model, expected_message):
    corrupt_model(model_path)
    files_before = read_directory(".")
    result = run("annotate", "new.eaf", "--model", model_path)
    assert result.exit_code == 1
    assert "ab.model: " in result.stderr
    assert expected_message in result.stderr
    assert read_directory(".") == files_before


def test_load_model_gives_missing_feature_weight_zero(model_path):
    weights = {name: index + 1.0 for index, name in enumerate(FEATURE_NAMES)}
    missing_name = FEATURE_NAMES[1]
    del weights[missing_name]
    set_feature_weights(model_path, weights)
    calibration = load_model(model_path).calibrations[SpanKind(Novelty.NEW_SIGNER)]
    assert dict(zip(FEATURE_NAMES, calibration.weights, strict=True)) == weights | {missing_name: 0}


def test_load_model_rejects_unknown_feature(model_path):
    set_feature_weights(model_path, dict.fromkeys([*FEATURE_NAMES, "unknown feature"], 0.5))
    with pytest.raises(ModelError, match=r"ab\.model: "):
        load_model(model_path)


def test_evaluate_splits_by_participant_and_counts_every_glossed_span(corpus, run):
    with edit_eaf("a.eaf") as root:
        for cell in find_cells(root, GLOSS)[0::4]:
            cell[0].text = "ONLY-THIS-SIGNER"
    metrics = json.loads(run("evaluate", *GLOSSED_FILES, "new.eaf", "--json").stdout)
    assert metrics["method"] == "3-fold cross-validation by participant"
    assert metrics["span_count"] == 24
    assert metrics["known"] == 22 / 24
    assert metrics["top5"] == 22 / 24
    assert 18 / 24 <= metrics["top1"] <= 22 / 24
    assert 0 < metrics["precision"] * metrics["coverage"] <= metrics["top1"]


def test_evaluate_reports_fallback_split_with_one_participant(corpus, run):
    for name in GLOSSED_FILES:
        with edit_eaf(name) as root:
            root.find("TIER").set("PARTICIPANT", "Same")
    assert "by file (too few participants" in run("evaluate", *GLOSSED_FILES).stdout
    assert "by stretch of time (only one recording" in run("evaluate", "a.eaf").stdout


def test_evaluate_excludes_converted_copy_of_training_video(model_path):
    Path("a.mp4").write_bytes(Path("a.mp4").read_bytes().replace(b"Lavf", b"Lavg"))
    report = elan_isl.evaluate(["a.eaf", "c.eaf"], model=model_path)
    assert report.span_count == 8
    assert report.already_learned == 8


def test_evaluate_excludes_renamed_copy_of_training_video(model_path, run):
    shutil.copy("a.mp4", "renamed.mp4")
    spans = [(start_ms + 40, end_ms, gloss) for start_ms, end_ms, gloss in read_spans("a.eaf")]
    write_eaf(Path("renamed.eaf"), Path("renamed.mp4"), spans, participant="X")
    report = elan_isl.evaluate(["renamed.eaf", "c.eaf"], model=model_path)
    assert report.span_count == 8
    assert report.already_learned == 8
    assert report.top1 == 1
    result = run("evaluate", "renamed.eaf", "--model", model_path)
    assert result.exit_code == 1
    assert "learned from all of these spans" in result.stderr
