from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seldet.evaluation import compute_average_precision


@given(st.lists(st.booleans(), max_size=25), st.integers(1, 10))
def test_average_precision_matches_definition(is_true_positive, extra_object_count):
    object_count = sum(is_true_positive) + extra_object_count - any(is_true_positive)
    curve = [
        (Fraction(sum(is_true_positive[:rank]), object_count), sum(is_true_positive[:rank]) / rank)
        for rank in range(1, len(is_true_positive) + 1)
    ]

    def interpolate_precision(min_recall):
        return max((precision for recall, precision in curve if recall >= min_recall), default=0)

    recall_thresholds = {
        "voc07": [Fraction(i, 10) for i in range(11)],
        "voc10": [Fraction(i + 1, object_count) for i in range(object_count)],
    }
    for metric, thresholds in recall_thresholds.items():
        expected = np.mean([interpolate_precision(threshold) for threshold in thresholds])
        assert compute_average_precision(is_true_positive, object_count, metric) == pytest.approx(expected)
