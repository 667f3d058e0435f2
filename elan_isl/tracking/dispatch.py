"""Distribution of tracking jobs to a worker pool, and collection of their results."""

import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from multiprocessing import current_process
from pathlib import Path
from queue import Empty, SimpleQueue

from elan_isl.compute.hardware import Hardware
from elan_isl.compute.worker_pools import (
    MAX_PENDING_JOBS_PER_WORKER,
    POLL_TIMEOUT_SECONDS,
    ClipResult,
    WorkerPool,
    open_process_pool,
    open_thread_pool,
)
from elan_isl.keypoints.networks import get_graphs
from elan_isl.keypoints.optimized_graphs import load_optimized_graphs
from elan_isl.options import Device, Progress, Stage
from elan_isl.spans import Clip
from elan_isl.tracking.device_selection import choose_faster_device, choose_worker_device
from elan_isl.tracking.jobs import ClipExtractor, ExtractionResult, TrackingJob, plan_jobs

logger = logging.getLogger(__name__)

MAX_THREADS = {Device.CPU: 6, Device.CUDA: 16}  # More threads would mostly wait for the GIL.
MAX_CORES_FOR_THREADS = {Device.CPU: 6, Device.CUDA: 2}  # With a GPU, far more of the remaining work holds the GIL.
MAX_PROCESSES = 60  # Windows cannot wait on more handles.
MIN_CLIPS_FOR_PROCESSES = 400  # A process takes about a second to start.


def track_clips(
    extractor: ClipExtractor,
    clips: Sequence[Clip],
    video_paths: Mapping[str, Path],
    hardware: Hardware,
    progress: Progress,
) -> Generator[tuple[Clip, ExtractionResult], None, None]:
    """Yield each clip with its result, in order of completion. Closing the generator stops the workers.

    Args:
        extractor: What to compute for each clip.
        clips: The distinct clips to track.
        video_paths: The path of each clip's `video_id`.
        hardware: Selects threads, processes or a cluster.
        progress: Receives the number of finished clips.
    """
    if not clips:
        return
    get_graphs(load_optimized_graphs, progress)  # Any download happens once here, and not in every worker.
    events: SimpleQueue[ClipResult | Future[list[ClipResult]]] = SimpleQueue()
    with _open_pool(hardware, len(clips), events.put) as pool:
        worker_count = pool.count_workers()
        logger.info("Extracting %s from %d clips with %d workers", extractor.name, len(clips), worker_count)
        planned_jobs = plan_jobs(clips, max(worker_count, hardware.planned_worker_count))
        pending_job_count = 0
        finished_count = 0
        while finished_count < len(clips):
            progress(Stage.TRACKING_HANDS if worker_count else Stage.WAITING_FOR_WORKERS, finished_count, len(clips))
            free_slot_count = MAX_PENDING_JOBS_PER_WORKER * max(1, worker_count) - pending_job_count
            for job_clips in islice(planned_jobs, max(0, free_slot_count)):
                job = TrackingJob(extractor, video_paths[job_clips[0].video_id], job_clips)
                pool.submit_job(job).add_done_callback(events.put)
                pending_job_count += 1
            try:
                event = events.get(timeout=POLL_TIMEOUT_SECONDS)
            except Empty:
                worker_count = pool.count_workers()
                continue
            if isinstance(event, Future):
                worker_count = pool.count_workers()
                pending_job_count -= 1
            results = event.result() if isinstance(event, Future) else [event]
            finished_count += len(results)
            yield from results
        progress(Stage.TRACKING_HANDS, finished_count, len(clips))


def _open_pool(
    hardware: Hardware, clip_count: int, on_result: Callable[[ClipResult], None]
) -> AbstractContextManager[WorkerPool]:
    if hardware.cluster:
        return hardware.cluster.open_pool(partial(choose_worker_device, hardware.requested_device))
    if hardware.requested_device is Device.AUTO and hardware.device is Device.CPU:
        hardware.device = choose_faster_device(clip_count, hardware.core_count)
    use_processes = (
        hardware.core_count > MAX_CORES_FOR_THREADS[hardware.device]
        and clip_count >= MIN_CLIPS_FOR_PROCESSES
        and not current_process().daemon  # A daemonic process may not start child processes.
    )
    if use_processes:
        return open_process_pool(min(hardware.core_count, MAX_PROCESSES), hardware.device)
    return open_thread_pool(min(hardware.core_count, MAX_THREADS[hardware.device]), hardware.device, on_result)
