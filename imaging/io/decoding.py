"""Selection of the decoder that preserves an image file's full bit depth.

Pillow decodes most files. It truncates 16-bit colour to 8 bits and supports few TIFF sample formats, so
OpenCV and tifffile decode those.
"""

import importlib.util
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from ...runtime.arrays import Array, UInt8Array
from .channels import normalize_alpha
from .tiff_pages import isolate_page, list_page_offsets

_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF")
_TIFF_MAGIC_NUMBERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"mif1", b"msf1")
_MAX_RGB_TIFF_CHANNELS = 6
# Additional images in an MPO or HEIF file are previews, depth maps or other views of one photograph.
_ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
# From EXIF orientation to the code of `cv2.flip`: 1 is horizontal, 0 is vertical and −1 is both.
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


class Page(NamedTuple):
    """A page of a TIFF or a frame of an animation: its 0-based `number`, and in a TIFF its IFD `offset`."""

    number: int
    offset: int | None = None


class LazyImage(NamedTuple):
    """An image whose header has been read, and whose pixels are decoded on demand.

    Attributes
    ----------
    shape : tuple of int
        The `(height, width)` as stored, before the orientation is applied.
    orientation : int
        The EXIF orientation, from 1 to 8.
    decode : callable
        Returns `(height, width, channels)` grey or RGB values in the file's dtype, with any alpha last.
    """

    shape: tuple[int, int]
    orientation: int
    decode: Callable[[], Array]


def find_pages(file: IO[bytes]) -> list[Page]:
    """Return the pages of a seekable file, without decoding them."""
    if _read_magic(file)[:4] in _TIFF_MAGIC_NUMBERS:
        return [Page(page_index, offset) for page_index, offset in enumerate(list_page_offsets(file))]
    pil_image = _open_with_pillow(file)
    frame_count = getattr(pil_image, "n_frames", 1) if pil_image.format in _ANIMATION_FORMATS else 1
    return [Page(frame_index) for frame_index in range(frame_count)]


def open_pages(file: IO[bytes]) -> Iterator[LazyImage]:
    """Yield each page of a seekable file. Each must be decoded before the next is requested."""
    pages = find_pages(file)
    if len(pages) == 1 or pages[0].offset:
        yield from (open_image(file, page=page) for page in pages)
    else:
        yield from map(wrap_pil_image, ImageSequence.Iterator(_open_with_pillow(file)))


def open_image(file: IO[bytes], min_side: int | None = None, page: Page | None = None) -> LazyImage:
    """Read the header of an image file.

    Parameters
    ----------
    file : binary file
        It must be seekable, and stay open until `decode` has been called.
    min_side : int, optional
        Allows `decode` to return a lower resolution than `shape`, with both sides at least this long.
    page : Page, optional
        The default is the first image in the file.

    Returns
    -------
    LazyImage
    """
    if _read_magic(file)[:4] in _TIFF_MAGIC_NUMBERS:
        file = isolate_page(file, page.offset) if page and page.offset else file
        return _open_with_tifffile(file) or wrap_pil_image(_open_with_pillow(file))
    pil_image = _open_with_pillow(file)
    if page and page.number:
        pil_image.seek(page.number)
        return wrap_pil_image(pil_image)
    lazy_image = wrap_pil_image(pil_image)
    if min_side is not None:
        pil_image.draft(None, (min_side, min_side))
    if _has_high_bit_depth(pil_image):
        return lazy_image._replace(decode=partial(_decode_with_opencv, file))
    return lazy_image


