"""The gloss model and its file: a sign network, examples, calibrations and an optional segmenter."""

import hashlib
import logging
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from elan_isl.corpus.context_words import MAX_WORD_DISTANCE_MS
from elan_isl.errors import ModelError
from elan_isl.spans import Sign
from elan_isl.storage.model_archive import UNKNOWN_ORIGIN, ArchiveReader, ModelArchive, ModelOrigin, format_model_name
from elan_isl.tasks.gloss_recognition.calibration import PRECISION_PERCENTS, Calibration
from elan_isl.tasks.gloss_recognition.classifier import Calibrations, Novelty, SpanKind
from elan_isl.tasks.gloss_recognition.embedder import Embedder, load_bundled_graph
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.graph_validation import validate_graph
from elan_isl.tasks.gloss_recognition.ranking_features import FEATURE_NAMES
from elan_isl.tasks.gloss_recognition.reliability import PROBABILITY_GRID, Reliability
from elan_isl.tasks.segmentation.network import Segmenter
from elan_isl.tracking.sample_format import EMBEDDING_SIZE, EMBEDDING_STREAMS, SAMPLE_DTYPE, Samples

logger = logging.getLogger(__name__)

MAX_EXAMPLES = 200_000
MAX_MEMBER_BYTES = 100_000_000
MAX_METADATA_BYTES = 300_000_000
MAX_TIME_MS = 2**60
INVALID_XML_PATTERN = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")

METADATA_MEMBER = "model.json"
NETWORK_MEMBER = "network.onnx"
EMBEDDINGS_MEMBER = "embeddings.bin"
SAMPLES_MEMBER = "samples.bin"
SEGMENTER_MEMBER = "segmenter.bin"
MODEL_ARCHIVE = ModelArchive(
    kind="elan-isl model",
    format_version=2,
    description="model",
    command="train",
    metadata_name=METADATA_MEMBER,
    weights_name=NETWORK_MEMBER,
    max_metadata_bytes=MAX_METADATA_BYTES,
)


@dataclass(frozen=True)
class Model:
    """A loaded model."""

    name: str
    """The name that is recorded in the files that the model annotates."""
    embedder: Embedder
    examples: Examples
    calibrations: Calibrations
    segmenter: Segmenter | None = None
    """None unless the segmenter was adapted to a corpus."""
    path: Path | None = None
    """None for the bundled model."""


def load_model(path: Path | None, with_samples: bool = False) -> Model:
    """Load and validate a model file.

    Args:
        path: The file. If None, the result is the bundled network with no examples.
        with_samples: Whether to load the examples' samples, which only training needs.

    Raises:
        ModelError: If the file is unreadable, damaged or unsafe.
    """
    if path is None:
        embedder = Embedder(load_bundled_graph())
        embeddings = np.zeros((0, len(EMBEDDING_STREAMS), EMBEDDING_SIZE), np.float32)
        examples = Examples([], embeddings, np.zeros(0, SAMPLE_DTYPE))
        return Model(format_model_name("bundled", embedder.id), embedder, examples, calibrations={})

    with MODEL_ARCHIVE.open_reader(path) as reader:
        examples = _read_examples(reader, with_samples)
        calibrations = _parse_calibrations(reader.metadata["calibrations"])
        embedder = Embedder(reader.read_member(NETWORK_MEMBER, MAX_MEMBER_BYTES))
        validate_graph(embedder)
        segmenter = None
        if reader.has_member(SEGMENTER_MEMBER):
            segmenter = Segmenter.from_bytes(reader.read_member(SEGMENTER_MEMBER, MAX_MEMBER_BYTES))
    name = format_model_name(path.name, hashlib.sha256(reader.metadata_bytes + embedder.id.encode()).hexdigest())
    logger.info("Loaded model %s, with %d examples", name, len(examples))
    return Model(name, embedder, examples, calibrations, segmenter, path)


def iterate_model_samples(model: Model, signs: Collection[Sign]) -> Iterator[tuple[Sign, Samples]]:
    """Yield each of `signs` that `model` stores, with its sample, without holding all samples in memory.

    Signs are matched by their video, tier and times, since their glosses may have been renamed.
    """
    if model.path is None or not signs:
        return
    signs_by_key = {(sign.video, sign.tier, sign.start_ms, sign.end_ms): sign for sign in signs}
    with MODEL_ARCHIVE.open_reader(model.path) as reader:
        stored_signs = list(map(_parse_sign, reader.metadata["examples"]))
        with reader.open_member(SAMPLES_MEMBER, len(stored_signs) * SAMPLE_DTYPE.itemsize) as stream:
            for row, stored in enumerate(stored_signs):
                if sign := signs_by_key.get((stored.video, stored.tier, stored.start_ms, stored.end_ms)):
                    stream.seek(row * SAMPLE_DTYPE.itemsize)
                    yield sign, np.frombuffer(stream.read(SAMPLE_DTYPE.itemsize), SAMPLE_DTYPE, count=1)


