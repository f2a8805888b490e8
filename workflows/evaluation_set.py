"""Selection of the images to evaluate on, so that training images do not leak into the metrics."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..datasets import Dataset, Problem, Sample
from ..datasets.duplicates import compute_fingerprints, is_blank
from ..datasets.validation import find_box_errors
from ..datasets.validation_split import SplitMembership, match_fingerprints
from ..detector import Detector
from ..runtime.arrays import BoolArray
from ..runtime.parallel.workers import Workers


class EvaluationSet(NamedTuple):
    """The images to evaluate on.

    Attributes
    ----------
    dataset : Dataset
        The N selected samples, and the problems to report.
    training_mask : (N,) bool array
        True for the model's training images and their near-duplicates.
    excluded_count : int
        The number of such images that were removed from `dataset`.
    """

    dataset: Dataset
    training_mask: BoolArray
    excluded_count: int = 0


def select_evaluation_set(
    dataset: Dataset, model: Detector | None, keep_training_images: bool, workers: Workers
) -> EvaluationSet:
    """Exclude a model's training images from `dataset`, and report invalid ground-truth boxes.

    Parameters
    ----------
    dataset : Dataset
        The candidate images.
    model : Detector or None
        The model to evaluate. With None, no image is excluded.
    keep_training_images : bool
        Only flag the training images. They are also kept if no other image has one of the model's classes.
    workers : Workers
        Computes the image fingerprints.

    Returns
    -------
    EvaluationSet
    """
    evaluation_set = EvaluationSet(dataset, np.zeros(len(dataset), bool))
    if model is not None:
        evaluation_set = _exclude_training_images(dataset, model, keep_training_images, workers)
    problems = [
        Problem(f"{box_error}; it is still evaluated", kind="bad box")
        for sample in evaluation_set.dataset.samples
        for box_error in find_box_errors(sample).values()
    ]
    return evaluation_set._replace(dataset=_add_problems(evaluation_set.dataset, *problems))


def _exclude_training_images(
    dataset: Dataset, model: Detector, keep_training_images: bool, workers: Workers
) -> EvaluationSet:
    if "fingerprints" in model.training:
        fingerprints = compute_fingerprints(dataset.samples, workers)
        training_mask, validation_mask = match_fingerprints(fingerprints, model.training["fingerprints"])
        unreadable_mask = is_blank(fingerprints)
    else:
        training_mask, validation_mask = _match_image_ids(dataset, model)
        unreadable_mask = np.zeros(len(dataset), bool)
        if training_mask.any() or validation_mask.any():
            message = (
                "this model identifies its images only by name, so other images with the same names also "
                "match; retrain it to match by content"
            )
            dataset = _add_problems(dataset, Problem(message))

    keep_mask = ~training_mask | validation_mask
    excluded_count = int((~keep_mask).sum())
    readable_subset = Dataset(tuple(compress(dataset.samples, keep_mask & ~unreadable_mask)))
    if keep_training_images or not excluded_count or not set(readable_subset.classes) & set(model.classes):
        return EvaluationSet(dataset, training_mask)
    if dataset.split is not None:
        first_excluded_id = dataset.samples[keep_mask.argmin()].id
        message = (
            f"excluded {excluded_count} images of {dataset.split}, such as {first_excluded_id}: "
            "the model trained on them or on near-duplicates; name the split to include them"
        )
        dataset = _add_problems(dataset, Problem(message))
    elif validation_mask.sum() >= len(model.held_out) > 0:
        # The validation split is complete, so any unreadable file is one that training excluded too.
        keep_mask &= ~unreadable_mask
        annotation_paths = {str(sample.annotation_path) for sample in readable_subset.samples}
        problems = [
            problem
            if problem.message.partition(": ")[0] in annotation_paths
            else replace(problem, affects_ground_truth=False)
            for problem in dataset.problems
        ]
        problems += [
            Problem(f"{sample.path or sample.annotation_path}: no readable image; excluded", kind="no image")
            for sample in compress(dataset.samples, unreadable_mask)
        ]
        dataset = replace(dataset, problems=tuple(problems))
    split = dataset.split or ("validation split" if validation_mask[keep_mask].all() else "unseen images")
    subset = replace(dataset, samples=tuple(compress(dataset.samples, keep_mask)), split=split)
    return EvaluationSet(subset, training_mask[keep_mask], excluded_count)


def _match_image_ids(dataset: Dataset, model: Detector) -> SplitMembership:
    """Match by name: a format-1 model stores only its training split's name, or its validation image ids."""
    validation_ids, training_split = set(model.held_out), model.training.get("split")
    validation_mask = np.array(
        [not validation_ids.isdisjoint(_list_candidate_ids(sample)) for sample in dataset.samples]
    )
    subsplits = {"train", "val"} if training_split == "trainval" else set()
    is_training_split = training_split is not None and dataset.split in {training_split, *subsplits}
    return SplitMembership(~validation_mask & (validation_mask.any() or is_training_split), validation_mask)


def _list_candidate_ids(sample: Sample) -> list[str]:
    """Return the id with every directory prefix, since training on several datasets can lengthen ids."""
    directories = sample.path.parts[1:-1] if sample.path else ()
    stem = sample.id.rpartition("/")[2]
    return ["/".join([*directories[start:], stem]) for start in range(len(directories) + 1)]


def _add_problems(dataset: Dataset, *problems: Problem) -> Dataset:
    return replace(dataset, problems=dataset.problems + problems)
