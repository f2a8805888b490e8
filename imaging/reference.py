"""A weak reference from a result to its source image, with a thumbnail as the fallback."""

import os
import weakref
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..runtime.arrays import UInt8Array
from ..runtime.errors import SeldetError
from .io.images import ImageLike, limit_shape, read_image, resize_image
from .io.tone_mapping import ToneCurve

_MAX_THUMBNAIL_SIDE = 256
_THUMBNAIL_QUALITY = 75

# A strong reference to the most recent image, so that `detect(load()).draw()` has full resolution.
_recent_images: deque[UInt8Array] = deque(maxlen=1)


class ImageReference:
    """An image's `shape`, its path or a weak reference to its array, and a thumbnail of about 10 kB.

    `np.asarray(reference)` returns the pixels while their array or file exists unmodified, and otherwise the
    upscaled thumbnail.

    Parameters
    ----------
    source : image-like
        The input from which `pixels` were decoded. Only a path is retained.
    pixels : ndarray of shape (height, width, 3), uint8
    tone_curve : ToneCurve, optional
        The curve with which to decode the file again.
    """

    def __init__(self, source: ImageLike, pixels: UInt8Array, tone_curve: ToneCurve | None = None) -> None:
        self.shape, self._tone_curve = pixels.shape, tone_curve
        self._path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
        self._thumbnail = _encode_thumbnail(pixels)
        self._pixels_ref: weakref.ref[UInt8Array] | None = weakref.ref(pixels)
        _recent_images.append(pixels)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> UInt8Array:
        pixels = self._pixels_ref() if self._pixels_ref else None
        if pixels is None and self._path:
            with suppress(SeldetError):
                pixels = read_image(self._path, tone_curve=self._tone_curve)
        if pixels is not None and pixels.shape == self.shape and _encode_thumbnail(pixels) == self._thumbnail:
            return pixels.copy() if copy else pixels
        thumbnail = cv2.imdecode(np.frombuffer(self._thumbnail, np.uint8), cv2.IMREAD_COLOR)
        return resize_image(np.asarray(thumbnail), self.shape)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pixels_ref": None}


def _encode_thumbnail(pixels: UInt8Array) -> bytes:
    """Encode an internal JPEG, with R and B swapped. Nearest-neighbour sampling makes the cost constant."""
    thumbnail_size = limit_shape(pixels.shape, _MAX_THUMBNAIL_SIDE)[::-1]
    thumbnail = cv2.resize(pixels, thumbnail_size, interpolation=cv2.INTER_NEAREST)
    return cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, _THUMBNAIL_QUALITY])[1].tobytes()
