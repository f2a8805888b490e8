"""Cache-line-aligned arrays. A vector load or store that crosses a cache line costs twice as much."""

import math
from ctypes import addressof, c_char
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import Array

_CACHE_LINE_BYTES = 64


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate an uninitialized array that is aligned to a cache line.

    Parameters
    ----------
    shape : tuple of int
    dtype : data-type

    Returns
    -------
    ndarray
        A C-contiguous array whose address is a multiple of 64.
    """
    _raise_malloc_trim_threshold()
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, np.uint8)
    offset = -addressof(c_char.from_buffer(buffer.data)) % _CACHE_LINE_BYTES
    return np.ndarray(shape, dtype, buffer, offset)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return a zero-filled array, aligned as by `aligned_empty`."""
    aligned_array = aligned_empty(shape, dtype)
    aligned_array.fill(0)
    return aligned_array


def aligned_copy(array: Array, dtype: DTypeLike) -> Array:
    """Return a copy of `array` as `dtype`, aligned as by `aligned_empty`."""
    aligned_array = aligned_empty(array.shape, dtype)
    aligned_array[...] = array
    return aligned_array


@cache
def _raise_malloc_trim_threshold() -> None:
    """Make glibc retain freed memory, which avoids page faults when the next image allocates its buffers.

    Its dynamic trim threshold is twice the largest block freed so far, for blocks of up to 32 MiB.
    """
    np.empty(31 << 20, np.uint8)
