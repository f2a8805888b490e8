"""Training of the HOG stage, by Nyström kernel ridge regression (Williams and Seeger, 2001).

With Z the kernel between examples and landmarks, and K the kernel among landmarks, the weights solve
`(ZᵀZ + λ K) W = Zᵀ Y`. Both products are sums over examples, so holding out a fold is a subtraction.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...datasets import Sample
from ...detector.stages.box_coder import concatenate_outputs, flip_deltas, split_outputs
from ...detector.stages.hog import HOGStage, KernelRidgeModel, NystromLandmarks
from ...features.hog import FEATURE_DIM, HOGExtractor
from ...imaging.boxes import as_boxes, compute_iou_matrix
from ...runtime.arrays import Array, BoolArray, Float32Array, Float64Array, IntArray
from ...runtime.cache.store import CacheEntry, compute_digest
from ...runtime.parallel.threads import map_threads
from ..config import Recipe
from ..context import FOLD_COUNT, FittedStage, ResourceEstimate, TrainingContext
from ..data.training_set import TrainingSet
from ..svm.examples import ExampleRole
from .targets import REGRESSION_IOU_THRESHOLD, assign_targets, jitter_boxes

_EXAMPLES_PER_OBJECT = 60
_MAX_EXAMPLES = 60_000
_EXAMPLES_PER_LANDMARK = 6
_MAX_LANDMARKS = 2000
_JITTER_STD_RANGE = 0.02, 0.2  # as fractions of an object's size
_RIDGE_PENALTY = 0.1
_DIAGONAL_LOADING = 0.01  # added to K, which duplicate landmarks make singular
_CHUNK_SIZE = 2048


class _RegressionData(NamedTuple):
    """Per example: its image, HOG features, target margins and deltas, and whether its deltas are fitted."""

    image_indices: IntArray
    features: Float32Array
    margin_targets: Float32Array
    delta_targets: Float32Array
    regression_mask: BoolArray


def fit_stage(context: TrainingContext, previous_stage: FittedStage | None) -> FittedStage:
    """Fit the class margins and box deltas on all images, and with each fold held out.

    Parameters
    ----------
    context : TrainingContext
    previous_stage : FittedStage
        Supplies the hard negatives and, by its flipped examples, the flip-invariant classes.

    Returns
    -------
    FittedStage
    """
    assert previous_stage is not None  # the recipe is validated
    extractor, examples = HOGExtractor(), previous_stage.examples
    cache_key = compute_digest((extractor.digest, examples, context.folds, context.seed))
    arrays = context.training_set.get_or_compute("hog", cache_key, partial(_fit_models, context, examples))
    landmarks = NystromLandmarks.from_features(arrays["landmarks"], arrays["gamma"].item())
    stage, *fold_stages = (
        HOGStage(extractor, KernelRidgeModel(landmarks, weights, biases))
        for weights, biases in zip(arrays["weights"], arrays["biases"], strict=True)
    )
    return FittedStage(stage, fold_stages, cache_key, examples)


def estimate_resources(recipe: Recipe, samples: Sequence[Sample], pixel_count: float) -> ResourceEstimate:
    """Estimate the memory of the features and of each fold's normal equations."""
    return ResourceEstimate(0, 8 * _MAX_EXAMPLES * FEATURE_DIM + 32 * FOLD_COUNT * _MAX_LANDMARKS**2)


def _fit_models(context: TrainingContext, examples: Array) -> CacheEntry:
    """Return the landmarks, and the stacked parameters of the full model and of each fold's model."""
    rng, job_count = np.random.default_rng(context.seed), context.workers.jobs
    image_indices, features, margin_targets, delta_targets, regression_mask = _sample_dataset(
        context, examples, rng
    )
    targets = concatenate_outputs(margin_targets, delta_targets)
    landmarks = _sample_landmarks(features, regression_mask, rng)
    landmark_kernel = landmarks.compute_kernel(landmarks.features)
    kernel_means = landmark_kernel.mean(axis=0)
    identity = np.eye(len(landmark_kernel) + 1)
    regularizer = _RIDGE_PENALTY * (np.pad(landmark_kernel, (0, 1)) + _DIAGONAL_LOADING * identity)

    def compute_fold_equations(mask: BoolArray) -> Float64Array:
        fold_indices = [np.flatnonzero(np.isin(image_indices, fold) & mask) for fold in context.folds]
        compute_equations = partial(_compute_normal_equations, landmarks, kernel_means, features, targets)
        return np.array(map_threads(compute_equations, fold_indices, job_count))

    def solve_folds(fold_equations: Float64Array) -> Float64Array:
        total_equations = fold_equations.sum(axis=0)
        held_out_equations = [np.zeros(1), *fold_equations]
        return np.array(
            map_threads(
                lambda excluded_equations: _solve_ridge(total_equations - excluded_equations, regularizer),
                held_out_equations,
                job_count,
            )
        )

    # Margins are fitted on all examples, and deltas only on those in `regression_mask`.
    foreground_equations = compute_fold_equations(regression_mask)
    margin_weights, _ = split_outputs(
        solve_folds(foreground_equations + compute_fold_equations(~regression_mask))
    )
    _, delta_weights = split_outputs(solve_folds(foreground_equations))
    solutions = concatenate_outputs(margin_weights, delta_weights)
    weights, intercepts = solutions[:, :-1], solutions[:, -1]
    return {
        "landmarks": landmarks.features,
        "gamma": np.array(landmarks.gamma),
        "weights": weights.astype(np.float32),
        "biases": (intercepts - kernel_means @ weights).astype(np.float32),
    }


