from dataclasses import replace

import numpy as np
import pytest
from seldet import SeldetError, train
from seldet.datasets import Sample, load_dataset
from seldet.training import PRESETS, Recipe
from seldet.training.auto_config import resolve_config
from seldet.training.data.tiling import cut_frames
from seldet.training.overrides import apply_overrides, get_enabled_kinds
from seldet.training.resources import estimate_resources
from skimage import data


def make_sample(shape, boxes):
    boxes = np.array(boxes, float)
    return Sample("", None, boxes, np.array(["a"] * len(boxes)), np.zeros(len(boxes), bool), shape)


def make_box_row(box_count, width, height, stride):
    return [[stride * index, 0, stride * index + width, height] for index in range(box_count)]


def resolve_for_image(shape, boxes, /, preset="default", **overrides):
    return resolve_config(apply_overrides(preset, overrides), overrides, [make_sample(shape, boxes)])


def test_proposal_count_is_halved_only_for_large_objects():
    assert resolve_for_image((3000, 4000), [[0, 0, 700, 700]]).recipe == Recipe(classes=("a",), refine=0)
    assert resolve_for_image((3000, 4000), [[0, 0, 900, 900]]).recipe.boxes == 300


@pytest.mark.parametrize(
    ("shape", "object_sides", "preset", "expected_side"),
    [
        ((1080, 1920), (20, 20), "default", 2000),
        ((512, 640), (13, 13), "default", 1000),
        ((512, 640), (13, 12), "default", 1000),
        ((1080, 1920), (1000, 10), "default", 2000),
        ((1080, 1920), (20, 20), "paper", 500),
    ],
)
def test_small_or_thin_objects_increase_the_working_size(shape, object_sides, preset, expected_side):
    assert resolve_for_image(shape, [[0, 0, *object_sides]], preset).recipe.side == expected_side


def test_small_objects_enable_refinement_and_crowds_increase_the_proposals():
    assert resolve_for_image((1080, 1920), [[0, 0, 20, 20]]).recipe.refine == 1
    assert resolve_for_image((480, 1920), make_box_row(20, 90, 400, 90)).recipe.boxes == 1600


@pytest.mark.parametrize(("stride", "expected_iou"), [(200, 0.45), (36, 0.47), (10, 0.5)])
def test_nms_threshold_follows_the_iou_of_neighbouring_objects(stride, expected_iou):
    assert resolve_for_image((400, 500), make_box_row(3, 100, 100, stride)).recipe.nms == expected_iou


def test_search_size_prior_is_stable_under_label_perturbation():
    small_search, perturbed_search, large_search = (
        resolve_for_image((500, 500), [[0, 0, side, side]]).search for side in (36, 37, 300)
    )
    assert (small_search.min_side, small_search.object_size, large_search.object_size) == (22, 45, None)
    assert small_search.digest == perturbed_search.digest


def test_small_objects_in_large_images_enable_tiled_training(files):
    corners = np.random.default_rng(0).uniform(0, [5960, 3960], (200, 2))
    sample = replace(
        make_sample((4000, 6000), np.hstack([corners, corners + 40])), path=files.write_file("a.png", "")
    )
    recipe, _, layout = resolve_config(Recipe(), (), [sample])
    tiles, _, origins = cut_frames([sample], layout)
    assert layout.is_trained_on_tiles and recipe.get_working_size().compute_shape(tiles[0].shape) == (
        1000,
        1000,
    )
    positive_boxes = {
        tuple((box + np.tile(origin, 2)).round(3))
        for tile, origin in zip(tiles, origins, strict=True)
        for box in tile.boxes[~tile.difficult]
    }
    assert positive_boxes >= set(map(tuple, sample.boxes.round(3)))
    assert len({tile.compute_digest() for tile in tiles}) == 12


