import json
import logging
import subprocess
import sys
import time
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pytest
from seldet import SeldetError
from seldet.cli.main import main
from seldet.datasets import Dataset, Workers, load_dataset
from seldet.evaluation import evaluate_detections
from seldet.experiments.detection import reduce_to_first_stage
from seldet.features.image_context import ImageContext
from seldet.imaging import as_image, resize_image
from seldet.training import Recipe, train
from seldet.training.record import encode_recipe
from seldet.training.reporting import report_proposal_recall, report_validation_metrics
from skimage import data

FAST_SETTINGS = {
    "descriptors": "opponent",
    "words": 64,
    "levels": (1, 2),
    "side": 256,
    "rounds": 1,
    "boxes": 200,
}


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_trains_on_36_raccoon_photographs(real_data, preset):
    dataset = load_dataset(real_data / "raccoon", real_data / "raccoon-train.txt")
    test_samples = load_dataset(real_data / "raccoon", real_data / "raccoon-test.txt").samples[:20]
    model = train(replace(dataset, samples=dataset.samples[:36]), preset=preset, words=512, side=250)
    detections = [model.detect(sample.read(), -np.inf) for sample in test_samples]
    assert evaluate_detections(test_samples, detections).map > 0.5


def test_model_is_independent_of_thread_count_interruption_and_cache_corruption(demo_run, tmp_path):
    cache_directory, model_path = tmp_path / "cache", tmp_path / "model.h5"
    command = [
        sys.executable,
        "-P",
        "-c",
        "from seldet.cli.main import main; main()",
        "train",
        demo_run.dataset,
    ]
    with subprocess.Popen(
        [*command, "-o", model_path, "--cache", cache_directory, "-q", *demo_run.settings]
    ) as process:
        while process.poll() is None and not any(cache_directory.glob("mined/*/[!.]*")):
            time.sleep(0.005)
        process.kill()
    assert not model_path.exists()
    entry_paths = sorted(cache_directory.glob("*/*/[!.]*.seldet"))
    for entry_path in entry_paths[::4]:
        entry_path.write_bytes(entry_path.read_bytes()[:-100])
    intact_inodes = {
        entry_path: entry_path.stat().st_ino
        for entry_path in entry_paths[1::4]
        if "points" not in entry_path.parts
    }
    train(demo_run.dataset, cache=cache_directory, jobs=3, **FAST_SETTINGS).save(model_path)
    assert model_path.read_bytes() == demo_run.model.read_bytes()
    assert intact_inodes == {entry_path: entry_path.stat().st_ino for entry_path in intact_inodes}


def test_flip_augmentation_is_disabled_for_flip_paired_classes(arrow_dataset, caplog):
    with caplog.at_level(logging.INFO, "seldet"):
        model = train(arrow_dataset, **FAST_SETTINGS | {"side": 160})
    assert "class left: its flipped objects are classified as right" in caplog.text
    assert set(model.training["held_out_ap"].values()) == {1.0}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "best"}, "unknown preset 'best'"),
        ({"strides": 2}, "unknown setting 'strides'"),
        ({"words": 9000}, "words must be from 1 to 4096"),
        ({"stride": 1.5}, "stride must be of type int"),
        ({"levels": (0, 2)}, "levels must be"),
        ({"classes": "dog"}, "no class 'dog'"),
    ],
)
def test_invalid_setting_is_rejected_by_name(demo_run, settings, message):
    with pytest.raises(SeldetError, match=message):
        train(demo_run.dataset, **settings)


def test_split_of_a_loaded_dataset_is_rejected(demo_run):
    with pytest.raises(SeldetError, match="one split already"):
        train(load_dataset(demo_run.dataset), "test")


def test_recipe_accepts_numpy_scalars():
    recipe = Recipe(words=np.int64(64), C=np.float32(2), levels=np.array([1, 2]), mirror=np.False_)
    expected_recipe = Recipe(words=64, C=2.0, levels=(1, 2), mirror=False)
    assert json.dumps(encode_recipe(recipe)) == json.dumps(asdict(expected_recipe))


def test_hard_negative_mining_raises_map_on_unseen_images(real_data):
    dataset = load_dataset(real_data / "bccd", "trainval")
    test_samples, initial_scorers = load_dataset(real_data / "bccd", "test").samples[:16], []
    settings = FAST_SETTINGS | {"stages": "words", "classes": ("Platelets", "WBC"), "side": 320, "refine": 0}
    mined_model = reduce_to_first_stage(
        train(replace(dataset, samples=dataset.samples[:16]), on_round=initial_scorers.append, **settings)
    )
    pipeline = mined_model.pipeline
    cascade = replace(
        pipeline.cascade, stages=(replace(pipeline.cascade.stages[0], scorer=initial_scorers[0]),)
    )
    initial_map, mined_map = (
        evaluate_detections(
            test_samples,
            [model.detect(sample.path, -np.inf) for sample in test_samples],
            "voc10",
            model.classes,
        ).map
        for model in (replace(mined_model, pipeline=replace(pipeline, cascade=cascade)), mined_model)
    )
    assert mined_map > initial_map + 0.02


