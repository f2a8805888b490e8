"""Reading detections in each result format."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from seldet import SeldetError
from seldet.datasets import load_dataset
from seldet.datasets.results.readers import read_results
from seldet.datasets.results.writers import RESULT_FORMATS, WriterContext
from seldet.imaging import Detections

CLASSES = ["../../кот 100%", "dog", "hot_dog"]
DETECTIONS = Detections(
    np.array([[10, 10, 30, 40.0]] * 3), np.array([1 / 3, 0.25, 1e-300]), np.array(CLASSES)
)


@pytest.fixture
def dataset(files):
    files.write_samples("a b", "x/c", "y/c", objects=[(class_name, 11, 11, 30, 40) for class_name in CLASSES])
    return load_dataset(files.root)


def write_results(format_name, path, samples, split="test"):
    with RESULT_FORMATS[format_name].open_writer(
        WriterContext(path, samples, CLASSES, {}, split)
    ) as write_detections:
        for sample in samples:
            write_detections(sample, sample.shape, DETECTIONS)


@pytest.mark.parametrize(
    ("format_name", "name"), [("voc", "results"), ("json", "a.jsonl"), ("coco", "a.json")]
)
def test_results_round_trip_and_stay_in_output_directory(dataset, tmp_path, format_name, name):
    path = tmp_path / "out" / name
    write_results(format_name, path, dataset.samples, "my_list")
    detection_table = read_results(path, dataset)
    rows = sorted(
        zip(detection_table.image_indices, detection_table.labels, detection_table.scores, strict=True)
    )
    assert rows == [
        (image_index, *pair)
        for image_index in range(3)
        for pair in zip(CLASSES, DETECTIONS.scores, strict=True)
    ]
    assert detection_table.boxes.tolist() == [[10, 10, 30, 40]] * 9 and detection_table.problems == ()
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["data", "out"]


def test_devkit_boxes_are_one_based(dataset, tmp_path):
    write_results("voc", tmp_path, dataset.samples[:1])
    assert (tmp_path / "comp3_det_test_dog.txt").read_text() == "a b 0.25 11.0 11.0 30.0 40.0\n"


def test_yolo_labels_round_trip_with_missing_score_warning(dataset, tmp_path):
    write_results("yolo", tmp_path / "labels", dataset.samples)
    detection_table = read_results(tmp_path / "labels", dataset)
    assert (detection_table.image_indices.tolist(), detection_table.labels.tolist()) == (
        [0, 0, 0, 1, 1, 1, 2, 2, 2],
        CLASSES * 3,
    )
    assert np.allclose(detection_table.boxes, [10, 10, 30, 40], atol=1e-3) and "no scores" in str(
        detection_table.problems
    )


def test_long_class_name_round_trips(files, tmp_path):
    class_name = "猫" * 90
    files.write_samples("a", objects=[(class_name, 11, 11, 30, 40)])
    dataset = load_dataset(files.root)
    with RESULT_FORMATS["voc"].open_writer(
        WriterContext(tmp_path / "out", dataset.samples, [class_name], {})
    ) as write_detections:
        write_detections(
            dataset.samples[0],
            (48, 64),
            Detections(DETECTIONS.boxes[:1], DETECTIONS.scores[:1], np.array([class_name])),
        )
    assert read_results(tmp_path / "out", dataset).labels.tolist() == [class_name]


@pytest.mark.parametrize(("stem", "image_id"), [("000012", 12), ("photo", "photo")])
def test_pycocotools_evaluates_coco_results(files, tmp_path, stem, image_id):
    files.write_samples(stem)
    samples = load_dataset(files.root).samples
    write_results("coco", tmp_path / "coco.json", samples)
    ground_truth = COCO()
    annotation = {
        "id": 1,
        "image_id": image_id,
        "category_id": 2,
        "bbox": [10, 10, 20, 30],
        "area": 600,
        "iscrowd": 0,
    }
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": image_id}],
        "categories": [{"id": 2}],
        "annotations": [annotation],
    }
    ground_truth.createIndex()
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(str(tmp_path / "coco.json")), "bbox")
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    assert evaluator.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("name", ["dog.txt", "det_val_dog.txt", "comp4_1f-2e_det_test_dog.txt"])
@pytest.mark.parametrize("line", ["x/c .5 1 1 9 9", "\ufeffC:\\x\\c.jpg\t5e-1  1.0 1 9 9 \r\n\r\n"])
def test_third_party_devkit_files_are_read(dataset, files, name, line):
    files.write_file("out/notes.txt", "not results")
    detection_table = read_results(files.write_file(f"out/{name}", line).parent, dataset)
    assert (
        detection_table.image_indices.tolist(),
        detection_table.labels.tolist(),
        detection_table.scores.tolist(),
    ) == (
        [1],
        ["dog"],
        [0.5],
    )
    assert "AP of 0, for ../../кот 100%, hot_dog" in str(detection_table.problems[0])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("x/c 0.5 1 1 9", "line 1: expected"),
        ("x/c 0,5 1 1 9 9", "line 1: expected"),
        ("x/c nan 1 1 9 9", "line 1: expected"),
        ("other 0.5 1 1 9 9", "such as 'other'"),
        ("x/c 0.5 1 1 9 9".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_devkit_lines_raise_error(dataset, files, line, reason):
    with pytest.raises(SeldetError, match=reason):
        read_results(files.write_file("dog.txt", line), dataset)


def get_rows(detection_table):
    columns = (
        detection_table.image_indices,
        detection_table.labels,
        detection_table.scores,
        detection_table.boxes,
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.fixture
def yolo_dataset(files):
    files.write_file("data.yaml", "names: [cat, dog]")
    for stem in ("007", "dog"):
        files.write_image(f"images/{stem}.jpg")
        files.write_file(f"labels/{stem}.txt", "0 0.5 0.5 0.5 0.5\n1 0.5 0.5 0.5 0.5")
    return load_dataset(files.root)


def write_coco_results(directory, *records):
    path = directory / "results.json"
    path.write_text(
        json.dumps([{"bbox": [1, 2, 3, 4], "score": 0.5} | record for record in records], indent=1)
    )
    return path


def test_yolo_class_list_overrides_dataset_class_ids(yolo_dataset, tmp_path):
    label_directory = tmp_path / "predict" / "labels"
    label_directory.mkdir(parents=True)
    (label_directory / "dog.txt").write_text("1 0.5 0.5 0.5 0.25 0.75\r\n")  # named like a devkit file, too
    assert get_rows(read_results(label_directory.parent, yolo_dataset)) == [
        (1, "dog", 0.75, [16, 18, 48, 30])
    ]
    (label_directory / "classes.txt").write_text("dog\ncat")
    assert read_results(label_directory, yolo_dataset).labels.tolist() == ["cat"]
    (label_directory / "dog.txt").write_text("2 0.5 0.5 0.5 0.25 0.75")
    with pytest.raises(SeldetError, match="class 2 has no name"):
        read_results(label_directory, yolo_dataset)


def test_coco_results_use_coco_file_ids(files, tmp_path):
    ground_truth = {
        "images": [{"id": 2, "file_name": "1.jpg"}, {"id": 1, "file_name": "2.jpg"}],
        "categories": [{"id": 1, "name": "dog"}, {"id": 17, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 2, "category_id": 17, "bbox": [1, 2, 3, 4]}],
    }
    dataset = load_dataset(files.write_file("truth.json", json.dumps(ground_truth)))
    records = [
        {"image_id": image_id, "category_id": category_id}
        for image_id, category_id in [(2, 17), ("1", 1), (1.0, 5), (3, 1)]
    ]
    detection_table = read_results(write_coco_results(tmp_path, *records), dataset)
    assert [dataset.samples[image_index].id for image_index in detection_table.image_indices] == [
        "1",
        "2",
        "2",
    ]
    assert detection_table.labels.tolist() == ["cat", "dog", "category 5"]
    assert detection_table.boxes[0].tolist() == [
        1,
        2,
        4,
        6,
    ]
    assert "ignored 1 detections" in str(detection_table.problems[0])


@pytest.mark.parametrize(("category_id", "label"), [(0, "cat"), (2, "dog"), (1, None), (3, None)])
def test_category_offset_is_inferred_only_if_unambiguous(yolo_dataset, tmp_path, category_id, label):
    path = write_coco_results(tmp_path, {"image_id": 7, "category_id": category_id})
    if label:
        assert get_rows(read_results(path, yolo_dataset)) == [(0, label, 0.5, [1, 2, 4, 6])]
    else:
        with pytest.raises(SeldetError, match="cannot determine the class"):
            read_results(path, yolo_dataset)


@pytest.mark.parametrize(
    "overrides", [{"bbox": [1, 2, 3]}, {"bbox": None}, {"score": "high"}, {"category_id": []}]
)
def test_invalid_coco_results_raise_error(yolo_dataset, tmp_path, overrides):
    with pytest.raises(SeldetError, match=r"results\.json: .*needs"):
        read_results(
            write_coco_results(tmp_path, {"image_id": 7, "category_id": 0} | overrides), yolo_dataset
        )


def test_empty_json_file_raises_error(dataset, files):
    with pytest.raises(SeldetError, match="the file is empty"):
        read_results(files.write_file("results.json", ""), dataset)
