"""Non-maximum suppression with box voting (Gidaris and Komodakis, 2015), and the features of its result.

Each kept box moves to the weighted mean of the boxes that overlap it. If each box votes only once, the next
detection is estimated from the remaining boxes, and is not biased toward an object that is already detected.

Boxes are sorted by class, and within a class by descending score.
"""

import numpy as np

from ..imaging.boxes import compute_ioa, compute_iou
from ..runtime.arrays import BoolArray, Float64Array, FloatArray, IntArray
from ..runtime.jit.kernels import kernel

_SIZE_BANDWIDTH = 0.45  # of the log ratio of two boxes' sides
_DISTANCE_BANDWIDTH = 6  # in box sizes
_MAX_NEIGHBOUR_IOU = 0.1  # above it, two boxes may be of one object


def get_class_ranges(class_indices: IntArray) -> IntArray:
    """Return `(N, 2)`: for each of the sorted `class_indices`, the start and stop of its class's rows."""
    return np.column_stack(
        [
            class_indices.searchsorted(class_indices, "left"),
            class_indices.searchsorted(class_indices, "right"),
        ]
    )


@kernel
def apply_nms_with_voting(
    boxes: Float64Array,
    class_ranges: IntArray,
    log_weights: Float64Array,
    nms_iou: float,
    vote_iou: float,
    votes_once: bool,
    suppresses_voters: bool,
) -> tuple[BoolArray, Float64Array, Float64Array]:
    """Return which boxes are kept and, for those, their voted box and their total vote over their own weight.

    A kept box's voters have an IoU with it above `vote_iou`, and it suppresses boxes above `nms_iou`. With
    `votes_once`, suppression is measured from the voted box, and suppressed boxes no longer vote. With
    `suppresses_voters` too, every voter is suppressed, even one that the voted box has moved away from.
    """
    is_kept, voted_boxes, vote_totals = (
        np.ones(len(boxes), np.bool_),
        np.zeros(boxes.shape),
        np.zeros(len(boxes)),
    )
    for i in range(len(boxes)):
        if not is_kept[i]:
            continue
        start, stop = class_ranges[i, 0], class_ranges[i, 1]
        for j in range(i if votes_once else start, stop):
            is_overlapping = j == i or compute_iou(boxes, i, boxes, j) > vote_iou
            if is_overlapping and (is_kept[j] or not votes_once):
                weight = np.exp(log_weights[j] - log_weights[i])
                vote_totals[i] += weight
                is_kept[j] &= j == i or not suppresses_voters
                for side in range(4):
                    voted_boxes[i, side] += weight * boxes[j, side]
        for side in range(4):
            voted_boxes[i, side] /= vote_totals[i]
        for j in range(i + 1, stop):
            is_kept[j] &= compute_iou(voted_boxes if votes_once else boxes, i, boxes, j) <= nms_iou
    return is_kept, voted_boxes, vote_totals


@kernel
def compute_neighbour_features(
    boxes: Float64Array, class_ranges: IntArray, probabilities: FloatArray
) -> tuple[Float64Array, Float64Array]:
    """Return each box's containment and neighbour support, both from 0 to 1.

    Containment is its intersection over the smaller area with a higher-ranked box, weighted by that box's
    probability. Support comes from high-confidence boxes of similar size nearby, as for a car in a car park.
    """
    containment, support = np.zeros(len(boxes)), np.zeros(len(boxes))
    for i in range(len(boxes)):
        for j in range(class_ranges[i, 0], i):
            ioa = max(compute_ioa(boxes, i, boxes, j), compute_ioa(boxes, j, boxes, i))
            containment[i] = max(containment[i], probabilities[j] * ioa)
        neighbour_weight = 0.0
        for j in range(class_ranges[i, 0], class_ranges[i, 1]):
            if j != i and compute_iou(boxes, i, boxes, j) < _MAX_NEIGHBOUR_IOU:
                size_distance, centre_distance, area = 0.0, 0.0, 1.0
                for low, high in ((0, 2), (1, 3)):
                    side = max(boxes[i, high] - boxes[i, low], 1.0)
                    size_distance += np.log(max(boxes[j, high] - boxes[j, low], 1.0) / side) ** 2
                    centre_distance += (boxes[i, low] + boxes[i, high] - boxes[j, low] - boxes[j, high]) ** 2
                    area *= side
                affinity = np.exp(
                    -size_distance / _SIZE_BANDWIDTH**2
                    - centre_distance / area / (2 * _DISTANCE_BANDWIDTH) ** 2
                )
                neighbour_weight += probabilities[j] ** 2 * affinity
        support[i] = neighbour_weight / (neighbour_weight + 1)
    return containment, support
