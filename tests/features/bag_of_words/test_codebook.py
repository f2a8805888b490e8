import pickle

import numpy as np
import pytest
from seldet import SeldetError
from seldet.features import Codebook
from seldet.features.bag_of_words.word_search import PROJECTION_SCALE
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits


def compute_squared_distances(points, centroids):
    return (points**2).sum(1)[:, None] - 2 * points @ centroids.T + (centroids**2).sum(1)


def compute_float_projections(codebook, descriptors):
    return (descriptors.reshape(-1, 384) - codebook.mean_) @ codebook.axes_


def test_fixed_point_search_matches_float_tree_search(codebook, descriptors):
    projections = compute_float_projections(codebook, descriptors)
    leaves_by_branch = np.array_split(np.arange(300), len(codebook.branches_))
    parent_indices = np.repeat(np.arange(len(leaves_by_branch)), [len(leaves) for leaves in leaves_by_branch])
    nearest_branches = compute_squared_distances(projections, codebook.branches_).argmin(1)
    leaf_distances = compute_squared_distances(projections, codebook.leaves_)
    expected = np.where(parent_indices == nearest_branches[:, None], leaf_distances, np.inf).argmin(1)
    assert (codebook.predict(descriptors).ravel() == expected).mean() > 0.98


def test_tree_search_distortion_is_close_to_exact_search(codebook, descriptors):
    distances = compute_squared_distances(compute_float_projections(codebook, descriptors), codebook.leaves_)
    assigned_distances = distances[np.arange(len(distances)), codebook.predict(descriptors).ravel()]
    assert assigned_distances.mean() < 1.05 * distances.min(1).mean()


def test_fit_accepts_fewer_descriptors_than_words(descriptors):
    words = Codebook(4096).fit(descriptors[::20, ::20]).predict(descriptors)
    assert 1 < words.max() < 4096


def test_inertia_is_close_to_scikit_learn_kmeans(descriptors):
    codebook = Codebook(64).fit(descriptors)
    projections = compute_float_projections(codebook, descriptors)
    kmeans = KMeans(64, init="random", n_init=1, max_iter=15, random_state=0).fit(projections)
    assert compute_squared_distances(projections, codebook.leaves_).min(1).sum() < 1.03 * kmeans.inertia_


def test_duplicate_descriptors_leave_few_empty_clusters(descriptors):
    matrix = descriptors.reshape(-1, 384)
    words = Codebook(100).fit(np.vstack([np.zeros((20_000, 384)), matrix])).predict(matrix)
    assert len(np.unique(words)) > 90


def test_fit_depends_on_seed_but_not_thread_count(codebook, descriptors):
    with threadpool_limits(3):
        np.testing.assert_array_equal(Codebook(300).fit(descriptors).leaves_, codebook.leaves_)
    assert not np.array_equal(Codebook(300, seed=1).fit(descriptors).leaves_, codebook.leaves_)


def test_unnormalized_descriptors_raise_error(codebook, descriptors):
    with pytest.raises(SeldetError, match="normalized"):
        codebook.predict(descriptors * 255)


def test_pickle_round_trip_preserves_predictions(codebook, descriptors):
    restored_codebook = pickle.loads(pickle.dumps(codebook))
    np.testing.assert_array_equal(restored_codebook.predict(descriptors), codebook.predict(descriptors))


def test_array_round_trip_uses_stored_keys_and_preserves_predictions(codebook, descriptors):
    arrays = codebook.to_arrays()
    assert list(arrays) == ["mean", "axes", "branches", "leaves"]
    restored_codebook = Codebook.from_arrays(arrays)
    np.testing.assert_array_equal(restored_codebook.predict(descriptors), codebook.predict(descriptors))


def test_fixed_point_projection_matches_float_with_zero_planes(codebook, descriptors):
    matrix = descriptors.reshape(-1, 384)[:200].copy()
    matrix[:99, :256] = matrix[150:, 128:] = 0
    matrix[40, 255] = 0.5
    actual = codebook.projector_.project_descriptors(matrix) / PROJECTION_SCALE
    np.testing.assert_allclose(actual, compute_float_projections(codebook, matrix), atol=2e-3)
