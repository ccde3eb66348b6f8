"""A report as one table, whose first column names the breakdown, so that it can be filtered or pivoted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dashboard.reports.columns import OF_FINDINGS, OF_TRAFFIC
from dashboard.reports.formats.csv_text import OPENING, as_text, encode
from dashboard.reports.formats.sheets import Line, heading_of, line_of, lines_of
from dashboard.reports.report import Report
from dashboard.reports.tables import TOTAL, Table

_COLUMNS = tuple(dict.fromkeys((*OF_TRAFFIC, *OF_FINDINGS)))


def write(report: Report) -> bytes:
    return OPENING + encode(_rows(report))


def _rows(report: Report) -> Iterator[Sequence[object]]:
    yield ["Section", "Name", *map(heading_of, _COLUMNS), "Notes", "Where", "Fix"]
    total = line_of(report.timeline, TOTAL, report.totals)
    yield _row("Summary", report.timeline, replace(total, notes=f"{report.repricing} {total.notes}".strip()))
    for table in report.tables:
        yield from (_row(table.title, table, line) for line in lines_of(table))
    told = {"About": report.about, "Plan": report.plan_facts, "Verified fixes": report.fix_facts}
    for section, facts in (*told.items(), ("Method", report.method)):
        yield from (
            [section, as_text(name), *[None] * len(_COLUMNS), as_text(text), None, None] for name, text in facts
        )


def _row(section: str, table: Table, line: Line) -> list[object]:
    values = dict(zip(table.columns, line.values, strict=True))
    return [section, as_text(line.name), *map(values.get, _COLUMNS), line.notes, as_text(line.place), as_text(line.fix)]
