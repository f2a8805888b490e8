"""Thread counts, limits on native libraries' thread pools, and a parallel map for work within one image."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from numbers import Integral
from typing import Any

import cv2
from threadpoolctl import ThreadpoolController

from ..errors import SeldetError

_limit_lock = threading.Lock()
_limit_exit_stack = ExitStack()
_limit_reference_count = 0


def resolve_job_count(jobs: int | None) -> int:
    """Validate and return `jobs`. If it is None, return the number of CPUs available to this process."""
    if jobs is None:
        return _get_cpu_count()
    if not isinstance(jobs, Integral) or jobs < 1:
        raise SeldetError(f"jobs must be an integer of at least 1, got {jobs!r}")
    return int(jobs)


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Limit BLAS, OpenMP and OpenCV to one thread, so `jobs` is the total and summation order is fixed.

    Blocks may nest, and overlap across threads; the last to exit restores the previous limits. OpenMP's limit
    is thread-local, and applies only to libraries that are already loaded.
    """
    global _limit_reference_count
    with _limit_lock:
        _limit_reference_count += 1
        controller = _get_threadpool_controller(len(sys.modules))
        if any(library.num_threads != 1 for library in controller.lib_controllers):
            _limit_exit_stack.enter_context(controller.limit(limits=1))
        if cv2.getNumThreads() != 1:
            _limit_exit_stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _limit_lock:
            _limit_reference_count -= 1
            if not _limit_reference_count:
                _limit_exit_stack.close()


def call_single_threaded[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    """Call `function(item)` under `limit_library_threads`, as every worker thread and process does."""
    with limit_library_threads():
        return function(item)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], jobs: int | None
) -> list[Result]:
    """Apply a function to each item on a thread pool.

    Parameters
    ----------
    function : callable
        Takes one item.
    items : iterable
        The inputs, all of which are submitted at once.
    jobs : int or None
        The thread count. None uses all available CPUs.

    Returns
    -------
    list
        The results, in the order of `items`.
    """
    jobs = resolve_job_count(jobs)
    if jobs == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(lambda item: call_single_threaded(function, item), items))


@cache
def _get_cpu_count() -> int:
    from loky import cpu_count  # respects the cgroup quota and CPU affinity; slow to import

    return int(cpu_count())


@lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> Any:
    """Cache the library scan, which takes milliseconds, by `module_count`: only imports load libraries."""
    return ThreadpoolController()
