"""PASCAL VOC annotation files. VOC boxes are 1-based and inclusive; seldet's are 0-based and half-open."""

import math
import re
from pathlib import Path

import numpy as np
from lxml import etree
from numpy.typing import ArrayLike

from ...imaging.boxes import as_boxes
from ...runtime.arrays import Float64Array, FloatArray, StrArray
from ...runtime.errors import SeldetError
from ...runtime.files import normalize_text
from .annotation import (
    EMPTY_BOX,
    Annotation,
    Box,
    compute_bounding_box,
    parse_class_name,
    parse_number,
    read_bytes,
    rotate_box,
    round_shape,
)
from .pseudo_labels import has_valid_marker

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_COORDINATE_TAG_PATTERN = re.compile(r"([xy])(min|max|\d*|_\w+)")  # xmin, x1, x_left_top
_GEOMETRY_TAGS = ("bndbox", "robndbox", "polygon", "segm/box")
_VOC_OFFSET = np.array([1, 1, 0, 0])
_BOOLEAN_VALUES = {
    **dict.fromkeys(["", "0", "false", "no", "unspecified"], False),
    **dict.fromkeys(["1", "true", "yes"], True),
}


def convert_from_voc(corners: ArrayLike) -> Float64Array:
    """Convert VOC's `xmin, ymin, xmax, ymax` to seldet boxes `(N, 4)`."""
    return np.asarray(as_boxes(corners) - _VOC_OFFSET)


def convert_to_voc(boxes: ArrayLike) -> Float64Array:
    """Convert seldet boxes `(N, 4)` to VOC's `xmin, ymin, xmax, ymax`."""
    return np.asarray(as_boxes(boxes) + _VOC_OFFSET)


def read_annotation(path: Path) -> Annotation:
    """Read a VOC XML file.

    Parameters
    ----------
    path : Path

    Returns
    -------
    Annotation
        An object whose corners are missing or not numbers gets `EMPTY_BOX`.
    """
    content = read_bytes(path)
    root = _parse_xml(path, content)
    boxes, labels, difficult = [], [], []
    for element in root.iterfind("{*}object"):  # direct children only: a <part> has its own name and box
        if _get_text(element, "deleted") == "1":  # LabelMe keeps deleted objects
            continue
        location, difficult_text = f"{path}, line {element.sourceline}", _get_text(element, "difficult")
        class_name = parse_class_name(_get_text(element, "name"), f"{location}: an object needs a <name>")
        if (is_difficult := _BOOLEAN_VALUES.get(difficult_text.lower().removesuffix(".0"))) is None:
            raise SeldetError(f"{location}: <difficult> must be 0 or 1, got {difficult_text[:20]!r}")
        for box in _parse_object_boxes(element):
            boxes.append(box)
            labels.append(class_name)
            difficult.append(is_difficult)
    if not boxes and _get_text(root, "segmented") == "1":
        raise SeldetError(f"{path}: its objects are masks (<segmented> is 1) and have no boxes")
    return Annotation(
        as_boxes(boxes),
        np.array(labels, str),
        np.array(difficult, bool),
        round_shape(_get_number(root, "size/height"), _get_number(root, "size/width")),
        _get_text(root, "filename"),
        _get_text(root, "folder"),
        model_labelled=has_valid_marker(content, ".xml"),
    )


def encode_annotation(image_path: Path, shape: tuple[int, ...], boxes: FloatArray, labels: StrArray) -> bytes:
    """Serialize a VOC annotation in labelImg's layout.

    Parameters
    ----------
    image_path : Path
    shape : tuple of int
        The image's `(height, width, ...)`.
    boxes : ndarray of float, shape (N, 4)
        Rounded to integer pixels in the output.
    labels : ndarray of str, shape (N,)

    Returns
    -------
    bytes
        UTF-8 XML.
    """
    root = etree.Element("annotation")
    _add_children(root, folder=image_path.parent.name, filename=image_path.name)
    _add_children(etree.SubElement(root, "size"), width=shape[1], height=shape[0], depth=3)
    _add_children(root, segmented=0)
    for corners, label in zip(convert_to_voc(np.round(boxes)).astype(int), labels, strict=True):
        element = etree.SubElement(root, "object")
        _add_children(element, name=label, pose="Unspecified", truncated=0, difficult=0)
        _add_children(etree.SubElement(element, "bndbox"), **dict(zip(_CORNER_TAGS, corners, strict=True)))
    return etree.tostring(root, encoding="utf-8", pretty_print=True)


