"""Tests of the bundled sign network and of fine-tuning it."""

# ruff: noqa: E402
import numpy as np
import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, edit_eaf, find_cells, read_values

import elan_isl
from elan_isl.compute.hardware import Hardware
from elan_isl.tasks.gloss_recognition.embedder import build_network_inputs, load_bundled_graph
from elan_isl.tasks.gloss_recognition.model_file import load_model
from elan_isl.tracking.sample_format import SAMPLE_FIELDS

torch = pytest.importorskip("torch", reason='fine-tuning needs the extra "train"')
import onnx

from elan_isl.training import fine_tuning
from elan_isl.training.onnx_io import export_network, get_learned_weights, load_network
from elan_isl.training.sign_network import SignNetwork

GLOSSED_FILES = ["a.eaf", "b.eaf", "c.eaf"]


def load_model_with_samples(path):
    return load_model(path, with_samples=True)


def embed_with_runtime(model, samples):
    return model.embedder.embed_samples(samples, Hardware(jobs=1))


def embed_with_torch(graph, samples):
    with torch.no_grad():
        return load_network(graph)(*map(torch.from_numpy, build_network_inputs(samples, SAMPLE_FIELDS))).numpy()


@pytest.fixture
def bundled_model(corpus):
    return load_model_with_samples(elan_isl.train("a.eaf", "quick.model", quick=True).model)


@pytest.fixture
def short_schedule(monkeypatch):
    monkeypatch.setattr(fine_tuning, "EPOCHS", {"trajectory": 6, "posture": 6, "pictures": 4})


def test_load_network_matches_onnx_runtime(bundled_model):
    embeddings = embed_with_torch(load_bundled_graph(), bundled_model.examples.samples)
    assert embeddings == pytest.approx(bundled_model.examples.embeddings, abs=1e-3)


def test_export_network_reproduces_loaded_graph():
    assert export_network(load_network(load_bundled_graph()), load_bundled_graph()) == load_bundled_graph()


def test_load_network_reads_the_linear_posture_stream_of_release_0_1_0():
    initializers = [
        onnx.numpy_helper.from_array(np.ones(weights.shape, np.float32), name)
        for name, weights in get_learned_weights(SignNetwork(posture_encoder_width=0)).items()
    ]
    graph = onnx.helper.make_model(onnx.helper.make_graph([], "weights", [], [], initializers)).SerializeToString()
    assert torch.equal(load_network(graph).posture.strong.weight, torch.ones(144, 750))


def test_bundled_graph_is_under_15_megabytes():
    assert len(load_bundled_graph()) < 15_000_000


@pytest.mark.parametrize("hand", [0, 1])
def test_embedding_depends_on_images_and_points_of_each_hand(bundled_model, hand):
    two_handed = bundled_model.examples.samples[3:4]
    blank_images = two_handed.copy()
    blank_images["pictures"][:, :, hand] = 0
    # The landmarks of the index and middle fingers are reversed.
    changed_points = two_handed.copy()
    changed_points["points"][:, :, hand, 5:13] = changed_points["points"][:, :, hand, 12:4:-1]
    original_embeddings = embed_with_runtime(bundled_model, two_handed)
    assert (abs(embed_with_runtime(bundled_model, blank_images) - original_embeddings).max(-1) > 0.005).tolist() == [
        [False, False, True]
    ]
    assert (abs(embed_with_runtime(bundled_model, changed_points) - original_embeddings).max(-1) > 0.005).tolist() == [
        [True, True, True]
    ]


def test_embedding_is_invariant_to_mirroring(bundled_model):
    samples = bundled_model.examples.samples
    mirrored = samples.copy()
    mirrored["points"] = samples["points"][:, :, ::-1] * [-1, 1, 1]
    mirrored["nose"] = samples["nose"] * [-1, 1]
    mirrored["pictures"] = samples["pictures"][:, :, ::-1, :, ::-1]
    assert embed_with_runtime(bundled_model, mirrored) == pytest.approx(bundled_model.examples.embeddings, abs=1e-3)


def test_train_updates_every_stream_and_saves_usable_model(corpus, run, short_schedule):
    result = run("train", *GLOSSED_FILES, "-o", "tuned.model")
    assert result.exit_code == 0
    assert "held-out spans" in result.stdout
    model = load_model_with_samples(corpus / "tuned.model")
    before, after = (get_learned_weights(load_network(graph)) for graph in (load_bundled_graph(), model.embedder.graph))
    for name in (
        "trajectory.pair.weight",
        "posture.hand.0.weight",
        "posture.strong.weight",
        "pictures.grey.0.weight",
        "pictures.skeleton.0.weight",
    ):
        assert not torch.equal(before[name], after[name])
    assert embed_with_torch(model.embedder.graph, model.examples.samples) == pytest.approx(
        model.examples.embeddings, abs=1e-3
    )
    assert 0 < sum(not sign.fitted for sign in model.examples.signs) < 12
    run("annotate", "new.eaf", "--model", "tuned.model")
    assert read_values("new.eaf") == SIGNS


def test_train_from_model_keeps_its_glosses_without_its_videos(corpus, short_schedule):
    with edit_eaf("c.eaf") as root:
        for cell in find_cells(root, GLOSS):
            cell[0].text = "NEW" if cell[0].text == SIGNS[3] else cell[0].text
    for name in ("a.eaf", "b.eaf"):
        with edit_eaf(name) as root:
            for cell in find_cells(root, GLOSS)[3::4]:
                cell[0].text = ""
    elan_isl.train(["a.eaf", "b.eaf"], "old.model", quick=True)
    (corpus / "a.mp4").unlink()
    assert elan_isl.train("c.eaf", "new.model", start_from="old.model").fine_tuning
    elan_isl.annotate("new.eaf", model="new.model")
    assert read_values("new.eaf") == [*SIGNS[:3], "NEW"]


@pytest.mark.parametrize("metric_name", ["_count_correct_top1", "_count_correct_suggestions"])
def test_train_discards_fine_tuned_network_if_either_metric_drops(corpus, short_schedule, monkeypatch, metric_name):
    scores = iter([4, 3])
    monkeypatch.setattr(fine_tuning, metric_name, lambda *_: next(scores))
    report = elan_isl.train(GLOSSED_FILES, "m.model")
    assert not report.fine_tuning.kept
    assert load_model_with_samples(report.model).embedder.graph == load_bundled_graph()
