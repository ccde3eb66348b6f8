"""A breakdown as a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dashboard.reports.columns import Column
from ingest.models import Finding
from ingest.queries import Figures

TOTAL = "Total"


@dataclass(frozen=True)
class Row:
    value: str
    """As filters and results spell it."""
    name: str
    figures: Figures
    finding: Finding | None = None
    releases: Sequence[str] = ()
    """Those in which the finding has calls within the report, oldest first."""
    hours: range = range(0)
    """Those that a row of the timeline sums."""


@dataclass(frozen=True)
class Table:
    key: str
    """What it is broken down by."""
    columns: Sequence[Column]
    rows: Sequence[Row]
    total: Figures

    @property
    def title(self) -> str:
        return "Findings" if self.key == "finding" else f"By {self.key}"

    def abridged(self, most_rows: int) -> "Table":
        """The brief columns and the first rows, with the others summed in a last one."""
        rows = list(self.rows)
        if len(rows) > most_rows:
            rest = rows[most_rows - 1 :]
            rows[most_rows - 1 :] = [Row("", f"{len(rest):,} more", Figures.total(row.figures for row in rest))]
        return replace(self, columns=[column for column in self.columns if column.brief], rows=rows)
