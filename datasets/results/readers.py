"""Detection readers for VOC devkit files, COCO results, YOLO predictions and seldet's JSON Lines."""

import json
import re
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ...runtime.errors import SeldetError
from ...runtime.files import PathLike, normalize_text, read_lines
from ..formats import coco, yolo
from ..formats.voc import convert_from_voc
from ..formats.yolo_config import CLASS_LIST_FILENAME, find_nearest_config
from ..paths import parse_split_name
from ..samples import Dataset, Problem
from .table import DetectionTable, DetectionTableBuilder
from .writers import shorten_class_name

_DEVKIT_PREFIX_PATTERN = re.compile(r"(comp\d.*?_)?det_")


def read_results(path: PathLike, dataset: Dataset) -> DetectionTable:
    """Read the detections of any detector on a dataset's images.

    Parameters
    ----------
    path : path
        A results file, or a directory of text files. The format is detected.
    dataset : Dataset

    Returns
    -------
    DetectionTable
    """
    path = Path(path)
    if not path.exists():
        raise SeldetError(f"{path}: no such file or directory")
    builder = DetectionTableBuilder(path, dataset)
    if path.is_file() and path.suffix.lower() in (".json", ".jsonl"):
        if not (first_line := next(read_lines(path), (0, ""))[1]):
            raise SeldetError(f"{path}: the file is empty")
        return _read_coco(builder) if first_line.startswith("[") else _read_json_lines(builder)

    directory = path if path.is_dir() else path.parent
    text_files = sorted(path.rglob("[!.]*.[tT][xX][tT]")) if path.is_dir() else [path]
    image_indices = {
        file: builder.find_image_index(file.relative_to(directory).with_suffix("").as_posix())
        for file in text_files
    }
    devkit_files = _find_devkit_files([file for file in text_files if file.parent == directory], dataset)
    if any(
        image_indices[devkit_files[class_name]] is None
        for class_name in dataset.classes
        if class_name in devkit_files
    ):
        return _read_devkit(builder, devkit_files)
    yolo_files = {
        file: index for file, index in image_indices.items() if index is not None or yolo.is_label_file(file)
    }
    if yolo_files:
        return _read_yolo(builder, yolo_files)
    example_filename = f"comp3_det_{dataset.split or 'test'}_{next(iter(dataset.classes), 'CLASS')}.txt"
    raise SeldetError(
        f"{path}: not a model, and no results for this dataset's classes, "
        f"such as {example_filename}, or its images"
    )


def _read_coco(builder: DetectionTableBuilder) -> DetectionTable:
    path, records = builder.path, coco.read_json(builder.path)
    try:
        image_keys = {_get_image_key(record) for record in records if "file_name" not in record}
        category_ids = {int(record["category_id"]) for record in records if "category_name" not in record}
    except ValueError, KeyError, TypeError, OverflowError:
        raise SeldetError(f"{path}: each COCO result needs an image_id and a category_id") from None
    image_indices, class_names = (
        _resolve_coco_images(builder, image_keys),
        _resolve_categories(builder, category_ids),
    )
    for record_number, record in enumerate(records, 1):
        try:
            image_key = _get_image_key(record)
            image_index = (
                builder.find_image_index(image_key) if "file_name" in record else image_indices[image_key]
            )
            label = (
                record["category_name"]
                if "category_name" in record
                else class_names[int(record["category_id"])]
            )
            builder.add_detection(
                image_index, image_key, normalize_text(label.strip()), [record["score"], *record["bbox"]]
            )
        except ValueError, KeyError, TypeError, AttributeError, OverflowError:
            raise SeldetError(
                f"{path}: result {record_number} needs a score, and a bbox of four numbers"
            ) from None
    return builder.build_table(lambda boxes: np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]))


def _get_image_key(record: dict[str, Any]) -> str:
    # Ids exported from a float array end with ".0".
    return str(record["file_name" if "file_name" in record else "image_id"]).removesuffix(".0")


