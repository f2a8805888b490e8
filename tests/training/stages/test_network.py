import logging
from dataclasses import replace

import numpy as np
import pytest
from seldet import Detector, SeldetError, evaluate
from seldet.datasets import load_dataset
from seldet.features.image_context import ImageContext
from seldet.features.network import backbone as backbone_module
from seldet.features.network import pooling
from seldet.training import stage_selection
from seldet.training.stages import network


@pytest.fixture(scope="module")
def deep_model(demo_run, train_deep_model):
    return train_deep_model(demo_run.dataset, jobs=1, optional=())


@pytest.fixture(scope="module")
def sample(demo_run):
    return load_dataset(demo_run.dataset, "test").samples[0]


def test_saved_model_is_accurate_and_gives_identical_scores(deep_model, demo_run, tmp_path):
    deep_model.save(tmp_path / "deep.h5")
    loaded_model, image_path = (
        Detector.load(tmp_path / "deep.h5"),
        demo_run.dataset / "JPEGImages/test-00.jpg",
    )
    assert loaded_model.digest == deep_model.digest
    assert evaluate(demo_run.dataset, loaded_model, "test").map > 0.9
    expected_scores = deep_model.detect(image_path, 0, jobs=1).scores
    np.testing.assert_array_equal(loaded_model.detect(image_path, 0, jobs=3).scores, expected_scores)


def test_model_is_independent_of_thread_count(deep_model, demo_run, train_deep_model, tmp_path):
    assert train_deep_model(demo_run.dataset, jobs=3, cache=tmp_path, optional=()).digest == deep_model.digest


def test_retraining_with_other_classes_reuses_cached_patches(
    deep_model, demo_run, train_deep_model, monkeypatch
):
    monkeypatch.setattr(pooling, "compute_patch_map", None)
    assert train_deep_model(demo_run.dataset, classes="cup", optional=()).classes == ("cup",)


def test_loading_rejects_backbone_checksum_mismatch(deep_model, tmp_path, monkeypatch):
    deep_model.save(tmp_path / "deep.h5")
    monkeypatch.setattr(backbone_module, "SHA256", "0" * 64)
    with pytest.raises(SeldetError, match="requires a different backbone"):
        Detector.load(tmp_path / "deep.h5")


def test_attribution_is_positive_only_for_true_class(deep_model, sample):
    x0, y0, x1, y1 = sample.boxes[0].astype(int)
    attribution_sums = {
        class_name: deep_model.explain(sample.read(), sample.boxes[0], class_name)[y0:y1, x0:x1].sum()
        for class_name in deep_model.classes
    }
    assert attribution_sums.pop(sample.labels[0]) > 0 > max(attribution_sums.values())


def test_box_regression_reduces_localisation_error(deep_model, sample):
    shifted_boxes = sample.boxes + np.array([12, -10, 12, -10])
    image_context = ImageContext.from_pixels(sample.read())
    regressed_boxes = deep_model.pipeline.cascade.stages[0].score(image_context, shifted_boxes).boxes
    assert np.abs(regressed_boxes - sample.boxes).mean() < 0.6 * np.abs(shifted_boxes - sample.boxes).mean()


@pytest.mark.parametrize(
    ("patch_size", "expected_kinds"), [(4000 / 256, ["network"]), (100.0, ["network", "words", "fisher"])]
)
def test_optional_stages_are_enabled_only_for_inaccurate_network(
    demo_run, train_deep_model, monkeypatch, caplog, patch_size, expected_kinds
):
    monkeypatch.setattr(network, "_PATCH_SIZE", patch_size)  # large patches make the network inaccurate
    monkeypatch.setattr(stage_selection, "_SELECTION_IMAGE_COUNT", 9)
    with caplog.at_level(logging.INFO, "seldet"):
        model = train_deep_model(demo_run.dataset)
    assert [stage.kind for stage in model.pipeline.cascade.stages] == expected_kinds
    assert "(9 images)" in caplog.text


def test_flip_augmentation_is_disabled_for_mirrored_classes(arrow_dataset, train_deep_model, caplog):
    with caplog.at_level(logging.INFO, "seldet"):
        model = train_deep_model(arrow_dataset, optional=())
    assert "class left: its flipped objects are classified as right" in caplog.text
    assert set(model.training["held_out_ap"].values()) == {1.0}


def test_training_succeeds_on_single_image(demo_run, train_deep_model):
    dataset = load_dataset(demo_run.dataset)
    model = train_deep_model(replace(dataset, samples=dataset.samples[:1]))
    assert set(model.detect(dataset.samples[0].read()).labels) == set(dataset.samples[0].labels)
