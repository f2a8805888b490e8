"""COCO and YOLO datasets, and their equivalence to VOC."""

import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from seldet import SeldetError, check
from seldet.datasets import TESTING_SPLITS, Workers, check_dataset, find_images, load_dataset
from seldet.datasets.formats import coco, yolo

CAT_OBJECT = ("cat", 10, 12, 30, 36)
CATEGORIES = {"dog": 3, "cat": 17}
NAMES_YAML = "names: [dog, cat]\n"


def make_coco_content(images):
    """`images` maps each file_name to its objects: a class and four seldet coordinates."""
    objects = [
        (image_id, *row) for image_id, image_objects in enumerate(images.values(), 7) for row in image_objects
    ]
    return {
        "images": [
            {"id": image_id, "file_name": name, "width": 64, "height": 48}
            for image_id, name in enumerate(images, 7)
        ],
        "annotations": [
            {"image_id": image_id, "category_id": CATEGORIES[name], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for image_id, name, x0, y0, x1, y1 in objects
        ],
        "categories": [{"id": category_id, "name": name} for name, category_id in CATEGORIES.items()],
    }


def make_coco_json(images):
    return json.dumps(make_coco_content(images))


def make_yolo_text(objects=(CAT_OBJECT,)):
    return "".join(
        f"{int(label == 'cat')} {(x0 + x1) / 128:.6f} {(y0 + y1) / 96:.6f} "
        f"{(x1 - x0) / 64:.6f} {(y1 - y0) / 48:.6f}\n"
        for label, x0, y0, x1, y1 in objects
    )


def get_labels(dataset):
    return [
        (sample.id, [(label, *box) for label, box in zip(sample.labels, sample.boxes.tolist(), strict=True)])
        for sample in dataset.samples
    ]


def assert_splits(path, train_id, val_id):
    assert get_labels(load_dataset(path)) == [(train_id, [CAT_OBJECT])] and load_dataset(path).problems == ()
    assert get_labels(load_dataset(path, prefer=TESTING_SPLITS)) == [(val_id, [CAT_OBJECT])]


object_strategy = st.builds(
    lambda name, x, y, width, height: (name, x, y, x + width, y + height),
    st.sampled_from(["cat", "dog"]),
    *[st.integers(1, 24)] * 4,
)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(
        st.sampled_from(["b", "a 1", "a", "é.rf.0"]), st.lists(object_strategy, max_size=3), min_size=1
    )
)
def test_all_formats_load_identical_labels(files, tmp_path_factory, images):
    files.root = tmp_path_factory.mktemp("formats")
    for name, image_objects in images.items():
        for directory in ("voc/JPEGImages", "coco/images", "yolo/images"):
            files.write_image(f"{directory}/{name}.jpg")
        files.write_xml(
            f"voc/Annotations/{name}.xml",
            [(label, x + 1, y + 1, *max_corner) for label, x, y, *max_corner in image_objects],
        )
        files.write_file(f"yolo/labels/{name}.txt", make_yolo_text(image_objects))
    files.write_file("voc/train.txt", "\n".join(images)), files.write_file("yolo/data.yaml", NAMES_YAML)
    files.write_file(
        "coco/result.json",
        make_coco_json({f"{name}.jpg": image_objects for name, image_objects in images.items()}),
    )
    datasets = [
        check_dataset(load_dataset(files.root / name), Workers(1)) for name in ("voc", "coco", "yolo")
    ]
    for dataset in datasets:
        assert get_labels(dataset) == sorted(images.items())
        assert [problem.kind for problem in dataset.problems] == [
            problem.kind for problem in datasets[0].problems
        ]
        assert [sample.difficult.tolist() for sample in dataset.samples] == [
            sample.difficult.tolist() for sample in datasets[0].samples
        ]


