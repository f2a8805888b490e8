"""Fitting one SVM per class within a memory budget.

The features of all classes do not fit in memory, but are cheap to extract from cached feature maps. Classes
are therefore solved in groups that fit the budget, with one pass over the images per group. A class's
solution depends only on its own examples, never on the grouping or the number of workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...runtime.arrays import Array, FloatArray, IntArray
from ...runtime.cache.store import CacheEntry, compute_digest
from ...runtime.parallel.threads import map_threads
from ...runtime.parallel.workers import Workers
from ..context import FittedStage, TrainingContext
from .backend import SVMBackend
from .examples import ExampleRole

_MAX_INITIAL_NEGATIVES = 20_000  # per class, as in the journal paper
_MIN_NEGATIVE_FRACTION = 0.2  # of a class's memory budget: an SVM needs negatives
_GROUP_BYTES_PER_THREAD = 1.1e9
_TOLERANCE = 0.2
_FOLD_TOLERANCE = 0.4  # the fold models are used only for calibration


class ClassExamples(NamedTuple):
    """One class's `examples`, in image order, and the approximate size of their features."""

    examples: Array
    estimated_bytes: float


@dataclass(frozen=True, eq=False)
class _SolverConfig:
    """The settings that the SVMs of all classes share."""

    backend: SVMBackend[Any]
    C: float
    seed: int
    folds: Sequence[IntArray]

    def compute_cache_key(self, examples: Array) -> str:
        return compute_digest((self.backend.extractor.digest, examples, self.C, self.seed, self.folds))


def fit_class_svms(
    context: TrainingContext, backend: SVMBackend[Any], examples: Array, progress_label: str
) -> FittedStage:
    """Fit each class's SVM on all images, and again with each calibration fold held out.

    Parameters
    ----------
    context : TrainingContext
    backend : SVMBackend
    examples : array of `EXAMPLE_DTYPE`
        Their αs are the warm start.
    progress_label : str

    Returns
    -------
    FittedStage
        Its examples are those that fitted the memory budget, with their new αs.
    """
    config = _SolverConfig(backend, context.recipe.C, context.seed, context.get_calibration_folds())
    budget_bytes = context.recipe.memory * 1e9
    example_bytes = backend.estimate_bytes(examples)
    class_masks = examples["class_index"] == np.arange(len(context.training_set.classes))[:, None]
    subsets = [
        subsample_examples(examples[class_mask], example_bytes[class_mask], budget_bytes / 2, context.seed)
        for class_mask in class_masks
    ]
    stage_key = compute_digest([config.compute_cache_key(subset.examples) for subset in subsets])
    solutions = _solve_groups(config, subsets, budget_bytes, context.workers, progress_label)
    for subset, solution in zip(subsets, solutions, strict=True):
        subset.examples["alpha"] = solution.pop("alphas")
    stage, *fold_stages = (
        backend.build_stage([_pop_parameters(solution, model_index) for solution in solutions])
        for model_index in range(1 + len(config.folds))
    )
    return FittedStage(stage, fold_stages, stage_key, np.concatenate([subset.examples for subset in subsets]))


def subsample_examples(
    examples: Array, example_bytes: FloatArray, budget_bytes: float, seed: int
) -> ClassExamples:
    """Deduplicate one class's examples, and subsample them at random to fit a memory budget.

    Negatives are dropped first, down to a fifth of the budget. Support vectors of the previous SVM are less
    likely to be dropped.

    Parameters
    ----------
    examples : (N,) array of `EXAMPLE_DTYPE`
    example_bytes : (N,) float array
        The size of each example's features.
    budget_bytes : float
    seed : int

    Returns
    -------
    ClassExamples
    """
    example_keys = np.column_stack([examples["image_index"], examples["is_flipped"], examples["box"]])
    unique_indices = np.unique(example_keys, axis=0, return_index=True)[1]
    examples, example_bytes = examples[unique_indices], example_bytes[unique_indices]
    order = np.argsort(np.random.default_rng(seed).random(len(examples)) / (1 + (examples["alpha"] > 0)))
    excess_indices = order[examples["role"][order] == ExampleRole.INITIAL_NEGATIVE][_MAX_INITIAL_NEGATIVES:]
    order = order[~np.isin(order, excess_indices)]
    is_positive = examples["role"][order] == ExampleRole.POSITIVE
    positive_indices, negative_indices = order[is_positive], order[~is_positive]
    reserved_bytes = min(example_bytes[negative_indices].sum(), _MIN_NEGATIVE_FRACTION * budget_bytes)
    positive_budget = budget_bytes - reserved_bytes
    positive_indices = positive_indices[np.cumsum(example_bytes[positive_indices]) <= positive_budget]
    negative_budget = budget_bytes - example_bytes[positive_indices].sum()
    negative_indices = negative_indices[np.cumsum(example_bytes[negative_indices]) <= negative_budget]
    selected_indices = np.sort(np.concatenate([positive_indices, negative_indices]))
    return ClassExamples(examples[selected_indices], float(example_bytes[selected_indices].sum()))


