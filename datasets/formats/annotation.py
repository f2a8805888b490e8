"""The types that all annotation readers return, and their shared parsing rules."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...runtime.arrays import BoolArray, Float64Array, StrArray
from ...runtime.errors import SeldetError
from ...runtime.files import normalize_text

MAX_FILE_BYTES = 10_000_000  # for one image's labels
MAX_NAME_LENGTH = 200
_MAX_MAGNITUDE = 1e15  # no box arithmetic overflows below this

type Box = tuple[float, float, float, float]
EMPTY_BOX = (0.0, 0.0, 0.0, 0.0)  # for an object whose corners are missing or not numbers


@dataclass(frozen=True, eq=False)
class Annotation:
    """One image's labels from one file.

    Attributes
    ----------
    boxes, labels, difficult, model_labelled, crowd, areas
        As for `Sample`.
    shape : tuple of int
        The `(height, width)` that the file declares, or zeros.
    filename, directory_name : str
        The image location that the file declares, or empty strings.
    is_normalized : bool
        Whether `boxes` are fractions of the image size rather than pixels.
    """

    boxes: Float64Array
    labels: StrArray
    difficult: BoolArray
    shape: tuple[int, int] = (0, 0)
    filename: str = ""
    directory_name: str = ""
    is_normalized: bool = False
    model_labelled: bool = False
    crowd: BoolArray | None = None
    areas: Float64Array | None = None


@dataclass(frozen=True, eq=False)
class LabelSource:
    """One image's labels, parsed on demand by `read`. `image_name` is its entry in a multi-image file."""

    path: Path
    read: Callable[[], Annotation]
    image_name: str = ""
    coco_id: int | str | None = None
    class_ids: Mapping[str, int] | None = None
    model_labelled: bool = False

    def __str__(self) -> str:
        return f"{self.path}, image {self.image_name}" if self.image_name else str(self.path)


def raise_annotation_error(message: str) -> Annotation:
    """Raise `SeldetError`. This is the `read` of a source that is already known to be invalid."""
    raise SeldetError(message)


def read_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Read a label file of at most `max_bytes`."""
    try:
        if path.stat().st_size > max_bytes:
            raise SeldetError(f"{path}: larger than the limit of {max_bytes:,} bytes for this file type")
        return path.read_bytes()
    except OSError as error:
        raise SeldetError(f"{path}: {error.strerror or error}") from error


def parse_class_name(text: str, error_prefix: str) -> str:
    """Normalize a class name. If it is invalid, raise an error that starts with `error_prefix`."""
    class_name = normalize_text(" ".join(text.split()))
    if not 0 < len(class_name) <= MAX_NAME_LENGTH or any(
        "\ud800" <= character <= "\udfff" for character in class_name
    ):
        raise SeldetError(f"{error_prefix} of 1 to {MAX_NAME_LENGTH} characters")
    return class_name


def parse_number(value: Any) -> float:
    """Convert `value` to a float, or to NaN if it is not numeric or is out of range."""
    try:
        return number if abs(number := float(value)) < _MAX_MAGNITUDE else math.nan
    except TypeError, ValueError, OverflowError:
        return math.nan


def round_shape(height: float, width: float) -> tuple[int, int]:
    """Round a declared image size. Return zeros unless both sides are positive."""
    return (round(height), round(width)) if height > 0 and width > 0 else (0, 0)


def compute_bounding_box(xs: list[float], ys: list[float]) -> Box:
    """Return the bounding box of a polygon, or of two corners in any order.

    >>> compute_bounding_box([5, 1], [2, 9]), compute_bounding_box([1, math.nan], [2, 9]) == EMPTY_BOX
    ((1, 2, 5, 9), True)
    """
    if not xs or len(xs) != len(ys) or math.isnan(sum(xs) + sum(ys)):
        return EMPTY_BOX
    return min(xs), min(ys), max(xs), max(ys)


def rotate_box(box: Box, degrees: float) -> Box:
    """Return the axis-aligned bounding box of `box` rotated about its centre.

    >>> rotate_box((0, 20, 50, 30), 90)
    (20.0, 0.0, 30.0, 50.0)
    """
    if not degrees or math.isnan(degrees):
        return box
    x0, y0, x1, y1 = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = (x1 - x0) * cos + (y1 - y0) * sin, (x1 - x0) * sin + (y1 - y0) * cos
    xs = [round((x0 + x1 + offset) / 2, 6) for offset in (-width, width)]  # cos 90° is not exactly 0
    ys = [round((y0 + y1 + offset) / 2, 6) for offset in (-height, height)]
    return compute_bounding_box(xs, ys)
