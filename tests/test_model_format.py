"""Tests of what format 2 adds to the model file: context words, span kinds and reliability."""

import json
import math
import shutil
import zipfile

import numpy as np
import pytest
from test_context import GLOSS_WORDS, make_sentences
from test_models import update_metadata

from elan_isl import ModelError
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.embedder import load_bundled_graph
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.model_file import load_model, save_model
from elan_isl.tracking.sample_format import SAMPLE_DTYPE


def read_metadata(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The path of a model whose examples have context, with those examples and their calibrations."""
    spans = make_sentences(1, GLOSS_WORDS).select_rows(np.arange(80))
    examples = Examples(spans.signs, spans.embeddings, np.zeros(len(spans), SAMPLE_DTYPE))
    calibrations = GlossClassifier(examples).get_calibrations()
    path = tmp_path_factory.mktemp("model") / "context.model"
    save_model(path, load_bundled_graph(), examples, calibrations, None)
    return path, examples, calibrations


@pytest.fixture
def model_path(saved, tmp_path):
    """A modifiable copy of the saved model."""
    return shutil.copy(saved[0], tmp_path / "copy.model")


def test_model_round_trip_keeps_context_and_calibrations(saved):
    path, examples, calibrations = saved
    model = load_model(path)
    assert [sign.context for sign in model.examples.signs] == [sign.context for sign in examples.signs]
    assert model.calibrations == calibrations
    assert not any(calibration.is_default for calibration in model.calibrations.values())


def test_metadata_has_documented_keys(saved):
    metadata = read_metadata(saved[0])
    cases = ["known video", "new passage", "new video", "new signer"]
    assert metadata["format"] == 2
    assert set(metadata["calibrations"]) == {*cases, *(f"{case}, with context" for case in cases)}
    reliability = metadata["calibrations"]["new video"]["reliability"]
    assert set(reliability) == {"known_fraction", "slope", "intercept", "example_counts"}


@pytest.mark.parametrize(
    "fields",
    [
        {"known_fraction": 1.5},
        {"slope": math.nan},
        {"intercept": None},
        {"example_counts": [1, 0]},
        {"example_counts": [-20] * 101},
    ],
)
def test_load_model_rejects_invalid_reliability(model_path, fields):
    calibrations = read_metadata(model_path)["calibrations"]
    calibrations["new video"]["reliability"] |= fields
    update_metadata(model_path, calibrations=calibrations)
    with pytest.raises(ModelError, match="is damaged"):
        load_model(model_path)


@pytest.mark.parametrize(
    "context", [None, ["word"], [["word", -1]], [["word", 8001]], [["word", math.inf]], [[None, 0]], [["\ud800", 0]]]
)
def test_load_model_rejects_invalid_context(model_path, context):
    examples = read_metadata(model_path)["examples"]
    examples[0]["context"] = context
    update_metadata(model_path, examples=examples)
    with pytest.raises(ModelError, match="is damaged"):
        load_model(model_path)
