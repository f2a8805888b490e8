"""Random access to the pages of a TIFF file.

A TIFF is a linked list of image file directories (IFDs). Pillow, libtiff and tifffile each traverse it to
reach a page, so opening the file for every page would take quadratic time. The list is traversed once
instead, and a page is decoded from a view of the file in which its IFD is the only one.
"""

import io
import mmap
import struct
from typing import IO, Self, cast


class _MappedFile(mmap.mmap):
    def getvalue(self) -> Self:
        """Return the buffer that Pillow passes to libtiff. Without this method it copies the whole file."""
        return self

    def fileno(self) -> int:
        """Behave as an in-memory file: the descriptor would give the unmodified bytes."""
        raise io.UnsupportedOperation("fileno")


def list_page_offsets(file: IO[bytes]) -> list[int]:
    """Return the IFD offset of each page. Thumbnails, pyramid levels and transparency masks are not pages."""
    from tifffile import FILETYPE, TiffFile  # slow to import

    file.seek(0)
    # With these flags set, tifffile would load later IFDs without their tags.
    tiff = TiffFile(file, name="image.tif", is_lsm=False, is_ndpi=False, is_scanimage=False)
    subfile_types = {page.offset: page.aspage().subfiletype for page in tiff.pages}
    auxiliary_flags = FILETYPE.REDUCEDIMAGE | FILETYPE.MASK
    page_offsets = [offset for offset, flags in subfile_types.items() if not flags & auxiliary_flags]
    if (image_count := (tiff.imagej_metadata or {}).get("images", 1)) > len(subfile_types):
        raise ValueError(
            f"its ImageJ header declares {image_count} pages, but it indexes only {len(subfile_types)}; "
            "save it as BigTIFF or as an image sequence"
        )
    file.seek(cast(int, tiff.pages.next_page_offset))  # None only for a file with no IFD
    next_offset = int.from_bytes(
        file.read(tiff.tiff.offsetsize), "little" if tiff.byteorder == "<" else "big"
    )
    if len(page_offsets) > 1 and next_offset and next_offset not in subfile_types:
        page_offsets.append(next_offset)  # a truncated stack: decoding this page reports the error
    return page_offsets or [tiff.pages.first.offset]


def isolate_page(file: IO[bytes], offset: int) -> IO[bytes]:
    """Return `file`, or a copy-on-write view of it, with the IFD at `offset` as its first."""
    from tifffile import TIFF

    file.seek(0)
    header = file.read(16)
    is_little_endian, is_big_tiff = header.startswith(b"II"), b"+" in header[2:4]
    tiff_formats = (TIFF.BIG_BE, TIFF.BIG_LE) if is_big_tiff else (TIFF.CLASSIC_BE, TIFF.CLASSIC_LE)
    tiff_format = tiff_formats[is_little_endian]
    pointer_offset = 8 if is_big_tiff else 4
    if struct.unpack_from(tiff_format.offsetformat, header, pointer_offset) == (offset,):
        file.seek(0)
        return file
    if offset + tiff_format.tagnosize > file.seek(0, io.SEEK_END):
        raise ValueError(f"the file is truncated before the page at byte {offset}")
    if isinstance(file, io.BufferedReader):
        view = cast(IO[bytes], _MappedFile(file.fileno(), 0, access=mmap.ACCESS_COPY))
    else:
        file.seek(0)
        view = io.BytesIO(file.read())
    view.seek(pointer_offset)
    view.write(struct.pack(tiff_format.offsetformat, offset))
    view.seek(offset)
    (tag_count,) = struct.unpack(tiff_format.tagnoformat, view.read(tiff_format.tagnosize))
    view.seek(tag_count * tiff_format.tagsize, io.SEEK_CUR)
    view.write(bytes(tiff_format.offsetsize))
    view.seek(0)
    return view
