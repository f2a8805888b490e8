"""COCO JSON: one file for many images. A box is `left, top, width, height`, 0-based."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...imaging.boxes import as_boxes
from ...runtime.errors import SeldetError
from .annotation import (
    EMPTY_BOX,
    Annotation,
    Box,
    LabelSource,
    compute_bounding_box,
    parse_class_name,
    parse_number,
    raise_annotation_error,
    read_bytes,
    rotate_box,
    round_shape,
)

MAX_JSON_BYTES = 1_000_000_000  # twice COCO's train2017

_SECTIONS = ("images", "annotations", "categories")
_HEADER_BYTES = 65_536
_OTHER_TASK_PREFIXES = ("captions_", "stuff_", "panoptic_", "person_keypoints_", "image_info_", "labels_")
_CROWD_FLAGS = {None: False, 0: False, "0": False, 1: True, "1": True}

type Record = dict[str, Any]


def read_json(path: Path, object_hook: Callable[[Record], Any] | None = None) -> Any:
    """Parse a JSON file, raising `SeldetError` if it is invalid."""
    try:
        return json.loads(read_bytes(path, MAX_JSON_BYTES), object_hook=object_hook)
    except SeldetError:
        raise
    except UnicodeError:
        raise SeldetError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SeldetError(f"{path}: invalid JSON: {error}") from None


def is_coco_candidate(path: Path) -> bool:
    """Return whether a JSON file's name and header suggest COCO labels, not results or another format."""
    for prefix in _OTHER_TASK_PREFIXES:
        if (
            path.name.startswith(prefix)
            and path.with_name(path.name.replace(prefix, "instances_", 1)).exists()
        ):
            return False
    try:
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES).replace(b"\0", b"")  # also matches UTF-16
    except OSError:
        return True  # `read_coco` reports the error
    if not header.strip():  # a failed export may leave an empty file
        return any(keyword in path.name for keyword in ("coco", "annotations", "instances"))
    is_list = header.lstrip().startswith(b"[")
    return not is_list and any(f'"{section}"'.encode() in header for section in _SECTIONS)


def read_coco(path: Path) -> list[LabelSource] | None:
    """Read a COCO annotation file.

    Parameters
    ----------
    path : Path

    Returns
    -------
    list of LabelSource, or None
        One source per image, or None if the JSON is not COCO.
    """
    content = read_json(path, _replace_segmentation_with_box)
    if not isinstance(content, dict) or not {"images", "annotations"} <= content.keys():
        return None
    images, objects, categories = (_get_section(path, content, name) for name in _SECTIONS)
    class_names: dict[str, str] = {}
    for category in categories:
        key, name = _get_id_key(category.get("id")), category.get("name")
        error_prefix = f"{path}: category {key[:20]} needs a name"
        name = parse_class_name(str(name) if isinstance(name, str | int) else "", error_prefix)
        if (
            not key.removeprefix("-").isdecimal()
            or len(key) > 18
            or class_names.setdefault(key, name) != name
        ):
            raise SeldetError(f"{path}: the category {name!r} needs a unique integer id")
    # Roboflow adds an unused category, often with the name of a used one.
    object_counts = Counter(_get_id_key(record.get("category_id")) for record in objects)
    class_ids = {
        class_names[key]: int(key) for key in sorted(class_names, key=lambda key: object_counts[key])
    }

    objects_by_image = defaultdict(list)
    for record in objects:
        objects_by_image[_get_id_key(record.get("image_id"))].append(record)
    id_counts = Counter(_get_id_key(image.get("id")) for image in images)
    sources = []
    for image_number, image in enumerate(images, 1):
        coco_id, image_name = image.get("id"), image.get("file_name") or image.get("coco_url")
        if not isinstance(coco_id, int | float | str) or not isinstance(image_name, str):
            raise SeldetError(f"{path}: image {image_number} needs an id and a file_name")
        key, location = _get_id_key(coco_id), f"{path}, image {image_name}"
        reader = partial(_parse_annotation, location, image, objects_by_image[key], class_names)
        if id_counts[key] > 1:
            reader = partial(raise_annotation_error, f"{location}: {id_counts[key]} images have the id {key}")
        sources.append(LabelSource(path, reader, image_name, _normalize_id(coco_id), class_ids))
    for key in sorted(objects_by_image.keys() - id_counts.keys()):
        message = f'{path}: objects have the image_id {key[:50]}, which is not in "images"'
        sources.append(LabelSource(path, partial(raise_annotation_error, message), f"image_id {key[:50]}"))
    return sources


def _get_section(path: Path, content: Record, section_name: str) -> list[Record]:
    section = content.get(section_name)
    if not isinstance(section, list) or not all(isinstance(record, dict) for record in section):
        raise SeldetError(f'{path}: a COCO file needs a list of objects as its "{section_name}"')
    return section


def _normalize_id(raw_id: int | float | str) -> int | str:
    if isinstance(raw_id, float):
        return int(raw_id) if raw_id.is_integer() else str(raw_id)
    return raw_id


def _get_id_key(raw_id: Any) -> str:
    """Return the canonical string of an id, which tools write as 1, 1.0 or "1", even within one file."""
    return str(_normalize_id(raw_id))


def _replace_segmentation_with_box(record: Record) -> Record:
    """Drop a segmentation as soon as it is parsed, since segmentations are most of a file's size."""
    segmentation = record.pop("segmentation", None)
    if segmentation and isinstance(segmentation, list) and _parse_bbox(record) == EMPTY_BOX:
        polygons = segmentation if all(isinstance(part, list) for part in segmentation) else [segmentation]
        coordinates = [parse_number(coordinate) for polygon in polygons for coordinate in polygon]
        x0, y0, x1, y1 = compute_bounding_box(coordinates[::2], coordinates[1::2])
        record["bbox"] = [x0, y0, x1 - x0, y1 - y0]
    return record


def _parse_bbox(record: Record) -> Box:
    bbox = record.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        return EMPTY_BOX
    x, y, width, height = map(parse_number, bbox)
    return compute_bounding_box([x, x + width], [y, y + height])


def _parse_annotation(
    location: str, image: Record, objects: list[Record], class_names: dict[str, str]
) -> Annotation:
    boxes, labels, crowd_flags, areas = [], [], [], []
    for record in objects:
        category_key, crowd_flag = _get_id_key(record.get("category_id")), record.get("iscrowd")
        if category_key not in class_names:
            raise SeldetError(f'{location}: the category_id {category_key[:20]} is not in "categories"')
        if isinstance(crowd_flag, list | dict) or crowd_flag not in _CROWD_FLAGS:
            raise SeldetError(f"{location}: iscrowd must be 0 or 1, got {str(crowd_flag)[:20]!r}")
        attributes = record.get("attributes")  # written by CVAT
        degrees = parse_number(attributes.get("rotation")) if isinstance(attributes, dict) else 0
        x0, y0, x1, y1 = box = rotate_box(_parse_bbox(record), degrees)
        area = parse_number(record.get("area"))
        boxes.append(box)
        labels.append(class_names[category_key])
        crowd_flags.append(_CROWD_FLAGS[crowd_flag])
        areas.append((x1 - x0) * (y1 - y0) if math.isnan(area) else area)
    shape = round_shape(parse_number(image.get("height")), parse_number(image.get("width")))
    is_crowd = np.array(crowd_flags, bool)
    return Annotation(
        as_boxes(boxes), np.array(labels, str), is_crowd, shape, crowd=is_crowd, areas=np.array(areas)
    )