@pytest.mark.parametrize(
    ("image_template", "json_template", "file_name"),
    [
        ("{}/1.jpg", "{}/_annotations.coco.json", "1.jpg"),
        ("{}2017/1.jpg", "annotations/instances_{}2017.json", "1.jpg"),
        ("images/{}/1.jpg", "annotations/instances_{}.json", "1.jpg"),
        ("images/{} set/1.jpg", "{}.json", "C:\\label-studio\\{}%20set\\1.jpg"),
    ],
)
def test_common_coco_layouts_load(files, image_template, json_template, file_name):
    for split in ("train", "val"):
        files.write_image(image_template.format(split))
        files.write_file(json_template.format(split), make_coco_json({file_name.format(split): [CAT_OBJECT]}))
    files.write_file(
        "annotations/captions_train2017.json", '{"images": [], "annotations": [], "categories": []}'
    )
    files.write_file("notes.json", '{"categories": []}'), files.write_file("results.json", '[{"images": 1}]')
    assert_splits(files.root, "1", "1")
    for split in ("train", "val"):
        (sample,) = load_dataset(files.root / json_template.format(split)).samples
        assert (sample.path, sample.coco_id) == (files.root / image_template.format(split), 7)
        (image_file,), problems = find_images(files.root / json_template.format(split))
        assert (image_file.path, image_file.coco_id, image_file.class_ids, problems) == (
            sample.path,
            7,
            CATEGORIES,
            [],
        )


def test_coco_split_overrides_image_directory(files):
    for split, file_name in (("train", "a.jpg"), ("val", "b.jpg")):
        (
            files.write_image(f"train/{file_name}"),
            files.write_file(f"{split}.json", make_coco_json({file_name: [CAT_OBJECT]})),
        )
    files.write_file("all.json", make_coco_json({"a.jpg": [CAT_OBJECT], "b.jpg": [CAT_OBJECT]}))
    assert_splits(files.root, "a", "b")


def test_missing_image_does_not_match_other_split(files):
    for split in ("train", "test"):
        files.write_file(f"{split}/_annotations.coco.json", make_coco_json({"1.jpg": [CAT_OBJECT]}))
    files.write_image("test/1.jpg")
    assert [sample.path for sample in load_dataset(files.root).samples] == [None]


def test_coco_parses_polygons_crowds_rotation_and_ids(files):
    document = make_coco_content({"a.jpg": [CAT_OBJECT] * 4})
    polygon_record, crowd_record, rotated_record, inverted_record = document["annotations"]
    polygon_record.update(bbox=[], segmentation=[[10, 12, 20, 12, 20, 20], [25, 30, 30, 30, 30, 36]], area=55)
    crowd_record.update(iscrowd=1, segmentation={"counts": "x"}, image_id="7")
    rotated_record.update(bbox=[8, 14, 24, 20], attributes={"rotation": 90.0}, category_id=17.0)
    inverted_record.update(bbox=["30", "36", "-20", "-24"])
    document["categories"].append({"id": 0, "name": "cat", "supercategory": "none"})
    files.write_image("a.jpg"), files.write_file("a.json", json.dumps(document).encode("utf-8-sig"))
    dataset = load_dataset(files.root)
    (sample,) = dataset.samples
    assert get_labels(dataset) == [("a", [CAT_OBJECT] * 4)] and sample.class_ids == CATEGORIES
    assert sample.crowd.tolist() == sample.difficult.tolist() == [False, True, False, False]
    assert sample.areas.tolist() == [55, 480, 480, 480]


@pytest.mark.parametrize(
    ("section", "overrides", "reason"),
    [
        ("annotations", {"category_id": 5}, 'image a.jpg: the category_id 5 is not in "categories"'),
        ("annotations", {"image_id": 5}, 'the image_id 5, which is not in "images"'),
        ("annotations", {"iscrowd": "maybe"}, "iscrowd must be 0 or 1"),
        ("annotations", {"bbox": [1, 2, None, 4]}, "image a: the box of object 1 (cat) has corners that"),
        ("annotations", {"bbox": [100, 2, 30, 40]}, "(cat at 100, 2, 130, 42) lies outside the image"),
        ("images", {"width": 640}, "image a.jpg: its size is 640×48 but the image's is 64×48"),
        ("images", {"file_name": "z.jpg"}, "image z: no image file"),
        ("images", {"id": 8}, "2 images have the id 8"),
        ("categories", {"id": 17}, "needs a unique integer id"),
    ],
)
def test_coco_errors_are_reported(files, section, overrides, reason):
    document = make_coco_content({"a.jpg": [CAT_OBJECT], "b.jpg": [CAT_OBJECT]})
    document[section][0].update(overrides)
    (
        files.write_image("a.jpg"),
        files.write_image("b.jpg"),
        files.write_file("coco.json", json.dumps(document)),
    )
    assert any(reason in line and "coco.json" in line for line in check(files.root, jobs=1).problems)


def test_invalid_coco_json_does_not_create_background(files):
    files.write_image("a.jpg"), files.write_file("coco.json", make_coco_json({"a.jpg": [CAT_OBJECT]})[:-20])
    with pytest.raises(SeldetError, match=r"coco\.json: invalid JSON.*line 1"):
        load_dataset(files.root, unlabelled_as_background=True)


