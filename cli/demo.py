"""`seldet demo`"""

import argparse
from pathlib import Path

from ..workflows.demo import run_demo
from .options import add_execution_options
from .tables import print_evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        "-o",
        type=Path,
        default="seldet-demo",
        metavar="DIR",
        help="the output directory (default: %(default)s)",
    )
    add_execution_options(parser, include_scheduler=False)


def run_command(args: argparse.Namespace) -> int:
    evaluation = run_demo(args.output, args.jobs, args.cache, progress=not args.quiet)
    print(f"On {len(evaluation.samples)} test images:\n")
    print_evaluation(evaluation)
    print(f"\nDrawn detections: {args.output / 'detections'}")
    print(f"Report:           {args.output / 'report.html'}")
    print(f"Model:            {args.output / 'model.h5'}")
    return 0
