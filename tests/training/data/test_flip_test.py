import numpy as np
import pytest
from seldet.training.data.flip_test import FlipPredictions, find_flip_invariant_classes


@pytest.mark.parametrize(
    ("predicted_labels", "is_reliable", "expected"),
    [
        ([0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [0, 1, 2]),
        ([1, 1, 1, 0, 0], [1, 1, 1, 1, 1], [1, 2]),
        ([1, 1, 2, 2, 0], [1, 1, 1, 1, 1], [0, 1, 2]),
        ([1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 2]),
    ],
    ids=["correct", "confused", "no majority", "unreliable"],
)
def test_class_fails_only_on_reliable_majority_for_another_class(predicted_labels, is_reliable, expected):
    predictions = FlipPredictions(np.zeros(5, int), np.array(predicted_labels), np.array(is_reliable, bool))
    assert find_flip_invariant_classes(["b", "d", "o"], lambda: predictions).tolist() == expected


def test_single_class_requires_no_predictions():
    assert find_flip_invariant_classes(["b"], pytest.fail).tolist() == [0]
