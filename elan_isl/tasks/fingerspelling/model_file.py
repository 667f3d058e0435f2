"""The letter model's file. It holds only metadata and numbers, so it cannot run code."""

import hashlib
import io
import math
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from elan_isl.storage.model_archive import UNKNOWN_ORIGIN, ModelArchive, ModelOrigin, format_model_name
from elan_isl.tasks.fingerspelling.alphabet import LETTERS
from elan_isl.tasks.fingerspelling.network import LETTER_STREAM_LAYERS, LetterWeights
from elan_isl.tracking.sample_format import FloatArray

BUNDLED_LETTER_MODEL = "irish.letters"
WEIGHTS_MEMBER = "weights.bin"
WEIGHT_DTYPE = np.dtype("<f2")
WEIGHT_COUNT = sum(
    math.prod(layer.shape) + layer.outputs for layers in LETTER_STREAM_LAYERS.values() for layer in layers
)
LETTER_ARCHIVE = ModelArchive(
    kind="elan-isl letters",
    format_version=1,
    description="letter model",
    command="train-letters",
    metadata_name="letters.json",
    weights_name=WEIGHTS_MEMBER,
    max_metadata_bytes=10_000,
)


@dataclass(frozen=True, eq=False)
class LetterModel:
    """A loaded letter model."""

    name: str
    """The name that is recorded in the files that the model annotates."""
    digest: str
    weights: LetterWeights


def load_letter_model(path: Path | None) -> LetterModel:
    """Load the letter model at `path`, or the bundled one if `path` is None. Raise ModelError if it is unusable."""
    with LETTER_ARCHIVE.open_reader(path or files(__package__) / BUNDLED_LETTER_MODEL) as reader:
        if reader.metadata["letters"] != LETTERS:
            raise ValueError(f"the model has the letters {reader.metadata['letters']!r}")
        content = reader.read_member(WEIGHTS_MEMBER, WEIGHT_COUNT * WEIGHT_DTYPE.itemsize)
        weights = _parse_weights(content)
    digest = hashlib.sha256(content).hexdigest()
    return LetterModel(format_model_name(path.name if path else "bundled", digest), digest, weights)


def save_letter_model(path: Path, weights: LetterWeights, origin: ModelOrigin = UNKNOWN_ORIGIN) -> None:
    """Write `weights`, which were made from `origin`, atomically to `path`, which must be new or a letter model."""
    arrays = [array.ravel() for stream in LETTER_STREAM_LAYERS for layer in weights[stream] for array in layer]
    content = np.concatenate(arrays).astype(WEIGHT_DTYPE).tobytes()
    LETTER_ARCHIVE.write_members(path, {"letters": LETTERS}, {WEIGHTS_MEMBER: content}, origin=origin)


def _parse_weights(content: bytes) -> LetterWeights:
    values = np.frombuffer(content, WEIGHT_DTYPE)
    if len(values) != WEIGHT_COUNT or not np.isfinite(values).all():
        raise ValueError(f"{WEIGHTS_MEMBER} does not hold {WEIGHT_COUNT} finite values")
    buffer = io.BytesIO(content)

    def read_array(*shape: int) -> FloatArray:
        array_bytes = buffer.read(WEIGHT_DTYPE.itemsize * math.prod(shape))
        return np.frombuffer(array_bytes, WEIGHT_DTYPE).reshape(shape).astype(np.float32)

    return {
        stream: [(read_array(*layer.shape), read_array(layer.outputs)) for layer in layers]
        for stream, layers in LETTER_STREAM_LAYERS.items()
    }
