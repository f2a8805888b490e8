"""Table 2 and Figure 6 of the ICCV paper: recall by number of windows, for every search mode."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ..datasets import Sample
from ..evaluation.recall import PROPOSAL_BUDGETS, Coverage, Recall, compute_coverage
from ..proposals import MODES
from ..proposals.search import Search
from ..runtime.cache.store import Cache
from ..workflows.propose import propose_for_file
from .baselines.opencv import OPENCV_MODES, run_opencv_search
from .context import ExperimentContext
from .plots import Plot
from .result import ExperimentResult
from .tables import Table

OPENCV_IMAGE_COUNT = 100
_PAPER_RECALL = 0.967


class _PublishedMetrics(NamedTuple):
    recall: float | None = None
    window_count: int | None = None
    mabo: float | None = None

    def to_columns(self) -> dict[str, object]:
        return {
            "published windows": self.window_count,
            "published recall": self.recall,
            "published MABO": self.mabo,
        }


# All published values are for VOC2007 test. These are from the ICCV 2011 and IJCV 2013 papers.
_PUBLISHED_MODES = {
    "paper": _PublishedMetrics(_PAPER_RECALL, 1536),
    "single": _PublishedMetrics(0.840, 289, 0.690),
    "fast": _PublishedMetrics(0.980, 2134, 0.804),
    "quality": _PublishedMetrics(0.991, 10097, 0.879),
}
# From Table 2 of the ICCV paper. Its first two window counts are per class, here multiplied by 20 classes.
_PUBLISHED_BASELINES = {
    "sliding windows": _PublishedMetrics(0.830, 4000),
    "jumping windows": _PublishedMetrics(0.940, 200000),
    "objectness": _PublishedMetrics(0.824, 10000),
}
# Average recall at 100 and 1,000 boxes, read from the curves of Hosang, Benenson, Dollár and Schiele.
_PUBLISHED_AVERAGE_RECALL = {
    "MCG": (0.389, 0.575),
    "EdgeBoxes": (0.322, 0.503),
    "Selective Search": (0.290, 0.519),
}


def run_recall_experiment(
    context: ExperimentContext, modes: Sequence[str] = MODES, opencv_images: int = OPENCV_IMAGE_COUNT
) -> ExperimentResult:
    """Table 2 and Figure 6: recall by number of windows, for each mode and for OpenCV.

    Parameters
    ----------
    context : ExperimentContext
    modes : sequence of str
        The search modes to evaluate.
    opencv_images : int
        Compare with OpenCV on this many images from the start of the split; 0 skips the comparison.

    Returns
    -------
    ExperimentResult
    """
    samples = context.load_split().samples
    searches = {mode: Search(mode, seed=context.seed) for mode in modes}
    recalls = _measure_modes(context, searches, samples)
    tables = [
        Table("All windows", _build_overall_rows(recalls)),
        Table("By number of windows", _build_budget_rows(recalls)),
    ]
    if opencv_samples := samples[:opencv_images]:
        subset_recalls = _measure_modes(context, searches, opencv_samples)
        subset_recalls |= context.measure_recalls(
            "OpenCV", cv2.__version__, _compute_opencv_coverage, opencv_samples, PROPOSAL_BUDGETS
        )
        rows = [
            _build_summary_columns(method, recall) | _build_average_recall_columns(recall)
            for method, recall in subset_recalls.items()
        ]
        tables.append(
            Table(
                f"Comparison with OpenCV {cv2.__version__}, on the first {len(opencv_samples)} images", rows
            )
        )
    settings = {
        "searches": [search.describe() for search in searches.values()],
        "opencv_images": len(opencv_samples),
    }
    note = (
        "Published values are for all of VOC2007 test. AR is average recall, and includes difficult objects."
    )
    return ExperimentResult(
        "Recall of proposals", len(samples), settings, tables, _build_plots(recalls), [note]
    )


def _measure_modes(
    context: ExperimentContext, searches: Mapping[str, Search], samples: Sequence[Sample]
) -> dict[str, Recall]:
    recalls: dict[str, Recall] = {}
    for mode, search in searches.items():
        coverage_function = partial(_compute_search_coverage, search, context.cache)
        recalls |= context.measure_recalls(mode, search.digest, coverage_function, samples, PROPOSAL_BUDGETS)
    return recalls


def _compute_search_coverage(search: Search, cache: Cache, sample: Sample) -> dict[str, Coverage]:
    return {str(search.mode): compute_coverage(sample.boxes, propose_for_file(search, cache, sample).boxes)}


def _compute_opencv_coverage(sample: Sample) -> dict[str, Coverage]:
    return {
        f"OpenCV {mode}": compute_coverage(sample.boxes, run_opencv_search(sample.read(), mode))
        for mode in OPENCV_MODES
    }


def _build_summary_columns(method: str, recall: Recall) -> dict[str, object]:
    return {
        "method": method,
        "windows": round(recall.mean_boxes()),
        "recall": recall.recall(),
        "MABO": recall.mabo(),
    }


def _build_average_recall_columns(recall: Recall) -> dict[str, object]:
    return {"AR at 100": recall.average_recall(100), "AR at 1,000": recall.average_recall(1000)}


def _build_overall_rows(recalls: Mapping[str, Recall]) -> list[dict[str, object]]:
    rows = [
        _build_summary_columns(mode, recall) | _PUBLISHED_MODES.get(mode, _PublishedMetrics()).to_columns()
        for mode, recall in recalls.items()
    ]
    return rows + [
        {"method": method, **metrics.to_columns()} for method, metrics in _PUBLISHED_BASELINES.items()
    ]


def _build_budget_rows(recalls: Mapping[str, Recall]) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = [
        {
            "method": mode,
            **_build_average_recall_columns(recall),
            **{f"recall at {budget:,}": recall.recall(budget) for budget in (100, 300, 1000)},
            f"windows for recall {_PAPER_RECALL}": recall.find_min_budget(_PAPER_RECALL),
        }
        for mode, recall in recalls.items()
    ]
    for method, (ar_at_100, ar_at_1000) in _PUBLISHED_AVERAGE_RECALL.items():
        rows.append({"method": f"{method} (published)", "AR at 100": ar_at_100, "AR at 1,000": ar_at_1000})
    return rows


def _build_plots(recalls: Mapping[str, Recall]) -> list[Plot]:
    recall_series, ar_series = {}, {}
    for mode, recall in recalls.items():
        budgets = np.geomspace(1, max(1, int(recall.proposal_counts.max())), 40).round().astype(int).tolist()
        recall_series[mode] = (
            [recall.mean_boxes(budget) for budget in budgets],
            [recall.recall(budget) for budget in budgets],
        )
        rows = recall.to_rows()
        ar_series[mode] = [row["mean_boxes"] for row in rows], [row["average_recall"] for row in rows]
    published_recall = {
        method: ([metrics.window_count], [metrics.recall])
        for method, metrics in {"ICCV 2011": _PUBLISHED_MODES["paper"], **_PUBLISHED_BASELINES}.items()
    }
    published_ar = {
        method: ([100, 1000], average_recalls)
        for method, average_recalls in _PUBLISHED_AVERAGE_RECALL.items()
    }
    return [
        Plot("recall", "windows per image", "recall", recall_series, published_recall, log_x=True),
        Plot("average-recall", "windows per image", "average recall", ar_series, published_ar, log_x=True),
    ]
