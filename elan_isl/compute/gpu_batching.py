"""Dynamic batching: the concurrent requests of many threads go through a network on the GPU together."""

import logging
import re
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from threading import Condition, Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elan_isl.errors import SetupError

logger = logging.getLogger(__name__)

Arrays = list[NDArray[Any]]
"""The inputs or the outputs of a network. The first axis of each array is the batch."""
BatchRunner = Callable[[Arrays], Arrays]
GraphTransform = Callable[[bytes], bytes]

BATCH_SIZES = (4, 16, 64)
"""Each size has its own session, since cuDNN selects its algorithms again whenever a session's input shape changes."""
OUT_OF_MEMORY_PATTERN = re.compile(
    "failed to allocate|alloc_failed|allocation_failed|out of memory|available memory", re.IGNORECASE
)
OUT_OF_MEMORY_MESSAGE = (
    "the GPU has too little free memory.\n  Close other programs that use it, or set `device` to cpu."
)


class Gpu:
    """Runs graphs in batches that fit the GPU's memory. It is thread-safe.

    Args:
        open_session: Creates an inference session on the GPU for a serialized ONNX graph.
    """

    def __init__(self, open_session: Callable[[bytes], BatchRunner]) -> None:
        self._open_session = open_session
        self._max_batch_size = max(BATCH_SIZES)
        self._batchers: dict[bytes, Batcher] = {}
        self._sessions: dict[tuple[Callable[[], bytes], int], BatchRunner] = {}
        self._memory_lock = Lock()

    def has_graph(self, graph_id: bytes) -> bool:
        """Return whether `add_graph` has been called with `graph_id`."""
        return graph_id in self._batchers

    def add_graph(self, graph_id: bytes, graph: bytes, transform: GraphTransform) -> None:
        """Register `transform(graph)` as `graph_id`. The transform runs on first use."""
        load_graph = cache(partial(transform, graph))
        self._batchers.setdefault(graph_id, Batcher(partial(self._run_rows, load_graph)))

    def run_graph(self, graph_id: bytes, inputs: Arrays) -> Arrays:
        """Return the outputs of the graph `graph_id` for `inputs`, which may have any number of rows."""
        return self._batchers[graph_id](inputs)

    def _run_rows(self, load_graph: Callable[[], bytes], inputs: Arrays) -> Arrays:
        row_count = len(inputs[0])
        batch_outputs = []
        start = 0
        while start < row_count:
            max_batch_size = self._max_batch_size
            batch_size = choose_batch_size(row_count - start, max_batch_size)
            batch = [_pad_rows(array[start : start + batch_size], batch_size) for array in inputs]
            try:
                batch_outputs.append(self._get_session(load_graph, batch_size)(batch))
                start += batch_size
            except Exception as error:  # ONNX Runtime's exceptions have no common base class.
                self._release_memory(max_batch_size, error)
        return [output[:row_count] for output in concatenate_batches(batch_outputs)]

    def _get_session(self, load_graph: Callable[[], bytes], batch_size: int) -> BatchRunner:
        sessions = self._sessions
        if (load_graph, batch_size) not in sessions:
            sessions[load_graph, batch_size] = self._open_session(load_graph())
        return sessions[load_graph, batch_size]

    def _release_memory(self, failed_max_batch_size: int, error: Exception) -> None:
        """Halve the batches of every graph and close all sessions, since a session's memory arena never shrinks."""
        with self._memory_lock:
            reduced_size = reduce_batch_size(failed_max_batch_size, error)
            if reduced_size < self._max_batch_size:  # Another thread may have failed at the same size.
                self._max_batch_size = reduced_size
                self._sessions = {}


class Batcher:
    """A thread-safe wrapper of `run_rows` that merges the requests which queue up during a call."""

    def __init__(self, run_rows: BatchRunner) -> None:
        self._run_rows = run_rows
        self._requests: list[tuple[Arrays, Future[Arrays]]] = []
        self._is_running = False
        self._condition = Condition()

    def __call__(self, inputs: Arrays) -> Arrays:
        """Return the network's outputs for `inputs`."""
        outputs: Future[Arrays] = Future()
        with self._condition:
            self._requests.append((inputs, outputs))
            # With a plain lock, a thread whose result is ready could wait for the next batch too.
            self._condition.wait_for(lambda: outputs.done() or not self._is_running)
            if outputs.done():
                return outputs.result()
            requests = self._requests
            self._requests = []
            self._is_running = True
        try:
            self._run_requests(requests)
        finally:
            with self._condition:
                self._is_running = False
                self._condition.notify_all()
        return outputs.result()

    def _run_requests(self, requests: list[tuple[Arrays, Future[Arrays]]]) -> None:
        try:
            outputs = self._run_rows(concatenate_batches([inputs for inputs, _ in requests]))
        except BaseException as error:
            for _, future in requests:
                future.set_exception(error)
            return
        start = 0
        for inputs, future in requests:
            end = start + len(inputs[0])
            future.set_result([output[start:end] for output in outputs])
            start = end


def choose_batch_size(row_count: int, max_batch_size: int) -> int:
    """Return the largest size up to `max_batch_size` that `row_count` rows fill by over half, or else the smallest."""
    sizes = [min(size, max_batch_size) for size in BATCH_SIZES]
    return max((size for size in sizes if size < 2 * row_count), default=min(sizes))


def _pad_rows(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    if len(array) == row_count:
        return array
    return array.take(np.arange(row_count), axis=0, mode="clip")


def concatenate_batches(batches: list[Arrays]) -> Arrays:
    """Concatenate the corresponding arrays of `batches` along the batch axis."""
    if len(batches) == 1:
        return batches[0]
    return [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]


def reduce_batch_size(batch_size: int, error: Exception) -> int:
    """Return half of `batch_size` if `error` means that the GPU is out of memory. Otherwise raise `error`."""
    if not OUT_OF_MEMORY_PATTERN.search(str(error)):
        raise error
    if batch_size == 1:
        raise SetupError(OUT_OF_MEMORY_MESSAGE) from error
    logger.info("The GPU is out of memory at batch size %d", batch_size)
    return batch_size // 2
