"""Fast classification with an intersection kernel (Maji, Berg and Malik, 2008).

The SVM's score `b + Σᵢ αᵢ yᵢ Σⱼ min(xᵢⱼ, xⱼ)` is `b + Σⱼ fⱼ(xⱼ)`, one univariate function per bin, with
`fⱼ(0) = 0`. Values are quantized to 8 levels, so a lookup table of `fⱼ(level)` gives the exact score from a
box's codes, for any number of support vectors.

`ScoreTables` holds the int8 tables of all classes, classes innermost: one load scores many classes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from ...features.bag_of_words.histograms import LEVEL_COUNT, QUANTIZATION_LEVELS, Histograms
from ...runtime.arrays import Array, Float32Array, Int8Array, Int64Array, UInt16Array
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import MAX_REGISTER_ACCUMULATORS, SimdVector, convert, load, splat, store

_CACHE_LINE_BYTES = 64
_LANE_COUNT = max(16, MAX_REGISTER_ACCUMULATORS // 8)  # two registers
_NARROW_LANE_COUNT = 8  # used when at most this many classes remain

# Slopes are quantized to 4 bits, so a file packs two per byte. Most are small, and the quantization errors
# cancel over a box's thousands of codes.
_SLOPE_MAGNITUDES = np.array([0, 2, 6, 13, 25, 45, 78, 127], np.int8)
_NIBBLE_TO_SLOPE = np.concatenate([_SLOPE_MAGNITUDES, -_SLOPE_MAGNITUDES])
_BYTE_VALUES = np.arange(256, dtype=np.uint8)
_SLOPE_TO_NIBBLE = (
    np.abs(_BYTE_VALUES.view(np.int8).astype(int)[:, None] - _NIBBLE_TO_SLOPE).argmin(axis=1).astype(np.uint8)
)
_BYTE_TO_SLOPES = _NIBBLE_TO_SLOPE[np.column_stack([_BYTE_VALUES & 15, _BYTE_VALUES >> 4])].view(np.uint16)


class _TableView(NamedTuple):
    """Flat `slopes`, in which the row of a code starts at `offset + code × stride`."""

    slopes: Int8Array
    offset: int
    stride: int


class _CellRange(NamedTuple):
    """The cells `start` to `stop` of a box's `cell_count`, and the layout of their slopes."""

    start: int
    stop: int
    cell_count: int
    slopes_per_cell: int
    class_count: int


