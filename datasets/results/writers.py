"""Detection writers, one for each of `RESULT_FORMATS`.

A writer is a context manager that yields `write_detections(image, shape, detections)`. An existing file is
replaced only when the block exits without an error, except for per-image label files.
"""

import csv
import hashlib
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple, TextIO

from ...imaging.detections import Detections
from ...runtime.errors import SeldetError
from ...runtime.files import atomic_write, escape_file_name
from ..discovery.layout import Layout
from ..formats import voc, yolo
from ..formats.annotation import read_bytes
from ..formats.pseudo_labels import append_marker, has_valid_marker
from ..formats.yolo_config import CLASS_LIST_FILENAME, read_config
from ..paths import make_absolute
from ..samples import ImageFile
from .ids import assign_coco_category_ids, assign_coco_image_ids
from .prelabelling import choose_class_names

type DetectionWriter = Callable[[ImageFile, tuple[int, ...], Detections], None]

_MAX_CLASS_NAME_BYTES = 200  # of a file name's limit of 255
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


class WriterContext(NamedTuple):
    """The settings that a writer is opened with.

    Attributes
    ----------
    output : Path or None
        A file or directory. None is standard output.
    images : sequence of ImageFile
    classes : sequence of str
        The model's class names.
    thresholds : mapping of str to float
        The minimum written score of each class.
    split : str
        The split name in devkit file names.
    has_video : bool
        Whether CSV tables have `frame` and `time` columns.
    layouts : sequence of Layout
        The datasets that label files are written into.
    """

    output: Path | None
    images: Sequence[ImageFile]
    classes: Sequence[str]
    thresholds: Mapping[str, float]
    split: str = "test"
    has_video: bool = False
    layouts: Sequence[Layout] = ()

    @property
    def directory(self) -> Path:
        assert self.output is not None
        return self.output


class ResultFormat(NamedTuple):
    """An output format. `label_suffix` is set if it writes per-image label files for manual correction."""

    open_writer: Callable[[WriterContext], AbstractContextManager[DetectionWriter]]
    is_directory: bool = False
    label_suffix: str = ""

    def get_label_path(self, directory: Path, image: ImageFile) -> Path:
        """Return the label path of `image`: its sibling if it is under `directory`, whatever its id."""
        if image.path is not None and image.path.is_relative_to(make_absolute(directory)):
            return image.path.with_name(f"{image.id.rpartition('/')[2]}{self.label_suffix}")
        return directory / f"{image.id}{self.label_suffix}"


def is_replaceable(label_path: Path) -> bool:
    """Return whether a label file is absent or holds unedited pseudo-labels, so that no edit is lost."""
    try:
        return has_valid_marker(label_path.read_bytes(), label_path.suffix)
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def shorten_class_name(name: str) -> str:
    """Return `name`, or its prefix and a hash if it is too long for a file name."""
    if len(escape_file_name(name).encode()) <= _MAX_CLASS_NAME_BYTES:
        return name
    return f"{name[:40]}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def get_devkit_path(directory: Path, split: str, class_name: str) -> Path:
    """Return the path of one class's devkit results."""
    return directory / escape_file_name(f"comp3_det_{split}_{shorten_class_name(class_name)}.txt")


@contextmanager
def _open_json_writer(context: WriterContext) -> Iterator[DetectionWriter]:
    """Write one JSON line per image."""
    class_indices = {class_name: index for index, class_name in enumerate(context.classes)}
    # JSON cannot represent -inf.
    thresholds = {
        class_name: max(0.0, float(threshold)) for class_name, threshold in context.thresholds.items()
    }
    with _open_text_output(context.output) as output:

        def write_detections(image: ImageFile, shape: tuple[int, ...], detections: Detections) -> None:
            record: dict[str, object] = {"image": image.id, "path": str(image.path)}
            if image.frame is not None:
                record |= {"frame": image.frame, "time": image.time}
            if image.page:
                record["page"] = image.page.number
            record |= {"width": shape[1], "height": shape[0], "thresholds": thresholds}
            record["detections"] = [
                {"label": label, "class_index": class_indices[label], "score": score, "box": box}
                for label, score, box in _iterate_rows(detections)
            ]
            print(json.dumps(record), file=output, flush=True)

        yield write_detections


@contextmanager
def _open_csv_writer(context: WriterContext) -> Iterator[DetectionWriter]:
    """Write one CSV row per detection."""
    with _open_csv_table(context, ["label", "score", "x0", "y0", "x1", "y1"]) as write_row:

        def write_detections(image: ImageFile, shape: tuple[int, ...], detections: Detections) -> None:
            for label, score, box in _iterate_rows(detections):
                write_row(image, [label, score, *box])

        yield write_detections


@contextmanager
def _open_counts_writer(context: WriterContext) -> Iterator[DetectionWriter]:
    """Write one CSV row per image, with one column per class."""
    with _open_csv_table(context, context.classes) as write_row:

        def write_detections(image: ImageFile, shape: tuple[int, ...], detections: Detections) -> None:
            class_counts = Counter(detections.labels.tolist())
            write_row(image, [class_counts[class_name] for class_name in context.classes])

        yield write_detections


@contextmanager
def _open_devkit_writer(context: WriterContext) -> Iterator[DetectionWriter]:
    """Write one file per class, even if empty. Scores have full precision, since rounding creates ties."""
    with ExitStack() as stack:
        file_by_class = {}
        for class_name in context.classes:
            path = get_devkit_path(context.directory, context.split, class_name)
            file_by_class[class_name] = stack.enter_context(_open_text_output(path))

        def write_detections(image: ImageFile, shape: tuple[int, ...], detections: Detections) -> None:
            voc_boxes = voc.convert_to_voc(detections.boxes).tolist()
            for label, score, corners in zip(
                detections.labels, detections.scores.tolist(), voc_boxes, strict=True
            ):
                print(image.id, score, *corners, file=file_by_class[label])

        yield write_detections


