"""Writing detections in each result format."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from seldet import SeldetError, check
from seldet.datasets import find_images, load_dataset
from seldet.datasets.results.writers import RESULT_FORMATS, WriterContext, is_replaceable
from seldet.imaging import Detections

BOX = [10.0, 12.0, 30.0, 36.0]


def write_results(format_name, output, images, labels, classes=("cat", "dog"), **options):
    """Write one detection at `BOX` for each label in each image's list of `labels`."""
    thresholds = dict(zip(classes, (-np.inf, 0.5), strict=False))
    with RESULT_FORMATS[format_name].open_writer(
        WriterContext(output, images, classes, thresholds, **options)
    ) as write_detections:
        for image, image_labels in zip(images, labels, strict=True):
            boxes = np.tile(BOX, (len(image_labels), 1))
            write_detections(
                image,
                (48, 64, 3),
                Detections(boxes, np.full(len(image_labels), 0.75), np.array(image_labels, str)),
            )


def create_images(files, *file_names):
    return find_images([files.write_image(file_name) for file_name in file_names])[0]


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_json_records_have_thresholds_class_indices_and_frames(files, tmp_path):
    still_image, frame = create_images(files, "a.jpg", "b.jpg")
    write_results(
        "json", tmp_path / "r.json", [still_image, replace(frame, frame=0, time=0.0)], [["dog"], []]
    )
    image_record, frame_record = map(json.loads, (tmp_path / "r.json").read_text().splitlines())
    assert image_record["detections"] == [{"label": "dog", "class_index": 1, "score": 0.75, "box": BOX}]
    assert image_record["thresholds"] == {"cat": 0, "dog": 0.5} and "frame" not in image_record
    assert (frame_record["frame"], frame_record["time"]) == (0, 0)


