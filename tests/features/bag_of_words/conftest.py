import pytest
from seldet.features import Codebook, dense_descriptors
from skimage import data


@pytest.fixture(scope="session")
def image():
    return data.astronaut()[::3, ::3][:150]


@pytest.fixture(scope="session")
def descriptors(image):
    return dense_descriptors(image, "opponent", root=True)


@pytest.fixture(scope="session")
def codebook(descriptors):
    return Codebook(300).fit(descriptors)
