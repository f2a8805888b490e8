from dataclasses import replace

import numpy as np
import pytest
from seldet import Detector
from seldet.datasets import load_dataset
from seldet.features.image_context import ImageContext
from seldet.imaging import as_image, resize_image
from skimage import data


@pytest.fixture(scope="module")
def cat_model(demo_run, train_deep_model, tmp_path_factory):
    """A saved and reloaded model with a cat in every training image, and each other class in half."""
    dataset = load_dataset(demo_run.dataset)
    samples = tuple(sample for sample in dataset.samples if "cat" in sample.labels)
    model_path = tmp_path_factory.mktemp("cat_model") / "model.h5"
    train_deep_model(replace(dataset, samples=samples), optional=()).save(model_path)
    return Detector.load(model_path)


def compute_multipliers(model, pixels, box):
    """Return the patch stage's score multiplier for each class name."""
    stage = model.pipeline.cascade.stages[-1]
    assert stage.kind == "patch-typicality"
    margins = stage.score(ImageContext.from_pixels(pixels), np.array([box], float)).margins
    return dict(zip(model.classes, stage.compute_score_multipliers(margins)[0], strict=True))


def test_patch_stage_multiplier_is_high_for_held_out_objects(demo_run, cat_model):
    multipliers = [
        compute_multipliers(cat_model, sample.read(), box)["cat"]
        for sample in load_dataset(demo_run.dataset, "test").samples
        for box in sample.boxes[sample.labels == "cat"]
    ]
    # The threshold is the objects' lower quartile, so some objects get a small penalty.
    assert len(multipliers) == 2 and min(multipliers) > 0.8


@pytest.mark.parametrize("load_image", [data.text, data.moon, data.clock])
def test_patch_stage_penalizes_only_prevalent_class_on_other_scenes(cat_model, load_image):
    pixels = resize_image(as_image(load_image()), (192, 256))
    multipliers = compute_multipliers(cat_model, pixels, [80, 50, 180, 140])
    assert multipliers.pop("cat") < 0.6
    assert list(multipliers.values()) == [1, 1]
