"""`seldet info`"""

import argparse
import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..detector import Detector
from .options import add_model_argument
from .tables import print_table

_METRIC_HEADERS = {"ap": "AP", "precision": "precision", "recall": "recall", "f1": "F1"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, with all training settings"
    )


def run_command(args: argparse.Namespace) -> int:
    model = Detector.load(args.model)
    if args.json:
        print(json.dumps(_serialize_model_info(model)))
    else:
        _print_model_info(model)
    return 0


def _serialize_model_info(model: Detector) -> dict[str, Any]:
    metadata = {key: value for key, value in model.training.items() if key != "fingerprints"}
    return metadata | {"version": model.version, "classes": model.classes, "thresholds": model.thresholds}


def _print_model_info(model: Detector) -> None:
    print(f"Trained by seldet {model.version}, with the {model.training.get('preset', 'unknown')} preset.\n")
    validation_columns = {
        header: class_metrics
        for metric, header in _METRIC_HEADERS.items()
        if (class_metrics := model.training.get(f"held_out_{metric}"))
    }
    _print_class_table(model.classes, {"threshold": model.thresholds} | validation_columns)
    if validation_columns:
        print(f"\nThe metrics are from {len(model.held_out)} validation images, excluded from training.")
    if cross_validation := model.training.get("cross_validation"):
        _print_cross_validation(model.classes, cross_validation)
    elif not validation_columns:
        print("\nThe model stores no validation metrics; `seldet evaluate` computes them.")


def _print_cross_validation(classes: Sequence[str], record: Mapping[str, Any]) -> None:
    lower_bound, upper_bound = record["map_interval"]
    print(
        f"\ncross-validated mAP (voc07): {record['map']:.3f}, "
        f"95% interval {lower_bound:.3f} to {upper_bound:.3f} "
        f"(images: {record['images']:,}{', split into regions' if record['by_region'] else ''})\n"
    )
    columns = {
        "AP": record["ap"],
        "AP low": {class_name: interval[0] for class_name, interval in record["ap_interval"].items()},
        "AP high": {class_name: interval[1] for class_name, interval in record["ap_interval"].items()},
    }
    columns |= {header: record[metric] for metric, header in _METRIC_HEADERS.items()}
    _print_class_table(classes, columns)


def _print_class_table(classes: Sequence[str], columns: Mapping[str, Mapping[str, float]]) -> None:
    rows = [
        [
            class_name,
            *(f"{column[class_name]:.3f}" if class_name in column else "-" for column in columns.values()),
        ]
        for class_name in classes
    ]
    print_table(["class", *columns], rows)
