import numpy as np
import pytest
from seldet.proposals import Similarity, Strategy
from seldet.proposals.pool import build_hierarchies
from skimage import data


@pytest.fixture(scope="session")
def photo():
    """A 150 × 200 photograph."""
    return np.ascontiguousarray(data.coffee()[50:350:2, 100:500:2])


@pytest.fixture(scope="session")
def image_patch(photo):
    """A crop that is small enough for reference implementations in plain Python."""
    return np.ascontiguousarray(photo[40:88, 90:150])


@pytest.fixture(scope="session")
def hierarchy(image_patch):
    """A hierarchy of `image_patch`."""
    return build_hierarchies(image_patch, Strategy.combine(["lab"], [40], [Similarity(1, 1, 1, 1)]))[0]
