"""Proposal files, in seldet's format and in those of other tools, each in its consumer's coordinates."""

import json
import pickle
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO

import h5py
import numpy as np

from ...imaging.boxes import as_boxes
from ...imaging.detections import ScoredBoxes
from ...runtime.arrays import Array, Float32Array, Float64Array
from ...runtime.errors import SeldetError
from ...runtime.files import PathLike, atomic_write, escape_file_name, read_lines
from ...runtime.hdf5 import create_hdf5, open_hdf5
from ..formats.voc import convert_from_voc, convert_to_voc
from ..samples import ImageFile
from .image_lookup import find_image_index, find_name_collisions

FORMAT_NAME = "seldet proposals"
FORMAT_VERSION = 1

type ProposalRecords = Iterable[tuple[str, ScoredBoxes]]
type Settings = Mapping[str, Any]

_FORMAT_BY_SUFFIX = {".h5": "hdf5", ".hdf5": "hdf5", ".jsonl": "json", ".json": "json", ".mat": "mat"}
_YX_COLUMN_ORDER = [1, 0, 3, 2]
_CHUNK_ROW_COUNT = 16384


def choose_format(path: PathLike | None, name: str | None = None) -> str:
    """Validate the format `name`, or infer it from the suffix of `path`. The default is HDF5."""
    if path is None:
        if name not in (None, "json"):
            raise SeldetError(f"the format {name} needs an output path")
        return "json"
    suffix = Path(path).suffix.lower()
    if name is None and suffix in (".pkl", ".npy"):
        choices = "detectron or detectron2" if suffix == ".pkl" else "npy, which writes a directory"
        raise SeldetError(f"{path}: specify the format: {choices}")
    if name is not None and name not in PROPOSAL_FORMATS:
        raise SeldetError(f"unknown proposal format {name!r}: choose from {', '.join(PROPOSAL_FORMATS)}")
    return name or _FORMAT_BY_SUFFIX.get(suffix, "hdf5")


def write_proposals(
    path: PathLike | None,
    records: ProposalRecords,
    format: str | None = None,
    settings: Settings | None = None,
) -> None:
    """Write a proposal file atomically: on failure, an existing file is unchanged.

    HDF5, JSON Lines and `.npy` are streamed; the other formats are built in memory.

    Parameters
    ----------
    path : path or None
        None writes JSON Lines to standard output.
    records : iterable of (str, ScoredBoxes)
        Each image's id and proposals.
    format : str, optional
        A key of `PROPOSAL_FORMATS`. By default, inferred from `path`.
    settings : mapping, optional
        The search settings, which only HDF5 stores.
    """
    writer = PROPOSAL_FORMATS[choose_format(path, format)]
    if path is None:
        _print_json(records, sys.stdout)
    else:
        writer(Path(path), records, settings or {})


def _write_hdf5(path: Path, records: ProposalRecords, settings: Settings) -> None:
    with create_hdf5(path) as file:
        file.attrs.update(format=FORMAT_NAME, format_version=FORMAT_VERSION, settings=json.dumps(settings))
        filters = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
        boxes = file.create_dataset(
            "boxes", (0, 4), "i4", maxshape=(None, 4), chunks=(_CHUNK_ROW_COUNT, 4), **filters
        )
        scores = file.create_dataset(
            "scores", (0,), "f4", maxshape=(None,), chunks=(_CHUNK_ROW_COUNT,), **filters
        )
        image_ids, offsets = [], [0]
        for image_id, proposals in records:
            image_ids.append(image_id)
            offsets.append(offsets[-1] + len(proposals))
            for column, column_values in (boxes, np.rint(proposals.boxes)), (scores, proposals.scores):
                column.resize(offsets[-1], axis=0)
                column[offsets[-2] :] = column_values
        file.create_dataset("ids", (len(image_ids),), h5py.string_dtype(), image_ids)
        file["offsets"] = np.array(offsets, np.int64)


