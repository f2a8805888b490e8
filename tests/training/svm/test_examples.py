from dataclasses import replace

import numpy as np
import pytest
from seldet.imaging.boxes import compute_iou_matrix
from seldet.training import PRESETS
from seldet.training.svm.examples import (
    ExampleRole,
    mine_hard_negatives,
    sample_initial_examples,
    select_rescoring_examples,
)


@pytest.mark.parametrize("image_index", [0, 1])
def test_initial_examples_satisfy_paper_iou_bounds(training_set, word_stage, image_index):
    boxes, labels, is_difficult = training_set.ground_truth[image_index]
    examples = sample_initial_examples(training_set, PRESETS["paper"], word_stage.extractor, 0, image_index)
    assert set(examples["class_index"]) == set(labels[~is_difficult])
    for box, class_index in zip(boxes[~is_difficult], labels[~is_difficult], strict=True):
        class_examples = examples[examples["class_index"] == class_index]
        positive_boxes = class_examples["box"][class_examples["role"] == ExampleRole.POSITIVE]
        negative_boxes = class_examples["box"][class_examples["role"] == ExampleRole.INITIAL_NEGATIVE]
        assert positive_boxes.tolist() == [box.tolist()]
        ious = compute_iou_matrix(negative_boxes, [box])
        assert 0.2 <= ious.min() <= ious.max() < 0.5
        assert np.triu(compute_iou_matrix(negative_boxes, negative_boxes), 1).max() <= 0.7


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_hard_negatives_have_low_iou_with_objects_including_difficult(training_set, word_stage, preset):
    biased_scorer = replace(word_stage.scorer, biases=word_stage.scorer.biases + 9)
    biased_stage = replace(word_stage, scorer=biased_scorer)
    negatives = mine_hard_negatives(training_set, PRESETS[preset], biased_stage, "biased", 0)
    boxes, labels, _ = training_set.ground_truth[0]
    assert len(set(negatives["class_index"])) == (1 if preset == "paper" else 3)
    is_same_class = negatives["class_index"][:, None] == labels
    assert (compute_iou_matrix(negatives["box"], boxes) * is_same_class).max() < 0.3


def test_rescoring_negatives_include_only_objects_of_other_classes(training_set, examples):
    selected_examples = select_rescoring_examples(training_set, examples, seed=0)
    expected_positive_count = (examples["role"] == ExampleRole.POSITIVE).sum()
    assert (selected_examples["role"] == ExampleRole.POSITIVE).sum() == expected_positive_count
    negatives = selected_examples[selected_examples["role"] == ExampleRole.HARD_NEGATIVE]
    assert set(negatives["class_index"]) == {0, 1, 2}
    assert not negatives["is_flipped"].any()
    for negative in negatives:
        boxes, labels, _ = training_set.ground_truth[negative["image_index"]]
        ious = compute_iou_matrix([negative["box"]], boxes)[0]
        assert ious.max() == 1
        assert (ious[labels == negative["class_index"]] < 0.3).all()
