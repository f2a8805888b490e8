"""Diversity re-ranking: each next box is the most likely to cover an object that the earlier boxes miss.

Boxes are selected greedily, by score × novelty. With n the box's maximum IoU with the selected boxes,

    novelty = (1 − n)² + 0.07 (1 − n) + 4 max(0, 0.65 − n).

The last term rewards covering a new object, and the others localizing a covered one more tightly, so a short
list is diverse and a long one returns to the most likely locations. Each selected box also decays the scores
of the boxes that it intersects. Small boxes, which can substitute for fewer neighbours, get a slightly higher
weight. The constants were tuned on VOC2007 val.
"""

import numpy as np

from ...runtime.arrays import Float32Array, FloatArray, Int32Array
from ...runtime.jit.kernels import kernel

_HINGE_IOU, _HINGE_WEIGHT, _LINEAR_WEIGHT, _SCORE_DECAY = np.array([0.65, 4, 0.07, 0.02], np.float32)
_AREA_EXPONENT = -0.1
MAX_BOX_COUNT = 1 << 15


def select_diverse_boxes(
    boxes: Int32Array, scores: FloatArray, max_boxes: int
) -> tuple[Int32Array, Float32Array]:
    """Select boxes greedily by score × novelty.

    Parameters
    ----------
    boxes : (N, 4) int32 array
        At most `MAX_BOX_COUNT` unique boxes.
    scores : (N,) float array
        Positive.
    max_boxes : int

    Returns
    -------
    indices : (min(N, max_boxes),) int32 array
        In selection order.
    gains : (min(N, max_boxes),) float32 array
        Score × novelty of each box when it was selected.
    """
    assert len(boxes) <= MAX_BOX_COUNT
    x0, y0, x1, y1 = np.ascontiguousarray(boxes.T, np.float32)
    keys = np.empty(min(max_boxes, len(boxes)), np.int32)
    weighted_scores = (scores * ((x1 - x0) * (y1 - y0)) ** _AREA_EXPONENT).astype(np.float32)
    _run_greedy_selection(x0, y0, x1, y1, weighted_scores, np.zeros_like(weighted_scores), keys)
    return keys % MAX_BOX_COUNT, (keys & -MAX_BOX_COUNT).view(np.float32)


@kernel
def _run_greedy_selection(
    x0: Float32Array,
    y0: Float32Array,
    x1: Float32Array,
    y1: Float32Array,
    scores: Float32Array,
    max_ious: Float32Array,
    keys: Int32Array,
) -> None:
    """Write the key of each selected box: the bits of its gain, with its index in the lowest 15.

    Positive floats order as their bit patterns do, so one integer maximum, which vectorizes, is an argmax.
    """
    zero, one = np.float32(0), np.float32(1)
    left = top = right = bottom = zero  # the last selected box; initially empty
    for rank in range(len(keys)):
        area, max_key = (right - left) * (bottom - top), np.int32(0)
        for i in range(len(scores)):
            width, height = min(x1[i], right) - max(x0[i], left), min(y1[i], bottom) - max(y0[i], top)
            intersection = max(width, zero) * max(height, zero)
            iou = intersection / ((x1[i] - x0[i]) * (y1[i] - y0[i]) + area - intersection)
            max_iou, score = max(max_ious[i], iou), scores[i] * (one - _SCORE_DECAY * iou * iou)
            max_ious[i], scores[i] = max_iou, score
            hinge = max(zero, _HINGE_IOU - max_iou)
            novelty = (one - max_iou) * (one - max_iou + _LINEAR_WEIGHT) + _HINGE_WEIGHT * hinge
            max_key = max(max_key, np.int32(np.float32(score * novelty).view(np.int32) & -MAX_BOX_COUNT | i))
        keys[rank], best_index = max_key, max_key & (MAX_BOX_COUNT - 1)
        left, top, right, bottom = x0[best_index], y0[best_index], x1[best_index], y1[best_index]
