"""Inference for linear SVMs on high-dimensional int8 vectors."""

from dataclasses import dataclass

import numpy as np

from ...runtime.arrays import Float32Array, Float64Array, Int8Array, IntArray
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import convert, load, reduce_sum, splat

LANE_COUNT = 64  # divides the dimension of every Fisher vector


@dataclass(frozen=True, eq=False)
class LinearScorer:
    """One linear model per class.

    Attributes
    ----------
    weights : (C, D) float32 array
    biases : (C,) float64 array
    """

    weights: Float32Array
    biases: Float64Array

    def score(self, vectors: Int8Array) -> Float64Array:
        """Return the `(N, C)` margins of `vectors` `(N, D)`."""
        shape = len(vectors), len(self.weights)
        return self.score_pairs(vectors, *np.indices(shape).reshape(2, -1)).reshape(shape)

    def score_pairs(
        self, vectors: Int8Array, vector_indices: IntArray, class_indices: IntArray
    ) -> Float64Array:
        """Return the margin of each `vectors[vector_indices[i]]` for the class `class_indices[i]`."""
        dot_products = _compute_dot_products(vectors, vector_indices, self.weights, class_indices)
        return np.asarray(dot_products + self.biases[class_indices])


@inlined
def compute_dot_product(
    vectors: Int8Array, vector_index: int, weights: Float32Array, class_index: int
) -> float:
    """Return `vectors[vector_index] @ weights[class_index]`, inside a kernel."""
    dimension = vectors.shape[1]
    lane_sums = splat(np.float32(0), LANE_COUNT)
    for offset in range(0, dimension, LANE_COUNT):
        vector_lanes = convert(load(vectors, vector_index * dimension + offset, LANE_COUNT), np.float32)
        lane_sums = lane_sums + vector_lanes * load(weights, class_index * dimension + offset, LANE_COUNT)
    return float(reduce_sum(lane_sums))


@kernel
def _compute_dot_products(
    vectors: Int8Array, vector_indices: IntArray, weights: Float32Array, class_indices: IntArray
) -> Float64Array:
    dot_products = np.empty(len(vector_indices))
    for i in range(len(vector_indices)):
        dot_products[i] = compute_dot_product(vectors, vector_indices[i], weights, class_indices[i])
    return dot_products
