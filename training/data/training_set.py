"""The training images at the working size, with their proposals and checkpoints in the cache."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...datasets import Sample
from ...detector.resizing import WorkingSize
from ...features.image_context import ImageContext
from ...imaging.boxes import are_centred_in, as_boxes, rescale_boxes
from ...proposals import Search
from ...runtime.arrays import Array, BoolArray, Float64Array, IntArray, UInt8Array
from ...runtime.cache.store import Cache, CacheEntry, compute_digest

TRAINING_CACHE_VERSION = 9  # in every checkpoint's key: increase it when a training step's result changes


class GroundTruth(NamedTuple):
    """An image's `boxes`, their class indices (−1 for a class that is not trained) and `difficult` flags."""

    boxes: Float64Array
    class_indices: IntArray
    difficult: BoolArray

    @property
    def is_positive(self) -> BoolArray:
        return np.asarray((self.class_indices >= 0) & ~self.difficult)

    def has_only_classes(self, class_indices: IntArray) -> bool:
        """Return whether every object of a trained class is of one of `class_indices`."""
        return bool(np.isin(self.class_indices[self.class_indices >= 0], class_indices).all())


class TrainingSet:
    """Training samples by index. Every box here is in working pixels."""

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: Sequence[str],
        working_size: WorkingSize,
        search: Search,
        cache: Cache,
    ) -> None:
        self.samples, self.classes, self.working_size, self.search = (
            tuple(samples),
            tuple(classes),
            working_size,
            search,
        )
        self.cache, self.digests = cache, [sample.compute_digest() for sample in samples]
        self.ground_truth = [self._build_ground_truth(sample) for sample in samples]
        regions = [sample.region for sample in samples]
        self._key = compute_digest(
            (
                TRAINING_CACHE_VERSION,
                working_size,
                search.digest,
                self.digests,
                self.ground_truth,
                regions,
                len(classes),
            )
        )

    def __len__(self) -> int:
        return len(self.samples)

    def select_subset(self, image_indices: Sequence[int]) -> TrainingSet:
        return self.replace_samples([self.samples[image_index] for image_index in image_indices])

    def replace_samples(self, samples: Sequence[Sample]) -> TrainingSet:
        return TrainingSet(samples, self.classes, self.working_size, self.search, self.cache)

    def get_image_context(self, image_index: int) -> ImageContext:
        sample, content_key = self.samples[image_index], (self.digests[image_index], self.working_size)
        return ImageContext(
            lambda: self.working_size.resize(sample.read()),
            self.working_size.compute_shape(sample.shape),
            1,
            self.cache,
            content_key,
        )

    def get_proposals(
        self, image_index: int, image_context: ImageContext | None = None, in_region: bool = True
    ) -> Float64Array:
        """Return an image's proposals. Passing its `image_context` avoids decoding it a second time."""
        image_context = image_context or self.get_image_context(image_index)
        boxes = as_boxes(
            self.search.run_cached(self.cache, image_context.content_key, image_context.get_pixels).boxes
        )
        if not in_region:
            return boxes
        is_selected = self.are_in_region(image_index, boxes)
        # A uniform region may have no proposal, and the samplers need at least one box.
        return boxes[is_selected] if is_selected.any() else boxes[-1:]

    def are_in_region(self, image_index: int, boxes: Float64Array) -> BoolArray:
        """Return which `boxes` belong to the sample's `region`: all, unless its image is split."""
        sample = self.samples[image_index]
        if sample.region is None:
            return np.ones(len(boxes), bool)
        return are_centred_in(
            rescale_boxes(boxes, self.working_size.compute_shape(sample.shape), sample.shape), sample.region
        )

    def get_or_compute(
        self, step: str, key: object, compute: Callable[[], Mapping[str, Array]]
    ) -> CacheEntry:
        """Checkpoint a step that depends only on this training set and on `key`, so that a run can resume."""
        return self.cache.get_or_compute(step, (self._key, key), compute)

    def load_checkpoint(self, step: str, key: object) -> CacheEntry | None:
        return self.cache.load(step, (self._key, key))

    def _build_ground_truth(self, sample: Sample) -> GroundTruth:
        boxes = rescale_boxes(sample.boxes, sample.shape, self.working_size.compute_shape(sample.shape))
        class_indices = [
            self.classes.index(label) if label in self.classes else -1 for label in sample.labels
        ]
        return GroundTruth(boxes, np.array(class_indices, np.int64), sample.difficult)


def get_positive_mask(sample: Sample, classes: Sequence[str]) -> BoolArray:
    """Return which of a sample's objects are positive examples of `classes`."""
    return np.asarray(np.isin(sample.labels, classes) & ~sample.difficult)


def flip_image_context(image_context: ImageContext) -> ImageContext:
    """Return the context of the horizontally flipped image."""

    def read_flipped() -> UInt8Array:
        return np.ascontiguousarray(image_context.get_pixels()[:, ::-1])

    content_key = image_context.content_key, "flipped"
    return ImageContext(
        read_flipped, image_context.shape, image_context.jobs, image_context.cache, content_key
    )


def flip_boxes(boxes: Array, image_context: ImageContext) -> Float64Array:
    """Return `boxes` in the horizontally flipped image."""
    return np.asarray(as_boxes(boxes)[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [image_context.shape[1], 0] * 2)