def _sample_landmarks(
    features: Float32Array, regression_mask: BoolArray, rng: np.random.Generator
) -> NystromLandmarks:
    """Sample landmarks, with double weight on boxes near an object, and set gamma from their variance."""
    probabilities = (1 + regression_mask) / (1 + regression_mask).sum()
    landmark_count = min(_MAX_LANDMARKS, len(features) // _EXAMPLES_PER_LANDMARK)
    landmark_features = features[rng.choice(len(features), landmark_count, replace=False, p=probabilities)]
    gamma = 0.5 / np.maximum(landmark_features.var(axis=0).sum(), 1)
    return NystromLandmarks.from_features(landmark_features, gamma)


def _sample_dataset(context: TrainingContext, examples: Array, rng: np.random.Generator) -> _RegressionData:
    """Sample boxes from all images, in proportion to each image's object count plus one."""
    training_set = context.training_set
    object_counts = np.array([ground_truth.is_positive.sum() for ground_truth in training_set.ground_truth])
    total_count = min(_MAX_EXAMPLES, _EXAMPLES_PER_OBJECT * object_counts.sum())
    example_counts = rng.multinomial(total_count, (object_counts + 1) / (object_counts + 1).sum())
    negatives = examples[examples["role"] != ExampleRole.POSITIVE]
    negatives = negatives[np.argsort(negatives["image_index"], kind="stable")]
    image_starts = negatives["image_index"].searchsorted(np.arange(1, len(training_set)))
    negative_boxes = np.split(negatives["box"], image_starts)
    tasks = [
        (image_index, example_count, negative_boxes[image_index])
        for image_index, example_count in enumerate(example_counts.tolist())
        if example_count
    ]
    flip_invariant_classes = np.unique(examples["class_index"][examples["is_flipped"]])
    sample_image = partial(_sample_image, training_set, flip_invariant_classes, context.seed)
    image_batches = context.workers.map(sample_image, tasks, "extracting HOG features")
    return _RegressionData(*map(np.concatenate, zip(*image_batches, strict=True)))


def _sample_image(
    training_set: TrainingSet,
    flip_invariant_classes: IntArray,
    seed: int,
    task: tuple[int, int, Float32Array],
) -> _RegressionData:
    """Sample one image's jittered objects, proposals near an object, and earlier stages' negatives."""
    image_index, example_count, negative_boxes = task
    ground_truth, class_count = training_set.ground_truth[image_index], len(training_set.classes)
    image_context = training_set.get_image_context(image_index)
    rng = np.random.default_rng([seed, image_index])
    object_boxes = ground_truth.boxes[ground_truth.is_positive]
    proposals = training_set.get_proposals(image_index, image_context)
    max_ious = compute_iou_matrix(proposals, object_boxes).max(axis=1, initial=0)

    hard_negatives = rng.permutation(np.unique(as_boxes(negative_boxes), axis=0))
    if len(object_boxes):
        object_boxes = object_boxes[rng.integers(len(object_boxes), size=example_count // 2)]
    stds = rng.uniform(*_JITTER_STD_RANGE, len(object_boxes))
    jittered_boxes = jitter_boxes(object_boxes, stds, image_context.shape, rng)
    foreground_proposals = rng.permutation(proposals[max_ious > REGRESSION_IOU_THRESHOLD])[
        : example_count // 6
    ]
    boxes = np.vstack([jittered_boxes, foreground_proposals, hard_negatives, proposals])
    # All classes share one system of equations, so a box that is ignored for one class is dropped.
    boxes = boxes[assign_targets(ground_truth, boxes, class_count).class_mask.all(axis=1)]
    boxes = rng.permutation(np.resize(boxes, (example_count, 4)))

    targets = assign_targets(ground_truth, boxes, class_count)
    flip_start = (
        example_count // 2 if ground_truth.has_only_classes(flip_invariant_classes) else example_count
    )
    flip_deltas(targets.delta_targets[flip_start:])
    extractor = HOGExtractor()
    feature_maps = extractor.compute_feature_maps(image_context)
    features = np.vstack(
        [
            extractor.extract_features(feature_maps, boxes[:flip_start]),
            extractor.extract_features(feature_maps, boxes[flip_start:], flip=True),
        ]
    )
    image_indices, margin_targets = np.full(example_count, image_index), 2 * targets.class_targets - 1
    return _RegressionData(
        image_indices, features, margin_targets, targets.delta_targets, targets.regression_mask
    )


def _compute_normal_equations(
    landmarks: NystromLandmarks,
    kernel_means: Float32Array,
    features: Float32Array,
    targets: Float32Array,
    indices: IntArray,
) -> Float64Array:
    """Return `[ZᵀZ | ZᵀY]` over `indices`. Z is centred for float32 precision, and ends in a bias column."""
    parameter_count = len(kernel_means) + 1
    equations = np.zeros((parameter_count, parameter_count + targets.shape[1]))
    for start in range(0, len(indices), _CHUNK_SIZE):
        chunk_indices = indices[start : start + _CHUNK_SIZE]
        centred_kernel = landmarks.compute_kernel(features[chunk_indices]) - kernel_means
        design_matrix = np.pad(centred_kernel, [(0, 0), (0, 1)], constant_values=1)
        equations += np.hstack([design_matrix.T @ design_matrix, design_matrix.T @ targets[chunk_indices]])
    return equations


def _solve_ridge(equations: Float64Array, regularizer: Float64Array) -> Float64Array:
    gram_matrix, right_hand_side = np.hsplit(equations, [len(equations)])
    return np.asarray(np.linalg.solve(gram_matrix + regularizer, right_hand_side), np.float64)
