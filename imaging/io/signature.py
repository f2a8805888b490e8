"""The file comment that identifies seldet's drawings, so that they are never read as input images."""

import os
from pathlib import Path

SIGNATURE = b"drawn by seldet"

_SEARCH_WINDOW_BYTES = 128  # at the start of an image file, or at the end of a video
_DRAWING_SUFFIXES = (".jpg", ".png", ".mp4")


def is_drawing(path: Path) -> bool:
    """Return whether an image or video has `SIGNATURE`. An unreadable file is reported by its decoder."""
    if path.suffix.lower() not in _DRAWING_SUFFIXES or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".mp4":
                file.seek(max(0, file.seek(0, os.SEEK_END) - _SEARCH_WINDOW_BYTES))
            return SIGNATURE in file.read(_SEARCH_WINDOW_BYTES)
    except OSError:
        return False