@dataclass(frozen=True, eq=False)
class ScoreTables:
    """Quantized lookup tables of intersection-kernel SVMs, one per class.

    `f(level)` is `slopes[cell, code, class] × scales[cell, class] × QUANTIZATION_LEVELS[level]`. Unlike the
    values of `f`, slopes have a similar magnitude at every level, so they need few bits.

    Attributes
    ----------
    slopes : (cells, words × 8, C) int8 array
    scales : (cells, C) float32 array
    biases : (C,) float32 array
    """

    slopes: Int8Array
    scales: Float32Array
    biases: Float32Array

    @classmethod
    def from_exact(cls, table: Float32Array, bias: float) -> Self:
        """Quantize the table of one class.

        Parameters
        ----------
        table : (cells, words, 8) float32 array
            The values of `f(level)`.
        bias : float

        Returns
        -------
        ScoreTables
        """
        exact_slopes = (table / QUANTIZATION_LEVELS).reshape(len(table), -1)
        scales = np.maximum(np.abs(exact_slopes).max(axis=1), 1e-30) / np.float32(127)
        int8_slopes = np.rint(exact_slopes / scales[:, None]).astype(np.int8)
        slopes = _apply_lookup_table(int8_slopes, _NIBBLE_TO_SLOPE[_SLOPE_TO_NIBBLE])
        return cls(slopes[:, :, None], scales[:, None], np.array([bias], np.float32))

    @classmethod
    def concatenate(cls, scorers: Sequence[Self]) -> Self:
        """Concatenate `scorers` along the class axis."""
        return cls(
            np.concatenate([scorer.slopes for scorer in scorers], axis=-1),
            np.concatenate([scorer.scales for scorer in scorers], axis=-1),
            np.concatenate([scorer.biases for scorer in scorers], axis=-1),
        )

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays of a model file. The slopes of a format-1 model need 8 bits and stay unpacked."""
        nibbles = _apply_lookup_table(self.slopes, _SLOPE_TO_NIBBLE).reshape(len(self.slopes), -1)
        packed_slopes = nibbles[:, ::2] | nibbles[:, 1::2] << 4
        is_lossless = np.array_equal(_unpack_slopes(packed_slopes).ravel(), self.slopes.ravel())
        if is_lossless:
            return {"packed_slopes": packed_slopes, "scales": self.scales, "biases": self.biases}
        return {"slopes": self.slopes, "scales": self.scales, "biases": self.biases}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Invert `to_arrays`."""
        cell_count, class_count = arrays["scales"].shape
        slopes = arrays["slopes"] if "slopes" in arrays else _unpack_slopes(arrays["packed_slopes"])
        return cls(slopes.reshape(cell_count, -1, class_count), arrays["scales"], arrays["biases"])

    def score(self, histograms: Histograms) -> Float32Array:
        """Compute every class's margin.

        Parameters
        ----------
        histograms : Histograms
            Of N boxes.

        Returns
        -------
        margins : (N, C) float32 array
        """
        (cell_count, class_count), slopes_per_cell = self.scales.shape, self.slopes[0].size
        padded_class_count = -(-class_count // _LANE_COUNT) * _LANE_COUNT
        padded_scales = np.zeros((cell_count, padded_class_count), np.float32)
        padded_scales[:, :class_count] = self.scales
        score_sums = np.zeros((len(histograms), padded_class_count), np.float32)
        # Rows are not padded to the vector width, so a load extends into the following rows, and those lanes
        # are scaled by zero. The last cells are read from a padded copy, to keep such loads in bounds.
        tail_start = max(0, (self.slopes.size - padded_class_count) // slopes_per_cell)
        padded_tail = np.concatenate(
            [self.slopes[tail_start:].ravel(), np.zeros(padded_class_count, np.int8)]
        )
        for slopes, start, stop in (
            (self.slopes.ravel(), 0, tail_start),
            (padded_tail, tail_start, cell_count),
        ):
            cell_range = _CellRange(start, stop, cell_count, slopes_per_cell, class_count)
            _accumulate_scores(
                histograms.codes, histograms.offsets, slopes, cell_range, padded_scales, score_sums
            )
        return np.asarray(score_sums[:, :class_count] + self.biases)


def _unpack_slopes(packed_slopes: Array) -> Int8Array:
    return _apply_lookup_table(packed_slopes, _BYTE_TO_SLOPES).view(np.int8)


def _apply_lookup_table(indices: Array, table: Array) -> Array:
    """Return `table[values]` for signed or unsigned bytes, without NumPy's temporary int64 indices."""
    return np.asarray(cv2.LUT(indices.view(np.uint8).reshape(len(indices), -1), table)).reshape(indices.shape)


@kernel
def _accumulate_scores(
    codes: UInt16Array,
    code_offsets: Int64Array,
    slopes: Int8Array,
    cell_range: _CellRange,
    scales: Float32Array,
    score_sums: Float32Array,
) -> int:
    """Add the cells' scores to `score_sums`.

    Cells are the outer loop, so that a cell's slopes stay in cache.
    """
    padded_class_count, class_count, prefetch_sum = score_sums.shape[1], cell_range.class_count, 0
    for cell_index in range(cell_range.start, cell_range.stop):
        cell_offset = (cell_index - cell_range.start) * cell_range.slopes_per_cell
        # A sequential read fills the cache much faster than the codes' random accesses would.
        for offset in range(0, cell_range.slopes_per_cell, _CACHE_LINE_BYTES):
            prefetch_sum += slopes[np.uint64(cell_offset + offset)]
        for box_index in range(len(score_sums)):
            histogram_index = box_index * cell_range.cell_count + cell_index
            start, stop = (
                np.uint64(code_offsets[histogram_index]),
                np.uint64(code_offsets[histogram_index + 1]),
            )
            for class_offset in range(0, class_count, _LANE_COUNT):
                table = _TableView(slopes, cell_offset + class_offset, class_count)
                sum_offset = box_index * padded_class_count + class_offset
                scale_offset = cell_index * padded_class_count + class_offset
                if class_count - class_offset <= _NARROW_LANE_COUNT:
                    narrow_sums = _sum_rows(table, codes, start, stop, _NARROW_LANE_COUNT)
                    narrow_sums = narrow_sums * load(scales, scale_offset, _NARROW_LANE_COUNT)
                    store(
                        score_sums, sum_offset, load(score_sums, sum_offset, _NARROW_LANE_COUNT) + narrow_sums
                    )
                else:
                    wide_sums = _sum_rows(table, codes, start, stop, _LANE_COUNT)
                    wide_sums = wide_sums * load(scales, scale_offset, _LANE_COUNT)
                    store(score_sums, sum_offset, load(score_sums, sum_offset, _LANE_COUNT) + wide_sums)
    return prefetch_sum  # so that the compiler does not eliminate the prefetch


@inlined
def _sum_rows(
    table: _TableView, codes: UInt16Array, offset: np.uint64, stop: np.uint64, lane_count: int
) -> SimdVector:
    """Return `Σ slopes × level` over `codes[offset:stop]`. Two accumulators hide the addition's latency."""
    even_sum = odd_sum = splat(np.float32(0), lane_count)
    while offset + np.uint64(1) < stop:
        even_sum = even_sum + _load_row(table, codes[offset], lane_count)
        odd_sum = odd_sum + _load_row(table, codes[offset + np.uint64(1)], lane_count)
        offset += np.uint64(2)
    return (even_sum + _load_row(table, codes[offset], lane_count) if offset < stop else even_sum) + odd_sum


@inlined
def _load_row(table: _TableView, code: int, lane_count: int) -> SimdVector:
    slopes = load(table.slopes, table.offset + code * table.stride, lane_count)
    return convert(slopes, np.float32) * QUANTIZATION_LEVELS[code & (LEVEL_COUNT - 1)]
