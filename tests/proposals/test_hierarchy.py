import numpy as np
import pytest
from seldet import SeldetError


def test_cut_returns_requested_region_count(hierarchy):
    region_counts = [len(np.unique(hierarchy.cut(region_count))) for region_count in (1, 5, 10**6)]
    assert region_counts == [1, 5, hierarchy.leaf_count]


def test_mask_rejects_out_of_range_node(hierarchy):
    with pytest.raises(SeldetError, match="node must be from 0 to"):
        hierarchy.compute_mask(len(hierarchy))
