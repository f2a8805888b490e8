"""Figure 7, left, of the ICCV paper: proposals as a filter on another detector's output."""

from functools import partial
from pathlib import Path

import numpy as np

from ..datasets.results.readers import read_results
from ..evaluation import evaluate_rows
from ..imaging.boxes import compute_iou_matrix
from ..proposals.search import Search
from ..runtime.files import PathLike
from ..workflows.propose import propose_for_file
from .context import ExperimentContext
from .plots import Plot, make_series
from .result import ExperimentResult
from .tables import Table

MIN_PROPOSAL_IOU = 0.8
_PUBLISHED_MAP = 0.323, 0.296  # unfiltered, filtered


def run_filter_experiment(
    context: ExperimentContext, results: PathLike, mode: str = "paper"
) -> ExperimentResult:
    """Figure 7, left: another detector's AP, keeping only boxes with an IoU of 0.8 or more with a proposal.

    Parameters
    ----------
    context : ExperimentContext
    results : path-like
        The detector's results, in any format that `read_results` accepts.
    mode : str
        The search mode of the proposals.

    Returns
    -------
    ExperimentResult
    """
    dataset, search = context.load_split(), Search(mode, seed=context.seed)
    detections = read_results(results, dataset)
    proposals_per_image = context.workers.map(
        partial(propose_for_file, search, context.cache), dataset.samples, mode
    )
    is_kept = np.zeros(len(detections.scores), bool)
    for image_index, proposals in enumerate(proposals_per_image):
        rows = np.flatnonzero(detections.image_indices == image_index)
        ious = compute_iou_matrix(detections.boxes[rows], proposals.boxes)
        is_kept[rows] = ious.max(axis=1) >= MIN_PROPOSAL_IOU
    columns = detections.image_indices, detections.boxes, detections.scores, detections.labels
    full_evaluation = evaluate_rows(dataset.samples, *columns)
    filtered_evaluation = evaluate_rows(dataset.samples, *(column[is_kept] for column in columns))  # type: ignore[arg-type]

    summary_rows = [
        _build_row("detections", len(is_kept), int(is_kept.sum())),
        _build_row("mAP (voc07)", full_evaluation.map, filtered_evaluation.map),
        _build_row("mAP of Felzenszwalb's part-based models (published)", *_PUBLISHED_MAP),
    ]
    class_rows = [
        _build_row(class_name, ap, filtered_evaluation.ap[class_name])
        for class_name, ap in full_evaluation.ap.items()
    ]
    ap_series = {
        "all boxes": make_series(full_evaluation.ap),
        "filtered": make_series(filtered_evaluation.ap),
    }
    note = (
        "The paper filtered windows before NMS. Results files contain only the output of NMS, so here a "
        "neighbouring window cannot replace one that the filter removes."
    )
    return ExperimentResult(
        "Proposals as a filter on another detector",
        len(dataset),
        {"results": Path(results).name, "search": search.describe(), "min_overlap": MIN_PROPOSAL_IOU},
        [Table("All classes", summary_rows), Table("AP by class", class_rows)],
        [Plot("filter", "class", "AP (voc07)", ap_series, is_bar_chart=True)],
        [note, *(f"Warning: {problem}" for problem in detections.problems)],
    )


def _build_row(row_label: str, unfiltered_value: float, filtered_value: float) -> dict[str, object]:
    return {"": row_label, "all boxes": unfiltered_value, "filtered": filtered_value}
