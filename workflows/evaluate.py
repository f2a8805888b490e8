"""Evaluation of a model, results files or proposals against a dataset."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, cast, overload

import h5py
import numpy as np

from ..datasets import TESTING_SPLITS, Dataset, DatasetPaths, Problem, Sample, condense, load_dataset
from ..datasets.loading import convert_to_paths
from ..datasets.results.output_checks import check_output
from ..datasets.results.proposal_files import is_proposal_file, read_proposals
from ..datasets.results.readers import read_results
from ..detector import Detector
from ..detector.batch import ImageResult, detect_batch
from ..detector.serialization import resolve_model_path
from ..detector.thresholds import Threshold, resolve_thresholds
from ..evaluation import Evaluation, evaluate_detections, evaluate_rows
from ..evaluation.curves import check_metric
from ..evaluation.recall import Coverage, Recall, compute_coverage, evaluate_proposals
from ..imaging import Detections
from ..runtime.cache.store import Cache
from ..runtime.errors import SeldetError
from ..runtime.files import PathLike
from ..runtime.parallel.workers import Workers
from .evaluation_set import EvaluationSet, select_evaluation_set

logger = logging.getLogger("seldet")

_DEFAULT_RESULTS_THRESHOLD = 0.5
_EMPTY_DETECTIONS = Detections(np.empty((0, 4)), np.empty(0), np.empty(0, str))


@overload
def evaluate(
    dataset: DatasetPaths, source: Detector, split: PathLike | None = None, **options: Any
) -> Evaluation: ...
@overload
def evaluate(
    dataset: DatasetPaths, source: PathLike, split: PathLike | None = None, **options: Any
) -> Evaluation | Recall: ...
def evaluate(  # type: ignore[misc]
    dataset: DatasetPaths,
    source: Detector | PathLike,
    split: PathLike | None = None,
    *,
    metric: str = "voc07",
    overlap: float | None = None,
    threshold: Threshold = None,
    unlabelled_as_background: bool = False,
    report: PathLike | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    cache: Cache | PathLike | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Evaluation | Recall:
    """Evaluate a model, results files or proposals, as `seldet evaluate` does.

    Parameters
    ----------
    dataset : path or sequence of paths
        The datasets that provide the ground truth.
    source : Detector or path
        A model, a model file, a results file or directory, or the output of `propose`.
    split : str or path, optional
        A split name, or a text file that lists images. The default is `test`, else `val`, else all images,
        excluding the model's training images and their near-duplicates.
    metric : {"voc07", "voc10", "coco"}
        The definition of average precision.
    overlap : float, optional
        The IoU threshold of the VOC metrics. The default is 0.5.
    threshold : float or mapping of str to float, optional
        The score threshold for precision, recall and F1: one number, or numbers by class name with `"*"` for
        the other classes. The default is the model's thresholds; for results, their score cutoff, else 0.5.
    unlabelled_as_background : bool
        Evaluate an image without a label file as having no objects.
    report : path, optional
        The HTML report to write.
    overwrite : bool
        Allow `report` to replace a file that is not an earlier report.
    jobs, cache, scheduler, progress
        As for `seldet.check`.

    Returns
    -------
    Evaluation or Recall
        An `Evaluation` for a model or results, and a `Recall` for proposals.
    """
    check_metric(metric, overlap)
    if report is not None:
        check_output(report, "report", overwrite)
    is_proposals = not isinstance(source, Detector) and is_proposal_file(source)
    if is_proposals and (report, overlap, threshold, metric) != (None, None, None, "voc07"):
        raise SeldetError(
            f"{source} contains proposals, to which report, metric, overlap and threshold do not apply"
        )
    model = None if is_proposals else _load_model(source)
    full_dataset = load_dataset(
        dataset, split, TESTING_SPLITS, unlabelled_as_background=unlabelled_as_background
    )

    with Workers(jobs, scheduler if model else None, progress, cache) as workers:
        evaluation_set = select_evaluation_set(full_dataset, model, split is not None, workers)
        ground_truth = evaluation_set.dataset
        problems = _log_problems(ground_truth.problems)
        logger.info(
            "evaluating on %d images (%s)",
            len(ground_truth),
            ground_truth.split or "all: there are no splits",
        )
        if model is not None:
            evaluation, proposal_recall = _evaluate_model(
                model, evaluation_set, metric, overlap, threshold, workers
            )
        elif is_proposals:
            proposals = read_proposals(cast(PathLike, source), ground_truth.samples)
            return replace(evaluate_proposals(ground_truth.samples, proposals), problems=problems)
        else:
            evaluation = _evaluate_results(cast(PathLike, source), ground_truth, metric, overlap, threshold)
            proposal_recall = None
    evaluation = replace(evaluation, problems=problems + _log_problems(evaluation.problems))

    if report is not None:
        from ..evaluation.report.page import write_report  # slow to import

        dataset_names = " + ".join(path.resolve().name for path in convert_to_paths(dataset))
        title = f"Detection on {dataset_names}" + (f", {ground_truth.split}" if ground_truth.split else "")
        description = _describe_source(source, model)
        write_report(
            evaluation, report, title, proposal_recall, Workers(jobs, progress=progress), description
        )
    return evaluation


def _load_model(source: Detector | PathLike) -> Detector | None:
    """Return the model in `source`, or None for results, which are a directory or a text file.

    Any other path goes to `Detector.load`, which reports why it is not a model.
    """
    if isinstance(source, Detector):
        return source
    path = Path(source)
    if path.suffix.lower() == ".csv":
        raise SeldetError(f"{path}: CSV results cannot be evaluated; write them as json, voc, coco or yolo")
    is_results_file = path.suffix.lower() in (".txt", ".json", ".jsonl") and not h5py.is_hdf5(path)
    # A directory may have the same name as a pretrained model.
    is_results_directory = path.is_dir() and (resolve_model_path(source) == path or any(path.glob("*.txt")))
    return None if is_results_directory or is_results_file else Detector.load(source)


def _describe_source(source: Detector | PathLike, model: Detector | None) -> str:
    name_suffix = "" if isinstance(source, Detector) else f" {Path(source).resolve().name}"
    if model is None:
        return f"The results in{name_suffix}"
    preset, image_count = model.training.get("preset"), model.training.get("images")
    return f"The model{name_suffix} ({preset} preset, trained on {image_count} images)"


def _evaluate_results(
    path: PathLike, dataset: Dataset, metric: str, iou_threshold: float | None, threshold: Threshold
) -> Evaluation:
    results = read_results(path, dataset)
    # Results that were truncated at a score cutoff are their detector's output at that threshold.
    default_thresholds = {
        class_name: results.score_cutoffs.get(class_name, _DEFAULT_RESULTS_THRESHOLD)
        for class_name in sorted({*dataset.classes, *np.unique(results.labels).tolist()})
    }
    # Other detectors' scores need not be probabilities.
    thresholds = resolve_thresholds(threshold, default_thresholds, max_score=math.inf)
    columns = results.image_indices, results.boxes, results.scores, results.labels
    evaluation = evaluate_rows(
        dataset.samples, *columns, metric, overlap=iou_threshold, thresholds=thresholds
    )

    problems = list(results.problems)
    # A cutoff can lower the AP of a class only if it has false negatives.
    score_cutoffs = [
        results.score_cutoffs[class_name]
        for class_name, class_result in evaluation.classes.items()
        if class_name in results.score_cutoffs
        and class_result.is_true_positive.sum() < class_result.object_count
    ]
    if score_cutoffs:
        message = (
            f"{path}: truncated at a threshold, with no scores below {min(score_cutoffs):.2f}; "
            "AP is underestimated without the low-score detections; detect with a threshold of 0"
        )
        problems.append(Problem(message))
    if dataset.split is None:
        message = (
            f"{path}: results do not record their model's training images, and the dataset has no test "
            "split; if the model trained on these images, the metrics are overestimated"
        )
        problems.append(Problem(message))
    return replace(evaluation, problems=tuple(problems), trained_on=None)


def _evaluate_model(
    model: Detector,
    evaluation_set: EvaluationSet,
    metric: str,
    iou_threshold: float | None,
    threshold: Threshold,
    workers: Workers,
) -> tuple[Evaluation, dict[str, float]]:
    """Return the model's evaluation and its per-class proposal recall, an upper bound on detection recall."""
    samples = evaluation_set.dataset.samples
    problems = _check_compatibility(model, evaluation_set.dataset)
    thresholds = model.resolve_thresholds(threshold)
    detections, coverages = [], []
    image_outputs = detect_batch(model, samples, _extract_detections_and_coverage, workers)
    for sample, image_output in zip(samples, image_outputs, strict=True):
        if isinstance(image_output, SeldetError):
            message = f"{image_output}; its objects count as false negatives"
            problems.append(Problem(message, affects_ground_truth=True, kind="unreadable image"))
            image_output = _EMPTY_DETECTIONS, compute_coverage(sample.boxes, [], budgets=())
        image_detections, coverage = image_output
        detections.append(image_detections)
        coverages.append(coverage)
    compute_metrics = partial(
        evaluate_detections, metric=metric, classes=model.classes, overlap=iou_threshold
    )

    unseen_map = None
    if training_image_count := int(evaluation_set.training_mask.sum()):
        unseen_mask = ~evaluation_set.training_mask
        unseen_dataset = Dataset(tuple(compress(samples, unseen_mask)))
        message = (
            f"the model trained on {training_image_count} of these {len(samples)} images, or on "
            "near-duplicates, so the metrics overestimate its accuracy on unseen images"
        )
        if set(unseen_dataset.classes) & set(model.classes):
            unseen_map = compute_metrics(unseen_dataset.samples, compress(detections, unseen_mask)).map
            message += f"; mAP on the other images is {unseen_map:.4f}"
        problems.append(Problem(message))
    evaluation = replace(
        compute_metrics(samples, detections, thresholds=thresholds),
        problems=tuple(problems),
        trained_on=training_image_count,
        unseen_map=unseen_map,
        left_out=evaluation_set.excluded_count,
    )
    return evaluation, Recall.from_coverages(samples, coverages, budgets=()).class_recall()


