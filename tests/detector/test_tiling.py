"""Tiled inference, with a model that was trained on three discs per image."""

from dataclasses import replace

import numpy as np
import pytest
from seldet import Detector, train
from seldet.detector import tiling
from seldet.detector.tile_layout import TileLayout
from seldet.detector.tile_merging import merge_tile_detections
from seldet.evaluation import evaluate_detections
from seldet.imaging import Detections, ScoredBoxes, resize_image
from seldet.training import auto_config
from skimage import data

FULL_FRAME_BOX, CORNER_BOX, TILE_CENTRE_BOX = [0, 0, 240, 240], [0, 0, 9, 9], [110, 80, 130, 100]
SQUARE_IMAGE = np.zeros((900, 900, 3), np.uint8)


def compute_f1(sample, detections):
    return evaluate_detections([sample], [detections], thresholds={"disc": 0}).f1["disc"]


@pytest.fixture
def mock_views(disc_model, monkeypatch):
    """A function that fixes the results of the full image and of every tile, and returns the model.

    Each result is a box in working pixels, its score, and the view's spectrum distance.
    """

    def patch_results(full_image_result, tile_result):
        def get_result(view):
            return full_image_result if view.region_shape == SQUARE_IMAGE.shape else tile_result

        def detect_in_view(pipeline, view, thresholds, jobs):
            box, score, _ = get_result(view)
            boxes, scores = view.map_to_image_coordinates([box]), np.array([score])
            return ScoredBoxes(boxes, scores), Detections(boxes, scores, np.array(["disc"])).filter_by_score(
                thresholds
            )

        monkeypatch.setattr(tiling, "detect_in_view", detect_in_view)
        monkeypatch.setattr(TileLayout, "compute_spectrum_distance", lambda _, view: get_result(view)[2])
        return replace(disc_model, pipeline=replace(disc_model.pipeline, thresholds={"disc": 0.5}))

    return patch_results


def test_large_area_image_is_tiled_and_each_object_detected_once(disc_model, discs):
    sample = discs.write_sample((700, 900), 40, 22)
    detections = disc_model.detect(sample.path, jobs=1)
    assert detections.tiles > 9 and compute_f1(sample, detections) == 1
    assert len(disc_model.detect(sample.path, tiles=False)) < 10
    np.testing.assert_array_equal(disc_model.detect(sample.path, jobs=3).boxes, detections.boxes)
    x0, y0, x1, y1 = detections.boxes[0].astype(int)
    assert disc_model.explain(sample.path, detections.boxes[0], "disc")[y0:y1, x0:x1].sum() > 0


def test_single_object_in_a_large_area_image_is_detected(disc_model, discs):
    sample = discs.write_sample((700, 900), 1, 23)
    assert compute_f1(sample, disc_model.detect(sample.path)) == 1


def test_upscaled_image_is_not_tiled(disc_model, discs):
    sample = discs.write_sample((180, 240), 3, 24)
    upscaled_image = resize_image(sample.read(), (720, 960))
    detections = disc_model.detect(upscaled_image)
    assert detections.tiles == 0 and compute_f1(replace(sample, boxes=4 * sample.boxes), detections) == 1
    assert disc_model.detect(upscaled_image, tiles=True).tiles > 9


@pytest.mark.parametrize(
    ("full_image_result", "tile_result", "is_tiled"),
    [
        ((FULL_FRAME_BOX, 0.6, 0.7), (TILE_CENTRE_BOX, 0.99, 0.7), False),  # a fragment outscores its object
        ((CORNER_BOX, 0.6, 0.7), (TILE_CENTRE_BOX, 0.8, 1.0), False),
        ((CORNER_BOX, 0.6, 0.7), (TILE_CENTRE_BOX, 0.8, 0.7), True),
        ((CORNER_BOX, 0.1, 0.7), (TILE_CENTRE_BOX, 0.2, 0.5), False),
        ((CORNER_BOX, 0.1, 2.0), (TILE_CENTRE_BOX, 0.2, 0.5), True),
        ((CORNER_BOX, 0.1, 2.0), (TILE_CENTRE_BOX, 0.9, 3.0), False),
    ],
)
def test_tiles_are_used_only_if_they_match_the_training_scale_or_add_objects(
    mock_views, full_image_result, tile_result, is_tiled
):
    assert (mock_views(full_image_result, tile_result).detect(SQUARE_IMAGE).tiles > 0) is is_tiled


