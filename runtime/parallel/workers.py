"""An ordered parallel map with bounded prefetch, on threads, processes or a Dask cluster.

joblib is unsuitable. It has no backpressure, so results accumulate behind a slow consumer, and its Dask
backend scatters large arguments, which are lost if the worker that holds them dies.
"""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import batched, chain
from typing import TYPE_CHECKING, Any, Self

from tqdm import tqdm

from ..cache.eviction import register_run
from ..cache.store import Cache
from ..errors import SeldetError
from ..files import PathLike
from .threads import call_single_threaded, limit_library_threads, resolve_job_count

if TYPE_CHECKING:
    from .cluster import Cluster  # Dask is optional

_PREFETCH_PER_THREAD = 4  # enough that one slow item does not leave the other threads idle
_PROCESS_BATCH_SIZE = 10  # items per inter-process message
_MIN_ITEMS_PER_PROCESS = 250  # amortizes a process's start-up time of about one second


class Workers:
    """A context manager that runs tasks on local threads or on a Dask cluster.

    BLAS, OpenMP and OpenCV are limited to one thread per task, so `jobs` is the total thread count and
    results do not depend on it.

    Parameters
    ----------
    jobs : int, optional
        The local thread count. The default is all available CPUs.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then run the tasks.
    progress : bool
        Whether to show progress bars on standard error.
    cache : Cache or path-like, optional
        The cache for intermediate results, or its directory.

    Examples
    --------
    >>> with Workers(jobs=2) as workers:
    ...     list(workers.map(abs, [-1, -2, 3], "computing magnitudes"))
    [1, 2, 3]
    """

    def __init__(
        self,
        jobs: int | None = None,
        scheduler: str | None = None,
        progress: bool = False,
        cache: Cache | PathLike | None = None,
    ) -> None:
        self.cache = cache if isinstance(cache, Cache) else Cache(cache)
        self.jobs = resolve_job_count(jobs)
        self.scheduler = scheduler
        self.progress = progress
        self._cluster: Cluster | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        if self.scheduler is not None:
            try:
                from .cluster import Cluster
            except ImportError:
                raise SeldetError("a scheduler requires Dask: pip install 'dask[distributed]'") from None
            self._cluster = Cluster(self.scheduler)
            self._exit_stack.callback(self._cluster.close)
        self._exit_stack.enter_context(register_run(self.cache.directory))
        self._exit_stack.enter_context(limit_library_threads())
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._exit_stack.__exit__(*exc_info)

    def start_in_background(self, function: Callable[[], object]) -> None:
        """Run a picklable `function` in a subprocess that is killed on exit. Requires local `jobs` > 1."""
        if self.jobs > 1 and self.scheduler is None:
            pool = _create_process_pool(1)
            self._exit_stack.callback(pool.shutdown, kill_workers=True)
            pool.submit(function)

    def get_options(self) -> dict[str, Any]:
        """Return the keyword arguments that give a top-level function this configuration."""
        return {
            "jobs": self.jobs,
            "cache": self.cache,
            "scheduler": self.scheduler,
            "progress": self.progress,
        }

    def get_jobs_per_item(self, item_count: int) -> int:
        """Return the number of threads that each of `item_count` tasks may use internally."""
        return 1 if self.scheduler is not None else max(1, self.jobs // max(1, item_count))

    def map[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        description: str,
        is_lightweight: bool = False,
        count: int | None = None,
    ) -> Iterator[Result]:
        """Apply a function to each item lazily, with a bounded number of items and results in memory.

        Parameters
        ----------
        function : callable
            Takes one item. On a cluster it must be picklable; it is sent once per worker, so it may hold a
            model.
        items : iterable
            The inputs.
        description : str
            The label of the progress bar.
        is_lightweight : bool
            Whether `function` is small, picklable, and so fast that threads would contend for the GIL. If
            so, `items` is read eagerly, and a long list is processed on a process pool.
        count : int, optional
            The progress bar's total, if `items` has no length.

        Yields
        ------
        object
            `function(item)`, in the order of `items`.
        """
        function = partial(_run_task, function)
        items = list(items) if is_lightweight else items
        item_count = len(items) if isinstance(items, Sized) else count
        with ExitStack() as stack:
            results: Iterator[Result]
            if self.scheduler is not None:
                assert self._cluster is not None, "use Workers in a `with` block"
                submit = stack.enter_context(self._cluster.register_function(function))
                results = _map_ordered(submit, items, _PREFETCH_PER_THREAD * self._cluster.count_threads())
            elif self.jobs == 1:
                results = map(function, items)
            elif is_lightweight and item_count and item_count >= _MIN_ITEMS_PER_PROCESS * self.jobs:
                stack.enter_context(_convert_os_errors())  # starting a process can fail
                pool = stack.enter_context(_create_process_pool(self.jobs))
                batches = batched(items, _PROCESS_BATCH_SIZE, strict=False)
                submit = partial(pool.submit, _map_batch, function)
                results = chain.from_iterable(_map_ordered(submit, batches, 2 * self.jobs))
            else:
                pool = ThreadPoolExecutor(self.jobs)
                stack.callback(pool.shutdown, cancel_futures=True)
                results = _map_ordered(
                    partial(pool.submit, function), items, _PREFETCH_PER_THREAD * self.jobs
                )
            progress_bar = tqdm(
                desc=description,
                total=item_count,
                disable=not self.progress or item_count in (0, 1),
                mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file retains every refresh
                smoothing=0.05,
            )
            stack.enter_context(progress_bar)
            for result in results:
                progress_bar.update()
                yield result


def call_or_return_error[Item, Result](
    function: Callable[[Item], Result], item: Item
) -> Result | SeldetError:
    """Return `function(item)` or the `SeldetError` that it raises, so a map continues past invalid items."""
    try:
        return function(item)
    except SeldetError as error:
        return SeldetError(str(error))  # without the traceback, whose frames reference the image


def _map_ordered[Item](
    submit: Callable[[Item], Any], items: Iterable[Item], max_pending: int
) -> Iterator[Any]:
    """Yield results in submission order, with at most `max_pending` futures outstanding."""
    futures: deque[Any] = deque()
    for item in items:
        futures.append(submit(item))
        while futures and (len(futures) >= max_pending or futures[0].done()):
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()


def _run_task[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    with _convert_os_errors():
        return call_single_threaded(function, item)


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    """Convert `OSError` to `SeldetError`, or an enclosing `atomic_write` would attribute it to its output."""
    try:
        yield
    except OSError as error:
        raise SeldetError(str(error)) from error


def _map_batch[Item, Result](function: Callable[[Item], Result], batch: Iterable[Item]) -> list[Result]:
    return [function(item) for item in batch]


def _create_process_pool(process_count: int) -> Any:
    from loky import ProcessPoolExecutor  # unlike the standard library's, it does not re-import `__main__`

    return ProcessPoolExecutor(process_count, initializer=_initialize_process, initargs=(os.getpid(),))


def _initialize_process(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    # Without this watchdog, SIGKILL to the parent would leave an orphan process.
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    import psutil  # on Windows, `os.getppid` does not change when the parent exits

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)
