"""Access to one process's GPU from its worker processes, so that they share one CUDA context and its batches."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from threading import Thread
from typing import Any

from elan_isl.compute.gpu_batching import Arrays, Gpu, GraphTransform
from elan_isl.errors import ElanIslError

JOIN_TIMEOUT_SECONDS = 1
"""On Windows, a process that is killed while it starts leaves its pipes open, so their threads never end."""


class RemoteGpu:
    """Forwards the methods of `Gpu` over one of `connections`, from `serve_gpu`. It is not thread-safe."""

    def __init__(self, connections: list[Any]) -> None:
        self._connections = connections
        self.connection_index = 0
        """The connection to use. No other process may use it at the same time."""

    def has_graph(self, graph_id: bytes) -> bool:
        """Return `Gpu.has_graph(graph_id)`."""
        return bool(self._call_method("has_graph", graph_id))

    def add_graph(self, graph_id: bytes, graph: bytes, transform: GraphTransform) -> None:
        """Call `Gpu.add_graph(graph_id, graph, transform)`."""
        self._call_method("add_graph", graph_id, graph, transform)

    def run_graph(self, graph_id: bytes, inputs: Arrays) -> Arrays:
        """Return `Gpu.run_graph(graph_id, inputs)`."""
        return list(self._call_method("run_graph", graph_id, inputs))

    def _call_method(self, method_name: str, *arguments: object) -> Any:
        connection = self._connections[self.connection_index]
        connection.send((method_name, arguments))
        response = connection.recv()
        if isinstance(response, Exception):
            raise response
        return response


@contextmanager
def serve_gpu(gpu: Gpu | RemoteGpu, connection_count: int) -> Iterator[list[Any]]:
    """Yield `connection_count` anonymous pipes to `gpu`. Every process that got them must exit before the context."""
    pipes = [Pipe() for _ in range(connection_count)]
    threads = [Thread(target=_serve_requests, args=[gpu, server_end], daemon=True) for server_end, _ in pipes]
    for thread in threads:
        thread.start()
    try:
        yield [client_end for _, client_end in pipes]
    finally:
        for _, client_end in pipes:
            client_end.close()
        for thread in threads:
            thread.join(JOIN_TIMEOUT_SECONDS)


def _serve_requests(gpu: Gpu | RemoteGpu, connection: Any) -> None:
    with connection, suppress(EOFError, OSError):  # Either means that the clients have exited.
        while True:
            method_name, arguments = connection.recv()
            try:
                response = getattr(gpu, method_name)(*arguments)
            except ElanIslError as error:
                response = error
            except Exception as error:  # ONNX Runtime's exceptions may not be picklable.
                response = RuntimeError(f"{type(error).__name__}: {error}")
            connection.send(response)
