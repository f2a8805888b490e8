"""`detect --format xml` and `--format yolo`, whose pseudo-labels must not replace or hide manual labels."""

import json

import numpy as np
import pytest
from seldet import Detector
from seldet.datasets import load_dataset
from seldet.datasets.formats.pseudo_labels import append_marker
from seldet.imaging import Detections

YOLO_ROW = "0 0.5 0.5 0.25 0.25"
COCO_ANNOTATIONS = {
    "images": [{"id": 1, "file_name": "a.jpg"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 20]}],
    "categories": [{"id": 1, "name": "mug"}],
}


@pytest.fixture(params=["labels/a.txt", "annotations/a.xml", "annotations/instances.json"])
def label_path(request, files):
    """A manual label file, with one mug in `images/a.jpg`."""
    files.write_file("classes.txt", "mug\n")
    if request.param.endswith(".xml"):
        return files.write_xml(request.param, [("mug", 6, 6, 25, 25)], size=(0, 0))
    content = YOLO_ROW if request.param.endswith(".txt") else json.dumps(COCO_ANNOTATIONS)
    return files.write_file(request.param, content)


@pytest.mark.parametrize(("format", "suffix"), [("xml", "xml"), ("yolo", "txt")])
def test_rerun_overwrites_only_unedited_labels(seldet, demo_run, image_directory, format, suffix):
    command = ("detect", demo_run.model, image_directory, "--format", format, "-o", image_directory)
    assert seldet(*command).status == 0 == seldet(*command).status
    edited_path, unedited_path = image_directory / f"a.{suffix}", image_directory / f"кот #1.{suffix}"
    original_content, edited_content = (
        unedited_path.read_bytes(),
        edited_path.read_bytes().replace(b"1", b"2"),
    )
    edited_path.write_bytes(edited_content)
    cli_result = seldet(*command, "--threshold", 0.001)
    assert cli_result.status == 1 and f"a.{suffix}: exists and is kept" in cli_result.messages
    assert edited_path.read_bytes() == edited_content
    assert len(unedited_path.read_bytes()) > len(original_content)
    assert seldet(*command, "--overwrite").status == 0 and edited_path.read_bytes() != edited_content


def test_label_edited_during_run_is_preserved(seldet, demo_run, image_directory, files, monkeypatch):
    original_detect = Detector.propose_and_detect

    def edit_label_and_detect(*args, **kwargs):
        files.write_file("a.xml", "edited")
        return original_detect(*args, **kwargs)

    monkeypatch.setattr(Detector, "propose_and_detect", edit_label_and_detect)
    assert (
        seldet("detect", demo_run.model, image_directory, "--format", "xml", "-o", image_directory).status
        == 1
    )
    assert (image_directory / "a.xml").read_text() == "edited"


def test_review_queue_is_sorted_by_expected_corrections(
    seldet, demo_run, image_directory, files, monkeypatch
):
    files.write_image("a.jpg")
    scores_per_image = iter([[0.99, 0.98, 0.01], [0.7, 0.4]])

    def detect_fixed_scores(model, *args, **kwargs):
        scores = np.array(next(scores_per_image))
        boxes, labels = np.tile([0.0, 0, 9, 9], (len(scores), 1)), np.array(["cat"] * len(scores))
        return None, Detections(boxes, scores, labels)

    monkeypatch.setattr(Detector, "propose_and_detect", detect_fixed_scores)
    options = "--format", "xml", "-o", image_directory, "--threshold", 0.5
    assert seldet("detect", demo_run.model, image_directory, *options).messages.splitlines()[1:] == [
        f"   0.7  {image_directory / 'кот #1.jpg'}",
        f"   0.0  {image_directory / 'a.jpg'}",
        "found 3 objects in 2 images: cat 3",
    ]


