"""The proposal experiments, on a VOC dataset whose images each have one red rectangle on grey."""

import json

import numpy as np
import pytest
from PIL import Image
from seldet.experiments import diversification


@pytest.fixture
def run_reproduce(seldet, files, tmp_path):
    """Return a function that runs an experiment, and returns its JSON record, Markdown and table rows."""
    for image_index in range(3):
        instance_map = np.zeros((48, 64), np.uint8)
        instance_map[10:40, 10:50] = 1
        image = np.where(instance_map[..., None], [220, 30, 30], 60 + image_index).astype(np.uint8)
        Image.fromarray(image).save(files.write_file(f"JPEGImages/{image_index}.png", ""))
        Image.fromarray(instance_map).save(files.write_file(f"SegmentationObject/{image_index}.png", ""))
        files.write_xml(f"Annotations/{image_index}.xml", [("cat", 11, 11, 50, 40)])
    files.write_file("ImageSets/Main/test.txt", "0\n1\n2\n")
    files.write_file("ImageSets/Segmentation/test.txt", "1\n")
    output_directory = tmp_path / "out"

    def run_command(experiment_name, *options):
        cli_result = seldet("reproduce", experiment_name, files.root, "-o", output_directory, *options)
        assert cli_result.status == 0, cli_result.messages
        record = json.loads((output_directory / f"{experiment_name}.json").read_text())
        assert cli_result.output == (output_directory / f"{experiment_name}.md").read_text(encoding="utf-8")
        assert all((output_directory / f"{plot['name']}.png").exists() for plot in record["plots"])
        return record | {"markdown": cli_result.output, "rows": [table["rows"] for table in record["tables"]]}

    return run_command


def test_hierarchy_reports_limit_and_resumes_from_cache(run_reproduce, monkeypatch):
    record = run_reproduce("hierarchy", "--limit", 2)
    assert record["images"] == 2 and "--limit 2" in record["markdown"]
    expected_rows = [(1, 665), (1, 1159), (1, 362), (1, 511)]
    assert [(row["recall"], row["published windows"]) for row in record["rows"][0]] == expected_rows
    monkeypatch.setattr(diversification, "build_graph", None)
    assert run_reproduce("hierarchy", "--limit", 2)["rows"] == record["rows"]


def test_colour_adds_colour_spaces_cumulatively(run_reproduce):
    rows = run_reproduce("colour")["rows"][0]
    assert [row["colour spaces"] for row in rows] == ["rgb", "+ opponent", "+ normalised_rgb", "+ hue"]
    assert rows[0]["windows, k = 100"] <= rows[-1]["windows, k = 100, 200"]
    assert rows[0]["recall, k = 100"] == 1


def test_recall_separates_published_from_measured_values(run_reproduce):
    overall_rows, _, opencv_rows = run_reproduce("recall", "--modes", "paper", "--opencv-images", 1)["rows"]
    assert (overall_rows[0]["recall"], overall_rows[0]["published recall"]) == (1, 0.967)
    assert all("recall" not in row for row in overall_rows[1:])
    expected_recalls = {"paper": 1, "OpenCV fast": 1, "OpenCV quality": 1}
    assert {row["method"]: row["recall"] for row in opencv_rows} == expected_recalls


def test_segments_uses_segmentation_split(run_reproduce):
    record = run_reproduce("segments")
    assert record["images"] == 1 and record["rows"][0][0]["recall"] == 1


def test_filter_removes_detection_with_low_proposal_iou(run_reproduce, files):
    true_positives = "".join(f"{image_index} 0.5 11 11 50 40\n" for image_index in range(3))
    results_directory = files.write_file(
        "results/comp3_det_test_cat.txt", f"0 0.9 1 1 7 7\n{true_positives}"
    ).parent
    count_row, map_row, _ = run_reproduce("filter", "--results", results_directory)["rows"][0]
    assert (count_row["all boxes"], count_row["filtered"]) == (4, 3)
    assert (map_row["all boxes"], map_row["filtered"]) == (0.75, 1)
