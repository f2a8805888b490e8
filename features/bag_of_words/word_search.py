"""Approximate nearest-neighbour search for a descriptor's visual word.

An exact search of 4,096 visual words costs over a million multiplications per colour descriptor. Three
approximations reduce that to 33,000 cheaper ones: PCA to 64 dimensions; a two-level k-means tree, which
selects the nearest of 64 branches and then the nearest of its 64 leaves; and 16-bit fixed-point arithmetic,
which also makes the result identical on every CPU.
"""

import math
from collections.abc import Sequence

import numpy as np

from ...runtime.arrays import (
    Array,
    Float32Array,
    Int8Array,
    Int16Array,
    Int32Array,
    Int64Array,
    IntArray,
    UInt8Array,
    UInt16Array,
)
from ...runtime.jit.aligned import aligned_copy, aligned_empty
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import (
    MAX_REGISTER_ACCUMULATORS,
    convert,
    dot_pairs,
    load,
    maximum,
    minimum,
    reduce_min,
    store,
)
from ..sift.descriptors import PLANE_DIM

# PCA and the tree search share one matrix product, so its width is also the tree's maximum branching factor.
PCA_DIM = MAX_CHILDREN = _MATRIX_WIDTH = 64
POINT_DIM = 32  # the leading principal components, which Fisher vectors use
CHUNK_SIZE = 2048  # descriptors per projection call, so that they stay in the CPU cache
INPUT_SCALE = 4096.0  # fixed-point scale of descriptors, whose values are at most 1
_AXIS_SCALE = 16384.0
PROJECTION_SCALE = 1024.0  # squared distances must leave `_CHILD_INDEX_BITS` of an int32 free
_INT8_SCALE = 1 / 10  # from projections to points
_CHILD_INDEX_BITS = 6
_CHILD_INDICES = np.arange(MAX_CHILDREN, dtype=np.int32)
_MISSING_CHILD_COST = 1 << 24
_BATCH_SIZE = 32  # rows whose accumulators fit the L1 cache together with one plane's weights
_BLOCK_HEIGHT = 4  # rows that share each load of the weights
_BLOCK_WIDTH = MAX_REGISTER_ACCUMULATORS // _BLOCK_HEIGHT  # columns of the weights per pass
_INTERLEAVED_BLOCK_WIDTH = 2 * _BLOCK_WIDTH


class _AlignedArraysMixin:
    def __setstate__(self, state: dict[str, Array]) -> None:
        """Restore the memory alignment that pickling loses."""
        vars(self).update(
            {attribute_name: aligned_copy(array, array.dtype) for attribute_name, array in state.items()}
        )


class PCAProjector(_AlignedArraysMixin):
    """Fixed-point PCA projection.

    Parameters
    ----------
    mean : ndarray of shape (D,), float32
        The mean descriptor.
    axes : ndarray of shape (D, 64), float32
        The principal axes, as columns.
    """

    def __init__(self, mean: Float32Array, axes: Float32Array) -> None:
        self._axes = _interleave_row_pairs(np.rint(axes * _AXIS_SCALE))
        bias = (-mean.astype(np.float64)[:, None] * axes).sum(axis=0)
        self._bias = np.rint(bias * INPUT_SCALE * _AXIS_SCALE).astype(np.int32)

    def project_descriptors(self, descriptors: Float32Array) -> Int16Array:
        """Return the (N, 64) principal components of (N, D) `descriptors`, times `PROJECTION_SCALE`."""
        projections = aligned_empty((len(descriptors), PCA_DIM), np.int16)
        plane_indices = range(math.ceil(descriptors.shape[1] / PLANE_DIM))
        for start in range(0, len(descriptors), CHUNK_SIZE):
            chunk = (descriptors[start : start + CHUNK_SIZE] * INPUT_SCALE + 0.5).astype(np.int16)
            self.project_chunk(chunk, plane_indices, projections[start:])
        return projections

    def project_chunk(self, chunk: Int16Array, plane_indices: Sequence[int], out: Int16Array) -> None:
        """Project fixed-point descriptors.

        Parameters
        ----------
        chunk : ndarray of shape (N, plane_count × 128), int16
            Concatenated planes, times `INPUT_SCALE`.
        plane_indices : sequence of int
            The planes of `chunk` that form the descriptor, in order.
        out : ndarray of shape (at least N, 64), int16
            Receives the principal components, times `PROJECTION_SCALE`.
        """
        row_indices, plane_offsets = (
            np.arange(len(chunk), dtype=np.int32),
            np.array(plane_indices) * PLANE_DIM,
        )
        sums = aligned_empty((_BATCH_SIZE, PCA_DIM), np.int32)
        _project_rows(chunk, row_indices, plane_offsets, self._axes, self._bias, sums, out)


