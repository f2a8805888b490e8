"""16-bit images in which the level of a blob may be what identifies its class."""

import cv2
import numpy as np
import pytest
from PIL import Image
from seldet import Detector, train
from seldet.datasets import Dataset, Sample, Workers
from seldet.evaluation import evaluate_detections
from seldet.training import Recipe
from seldet.training.data.tone_curve import fit_tone_curve

FAST_SETTINGS = {
    "descriptors": ("sift", "colour"),
    "words": 64,
    "levels": (1, 2),
    "rounds": 1,
    "side": 128,
    "boxes": 100,
}
# Each gives the background level, the blob's level and the noise, for a warm (0) or hot (1) blob.
SCENES = {
    "fixed-offset": lambda rng, is_hot: (7700, 7700 + (40, 4000)[is_hot], 3),
    "varying-offset": lambda rng, is_hot: (
        (offset := rng.uniform(2000, 30000)),
        offset + (40, 4000)[is_hot],
        3,
    ),
    "absolute-level": lambda rng, is_hot: (rng.uniform(5000, 7600), (7800, 8800)[is_hot], 3),
    "varying-gain": lambda rng, is_hot: (100 * (gain := 2 ** rng.uniform(0, 7)), 200 * gain, 2 * gain),
}


def write_blobs(directory, scene, image_count, seed):
    rng, samples = np.random.default_rng(seed), []
    for index in range(image_count):
        background_level, blob_level, noise_std = SCENES[scene](rng, index % 2)
        x, y, radius = rng.integers([20, 20, 9], [108, 76, 15]).tolist()
        pixels = cv2.circle(np.full((96, 128), float(background_level)), (x, y), radius, blob_level, -1)
        path, label = directory / f"{seed}-{index}.png", ("warm", "hot")[index % 2]
        Image.fromarray(rng.normal(pixels, noise_std).round().astype(np.uint16)).save(path)
        box = np.array([[x - radius, y - radius, x + radius + 1, y + radius + 1]], float)
        samples.append(Sample(path.stem, path, box, np.array([label]), np.zeros(1, bool), pixels.shape))
    return samples


@pytest.mark.parametrize(
    ("scene", "is_relative"),
    [("fixed-offset", True), ("varying-offset", True), ("absolute-level", False), ("varying-gain", None)],
)
def test_tone_curve_maximises_class_separability(tmp_path, scene, is_relative):
    curve = fit_tone_curve(Recipe(classes=("hot", "warm")), write_blobs(tmp_path, scene, 24, 0), Workers(1))
    assert (curve and curve.is_relative) is is_relative


@pytest.mark.parametrize("scene", ["fixed-offset", "varying-offset"])
def test_saved_model_separates_warm_and_hot_blobs(tmp_path, scene):
    train(Dataset(tuple(write_blobs(tmp_path, scene, 16, 0)), "train"), **FAST_SETTINGS).save(
        tmp_path / "model.h5"
    )
    model, samples = Detector.load(tmp_path / "model.h5"), write_blobs(tmp_path, scene, 10, 1)
    detections = list(model.detect_many([sample.path for sample in samples], threshold=0))
    assert evaluate_detections(samples, detections).map >= 0.9
    pixels = np.asarray(Image.open(samples[0].path))
    for array_detections in model.detect(pixels, 0), *model.detect_many([pixels], 0):
        np.testing.assert_array_equal(array_detections.scores, detections[0].scores)
