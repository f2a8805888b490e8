"""The region adjacency graph of a segmentation: region sizes, bounding boxes and shared borders."""

from dataclasses import dataclass

import numpy as np

from ..runtime.arrays import Float32Array, Int32Array, Int64Array, UInt16Array, UInt32Array
from ..runtime.jit.kernels import inlined, kernel
from .segmentation import QUANTIZATION_SCALE, Index

_HASH_MULTIPLIER = 40503  # 2¹⁶ / golden ratio, which distributes consecutive regions over the buckets
_REGION_A, _REGION_B, _NEXT_BORDER, _LENGTH, _STRENGTH = range(5)  # columns of the border hash table


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """The region adjacency graph of a segmentation, under 4-connectivity.

    Attributes
    ----------
    labels : (height, width) uint32 array
        Region index of each pixel.
    sizes : (regions,) int32 array
        Pixel counts.
    boxes : (regions, 4) int32 array
    adjacent_pairs : (borders, 2) uint32 array
        The two regions that share each border.
    border_statistics : (borders, 2) float32 array
        Each border's length, which is the number of pixel graph edges that cross it, and its strength, which
        is the sum of √weight over those edges.
    """

    labels: UInt32Array
    sizes: Int32Array
    boxes: Int32Array
    adjacent_pairs: UInt32Array
    border_statistics: Float32Array

    def __len__(self) -> int:
        return len(self.sizes)


def measure_regions(labels: UInt32Array, levels: UInt16Array) -> RegionGraph:
    """Measure the regions of a segmentation and the borders between them.

    Parameters
    ----------
    labels : (height, width) uint32 array
        Region indices, numbered from 0.
    levels : (4, height, width) uint16 array
        `PixelGraph.levels` of the graph that was segmented.

    Returns
    -------
    RegionGraph
    """
    region_count = int(labels.max()) + 1
    height, width = labels.shape
    sizes = np.zeros(region_count, np.int32)
    boxes = np.tile(np.array([width, height, 0, 0], np.int32), (region_count, 1))
    # A hash table with chaining, one row per border. It is allocated for the worst case, in which every pixel
    # is a region, but rows that are never written use no physical memory.
    border_table = np.empty((min(2 * labels.size, region_count * region_count), 5), np.int64)
    buckets = np.full(1 << (8 * region_count).bit_length(), -1, np.int32)
    border_count = _scan_rows(labels, levels, sizes, boxes, border_table, buckets, np.empty(width, np.uint32))
    adjacent_pairs = border_table[:border_count, :_NEXT_BORDER].astype(np.uint32)
    border_statistics = (border_table[:border_count, _LENGTH:] / [1, QUANTIZATION_SCALE]).astype(np.float32)
    return RegionGraph(labels, sizes, boxes, adjacent_pairs, border_statistics)


@inlined
def _find_differences(row: UInt32Array, other_row: UInt32Array, indices: UInt32Array) -> int:
    """Write the `indices` at which two rows differ, and return their count.

    There is no branch, since one would be mispredicted at every border.
    """
    difference_count = np.uint32(0)
    for x in range(len(other_row)):
        indices[difference_count] = x
        difference_count = np.uint32(difference_count + (row[x] != other_row[x]))
    return int(difference_count)


@inlined
def _add_border_edge(
    table: Int64Array, buckets: Int32Array, border_count: Index, label: int, other_label: int, level: int
) -> Index:
    """Add one pixel graph edge to the border between two regions, and return the new `border_count`."""
    region_a, region_b = np.int64(min(label, other_label)), np.int64(max(label, other_label))
    bucket = (region_a * _HASH_MULTIPLIER + region_b) & (len(buckets) - 1)
    row = buckets[bucket]
    while row >= 0 and (table[row, _REGION_A] != region_a or table[row, _REGION_B] != region_b):
        row = table[row, _NEXT_BORDER]
    if row < 0:
        table[border_count, _REGION_A], table[border_count, _REGION_B] = region_a, region_b
        table[border_count, _NEXT_BORDER] = buckets[bucket]
        table[border_count, _LENGTH], table[border_count, _STRENGTH] = 1, level
        buckets[bucket] = border_count
        return border_count + 1
    table[row, _LENGTH] += 1
    table[row, _STRENGTH] += level
    return border_count


@inlined
def _add_run(sizes: Int32Array, boxes: Int32Array, label: int, y: int, start: Index, stop: int) -> None:
    """Add pixels `start` to `stop` of row `y` to a region's size and box."""
    sizes[label] += stop - start
    boxes[label, 0] = min(boxes[label, 0], start)
    boxes[label, 1] = min(boxes[label, 1], y)
    boxes[label, 2] = max(boxes[label, 2], stop)
    boxes[label, 3] = y + 1


@kernel
def _scan_rows(
    labels: UInt32Array,
    levels: UInt16Array,
    sizes: Int32Array,
    boxes: Int32Array,
    table: Int64Array,
    buckets: Int32Array,
    index_buffer: UInt32Array,
) -> int:
    height, width = labels.shape
    border_count: Index = np.int64(0)
    for y in range(height):
        row = labels[y]
        start = np.int64(0)
        for x in index_buffer[: _find_differences(row, row[1:], index_buffer)]:
            _add_run(sizes, boxes, row[x], y, start, x + 1)
            border_count = _add_border_edge(table, buckets, border_count, row[x], row[x + 1], levels[0, y, x])
            start = x + 1
        _add_run(sizes, boxes, row[width - 1], y, start, width)
        if y + 1 < height:
            for x in index_buffer[: _find_differences(row, labels[y + 1], index_buffer)]:
                border_count = _add_border_edge(
                    table, buckets, border_count, row[x], labels[y + 1, x], levels[1, y, x]
                )
    return int(border_count)