def _write_json(path: Path, records: ProposalRecords, settings: Settings) -> None:
    with atomic_write(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        _print_json(records, file)


def _print_json(records: ProposalRecords, file: TextIO) -> None:
    for image_id, proposals in records:
        record = {"image": image_id, "boxes": proposals.boxes.tolist(), "scores": proposals.scores.tolist()}
        print(json.dumps(record), file=file)


def _write_mat(path: Path, records: ProposalRecords, settings: Settings) -> None:
    from scipy.io import savemat  # slow to import, and only this format needs it

    rows = [
        (image_id, convert_to_voc(proposals.boxes)[:, _YX_COLUMN_ORDER]) for image_id, proposals in records
    ]
    image_ids, boxes = np.empty((len(rows), 1), object), np.empty((1, len(rows)), object)
    for index, row in enumerate(rows):
        image_ids[index, 0], boxes[0, index] = row
    with atomic_write(path) as temporary_path:
        savemat(temporary_path, {"boxes": boxes, "images": image_ids}, appendmat=False, do_compression=True)


def _write_detectron(path: Path, records: ProposalRecords, settings: Settings) -> None:
    image_ids, boxes, scores = _collect_columns(records)
    for image_boxes in boxes:
        image_boxes[:, 2:] -= 1
    coco_ids = [str(_parse_coco_id(image_id)) for image_id in image_ids]
    indices = [int(coco_id) for coco_id in coco_ids if re.fullmatch(r"\d+(_\d+)*", coco_id)]
    if len(set(indices)) != len(image_ids):
        indices = list(range(len(image_ids)))
    _write_pickle(path, {"boxes": boxes, "scores": scores, "indexes": indices, "images": image_ids})


def _write_detectron2(path: Path, records: ProposalRecords, settings: Settings) -> None:
    image_ids, boxes, scores = _collect_columns(records)
    _write_pickle(
        path, {"ids": list(map(_parse_coco_id, image_ids)), "boxes": boxes, "objectness_logits": scores}
    )


def _write_npy(directory: Path, records: ProposalRecords, settings: Settings) -> None:
    for image_id, proposals in records:
        with atomic_write(get_npy_path(directory, image_id), sync=False) as temporary_path:
            np.save(temporary_path, proposals.boxes.astype(np.float32))


PROPOSAL_FORMATS: dict[str, Callable[[Path, ProposalRecords, Settings], None]] = {
    "hdf5": _write_hdf5,
    "json": _write_json,
    "mat": _write_mat,
    "detectron": _write_detectron,
    "detectron2": _write_detectron2,
    "npy": _write_npy,
}


def get_npy_path(directory: Path, image_id: str) -> Path:
    """Return the path of one image's proposals in the `npy` format."""
    return directory / f"{escape_file_name(image_id)}.npy"


def _collect_columns(records: ProposalRecords) -> tuple[list[str], list[Float32Array], list[Float32Array]]:
    rows = [
        (image_id, proposals.boxes.astype(np.float32), proposals.scores.astype(np.float32))
        for image_id, proposals in records
    ]
    return [row[0] for row in rows], [row[1] for row in rows], [row[2] for row in rows]


def _parse_coco_id(image_id: str) -> int | str:
    """Return the integer in a COCO file name, which is its annotations' image id, or else `image_id`."""
    match = re.fullmatch(r"(?:COCO_\w+_)?(\d{12})", image_id)
    return int(match[1]) if match else image_id


class _PortablePickler(pickle.Pickler):
    """Pickles arrays without `numpy._core`, which NumPy 2 uses and the consumers' NumPy 1 lacks."""

    def reducer_override(self, value: Any) -> Any:
        return (
            (np.ndarray, ((0,),), value.__reduce__()[2]) if isinstance(value, np.ndarray) else NotImplemented
        )


def _write_pickle(path: Path, content: dict[str, Any]) -> None:
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        _PortablePickler(file, protocol=2).dump(content)  # Detectron runs on Python 2


def is_proposal_file(path: PathLike) -> bool:
    """Return whether `path` appears to hold proposals, rather than a model or detections."""
    path = Path(path)
    if path.is_dir():
        return any(path.glob("*.npy"))
    if h5py.is_hdf5(path):
        with suppress(OSError), open_hdf5(path) as file:
            return bool(file.attrs.get("format") == FORMAT_NAME)
        return False
    if _FORMAT_BY_SUFFIX.get(path.suffix.lower()) == "json":
        return '"boxes":' in next(read_lines(path), (0, ""))[1]
    return path.suffix.lower() in (".mat", ".pkl")


def read_proposals(path: PathLike, images: Sequence[ImageFile | str]) -> Iterator[Float64Array]:
    """Read proposals from any format except the pickles.

    Parameters
    ----------
    path : path
    images : sequence of ImageFile or str
        The images, or their ids. All must be in the file.

    Yields
    ------
    ndarray of float64, shape (N, 4)
        Each image's boxes, highest score first.
    """
    path = Path(path)
    image_files = [ImageFile(image, None) if isinstance(image, str) else image for image in images]
    image_ids = [image.id for image in image_files]
    index_by_id = {image_id: index for index, image_id in enumerate(image_ids)}
    if not path.exists():
        raise SeldetError(f"{path}: no such file or directory")
    if path.suffix.lower() == ".pkl":
        raise SeldetError(f"{path}: pickles can run code and are not read; write the proposals as HDF5")
    try:
        with _open_entries(path, image_ids) as (entries, decode_boxes):
            index_by_name = {
                image_name: index
                for image_name in entries
                if (index := find_image_index(image_name, index_by_id)) is not None
            }
            collisions = find_name_collisions(index_by_name, image_files)
            entry_by_id = {
                image_ids[index]: entries[image_name]
                for image_name, index in index_by_name.items()
                if image_name not in collisions
            }
            entry_by_id |= {image_id: entries[image_id] for image_id in image_ids if image_id in entries}
            if missing_ids := [image_id for image_id in image_ids if image_id not in entry_by_id]:
                raise SeldetError(
                    f"{path}: no proposals for {len(missing_ids)} of {len(image_ids)} images, "
                    f"such as {missing_ids[0]}"
                )
            for image_id in image_ids:
                boxes = as_boxes(decode_boxes(entry_by_id[image_id]))
                if not np.isfinite(boxes).all():
                    raise SeldetError(f"{path}: a box of image {image_id} is not finite")
                yield boxes
    except SeldetError:
        raise
    except (OSError, ValueError, KeyError, TypeError, IndexError, EOFError) as error:
        raise SeldetError(
            f"{path}: not a readable proposals file ({type(error).__name__}: {error})"
        ) from error


@contextmanager
def _open_entries(
    path: Path, image_ids: Sequence[str]
) -> Iterator[tuple[dict[str, Any], Callable[[Any], Any]]]:
    """Yield the file's entries by image name, and the function that decodes an entry to boxes."""
    if path.is_dir():
        npy_paths = {image_id: get_npy_path(path, image_id) for image_id in image_ids}
        yield {image_id: npy_path for image_id, npy_path in npy_paths.items() if npy_path.exists()}, np.load
    elif h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            if file.attrs.get("format") != FORMAT_NAME:
                raise SeldetError(f"{path}: an HDF5 file, but not a proposal file")
            if (version := file.attrs["format_version"]) != FORMAT_VERSION:
                raise SeldetError(
                    f"{path}: proposals of format {version}; this seldet reads format {FORMAT_VERSION}"
                )
            slices = (slice(*bounds) for bounds in pairwise(file["offsets"][:].tolist()))
            yield dict(zip(file["ids"].asstr()[:], slices, strict=True)), file["boxes"].__getitem__
    elif path.suffix.lower() == ".mat":
        yield _read_mat_cells(path), lambda corners: convert_from_voc(as_boxes(corners)[:, _YX_COLUMN_ORDER])
    else:
        records = (json.loads(line) for _, line in read_lines(path))
        yield {str(record["image"]): as_boxes(record["boxes"]) for record in records}, np.asarray


def _read_mat_cells(path: Path) -> dict[str, Array]:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        content = loadmat(path)
    except MatReadError as error:
        raise ValueError(error) from error
    image_ids = (str(cell.item()) for cell in content["images"].ravel())
    return dict(zip(image_ids, content["boxes"].ravel(), strict=True))
