"""Tone mapping from 16-bit, signed, 32-bit and floating-point values to 8 bits.

Such files rarely declare their useful range: a thermal image may span 7,700 to 7,900 of 65,535. Unless a
model supplies a `ToneCurve`, one is fitted to each image and shared by its channels. It is linear over the
image's dynamic range, with these exceptions:

- hot and dead pixels, NaN and a no-data value are excluded from the range;
- a small region of outliers, such as the sun, gets at most half of the grey levels;
- a range close to the noise level gets few grey levels, so that noise is not amplified;
- values that fill a standard range, such as 0 to 1, are only scaled, which preserves their colours.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ...runtime.arrays import Array, Float32Array, Float64Array, UInt8Array

_MAX_LEVEL = 255
_MAX_SAMPLE_SIZE = 2_000_000  # values; a larger image is subsampled for its statistics
_ROWS_PER_CHUNK = 64  # bounds the size of the float64 intermediate
_MAX_VALID_MAGNITUDE = 1e30  # above any measurement, and below some no-data values
_RANGE_TOLERANCE = 0.01  # the fraction by which resampling may overshoot a standard range
_SATURATION_VALUES = (2**10 - 1, 2**12 - 1, 2**14 - 1)  # of 10-, 12- and 14-bit sensors
_MIN_NO_DATA_GAP = 2  # in multiples of the range of all other values
_FULL_CONTRAST_SNR = 12  # the range, in noise standard deviations, that gets all levels; noise spans about 4
_LEVELS_PER_NOISE_STD = 2  # for an image that is constant after denoising


@dataclass(frozen=True)
class ToneCurve:
    """A piecewise linear map from pixel values to grey levels.

    Attributes
    ----------
    values : tuple of float
        The input value of each knot, in ascending order.
    levels : tuple of float
        The grey level of each knot, from 0 to 255.
    is_relative : bool
        Whether `values` are offsets from each image's median.
    """

    values: tuple[float, ...]
    levels: tuple[float, ...]
    is_relative: bool = False


class ValueStatistics(NamedTuple):
    """An image's median and noise standard deviation, followed by order statistics of its denoised values."""

    median: float
    noise_std: float
    interquartile_range: float
    minimum: float
    percentile_1: float
    percentile_99: float
    maximum: float


def convert_to_uint8(pixels: Array, curve: ToneCurve | None = None) -> UInt8Array:
    """Tone-map an image to 8 bits.

    Parameters
    ----------
    pixels : ndarray of shape (height, width, channels), any real dtype
        A uint8 array is returned unchanged.
    curve : ToneCurve, optional
        The default is fitted to `pixels`.

    Returns
    -------
    ndarray of shape (height, width, channels), uint8
        NaN maps to 0.

    Examples
    --------
    >>> convert_to_uint8(np.repeat(np.uint16([7700, 7740, 7900]), 3).reshape(1, 9, 1)).ravel()[::3].tolist()
    [0, 51, 255]
    """
    statistics = compute_value_statistics(pixels)
    if statistics is None:
        return pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)
    curve = curve or _fit_curve(statistics, is_integer=pixels.dtype.kind in "iu")
    knots = np.add(curve.values, statistics.median if curve.is_relative else 0)

    def apply_curve(pixel_values: Array) -> UInt8Array:
        return np.asarray(np.nan_to_num(np.interp(pixel_values, knots, curve.levels)).round(), np.uint8)

    if pixels.dtype.name == "uint16":
        return apply_curve(np.arange(2**16))[pixels]
    return np.vstack(
        [apply_curve(pixels[row : row + _ROWS_PER_CHUNK]) for row in range(0, len(pixels), _ROWS_PER_CHUNK)]
    )


def compute_value_statistics(pixels: Array) -> ValueStatistics | None:
    """Return the statistics of `(height, width, channels)` values, or None for 8 significant bits."""
    if pixels.dtype == np.uint8:
        return None
    stride = math.ceil(math.sqrt(pixels.size / _MAX_SAMPLE_SIZE))
    sample = pixels[::stride, ::stride].astype(np.float64)
    if pixels.dtype.name == "uint16" and not (sample % 257).any():  # 8-bit values scaled to 16 bits
        return None
    valid_mask = _compute_valid_mask(sample)
    if not valid_mask.any():
        return ValueStatistics(0, 0, 0, minimum=0, percentile_1=0, percentile_99=1, maximum=1)
    # OpenCV's median filter takes float32, which resolves small differences only near zero.
    median = float(np.median(sample[valid_mask]))
    centred_sample = (np.where(valid_mask, sample, median) - median).astype(np.float32)
    denoised_values = cv2.medianBlur(centred_sample, 3).reshape(centred_sample.shape)[valid_mask]
    noise_std = max(
        _estimate_noise_std(centred_sample[valid_mask] - denoised_values),
        0.5 if pixels.dtype.kind in "iu" else 0,
    )
    lower_quartile, upper_quartile, *percentiles = (
        median + np.percentile(denoised_values, [25, 75, 0, 1, 99, 100]).astype(float)
    ).tolist()
    return ValueStatistics(median, noise_std, upper_quartile - lower_quartile, *percentiles)


