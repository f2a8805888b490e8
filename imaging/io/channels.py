"""Conversion of greyscale or colour channels, with or without alpha, to RGB."""

import cv2
import numpy as np
from PIL import Image

from ...runtime.arrays import Array, UInt8Array
from .tone_mapping import ToneCurve, convert_to_uint8

_BACKGROUND_LEVELS = (255, 0, 128)  # grey levels for alpha compositing, in order of preference
_MIN_VISIBLE_CONTRAST = 32  # grey levels
_MAX_LOW_CONTRAST_FRACTION = 0.1  # of the contour of the opaque region
_MIN_TRANSPARENT_FRACTION = 0.05  # of the image; a smaller area is a rounded corner or a margin


def convert_to_rgb(pixels: Array, tone_curve: ToneCurve | None = None) -> UInt8Array:
    """Tone-map decoded pixels to 8 bits, and composite any transparency.

    Parameters
    ----------
    pixels : ndarray of shape (height, width, channels), any real dtype
        Grey, grey and alpha, RGB or RGBA.
    tone_curve : ToneCurve, optional
        The default is fitted to the image.

    Returns
    -------
    ndarray of shape (height, width, 3), uint8
        A C-contiguous RGB image.
    """
    rgb = convert_to_uint8(drop_alpha(pixels), tone_curve)
    has_alpha = rgb.shape[2] < pixels.shape[2]
    if rgb.shape[2] == 1:
        rgb = np.repeat(rgb, 3, axis=2)
    return _composite_alpha(rgb, normalize_alpha(pixels[..., -1])) if has_alpha else np.ascontiguousarray(rgb)


def drop_alpha(pixels: Array) -> Array:
    """Return the grey or RGB channels of a `(height, width, channels)` image."""
    return pixels[..., :-1] if pixels.shape[2] in (2, 4) else pixels


def normalize_alpha(alpha: Array) -> UInt8Array:
    """Scale alpha to 0–255. Opaque is the least of 1 (non-integers only), 255 and 65,535 that bounds it."""
    if alpha.dtype == np.uint8:
        return alpha
    alpha = np.nan_to_num(alpha.clip(0, 65535) if alpha.dtype.itemsize > 2 else alpha)
    is_unit_range = alpha.max() <= 1 and alpha.dtype.kind not in "iu"
    opaque_value = 1 if is_unit_range else 255 if alpha.max() <= 255 else 65535
    return np.asarray((alpha.clip(0, None) * np.float32(255 / opaque_value)).round().clip(0, 255), np.uint8)


def _composite_alpha(rgb: UInt8Array, alpha: UInt8Array) -> UInt8Array:
    """Composite on white, or on a darker background if object contours would have low contrast on white."""
    if alpha.min() == 255:
        return np.ascontiguousarray(rgb)
    opaque_mask = (alpha > alpha.max() // 2).view(np.uint8)
    contour_pixels = rgb[opaque_mask > cv2.erode(opaque_mask, np.ones((3, 3), np.uint8))].astype(np.int16)
    low_contrast_counts = [
        np.sum(np.abs(contour_pixels - grey_level).max(axis=1) < _MIN_VISIBLE_CONTRAST)
        for grey_level in _BACKGROUND_LEVELS
    ]
    use_white = (
        low_contrast_counts[0] <= _MAX_LOW_CONTRAST_FRACTION * len(contour_pixels)
        or opaque_mask.mean() > 1 - _MIN_TRANSPARENT_FRACTION
    )
    grey_level = _BACKGROUND_LEVELS[0 if use_white else np.argmin(low_contrast_counts)]
    canvas = Image.new("RGBA", alpha.shape[::-1], (grey_level, grey_level, grey_level, 255))
    canvas.alpha_composite(Image.fromarray(np.dstack([rgb, alpha])))
    return np.array(canvas.convert("RGB"))
