"""The `--threshold` option. It is not in `options.py`, so that other commands do not import the detector."""

import argparse
from typing import Any

from ..detector.thresholds import WILDCARD_CLASS
from ..runtime.files import normalize_text


def add_threshold_option(parser: argparse.ArgumentParser, default_description: str) -> None:
    """Add `--threshold`, whose parsed value is None or a mapping for `resolve_thresholds`."""
    parser.add_argument(
        "--threshold",
        type=_parse_threshold,
        action=_UpdateMappingAction,
        metavar="[CLASS=]T",
        help=f"the minimum score, from 0 to 1; repeat it to set it by class (default: {default_description})",
    )


def _parse_threshold(text: str) -> dict[str, float]:
    class_name, _, threshold_text = text.rpartition("=")
    try:
        return {normalize_text(class_name) or WILDCARD_CLASS: float(threshold_text)}
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number or CLASS=number, got {text!r}") from None


class _UpdateMappingAction(argparse.Action):
    """Merge the mappings from repeated occurrences of an option. The last value of a key takes precedence."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | values)
