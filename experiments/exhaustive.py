"""Section 5.4 of the ICCV paper: the same bag-of-words model on sliding windows and on selective search."""

from functools import partial

import numpy as np

from ..datasets import Sample
from ..detector import Detector
from ..features.image_context import ImageContext
from ..runtime.cache.store import CacheEntry
from ..runtime.files import PathLike
from .baselines.sliding_windows import DEFAULT_GRID, generate_sliding_windows
from .context import ExperimentContext
from .detection import (
    compute_model_cache_key,
    detect_from_first_stage,
    evaluate_variants,
    pack_detections,
    reduce_to_first_stage,
    train_preset,
)
from .plots import Plot, make_series
from .result import ExperimentResult
from .tables import Table

DEFAULT_IMAGE_COUNT = 500
_SEARCH_METHODS = "selective search", "sliding windows"
_PUBLISHED_AP = {"car": (0.547, 0.535), "cat": (0.392, 0.375)}  # in the order of `_SEARCH_METHODS`


def run_exhaustive_experiment(
    context: ExperimentContext,
    images: int = DEFAULT_IMAGE_COUNT,
    model: PathLike | None = None,
    train_split: str = "trainval",
) -> ExperimentResult:
    """Section 5.4: AP with sliding windows and with selective search, on the same images.

    Parameters
    ----------
    context : ExperimentContext
    images : int
        Evaluate this many images from the start of the split.
    model : path-like, optional
        A model file. Default: train the `paper` preset.
    train_split : str
        The split to train on, if `model` is not given.

    Returns
    -------
    ExperimentResult
    """
    detector = Detector.load(model) if model else train_preset(context, "paper", train_split).model
    samples = context.load_split().samples[:images]
    grid_settings = {
        "smallest": DEFAULT_GRID.min_size,
        "sizes_per_octave": DEFAULT_GRID.sizes_per_octave,
        "aspects": DEFAULT_GRID.aspect_ratios,
        "step": DEFAULT_GRID.relative_stride,
    }
    cache_key = [compute_model_cache_key(detector), grid_settings]
    detect_sample = partial(_detect_with_both_methods, reduce_to_first_stage(detector))
    entries = list(context.map_cached("scoring sliding windows", cache_key, detect_sample, samples))
    mean_window_counts = np.mean([entry.pop("window_counts") for entry in entries], axis=0)
    evaluations = evaluate_variants(samples, entries, detector.classes, "voc07")

    class_results = evaluations[_SEARCH_METHODS[0]].classes
    published_classes = [class_name for class_name in _PUBLISHED_AP if class_name in class_results]
    rows = []
    for method_index, method in enumerate(_SEARCH_METHODS):
        evaluation = evaluations[method]
        row = {
            "search": method,
            "windows": round(mean_window_counts[method_index]),
            "mAP, all classes": evaluation.map,
        }
        for class_name in published_classes:
            row |= {
                class_name: evaluation.ap[class_name],
                f"{class_name} (published)": _PUBLISHED_AP[class_name][method_index],
            }
        rows.append(row)
    ap_series = {method: make_series(evaluations[method].ap) for method in _SEARCH_METHODS}
    object_summary = "".join(
        f", {class_results[class_name].object_count} {class_name} objects" for class_name in published_classes
    )
    note = (
        f"Evaluated on the split's first {len(samples):,} images{object_summary}; the published values are "
        "for all of VOC2007 test. Hard negatives were mined from selective search boxes, which favours "
        "that method."
    )
    return ExperimentResult(
        "Exhaustive against selective search",
        len(samples),
        {"grid": grid_settings, "preset": detector.training["preset"]},
        [Table("AP (voc07)", rows)],
        [Plot("exhaustive", "class", "AP (voc07)", ap_series, is_bar_chart=True)],
        [note],
    )


def _detect_with_both_methods(model: Detector, sample: Sample) -> CacheEntry:
    image_context = ImageContext.from_pixels(model.pipeline.working_size.resize(sample.read()))
    box_sets = (
        model.pipeline.search.run(image_context.get_pixels()).boxes,
        generate_sliding_windows(image_context.shape),
    )
    entry: CacheEntry = {"window_counts": np.array([len(boxes) for boxes in box_sets])}
    for method, boxes in zip(_SEARCH_METHODS, box_sets, strict=True):
        stage_output = model.pipeline.cascade.score_proposals(image_context, boxes)
        detections = detect_from_first_stage(model, image_context, stage_output)
        entry[method] = pack_detections(detections, image_context, sample)
    return entry
