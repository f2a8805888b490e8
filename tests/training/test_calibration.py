from types import SimpleNamespace

import numpy as np
import pytest
from seldet.detector.candidates import Candidates
from seldet.detector.logistic import sigmoid
from seldet.detector.postprocessing import NEIGHBOUR_SUPPORT
from seldet.training import Recipe
from seldet.training.calibration import fit_post_processor
from seldet.training.context import TrainingContext
from seldet.training.cross_validation import CrossValidationResult, summarize_cross_validation
from seldet.training.data.folds import assign_group_folds
from seldet.training.data.training_set import GroundTruth

BOXES = np.array([[20.0 * index, 0, 20 * index + 10, 10] for index in range(10)])


def make_candidates(boxes, regressed_boxes, margins):
    return Candidates(boxes, regressed_boxes, np.zeros(len(boxes), int), margins[:, None], ("margin",))


def fit_on_objects(object_boxes, candidates, stages=(), rescore=False):
    ground_truth = [
        GroundTruth(boxes, np.zeros(len(boxes), int), np.zeros(len(boxes), bool)) for boxes in object_boxes
    ]
    training_set = SimpleNamespace(
        classes=["a"], ground_truth=ground_truth, are_in_region=lambda _, boxes: np.ones(len(boxes), bool)
    )
    recipe, folds = (
        Recipe(nms=0.3, vote=0.3, rescore=rescore),
        assign_group_folds(np.arange(len(candidates)), 0),
    )
    return fit_post_processor(
        TrainingContext(training_set, recipe, folds, 0, None), stages, dict(enumerate(candidates))
    )


def fit_on_synthetic_data(image_count, seed, box_offset=0, regressed_offset=0, stages=()):
    """Each image has ten candidates, each an object with probability sigmoid(2 × margin − 1)."""
    rng, candidates, object_boxes = np.random.default_rng(seed), [], []
    for _ in range(image_count):
        margins = np.sort(rng.normal(0, 1, 10))[::-1]
        object_boxes.append(BOXES[rng.random(10) < sigmoid(2 * margins - 1)])
        candidates.append(make_candidates(BOXES + box_offset, BOXES + regressed_offset, margins))
    return fit_on_objects(object_boxes, candidates, stages)


@pytest.mark.parametrize(
    ("box_offset", "regressed_offset", "expected"), [(4, 0, True), (0, 4, False), (0, 0, False)]
)
def test_box_regression_is_enabled_only_if_it_raises_map(box_offset, regressed_offset, expected):
    post_processor, cross_validation = fit_on_synthetic_data(20, 0, box_offset, regressed_offset)
    assert post_processor.uses_regressed_boxes is expected
    assert cross_validation.is_true_positive.sum() == cross_validation.object_counts.sum()


def test_scores_are_true_positive_probabilities():
    post_processor, cross_validation = fit_on_synthetic_data(400, seed=0)
    margins = np.array([-1, 0, 0.5, 1.5])
    scores = post_processor.calibrate_scores(make_candidates(BOXES[:4], BOXES[:4], margins), ())
    np.testing.assert_allclose(scores, sigmoid(2 * margins - 1), atol=0.03)
    for min_score in (0, 0.25, 0.5, 0.75):
        mask = (cross_validation.scores >= min_score) & (cross_validation.scores < min_score + 0.25)
        assert cross_validation.is_true_positive[mask].mean() == pytest.approx(
            cross_validation.scores[mask].mean(), abs=0.04
        )


def test_scores_are_probabilities_after_an_out_of_distribution_penalty():
    stage = SimpleNamespace(
        kind="margin", compute_score_multipliers=lambda margins: np.clip(0.4 + 0.3 * margins, 0.35, 1)
    )
    _, cross_validation = fit_on_synthetic_data(400, seed=0, stages=(stage,))
    assert cross_validation.scores.mean() == pytest.approx(
        cross_validation.is_true_positive.mean(), abs=0.005
    )
    for mask in cross_validation.scores < 0.3, cross_validation.scores >= 0.3:
        assert cross_validation.scores[mask].mean() == pytest.approx(
            cross_validation.is_true_positive[mask].mean(), abs=0.04
        )


def test_threshold_is_near_the_best_f1_and_stable_with_few_images():
    _, cross_validation = fit_on_synthetic_data(400, seed=0)
    f1_scores = (
        2
        * np.cumsum(cross_validation.is_true_positive)
        / (np.arange(1, len(cross_validation.scores) + 1) + cross_validation.object_counts.sum())
    )
    assert (
        f1_scores[(cross_validation.scores >= cross_validation.choose_thresholds()[0]).sum()]
        > f1_scores.max() - 0.01
    )
    assert np.ptp([fit_on_synthetic_data(8, seed)[1].choose_thresholds() for seed in range(10)]) < 0.1


def test_rare_class_threshold_is_shrunk_toward_the_pooled_threshold():
    class_indices, is_true_positive = np.array([0] * 200 + [1]), np.array([1.0] * 200 + [0])
    cross_validation = CrossValidationResult(
        np.zeros(201, int), class_indices, np.linspace(1, 0, 201), is_true_positive, np.array([[200, 1]])
    )
    assert cross_validation.choose_thresholds() == [0.5, 0.48]


@pytest.mark.parametrize(("object_indices", "is_informative"), [([0], False), ([0, 1, 2, 3], True)])
def test_neighbour_support_weight_is_non_negative(object_indices, is_informative):
    """False positives lie beside a single object, or far from a row of objects."""
    rng = np.random.default_rng(0)
    boxes = BOXES + np.c_[:10] * [2000, 0, 2000, 0] * (is_informative & (np.c_[:10] > 3))
    mean_margins = np.where(np.isin(range(10), object_indices), 1, -1)
    candidates = [make_candidates(boxes, boxes, rng.normal(mean_margins)) for _ in range(60)]
    post_processor, _ = fit_on_objects([boxes[object_indices]] * 60, candidates, rescore=True)
    feature_index = post_processor.apply_nms(candidates[0]).feature_names.index(NEIGHBOUR_SUPPORT)
    weight = post_processor.calibration_weights[0, feature_index]
    assert weight > 1 if is_informative else weight == 0


def test_bootstrap_interval_covers_the_true_ap_and_narrows_with_more_images():
    def summarize_run(image_count, seed):
        return summarize_cross_validation(
            fit_on_synthetic_data(image_count, seed)[1], ["a"], np.arange(image_count), 0
        )

    reference_summary = summarize_run(400, 0)
    intervals = np.array([summarize_run(25, seed)["map_interval"] for seed in range(1, 11)])
    assert (
        (intervals[:, 0] < reference_summary["map"]) & (reference_summary["map"] < intervals[:, 1])
    ).sum() >= 8
    assert np.diff(intervals).mean() > 2 * np.diff(reference_summary["map_interval"])
