"""Spatial pyramids: a box's histograms of visual words in 1 × 1, 2 × 2, ... cells (Lazebnik et al., 2006)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ...imaging.boxes import as_boxes, compute_box_areas
from ...runtime.arrays import Float64Array, Int64Array
from ...runtime.errors import SeldetError
from ...runtime.jit.kernels import kernel
from .counting import CellLayout, count_words
from .histograms import MAX_BINS, Histograms
from .word_maps import SCALE_STEP, WordMaps

MAX_LEVEL = 8


@dataclass(frozen=True)
class Pyramid:
    """A spatial pyramid over the word maps of one descriptor.

    Parameters
    ----------
    descriptor : str
        A key of `DESCRIPTORS`.
    levels : tuple of int
        The number of cells per side of each grid, from 1 to 8.
    span : float
        Canonical box size in pixels. A box is pooled from the image scale at which the square root of its
        area is nearest to this, which makes its histograms scale-invariant. With 0, it is pooled from the
        finest scale, as in the paper.
    margin : float
        Context added on each side of the box, as a fraction of its width and height.
    weight : float
        Relative weight of each of this pyramid's cells in the kernel.
    """

    descriptor: str
    levels: tuple[int, ...] = (1, 2, 3, 4)
    span: float = 0
    margin: float = 0
    weight: float = 1

    def __post_init__(self) -> None:
        if not self.levels or not all(1 <= level <= MAX_LEVEL for level in self.levels):
            raise SeldetError(f"levels must be integers from 1 to {MAX_LEVEL}, got {self.levels}")
        object.__setattr__(self, "levels", tuple(sorted(set(self.levels))))

    @property
    def cell_count(self) -> int:
        return sum(level * level for level in self.levels)

    def locate_cells(self, word_maps: WordMaps, boxes: Float64Array) -> tuple[Int64Array, Int64Array]:
        """Select an image scale for each box, and compute its cells at that scale.

        Parameters
        ----------
        word_maps : WordMaps
            An image's word maps.
        boxes : ndarray of shape (N, 4), float64
            `x0, y0, x1, y1` in that image's pixels.

        Returns
        -------
        scale_indices : ndarray of shape (N,), int64
        cell_boxes : ndarray of shape (N, cell_count, 4), int64
            See `compute_cell_boxes`.
        """
        log_scales = np.zeros(len(boxes))
        if self.span:
            box_sizes = np.sqrt(np.maximum(compute_box_areas(boxes), 1))
            log_scales = np.log(box_sizes / self.span) / np.log(SCALE_STEP)
        finest_scale, coarsest_scale = word_maps.get_finest_scale(self.descriptor), len(word_maps.shapes) - 1
        scale_indices = np.clip(np.rint(log_scales), finest_scale, coarsest_scale).astype(np.int64)
        return scale_indices, self.compute_cell_boxes(word_maps, boxes, scale_indices)

    def compute_cell_boxes(
        self, word_maps: WordMaps, boxes: Float64Array, scale_indices: Int64Array
    ) -> Int64Array:
        """Return the (N, cell_count, 4) cells, finest level first, in the word map of each box's scale."""
        cell_boxes = np.empty((len(boxes), self.cell_count, 4), np.int64)
        samples_per_pixel = word_maps.shapes[scale_indices] / word_maps.image_shape
        _fill_cell_boxes(
            boxes, samples_per_pixel, float(self.margin), np.array(self.levels[::-1]), cell_boxes
        )
        return cell_boxes

    def compute_child_indices(self) -> Int64Array:
        """Return the (cell_count, 4) indices of the finer cells that partition each cell, or −1 if none."""
        cells = [(level, y, x) for level in self.levels[::-1] for y in range(level) for x in range(level)]
        cell_indices = {cell: index for index, cell in enumerate(cells)}
        quadrants = [(0, 0), (0, 1), (1, 0), (1, 1)]
        return np.array(
            [
                [cell_indices.get((2 * level, 2 * y + dy, 2 * x + dx), -1) for dy, dx in quadrants]
                for level, y, x in cells
            ]
        )


