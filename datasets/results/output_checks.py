"""Checks that prevent an output from overwriting a user's input files."""

import re
from pathlib import Path
from typing import Literal

import h5py

from ...imaging.io.images import IMAGE_SUFFIXES
from ...imaging.video import VIDEO_SUFFIXES
from ...runtime.errors import SeldetError
from ...runtime.files import PathLike, check_replaceable, check_writable
from ..formats.coco import is_coco_candidate
from ..formats.yolo import is_label_file
from .proposal_files import is_proposal_file

type OutputKind = Literal[
    "detections", "devkit results", "proposals", "model", "report", "experiment results"
]

_INPUT_SUFFIXES = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".xml", ".yaml", ".yml"}
_HEADER_BYTES = 65_536
# The file header of each kind of output, one pattern per format.
_HEADER_PATTERNS: dict[OutputKind, list[bytes]] = {
    "detections": [
        rb'\{"image": ".*", "path": ".*"width": .*"(thresholds|detections)": ',
        rb'(\xef\xbb\xbf)?"image","path",',
        rb'\[\r?\n(\]|\{"image_id": .*, "category_name": )',
    ],
    "devkit results": [rb"\Z", rb".+( [-+.\de]+){5}\r?\n"],
    "proposals": [
        rb'\{"image": ".*", "boxes": ',
        rb"\x80\x02\}q\x00\(X.\0\0\0(boxes|ids)q",  # pickles
        rb"\x93NUMPY[\s\S]{4}\{'descr': '<f4', 'fortran_order': \w+, 'shape': \(\d+, 4\)",
    ],
    "model": [rb"seldet model,"],
    "experiment results": [
        rb'\{\s*"format_version": \d+,\s*"experiment": ',
        rb"# [\s\S]*\nseldet \S+, seed -?\d+; ",
    ],
    "report": [rb"\s*<!doctype html>[\s\S]*default-src 'none'; img-src data:;[\s\S]*<title>Detection"],
}


def check_output(path: PathLike, kind: OutputKind, overwrite: bool = False, hdf5: bool = False) -> None:
    """Apply `check_writable` and `check_replacement` to a single-file output."""
    check_writable(path)
    check_replacement(path, kind, overwrite, hdf5)


def check_replacement(path: PathLike, kind: OutputKind, overwrite: bool = False, hdf5: bool = False) -> None:
    """Raise `SeldetError` unless `path` is absent or is a previous output of the same kind.

    Parameters
    ----------
    path : path
    kind : OutputKind
    overwrite : bool
        Also allow replacing other files, except images, labels and HDF5 files of another kind.
    hdf5 : bool
        Whether the output is an HDF5 file.
    """
    check_replaceable(path)
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in _INPUT_SUFFIXES or (suffix == ".h5" and not hdf5):
        raise SeldetError(f"cannot write {path}: this output is not a {suffix} file")
    if not path.is_file():
        return
    if h5py.is_hdf5(path) and (not hdf5 or is_proposal_file(path) != (kind == "proposals")):
        raise SeldetError(f"cannot write {path}: it is an HDF5 file of another kind, such as a model")
    if _is_previous_output(path, kind):
        return
    if (suffix == ".json" and is_coco_candidate(path)) or (suffix == ".txt" and is_label_file(path)):
        raise SeldetError(f"cannot write {path}: it holds a dataset's labels")
    # `mktemp` leaves an empty file, but an empty `.txt` may be the labels of a background image.
    if not overwrite and (path.stat().st_size or suffix == ".txt"):
        raise SeldetError(
            f"cannot write {path}: it exists and is not an earlier output of this kind ({kind}); "
            "choose another path, or pass --overwrite"
        )


def _is_previous_output(path: Path, kind: OutputKind) -> bool:
    try:
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError:
        return False
    if kind == "proposals" and header.startswith(b"MATLAB"):
        from scipy.io.matlab import MatReadError, whosmat  # slow to import

        try:
            return [variable[0] for variable in whosmat(path, appendmat=False)] == ["boxes", "images"]
        except MatReadError, NotImplementedError, OSError, ValueError:
            return False
    if kind == "proposals" and h5py.is_hdf5(path):
        return is_proposal_file(path)
    return any(re.match(pattern, header) for pattern in _HEADER_PATTERNS[kind])