def _fit_curve(statistics: ValueStatistics, is_integer: bool) -> ToneCurve:
    _, noise_std, _, minimum, percentile_1, percentile_99, maximum = statistics
    if maximum == minimum:
        half_range = _MAX_LEVEL / 2 * noise_std / _LEVELS_PER_NOISE_STD or abs(minimum) * 1e-6 or 1e-30
        return ToneCurve((minimum - half_range, minimum + half_range), (0, _MAX_LEVEL))
    for full_scale in (_MAX_LEVEL, 2**16 - 1) if is_integer else (1, _MAX_LEVEL, 2**16 - 1):
        is_in_range = (
            minimum >= -_RANGE_TOLERANCE * full_scale and maximum <= (1 + _RANGE_TOLERANCE) * full_scale
        )
        if is_in_range and percentile_99 - percentile_1 >= full_scale / 2:
            return ToneCurve((0, full_scale), (0, _MAX_LEVEL))

    # Five segments: padding, lower tail, inliers, upper tail and padding.
    value_range = maximum - minimum
    level_count = _compute_level_count(value_range, noise_std)
    margin = (percentile_99 - percentile_1) / 2
    inlier_min, inlier_max = max(minimum, percentile_1 - margin), min(maximum, percentile_99 + margin)
    inlier_range = inlier_max - inlier_min
    inlier_level_count = max(
        level_count * inlier_range / value_range,
        _compute_level_count(inlier_range, noise_std) / 2 if inlier_range else 0,
    )
    tail_range = value_range - inlier_range
    tail_slope = (level_count - inlier_level_count) / tail_range if inlier_range < value_range else 0
    padding_level_count = (_MAX_LEVEL - level_count) / 2
    padding_range = padding_level_count * value_range / level_count
    level_increments = [
        0,
        padding_level_count,
        tail_slope * (inlier_min - minimum),
        inlier_level_count,
        tail_slope * (maximum - inlier_max),
        padding_level_count,
    ]
    knots = (minimum - padding_range, minimum, inlier_min, inlier_max, maximum, maximum + padding_range)
    return ToneCurve(knots, tuple(np.cumsum(level_increments).tolist()))


def _compute_valid_mask(sample: Float64Array) -> Array:
    """Mask out NaN, infinity, and a minimum or maximum that is far from almost all other values."""
    valid_mask = np.abs(sample) < _MAX_VALID_MAGNITUDE
    if not valid_mask.any():
        return valid_mask
    minimum, maximum = sample[valid_mask].min(), sample[valid_mask].max()
    interior_values = sample[(sample > minimum) & (sample < maximum)]
    if interior_values.size:
        lower_bound, upper_bound = np.percentile(interior_values, [0.5, 99.5])
        for extremum, gap in (minimum, lower_bound - minimum), (maximum, maximum - upper_bound):
            if (
                gap > _MIN_NO_DATA_GAP * (upper_bound - lower_bound) > 0
                and extremum not in _SATURATION_VALUES
            ):
                valid_mask &= sample != extremum
    return valid_mask


def _estimate_noise_std(residuals: Float32Array) -> float:
    """Estimate the noise from the residuals of a 3 × 3 median filter, robustly to edges and outliers."""
    magnitudes = np.abs(residuals)
    winsorized_mean = float(np.minimum(magnitudes, np.percentile(magnitudes, 90)).mean())
    return 1.45 * winsorized_mean  # the factor for Gaussian noise


def _compute_level_count(value_range: float, noise_std: float) -> float:
    """Return the number of grey levels for `value_range`, which is lower at a low signal-to-noise ratio."""
    full_contrast_range = _FULL_CONTRAST_SNR * noise_std
    fraction = value_range / full_contrast_range if value_range < full_contrast_range else 1
    return max(1.0, _MAX_LEVEL * fraction**3)
