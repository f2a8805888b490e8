"""The interface between SVM training and a stage type, and feature extraction for training examples."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...detector.stages import AnyStage
from ...features.image_context import Extractor, ImageContext
from ...imaging.boxes import as_boxes, compute_box_areas
from ...runtime.arrays import Array, Float64Array, FloatArray
from ...runtime.cache.store import CacheEntry
from ...runtime.parallel.workers import Workers
from ..data.training_set import TrainingSet, flip_boxes, flip_image_context
from .dual import DualSVM

_SIZE_SAMPLE_COUNT = 48


class CopyRange(NamedTuple):
    """The rows `source` of an image's features are the rows `destination` of output `output_index`."""

    output_index: int
    destination: slice
    source: slice


@dataclass(frozen=True)
class SVMBackend[ExtractorType: Extractor[Any, Any]](ABC):
    """Defines how an extractor's features are stored for a solver, and how fitted SVMs become a stage.

    Every `examples` argument is an array of `EXAMPLE_DTYPE`.

    Attributes
    ----------
    training_set : TrainingSet
    extractor : Extractor
    solver_type : type of DualSVM
    """

    solver_type: ClassVar[type[DualSVM]]

    training_set: TrainingSet
    extractor: ExtractorType

    @abstractmethod
    def extract_class_features(
        self, class_examples: list[Array], estimated_bytes: list[float], job_count: int
    ) -> list[Any]:
        """Extract the features of several classes in one pass over the images.

        Parameters
        ----------
        class_examples : list of arrays
            Each class's examples, sorted by `image_index` and then `is_flipped`.
        estimated_bytes : list of float
            The approximate size of each class's features, for preallocation.
        job_count : int

        Returns
        -------
        list
            Each class's features, in the form that `solver_type` takes.
        """

    @abstractmethod
    def count_bytes(self, features: Any) -> int:
        """Return the memory size of `features`."""

    @abstractmethod
    def export_parameters(self, svm: Any) -> CacheEntry:
        """Return the arrays that inference needs from one class's fitted SVM."""

    @abstractmethod
    def build_stage(self, class_parameters: Sequence[CacheEntry]) -> AnyStage:
        """Build the stage from each class's `export_parameters`."""

    def estimate_bytes(self, examples: Array) -> FloatArray:
        """Estimate the size of each example's features, by interpolating over box area from a sample."""
        areas = compute_box_areas(examples["box"])
        sample_ranks = np.unique(np.linspace(0, len(areas) - 1, _SIZE_SAMPLE_COUNT).astype(int))
        sample_indices = np.argsort(areas, kind="stable")[sample_ranks]
        byte_counts = [self.count_bytes(self.extract_features(examples[[index]])) for index in sample_indices]
        return np.asarray(np.interp(areas, areas[sample_indices], np.sort(byte_counts)))

    def extract_features(self, examples: Array) -> Any:
        """Return the features of `examples`, which have the same `image_index` and `is_flipped`."""
        image_context, boxes = load_example_image(self.training_set, examples)
        return self.extractor.extract_features(self.extractor.compute_feature_maps(image_context), boxes)

    def iterate_image_features(
        self, class_examples: list[Array], job_count: int
    ) -> Iterator[tuple[Any, list[CopyRange]]]:
        """Yield, for each image and each flipped image, its examples' features and their rows per class."""
        class_keys = [2 * examples["image_index"] + examples["is_flipped"] for examples in class_examples]

        def extract_image_features(image_key: int) -> tuple[Any, list[CopyRange]]:
            copy_ranges, image_examples, offset = [], [], 0
            for output_index, keys in enumerate(class_keys):
                start, stop = keys.searchsorted([image_key, image_key + 1]).tolist()
                if stop > start:
                    source = slice(offset, offset + stop - start)
                    copy_ranges.append(CopyRange(output_index, slice(start, stop), source))
                    image_examples.append(class_examples[output_index][start:stop])
                    offset = source.stop
            return self.extract_features(np.concatenate(image_examples)), copy_ranges

        image_keys = np.unique(np.concatenate([[], *class_keys])).astype(int).tolist()
        return Workers(job_count).map(extract_image_features, image_keys, "encoding examples")


def load_example_image(training_set: TrainingSet, examples: Array) -> tuple[ImageContext, Float64Array]:
    """Return the image that `examples` share and their boxes in it, both flipped if the examples are."""
    image_context = training_set.get_image_context(int(examples["image_index"][0]))
    if examples["is_flipped"][0]:
        return flip_image_context(image_context), flip_boxes(examples["box"], image_context)
    return image_context, as_boxes(examples["box"])