def test_label_is_written_beside_image_in_subdirectory(seldet, demo_run, files, jpeg_bytes):
    files.write_file("monday/0.jpg", jpeg_bytes)
    assert seldet("detect", demo_run.model, files.root, "--format", "xml", "-o", files.root).status == 0
    assert [path.relative_to(files.root).as_posix() for path in files.root.rglob("*.xml")] == ["monday/0.xml"]


@pytest.mark.parametrize("name", ["images/a.txt", "images/a.xml", "a.txt", "predicted/a.xml"])
def test_manual_labels_take_precedence_over_pseudo_labels(files, label_path, name):
    files.write_image("images/a.jpg")
    path = files.write_xml(name) if name.endswith(".xml") else files.write_file(name, YOLO_ROW)
    path.write_bytes(append_marker(path.read_bytes(), path.suffix))
    dataset = load_dataset(files.root)
    assert [sample.annotation_path for sample in dataset.samples] == [label_path]
    assert dataset.classes == ["mug"] and not dataset.problems


def test_pseudo_labels_do_not_hide_malformed_label_file(files):
    files.write_samples("a", "b"), files.write_file("labels/a.txt", "0 0,5 0,5 0,2 0,2")
    files.write_file("a.xml", append_marker((files.root / "a.xml").read_bytes(), ".xml"))
    (problem,) = load_dataset(files.root).problems
    assert "a.txt, line 1" in problem.message and problem.affects_ground_truth


@pytest.mark.parametrize(("format", "suffix"), [("yolo", "txt"), ("xml", "xml")])
@pytest.mark.parametrize("directory", ["", "images"])
def test_labelled_images_are_skipped(
    seldet, demo_run, files, jpeg_bytes, label_path, format, suffix, directory
):
    files.write_file("images/a.jpg", jpeg_bytes), files.write_file("images/b.jpg", jpeg_bytes)
    root = files.root / directory
    cli_result = seldet("detect", demo_run.model, root, "--format", format, "-o", root)
    assert cli_result.status == 1 and f"has labels in {label_path}" in cli_result.messages
    assert not (files.root / f"images/a.{suffix}").exists()
    dataset = load_dataset(files.root)
    assert dataset.classes == ["mug"] and [sample.id for sample in dataset.model_labelled] == ["b"]


def test_yolo_output_requires_class_list_for_existing_labels(seldet, demo_run, files, jpeg_bytes):
    (
        files.write_image("a.jpg"),
        files.write_file("a.txt", "0 0.5 0.5 0.2 0.2\n"),
        files.write_file("b.jpg", jpeg_bytes),
    )
    command = "detect", demo_run.model, files.root, "--format", "yolo", "-o", files.root
    assert "has no name; list the class names" in seldet(*command).messages
    assert not (files.root / "classes.txt").exists()
    files.write_file("obj.names", "mug\n")
    seldet(*command)
    assert (files.root / "b.txt").exists() and load_dataset(files.root).classes == ["mug"]


@pytest.mark.parametrize("class_list", [None, "config/obj.names", "labels/classes.txt", "classes.txt"])
@pytest.mark.parametrize("directory", ["", "images", "predicted"])
def test_yolo_output_preserves_existing_class_names(
    seldet, demo_run, files, jpeg_bytes, class_list, directory
):
    files.write_file("images/a.jpg", jpeg_bytes), files.write_file("images/b.jpg", jpeg_bytes)
    files.write_file("labels/a.txt", YOLO_ROW)
    if class_list:
        files.write_file(class_list, "mug\r\nplate")
    cli_result = seldet(
        "detect", demo_run.model, files.root, "--format", "yolo", "-o", files.root / directory
    )
    dataset = load_dataset(files.root)
    if class_list:
        assert (files.root / class_list).read_bytes().startswith(b"mug\r\nplate")
        assert dataset.classes == ["mug"]
        assert set(dataset.model_labelled[0].labels) <= {"astronaut", "cat", "cup"}
    else:
        assert dataset.classes == ["0"] and "has no name; list the class names" in cli_result.messages
