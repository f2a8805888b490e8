"""The result of evaluating detections: AP, and precision, recall and F1 at the score thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..datasets.samples import Problem, Sample
from ..runtime.arrays import BoolArray, Float64Array, FloatArray, Int8Array, IntArray
from .coco import average_coco_metrics
from .curves import compute_average_precision
from .matching import MATCH_IOU, Outcome


@dataclass(frozen=True, eq=False)
class ClassResult:
    """The N matched detections of one class, in descending score order.

    Attributes
    ----------
    image_indices : (N,) ndarray of int
        Indices into the evaluated samples.
    boxes : (N, 4) ndarray of float64
    scores : (N,) ndarray of float
    outcomes : (N,) ndarray of int8
        `Outcome` values.
    threshold : float
        Minimum score of a detection that counts towards precision, recall and F1.
    object_count : int
        Number of ground-truth objects that are not difficult.
    false_negatives : (K, 2) ndarray of int
        Image index, and object index within the image, of each object that is unmatched at `threshold`.
    coco_metrics : mapping of str to float
        Empty unless the metric is "coco".
    """

    image_indices: IntArray
    boxes: Float64Array
    scores: FloatArray
    outcomes: Int8Array
    threshold: float
    object_count: int
    false_negatives: IntArray
    coco_metrics: Mapping[str, float]

    @property
    def is_true_positive(self) -> BoolArray:
        """One flag per detection that is not ignored, at any score."""
        return np.asarray(self.outcomes[self.outcomes != Outcome.IGNORED] == Outcome.TRUE_POSITIVE)

    @property
    def is_predicted_positive(self) -> BoolArray:
        """Shape (N,): whether each detection reaches `threshold` and is not ignored."""
        return np.asarray((self.scores >= self.threshold) & (self.outcomes != Outcome.IGNORED))

    @property
    def predicted_positive_count(self) -> int:
        """The number of true and false positives at `threshold`."""
        return int(self.is_predicted_positive.sum())

    @property
    def true_positive_count(self) -> int:
        """The number of true positives at `threshold`."""
        return self.object_count - len(self.false_negatives)

    @property
    def precision(self) -> float:
        """Precision at `threshold`; 0 if no detection reaches it."""
        return self.true_positive_count / max(1, self.predicted_positive_count)

    @property
    def recall(self) -> float:
        """Recall at `threshold`."""
        return self.true_positive_count / self.object_count

    @property
    def f1(self) -> float:
        """F1 score at `threshold`."""
        return 2 * self.true_positive_count / (self.object_count + self.predicted_positive_count)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Detection metrics on a set of images.

    Attributes
    ----------
    samples : sequence of Sample
        The evaluated images.
    classes : dict of str to ClassResult
        The classes with at least one ground-truth object that is not difficult.
    metric : str
        A key of `METRICS`.
    problems : tuple of Problem
        Warnings about the input.
    overlap : float
        IoU threshold of a match. COCO AP uses its fixed thresholds instead.
    absent_classes : dict of str to ClassResult
        The remaining classes, whose metrics are undefined.
    trained_on : int or None
        Number of `samples` that are training images or near-duplicates of them; None if unknown.
    unseen_map : float or None
        mAP of the remaining samples, if `trained_on` is positive.
    left_out : int
        Number of training images and near-duplicates that were excluded from `samples`.
    """

    samples: Sequence[Sample]
    classes: dict[str, ClassResult]
    metric: str
    problems: tuple[Problem, ...] = ()
    overlap: float = MATCH_IOU
    absent_classes: dict[str, ClassResult] = field(default_factory=dict)
    trained_on: int | None = 0
    unseen_map: float | None = None
    left_out: int = 0

    @cached_property
    def ap(self) -> dict[str, float]:
        """Class name to average precision."""
        return {
            class_name: class_result.coco_metrics["ap"]
            if class_result.coco_metrics
            else compute_average_precision(
                class_result.is_true_positive, class_result.object_count, self.metric
            )
            for class_name, class_result in self.classes.items()
        }

    @property
    def map(self) -> float:
        """The mean of `ap` over classes."""
        return float(np.mean(list(self.ap.values())))

    @property
    def thresholds(self) -> dict[str, float]:
        """Class name to score threshold."""
        return {class_name: class_result.threshold for class_name, class_result in self.classes.items()}

    @property
    def precision(self) -> dict[str, float]:
        """Class name to precision at its score threshold."""
        return {class_name: class_result.precision for class_name, class_result in self.classes.items()}

    @property
    def recall(self) -> dict[str, float]:
        """Class name to recall at its score threshold."""
        return {class_name: class_result.recall for class_name, class_result in self.classes.items()}

    @property
    def f1(self) -> dict[str, float]:
        """Class name to F1 score at its score threshold."""
        return {class_name: class_result.f1 for class_name, class_result in self.classes.items()}

    @property
    def coco(self) -> dict[str, float | None]:
        """The twelve COCO metrics, with None for an area range without objects; empty for a VOC metric."""
        if self.metric != "coco":
            return {}
        return average_coco_metrics(class_result.coco_metrics for class_result in self.classes.values())

    def __repr__(self) -> str:
        return f"<Evaluation: mAP {self.map:.4f} ({self.metric}) on {len(self.samples)} images>"
