"""Matching of one image's detections to its ground truth, following the PASCAL VOC devkit.

Detections are processed in descending score order. Each is assigned to the object of its class with the
highest IoU, with no fallback to another object, and matches it at an IoU of at least 0.5. A match to a
difficult object is ignored, and a repeated match is a false positive. False positives are categorised as in
Hoiem, Chodpathumwan and Dai, "Diagnosing Error in Object Detectors" (2012).
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..imaging.boxes import as_boxes, compute_ioa_matrix, compute_iou_matrix
from ..runtime.arrays import BoolArray, Float64Array, Int8Array, IntArray

MATCH_IOU = 0.5
BACKGROUND_IOU = 0.1  # a false positive below this IoU with every object is a background error


class Outcome(IntEnum):
    """The category of a detection after matching. The last four are false positives."""

    TRUE_POSITIVE = 0
    IGNORED = 1  # matches a difficult object or a crowd region
    DUPLICATE = 2  # its object is already matched to a higher-scoring detection
    LOCALISATION_ERROR = 3  # reaches BACKGROUND_IOU with an object of its class, but does not match
    CLASSIFICATION_ERROR = 4  # reaches BACKGROUND_IOU with an object of another class
    BACKGROUND = 5


class Matches(NamedTuple):
    """The result of matching N detections.

    Attributes
    ----------
    object_indices : (N,) ndarray of int
        The object of the same class with the highest IoU, or -1 if the detection intersects none.
    ious : (N,) ndarray of float64
        IoU with that object.
    outcomes : (N,) ndarray of int8
        `Outcome` values.
    """

    object_indices: IntArray
    ious: Float64Array
    outcomes: Int8Array


def match_detections(
    boxes: ArrayLike,
    labels: ArrayLike,
    object_boxes: ArrayLike,
    object_labels: ArrayLike,
    is_difficult: ArrayLike,
    iou_threshold: float = MATCH_IOU,
    is_crowd: BoolArray | None = None,
) -> Matches:
    """Match one image's detections to its ground-truth objects.

    Parameters
    ----------
    boxes : (N, 4) array_like of float
        Detected boxes, in descending score order within each class.
    labels : (N,) array_like of str or int
        Their class names or class indices.
    object_boxes : (M, 4) array_like of float
        Ground-truth boxes.
    object_labels : (M,) array_like of str or int
        Their classes, in the same form as `labels`.
    is_difficult : (M,) array_like of bool
        Objects whose matches are ignored.
    iou_threshold : float
        Minimum IoU of a match.
    is_crowd : (M,) ndarray of bool, optional
        Crowd regions. As in COCO, a detection that is not a true positive is ignored if its intersection
        over area (IoA) with a crowd region of its class reaches `iou_threshold`.

    Returns
    -------
    Matches

    Examples
    --------
    >>> matches = match_detections([[0, 0, 10, 8], [0, 0, 10, 10]], [7, 7], [[0, 0, 10, 10]], [7], [False])
    >>> matches.ious.tolist(), [Outcome(outcome).name for outcome in matches.outcomes]
    ([0.8, 1.0], ['TRUE_POSITIVE', 'DUPLICATE'])
    """
    ious = compute_iou_matrix(boxes, object_boxes)
    outcomes = np.full(len(ious), Outcome.BACKGROUND, np.int8)
    if ious.size == 0:
        return Matches(np.full(len(ious), -1), np.zeros(len(ious)), outcomes)

    is_same_class = np.asarray(labels)[:, None] == np.asarray(object_labels)
    same_class_ious = np.where(is_same_class if is_crowd is None else is_same_class & ~is_crowd, ious, 0)
    object_indices, max_ious = same_class_ious.argmax(axis=1), same_class_ious.max(axis=1)
    is_match = max_ious >= iou_threshold
    matched_indices = np.flatnonzero(is_match & ~np.asarray(is_difficult, bool)[object_indices])

    # Each assignment overrides the previous ones.
    outcomes[ious.max(axis=1) >= BACKGROUND_IOU] = Outcome.CLASSIFICATION_ERROR
    outcomes[max_ious >= BACKGROUND_IOU] = Outcome.LOCALISATION_ERROR
    outcomes[is_match] = Outcome.IGNORED
    outcomes[matched_indices] = Outcome.DUPLICATE
    if is_crowd is not None and is_crowd.any():
        is_in_crowd = compute_ioa_matrix(as_boxes(boxes), as_boxes(object_boxes)[is_crowd]) >= iou_threshold
        outcomes[(is_in_crowd & is_same_class[:, is_crowd]).any(axis=1)] = Outcome.IGNORED
    _, first_match_indices = np.unique(object_indices[matched_indices], return_index=True)
    outcomes[matched_indices[first_match_indices]] = Outcome.TRUE_POSITIVE
    return Matches(np.where(max_ious > 0, object_indices, -1), max_ious, outcomes)
