"""Plain-text tables for the terminal."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

from ..evaluation import MATCH_IOU, Evaluation
from ..evaluation.coco import COCO_METRICS
from ..evaluation.recall import Recall


def print_evaluation(evaluation: Evaluation) -> None:
    """Print each class's AP, and its precision, recall and F1 at its threshold; then the mean metrics."""
    class_rows = [
        [
            class_name,
            class_result.object_count,
            f"{evaluation.ap[class_name]:.4f}",
            f"{class_result.threshold:.2f}",
        ]
        + [
            f"{metric_value:.3f}"
            for metric_value in (class_result.precision, class_result.recall, class_result.f1)
        ]
        for class_name, class_result in evaluation.classes.items()
    ]
    iou_suffix = "" if evaluation.overlap == MATCH_IOU else f", IoU {evaluation.overlap:g}"
    mean_metrics = {f"mAP ({evaluation.metric}{iou_suffix})": evaluation.map} | {
        COCO_METRICS[metric]: metric_value
        for metric, metric_value in evaluation.coco.items()
        if metric != "ap" and metric_value is not None
    }
    mean_rows = [[title, "", f"{metric_value:.4f}"] for title, metric_value in mean_metrics.items()]
    print_table(
        ["class", "objects", "AP", "threshold", "precision", "recall", "F1"], [*class_rows, *mean_rows]
    )


def print_recall(recall: Recall) -> None:
    """Print the recall, MABO and average recall of proposals at each proposal budget."""
    rows = [
        [row["max_boxes"] or "all", f"{row['mean_boxes']:.0f}"]
        + [f"{row[metric]:.3f}" for metric in ("recall", "mabo", "average_recall")]
        for row in recall.to_rows()
    ]
    print_table(["max boxes", "boxes per image", "recall", "MABO", "average recall"], rows)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with the first column left-aligned and the others right-aligned."""
    # The header is passed as a row, because tabulate adds padding to its `headers`.
    table = tabulate(
        [header, *rows],
        tablefmt="plain",
        disable_numparse=True,  # class names such as "007" and "1e3" must stay text
        colglobalalign="right",
        colalign=["left"],
    )
    print(table)