def test_csv_escapes_formulas_and_has_utf8_bom(files, tmp_path):
    images, classes = create_images(files, "=1+1.jpg", 'a;"b",c.jpg'), ("@猫", "dog")
    write_results("csv", tmp_path / "r.csv", images, [["@猫", "dog"], []], classes)
    header, first_row, _ = read_csv_rows(tmp_path / "r.csv")
    assert header == ["image", "path", "label", "score", "x0", "y0", "x1", "y1"]
    assert first_row == ["'=1+1", str(images[0].path), "'@猫", "0.75", *map(str, BOX)]
    assert (tmp_path / "r.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    images[1] = replace(images[1], frame=3, time=0.12)
    write_results("counts", tmp_path / "n.csv", images, [["dog", "dog"], []], classes, has_video=True)
    assert [[row[0], *row[2:]] for row in read_csv_rows(tmp_path / "n.csv")] == [
        ["image", "frame", "time", "'@猫", "dog"],
        ["'=1+1", "", "", "0", "2"],
        ['a;"b",c', "3", "0.12", "0", "0"],
    ]


def test_long_class_names_fit_in_file_names(files, tmp_path):
    classes = ("猫" * 90, "猫" * 89 + "犬")
    write_results("voc", tmp_path / "r", create_images(files, "a.jpg"), [classes[:1]], classes)
    assert sorted(len(path.read_text().splitlines()) for path in (tmp_path / "r").iterdir()) == [0, 1]


def test_pycocotools_evaluates_coco_results_with_dataset_ids(files, tmp_path):
    coco_content = {
        "info": {},
        "images": [{"id": 42, "file_name": "a.jpg"}, {"id": 0, "file_name": "b.jpg"}],
        "annotations": [
            {
                "id": annotation_id,
                "image_id": image_id,
                "category_id": category_id,
                "bbox": [10, 12, 20, 24],
                "area": 480,
                "iscrowd": 0,
            }
            for annotation_id, image_id, category_id in ((1, 42, 17), (2, 0, 1))
        ],
        "categories": [{"id": 1, "name": "dog"}, {"id": 17, "name": "cat"}],
    }
    for split in ("val", "train"):
        create_images(files, f"{split}/a.jpg", f"{split}/b.jpg")
        ground_truth_path = files.write_file(f"{split}/coco.json", json.dumps(coco_content))
    images = find_images(files.root, "train")[0]
    write_results("coco", tmp_path / "r.json", images, [["cat", "ant"], ["dog"]], ("ant", "cat", "dog"))
    evaluator = COCOeval(
        COCO(ground_truth_path), COCO(ground_truth_path).loadRes(str(tmp_path / "r.json")), "bbox"
    )
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    assert evaluator.stats[0] == pytest.approx(1)
    with pytest.raises(SeldetError, match="not all in one"):
        write_results("coco", tmp_path / "r.json", find_images(files.root)[0], [[]] * 4)


@pytest.mark.parametrize(
    ("format_name", "edit_text"),
    [
        ("xml", lambda text: text.replace("<xmin>11<", "<xmin>12<")),  # a tool that keeps the comment
        ("xml", lambda text: text.replace("<annotation>", '<annotation verified="yes">')),
        ("xml", lambda text: text[: text.index("<!--")]),
        ("yolo", lambda text: "0" + text[1:]),
        ("yolo", lambda text: text + "0 0.5 0.5 0.2 0.2\n"),
        ("yolo", lambda text: text.rstrip()[:-9]),  # saved again with six decimals
    ],
)
def test_pseudo_labels_are_excluded_until_edited(files, tmp_path, format_name, edit_text):
    files.write_samples("known")
    images = create_images(files, "a.jpg", "b.jpg", "nothing.jpg")
    write_results(format_name, tmp_path / "out", images, [["dog"], ["dog"], []])
    for path in (tmp_path / "out").iterdir():  # converting line endings keeps the marker valid
        files.write_file(path.name, path.read_bytes().replace(b"\n", b"\r\n"))
    label_path = RESULT_FORMATS[format_name].get_label_path(files.root, images[0])
    expected_count = 3 if format_name == "xml" else 2
    dataset = load_dataset(files.root, unlabelled_as_background=True)
    assert [sample.id for sample in dataset.samples] == ["known"] and is_replaceable(label_path)
    assert [sample.model_labelled for sample in dataset.model_labelled] == [True] * expected_count
    assert f"model-labelled and unchanged ({expected_count} in total)" in str(dataset.problems[0])
    assert check(files.root, jobs=1).model_labelled == expected_count
    assert dataset.model_labelled[0].boxes.tolist() == [BOX]

    label_path.write_text(edit_text(label_path.read_text()))
    assert [sample.id for sample in load_dataset(files.root).samples] == ["a", "known"]
    assert not is_replaceable(label_path) and is_replaceable(files.root / "absent.xml")


def test_manual_labels_override_pseudo_labels_in_another_format(files):
    write_results("xml", files.root, create_images(files, "a.jpg"), [["dog"]])
    files.write_file("a.txt", "0 0.5 0.5 0.2 0.2"), files.write_file("classes.txt", "cat")
    assert load_dataset(files.root).classes == ["cat"]


def test_yolo_writer_preserves_dataset_class_ids(files, tmp_path):
    (
        files.write_file("data.yaml", "names: [eel, dog]"),
        files.write_file("labels/train/b.txt", "0 0.5 0.5 0.2 0.2"),
    )
    files.write_image("images/train/a.jpg"), files.write_image("images/train/b.jpg")
    unlabelled_image, labelled_image = find_images(files.root)[0]
    for directory, images in (
        (files.root / "labels/train", [unlabelled_image]),
        (tmp_path / "out", [unlabelled_image, labelled_image]),
    ):
        write_results("yolo", directory, images, [["dog", "cat"]] * len(images))
        assert [line[0] for line in (directory / "a.txt").read_text().splitlines()] == ["1", "2"]
        assert (directory / "classes.txt").read_text() == "eel\ndog\ncat\n"
    assert load_dataset(files.root).model_labelled[0].labels.tolist() == ["dog", "cat"]
    write_results("yolo", tmp_path / "out", [unlabelled_image], [[]])
    assert not (tmp_path / "out" / "a.txt").exists()


def test_numeric_class_names_keep_their_ids(files, tmp_path):
    write_results("yolo", tmp_path / "out", create_images(files, "a.jpg"), [["10", "2"]], ("10", "2"))
    assert [line.split()[0] for line in (tmp_path / "out" / "a.txt").read_text().splitlines()] == ["10", "2"]
