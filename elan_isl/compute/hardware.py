"""The hardware that a run may use: a device, CPU cores, and optionally a Dask cluster."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from elan_isl.compute.onnx_runtime import check_gpu
from elan_isl.errors import ElanIslError
from elan_isl.options import Device, parse_choice
from elan_isl.results import Usage

if TYPE_CHECKING:
    from elan_isl.compute.dask_backend import Cluster

logger = logging.getLogger(__name__)

# A cluster's workers may still be queued when the jobs are planned, so their number is assumed.
ASSUMED_CLUSTER_WORKER_COUNT = 32


@dataclass(eq=False)
class Hardware:
    """The hardware of one run."""

    device: Device = Device.CPU
    """The device that runs the networks on this machine. With AUTO, it changes once a GPU is found to be faster."""
    jobs: int | None = None
    """The maximum number of cores. None means all."""
    cluster: "Cluster | None" = None
    """The connection to a Dask scheduler."""
    requested_device: Device = Device.CPU
    """The device that the user asked for, which the cluster's workers follow too."""

    @cached_property
    def core_count(self) -> int:
        """The number of cores to use on this machine."""
        from loky import cpu_count  # Unlike os.cpu_count, it respects the limits of containers and Slurm jobs.

        return min(self.jobs or cpu_count(), cpu_count())

    @property
    def planned_worker_count(self) -> int:
        """The number of workers to divide the jobs among."""
        return ASSUMED_CLUSTER_WORKER_COUNT if self.cluster else self.core_count

    @property
    def usage(self) -> Usage:
        """The devices that have run the networks so far."""
        return Usage(self.device, Counter(self.cluster.devices_by_worker.values() if self.cluster else ()))

    def close(self) -> None:
        """Disconnect from the cluster, if there is one."""
        if self.cluster:
            self.cluster.close()


def choose_hardware(device: Device = Device.AUTO, jobs: int | None = None, scheduler: str | None = None) -> Hardware:
    """Validate `device` and `jobs`, and return the hardware that they and the Dask address `scheduler` select.

    A wrong address fails now, even if every result is cached. The caller must close the result.
    """
    requested_device = parse_choice(Device, device)
    if jobs is not None and jobs < 1:
        raise ElanIslError(f"`jobs` is {jobs}.\n  Pass 1 or more, or omit it to use every core.")
    logger.info("Using device %s, jobs %s, scheduler %s", requested_device, jobs, scheduler)
    if scheduler is not None:  # The requested GPUs are then the workers'.
        from elan_isl.compute.dask_backend import Cluster

        return Hardware(Device.CPU, jobs, Cluster(scheduler), requested_device)
    if requested_device is Device.CUDA:
        check_gpu()
    return Hardware(Device.CUDA if requested_device is Device.CUDA else Device.CPU, jobs, None, requested_device)