def wrap_pil_image(pil_image: Image.Image) -> LazyImage:
    """Return a `LazyImage` for the current frame of a PIL image."""
    try:
        # The base class reads only the header; the PNG override would decode every pixel.
        exif = pil_image.getexif() if pil_image.format == "AVIF" else Image.Image.getexif(pil_image)
        orientation = _parse_orientation(exif.get(ExifTags.Base.Orientation))
    except Exception:  # image viewers also ignore invalid EXIF data
        orientation = 1
    if pil_image.format != "TIFF":
        shape = (pil_image.height, pil_image.width)
        return LazyImage(shape, orientation, partial(_decode_with_pillow, pil_image))
    # Pillow applies a TIFF's orientation itself. Undo that, since annotations may refer to the stored pixels.
    shape = pil_image.size if orientation >= 5 else (pil_image.height, pil_image.width)
    inverse_orientation = {6: 8, 8: 6}.get(orientation, orientation)
    return LazyImage(
        shape, orientation, lambda: apply_orientation(_decode_with_pillow(pil_image), inverse_orientation)
    )


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Transpose and flip stored `pixels` according to their EXIF `orientation`."""
    pixels = cv2.transpose(pixels) if orientation >= 5 else pixels
    flip_code = _FLIP_CODES.get(orientation)
    return np.atleast_3d(pixels if flip_code is None else cv2.flip(pixels, flip_code))


def _parse_orientation(tag_value: Any) -> int:
    return int(tag_value) if tag_value in range(1, 9) else 1


def _read_magic(file: IO[bytes]) -> bytes:
    file.seek(0)
    magic = file.read(12)
    file.seek(0)
    return magic


def _open_with_pillow(file: IO[bytes]) -> Image.Image:
    is_heif = _read_magic(file)[8:] in _HEIF_BRANDS
    try:
        return Image.open(file, formats=_PILLOW_FORMATS + ("HEIF",) * (is_heif and _register_heif_plugin()))
    except UnidentifiedImageError:
        if is_heif and not _register_heif_plugin():
            raise ValueError("HEIC requires a decoder: pip install pillow-heif") from None
        raise ValueError(f"not an image in any of the formats {', '.join(_PILLOW_FORMATS)}") from None


@cache
def _register_heif_plugin() -> bool:
    """Register pillow-heif with Pillow, and return whether it is installed."""
    if importlib.util.find_spec("pillow_heif") is None:
        return False
    importlib.import_module("pillow_heif").register_heif_opener()
    return True


def _decode_with_pillow(pil_image: Image.Image) -> Array:
    if pil_image.mode == "F" or pil_image.mode.startswith("I"):
        return np.atleast_3d(np.asarray(pil_image))
    if pil_image.has_transparency_data:
        return np.array(pil_image.convert("RGBA"))
    return np.array(pil_image if pil_image.mode == "RGB" else pil_image.convert("RGB"))


def _has_high_bit_depth(pil_image: Any) -> bool:
    """Return whether Pillow would truncate a PNG or PPM to 8 bits, which only its decoder arguments show."""
    if pil_image.format not in ("PNG", "PPM") or pil_image.mode in ("F", "I;16") or not pil_image.tile:
        return False
    decoder_args = pil_image.tile[0].args
    return ";16" in decoder_args if isinstance(decoder_args, str) else decoder_args[-1] > 255


def _decode_with_opencv(file: IO[bytes]) -> Array:
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("the file is damaged or truncated")
    return pixels[..., None] if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]


def _open_with_tifffile(file: IO[bytes]) -> LazyImage | None:
    """Open a grey or RGB TIFF that has extra channels or is not uint8. Return None for any other."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile  # slow to import

    page = TiffFile(file, name="image.tif").pages.first
    is_grey = page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
    if not is_grey and page.photometric != PHOTOMETRIC.RGB:
        return None
    channel_count, colour_channel_count = page.samplesperpixel, 1 if is_grey else 3
    fits_uint8 = page.bitspersample in range(9) and page.sampleformat == SAMPLEFORMAT.UINT
    if channel_count == colour_channel_count and fits_uint8:
        return None
    has_alpha = bool(page.extrasamples) and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED
    if is_grey and channel_count in (3, 4):  # GDAL writes this for RGB without a colour interpretation
        colour_channel_count = 3
        has_alpha = channel_count == 4 and page.extrasamples[2:] == (EXTRASAMPLE.UNASSALPHA,)
    max_channel_count = _MAX_RGB_TIFF_CHANNELS if colour_channel_count == 3 else 1 + has_alpha
    if channel_count > max_channel_count or page.imagedepth > 1:
        raise ValueError(
            f"it has {channel_count * page.imagedepth} channels; save the one or three that show the objects"
        )

    def decode_page() -> Array:
        planes = page.asarray(squeeze=False, maxworkers=1)  # planes, depth, height, width, samples
        pixels = np.moveaxis(planes[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, channel_count)
        if pixels.dtype.kind == "c":
            raise ValueError("complex pixel values are not supported")
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            return -pixels[..., :1] if pixels.dtype.kind == "f" else ~pixels[..., :1]
        if not has_alpha or not _is_alpha_channel(normalize_alpha(pixels[..., colour_channel_count])):
            return pixels[..., :colour_channel_count]
        pixels = pixels[..., : colour_channel_count + 1]
        if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA and pixels.dtype == np.uint8:
            premultiplied_mode = "RGBa" if colour_channel_count == 3 else "La"
            pil_image = Image.frombytes(premultiplied_mode, pixels.shape[1::-1], pixels.tobytes())
            return _decode_with_pillow(pil_image.convert(premultiplied_mode.upper()))
        return pixels

    orientation = _parse_orientation(page.tags.valueof("Orientation"))
    return LazyImage((page.imagelength, page.imagewidth), orientation, decode_page)


def _is_alpha_channel(channel: UInt8Array) -> bool:
    """Return whether `channel` is mostly 0 or 255. Writers tag any fourth channel as alpha, even infrared."""
    return bool(channel.max() == 255 and np.mean((channel == 0) | (channel == 255)) > 0.5)