def test_oversized_files_are_rejected(files):
    for file_name, max_bytes, reader in [
        ("a.json", coco.MAX_JSON_BYTES, coco.read_coco),
        ("a.txt", 10_000_000, lambda path: yolo.read_labels(path, {})),
    ]:
        with files.write_file(file_name, "").open("wb") as file:
            file.truncate(max_bytes + 1)
        with pytest.raises(SeldetError, match=f"limit of {max_bytes:,} bytes"):
            reader(files.root / file_name)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda children: st.lists(children, max_size=4) | st.dictionaries(st.just("rotation"), children),
    max_leaves=6,
)
KEYS_BY_SECTION = {
    "images": ["id", "file_name", "width"],
    "annotations": ["image_id", "category_id", "bbox", "segmentation", "iscrowd", "area", "attributes"],
    "categories": ["id", "name"],
}


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([(section, key) for section, keys in KEYS_BY_SECTION.items() for key in keys]),
    json_values,
)
def test_fuzzed_coco_gives_finite_boxes_or_error(files, location, value):
    document = make_coco_content({"a.jpg": [CAT_OBJECT]})
    if location[1] == "segmentation":
        del document["annotations"][0]["bbox"]
    document[location[0]][0][location[1]] = value
    path = files.write_file("coco.json", json.dumps(document))
    try:
        assert all(np.isfinite(sample.boxes).all() for sample in load_dataset(path).samples)
    except SeldetError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize(
    ("image_template", "label_template", "yaml_text"),
    [
        ("{}/images/", "{}/labels/", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"),
        (
            "images/{}/",
            "labels/{}/",
            "path: ../datasets/pets\ntrain: images/train\nval: images/valid\ntest:\n",
        ),
        ("images/{}/", "labels/{}/", "train: /content/pets/images/train\nval: [D:\\pets\\images\\valid]\n"),
        ("images/x{}/", "labels/x{}/", "train: images/xtrain\nval: images/xvalid\n"),
        ("images/", "labels/", "path: ./\ntrain: train.txt\nval: valid.txt\n"),
        ("obj_{}_data/", "obj_{}_data/", ""),
    ],
)
def test_common_yolo_layouts_load(files, image_template, label_template, yaml_text):
    for split, stem in (("train", "a"), ("valid", "b")):
        files.write_image(f"{image_template.format(split)}{stem}.jpg")
        files.write_file(f"{label_template.format(split)}{stem}.txt", make_yolo_text())
        if ".txt" in yaml_text:
            files.write_file(f"{split}.txt", f"data/images/{stem}.jpg\n")
    files.write_file("README.roboflow.txt", "22 images"), files.write_file("args.yaml", "namespace: [")
    files.write_file(f"{label_template.format('train')}classes.txt", "dog\ncat")
    path = files.write_file("data.yaml", yaml_text + NAMES_YAML)
    assert_splits(files.root, "a", "b"), assert_splits(path, "a", "b")
    assert find_images(path)[0][0].class_ids == {"dog": 0, "cat": 1}


def test_yaml_outside_dataset_resolves_paths(files):
    for split, stem in (("train", "a"), ("val", "b")):
        files.write_image(f"pets/images/{split}/{stem}.jpg")
        files.write_file(f"pets/labels/{split}/{stem}.txt", make_yolo_text())
    assert_splits(
        files.write_file("cfg/p.yaml", f"path: ../pets\ntrain: images/train\nval: images/val\n{NAMES_YAML}"),
        "a",
        "b",
    )


def test_yaml_with_val_equal_to_train_has_no_splits(files):
    files.write_image("images/train/a.jpg"), files.write_file("labels/train/a.txt", make_yolo_text())
    path = files.write_file("data.yaml", f"train: images/train\nval: images/train\n{NAMES_YAML}")
    assert load_dataset(path).split is load_dataset(files.root, prefer=TESTING_SPLITS).split is None


@pytest.mark.parametrize(
    ("name", "text", "label"),
    [
        ("classes.txt", "\ufeffdog\r\ncat\r\n", "cat"),
        ("train/labels/classes.txt", "dog\ncat", "cat"),
        ("obj.names", "dog\ncat", "cat"),
        ("data.yaml", "names:\n  1: no\n  0: yes", "no"),
        ("../classes.txt", "not\nours", "1"),
    ],
)
def test_yolo_class_names_come_from_nearest_config(files, name, text, label):
    (
        files.write_image("train/images/a.jpg"),
        files.write_file("train/labels/a.txt", make_yolo_text()),
        files.write_file(name, text),
    )
    assert load_dataset(files.root).classes == load_dataset(files.root / "train").classes == [label]


@pytest.mark.parametrize(
    ("line", "yaml_text"),
    [
        ("1.0\t0.3125  .5 3.125e-1 0.5\r\n\r\n", ""),
        ("1 0.15625 0.25 0.46875 0.3 0.2 0.75", ""),
        ("1 0.3125 0.5 0.3125 0.5 12", ""),
        ("1 0.3125 0.5 0.3125 0.5 0.9 0.9 2 0 0 0", "kpt_shape: [2, 3]\n"),
    ],
)
def test_yolo_parses_boxes_polygons_tracks_and_keypoints(files, line, yaml_text):
    (
        files.write_image("a.jpg"),
        files.write_file("a.txt", line),
        files.write_file("data.yaml", yaml_text + NAMES_YAML),
    )
    assert get_labels(load_dataset(files.root)) == [("a", [CAT_OBJECT])]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("2 0.5 0.5 0.2 0.2", "class 2 has no name"),
        ("cat 0.5 0.5 0.2 0.2", "line 1: expected YOLO's"),
        ("1 0.5 0.5 0.2", "line 1: expected YOLO's"),
        ("1 0,5 0,5 0,2 0,2", "line 1: expected YOLO's"),
        ("1 20 24 20 24", "from 0 to 1, not pixels"),
        ("1 0.5 0.5 0.2 0.2 0.9", "predictions and not labels"),
        ("1 1.5 0.5 0.25 0.25", "lies outside the image"),
        ("1 nan 0.5 0.25 0.25", "not numbers"),
    ],
)
def test_yolo_errors_are_reported(files, line, reason):
    files.write_image("a.jpg"), files.write_file("a.txt", line), files.write_file("data.yaml", NAMES_YAML)
    (problem,) = check(files.root, jobs=1).problems
    assert problem.startswith(f"{files.root}/a.txt") and reason in problem


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 80), st.integers(0, 10), st.binary(max_size=3) | st.sampled_from([b" inf ", b"e999"]))
def test_corrupt_yolo_gives_finite_boxes_or_one_line_error(files, start, length, replacement):
    text = make_yolo_text([CAT_OBJECT, CAT_OBJECT]).encode()
    path = files.write_file("a.txt", text[:start] + replacement + text[start + length :])
    try:
        assert np.isfinite(yolo.read_labels(path, {1: "cat"}).boxes).all()
    except SeldetError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)


