"""Copy-paste augmentation: training images with many of the dataset's objects pasted side by side.

A network's patch embeddings depend on an object's surroundings. A head that was trained only on isolated
objects would misclassify one in a crowd.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from ...datasets import Sample
from ...imaging.boxes import clip_boxes, compute_box_areas, compute_iou_matrix, expand_boxes
from ...imaging.io.images import resize_image
from ...runtime.arrays import Float64Array, Int64Array, IntArray, UInt8Array
from ...runtime.cache.store import compute_digest
from ..context import TrainingContext
from .training_set import TrainingSet

_MAX_AREA_FRACTION = 0.02  # of an image: larger objects leave no room for a crowd
# A dataset has crowds already if this fraction of its objects have this many neighbours within this margin.
_MIN_CROWDED_FRACTION, _MIN_NEIGHBOUR_COUNT, _NEIGHBOUR_MARGIN = 0.1, 3, 0.35
_FILL_FRACTIONS = (1.0, 0.5)  # of the paste positions, for each synthetic image of a fold
_MAX_PASTED_OBJECTS = 196
_MAX_SOURCE_IMAGES = 8
_CROP_MARGIN, _MAX_GAP = 0.05, 0.3  # fractions of an object's size


class _ObjectCrop(NamedTuple):
    """The `region` of the image `source` around one `box`, and its `scale` in the background image."""

    source: Sample
    region: Int64Array
    box: Float64Array
    label: str
    scale: float


@dataclass(frozen=True, eq=False)
class _CopyPasteSample(Sample):
    """The image `background`, with `crops` pasted into the boxes `destinations`."""

    background: Sample = field(kw_only=True)
    crops: Sequence[_ObjectCrop] = field(kw_only=True)
    destinations: Int64Array = field(kw_only=True)
    key: str = field(kw_only=True)

    def read(self, min_side: int | None = None) -> UInt8Array:
        pixels, read_source = self.background.read().copy(), cache(lambda source: source.read())
        for crop, (left, top, right, bottom) in zip(self.crops, self.destinations, strict=True):
            x0, y0, x1, y1 = crop.region
            crop_pixels = np.ascontiguousarray(read_source(crop.source)[y0:y1, x0:x1])
            pixels[top:bottom, left:right] = resize_image(crop_pixels, (bottom - top, right - left))
        return pixels

    def compute_digest(self) -> str:
        return self.key


def add_copy_paste_samples(context: TrainingContext) -> TrainingContext:
    """Add synthetic crowds to each fold, made of that fold's images, if the dataset needs them."""
    training_set, rng = context.training_set, np.random.default_rng(context.seed)
    if not (context.recipe.adapt and _needs_copy_paste(training_set)):
        return context
    samples, folds = list(training_set.samples), []
    for fold in context.folds:
        source_indices = [index for index in fold if training_set.ground_truth[index].is_positive.any()]
        new_samples = [
            _build_sample(
                training_set, rng.permutation(source_indices)[:_MAX_SOURCE_IMAGES], fill_fraction, rng
            )
            for fill_fraction in _FILL_FRACTIONS
            if source_indices
        ]
        folds.append(np.append(fold, len(samples) + np.arange(len(new_samples))))
        samples += new_samples
    return context._replace(training_set=training_set.replace_samples(samples), folds=folds)


def _needs_copy_paste(training_set: TrainingSet) -> bool:
    """Return whether the objects are small enough to form crowds, but rarely do."""
    area_fractions, neighbour_counts = [], []
    for sample, ground_truth in zip(training_set.samples, training_set.ground_truth, strict=True):
        boxes = sample.boxes[ground_truth.is_positive]
        area_fractions += (compute_box_areas(boxes) / np.prod(sample.shape)).tolist()
        is_neighbour = compute_iou_matrix(expand_boxes(boxes, _NEIGHBOUR_MARGIN), sample.boxes) > 0
        neighbour_counts += (is_neighbour.sum(axis=1) - 1).tolist()
    crowded_fraction = np.mean(np.array(neighbour_counts) >= _MIN_NEIGHBOUR_COUNT)
    return bool(np.median(area_fractions) < _MAX_AREA_FRACTION and crowded_fraction < _MIN_CROWDED_FRACTION)


