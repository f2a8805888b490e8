"""Image reading and resizing. A decoded image is an RGB `uint8` array of shape `(height, width, 3)`."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from PIL import Image

from ...runtime.arrays import Array, UInt8Array
from ...runtime.errors import SeldetError
from ...runtime.files import PathLike
from .channels import convert_to_rgb, drop_alpha
from .decoding import LazyImage, Page, apply_orientation, find_pages, open_image, open_pages, wrap_pil_image
from .tone_mapping import ToneCurve, ValueStatistics, compute_value_statistics

type EncodedImage = PathLike | bytes | bytearray | memoryview | IO[bytes]
type ImageLike = EncodedImage | Image.Image | Array

DECODING_VERSION = 3  # part of every cache key derived from a file; increment it if decoded pixels change
MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
_RAW_SUFFIXES = (".arw", ".cr2", ".dng", ".nef", ".pef")  # TIFF containers whose first image is a thumbnail


def read_image(
    source: EncodedImage | Image.Image,
    upright: bool = True,
    min_side: int | None = None,
    page: Page | None = None,
    tone_curve: ToneCurve | None = None,
) -> UInt8Array:
    """Decode an image. `tone_mapping` describes high bit depths, and `channels` describes transparency.

    Parameters
    ----------
    source : path-like, bytes, binary file or PIL image
        Of a PIL image, the current frame is read.
    upright : bool
        Whether to apply the EXIF orientation.
    min_side : int, optional
        Decode a JPEG faster, at any reduced resolution that leaves both sides at least this long.
    page : Page, optional
        One of `list_pages(source)`. It is required for a multi-page file.
    tone_curve : ToneCurve, optional
        The mapping to 8 bits. The default is fitted to the image.

    Returns
    -------
    ndarray of shape (height, width, 3), uint8
        An RGB image.

    Raises
    ------
    SeldetError
        If the source cannot be decoded, or exceeds `MAX_PIXELS`.
    """
    with _open_source(source, min_side, page) as lazy_image:
        rgb = convert_to_rgb(lazy_image.decode(), tone_curve)
        return apply_orientation(rgb, lazy_image.orientation if upright else 1)


def read_value_statistics(path: PathLike) -> ValueStatistics | None:
    """Return the statistics of an image's stored values, or None if it is an 8-bit image."""
    with _open_source(path) as lazy_image:
        return compute_value_statistics(drop_alpha(lazy_image.decode()))


def read_pages(source: EncodedImage, tone_curve: ToneCurve | None = None) -> Iterator[UInt8Array]:
    """Decode each page of a TIFF, or each frame of an animation.

    Parameters
    ----------
    source : path-like, bytes or binary file
    tone_curve : ToneCurve, optional
        The mapping to 8 bits. The default is fitted to each page.

    Yields
    ------
    ndarray of shape (height, width, 3), uint8
        An RGB image, as from `read_image`.
    """
    with _convert_read_errors(source) as source_name, _open_file(source) as file:
        for lazy_image in open_pages(file):
            check_image_size(source_name, lazy_image.shape)
            yield apply_orientation(convert_to_rgb(lazy_image.decode(), tone_curve), lazy_image.orientation)


def list_pages(path: PathLike) -> list[Page]:
    """Return the pages of an image file, without decoding them. Most files have one."""
    with _convert_read_errors(path), _open_file(path) as file:
        return find_pages(file)


def read_image_shape(path: PathLike, upright: bool = True) -> tuple[int, int]:
    """Read from the header the `(height, width)` that `read_image` would return for the first page."""
    with _open_source(path, allow_multiple_pages=True) as lazy_image:
        return lazy_image.shape[::-1] if upright and lazy_image.orientation >= 5 else lazy_image.shape


def as_image(image: ImageLike, tone_curve: ToneCurve | None = None) -> UInt8Array:
    """Convert any supported input to an RGB array.

    Parameters
    ----------
    image : image-like
        Any source of `read_image`, or a real-valued grey, RGB or RGBA array of shape `(height, width)` or
        `(height, width, 1 to 4)`. An array is converted like a file with the same values.
    tone_curve : ToneCurve, optional
        The mapping to 8 bits. The default is fitted to the image.

    Returns
    -------
    ndarray of shape (height, width, 3), uint8
        A C-contiguous RGB image.
    """
    source_types = (str, os.PathLike, bytes, bytearray, memoryview, Image.Image)
    if isinstance(image, source_types) or hasattr(image, "read"):
        return read_image(image, tone_curve=tone_curve)  # type: ignore[arg-type]
    pixels = np.asarray(image)
    if pixels.dtype.kind not in "buif":
        type_name = f"an array of {pixels.dtype}" if pixels is image else type(image).__name__
        raise SeldetError(
            f"image must be a path, bytes, a file, a PIL image or a real array, got {type_name}"
        )
    if pixels.ndim not in (2, 3) or pixels.shape[2:] > (4,) or pixels.size == 0:
        raise SeldetError(
            f"image must have shape (height, width) or (height, width, 1 to 4), got {pixels.shape}"
        )
    check_image_size("the image", pixels.shape)
    return convert_to_rgb(np.atleast_3d(pixels), tone_curve)


