"""Training of the out-of-distribution stages, from the mean features of each class and of generic images."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...datasets import Sample
from ...detector.stages.out_of_distribution import (
    OutOfDistributionScorer,
    OutOfDistributionStage,
    PatchOutOfDistributionStage,
    WordOutOfDistributionStage,
)
from ...features.extractors import WordFrequencyExtractor
from ...features.image_context import Extractor, ImageContext
from ...features.network.backbone import EMBEDDING_DIM
from ...features.network.pooling import CENTRE_OFFSET
from ...imaging.io.images import as_image
from ...runtime.arrays import Float32Array, FloatArray, IntArray
from ...runtime.cache.store import compute_digest
from ..config import Recipe
from ..context import FittedStage, ResourceEstimate, TrainingContext
from ..data.training_set import TrainingSet

# These are bundled with scikit-image, so nothing is downloaded.
_REFERENCE_IMAGES = ("astronaut", "brick", "camera", "coffee", "coins", "grass", "gravel", "page", "rocket")
_PREVALENCE_THRESHOLD = 0.8  # a class in a larger fraction of the images has too few negative images
_MAX_IMAGES = 200
_MAX_OBJECTS_PER_IMAGE = 20
_SMOOTHING_WEIGHT = 0.3  # of a uniform distribution over the words, added to both distributions
_THRESHOLD_QUANTILE = 0.25  # of the objects' out-of-fold scores: higher scores are in-distribution
_MIN_THRESHOLD = 0.05  # below this, the score does not separate the class from the reference images

# Takes the class means `(D, C)` and the reference mean `(D,)`.
type ScorerFactory = Callable[[FloatArray, FloatArray], OutOfDistributionScorer]


def fit_word_stage(context: TrainingContext, previous_stage: FittedStage | None) -> FittedStage | None:
    """Fit a log-likelihood ratio of visual word frequencies.

    Parameters
    ----------
    context : TrainingContext
    previous_stage : FittedStage
        Supplies the vocabulary.

    Returns
    -------
    FittedStage or None
        None if no class is in more than 80% of the images.
    """
    assert previous_stage is not None  # the recipe is validated
    extractor = WordFrequencyExtractor(previous_stage.stage.extractor.vocabulary)
    return _fit_stage(context, previous_stage, WordOutOfDistributionStage, extractor, _build_log_ratio_scorer)


def fit_patch_stage(context: TrainingContext, previous_stage: FittedStage | None) -> FittedStage | None:
    """Fit a mean-difference score of the backbone features at a box's centre.

    Parameters
    ----------
    context : TrainingContext
    previous_stage : FittedStage
        The network stage, whose extractor is shared.

    Returns
    -------
    FittedStage or None
        None if no class is in more than 80% of the images.
    """
    assert previous_stage is not None  # the recipe is validated
    extractor = previous_stage.stage.extractor
    return _fit_stage(
        context, previous_stage, PatchOutOfDistributionStage, extractor, _build_mean_difference_scorer
    )


def estimate_resources(recipe: Recipe, samples: Sequence[Sample], pixel_count: float) -> ResourceEstimate:
    """Estimate the memory of the objects' features."""
    return ResourceEstimate(0, 4 * recipe.words * _MAX_IMAGES * _MAX_OBJECTS_PER_IMAGE)


def _build_log_ratio_scorer(class_means: FloatArray, reference_mean: FloatArray) -> OutOfDistributionScorer:
    smoothing = _SMOOTHING_WEIGHT / len(reference_mean)
    log_ratios = np.log((class_means + smoothing) / (reference_mean[:, None] + smoothing))
    return OutOfDistributionScorer(log_ratios, np.zeros(class_means.shape[1], np.float32))


def _build_mean_difference_scorer(
    class_means: FloatArray, reference_mean: FloatArray
) -> OutOfDistributionScorer:
    centre_slice = slice(CENTRE_OFFSET, CENTRE_OFFSET + EMBEDDING_DIM)
    weights = np.zeros(class_means.shape, np.float32)
    weights[centre_slice] = class_means[centre_slice] - reference_mean[centre_slice, None]
    return OutOfDistributionScorer(weights, (-reference_mean @ weights).astype(np.float32))


