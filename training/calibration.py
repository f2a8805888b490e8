"""Fitting the post-processor to out-of-fold candidates.

A stage's margins on its own training images are far too high. So each fold's candidates come from stages
that were fitted without that fold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..detector.candidates import Candidates
from ..detector.cascade import Cascade
from ..detector.logistic import compute_log_odds
from ..detector.postprocessing import NEIGHBOUR_SUPPORT, PostProcessor, compute_score_multipliers
from ..detector.stages import AnyStage
from ..evaluation import Matches, Outcome, match_detections
from ..runtime.arrays import BoolArray, Float64Array, FloatArray, IntArray
from ..runtime.cache.store import CacheEntry
from .config import Recipe
from .context import FittedStage, TrainingContext
from .cross_validation import CrossValidationResult
from .data.training_set import TrainingSet
from .logistic import fit_class_models, fit_platt_scaling

type CandidatesByImage = Mapping[int, Candidates]

# The ranking target rises from 0 to 1 over this IoU range, so that the better of two correct boxes wins.
_MIN_TARGET_IOU, _TARGET_IOU_RANGE = 0.3, 0.5


def build_cascade(recipe: Recipe, stages: Sequence[AnyStage]) -> Cascade:
    return Cascade.from_stages(stages, recipe.nms, recipe.rescore, recipe.refine)


def predict_out_of_fold(context: TrainingContext, fitted_stages: Sequence[FittedStage]) -> CandidatesByImage:
    """Return the candidates of the calibration images, each from the stages fitted without its fold."""
    recipe, stages_by_fold = (
        context.recipe,
        zip(*(fitted_stage.fold_stages for fitted_stage in fitted_stages), strict=False),
    )
    cascades = [build_cascade(recipe, stages) for stages in stages_by_fold]
    tasks = [
        (fold_index, int(index))
        for fold_index, fold in enumerate(context.folds[: len(cascades)])
        for index in fold
    ]
    tasks = tasks[:: max(1, len(tasks) // recipe.calibration_images)]
    cache_key = (
        [fitted_stage.key for fitted_stage in fitted_stages],
        recipe.nms,
        recipe.rescore,
        recipe.refine,
    )
    image_candidates = context.workers.map(
        partial(_find_candidates, context.training_set, cascades, cache_key), tasks, "calibrating"
    )
    return dict(zip((image_index for _, image_index in tasks), image_candidates, strict=True))


def fit_post_processor(
    context: TrainingContext, stages: Sequence[AnyStage], candidates: CandidatesByImage
) -> tuple[PostProcessor, CrossValidationResult]:
    """Fit the ranking and calibration of the out-of-fold `candidates` of `stages`, and evaluate them.

    Box regression helps where objects have one shape and can hurt elsewhere, so both options are evaluated.
    """
    can_regress = any(
        (image_candidates.regressed_boxes != image_candidates.boxes).any()
        for image_candidates in candidates.values()
    )
    object_counts, is_validated = _find_validated_classes(context, list(candidates))
    fit_results = [
        _fit_weights(context, stages, candidates, object_counts, is_validated, uses_regressed_boxes)
        for uses_regressed_boxes in [False, True][: 1 + can_regress]
    ]
    return max(fit_results, key=lambda fit_result: fit_result[1].compute_mean_ap())


def _find_validated_classes(
    context: TrainingContext, image_indices: Sequence[int]
) -> tuple[IntArray, BoolArray]:
    """Return the counts of validated objects and the mask of validated classes, both `(images, classes)`.

    A fold cannot validate a class that its stages had no example of. A class that lies in one fold would then
    be calibrated on false positives alone, so no fold validates it.
    """
    class_count = len(context.training_set.classes)
    object_counts = np.array(
        [
            np.bincount(ground_truth.class_indices[ground_truth.is_positive], minlength=class_count)
            for ground_truth in context.training_set.ground_truth
        ]
    )
    fold_counts = sum(object_counts[fold].any(axis=0).astype(int) for fold in context.folds)
    is_validated = np.isin(np.arange(len(object_counts)), image_indices)[:, None] & (fold_counts > 1)
    return object_counts * is_validated, is_validated


def _fit_weights(
    context: TrainingContext,
    stages: Sequence[AnyStage],
    candidates: CandidatesByImage,
    object_counts: IntArray,
    is_validated: BoolArray,
    uses_regressed_boxes: bool,
) -> tuple[PostProcessor, CrossValidationResult]:
    """Fit each step of the post-processor to the output of the steps before it."""
    recipe, class_count, empty_weights = context.recipe, len(context.training_set.classes), np.empty((0, 0))
    post_processor = PostProcessor(
        recipe.nms,
        recipe.vote,
        recipe.rescore,
        recipe.vote_once,
        uses_regressed_boxes,
        empty_weights,
        empty_weights,
    )
    candidates = {
        image_index: post_processor.regress_boxes(image_candidates)
        for image_index, image_candidates in candidates.items()
    }
    matches = _match_candidates(context.training_set, is_validated, candidates)
    iou_targets = np.clip((matches.ious - _MIN_TARGET_IOU) / _TARGET_IOU_RANGE, 0, 1)
    targets = np.where(matches.outcomes == Outcome.IGNORED, np.nan, iou_targets)
    ranking_weights = fit_class_models(Candidates.concatenate(candidates.values()), targets, class_count)
    post_processor = replace(post_processor, ranking_weights=ranking_weights)

    candidates = {
        image_index: post_processor.apply_nms(image_candidates)
        for image_index, image_candidates in candidates.items()
    }
    detections = Candidates.concatenate(candidates.values())
    outcomes = _match_candidates(context.training_set, is_validated, candidates).outcomes
    targets = np.where(outcomes == Outcome.IGNORED, np.nan, outcomes == Outcome.TRUE_POSITIVE)
    # Neighbours must not lower a score: a model trained on one object per image must still detect two.
    calibration_weights = fit_class_models(
        detections, targets, class_count, non_negative_feature=NEIGHBOUR_SUPPORT
    )
    post_processor = replace(post_processor, calibration_weights=calibration_weights)
    post_processor = replace(
        post_processor, platt_scaling=_fit_penalty_scaling(post_processor, stages, detections, targets)
    )

    scores = post_processor.calibrate_scores(detections, stages)
    order = np.argsort(-scores, kind="stable")
    order = order[outcomes[order] != Outcome.IGNORED]
    image_indices = np.repeat(list(candidates), list(map(len, candidates.values())))
    return post_processor, CrossValidationResult(
        image_indices[order], detections.class_indices[order], scores[order], targets[order], object_counts
    )


def _fit_penalty_scaling(
    post_processor: PostProcessor, stages: Sequence[AnyStage], detections: Candidates, targets: FloatArray
) -> Float64Array | None:
    """Return the Platt scaling that makes penalised scores probabilities again, if any was penalised."""
    penalised_classes = np.unique(detections.class_indices[compute_score_multipliers(detections, stages) < 1])
    if len(penalised_classes) == 0:
        return None
    log_odds = compute_log_odds(post_processor.calibrate_scores(detections, stages))
    class_masks = detections.class_indices == np.c_[: len(post_processor.calibration_weights)]
    class_masks &= np.isin(detections.class_indices, penalised_classes) & ~np.isnan(targets)
    return np.array([fit_platt_scaling(log_odds[mask], targets[mask]) for mask in class_masks])


def _find_candidates(
    training_set: TrainingSet, cascades: Sequence[Cascade], key: object, task: tuple[int, int]
) -> Candidates:
    fold_index, image_index = task

    def compute_entry() -> CacheEntry:
        image_context = training_set.get_image_context(image_index)
        proposals = training_set.get_proposals(image_index, image_context, in_region=False)
        cascade = cascades[fold_index]
        return vars(cascade.find_candidates(image_context, cascade.score_proposals(image_context, proposals)))

    entry = training_set.get_or_compute("candidates", (image_index, key), compute_entry)
    feature_names = tuple(entry.pop("feature_names").tolist())
    return Candidates(**entry, feature_names=feature_names)


def _match_candidates(
    training_set: TrainingSet, is_validated: BoolArray, candidates: CandidatesByImage
) -> Matches:
    """Match each image's candidates. Those outside its region, or of an unvalidated class, are ignored."""
    image_matches = []
    for image_index, image_candidates in candidates.items():
        boxes, class_indices = image_candidates.boxes, image_candidates.class_indices
        matches = match_detections(boxes, class_indices, *training_set.ground_truth[image_index])
        is_scored = training_set.are_in_region(image_index, boxes) | (
            matches.outcomes == Outcome.TRUE_POSITIVE
        )
        matches.outcomes[~(is_scored & is_validated[image_index, class_indices])] = Outcome.IGNORED
        image_matches.append(matches)
    return Matches(*map(np.concatenate, zip(*image_matches, strict=True)))
