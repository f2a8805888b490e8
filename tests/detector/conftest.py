import pytest
from seldet import Detector
from seldet.imaging import read_image


@pytest.fixture(scope="session")
def model(demo_run):
    return Detector.load(demo_run.model)


@pytest.fixture(scope="session")
def image(demo_run):
    """A test scene with one cat and one cup."""
    return read_image(demo_run.dataset / "JPEGImages" / "test-00.jpg")
