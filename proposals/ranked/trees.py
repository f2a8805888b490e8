"""Vectorized inference for gradient-boosted regression trees.

Traversing a tree for one example is a chain of dependent loads. Instead, each feature value is replaced by
its bin, the number of that feature's thresholds that it exceeds, which fits in a byte and decides every split
exactly. A vector of examples then evaluates all nodes of a level, and each lane keeps its own node's result.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...runtime.arrays import Float32Array, Int8Array, UInt8Array
from ...runtime.errors import SeldetError
from ...runtime.jit.aligned import aligned_empty
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import (
    GATHER_TABLE_SIZE,
    MAX_REGISTER_ACCUMULATORS,
    SimdVector,
    convert,
    gather,
    load,
    splat,
    store,
    where,
)

TREE_DEPTH = 6
LEAF_COUNT = GATHER_TABLE_SIZE
_BLOCK_SIZE = 128
_BINNING_LANE_COUNT = MAX_REGISTER_ACCUMULATORS // 2  # values of a block that are binned at once


class _BinnedSplits(NamedTuple):
    bin_edges: Float32Array  # each feature's sorted thresholds, padded with infinity
    bin_thresholds: Int8Array  # for each node, the highest bin that goes to the left child


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """Complete binary trees of depth `TREE_DEPTH`. The prediction is the sum of one leaf value per tree.

    Node 1 is the root. From node n, an example goes to node 2n + 1 if its value of feature `features[n]`
    exceeds `thresholds[n]`, and otherwise to node 2n.

    Attributes
    ----------
    features : (trees, LEAF_COUNT) uint8 array
        Feature index of each split node. Column 0 is unused.
    thresholds : (trees, LEAF_COUNT) float32 array
        Threshold of each split node.
    leaves : (trees, LEAF_COUNT) float32 array
        Values of nodes `LEAF_COUNT` to `2 × LEAF_COUNT − 1`.
    """

    features: UInt8Array
    thresholds: Float32Array
    leaves: Float32Array

    def predict(self, feature_matrix: Float32Array) -> Float32Array:
        """Predict one value per example.

        Parameters
        ----------
        feature_matrix : (features, examples) float32 array

        Returns
        -------
        (examples,) float32 array
        """
        (bin_edges, bin_thresholds), example_count = self._binned_splits, feature_matrix.shape[1]
        if len(feature_matrix) < len(bin_edges):
            raise SeldetError(f"the trees require {len(bin_edges)} features, got {len(feature_matrix)}")
        if example_count < _BLOCK_SIZE:
            feature_matrix = np.pad(feature_matrix, [(0, 0), (0, _BLOCK_SIZE - example_count)])
        feature_matrix = np.ascontiguousarray(feature_matrix, np.float32)
        predictions = np.empty(feature_matrix.shape[1], np.float32)
        block = aligned_empty((len(bin_edges), _BLOCK_SIZE), np.int8)
        _sum_leaf_values(
            feature_matrix, bin_edges, self.features, bin_thresholds, self.leaves, block, predictions
        )
        return predictions[:example_count]

    @cached_property
    def _binned_splits(self) -> _BinnedSplits:
        shapes = self.features.shape, self.thresholds.shape, self.leaves.shape
        if any(shape != (len(self.leaves), LEAF_COUNT) for shape in shapes):
            raise SeldetError(f"a ranker's trees must have {LEAF_COUNT} leaves, got array shapes {shapes}")
        bin_edges = np.full((int(self.features.max()) + 1, GATHER_TABLE_SIZE), np.inf, np.float32)
        bin_thresholds = np.empty(self.features.shape, np.int8)
        for feature_index, feature_edges in enumerate(bin_edges):
            node_mask = self.features == feature_index
            thresholds, bin_thresholds[node_mask] = np.unique(self.thresholds[node_mask], return_inverse=True)
            if len(thresholds) > GATHER_TABLE_SIZE:
                raise SeldetError(
                    f"a ranker's trees may have at most {GATHER_TABLE_SIZE} unique thresholds per feature, "
                    f"got {len(thresholds)} for feature {feature_index}"
                )
            feature_edges[: len(thresholds)] = thresholds
        return _BinnedSplits(bin_edges, bin_thresholds)


@inlined
def _find_bins(bin_edges: Float32Array, feature_index: int, feature_values: SimdVector) -> SimdVector:
    """Bin by linear search: it takes more steps than a binary search, but needs no per-lane gather."""
    bins = splat(np.int32(0), _BINNING_LANE_COUNT)
    for bin_edge in bin_edges[feature_index]:
        if bin_edge == np.inf:
            break
        bins = where(feature_values > bin_edge, bins + 1, bins)
    return convert(bins, np.int8)


@inlined
def _find_leaves(
    block: Int8Array, feature_indices: UInt8Array, bin_thresholds: Int8Array, tree_index: int
) -> SimdVector:
    nodes = splat(np.int8(1), _BLOCK_SIZE)
    for depth in range(TREE_DEPTH):
        differences = nodes
        for node in range(1 << depth, 2 << depth):
            bins = load(block, feature_indices[tree_index, node] * _BLOCK_SIZE, _BLOCK_SIZE)
            differences = where(nodes == node, bins - bin_thresholds[tree_index, node], differences)
        nodes = where(differences > 0, nodes + nodes + 1, nodes + nodes)
    return convert(nodes - LEAF_COUNT, np.int32)


@kernel
def _sum_leaf_values(
    feature_matrix: Float32Array,
    bin_edges: Float32Array,
    feature_indices: UInt8Array,
    bin_thresholds: Int8Array,
    leaf_values: Float32Array,
    block: Int8Array,
    predictions: Float32Array,
) -> None:
    example_count = len(predictions)
    for block_offset in range(0, example_count, _BLOCK_SIZE):
        start = min(block_offset, example_count - _BLOCK_SIZE)  # the last block overlaps the previous one
        for feature_index in range(len(bin_edges)):
            for offset in range(0, _BLOCK_SIZE, _BINNING_LANE_COUNT):
                feature_values = load(
                    feature_matrix, feature_index * example_count + start + offset, _BINNING_LANE_COUNT
                )
                bins = _find_bins(bin_edges, feature_index, feature_values)
                store(block, feature_index * _BLOCK_SIZE + offset, bins)
        leaf_sums = splat(np.float32(0), _BLOCK_SIZE)
        for tree_index in range(len(leaf_values)):
            leaf_indices = _find_leaves(block, feature_indices, bin_thresholds, tree_index)
            leaf_sums = leaf_sums + gather(leaf_values, tree_index * LEAF_COUNT, leaf_indices)
        store(predictions, start, leaf_sums)
