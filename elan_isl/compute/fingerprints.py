"""Hashing videos on a cluster's workers, so that the calling process reads only a few blocks of each."""

from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from elan_isl.compute.dask_backend import check_worker_video, compute_partial_hash
from elan_isl.compute.resources import ComputeResources
from elan_isl.options import Stage
from elan_isl.storage.file_status import compute_file_digest, get_status_if_readable


def prefetch_fingerprints(video_paths: Iterable[Path], resources: ComputeResources) -> None:
    """Cache the missing fingerprints of `video_paths` on the cluster of `resources`. With no cluster, do nothing.

    A video that cannot be read is left to `Cache.fingerprint_video`, whose caller reports it.
    """
    cluster = resources.hardware.cluster
    if not cluster:
        return
    statuses = {}
    for path in dict.fromkeys(video_paths):
        status = get_status_if_readable(path)
        if status and not resources.cache.find_video_digest(path, status):
            statuses[path] = status
    finished_count = 0

    def report_no_workers() -> None:
        resources.progress(Stage.WAITING_FOR_WORKERS, finished_count, len(statuses))

    tasks = ((path, partial(_hash_video, path.absolute(), compute_partial_hash(path))) for path in statuses)
    with closing(cluster.run_tasks(tasks, report_no_workers)) as results:
        for path, digest in results:
            if digest:
                resources.cache.store_video_digest(path, statuses[path], digest)
            finished_count += 1
            resources.progress(Stage.CHECKING_VIDEOS, finished_count, len(statuses))


def _hash_video(video_path: Path, partial_hash: bytes | None) -> bytes | None:
    check_worker_video(video_path, partial_hash)
    try:
        return compute_file_digest(video_path)
    except OSError:
        return None
