import numpy as np
from seldet.training.data.training_set import GroundTruth
from seldet.training.stages.targets import assign_targets


def test_targets_increase_with_iou_and_ignore_difficult_objects():
    object_boxes = np.array([[0.0, 0, 10, 10], [20, 0, 30, 10]])
    ground_truth = GroundTruth(object_boxes, np.array([0, 1]), np.array([False, True]))
    targets = assign_targets(ground_truth, np.array([[0.0, 0, 10, 10], [0, 0, 20, 10], [20, 0, 30, 10]]), 2)
    np.testing.assert_allclose(targets.class_targets, [[1, 0], [0.4, 0], [0, 0]], atol=1e-6)
    assert targets.class_mask.tolist() == [[True, True], [True, True], [True, False]]
    assert targets.regression_mask.tolist() == [True, True, False]
    assert targets.delta_targets[1].tolist() == [0, 0, -2.5, 0]
