import numpy as np
import pytest
from seldet.proposals.pool import find_first_occurrences


@pytest.mark.parametrize("grid_step", [1, 4])
def test_first_occurrences_match_dict_reference(grid_step):
    boxes = np.random.default_rng(0).integers(0, 9, (3000, 4), np.int32)
    first_indices = {}
    expected = [
        first_indices.setdefault(tuple(np.floor(box / grid_step + 0.5)), i) for i, box in enumerate(boxes)
    ]
    assert find_first_occurrences(boxes, grid_step).tolist() == expected
