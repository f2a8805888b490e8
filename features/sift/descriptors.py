"""Dense SIFT and its colour variants.

SIFT is 4 × 4 cells × 8 orientations, L2-normalized, clipped at 0.2 and normalized again (Lowe, 2004). The
colour variants concatenate the SIFT of three channels, each normalized separately (van de Sande et al.,
2010). RootSIFT takes the square root of the L1-normalized result, so that Euclidean distance compares
histograms well.

Normalization would amplify the noise of a uniform patch, so a descriptor whose norm is below
`CONTRAST_THRESHOLD` is attenuated linearly to zero.
"""

import math
from collections.abc import Iterable

import numpy as np

from ...imaging.io.images import ImageLike, as_image
from ...runtime.arrays import Array, Float32Array, Int64Array
from ...runtime.errors import SeldetError
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import SimdVector, convert, load, minimum, multiply_add, reduce_sum, sqrt, store
from .planes import BIN_COUNT, CELLS_PER_SIDE, HistogramPlanes, Sampling

# The histogram planes that each descriptor concatenates.
DESCRIPTORS = {
    "sift": ("intensity",),
    "opponent": ("red-green", "yellow-blue", "intensity"),
    "rgb": ("red", "green", "blue"),
    "colour": ("colour",),
}
PLANE_DIM = CELLS_PER_SIDE * CELLS_PER_SIDE * BIN_COUNT
CONTRAST_THRESHOLD = 2.0  # the L2 norm of 16 cells whose gradients are half a grey level per pixel
_CLIP_THRESHOLD = 0.2
_CELL_ROW_DIM = CELLS_PER_SIDE * BIN_COUNT
_BATCH_SIZE = 16
_SQUARED_NORMS, _CLIP_LIMITS, _SCALES = range(3)  # rows of `scratch`, which has a column per descriptor


def get_plane_names(descriptors: Iterable[str]) -> list[str]:
    """Return the distinct planes of `descriptors`, which are keys of `DESCRIPTORS`, in order of first use."""
    descriptors = list(descriptors)
    if unknown_names := [name for name in descriptors if name not in DESCRIPTORS]:
        raise SeldetError(f"unknown descriptor {unknown_names[0]!r}; choose from {', '.join(DESCRIPTORS)}")
    return list(dict.fromkeys(plane_name for name in descriptors for plane_name in DESCRIPTORS[name]))


def dense_descriptors(
    image: ImageLike,
    descriptor: str = "sift",
    *,
    stride: int = Sampling.stride,
    cell: int = Sampling.cell,
    blur: float = Sampling.blur,
    root: bool = False,
) -> Float32Array:
    """Compute a descriptor for each `stride` × `stride` block of an image.

    Parameters
    ----------
    image : ImageLike
        An RGB array, path, encoded bytes or PIL image.
    descriptor : {"sift", "opponent", "rgb", "colour"}
        A key of `DESCRIPTORS`.
    stride : int
        Distance between adjacent descriptors, in pixels.
    cell : int
        Side of each of a descriptor's 4 × 4 cells, in pixels.
    blur : float
        Standard deviation of the Gaussian smoothing before gradients are computed, in pixels.
    root : bool
        Return RootSIFT.

    Returns
    -------
    ndarray of shape (ceil(height / stride), ceil(width / stride), 128 or 384), float32
        Each plane's 128 values are ordered by cell row, cell column and orientation. Orientation 0 is a
        gradient along +x, and 2 is one along +y. Cells outside the image are zero.

    Examples
    --------
    >>> ramp = np.broadcast_to(np.arange(0, 256, 4, dtype=np.uint8)[None, :, None], (48, 64, 3))
    >>> descriptors = dense_descriptors(ramp, stride=8)
    >>> descriptors.shape, descriptors[3, 4, :3].round(2).tolist()
    ((6, 8, 128), [0.25, 0.0, 0.0])
    """
    sampling = Sampling(stride, cell, blur)
    planes = HistogramPlanes(as_image(image), get_plane_names([descriptor]), sampling, root)
    return compute_descriptors(planes, np.arange(math.prod(planes.grid_shape))).reshape(
        *planes.grid_shape, -1
    )


def compute_descriptors(planes: HistogramPlanes, indices: Int64Array) -> Float32Array:
    """Compute the descriptors at selected grid positions.

    Parameters
    ----------
    planes : HistogramPlanes
        The image.
    indices : ndarray of shape (N,), int64
        Ascending row-major indices into the descriptor grid.

    Returns
    -------
    ndarray of shape (N, plane_count × 128), float32
    """
    descriptors = np.empty((len(indices), len(planes.names) * PLANE_DIM), np.float32)
    for strip in planes.split_rows():
        start, stop = strip.start * planes.grid_shape[1], strip.stop * planes.grid_shape[1]
        selection = slice(*indices.searchsorted([start, stop]))
        histograms = planes.pool_histograms(strip)
        extract_descriptors(planes, histograms, indices[selection] - start, descriptors[selection])
    return descriptors


