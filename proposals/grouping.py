"""Hierarchical grouping: greedily merge the two most similar adjacent regions until one region remains.

With areas as fractions of the image, the similarity of regions a and b is a weighted mean of

    colour, texture   Σ min(histogram a, histogram b)
    size              1 − (area a + area b)
    fill              1 − (area of their enclosing box − area a − area b)
    border            1 − (mean √weight of the pixel graph edges between them) / 8
    compactness       (area a + area b) / area of their enclosing box
    extent            1 − √(area a + area b)

The histogram of a merged region is the size-weighted mean of its children's, so no pixel is read again.

One approximation, *deferred rescoring*, keeps the time near linear. A region with hundreds of neighbours
often absorbs them one by one, and rescoring all its borders after each merge is quadratic. A region with more
than `max_eager_degree` neighbours is rescored only once its new borders reach a sixteenth of that degree.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.arrays import Array, Float32Array, Float64Array, Int32Array, Int64Array, UInt32Array
from ..runtime.jit import simd
from ..runtime.jit.aligned import aligned_empty
from ..runtime.jit.kernels import inlined, kernel
from .hierarchy import Hierarchy
from .regions import RegionGraph
from .segmentation import Index, find_root
from .strategy import Grouping

_LANE_COUNT = 16
_MAX_EAGER_DEGREE = 256
_RESCORING_RATIO = 16

# A border's priority key has its fixed-point similarity in the high bits and its index in the low bits.
_KEY_OFFSET = 4  # makes every similarity positive
_KEY_SCALE = 2**28
_BORDER_INDEX_BITS = 32
_DELETED_KEY, _UNSCORED_KEY = 0, 1  # sentinels below every valid key

# One record per initial region. A merged region reuses the slot of one of its children.
_SLOT_DTYPE = np.dtype(
    [
        ("node", np.int32),  # the hierarchy node that occupies the slot
        ("head", np.int32),  # of its linked list of half-edges, or −1
        ("tail", np.int32),
        ("degree", np.int32),  # its neighbour count when it was last scored
        ("pending_count", np.int32),  # half-edges added since then
        ("visitor_node", np.int32),  # the last node that visited it as a neighbour
        ("visitor_border", np.int32),  # the border through which that node did
    ],
    align=True,
)


class _MergeGraph(NamedTuple):
    """The remaining regions. Border i has half-edges 2i and 2i + 1, one in each region's linked list."""

    slots: Array
    histograms: Float32Array  # one row per slot
    parents: UInt32Array  # union-find forest over slots
    endpoints: UInt32Array  # the initial slot of each half-edge
    next_half_edges: Int32Array
    half_edge_buffer: Int32Array  # scratch space for one region's half-edges
    border_statistics: Float32Array  # length and strength
    tournament_tree: Int64Array  # one leaf per border; every node holds the maximum key of its subtree


class _MergeTree(NamedTuple):
    """The arrays of the `Hierarchy` under construction."""

    children: Int32Array
    similarities: Float32Array
    sizes: Int32Array
    boxes: Int32Array
    boundary_statistics: Float32Array


class _GeometricWeights(NamedTuple):
    """The weights of the geometric terms, scaled for areas in pixels."""

    size: float
    fill: float
    border: float
    compactness: float
    extent: float


def group_regions(
    regions: RegionGraph,
    histograms: dict[str, Float32Array],
    grouping: Grouping,
    max_eager_degree: int = _MAX_EAGER_DEGREE,
) -> Hierarchy:
    """Merge the regions of a segmentation into a hierarchy.

    Parameters
    ----------
    regions : RegionGraph
    histograms : dict of str to (regions, bins) float32 array
        L1-normalized "colour" and "texture" histograms. A term with weight 0 may be omitted.
    grouping : Grouping
        Provides the similarity weights.
    max_eager_degree : int
        Regions with more neighbours than this use deferred rescoring.

    Returns
    -------
    Hierarchy
    """
    leaf_count, node_count, pixel_count = len(regions), 2 * len(regions) - 1, regions.labels.size
    weights = np.array(grouping.similarity.weights, np.float64)
    weights /= weights.sum()
    graph = _MergeGraph(
        slots=np.zeros(leaf_count, _SLOT_DTYPE),
        histograms=_concatenate_histograms(leaf_count, histograms, weights[:2]),
        parents=np.arange(leaf_count, dtype=np.uint32),
        endpoints=regions.adjacent_pairs.ravel(),
        next_half_edges=np.empty(regions.adjacent_pairs.size, np.int32),
        half_edge_buffer=np.empty(regions.adjacent_pairs.size, np.int32),
        border_statistics=regions.border_statistics.copy(),
        tournament_tree=np.zeros(2 * max(len(regions.adjacent_pairs), 1), np.int64),
    )
    tree = _MergeTree(
        children=np.empty((leaf_count - 1, 2), np.int32),
        similarities=np.empty(leaf_count - 1, np.float32),
        sizes=np.empty(node_count, np.int32),
        boxes=np.empty((node_count, 4), np.int32),
        boundary_statistics=np.empty((node_count, 2), np.float32),
    )
    tree.sizes[:leaf_count], tree.boxes[:leaf_count] = regions.sizes, regions.boxes
    geometric_weights = _GeometricWeights(*weights[2:] / [pixel_count, pixel_count, 8, 1, pixel_count**0.5])
    _merge_regions(graph, tree, geometric_weights, max_eager_degree)
    tree.similarities[:] += weights[2:].sum()  # the kernel omits the constant 1 of each geometric term
    return Hierarchy(grouping, regions.labels, *tree)


