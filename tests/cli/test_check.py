import json

import pytest
from seldet import SeldetError, check
from seldet.datasets import load_dataset


def test_problems_are_listed_before_classes(seldet, files):
    files.write_samples("a", objects=[("猫", 1, 1, 20, 20)])
    assert seldet("check", files.root).status == 0
    files.write_file("b.xml", "<"), files.write_image("c.jpg")
    cli_result = seldet("check", files.root)
    assert cli_result.status == 1
    assert cli_result.output.index("b.xml") < cli_result.output.index("c.jpg") < cli_result.output.index("猫")
    assert json.loads(seldet("check", files.root, "--json").output)["classes"]["猫"]["objects"] == 1


def test_json_schema(seldet, files):
    files.write_samples("train/a", objects=[("cat", 1, 1, 20, 20)])
    assert json.loads(seldet("check", files.root, "--json").output) == {
        "images": 1,
        "splits": {"train": 1},
        "classes": {"cat": {"images": 1, "objects": 1, "difficult": 0, "sides": [20, 20, 20]}},
        "problems": [],
        "duplicates": [],
        "model_labelled": 0,
        "all_problems": [],
    }


def test_roboflow_duplicates_across_splits_are_matched_by_name(files):
    files.write_samples("train/x_jpg.rf.aa11", "valid/x_jpg.rf.bb22", "valid/y_jpg.rf.cc33")
    (message,) = check(files.root).duplicates
    assert "x_jpg.rf.aa11" in message and "x_jpg.rf.bb22" in message


def test_check_rejects_dataset_object(demo_run):
    dataset = load_dataset(demo_run.dataset)
    with pytest.raises(SeldetError, match="expected paths"):
        check(dataset)
