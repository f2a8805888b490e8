"""Training from start to end, one named step at a time."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

from ..datasets import Dataset, DatasetPaths
from ..detector import Detector
from ..detector.inference import Pipeline
from ..detector.stages import STAGE_TYPES
from ..runtime.cache.store import Cache
from ..runtime.errors import SeldetError
from ..runtime.files import PathLike
from ..runtime.parallel.workers import Workers
from .auto_config import resolve_config
from .calibration import build_cascade, fit_post_processor, predict_out_of_fold
from .context import TrainingContext
from .data.folds import assign_folds
from .data.split import split_dataset
from .data.tiling import cut_frames, fit_spectrum
from .data.tone_curve import fit_tone_curve
from .data.training_set import TrainingSet
from .overrides import apply_overrides
from .record import build_training_record
from .reporting import (
    log_training_plan,
    report_cross_validation,
    report_proposal_recall,
    report_validation_metrics,
)
from .stage_selection import fit_stages


def train(
    dataset: Dataset | DatasetPaths,
    split: PathLike | None = None,
    preset: str = "default",
    *,
    seed: int = 0,
    unlabelled_as_background: bool = False,
    jobs: int | None = None,
    cache: Cache | PathLike | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    on_round: Callable[[Any], object] | None = None,
    **overrides: Any,
) -> Detector:
    """Train a detector. Invalid files are named through the `seldet` logger and left out.

    Parameters
    ----------
    dataset : path, sequence of paths, or Dataset
    split : str or path, optional
        A split's name, or a file that lists images. If the dataset has no splits, a fifth of it becomes a
        validation split.
    preset : {"default", "paper", "deep"}
    seed : int
        The seed of every random choice.
    unlabelled_as_background : bool
        Whether an image without a label file has no objects. Otherwise it is left out.
    jobs : int, optional
        Thread count; the default is every core. The model does not depend on it.
    cache : path, optional
        The cache directory, from which an interrupted run resumes.
    scheduler : str, optional
        The address of a Dask scheduler. The model does not depend on it.
    progress : bool
        Whether to show progress bars.
    on_round : callable, optional
        Called with the SVM tables that each round of hard-negative mining starts from.
    **overrides
        Fields of `Recipe`. They replace the preset's, and are never adapted to the dataset.

    Returns
    -------
    Detector
    """
    requested_recipe = apply_overrides(preset, overrides)
    if not isinstance(seed, Integral) or seed < 0:
        raise SeldetError(f"seed must be an integer of at least 0, got {seed!r}")
    seed = int(seed)
    for kind in requested_recipe.stages:
        STAGE_TYPES[kind].load_dependencies()
    with Workers(jobs, scheduler, progress, cache) as workers:
        dataset_split = split_dataset(
            dataset, split, seed, workers, unlabelled_as_background=unlabelled_as_background
        )
        config = recipe, search, layout = resolve_config(
            requested_recipe, overrides, dataset_split.training.samples
        )
        tone_curve = fit_tone_curve(recipe, dataset_split.training.samples, workers)
        samples = [replace(sample, tone_curve=tone_curve) for sample in dataset_split.training.samples]
        fold_assignment = assign_folds(
            samples, dataset_split.groups, cut_frames(samples, layout), recipe.classes, seed
        )
        training_set = TrainingSet(
            fold_assignment.samples, recipe.classes, recipe.get_working_size(), search, workers.cache
        )
        log_training_plan(config, training_set, workers.jobs)

        context = TrainingContext(training_set, recipe, fold_assignment.folds, seed, workers, on_round)
        fitted_stages = fit_stages(context)
        proposal_recall = report_proposal_recall(training_set, workers)
        cascade = build_cascade(recipe, [fitted_stage.stage for fitted_stage in fitted_stages])
        candidates = predict_out_of_fold(context, fitted_stages)
        post_processor, cross_validation = fit_post_processor(context, cascade.stages, candidates)
        thresholds = dict(zip(recipe.classes, cross_validation.choose_thresholds(), strict=True))
        layout = fit_spectrum(layout, training_set, workers)

        pipeline = Pipeline(
            recipe.classes,
            training_set.working_size,
            search,
            recipe.adapt,
            cascade,
            post_processor,
            thresholds,
        )
        model = Detector(pipeline, layout, tone_curve)
        summary = report_cross_validation(context, fold_assignment, list(candidates), cross_validation)
        record = build_training_record(preset, recipe, seed, dataset_split, proposal_recall, summary)
        return replace(
            model, training=record | report_validation_metrics(model, dataset_split.validation, workers)
        )
