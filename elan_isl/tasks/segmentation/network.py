"""The segmenter's network, in numpy: parallel stacks of dilated temporal convolutions, and a linear output layer.

It is stored as one record of numbers with a fixed layout, so a stored segmenter contains nothing executable.
"""

from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

import numpy as np

from elan_isl.options import Convention
from elan_isl.tasks.segmentation.features import FEATURE_COUNT, compute_features, mirror_hands
from elan_isl.tasks.segmentation.kinematics import KINEMATIC_FEATURE_COUNT, compute_kinematic_features
from elan_isl.tracking.sample_format import FloatArray

STACK_COUNT = 4
WIDTH = 48
KERNEL_SIZE = 3
DILATIONS = (1, 2, 4, 8, 1, 2)
OUTPUT_NAMES = ("start", "end", "inside", "length", "stroke")
"""The outputs for each timestep. All are logits but the logarithm of the current span's length in timesteps.

The first four describe spans that include their transitions. Format 1 has only those.
"""
START_OUTPUT, END_OUTPUT, INSIDE_OUTPUT, LOG_LENGTH_OUTPUT, STROKE_OUTPUT = range(len(OUTPUT_NAMES))
MAX_STORED_MAGNITUDE = 100


def _create_dtype(feature_count: int, output_count: int, *extra_names: str) -> np.dtype[np.void]:
    shapes = {
        "input_weights": (STACK_COUNT, feature_count + 1, WIDTH),
        "layer_weights": (STACK_COUNT, len(DILATIONS), KERNEL_SIZE * WIDTH + 1, WIDTH),
        "output_weights": (STACK_COUNT * WIDTH + 1, output_count),
        "span_insertion_bonus": (),
        "fast_signing_threshold": (),
        "margins": (2,),
    }
    return np.dtype([(name, "<f2", shapes.get(name, ())) for name in (*shapes, *extra_names)])


SEGMENTER_DTYPES = {
    1: _create_dtype(FEATURE_COUNT, STROKE_OUTPUT),
    2: _create_dtype(KINEMATIC_FEATURE_COUNT, len(OUTPUT_NAMES), "trims_transitions"),
}
"""Each stored form of a `Segmenter`, whose attributes have these names. The last row of each matrix is its bias."""
FEATURE_FUNCTIONS = {1: compute_features, 2: compute_kinematic_features}


@dataclass(frozen=True, eq=False)
class Segmenter:
    """The network's weights, and the decoding parameters that are fitted with them."""

    input_weights: FloatArray
    layer_weights: FloatArray
    output_weights: FloatArray
    span_insertion_bonus: float
    """Added to the score of every span, so a higher value gives more and shorter spans."""
    fast_signing_threshold: float
    """The mean log-length output below which the signing is faster than most of the training data."""
    margins: FloatArray
    """For isolated signs: the fractions of an active interval that lie before the span and after it."""
    trims_transitions: bool = False
    """Whether each span of running signing is trimmed to its stroke."""
    format_version: int = 2

    @classmethod
    def from_bytes(cls, content: bytes) -> "Segmenter":
        """Deserialize `content`. Raise ValueError if its size is that of no format, or a value is implausible."""
        [format_version] = [version for version, dtype in SEGMENTER_DTYPES.items() if dtype.itemsize == len(content)]
        [record] = np.frombuffer(content, SEGMENTER_DTYPES[format_version])
        if not (np.abs(np.frombuffer(content, "<f2")) < MAX_STORED_MAGNITUDE).all():
            raise ValueError(f"a segmenter value is NaN, or has a magnitude of {MAX_STORED_MAGNITUDE} or more")
        return cls(
            input_weights=record["input_weights"].astype(np.float32),
            layer_weights=record["layer_weights"].astype(np.float32),
            output_weights=record["output_weights"].astype(np.float32),
            span_insertion_bonus=float(record["span_insertion_bonus"]),
            fast_signing_threshold=float(record["fast_signing_threshold"]),
            margins=record["margins"].astype(np.float32),
            trims_transitions=format_version > 1 and bool(record["trims_transitions"]),
            format_version=format_version,
        )

    def to_bytes(self) -> bytes:
        """Serialize this segmenter, which rounds its values to float16."""
        dtype = SEGMENTER_DTYPES[self.format_version]
        return np.array(tuple(getattr(self, name) for name in dtype.names or ()), dtype).tobytes()

    @property
    def convention(self) -> Convention | None:
        """The convention of the spans. Format 1 does not record the one that it was adapted to."""
        if self.format_version == 1:
            return None
        return Convention.STROKE if self.trims_transitions else Convention.TOUCHING

    def compute_hidden_states(self, hands: FloatArray) -> FloatArray:
        """Return the output layer's input for each timestep of `hands`, with a final column of ones for the bias.

        The states are averaged over `hands` and its mirror image, so that a left-handed signer needs no setting.
        """
        features, mirrored_features = map(FEATURE_FUNCTIONS[self.format_version], (hands, mirror_hands(hands)))
        stack_states = [
            (self._run_stack(stack_index, features) + self._run_stack(stack_index, mirrored_features)) / 2
            for stack_index in range(STACK_COUNT)
        ]
        return np.hstack([*stack_states, np.ones((len(hands), 1), np.float32)])

    def _run_stack(self, stack_index: int, features: FloatArray) -> FloatArray:
        """Apply one stack's input layer and its residual dilated convolutions to `features`."""
        state = _apply_relu_layer(features, self.input_weights[stack_index])
        for dilation, weights in zip(DILATIONS, self.layer_weights[stack_index], strict=True):
            padded = np.pad(state, ((dilation, dilation), (0, 0)))
            kernel_inputs = np.hstack([padded[: len(state)], state, padded[2 * dilation :]])
            state = state + _apply_relu_layer(kernel_inputs, weights)
        return state


@cache
def load_bundled_segmenter(convention: Convention = Convention.TOUCHING) -> Segmenter:
    """Load the segmenter that is distributed with the package, set to `convention`."""
    segmenter = Segmenter.from_bytes(files("elan_isl.tasks.segmentation").joinpath("segmenter.bin").read_bytes())
    return replace(segmenter, trims_transitions=convention is Convention.STROKE)


def _apply_relu_layer(inputs: FloatArray, weights: FloatArray) -> FloatArray:
    outputs: FloatArray = np.maximum(inputs @ weights[:-1] + weights[-1], 0)
    return outputs
