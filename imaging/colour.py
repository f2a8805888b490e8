"""Colour space conversions, in order of increasing invariance to shadow, shading and highlights."""

from collections.abc import Callable

import cv2
import numpy as np

from ..runtime.arrays import Array, FloatArray, UInt8Array
from ..runtime.errors import SeldetError

# The rows compute (R − G)/√2, (R + G − 2B)/√6 and (R + G + B)/√3.
RGB_TO_OPPONENT = np.array([[1, -1, 0], [1, 1, -2], [1, 1, 1]]) / np.sqrt([[2], [6], [3]])


def _split_channels(image: Array) -> Array:
    return np.stack(cv2.split(image))


def _stretch_contrast(planes: FloatArray) -> UInt8Array:
    """Min-max normalize each plane to 0–255. The chroma of a photograph covers little of its range."""
    return np.stack([cv2.normalize(plane, plane, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U) for plane in planes])


def _compute_chromaticity(image: UInt8Array) -> FloatArray:
    """Divide R, G and B by their sum. Black maps to grey."""
    planes = _split_channels(image) + np.float32(1e-3)
    return np.asarray(planes / planes.sum(axis=0))


def _convert_to_opponent(image: UInt8Array) -> UInt8Array:
    return _stretch_contrast(_split_channels(cv2.transform(image.astype(np.float32), RGB_TO_OPPONENT)))


def _convert_to_hsv(image: UInt8Array) -> UInt8Array:
    return _split_channels(cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL))


def _convert_to_intensity(image: UInt8Array) -> UInt8Array:
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)[np.newaxis]


def _convert_to_rgi(image: UInt8Array) -> UInt8Array:
    return np.concatenate([_stretch_contrast(_compute_chromaticity(image)[:2]), _convert_to_intensity(image)])


COLOUR_SPACES: dict[str, Callable[[UInt8Array], UInt8Array]] = {
    "rgb": _split_channels,
    "intensity": _convert_to_intensity,
    "lab": lambda image: _split_channels(cv2.cvtColor(image, cv2.COLOR_RGB2Lab)),
    "opponent": _convert_to_opponent,
    "rgi": _convert_to_rgi,
    "hsv": _convert_to_hsv,
    "normalised_rgb": lambda image: _stretch_contrast(_compute_chromaticity(image)),
    "hue": lambda image: _convert_to_hsv(image)[:1],
}


def check_colour_space(name: str) -> None:
    """Raise `SeldetError` if `name` is not in `COLOUR_SPACES`."""
    if name not in COLOUR_SPACES:
        raise SeldetError(f"unknown colour space {name!r}: choose from {', '.join(COLOUR_SPACES)}")


def convert_colour(image: UInt8Array, colour_space: str) -> UInt8Array:
    """Convert an RGB image to the planes of a colour space.

    Parameters
    ----------
    image : ndarray of shape (height, width, 3), uint8
    colour_space : str
        A key of `COLOUR_SPACES`.

    Returns
    -------
    ndarray of shape (channels, height, width), uint8
        One or three planes, each scaled to 0–255.

    Examples
    --------
    >>> convert_colour(np.array([[[0, 255, 0]]], np.uint8), "hsv").ravel().tolist()
    [85, 255, 255]
    """
    check_colour_space(colour_space)
    return COLOUR_SPACES[colour_space](image)
