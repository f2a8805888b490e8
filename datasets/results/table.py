"""A format-independent table of detections on a dataset's images."""

import math
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ...imaging.boxes import as_boxes
from ...runtime.arrays import Float64Array, IntArray, StrArray
from ...runtime.errors import SeldetError
from ..samples import Dataset, Problem
from .image_lookup import find_image_index, find_name_collisions

_MIN_INFERRED_CUTOFF = 0.1  # evaluation thresholds are 0.05 or less; display thresholds are 0.25 or more


@dataclass(frozen=True, eq=False)
class DetectionTable:
    """One row per detection, in file order.

    Attributes
    ----------
    image_indices : ndarray of int, shape (N,)
        Indices into the dataset's samples.
    boxes : ndarray of float64, shape (N, 4)
    scores : ndarray of float64, shape (N,)
    labels : ndarray of str, shape (N,)
    score_cutoffs : dict of str to float
        The threshold of each class whose low-score detections were not written.
    problems : tuple of Problem
    """

    image_indices: IntArray
    boxes: Float64Array
    scores: Float64Array
    labels: StrArray
    score_cutoffs: dict[str, float]
    problems: tuple[Problem, ...]


class DetectionTableBuilder:
    """Accumulates the detections on `dataset` that a reader parses from `path`."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        self.path, self.dataset = path, dataset
        self.problems: list[Problem] = []
        self._index_by_id = {sample.id: index for index, sample in enumerate(dataset.samples)}
        self._image_indices: list[int] = []
        self._image_names: list[str] = []
        self._labels: list[str] = []
        self._values = array("d")
        self._unknown_image_counts: Counter[str] = Counter()

    def find_image_index(self, image_name: str) -> int | None:
        """Return the index of the sample with this id, file name or path."""
        return find_image_index(image_name, self._index_by_id)

    def add_detection(
        self, image_index: int | None, image_name: str, label: str, score_and_box: Sequence[Any]
    ) -> None:
        """Add a row; `image_index` is None for an unknown image. Raise `ValueError` for invalid numbers."""
        row_values = list(map(float, score_and_box))
        if len(row_values) != 5 or math.isnan(row_values[0]) or not all(map(math.isfinite, row_values[1:])):
            raise ValueError
        if image_index is None:
            self._unknown_image_counts[image_name] += 1
        else:
            self._image_indices.append(image_index)
            self._image_names.append(sys.intern(image_name))
            self._labels.append(label)
            self._values.extend(row_values)

    def build_table(
        self,
        convert_boxes: Callable[[Float64Array], Float64Array] = as_boxes,
        score_cutoffs: dict[str, float] | None = None,
    ) -> DetectionTable:
        """Return the table and its problems. If `score_cutoffs` is None, infer them from the scores."""
        index_by_name = dict(zip(self._image_names, self._image_indices, strict=True))
        collisions = find_name_collisions(index_by_name, self.dataset.samples)
        unknown_counts = self._unknown_image_counts
        unknown_counts.update(image_name for image_name in self._image_names if image_name in collisions)
        keep_mask = np.array([image_name not in collisions for image_name in self._image_names], bool)
        path, classes = self.path, set(self.dataset.classes)
        detected_classes = set(compress(self._labels, keep_mask))
        if unknown_counts:
            example_name = next(iter(unknown_counts))
            summary = (
                f"{len(unknown_counts)} images that are not among those evaluated, such as {example_name!r}"
            )
            if not keep_mask.any():
                raise SeldetError(f"{path}: all its detections are on {summary}; check the split")
            self.problems.append(Problem(f"{path}: ignored {unknown_counts.total()} detections on {summary}"))
        if missing_classes := ", ".join(sorted(classes - detected_classes)):
            self.problems.append(Problem(f"{path}: no detections, and so an AP of 0, for {missing_classes}"))
        if unknown_classes := sorted(detected_classes - classes):
            self.problems.append(
                Problem(f"{path}: no ground truth, and so no AP, for {', '.join(unknown_classes)}")
            )
        scores_and_boxes = np.array(self._values).reshape(-1, 5)[keep_mask]
        scores = scores_and_boxes[:, 0]
        if score_cutoffs is None and len(scores) and _MIN_INFERRED_CUTOFF <= scores.min() < scores.max() <= 1:
            score_cutoffs = dict.fromkeys(classes | detected_classes, float(scores.min()))
        return DetectionTable(
            np.array(self._image_indices, int)[keep_mask],
            convert_boxes(scores_and_boxes[:, 1:]),
            scores,
            np.array(self._labels, str)[keep_mask],
            score_cutoffs or {},
            tuple(self.problems),
        )
