"""Mapping integer boxes and pixel indices between two resolutions of an image."""

import numpy as np

from ..imaging.boxes import rescale_boxes
from ..runtime.arrays import Int32Array, UInt32Array


def rescale_integer_boxes(
    boxes: Int32Array, source_shape: tuple[int, ...], target_shape: tuple[int, ...]
) -> Int32Array:
    """Rescale `(N, 4)` boxes from `source_shape` to `target_shape`, rounding to the nearest pixel."""
    if source_shape[:2] == target_shape[:2]:
        return boxes
    return np.asarray(np.rint(rescale_boxes(boxes, source_shape, target_shape)), np.int32)


def compute_resampling_indices(
    source_shape: tuple[int, ...], target_shape: tuple[int, ...]
) -> tuple[UInt32Array, UInt32Array]:
    """Compute the nearest source row of each target row, and the same for columns."""
    rows, columns = (
        (2 * np.arange(target_shape[axis]) + 1) * source_shape[axis] // (2 * target_shape[axis])
        for axis in (0, 1)
    )
    return rows.astype(np.uint32), columns.astype(np.uint32)
