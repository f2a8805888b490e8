"""`seldet propose`"""

import argparse
import logging

from ..datasets import condense
from ..datasets.results.proposal_files import PROPOSAL_FORMATS
from ..proposals import DEFAULT_MODE, MODES
from ..proposals.search import DEFAULT_MAX_SIDE
from ..workflows.propose import propose
from .options import (
    add_execution_options,
    add_overwrite_option,
    add_split_option,
    get_execution_options,
    parse_positive_int,
)

logger = logging.getLogger("seldet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="an image, directory or dataset")
    parser.add_argument(
        "--output",
        "-o",
        metavar="OUT",
        help="the output file, or a directory for npy (default: JSON Lines on standard output)",
    )
    parser.add_argument(
        "--format", choices=PROPOSAL_FORMATS, help="default: json or mat by the suffix of OUT, else hdf5"
    )
    add_split_option(parser)
    parser.add_argument("--mode", choices=MODES, default=DEFAULT_MODE, help="default: %(default)s")
    parser.add_argument(
        "--max-boxes", type=parse_positive_int, metavar="N", help="keep the top N proposals per image"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="the random seed of the published modes' ranking (default: 0)"
    )
    size_group = parser.add_mutually_exclusive_group()
    size_group.add_argument(
        "--max-side",
        type=parse_positive_int,
        default=DEFAULT_MAX_SIDE,
        metavar="PX",
        help="downscale larger images to this longer side before the search (default: %(default)s)",
    )
    size_group.add_argument("--full-size", action="store_true", help="never downscale an image")
    parser.add_argument(
        "--min-side", type=parse_positive_int, metavar="PX", help="the minimum box side, after downscaling"
    )
    add_overwrite_option(parser)
    add_execution_options(parser)


def run_command(args: argparse.Namespace) -> int:
    problems = propose(
        args.inputs,
        args.output,
        args.split,
        format=args.format,
        mode=args.mode,
        max_boxes=args.max_boxes,
        seed=args.seed,
        max_side=None if args.full_size else args.max_side,
        min_side=args.min_side,
        overwrite=args.overwrite,
        **get_execution_options(args),
    )
    for problem in condense(problems):
        logger.error("%s", problem)
    return 1 if problems else 0
