import csv

import numpy as np
import pytest
from seldet import SeldetError
from seldet.datasets import Sample, load_dataset
from seldet.datasets.results.readers import read_results
from seldet.evaluation import Outcome, evaluate_detections, evaluate_rows
from seldet.evaluation.report.confusion import compute_confusion_matrix
from seldet.imaging import Detections


def make_boxes(x_ranges):
    """Make boxes of equal height, so that their IoU is that of their x ranges."""
    return np.array([[x0, 0, x1, 10] for x0, x1 in x_ranges], float).reshape(-1, 4)


def evaluate_cat_detections(objects, x_ranges, is_crowd=None, **options):
    """Evaluate equal-score "cat" detections against `objects`, each (label, x0, x1, is_difficult)."""
    labels, x0, x1, is_difficult = map(np.array, zip(*objects, strict=True))
    object_boxes = make_boxes(zip(x0, x1, strict=True))
    sample = Sample("a", None, object_boxes, labels, is_difficult, (10, 999), crowd=is_crowd)
    detections = Detections(make_boxes(x_ranges), np.ones(len(x_ranges)), np.array(["cat"] * len(x_ranges)))
    return evaluate_detections([sample], [detections], **options)


def test_matching_assigns_every_outcome():
    objects = [
        ("cat", 0, 100, False),
        ("cat", 200, 300, True),
        ("dog", 400, 500, False),
        ("cat", 800, 900, False),
    ]
    x_ranges = [(0, 50), (200, 300), (0, 100), (0, 49), (400, 500), (600, 700)]
    evaluation = evaluate_cat_detections(objects, x_ranges)
    assert evaluation.classes["cat"].outcomes.tolist() == list(Outcome)
    assert evaluation.classes["cat"].false_negatives.tolist() == [[0, 3]]
    assert evaluation.ap == {"cat": 6 / 11, "dog": 0} and evaluation.map == 3 / 11


def test_voc_matching_considers_only_highest_iou_object():
    objects = [("cat", 0, 100, False), ("cat", 10, 110, False), ("cat", 20, 120, True)]
    evaluation = evaluate_cat_detections(objects, [(0, 100), (1, 101), (19, 119), (19, 119)])
    expected = [Outcome.TRUE_POSITIVE, Outcome.DUPLICATE, Outcome.IGNORED, Outcome.IGNORED]
    assert evaluation.classes["cat"].outcomes.tolist() == expected


@pytest.mark.parametrize(("iou_threshold", "expected_map"), [(0.7, 1), (0.71, 0)])
def test_iou_threshold_is_inclusive(iou_threshold, expected_map):
    assert (
        evaluate_cat_detections([("cat", 0, 100, False)], [(0, 70)], overlap=iou_threshold).map
        == expected_map
    )


@pytest.mark.parametrize("options", [{"overlap": 0}, {"overlap": 50}, {"overlap": 0.5, "metric": "coco"}])
def test_invalid_iou_threshold_raises(options):
    with pytest.raises(SeldetError, match="overlap"):
        evaluate_cat_detections([("cat", 0, 100, False)], [], **options)


def test_unmatched_detection_in_same_class_crowd_is_ignored():
    objects = [("cat", 0, 60, False), ("cat", 0, 100, True), ("dog", 200, 300, True)]
    is_crowd = np.array([False, True, True])
    evaluation = evaluate_cat_detections(objects, [(0, 100), (70, 80), (210, 220)], is_crowd)
    expected = [Outcome.TRUE_POSITIVE, Outcome.IGNORED, Outcome.CLASSIFICATION_ERROR]
    assert evaluation.classes["cat"].outcomes.tolist() == expected


def test_score_threshold_applies_to_all_metrics_except_ap():
    labels = np.array(["cat", "cat", "cat", "dog", "dog"])
    object_boxes = make_boxes((x0, x0 + 50) for x0 in range(0, 500, 100))
    sample = Sample("a", None, object_boxes, labels, np.array([False, False, False, False, True]), (10, 999))
    boxes = np.vstack([object_boxes[[0, 3, 3, 1, 4, 2]], make_boxes([(800, 900)])])
    scores = np.array([0.9, 0.8, 0.7, 0.69, 0.9, 0.9, 0.9])
    detections = Detections(boxes, scores, np.array(["cat"] * 4 + ["dog", "emu", "emu"]))
    evaluation = evaluate_detections([sample], [detections], thresholds={"cat": 0.7})
    assert (evaluation.precision, evaluation.recall, evaluation.f1) == ({"cat": 1 / 3, "dog": 0},) * 3
    assert evaluation.classes["cat"].false_negatives.tolist() == [[0, 1], [0, 2]]
    assert evaluation.ap == evaluate_detections([sample], [detections]).ap
    assert compute_confusion_matrix(evaluation) == {
        ("cat", "cat"): 1,
        ("cat", "emu"): 1,
        ("cat", None): 1,
        ("dog", "cat"): 1,
        (None, "cat"): 1,
        (None, "emu"): 1,
    }


def test_only_difficult_objects_raises():
    with pytest.raises(SeldetError, match="no non-difficult ground-truth objects"):
        evaluate_cat_detections([("cat", 0, 100, True)], [])


def test_voc2007_ap_matches_reference_evaluator(real_data):
    root = real_data / "voc07-test-scoring"
    dataset = load_dataset(root, "test")
    detections = read_results(root / "results", dataset)
    ap_by_class = evaluate_rows(
        dataset.samples, detections.image_indices, detections.boxes, detections.scores, detections.labels
    ).ap
    with (root / "expected_ap.csv").open() as file:
        expected_ap = {row["class"]: float(row["ap_voc07_11point"]) for row in csv.DictReader(file)}
    # The reference's recall threshold 0.7 is rounded up slightly, and this class reaches exactly 0.7.
    assert ap_by_class.pop("pottedplant") == pytest.approx(expected_ap["pottedplant"], abs=3e-4)
    assert len(ap_by_class) == 19 and ap_by_class == pytest.approx(
        {class_name: expected_ap[class_name] for class_name in ap_by_class}, abs=1e-9
    )
