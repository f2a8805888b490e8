"""Arguments and options that several commands share."""

import argparse
from typing import Any


def parse_positive_int(text: str) -> int:
    """Parse a count; for use as an argparse `type`."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, got {text!r}")
    return int(text)


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    """Add the positional argument MODEL."""
    parser.add_argument(
        "model", metavar="MODEL", help="a model file from `seldet train`, or `voc` for the pretrained model"
    )


def add_split_option(parser: argparse.ArgumentParser, default_description: str = "all images") -> None:
    """Add `--split`."""
    parser.add_argument(
        "--split",
        metavar="S",
        help=f"a split name, or a text file that lists images (default: {default_description})",
    )


def add_background_option(parser: argparse.ArgumentParser) -> None:
    """Add `--unlabelled-as-background`."""
    parser.add_argument(
        "--unlabelled-as-background",
        action="store_true",
        help="treat an image without a label file as having no objects",
    )


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    """Add `--overwrite`."""
    parser.add_argument(
        "--overwrite", action="store_true", help="allow replacing files that are not seldet's earlier output"
    )


def add_cache_option(parser: argparse._ActionsContainer) -> None:
    """Add `--cache`."""
    parser.add_argument(
        "--cache",
        metavar="DIR",
        help="the directory of intermediate results, for reuse and resuming "
        "(default: $SELDET_CACHE, else the user's cache directory)",
    )


def add_execution_options(parser: argparse.ArgumentParser, include_scheduler: bool = True) -> None:
    """Add `--jobs`, `--cache`, `--scheduler` and `--quiet`."""
    group = parser.add_argument_group("execution")
    group.add_argument(
        "--jobs",
        "-j",
        type=parse_positive_int,
        metavar="N",
        help="the total thread count (default: all cores)",
    )
    add_cache_option(group)
    if include_scheduler:
        group.add_argument("--scheduler", metavar="ADDRESS", help="run on this dask.distributed cluster")
    group.add_argument("--quiet", "-q", action="store_true", help="disable progress bars")


def get_execution_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `add_execution_options` as the keyword arguments that every workflow takes."""
    return {"jobs": args.jobs, "cache": args.cache, "scheduler": args.scheduler, "progress": not args.quiet}
