"""Dense 8-bin histogram planes, from which descriptors are extracted.

Each pixel votes into 8 bins. For SIFT, its gradient magnitude is interpolated linearly between the two
nearest of 8 orientations; for colour, one vote is interpolated trilinearly among the corners of the RGB cube.
A cell's histogram sums the votes around its centre under the triangular window
`max(0, 1 − |d| / cell) / cell` along each axis. Neighbouring descriptors share cells, so every cell is pooled
once.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ...runtime.arrays import Float32Array, Int64Array, UInt8Array, UInt32Array
from ...runtime.errors import SeldetError
from ...runtime.jit.aligned import aligned_empty, aligned_zeros
from ...runtime.jit.kernels import inlined, kernel
from ...runtime.jit.simd import SimdVector, load, maximum, minimum, splat, sqrt, store

BIN_COUNT = 8
CELLS_PER_SIDE = 4  # of a descriptor
_CELLS_PER_VECTOR = 8
_LANE_COUNT = _CELLS_PER_VECTOR * BIN_COUNT
_CELL_ROWS_PER_STRIP = 16  # a strip also pools 5 rows of cells that overlap the adjacent strips
_COLOUR_VOTE_WEIGHT = 255.0  # that of a strong gradient, so that colour is never attenuated as low-contrast
_SATURATION_GAIN = 2.0  # the colours of photographs cluster near the RGB cube's grey diagonal

# The weights of R, G and B in each channel.
CHANNEL_WEIGHTS = {
    "red": (1.0, 0.0, 0.0),
    "green": (0.0, 1.0, 0.0),
    "blue": (0.0, 0.0, 1.0),
    "red-green": (1 / math.sqrt(2), -1 / math.sqrt(2), 0.0),
    "yellow-blue": (1 / math.sqrt(6), 1 / math.sqrt(6), -2 / math.sqrt(6)),
    "intensity": (1 / math.sqrt(3),) * 3,
}


@dataclass(frozen=True)
class Sampling:
    """The geometry of dense descriptor sampling.

    Parameters
    ----------
    stride : int
        Distance between adjacent descriptors, in pixels.
    cell : int
        Side of each of a descriptor's 4 × 4 cells, in pixels.
    blur : float
        Standard deviation of the Gaussian smoothing before gradients are computed, in pixels; 0 disables it.
    """

    stride: int = 2
    cell: int = 4
    blur: float = 0.7

    def __post_init__(self) -> None:
        if self.stride < 1 or self.cell < 1:
            raise SeldetError(f"stride and cell must be at least 1, got {self.stride} and {self.cell}")

    def compute_grid_shape(self, image_shape: tuple[int, ...]) -> tuple[int, int]:
        """Return the descriptor grid's (rows, columns): one descriptor per `stride` × `stride` block."""
        return -(-image_shape[0] // self.stride), -(-image_shape[1] // self.stride)

    @property
    def lattice_spacing(self) -> int:
        """The spacing, in pixels, of the lattice that contains every cell's centre."""
        return math.gcd(self.stride, self.cell)


class _VoteLayout(NamedTuple):
    """Offsets into a row of votes: of each pixel, and of each filter tap for the first column of a phase.

    Pixels that are one cell apart are adjacent in memory, so a tap reads a row of cells contiguously.
    """

    pixel_offsets: UInt32Array  # (width,)
    tap_offsets: Int64Array  # (phase_count, tap_count)


class _RowBuffers(NamedTuple):
    """Scratch buffers for one row of pixels."""

    pixel_terms: Float32Array  # the per-pixel values from which votes are computed
    votes: Float32Array
    ring_buffer: Float32Array  # the latest rows of votes, filtered along x; row y is at `y % tap_count`
    ring_offsets: Int64Array  # the offsets of those rows, top first


class HistogramPlanes:
    """The preprocessed channels of an image, whose cell histograms are pooled on demand.

    Parameters
    ----------
    image : ndarray of shape (height, width, 3), uint8
        RGB image.
    names : list of str
        One per plane: a key of `CHANNEL_WEIGHTS` for orientation histograms, or "colour".
    sampling : Sampling
        The descriptor geometry.
    root : bool
        Take the square root of each pooled histogram, for RootSIFT.
    """

    def __init__(self, image: UInt8Array, names: list[str], sampling: Sampling, root: bool) -> None:
        self.names, self.sampling, self.root = names, sampling, root
        self.grid_shape = sampling.compute_grid_shape(image.shape)
        pixels, cell_size = image.astype(np.float32), sampling.cell
        self._channels = [_prepare_channel(pixels, name, sampling.blur) for name in names]
        tap_distances = np.abs(np.arange(1 - cell_size, cell_size))
        self._tap_weights = ((cell_size - tap_distances) / cell_size**2).astype(np.float32)
        self._first_tap = (sampling.stride - (CELLS_PER_SIDE - 1) * cell_size) // 2 - cell_size + 1
        phase_count = cell_size // sampling.lattice_spacing
        lattice_width = self._count_lattice_points(self.grid_shape[1])
        vector_count = math.ceil(lattice_width / (phase_count * _CELLS_PER_VECTOR))
        self._row_shape = phase_count, vector_count * _CELLS_PER_VECTOR, BIN_COUNT

        padding = abs(self._first_tap)  # zero votes on both sides make bounds checks unnecessary
        column_count = self._row_shape[1] + (2 * padding + sampling.stride) // cell_size + CELLS_PER_SIDE
        offsets = np.arange(cell_size * column_count).reshape(cell_size, column_count).T.ravel() * BIN_COUNT
        taps = np.add.outer(np.arange(phase_count) * sampling.lattice_spacing, np.arange(len(tap_distances)))
        self._layout = _VoteLayout(
            pixel_offsets=offsets[padding : padding + image.shape[1]].astype(np.uint32),
            tap_offsets=offsets[padding + self._first_tap + taps],
        )
        self._vote_count = len(offsets) * BIN_COUNT

    def pool_histograms(self, rows: range) -> Float32Array:
        """Pool the cell histograms for a strip of the descriptor grid.

        Parameters
        ----------
        rows : range
            Consecutive rows of the descriptor grid.

        Returns
        -------
        ndarray of shape (plane_count, lattice_height, phase_count, column_count, 8), float32
            Lattice column `x` is at `[x % phase_count, x // phase_count]`, which makes the four cells of a
            descriptor's row contiguous.
        """
        lattice_height, tap_count = self._count_lattice_points(len(rows)), len(self._tap_weights)
        histograms = aligned_empty((len(self.names), lattice_height, *self._row_shape), np.float32)
        buffers = _RowBuffers(
            pixel_terms=np.empty((6, len(self._layout.pixel_offsets)), np.float32),
            votes=aligned_zeros((self._vote_count,), np.float32),
            ring_buffer=aligned_empty((tap_count, *self._row_shape), np.float32),
            ring_offsets=np.empty((1, tap_count), np.int64),
        )
        top, spacing = self._first_tap + rows.start * self.sampling.stride, self.sampling.lattice_spacing
        for plane_name, channel, plane in zip(self.names, self._channels, histograms, strict=True):
            is_colour = plane_name == "colour"
            _pool_votes(
                channel, is_colour, self._tap_weights, self._layout, buffers, top, spacing, self.root, plane
            )
        return histograms

    def split_rows(self) -> list[range]:
        """Split the rows of the descriptor grid into strips whose histograms fit the CPU cache."""
        row_count = self.grid_shape[0]
        strip_height = max(1, _CELL_ROWS_PER_STRIP * self.sampling.cell // self.sampling.stride)
        strip_count = max(1, round(row_count / strip_height))
        return [
            range(row_count * index // strip_count, row_count * (index + 1) // strip_count)
            for index in range(strip_count)
        ]

    def _count_lattice_points(self, descriptor_count: int) -> int:
        extent = (descriptor_count - 1) * self.sampling.stride + (CELLS_PER_SIDE - 1) * self.sampling.cell
        return extent // self.sampling.lattice_spacing + 1


def _prepare_channel(image: Float32Array, plane_name: str, sigma: float) -> Float32Array:
    """Return the input of `_pool_votes` for the plane `plane_name`."""
    if plane_name == "colour":
        return image.reshape(len(image), -1)
    channel = cv2.transform(image, np.array([CHANNEL_WEIGHTS[plane_name]], np.float32))
    if sigma > 0:
        channel = cv2.GaussianBlur(channel, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.copyMakeBorder(channel, 1, 1, 1, 1, cv2.BORDER_REPLICATE), np.float32)


@kernel
def _pool_votes(
    image: Float32Array,
    is_colour: bool,
    tap_weights: Float32Array,
    layout: _VoteLayout,
    buffers: _RowBuffers,
    top: int,
    spacing: int,
    root: bool,
    histograms: Float32Array,
) -> None:
    """Filter the votes separably into `histograms`, whose first row sums the pixel rows from `top` down.

    `image` has rows of RGB triples if `is_colour`, else one channel with a 1-pixel border.
    """
    height = image.shape[0] if is_colour else image.shape[0] - 2
    phase_count, phase_length = histograms.shape[1], histograms.shape[2] * BIN_COUNT
    pixel_terms, votes, ring_buffer, ring_offsets = buffers
    zeros = splat(np.float32(0), _LANE_COUNT)
    for y in range(top, top + (len(histograms) - 1) * spacing + len(tap_weights)):
        is_inside = 0 <= y < height
        if is_inside and is_colour:
            _compute_colour_votes(image, y, pixel_terms, layout.pixel_offsets, votes)
        elif is_inside:
            _compute_orientation_votes(image, y, pixel_terms, layout.pixel_offsets, votes)
        row_offset = y % len(tap_weights) * phase_count * phase_length
        for phase in range(phase_count):
            for offset in range(0, phase_length, _LANE_COUNT):
                pooled_votes = (
                    _apply_filter(votes, layout.tap_offsets, phase, offset, tap_weights)
                    if is_inside
                    else zeros
                )
                store(ring_buffer, row_offset + phase * phase_length + offset, pooled_votes)
        row, remainder = divmod(y + 1 - len(tap_weights) - top, spacing)
        if row >= 0 and not remainder:
            for tap in range(len(tap_weights)):
                ring_offsets[0, tap] = (y + 1 + tap) % len(tap_weights) * phase_count * phase_length
            for offset in range(0, phase_count * phase_length, _LANE_COUNT):
                pooled_votes = _apply_filter(ring_buffer, ring_offsets, 0, offset, tap_weights)
                store(
                    histograms,
                    row * phase_count * phase_length + offset,
                    sqrt(pooled_votes) if root else pooled_votes,
                )


@inlined
def _apply_filter(
    votes: Float32Array, tap_offsets: Int64Array, phase: int, offset: int, tap_weights: Float32Array
) -> SimdVector:
    weighted_sums = splat(np.float32(0), _LANE_COUNT)
    for tap in range(len(tap_weights)):
        weighted_sums = (
            weighted_sums + load(votes, tap_offsets[phase, tap] + offset, _LANE_COUNT) * tap_weights[tap]
        )
    return weighted_sums


_BIN_CENTRES = np.arange(BIN_COUNT, dtype=np.float32)


@inlined
def _compute_orientation_votes(
    image: Float32Array,
    y: int,
    polar_gradients: Float32Array,
    pixel_offsets: UInt32Array,
    votes: Float32Array,
) -> None:
    previous_row, row, next_row = np.uint64(y), np.uint64(y + 1), np.uint64(y + 2)
    for x in range(polar_gradients.shape[1]):
        dx = np.float32(0.5) * (image[row, x + 2] - image[row, x])
        dy = np.float32(0.5) * (image[next_row, x + 1] - image[previous_row, x + 1])
        polar_gradients[0, x] = np.sqrt(dx * dx + dy * dy)
        polar_gradients[1, x] = _approximate_orientation(dx, dy)
    for x in range(polar_gradients.shape[1]):
        differences = load(_BIN_CENTRES, 0, BIN_COUNT) - polar_gradients[1, x]
        distances = maximum(differences, differences * -1)
        weights = maximum(maximum(distances * -1 + 1, distances - (BIN_COUNT - 1)), 0)  # bins wrap around
        store(votes, pixel_offsets[x], minimum(weights, 1) * polar_gradients[0, x])


@inlined
def _approximate_orientation(dx: np.float32, dy: np.float32) -> np.float32:
    """Return `atan2(dy, dx)` in units of bins, 0 to 8, to within 0.002, in a form that vectorizes."""
    one = np.float32(1)
    slope = min(abs(dx), abs(dy)) / max(abs(dx), abs(dy), np.float32(1e-20))
    angle = slope + slope * (one - slope) * (np.float32(0.3116) + np.float32(0.0844) * slope)
    angle = np.float32(2) - angle if abs(dy) > abs(dx) else angle
    angle = np.float32(4) - angle if dx < 0 else angle
    return np.float32(8) - angle if dy < 0 else angle


# Along one colour axis, a corner's weight is `value` if its coordinate is 1, else `1 − value`.
_RGB_CUBE_CORNERS = np.array(
    [[corner >> axis & 1 for corner in range(BIN_COUNT)] for axis in range(3)], np.float32
)


@inlined
def _compute_colour_votes(
    image: Float32Array, y: int, coefficients: Float32Array, pixel_offsets: UInt32Array, votes: Float32Array
) -> None:
    for axis in range(3):
        for x in range(len(pixel_offsets)):
            grey = (image[y, 3 * x] + image[y, 3 * x + 1] + image[y, 3 * x + 2]) / 3
            value = min(max((grey + _SATURATION_GAIN * (image[y, 3 * x + axis] - grey)) / 255, 0.0), 1.0)
            coefficients[axis, x], coefficients[3 + axis, x] = 2 * value - 1, 1 - value
    for x in range(len(pixel_offsets)):
        weights = splat(np.float32(_COLOUR_VOTE_WEIGHT), BIN_COUNT)
        for axis in range(3):
            corner_coordinates = load(_RGB_CUBE_CORNERS, axis * BIN_COUNT, BIN_COUNT)
            weights = weights * (corner_coordinates * coefficients[axis, x] + coefficients[3 + axis, x])
        store(votes, pixel_offsets[x], weights)
