"""An SVM with the histogram intersection kernel, solved without a kernel matrix.

The kernel expansion is the lookup table of `detector.stages.tables`. Scoring an example and adding it to the
table each take one pass over its codes (Wu, "A fast dual method for HIK SVM learning", 2010).
"""

from typing import Any, NamedTuple

import numpy as np

from ...features.bag_of_words.histograms import LEVEL_COUNT, QUANTIZATION_LEVELS, Histograms
from ...runtime.arrays import Float32Array, Float64Array, Int64Array, UInt16Array
from ...runtime.errors import SeldetError
from ...runtime.jit.aligned import aligned_zeros
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import GATHER_TABLE_SIZE, convert, gather, load, reduce_sum, splat, store
from .dual import DualSVM, SolverState, update_alpha
from .matrices import FenwickExpansion, validate_matrix

_LEVEL_INTERSECTIONS = np.minimum.outer(QUANTIZATION_LEVELS, QUANTIZATION_LEVELS)
_LEVELS_BY_LOW_BITS = np.resize(QUANTIZATION_LEVELS, GATHER_TABLE_SIZE)
_LANE_COUNT = 16


class IntersectionSVM(DualSVM):
    """A binary scikit-learn classifier with the kernel `Σ min(x, x′)`.

    `X` is `Histograms`, or a non-negative dense or sparse `(N, D)` matrix.

    Parameters
    ----------
    C : float
        The cost of a margin violation.
    tolerance : float
        The stopping tolerance, in units of the margin.
    seed : int
        Determines the order of the coordinate updates.

    Attributes
    ----------
    table_ : (cells, words, 8) float32 array
        After fitting on `Histograms`, the score of each quantization level of each bin.
    classes_, dual_coef_, intercept_, converged_
        See `DualSVM`.

    Examples
    --------
    >>> counts = [[9, 1], [8, 0], [1, 7], [0, 9]]
    >>> IntersectionSVM(C=1).fit(counts, ["a", "a", "b", "b"]).predict([[6, 2], [2, 6]]).tolist()
    ['a', 'b']
    """

    _matrix_expansion: FenwickExpansion | None

    def _validate_features(self, features: Any) -> Any:
        return features if isinstance(features, Histograms) else validate_matrix(features)

    def _estimate_kernel_scale(self, features: Any, kernel_diagonal: Float64Array) -> float:
        return 1.0 if isinstance(features, Histograms) else float(kernel_diagonal.mean()) or 1.0

    def _initialize_expansion(self, features: Any, coefficients: Float64Array) -> Float64Array:
        if not isinstance(features, Histograms):
            self._matrix_expansion = FenwickExpansion(features, coefficients)
            return np.asarray(features.sum(axis=1, dtype=np.float64))
        self._matrix_expansion = None
        self.table_ = aligned_zeros(
            (len(features.cell_weights), features.word_count, LEVEL_COUNT), np.float32
        )
        kernel_diagonal = np.zeros(len(coefficients))
        _initialize_table(_get_arrays(features), coefficients, self.table_, kernel_diagonal)
        return kernel_diagonal

    def _evaluate_expansion(self, features: Any, indices: Int64Array) -> Float64Array:
        is_matrix = not isinstance(features, Histograms)
        if self._matrix_expansion:
            matrix = features if is_matrix else validate_matrix(features.to_sparse())
            return self._matrix_expansion.score_rows(matrix, indices)
        cell_count, word_count, _ = self.table_.shape
        if is_matrix or (len(features.cell_weights), features.word_count) != (cell_count, word_count):
            raise SeldetError(
                f"X must be Histograms with {cell_count} cells and {word_count} words, as in fit"
            )
        scores = np.empty(len(indices))
        _score_examples(_get_arrays(features), indices, self.table_, scores)
        return scores

    def _run_epoch(self, features: Any, indices: Int64Array, state: SolverState) -> None:
        if self._matrix_expansion:
            self._matrix_expansion.run_epoch(indices, state)
        else:
            _run_epoch(_get_arrays(features), indices, state, self.table_)


class _HistogramArrays(NamedTuple):
    """The arrays of `Histograms`, in a type that Numba accepts."""

    codes: UInt16Array
    starts: Int64Array
    cell_weights: Float32Array


def _get_arrays(histograms: Histograms) -> _HistogramArrays:
    return _HistogramArrays(histograms.codes, histograms.offsets, histograms.cell_weights)


