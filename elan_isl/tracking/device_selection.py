"""Choosing between the CPU and a GPU, by timing the hand network on both."""

import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock

import numpy as np

from elan_isl.compute.onnx_runtime import check_gpu, find_cuda_error, find_driver_cuda_version
from elan_isl.errors import SetupError
from elan_isl.keypoints.networks import get_networks
from elan_isl.keypoints.optimized_graphs import load_optimized_graphs
from elan_isl.keypoints.weights import KeypointNetwork
from elan_isl.options import Device
from elan_isl.tracking.jobs import CONCURRENT_CLIP_COUNTS

logger = logging.getLogger(__name__)

GPU_STARTUP_SECONDS = 5
"""The assumed time to load CUDA and to create the sessions."""
CROPS_PER_CLIP = 20
"""A span or a chunk has 12 to 15 frames, with one or two hands in each and sometimes the body."""
TIMED_ROUND_COUNT = 3
REQUESTS_PER_ROUND = 2

_timing_lock = Lock()


def choose_faster_device(clip_count: float, core_count: int) -> Device:
    """Return the GPU only if it would finish `clip_count` clips sooner than `core_count` cores alone.

    Decoding and cropping cost the same on both, so only the networks are compared. The estimate favours the CPU, since
    it assumes that the cores are idle while the GPU runs.
    """
    if find_driver_cuda_version() is None:
        return Device.CPU
    crop_count = CROPS_PER_CLIP * clip_count
    with _timing_lock:  # The threads of a cluster's worker would otherwise disturb each other's measurements.
        cpu_seconds_per_crop = measure_seconds_per_crop(Device.CPU, core_count)
        if crop_count * cpu_seconds_per_crop <= GPU_STARTUP_SECONDS or find_cuda_error():
            return Device.CPU
        gpu_seconds_per_crop = measure_seconds_per_crop(Device.CUDA, core_count)
    saved_seconds = crop_count * (cpu_seconds_per_crop - gpu_seconds_per_crop)
    return Device.CUDA if saved_seconds > GPU_STARTUP_SECONDS else Device.CPU


def choose_worker_device(requested_device: Device, thread_count: int) -> Device:
    """Return the device for a cluster's worker with `thread_count` threads, given the user's `requested_device`."""
    if requested_device is Device.AUTO:
        return choose_faster_device(math.inf, thread_count)  # A worker starts CUDA once, for any number of runs.
    if requested_device is Device.CUDA:
        check_gpu()
    return requested_device


@cache
def measure_seconds_per_crop(device: Device, thread_count: int) -> float:
    """Return the wall time for each crop when `thread_count` workers call the hand network on `device` at once.

    It is infinite if the GPU has too little memory.
    """
    network = get_networks(load_optimized_graphs, device)[KeypointNetwork.HAND]
    side_px = KeypointNetwork.HAND.value.side_px
    crops = np.zeros((CONCURRENT_CLIP_COUNTS[device], side_px, side_px, 3), np.uint8)
    requests = [crops] * (REQUESTS_PER_ROUND * thread_count)
    durations_seconds = []
    with ThreadPoolExecutor(thread_count) as pool:
        for _ in range(TIMED_ROUND_COUNT):  # The fastest round is one that creates no session.
            start_seconds = time.perf_counter()
            try:
                list(pool.map(network, requests))
            except SetupError as error:
                logger.info("Cannot time the hand network on %s: %s", device, error)
                return math.inf
            durations_seconds.append(time.perf_counter() - start_seconds)
    seconds_per_crop = min(durations_seconds) / (len(requests) * len(crops))
    logger.info("The hand network takes %.2f ms for each crop on %s", 1000 * seconds_per_crop, device)
    return seconds_per_crop
