"""Tests of the thesis's networks: their inputs, training and options."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from conftest import SIGNS
from eaf_tools import CANDIDATES, read_values

import elan_isl
from elan_isl import Device, Experiment
from elan_isl.compute.hardware import Hardware
from elan_isl.options import FRAME_COUNTS, Fusion, ThesisStream, ignore_progress
from elan_isl.tasks.gloss_recognition.model_file import load_model
from elan_isl.tasks.gloss_recognition.thesis_inputs import FLOW_SCALE_PX, build_thesis_input
from elan_isl.tracking.sample_format import HAND_IMAGE_PX, TIMESTEP_COUNT, compute_hand_square

GLOSSED_FILES = ["a.eaf", "b.eaf", "c.eaf"]


@pytest.fixture
def examples(corpus):
    model = elan_isl.train(GLOSSED_FILES, "quick.model", quick=True).model
    return load_model(model, with_samples=True).examples


@pytest.fixture
def thesis_training(monkeypatch):
    pytest.importorskip("onnxscript", reason='training needs the extra "train"')
    module = pytest.importorskip("elan_isl.training.thesis_training", exc_type=ImportError)
    monkeypatch.setattr(module, "BATCH_SIZE", 16)
    monkeypatch.setattr(module, "EPOCHS", 25)
    monkeypatch.setattr(module, "MIN_TRAINING_EXAMPLES", 12)
    return module


@pytest.mark.parametrize("stream", ThesisStream)
def test_build_thesis_input_is_bounded_and_constant_for_missing_hand(examples, stream):
    one_handed, two_handed = build_thesis_input(stream, 5, examples.samples[[0, 3]])
    assert one_handed.shape[:2] == (2, 5)
    assert abs(two_handed).max() <= 1
    assert [np.ptp(hand) > 0 for hand in (*one_handed, *two_handed)] == [False, True, True, True]


@pytest.mark.parametrize("stream", ["dense-flow", "sparse-flow"])
@pytest.mark.parametrize("moves_within_image", [False, True])
def test_build_thesis_input_measures_rightward_flow(examples, stream, moves_within_image):
    sample = examples.samples[:1].copy()
    points = sample["points"][0, 6].astype(float)
    images = sample["pictures"][0, 6].copy()
    pixel_size = compute_hand_square(points[1, :, :2])[1].item() / HAND_IMAGE_PX
    for timestep in range(TIMESTEP_COUNT):
        moved_px = timestep // 3 - 2
        sample["points"][0, timestep] = points + (0 if moves_within_image else [moved_px * pixel_size, 0, 0])
        sample["pictures"][0, timestep] = np.roll(images, moved_px * moves_within_image, axis=-1)
    flow_x, flow_y = FLOW_SCALE_PX * build_thesis_input(stream, 4, sample)[0, 1, 2]
    assert np.median(flow_x[flow_x != 0]) == pytest.approx(1, abs=0.2)
    assert np.median(flow_y[flow_x != 0]) == pytest.approx(0, abs=0.2)


def test_train_with_thesis_preset_saves_usable_model(corpus, run, thesis_training):
    result = run("train", *GLOSSED_FILES, "-o", "t.model", "--preset", "thesis", "--streams", "Hands, keypoints")
    assert "Trained a new network: hands + keypoints, 6 frames, fusion stack, preset thesis" in result.stdout
    with zipfile.ZipFile("t.model") as archive:
        assert str(Path(elan_isl.__file__).parent).encode() not in archive.read("network.onnx")
    model = load_model(Path("t.model"), with_samples=True)
    embeddings = model.embedder.embed_samples(model.examples.samples, Hardware())
    assert embeddings == pytest.approx(model.examples.embeddings, abs=2e-3)
    assert 0 < sum(not sign.fitted for sign in model.examples.signs) < 12
    run("annotate", "new.eaf", "--model", "t.model")
    assert [text.split()[0] for text in read_values("new.eaf", CANDIDATES)] == SIGNS
    assert "Pass --quick" in run("train", "a.eaf", "-o", "u.model", "--from", "t.model").stderr


@pytest.mark.parametrize(("frame_count", "fusion"), list(zip(FRAME_COUNTS, [*Fusion, *Fusion], strict=False)))
def test_thesis_embedding_depends_on_every_stream(examples, thesis_training, frame_count, fusion):
    thesis_training.EPOCHS = 1
    model = thesis_training.ThesisModel(
        Experiment(list(ThesisStream), frame_count, fusion), examples, Device.CPU, ignore_progress
    )
    inputs = model.build_inputs(examples.samples[3:4])
    original_embeddings = model.network(*inputs).detach()
    assert original_embeddings.norm(dim=-1).tolist() == [pytest.approx([0, 0, 1])]
    for changed_index in range(len(inputs)):
        changed_inputs = [tensor.flip(2) if index == changed_index else tensor for index, tensor in enumerate(inputs)]
        assert not model.network(*changed_inputs).allclose(original_embeddings)


def test_evaluate_excludes_test_signer_from_training(corpus, run, thesis_training, monkeypatch):
    train_network = thesis_training.ThesisModel._train_network
    training_signers = []

    def record_signers(self, examples, report_step):
        training_signers.append({sign.signer for sign in examples.signs})
        return train_network(self, examples, report_step)

    monkeypatch.setattr(thesis_training.ThesisModel, "_train_network", record_signers)
    metrics = json.loads(run("evaluate", *GLOSSED_FILES, "--streams", "skeletons", "--frames", "4", "--json").stdout)
    assert len(training_signers) == 3
    assert not set.intersection(*training_signers)
    assert metrics["top1"] > 0.8
    assert list(metrics["stream_top1"]) == ["pictures"]
    assert "skeletons, 4 frames" in metrics["method"]


def test_thesis_augmentation_either_rotates_or_adds_noise(examples, thesis_training):
    samples = examples.samples[[0] * 200]
    augmented = thesis_training.TRAINING_PRESETS["thesis"].augment_samples(samples, np.random.default_rng(0))
    before, after = (batch["points"][:, 6, 1, 12, :2].astype(float) @ [1, 1j] for batch in (samples, augmented))
    degrees = np.angle(after / before, deg=True).round()
    assert set(degrees) == {-10, -5, 0, 5, 10}
    white_fractions = (augmented["pictures"][:, :, 0] == 255).mean(axis=(1, 2, 3))
    assert not white_fractions[degrees != 0].any()
    assert white_fractions[white_fractions > 0].mean() == pytest.approx(0.025, abs=0.002)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["evaluate", "--streams", "hands,face"], 'no stream "face"'),
        (["evaluate", "--streams", ""], "Choose from: hands, skeletons"),
        (["evaluate", "--frames", "9"], "4 to 8"),
        (["evaluate", "--fusion", "sum"], "stack, join, average"),
        (["evaluate", "--streams", "hands", "--model", "m"], "Omit either --model or"),
        (["train", "-o", "m", "--quick", "--preset", "thesis"], "Omit either --quick or"),
    ],
)
def test_cli_rejects_invalid_experiment_options(corpus, run, arguments, expected_message):
    result = run(*arguments, "a.eaf")
    assert result.exit_code == 1
    assert expected_message in result.stderr


def test_train_writes_no_model_with_too_few_examples(corpus, run, thesis_training):
    assert "at least 12 examples" in run("train", "a.eaf", "-o", "m", "--streams", "hands").stderr
    assert not (corpus / "m").exists()
