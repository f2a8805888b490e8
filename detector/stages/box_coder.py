"""Box deltas: their encoding, and their position in the outputs of a box regression scorer.

The deltas `(dx0, dy0, dx1, dy1)` are the offsets of a box's four sides, in units of a fifth of its width or
height. A scorer's outputs are one logit per class followed by the deltas, which all classes share.
"""

import numpy as np

from ...imaging.boxes import clip_boxes, compute_box_extents
from ...runtime.arrays import Array, Float32Array, Float64Array

DELTA_COUNT = 4
_DELTA_SCALE = 0.2  # as a fraction of the box's width or height
# A side moves outward by at most the box's size, and inward by at most 0.4 of it, so sides never cross.
_MIN_OFFSETS = (-1, -1, -0.4, -0.4)
_MAX_OFFSETS = (0.4, 0.4, 1, 1)


def encode_deltas(boxes: Float64Array, target_boxes: Float64Array) -> Float32Array:
    """Compute the regression targets that map each box to its target box.

    Parameters
    ----------
    boxes, target_boxes : (N, 4) float64 array

    Returns
    -------
    deltas : (N, 4) float32 array
    """
    return ((target_boxes - boxes) / compute_box_extents(boxes) / _DELTA_SCALE).astype(np.float32)


def decode_deltas(boxes: Float64Array, deltas: Float32Array, image_shape: tuple[int, int]) -> Float64Array:
    """Apply clamped deltas to boxes, and clip the result to the image.

    Parameters
    ----------
    boxes : (N, 4) float64 array
    deltas : (N, 4) float32 array
    image_shape : tuple of int
        Height and width.

    Returns
    -------
    regressed_boxes : (N, 4) float64 array
    """
    offsets = np.clip(deltas * _DELTA_SCALE, _MIN_OFFSETS, _MAX_OFFSETS)
    return clip_boxes(boxes + offsets * np.tile(boxes[:, 2:] - boxes[:, :2], 2), image_shape)


def flip_deltas(deltas: Float32Array) -> None:
    """Convert `(N, 4)` deltas, in place, to those of the horizontally flipped boxes."""
    deltas[:, [0, 2]] = -deltas[:, [2, 0]]


def split_outputs(outputs: Array) -> tuple[Array, Array]:
    """Return views of the class logits `(..., C)` and the deltas `(..., 4)` in a scorer's `outputs`."""
    return outputs[..., :-DELTA_COUNT], outputs[..., -DELTA_COUNT:]


def concatenate_outputs(logits: Array, deltas: Array) -> Array:
    """Arrange per-class values `(..., C)` and per-delta values `(..., 4)` like a scorer's outputs."""
    return np.concatenate([logits, deltas], axis=-1)
