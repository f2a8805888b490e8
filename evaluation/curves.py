"""Precision-recall curves and average precision (AP) of ranked detections."""

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.arrays import Float64Array
from ..runtime.errors import SeldetError

METRICS = {
    "voc07": "11-point AP",
    "voc10": "area under the precision envelope",
    "coco": "101-point AP, averaged over IoU thresholds from 0.5 to 0.95",
}
_RECALL_THRESHOLDS = {
    "voc07": np.arange(11) / 10,  # division gives the same float as a recall of exactly 0.3 or 0.7
    "coco": np.linspace(0, 1, 101),  # identical to pycocotools', including the rounding errors
}


def compute_precision_recall(
    is_true_positive: ArrayLike, object_count: int
) -> tuple[Float64Array, Float64Array]:
    """Compute the precision-recall curve of one class.

    Parameters
    ----------
    is_true_positive : (N,) array_like of bool
        One flag per detection, in descending score order.
    object_count : int
        Number of ground-truth objects.

    Returns
    -------
    precision, recall : (N,) ndarray of float64
        Element `i` covers the first `i + 1` detections.
    """
    true_positive_counts = np.cumsum(np.asarray(is_true_positive, bool))
    detection_counts = np.arange(1, len(true_positive_counts) + 1)
    return true_positive_counts / detection_counts, true_positive_counts / object_count


def compute_average_precision(is_true_positive: ArrayLike, object_count: int, metric: str = "voc07") -> float:
    """Compute the AP of one class at one IoU threshold.

    Parameters
    ----------
    is_true_positive : (N,) array_like of bool
        One flag per detection, in descending score order.
    object_count : int
        Number of ground-truth objects: at least 1, and at least the number of true positives.
    metric : {"voc07", "voc10", "coco"}
        Interpolation of the precision-recall curve; see `METRICS`.

    Returns
    -------
    float
        AP in [0, 1].

    Examples
    --------
    >>> compute_average_precision([True, False, True], object_count=4, metric="voc10")  # (1 + 2/3) / 4
    0.41666666666666663
    """
    check_metric(metric)
    is_true_positive = np.asarray(is_true_positive, bool)
    min_object_count = max(1, is_true_positive.sum())
    if object_count < min_object_count:
        raise SeldetError(f"object_count must be at least {min_object_count}, got {object_count}")
    precision, recall = compute_precision_recall(is_true_positive, object_count)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if metric == "voc10":
        return float(envelope[is_true_positive].sum() / object_count)
    return float(np.append(envelope, 0)[np.searchsorted(recall, _RECALL_THRESHOLDS[metric])].mean())


def check_metric(metric: str, iou_threshold: float | None = None) -> None:
    """Raise `SeldetError` if `metric` is unknown, or `iou_threshold` is invalid for it."""
    if metric not in METRICS:
        raise SeldetError(f"metric must be one of {', '.join(METRICS)}, got {metric!r}")
    if iou_threshold is None:
        return
    # The messages name the public parameter, `overlap`.
    if metric == "coco":
        raise SeldetError(
            "overlap applies only to the voc07 and voc10 metrics; coco has fixed IoU thresholds"
        )
    if not 0 < iou_threshold <= 1:
        raise SeldetError(f"overlap (the IoU threshold) must be above 0 and at most 1, got {iou_threshold}")
