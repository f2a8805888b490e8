"""Training on one image, or on several shots of one scene."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from seldet import train
from seldet.datasets import Dataset, Sample, load_dataset
from seldet.evaluation import evaluate_detections
from seldet.training import Recipe
from seldet.training.auto_config import resolve_config
from seldet.training.data.folds import assign_folds, assign_group_folds
from seldet.training.data.tiling import cut_frames

FAST_SETTINGS = {"descriptors": ("sift", "colour"), "words": 64, "levels": (1, 2), "rounds": 1, "side": 256}


def write_scene(path, seed, object_count=30):
    """Write red discs among grey squares, and return the sample."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(150, 190, (192, 256, 3), np.uint8)
    centres = rng.permutation(np.argwhere(np.ones((9, 7)))) * 27 + 14 + rng.integers(-2, 3, (63, 2))
    for x, y in centres[:object_count].tolist():
        cv2.circle(pixels, (x, y), 9, (170, 30, 30), -1)
    for x, y in centres[-10:].tolist():
        cv2.rectangle(pixels, (x - 8, y - 8), (x + 8, y + 8), (70, 70, 70), -1)
    Image.fromarray(pixels).save(path)
    boxes = np.hstack([centres - 9, centres + 10])[:object_count].astype(float)
    return Sample(
        path.stem, path, boxes, np.array(["disc"] * object_count), np.zeros(object_count, bool), (192, 256)
    )


@pytest.mark.parametrize("shot_count", [1, 6])
def test_one_scene_is_cross_validated_by_region_and_generalises(tmp_path, shot_count):
    shots = tuple(write_scene(tmp_path / f"{index}.png", 0) for index in range(shot_count))
    model, test_sample = (
        train(Dataset(shots, "train"), **FAST_SETTINGS),
        write_scene(tmp_path / "test.png", 1),
    )
    summary = model.training["cross_validation"]
    assert summary["by_region"] and summary["objects"] == {"disc": 30 * shot_count} and summary["map"] > 0.9
    assert (
        evaluate_detections([test_sample], [model.detect(test_sample.path)], thresholds=model.thresholds).f1[
            "disc"
        ]
        >= 0.9
    )


@pytest.mark.parametrize("shot_count", [1, 6])
def test_single_object_classes_are_detected_and_logged_as_uncalibrated(demo_run, caplog, shot_count):
    sample = load_dataset(demo_run.dataset).samples[0]
    model = train(
        Dataset(tuple(replace(sample, id=str(index)) for index in range(shot_count)), "train"),
        **FAST_SETTINGS,
    )
    evaluation = evaluate_detections([sample], [model.detect(sample.path)], thresholds=model.thresholds)
    assert list(evaluation.f1.values()) == [1, 1]
    assert f"too few distinct objects to cross-validate {', '.join(model.classes)}" in caplog.text


@pytest.mark.parametrize("shape", [(400, 600), (4000, 6000)], ids=["whole", "tiled"])
def test_object_is_a_positive_in_exactly_one_fold(files, shape):
    corners = np.random.default_rng(0).uniform(0, np.subtract(shape[::-1], 40), (40, 2))
    boxes, labels = np.hstack([corners, corners + 40]), np.array([f"{index:02}" for index in range(40)])
    images = [Sample("a", files.write_file("a.png", ""), boxes, labels, np.zeros(40, bool), shape)]
    recipe, _, layout = resolve_config(Recipe(), (), images)
    samples, folds, *_ = assign_folds(images, np.zeros(1, int), cut_frames(images, layout), recipe.classes, 0)
    positive_label_sets = [
        {label for index in fold for label in samples[index].labels[~samples[index].difficult]}
        for fold in folds
    ]
    assert [len(fold_labels) for fold_labels in positive_label_sets] == [10] * 4 and set().union(
        *positive_label_sets
    ) == set(labels)


def test_group_folds_partition_the_images_and_keep_groups_together():
    groups = np.arange(30) // 3
    folds = assign_group_folds(groups, seed=0)
    assert len(folds) == 4 and sorted(np.concatenate(folds)) == list(range(30))
    assert sum(len(set(groups[fold])) for fold in folds) == 10
