"""Inference with the sign network, which turns the sample of a span into one embedding for each stream."""

import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from importlib.resources import files
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.hardware import Hardware
from elan_isl.compute.onnx_runtime import Network
from elan_isl.compute.resources import ComputeResources
from elan_isl.options import FRAME_COUNTS, Device, Stage, ThesisStream, format_input_name
from elan_isl.tracking.sample_format import (
    EMBEDDING_SIZE,
    EMBEDDING_STREAMS,
    IMAGE_TIMESTEPS,
    SAMPLE_DTYPE,
    FloatArray,
    Samples,
)

Key = TypeVar("Key")


def _build_thesis_input(stream: str, frame_count: int, samples: Samples) -> FloatArray:
    # The bundled network has none of these inputs, so ordinary inference does not import the module.
    from elan_isl.tasks.gloss_recognition.thesis_inputs import build_thesis_input

    return build_thesis_input(stream, frame_count, samples)


INPUT_BUILDERS: dict[str, Callable[[Samples], NDArray[Any]]] = {
    "points": lambda samples: samples["points"],
    "nose": lambda samples: samples["nose"],
    "pictures": lambda samples: samples["pictures"][:, IMAGE_TIMESTEPS],
    **{
        format_input_name(stream, frame_count): partial(_build_thesis_input, stream, frame_count)
        for stream in ThesisStream
        for frame_count in FRAME_COUNTS
    },
}
"""The inputs that a model's graph may have, by name."""


def build_network_inputs(samples: Samples, input_names: Iterable[str]) -> list[FloatArray]:
    """Return the array for each of `input_names`, computed from `samples`."""
    return [INPUT_BUILDERS[name](samples).astype(np.float32) for name in input_names]


def load_bundled_graph() -> bytes:
    """Return the ONNX graph of the pretrained sign network."""
    return files(__package__).joinpath("pretrained.onnx").read_bytes()


def has_posture_encoder(graph: bytes) -> bool:
    """Return whether the posture stream of `graph` has a hand encoder. Networks that derive from 0.1.0 have none."""
    return b"posture.hand.0.weight" in graph  # Searching for the tensor's name avoids the slow import of onnx.


class Embedder:
    """Runs the sign network whose ONNX form is `graph`."""

    def __init__(self, graph: bytes) -> None:
        self.graph = graph
        self.id = hashlib.sha256(graph).hexdigest()
        self._networks: dict[Device, Network] = {}

    def embed_samples(self, samples: Samples, hardware: Hardware) -> FloatArray:
        """Return the embeddings of `samples`, computed on `hardware`, with shape (samples, streams, size).

        They are rounded to float16, as the cache and model files store them, so that storing changes no result.
        """
        if not len(samples):
            return np.zeros((0, len(EMBEDDING_STREAMS), EMBEDDING_SIZE), np.float32)
        if hardware.device not in self._networks:
            self._networks[hardware.device] = Network(self.graph, hardware.device)
        network = self._networks[hardware.device]

        def embed_batch(batch: Samples) -> FloatArray:
            return network(*build_network_inputs(batch, network.input_names))[0]

        thread_count = min(hardware.core_count, len(samples))
        with ThreadPoolExecutor(thread_count) as pool:
            embeddings = np.concatenate(list(pool.map(embed_batch, np.array_split(samples, thread_count))))
        return embeddings.astype(np.float16).astype(np.float32)

    def embed_batches(
        self, batches: Iterable[tuple[Key, Samples]], resources: ComputeResources
    ) -> Generator[tuple[Key, FloatArray], None, None]:
        """Yield the key of each of `batches` with `embed_samples` of its samples, in any order.

        If `resources` has a cluster, its workers compute them while the next batches are consumed.
        """
        cluster = resources.hardware.cluster
        if not cluster:
            yield from ((key, self.embed_samples(samples, resources.hardware)) for key, samples in batches)
            return
        empty_batches = []

        def iterate_tasks() -> Iterator[tuple[Key, Callable[[bytes], FloatArray]]]:
            for key, samples in batches:
                if len(samples):
                    yield key, partial(_embed_on_worker, samples)
                else:
                    empty_batches.append((key, samples))  # A run with nothing to compute must not wait for a worker.

        report_no_workers = partial(resources.progress, Stage.WAITING_FOR_WORKERS, 0, 1)
        yield from cluster.run_tasks(iterate_tasks(), report_no_workers, [self.graph])
        for key, samples in empty_batches:
            yield key, self.embed_samples(samples, resources.hardware)

    def embed_blank_sample(self) -> FloatArray:
        """Return the embedding of an all-zero sample, computed on the CPU, to test that the graph runs."""
        return self.embed_samples(np.zeros(1, SAMPLE_DTYPE), Hardware(jobs=1))


_get_worker_embedder = lru_cache(maxsize=1)(Embedder)


def _embed_on_worker(samples: Samples, graph: bytes) -> FloatArray:
    return _get_worker_embedder(graph).embed_samples(samples, Hardware(jobs=1))
