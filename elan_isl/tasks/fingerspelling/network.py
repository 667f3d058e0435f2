"""The letter network: its architecture, and inference with ONNX Runtime.

The ONNX graphs are built here from the weights, so that a model file contains no executable graph.
"""

import hashlib
import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import onnx.parser
from onnx import numpy_helper
from scipy.special import log_softmax

from elan_isl.compute.onnx_runtime import Network
from elan_isl.keypoints.hand_features import HAND_FEATURE_COUNT
from elan_isl.options import Device
from elan_isl.tasks.fingerspelling.alphabet import LETTERS
from elan_isl.tasks.fingerspelling.hand_crops import HandCrops, has_hand
from elan_isl.tasks.fingerspelling.inputs import (
    INPUT_PX,
    POINT_FEATURE_COUNT,
    build_image_input,
    build_points_input,
    trim_margin,
)
from elan_isl.tracking.sample_format import FloatArray

logger = logging.getLogger(__name__)


class Layer(NamedTuple):
    """A convolution, or a dense layer if `kernel` is 0. ReLU follows every layer but the last of a stream."""

    inputs: int
    outputs: int
    kernel: int = 0
    stride: int = 1
    pooled: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the layer's weight tensor."""
        if self.kernel:
            return (self.outputs, self.inputs, self.kernel, self.kernel)
        return (self.outputs, self.inputs)


# The image stream follows the thesis: convolution, ReLU and pooling, with more and smaller filters in deeper layers.
LETTER_STREAM_LAYERS = {
    "image": (
        Layer(2, 32, kernel=5, stride=2, pooled=True),
        Layer(32, 64, kernel=3),
        Layer(64, 64, kernel=3, pooled=True),
        Layer(64, 128, kernel=3),
        Layer(128, 128, kernel=3, pooled=True),
        Layer(128, 192, kernel=3),
        Layer(192, len(LETTERS)),
    ),
    "points": (Layer(POINT_FEATURE_COUNT, 256), Layer(256, 256), Layer(256, len(LETTERS))),
    "features": (Layer(HAND_FEATURE_COUNT, 256), Layer(256, len(LETTERS))),
}
LETTER_STREAM_WEIGHTS = {"image": 0.45, "points": 0.2, "features": 0.35}
"""The weight of each stream's logits in their fusion."""
MAX_CACHED_NETWORK_COUNT = 2

StreamWeights = Sequence[tuple[FloatArray, FloatArray]]
"""The weight tensor and the bias vector of each layer of one stream."""
LetterWeights = Mapping[str, StreamWeights]

_session_cache_lock = threading.Lock()


@dataclass(unsafe_hash=True)
class LetterNetwork:
    """A letter classifier. It holds no session, so it can be pickled and then run on any device."""

    weights: LetterWeights = field(compare=False, repr=False)
    digest: str = field(init=False)
    """The hash of `weights`, by which unpickled copies find the sessions that their process has already created."""

    def __post_init__(self) -> None:
        arrays = (array for name in LETTER_STREAM_LAYERS for layer in self.weights[name] for array in layer)
        self.digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def compute_log_probabilities(self, hand_crops: HandCrops, device: Device) -> FloatArray:
        """Classify `hand_crops` on `device`, giving shape (crops, letters). A crop with no hand gets a uniform row."""
        return fuse_streams(self.compute_stream_logits(hand_crops, device))

    def compute_stream_logits(self, hand_crops: HandCrops, device: Device) -> FloatArray:
        """Run each stream on `hand_crops` on `device`, giving shape (streams, crops, letters).

        The logits are averaged over each crop and its mirror image, so that either hand can spell.
        """
        logits = np.zeros((len(LETTER_STREAM_LAYERS), len(hand_crops), len(LETTERS)), np.float32)
        hand_mask = has_hand(hand_crops)
        if not hand_mask.any():
            return logits
        with _session_cache_lock:  # Without the lock, each thread that misses the cache creates its own sessions.
            sessions = _load_sessions(self, device)
        for x_direction in (1, -1):
            inputs = _build_stream_inputs(hand_crops[hand_mask], x_direction)
            logits[:, hand_mask] += np.stack([session(inputs[name])[0] for name, session in sessions.items()]) / 2
        return logits


def fuse_streams(logits: FloatArray) -> FloatArray:
    """Convert `logits`, of shape (streams, crops, letters), to log-probabilities by a weighted mean of the streams."""
    stream_weights = [LETTER_STREAM_WEIGHTS[name] for name in LETTER_STREAM_LAYERS]
    return np.asarray(log_softmax(np.average(logits, axis=0, weights=stream_weights), axis=1), np.float32)


def _build_stream_inputs(hand_crops: HandCrops, x_direction: int) -> dict[str, FloatArray]:
    """Build the input of each stream. An `x_direction` of -1 mirrors the images and the points."""
    images = hand_crops["image"][:, :, ::x_direction]
    return {
        "image": np.stack([build_image_input(trim_margin(image)) for image in images]),
        "points": build_points_input(hand_crops["points"] * np.array([x_direction, 1, 1], np.float32)),
        "features": hand_crops["features"].astype(np.float32),
    }


@lru_cache(MAX_CACHED_NETWORK_COUNT)
def _load_sessions(network: LetterNetwork, device: Device) -> dict[str, Network]:
    logger.debug("Creating the sessions of letter network %s on %s", network.digest[:8], device)
    return {
        name: Network(_build_graph(layers, network.weights[name]), device)
        for name, layers in LETTER_STREAM_LAYERS.items()
    }


def _build_graph(layers: Sequence[Layer], weights: StreamWeights) -> bytes:
    """Build the serialized ONNX graph of one stream."""
    nodes = []  # In each node's text, X stands for the output of the previous node.
    for index, layer in enumerate(layers):
        if layer.kernel:
            nodes.append(f"Conv<pads={[layer.kernel // 2] * 4}, strides={[layer.stride] * 2}>(X, w{index}, b{index})")
        else:
            if index > 0 and layers[index - 1].kernel:
                nodes.append("ReduceMean<axes=[2, 3], keepdims=0>(X)")
            nodes.append(f"Gemm<transB=1>(X, w{index}, b{index})")
        if index < len(layers) - 1:
            nodes.append("Relu(X)")
        if layer.pooled:
            nodes.append("MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(X)")
    body = "\n".join(f"x{index + 1} = {node.replace('X', f'x{index}')}" for index, node in enumerate(nodes))
    image_dimensions = f", {INPUT_PX}, {INPUT_PX}" if layers[0].kernel else ""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> letters (float[N, {layers[0].inputs}{image_dimensions}] x0) '
        f"=> (float[N, {len(LETTERS)}] x{len(nodes)}) {{ {body} }}"
    )
    for index, (weight, bias) in enumerate(weights):
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{index}"))
        model.graph.initializer.append(numpy_helper.from_array(bias, f"b{index}"))
    return bytes(model.SerializeToString())
