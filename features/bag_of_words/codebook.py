"""A codebook of visual words: PCA, then a two-level k-means tree, which `word_search` queries."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np

from ...runtime.arrays import Array, Float32Array, Int16Array, Int64Array, UInt16Array
from ...runtime.errors import SeldetError
from ...runtime.jit.kernels import kernel
from ...runtime.jit.simd import convert, load, store
from ...runtime.parallel.threads import limit_library_threads
from .word_search import MAX_CHILDREN, PCA_DIM, PROJECTION_SCALE, PCAProjector, TreeLevel

MAX_WORDS = MAX_CHILDREN * MAX_CHILDREN
_SUBSAMPLE_SIZE = 40_000  # sufficient to fit 64 principal axes and 64 branches
_KMEANS_ITERATION_COUNT = 15
_ROW_DTYPE = np.dtype((np.void, 2 * PCA_DIM))  # views an int16 projection as one comparable element


# Not a scikit-learn estimator: detection imports this module, and scikit-learn is slow to import.
class Codebook:
    """Quantizes descriptors to visual words.

    Descriptors must have values in [0, 1] and an L2 norm of at most √3.

    Parameters
    ----------
    words : int
        Number of visual words, from 1 to 4,096.
    seed : int
        Seed of the k-means initialization.

    Attributes
    ----------
    mean_ : ndarray of shape (D,), float32
        The mean descriptor.
    axes_ : ndarray of shape (D, 64), float32
        The principal axes, as columns.
    branches_ : ndarray of shape (branch_count, 64), float32
        First-level centroids, in PCA space.
    leaves_ : ndarray of shape (words, 64), float32
        Second-level centroids, which are the visual words.
    branch_indices_ : ndarray of shape (words,), uint8
        The branch of each visual word.
    projector_ : PCAProjector
        The fixed-point form of `mean_` and `axes_`.

    Examples
    --------
    >>> descriptors = np.repeat(np.eye(4, 128, dtype=np.float32), 10, axis=0)
    >>> words = Codebook(words=4).fit(descriptors).predict(descriptors)
    >>> sorted(words[::10].tolist())
    [0, 1, 2, 3]
    """

    def __init__(self, words: int = MAX_WORDS, seed: int = 0) -> None:
        if not 1 <= words <= MAX_WORDS:
            raise SeldetError(f"words must be from 1 to {MAX_WORDS}, got {words}")
        self.words, self.seed = words, seed

    def fit(self, descriptors: Array) -> Self:
        """Fit the PCA and the k-means tree.

        Parameters
        ----------
        descriptors : ndarray of shape (..., D)
            D is a multiple of 32. About 50 descriptors per visual word are sufficient.

        Returns
        -------
        Codebook
            This codebook.
        """
        descriptors = _validate_descriptors(descriptors)
        permutation = np.random.default_rng(self.seed).permutation(len(descriptors))
        mean, axes = _fit_pca(descriptors[permutation[:_SUBSAMPLE_SIZE]])
        projections = PCAProjector(mean, axes).project_descriptors(descriptors).take(permutation, axis=0)

        branch_count = self.words if self.words <= MAX_CHILDREN else math.ceil(math.sqrt(self.words))
        subsample, root = projections[:_SUBSAMPLE_SIZE], np.zeros((1, PCA_DIM), np.float32)
        branches = _fit_kmeans(subsample, np.zeros(len(subsample), np.uint16), root, branch_count)
        assignments = TreeLevel(branches, 1).find_nearest_centroids(projections)
        order = np.argsort(assignments, kind="stable")  # each iteration then reads memory sequentially
        leaves = _fit_kmeans(projections.take(order, axis=0), assignments[order], branches, self.words)
        return self._set_fitted_state(mean, axes, branches, leaves)

    def predict(self, descriptors: Array) -> UInt16Array:
        """Assign each descriptor to a visual word.

        Parameters
        ----------
        descriptors : ndarray of shape (..., D)
            Of the same dimension as in `fit`.

        Returns
        -------
        ndarray of shape (...), uint16
        """
        matrix = _validate_descriptors(descriptors)
        if matrix.shape[1] != len(self.mean_):
            raise SeldetError(
                f"descriptors must have the codebook's dimension, {len(self.mean_)}, got {matrix.shape[1]}"
            )
        return self.assign_words(self.projector_.project_descriptors(matrix)).reshape(descriptors.shape[:-1])

    def assign_words(self, projections: Int16Array) -> UInt16Array:
        """Return the (N,) visual words of (N, 64) `projections` from `projector_`."""
        branch_indices = self._branch_level.find_nearest_centroids(projections)
        return self._leaf_level.find_nearest_centroids(projections, branch_indices)

    def to_arrays(self) -> dict[str, Float32Array]:
        """Return the fitted arrays, under the keys that model files store."""
        return {"mean": self.mean_, "axes": self.axes_, "branches": self.branches_, "leaves": self.leaves_}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Float32Array]) -> Self:
        """Restore a codebook from the result of `to_arrays`."""
        codebook = cls(len(arrays["leaves"]))
        return codebook._set_fitted_state(
            arrays["mean"], arrays["axes"], arrays["branches"], arrays["leaves"]
        )

    def _set_fitted_state(
        self, mean: Float32Array, axes: Float32Array, branches: Float32Array, leaves: Float32Array
    ) -> Self:
        self.mean_, self.axes_, self.branches_, self.leaves_ = mean, axes, branches, leaves
        self.projector_ = PCAProjector(mean, axes)
        self._branch_level, self._leaf_level = TreeLevel(branches, 1), TreeLevel(leaves, len(branches))
        self.branch_indices_ = self._leaf_level.parent_indices
        return self


def _validate_descriptors(descriptors: Array) -> Float32Array:
    """Return `descriptors` as a contiguous (N, D) matrix, rejecting values that would overflow."""
    if descriptors.ndim < 2 or descriptors.size == 0 or descriptors.shape[-1] % 32:
        raise SeldetError(f"descriptors must have shape (..., a multiple of 32), got {descriptors.shape}")
    matrix = np.ascontiguousarray(descriptors, np.float32).reshape(-1, descriptors.shape[-1])
    if not (matrix.min() >= 0 and np.einsum("ij,ij->i", matrix, matrix).max() <= 3.01):
        raise SeldetError("descriptors must be normalized: non-negative, with an L2 norm of at most √3")
    return matrix


def _fit_pca(descriptors: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return the mean and the (D, 64) principal axes, zero-padded if D < 64."""
    mean = descriptors.mean(axis=0)
    deviations = descriptors - mean
    with limit_library_threads():  # a parallel reduction would make the codebook depend on the thread count
        eigenvectors = np.linalg.eigh((deviations.T @ deviations).astype(np.float64)).eigenvectors
    axes = np.zeros((len(mean), PCA_DIM), np.float32)
    axes[:, : len(mean)] = eigenvectors[:, : -PCA_DIM - 1 : -1]
    return mean, axes


