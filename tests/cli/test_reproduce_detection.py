"""The detection experiments, on a small synthetic dataset in the layout of VOC2010."""

import json
import shutil
from dataclasses import replace

import pytest
from seldet.experiments.baselines.sliding_windows import generate_sliding_windows
from seldet.experiments.detection import BAG_OF_WORDS_PRESETS
from seldet.training import PRESETS


@pytest.fixture
def voc2010_root(demo_run, tmp_path, monkeypatch):
    for preset, recipe in list(PRESETS.items()):
        monkeypatch.setitem(
            PRESETS, preset, replace(recipe, descriptors=("sift",), words=64, stride=3, side=256)
        )
    root = tmp_path / "VOC2010"
    for directory in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / directory).mkdir(parents=True)
    for year, split, source_split in (2008, "trainval", "train"), (2010, "test", "test"):
        source_ids = (demo_run.dataset / f"ImageSets/Main/{source_split}.txt").read_text().split()
        target_ids = [f"{year}_{image_index:06}" for image_index in range(len(source_ids))]
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(target_ids))
        for source_id, target_id in zip(source_ids, target_ids, strict=True):
            for path_template in "JPEGImages/{}.jpg", "Annotations/{}.xml":
                shutil.copy(
                    demo_run.dataset / path_template.format(source_id), root / path_template.format(target_id)
                )
    return root


def test_detection_uses_voc10_metric_and_matches_evaluate(seldet, voc2010_root, tmp_path):
    cli_result = seldet("reproduce", "detection", voc2010_root, "-o", tmp_path)
    assert cli_result.status == 0, cli_result.messages
    class_table, round_table, budget_table, _ = json.loads((tmp_path / "detection.json").read_text())[
        "tables"
    ]
    assert class_table["title"] == "AP (voc10)"
    assert {row["published"] for row in class_table["rows"]} == {None}
    for preset in BAG_OF_WORDS_PRESETS:
        evaluate_result = seldet(
            "evaluate", voc2010_root, tmp_path / f"{preset}.h5", "--metric", "voc10", "--json"
        )
        assert class_table["rows"][-1][preset] == pytest.approx(json.loads(evaluate_result.output)["map"])
    assert list(round_table["rows"][0]) == ["preset", "0 rounds", "1 rounds", "2 rounds"]
    assert budget_table["rows"][0]["100"] > 0.5


def test_detection_writes_submission_files_for_unannotated_split(seldet, voc2010_root, tmp_path):
    for annotation_path in voc2010_root.glob("Annotations/2010_*"):
        annotation_path.unlink()
    cli_result = seldet("reproduce", "detection", voc2010_root, "-o", tmp_path, "--presets", "paper")
    assert "no AP" in cli_result.output, cli_result.messages
    lines = (tmp_path / "paper" / "comp3_det_test_cat.txt").read_text().splitlines()
    assert {line.split()[0] for line in lines} == {"2010_000000", "2010_000001", "2010_000002"}


def test_exhaustive_evaluates_both_methods_on_same_images(seldet, voc2010_root, tmp_path):
    cli_result = seldet("reproduce", "exhaustive", voc2010_root, "-o", tmp_path, "--images", 2)
    assert "first 2 images" in cli_result.output, cli_result.messages
    selective_row, sliding_row = json.loads((tmp_path / "exhaustive.json").read_text())["tables"][0]["rows"]
    assert sliding_row["windows"] == len(generate_sliding_windows((192, 256)))
    assert min(selective_row["cat"], sliding_row["cat"]) > 0.5