def test_voc_dataset_with_converted_copies_loads_once(files):
    files.write_image("JPEGImages/a.jpg"), files.write_xml("Annotations/a.xml", [("cat", 11, 13, 30, 36)])
    (
        files.write_file("labels/a.txt", make_yolo_text()),
        files.write_file("coco.json", make_coco_json({"a.jpg": [CAT_OBJECT]})),
    )
    dataset = load_dataset(files.root)
    assert (get_labels(dataset), dataset.problems, dataset.samples[0].coco_id) == (
        [("a", [CAT_OBJECT])],
        (),
        7,
    )
    files.write_file("labels/a.txt", make_yolo_text([CAT_OBJECT, CAT_OBJECT]))
    assert "a.txt: objects differ from those in" in str(load_dataset(files.root).problems[0])


def test_ultralytics_predictions_are_not_labels(files):
    files.write_samples("a")
    files.write_image("runs/detect/exp/b.jpg")
    files.write_file("runs/detect/exp/labels/b.txt", make_yolo_text())
    assert [sample.id for sample in load_dataset(files.root).samples] == ["a"]


def test_real_coco_and_yolo_datasets_load(real_data):
    coco_dataset = load_dataset(real_data / "coco-blood", "all")
    assert (len(coco_dataset), sum(len(sample.boxes) for sample in coco_dataset.samples)) == (240, 5638)
    assert (len(load_dataset(real_data / "coco-blood")), coco_dataset.classes) == (210, ["rbc", "wbc"])
    yolo_dataset = load_dataset(real_data / "yolo-fabric" / "data.yaml")
    assert (len(yolo_dataset), sum(len(sample.boxes) for sample in yolo_dataset.samples)) == (22, 29)
    assert (yolo_dataset.split, yolo_dataset.classes) == (None, ["Hole", "Knot", "Stain"])
