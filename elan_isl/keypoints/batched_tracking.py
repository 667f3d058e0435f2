"""Running many trackers as coroutines, so that each network is called on a batch.

A tracker is a generator that processes one clip sequentially. It yields a network and a list of crops, and is sent that
network's outputs for each crop.
"""

from collections.abc import Generator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.onnx_runtime import Network
from elan_isl.keypoints.weights import KeypointNetwork

T = TypeVar("T")
NetworkRequest = tuple[KeypointNetwork, list[NDArray[np.uint8]]]
NetworkOutputs = tuple[NDArray[np.float32], ...]
TrackerGenerator = Generator[NetworkRequest, list[NetworkOutputs], T]


def run_trackers(trackers: Sequence[TrackerGenerator[T]], networks: Mapping[KeypointNetwork, Network]) -> list[T]:
    """Run `trackers` to completion on `networks`, and return their results in the same order."""
    results: dict[int, T] = {}
    pending: dict[int, NetworkRequest] = {}

    def resume_tracker(index: int, outputs: list[NetworkOutputs] | None) -> None:
        try:
            pending[index] = next(trackers[index]) if outputs is None else trackers[index].send(outputs)
        except StopIteration as stop:
            results[index] = stop.value

    for index in range(len(trackers)):
        resume_tracker(index, None)
    while pending:
        requested_networks = [network for network, _ in pending.values()]
        most_requested = max(requested_networks, key=requested_networks.count)
        crops_by_tracker = {index: crops for index, (network, crops) in pending.items() if network is most_requested}
        batch = [crop for crops in crops_by_tracker.values() for crop in crops]
        batch_outputs = zip(*networks[most_requested](np.stack(batch)), strict=True) if batch else iter(())
        for index, crops in crops_by_tracker.items():
            del pending[index]
            resume_tracker(index, [next(batch_outputs) for _ in crops])
    return [results[index] for index in range(len(trackers))]
