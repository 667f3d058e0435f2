"""A per-process cache of the keypoint networks' graphs and inference sessions, shared by all threads."""

import logging
from collections.abc import Callable, Mapping
from threading import RLock

from elan_isl.compute.onnx_runtime import Network
from elan_isl.keypoints.weights import KeypointNetwork
from elan_isl.options import Device, Progress, ignore_progress

logger = logging.getLogger(__name__)

GraphLoader = Callable[[Progress], Mapping[KeypointNetwork, bytes]]
"""A function that returns a serialized ONNX graph for each keypoint network."""

_lock = RLock()
_graphs: dict[GraphLoader, Mapping[KeypointNetwork, bytes]] = {}
_networks: dict[tuple[bytes, Device], Network] = {}


def get_graphs(loader: GraphLoader, progress: Progress = ignore_progress) -> Mapping[KeypointNetwork, bytes]:
    """Return the graphs of `loader`. The first call loads them, and reports any download to `progress`."""
    with _lock:
        if loader not in _graphs:
            # Equal graphs are interned, which saves memory and lets `_networks` compare its keys by identity.
            interned = {graph: graph for graphs in _graphs.values() for graph in graphs.values()}
            _graphs[loader] = {network: interned.get(graph, graph) for network, graph in loader(progress).items()}
        return _graphs[loader]


def get_networks(loader: GraphLoader, device: Device) -> Mapping[KeypointNetwork, Network]:
    """Return a session on `device` for each graph of `loader`. Loaders share the session of an identical graph."""
    with _lock:
        graphs = get_graphs(loader)
        for network, graph in graphs.items():
            if (graph, device) not in _networks:
                logger.debug("Opening the %s keypoint network on %s", network.name, device)
                _networks[graph, device] = Network(graph, device, _convert_for_gpu)
        return {network: _networks[graph, device] for network, graph in graphs.items()}


def _convert_for_gpu(graph: bytes) -> bytes:
    from elan_isl.keypoints.graph_transforms import convert_int8_to_float

    return convert_int8_to_float(graph)