def _parse_object_boxes(element: etree._Element) -> list[Box]:
    """Return an object's boxes, or else the bounding boxes of its rotated box, polygon or mask."""
    degrees = 0.0
    for attribute in element.iterfind("{*}attributes/{*}attribute"):  # written by CVAT
        if _get_text(attribute, "name") == "rotation":
            degrees = _get_number(attribute, "value")
    for tag in _GEOMETRY_TAGS:
        boxes = [_parse_geometry(geometry) for geometry in element.iterfind(_add_namespace_wildcards(tag))]
        if any(box != EMPTY_BOX for box in boxes):
            return [rotate_box(box, degrees) for box in boxes] if tag == "bndbox" else boxes
    return [EMPTY_BOX]


def _parse_geometry(geometry: etree._Element) -> Box:
    if _get_text(geometry, "cx"):  # roLabelImg: centre, size and angle in radians
        x, y, width, height, angle = (_get_number(geometry, tag) for tag in ("cx", "cy", "w", "h", "angle"))
        box = compute_bounding_box([x - width / 2, x + width / 2], [y - height / 2, y + height / 2])
        box = rotate_box(box, math.degrees(angle % math.tau))
    else:
        coordinates: dict[str, list[float]] = {"x": [], "y": []}
        for element in geometry.iter(etree.Element):
            if match := _COORDINATE_TAG_PATTERN.fullmatch(_get_local_name(element).lower()):
                coordinates[match[1]].append(parse_number(element.text))
        box = (
            compute_bounding_box(coordinates["x"], coordinates["y"])
            if len(coordinates["x"]) > 1
            else EMPTY_BOX
        )
    return box if box == EMPTY_BOX else (box[0] - 1, box[1] - 1, box[2], box[3])


def _parse_xml(path: Path, content: bytes) -> etree._Element:
    try:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
        root = etree.fromstring(content.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise SeldetError(f"{path}: invalid XML: {' '.join(error.msg.split())}") from error
    if next(root.iter(etree.Entity), None) is not None:
        raise SeldetError(f"{path}: uses XML entities, which are not expanded; replace them with their text")
    if (root_tag := _get_local_name(root)) != "annotation":
        raise SeldetError(f"{path}: not a PASCAL VOC file: its root is <{root_tag}>, not <annotation>")
    for child in root.iterchildren(etree.Element):
        # Ignoring misplaced boxes would turn their objects into negatives.
        if (tag := _get_local_name(child)) != "object" and any(
            _get_local_name(element).lower() in _GEOMETRY_TAGS for element in child.iter(etree.Element)
        ):
            raise SeldetError(f"{path}, line {child.sourceline}: boxes belong in <object>, not <{tag}>")
    return root


def _get_local_name(element: etree._Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _add_namespace_wildcards(element_path: str) -> str:
    return "{*}" + element_path.replace("/", "/{*}")


def _get_text(element: etree._Element, element_path: str) -> str:
    text = element.findtext(_add_namespace_wildcards(element_path)) or ""
    return normalize_text(" ".join(text.split()))


def _get_number(element: etree._Element, element_path: str) -> float:
    return parse_number(_get_text(element, element_path))


def _add_children(parent: etree._Element, **children: object) -> None:
    for tag, content in children.items():
        # XML cannot hold control characters or the undecodable bytes of a file name.
        etree.SubElement(parent, tag).text = re.sub(
            "[\0-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(content)
        )
