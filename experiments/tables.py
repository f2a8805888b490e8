"""Result tables and their Markdown form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate


@dataclass(frozen=True)
class Table:
    """A titled table. Each of `rows` maps column names to values, and may omit columns."""

    title: str
    rows: Sequence[Mapping[str, Any]]

    def to_markdown(self) -> str:
        """Format the title as a level-2 heading, followed by the rows."""
        columns = list(dict.fromkeys(column for row in self.rows for column in row))
        cells = [[_format_cell(row.get(column)) for column in columns] for row in self.rows]
        return f"## {self.title}\n\n{tabulate(cells, columns, tablefmt='github', disable_numparse=True)}"

    def to_dict(self) -> dict[str, Any]:
        """Return the table's entry in the experiment's JSON file."""
        return {"title": self.title, "rows": self.rows}


def _format_cell(value: object) -> str:
    """Format by the value's type: tabulate has one format per column, but a column can mix counts and APs."""
    match value:
        case None:
            return "–"
        case float():
            return f"{value:.3f}"
        case int():
            return f"{value:,}"
        case _:
            return str(value)
