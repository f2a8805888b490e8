"""Colour and texture histograms of regions.

Pixels are quantized to bin indices once per colour space, so each segmentation only has to count them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..runtime.arrays import Array, Float32Array, UInt8Array, UInt32Array
from ..runtime.jit.kernels import inlined, kernel

_COLOUR_BIN_COUNT = 25
_BINS_PER_SIGN = 10
_DERIVATIVE_RANGE = 0.43 * 255
_ORIENTATION_COUNT = 8
_ONES = np.ones(_BINS_PER_SIGN, np.float32)  # a matrix product sums short rows faster than `sum` does


@dataclass(frozen=True, eq=False)
class QuantizedPixels:
    """The histogram bins that each pixel of an image contributes to.

    Attributes
    ----------
    bin_indices : (features, pixels) uint8 array
    bin_count : int
        Length of a histogram.
    weights : (features, pixels) float32 array or None
        Weight of each contribution; None means 1.
    """

    bin_indices: UInt8Array
    bin_count: int
    weights: Float32Array | None = None

    def compute_histograms(self, labels: UInt32Array, region_count: int) -> Float32Array:
        """Compute the L1-normalized histogram of each region.

        Parameters
        ----------
        labels : (height, width) uint32 array
            Region index of each pixel.
        region_count : int

        Returns
        -------
        (region_count, bin_count) float32 array
        """
        histograms = self._count_bins(labels, region_count)
        histograms /= np.maximum(histograms.sum(axis=1, keepdims=True), 1e-6)
        return histograms

    def _count_bins(self, labels: UInt32Array, region_count: int) -> Float32Array:
        bin_counts = np.zeros(
            (region_count, self.bin_count), np.uint32 if self.weights is None else np.float64
        )
        _accumulate_histograms(labels.ravel(), self.bin_indices, self.weights, bin_counts)
        return bin_counts.astype(np.float32)


class _QuantizedDerivatives(QuantizedPixels):
    """A signed derivative counts twice: as its magnitude under its sign, and as zero under the other sign."""

    def _count_bins(self, labels: UInt32Array, region_count: int) -> Float32Array:
        bin_counts = super()._count_bins(labels, region_count)
        counts_by_sign = bin_counts.reshape(-1, 2, _BINS_PER_SIGN)
        negative_counts, positive_counts = (bin_counts.reshape(-1, _BINS_PER_SIGN) @ _ONES).reshape(-1, 2).T
        counts_by_sign[:, 0, -1] += positive_counts
        counts_by_sign[:, 1, 0] += negative_counts
        return bin_counts


def quantize_colours(planes: UInt8Array) -> QuantizedPixels:
    """Quantize each of the `(channels, height, width)` planes to 25 bins."""
    bin_indices = np.empty((len(planes), planes[0].size), np.uint8)
    for channel, plane in enumerate(planes):
        first_bin = channel * _COLOUR_BIN_COUNT
        bin_indices[channel] = (plane.ravel() * np.uint16(_COLOUR_BIN_COUNT) >> 8) + first_bin
    return QuantizedPixels(bin_indices, len(planes) * _COLOUR_BIN_COUNT)


def quantize_derivatives(smoothed_planes: Float32Array) -> QuantizedPixels:
    """Quantize the IJCV texture: per channel, Gaussian derivatives in four directions, 10 bins per sign."""
    channel_count, pixel_count = len(smoothed_planes), smoothed_planes[0].size
    bin_indices = np.empty((channel_count, 4, pixel_count), np.uint8)
    bins_per_channel = 4 * 2 * _BINS_PER_SIGN
    for channel, plane in enumerate(smoothed_planes):
        _bin_derivatives(*compute_gradient(plane), channel * bins_per_channel, *bin_indices[channel])
    return _QuantizedDerivatives(bin_indices.reshape(-1, pixel_count), channel_count * bins_per_channel)


def quantize_orientations(smoothed_planes: Float32Array) -> QuantizedPixels:
    """Quantize the ICCV texture: per channel, 8 gradient orientations weighted by magnitude, as in SIFT."""
    bin_indices = np.empty((len(smoothed_planes), smoothed_planes[0].size), np.uint8)
    magnitudes = np.empty(bin_indices.shape, np.float32)
    for channel, plane in enumerate(smoothed_planes):
        first_bin = channel * _ORIENTATION_COUNT
        _bin_orientations(*compute_gradient(plane), first_bin, bin_indices[channel], magnitudes[channel])
    return QuantizedPixels(bin_indices, len(smoothed_planes) * _ORIENTATION_COUNT, magnitudes)


TEXTURE_QUANTIZERS: dict[str, Callable[[Float32Array], QuantizedPixels]] = {
    "derivatives": quantize_derivatives,
    "orientations": quantize_orientations,
}


def compute_gradient(plane: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Compute flattened central differences along x and y. They are 0 across the image boundary."""
    dx, dy, pixels, width = np.empty_like(plane), np.empty_like(plane), plane.ravel(), plane.shape[1]
    for stride, differences in (1, dx.ravel()), (width, dy.ravel()):
        np.subtract(pixels[2 * stride :], pixels[: -2 * stride], out=differences[stride:-stride])
    dx[:, 0] = dx[:, -1] = dy[0] = dy[-1] = 0
    dx *= 0.5
    dy *= 0.5
    return dx.ravel(), dy.ravel()


@inlined
def _compute_derivative_bin(derivative: np.float32, first_bin: int) -> np.int32:
    offset = derivative * np.float32(_BINS_PER_SIGN / _DERIVATIVE_RANGE) + np.float32(_BINS_PER_SIGN)
    return np.int32(first_bin + np.int32(min(max(offset, np.float32(0)), np.float32(2 * _BINS_PER_SIGN - 1))))


@kernel
def _bin_derivatives(
    dx: Float32Array,
    dy: Float32Array,
    first_bin: int,
    horizontal_bins: UInt8Array,
    vertical_bins: UInt8Array,
    diagonal_bins: UInt8Array,
    antidiagonal_bins: UInt8Array,
) -> None:
    scale = np.float32(0.5**0.5)
    for i in range(len(dx)):
        x, y = dx[i], dy[i]
        horizontal_bins[i] = _compute_derivative_bin(x, first_bin)
        vertical_bins[i] = _compute_derivative_bin(y, first_bin + 2 * _BINS_PER_SIGN)
        diagonal_bins[i] = _compute_derivative_bin((x + y) * scale, first_bin + 4 * _BINS_PER_SIGN)
        antidiagonal_bins[i] = _compute_derivative_bin((x - y) * scale, first_bin + 6 * _BINS_PER_SIGN)


@kernel
def _bin_orientations(
    dx: Float32Array, dy: Float32Array, first_bin: int, bin_indices: UInt8Array, magnitudes: Float32Array
) -> None:
    for i in range(len(dx)):
        x, y = dx[i], dy[i]
        # Three comparisons identify the octant. Histogram intersection does not depend on the bin order.
        bin_indices[i] = first_bin + 4 * (x < 0) + 2 * (y < 0) + (abs(x) < abs(y))
        magnitudes[i] = np.sqrt(x * x + y * y)


@kernel
def _accumulate_histograms(
    labels: UInt32Array, bin_indices: UInt8Array, weights: Float32Array | None, counts: Array
) -> None:
    for pixel_index in range(len(labels)):
        region_index = labels[pixel_index]
        for row in range(len(bin_indices)):
            if weights is None:
                counts[region_index, bin_indices[row, pixel_index]] += 1
            else:
                counts[region_index, bin_indices[row, pixel_index]] += weights[row, pixel_index]
