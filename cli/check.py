"""`seldet check`"""

import argparse
import json
from typing import Any

from ..datasets.report import DatasetReport
from ..workflows.check import check
from .options import add_background_option, add_execution_options, add_split_option, get_execution_options
from .tables import print_table

_MAX_PRINTED_DUPLICATES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "datasets", nargs="+", metavar="DATASET", help="a directory, a COCO JSON file or a data.yaml"
    )
    add_split_option(parser)
    add_background_option(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object that lists every problem")
    add_execution_options(parser)


def run_command(args: argparse.Namespace) -> int:
    dataset_report = check(
        args.datasets,
        args.split,
        unlabelled_as_background=args.unlabelled_as_background,
        **get_execution_options(args),
    )
    if args.json:
        print(json.dumps(_serialize_report(dataset_report)))
    else:
        _print_report(dataset_report)
    return 1 if dataset_report.problems or dataset_report.duplicates else 0


def _serialize_report(dataset_report: DatasetReport) -> dict[str, Any]:
    return {
        "images": dataset_report.images,
        "splits": dataset_report.splits,
        "classes": {
            class_name: {
                "images": statistics.images,
                "objects": statistics.objects,
                "difficult": statistics.difficult,
                "sides": statistics.sides,
            }
            for class_name, statistics in dataset_report.classes.items()
        },
        "problems": dataset_report.problems,
        "duplicates": dataset_report.duplicates,
        "model_labelled": dataset_report.model_labelled,
        "all_problems": dataset_report.all_problems,
    }


def _print_report(dataset_report: DatasetReport) -> None:
    _print_list("Problems", dataset_report.problems, len(dataset_report.all_problems))
    split_sizes = ", ".join(f"{split} {image_count}" for split, image_count in dataset_report.splits.items())
    print(f"\nUsable images: {dataset_report.images}" + (f" ({split_sizes})" if split_sizes else ""))
    print(
        f"Model-labelled, and not used: {dataset_report.model_labelled}\n"
        if dataset_report.model_labelled
        else ""
    )
    header = ["class", "images", "objects", "difficult or excluded", "min size", "median size", "max size"]
    rows = [
        [class_name, statistics.images, statistics.objects, statistics.difficult]
        + [f"{box_size:.0f} px" for box_size in statistics.sides]
        for class_name, statistics in dataset_report.classes.items()
    ]
    print_table(header, rows)
    print("A box's size is the square root of its area.\n")
    _print_list(
        "Images duplicated across splits",
        dataset_report.duplicates[:_MAX_PRINTED_DUPLICATES],
        len(dataset_report.duplicates),
    )


def _print_list(title: str, lines: list[str], total_count: int) -> None:
    footer = ["--json lists all of them."] if len(lines) < total_count else []
    print(f"{title}: {total_count or 'none'}", *lines, *footer, sep="\n  ")