def _check_compatibility(model: Detector, dataset: Dataset) -> list[Problem]:
    """Raise if `model` cannot be evaluated on `dataset`; otherwise report the classes that only one has."""
    if not any(sample.path for sample in dataset.samples):
        raise SeldetError("the dataset has annotations but no images, so only results files can be evaluated")
    dataset_classes = dataset.classes
    unknown_classes = [class_name for class_name in dataset_classes if class_name not in model.classes]
    if unknown_classes == dataset_classes:
        raise SeldetError(
            f"the model detects {', '.join(model.classes)}, "
            f"but these images have {', '.join(unknown_classes) or 'no objects'}"
        )
    problems = []
    if unknown_classes:
        problems.append(Problem(f"not in the model, so excluded from the mAP: {', '.join(unknown_classes)}"))
    if absent_classes := [class_name for class_name in model.classes if class_name not in dataset_classes]:
        problems.append(Problem(f"no ground-truth objects, so no AP, for {', '.join(absent_classes)}"))
    return problems


def _extract_detections_and_coverage(image_result: ImageResult) -> tuple[Detections, Coverage]:
    """Reduce `image_result` on the worker, so that neither pixels nor proposals are sent back."""
    ground_truth_boxes = cast(Sample, image_result.image).boxes
    coverage = compute_coverage(ground_truth_boxes, image_result.proposals.boxes, budgets=())
    return replace(image_result.detections, image=None), coverage


def _log_problems(problems: Sequence[Problem]) -> tuple[Problem, ...]:
    """Log `problems` as warnings, grouped by kind, and return the grouped problems."""
    grouped_problems = tuple(condense(problems))
    for problem in grouped_problems:
        logger.warning("%s", problem)
    return grouped_problems
