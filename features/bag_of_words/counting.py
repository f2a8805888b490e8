"""Counting the visual words in the pyramid cells of boxes.

The word maps are run-length encoded. Runs are fewer than samples, especially in uniform regions, and
consecutive updates to one bin, which would stall the CPU, do not occur. A cell with four children in a finer
level sums their counts instead.
"""

from typing import NamedTuple, Self

import numpy as np

from ...runtime.arrays import Int32Array, Int64Array, UInt16Array, UInt32Array, UInt64Array
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import convert, load, maximum, minimum, splat, store, where
from .histograms import LEVEL_BITS, LEVEL_COUNT, LEVEL_RATIO, QUANTIZATION_LEVELS

_LANE_COUNT = 16
_LEVEL_THRESHOLDS = QUANTIZATION_LEVELS / np.float32(np.sqrt(LEVEL_RATIO))  # each level's lower bound


class RunLengthEncoding(NamedTuple):
    """Run r repeats `words[r]` from sample `starts[r]` to `starts[r + 1]`; `run_indices` is per sample."""

    words: UInt16Array
    starts: Int32Array
    run_indices: UInt32Array

    @classmethod
    def from_words(cls, words: UInt16Array) -> Self:
        """Encode a flat array of visual words. Runs may cross the boundaries of rows and maps."""
        capacity = len(words) + _LANE_COUNT + 1  # a vector load may read past the last run
        runs = cls(
            np.empty(capacity, np.uint16), np.empty(capacity, np.int32), np.empty(len(words), np.uint32)
        )
        _encode_runs(words, runs)
        return runs


class CellLayout(NamedTuple):
    """The geometry of the pyramid cells of N boxes.

    Parameters
    ----------
    cell_boxes : ndarray of shape (N, cell_count, 4), int64
        Each cell, in the coordinates of the word map that its pyramid reads.
    map_layouts : ndarray of shape (N, pyramid_count, 3), int64
        That word map's sample offset, height and width.
    pyramid_indices : ndarray of shape (cell_count,), int64
        The pyramid of each cell.
    child_indices : ndarray of shape (cell_count, 4), int64
        The four earlier cells that partition each cell, or −1.
    """

    cell_boxes: Int64Array
    map_layouts: Int64Array
    pyramid_indices: Int64Array
    child_indices: Int64Array


class _CountBuffers(NamedTuple):
    """Scratch buffers for one box. Cell c has `words[offsets[c] : offsets[c + 1]]`, with their `counts`."""

    histogram: Int32Array  # dense, for the current cell
    words: UInt16Array
    counts: Int32Array
    offsets: UInt64Array
    run_words: UInt16Array  # for the current cell
    run_lengths: Int32Array


def count_words(
    runs: RunLengthEncoding, layout: CellLayout, word_count: int
) -> tuple[UInt16Array, Int64Array]:
    """Compute the sparse, quantized histogram of each cell.

    Parameters
    ----------
    runs : RunLengthEncoding
        An image's word maps.
    layout : CellLayout
        The cells of N boxes.
    word_count : int
        Number of bins per cell.

    Returns
    -------
    codes : ndarray of shape (nonzero_count,), uint16
    offsets : ndarray of shape (N × cell_count + 1,), int64
        The first two fields of `Histograms`.
    """
    x0, y0, x1, y1 = layout.cell_boxes.reshape(-1, 4).T
    # Allocate for the worst case: pages that are never written use no memory.
    codes = np.empty(np.clip((x1 - x0) * (y1 - y0), 0, word_count).sum() + _LANE_COUNT, np.uint16)
    code_offsets = np.zeros(len(x0) + 1, np.int64)
    cell_count = len(layout.child_indices)
    word_capacity = cell_count * word_count + _LANE_COUNT
    run_capacity = layout.map_layouts[..., 1:].prod(axis=2).max(initial=0) + _LANE_COUNT
    buffers = _CountBuffers(
        histogram=np.zeros(word_count, np.int32),
        words=np.empty(word_capacity, np.uint16),
        counts=np.empty(word_capacity, np.int32),
        offsets=np.zeros(cell_count + 1, np.uint64),
        run_words=np.empty(run_capacity, np.uint16),
        run_lengths=np.empty(run_capacity, np.int32),
    )
    _encode_histograms(runs, layout, buffers, codes, code_offsets)
    codes.resize(code_offsets[-1], refcheck=False)
    return codes, code_offsets


@kernel
def _encode_runs(words: UInt16Array, runs: RunLengthEncoding) -> None:
    run_words, run_starts, run_indices = runs
    run_count, previous_word = np.uint32(0), np.int32(-1)
    for i in range(len(words)):
        run_words[run_count], run_starts[run_count] = words[i], i  # overwritten unless a run starts here
        run_count, previous_word = np.uint32(run_count + (words[i] != previous_word)), np.int32(words[i])
        run_indices[i] = run_count - 1
    run_starts[run_count] = len(words)


