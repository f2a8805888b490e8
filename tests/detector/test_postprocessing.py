import numpy as np
import pytest
from seldet.detector.candidates import Candidates
from seldet.detector.postprocessing import CONTAINMENT, LOG_VOTE_TOTAL, NEIGHBOUR_SUPPORT, PostProcessor


def run_nms(boxes, probabilities, class_indices=None, *, votes_once=True, nms_iou=0.3, vote_iou=0.3):
    boxes, probabilities = np.array(boxes, float).reshape(-1, 4), np.array(probabilities, float)[:, None]
    class_indices = np.zeros(len(boxes), int) if class_indices is None else np.array(class_indices)
    candidates = Candidates(
        boxes, boxes, class_indices, np.log(probabilities / (1 - probabilities)), ("logit",)
    )
    weights = np.tile([1.0, 0], (3, 1))
    return PostProcessor(nms_iou, vote_iou, True, votes_once, False, weights, weights).apply_nms(candidates)


def make_boxes(*x0_values, width=20):
    return [[x0, 0, x0 + width, 20] for x0 in x0_values]


@pytest.mark.parametrize(
    ("votes_once", "probabilities"), [(True, [0.8, 1 / 3, 0.5]), (False, [0.64, 0.16, 0.5])]
)
def test_votes_are_weighted_by_score(votes_once, probabilities):
    """The first two weights are 8 to 1: by their odds, or by their probabilities to the power 1.5."""
    candidates = run_nms(make_boxes(0, 9, 50), probabilities, votes_once=votes_once)
    np.testing.assert_allclose(candidates.boxes, make_boxes(1, 50))
    np.testing.assert_allclose(np.exp(candidates.get_feature(LOG_VOTE_TOTAL)), [9 / 8, 1])


def test_suppressed_box_does_not_vote_for_the_next_detection():
    boxes, probabilities = make_boxes(0, 9, 18), [0.8, 1 / 3, 0.2]
    np.testing.assert_allclose(run_nms(boxes, probabilities).boxes, make_boxes(1, 18))
    assert run_nms(boxes, probabilities, votes_once=False).boxes[1, 0] < 13


def test_suppression_is_measured_from_the_voted_box():
    boxes, probabilities = make_boxes(0, 10, 14), [0.5, 0.5, 0.1]
    np.testing.assert_allclose(run_nms(boxes, probabilities).boxes, make_boxes(5))
    assert len(run_nms(boxes, probabilities, votes_once=False).boxes) == 2


def test_containment_applies_only_to_the_lower_ranked_box():
    candidates = run_nms([[0, 0, 100, 100], [10, 10, 30, 30]], [0.75, 0.5])
    np.testing.assert_allclose(candidates.get_feature(CONTAINMENT), [0, 4 * 0.75])


def test_neighbour_support_needs_high_score_proximity_similar_size_and_same_class():
    def compute_support(box, probability=0.9, class_index=0):
        return run_nms([*make_boxes(0), box], [0.95, probability], [0, class_index]).get_feature(
            NEIGHBOUR_SUPPORT
        )[0]

    (adjacent_box,), (distant_box,), (wide_box,) = make_boxes(25), make_boxes(400), make_boxes(25, width=80)
    assert compute_support(adjacent_box) == pytest.approx(1.75, abs=0.01)
    assert max(compute_support(distant_box), compute_support(wide_box)) < 0.02
    assert (
        max(compute_support(adjacent_box, probability=0.05), compute_support(adjacent_box, class_index=1))
        < 0.02
    )


@pytest.mark.parametrize("votes_once", [True, False])
def test_multiclass_nms_equals_per_class_nms(votes_once):
    rng = np.random.default_rng(0)
    corners, probabilities, class_indices = (
        rng.uniform(0, 60, (90, 2)),
        rng.random(90),
        rng.integers(3, size=90),
    )
    boxes = np.hstack([corners, corners + rng.uniform(10, 40, (90, 2))])
    expected_candidates = Candidates.concatenate(
        run_nms(boxes[mask], probabilities[mask], class_indices[mask], votes_once=votes_once)
        for mask in class_indices == np.c_[:3]
    )
    np.testing.assert_equal(
        vars(run_nms(boxes, probabilities, class_indices, votes_once=votes_once)), vars(expected_candidates)
    )


def test_empty_input_has_every_feature_column():
    assert run_nms([], []).features.shape == (0, 4)


def test_box_between_the_vote_and_nms_thresholds_is_a_separate_detection():
    boxes = make_boxes(0, 7)  # IoU 0.48
    candidates = run_nms(boxes, [0.8, 0.7], nms_iou=0.5, vote_iou=0.45)
    assert candidates.boxes.tolist() == boxes and candidates.get_feature(LOG_VOTE_TOTAL).tolist() == [0, 0]


@pytest.mark.parametrize("nms_iou", [0.3, 0.45, 0.5, 0.7])
def test_no_box_votes_twice(nms_iou):
    """All weights are equal, so the vote totals count the votes."""
    rng = np.random.default_rng(0)
    for _ in range(200):
        corners = rng.uniform(0, 8, (6, 2))
        candidates = run_nms(
            np.hstack([corners, corners + rng.uniform(15, 25, (6, 2))]),
            [0.5] * 6,
            nms_iou=nms_iou,
            vote_iou=0.45,
        )
        assert np.exp(candidates.get_feature(LOG_VOTE_TOTAL)).sum().round() <= 6
