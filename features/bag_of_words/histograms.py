"""Sparse, quantized histograms: the feature vectors of the intersection-kernel SVM.

Each cell of a box has an L1-normalized histogram of visual words. A value is rounded to the nearest of 8
geometrically spaced `QUANTIZATION_LEVELS`, or to zero. Each non-zero value is stored as one 16-bit code,
`word × 8 + level`, which is also its index in a classifier's lookup table for that cell.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...runtime.arrays import Float32Array, Int64Array, UInt16Array

LEVEL_BITS = 3
LEVEL_COUNT = 1 << LEVEL_BITS
MAX_BINS = 1 << (16 - LEVEL_BITS)  # per cell, so that a code fits 16 bits
LEVEL_RATIO = 2.5
QUANTIZATION_LEVELS = (LEVEL_RATIO ** np.arange(LEVEL_COUNT) / 4096).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Histograms:
    """The histograms of N boxes, in a compressed sparse row layout with one row per cell.

    Parameters
    ----------
    codes : ndarray of shape (nonzero_count,), uint16
        `word × 8 + level` for each non-zero bin.
    offsets : ndarray of shape (N × cell_count + 1,), int64
        Offsets into `codes`. Cell `c` of box `n` extends from element `n × cell_count + c` to the next.
    cell_weights : ndarray of shape (cell_count,), float32
        Each cell's weight in the kernel. They sum to 1.
    word_count : int
        Number of bins per cell.
    """

    codes: UInt16Array
    offsets: Int64Array
    cell_weights: Float32Array
    word_count: int

    def __len__(self) -> int:
        return (len(self.offsets) - 1) // len(self.cell_weights)

    def __getitem__(self, key: Any) -> Self:
        """Select boxes by a slice, indices or a mask, as scikit-learn's cross-validation does."""
        box_indices, cell_count = np.atleast_1d(np.arange(len(self))[key]), len(self.cell_weights)
        code_counts = np.diff(self.offsets).reshape(-1, cell_count)[box_indices]
        box_offsets = self.offsets[::cell_count]
        box_codes = [self.codes[box_offsets[index] : box_offsets[index + 1]] for index in box_indices]
        codes = np.concatenate([self.codes[:0], *box_codes])
        return replace(self, codes=codes, offsets=np.append(0, code_counts.cumsum()))

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix that `to_sparse` returns."""
        return len(self), len(self.cell_weights) * self.word_count

    def to_sparse(self) -> Any:
        """Convert to a SciPy matrix.

        Returns
        -------
        scipy.sparse.csr_array of shape (N, cell_count × word_count), float32
            The dequantized values, each multiplied by its cell's weight.
        """
        from scipy.sparse import csr_array

        cell_count = len(self.cell_weights)
        cell_indices = np.repeat(np.tile(np.arange(cell_count), len(self)), np.diff(self.offsets))
        bin_values = QUANTIZATION_LEVELS[self.codes % LEVEL_COUNT] * self.cell_weights[cell_indices]
        column_indices = cell_indices * self.word_count + (self.codes >> LEVEL_BITS)
        return csr_array((bin_values, column_indices, self.offsets[::cell_count]), shape=self.shape)
