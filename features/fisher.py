"""Fisher vectors of boxes (Perronnin, Sánchez and Mensink, 2010).

The Gaussian mixture has one diagonal component per branch of a codebook's tree, and assignment is hard.
With `z = (descriptor − mean) / std`, a Fisher vector sums `z` and `(z² − 1) / √2` over each component's
descriptors, divided by the square root of the component's prior. Each cell of a 4 × 4, 2 × 2, 1 × 1 pyramid
is then power-normalized (signed square root) and scaled to a fixed L2 norm. All image scales are pooled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..imaging.boxes import as_boxes
from ..runtime.arrays import Float32Array, Float64Array, Int8Array, Int64Array, UInt8Array, UInt16Array
from ..runtime.errors import SeldetError
from ..runtime.jit.aligned import aligned_copy, aligned_zeros
from ..runtime.jit.kernels import inlined, kernel
from ..runtime.jit.simd import convert, load, maximum, minimum, reduce_sum, splat, sqrt, store, where
from .bag_of_words.codebook import Codebook
from .bag_of_words.pyramid import Pyramid
from .bag_of_words.word_maps import POINT_STRIDE, WordMaps
from .bag_of_words.word_search import POINT_DIM

QUANTIZATION_SCALE = 16  # the root mean square of a non-empty cell's int8 values
_CONTEXT_MARGIN = 0.1  # includes the object's contour
_CELL_COUNT = 16 + 4 + 1
_STATISTICS_DIM = 2 * POINT_DIM  # first and second order, per mixture component
_STD_OFFSET = 1.5  # in the units of the points; uniform image regions would give a zero std


class _Samples(NamedTuple):
    """The `points` of word maps, their mixture `assignments`, and the maps' `scale_offsets` and `shapes`."""

    points: Int8Array
    assignments: UInt8Array
    scale_offsets: Int64Array
    shapes: Int64Array


class _Mixture(NamedTuple):
    """Per component, `z = point × inverse_stds − scaled_means`, and `weights` scale the summed statistics."""

    inverse_stds: Float32Array
    scaled_means: Float32Array
    weights: Float32Array


@dataclass(frozen=True, eq=False)
class FisherEncoder:
    """Encodes boxes as Fisher vectors. Create one with `fit`.

    Parameters
    ----------
    branch_indices : ndarray of shape (word_count,), uint8
        Mixture component of each visual word.
    means, stds : ndarray of shape (component_count, 32), float32
        Mean and standard deviation of each component.
    priors : ndarray of shape (component_count,), float64
        Mixture weights, which sum to 1.
    """

    branch_indices: UInt8Array
    means: Float32Array
    stds: Float32Array
    priors: Float64Array

    @classmethod
    def fit(cls, codebook: Codebook, maps: Sequence[WordMaps]) -> Self:
        """Estimate the mixture.

        Parameters
        ----------
        codebook : Codebook
            The codebook of the first descriptor in `maps`.
        maps : sequence of WordMaps
            Word maps from a `WordMapper` with `with_points=True`.

        Returns
        -------
        FisherEncoder
        """
        points, words = map(np.concatenate, zip(*map(_get_points_and_words, maps), strict=True))
        branch_indices = codebook.branch_indices_
        assignments = branch_indices[words]
        clusters = [points[assignments == branch_index] for branch_index in range(len(codebook.branches_))]
        # A cluster with fewer than two points uses the global statistics.
        estimation_sets = [cluster if len(cluster) > 1 else points for cluster in clusters]
        means = np.array([np.mean(cluster, axis=0) for cluster in estimation_sets], np.float32)
        stds = np.array([np.std(cluster, axis=0) for cluster in estimation_sets], np.float32)
        smoothed_counts = np.array([len(cluster) for cluster in clusters]) + len(points) / 1000
        return cls(branch_indices, means, stds + _STD_OFFSET, smoothed_counts / smoothed_counts.sum())

    @property
    def feature_dim(self) -> int:
        """The dimension of a Fisher vector: 21 cells × component_count × 64."""
        return _CELL_COUNT * len(self.means) * _STATISTICS_DIM

    def transform(self, maps: WordMaps, boxes: ArrayLike) -> Int8Array:
        """Compute the Fisher vector of each box.

        Parameters
        ----------
        maps : WordMaps
            An image's word maps, from a `WordMapper` with `with_points=True`.
        boxes : array-like of shape (N, 4)
            `x0, y0, x1, y1` in that image's pixels.

        Returns
        -------
        ndarray of shape (N, 21 × component_count × 64), int8
            For each quadrant, its four cells and then the quadrant itself; the full box is last.
        """
        boxes, pyramid = as_boxes(boxes), Pyramid("", (4,), margin=_CONTEXT_MARGIN)
        cell_boxes_by_scale = [
            pyramid.compute_cell_boxes(maps, boxes, np.full(len(boxes), scale_index))
            for scale_index in range(len(maps.shapes))
        ]
        weights = np.repeat([1, np.sqrt(0.5)], POINT_DIM) / np.sqrt(self.priors)[:, None]
        mixture = _Mixture(
            inverse_stds=aligned_copy(1 / self.stds, np.float32),
            scaled_means=aligned_copy(self.means / self.stds, np.float32),
            weights=aligned_copy(weights, np.float32),
        )
        points, words = _get_points_and_words(maps)
        samples = _Samples(points, self.branch_indices.take(words), maps.scale_offsets, maps.shapes)
        sums = aligned_zeros((4, weights.size), np.float32)
        vectors = np.empty((len(boxes), _CELL_COUNT, weights.size), np.int8)
        _encode_boxes(samples, np.stack(cell_boxes_by_scale, axis=2), mixture, sums, vectors)
        return vectors.reshape(len(boxes), self.feature_dim)


