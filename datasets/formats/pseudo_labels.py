"""The marker on a label file that seldet wrote: a trailing checksum of the file's own text.

It survives copying, renaming and a change of line endings. Any edit invalidates it, even by a tool that
preserves unknown content. In XML it is a comment. YOLO text has no comments, so there it is extra decimals of
the last number, which shift a box by less than a millionth of the image.
"""

import hashlib
from pathlib import Path

from ...runtime.errors import SeldetError
from .annotation import read_bytes

_CHECKSUM_DIGITS = 9
_MARKER_DELIMITERS = {
    ".xml": (b"<!-- Model-labelled by seldet. To accept these boxes, delete this line. ", b" -->"),
    ".txt": (b"", b""),
}


def append_marker(content: bytes, suffix: str) -> bytes:
    """Append the marker to the `content` of an `.xml` or `.txt` label file."""
    prefix, terminator = _MARKER_DELIMITERS[suffix]
    text = content + prefix
    return text + _compute_checksum(text) + terminator + b"\n"


def has_valid_marker(content: bytes, suffix: str) -> bool:
    """Return whether `content` ends with a marker whose checksum matches."""
    text = content.rstrip().removesuffix(_MARKER_DELIMITERS[suffix][1])
    return text[-_CHECKSUM_DIGITS:] == _compute_checksum(text[:-_CHECKSUM_DIGITS])


def is_model_labelled(path: Path) -> bool:
    """Return whether a label file has a valid marker. False if it is unreadable, which its reader reports."""
    try:
        return has_valid_marker(read_bytes(path), path.suffix.lower())
    except SeldetError:
        return False


def _compute_checksum(text: bytes) -> bytes:
    digest = hashlib.sha256(b" ".join(text.split())).digest()
    return b"%0*d" % (_CHECKSUM_DIGITS, int.from_bytes(digest) % 10**_CHECKSUM_DIGITS)
