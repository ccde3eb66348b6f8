"""A report as a workbook: a summary, and a sheet for each breakdown."""

import io
import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from rich.cells import cell_len

from dashboard.reports.columns import Column
from dashboard.reports.formats.sheets import Line, Value, heading_of, line_of, lines_of
from dashboard.reports.report import Report
from dashboard.reports.tables import TOTAL, Table

if TYPE_CHECKING:
    from xlsxwriter import Workbook

_NUMBER_FORMATS = {"count": "#,##0", "tokens": "#,##0", "dollars": '"$"#,##0.0000', "share": "0.0%"}
_HEADING = {"bold": True, "bg_color": "#EEEDF9", "bottom": 1, "text_wrap": True, "valign": "vcenter"}
_TOTAL = {"bold": True, "top": 1}
_FACT_CHARS, _NAME_CHARS, _FIX_CHARS, _PADDING_CHARS, _LINE_POINTS = 40, 50, 90, 4, 15
_MAX_ROW_POINTS = 409
_MAX_CELL_CHARS = 32_767 // 2
"""Excel's limit, which counts some characters twice."""
# XlsxWriter escapes control characters, but these are no more welcome in XML.
_NOT_XML = dict.fromkeys((0xFFFE, 0xFFFF), "\ufffd")


class _Sheet:
    def __init__(self, book: "Workbook", name: str) -> None:
        self._format = cache(lambda **style: book.add_format(style))
        self.page = book.add_worksheet(name)
        self._heights: dict[int, int] = {}

    def put(self, row: int, column: int, value: Value, **style: object) -> None:
        """Text is always written as text, whatever it looks like."""
        cell_format = self._format(**{"valign": "top", **style})
        if isinstance(value, Decimal):
            self.page.write_number(row, column, float(value), cell_format)
        elif not value:
            self.page.write_blank(row, column, None, cell_format)
        elif (text := _fit_for_a_cell(value)).startswith("<r>"):
            # XlsxWriter would copy it into the file as markup, so it goes in pieces.
            self.page.write_rich_string(row, column, *text[:2], text[2:], cell_format)
        else:
            self.page.write_string(row, column, text, cell_format)

    def put_wrapped(self, row: int, column: int, text: str, width: int, **style: object) -> None:
        """Spreadsheets do not all make a row as high as its text needs."""
        self.put(row, column, text, text_wrap=True, **style)
        lines = sum(math.ceil(cell_len(line) / (width - _PADDING_CHARS)) for line in text.splitlines())
        self._heights[row] = max(lines, self._heights.get(row, 1))
        self.page.set_row(row, min(_MAX_ROW_POINTS, _LINE_POINTS * self._heights[row]))


def write(report: Report) -> bytes:
    from xlsxwriter import Workbook  # not sooner, since it takes 3 MB in a server that may never write one

    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True}) as book:
        _summary(_Sheet(book, "Summary"), report)
        for table in report.tables:
            _breakdown(_Sheet(book, table.title), table)
    return buffer.getvalue()


def _summary(sheet: _Sheet, report: Report) -> None:
    sheet.page.hide_gridlines(2)
    sheet.page.fit_to_pages(1, 0)
    sheet.page.set_row(0, 2 * _LINE_POINTS)
    sheet.page.set_column(0, 0, _FACT_CHARS)
    sheet.page.set_column(1, 1, 18)
    sheet.page.set_column(2, 2, _FIX_CHARS - 18)
    sheet.put(0, 0, "Prompt cache report", bold=True, font_size=16)
    row = _facts(sheet, 1, report.about)
    total = line_of(report.timeline, TOTAL, report.totals)
    sheet.put(row + 1, 0, "Totals", **_HEADING)
    sheet.put(row + 1, 1, None, **_HEADING)
    row += 2
    for column, value in zip(report.timeline.columns, total.values, strict=True):
        sheet.put(row, 0, heading_of(column))
        sheet.put(row, 1, value, align="right", num_format=_number_format(column, [value]))
        row += 1
    row = _facts(sheet, row, [("Notes", total.notes)] if total.notes else [])
    told = {
        "Plan": report.plan_facts,
        "Verified fixes": report.fix_facts,
        "How the figures were reached": report.method,
    }
    for heading, facts in told.items():
        if facts:
            sheet.put(row + 1, 0, heading, **_HEADING)
            sheet.put(row + 1, 1, None, **_HEADING)
            row = _facts(sheet, row + 2, facts)


def _facts(sheet: _Sheet, start: int, facts: Sequence[tuple[str, str]]) -> int:
    """Gives the next free row."""
    for row, (name, text) in enumerate(facts, start):
        sheet.put_wrapped(row, 0, name, _FACT_CHARS)
        sheet.page.merge_range(row, 1, row, 2, "")
        sheet.put_wrapped(row, 1, text, _FIX_CHARS)
    return start + len(facts)


def _breakdown(sheet: _Sheet, table: Table) -> None:
    lines = list(lines_of(table))
    texts = {"Notes": [line.notes for line in lines]}
    if table.key == "finding":
        texts = {"Where": [line.place for line in lines], "Fix": [line.fix for line in lines], **texts}
    _text_column(sheet, 0, table.key.capitalize(), [line.name for line in lines], _NAME_CHARS)
    for place, column in enumerate(table.columns):
        _number_column(sheet, place, column, lines)
    for place, (heading, values) in enumerate(texts.items(), 1 + len(table.columns)):
        _text_column(sheet, place, heading, values, _FIX_CHARS, indent=1)
    sheet.page.set_row(0, 3 * _LINE_POINTS)
    sheet.page.freeze_panes(1, 1)
    sheet.page.set_landscape()
    sheet.page.fit_to_pages(2, 0)
    sheet.page.repeat_rows(0)
    sheet.page.repeat_columns(0)


def _text_column(sheet: _Sheet, place: int, heading: str, texts: list[str], widest: int, indent: int = 0) -> None:
    width = min(widest, max(12, *map(cell_len, texts)) + _PADDING_CHARS)
    sheet.page.set_column(place, place, width)
    sheet.put(0, place, heading, align="left", indent=indent, **_HEADING)
    for row, text in enumerate(texts, 1):
        sheet.put_wrapped(row, place, text, width, align="left", indent=indent, **_TOTAL if row == len(texts) else {})


def _number_column(sheet: _Sheet, place: int, column: Column, lines: list[Line]) -> None:
    values = [line.values[place] for line in lines]
    widest = max((len(f"{value:,}") for value in values if isinstance(value, Decimal)), default=0)
    style = {"align": "right", "num_format": _number_format(column, values)}
    sheet.page.set_column(place + 1, place + 1, max(15, widest + 5))
    sheet.put(0, place + 1, heading_of(column), align="right", **_HEADING)
    for row, value in enumerate(values, 1):
        sheet.put(row, place + 1, value, **style, **_TOTAL if row == len(values) else {})


def _number_format(column: Column, values: Sequence[Value]) -> str:
    has_fractions = column.kind == "count" and any(isinstance(value, Decimal) and value % 1 for value in values)
    return "#,##0.00" if has_fractions else _NUMBER_FORMATS[column.kind]


def _fit_for_a_cell(text: str) -> str:
    return (text if len(text) <= _MAX_CELL_CHARS else f"{text[: _MAX_CELL_CHARS - 1]}…").translate(_NOT_XML)