def _concatenate_histograms(
    region_count: int, histograms: dict[str, Float32Array], weights: Float64Array
) -> Float32Array:
    """Concatenate the weighted colour and texture histograms, so that one intersection gives both terms."""
    weighted_terms = [
        (histograms[term_name], weight)
        for term_name, weight in zip(["colour", "texture"], weights, strict=True)
        if weight
    ]
    bin_count = sum(term_histograms.shape[1] for term_histograms, _ in weighted_terms)
    rows, start = aligned_empty((region_count, bin_count + -bin_count % _LANE_COUNT), np.float32), 0
    for term_histograms, weight in weighted_terms:
        np.multiply(
            term_histograms, np.float32(weight), out=rows[:, start : start + term_histograms.shape[1]]
        )
        start += term_histograms.shape[1]
    rows[:, bin_count:] = 0
    return rows


@inlined
def _intersect_histograms(histograms: Float32Array, slot_a: Index, slot_b: Index) -> float:
    bin_count = histograms.shape[1]
    lane_sums = simd.splat(np.float32(0), _LANE_COUNT)
    for offset in range(0, bin_count, _LANE_COUNT):
        bins_a = simd.load(histograms, slot_a * bin_count + offset, _LANE_COUNT)
        bins_b = simd.load(histograms, slot_b * bin_count + offset, _LANE_COUNT)
        lane_sums = lane_sums + simd.minimum(bins_a, bins_b)
    return float(simd.reduce_sum(lane_sums))


@inlined
def _merge_histograms(
    histograms: Float32Array, target_slot: Index, source_slot: Index, source_fraction: np.float32
) -> None:
    bin_count = histograms.shape[1]
    for offset in range(0, bin_count, _LANE_COUNT):
        target_bins = simd.load(histograms, target_slot * bin_count + offset, _LANE_COUNT)
        source_bins = simd.load(histograms, source_slot * bin_count + offset, _LANE_COUNT)
        simd.store(
            histograms,
            target_slot * bin_count + offset,
            target_bins + (source_bins - target_bins) * source_fraction,
        )


@inlined
def _compute_enclosing_box(boxes: Int32Array, node_a: Index, node_b: Index) -> tuple[int, int, int, int]:
    i, j = np.uint32(node_a), np.uint32(node_b)
    x0, y0 = min(boxes[i, 0], boxes[j, 0]), min(boxes[i, 1], boxes[j, 1])
    return x0, y0, max(boxes[i, 2], boxes[j, 2]), max(boxes[i, 3], boxes[j, 3])


@kernel
def _merge_regions(
    graph: _MergeGraph, tree: _MergeTree, weights: _GeometricWeights, max_eager_degree: int
) -> None:
    """Score the borders of each initial region, then create and score each merged region."""
    _initialize_adjacency_lists(graph)
    leaf_count = len(graph.slots)
    for node in range(2 * leaf_count - 1):
        slot = node if node < leaf_count else _merge_best_pair(graph, tree, node)
        region: Any = graph.slots[slot]
        if region.degree <= max(max_eager_degree, _RESCORING_RATIO * region.pending_count):
            _score_borders(graph, tree, weights, slot)