def _resolve_coco_images(builder: DetectionTableBuilder, image_keys: set[str]) -> dict[str, int | None]:
    """Map image ids to sample indices. Without a COCO dataset, an id is the image's name, or its integer."""
    samples = builder.dataset.samples
    index_by_key: dict[str, int] = {}
    for index, sample in enumerate(samples):
        unpadded_id = sample.id.lstrip("0") or "0" if sample.id.isdecimal() else sample.id
        key = unpadded_id if sample.coco_id is None else str(sample.coco_id)
        if index_by_key.setdefault(key, index) != index and key in image_keys and sample.coco_id is not None:
            raise SeldetError(
                f"{builder.path}: several images have the id {key}; pass one COCO file or split"
            )
    if any(sample.coco_id is not None for sample in samples):
        return {
            key: index_by_key.get(key, None if key.isdecimal() else builder.find_image_index(key))
            for key in image_keys
        }
    return {
        key: index_by_key.get(key) if (image_index := builder.find_image_index(key)) is None else image_index
        for key in image_keys
    }


def _resolve_categories(builder: DetectionTableBuilder, category_ids: set[int]) -> dict[int, str]:
    """Map the `category_ids` of results without a `category_name` to class names."""
    dataset = builder.dataset
    class_names = _collect_class_names(builder) if category_ids else {}
    if not category_ids or any(sample.coco_id is not None for sample in dataset.samples):
        return {
            category_id: class_names.get(category_id, f"category {category_id}")
            for category_id in category_ids
        }
    if len(category_ids) == len(dataset.classes) == 1 and len(class_names) <= 1:
        return dict.fromkeys(category_ids, dataset.classes[0])
    # Ultralytics versions number a YOLO dataset's categories from either 0 or 1.
    offsets = [
        offset
        for offset in (0, 1)
        if all(category_id - offset in class_names for category_id in category_ids)
    ]
    if len(offsets) != 1:
        raise SeldetError(
            f"{builder.path}: cannot determine the class of category_id {max(category_ids)}; pass the COCO "
            "file that these results refer to as the dataset, or add a category_name to each result"
        )
    return {category_id: class_names[category_id - offsets[0]] for category_id in category_ids}


def _collect_class_names(builder: DetectionTableBuilder) -> dict[int, str]:
    """Return the dataset's class names by class id; empty if it has no ids."""
    class_names: dict[int, str] = {}
    for class_ids in {id(sample.class_ids): sample.class_ids for sample in builder.dataset.samples}.values():
        for class_name, class_id in (class_ids or {}).items():
            if class_names.setdefault(class_id, class_name) != class_name:
                raise SeldetError(
                    f"{builder.path}: the datasets have different names for class id {class_id}"
                )
    return class_names


def _read_yolo(builder: DetectionTableBuilder, image_indices: Mapping[Path, int | None]) -> DetectionTable:
    """Read the output of Ultralytics' `save_txt` with `save_conf`: one file per image with detections."""
    samples, has_missing_scores = builder.dataset.samples, False
    class_names = find_nearest_config(next(iter(image_indices)).parent).class_names
    if not class_names and all(sample.coco_id is None for sample in samples):  # COCO ids are not YOLO ids
        class_names = _collect_class_names(builder)
    class_names = class_names or {
        int(class_name): class_name for class_name in builder.dataset.classes if class_name.isdecimal()
    }
    for file, image_index in image_indices.items():
        rows = yolo.read_rows(file)
        height, width = (1, 1) if image_index is None else samples[image_index].shape
        if not height * width:
            raise SeldetError(f"{file}: YOLO boxes need the image size, which is unknown")
        has_missing_scores |= bool(np.isnan(rows.scores).any())
        scores_and_boxes = np.column_stack(
            [np.nan_to_num(rows.scores, nan=1), rows.boxes * ([width, height] * 2)]
        )
        for class_id, score_and_box in zip(rows.class_ids.tolist(), scores_and_boxes.tolist(), strict=True):
            if class_id not in class_names:
                raise SeldetError(
                    f"{file}: class {class_id} has no name; add a {CLASS_LIST_FILENAME} to its directory"
                )
            builder.add_detection(image_index, file.stem, class_names[class_id], score_and_box)
    if has_missing_scores:
        consequence = "precision and recall are valid, but AP is not meaningful; write them with scores"
        builder.problems.append(Problem(f"{builder.path}: these boxes have no scores, so {consequence}"))
    return builder.build_table()


