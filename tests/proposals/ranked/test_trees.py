import numpy as np
import pytest
from seldet import SeldetError
from seldet.proposals.ranked.trees import LEAF_COUNT, TREE_DEPTH, TreeEnsemble


@pytest.mark.parametrize("example_count", [0, 1, 128, 300])
def test_predictions_match_reference_traversal(example_count):
    rng = np.random.default_rng(0)
    shape = 30, LEAF_COUNT
    thresholds = rng.integers(0, 64, shape).astype(np.float32)  # the maximum number of unique thresholds
    trees = TreeEnsemble(rng.integers(0, 3, shape, np.uint8), thresholds, rng.random(shape, np.float32))
    features = rng.choice([*np.arange(-1, 65, 0.5), np.nan, np.inf], (3, example_count)).astype(np.float32)
    expected = np.zeros(example_count, np.float32)
    for tree_index in range(shape[0]):
        nodes = np.ones(example_count, int)
        for _ in range(TREE_DEPTH):
            feature_values = features[trees.features[tree_index, nodes], np.arange(example_count)]
            nodes = 2 * nodes + (feature_values > trees.thresholds[tree_index, nodes])
        expected += trees.leaves[tree_index, nodes - LEAF_COUNT]
    np.testing.assert_array_equal(trees.predict(features), expected)


def test_unsupported_trees_raise():
    node_values = np.random.default_rng(0).random((2, LEAF_COUNT), np.float32)
    feature_indices, features = np.zeros(node_values.shape, np.uint8), np.zeros((1, 5), np.float32)
    for trees, message in [
        (TreeEnsemble(feature_indices, node_values, node_values), "thresholds"),
        (TreeEnsemble(feature_indices[:, :8], node_values[:, :8], node_values[:, :8]), "leaves"),
        (TreeEnsemble(feature_indices + 3, node_values * 0, node_values), "features"),
    ]:
        with pytest.raises(SeldetError, match=message):
            trees.predict(features)
