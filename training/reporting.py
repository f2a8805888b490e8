"""What training measures and logs: its plan, the proposal recall, and the validation metrics."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..datasets import Dataset
from ..detector import Detector
from ..detector.batch import ImageResult, detect_batch
from ..evaluation import MATCH_IOU, evaluate_detections
from ..imaging.boxes import compute_iou_matrix
from ..imaging.detections import Detections
from ..runtime.arrays import BoolArray
from ..runtime.errors import SeldetError
from ..runtime.parallel.workers import Workers
from .auto_config import TrainingConfig
from .context import TrainingContext
from .cross_validation import CrossValidationResult, summarize_cross_validation
from .data.folds import FoldAssignment
from .data.training_set import TrainingSet
from .resources import estimate_resources

_logger = logging.getLogger("seldet")
_MIN_PROPOSAL_RECALL = 0.8


def log_training_plan(config: TrainingConfig, training_set: TrainingSet, jobs: int) -> None:
    recipe, layout = config.recipe, config.tile_layout
    if layout.is_trained_on_tiles:
        _logger.info(
            "the objects are small, so training uses %d tiles of %d pixels",
            len(training_set),
            layout.shape[0],
        )
    _logger.info(
        "training %s at up to %d pixels, with %s %s proposals",
        f"{len(recipe.classes)} classes" if len(recipe.classes) > 1 else "1 class",
        *(recipe.side, f"up to {recipe.boxes:,}" if recipe.boxes else "all", recipe.proposals),
    )
    estimate, cache_directory = (
        estimate_resources(recipe, training_set.samples, jobs),
        training_set.cache.directory,
    )
    free_bytes = shutil.disk_usage(
        next(path for path in (cache_directory, *cache_directory.parents) if path.exists())
    ).free
    _logger.log(
        logging.INFO if estimate.disk_bytes < free_bytes else logging.WARNING,
        "needs about %.1f GB of disk in %s (%.0f GB free), and at most about %.0f GB of memory",
        *(estimate.disk_bytes / 1e9, cache_directory, free_bytes / 1e9, estimate.memory_bytes / 1e9),
    )


def report_proposal_recall(training_set: TrainingSet, workers: Workers) -> dict[str, float]:
    """Log and return the fraction of each class's training objects that a proposal matches."""
    class_indices = np.concatenate(
        [ground_truth.class_indices[ground_truth.is_positive] for ground_truth in training_set.ground_truth]
    )
    match_results = workers.map(
        partial(_match_proposals, training_set), range(len(training_set)), "measuring proposal recall"
    )
    image_masks, proposal_counts = zip(*match_results, strict=True)
    is_matched = np.concatenate(image_masks)
    recalls = {
        class_name: float(is_matched[class_indices == class_index].mean())
        for class_index, class_name in enumerate(training_set.classes)
    }
    _logger.info(
        "proposal recall: %.1f%% (mean over classes), with %s proposals per image",
        *(100 * np.mean([*recalls.values()]), f"{np.mean(proposal_counts):,.0f}"),
    )
    for class_name, recall in recalls.items():
        if recall < _MIN_PROPOSAL_RECALL:
            _logger.warning(
                "proposal recall is only %.0f%% for %s, which limits its AP; increase boxes or side",
                100 * recall,
                class_name,
            )
    return recalls


def report_cross_validation(
    context: TrainingContext,
    assignment: FoldAssignment,
    validated_indices: Sequence[int],
    result: CrossValidationResult,
) -> dict[str, Any]:
    """Log and return the cross-validated metrics, and name the classes that have none."""
    classes = context.training_set.classes
    summary = summarize_cross_validation(result, classes, assignment.unit_indices, context.seed)
    if unvalidated_classes := [
        class_name for class_name in classes if class_name not in summary.get("ap", ())
    ]:
        _logger.warning(
            "too few distinct objects to cross-validate %s, so the scores are not calibrated",
            ", ".join(unvalidated_classes),
        )
    if not summary:
        return summary
    summary["images"] = image_count = len(set(assignment.source_indices[list(validated_indices)]))
    summary["by_region"] = any(sample.region is not None for sample in assignment.samples)
    _logger.info(
        "cross-validated mAP (voc07): %.3f, 95%% interval %.3f to %.3f, on %s",
        *(summary["map"], *summary["map_interval"]),
        f"{'regions of ' * summary['by_region']}{image_count:,} image{'s' * (image_count != 1)}",
    )
    for class_name, ap in summary["ap"].items():
        _logger.info(
            "  %s: AP %.3f (%.3f to %.3f) on %d objects; precision %.2f, recall %.2f, F1 %.2f",
            *(class_name, ap, *summary["ap_interval"][class_name]),
            *(summary[metric][class_name] for metric in ("objects", "precision", "recall", "f1")),
        )
    return summary


def report_validation_metrics(model: Detector, validation: Dataset, workers: Workers) -> dict[str, Any]:
    """Log and return the model's metrics on the readable images of the validation split."""
    image_results = detect_batch(model, validation.samples, _extract_detections, workers, label="validating")
    samples, detections, record = [], [], {}
    for sample, image_result in zip(validation.samples, image_results, strict=True):
        if isinstance(image_result, SeldetError):
            _logger.warning("%s; left out of the validation split", image_result)
        else:
            samples.append(sample)
            detections.append(image_result)
    present_classes = set(Dataset(tuple(samples)).classes)
    if present_classes & set(model.classes):
        evaluation = evaluate_detections(
            samples, detections, classes=model.classes, thresholds=model.thresholds
        )
        _logger.info("mAP (voc07) on %d validation images: %.3f", len(samples), evaluation.map)
        for class_name, metrics in evaluation.classes.items():
            _logger.info(
                "  %s: AP %.3f on %d objects; at threshold %.2f, precision %.2f, recall %.2f, F1 %.2f",
                *(class_name, evaluation.ap[class_name], metrics.object_count, metrics.threshold),
                *(metrics.precision, metrics.recall, metrics.f1),
            )
        record = {
            "held_out_ap": evaluation.ap,
            "held_out_precision": evaluation.precision,
            "held_out_recall": evaluation.recall,
            "held_out_f1": evaluation.f1,
        }
    if samples:
        if missing_classes := sorted(set(model.classes) - present_classes):
            _logger.info("no validation objects, and so no metrics, for %s", ", ".join(missing_classes))
        _logger.info("the model did not train on the validation images; `--split all` trains on them too")
    return record


def _match_proposals(training_set: TrainingSet, image_index: int) -> tuple[BoolArray, int]:
    """Return which of an image's positives have a matching proposal, and the proposal count."""
    ground_truth, proposals = (
        training_set.ground_truth[image_index],
        training_set.get_proposals(image_index, in_region=False),
    )
    return compute_iou_matrix(ground_truth.boxes[ground_truth.is_positive], proposals).max(
        axis=1
    ) >= MATCH_IOU, len(proposals)


def _extract_detections(image_result: ImageResult) -> Detections:
    return replace(image_result.detections, image=None)
