import math

import numpy as np
import pytest
from seldet import SeldetError
from seldet.detector.thresholds import resolve_thresholds

DEFAULTS = {"cat": 0.4, "dog": 0.6}


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        (None, [0.4, 0.6]),
        (0, [0, 0]),
        (np.float32(0.5), [0.5, 0.5]),
        (-math.inf, [-math.inf, -math.inf]),
        ({"dog": 1}, [0.4, 1]),
        ({"dog": 0, "*": 0.9}, [0.9, 0]),
    ],
)
def test_precedence_is_class_then_wildcard_then_default(threshold, expected):
    thresholds = resolve_thresholds(threshold, DEFAULTS)
    assert list(thresholds.items()) == list(zip(DEFAULTS, expected, strict=True))
    assert all(type(class_threshold) is float for class_threshold in thresholds.values())


@pytest.mark.parametrize(
    ("threshold", "expected_message"),
    [
        (60, "threshold must be at most 1, got 60$"),
        ({"cat": 1.0000001}, "threshold must be at most 1, got 1.0000001$"),
        (math.nan, "threshold must be a number, got nan"),
        ({"*": "0.5"}, "threshold must be a number, got '0.5'"),
        ({"cow": 0.5}, "no class 'cow'; the classes are cat, dog"),
    ],
)
def test_invalid_threshold_is_rejected(threshold, expected_message):
    with pytest.raises(SeldetError, match=expected_message):
        resolve_thresholds(threshold, DEFAULTS)


def test_max_score_sets_upper_bound():
    assert resolve_thresholds(60, DEFAULTS, max_score=math.inf) == {"cat": 60, "dog": 60}
