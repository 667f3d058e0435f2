"""Backward compatibility of model files. This module defines format 1 literally, so its data must never change."""

import json
import zipfile

import numpy as np
import onnx.parser
import pytest

from elan_isl.compute.hardware import Hardware
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier, Novelty, SpanKind
from elan_isl.tasks.gloss_recognition.model_file import load_model

NETWORK_TEXT = """
<ir_version: 8, opset_import: ["": 18]>
first_points (float[n,12,2,21,3] points, float[n,2] nose, float[n,6,2,32,32] pictures) => (float[n,3,192] embeddings) {
    row = Constant<value_ints = [-1, 3, 504]>()
    start = Constant<value_ints = [0, 0, 0]>()
    end = Constant<value_ints = [1000000, 3, 192]>()
    rows = Reshape(points, row)
    embeddings = Slice(rows, start, end)
}
"""
FEATURE_NAMES = [
    *("trajectory: nearest example", "trajectory: mean of examples"),
    *("posture: nearest example", "posture: mean of examples"),
    *("pictures: nearest example", "pictures: mean of examples"),
    *("share of the blend", "log of example count", "log of the signer's example count"),
    *("crowding", "log of length", "bias"),
]
SAMPLE_DTYPE = [("points", "<f2", (12, 2, 21, 3)), ("nose", "<f2", 2), ("pictures", "u1", (12, 2, 32, 32))]


def test_load_model_reads_all_of_format_1(tmp_path):
    samples = np.zeros(2, SAMPLE_DTYPE)
    samples["points"].reshape(2, 3, 504)[[0, 1], :, [0, 1]] = 1
    samples["pictures"][1] = 7
    thresholds = {percent: percent / 200 for percent in range(50, 100)}
    calibration = {"weights": dict.fromkeys(FEATURE_NAMES, 0.5), "thresholds": thresholds}
    example = {
        "video": "v",
        "start_ms": 0,
        "end_ms": 500,
        "tier": "t",
        "participant": "p",
        "fitted": False,
        "entry": "",
    }
    metadata = {
        "kind": "elan-isl model",
        "format": 1,
        "made_by": "elan-isl 0.1.0",
        "calibrations": dict.fromkeys(["known video", "new video", "new signer"], calibration),
        "examples": [example | {"gloss": "ÉIRE"}, example | {"gloss": "HOUSE", "video": "w", "entry": "Signbank 12"}],
    }
    with zipfile.ZipFile(tmp_path / "old.model", "w") as archive:
        archive.writestr("model.json", json.dumps(metadata))
        archive.writestr("network.onnx", onnx.parser.parse_model(NETWORK_TEXT).SerializeToString())
        archive.writestr("embeddings.bin", np.eye(2, 192, dtype="<f2").repeat(3, axis=0).tobytes())
        archive.writestr("samples.bin", samples.tobytes())

    model = load_model(tmp_path / "old.model", with_samples=True)
    assert [(sign.gloss, sign.entry) for sign in model.examples.signs] == [("ÉIRE", ""), ("HOUSE", "Signbank 12")]
    assert model.examples.samples["pictures"].mean(axis=(1, 2, 3, 4)).tolist() == [0, 7]
    embeddings = model.embedder.embed_samples(model.examples.samples, Hardware())
    assert embeddings == pytest.approx(model.examples.embeddings)
    assert model.calibrations[SpanKind(Novelty.NEW_SIGNER)].weights[: len(FEATURE_NAMES)] == (0.5,) * len(FEATURE_NAMES)
    assert model.calibrations[SpanKind(Novelty.NEW_SIGNER)].get_threshold(0.8) == 0.4
    rankings = GlossClassifier(model.examples, model.calibrations).rank_spans(model.examples)
    # A span is never an example for itself, so each is ranked with the gloss of the other.
    assert [ranking.candidates[0].gloss for ranking in rankings] == ["HOUSE", "ÉIRE"]
