"""Result plots and their rendering to PNG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

from ..imaging.io.signature import SIGNATURE
from ..runtime.files import atomic_write

type Series = tuple[Sequence[Any], Sequence[Any]]  # x values and y values


@dataclass(frozen=True)
class Plot:
    """A line plot or a grouped bar chart.

    Attributes
    ----------
    name : str
        Stem of the PNG file name.
    x_label, y_label : str
    measured_series : mapping of str to Series
        Legend label to data, drawn as lines or bars.
    published_series : mapping of str to Series
        Values from the literature, drawn as markers.
    log_x : bool
        Use a logarithmic x axis.
    is_bar_chart : bool
        Draw `measured_series` as grouped bars. The x values are then category names.
    """

    name: str
    x_label: str
    y_label: str
    measured_series: Mapping[str, Series]
    published_series: Mapping[str, Series] = field(default_factory=dict)
    log_x: bool = False
    is_bar_chart: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the plot's entry in the experiment's JSON file."""
        return {
            "name": self.name,
            "x_label": self.x_label,
            "y_label": self.y_label,
            "lines": self.measured_series,
            "published": self.published_series,
            "log_x": self.log_x,
            "bars": self.is_bar_chart,
        }


def make_series[Key](points: Mapping[Key, float]) -> Series:
    """Split a mapping of x to y into its x values and y values."""
    return list(points), list(points.values())


def save_plot(plot: Plot, path: Path, title: str) -> None:
    """Render `plot` to the PNG file `path`."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for series_index, (label, (x, y)) in enumerate(plot.measured_series.items()):
        if plot.is_bar_chart:
            bar_width = 0.8 / len(plot.measured_series)
            positions = [i - 0.4 + (series_index + 0.5) * bar_width for i in range(len(x))]
            axes.bar(positions, y, bar_width, label=label)
            axes.set_xticks(range(len(x)), x, rotation=60, ha="right", rotation_mode="anchor")
        else:
            axes.plot(x, y, marker="." if len(x) < 20 else "", label=label)
    for marker, (label, (x, y)) in zip(cycle("o^sDvP*X"), plot.published_series.items()):
        axes.plot(x, y, marker, color="black", fillstyle="none", label=f"{label} (published)")
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, title=title, axisbelow=True)
    if plot.log_x:
        axes.set_xscale("log")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=90, metadata={"Software": SIGNATURE.decode()})
