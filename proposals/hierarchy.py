"""The merge tree that hierarchical grouping produces."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..runtime.arrays import Array, BoolArray, Float32Array, Int32Array, Int64Array, UInt32Array
from ..runtime.errors import SeldetError
from .strategy import Grouping


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A binary merge tree of 2n − 1 regions.

    Nodes 0 to n − 1 are the initial regions, and merge i creates node n + i.

    Attributes
    ----------
    grouping : Grouping
        The parameters that it was built with.
    labels : (height, width) uint32 array
        Initial region of each pixel.
    children : (n − 1, 2) int32 array
        The two nodes of each merge.
    similarities : (n − 1,) float32 array
        Similarity of those two nodes.
    sizes : (2n − 1,) int32 array
        Pixel count of each node.
    boxes : (2n − 1, 4) int32 array
        Bounding box of each node, in the coordinates of `labels`.
    boundary_statistics : (2n − 1, 2) float32 array
        Length of each node's boundary with other regions, and the sum of √weight across it.
    """

    grouping: Grouping
    labels: UInt32Array
    children: Int32Array
    similarities: Float32Array
    sizes: Int32Array
    boxes: Int32Array
    boundary_statistics: Float32Array

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def leaf_count(self) -> int:
        """The number of initial regions."""
        return len(self.children) + 1

    @cached_property
    def parents(self) -> Int64Array:
        """The parent of each node, `(2n − 1,)`. The root is its own parent."""
        parents = np.full(len(self), len(self) - 1)
        parents[self.children] = np.arange(self.leaf_count, len(self))[:, np.newaxis]
        return parents

    def compute_mask(self, node: int) -> BoolArray:
        """Compute the pixel mask of a node.

        Parameters
        ----------
        node : int
            From 0 to 2n − 2.

        Returns
        -------
        (height, width) bool array
            Of the shape of `labels`.
        """
        if not 0 <= node < len(self):
            raise SeldetError(f"node must be from 0 to {len(self) - 1}, got {node}")
        return np.asarray((self._find_leaf_roots(max(0, node + 1 - self.leaf_count)) == node)[self.labels])

    def cut(self, regions: int) -> Int64Array:
        """Cut the tree into a flat segmentation.

        Parameters
        ----------
        regions : int
            Number of regions; at least 1. A value above n gives the initial regions.

        Returns
        -------
        (height, width) int64 array
            Node of each pixel.
        """
        if regions < 1:
            raise SeldetError(f"regions must be at least 1, got {regions}")
        return np.asarray(self._find_leaf_roots(max(0, self.leaf_count - regions))[self.labels])

    def sum_over_subtrees(self, values: Array) -> Array:
        """Sum values of the initial regions over every subtree.

        Parameters
        ----------
        values : (n, ...) array

        Returns
        -------
        (2n − 1, ...) array
            Of the dtype of `values`.
        """
        subtree_sums = np.concatenate([values, np.zeros_like(values[1:])])
        for node, (left_child, right_child) in enumerate(self.children.tolist(), self.leaf_count):
            subtree_sums[node] = subtree_sums[left_child] + subtree_sums[right_child]
        return subtree_sums

    def _find_leaf_roots(self, merge_count: int) -> Int64Array:
        """Find the node that contains each initial region after the first `merge_count` merges."""
        ancestors = np.where(self.parents < self.leaf_count + merge_count, self.parents, np.arange(len(self)))
        for _ in range(int(merge_count).bit_length()):  # pointer jumping: each pass doubles the distance
            ancestors = ancestors[ancestors]
        return ancestors[: self.leaf_count]