@inlined
def _score_example(histograms: _HistogramArrays, example_index: int, table: Float32Array) -> float:
    codes, starts, cell_weights = histograms
    score = 0.0
    for cell_index in range(len(cell_weights)):
        histogram_index = example_index * len(cell_weights) + cell_index
        offset, stop = np.uint64(starts[histogram_index]), np.uint64(starts[histogram_index + 1])
        cell_offset = np.uint64(cell_index * table.shape[1] * LEVEL_COUNT)
        even_sum = odd_sum = np.float32(0)  # two accumulators hide the addition's latency
        while offset + np.uint64(1) < stop:
            even_sum += table.flat[cell_offset + codes[offset]]
            odd_sum += table.flat[cell_offset + codes[offset + np.uint64(1)]]
            offset += np.uint64(2)
        remainder = table.flat[cell_offset + codes[offset]] if offset < stop else np.float32(0)
        score += even_sum + odd_sum + remainder
    return score


@inlined
def _update_cell(
    histograms: _HistogramArrays, example_index: int, cell_index: int, coefficient: float, table: Float32Array
) -> None:
    """Add one cell's term of `coefficient × K(example, ·)` to `table`. A bin's 8 levels are one vector."""
    codes, starts, cell_weights = histograms
    histogram_index = example_index * len(cell_weights) + cell_index
    cell_offset = cell_index * table.shape[1] * LEVEL_COUNT
    weight = np.float32(coefficient * cell_weights[cell_index])
    for offset in range(np.uint64(starts[histogram_index]), np.uint64(starts[histogram_index + 1])):
        level = codes[offset] & (LEVEL_COUNT - 1)
        bin_offset = cell_offset + codes[offset] - level
        intersections = load(_LEVEL_INTERSECTIONS, level * LEVEL_COUNT, LEVEL_COUNT)
        store(table, bin_offset, load(table, bin_offset, LEVEL_COUNT) + intersections * weight)


@inlined
def _sum_histogram(codes: UInt16Array, start: int, stop: int) -> np.float32:
    """Sum a cell's values. The levels are short binary fractions, so the sum is exact in any order."""
    lane_sums, tail_start = splat(np.float32(0), _LANE_COUNT), stop - (stop - start) % _LANE_COUNT
    for offset in range(start, tail_start, _LANE_COUNT):
        low_bits = convert(load(codes, offset, _LANE_COUNT), np.int32) & (GATHER_TABLE_SIZE - 1)
        lane_sums = lane_sums + gather(_LEVELS_BY_LOW_BITS, 0, low_bits)
    histogram_sum = np.float32(reduce_sum(lane_sums))
    for offset in range(tail_start, stop):
        histogram_sum += QUANTIZATION_LEVELS[codes[offset] & (LEVEL_COUNT - 1)]
    return histogram_sum


@kernel
def _score_examples(
    histograms: _HistogramArrays, indices: Int64Array, table: Float32Array, scores: Float64Array
) -> None:
    for i in range(len(indices)):
        scores[i] = _score_example(histograms, indices[i], table)


@kernel
def _initialize_table(
    histograms: _HistogramArrays,
    coefficients: Float64Array,
    table: Float32Array,
    kernel_diagonal: Float64Array,
) -> None:
    codes, starts, cell_weights = histograms
    for example_index in range(len(coefficients)):
        for cell_index in range(len(cell_weights)):
            histogram_index = example_index * len(cell_weights) + cell_index
            histogram_sum = _sum_histogram(codes, starts[histogram_index], starts[histogram_index + 1])
            kernel_diagonal[example_index] += histogram_sum * cell_weights[cell_index]
    for cell_index in range(len(cell_weights)):  # the outer loop, so that a cell's table stays in cache
        for example_index in range(len(coefficients)):
            if coefficients[example_index] != 0:
                _update_cell(histograms, example_index, cell_index, coefficients[example_index], table)


@kernel
def _run_epoch(
    histograms: _HistogramArrays, indices: Int64Array, state: SolverState, table: Float32Array
) -> None:
    for example_index in indices:
        score = _score_example(histograms, example_index, table)
        coefficient_delta = update_alpha(state, example_index, score)
        if coefficient_delta != 0:
            for cell_index in range(len(table) - 1, -1, -1):  # the cells scored last are still in cache
                _update_cell(histograms, example_index, cell_index, coefficient_delta, table)
