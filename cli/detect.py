"""`seldet detect`"""

import argparse

from ..datasets.results.writers import RESULT_FORMATS
from ..workflows.detect.drawing import MAX_EXPLANATIONS_PER_IMAGE
from ..workflows.detect.run import detect_images
from .options import (
    add_execution_options,
    add_model_argument,
    add_overwrite_option,
    add_split_option,
    get_execution_options,
    parse_positive_int,
)
from .threshold_option import add_threshold_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="an image, video, directory or dataset")
    add_split_option(parser)
    add_threshold_option(parser, "the model's thresholds; none for --format voc")
    parser.add_argument(
        "--format",
        choices=RESULT_FORMATS,
        help="JSON Lines (default), a CSV table of boxes (default for OUT.csv) or of counts, VOC devkit or "
        "COCO results, or VOC XML or YOLO labels for review",
    )
    parser.add_argument(
        "--output",
        "-o",
        metavar="OUT",
        help="a directory for voc, xml and yolo; otherwise a file (default: standard output)",
    )
    parser.add_argument(
        "--tiles",
        action=argparse.BooleanOptionalAction,
        help="use tiled inference on large images, with tiles the size of the training images "
        "(default: chosen by the model)",
    )
    parser.add_argument(
        "--every", type=parse_positive_int, default=1, metavar="N", help="process every Nth frame of a video"
    )
    parser.add_argument("--draw", metavar="DIR", help="save annotated images and videos in this directory")
    parser.add_argument(
        "--explain",
        action="store_true",
        help=f"with --draw, also save attribution maps of the top {MAX_EXPLANATIONS_PER_IMAGE} detections",
    )
    add_overwrite_option(parser)
    add_execution_options(parser)


def run_command(args: argparse.Namespace) -> int:
    problems = detect_images(
        args.model,
        args.inputs,
        args.split,
        output=args.output,
        format=args.format,
        threshold=args.threshold,
        tiles=args.tiles,
        every=args.every,
        draw=args.draw,
        explain=args.explain,
        overwrite=args.overwrite,
        **get_execution_options(args),
    )
    return 1 if problems else 0
