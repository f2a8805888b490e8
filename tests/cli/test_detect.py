import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pandas
import pytest
from seldet import Detector, SeldetError, detect_images
from seldet.datasets import load_dataset
from seldet.imaging import Detections, read_image
from seldet.runtime.cache.eviction import list_entries


def test_json_matches_api_and_skips_unreadable_images(seldet, demo_run, image_directory, files):
    files.write_file("broken.jpg", "?")
    cli_result = seldet("detect", demo_run.model, image_directory, image_directory / "absent.jpg")
    assert (
        cli_result.status == 1 and "broken.jpg" in cli_result.messages and "absent.jpg" in cli_result.messages
    )
    first_record, second_record = map(json.loads, cli_result.output.splitlines())
    assert (first_record["image"], second_record["image"]) == ("a", "кот #1")
    expected_detections = Detector.load(demo_run.model).detect(image_directory / "a.jpg", jobs=1)
    rows = [(row["label"], row["score"], row["box"]) for row in first_record["detections"]]
    assert rows and rows == list(
        zip(
            expected_detections.labels,
            expected_detections.scores,
            expected_detections.boxes.tolist(),
            strict=True,
        )
    )


def test_image_without_detections_has_empty_record(seldet, demo_run, image_directory):
    cli_result = seldet("detect", demo_run.model, image_directory / "a.jpg", "--threshold", 1)
    assert cli_result.status == 0 and json.loads(cli_result.output)["detections"] == []


def test_csv_counts_and_summary_match_api(seldet, demo_run, image_directory, tmp_path):
    model, threshold_options = Detector.load(demo_run.model), ("--threshold", 1, "--threshold", "cup=0.01")
    thresholds = dict.fromkeys(model.classes, 1) | {"cup": 0.01}
    cup_count = len(model.detect(image_directory / "a.jpg", thresholds, jobs=1))
    cli_result = seldet(
        "detect", demo_run.model, *threshold_options, image_directory, "-o", tmp_path / "out.csv"
    )
    assert (
        cup_count
        and cli_result.messages == f"found {2 * cup_count} objects in 2 images: cup {2 * cup_count}\n"
    )
    assert pandas.read_csv(tmp_path / "out.csv").label.tolist() == ["cup"] * 2 * cup_count
    cli_result = seldet("detect", demo_run.model, image_directory, "--format", "counts", *threshold_options)
    count_table = pandas.read_csv(io.StringIO(cli_result.output))
    assert (count_table.cup.tolist(), count_table.cat.tolist()) == ([cup_count, cup_count], [0, 0])


def test_tiles_option_is_forwarded_and_logged(seldet, demo_run, image_directory, monkeypatch):
    empty_detections = Detections(np.empty((0, 4)), np.empty(0), np.empty(0, str))
    monkeypatch.setattr(
        Detector,
        "propose_and_detect",
        lambda *args, tiles: (None, replace(empty_detections, tiles=4 * tiles)),
    )
    assert (
        "tiled inference on 2 of 2" in seldet("detect", demo_run.model, image_directory, "--tiles").messages
    )
    assert "tile" not in seldet("detect", demo_run.model, image_directory, "--no-tiles").messages


def test_interrupted_run_resumes_and_deletes_checkpoints(seldet, demo_run, tmp_path, monkeypatch):
    cache_directory, output_path = tmp_path / "cache", tmp_path / "out.jsonl"
    command = ("detect", demo_run.model, demo_run.dataset, "--split", "test", "--cache", cache_directory)
    expected_output, original_detect, call_count = seldet(*command).output, Detector.propose_and_detect, 0

    def interrupt_third_call(*args, **kwargs):
        nonlocal call_count
        call_count += 1
        if call_count == 3:
            raise KeyboardInterrupt
        return original_detect(*args, **kwargs)

    monkeypatch.setattr(Detector, "propose_and_detect", interrupt_third_call)
    command += ("-o", output_path)
    assert seldet(*command).status == 130 and not output_path.exists()
    assert seldet(*command, "--threshold", 1).status == 0 and call_count == 3 + 3
    assert seldet(*command).status == 0 and call_count == 3 + 3 + 1
    assert output_path.read_text() == expected_output and not list_entries(cache_directory)


def test_results_do_not_overwrite_coco_annotations(seldet, demo_run, image_directory, files):
    label_path = files.write_file("labels.json", '{"info": {}, "images": [], "annotations": []}')
    cli_result = seldet(
        "detect", demo_run.model, image_directory / "a.jpg", "--format", "coco", "-o", label_path
    )
    assert (
        cli_result.status == 1
        and "a dataset's labels" in cli_result.messages
        and "info" in label_path.read_text()
    )


def test_draw_overwrites_only_earlier_drawings(seldet, demo_run, image_directory, files, jpeg_bytes):
    image_path = image_directory / "a.jpg"
    cli_result = seldet("detect", demo_run.model, image_directory, "--draw", image_directory, "--overwrite")
    assert cli_result.status == 1 and "would replace the input" in cli_result.messages
    user_image_path = files.write_file("other/a.jpg", jpeg_bytes)
    assert seldet("detect", demo_run.model, image_path, "--draw", user_image_path.parent).status == 1
    assert image_path.read_bytes() == user_image_path.read_bytes() == jpeg_bytes
    shutil.rmtree(user_image_path.parent)

    command = ("detect", demo_run.model, image_directory, "--draw", image_directory / "drawn", "--explain")
    first_result, second_result = seldet(*command), seldet(*command)
    assert (second_result.status, second_result.output) == (0, first_result.output)
    image, drawing, explanation = (
        read_image(image_directory / f"{stem}.jpg") for stem in ("a", "drawn/a", "drawn/a.explain-1")
    )
    assert drawing.shape == explanation.shape == (2 * image.shape[0], 2 * image.shape[1], 3)
    assert (drawing != explanation).any()


def test_failed_run_preserves_existing_output(seldet, demo_run, files):
    output_path = files.write_file("detections.jsonl", "previous")
    cli_result = seldet(
        "detect", demo_run.model, files.write_file("broken.jpg", "?"), "-o", output_path, "--overwrite"
    )
    assert cli_result.status == 1 and output_path.read_text() == "previous"


def test_detect_images_rejects_arrays(demo_run):
    pixels = load_dataset(demo_run.dataset).samples[0].read()
    with pytest.raises(SeldetError, match="expected paths"):
        detect_images(demo_run.model, [pixels])