def extract_descriptors(
    planes: HistogramPlanes, histograms: Float32Array, indices: Int64Array, out: Array, scale: float = 1
) -> None:
    """Gather and normalize descriptors from the pooled histograms of one strip.

    Parameters
    ----------
    planes : HistogramPlanes
        The image.
    histograms : ndarray, float32
        The result of `planes.pool_histograms` for the strip.
    indices : ndarray of shape (N,), int64
        Row-major indices into the strip's descriptor grid.
    out : ndarray of shape (N, plane_count × 128)
        Receives the descriptors. They are rounded if its dtype is an integer type.
    scale : float
        Multiplies each normalized value.
    """
    _extract_descriptors(
        histograms,
        indices,
        planes.grid_shape[1],
        planes.sampling.stride // planes.sampling.lattice_spacing,
        planes.root,
        float(scale),
        0.0 if out.dtype.kind == "f" else 0.5,
        np.empty(_BATCH_SIZE, np.int64),
        np.ones((3, _BATCH_SIZE), np.float32),
        out,
    )


@kernel
def _extract_descriptors(
    histograms: Float32Array,
    indices: Int64Array,
    grid_width: int,
    lattice_stride: int,
    root: bool,
    scale: float,
    rounding_bias: float,
    offsets: Int64Array,
    scratch: Float32Array,
    out: Array,
) -> None:
    """Run each step on a batch of descriptors, which hides the latency of reductions and square roots."""
    plane_count, lattice_height, phase_count, column_count, _ = histograms.shape
    row_stride = phase_count * phase_count * column_count * BIN_COUNT
    for batch_start in range(0, len(indices), _BATCH_SIZE):
        batch_size = min(_BATCH_SIZE, len(indices) - batch_start)
        for i in range(batch_size):
            y, x = divmod(np.uint32(indices[batch_start + i]), np.uint32(grid_width))
            column, phase = divmod(np.uint32(x * lattice_stride), np.uint32(phase_count))
            offsets[i] = ((y * lattice_stride * phase_count + phase) * column_count + column) * BIN_COUNT
        for plane_index in range(plane_count):
            plane_offset = plane_index * lattice_height * phase_count * column_count * BIN_COUNT
            for i in range(batch_size):
                row0, row1, row2, row3 = _load_cell_rows(histograms, plane_offset + offsets[i], row_stride)
                if root:  # the plane already holds square roots, which saves 128 of them per descriptor
                    row0, row1, row2, row3 = row0 * row0, row1 * row1, row2 * row2, row3 * row3
                scratch[_SQUARED_NORMS, i] = _sum_squares((row0, row1, row2, row3))
            norms = sqrt(load(scratch, _SQUARED_NORMS * _BATCH_SIZE, _BATCH_SIZE))
            clip_limits = norms * _CLIP_THRESHOLD
            store(scratch, _CLIP_LIMITS * _BATCH_SIZE, sqrt(clip_limits) if root else clip_limits)
            for i in range(batch_size):
                cell_rows = _load_cell_rows(histograms, plane_offset + offsets[i], row_stride)
                scratch[_SQUARED_NORMS, i] = _sum_squares(
                    _clip_cell_rows(cell_rows, scratch[_CLIP_LIMITS, i])
                )
            clipped_norms = sqrt(load(scratch, _SQUARED_NORMS * _BATCH_SIZE, _BATCH_SIZE)) + 1e-12
            store(
                scratch, _SCALES * _BATCH_SIZE, minimum(norms * (1 / CONTRAST_THRESHOLD), 1) / clipped_norms
            )
            for i in range(batch_size):
                output_offset = ((batch_start + i) * plane_count + plane_index) * PLANE_DIM
                cell_rows = _load_cell_rows(histograms, plane_offset + offsets[i], row_stride)
                for cell_row in _clip_cell_rows(cell_rows, scratch[_CLIP_LIMITS, i]):
                    scaled_row = cell_row * scratch[_SCALES, i] * scale + rounding_bias
                    store(out, output_offset, convert(scaled_row, out.dtype))
                    output_offset += _CELL_ROW_DIM


@inlined
def _load_cell_rows(histograms: Float32Array, offset: int, row_stride: int) -> tuple[SimdVector, ...]:
    """Load a descriptor's four rows of cells, from `histograms.flat[offset]` on, `row_stride` apart."""
    return (
        load(histograms, offset, _CELL_ROW_DIM),
        load(histograms, offset + row_stride, _CELL_ROW_DIM),
        load(histograms, offset + 2 * row_stride, _CELL_ROW_DIM),
        load(histograms, offset + 3 * row_stride, _CELL_ROW_DIM),
    )


@inlined
def _clip_cell_rows(cell_rows: tuple[SimdVector, ...], limit: np.float32) -> tuple[SimdVector, ...]:
    row0, row1, row2, row3 = cell_rows
    return minimum(row0, limit), minimum(row1, limit), minimum(row2, limit), minimum(row3, limit)


@inlined
def _sum_squares(cell_rows: tuple[SimdVector, ...]) -> np.float32:
    row0, row1, row2, row3 = cell_rows
    return np.float32(reduce_sum(multiply_add(row0, row0, row1 * row1) + row2 * row2 + row3 * row3))