def _solve_groups(
    config: _SolverConfig,
    subsets: list[ClassExamples],
    budget_bytes: float,
    workers: Workers,
    progress_label: str,
) -> list[CacheEntry]:
    """Solve all classes: locally one group at a time on all threads, on a cluster one group per thread."""
    class_bytes = np.array([subset.estimated_bytes for subset in subsets])
    # A pass over the images is cheap, so a group only needs to be large enough to keep the threads busy.
    capacity_bytes = min(budget_bytes, max(_GROUP_BYTES_PER_THREAD * workers.jobs, 1.5 * class_bytes.max()))
    if workers.scheduler is None:
        job_count, workers = workers.jobs, Workers(1, progress=workers.progress)
    else:
        job_count, capacity_bytes = 1, capacity_bytes / workers.jobs
    groups = _pack_bins(class_bytes, capacity_bytes)
    tasks = [[subsets[class_index] for class_index in group] for group in groups]
    solutions_by_group = workers.map(partial(_solve_group, config, job_count), tasks, progress_label)
    solutions: dict[int, CacheEntry] = {}
    for group, group_solutions in zip(groups, solutions_by_group, strict=True):
        solutions.update(zip(group, group_solutions, strict=True))
    return [solutions[class_index] for class_index in range(len(subsets))]


def _pack_bins(sizes: FloatArray, capacity: float) -> list[list[int]]:
    """Pack indices by first-fit decreasing. Bins, and the indices in each, are ordered largest first."""
    bins: list[list[int]] = []
    for index in np.argsort(-sizes, kind="stable").tolist():
        feasible_bins = [indices for indices in bins if sizes[indices].sum() + sizes[index] <= capacity]
        if feasible_bins:
            feasible_bins[0].append(index)
        else:
            bins.append([index])
    return sorted(bins, key=lambda indices: -sizes[indices].sum())


def _solve_group(config: _SolverConfig, job_count: int, subsets: list[ClassExamples]) -> list[CacheEntry]:
    training_set = config.backend.training_set
    cache_keys = [config.compute_cache_key(subset.examples) for subset in subsets]
    solutions = [training_set.load_checkpoint("solved", cache_key) or {} for cache_key in cache_keys]
    unsolved_indices = [index for index, solution in enumerate(solutions) if not solution]
    class_examples = [subsets[index].examples for index in unsolved_indices]
    estimated_bytes = [subsets[index].estimated_bytes for index in unsolved_indices]
    # The only reference to the features, so that popping a class's features frees them after its fit.
    class_features = dict(
        zip(
            unsolved_indices,
            config.backend.extract_class_features(class_examples, estimated_bytes, job_count),
            strict=True,
        )
    )

    def solve_and_cache(index: int) -> None:
        solve_class = partial(_solve_class, config, subsets[index].examples, class_features.pop(index))
        solutions[index] = training_set.get_or_compute("solved", cache_keys[index], solve_class)

    map_threads(solve_and_cache, unsolved_indices, job_count)
    return solutions


def _solve_class(config: _SolverConfig, examples: Array, features: Any) -> CacheEntry:
    """Fit model 0 on all examples, then one model per fold, warm-started from model 0."""
    is_positive, alphas = examples["role"] == ExampleRole.POSITIVE, examples["alpha"]
    solution: CacheEntry = {}
    for model_index, held_out_indices in enumerate([np.empty(0), *config.folds]):
        tolerance = _FOLD_TOLERANCE if model_index else _TOLERANCE
        svm = config.backend.solver_type(config.C, tolerance, config.seed)
        svm.fit(features, is_positive, ~np.isin(examples["image_index"], held_out_indices), warm_start=alphas)
        parameters = config.backend.export_parameters(svm)
        solution |= {f"{model_index} {parameter_name}": array for parameter_name, array in parameters.items()}
        if model_index == 0:
            alphas = svm.dual_coef_
    return solution | {"alphas": alphas}


def _pop_parameters(solution: CacheEntry, model_index: int) -> CacheEntry:
    """Remove and return one model's arrays, so that they are freed once the stage has copied them."""
    prefix = f"{model_index} "
    keys = [key for key in solution if key.startswith(prefix)]
    return {key.removeprefix(prefix): solution.pop(key) for key in keys}