@pytest.mark.parametrize(("box", "expected_count"), [(FULL_FRAME_BOX, 1), (CORNER_BOX, 31)])
def test_tiles_never_replace_or_fragment_a_full_image_detection(mock_views, box, expected_count):
    model = mock_views((box, 0.6, 0.7), (TILE_CENTRE_BOX, 0.99, 0.7))
    detections = model.detect(SQUARE_IMAGE, tiles=True)
    assert detections.tiles == 30 and len(detections) == expected_count
    np.testing.assert_array_equal(detections.boxes[-1:], model.detect(SQUARE_IMAGE, tiles=False).boxes)


@pytest.mark.parametrize("tile_count", range(1, 30))
def test_sampled_tiles_are_distinct(tile_count):
    tiles = tiling.sample_tiles(np.arange(4 * tile_count).reshape(-1, 4), 9)
    assert len(np.unique(tiles, axis=0)) == len(tiles) >= min(tile_count, 6)


def test_pretrained_model_detects_one_motorbike_in_a_large_photograph(backbone):
    detections = Detector.load("voc").detect(data.stereo_motorcycle()[0])
    assert detections.tiles == 0 and detections.labels.tolist().count("motorbike") == 1


def test_model_trained_on_tiles_detects_small_objects(discs, disc_settings, monkeypatch):
    for constant_name in "_MAX_ADAPTED_SIDE", "_TILE_SIDE":
        monkeypatch.setattr(auto_config, constant_name, 240)
    model = train(discs.write_dataset((450, 600), 12, 3), **disc_settings)
    sample = discs.write_sample((450, 600), 12, 25)
    assert model.tile_layout.is_trained_on_tiles and compute_f1(sample, model.detect(sample.path)) == 1


@pytest.mark.parametrize("shape", [(1, 1), (99, 100), (100, 101), (30, 5000), (777, 1234)])
def test_tiles_cover_the_image_with_the_minimum_overlap(shape):
    tiles = TileLayout((100, 100), (20, 30)).compute_tiles(shape)
    grid = tiles.reshape(len(set(tiles[:, 1])), -1, 4)
    assert grid[0, 0, :2].tolist() == [0, 0] and grid[-1, -1, 2:].tolist() == [shape[1], shape[0]]
    assert (grid[:-1, :, 3] - grid[1:, :, 1] >= 20).all() and (grid[:, :-1, 2] - grid[:, 1:, 0] >= 30).all()


@pytest.mark.parametrize("x0", range(40, 110, 5))
@pytest.mark.parametrize("width", [10, 30, 50])
def test_object_on_a_tile_boundary_is_reported_once(x0, width):
    tiles, tile_detections = TileLayout((100, 100), (30, 30)).compute_tiles((100, 170)), []
    for tile in tiles:
        boxes = np.clip([[x0, 10, x0 + width, 60.0]], np.tile(tile[:2], 2), np.tile(tile[2:], 2))
        visible_fractions = (boxes[:, 2] - boxes[:, 0]) / width
        tile_detections.append(Detections(boxes, visible_fractions, np.array(["a"]))[visible_fractions > 0])
    (box,) = merge_tile_detections(
        tile_detections, tiles, (30, 30), (100, 170), 0.3, tile_detections[0][:0]
    ).boxes
    assert box[2] - box[0] >= min(width, 40)


@pytest.mark.parametrize("x0", [0, 200, 370, 415, 420, 425, 470, 840])
def test_object_in_non_adjacent_tiles_is_reported_once(x0):
    layout, shape = TileLayout((375, 500), (120, 160)), (375, 860)
    tiles = layout.compute_tiles(shape)
    detections = Detections(np.array([[x0, 100, x0 + 20, 120.0]]), np.array([0.9]), np.array(["a"]))
    tile_detections = [detections[: int(tile[0] <= x0 and x0 + 20 <= tile[2])] for tile in tiles]
    assert tiles[0, 2] > tiles[2, 0]
    assert (
        len(merge_tile_detections(tile_detections, tiles, layout.overlap, shape, 0.45, detections[:0])) == 1
    )
