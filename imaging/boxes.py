"""Box operations. A box is `x0, y0, x1, y1`: 0-based, half-open, in the pixels of the input image."""

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.arrays import Array, BoolArray, Float64Array, Int64Array
from ..runtime.errors import SeldetError
from ..runtime.jit.kernels import inlined, kernel


def as_boxes(boxes: ArrayLike) -> Float64Array:
    """Validate and convert boxes.

    Parameters
    ----------
    boxes : array-like of shape (N, 4), or empty

    Returns
    -------
    ndarray of shape (N, 4), float64
        A C-contiguous array, which may be `boxes` itself.
    """
    box_array = np.ascontiguousarray(boxes, dtype=np.float64)
    if box_array.size == 0:
        return box_array.reshape(0, 4)
    if box_array.ndim != 2 or box_array.shape[1] != 4:
        raise SeldetError(f"boxes must have shape (N, 4), got {box_array.shape}")
    return box_array


def compute_box_areas(boxes: ArrayLike) -> Float64Array:
    """Return the `(N,)` areas of `(N, 4)` boxes."""
    x0, y0, x1, y1 = as_boxes(boxes).T
    return np.asarray((x1 - x0) * (y1 - y0))


@inlined
def _compute_area(boxes: Array, i: int) -> float:
    return float((boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1]))


@inlined
def _compute_intersection(boxes1: Array, i: int, boxes2: Array, j: int) -> float:
    width = min(boxes1[i, 2], boxes2[j, 2]) - max(boxes1[i, 0], boxes2[j, 0])
    height = min(boxes1[i, 3], boxes2[j, 3]) - max(boxes1[i, 1], boxes2[j, 1])
    if width <= 0 or height <= 0:
        return 0.0
    return float(width * height)


@inlined
def compute_iou(boxes1: Array, i: int, boxes2: Array, j: int) -> float:
    """Return the intersection over union (IoU) of `boxes1[i]` and `boxes2[j]`, for use in kernels."""
    intersection = _compute_intersection(boxes1, i, boxes2, j)
    if intersection == 0:
        return 0.0
    return float(intersection / (_compute_area(boxes1, i) + _compute_area(boxes2, j) - intersection))


def compute_iou_matrix(boxes1: ArrayLike, boxes2: ArrayLike) -> Float64Array:
    """Compute the pairwise intersection over union (IoU).

    Parameters
    ----------
    boxes1 : array-like of shape (N, 4)
    boxes2 : array-like of shape (M, 4)

    Returns
    -------
    ndarray of shape (N, M), float64
        The IoU of each pair. It is 0 for an empty or inverted box.

    Examples
    --------
    >>> compute_iou_matrix([[0, 0, 10, 10]], [[0, 0, 10, 5], [10, 0, 20, 10]]).tolist()
    [[0.5, 0.0]]
    """
    return _compute_iou_matrix(as_boxes(boxes1), as_boxes(boxes2))


@kernel
def _compute_iou_matrix(boxes1: Float64Array, boxes2: Float64Array) -> Float64Array:
    ious = np.empty((len(boxes1), len(boxes2)))
    for i in range(len(boxes1)):
        for j in range(len(boxes2)):
            ious[i, j] = compute_iou(boxes1, i, boxes2, j)
    return ious


@inlined
def compute_ioa(boxes: Float64Array, i: int, regions: Float64Array, j: int) -> float:
    """Return the fraction of the area of `boxes[i]` inside `regions[j]` (IoA), for use in kernels."""
    intersection = _compute_intersection(boxes, i, regions, j)
    if intersection == 0:
        return 0.0
    return float(intersection / _compute_area(boxes, i))


@kernel
def compute_ioa_matrix(boxes: Float64Array, regions: Float64Array) -> Float64Array:
    """Compute the pairwise intersection over area (IoA).

    Parameters
    ----------
    boxes : ndarray of shape (N, 4), float64
        The boxes whose areas are the denominators.
    regions : ndarray of shape (M, 4), float64

    Returns
    -------
    ndarray of shape (N, M), float64
        The fraction of each box inside each region.
    """
    ioas = np.empty((len(boxes), len(regions)))
    for i in range(len(boxes)):
        for j in range(len(regions)):
            ioas[i, j] = compute_ioa(boxes, i, regions, j)
    return ioas


def apply_nms(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: float = 0.3, max_count: int | None = None
) -> Int64Array:
    """Apply greedy non-maximum suppression (NMS).

    Parameters
    ----------
    boxes : array-like of shape (N, 4)
    scores : array-like of shape (N,)
    iou_threshold : float
        A box is suppressed if its IoU with a higher-scoring kept box exceeds this value.
    max_count : int, optional
        The maximum number of boxes to keep.

    Returns
    -------
    ndarray of shape (K,), int64
        The indices of the kept boxes, by descending score. Ties keep their input order.

    Examples
    --------
    >>> apply_nms([[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]], [0.5, 0.9, 0.1]).tolist()
    [1, 2]
    """
    boxes, scores = as_boxes(boxes), np.asarray(scores, dtype=np.float64)
    if scores.shape != (len(boxes),):
        raise SeldetError(f"scores must have shape ({len(boxes)},) to match boxes, got {scores.shape}")
    order = np.argsort(-scores, kind="stable")
    return run_greedy_nms(boxes, order, float(iou_threshold), len(boxes) if max_count is None else max_count)


@kernel
def run_greedy_nms(
    boxes: Float64Array, order: Int64Array, iou_threshold: float, max_count: int
) -> Int64Array:
    """Run the loop of `apply_nms`, visiting the boxes in `order`."""
    kept_indices = np.empty(len(order), np.int64)
    kept_count = 0
    for box_index in order:
        if kept_count == max_count:
            break
        for i in range(kept_count):
            if compute_iou(boxes, box_index, boxes, kept_indices[i]) > iou_threshold:
                break
        else:
            kept_indices[kept_count] = box_index
            kept_count += 1
    return kept_indices[:kept_count]


def rescale_boxes(boxes: ArrayLike, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Float64Array:
    """Map boxes to the coordinates of a resized image.

    Parameters
    ----------
    boxes : array-like of shape (N, 4)
    shape, new_shape : tuple of int
        The image's `(height, width, ...)` before and after resizing.

    Returns
    -------
    ndarray of shape (N, 4), float64
    """
    new_size = np.array([new_shape[1], new_shape[0]] * 2)
    return np.asarray(as_boxes(boxes) * new_size / np.array([shape[1], shape[0]] * 2))


def compute_box_extents(boxes: Float64Array) -> Float64Array:
    """Return `(N, 4)` rows of width, height, width, height, each at least 1: the scale of each coordinate."""
    return np.tile(np.maximum(boxes[:, 2:] - boxes[:, :2], 1), 2)


def expand_boxes(boxes: Float64Array, margin: float) -> Float64Array:
    """Pad `(N, 4)` boxes on each side by the fraction `margin` of their width or height."""
    return np.asarray(boxes + margin * compute_box_extents(boxes) * [-1, -1, 1, 1])


def clip_boxes(boxes: ArrayLike, shape: tuple[int, ...]) -> Float64Array:
    """Clip `(N, 4)` boxes to an image of `shape` `(height, width, ...)`."""
    return np.asarray(np.clip(as_boxes(boxes), 0, [shape[1], shape[0]] * 2))


def are_centred_in(boxes: Float64Array, region: Float64Array) -> BoolArray:
    """Return an `(N,)` mask of the `(N, 4)` `boxes` whose centre is in the half-open box `region`."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return np.asarray(((region[:2] <= centres) & (centres < region[2:])).all(axis=1))
