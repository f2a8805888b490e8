import numpy as np
import pytest
from seldet import SeldetError
from seldet.datasets import Sample
from seldet.evaluation.recall import compute_coverage_from_ious, evaluate_proposals


def make_sample(labels, boxes, is_difficult):
    boxes = np.array(boxes, float).reshape(-1, 4)
    return Sample("image", None, boxes, np.array(labels, str), np.array(is_difficult, bool), (100, 100))


SAMPLES = [
    make_sample(
        ["cat", "cat", "dog"], [[0, 0, 10, 10], [50, 50, 60, 60], [20, 0, 30, 10]], [False, False, True]
    ),
    make_sample(["dog"], [[0, 0, 10, 10]], [False]),
    make_sample([], [], []),
]
PROPOSALS = [[[0, 0, 10, 5], [20, 0, 30, 10], [0, 0, 10, 8], [50, 50, 60, 54]], [[0, 0, 10, 9]], []]


def test_metrics_match_known_values():
    recall = evaluate_proposals(SAMPLES, PROPOSALS, budgets=(1, 2))
    assert recall.class_recall() == recall.class_recall(1) == {"cat": 0.5, "dog": 1}
    assert recall.class_abo() == pytest.approx({"cat": 0.6, "dog": 0.9})
    assert (recall.recall(), recall.mabo(1)) == pytest.approx((0.75, (0.25 + 0.9) / 2))
    average_recalls = [recall.average_recall(budget) for budget in (1, 2, None)]
    assert average_recalls == pytest.approx([0.8 / 4, 1.8 / 4, 2.4 / 4])
    assert (recall.find_min_budget(0.75), recall.find_min_budget(0.76)) == (1, None)
    box_counts = [(row["max_boxes"], row["mean_boxes"]) for row in recall.to_rows()]
    assert box_counts == [(1, 2 / 3), (2, 1), (None, 5 / 3)]


def test_average_recall_equals_mean_recall_over_iou_thresholds():
    recall = evaluate_proposals(SAMPLES, PROPOSALS)
    recall_curve = [
        (recall.matched_ious[:, -1] >= iou_threshold).mean() for iou_threshold in np.linspace(0.5, 1, 5000)
    ]
    assert recall.average_recall() == pytest.approx(np.mean(recall_curve), abs=1e-3)


def test_one_to_one_matching_is_greedy_by_iou():
    coverage = compute_coverage_from_ious(np.array([[0.8, 0.6], [0.9, 0.7]]), budgets=(1,))
    assert coverage["max_ious"].tolist() == [[0.8, 0.8], [0.9, 0.9]]
    assert coverage["matched_ious"].tolist() == [[0, 0.6], [0.9, 0.9]]


def test_empty_proposals_give_zero_metrics():
    recall = evaluate_proposals(SAMPLES, [[], [], []])
    assert (recall.recall(), recall.mabo(), recall.average_recall()) == (0, 0, 0)
    assert recall.find_min_budget(0.5) is None


def test_empty_ground_truth_raises():
    with pytest.raises(SeldetError, match="no non-difficult ground-truth objects"):
        evaluate_proposals(SAMPLES[2:], [[]])


def test_unknown_budget_raises():
    with pytest.raises(SeldetError, match=r"max_boxes must be .* got 7"):
        evaluate_proposals(SAMPLES, PROPOSALS).mabo(7)
