"""Thread and process pools on this machine. Decoding and inference release the GIL, so threads scale to a few cores."""

import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from multiprocessing import Pipe
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple, Protocol, Self

import cv2

from elan_isl.compute.onnx_runtime import get_gpu, set_gpu
from elan_isl.compute.remote_gpu import RemoteGpu, serve_gpu
from elan_isl.errors import SetupError
from elan_isl.options import Device
from elan_isl.spans import Clip

# PYTHONSAFEPATH stops a worker from importing a file such as random.py from the user's current directory.
SAFE_PATH_VARIABLE = "PYTHONSAFEPATH"
WORKER_ENVIRONMENT = {SAFE_PATH_VARIABLE: "1", "OPENBLAS_NUM_THREADS": "1"}
MAX_PENDING_JOBS_PER_WORKER = 3  # This bounds the memory of results that the caller has not consumed yet.
POLL_TIMEOUT_SECONDS = 2

ClipResult = tuple[Clip, Any]


class Job(Protocol):
    """Picklable work on clips of one video, which runs in the same way in a thread, a process or a Dask worker."""

    @property
    def video_path(self) -> Path:
        """The video that the job reads."""

    def replace_video_path(self, video_path: Path) -> Self:
        """Return a copy of the job that reads `video_path`."""

    def compute_results(self, device: Device) -> Iterator[ClipResult]:
        """Yield each clip with its result, running the networks on `device`."""


class WorkerPool(NamedTuple):
    """The interface that all pools share."""

    submit_job: Callable[[Job], Future[list[ClipResult]]]
    count_workers: Callable[[], int]
    """Returns how many jobs can run at once. For a cluster, it may change, and may be 0."""


@contextmanager
def open_thread_pool(
    thread_count: int, device: Device, on_result: Callable[[ClipResult], None]
) -> Iterator[WorkerPool]:
    """Yield a pool of `thread_count` threads that run their networks on `device`.

    Each result is passed to `on_result` at once, and not returned by the job's future, so that progress is smooth and
    an interrupted run loses little.
    """
    stop_event = Event()
    executor = ThreadPoolExecutor(thread_count)

    def run_job(job: Job) -> list[ClipResult]:
        for result in job.compute_results(device):
            on_result(result)
            if stop_event.is_set():
                break
        return []

    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)  # The jobs already occupy every core.
    try:
        yield WorkerPool(lambda job: executor.submit(run_job, job), lambda: thread_count)
    finally:
        stop_event.set()
        executor.shutdown(cancel_futures=True)
        cv2.setNumThreads(opencv_thread_count)


@contextmanager
def open_process_pool(process_count: int, device: Device) -> Iterator[WorkerPool]:
    """Yield a pool of `process_count` processes, which exit when the calling process does.

    If `device` is a GPU, they send their networks' inputs to the calling process, which runs them in shared batches.
    """
    with ExitStack() as stack:
        gpu_connections = stack.enter_context(serve_gpu(get_gpu(), process_count if device is Device.CUDA else 0))
        # These threads are joined after the processes are killed, since each waits for one of them.
        submitters = stack.enter_context(ThreadPoolExecutor(process_count))
        executor = stack.enter_context(_start_processes(process_count, gpu_connections))
        free_indices: SimpleQueue[int] = SimpleQueue()
        for index in range(process_count):
            free_indices.put(index)

        def run_gpu_job(job: Job) -> list[ClipResult]:
            # Any process may take the job, so a connection belongs to the job while it runs.
            connection_index = free_indices.get()
            try:
                results: list[ClipResult] = executor.submit(_run_job_on_gpu, job, connection_index).result()
                return results
            finally:
                free_indices.put(connection_index)

        if device is Device.CUDA:
            yield WorkerPool(lambda job: submitters.submit(run_gpu_job, job), lambda: process_count)
        else:
            yield WorkerPool(lambda job: executor.submit(_run_job_on_cpu, job), lambda: process_count)


@contextmanager
def _start_processes(process_count: int, gpu_connections: list[Any]) -> Iterator[Any]:
    # Unlike multiprocessing, loky does not run the user's script again in each process.
    from loky import BrokenProcessPool, ProcessPoolExecutor

    worker_connection, parent_connection = Pipe(duplex=False)
    _start_resource_trackers()
    executor = ProcessPoolExecutor(
        process_count,
        initializer=_initialize_process,
        initargs=[worker_connection, gpu_connections],
        env=WORKER_ENVIRONMENT,
    )
    try:
        yield executor
    except BrokenProcessPool as error:
        raise SetupError(
            "a tracking process was killed, probably because memory ran out.\n"
            "  Run again with a smaller `jobs`. The finished spans are cached."
        ) from error
    finally:
        executor.shutdown(kill_workers=True)
        worker_connection.close()
        parent_connection.close()


@cache
def _start_resource_trackers() -> None:
    """Start loky's helper processes with PYTHONSAFEPATH. They ignore `env`, so it is set here for that one call."""
    from loky.backend.spawn import get_preparation_data

    is_unset = SAFE_PATH_VARIABLE not in os.environ
    os.environ.setdefault(SAFE_PATH_VARIABLE, "1")
    try:
        get_preparation_data("", init_main_module=False)
    finally:
        if is_unset:
            os.environ.pop(SAFE_PATH_VARIABLE, None)


def _initialize_process(parent_connection: Any, gpu_connections: list[Any]) -> None:
    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            parent_connection.recv()  # The parent never sends, so this returns only when its end closes.
        os._exit(1)

    Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent also receives Ctrl+C, and stops its workers.
    cv2.setNumThreads(1)
    set_gpu(RemoteGpu(gpu_connections))


def _run_job_on_cpu(job: Job) -> list[ClipResult]:
    return list(job.compute_results(Device.CPU))


def _run_job_on_gpu(job: Job, connection_index: int) -> list[ClipResult]:
    gpu = get_gpu()
    assert isinstance(gpu, RemoteGpu)
    gpu.connection_index = connection_index
    return list(job.compute_results(Device.CUDA))
