"""Fitting a recipe's stages in order, and enabling its optional stages if cross-validation shows a gain."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from .calibration import fit_post_processor, predict_out_of_fold
from .config import Recipe
from .context import FittedStage, TrainingContext
from .data.training_set import TrainingSet
from .overrides import get_enabled_kinds
from .stages import STAGE_TRAINERS

_SELECTION_IMAGE_COUNT = 160
_MIN_MAP_GAIN = 0.005  # worth the time, and half of what `deep` may score below `default`
_MAP_GAIN_NOISE = 0.25  # divided by the square root of the object count


def fit_stages(context: TrainingContext) -> list[FittedStage]:
    """Return the fitted stages of `context.recipe`, with its optional stages if they are enabled."""
    recipe = context.recipe
    required_stages = _append_stages(context, get_enabled_kinds(recipe, recipe.stages), [])
    if not (optional_kinds := get_enabled_kinds(recipe, recipe.optional)):
        return required_stages
    image_indices = _sample_selection_images(context.training_set, context.seed)
    is_full_set = len(image_indices) == len(context.training_set)
    selection_context = context._replace(
        training_set=context.training_set.select_subset(image_indices),
        recipe=recipe if is_full_set else _reduce_cost(recipe),
        folds=[np.flatnonzero(np.isin(image_indices, fold)) for fold in context.folds],
        on_round=None,
    )
    all_stages = _append_stages(selection_context, optional_kinds, required_stages)
    if not _improves_map(selection_context, all_stages, len(required_stages)):
        return required_stages
    return all_stages if is_full_set else _append_stages(context, optional_kinds, required_stages)


def _improves_map(
    context: TrainingContext, fitted_stages: Sequence[FittedStage], required_count: int
) -> bool:
    """Return whether the stages after the first `required_count` raise cross-validated mAP beyond noise."""
    stages = [fitted_stage.stage for fitted_stage in fitted_stages]
    optional_kinds = [stage.kind for stage in stages[required_count:]]
    candidates = predict_out_of_fold(context, fitted_stages)
    baseline_candidates = {
        image_index: image_candidates.drop_features(optional_kinds)
        for image_index, image_candidates in candidates.items()
    }
    baseline_map = fit_post_processor(context, stages[:required_count], baseline_candidates)[
        1
    ].compute_mean_ap()
    new_map = fit_post_processor(context, stages, candidates)[1].compute_mean_ap()
    object_count = max(
        1, sum(context.training_set.ground_truth[image_index].is_positive.sum() for image_index in candidates)
    )
    is_enabled = bool(new_map - baseline_map >= _MIN_MAP_GAIN + _MAP_GAIN_NOISE / np.sqrt(object_count))
    logging.getLogger("seldet").info(
        "%s stages %s: cross-validated mAP %.3f against %.3f (%d images)",
        *(
            "enabled" if is_enabled else "skipped",
            ", ".join(optional_kinds),
            new_map,
            baseline_map,
            len(candidates),
        ),
    )
    return is_enabled


def _reduce_cost(recipe: Recipe) -> Recipe:
    """Return cheaper settings for a comparison on a sample, whose stages are discarded afterwards."""
    return replace(
        recipe,
        words=min(recipe.words, 1024),
        stride=max(recipe.stride, 4),
        second_scale=False,
        rounds=min(recipe.rounds, 1),
        mirror=False,
    )


def _append_stages(
    context: TrainingContext, kinds: Sequence[str], previous_stages: Sequence[FittedStage]
) -> list[FittedStage]:
    fitted_stages = list(previous_stages)
    for kind in kinds:
        if fitted_stage := STAGE_TRAINERS[kind].fit(context, fitted_stages[-1] if fitted_stages else None):
            fitted_stages.append(fitted_stage)
    return fitted_stages


def _sample_selection_images(training_set: TrainingSet, seed: int) -> list[int]:
    """Sample image indices round-robin over the classes, so that rare classes are represented."""
    if len(training_set) <= 1.5 * _SELECTION_IMAGE_COUNT:  # fitting twice would cost more than sampling saves
        return list(range(len(training_set)))
    indices_by_class: list[list[int]] = [[] for _ in training_set.classes]
    for image_index in np.random.default_rng(seed).permutation(len(training_set)).tolist():
        ground_truth = training_set.ground_truth[image_index]
        for class_index in np.unique(ground_truth.class_indices[ground_truth.is_positive]):
            indices_by_class[class_index].append(image_index)
    interleaved_indices = dict.fromkeys(
        index for index in chain(*zip_longest(*indices_by_class)) if index is not None
    )
    return sorted(list(interleaved_indices)[: max(_SELECTION_IMAGE_COUNT, len(training_set.classes))])
