"""Evaluation of detections against a dataset's ground truth."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..datasets.samples import Sample
from ..imaging.boxes import as_boxes
from ..imaging.detections import Detections
from ..runtime.arrays import Float64Array, FloatArray, Int8Array, IntArray, StrArray
from ..runtime.errors import SeldetError
from .coco import compute_coco_metrics
from .curves import check_metric
from .ground_truth import GroundTruthObjects
from .matching import MATCH_IOU, Outcome, match_detections
from .results import ClassResult, Evaluation


def evaluate_detections(
    samples: Sequence[Sample],
    detections: Iterable[Detections],
    metric: str = "voc07",
    classes: Iterable[str] | None = None,
    *,
    overlap: float | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> Evaluation:
    """Compute AP, precision, recall and F1 per class.

    Parameters
    ----------
    samples : sequence of Sample
        The ground truth.
    detections : iterable of Detections
        One per sample.
    metric : {"voc07", "voc10", "coco"}
        The definition of AP; see `METRICS`.
    classes : iterable of str, optional
        Classes to evaluate. Default: all classes of `samples`.
    overlap : float, optional
        IoU threshold of a match, for the VOC metrics only. Default: 0.5.
    thresholds : mapping of str to float, optional
        Class name to the minimum score that counts towards precision, recall and F1. Default: no minimum.
        AP always uses all detections.

    Returns
    -------
    Evaluation
    """
    detections_per_image = list(detections)
    if len(detections_per_image) != len(samples):
        raise SeldetError(
            f"detections must have one entry per sample ({len(samples)}), got {len(detections_per_image)}"
        )
    image_indices = np.repeat(
        np.arange(len(detections_per_image)),
        [len(image_detections) for image_detections in detections_per_image],
    )
    boxes = np.concatenate(
        [as_boxes([]), *(as_boxes(image_detections.boxes) for image_detections in detections_per_image)]
    )
    scores = np.concatenate(
        [np.empty(0), *(image_detections.scores for image_detections in detections_per_image)]
    )
    labels = np.concatenate(
        [
            np.empty(0, str),
            *(np.asarray(image_detections.labels, str) for image_detections in detections_per_image),
        ]
    )
    return evaluate_rows(
        samples, image_indices, boxes, scores, labels, metric, classes, overlap=overlap, thresholds=thresholds
    )


def evaluate_rows(
    samples: Sequence[Sample],
    image_indices: IntArray,
    boxes: Float64Array,
    scores: FloatArray,
    labels: StrArray,
    metric: str = "voc07",
    classes: Iterable[str] | None = None,
    *,
    overlap: float | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> Evaluation:
    """Evaluate detections that are given as flat arrays, with one row per detection.

    Tied scores keep their input order, except that the COCO metric sorts them by image id, as pycocotools
    does.

    Parameters
    ----------
    samples : sequence of Sample
        The ground truth.
    image_indices : (N,) ndarray of int
        Indices into `samples`.
    boxes : (N, 4) ndarray of float
    scores : (N,) ndarray of float
    labels : (N,) ndarray of str
    metric, classes, overlap, thresholds
        As in `evaluate_detections`.

    Returns
    -------
    Evaluation
    """
    check_metric(metric, overlap)
    iou_threshold = overlap or MATCH_IOU
    object_labels = np.concatenate([np.empty(0, str), *(sample.labels for sample in samples)])
    class_names = set(object_labels.tolist()) | set(np.unique(labels).tolist())
    if classes is not None:
        class_names &= set(classes)
    if not any(class_names.intersection(sample.labels[~sample.difficult].tolist()) for sample in samples):
        qualifier = "" if classes is None else " of the requested classes"
        raise SeldetError(f"the {len(samples)} images have no non-difficult ground-truth objects{qualifier}")

    tie_breakers = _rank_by_coco_id(samples)[image_indices] if metric == "coco" else np.arange(len(scores))
    order = np.lexsort((tie_breakers, -scores))
    image_indices, boxes = image_indices[order], as_boxes(boxes[order])
    scores, labels = scores[order], labels[order]
    outcomes, object_indices = _match_per_image(samples, image_indices, boxes, labels, iou_threshold)

    ground_truth = GroundTruthObjects.from_samples(samples)
    object_offsets = np.searchsorted(ground_truth.image_indices, np.arange(len(samples)))
    indices_within_image = np.arange(len(object_labels)) - object_offsets[ground_truth.image_indices]
    object_keys = np.column_stack([ground_truth.image_indices, indices_within_image])

    label_order = np.argsort(labels, kind="stable")
    sorted_labels = labels[label_order]
    present_classes: dict[str, ClassResult] = {}
    absent_classes: dict[str, ClassResult] = {}
    for class_name in sorted(class_names):
        rows = label_order[
            sorted_labels.searchsorted(class_name) : sorted_labels.searchsorted(class_name, "right")
        ]
        class_mask = object_labels == class_name
        threshold = (thresholds or {}).get(class_name, -math.inf)
        true_positive_rows = rows[(outcomes[rows] == Outcome.TRUE_POSITIVE) & (scores[rows] >= threshold)]
        target_indices = np.flatnonzero(class_mask & ~ground_truth.is_difficult)
        matched_indices = (
            object_offsets[image_indices[true_positive_rows]] + object_indices[true_positive_rows]
        )
        coco_metrics = {}
        if metric == "coco":
            class_objects = ground_truth.select_subset(class_mask)
            coco_metrics = compute_coco_metrics(image_indices[rows], boxes[rows], class_objects)
        class_result = ClassResult(
            image_indices[rows],
            boxes[rows],
            scores[rows],
            outcomes[rows],
            threshold,
            object_count=len(target_indices),
            false_negatives=object_keys[np.setdiff1d(target_indices, matched_indices)],
            coco_metrics=coco_metrics,
        )
        (present_classes if class_result.object_count else absent_classes)[class_name] = class_result
    return Evaluation(samples, present_classes, metric, overlap=iou_threshold, absent_classes=absent_classes)


def _match_per_image(
    samples: Sequence[Sample],
    image_indices: IntArray,
    boxes: Float64Array,
    labels: StrArray,
    iou_threshold: float,
) -> tuple[Int8Array, IntArray]:
    """Return each detection's outcome, and the index of its assigned object within its image."""
    outcomes, object_indices = np.empty(len(boxes), np.int8), np.empty(len(boxes), int)
    end_offsets = np.cumsum(np.bincount(image_indices, minlength=len(samples)))
    rows_per_image = np.split(np.argsort(image_indices, kind="stable"), end_offsets[:-1])
    for sample, rows in zip(samples, rows_per_image, strict=True):
        object_indices[rows], _, outcomes[rows] = match_detections(
            boxes[rows],
            labels[rows],
            sample.boxes,
            sample.labels,
            sample.difficult,
            iou_threshold,
            sample.crowd,
        )
    return outcomes, object_indices


def _rank_by_coco_id(samples: Sequence[Sample]) -> IntArray:
    """Return each sample's rank by COCO image id. Samples without ids keep their input order."""
    coco_ids = np.array([sample.coco_id or 0 for sample in samples])
    return np.argsort(np.argsort(coco_ids, kind="stable"))