def _fit_stage(
    context: TrainingContext,
    previous_stage: FittedStage,
    stage_type: type[OutOfDistributionStage[Any]],
    extractor: Extractor[Any, Any],
    build_scorer: ScorerFactory,
) -> FittedStage | None:
    training_set, workers = context.training_set, context.workers
    class_indices = np.arange(len(training_set.classes))
    image_has_class = [
        np.isin(class_indices, ground_truth.class_indices) for ground_truth in training_set.ground_truth
    ]
    is_prevalent = np.mean(image_has_class, axis=0) > _PREVALENCE_THRESHOLD
    if not is_prevalent.any():
        return None

    extract_reference = partial(_extract_reference_features, training_set, extractor)
    reference_features = list(
        workers.map(extract_reference, _REFERENCE_IMAGES, "extracting reference features")
    )
    reference_mean = np.mean(reference_features, axis=0)
    image_indices = range(0, len(training_set), -(-len(training_set) // _MAX_IMAGES))
    extract_objects = partial(_extract_object_features, training_set, extractor)
    image_batches = list(workers.map(extract_objects, image_indices, "extracting object features"))
    features, labels = map(np.concatenate, zip(*image_batches, strict=True))
    object_image_indices = np.repeat(image_indices, [len(image_labels) for _, image_labels in image_batches])
    one_hot_labels = labels[:, None] == class_indices

    def fit_scorer(held_out_indices: IntArray) -> OutOfDistributionScorer:
        training_mask = one_hot_labels & ~np.isin(object_image_indices, held_out_indices)[:, None]
        class_means = features.T @ (training_mask / np.maximum(training_mask.sum(axis=0), 1))
        return build_scorer(class_means, reference_mean)

    full_scorer, *fold_scorers = (fit_scorer(fold) for fold in [np.empty(0, int), *context.folds])
    out_of_fold_scores = np.zeros(one_hot_labels.shape)
    for fold, scorer in zip(context.folds, fold_scorers, strict=True):
        fold_mask = np.isin(object_image_indices, fold)
        out_of_fold_scores[fold_mask] = features[fold_mask] @ scorer.weights + scorer.biases
    thresholds = np.array(
        [
            np.quantile(class_scores[class_mask], _THRESHOLD_QUANTILE) if class_mask.any() else 0
            for class_scores, class_mask in zip(out_of_fold_scores.T, one_hot_labels.T, strict=True)
        ]
    )
    scales = (is_prevalent & (thresholds > _MIN_THRESHOLD)) / np.maximum(thresholds, _MIN_THRESHOLD)
    stage, *fold_stages = (
        stage_type(extractor, _scale_scorer(scorer, scales)) for scorer in (full_scorer, *fold_scorers)
    )
    stage_key = compute_digest([extractor.digest, stage.scorer, context.folds])
    return FittedStage(stage, fold_stages, stage_key, previous_stage.examples)


def _scale_scorer(scorer: OutOfDistributionScorer, scales: FloatArray) -> OutOfDistributionScorer:
    """Multiply each class's score by its scale. A scale of 0 disables the class's penalty."""
    biases = np.where(scales, scorer.biases * scales, 1)
    return OutOfDistributionScorer((scorer.weights * scales).astype(np.float32), biases.astype(np.float32))


def _extract_reference_features(
    training_set: TrainingSet, extractor: Extractor[Any, Any], image_name: str
) -> Float32Array:
    """Return the feature vector of one entire reference image."""
    from skimage import data  # slow to import

    pixels = as_image(getattr(data, image_name)())
    height, width = pixels.shape[:2]
    image_context = ImageContext(
        lambda: pixels, (height, width), 1, training_set.cache, compute_digest(pixels)
    )
    feature_maps = extractor.compute_feature_maps(image_context)
    return np.asarray(extractor.extract_features(feature_maps, np.array([[0.0, 0, width, height]]))[0])


def _extract_object_features(
    training_set: TrainingSet, extractor: Extractor[Any, Any], image_index: int
) -> tuple[Float32Array, IntArray]:
    """Return the features and class indices of a random sample of one image's objects."""
    ground_truth, rng = training_set.ground_truth[image_index], np.random.default_rng(image_index)
    object_indices = rng.permutation(np.flatnonzero(ground_truth.is_positive))[:_MAX_OBJECTS_PER_IMAGE]
    feature_maps = extractor.compute_feature_maps(training_set.get_image_context(image_index))
    features = extractor.extract_features(feature_maps, ground_truth.boxes[object_indices])
    return features, ground_truth.class_indices[object_indices]
