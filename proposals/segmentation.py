"""Felzenszwalb and Huttenlocher's graph-based segmentation (IJCV 2004), which gives the initial regions.

Pixels are the nodes of an 8-connected graph, and the weight of an edge is the distance between its two
smoothed colours. Edges are visited by increasing weight. One of weight w merges its components A and B if

    w ≤ min(Int(A) + k/|A|, Int(B) + k/|B|),

where Int, the internal difference, is the maximum weight that a component has accepted. Finally, components
below a minimum size are merged with a neighbour, again by increasing weight.

The sorted graph is reused for every k. It makes two approximations:

- *Weight quantization.* √w is rounded to integer levels, so that a counting sort can order the edges. The
  step must be small: a large component stops growing at the first gap between weights that exceeds k/|A|.
- *Triangle pruning.* The maximum-weight edge of three mutually adjacent pixels is removed, which removes more
  than half of all edges. When it would be visited, the other two have nearly always merged its endpoints.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..runtime.arrays import BoolArray, Float32Array, UInt8Array, UInt16Array, UInt32Array, UInt64Array
from ..runtime.jit.kernels import inlined, kernel

SIGMA = 0.8
QUANTIZATION_SCALE = 2048  # levels per unit of √weight
_OUT_OF_BOUNDS_LEVEL = int(QUANTIZATION_SCALE * (255 * 3**0.5) ** 0.5) + 2  # above that of any valid edge
_BATCH_SIZE = 256

type Index = Any  # an integer in a kernel, cast to a fixed width so that its helpers compile only once


@dataclass(frozen=True, eq=False)
class PixelGraph:
    """The 8-connected graph of an image.

    Attributes
    ----------
    shape : (int, int)
        Height and width of the image.
    edges : (edges,) uint64 array
        The edges that remain after pruning, by increasing weight, each packed as
        `level << 32 | pixel_index << 2 | direction`. Its weight is `(level / QUANTIZATION_SCALE)²`.
    neighbour_offsets : (4,) uint32 array
        An edge leads to `pixel_index + neighbour_offsets[direction]`: right, down, down-right or down-left.
    levels : (4, height, width) uint16 array
        Level of each pixel's edge in each direction, including the pruned edges.
    """

    shape: tuple[int, int]
    edges: UInt64Array
    neighbour_offsets: UInt32Array
    levels: UInt16Array


def smooth_planes(planes: UInt8Array) -> Float32Array:
    """Blur image planes with a Gaussian of standard deviation `SIGMA`.

    Parameters
    ----------
    planes : (channels, height, width) uint8 array

    Returns
    -------
    (channels, height, width) float32 array
    """
    gaussian_kernel = cv2.getGaussianKernel(7, SIGMA, cv2.CV_32F)
    smoothed_planes = np.empty(planes.shape, np.float32)
    for plane, output_plane in zip(planes, smoothed_planes, strict=True):
        cv2.sepFilter2D(
            plane, cv2.CV_32F, gaussian_kernel, gaussian_kernel, output_plane, borderType=cv2.BORDER_REFLECT
        )
    return smoothed_planes


def build_graph(smoothed_planes: Float32Array) -> PixelGraph:
    """Build the pruned and sorted graph of an image.

    Parameters
    ----------
    smoothed_planes : (1 or 3, height, width) float32 array
        Values from 0 to 255. A single plane is weighted as three identical planes.

    Returns
    -------
    PixelGraph
    """
    channel_count, height, width = smoothed_planes.shape
    plane0, plane1, plane2 = (smoothed_planes[channel % channel_count].ravel() for channel in range(3))
    neighbour_offsets = np.array([1, width, width + 1, width - 1], np.uint32)
    levels = np.empty((4, height, width), np.uint16)
    for offset, direction_levels in zip(neighbour_offsets.tolist(), levels, strict=True):
        _compute_edge_levels(plane0, plane1, plane2, offset, direction_levels.ravel())
    levels[0, :, -1] = levels[2, :, -1] = levels[3, :, 0] = levels[1:, -1] = _OUT_OF_BOUNDS_LEVEL
    keep_mask = _prune_edges(levels).reshape(4, -1)
    edge_count = np.count_nonzero(keep_mask)
    unsorted_edges, edges = np.empty(edge_count + 1, np.uint64), np.empty(edge_count, np.uint64)
    bucket_offsets = np.zeros(_OUT_OF_BOUNDS_LEVEL + 1, np.uint32)
    _sort_edges(levels.reshape(4, -1), keep_mask, unsorted_edges, bucket_offsets, edges)
    return PixelGraph((height, width), edges, neighbour_offsets, levels)


def _prune_edges(levels: UInt16Array) -> BoolArray:
    """Return a flat mask of the edges that are in bounds and are not the maximum of any triangle."""
    _, height, width = levels.shape
    pixel_count, levels = height * width, levels.ravel()
    # The six edges of every 2×2 block, as slices of the flat array.
    starts = [0, width, pixel_count, pixel_count + 1, 2 * pixel_count, 3 * pixel_count + 1]
    block_count = max(0, pixel_count - width - 1)
    top, bottom, left, right, diagonal, antidiagonal = (slice(start, start + block_count) for start in starts)
    keep_mask = levels != _OUT_OF_BOUNDS_LEVEL
    for a, b, c in (
        (top, left, antidiagonal),
        (top, right, diagonal),
        (bottom, left, diagonal),
        (bottom, right, antidiagonal),
    ):
        _prune_triangles(levels[a], levels[b], levels[c], keep_mask[a], keep_mask[b], keep_mask[c])
    return np.asarray(keep_mask)


def segment_graph(graph: PixelGraph, k: float, min_size: int) -> UInt32Array:
    """Segment an image into regions.

    Parameters
    ----------
    graph : PixelGraph
    k : float
        Segmentation threshold. Larger values give larger regions.
    min_size : int
        Minimum region size in pixels. An image smaller than this is one region.

    Returns
    -------
    (height, width) uint32 array
        Region index of each pixel. Regions are numbered from 0 in raster order.

    Examples
    --------
    >>> planes = np.array([[[0, 0, 200, 200]]], np.float32)
    >>> segment_graph(build_graph(planes), k=100, min_size=1).tolist()
    [[0, 0, 1, 1]]
    """
    pixel_count = graph.shape[0] * graph.shape[1]
    parents = np.arange(pixel_count, dtype=np.uint32)
    sizes = np.ones(pixel_count, np.uint32)
    thresholds = np.full(pixel_count, k, np.float32)
    rejected_edges = np.empty(len(graph.edges), np.uint32)
    batch = np.empty((3, _BATCH_SIZE), np.uint64)
    rejected_count = _merge_similar_components(
        graph.edges, graph.neighbour_offsets, np.float32(k), parents, sizes, thresholds, rejected_edges, batch
    )
    _merge_small_components(
        rejected_edges[:rejected_count], graph.neighbour_offsets, min_size, parents, sizes
    )
    _label_components(parents)
    return parents.reshape(graph.shape)


@kernel
def _compute_edge_levels(
    plane0: Float32Array, plane1: Float32Array, plane2: Float32Array, offset: int, levels: UInt16Array
) -> None:
    shifted0, shifted1, shifted2 = plane0[offset:], plane1[offset:], plane2[offset:]
    for i in range(len(shifted0)):
        d0 = plane0[i] - shifted0[i]
        d1 = plane1[i] - shifted1[i]
        d2 = plane2[i] - shifted2[i]
        sqrt_weight = np.sqrt(np.sqrt(d0 * d0 + d1 * d1 + d2 * d2))
        levels[i] = np.int32(sqrt_weight * np.float32(QUANTIZATION_SCALE) + np.float32(0.5))


@kernel
def _prune_triangles(
    levels_a: UInt16Array,
    levels_b: UInt16Array,
    levels_c: UInt16Array,
    keep_a: BoolArray,
    keep_b: BoolArray,
    keep_c: BoolArray,
) -> None:
    for i in range(len(levels_a)):
        keep_a[i] &= levels_a[i] <= max(levels_b[i], levels_c[i])
        keep_b[i] &= levels_b[i] <= max(levels_c[i], levels_a[i])
        keep_c[i] &= levels_c[i] <= max(levels_a[i], levels_b[i])


@kernel
def _sort_edges(
    levels: UInt16Array,
    keep_mask: BoolArray,
    unsorted_edges: UInt64Array,
    bucket_offsets: UInt32Array,
    edges: UInt64Array,
) -> None:
    """Counting-sort the edges in `keep_mask`. To avoid a branch, all are written but only those counted."""
    edge_count = np.uint32(0)
    for pixel_index in range(levels.shape[1]):
        for direction in range(4):
            level = np.int64(levels[direction, pixel_index])
            unsorted_edges[edge_count] = level << 32 | pixel_index << 2 | direction
            edge_count = np.uint32(edge_count + keep_mask[direction, pixel_index])
    for edge in unsorted_edges[:edge_count]:
        bucket_offsets[np.uint32((edge >> 32) + 1)] += 1
    for bucket in range(1, len(bucket_offsets)):
        bucket_offsets[bucket] += bucket_offsets[bucket - 1]
    for edge in unsorted_edges[:edge_count]:
        offset = bucket_offsets[np.uint32(edge >> 32)]
        bucket_offsets[np.uint32(edge >> 32)] = offset + 1
        edges[offset] = edge


@inlined
def find_root(parents: UInt32Array, node: np.uint32) -> np.uint32:
    """Find the root of `node` in the union-find forest `parents`, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@inlined
