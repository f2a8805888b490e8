"""`seldet reproduce`"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..experiments.context import ExperimentContext
from ..experiments.detection import BAG_OF_WORDS_PRESETS, run_detection_experiment
from ..experiments.diversification import run_colour_experiment, run_hierarchy_experiment
from ..experiments.exhaustive import DEFAULT_IMAGE_COUNT, run_exhaustive_experiment
from ..experiments.filtering import run_filter_experiment
from ..experiments.recall import OPENCV_IMAGE_COUNT, run_recall_experiment
from ..experiments.result import ExperimentResult, run_experiment
from ..experiments.segments import run_segments_experiment
from ..proposals import MODES
from ..runtime.parallel.workers import Workers
from .options import add_execution_options, add_overwrite_option, get_execution_options, parse_positive_int

type OptionSpecs = dict[str, dict[str, Any]]  # option name: keyword arguments of `add_argument`

_TRAIN_SPLIT_SPEC = {"default": "trainval", "metavar": "S", "help": "the training split (default: trainval)"}

# The first line of a function's docstring is its help text, and its options become its keyword arguments.
EXPERIMENTS: dict[str, tuple[Callable[..., ExperimentResult], OptionSpecs]] = {
    "hierarchy": (run_hierarchy_experiment, {}),
    "colour": (run_colour_experiment, {}),
    "recall": (
        run_recall_experiment,
        {
            "modes": {"nargs": "+", "choices": MODES, "default": MODES, "help": "default: all"},
            "opencv_images": {
                "type": int,
                "default": OPENCV_IMAGE_COUNT,
                "metavar": "N",
                "help": "run OpenCV, which is slow, on the first N images (default: %(default)s; 0 for none)",
            },
        },
    ),
    "segments": (run_segments_experiment, {}),
    "detection": (
        run_detection_experiment,
        {
            "presets": {
                "nargs": "+",
                "choices": BAG_OF_WORDS_PRESETS,
                "default": BAG_OF_WORDS_PRESETS,
                "help": "default: both",
            },
            "train_split": _TRAIN_SPLIT_SPEC,
        },
    ),
    "exhaustive": (
        run_exhaustive_experiment,
        {
            "images": {
                "type": parse_positive_int,
                "default": DEFAULT_IMAGE_COUNT,
                "metavar": "N",
                "help": "use the first N images (default: %(default)s)",
            },
            "model": {"help": "a model file from `detection` (default: train or resume the paper preset)"},
            "train_split": _TRAIN_SPLIT_SPEC,
        },
    ),
    "filter": (
        run_filter_experiment,
        {
            "results": {"required": True, "help": "a directory of a detector's VOC devkit results files"},
            "mode": {"choices": MODES, "default": "paper", "help": "default: %(default)s"},
        },
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="experiment", metavar="EXPERIMENT", required=True)
    for experiment_name, (experiment_function, option_specs) in EXPERIMENTS.items():
        summary = (experiment_function.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(experiment_name, help=summary, description=summary)
        subparser.add_argument(
            "root", type=Path, metavar="VOC_ROOT", help="a directory such as VOCdevkit/VOC2007"
        )
        subparser.add_argument(
            "--output",
            "-o",
            type=Path,
            required=True,
            metavar="DIR",
            help="the directory for tables and plots",
        )
        subparser.add_argument(
            "--split", default="test", metavar="S", help="the evaluation split (default: test)"
        )
        subparser.add_argument(
            "--limit", type=parse_positive_int, metavar="N", help="use only the first N images"
        )
        subparser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
        for option_name, option_spec in option_specs.items():
            subparser.add_argument(f"--{option_name.replace('_', '-')}", **option_spec)
        add_overwrite_option(subparser)
        add_execution_options(subparser)


def run_command(args: argparse.Namespace) -> int:
    experiment_function, option_specs = EXPERIMENTS[args.experiment]
    experiment = partial(
        experiment_function, **{option_name: getattr(args, option_name) for option_name in option_specs}
    )
    with Workers(**get_execution_options(args)) as workers:
        context = ExperimentContext(
            args.root, args.output, args.split, args.limit, args.seed, workers.cache, workers, args.overwrite
        )
        print(run_experiment(args.experiment, experiment, context), end="")
    return 0
