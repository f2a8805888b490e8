"""Matching, average precision, proposal recall and the HTML report."""

from .curves import METRICS, compute_average_precision, compute_precision_recall
from .detection_metrics import evaluate_detections, evaluate_rows
from .matching import MATCH_IOU, Matches, Outcome, match_detections
from .results import ClassResult, Evaluation

__all__ = [
    "MATCH_IOU",
    "METRICS",
    "ClassResult",
    "Evaluation",
    "Matches",
    "Outcome",
    "compute_average_precision",
    "compute_precision_recall",
    "evaluate_detections",
    "evaluate_rows",
    "match_detections",
]