def _find_ancestor(parents: UInt32Array, node: np.uint32) -> np.uint32:
    """Find, without a branch, an ancestor of `node` that is usually its root."""
    ancestor: np.uint32 = parents[parents[parents[node]]]
    parents[node] = ancestor
    return ancestor


@inlined
def _unpack_endpoints(edge: np.uint32, neighbour_offsets: UInt32Array) -> tuple[np.uint32, np.uint32]:
    pixel_index = np.uint32(edge >> 2)
    return pixel_index, np.uint32(pixel_index + neighbour_offsets[np.uint32(edge & 3)])


@kernel
def _merge_similar_components(
    edges: UInt64Array,
    neighbour_offsets: UInt32Array,
    k: np.float32,
    parents: UInt32Array,
    sizes: UInt32Array,
    thresholds: Float32Array,
    rejected_edges: UInt32Array,
    batch: UInt64Array,
) -> int:
    """Apply the merge criterion, with Int + k/size in `thresholds`. Return the count of `rejected_edges`.

    Many edges are internal to a component, but unpredictably so. A branch-free pass filters those out of
    each batch, which costs far less than the branch mispredictions that it avoids.
    """
    rejected_count = np.uint32(0)
    for start in range(0, len(edges), _BATCH_SIZE):
        candidate_count = np.uint32(0)
        for edge in edges[start : start + _BATCH_SIZE]:
            node_a, node_b = _unpack_endpoints(np.uint32(edge), neighbour_offsets)
            node_a, node_b = _find_ancestor(parents, node_a), _find_ancestor(parents, node_b)
            batch[0, candidate_count], batch[1, candidate_count], batch[2, candidate_count] = (
                node_a,
                node_b,
                edge,
            )
            candidate_count = np.uint32(candidate_count + (node_a != node_b))
        for i in range(candidate_count):
            node_a, node_b = (
                find_root(parents, np.uint32(batch[0, i])),
                find_root(parents, np.uint32(batch[1, i])),
            )
            if node_a == node_b:
                continue
            sqrt_weight = np.float32(np.int32(batch[2, i] >> 32)) * np.float32(1 / QUANTIZATION_SCALE)
            weight = sqrt_weight * sqrt_weight
            if weight <= min(thresholds[node_a], thresholds[node_b]):
                root, child = min(node_a, node_b), max(node_a, node_b)
                parents[child] = root
                sizes[root] += sizes[child]
                thresholds[root] = weight + k / np.float32(sizes[root])
            else:
                rejected_edges[rejected_count] = batch[2, i]
                rejected_count = np.uint32(rejected_count + 1)
    return int(rejected_count)


@kernel
def _merge_small_components(
    edges: UInt32Array,
    neighbour_offsets: UInt32Array,
    min_size: int,
    parents: UInt32Array,
    sizes: UInt32Array,
) -> None:
    for edge in edges:
        node_a, node_b = _unpack_endpoints(edge, neighbour_offsets)
        node_a, node_b = (
            find_root(parents, _find_ancestor(parents, node_a)),
            find_root(parents, _find_ancestor(parents, node_b)),
        )
        if (node_a != node_b) & (min(sizes[node_a], sizes[node_b]) < min_size):
            parents[max(node_a, node_b)] = min(node_a, node_b)
            sizes[min(node_a, node_b)] += sizes[max(node_a, node_b)]


@kernel
def _label_components(parents: UInt32Array) -> None:
    """Overwrite `parents` with region indices. A parent precedes its children, so it is labelled first."""
    region_count = 0
    for i in range(len(parents)):
        if parents[i] == i:
            parents[i] = region_count
            region_count += 1
        else:
            parents[i] = parents[parents[i]]