def _read_json_lines(builder: DetectionTableBuilder) -> DetectionTable:
    thresholds: dict[str, float] = {}
    missing_samples = dict(enumerate(builder.dataset.samples))
    for line_number, line in read_lines(builder.path):
        try:
            record = json.loads(line)
            image_name = str(record["image"])
            image_index = builder.find_image_index(image_name)
            for detection in record["detections"]:
                label = normalize_text(detection["label"])
                builder.add_detection(image_index, image_name, label, [detection["score"], *detection["box"]])
            thresholds |= {
                class_name: float(value) for class_name, value in dict(record.get("thresholds", {})).items()
            }
        except ValueError, KeyError, TypeError, OverflowError, RecursionError:
            raise SeldetError(
                f"{builder.path}, line {line_number}: not a record of `seldet detect`, "
                "nor a list of COCO results"
            ) from None
        if image_index is not None:
            missing_samples.pop(image_index, None)
    if missing_samples:
        summary = f"{len(missing_samples)} of the images, such as {next(iter(missing_samples.values())).id!r}"
        builder.problems.append(
            Problem(f"{builder.path}: no record of {summary}; their objects count as false negatives")
        )
    score_cutoffs = {class_name: threshold for class_name, threshold in thresholds.items() if threshold > 0}
    return builder.build_table(score_cutoffs=score_cutoffs if thresholds else None)


def _read_devkit(builder: DetectionTableBuilder, file_by_class: Mapping[str, Path]) -> DetectionTable:
    for label, file in file_by_class.items():
        for line_number, line in read_lines(file):
            image_name, *fields = line.rsplit(maxsplit=5)  # from the right, since an id may contain spaces
            try:
                builder.add_detection(builder.find_image_index(image_name), image_name, label, fields)
            except ValueError:
                raise SeldetError(
                    f"{file}, line {line_number}: expected 'image score xmin ymin xmax ymax', "
                    f"got {line[:100]!r}"
                ) from None
    return builder.build_table(convert_from_voc)


def _find_devkit_files(text_files: list[Path], dataset: Dataset) -> dict[str, Path]:
    """Map class names to their files. If there are results for several splits, use the dataset's split."""
    class_by_short_name = {shorten_class_name(class_name): class_name for class_name in dataset.classes}
    entries = [
        (file, *split_and_class)
        for file in text_files
        if (split_and_class := _parse_devkit_name(file, dataset.split, class_by_short_name))
    ]
    file_by_class: dict[str, Path] = {}
    for file, _, short_name in [entry for entry in entries if entry[1] == dataset.split] or entries:
        class_name = class_by_short_name.get(short_name, short_name)
        if file_by_class.setdefault(class_name, file) != file:
            raise SeldetError(
                f"{file.parent}: both {file_by_class[class_name].name} and {file.name} "
                f"are results for {class_name}"
            )
    return file_by_class


def _parse_devkit_name(file: Path, split: str | None, classes: Container[str]) -> tuple[str, str] | None:
    """Parse `comp3_det_<split>_<class>.txt` or `<class>.txt`. Both names may contain underscores."""
    stem = normalize_text(unquote(file.stem))
    if stem in classes:
        return "", stem
    if not (prefix := _DEVKIT_PREFIX_PATTERN.match(stem)):
        return None
    split_and_class = stem[prefix.end() :]
    candidates = [
        (split_and_class[:index], split_and_class[index + 1 :])
        for index, character in enumerate(split_and_class)
        if character == "_"
    ]
    best_candidates = (
        [candidate for candidate in candidates if candidate[0] == split]
        or [candidate for candidate in candidates[:1] if parse_split_name(candidate[0])]
        or [candidate for candidate in candidates if candidate[1] in classes]
        or candidates
    )
    return next(iter(best_candidates), None)