@pytest.mark.parametrize(
    ("sides", "may_tile"), [([28, 30, 32], True), ([100, 200, 300], False), ([10, 20, 90], False)]
)
def test_automatic_tiling_needs_a_fixed_object_scale(sides, may_tile):
    samples = [make_sample((375, 500), [[0, 0, side, side]]) for side in sides * 4]
    assert resolve_config(Recipe(), (), samples).tile_layout.applies_to((3000, 4000)) is may_tile


@pytest.mark.parametrize(("side", "expected_refine"), [(30, 1), (60, 0)])
def test_rare_class_of_small_objects_enables_refinement(side, expected_refine):
    boxes, labels = np.array([[0.0, 0, 80, 80]] * 30 + [[0, 0, side, side]]), np.array(["a"] * 30 + ["b"])
    sample = Sample("x", None, boxes, labels, np.zeros(31, bool), (375, 500))
    assert resolve_config(Recipe(), (), [sample]).recipe.refine == expected_refine


@pytest.mark.parametrize("object_side", [10, 300])
@pytest.mark.parametrize("overrides", [{"boxes": 600}, {"refine": 3}, {"side": 400}, {"nms": 0.2}])
def test_explicit_setting_is_kept(overrides, object_side):
    recipe = resolve_for_image(
        (1000, 1000), make_box_row(3, object_side, object_side, object_side // 3), **overrides
    ).recipe
    assert {setting_name: getattr(recipe, setting_name) for setting_name in overrides} == overrides


def test_explicit_settings_are_kept_when_training_on_tiles():
    recipe, _, layout = resolve_for_image(
        (4000, 6000), make_box_row(3, 40, 40, 100), side=600, zoom=2.0, boxes=700
    )
    assert layout.is_trained_on_tiles and (recipe.side, recipe.zoom, recipe.boxes) == (600, 2.0, 700)


@pytest.mark.parametrize(
    ("preset", "stages"),
    [("paper", ("words", "fisher")), ("deep", ("network", "words")), ("default", ("words",))],
)
def test_explicit_stages_are_kept(preset, stages):
    recipe = apply_overrides(preset, {"stages": stages})
    assert get_enabled_kinds(recipe, recipe.stages) == stages


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"stages": ("words", "fisher"), "fisher": False}, "fisher is false"),
        ({"stages": "words", "fisher": True}, "fisher is true"),
        ({"stages": ("network", "fisher")}, "a fisher stage must follow words"),
    ],
)
def test_inconsistent_stage_settings_are_rejected(overrides, message):
    with pytest.raises(SeldetError, match=message):
        apply_overrides("default", overrides)


@pytest.mark.parametrize(("overrides", "expected_count"), [({}, 2000), ({"boxes": 3000}, 3000)])
def test_resolved_proposal_count_matches_ranker_output(overrides, expected_count):
    recipe, search, _ = resolve_for_image((500, 500), make_box_row(60, 24, 24, 8), **overrides)
    assert len(search.run(data.astronaut()[:500, :500])) == recipe.boxes == expected_count


def test_disk_estimate_is_a_close_upper_bound(demo_run, tmp_path):
    model = train(demo_run.dataset, cache=tmp_path, words=256, side=256, rounds=1, descriptors="opponent")
    used_bytes = sum(path.stat().st_size for path in tmp_path.rglob("*.seldet"))
    estimate = estimate_resources(
        Recipe(**model.training["recipe"]), load_dataset(demo_run.dataset).samples, 2
    )
    assert used_bytes < estimate.disk_bytes < 3 * used_bytes


@pytest.mark.parametrize("preset", PRESETS)
def test_memory_estimate_is_bounded_in_image_count(preset):
    recipe, sample = replace(PRESETS[preset], classes=("a",)), make_sample((375, 500), [[0, 0, 90, 90]])
    small_estimate, large_estimate = (
        estimate_resources(recipe, [sample] * image_count, 2) for image_count in (5000, 20_000)
    )
    assert small_estimate.memory_bytes == large_estimate.memory_bytes
    assert large_estimate.disk_bytes == pytest.approx(4 * small_estimate.disk_bytes, rel=0.2)
