"""The kernel cache, and each assumption that it makes about Numba's internals."""

import gc
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching
from numba.core.errors import TypingError
from numba.extending import overload
from seldet import runtime
from seldet.runtime.jit.kernels import KernelCacheLocator, get_kernel_directory, inlined, is_compiled, kernel

KERNEL_SOURCE = """
from .intermediate import OFFSET
from .runtime.jit.kernels import kernel

@kernel
def add_offset(value):
    return value + OFFSET
"""
RUNNER_SCRIPT = (
    "from package.kernel import add_offset; print(add_offset(1), len(add_offset.stats.cache_hits))"
)


@pytest.fixture
def run_kernel(tmp_path):
    """Run a kernel whose constant is two imports away, and return its result and its cache hit count."""
    package_directory = tmp_path / "package"
    shutil.copytree(
        Path(runtime.__file__).parent, package_directory / "runtime", ignore=shutil.ignore_patterns("__py*")
    )
    (package_directory / "kernel.py").write_text(KERNEL_SOURCE)
    (package_directory / "intermediate.py").write_text("from .constants import OFFSET")

    def run_subprocess(offset, cache_directory=tmp_path / "kernels"):
        (package_directory / "constants.py").write_text(f"OFFSET = {offset}")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
        command = [sys.executable, "-B", "-c", RUNNER_SCRIPT]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment)
        assert not list(package_directory.rglob("*.nb?"))
        return tuple(map(int, output.split()))

    return run_subprocess


@pytest.fixture
def empty_kernel_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    yield
    monkeypatch.undo()
    numba.config.reload_config()


def increment_value(value):
    return value + 1


def test_kernel_cache_is_invalidated_by_transitive_import(run_kernel):
    assert [run_kernel(1), run_kernel(1), run_kernel(2)] == [(2, 0), (2, 1), (3, 0)]


def test_unwritable_or_corrupt_cache_causes_recompilation(run_kernel, tmp_path):
    (tmp_path / "file").touch()
    assert run_kernel(1, tmp_path / "file" / "kernels") == run_kernel(1) == (2, 0)
    for pattern in "*.nbi", "*.nbc":
        (cache_file,) = tmp_path.rglob(pattern)
        cache_file.write_bytes(b"?")
        assert [run_kernel(1), run_kernel(1)] == [(2, 0), (2, 1)]


def test_locator_applies_only_to_seldet_kernels(empty_kernel_cache):
    dispatcher = kernel(increment_value)
    other_dispatcher = numba.njit(cache=True)(increment_value)
    assert Path(dispatcher.stats.cache_path).parent == get_kernel_directory()
    assert not Path(other_dispatcher.stats.cache_path).is_relative_to(get_kernel_directory())


def test_is_compiled_becomes_true_after_first_call(empty_kernel_cache):
    dispatcher = kernel(increment_value)
    assert not is_compiled(dispatcher)
    assert dispatcher(1) == 2 and is_compiled(dispatcher)


def test_locator_has_every_attribute_that_numba_reads():
    attribute_names = set(re.findall(r"locator\.(\w+)", inspect.getsource(caching)))
    assert "get_cache_path" in attribute_names
    assert attribute_names <= set(dir(KernelCacheLocator(__file__)))


@pytest.mark.parametrize(
    ("method_name", "parameter_count"), [("load_overload", 2), ("save_overload", 2), ("flush", 0)]
)
def test_numba_cache_has_proxied_method(empty_kernel_cache, method_name, parameter_count):
    method = getattr(numba.njit(cache=True)(increment_value)._cache, method_name)
    assert len(inspect.signature(method).parameters) == parameter_count


def test_gc_is_disabled_only_during_compilation(empty_kernel_cache):
    gc_states = []

    @overload(increment_value)
    def record_gc_state(value):
        gc_states.append(gc.isenabled())
        return lambda value: value + 1

    assert kernel(lambda value: increment_value(value))(1) == 2
    assert set(gc_states) == {False} and gc.isenabled()


def test_inlined_function_has_no_reference_counting_runtime():
    """Numba's private `_nrt=False` option is in effect if allocation fails to compile."""

    @inlined
    def allocate_array(length):
        return np.empty(length)

    with pytest.raises(TypingError, match="NRT required"):
        numba.njit(lambda length: allocate_array(length))(1)
