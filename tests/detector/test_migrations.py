"""Models written by the released commits, and their top detections in one test scene.

Never regenerate these files or values: they represent the models that users have saved. Format 1 is from
15c0620, which had no `deep` preset, and format 2 from 869259f.
"""

import math
from pathlib import Path

import numpy as np
import pytest
from seldet import Detector
from seldet.detector.migrations import migrate_model

MODEL_DIRECTORY = Path(__file__).with_name("released_models")
EXPECTED_DETECTIONS = {
    "format-1-default": [
        (0.9959, [7.84, 72.44, 101.31, 170.18]),
        (0.0161, [168.38, 116.55, 242.77, 184.46]),
        (0.001, [22.5, 73.06, 99.23, 138.25]),
    ],
    "format-2-default": [
        (0.9936, [5.97, 72.44, 103.74, 168.63]),
        (0.958, [168.93, 116.31, 244.66, 183.25]),
        (0.0065, [3.0, 73.0, 106.0, 170.0]),
    ],
    "format-2-deep": [(0.9976, [8.95, 71.18, 98.87, 161.51]), (0.9692, [170.2, 105.95, 241.19, 181.71])],
}


@pytest.mark.parametrize(
    ("name", "version", "labels", "score_tolerance", "box_tolerance"),
    [
        ("format-1-default", "0.1.0", ["cup"], 1e-3, 0.05),
        ("format-2-default", "0.2.0", ["cup", "cat"], 1e-3, 0.05),
        ("format-2-deep", "0.2.0", ["cup", "cat"], 0.02, 2),  # 8-bit matrix products vary between processors
    ],
)
def test_released_model_matches_pinned_detections(
    request, image, tmp_path, name, version, labels, score_tolerance, box_tolerance
):
    if "deep" in name:
        request.getfixturevalue("backbone")
    released_model = Detector.load(MODEL_DIRECTORY / f"{name}.h5")
    released_model.save(tmp_path / "current.h5")
    expected_scores, expected_boxes = zip(*EXPECTED_DETECTIONS[name], strict=True)
    for model in released_model, Detector.load(tmp_path / "current.h5"):
        assert (model.version, model.detect(image).labels.tolist()) == (version, labels)
        assert model.training == released_model.training != {}
        detections = model.detect(image, -math.inf)[: len(expected_scores)]
        np.testing.assert_allclose(detections.scores, expected_scores, atol=score_tolerance)
        np.testing.assert_allclose(detections.boxes, expected_boxes, atol=box_tolerance)


@pytest.mark.parametrize(
    ("overlap", "object_size", "is_trained_on_tiles", "expected_side"),
    [
        ([187, 250], None, False, None),
        ([187, 100], 181, False, 650),
        ([60, 60], None, False, 650),
        ([187, 250], None, True, 650),
    ],
)
def test_format_2_migration_disables_auto_tiling_for_large_objects(
    overlap, object_size, is_trained_on_tiles, expected_side
):
    tiling = {"shape": [375, 500], "overlap": overlap, "above": 650, "always": is_trained_on_tiles}
    settings = migrate_model(2, {"tiling": tiling, "search": {"object_size": object_size}}, {})
    assert settings["tiling"]["above"] == expected_side