@inlined
def _initialize_adjacency_lists(graph: _MergeGraph) -> None:
    for slot in range(len(graph.slots)):
        region = graph.slots[slot]
        region.node, region.head, region.visitor_node = slot, -1, -1
    for half_edge in range(len(graph.endpoints)):
        region = graph.slots[graph.endpoints[half_edge]]
        _prepend_half_edges(region, graph.next_half_edges, half_edge, half_edge)
        graph.tournament_tree[len(graph.tournament_tree) // 2 + (half_edge >> 1)] = _UNSCORED_KEY


@inlined
def _merge_best_pair(graph: _MergeGraph, tree: _MergeTree, node: int) -> Index:
    """Merge the two most similar adjacent regions into `node`, and return its slot."""
    target_slot = source_slot = np.int64(0)
    while source_slot == target_slot:  # deferred rescoring leaves stale borders inside a region
        max_key = graph.tournament_tree[1]
        border = max_key & ((1 << _BORDER_INDEX_BITS) - 1)
        _set_key(graph.tournament_tree, border, np.int64(_DELETED_KEY))
        target_slot = np.int64(find_root(graph.parents, graph.endpoints[2 * border]))
        source_slot = np.int64(find_root(graph.parents, graph.endpoints[2 * border + 1]))
    if graph.slots[target_slot].degree < graph.slots[source_slot].degree:
        target_slot, source_slot = source_slot, target_slot
    target_region, source_region = graph.slots[target_slot], graph.slots[source_slot]

    children, similarities, sizes, boxes, boundaries = tree
    node_a, node_b, merge_index = (
        np.int64(target_region.node),
        np.int64(source_region.node),
        node - len(graph.slots),
    )
    children[merge_index, 0], children[merge_index, 1] = node_a, node_b
    similarities[merge_index] = (max_key >> _BORDER_INDEX_BITS) / _KEY_SCALE - _KEY_OFFSET
    sizes[node] = sizes[node_a] + sizes[node_b]
    boxes[node, 0], boxes[node, 1], boxes[node, 2], boxes[node, 3] = _compute_enclosing_box(
        boxes, node_a, node_b
    )
    for i in range(2):  # an estimate, which `_score_borders` overwrites unless rescoring is deferred
        boundaries[node, i] = (
            boundaries[node_a, i] + boundaries[node_b, i] - 2 * graph.border_statistics[border, i]
        )

    _merge_histograms(graph.histograms, target_slot, source_slot, np.float32(sizes[node_b] / sizes[node]))
    _prepend_half_edges(
        target_region, graph.next_half_edges, np.int64(source_region.head), np.int64(source_region.tail)
    )
    graph.parents[source_slot], target_region.node = target_slot, node
    target_region.pending_count += source_region.degree + source_region.pending_count
    return target_slot


@inlined
def _score_borders(graph: _MergeGraph, tree: _MergeTree, weights: _GeometricWeights, slot: int) -> None:
    """Set the key of each border of the region in `slot`, and measure the region's boundary."""
    region, statistics = graph.slots[slot], graph.border_statistics
    node = np.int64(region.node)
    length = strength = 0.0
    for i in range(_collect_half_edges(graph, slot)):
        half_edge = np.int64(graph.half_edge_buffer[i])
        _prepend_half_edges(region, graph.next_half_edges, half_edge, half_edge)
        border = half_edge >> 1
        neighbour_slot = np.int64(find_root(graph.parents, graph.endpoints[half_edge ^ 1]))
        length += statistics[border, 0]
        strength += statistics[border, 1]
        neighbour_node = np.int64(graph.slots[neighbour_slot].node)
        if neighbour_node < node:  # an initial border is scored once, from the region with the higher index
            x0, y0, x1, y1 = _compute_enclosing_box(tree.boxes, node, neighbour_node)
            area, box_area = tree.sizes[node] + tree.sizes[neighbour_node], (x1 - x0) * (y1 - y0)
            cost = weights.size * area + weights.fill * (box_area - area)
            cost += weights.compactness * (1 - area / box_area) + weights.extent * np.sqrt(area)
            cost += weights.border * statistics[border, 1] / statistics[border, 0]
            similarity = _intersect_histograms(graph.histograms, slot, neighbour_slot) - cost
            key = np.int64((similarity + _KEY_OFFSET) * _KEY_SCALE) << _BORDER_INDEX_BITS | border
            _set_key(graph.tournament_tree, border, key)
    tree.boundary_statistics[node, 0], tree.boundary_statistics[node, 1] = length, strength


@inlined
def _collect_half_edges(graph: _MergeGraph, slot: int) -> int:
    """Drain the list of `slot` into `half_edge_buffer`, one half-edge per neighbour, and return their count.

    A duplicate border is deleted, and its statistics are added to the first border with that neighbour.
    """
    region, statistics, tournament_tree = graph.slots[slot], graph.border_statistics, graph.tournament_tree
    degree, half_edge = 0, region.head
    while half_edge >= 0:
        border = half_edge >> 1
        if tournament_tree[len(tournament_tree) // 2 + border] != _DELETED_KEY:
            neighbour_slot = find_root(graph.parents, graph.endpoints[half_edge ^ 1])
            neighbour = graph.slots[neighbour_slot]
            if neighbour_slot != slot and neighbour.visitor_node != region.node:
                neighbour.visitor_node, neighbour.visitor_border = region.node, border
                graph.half_edge_buffer[degree] = half_edge
                degree += 1
            else:
                if neighbour_slot != slot:
                    statistics[neighbour.visitor_border, 0] += statistics[border, 0]
                    statistics[neighbour.visitor_border, 1] += statistics[border, 1]
                _set_key(tournament_tree, border, np.int64(_DELETED_KEY))
        half_edge = graph.next_half_edges[half_edge]
    region.head, region.degree, region.pending_count = -1, degree, 0
    return degree


@inlined
def _prepend_half_edges(region: Any, next_half_edges: Int32Array, head: Index, tail: Index) -> None:
    """Prepend the linked list from `head` to `tail` to the list of `region`."""
    if region.head < 0:
        region.tail = tail
    next_half_edges[tail] = region.head
    region.head = head


@inlined
def _set_key(tournament_tree: Int64Array, border: Index, key: Index) -> None:
    node = np.uint64(len(tournament_tree) // 2 + border)
    while node and tournament_tree[node] != key:
        tournament_tree[node] = key
        key = max(key, tournament_tree[node ^ np.uint64(1)])
        node >>= np.uint64(1)
