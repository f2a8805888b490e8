"""Listing a dataset's files by type."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...imaging.io.images import IMAGE_SUFFIXES, read_image, read_image_shape
from ...imaging.io.signature import is_drawing
from ...runtime.errors import SeldetError
from ..formats.yolo_config import is_config_file

UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffixes in (
        "jxl jp2 j2k jxr psd tga pcx exr hdr pfm",
        "arw cr2 cr3 dng nef orf pef raf rw2",  # camera raw formats
        "czi dcm dicom fits lif nd2 ndpi svs",  # microscopy, medical and astronomy formats
    )
    for suffix in suffixes.split()
)

_MASK_DIRECTORY_PATTERN = re.compile(r"(Segmentation(Class|Object)\w*|trimaps)|masks?", re.IGNORECASE)
_MAX_MASK_COLOURS = 64
_METADATA_DIRECTORIES = ("__MACOSX", "@eaDir")  # macOS archives; Synology thumbnails


@dataclass
class FileListing:
    """A dataset's files by type. `config_paths` may define YOLO class names."""

    image_paths: list[Path] = field(default_factory=list)
    xml_paths: list[Path] = field(default_factory=list)
    json_paths: list[Path] = field(default_factory=list)
    text_paths: list[Path] = field(default_factory=list)
    config_paths: list[Path] = field(default_factory=list)
    unsupported_images: list[Path] = field(default_factory=list)


def list_files(directories: Iterable[Path]) -> FileListing:
    """Group by type the files that `walk_files` lists under `directories`."""
    listing = FileListing()
    paths_by_suffix = {".xml": listing.xml_paths, ".json": listing.json_paths, ".txt": listing.text_paths}
    paths_by_suffix |= dict.fromkeys(UNSUPPORTED_IMAGE_SUFFIXES, listing.unsupported_images)
    paths_by_suffix |= dict.fromkeys(IMAGE_SUFFIXES, listing.image_paths)
    for path in dict.fromkeys(path for directory in directories for path in walk_files(directory)):
        if is_config_file(path):
            listing.config_paths.append(path)
        elif (paths := paths_by_suffix.get(path.suffix.lower())) is not None:
            paths.append(path)
        else:
            with suppress(SeldetError):  # a downloaded image may be `a.jpg_large`, or have no suffix
                read_image_shape(path)
                listing.unsupported_images.append(path)
    return listing


def walk_files(directory: Path) -> list[Path]:
    """List files recursively, except hidden and metadata files, segmentation masks and seldet's drawings."""
    return _walk_directory(directory, frozenset())


def _walk_directory(directory: Path, ancestors: frozenset[Path]) -> list[Path]:
    resolved_directory = directory.resolve()
    if resolved_directory in ancestors:  # a symlink cycle
        return []
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
    except OSError as error:
        raise SeldetError(f"{directory}: {error.strerror}") from error
    paths = []
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _METADATA_DIRECTORIES:
            continue
        path = directory / entry.name
        if path.is_dir() if entry.is_symlink() else entry.is_dir():  # `DirEntry` raises on a symlink loop
            descendants = _walk_directory(path, ancestors | {resolved_directory})
            paths += [] if _is_mask_directory(entry.name, descendants) else descendants
        elif (entry.is_symlink() or entry.is_file()) and not is_drawing(path):
            paths.append(path)  # a broken symlink is reported when it is read
    return paths


def _is_mask_directory(directory_name: str, paths: list[Path]) -> bool:
    """Detect segmentation masks: all PNG, and with few colours, unlike photos of face masks."""
    match = _MASK_DIRECTORY_PATTERN.fullmatch(directory_name)
    if not match or not all(path.suffix == ".png" for path in paths):
        return False
    if match[1] or not paths:
        return True
    try:
        return len(np.unique(read_image(paths[0])[::4, ::4].reshape(-1, 3), axis=0)) <= _MAX_MASK_COLOURS
    except SeldetError:
        return False
