"""`seldet evaluate`"""

import argparse
import json
import math
from typing import Any

from ..evaluation import METRICS, Evaluation
from ..evaluation.recall import Recall
from ..workflows.evaluate import evaluate
from .options import (
    add_background_option,
    add_execution_options,
    add_overwrite_option,
    add_split_option,
    get_execution_options,
)
from .tables import print_evaluation, print_recall
from .threshold_option import add_threshold_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "datasets", nargs="+", metavar="DATASET", help="the ground truth; a model also needs the images"
    )
    parser.add_argument(
        "source",
        metavar="MODEL_OR_RESULTS",
        help="a model; VOC devkit, COCO, YOLO or JSON Lines results; or the output of `propose`",
    )
    add_split_option(parser, "test, else val, else all; excluding the model's training images")
    metric_help = "; ".join(f"{metric}: {description}" for metric, description in METRICS.items())
    parser.add_argument(
        "--metric", choices=METRICS, default="voc07", help=f"{metric_help} (default: %(default)s)"
    )
    parser.add_argument(
        "--overlap", type=float, metavar="X", help="the IoU threshold of the VOC metrics (default: 0.5)"
    )
    add_threshold_option(parser, "the model's thresholds; for results, their score cutoff, else 0.5")
    add_background_option(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--report", metavar="FILE.html", help="write an HTML report with curves, errors and example images"
    )
    add_overwrite_option(parser)
    add_execution_options(parser)


def run_command(args: argparse.Namespace) -> int:
    metrics: Evaluation | Recall = evaluate(
        args.datasets,
        args.source,
        args.split,
        metric=args.metric,
        overlap=args.overlap,
        threshold=args.threshold,
        unlabelled_as_background=args.unlabelled_as_background,
        report=args.report,
        overwrite=args.overwrite,
        **get_execution_options(args),
    )
    if args.json:
        record = _serialize_recall(metrics) if isinstance(metrics, Recall) else _serialize_evaluation(metrics)
        print(json.dumps(record | {"warnings": [str(problem) for problem in metrics.problems]}))
    elif isinstance(metrics, Recall):
        print_recall(metrics)
    else:
        print_evaluation(metrics)
    return 1 if any(problem.affects_ground_truth for problem in metrics.problems) else 0


def _serialize_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "map": evaluation.map,
        "metric": evaluation.metric,
        "overlap": evaluation.overlap,
        "ap": evaluation.ap,
        "precision": evaluation.precision,
        "recall": evaluation.recall,
        "f1": evaluation.f1,
        "trained_on": evaluation.trained_on,
        "unseen_map": evaluation.unseen_map,
        "left_out": evaluation.left_out,
        "thresholds": {  # JSON has no infinity
            class_name: threshold if math.isfinite(threshold) else None
            for class_name, threshold in evaluation.thresholds.items()
        },
        "images": len(evaluation.samples),
        **({"coco": evaluation.coco} if evaluation.coco else {}),
    }


def _serialize_recall(recall: Recall) -> dict[str, Any]:
    *budget_rows, overall_row = recall.to_rows()
    return overall_row | {
        "class_recall": recall.class_recall(),
        "class_abo": recall.class_abo(),
        "budgets": budget_rows,
    }
