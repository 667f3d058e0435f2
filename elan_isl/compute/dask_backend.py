"""Tasks on a Dask cluster. Workers read the videos from a shared file system, and write no user files."""

import hashlib
import logging
import pickle
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import cv2

from elan_isl.compute.worker_pools import MAX_PENDING_JOBS_PER_WORKER, POLL_TIMEOUT_SECONDS, ClipResult, Job, WorkerPool
from elan_isl.errors import ElanIslError, SetupError
from elan_isl.options import Device

logger = logging.getLogger(__name__)

DASK_LOGGER_NAMES = ("distributed", "distributed.client", "tornado", "tornado.application")
CONNECT_TIMEOUT_SECONDS = 10
PARTIAL_HASH_BYTES = 1 << 16

Key = TypeVar("Key")
Result = TypeVar("Result")
DeviceChooser = Callable[[int], Device]
"""Runs on a worker, and takes its number of threads."""


class Cluster:
    """A connection to the Dask scheduler at `address`. Every failure of the cluster is raised as a SetupError."""

    def __init__(self, address: str) -> None:
        self._client = _connect_client(address)
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(_silence_dask_loggers())  # Importing Dask sets their levels, so this is later.
        self._exit_stack.callback(self._client.close)
        self._shared_values: dict[bytes, Any] = {}
        self.devices_by_worker: dict[str, Device] = {}
        """The device that each worker tracked on, recorded as its results arrive."""

    def close(self) -> None:
        """Disconnect, which makes the workers drop this run's tasks and data."""
        self._exit_stack.close()

    def count_workers(self) -> int:
        """Return how many tasks can run at once. It may change, and may be 0."""
        with self._wrap_errors():
            return int(sum(self._client.nthreads().values()))

    @contextmanager
    def open_pool(self, choose_device: DeviceChooser) -> Iterator[WorkerPool]:
        """Yield a pool whose workers each run their jobs on the device that `choose_device` gives them."""
        get_partial_hash = cache(compute_partial_hash)

        def submit_job(job: Job) -> Future[list[ClipResult]]:
            results_future: Future[list[ClipResult]] = Future()

            def forward_response(response_future: Future[tuple[str, Device, list[ClipResult]]]) -> None:
                try:
                    worker_address, device, results = self._get_result(response_future)
                    self.devices_by_worker[worker_address] = device
                    results_future.set_result(results)
                except ElanIslError as error:
                    results_future.set_exception(error)

            absolute_job = job.replace_video_path(job.video_path.absolute())
            task = partial(_run_job, absolute_job, get_partial_hash(job.video_path), choose_device)
            submit_task(task).add_done_callback(forward_response)
            return results_future

        with self._open_executor() as submit_task:
            yield WorkerPool(submit_job, self.count_workers)

    def run_tasks(
        self,
        tasks: Iterable[tuple[Key, Callable[..., Result]]],
        on_no_workers: Callable[[], None],
        shared_arguments: Sequence[bytes] = (),
    ) -> Generator[tuple[Key, Result], None, None]:
        """Yield the key and the result of each task, in order of completion. Closing the generator cancels the rest.

        Args:
            tasks: Picklable functions, each with a key that stays in this process. They are consumed lazily.
            on_no_workers: Called periodically while the cluster has no worker.
            shared_arguments: The arguments of every function, which are sent to the cluster only once.
        """
        keys: dict[Future[Result], Key] = {}
        max_pending_count = 1

        def collect_results(remaining_count: int) -> Iterator[tuple[Key, Result]]:
            while len(keys) > remaining_count:
                finished_futures = wait(keys, POLL_TIMEOUT_SECONDS, FIRST_COMPLETED).done
                if not finished_futures and not self.count_workers():
                    on_no_workers()
                for future in finished_futures:
                    yield keys.pop(future), self._get_result(future)

        with self._open_executor() as submit_task:
            for key, task in tasks:
                keys[submit_task(task, *map(self._share_value, shared_arguments))] = key
                if len(keys) >= max_pending_count:
                    # These tasks may queue behind a pool's jobs, and waiting for them would stall that pool.
                    max_pending_count = 2 * MAX_PENDING_JOBS_PER_WORKER * max(1, self.count_workers())
                    yield from collect_results(max_pending_count - 1)
                for future in [future for future in keys if future.done()]:
                    yield keys.pop(future), self._get_result(future)
            yield from collect_results(0)

    def _share_value(self, value: bytes) -> Any:
        if value not in self._shared_values:
            with self._wrap_errors(), warnings.catch_warnings(action="ignore"):  # Dask warns of a task over 10 MB.
                # Unlike scattered data, a task's result is computed again if the workers that hold it are lost.
                self._shared_values[value] = self._client.submit(bytes, value, pure=False)
        return self._shared_values[value]

    @contextmanager
    def _open_executor(self) -> Iterator[Callable[..., Future[Any]]]:
        executor = self._client.get_executor(pure=False)

        @self._wrap_errors()
        def submit_task(task: Callable[..., Any], *arguments: Any) -> Any:
            # The task is sent as bytes, so that a worker compares versions before it tries to unpickle the task.
            return executor.submit(_run_task, compute_code_version(), pickle.dumps(task), *arguments)

        try:
            yield submit_task
        finally:
            with suppress(SetupError), self._wrap_errors():  # A lost scheduler has no tasks to cancel.
                executor.shutdown(wait=False)

    def _get_result(self, future: Future[Result]) -> Result:
        with self._wrap_errors():
            return future.result()

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        from distributed.comm.core import CommClosedError

        try:
            yield
        except ElanIslError:
            raise
        except Exception as error:  # A client that has lost its scheduler raises many kinds of exception.
            is_disconnected = self._client.status != "running" or isinstance(error, CancelledError | CommClosedError)
            cause = (
                "the connection to its scheduler was lost" if is_disconnected else f"{type(error).__name__}: {error}"
            )
            raise SetupError(
                f"the cluster failed: {cause}.\n  The finished spans are cached, so the same command will resume."
            ) from error


