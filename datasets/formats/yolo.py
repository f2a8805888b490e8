"""YOLO text: one line per object, with its class id and its normalized centre and size."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...imaging.boxes import as_boxes
from ...runtime.arrays import Float64Array, FloatArray, Int64Array
from ...runtime.errors import SeldetError
from ...runtime.files import read_lines
from .annotation import Annotation, compute_bounding_box, parse_number, read_bytes
from .pseudo_labels import has_valid_marker

_CLASS_ID_PATTERN = re.compile(r"[0-9]{1,9}(\.0*)?|[0-9]\.[0-9]+e\+0[0-8]")  # also numpy.savetxt's format
_FIRST_ROW_PATTERN = re.compile(rb"(\xef\xbb\xbf)?\s*\d+([ \t]+[01]?\.\d+){4}")
_MAX_NORMALIZED_SIZE = 2  # a box with both sides at least this large is in pixels


class YoloRows(NamedTuple):
    """A file's `class_ids` `(N,)`, normalized `boxes` `(N, 4)`, and `scores` `(N,)`, NaN where absent."""

    class_ids: Int64Array
    boxes: Float64Array
    scores: Float64Array


def read_rows(path: Path, has_keypoints: bool = False) -> YoloRows:
    """Parse labels or predictions: boxes or polygons with an optional score, or boxes with keypoints."""
    class_ids, boxes, scores = [], [], []
    for line_number, line in read_lines(path):
        class_field, *fields = line.split()
        numbers = [parse_number(field) for field in (fields[:4] if has_keypoints else fields)]
        has_decimal_commas = "," in line
        if (
            len(numbers) < 4
            or has_decimal_commas
            or not _CLASS_ID_PATTERN.fullmatch(class_field)
            or not float(class_field).is_integer()
        ):
            raise SeldetError(
                f"{path}, line {line_number}: expected YOLO's 'class x y width height', got {line[:100]!r}"
            )
        scores.append(numbers.pop() if len(numbers) % 2 else math.nan)
        if len(numbers) == 4:
            x, y, width, height = numbers
            numbers = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        x0, y0, x1, y1 = box = compute_bounding_box(numbers[::2], numbers[1::2])
        if min(x1 - x0, y1 - y0) >= _MAX_NORMALIZED_SIZE:
            raise SeldetError(f"{path}, line {line_number}: YOLO coordinates must be from 0 to 1, not pixels")
        class_ids.append(int(float(class_field)))
        boxes.append(box)
    return YoloRows(np.array(class_ids, np.int64), as_boxes(boxes), np.array(scores, float))


def read_labels(path: Path, class_names: Mapping[int, str], has_keypoints: bool = False) -> Annotation:
    """Read a YOLO label file.

    Parameters
    ----------
    path : Path
    class_names : mapping of int to str
        Names by class id. If empty, each class is named by its id.
    has_keypoints : bool
        Whether the columns after the box are keypoints, which are ignored.

    Returns
    -------
    Annotation
        With normalized boxes.
    """
    model_labelled = has_valid_marker(read_bytes(path), ".txt")
    rows = read_rows(path, has_keypoints)
    if np.any(rows.scores % 1 > 0):  # an integer in that column is CVAT's track id
        raise SeldetError(f"{path}: its lines end with scores, so they are predictions and not labels")
    class_ids = rows.class_ids.tolist()
    if class_names and (unknown_ids := set(class_ids) - class_names.keys()):
        raise SeldetError(
            f"{path}: class {min(unknown_ids)} has no name; "
            f"named ids are {min(class_names)} to {max(class_names)}"
        )
    labels = np.array([class_names.get(class_id, str(class_id)) for class_id in class_ids], str)
    return Annotation(
        rows.boxes, labels, np.zeros(len(labels), bool), is_normalized=True, model_labelled=model_labelled
    )


def is_label_file(path: Path) -> bool:
    """Return whether a text file starts with a YOLO row."""
    try:
        with path.open("rb") as file:
            return bool(_FIRST_ROW_PATTERN.match(file.read(256)))
    except OSError:
        return False


def encode_labels(shape: tuple[int, ...], boxes: FloatArray, class_ids: Sequence[int]) -> bytes:
    """Serialize the pixel `boxes` `(N, 4)` of an image of `shape` as YOLO rows."""
    corners = boxes / np.array([shape[1], shape[0]] * 2)
    rows = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    return b"\n".join(
        b"%d %.6f %.6f %.6f %.6f" % (class_id, *row) for class_id, row in zip(class_ids, rows, strict=True)
    )
