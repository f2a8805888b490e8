"""The decorators for Numba kernels, and the on-disk cache of their machine code.

Numba's default cache is next to the source, which may be read-only, and is invalidated only by changes to the
kernel's own file. `KernelCacheLocator` uses the user cache directory and a hash of all imported source.

Numba has no hook for cache I/O errors, so `kernel` wraps the private `Dispatcher._cache`. The tests check
each assumption about Numba's internals.
"""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, cast

import numba
import platformdirs
from numba.extending import register_jitable

from ..source_digest import compute_source_digest

_JIT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # kernels are never called from C

_config_lock = threading.Lock()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function on its first call, and cache the machine code on disk.

    Parameters
    ----------
    function : callable
        A function that Numba can compile in nopython mode.

    Returns
    -------
    callable
        A Numba dispatcher. It releases the GIL, so it runs in parallel on Python threads.
    """
    dispatcher = numba.njit(nogil=True, **_JIT_OPTIONS)(function)
    with _use_kernel_cache_locator():
        dispatcher.enable_caching()
    dispatcher._cache = _FaultTolerantCache(dispatcher._cache)
    dispatcher.compile = _disable_gc()(dispatcher.compile)
    return cast(Function, dispatcher)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a function into the kernels that call it, without call overhead or reference counting.

    Parameters
    ----------
    function : callable
        A function that Numba can compile in nopython mode, and that allocates no arrays.

    Returns
    -------
    callable
        The same function, now also callable from kernels.
    """
    return cast(Function, register_jitable(forceinline=True, _nrt=False, **_JIT_OPTIONS)(function))


def get_kernel_directory() -> Path:
    """Return the kernel cache directory: under `$NUMBA_CACHE_DIR`, or else in the user cache directory."""
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("seldet"), "seldet-kernels")


def is_compiled(dispatcher: Any) -> bool:
    """Return whether the disk cache has machine code for the module of a kernel."""
    return Path(dispatcher.stats.cache_path).exists()


class KernelCacheLocator:
    """A cache locator, with the interface that Numba's `CACHE_LOCATOR_CLASSES` setting requires."""

    def __init__(self, source_path: str) -> None:
        self._py_file = source_path  # Numba reads this name to warn about an uncacheable function

    @classmethod
    def from_function(cls, function: object, source_path: str) -> Self:
        return cls(source_path)

    def get_cache_path(self) -> str:
        return str(get_kernel_directory() / f"{Path(self._py_file).stem}-{self.get_source_stamp()}")

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return compute_source_digest(self._py_file)

    def get_disambiguator(self) -> str:
        return str(numba.__version__)


class _FaultTolerantCache:
    """A proxy for a dispatcher's cache that treats an unwritable directory or a corrupt file as a miss."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, signature: object, target_context: object) -> object:
        try:
            return self._cache.load_overload(signature, target_context)
        except Exception:  # unpickling a corrupt file can raise any exception
            with suppress(OSError):
                self._cache.flush()
            return None

    def save_overload(self, signature: object, compile_result: object) -> None:
        with suppress(OSError):
            self._cache.save_overload(signature, compile_result)


@contextmanager
def _use_kernel_cache_locator() -> Iterator[None]:
    """Override Numba's process-wide setting temporarily, so other packages keep their cache locations."""
    with _config_lock:
        previous_classes = numba.config.CACHE_LOCATOR_CLASSES
        numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{KernelCacheLocator.__name__}"
        try:
            yield
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = previous_classes


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Disable cycle detection, which slows compilation by 10%: the compiler allocates millions of objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
