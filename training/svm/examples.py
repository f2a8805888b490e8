"""Selection of SVM training examples. An example is a box; its features are extracted on demand."""

from enum import IntEnum
from functools import cache, partial
from typing import Any

import numpy as np

from ...detector.stages import AnyStage
from ...evaluation import MATCH_IOU
from ...features.image_context import Extractor
from ...imaging.boxes import apply_nms, compute_iou_matrix
from ...runtime.arrays import Array, Float64Array, IntArray
from ..config import Recipe
from ..data.training_set import TrainingSet, flip_image_context

_MIN_INITIAL_NEGATIVE_IOU = 0.2  # with an object of the class; the maximum is `MATCH_IOU`
_INITIAL_NEGATIVE_NMS_IOU = 0.7
_HARD_NEGATIVE_NMS_IOU = 0.3
_MAX_OTHER_CLASS_IOU = 0.3  # between a class's objects and another class's object used as its negative
_MIN_HARD_NEGATIVES = 4000
_NEGATIVES_PER_POSITIVE = 1.5
_MAX_OTHER_CLASS_NEGATIVES = 1500


class ExampleRole(IntEnum):
    POSITIVE = 0
    INITIAL_NEGATIVE = 1
    HARD_NEGATIVE = 2


EXAMPLE_DTYPE = np.dtype(
    [
        ("image_index", np.int32),
        ("is_flipped", np.bool_),
        ("class_index", np.int32),  # of the SVM that is trained on the example
        ("role", np.int8),
        ("box", np.float32, 4),  # in the unflipped image
        ("alpha", np.float64),  # the dual coefficient in the previous SVM, for a warm start
    ]
)


def sample_initial_examples(
    training_set: TrainingSet, recipe: Recipe, extractor: Extractor[Any, Any], seed: int, image_index: int
) -> Array:
    """Select one image's objects as positives, and proposals with an IoU of 0.2 to 0.5 as negatives.

    The image's feature maps are cached in the same call, so that it is decoded only once.

    Parameters
    ----------
    training_set : TrainingSet
    recipe : Recipe
    extractor : Extractor
    seed : int
    image_index : int

    Returns
    -------
    examples : array of `EXAMPLE_DTYPE`
    """

    def select_examples() -> dict[str, Array]:
        ground_truth = training_set.ground_truth[image_index]
        image_context = training_set.get_image_context(image_index)
        proposals = training_set.get_proposals(image_index, image_context)
        extractor.compute_feature_maps(image_context)
        if recipe.mirror and ground_truth.is_positive.any():
            extractor.compute_feature_maps(flip_image_context(image_context))
        ious = compute_iou_matrix(proposals, ground_truth.boxes)
        rng = np.random.default_rng([seed, image_index])
        example_chunks = [np.empty(0, EXAMPLE_DTYPE)]
        for class_index in np.unique(ground_truth.class_indices[ground_truth.is_positive]):
            class_mask = ground_truth.class_indices == class_index
            positive_mask = class_mask & ground_truth.is_positive
            is_unmatched = ious[:, class_mask].max(axis=1) < MATCH_IOU
            is_overlapping = ious[:, positive_mask].max(axis=1) >= _MIN_INITIAL_NEGATIVE_IOU
            candidates = proposals[is_unmatched & is_overlapping]
            max_count = int(recipe.near_misses * positive_mask.sum()) or None
            kept_indices = apply_nms(
                candidates, rng.random(len(candidates)), _INITIAL_NEGATIVE_NMS_IOU, max_count
            )
            example_chunks += [
                _create_examples(
                    image_index, class_index, ExampleRole.POSITIVE, ground_truth.boxes[positive_mask]
                ),
                _create_examples(
                    image_index, class_index, ExampleRole.INITIAL_NEGATIVE, candidates[kept_indices]
                ),
            ]
        return {"examples": np.concatenate(example_chunks)}

    cache_key = (image_index, extractor.digest, recipe.near_misses, seed)
    return training_set.get_or_compute("initial_examples", cache_key, select_examples)["examples"]


