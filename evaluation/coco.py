"""The twelve COCO detection metrics, following pycocotools.

The matching differs from VOC's. Only the 100 highest-scoring detections per image and class are evaluated.
Each is assigned to the unmatched object with the highest IoU, so it can fall back to another object. An
ignored object (difficult, a crowd region, or outside the area range) is assigned only if no other object
matches, and its detection is then ignored too. A crowd region can be matched repeatedly, and uses the
intersection over the detection's area (IoA) instead of IoU.
"""

from collections.abc import Iterable, Mapping
from typing import SupportsFloat

import numpy as np

from ..imaging.boxes import compute_box_areas, compute_ioa, compute_iou
from ..runtime.arrays import BoolArray, Float64Array, Int8Array, IntArray
from ..runtime.jit.kernels import kernel
from .curves import compute_average_precision
from .ground_truth import GroundTruthObjects
from .matching import Outcome

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# Suffix of the metric name to minimum and maximum area, in pixels.
_AREA_RANGES = {"": (0, 1e10), "_small": (0, 32**2), "_medium": (32**2, 96**2), "_large": (96**2, 1e10)}
_MAX_DETECTIONS_PER_IMAGE = 100
_TRUE_POSITIVE = Outcome.TRUE_POSITIVE.value
_FALSE_POSITIVE = Outcome.BACKGROUND.value
_IGNORED = Outcome.IGNORED.value

# Metric name to display title, in the order of pycocotools' `stats`.
COCO_METRICS = {
    name: name[:2].upper() + name[2:].replace("_", " ")
    for name in (
        *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
        *("ar1", "ar10", "ar", "ar_small", "ar_medium", "ar_large"),
    )
}


def compute_coco_metrics(
    image_indices: IntArray, boxes: Float64Array, ground_truth: GroundTruthObjects
) -> dict[str, float]:
    """Compute the `COCO_METRICS` of one class.

    Parameters
    ----------
    image_indices : (N,) ndarray of int
        The image of each detection.
    boxes : (N, 4) ndarray of float64
        Detected boxes, in descending score order.
    ground_truth : GroundTruthObjects
        The objects of the same class.

    Returns
    -------
    dict of str to float
        Metric name to value. Area ranges that contain no object are omitted.
    """
    ranks = _compute_ranks_within_image(image_indices)
    is_kept = ranks < _MAX_DETECTIONS_PER_IMAGE
    image_indices, boxes, ranks = image_indices[is_kept], boxes[is_kept], ranks[is_kept]
    object_starts = np.searchsorted(ground_truth.image_indices, image_indices)
    object_ends = np.searchsorted(ground_truth.image_indices, image_indices, "right")
    areas = compute_box_areas(boxes)

    metrics: dict[str, SupportsFloat] = {}
    for suffix, (min_area, max_area) in _AREA_RANGES.items():
        is_ignored = (
            ground_truth.is_difficult | (ground_truth.areas < min_area) | (ground_truth.areas > max_area)
        )
        object_count = int((~is_ignored).sum())
        if object_count == 0:
            continue
        outcomes = _match_detections(
            boxes,
            object_starts,
            object_ends,
            ground_truth.boxes,
            is_ignored,
            ground_truth.is_crowd,
            _IOU_THRESHOLDS,
        )
        outcomes[(outcomes == _FALSE_POSITIVE) & ((areas < min_area) | (areas > max_area))] = _IGNORED
        ap_per_threshold = [
            compute_average_precision(row[row != _IGNORED] == _TRUE_POSITIVE, object_count, "coco")
            for row in outcomes
        ]
        recall_increments = (outcomes == _TRUE_POSITIVE).mean(axis=0) / object_count
        metrics |= {f"ap{suffix}": np.mean(ap_per_threshold), f"ar{suffix}": recall_increments.sum()}
        if not suffix:
            metrics |= {"ap50": ap_per_threshold[0], "ap75": ap_per_threshold[5]}
            metrics |= {
                f"ar{max_detections}": recall_increments[ranks < max_detections].sum()
                for max_detections in (1, 10)
            }
    return {name: float(metric_value) for name, metric_value in metrics.items()}


def average_coco_metrics(class_metrics: Iterable[Mapping[str, float]]) -> dict[str, float | None]:
    """Average each of the `COCO_METRICS` over the classes that define it; None if no class does."""
    class_metrics = list(class_metrics)
    mean_metrics: dict[str, float | None] = {}
    for name in COCO_METRICS:
        class_values = [metrics[name] for metrics in class_metrics if name in metrics]
        mean_metrics[name] = float(np.mean(class_values)) if class_values else None
    return mean_metrics


def _compute_ranks_within_image(image_indices: IntArray) -> IntArray:
    """Count, for each detection, the preceding detections of the same image."""
    order = np.argsort(image_indices, kind="stable")
    sorted_indices = image_indices[order]
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(sorted_indices, sorted_indices)
    return ranks


@kernel
def _match_detections(
    boxes: Float64Array,
    object_starts: IntArray,
    object_ends: IntArray,
    object_boxes: Float64Array,
    is_ignored: BoolArray,
    is_crowd: BoolArray,
    iou_thresholds: Float64Array,
) -> Int8Array:
    """Return the outcomes, shape (thresholds, boxes).

    The objects in the image of box `i` are `object_starts[i]:object_ends[i]`.
    """
    outcomes = np.full((len(iou_thresholds), len(boxes)), _FALSE_POSITIVE, np.int8)
    for threshold_index, iou_threshold in enumerate(iou_thresholds):
        is_matched = np.zeros(len(object_boxes), np.bool_)
        for i in range(len(boxes)):
            best_index, best_priority = -1, (False, 0.0)
            for j in range(object_starts[i], object_ends[i]):
                if is_crowd[j]:
                    iou = compute_ioa(boxes, i, object_boxes, j)
                else:
                    iou = compute_iou(boxes, i, object_boxes, j)
                priority = (not is_ignored[j], iou)
                if iou >= iou_threshold and not is_matched[j] and priority >= best_priority:
                    best_index, best_priority = j, priority
            if best_index >= 0:
                outcomes[threshold_index, i] = _IGNORED if is_ignored[best_index] else _TRUE_POSITIVE
                is_matched[best_index] = not is_crowd[best_index]
    return outcomes