@contextmanager
def _open_coco_writer(context: WriterContext) -> Iterator[DetectionWriter]:
    """Write one JSON list, for pycocotools."""
    image_ids = assign_coco_image_ids(context.images)
    category_ids = assign_coco_category_ids(context.images, context.classes)
    separators = chain([""], repeat(","))
    with _open_text_output(context.output) as output:

        def write_detections(image: ImageFile, shape: tuple[int, ...], detections: Detections) -> None:
            for label, score, (x0, y0, x1, y1) in _iterate_rows(detections):
                record = {
                    "image_id": image_ids.get(image.id, image.id),
                    "category_id": category_ids[label],
                    "category_name": label,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "score": score,
                }
                output.write(f"{next(separators)}\n{json.dumps(record)}")

        output.write("[")
        yield write_detections
        output.write("\n]\n")


@contextmanager
def _open_xml_writer(context: WriterContext) -> Iterator[DetectionWriter]:
    """Write one VOC annotation per image."""

    def write_detections(image: ImageFile, shape: tuple[int, ...], detections: Detections) -> None:
        image_path = Path(str(image.path))
        if image.page:  # the stack's file name would pair these labels with all of its pages
            image_path = image_path.with_stem(image.id.rpartition("/")[2])
        content = voc.encode_annotation(image_path, shape, detections.boxes, detections.labels)
        _write_bytes(
            RESULT_FORMATS["xml"].get_label_path(context.directory, image), append_marker(content, ".xml")
        )

    yield write_detections


@contextmanager
def _open_yolo_writer(context: WriterContext) -> Iterator[DetectionWriter]:
    """Write one file per image with detections. An empty file cannot hold a marker, and means background."""
    class_names = choose_class_names(context.directory, context.layouts, context.images, context.classes)
    class_ids = {class_name: class_id for class_id, class_name in enumerate(class_names)}
    is_class_list_saved = False

    def write_detections(image: ImageFile, shape: tuple[int, ...], detections: Detections) -> None:
        nonlocal is_class_list_saved
        if not is_class_list_saved:  # a run that labels no image changes nothing
            _extend_class_list(context.directory / CLASS_LIST_FILENAME, class_names)
            is_class_list_saved = True
        label_path = RESULT_FORMATS["yolo"].get_label_path(context.directory, image)
        if label_path.name == CLASS_LIST_FILENAME:
            raise SeldetError(f"{image.path}: its labels would replace the list of classes; rename it")
        if len(detections):
            content = yolo.encode_labels(
                shape, detections.boxes, [class_ids[label] for label in detections.labels]
            )
            _write_bytes(label_path, append_marker(content, ".txt"))
        else:
            label_path.unlink(missing_ok=True)

    yield write_detections


RESULT_FORMATS = {
    "json": ResultFormat(_open_json_writer),
    "csv": ResultFormat(_open_csv_writer),
    "counts": ResultFormat(_open_counts_writer),
    "voc": ResultFormat(_open_devkit_writer, is_directory=True),
    "coco": ResultFormat(_open_coco_writer),
    "xml": ResultFormat(_open_xml_writer, is_directory=True, label_suffix=".xml"),
    "yolo": ResultFormat(_open_yolo_writer, is_directory=True, label_suffix=".txt"),
}


def _iterate_rows(detections: Detections) -> Iterator[tuple[str, float, list[float]]]:
    return zip(detections.labels.tolist(), detections.scores.tolist(), detections.boxes.tolist(), strict=True)


@contextmanager
def _open_csv_table(
    context: WriterContext, columns: Sequence[str]
) -> Iterator[Callable[[ImageFile, Sequence[object]], None]]:
    """Open a CSV file whose rows start with their image, escaping cells that a spreadsheet would evaluate."""
    strings = chain(context.classes, (str(image.path) for image in context.images))
    has_pages = any(image.page for image in context.images)
    with _open_text_output(context.output, newline="") as output:
        if context.output is not None and not all(string.isascii() for string in strings):
            output.write("\ufeff")  # Excel needs the byte order mark to detect UTF-8
        writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)

        def write_cells(*cells: object) -> None:
            writer.writerow(
                f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
                for cell in cells
            )

        def write_row(image: ImageFile, cells: Sequence[object]) -> None:
            video_cells = [image.frame, image.time] if context.has_video else []
            page_cells = [image.page and image.page.number] if has_pages else []
            write_cells(image.id, str(image.path), *video_cells, *page_cells, *cells)

        video_columns = ["frame", "time"] if context.has_video else []
        write_cells("image", "path", *video_columns, *["page"] * has_pages, *columns)
        yield write_row


def _extend_class_list(path: Path, class_names: Sequence[str]) -> None:
    """Append the `class_names` that the list lacks, keeping its existing bytes."""
    content = read_bytes(path) if path.exists() else b""
    if new_names := class_names[len(read_config(path).class_names) if content else 0 :]:
        newline = "\r\n" if b"\r\n" in content else "\n"
        existing_content = content.rstrip() + newline.encode() if content.strip() else b""
        _write_bytes(
            path, existing_content + "".join(class_name + newline for class_name in new_names).encode()
        )


def _write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def _open_text_output(path: Path | None, newline: str | None = None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline=newline) as file,
    ):
        yield file
