"""Training targets of a box regression stage: an IoU-dependent target per class, and box deltas."""

from typing import NamedTuple

import numpy as np

from ...detector.stages.box_coder import DELTA_COUNT, encode_deltas
from ...imaging.boxes import clip_boxes, compute_box_extents, compute_iou_matrix
from ...runtime.arrays import BoolArray, Float32Array, Float64Array
from ..data.training_set import GroundTruth

# A class target increases with IoU, piecewise linearly, so that the better localised of two boxes wins NMS.
_IOU_KNOTS = (0.4, 0.41, 0.8)
_TARGET_KNOTS = (0, 0.22, 1)
REGRESSION_IOU_THRESHOLD = 0.35


class Targets(NamedTuple):
    """The targets of N boxes, and which of them contribute to the loss.

    Attributes
    ----------
    class_targets : (N, C) float32 array
        From 0 to 1.
    class_mask : (N, C) bool array
        False where the box matches a difficult object of the class.
    delta_targets : (N, 4) float32 array
        The deltas to the object with the highest IoU.
    regression_mask : (N,) bool array
        True where that IoU exceeds `REGRESSION_IOU_THRESHOLD`.
    """

    class_targets: Float32Array
    class_mask: BoolArray
    delta_targets: Float32Array
    regression_mask: BoolArray


def assign_targets(ground_truth: GroundTruth, boxes: Float64Array, class_count: int) -> Targets:
    """Match the boxes of one image to its objects.

    Parameters
    ----------
    ground_truth : GroundTruth
    boxes : (N, 4) float64 array
    class_count : int

    Returns
    -------
    Targets
    """
    ious = compute_iou_matrix(boxes, ground_truth.boxes)
    class_targets = np.zeros((len(boxes), class_count), np.float32)
    class_mask = np.ones((len(boxes), class_count), bool)
    for class_index in np.unique(ground_truth.class_indices[ground_truth.class_indices >= 0]):
        is_in_class = ground_truth.class_indices == class_index
        max_ious = ious[:, is_in_class & ~ground_truth.difficult].max(axis=1, initial=0)
        max_difficult_ious = ious[:, is_in_class & ground_truth.difficult].max(axis=1, initial=0)
        class_targets[:, class_index] = np.interp(max_ious, _IOU_KNOTS, _TARGET_KNOTS)
        class_mask[:, class_index] = max_difficult_ious <= np.maximum(max_ious, _IOU_KNOTS[0])
    positive_ious = ious[:, ground_truth.is_positive]
    if ground_truth.is_positive.any():
        matched_boxes = ground_truth.boxes[ground_truth.is_positive][positive_ious.argmax(axis=1)]
        delta_targets = encode_deltas(boxes, matched_boxes)
    else:
        delta_targets = np.zeros((len(boxes), DELTA_COUNT), np.float32)
    regression_mask = positive_ious.max(axis=1, initial=0) > REGRESSION_IOU_THRESHOLD
    return Targets(class_targets, class_mask, delta_targets, regression_mask)


def jitter_boxes(
    boxes: Float64Array, stds: Float64Array, image_shape: tuple[int, int], rng: np.random.Generator
) -> Float64Array:
    """Add clipped Gaussian noise to each side of `boxes`. `stds` `(N,)` are fractions of each box's size."""
    noise = rng.normal(size=boxes.shape).clip(-2, 2)
    return clip_boxes(boxes + noise * stds[:, None] * compute_box_extents(boxes), image_shape)
