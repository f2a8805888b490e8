import numpy as np
from seldet.experiments.segments import VOID_LABEL, compute_mask_ious
from seldet.proposals import search_segments


def test_mask_ious_ignore_void_pixels():
    rng = np.random.default_rng(0)
    hierarchy = search_segments(rng.integers(0, 256, (40, 50, 3), np.uint8), "single").hierarchies[0]
    instance_map = rng.choice(np.array([0, 1, 2, VOID_LABEL], np.uint8), (40, 50))
    region_masks = [
        hierarchy.compute_mask(node_index) & (instance_map != VOID_LABEL)
        for node_index in range(len(hierarchy))
    ]
    expected = [
        [
            (region_mask & object_mask).sum() / (region_mask | object_mask).sum()
            for region_mask in region_masks
        ]
        for object_mask in (instance_map == 1, instance_map == 2)
    ]
    np.testing.assert_allclose(compute_mask_ious(hierarchy, instance_map, 2), expected)
