"""`evaluate` excludes or reports training images, and ignores unedited pseudo-labels."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from PIL import Image
from seldet import Detector
from seldet.cli.main import main
from seldet.workflows.demo_dataset import make_demo_dataset

IMAGE_COUNT = 16


def make_unsplit_dataset(root, seed):
    make_demo_dataset(root, IMAGE_COUNT, 0, seed)
    shutil.rmtree(root / "ImageSets")
    return root


def run_evaluate(seldet, *arguments):
    cli_result = seldet("evaluate", *arguments, "--json")
    assert cli_result.status == 0, cli_result.messages
    return SimpleNamespace(**json.loads(cli_result.output))


@pytest.fixture(scope="module")
def training_run(demo_run, tmp_path_factory):
    """A dataset with no splits and two corrupt files, and the model trained on it."""
    directory = tmp_path_factory.mktemp("training_run")
    dataset, model_path = make_unsplit_dataset(directory / "dataset", seed=1), directory / "model.h5"
    shutil.copy(dataset / "Annotations/train-00.xml", dataset / "Annotations/corrupt.xml")
    (dataset / "JPEGImages/corrupt.jpg").write_text("?")
    (dataset / "Annotations/broken.xml").write_text("<")
    assert main(["train", str(dataset), "-o", str(model_path), "-j", "1", *demo_run.settings]) == 0
    return SimpleNamespace(dataset=dataset, model_path=model_path, model=Detector.load(model_path))


@pytest.fixture(scope="module")
def unseen_dataset(tmp_path_factory):
    """Different images with the same names as the training images."""
    return make_unsplit_dataset(tmp_path_factory.mktemp("unseen"), seed=2)


def test_training_dataset_is_evaluated_on_validation_split(seldet, training_run):
    metrics = run_evaluate(seldet, training_run.dataset, training_run.model_path)
    validation_count = len(training_run.model.held_out)
    assert (metrics.images, metrics.left_out) == (validation_count, IMAGE_COUNT - validation_count)
    assert metrics.trained_on == 0
    for metric in ("ap", "precision", "recall", "f1"):
        assert getattr(metrics, metric) == training_run.model.training[f"held_out_{metric}"]
    assert "corrupt.jpg" in str(metrics.warnings) and "broken.xml" in str(metrics.warnings)


def test_unseen_images_with_same_names_are_evaluated(seldet, training_run, unseen_dataset):
    metrics = run_evaluate(seldet, unseen_dataset, training_run.model_path)
    assert (metrics.images, metrics.left_out, metrics.trained_on, metrics.warnings) == (IMAGE_COUNT, 0, 0, [])


def test_training_duplicates_are_excluded_or_reported(seldet, training_run, unseen_dataset, files, tmp_path):
    image_ids = [f"train-{image_index:02}" for image_index in range(IMAGE_COUNT)]
    training_ids = [image_id for image_id in image_ids if image_id not in training_run.model.held_out]
    sources = {"copy": (training_run.dataset, training_ids[0]), "new": (unseen_dataset, training_ids[1])}
    for stem, (root, image_id) in sources.items():
        files.write_file(f"test/{stem}.xml", (root / f"Annotations/{image_id}.xml").read_bytes())
        Image.open(root / f"JPEGImages/{image_id}.jpg").convert("L").save(files.root / f"test/{stem}.png")
    default_metrics = run_evaluate(seldet, files.root, training_run.model_path)
    assert (default_metrics.images, default_metrics.left_out) == (1, 1)
    assert "such as copy" in default_metrics.warnings[0]

    report_path = tmp_path / "report.html"
    metrics = run_evaluate(
        seldet, files.root, training_run.model_path, "--split", "test", "--report", report_path
    )
    assert (metrics.images, metrics.trained_on, metrics.unseen_map) == (2, 1, default_metrics.map)
    assert "trained on 1 of these" in report_path.read_text(encoding="utf-8")

    for path in files.root.glob("test/new.*"):
        path.unlink()
    metrics = run_evaluate(seldet, files.root, training_run.model_path)
    assert (metrics.images, metrics.trained_on, metrics.unseen_map) == (1, 1, None)
    assert "trained on 1 of these 1 images" in metrics.warnings[-1]


@pytest.mark.parametrize("prefix", ["", "JPEGImages/"])
def test_model_without_fingerprints_matches_ids_and_warns(seldet, training_run, tmp_path, prefix):
    validation_ids = [prefix + image_id for image_id in training_run.model.held_out]
    replace(training_run.model, training={"held_out": validation_ids}).save(tmp_path / "legacy.h5")
    metrics = run_evaluate(seldet, training_run.dataset, tmp_path / "legacy.h5")
    assert metrics.ap == training_run.model.training["held_out_ap"] and "only by name" in str(
        metrics.warnings
    )


def test_model_without_fingerprints_matches_split_name(seldet, demo_run, tmp_path):
    replace(Detector.load(demo_run.model), training={"split": "test"}).save(tmp_path / "legacy.h5")
    assert run_evaluate(seldet, demo_run.dataset, tmp_path / "legacy.h5").trained_on == 3


def test_results_without_test_split_give_leakage_warning(seldet, files):
    files.write_samples("a")
    cli_result = seldet(
        "evaluate", files.root, files.write_file("out/cat.txt", "a 0.05 11 11 30 40"), "--json"
    )
    assert (
        json.loads(cli_result.output)["trained_on"] is None
        and "metrics are overestimated" in cli_result.messages
    )


def test_pseudo_labels_are_ignored_until_edited(seldet, demo_run, training_run, unseen_dataset, tmp_path):
    dataset, model, model_path = training_run.dataset, training_run.model, training_run.model_path
    image_directory = shutil.copytree(unseen_dataset / "JPEGImages", tmp_path / "photos")
    Image.new("RGB", (80, 60), "grey").save(image_directory / "no-detections.jpg")
    assert seldet("detect", model_path, image_directory, "--format", "xml", "-o", image_directory).status == 0
    cli_result = seldet(
        "train", dataset, image_directory, "-o", tmp_path / "retrained.h5", *demo_run.settings
    )
    retrained_model = Detector.load(tmp_path / "retrained.h5")
    assert "model-labelled and unchanged (17" in cli_result.messages
    assert "did not train on the validation" in cli_result.messages
    assert retrained_model.digest == model.digest
    assert retrained_model.training["held_out_ap"] == model.training["held_out_ap"]

    metrics = run_evaluate(seldet, dataset, image_directory, model_path)
    assert metrics.images == len(model.held_out) and "model-labelled and unchanged (17" in metrics.warnings[0]
    assert seldet("evaluate", image_directory, model_path).status == 1
    shutil.copy(unseen_dataset / "Annotations/train-00.xml", image_directory)
    assert run_evaluate(seldet, dataset, image_directory, model_path).images == metrics.images + 1
