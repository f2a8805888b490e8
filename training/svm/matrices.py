"""The intersection kernel's expansion for any non-negative matrix, without quantizing its values.

A column adds `Σᵢ aᵢ min(xᵢ, v) = Σ_{xᵢ ≤ v} aᵢ xᵢ + v Σ_{xᵢ > v} aᵢ` to the score of a value v. Both sums are
kept in a Fenwick tree over the column's distinct values, so a query or an update takes logarithmic time.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from ...runtime.arrays import Float32Array, Float64Array, Int64Array
from ...runtime.errors import SeldetError
from ...runtime.jit.kernels import inlined, kernel
from .dual import SolverState, update_alpha


def validate_matrix(matrix: Any) -> Any:
    """Copy a dense or sparse `matrix` to a float32 CSR array without duplicate or zero entries."""
    csr_matrix = csr_array(
        matrix if issparse(matrix) else np.asarray(matrix, np.float32), dtype=np.float32, copy=True
    )
    csr_matrix.sum_duplicates()
    if csr_matrix.ndim != 2 or not ((csr_matrix.data >= 0) & (csr_matrix.data < np.inf)).all():
        raise SeldetError("X must be a 2-D matrix of finite, non-negative values")
    csr_matrix.eliminate_zeros()
    return csr_matrix


class _RankedMatrix(NamedTuple):
    """A CSR matrix. An entry's rank is the number of distinct training values in its column up to its own."""

    row_starts: Int64Array
    column_indices: Int64Array
    values: Float32Array
    ranks: Int64Array


class _FenwickTrees(NamedTuple):
    """Column c has the nodes `sums[starts[c] : starts[c + 1]]`, of `a x` and `a`. `totals` are of `a`."""

    starts: Int64Array
    sums: Float64Array
    totals: Float64Array


class FenwickExpansion:
    """The kernel expansion `Σᵢ coefficientsᵢ K(matrix[i], ·)`.

    Parameters
    ----------
    matrix : (N, D) CSR array
        The training examples, from `validate_matrix`.
    coefficients : (N,) float64 array
    """

    def __init__(self, matrix: Any, coefficients: Float64Array) -> None:
        column_count = matrix.shape[1]
        self._sort_keys = np.unique(_compute_sort_keys(matrix))
        starts = self._sort_keys.searchsorted(np.arange(column_count + 1) << 32)
        self._trees = _FenwickTrees(starts, np.zeros((len(self._sort_keys), 2)), np.zeros(column_count))
        self._training_matrix = self._rank_entries(matrix)
        _add_rows(self._training_matrix, coefficients, self._trees)

    def score_rows(self, matrix: Any, row_indices: Int64Array) -> Float64Array:
        """Return the expansion's values at `matrix[row_indices]`, for any validated matrix."""
        column_count = len(self._trees.totals)
        if matrix.shape[1] != column_count:
            raise SeldetError(f"X must have {column_count} columns, as in fit, got {matrix.shape[1]}")
        scores = np.empty(len(row_indices))
        _score_rows(self._rank_entries(matrix[row_indices]), self._trees, scores)
        return scores

    def run_epoch(self, row_indices: Int64Array, state: SolverState) -> None:
        """Update the α of each training row in `row_indices`, in order."""
        _run_epoch(self._training_matrix, row_indices, state, self._trees)

    def _rank_entries(self, matrix: Any) -> _RankedMatrix:
        key_indices = self._sort_keys.searchsorted(_compute_sort_keys(matrix), "right")
        ranks = key_indices - self._trees.starts[matrix.indices]
        return _RankedMatrix(
            matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data, ranks
        )


def _compute_sort_keys(matrix: Any) -> Int64Array:
    """Return keys that order entries by column, then by value. Positive floats order like their bits."""
    return np.asarray(matrix.indices.astype(np.int64) << 32 | matrix.data.view(np.int32))


@inlined
def _score_row(matrix: _RankedMatrix, row_index: int, trees: _FenwickTrees) -> float:
    score = 0.0
    for offset in range(matrix.row_starts[row_index], matrix.row_starts[row_index + 1]):
        column_index, value, rank = matrix.column_indices[offset], matrix.values[offset], matrix.ranks[offset]
        score += value * trees.totals[column_index]
        while rank:
            node_index = trees.starts[column_index] + rank - 1
            score += trees.sums[node_index, 0] - value * trees.sums[node_index, 1]
            rank &= rank - 1
    return score


@inlined
def _add_row(matrix: _RankedMatrix, row_index: int, coefficient: float, trees: _FenwickTrees) -> None:
    for offset in range(matrix.row_starts[row_index], matrix.row_starts[row_index + 1]):
        column_index, rank = matrix.column_indices[offset], matrix.ranks[offset]
        trees.totals[column_index] += coefficient
        while trees.starts[column_index] + rank <= trees.starts[column_index + 1]:
            node_index = trees.starts[column_index] + rank - 1
            trees.sums[node_index, 0] += coefficient * matrix.values[offset]
            trees.sums[node_index, 1] += coefficient
            rank += rank & -rank


@kernel
def _score_rows(matrix: _RankedMatrix, trees: _FenwickTrees, scores: Float64Array) -> None:
    for row_index in range(len(scores)):
        scores[row_index] = _score_row(matrix, row_index, trees)


@kernel
def _add_rows(matrix: _RankedMatrix, coefficients: Float64Array, trees: _FenwickTrees) -> None:
    for row_index in range(len(coefficients)):
        if coefficients[row_index] != 0:
            _add_row(matrix, row_index, coefficients[row_index], trees)


@kernel
def _run_epoch(
    matrix: _RankedMatrix, row_indices: Int64Array, state: SolverState, trees: _FenwickTrees
) -> None:
    for row_index in row_indices:
        coefficient_delta = update_alpha(state, row_index, _score_row(matrix, row_index, trees))
        if coefficient_delta != 0:
            _add_row(matrix, row_index, coefficient_delta, trees)
