import json

import pytest


def test_model_and_its_results_files_give_equal_metrics(seldet, demo_run, tmp_path):
    cli_result = seldet(
        "evaluate", demo_run.dataset, demo_run.model, "--json", "--report", tmp_path / "report.html"
    )
    metrics = json.loads(cli_result.output)
    assert (cli_result.status, metrics["metric"], metrics["images"]) == (0, "voc07", 3)
    assert metrics["map"] == pytest.approx(sum(metrics["ap"].values()) / 3) and metrics["map"] > 0.6
    assert "<th>proposal recall</th>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    threshold_options = [
        f"--threshold={class_name}={threshold}" for class_name, threshold in metrics["thresholds"].items()
    ]
    for output_name, options in (("voc", ["--format", "voc"]), ("detections.jsonl", ["--threshold", 0])):
        seldet(
            "detect",
            demo_run.model,
            demo_run.dataset,
            "--split",
            "test",
            "-o",
            tmp_path / output_name,
            *options,
        )
        cli_result = seldet(
            "evaluate", demo_run.dataset, tmp_path / output_name, "--json", *threshold_options
        )
        assert json.loads(cli_result.output) == metrics | {"trained_on": None}
    assert (tmp_path / "voc" / "comp3_det_test_cat.txt").exists()


def test_proposals_are_evaluated_by_recall(seldet, files, tmp_path):
    files.write_samples("a", objects=[("cat", 11, 11, 30, 40), ("cat", 41, 1, 60, 20)])
    proposal_path = tmp_path / "proposals.jsonl"
    proposal_path.write_text('{"image": "a", "boxes": [[0, 0, 5, 5], [10, 10, 30, 34]]}')
    metrics = json.loads(seldet("evaluate", files.root, proposal_path, "--json").output)
    assert (metrics["recall"], metrics["mabo"], metrics["budgets"][0]["recall"]) == (0.5, 0.4, 0)
    table = seldet("evaluate", files.root, proposal_path).output
    assert table.splitlines()[-1].split() == ["all", "2", "0.500", "0.400", "0.300"]


def test_invalid_ground_truth_is_reported(seldet, files):
    files.write_xml("a.xml", [("cat", 11, 11, 30, 40), ("cat", 30, 30, 30, 30)])
    results_directory = files.write_file("out/comp3_det_test_cat.txt", "a 0.9 11 11 30 40").parent
    cli_result = seldet("evaluate", files.root, results_directory, "--metric", "voc10")
    assert cli_result.status == 0 and "across; it is still evaluated" in cli_result.messages
    assert cli_result.output.splitlines()[-1].split() == ["mAP", "(voc10)", "0.5000"]
    files.write_file("b.xml", "<annotation>")
    cli_result = seldet("evaluate", files.root, results_directory)
    assert cli_result.status == 1 and "b.xml: invalid XML" in cli_result.messages


def test_unreadable_image_gives_false_negatives_and_unknown_class_is_reported(seldet, demo_run, files):
    files.write_samples("a", objects=[("cat", 11, 11, 30, 40), ("dodo", 1, 1, 9, 9)])
    files.write_file("a.jpg", "?")
    cli_result = seldet("evaluate", files.root, demo_run.model, "--json")
    assert cli_result.status == 1 and json.loads(cli_result.output)["ap"] == {"cat": 0}
    assert (
        "count as false negatives" in cli_result.messages
        and "excluded from the mAP: dodo" in cli_result.messages
    )


