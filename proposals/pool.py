"""The candidate pool of an image: building a strategy's hierarchies, and pooling their boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..imaging.colour import convert_colour
from ..imaging.io.images import resize_image
from ..runtime.arrays import Int32Array, Int64Array, UInt8Array, UInt64Array
from ..runtime.jit.kernels import kernel
from ..runtime.parallel.threads import map_threads
from .grouping import group_regions
from .hierarchy import Hierarchy
from .histograms import TEXTURE_QUANTIZERS, quantize_colours
from .regions import measure_regions
from .rescaling import rescale_integer_boxes
from .segmentation import build_graph, segment_graph, smooth_planes
from .strategy import Grouping, Strategy

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / golden ratio, for Fibonacci hashing


@dataclass(frozen=True, eq=False)
class RegionPool:
    """The concatenated nodes of an image's hierarchies.

    Attributes
    ----------
    hierarchies : sequence of Hierarchy
    boxes : (N, 4) int32 array
        In the coordinates of the image that was searched.
    hierarchy_indices, node_indices : (N,) int64 array
        Box i is node `node_indices[i]` of hierarchy `hierarchy_indices[i]`.
    """

    hierarchies: Sequence[Hierarchy]
    boxes: Int32Array
    hierarchy_indices: Int64Array
    node_indices: Int64Array

    @classmethod
    def from_hierarchies(cls, hierarchies: Sequence[Hierarchy], image_shape: tuple[int, ...]) -> RegionPool:
        """Pool the hierarchies of an image of `image_shape`."""
        boxes = [
            rescale_integer_boxes(hierarchy.boxes, hierarchy.labels.shape, image_shape)
            for hierarchy in hierarchies
        ]
        node_counts = [len(hierarchy) for hierarchy in hierarchies]
        hierarchy_indices = np.repeat(np.arange(len(node_counts)), node_counts)
        node_indices = np.concatenate([np.arange(node_count) for node_count in node_counts])
        return cls(hierarchies, np.concatenate(boxes), hierarchy_indices, node_indices)

    def filter_by_size(self, min_side: int) -> Int64Array:
        """Return the indices of the boxes with no side below `min_side`, and always of the full image."""
        x0, y0, x1, y1 = self.boxes.T
        keep_mask = np.minimum(x1 - x0, y1 - y0) >= min_side
        keep_mask[-1] = True
        return np.flatnonzero(keep_mask)


def build_hierarchies(image: UInt8Array, strategy: Strategy, jobs: int | None = 1) -> list[Hierarchy]:
    """Build the hierarchies of a strategy, computing each shared intermediate result once.

    Parameters
    ----------
    image : (height, width, 3) uint8 array
        RGB.
    strategy : Strategy
    jobs : int or None
        Thread count; None uses all cores.

    Returns
    -------
    list of Hierarchy
        In the order of `strategy.groupings`.
    """
    groupings_by_graph: dict[tuple[str, float], list[Grouping]] = {}
    for grouping in strategy.groupings:
        groupings_by_graph.setdefault((grouping.colour_space, grouping.shrink), []).append(grouping)
    downscaled_images = {
        factor: resize_image(image, tuple(max(1, round(side / factor)) for side in image.shape[:2]))
        for factor in {factor for _, factor in groupings_by_graph}
    }
    hierarchies_by_graph = map_threads(
        partial(_build_graph_hierarchies, downscaled_images, strategy.texture),
        groupings_by_graph.values(),
        jobs,
    )
    hierarchy_by_grouping = {
        hierarchy.grouping: hierarchy
        for graph_hierarchies in hierarchies_by_graph
        for hierarchy in graph_hierarchies
    }
    return [hierarchy_by_grouping[grouping] for grouping in strategy.groupings]


def _build_graph_hierarchies(
    downscaled_images: dict[float, UInt8Array], texture_name: str, groupings: list[Grouping]
) -> list[Hierarchy]:
    """Build the hierarchies of one colour space and scale.

    They share the pixel graph and the quantized pixels. Those with the same k also share the segmentation.
    """
    planes = convert_colour(downscaled_images[groupings[0].shrink], groupings[0].colour_space)
    smoothed_planes = smooth_planes(planes)
    graph = build_graph(smoothed_planes)
    quantized_pixels = {}
    if any(grouping.similarity.colour for grouping in groupings):
        quantized_pixels["colour"] = quantize_colours(planes)
    if any(grouping.similarity.texture for grouping in groupings):
        quantized_pixels["texture"] = TEXTURE_QUANTIZERS[texture_name](smoothed_planes)
    hierarchies = []
    for k in dict.fromkeys(grouping.k for grouping in groupings):
        regions = measure_regions(segment_graph(graph, k, min_size=round(k)), graph.levels)
        histograms = {
            term_name: pixels.compute_histograms(regions.labels, len(regions))
            for term_name, pixels in quantized_pixels.items()
        }
        hierarchies += [
            group_regions(regions, histograms, grouping) for grouping in groupings if grouping.k == k
        ]
    return hierarchies


def find_unique_boxes(boxes: Int32Array, grid_step: int = 1) -> Int64Array:
    """Find the boxes that do not duplicate an earlier box.

    Parameters
    ----------
    boxes : (N, 4) int32 array
    grid_step : int
        Two boxes are duplicates if their coordinates round to the same multiples of this.

    Returns
    -------
    (M,) int64 array
        Increasing indices into `boxes`.
    """
    return np.flatnonzero(find_first_occurrences(boxes, grid_step) == np.arange(len(boxes)))


def find_first_occurrences(boxes: Int32Array, grid_step: int = 1) -> Int64Array:
    """For each box, find the index of the first box that rounds to the same multiples of `grid_step`."""
    keys = np.ascontiguousarray((boxes + grid_step // 2) // grid_step, np.int32).view(np.uint64)
    first_indices = np.empty(len(boxes), np.int64)
    _insert_keys(keys, np.full(1 << (4 * len(boxes)).bit_length(), -1, np.int32), first_indices)
    return first_indices


@kernel
def _insert_keys(keys: UInt64Array, hash_table: Int32Array, first_indices: Int64Array) -> None:
    """Insert 128-bit keys into an open-addressing hash table. Sorting would take ten times as long."""
    for i in range(len(keys)):
        low_bits, high_bits = keys[i, 0], keys[i, 1]
        hash_value = (low_bits * _HASH_MULTIPLIER + high_bits) * _HASH_MULTIPLIER >> np.uint64(36)
        slot = np.int64(hash_value) & (len(hash_table) - 1)
        while hash_table[slot] >= 0 and (
            keys[hash_table[slot], 0] != low_bits or keys[hash_table[slot], 1] != high_bits
        ):
            slot = (slot + 1) & (len(hash_table) - 1)
        if hash_table[slot] < 0:
            hash_table[slot] = i
        first_indices[i] = hash_table[slot]