def mine_hard_negatives(
    training_set: TrainingSet, recipe: Recipe, stage: AnyStage, stage_key: str, image_index: int
) -> Array:
    """Select each class's highest-scoring false positives among one image's proposals.

    Parameters
    ----------
    training_set : TrainingSet
    recipe : Recipe
    stage : Stage
    stage_key : str
        Identifies `stage` in the cache.
    image_index : int

    Returns
    -------
    examples : array of `EXAMPLE_DTYPE`
    """

    def select_examples() -> dict[str, Array]:
        ground_truth = training_set.ground_truth[image_index]
        image_context = training_set.get_image_context(image_index)
        boxes, margins = stage.score(image_context, training_set.get_proposals(image_index, image_context))
        ious, example_chunks = compute_iou_matrix(boxes, ground_truth.boxes), []
        for class_index, class_margins in enumerate(margins.T):
            class_mask = ground_truth.class_indices == class_index
            # A negative with a margin below −1 would not change the SVM.
            is_hard = (class_margins > -1) & (ious[:, class_mask] < recipe.mining_overlap).all(axis=1)
            max_count = recipe.mined + int(class_mask.sum())  # crowded images have more distinct errors
            kept_indices = apply_nms(
                boxes[is_hard], class_margins[is_hard], _HARD_NEGATIVE_NMS_IOU, max_count
            )
            example_chunks.append(
                _create_examples(
                    image_index, class_index, ExampleRole.HARD_NEGATIVE, boxes[is_hard][kept_indices]
                )
            )
        return {"examples": np.concatenate(example_chunks)}

    cache_key = (image_index, stage_key, recipe.mined, recipe.mining_overlap)
    return training_set.get_or_compute("mined", cache_key, select_examples)["examples"]


def add_flipped_positives(examples: Array, class_indices: IntArray) -> Array:
    """Return `examples` followed by a horizontally flipped copy of each positive of `class_indices`."""
    is_positive = examples["role"] == ExampleRole.POSITIVE
    flipped_examples = examples[np.isin(examples["class_index"], class_indices) & is_positive]
    flipped_examples["is_flipped"] = True
    return np.concatenate([examples, flipped_examples])


def select_rescoring_examples(training_set: TrainingSet, examples: Array, seed: int) -> Array:
    """Select the examples of a later stage from those of the previous stage.

    Parameters
    ----------
    training_set : TrainingSet
    examples : array of `EXAMPLE_DTYPE`
        The previous stage's examples, with their αs.
    seed : int

    Returns
    -------
    array of `EXAMPLE_DTYPE`
        All positives and, per class, the negatives with the largest αs and objects of the other classes.
    """
    is_positive = examples["role"] == ExampleRole.POSITIVE
    positives = examples[is_positive]
    object_examples = np.random.default_rng(seed).permutation(positives[~positives["is_flipped"]])
    find_overlapping_classes = cache(partial(_find_overlapping_classes, training_set, object_examples))
    example_chunks = [positives]
    for class_index in range(len(training_set.classes)):
        positive_count = (positives["class_index"] == class_index).sum()
        negative_count = max(_MIN_HARD_NEGATIVES, int(_NEGATIVES_PER_POSITIVE * positive_count))
        negatives = examples[(examples["class_index"] == class_index) & ~is_positive]
        example_chunks.append(negatives[np.argsort(-negatives["alpha"], kind="stable")[:negative_count]])
        candidate_indices = np.flatnonzero(object_examples["class_index"] != class_index)[
            :_MAX_OTHER_CLASS_NEGATIVES
        ]
        other_class_negatives = object_examples[
            [
                index
                for index in candidate_indices.tolist()
                if class_index not in find_overlapping_classes(index)
            ]
        ]
        other_class_negatives["class_index"] = class_index
        other_class_negatives["role"] = ExampleRole.HARD_NEGATIVE
        example_chunks.append(other_class_negatives)
    selected_examples = np.concatenate(example_chunks)
    selected_examples["alpha"] = 0
    return selected_examples


def _find_overlapping_classes(training_set: TrainingSet, examples: Array, example_index: int) -> set[int]:
    """Return the classes for which an example's IoU with an object is too high for a negative."""
    ground_truth = training_set.ground_truth[examples["image_index"][example_index]]
    ious = compute_iou_matrix(examples["box"][example_index, None], ground_truth.boxes)[0]
    return set(ground_truth.class_indices[ious >= _MAX_OTHER_CLASS_IOU].tolist())


def _create_examples(image_index: int, class_index: int, role: ExampleRole, boxes: Float64Array) -> Array:
    examples = np.zeros(len(boxes), EXAMPLE_DTYPE)
    examples["image_index"] = image_index
    examples["class_index"] = class_index
    examples["role"] = role
    examples["box"] = boxes
    return examples
