"""The commands that show and empty the cache."""

from contextlib import suppress

from elan_isl.results import CacheStatus
from elan_isl.storage.cache import erase_cache_files, get_cache_directory, get_size_limit_bytes, list_cache_files


def get_cache_status() -> CacheStatus:
    """Return the directory, the size and the size limit of the cache."""
    size_bytes = 0
    for path in list_cache_files():
        with suppress(FileNotFoundError):  # The journal of another run exists only during a write.
            size_bytes += path.stat().st_size
    return CacheStatus(get_cache_directory().absolute(), size_bytes, get_size_limit_bytes())


def clear_cache() -> CacheStatus:
    """Overwrite and delete everything in the cache, and return its status from before.

    Raises:
        ElanIslError: If another run is using the cache, or it cannot be deleted.
    """
    status = get_cache_status()
    erase_cache_files()
    return status