@kernel
def _encode_histograms(
    runs: RunLengthEncoding,
    layout: CellLayout,
    buffers: _CountBuffers,
    codes: UInt16Array,
    code_offsets: Int64Array,
) -> None:
    """Fill `codes` and `code_offsets`, in time that is linear in the samples, whatever the codebook size."""
    cell_boxes, map_layouts, pyramid_indices, child_indices = layout
    histogram, words, counts, offsets, run_words, run_lengths = buffers
    for box_index in range(len(cell_boxes)):
        for cell_index in range(len(child_indices)):
            x0, y0 = cell_boxes[box_index, cell_index, 0], cell_boxes[box_index, cell_index, 1]
            x1, y1 = cell_boxes[box_index, cell_index, 2], cell_boxes[box_index, cell_index, 3]
            start = end = offsets[cell_index]
            if child_indices[cell_index, 0] >= 0:
                for quadrant in range(4):
                    child_index = child_indices[cell_index, quadrant]
                    for i in range(offsets[child_index], offsets[child_index + 1]):
                        end = _increment_bin(words[i], counts[i], histogram, words, end)
            else:
                pyramid_index = pyramid_indices[cell_index]
                map_offset = map_layouts[box_index, pyramid_index, 0]
                height = map_layouts[box_index, pyramid_index, 1]
                width = map_layouts[box_index, pyramid_index, 2]
                left, right, run_count = max(x0, 0), min(x1, width), np.int64(0)
                for y in range(max(y0, 0), min(y1, height) if left < right else 0):
                    row_offset = map_offset + y * width
                    run_count = _copy_runs(
                        runs, row_offset + left, row_offset + right, run_words, run_lengths, run_count
                    )
                for i in range(run_count):
                    end = _increment_bin(run_words[i], run_lengths[i], histogram, words, end)
            for i in range(start, end):
                word = words[i]
                counts[i], histogram[word] = histogram[word], 0
            offsets[cell_index + 1] = end
            output_index = box_index * len(child_indices) + cell_index
            # The area includes samples outside the image, so that a truncated cell has a low weight.
            code_count = _quantize_counts(
                words, counts, start, end, (x1 - x0) * (y1 - y0), codes, np.uint64(code_offsets[output_index])
            )
            code_offsets[output_index + 1] = code_offsets[output_index] + code_count


@inlined
def _increment_bin(
    word: int, increment: np.int32, histogram: Int32Array, words: UInt16Array, end: np.uint64
) -> np.uint64:
    """Add to `histogram[word]`, append `word` to `words[:end]` if it is new, and return the new `end`."""
    previous_count = histogram[word]
    histogram[word] = previous_count + increment
    words[end] = word  # an unconditional write avoids an unpredictable branch
    return end + np.uint64(previous_count == 0)


@inlined
def _quantize_counts(
    words: UInt16Array,
    counts: Int32Array,
    start: np.uint64,
    end: np.uint64,
    sample_count: int,
    codes: UInt16Array,
    output_offset: np.uint64,
) -> int:
    """Write the codes of `words[start:end]` to `codes[output_offset:]`, and return their number."""
    area = np.float32(sample_count)
    for offset in range(0, np.int64(end - start), _LANE_COUNT):  # may overwrite elements after the last code
        lane_counts = convert(load(counts, start + np.uint64(offset), _LANE_COUNT), np.float32)
        base_codes = convert(load(words, start + np.uint64(offset), _LANE_COUNT), np.int32) << LEVEL_BITS
        lane_codes = base_codes
        for level in range(1, LEVEL_COUNT):
            thresholds = splat(_LEVEL_THRESHOLDS[level] * area, _LANE_COUNT)
            lane_codes = where(thresholds > lane_counts, lane_codes, base_codes + level)
        store(codes, output_offset + np.uint64(offset), convert(lane_codes, np.uint16))
    if _LEVEL_THRESHOLDS[0] * area <= 1:  # no count rounds to zero
        return int(end - start)
    code_count = np.uint64(0)
    for i in range(end - start):
        codes[output_offset + code_count] = codes[output_offset + i]
        code_count += np.uint64(np.float32(counts[start + i]) >= _LEVEL_THRESHOLDS[0] * area)
    return int(code_count)


@inlined
def _copy_runs(
    runs: RunLengthEncoding, start: int, end: int, words: UInt16Array, lengths: Int32Array, offset: np.int64
) -> np.int64:
    """Write the runs of samples `start:end` to `words` and `lengths` at `offset`; return the next offset.

    Up to `_LANE_COUNT` elements after that offset may be overwritten.
    """
    first_run = np.int64(runs.run_indices[np.uint64(start)])
    last_run = np.int64(runs.run_indices[np.uint64(end - 1)])
    for i in range(first_run, last_run + 1, _LANE_COUNT):
        run_starts, run_ends = load(runs.starts, i, _LANE_COUNT), load(runs.starts, i + 1, _LANE_COUNT)
        store(words, offset + i - first_run, load(runs.words, i, _LANE_COUNT))
        store(lengths, offset + i - first_run, minimum(run_ends, end) - maximum(run_starts, start))
    return offset + last_run + 1 - first_run