class TreeLevel(_AlignedArraysMixin):
    """One level of a hierarchical k-means tree.

    Parameters
    ----------
    centroids : ndarray of shape (K, 64), float32
        The level's nodes, sorted by parent.
    parent_count : int
        Number of parents among which `centroids` are split evenly, at most 64 per parent.

    Attributes
    ----------
    parent_indices : ndarray of shape (K,), uint8
        The parent of each centroid.
    """

    def __init__(self, centroids: Float32Array, parent_count: int) -> None:
        # The nearest child minimizes |child|² / 2 − projection · child.
        min_child_count, remainder = divmod(len(centroids), parent_count)
        child_counts = min_child_count + (np.arange(parent_count) < remainder)
        child_mask = np.arange(MAX_CHILDREN) < child_counts[:, np.newaxis]
        children = np.zeros((parent_count, MAX_CHILDREN, PCA_DIM), np.int32)
        children[child_mask] = np.rint(centroids * PROJECTION_SCALE)
        self._weights = _interleave_row_pairs(-children.transpose(0, 2, 1))
        self._biases = np.where(child_mask, (children**2).sum(axis=2) // 2, _MISSING_CHILD_COST).astype(
            np.int32
        )
        self._child_offsets = (np.cumsum(child_counts) - child_counts).astype(np.uint16)
        self.parent_indices = np.repeat(np.arange(parent_count, dtype=np.uint8), child_counts)

    def find_nearest_centroids(
        self, projections: Int16Array, parent_indices: IntArray | None = None
    ) -> UInt16Array:
        """Assign each projection to the nearest child of its parent.

        Large batches are faster, because they reuse each parent's weights.

        Parameters
        ----------
        projections : ndarray of shape (N, 64), int16
            The output of a `PCAProjector`.
        parent_indices : ndarray of shape (N,), integer, optional
            The parent of each projection; 0 by default.

        Returns
        -------
        ndarray of shape (N,), uint16
            Indices into the level's centroids.
        """
        parents = (
            np.zeros(len(projections), np.uint8)
            if parent_indices is None
            else parent_indices.astype(np.uint8)
        )
        order, group_ends = np.argsort(parents, kind="stable").astype(np.int32), np.bincount(parents).cumsum()
        child_indices = np.empty(len(parents), np.uint8)
        sums = aligned_empty((_BATCH_SIZE, MAX_CHILDREN), np.int32)
        _find_nearest_children(
            projections, order, group_ends, self._weights, self._biases, sums, child_indices
        )
        return np.asarray(self._child_offsets.take(parents) + child_indices)


def _interleave_row_pairs(matrix: Array) -> Int16Array:
    """Convert rows of length 64 to int16, with each pair interleaved as `dot_pairs` requires."""
    return aligned_copy(matrix.reshape(-1, 2, _MATRIX_WIDTH).transpose(0, 2, 1), np.int16)


@kernel
def quantize_projections(projections: Int16Array, start: int, stride: int, points: Int8Array) -> None:
    """Fill `points` with the leading components of `projections[start::stride]`, quantized to int8."""
    for i in range(len(points)):
        scaled_point = (
            convert(load(projections, (start + i * stride) * PCA_DIM, POINT_DIM), np.float32) * _INT8_SCALE
        )
        rounded_point = convert(minimum(maximum(scaled_point + 128.5, 1), 255), np.int32) - 128
        store(points, i * POINT_DIM, convert(rounded_point, np.int8))


