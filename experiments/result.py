"""An experiment's result, and its output as Markdown, JSON and plots with the run's metadata.

`datasets/results/output_checks.py` identifies these outputs by the first two JSON keys, and by the Markdown
heading and footer.
"""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import __version__
from ..datasets.results.output_checks import check_replacement
from ..runtime.files import atomic_write, check_writable
from .context import ExperimentContext
from .hardware import describe_hardware
from .plots import Plot, save_plot
from .tables import Table

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ExperimentResult:
    """The return value of an experiment.

    Attributes
    ----------
    title : str
    image_count : int
        Number of evaluated images.
    settings : mapping
        JSON-serialisable parameters of the experiment.
    tables : sequence of Table
    plots : sequence of Plot
    notes : sequence of str
        Paragraphs on how to interpret the tables.
    """

    title: str
    image_count: int
    settings: Mapping[str, Any]
    tables: Sequence[Table]
    plots: Sequence[Plot] = ()
    notes: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the result's entries in the experiment's JSON file."""
        return {
            "title": self.title,
            "images": self.image_count,
            "settings": self.settings,
            "tables": [table.to_dict() for table in self.tables],
            "plots": [plot.to_dict() for plot in self.plots],
            "notes": self.notes,
        }


def run_experiment(
    name: str, experiment: Callable[[ExperimentContext], ExperimentResult], context: ExperimentContext
) -> str:
    """Run an experiment, and write `name.md`, `name.json` and its plots to the output directory.

    Parameters
    ----------
    name : str
        Stem of the output file names.
    experiment : callable
        Called once, with `context`.
    context : ExperimentContext

    Returns
    -------
    str
        The content of `name.md`.
    """
    directory = context.output_directory
    markdown_path, json_path = directory / f"{name}.md", directory / f"{name}.json"
    check_writable(directory, is_directory=True)
    for path in markdown_path, json_path:
        check_replacement(path, "experiment results", context.overwrite)

    start_time = time.perf_counter()
    result = experiment(context)
    metadata = {
        "dataset": context.root.resolve().name,
        "split": context.split,
        "limit": context.limit,
        "seed": context.seed,
        "seldet": __version__,
        "hardware": describe_hardware(),
        "jobs": context.workers.jobs,
        "seconds": round(time.perf_counter() - start_time, 1),
    }

    record = {"format_version": FORMAT_VERSION, "experiment": name, **metadata, **result.to_dict()}
    markdown = _format_markdown(result, metadata)
    for path, content in (markdown_path, markdown), (json_path, json.dumps(record, indent=1) + "\n"):
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(content, encoding="utf-8")
    for plot in result.plots:
        save_plot(plot, directory / f"{plot.name}.png", _describe_dataset(result, metadata))
    return markdown


def _describe_dataset(result: ExperimentResult, metadata: Mapping[str, Any]) -> str:
    limit_note = "" if metadata["limit"] is None else f" (subset: --limit {metadata['limit']})"
    return f"{metadata['dataset']} {metadata['split']}, {result.image_count:,} images{limit_note}"


def _format_markdown(result: ExperimentResult, metadata: Mapping[str, Any]) -> str:
    footer = (
        f"seldet {metadata['seldet']}, seed {metadata['seed']}; {metadata['hardware']}; "
        f"{metadata['jobs']} jobs; {metadata['seconds']} s, excluding the computation of cached results."
    )
    blocks = [
        f"# {result.title}",
        f"{_describe_dataset(result, metadata)}.",
        *(table.to_markdown() for table in result.tables),
        *(f"![{plot.y_label} by {plot.x_label}]({plot.name}.png)" for plot in result.plots),
        *result.notes,
        f"Settings: `{json.dumps(result.settings)}`",
        footer,
    ]
    return "\n\n".join(blocks) + "\n"
