"""`seldet train`"""

import argparse
import logging
from dataclasses import Field, fields
from typing import Any, get_args

from ..datasets.results.output_checks import check_output
from ..runtime.files import normalize_text
from ..training import PRESETS, Recipe, train
from .options import (
    add_background_option,
    add_execution_options,
    add_overwrite_option,
    add_split_option,
    get_execution_options,
)

logger = logging.getLogger("seldet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # The generated usage would fill the first screen with the advanced options.
    parser.usage = "%(prog)s DATASET [DATASET ...] -o MODEL [options]"
    recipe_fields = {field.name: field for field in fields(Recipe)}
    parser.add_argument(
        "datasets", nargs="+", metavar="DATASET", help="a directory of images with VOC, COCO or YOLO labels"
    )
    parser.add_argument("--output", "-o", required=True, metavar="MODEL", help="the model file to write")
    add_split_option(parser, "trainval, else train; with no splits, about 80%% of the images")
    parser.add_argument(
        "--preset",
        choices=PRESETS,
        default="default",
        help="paper is the published configuration; deep adds a pretrained network",
    )
    _add_recipe_option(parser, recipe_fields.pop("classes"))
    parser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    add_background_option(parser)
    add_overwrite_option(parser)
    add_execution_options(parser)
    advanced_group = parser.add_argument_group(
        "advanced", "These override the preset's settings. Separate list items with commas or spaces."
    )
    for field in recipe_fields.values():
        _add_recipe_option(advanced_group, field)


def run_command(args: argparse.Namespace) -> int:
    check_output(args.output, "model", args.overwrite, hdf5=True)
    overrides = {field.name: getattr(args, field.name) for field in fields(Recipe) if field.name in args}
    model = train(
        args.datasets,
        args.split,
        args.preset,
        seed=args.seed,
        unlabelled_as_background=args.unlabelled_as_background,
        **get_execution_options(args),
        **overrides,
    )
    model.save(args.output)
    logger.info("wrote %s", args.output)
    return 0


class _ListAction(argparse.Action):
    """Parse a space- or comma-separated list into a tuple. `const` is the item type."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        items = [item.strip() for argument in values for item in argument.split(",") if item.strip()]
        try:
            setattr(namespace, self.dest, tuple(self.const(normalize_text(item)) for item in items))
        except ValueError:
            raise argparse.ArgumentError(
                self, f"must be a list of numbers, got {' '.join(values)!r}"
            ) from None


def _add_recipe_option(parser: argparse._ActionsContainer, field: Field[Any]) -> None:
    """Add the option that overrides one field of `Recipe`. Unless given, it is absent from the namespace."""
    option_spec: dict[str, Any]
    if isinstance(field.default, bool):
        option_spec = {"action": argparse.BooleanOptionalAction}
    elif isinstance(field.default, tuple):
        option_spec = {
            "action": _ListAction,
            "nargs": "+",
            "const": get_args(field.type)[0],
            "metavar": "ITEM",
        }
    else:
        option_spec = {"type": field.type, "metavar": "NAME" if field.type is str else "N"}
    option_string = "--" + field.name.replace("_", "-")
    parser.add_argument(option_string, default=argparse.SUPPRESS, help=_format_help(field), **option_spec)


def _format_help(field: Field[Any]) -> str:
    """Return a field's description, its default, and its value in each preset that differs."""
    preset_descriptions = []
    for preset, recipe in PRESETS.items():
        setting = getattr(recipe, field.name)
        if setting != () and (preset == "default" or setting != field.default):
            preset_descriptions.append(
                f"{preset}: {','.join(map(str, setting)) if isinstance(setting, tuple) else setting}"
            )
    description = str(field.metadata["help"]).replace("%", "%%")
    return f"{description} ({'; '.join(preset_descriptions)})" if preset_descriptions else description
