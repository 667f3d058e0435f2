"""The keypoint networks optimized for CPU inference. Optimizing takes a second, so the result is cached on disk."""

import logging
from pathlib import Path

import numpy as np

from elan_isl.keypoints.weights import (
    ARCHIVE_ERRORS,
    KeypointNetwork,
    get_weights_directory,
    load_float_graphs,
    pack_graphs,
    unpack_graphs,
)
from elan_isl.options import Progress, ignore_progress
from elan_isl.storage.atomic_writes import write_atomically

logger = logging.getLogger(__name__)

QUANTIZED_NETWORKS = (KeypointNetwork.PERSON, KeypointNetwork.BODY, KeypointNetwork.HAND)
RANGES_PATH = Path(__file__).with_name("ranges.npz")
OPTIMIZED_ARCHIVE_NAME = "quick.zip"
OPTIMIZER_VERSION = b"2"
"""Increment this when a change to the quantization, the graph transforms or `ranges.npz` changes the graphs."""


def load_optimized_graphs(progress: Progress = ignore_progress) -> dict[KeypointNetwork, bytes]:
    """Return each network as an optimized ONNX graph. A download is reported to `progress`."""
    path = get_weights_directory() / OPTIMIZED_ARCHIVE_NAME
    try:
        return unpack_graphs(path, OPTIMIZER_VERSION)
    except ARCHIVE_ERRORS as error:
        logger.info("Optimizing the keypoint networks, because %s cannot be used: %r", path, error)
    graphs = {network: _optimize_graph(network, graph) for network, graph in load_float_graphs(progress).items()}
    try:
        write_atomically(path, pack_graphs(graphs, OPTIMIZER_VERSION))
    except OSError as error:  # The directory may be shared and read-only.
        logger.info("Cannot cache the optimized keypoint networks in %s: %r", path, error)
    return graphs


def load_float_hand_graphs(progress: Progress = ignore_progress) -> dict[KeypointNetwork, bytes]:
    """Return the optimized graphs, but with the hand network in floats. A download is reported to `progress`."""
    from elan_isl.keypoints.pruning import prune_constant_channels

    hand_graph = prune_constant_channels(load_float_graphs(progress)[KeypointNetwork.HAND])
    return load_optimized_graphs(progress) | {KeypointNetwork.HAND: hand_graph}


def _optimize_graph(network: KeypointNetwork, graph: bytes) -> bytes:
    from elan_isl.keypoints.graph_transforms import defer_upsampling, replace_prelu
    from elan_isl.keypoints.quantization import quantize_graph

    if network not in QUANTIZED_NETWORKS:
        return defer_upsampling(replace_prelu(graph))
    prefix = f"{network.name}/"
    with np.load(RANGES_PATH) as arrays:
        ranges = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
    return defer_upsampling(quantize_graph(graph, ranges, network.value.min_input_value))
