import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from seldet.runtime.jit import simd
from seldet.runtime.jit.aligned import aligned_zeros

INTRINSICS_SCRIPT = """
import numba, numpy as np
from seldet.runtime.jit.simd import dot_pairs, gather, load, store

@numba.njit
def run_dot_pairs(vector, pair, out):
    store(out, 0, dot_pairs(load(vector, 0, 128), load(pair, 0, 2)))

vector = np.random.default_rng(0).integers(-30000, 30000, 128).astype(np.int16)
out = np.zeros(64, np.int32)
run_dot_pairs(vector, np.array([-321, 4567], np.int16), out)
print((out == vector.reshape(64, 2).astype(int) @ [-321, 4567]).all())

@numba.njit
def run_gather(table, indices, out):
    store(out, 0, gather(table, 3, load(indices, 0, 64)))

table, indices = vector.astype(np.float32), np.argsort(vector[:64]).astype(np.int32)
out = np.zeros(64, np.float32)
run_gather(table, indices, out)
print((out == table[3 + indices]).all())
"""


@numba.njit
def run_arithmetic(left, right, out):
    a, b = simd.load(left, 1, 16), simd.load(right, 0, 16)
    simd.store(out, 0, simd.maximum(simd.minimum(a * b - a, b) + 3, -2))
    return simd.reduce_sum(a), simd.reduce_min(simd.convert(b, np.int32))


def test_arithmetic_and_reductions_match_numpy():
    left, right = np.random.default_rng(0).integers(-9, 9, (2, 17)).astype(np.float32)
    out = np.zeros(16, np.float32)
    reductions = run_arithmetic(left, right, out)
    a, b = left[1:], right[:16]
    assert out.tolist() == np.maximum(np.minimum(a * b - a, b) + 3, -2).tolist()
    assert reductions == (a.sum(), b.min())


@numba.njit
def run_select(values, out):
    a = simd.load(values, 0, 16)
    simd.store(out, 0, simd.where(a > 4, simd.sqrt(a) / 2, simd.multiply_add(a, a, a)))


def test_where_sqrt_and_multiply_add_match_numpy_on_aligned_output():
    values, out = np.arange(16, dtype=np.float32), aligned_zeros((16,), np.float32)
    assert out.ctypes.data % 64 == 0 and not out.any()
    run_select(values, out)
    np.testing.assert_array_equal(out, np.where(values > 4, np.sqrt(values) / 2, values * values + values))


@pytest.mark.parametrize("cpu_features", [None, "+avx2", ""], ids=["host", "AVX2", "portable"])
def test_dot_pairs_and_gather_are_exact_on_every_instruction_set(cpu_features):
    if cpu_features and not np._core._multiarray_umath.__cpu_features__.get("AVX2"):
        pytest.skip("the CPU does not support AVX2")
    environment = dict(os.environ)
    if cpu_features is not None:
        environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": cpu_features}
    command = [sys.executable, "-P", "-c", INTRINSICS_SCRIPT]
    completed_process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert completed_process.stdout.split() == ["True", "True"], completed_process.stderr