def test_per_class_thresholds_and_metrics_on_multiple_datasets(seldet, files):
    files.write_xml("one/a.xml", [("cat", 11, 11, 30, 40), ("dog", 11, 11, 30, 40)])
    files.write_xml("two/b.xml", [("cat", 11, 11, 30, 40)])
    files.write_file("out/cat.txt", "a 0.9 11 11 30 40\nb 0.4 11 11 30 34\nb 0.01 1 1 5 5")
    files.write_file("out/dog.txt", "b 0.3 11 11 30 40\na 0.2 11 11 30 40")

    def compute_metrics(*options):
        directories = (files.root / directory_name for directory_name in ("one", "two", "out"))
        return json.loads(seldet("evaluate", *directories, "--json", *options).output)

    metrics = compute_metrics()
    assert metrics["recall"] == {"cat": 0.5, "dog": 0} and len(metrics["warnings"]) == 1
    metrics = compute_metrics("--threshold", "dog=0.2", "--threshold", 0.4)
    assert (metrics["precision"], metrics["f1"]) == ({"cat": 1, "dog": 0.5}, {"cat": 1, "dog": 2 / 3})
    assert compute_metrics("--overlap", 0.9, "--metric", "voc10")["ap"] == {"cat": 0.5, "dog": 0.5}
    coco_metrics = compute_metrics("--metric", "coco")["coco"]
    assert (coco_metrics["ap50"], coco_metrics["ap_large"]) == (0.75, None)
    cli_result = seldet("evaluate", files.root / "one", files.root / "out", "--threshold", "cow=0.1")
    assert cli_result.status == 1 and "'cow'; the classes are cat, dog" in cli_result.messages


def test_results_accept_threshold_above_one(seldet, files):
    files.write_xml("a.xml")
    results_path = files.write_file("out/cat.txt", "a 80 11 11 30 40\na 40 1 1 9 9")
    metrics = json.loads(seldet("evaluate", files.root, results_path, "--json", "--threshold", 60).output)
    assert (metrics["thresholds"], metrics["precision"]) == ({"cat": 60}, {"cat": 1})


def test_unlabelled_as_background_counts_false_positives(seldet, files, tmp_path):
    files.write_samples("a"), files.write_image("b.jpg")
    (tmp_path / "cat.txt").write_text("b 0.9 11 11 30 40\na 0.05 11 11 30 40")
    for options, expected_map in (([], 1), (["--unlabelled-as-background"], 0.5)):
        cli_result = seldet("evaluate", files.root, tmp_path / "cat.txt", "--json", *options)
        assert json.loads(cli_result.output)["map"] == expected_map


def test_truncated_or_incomplete_results_give_warnings(seldet, files):
    files.write_xml("a.xml"), files.write_xml("b.xml")
    devkit_path = files.write_file("cat.txt", "a 0.9 11 11 30 40\na 0.3 1 1 9 9")
    metrics = json.loads(seldet("evaluate", files.root, devkit_path, "--json").output)
    assert "no scores below 0.30" in metrics["warnings"][0] and metrics["precision"] == {"cat": 0.5}
    record = {"image": "a", "detections": [{"label": "cat", "score": 0.9, "box": [10, 10, 30, 40]}]}
    for threshold in (0, 0.6):
        jsonl_path = files.write_file(
            "detections.jsonl", json.dumps(record | {"thresholds": {"cat": threshold}})
        )
        messages = seldet("evaluate", files.root, jsonl_path).messages
        assert ("truncated at a threshold, with no scores below 0.60" in messages) == bool(threshold)
        assert "no record of 1 of the images, such as 'b'" in messages


@pytest.mark.parametrize("prefix", ["", "/another/machine/"])
def test_train_results_do_not_match_test_image_with_same_name(seldet, files, prefix):
    files.write_samples("train/0", "test/0")
    rows = f"{prefix}train/0 0.9 41 1 60 9\n{prefix}test/0 0.05 11 11 30 40"
    metrics = json.loads(
        seldet("evaluate", files.root, files.write_file("out/cat.txt", rows), "--json").output
    )
    assert metrics["map"] == 1 and "ignored 1 detections" in metrics["warnings"][0]


def test_proposals_for_all_splits_are_evaluated_on_test_split(seldet, files, tmp_path):
    files.write_samples("train/0", "test/0")
    records = [
        {"image": "test/0", "boxes": [[10, 10, 30, 40]]},
        {"image": "train/0", "boxes": [[0, 0, 5, 5]]},
    ]
    proposal_path = tmp_path / "proposals.jsonl"
    proposal_path.write_text("\n".join(map(json.dumps, records)))
    assert json.loads(seldet("evaluate", files.root, proposal_path, "--json").output)["recall"] == 1
