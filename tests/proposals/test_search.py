import json
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
from seldet import SeldetError
from seldet.datasets import load_dataset
from seldet.evaluation.recall import evaluate_proposals
from seldet.imaging.boxes import compute_iou_matrix
from seldet.proposals import (
    MODES,
    STRATEGIES,
    Search,
    Similarity,
    Strategy,
    search_segments,
    selective_search,
)
from seldet.proposals.search import SEARCH_CACHE_VERSION


@pytest.mark.parametrize("mode", MODES)
def test_proposals_are_unique_sorted_and_deterministic(photo, mode):
    proposals = selective_search(photo, mode, jobs=1)
    assert len(np.unique(proposals.boxes, axis=0)) == len(proposals) > 40
    assert (np.diff(proposals.scores) <= 0).all() and (proposals.scores > 0).all()
    np.testing.assert_array_equal(selective_search(photo, mode, jobs=3).boxes, proposals.boxes)
    np.testing.assert_array_equal(selective_search(photo, mode, max_boxes=30).boxes, proposals.boxes[:30])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (700, 1), (2, 2), (3, 2000), (40, 50)])
@pytest.mark.parametrize("level_count", [1, 256])
def test_degenerate_images_give_valid_boxes(mode, shape, level_count):
    image = np.random.default_rng(0).integers(0, level_count, (*shape, 3), np.uint8)
    for options in ({}, {"min_side": 1, "max_side": None}):
        proposals = selective_search(image, mode, jobs=1, **options)
        x0, y0, x1, y1 = proposals.boxes.T
        assert len(proposals) and np.isfinite(proposals.scores).all()
        assert ((x0 >= 0) & (x0 < x1) & (x1 <= shape[1]) & (y0 >= 0) & (y0 < y1) & (y1 <= shape[0])).all()


@pytest.mark.parametrize("mode", MODES)
def test_boxes_and_masks_use_input_coordinates(mode):
    image = np.full((600, 1500, 3), 40, np.uint8)
    image[150:420, 900:1290] = 220, 60, 30
    segments = search_segments(image, mode, max_boxes=50)
    ious = compute_iou_matrix([[900, 150, 1290, 420]], segments.boxes)[0]
    assert ious.max() > 0.9
    mask = segments.mask(ious.argmax())
    rows, columns = np.nonzero(mask)
    assert mask.shape == image.shape[:2]
    np.testing.assert_allclose(
        [columns.min(), rows.min(), columns.max(), rows.max()], [900, 150, 1290, 420], atol=30
    )


@pytest.mark.parametrize("mode", ["fast", "ranked"])
def test_min_side_filters_small_boxes(photo, mode):
    shortest_sides = [
        np.diff(selective_search(photo, mode, min_side=min_side).boxes.reshape(-1, 2, 2), axis=1).min()
        for min_side in (3, 30)
    ]
    assert 3 <= shortest_sides[0] < 10 and shortest_sides[1] >= 30


def test_seed_only_permutes_boxes(photo):
    boxes_a, boxes_b = (selective_search(photo, "paper", seed=seed).boxes.tolist() for seed in (0, 1))
    assert boxes_a != boxes_b and sorted(boxes_a) == sorted(boxes_b)


def test_paper_mode_sorts_by_colour_space(photo):
    segments = search_segments(photo, "paper")
    assert (np.diff(segments.hierarchy_indices // 2) >= 0).all()
    colour_spaces = [hierarchy.grouping.colour_space for hierarchy in segments.hierarchies[::2]]
    assert colour_spaces == ["rgb", "opponent", "normalised_rgb", "hue"]


def test_custom_strategy_returns_all_region_boxes(photo):
    strategy = Strategy.combine(["opponent", "intensity"], [80], [Similarity(colour=2, fill=1)], min_side=1)
    segments = search_segments(photo, strategy)
    expected_boxes = {tuple(box) for hierarchy in segments.hierarchies for box in hierarchy.boxes}
    assert set(map(tuple, segments.boxes)) == expected_boxes
    for i in range(0, len(segments), 10):
        rows, columns = np.nonzero(segments.mask(i))
        assert segments.boxes[i].tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "best"}, "unknown proposal mode 'best'"),
        ({"max_boxes": 0}, "max_boxes"),
        ({"seed": -1}, "seed"),
        ({"seed": None}, "seed"),
        ({"max_side": 2.5}, "max_side"),
    ],
)
def test_invalid_options_raise(image_patch, options, message):
    with pytest.raises(SeldetError, match=message):
        selective_search(image_patch, **options)


def test_invalid_image_shape_raises(image_patch):
    with pytest.raises(SeldetError, match="shape"):
        selective_search(image_patch[None])


def test_describe_matches_stored_json():
    search = Search("fast", np.int64(100), np.int64(3), None, np.int64(5))
    assert json.dumps(search.describe()) == (
        '{"mode": "fast", "max_boxes": 100, "seed": 3, "max_side": null, "min_side": 5, '
        f'"version": {SEARCH_CACHE_VERSION}, "digest": "{search.digest}"}}'
    )
    assert Search(STRATEGIES["fast"]).describe()["mode"] == "custom"


@pytest.mark.parametrize("field_name", [field.name for field in fields(Search)])
def test_digest_depends_on_every_field(field_name):
    assert Search(**{field_name: "fast" if field_name == "mode" else 7}).digest != Search().digest


def test_import_excludes_heavy_dependencies():
    heavy_modules = "{'sklearn', 'skimage', 'matplotlib', 'scipy.ndimage', 'scipy.io'}"
    script = f"import sys, seldet.proposals; print(sorted({heavy_modules} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(("dataset_name", "split"), [("voc07-mini", "val"), ("bccd", "test")])
def test_ranked_average_recall_exceeds_fast(real_data, dataset_name, split):
    samples = load_dataset(real_data / dataset_name, split).samples[:20]
    fast_metrics, ranked_metrics = (
        evaluate_proposals(samples, (selective_search(sample.read(), mode).boxes for sample in samples))
        for mode in ("fast", "ranked")
    )
    assert fast_metrics.recall() > 0.8
    for box_count in (100, 1000):
        assert ranked_metrics.average_recall(box_count) > fast_metrics.average_recall(box_count)


def test_indexing_segments_preserves_masks(image_patch):
    segments = search_segments(image_patch, "fast")
    for indexer, last_index in [(slice(1), 0), (slice(3, 10), 9), (np.array([7, 2]), 2), (5, 5)]:
        np.testing.assert_array_equal(segments[indexer].mask(-1), segments.mask(last_index))