def _fit_kmeans(
    points: Int16Array, parent_indices: UInt16Array, parent_centroids: Float32Array, centroid_count: int
) -> Float32Array:
    """Run Lloyd's algorithm under all parents at once, for `centroid_count` centroids in total.

    `points` are sorted by parent, and shuffled within each. A parent's children are initialized to its first
    distinct points. If it has too few, the other children duplicate the parent and mostly stay empty.
    """
    parent_count = len(parent_centroids)
    children_by_parent = np.array_split(np.arange(centroid_count), parent_count)
    group_ends = np.bincount(parent_indices, minlength=parent_count).cumsum()
    centroids = np.repeat(parent_centroids, [len(children) for children in children_by_parent], axis=0)
    for children, parent_points in zip(children_by_parent, np.split(points, group_ends[:-1]), strict=True):
        unique_indices = np.unique(parent_points.view(_ROW_DTYPE), return_index=True)[1]
        initial_indices = np.sort(unique_indices)[: len(children)]
        centroids[children[: len(initial_indices)]] = parent_points[initial_indices] / PROJECTION_SCALE
    for _ in range(_KMEANS_ITERATION_COUNT):
        assignments = TreeLevel(centroids, parent_count).find_nearest_centroids(points, parent_indices)
        cluster_sizes = np.bincount(assignments, minlength=centroid_count)[:, np.newaxis]
        cluster_sums = np.zeros(centroids.shape, np.int64)
        _accumulate_cluster_sums(points, assignments, cluster_sums)
        np.divide(cluster_sums, cluster_sizes * PROJECTION_SCALE, out=centroids, where=cluster_sizes > 0)
    return centroids


@kernel
def _accumulate_cluster_sums(points: Int16Array, assignments: UInt16Array, cluster_sums: Int64Array) -> None:
    for i in range(len(points)):
        offset = assignments[i] * PCA_DIM
        store(
            cluster_sums,
            offset,
            load(cluster_sums, offset, PCA_DIM) + convert(load(points, i * PCA_DIM, PCA_DIM), np.int64),
        )
