"""The ICCV paper's first experiment: flat against hierarchical segmentation, and adding colour spaces.

A threshold is the scale parameter `k` of the graph-based segmentation.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ..datasets import Sample
from ..evaluation.recall import Coverage, compute_coverage
from ..imaging.colour import convert_colour
from ..proposals import STRATEGIES, Strategy
from ..proposals.pool import build_hierarchies, find_unique_boxes
from ..proposals.regions import measure_regions
from ..proposals.segmentation import build_graph, segment_graph, smooth_planes
from ..runtime.arrays import Array
from .context import ExperimentContext
from .plots import Plot
from .result import ExperimentResult
from .tables import Table


class _SegmentationConfig(NamedTuple):
    """One row of the paper's Table 1."""

    is_hierarchical: bool
    thresholds: Sequence[int]
    published_recall: float
    published_window_count: int


_PAPER_STRATEGY = STRATEGIES["paper"]
_COLOUR_SPACES = tuple(dict.fromkeys(grouping.colour_space for grouping in _PAPER_STRATEGY.groupings))
_THRESHOLD_SETS = ((100,), (100, 200), (100, 150, 200, 250))
_SEGMENTATION_CONFIGS = {
    "flat, k = 100, 150 … 1000": _SegmentationConfig(False, range(100, 1001, 50), 0.848, 665),
    "flat, k = 100, 110 … 1000": _SegmentationConfig(False, range(100, 1001, 10), 0.877, 1159),
    "hierarchy, k = 100": _SegmentationConfig(True, (100,), 0.806, 362),
    "hierarchy, k = 100, 200": _SegmentationConfig(True, (100, 200), 0.894, 511),
}


def run_hierarchy_experiment(context: ExperimentContext) -> ExperimentResult:
    """Table 1: recall of flat and of hierarchical segmentations, in RGB.

    Parameters
    ----------
    context : ExperimentContext

    Returns
    -------
    ExperimentResult
    """
    samples = context.load_split().samples
    recalls = context.measure_recalls(
        "hierarchy", list(_SEGMENTATION_CONFIGS), _compute_segmentation_coverage, samples
    )
    rows = [
        {
            "segmentation": config_name,
            "recall": recalls[config_name].recall(),
            "windows": round(recalls[config_name].mean_boxes()),
            "published recall": config.published_recall,
            "published windows": config.published_window_count,
        }
        for config_name, config in _SEGMENTATION_CONFIGS.items()
    ]
    measured_series, published_series = (
        {
            label: ([row[f"{prefix}windows"] for row in group], [row[f"{prefix}recall"] for row in group])
            for label, group in (("flat", rows[:2]), ("hierarchy", rows[2:]))
        }
        for prefix in ("", "published ")
    )
    return ExperimentResult(
        "Flat segmentations against hierarchies",
        len(samples),
        {"colour_space": "rgb", "smallest_region": "k pixels", "similarity": "size + texture"},
        [Table("Table 1", rows)],
        [Plot("hierarchy", "windows per image", "recall", measured_series, published_series)],
        ["Windows are unique boxes, of any size."],
    )


def run_colour_experiment(context: ExperimentContext) -> ExperimentResult:
    """Figure 5: recall as increasingly invariant colour spaces are added, for one, two and four thresholds.

    Parameters
    ----------
    context : ExperimentContext

    Returns
    -------
    ExperimentResult
    """
    samples = context.load_split().samples
    recalls = context.measure_recalls(
        "colour", [_COLOUR_SPACES, _THRESHOLD_SETS], _compute_colour_space_coverage, samples
    )
    row_labels = [_COLOUR_SPACES[0], *(f"+ {colour_space}" for colour_space in _COLOUR_SPACES[1:])]
    rows: list[dict[str, object]] = [{"colour spaces": row_label} for row_label in row_labels]
    recall_series = {}
    for thresholds in _THRESHOLD_SETS:
        series_label = f"k = {', '.join(map(str, thresholds))}"
        row_recalls = [recalls[f"{colour_space} {thresholds}"] for colour_space in _COLOUR_SPACES]
        recall_series[series_label] = row_labels, [recall.recall() for recall in row_recalls]
        for row, recall in zip(rows, row_recalls, strict=True):
            row |= {
                f"recall, {series_label}": recall.recall(),
                f"windows, {series_label}": round(recall.mean_boxes()),
            }
    note = (
        "The paper's text gives only an ordering for this figure: each colour space increases recall, four "
        "colour spaces outperform four thresholds, and with four colour spaces, two thresholds perform "
        "almost as well as four."
    )
    return ExperimentResult(
        "Adding colour spaces",
        len(samples),
        {"colour_spaces": _COLOUR_SPACES, "thresholds": _THRESHOLD_SETS, "similarity": "size + texture"},
        [Table("Figure 5", rows)],
        [Plot("colour", "colour spaces", "recall", recall_series)],
        [note],
    )


def _compute_hierarchy_boxes(
    image: Array, colour_spaces: Iterable[str], thresholds: Iterable[int]
) -> dict[tuple[str, float], Array]:
    """Return the boxes of the paper's hierarchy, keyed by colour space and threshold."""
    similarity = _PAPER_STRATEGY.groupings[0].similarity
    groupings = Strategy.combine(colour_spaces, thresholds, [similarity]).groupings
    return {
        (hierarchy.grouping.colour_space, hierarchy.grouping.k): hierarchy.boxes
        for hierarchy in build_hierarchies(image, replace(_PAPER_STRATEGY, groupings=groupings))
    }


def _compute_union_coverage(sample: Sample, box_sets: Iterable[Array]) -> Coverage:
    boxes = np.concatenate(list(box_sets))
    return compute_coverage(sample.boxes, boxes[find_unique_boxes(boxes)], budgets=())


def _compute_segmentation_coverage(sample: Sample) -> dict[str, Coverage]:
    image = sample.read()
    graph = build_graph(smooth_planes(convert_colour(image, "rgb")))
    flat_thresholds = {
        k
        for config in _SEGMENTATION_CONFIGS.values()
        if not config.is_hierarchical
        for k in config.thresholds
    }
    flat_boxes = {
        k: measure_regions(segment_graph(graph, k, min_size=k), graph.levels).boxes for k in flat_thresholds
    }
    hierarchy_boxes = _compute_hierarchy_boxes(image, ["rgb"], [100, 200])
    return {
        config_name: _compute_union_coverage(
            sample,
            (
                hierarchy_boxes["rgb", k] if config.is_hierarchical else flat_boxes[k]
                for k in config.thresholds
            ),
        )
        for config_name, config in _SEGMENTATION_CONFIGS.items()
    }


def _compute_colour_space_coverage(sample: Sample) -> dict[str, Coverage]:
    """Compute the coverage of each prefix of `_COLOUR_SPACES`, named after its last colour space."""
    hierarchy_boxes = _compute_hierarchy_boxes(sample.read(), _COLOUR_SPACES, _THRESHOLD_SETS[-1])
    return {
        f"{colour_space} {thresholds}": _compute_union_coverage(
            sample, (hierarchy_boxes[key] for key in product(_COLOUR_SPACES[:prefix_length], thresholds))
        )
        for prefix_length, colour_space in enumerate(_COLOUR_SPACES, 1)
        for thresholds in _THRESHOLD_SETS
    }