def save_model(
    path: Path,
    graph: bytes,
    examples: Examples,
    calibrations: Calibrations,
    segmenter: Segmenter | None = None,
    origin: ModelOrigin = UNKNOWN_ORIGIN,
) -> None:
    """Write a model file atomically.

    Args:
        path: The file, which must be new or a model file.
        graph: The sign network in ONNX form.
        examples: The examples, with their samples.
        calibrations: The calibration for each kind of span.
        segmenter: The adapted segmenter, if there is one.
        origin: What the model was made from.
    """
    assert examples.samples is not None
    metadata = {
        "calibrations": {
            _format_kind(kind): _serialize_calibration(calibration) for kind, calibration in calibrations.items()
        },
        "examples": list(map(_serialize_sign, examples.signs)),
    }
    members = {
        NETWORK_MEMBER: graph,
        EMBEDDINGS_MEMBER: examples.embeddings.astype("<f2").tobytes(),
        SAMPLES_MEMBER: examples.samples.tobytes(),
    }
    if segmenter:
        members[SEGMENTER_MEMBER] = segmenter.to_bytes()
    compressed_members = {METADATA_MEMBER, SAMPLES_MEMBER, SEGMENTER_MEMBER}
    MODEL_ARCHIVE.write_members(path, metadata, members, compressed_members, origin)


def _read_examples(reader: ArchiveReader, with_samples: bool) -> Examples:
    example_count = len(reader.metadata["examples"])
    if not 0 < example_count <= MAX_EXAMPLES:
        raise ValueError(f"the model has {example_count} examples")
    shape = (example_count, len(EMBEDDING_STREAMS), EMBEDDING_SIZE)
    embedding_bytes = reader.read_member(EMBEDDINGS_MEMBER, np.dtype("<f2").itemsize * math.prod(shape))
    embeddings = np.frombuffer(embedding_bytes, "<f2").reshape(shape).astype(np.float32)
    if not (np.abs(embeddings) <= 1).all():
        raise ValueError("an embedding is not a unit vector")
    samples = None
    if with_samples:
        sample_bytes = reader.read_member(SAMPLES_MEMBER, example_count * SAMPLE_DTYPE.itemsize)
        samples = np.frombuffer(sample_bytes, SAMPLE_DTYPE).reshape(example_count)
    return Examples(list(map(_parse_sign, reader.metadata["examples"])), embeddings, samples)


def _format_kind(kind: SpanKind) -> str:
    return f"{kind.novelty}, with context" if kind.has_context else str(kind.novelty)


def _serialize_calibration(calibration: Calibration) -> dict[str, Any]:
    weights = dict(zip(FEATURE_NAMES, calibration.weights, strict=True))
    return {"weights": weights, "reliability": asdict(calibration.reliability)}


def _parse_calibrations(stored: dict[str, Any]) -> Calibrations:
    kinds = [SpanKind(novelty, has_context) for novelty in Novelty for has_context in (False, True)]
    kinds_by_key = {_format_kind(kind): kind for kind in kinds}
    if not stored:
        raise ValueError("the model has no calibration")
    return {kinds_by_key[key]: _parse_calibration(calibration) for key, calibration in stored.items()}


def _parse_calibration(stored: dict[str, Any]) -> Calibration:
    if unknown_names := stored["weights"].keys() - FEATURE_NAMES:
        raise ModelError(f"has the unknown ranking feature {min(unknown_names)!r}.\n  Upgrade elan-isl.")
    # A feature that was added after the model was saved gets a weight of 0.
    weights = tuple(float(stored["weights"].get(name, 0)) for name in FEATURE_NAMES)
    if not stored["weights"] or not np.isfinite(weights).all():
        raise ValueError(f"the calibration has the weights {weights}")
    if "reliability" in stored:
        return Calibration(weights, _parse_reliability(stored["reliability"]))
    thresholds = tuple(float(stored["thresholds"][str(percent)]) for percent in PRECISION_PERCENTS)
    if not np.isfinite(thresholds).all():
        raise ValueError(f"the calibration has the thresholds {thresholds}")
    return Calibration(weights, thresholds=thresholds)


def _parse_reliability(stored: dict[str, Any]) -> Reliability:
    numbers = [float(stored[name]) for name in ("known_fraction", "slope", "intercept")]
    example_counts = tuple(map(float, stored["example_counts"]))
    if len(example_counts) != len(PROBABILITY_GRID) or not np.isfinite([*numbers, *example_counts]).all():
        raise ValueError(f"the reliability is invalid: {stored}")
    known_fraction, slope, intercept = numbers
    if not 0 <= known_fraction <= 1 or min(example_counts) < 0:
        raise ValueError(f"the reliability has a value out of range: {stored}")
    return Reliability(known_fraction, slope, intercept, example_counts)


def _serialize_sign(sign: Sign) -> dict[str, Any]:
    return {name: value for name, value in vars(sign).items() if name != "context" or value}


def _parse_sign(stored: dict[str, Any]) -> Sign:
    context = tuple((word, distance_ms) for word, distance_ms in stored.get("context", ()))
    sign = replace(Sign(**stored), context=context)
    if any(type(getattr(sign, field.name)) is not field.type for field in fields(Sign) if field.name != "context"):
        raise TypeError(f"an example has a field of the wrong type: {stored}")
    if any(type(distance_ms) is not int or INVALID_XML_PATTERN.search(word) for word, distance_ms in context):
        raise ValueError(f"an example has an invalid context word: {stored}")
    if not all(0 <= distance_ms <= MAX_WORD_DISTANCE_MS for _, distance_ms in context):
        raise ValueError(f"an example has a context word out of range: {stored}")
    if not sign.gloss or INVALID_XML_PATTERN.search(sign.gloss):
        raise ValueError(f"an example has the invalid gloss {sign.gloss!r}")
    if max(abs(sign.start_ms), abs(sign.end_ms)) > MAX_TIME_MS:
        raise ValueError(f"an example has a time out of range: {stored}")
    return sign
