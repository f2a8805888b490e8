"""Fixtures for all tests: the public datasets, a private cache, and tiny generated datasets."""

import os
import zlib
from pathlib import Path
from types import SimpleNamespace
from xml.sax.saxutils import escape

import cv2
import numpy as np
import pytest
from hypothesis import settings
from PIL import Image
from seldet import SeldetError, train
from seldet.cli.main import main
from seldet.datasets import Dataset, Sample
from seldet.features.network.backbone import get_backbone
from seldet.workflows.demo_dataset import make_demo_dataset

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


def pytest_sessionfinish(session):
    skipped_tests = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped_tests and os.environ.get("SELDET_NO_SKIPS"):
        print(f"\n{len(skipped_tests)} tests were skipped, which SELDET_NO_SKIPS forbids")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def real_data():
    """The directory of public datasets: `voc07-mini`, `voc07-test-scoring`, `bccd` and `raccoon`."""
    directory = Path(os.environ.get("SELDET_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not directory.is_dir():
        pytest.skip(f"no real data at {directory}; set SELDET_DATA")
    return directory


@pytest.fixture(scope="session")
def backbone():
    """The pretrained network, which is downloaded once."""
    try:
        return get_backbone()
    except SeldetError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests from reading or filling the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SELDET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


class DatasetWriter:
    """Writes 64 × 48 images, annotations and lists under `root`. Each image has distinct pixels."""

    def __init__(self, root):
        self.root = root

    def write_file(self, relative_path, content):
        path = self.root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def write_image(self, relative_path, **options):
        pixels = np.random.default_rng(zlib.crc32(relative_path.encode())).integers(
            0, 256, (48, 64, 3), np.uint8
        )
        path = self.write_file(relative_path, b"")
        Image.fromarray(pixels).save(path, **options)
        return path

    def write_xml(
        self, relative_path, objects=(("cat", 11, 11, 30, 40),), size=(64, 48), filename="stale.jpg"
    ):
        """Each of `objects` is a label, VOC's four corners and optionally the difficult flag."""
        object_elements = "".join(
            f"<object><name>{escape(label)}</name><difficult>{flag[0] if flag else 0}</difficult><bndbox>"
            f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
            for label, x0, y0, x1, y1, *flag in objects
        )
        size_element = f"<size><width>{size[0]}</width><height>{size[1]}</height><depth/></size>"
        return self.write_file(
            relative_path,
            f"<annotation><filename>{filename}</filename>{size_element}\n{object_elements}</annotation>",
        )

    def write_samples(self, *stems, **annotation):
        """Write an image and its annotation, side by side, for each stem."""
        for stem in stems:
            self.write_image(f"{stem}.jpg")
            self.write_xml(f"{stem}.xml", **annotation)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "data").mkdir()
    return DatasetWriter(tmp_path / "data")


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """A dataset of 15 + 3 images, the options of a fast training run, and the model file that it wrote."""
    directory = tmp_path_factory.mktemp("demo")
    dataset_path, model_path = directory / "dataset", directory / "model.h5"
    make_demo_dataset(dataset_path, 15, 3)
    options = "--descriptors opponent --words 64 --levels 1,2 --side 256 --rounds 1 --boxes 200".split()  # noqa: SIM905
    assert main(["train", str(dataset_path), "-o", str(model_path), "-j", "1", *options]) == 0
    return SimpleNamespace(dataset=dataset_path, settings=options, model=model_path)


class DiscGenerator:
    """Writes images of red discs on noise under `directory`, each disc in a separate grid cell."""

    def __init__(self, directory):
        self.directory = directory

    def write_sample(self, shape, disc_count, seed, radius=9, gap=9):
        rng, cell_side = np.random.default_rng(seed), 2 * radius + gap
        pixels = rng.integers(150, 190, (*shape, 3), np.uint8)
        cells = np.argwhere(np.ones((shape[1] // cell_side, shape[0] // cell_side)))
        centres = (
            rng.permutation(cells)[:disc_count] * cell_side
            + cell_side // 2
            + rng.integers(-2, 3, (disc_count, 2))
        )
        for x, y in centres.tolist():
            cv2.circle(pixels, (x, y), radius, (170, 30, 30), -1)
        Image.fromarray(pixels).save(path := self.directory / f"{seed}.png")
        boxes = np.hstack([centres - radius, centres + radius + 1]).astype(float)
        return Sample(
            str(seed), path, boxes, np.array(["disc"] * disc_count), np.zeros(disc_count, bool), shape
        )

    def write_dataset(self, shape, objects_per_image, image_count):
        return Dataset(
            tuple(self.write_sample(shape, objects_per_image, seed) for seed in range(image_count)), "train"
        )


@pytest.fixture
def discs(tmp_path):
    return DiscGenerator(tmp_path)


@pytest.fixture(scope="session")
def disc_settings():
    return {
        "descriptors": ("sift", "colour"),
        "words": 64,
        "levels": (1, 2),
        "rounds": 1,
        "boxes": 200,
        "side": 240,
    }


@pytest.fixture(scope="session")
def disc_model(tmp_path_factory, disc_settings):
    """A model trained on 240 × 180 images of three discs each."""
    return train(
        DiscGenerator(tmp_path_factory.mktemp("discs")).write_dataset((180, 240), 3, 10), **disc_settings
    )
