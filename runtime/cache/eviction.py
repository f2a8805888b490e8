"""Least-recently-used (LRU) eviction. An entry's modification time records its last access."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import SeldetError
from ..temporary_files import TEMPORARY_FILE_GLOB, make_temporary_name, remove_stale_files

ENTRY_SUFFIX = ".seldet"
DEFAULT_SIZE_LIMIT_GB = 20

_ENTRY_NAME_PATTERN = re.compile("[0-9a-f]{40}" + re.escape(ENTRY_SUFFIX))
_RUNS_DIRECTORY = ".seldet-runs"  # one marker file per active run, whose mtime is the run's start time
_SIZE_CHECK_MARKER = "check-size"
_SIZE_CHECKS_PER_LIMIT = 100
_LONG_RUN_SECONDS = 60  # after a run this long, the cost of listing all entries is negligible


class CacheEntryInfo(NamedTuple):
    """An entry's last access time in nanoseconds since the epoch, its size in bytes, and its path."""

    access_time_ns: int
    size: int
    path: Path


def get_size_limit() -> int:
    """Return the maximum cache size between runs in bytes, from `$SELDET_CACHE_GB`."""
    gigabytes = os.environ.get("SELDET_CACHE_GB") or str(DEFAULT_SIZE_LIMIT_GB)
    if not re.fullmatch(r"\d*\.?\d+", gigabytes):
        raise SeldetError(f"SELDET_CACHE_GB must be a number of gigabytes, got {gigabytes!r}")
    return round(float(gigabytes) * 1e9)


@contextmanager
def register_run(directory: Path) -> Iterator[None]:
    """Pin every entry accessed inside the block. If it raises no exception, enforce the size limit."""
    size_limit, runs_directory, start_time = get_size_limit(), directory / _RUNS_DIRECTORY, time.monotonic()
    run_marker, size_check_marker = (
        runs_directory / make_temporary_name(),
        runs_directory / _SIZE_CHECK_MARKER,
    )
    with suppress(OSError):
        runs_directory.mkdir(parents=True, exist_ok=True)
        run_marker.touch()
    try:
        yield
    finally:
        with suppress(OSError):
            run_marker.unlink()
    with suppress(OSError):
        is_long_run = time.monotonic() - start_time > _LONG_RUN_SECONDS
        if remove_stale_files(runs_directory) or size_check_marker.exists() or is_long_run:
            size_check_marker.unlink(missing_ok=True)
            evict_entries(directory, size_limit)


def record_write(directory: Path, entry_path: Path, entry_size: int) -> None:
    """Request a size check, on average once per 1% of the size limit written.

    The entry's name is a hash and serves as the random sample, so processes need no shared counter.
    """
    uniform_sample = int(entry_path.name[:8], 16) / 16**8
    if uniform_sample * get_size_limit() < entry_size * _SIZE_CHECKS_PER_LIMIT:
        (directory / _RUNS_DIRECTORY).mkdir(exist_ok=True)
        (directory / _RUNS_DIRECTORY / _SIZE_CHECK_MARKER).touch()


def list_entries(directory: Path) -> list[CacheEntryInfo]:
    """List the entries of a cache.

    Parameters
    ----------
    directory : Path
        The cache directory. It may also contain user files, which are ignored.

    Returns
    -------
    list of CacheEntryInfo
        The entries, least recently used first.
    """
    entries = []
    for shard_directory in _list_shard_directories(directory):
        for path in shard_directory.glob(f"{shard_directory.name}*"):
            if _ENTRY_NAME_PATTERN.fullmatch(path.name):
                with suppress(OSError):  # a concurrent run may have removed it
                    file_stat = path.stat()
                    entries.append(CacheEntryInfo(file_stat.st_mtime_ns, file_stat.st_size, path))
    return sorted(entries)


def evict_entries(directory: Path, size_limit: int) -> None:
    """Remove stale temporary files, then the least recently used entries.

    Entries accessed since the start of any active run are kept.

    Parameters
    ----------
    directory : Path
        The cache directory.
    size_limit : int
        The target total size of the entries, in bytes.
    """
    for subdirectory in [directory / _RUNS_DIRECTORY, *_list_shard_directories(directory)]:
        remove_stale_files(subdirectory)
    cutoff_ns = time.time_ns()
    for run_marker in (directory / _RUNS_DIRECTORY).glob(TEMPORARY_FILE_GLOB):
        with suppress(FileNotFoundError):
            cutoff_ns = min(cutoff_ns, run_marker.stat().st_mtime_ns)
    entries = list_entries(directory)
    excess_bytes = sum(entry.size for entry in entries) - size_limit
    for entry in entries:
        if excess_bytes <= 0:
            break
        with suppress(OSError):
            if entry.path.stat().st_mtime_ns < cutoff_ns:  # it may have been accessed since the listing
                excess_bytes -= entry.size
                remove_entry(entry.path)


def remove_entry(path: Path) -> None:
    """Remove an entry, and its shard and namespace directories if they become empty."""
    with suppress(OSError):
        path.unlink()
        path.parent.rmdir()
        path.parent.parent.rmdir()


def _list_shard_directories(directory: Path) -> list[Path]:
    return list(directory.glob("*/[0-9a-f][0-9a-f]/"))
