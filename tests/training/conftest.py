from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from seldet import Detector
from seldet.datasets import load_dataset
from seldet.runtime.cache.store import Cache
from seldet.training.data.training_set import TrainingSet


@pytest.fixture(scope="session")
def model(demo_run):
    return Detector.load(demo_run.model)


@pytest.fixture(scope="session")
def training_set(demo_run, model):
    """The first object of the first image is difficult."""
    samples = list(load_dataset(demo_run.dataset).samples)
    samples[0] = replace(samples[0], difficult=np.array([True, False]))
    return TrainingSet(samples, model.classes, model.pipeline.working_size, model.pipeline.search, Cache())


@pytest.fixture
def arrow_dataset(files):
    """Two classes, each the horizontal flip of the other."""
    rng = np.random.default_rng(0)
    for index in range(24):
        image = Image.fromarray(rng.integers(100, 130, (120, 160, 3), np.uint8))
        x, y = rng.integers(10, 50, 2).tolist()
        ImageDraw.Draw(image).polygon([(x, y), (x, y + 50), (x + 60, y + 25)], "white")
        label, x = ("left", 100 - x) if index % 2 else ("right", x)
        (ImageOps.mirror(image) if index % 2 else image).save(files.write_file(f"{index}.png", b""))
        files.write_xml(f"{index}.xml", [(label, x + 1, y + 1, x + 60, y + 50)], size=(160, 120))
    return files.root
