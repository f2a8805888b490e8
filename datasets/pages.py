"""Expanding a TIFF stack or an animation into one image per page."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from ..imaging.io.images import list_pages, read_pages
from ..runtime.arrays import UInt8Array
from ..runtime.errors import SeldetError
from .samples import ImageFile


@dataclass(frozen=True, eq=False)
class DecodedPage(ImageFile):
    """A frame of an animation, with its `pixels`."""

    pixels: UInt8Array = field(repr=False)

    def read(self, min_side: int | None = None) -> UInt8Array:
        return self.pixels


def count_pages(path: Path | None) -> int:
    """Return the page count of an image file. An unreadable file counts as 1: decoding reports the error."""
    with suppress(SeldetError):
        return len(list_pages(path)) if path else 1
    return 1


def expand_pages(image: ImageFile) -> list[ImageFile]:
    """Return an image for each page of a multi-page file, and any other `image` unchanged."""
    with suppress(SeldetError):  # decoding reports the error
        if image.path and len(pages := list_pages(image.path)) > 1:
            return [
                replace(image, id=f"{image.id}.page-{page.number:04}", page=page, coco_id=None)
                for page in pages
            ]
    return [image]


def is_animation_frame(image: ImageFile) -> bool:
    """Return whether decoding `image` requires the pages before it."""
    return image.page is not None and image.page.offset is None


def decode_animations(images: Iterable[ImageFile]) -> Iterator[ImageFile]:
    """Yield `images`, decoding each animation in one sequential pass."""
    for path, group in groupby(images, lambda image: image.path if is_animation_frame(image) else None):
        if not path:
            yield from group
            continue
        pending_pages = {image.page.number: image for image in group if image.page}
        with suppress(SeldetError):
            for page_index, pixels in enumerate(read_pages(path)):
                if image := pending_pages.pop(page_index, None):
                    yield DecodedPage(image.id, path, pixels, page=image.page)
        yield from pending_pages.values()  # decoding reports the error