def _connect_client(address: str) -> Any:
    """Return a Dask client of the scheduler at `address`. Raise SetupError if it cannot connect."""
    try:
        from distributed import Client
    except ImportError as error:
        raise SetupError('`scheduler` needs Dask.\n  Install elan-isl with the extra "cluster".') from error
    try:
        if not address.strip():
            raise ValueError("the address is empty")  # Dask would use its configuration, or start a local cluster.
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise SetupError(
            f'cannot reach a Dask scheduler at "{address}": {error}.\n'
            "  Check that it is running, and pass the address that it prints, such as tcp://HOST:8786."
        ) from error


@contextmanager
def _silence_dask_loggers() -> Iterator[None]:
    """Drop Dask's records unless debug logging is on. It logs tracebacks for errors that become a SetupError."""
    dask_loggers = [] if logger.isEnabledFor(logging.DEBUG) else map(logging.getLogger, DASK_LOGGER_NAMES)
    original_levels = {dask_logger: dask_logger.level for dask_logger in dask_loggers}
    for dask_logger in original_levels:
        dask_logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for dask_logger, level in original_levels.items():
            dask_logger.setLevel(level)


@cache
def compute_code_version() -> str:
    """Return a hash of this package's source, which must be equal on the caller and on every worker."""
    package_directory = Path(__file__).parents[1]
    paths = sorted([*package_directory.rglob("*.py"), *package_directory.rglob("*.npz")])
    # An editable install keeps the recognizers outside the package directory.
    sources = [path.read_bytes() for path in paths if path.parent.name != "recognizers"]
    return hashlib.sha256(b"".join(sources)).hexdigest()


def compute_partial_hash(video_path: Path) -> bytes | None:
    """Return a hash of the size and of one block of `video_path`, or None if the file cannot be read."""
    try:
        with video_path.open("rb") as file:
            size_bytes = video_path.stat().st_size
            file.seek(size_bytes // 2)
            return hashlib.sha256(b"%d" % size_bytes + file.read(PARTIAL_HASH_BYTES)).digest()
    except OSError:
        return None


def check_worker_video(video_path: Path, partial_hash: bytes | None) -> None:
    """On a worker, raise SetupError unless `video_path` has the `partial_hash` that the caller computed."""
    from distributed import get_worker

    if partial_hash != compute_partial_hash(video_path):
        raise SetupError(
            f'the worker at {get_worker().address} cannot read the video "{video_path}", or has another file there.\n'
            "  Keep the videos on a file system that every worker mounts at the same path."
        )


def _run_task(code_version: str, pickled_task: bytes, *arguments: Any) -> Any:
    from distributed import get_worker

    if code_version != compute_code_version():
        raise SetupError(
            f"the worker at {get_worker().address} has another version of elan-isl.\n"
            "  Install the same version everywhere."
        )
    return pickle.loads(pickled_task)(*arguments)


def _run_job(
    job: Job, partial_hash: bytes | None, choose_device: DeviceChooser
) -> tuple[str, Device, list[ClipResult]]:
    from distributed import get_worker

    worker = get_worker()
    check_worker_video(job.video_path, partial_hash)
    cv2.setNumThreads(1)
    device = choose_device(worker.state.nthreads)
    return worker.address, device, list(job.compute_results(device))