class PyramidEncoder:
    """Encodes boxes as spatial pyramid histograms.

    Parameters
    ----------
    pyramids : sequence of Pyramid
        The pyramids whose cells are concatenated.
    words : int
        Number of bins per cell, from 1 to 8,192: the size of the largest codebook.

    Attributes
    ----------
    cell_weights : ndarray of shape (cell_count,), float32
        Each cell's weight in the kernel. They sum to 1.
    """

    def __init__(self, pyramids: Sequence[Pyramid], words: int) -> None:
        if not 1 <= words <= MAX_BINS:
            raise SeldetError(f"words must be from 1 to {MAX_BINS}, got {words}")
        if not pyramids:
            raise SeldetError("pyramids must not be empty")
        self.pyramids, self.words = tuple(pyramids), int(words)
        cell_counts = [pyramid.cell_count for pyramid in self.pyramids]
        weights = np.repeat([float(pyramid.weight) for pyramid in self.pyramids], cell_counts)
        self.cell_weights = (weights / weights.sum()).astype(np.float32)
        self._pyramid_indices = np.repeat(np.arange(len(cell_counts)), cell_counts)
        cell_offsets = np.cumsum([0, *cell_counts[:-1]])[self._pyramid_indices, np.newaxis]
        local_indices = np.vstack([pyramid.compute_child_indices() for pyramid in self.pyramids])
        self._child_indices = np.where(local_indices < 0, -1, local_indices + cell_offsets)

    def transform(self, maps: WordMaps, boxes: ArrayLike) -> Histograms:
        """Compute the histograms of each box.

        Parameters
        ----------
        maps : WordMaps
            An image's word maps, including the descriptor of each pyramid.
        boxes : array-like of shape (N, 4)
            `x0, y0, x1, y1` in that image's pixels.

        Returns
        -------
        Histograms
            Of shape (N, cell_count × words).
        """
        boxes = as_boxes(boxes)
        if not np.isfinite(boxes).all():
            raise SeldetError("boxes must be finite")
        if maps.max_word_index >= self.words:
            raise SeldetError(
                f"maps contain visual word {maps.max_word_index}, out of range for words={self.words}"
            )
        # The offset that scale 0 of each descriptor has, or would have, in the samples of `maps.runs`.
        descriptor_ends = np.cumsum([len(words) for words in maps.words.values()])
        descriptor_offsets = dict(zip(maps.words, descriptor_ends - maps.scale_offsets[-1], strict=True))
        map_layouts = np.empty((len(boxes), len(self.pyramids), 3), np.int64)
        cell_boxes_by_pyramid = []
        for pyramid_index, pyramid in enumerate(self.pyramids):
            scale_indices, cell_boxes = pyramid.locate_cells(maps, boxes)
            map_layouts[:, pyramid_index, 0] = (
                descriptor_offsets[pyramid.descriptor] + maps.scale_offsets[scale_indices]
            )
            map_layouts[:, pyramid_index, 1:] = maps.shapes[scale_indices]
            cell_boxes_by_pyramid.append(cell_boxes)
        cell_boxes = np.concatenate(cell_boxes_by_pyramid, axis=1)
        layout = CellLayout(cell_boxes, map_layouts, self._pyramid_indices, self._child_indices)
        codes, code_offsets = count_words(maps.runs, layout, self.words)
        return Histograms(codes, code_offsets, self.cell_weights, self.words)


@kernel
def _fill_cell_boxes(
    boxes: Float64Array, samples_per_pixel: Float64Array, margin: float, levels: Int64Array, out: Int64Array
) -> None:
    for box_index in range(len(boxes)):
        for axis in range(2):
            start = boxes[box_index, axis] * samples_per_pixel[box_index, 1 - axis]
            end = boxes[box_index, axis + 2] * samples_per_pixel[box_index, 1 - axis]
            origin, extent = start - margin * (end - start) + 0.5, (1 + 2 * margin) * (end - start)
            cell_index = 0
            for level in levels:
                for y in range(level):
                    for x in range(level):
                        axis_index = y if axis else x
                        out[box_index, cell_index, axis] = np.floor(origin + extent * (axis_index / level))
                        out[box_index, cell_index, axis + 2] = np.floor(
                            origin + extent * ((axis_index + 1) / level)
                        )
                        cell_index += 1