def _get_points_and_words(word_maps: WordMaps) -> tuple[Int8Array, UInt16Array]:
    if word_maps.points is None:
        raise SeldetError("Fisher vectors require word maps from a WordMapper with with_points=True")
    return word_maps.points, next(iter(word_maps.words.values()))[::POINT_STRIDE]


@kernel
def _encode_boxes(
    samples: _Samples, cell_boxes: Int64Array, mixture: _Mixture, sums: Float32Array, vectors: Int8Array
) -> None:
    """Fill `vectors`. The rows of `sums` accumulate a cell, a quadrant and the box; the last is not used."""
    for box_index in range(len(cell_boxes)):
        for output_index in range(_CELL_COUNT):
            quadrant, child_index = divmod(output_index, 5)
            level = 2 if quadrant == 4 else 1 if child_index == 4 else 0
            if level == 0:
                cell_index = (quadrant // 2 * 2 + child_index // 2) * 4 + quadrant % 2 * 2 + child_index % 2
                for scale_index in range(cell_boxes.shape[2]):
                    _accumulate_statistics(
                        samples, scale_index, cell_boxes[box_index, cell_index, scale_index], mixture, sums
                    )
            _normalize_cell(sums, level, mixture.weights, vectors[box_index, output_index])


@inlined
def _accumulate_statistics(
    samples: _Samples, scale_index: int, cell_box: Int64Array, mixture: _Mixture, sums: Float32Array
) -> None:
    """Add the statistics of the points in `cell_box` at one scale to `sums[0]`."""
    points, assignments, scale_offsets, shapes = samples
    height, width = shapes[scale_index, 0], shapes[scale_index, 1]
    left, right = min(max(cell_box[0], 0), width), min(max(cell_box[2], 0), width)
    stride = np.uint64(POINT_STRIDE)
    for y in range(max(cell_box[1], 0), min(cell_box[3], height)):
        row_offset = scale_offsets[scale_index] + y * width + POINT_STRIDE - 1  # the divisions round up
        for point_index in range(
            np.uint64(row_offset + left) // stride, np.uint64(row_offset + right) // stride
        ):
            offset = assignments[point_index] * POINT_DIM
            z = convert(load(points, point_index * np.uint64(POINT_DIM), POINT_DIM), np.float32)
            z = z * load(mixture.inverse_stds, offset, POINT_DIM)
            z = z - load(mixture.scaled_means, offset, POINT_DIM)
            store(sums, 2 * offset, load(sums, 2 * offset, POINT_DIM) + z)
            store(sums, 2 * offset + POINT_DIM, load(sums, 2 * offset + POINT_DIM, POINT_DIM) + (z * z - 1))


@inlined
def _normalize_cell(sums: Float32Array, level: int, weights: Float32Array, out: Int8Array) -> None:
    """Add `sums[level]` to the next level, write its normalized, quantized form to `out`, and reset it."""
    cell_dim, zeros = len(out), splat(np.float32(0), _STATISTICS_DIM)
    level_offset, parent_offset = level * cell_dim, (level + 1) * cell_dim
    absolute_sums = zeros + 1e-9
    for offset in range(0, cell_dim, _STATISTICS_DIM):
        statistics = load(sums, level_offset + offset, _STATISTICS_DIM)
        store(sums, parent_offset + offset, load(sums, parent_offset + offset, _STATISTICS_DIM) + statistics)
        statistics = statistics * load(weights, offset, _STATISTICS_DIM)
        store(sums, level_offset + offset, statistics)
        absolute_sums = absolute_sums + maximum(statistics, statistics * -1)
    scale = np.float32(QUANTIZATION_SCALE**2 * cell_dim) / reduce_sum(absolute_sums)
    for offset in range(0, cell_dim, _STATISTICS_DIM):
        statistics = load(sums, level_offset + offset, _STATISTICS_DIM)
        magnitudes = minimum(sqrt(maximum(statistics, statistics * -1) * scale) + 0.5, 127)
        store(
            out,
            offset,
            convert(convert(where(statistics > 0, magnitudes, magnitudes * -1), np.int32), np.int8),
        )
        store(sums, level_offset + offset, zeros)
