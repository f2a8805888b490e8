"""A linear SVM on int8 Fisher vectors."""

import numpy as np

from ...detector.stages.linear import LANE_COUNT, LinearScorer, compute_dot_product
from ...features.fisher import QUANTIZATION_SCALE
from ...runtime.arrays import Float32Array, Float64Array, Int8Array, Int64Array
from ...runtime.jit.aligned import aligned_zeros
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import convert, load, reduce_sum, splat, store
from .dual import DualSVM, SolverState, update_alpha


class LinearSVM(DualSVM):
    """A binary SVM whose kernel is the dot product, scaled so that K(x, x) is about 1.

    `X` is an `(N, D)` int8 array, where D is a multiple of 64. See `DualSVM` for the parameters.

    Attributes
    ----------
    coef_ : (1, D) float32 array
        The weights, which apply to the unscaled vectors.
    """

    def _initialize_expansion(self, features: Int8Array, coefficients: Float64Array) -> Float64Array:
        self._kernel_scale = 1 / (QUANTIZATION_SCALE**2 * features.shape[1])
        self.coef_ = aligned_zeros((1, features.shape[1]), np.float32)
        kernel_diagonal = np.empty(len(features))
        _initialize_weights(features, coefficients, self._kernel_scale, self.coef_, kernel_diagonal)
        return kernel_diagonal

    def _evaluate_expansion(self, features: Int8Array, indices: Int64Array) -> Float64Array:
        return LinearScorer(self.coef_, np.zeros(1)).score_pairs(features, indices, np.zeros_like(indices))

    def _run_epoch(self, features: Int8Array, indices: Int64Array, state: SolverState) -> None:
        _run_epoch(features, indices, state, self._kernel_scale, self.coef_)


@inlined
def _update_weights(
    vectors: Int8Array, example_index: int, coefficient: float, weights: Float32Array
) -> None:
    for offset in range(0, vectors.shape[1], LANE_COUNT):
        components = convert(load(vectors, example_index * vectors.shape[1] + offset, LANE_COUNT), np.float32)
        store(weights, offset, load(weights, offset, LANE_COUNT) + components * coefficient)


@kernel
def _initialize_weights(
    vectors: Int8Array,
    coefficients: Float64Array,
    kernel_scale: float,
    weights: Float32Array,
    kernel_diagonal: Float64Array,
) -> None:
    for example_index in range(len(vectors)):
        squared_sums = splat(np.float32(0), LANE_COUNT)
        for offset in range(0, vectors.shape[1], LANE_COUNT):
            components = convert(
                load(vectors, example_index * vectors.shape[1] + offset, LANE_COUNT), np.float32
            )
            squared_sums = squared_sums + components * components
        kernel_diagonal[example_index] = reduce_sum(squared_sums) * kernel_scale
        if coefficients[example_index] != 0:
            _update_weights(vectors, example_index, coefficients[example_index] * kernel_scale, weights)


@kernel
def _run_epoch(
    vectors: Int8Array, indices: Int64Array, state: SolverState, kernel_scale: float, weights: Float32Array
) -> None:
    for example_index in indices:
        score = compute_dot_product(vectors, example_index, weights, 0)
        coefficient_delta = update_alpha(state, example_index, score)
        if coefficient_delta != 0:
            _update_weights(vectors, example_index, coefficient_delta * kernel_scale, weights)
