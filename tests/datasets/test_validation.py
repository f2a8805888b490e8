"""Dataset validation, and the report of `seldet check`."""

import shutil

import pytest
from PIL import Image
from seldet.datasets import check_dataset, load_dataset
from seldet.datasets.report import build_dataset_report
from seldet.runtime.parallel.workers import Workers
from skimage import data


def test_invalid_boxes_are_reported_and_marked_difficult(files):
    corners = [(0, 0, 65, 49), (5, 5, 5, 5), (100, 1, 140, 20), ("", 1, "nan", 9)]
    files.write_samples("a", objects=[("cat", *box) for box in corners])
    dataset = check_dataset(load_dataset(files.root), Workers(1))
    (sample,) = dataset.samples
    assert sample.difficult.tolist() == [False, True, True, True]
    assert sample.boxes[0].tolist() == [0, 0, 64, 48]
    reasons = ["single pixel", "outside the image", "not numbers"]
    for object_number, (problem, reason) in enumerate(zip(dataset.problems, reasons, strict=True), 2):
        assert f"a.xml: the box of object {object_number} " in str(problem) and reason in str(problem)


def test_invalid_files_are_reported_and_excluded(files):
    files.write_samples("good", "truncated", "broken")
    files.write_samples("empty", objects=[])
    files.write_samples("resized", size=(640, 480))
    files.write_file("truncated.jpg", (files.root / "truncated.jpg").read_bytes()[:900])
    files.write_file("broken.xml", "<annotation>")
    files.write_image("unlabelled.jpg"), files.write_xml("orphan.xml")
    dataset = check_dataset(load_dataset(files.root), Workers(2))
    assert [sample.id for sample in dataset.samples] == ["empty", "good", "resized"]
    reported_files = {
        str(problem).removeprefix(f"{files.root}/").split(":")[0] for problem in dataset.problems
    }
    assert reported_files == {"truncated.jpg", "broken.xml", "unlabelled.jpg", "orphan.xml", "resized.xml"}


def test_report_counts_classes_and_finds_split_leakage(files):
    files.write_samples(
        "train/a", objects=[("cat", 1, 1, 10, 10), ("cat", 1, 1, 40, 40), ("cat", 1, 1, 5, 5, 1)]
    )
    files.write_samples("train/b", "test/c", objects=[("Cat", 1, 1, 20, 20)])
    shutil.copy(files.root / "train/b.jpg", files.root / "test/c.jpg")
    report = build_dataset_report(files.root)
    assert (report.images, report.splits) == (3, {"test": 1, "train": 2})
    cat_statistics = report.classes["cat"]
    assert (
        cat_statistics.images,
        cat_statistics.objects,
        cat_statistics.difficult,
        cat_statistics.sides,
    ) == (1, 2, 1, (10, 25, 40))
    assert report.duplicates == [
        f"{files.root}/test/c.jpg (test) is the same image as {files.root}/train/b.jpg (train)"
    ]
    assert [problem[:15] for problem in report.problems] == ["'Cat' and 'cat'"]


def test_report_finds_resized_flipped_duplicate(files):
    files.write_samples("train/a", "train/b", "val/c", "val/d", objects=[], size=(0, 0))
    image = Image.fromarray(data.astronaut())
    image.resize((200, 200)).save(files.root / "train/a.jpg")
    image.resize((120, 120)).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(files.root / "val/d.jpg")
    assert build_dataset_report(files.root, workers=Workers(1)).duplicates == [
        f"{files.root}/train/a.jpg (train) is nearly the same image as {files.root}/val/d.jpg (val)"
    ]


def test_uniform_image_with_objects_is_excluded(files):
    files.write_samples("flat"), files.write_samples("blank", objects=[])
    for stem in ("flat", "blank"):
        Image.new("RGB", (64, 48), (30, 90, 200)).save(files.root / f"{stem}.jpg")
    dataset = check_dataset(load_dataset(files.root), Workers(1))
    (problem,) = dataset.problems
    assert [sample.id for sample in dataset.samples] == ["blank"] and "flat.jpg: has objects" in str(problem)


def test_second_check_uses_cache(files, monkeypatch):
    files.write_samples("a")
    check_dataset(load_dataset(files.root), Workers(1))
    monkeypatch.setattr("seldet.datasets.samples.read_image", lambda *_: pytest.fail("decoded again"))
    assert len(check_dataset(load_dataset(files.root), Workers(1))) == 1
