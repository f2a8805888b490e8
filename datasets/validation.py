"""Dataset validation before training: every image is decoded and every box is checked."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..imaging.boxes import clip_boxes, compute_box_areas
from ..runtime.arrays import Float64Array, UInt8Array
from ..runtime.cache.store import Cache
from ..runtime.errors import SeldetError
from ..runtime.parallel.workers import Workers
from .formats.voc import convert_to_voc
from .samples import Dataset, Problem, Sample

_MAX_UNIFORM_RANGE = 2  # grey levels


def check_dataset(dataset: Dataset, workers: Workers) -> Dataset:
    """Validate a dataset for training.

    Undecodable images, and uniform images with objects, are excluded. Boxes are clipped to their image. An
    invalid box is marked difficult: an object is there, so it is neither a positive nor a negative.

    Parameters
    ----------
    dataset : Dataset
    workers : Workers

    Returns
    -------
    Dataset
        The valid samples, with every error appended to `problems`. They are sorted by id, so that a model
        does not depend on the order of a split list or a COCO file.
    """
    samples, problems = [], list(dataset.problems)
    image_problems = workers.map(partial(_check_image, workers.cache), dataset.samples, "checking images")
    for sample, image_problem in zip(dataset.samples, image_problems, strict=True):
        box_errors = find_box_errors(sample)
        problems += [Problem(f"{message}; excluded", kind="bad box") for message in box_errors.values()]
        if image_problem:
            problems.append(image_problem)
            continue
        difficult = sample.difficult.copy()
        difficult[list(box_errors)] = True
        sorted_corners = np.sort(sample.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        samples.append(replace(sample, boxes=clip_boxes(sorted_corners, sample.shape), difficult=difficult))
    samples.sort(key=lambda sample: sample.id)
    return replace(dataset, samples=tuple(samples), problems=tuple(problems))


def find_box_errors(sample: Sample) -> dict[int, str]:
    """Find the boxes that cannot be used for training.

    Parameters
    ----------
    sample : Sample

    Returns
    -------
    dict of int to str
        An error message for each invalid box, by ascending object index.
    """
    boxes = sample.boxes
    clipped_boxes = clip_boxes(boxes, sample.shape) if all(sample.shape) else boxes
    is_mostly_outside = compute_box_areas(clipped_boxes) < compute_box_areas(boxes) / 2
    mask_by_reason = {
        "has corners that are missing or not numbers": ~boxes.any(axis=1),
        "is inverted": _compute_min_sides(boxes) < 0,
        "is empty or a single pixel across": _compute_min_sides(boxes) <= 1,
        "lies outside the image": is_mostly_outside | (_compute_min_sides(clipped_boxes) <= 1),
    }
    file_boxes = convert_to_voc(boxes) if str(sample.annotation_path).lower().endswith(".xml") else boxes
    errors: dict[int, str] = {}
    for reason, mask in mask_by_reason.items():
        for index in np.flatnonzero(mask).tolist():
            corners = ", ".join(f"{corner:g}" for corner in file_boxes[index])
            detail = f"{sample.labels[index]} at {corners}" if boxes[index].any() else sample.labels[index]
            errors.setdefault(
                index, f"{_format_location(sample)}: the box of object {index + 1} ({detail}) {reason}"
            )
    return dict(sorted(errors.items()))


def _compute_min_sides(boxes: Float64Array) -> Float64Array:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).min(axis=1))


def _format_location(sample: Sample) -> str:
    is_coco = str(sample.annotation_path).lower().endswith(".json")
    return f"{sample.annotation_path}, image {sample.id}" if is_coco else str(sample.annotation_path)


def _check_image(cache: Cache, sample: Sample) -> Problem | None:
    if sample.path is None:
        return Problem(f"{_format_location(sample)}: no image file of this name; excluded", kind="no image")
    try:
        cache_entry = cache.get_or_compute(
            "checked", sample.compute_digest(), partial(_compute_channel_ranges, sample)
        )
        channel_ranges = cache_entry["ranges"]
    except SeldetError as error:
        return Problem(f"{error}; excluded", kind="unreadable image")
    if len(sample.boxes) and channel_ranges.max() <= _MAX_UNIFORM_RANGE:
        return Problem(
            f"{sample.path}: has objects, but decodes to a uniform colour; excluded", kind="uniform image"
        )
    return None


def _compute_channel_ranges(sample: Sample) -> dict[str, UInt8Array]:
    pixels = sample.read()
    # Reduce rows first: NumPy is slow to reduce over a last axis of length 3.
    return {"ranges": pixels.max(axis=0).max(axis=0) - pixels.min(axis=0).min(axis=0)}
