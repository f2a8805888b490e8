"""The Dask backend of `Workers`. Only this module requires the `dask` extra."""

import asyncio
import importlib
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from distributed import CancelledError, Client, KilledWorker, WorkerPlugin, get_worker
from distributed.client import ClosedClientError
from distributed.protocol.pickle import dumps, loads

from ... import __version__
from ..errors import SeldetError

WORKER_TIMEOUT_SECONDS = 300  # how long the scheduler may have no worker before a run fails
_POLL_INTERVAL_SECONDS = 1


class Cluster:
    """A connection to a `dask.distributed` scheduler.

    Parameters
    ----------
    address : str
        The scheduler's address. The constructor blocks until the scheduler has a worker.
    """

    def __init__(self, address: str) -> None:
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SeldetError(f"cannot connect to the scheduler {address}: {error}") from error
        self._address = address
        self._plugin_names: set[str] = set()
        self._is_disconnected = False
        self._log_filter = _ReconnectionLogFilter()
        logging.getLogger("distributed.client").addFilter(self._log_filter)
        try:
            self._wait_for_workers()
        except BaseException:
            self.close()
            raise

    def count_threads(self) -> int:
        """Return the total thread count of the workers, as soon as there is at least one."""
        return sum(self._wait_for_workers().values())

    @contextmanager
    def register_function(self, function: Callable[[Any], Any]) -> Iterator[Callable[[Any], Any]]:
        """Send a function to every worker for the duration of the block.

        It is sent as a worker plugin, which the scheduler delivers once to each worker, including those that
        join or restart later. Scattered data would be lost if the workers that held it died.

        Parameters
        ----------
        function : callable
            A picklable function of one item.

        Yields
        ------
        callable
            `submit(item)`, which returns a future of `function(item)`.
        """
        plugin_name = f"seldet-{uuid.uuid4().hex}"

        def submit(item: object) -> _ClusterFuture:
            # Dask does not traverse bytes for tasks, and the scheduler can forward them without seldet.
            pickled_item = dumps(item)
            with self._require_connection():
                future = self._client.submit(
                    lambda: get_worker().plugins[plugin_name].run_task(pickled_item),
                    key=f"seldet-{uuid.uuid4().hex}",
                )
            return _ClusterFuture(self, future)

        try:
            plugin = _create_plugin(dumps(function), __version__)
            self._plugin_names.add(plugin_name)
            with self._require_connection():
                self._client.register_plugin(plugin, name=plugin_name)
            yield submit
        except ImportError as error:
            raise SeldetError(f"{error}; every worker needs seldet {__version__}, like the client") from error
        except KilledWorker as error:
            raise SeldetError("every worker that ran one task died; they may need more memory") from error
        except CancelledError as error:
            raise SeldetError(f"the scheduler {self._address} cancelled a task") from error
        finally:
            self._unregister_plugin(plugin_name)

    def wait_for_result(self, future: Any) -> Any:
        """Return `future.result()`. Raise `SeldetError` on disconnection or on a timeout without workers."""

        async def gather_result() -> Any:
            return await self._client.gather(future, asynchronous=True)

        # Polling `future.result(timeout)` would restart any transfer that takes longer than the timeout.
        gather_future = asyncio.run_coroutine_threadsafe(gather_result(), self._client.loop.asyncio_loop)
        try:
            while not wait([gather_future], _POLL_INTERVAL_SECONDS).done:
                self._wait_for_workers()
        finally:
            gather_future.cancel()
        with self._require_connection():  # `Workers` has already converted any OSError of the task itself
            return gather_future.result()

    def close(self) -> None:
        """Unregister the plugins of partially consumed maps, and disconnect."""
        for plugin_name in list(self._plugin_names):
            self._unregister_plugin(plugin_name)
        try:
            self._client.close()
        finally:
            logging.getLogger("distributed.client").removeFilter(self._log_filter)

    def _unregister_plugin(self, plugin_name: str) -> None:
        if plugin_name in self._plugin_names:
            self._plugin_names.remove(plugin_name)
            with suppress(SeldetError), self._require_connection():  # a failed clean-up loses no result
                self._client.unregister_worker_plugin(plugin_name)

    def _wait_for_workers(self) -> dict[str, int]:
        """Return the thread count of each worker, as soon as there is at least one."""
        deadline = None
        while True:
            with self._require_connection():
                thread_counts: dict[str, int] = self._client.nthreads()
            if thread_counts:
                return thread_counts
            if deadline is None:
                deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
                logging.getLogger("seldet").warning(
                    "the scheduler %s has no workers; waiting up to %g s for one to join",
                    self._address,
                    WORKER_TIMEOUT_SECONDS,
                )
            elif time.monotonic() >= deadline:
                raise SeldetError(
                    f"no worker joined the scheduler {self._address} within {WORKER_TIMEOUT_SECONDS:g} s; "
                    f"start one with: dask worker {self._address}"
                )
            time.sleep(_POLL_INTERVAL_SECONDS)

    @contextmanager
    def _require_connection(self) -> Iterator[None]:
        """Wrap a client call, and raise `SeldetError` if the connection is lost before or during it."""
        message = f"lost the connection to the scheduler {self._address}"
        # Each further request to a lost scheduler would block for Dask's connection timeout.
        if self._is_disconnected or self._client.status != "running":
            raise SeldetError(message)
        try:
            yield
        except (OSError, ClosedClientError, CancelledError) as error:
            if isinstance(error, CancelledError) and self._client.status == "running":
                raise
            self._is_disconnected = True
            raise SeldetError(message) from error


@dataclass(frozen=True)
class _ClusterFuture:
    """A Dask future with the two methods of `concurrent.futures.Future` that `Workers` calls."""

    cluster: Cluster
    future: Any

    def done(self) -> bool:
        return bool(self.future.done())

    def result(self) -> Any:
        return self.cluster.wait_for_result(self.future)


class _ReconnectionLogFilter(logging.Filter):
    """Drops Dask's records of a cancelled or failed reconnection, which `SeldetError` reports in one line."""

    def filter(self, record: logging.LogRecord) -> bool:
        is_cancellation = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
        return not (is_cancellation or str(record.msg).startswith("Failed to reconnect"))


def _create_plugin(pickled_function: bytes, expected_version: str) -> Any:
    """Create a plugin that loads on any worker. A plugin that fails to load stops a worker from starting.

    The class is local, so it is pickled by value and not as a reference to import from seldet.
    """

    class FunctionPlugin(WorkerPlugin):  # type: ignore[misc]
        def setup(self, worker: Any) -> None:
            self.setup_error = None
            try:
                worker_version = getattr(
                    importlib.import_module("seldet"), "__version__", "of unknown version"
                )
                if worker_version != expected_version:
                    raise ImportError(f"it has seldet {worker_version}")
                self.function = loads(pickled_function)
            except Exception as error:  # unpickling can raise any exception
                self.setup_error = f"the worker {worker.address} cannot load the task function: {error}"

        def run_task(self, pickled_item: bytes) -> object:
            if self.setup_error:
                raise ImportError(self.setup_error)
            return self.function(loads(pickled_item))

    return FunctionPlugin()
