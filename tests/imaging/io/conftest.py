import numpy as np
import pytest


@pytest.fixture
def assert_matches_scene():
    """Assert that `image[region]` correlates with `scene`, and retains a fraction of its contrast."""

    def assert_correlated(image, scene, region=..., min_contrast_ratio=0.9):
        actual = image[region].astype(float)
        expected = np.broadcast_to(np.atleast_3d(scene), image.shape)[region]
        assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.99
        assert actual.std() > min_contrast_ratio * expected.std()

    return assert_correlated