@kernel
def _project_rows(
    rows: Int16Array,
    row_indices: Int32Array,
    plane_offsets: Int64Array,
    axes: Int16Array,
    bias: Int32Array,
    sums: Int32Array,
    out: Int16Array,
) -> None:
    for batch_start in range(0, len(rows), _BATCH_SIZE):
        batch = row_indices[batch_start : batch_start + _BATCH_SIZE]
        for i in range(_BATCH_SIZE):
            store(sums, i * PCA_DIM, load(bias, 0, PCA_DIM))
        for plane_index in range(len(plane_offsets)):
            if _has_nonzero_values(
                rows, batch, plane_offsets[plane_index]
            ):  # greyscale has zero chroma planes
                _accumulate_products(
                    rows, batch, plane_offsets[plane_index], axes, plane_index * PLANE_DIM, sums
                )
        for i in range(len(batch)):
            projection = convert(load(sums, i * PCA_DIM, PCA_DIM), np.float32)
            projection = projection * (PROJECTION_SCALE / INPUT_SCALE / _AXIS_SCALE)
            store(out, (batch_start + i) * PCA_DIM, convert(convert(projection, np.int32), np.int16))


@kernel
def _find_nearest_children(
    projections: Int16Array,
    order: Int32Array,
    group_ends: Int64Array,
    weights: Int16Array,
    biases: Int32Array,
    sums: Int32Array,
    child_indices: UInt8Array,
) -> None:
    """Fill `child_indices`. `order` sorts the projections by parent, whose groups stop at `group_ends`."""
    for parent in range(len(group_ends)):
        for batch_start in range(group_ends[parent - 1] if parent else 0, group_ends[parent], _BATCH_SIZE):
            batch = order[batch_start : min(batch_start + _BATCH_SIZE, group_ends[parent])]
            for i in range(len(batch)):
                store(sums, i * MAX_CHILDREN, load(biases, parent * MAX_CHILDREN, MAX_CHILDREN))
            _accumulate_products(projections, batch, 0, weights, parent * PCA_DIM, sums)
            for i in range(len(batch)):
                costs = load(sums, i * MAX_CHILDREN, MAX_CHILDREN)
                keys = costs << _CHILD_INDEX_BITS | load(_CHILD_INDICES, 0, MAX_CHILDREN)
                child_indices[batch[i]] = reduce_min(keys) & (MAX_CHILDREN - 1)


@inlined
def _has_nonzero_values(rows: Int16Array, batch: Int32Array, start: int) -> bool:
    for row_index in batch:
        for column in range(start, min(start + PLANE_DIM, rows.shape[1]), 32):
            if reduce_min(load(rows, row_index * rows.shape[1] + column, 32) * -1):
                return True
    return False


@inlined
def _accumulate_products(
    rows: Int16Array, batch: Int32Array, start: int, matrix: Int16Array, matrix_row: int, sums: Int32Array
) -> None:
    """Compute `sums += rows[batch, start : start + 128] @ matrix[matrix_row:]`.

    Rows of `sums` after `len(batch)`, up to a multiple of `_BLOCK_HEIGHT`, may be overwritten.
    """
    row_length, last_index = rows.shape[1], len(batch) - 1
    for i in range(0, len(batch), _BLOCK_HEIGHT):
        offset0 = batch[i] * row_length + start
        offset1 = batch[min(i + 1, last_index)] * row_length + start
        offset2 = batch[min(i + 2, last_index)] * row_length + start
        offset3 = batch[min(i + 3, last_index)] * row_length + start
        for column in range(0, _MATRIX_WIDTH, _BLOCK_WIDTH):
            output_offset = i * _MATRIX_WIDTH + column
            sum0 = load(sums, output_offset, _BLOCK_WIDTH)
            sum1 = load(sums, output_offset + _MATRIX_WIDTH, _BLOCK_WIDTH)
            sum2 = load(sums, output_offset + 2 * _MATRIX_WIDTH, _BLOCK_WIDTH)
            sum3 = load(sums, output_offset + 3 * _MATRIX_WIDTH, _BLOCK_WIDTH)
            for k in range(0, min(PLANE_DIM, row_length - start), 2):
                weights = load(
                    matrix, (matrix_row + k) * _MATRIX_WIDTH + 2 * column, _INTERLEAVED_BLOCK_WIDTH
                )
                sum0 = sum0 + dot_pairs(weights, load(rows, offset0 + k, 2))
                sum1 = sum1 + dot_pairs(weights, load(rows, offset1 + k, 2))
                sum2 = sum2 + dot_pairs(weights, load(rows, offset2 + k, 2))
                sum3 = sum3 + dot_pairs(weights, load(rows, offset3 + k, 2))
            store(sums, output_offset, sum0)
            store(sums, output_offset + _MATRIX_WIDTH, sum1)
            store(sums, output_offset + 2 * _MATRIX_WIDTH, sum2)
            store(sums, output_offset + 3 * _MATRIX_WIDTH, sum3)