def _build_sample(
    training_set: TrainingSet, image_indices: IntArray, fill_fraction: float, rng: np.random.Generator
) -> _CopyPasteSample:
    """The first of `image_indices` is the background, which keeps its objects."""
    background = training_set.samples[image_indices[0]]
    available_crops = [
        crop for index in image_indices for crop in _iterate_crops(training_set, index, background)
    ]
    crops = [available_crops[index] for index in rng.integers(len(available_crops), size=_MAX_PASTED_OBJECTS)]
    crop_sizes = (
        np.array([(crop.region[2:] - crop.region[:2]) * crop.scale for crop in crops]).round().clip(1)
    )
    destinations = _pack_boxes(crop_sizes, background.shape, rng)
    is_inside = (destinations == clip_boxes(destinations, background.shape)).all(axis=1)
    is_free = is_inside & ~compute_iou_matrix(destinations, background.boxes).any(axis=1)
    kept_indices = np.flatnonzero(is_free & (rng.random(len(destinations)) < fill_fraction))
    crops, destinations = [crops[index] for index in kept_indices], destinations[kept_indices]
    boxes = [
        (crop.box - np.tile(crop.region[:2], 2)) * crop.scale + np.tile(destination[:2], 2)
        for crop, destination in zip(crops, destinations, strict=True)
    ]
    source_keys = [
        (training_set.digests[index], training_set.samples[index].boxes) for index in image_indices
    ]
    return _CopyPasteSample(
        background.id,
        background.path,
        np.vstack([background.boxes, *boxes]),
        np.array([*background.labels, *(crop.label for crop in crops)]),
        np.pad(background.difficult, (0, len(crops))),
        background.shape,
        background=background,
        crops=crops,
        destinations=destinations,
        key=compute_digest((source_keys, [crop.region for crop in crops], destinations)),
    )


def _iterate_crops(training_set: TrainingSet, image_index: int, background: Sample) -> Iterator[_ObjectCrop]:
    source, is_positive = (
        training_set.samples[image_index],
        training_set.ground_truth[image_index].is_positive,
    )
    scale = training_set.working_size.compute_scale(source.shape) / training_set.working_size.compute_scale(
        background.shape
    )
    for box, label in zip(source.boxes[is_positive], source.labels[is_positive], strict=True):
        (expanded_box,) = clip_boxes(expand_boxes(box[None], _CROP_MARGIN), source.shape)
        region = np.append(np.floor(expanded_box[:2]), np.ceil(expanded_box[2:])).astype(np.int64)
        yield _ObjectCrop(source, region, box, label, scale)


def _pack_boxes(sizes: Float64Array, shape: tuple[int, int], rng: np.random.Generator) -> Int64Array:
    """Pack boxes of `sizes` `(N, 2)` in rows, as a square block. They may extend past an image of `shape`."""
    strides = sizes * (1 + rng.uniform(0, _MAX_GAP) * rng.random((len(sizes), 1)))
    width, corners = min(shape[1], np.sqrt(strides.prod(axis=1).sum())), np.empty_like(sizes)
    x = y = bottom = 0.0
    for corner, size, stride in zip(corners, sizes, strides, strict=True):
        if x + size[0] > width:
            x, y = 0.0, bottom
        corner[:] = x, y
        x, bottom = x + stride[0], max(bottom, y + stride[1])
    corners = np.floor(corners + rng.random(2) * np.maximum([shape[1] - width, shape[0] - bottom], 0))
    return np.hstack([corners, corners + sizes]).astype(np.int64)