def check_image_size(name: str, shape: tuple[int, ...]) -> None:
    """Raise `SeldetError` if `shape` `(height, width, ...)` is empty or exceeds `MAX_PIXELS`."""
    height, width = shape[:2]
    if width * height > MAX_PIXELS:
        raise SeldetError(f"{name}: {width}×{height} exceeds the limit of {MAX_PIXELS:,} pixels")
    if not width * height:
        raise SeldetError(f"{name}: has no pixels")


def limit_shape(shape: tuple[int, ...], max_side: int) -> tuple[int, int]:
    """Return `(height, width)` with the same aspect ratio, scaled down if a side exceeds `max_side`.

    >>> limit_shape((1500, 2000, 3), 500), limit_shape((30, 40), 500)
    ((375, 500), (30, 40))
    """
    scale = min(1.0, max_side / max(shape[:2]))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resize_image(image: Array, shape: tuple[int, ...]) -> Array:
    """Resize an image, with area interpolation to downscale and bicubic interpolation to upscale.

    Parameters
    ----------
    image : ndarray of shape (height, width) or (height, width, channels)
    shape : tuple of int
        The output `(height, width, ...)`.

    Returns
    -------
    ndarray
        An array of the same dtype, which is `image` itself if the size is unchanged.
    """
    height, width = int(shape[0]), int(shape[1])
    if image.shape[:2] == (height, width):
        return image
    is_downscaling = height * width < image.shape[0] * image.shape[1]
    interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_CUBIC
    return cv2.resize(image, (width, height), interpolation=interpolation)


@contextmanager
def _open_source(
    source: Any, min_side: int | None = None, page: Page | None = None, allow_multiple_pages: bool = False
) -> Iterator[LazyImage]:
    """Yield the validated, undecoded image of any source of `read_image`."""
    with _convert_read_errors(source, page) as source_name, ExitStack() as stack:
        if not isinstance(source, Image.Image):
            file = stack.enter_context(_open_file(source))
            pages = [page] if page else find_pages(file)
            if len(pages) > 1 and not allow_multiple_pages:
                raise SeldetError(
                    f"{source_name}: has {len(pages)} pages or frames, but one image is expected; save "
                    "each as a file, or in Python iterate over seldet.imaging.read_pages()"
                )
            lazy_image = open_image(file, min_side, pages[0])
        elif source.format in ("PNG", "PPM", "TIFF") and getattr(source, "tile", None) and not source.tell():
            # Pillow has not loaded the pixels yet, so the file is still available at its full bit depth.
            lazy_image = open_image(source.fp)  # type: ignore[attr-defined]
        else:
            lazy_image = wrap_pil_image(source)
        check_image_size(source_name, lazy_image.shape)
        yield lazy_image


def _open_file(source: Any) -> IO[bytes]:
    if isinstance(source, str | os.PathLike):
        return Path(source).open("rb")
    return io.BytesIO(source.read() if hasattr(source, "read") else source)


@contextmanager
def _convert_read_errors(source: Any, page: Page | None = None) -> Iterator[str]:
    """Yield the name of `source`, and convert any decoding error to a `SeldetError` that starts with it."""
    is_path = isinstance(source, str | os.PathLike)
    source_name = str(source if is_path else getattr(source, "name", "the image"))
    if is_path and source_name.lower().endswith(_RAW_SUFFIXES):
        raise SeldetError(
            f"{source_name}: camera raw files are not supported; convert it to TIFF, PNG or JPEG"
        )
    if isinstance(source, io.TextIOBase):
        raise SeldetError(f"{source_name}: the file is open in text mode; open it with mode 'rb'")
    source_name += f", page {page.number}" if page else ""
    try:
        yield source_name
    except SeldetError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise SeldetError(f"{source_name}: exceeds the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # decoders raise almost any exception type on a corrupt file
        cause = getattr(error, "strerror", None) or error
        raise SeldetError(f"{source_name}: cannot read the image: {cause}") from error
