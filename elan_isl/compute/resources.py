"""The hardware, cache and progress callback that every stage of a run shares."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from elan_isl.compute.hardware import Hardware
from elan_isl.options import Progress, ignore_progress
from elan_isl.storage.cache import Cache


@dataclass(frozen=True)
class ComputeResources:
    """What a computation may use. Only the thread that opened `cache` may use it."""

    hardware: Hardware
    cache: Cache
    progress: Progress


@contextmanager
def open_resources(
    hardware: Hardware | None = None, progress: Progress = ignore_progress
) -> Iterator[ComputeResources]:
    """Open the cache, and yield it with `hardware` (by default, all CPU cores) and `progress`."""
    with closing(Cache()) as cache:
        yield ComputeResources(hardware or Hardware(), cache, progress)
