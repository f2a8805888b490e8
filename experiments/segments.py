"""Table 3 of the ICCV paper: recall of the hierarchy's regions against instance masks."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ..datasets import Sample
from ..evaluation.recall import Recall, compute_coverage_from_ious
from ..proposals import STRATEGIES, Hierarchy
from ..proposals.pool import build_hierarchies
from ..runtime.arrays import Array
from ..runtime.cache.store import CacheEntry
from ..runtime.errors import SeldetError
from .context import ExperimentContext
from .plots import Plot, make_series
from .result import ExperimentResult
from .tables import Table

VOID_LABEL = 255
_PUBLISHED_METRICS = {  # recall, segment count, seconds on the authors' machine
    "ICCV 2011": (0.798, 1973, 8),
    "Carreira and Sminchisescu": (0.782, 697, 432),
    "Endres and Hoiem": (0.822, 1989, 226),
}


def run_segments_experiment(context: ExperimentContext) -> ExperimentResult:
    """Table 3: recall of segments by mask IoU, on the images of the segmentation task.

    Parameters
    ----------
    context : ExperimentContext
        Its split is read from `ImageSets/Segmentation`.

    Returns
    -------
    ExperimentResult
    """
    samples = context.load_split(context.root / "ImageSets" / "Segmentation" / f"{context.split}.txt").samples
    coverage_function = partial(_compute_mask_coverage, context.root)
    entries = list(context.map_cached("segments", STRATEGIES["paper"], coverage_function, samples))
    # No segment can match an object with an empty mask, so exclude it by marking it as difficult.
    samples = tuple(
        replace(sample, difficult=entry["is_mask_empty"])
        for sample, entry in zip(samples, entries, strict=True)
    )
    recall = Recall.from_coverages(samples, entries, budgets=())
    median_seconds = float(np.median([entry["seconds"] for entry in entries]))
    rows = [
        _build_row("seldet, paper", recall.recall(), round(recall.mean_boxes()), median_seconds),
        *(_build_row(f"{method} (published)", *metrics) for method, metrics in _PUBLISHED_METRICS.items()),
    ]
    note = (
        "An object, difficult or not, is recalled if a region has a mask IoU of at least 0.5 with it, "
        "ignoring void pixels. Recall is the mean over classes. The time of seldet is the median per image; "
        "the published times are from other machines."
    )
    plot = Plot(
        "segments", "class", "recall", {"paper": make_series(recall.class_recall())}, is_bar_chart=True
    )
    return ExperimentResult(
        "Recall of segments", len(samples), {"mode": "paper"}, [Table("Table 3", rows)], [plot], [note]
    )


def compute_mask_ious(hierarchy: Hierarchy, instance_map: Array, object_count: int) -> Array:
    """Compute the mask IoU of every object with every region of a hierarchy.

    Parameters
    ----------
    hierarchy : Hierarchy
    instance_map : (H, W) ndarray of uint8
        0 for background, 1 to `object_count` for objects, and `VOID_LABEL` for pixels to ignore.
    object_count : int

    Returns
    -------
    (object_count, len(hierarchy)) ndarray of float64
    """
    is_labelled, label_count = instance_map != VOID_LABEL, object_count + 1
    pair_indices = hierarchy.labels[is_labelled].astype(np.int64) * label_count + instance_map[is_labelled]
    leaf_intersections = np.bincount(pair_indices, minlength=hierarchy.leaf_count * label_count)
    intersections = hierarchy.sum_over_subtrees(leaf_intersections.reshape(-1, label_count))
    # The last region is the root, so its intersections are the objects' areas.
    unions = intersections.sum(axis=1, keepdims=True) + intersections[-1] - intersections
    return np.asarray(intersections / np.maximum(unions, 1)).T[1:]


def _build_row(method: str, recall: float, segment_count: int, seconds: float) -> dict[str, object]:
    return {"method": method, "recall": recall, "segments": segment_count, "seconds": seconds}


def _compute_mask_coverage(root: Path, sample: Sample) -> CacheEntry:
    mask_path, object_count = root / "SegmentationObject" / f"{sample.id}.png", len(sample.boxes)
    with Image.open(mask_path) as mask_image:
        instance_map = np.array(mask_image)
    image = sample.read()
    max_label = instance_map[instance_map != VOID_LABEL].max(initial=0)
    if instance_map.shape != image.shape[:2] or max_label > object_count:
        raise SeldetError(
            f"{mask_path}: expected an instance map of shape {image.shape[:2]} with labels up to "
            f"{object_count}, got shape {instance_map.shape} with labels up to {max_label}"
        )
    start_time = time.thread_time()
    hierarchies = build_hierarchies(image, STRATEGIES["paper"])
    elapsed_seconds = time.thread_time() - start_time
    ious = np.hstack([compute_mask_ious(hierarchy, instance_map, object_count) for hierarchy in hierarchies])
    return compute_coverage_from_ious(ious, budgets=()) | {
        "is_mask_empty": ~np.isin(np.arange(1, object_count + 1), instance_map),
        "seconds": np.array(elapsed_seconds),
    }
