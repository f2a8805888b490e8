import numpy as np
import pytest
from seldet.imaging.boxes import compute_iou_matrix
from seldet.proposals.ranked.diversity import select_diverse_boxes


def test_selection_maximizes_score_times_novelty(make_random_boxes):
    boxes, scores = make_random_boxes(200, 60)
    order, gains = select_diverse_boxes(boxes, scores, 1000)
    assert sorted(order) == list(range(len(boxes)))
    ious = compute_iou_matrix(boxes, boxes[order])
    weighted_scores = scores * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) ** -0.1
    for rank, box_index in enumerate(order):
        max_ious = ious[:, :rank].max(axis=1, initial=0)
        novelty = (1 - max_ious) ** 2 + 0.07 * (1 - max_ious) + 4 * np.maximum(0, 0.65 - max_ious)
        expected_gains = weighted_scores * novelty * (1 - 0.02 * ious[:, :rank] ** 2).prod(axis=1)
        max_gain = pytest.approx(expected_gains.max(), rel=0.005)  # keys keep 9 significant bits
        assert expected_gains[box_index] == max_gain
        assert gains[rank] == max_gain