BASE_SETTINGS = {
    "descriptors": "sift",
    "words": 16,
    "levels": 1,
    "side": 96,
    "rounds": 1,
    "boxes": 40,
    "adapt": False,
}
CHANGED_SETTINGS = {
    **{"classes": ("cat", "cup"), "stages": "words", "optional": "network", "proposals": "single"},
    **{"boxes": 30, "side": 80, "zoom": 0.3, "adapt": True, "descriptors": "colour", "stride": 3, "cell": 4},
    **{"root": False, "words": 9, "levels": 2, "context": False, "second_scale": False, "C": 0.1},
    **{"mirror": False, "near_misses": 1, "rounds": 0, "mined": 1, "mining_overlap": 0.0, "fisher": False},
    **{"rescore": False, "nms": 0.9, "vote": 0.9, "vote_once": False, "refine": 0, "calibration_images": 2},
    **{"memory": 2e-4, "seed": 1},
}


def test_every_setting_has_a_cache_test():
    assert set(CHANGED_SETTINGS) == {"seed", *asdict(Recipe())} - {"ready_words"}  # see the codebook tests


@pytest.mark.parametrize("setting", CHANGED_SETTINGS)
def test_setting_changes_the_detections_and_invalidates_the_cache(demo_run, tmp_path, request, setting):
    dataset, test_sample = load_dataset(demo_run.dataset), load_dataset(demo_run.dataset, "test").samples[0]
    base_settings = BASE_SETTINGS
    if setting == "optional":  # an optional stage is enabled only if the others are weak
        request.getfixturevalue("backbone")
        base_settings = BASE_SETTINGS | {"stages": "words", "words": 1, "side": 192}
    train_model = partial(
        train, replace(dataset, samples=dataset.samples[: 12 if setting == "optional" else 5]), jobs=1
    )
    changed_settings = base_settings | {setting: CHANGED_SETTINGS[setting]}
    base_model, warm_cache_model = train_model(**base_settings), train_model(**changed_settings)
    assert warm_cache_model.digest == train_model(**changed_settings, cache=tmp_path).digest
    base_detections, changed_detections = (
        model.detect(test_sample.path, -np.inf).to_dicts() for model in (base_model, warm_cache_model)
    )
    assert base_detections != changed_detections


def test_out_of_distribution_penalty_applies_only_to_prevalent_class(demo_run, model):
    assert [stage.kind for stage in model.pipeline.cascade.stages] == ["words", "fisher", "templates"]
    dataset = load_dataset(demo_run.dataset)
    cat_samples = tuple(sample for sample in dataset.samples if "cat" in sample.labels)
    cat_model = train(replace(dataset, samples=cat_samples), **FAST_SETTINGS)
    stage, cat_index, sample = (
        cat_model.pipeline.cascade.stages[-2],
        cat_model.classes.index("cat"),
        cat_samples[0],
    )
    (object_multipliers,), (outlier_multipliers,) = (
        stage.compute_score_multipliers(
            stage.score(ImageContext.from_pixels(pixels), sample.boxes[sample.labels == "cat"]).margins
        )
        for pixels in (sample.read(), resize_image(as_image(data.text()), (192, 256)))
    )
    assert object_multipliers[cat_index] == 1 and outlier_multipliers[cat_index] < 0.6
    assert np.delete(outlier_multipliers, cat_index).tolist() == [1, 1]


def test_cross_validated_accuracy_is_logged_and_recorded(demo_run, caplog, capsys):
    with caplog.at_level(logging.INFO, "seldet"):
        summary = train(demo_run.dataset, "train", **FAST_SETTINGS).training["cross_validation"]
    lower_bound, upper_bound = summary["map_interval"]
    assert 0.5 < lower_bound <= summary["map"] <= upper_bound <= 1 and sum(summary["objects"].values()) == 30
    expected_message = (
        f"mAP (voc07): {summary['map']:.3f}, 95% interval {lower_bound:.3f} to {upper_bound:.3f}"
    )
    assert main(["info", str(demo_run.model)]) == 0
    assert expected_message in caplog.text and expected_message in capsys.readouterr().out


def test_low_proposal_recall_logs_warning_only_for_affected_class(training_set, caplog):
    def shrink_cups(sample):
        boxes = np.where(
            (sample.labels == "cup")[:, None],
            np.tile(sample.boxes[:, :2], 2) + np.array([0, 0, 3, 3]),
            sample.boxes,
        )
        return replace(sample, boxes=boxes)

    recalls = report_proposal_recall(
        training_set.replace_samples(list(map(shrink_cups, training_set.samples))), Workers(1)
    )
    assert recalls == {"astronaut": 1, "cat": 1, "cup": 0}
    warnings = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert warnings == ["proposal recall is only 0% for cup, which limits its AP; increase boxes or side"]


def test_unreadable_validation_image_is_skipped(demo_run, model, tmp_path, caplog):
    samples = load_dataset(demo_run.dataset, "test").samples
    validation_dataset = Dataset((replace(samples[0], path=tmp_path / "deleted.jpg"), *samples[1:]))
    record = report_validation_metrics(model, validation_dataset, Workers(1))
    assert record == report_validation_metrics(model, Dataset(samples[1:]), Workers(1)) != {}
    assert "deleted.jpg" in caplog.text
