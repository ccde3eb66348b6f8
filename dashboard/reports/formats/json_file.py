"""A report for programs: unrounded, with null for what is unknown."""

from collections.abc import Sequence

import msgspec

from dashboard.buckets import time_of
from dashboard.reports.columns import OF_TRAFFIC, Column, as_json
from dashboard.reports.method import shares_of
from dashboard.reports.report import Report
from dashboard.reports.tables import Row
from prefixwatch.engine import RULES_AS_OF, price_source

_OF_A_FINDING = (
    "id", "kind", "status", "cause", "subject_kind", "subject", "environment", "agent", "provider",
    "first_seen", "last_seen", "fix",
)  # fmt: skip


def write(report: Report) -> bytes:
    selection = report.selection
    document = {
        "project": {"id": report.project.pk, "name": report.project.name, "synthetic": report.project.synthetic},
        "period": {"start": selection.start, "end": selection.end, "time_zone": report.time_zone},
        "filters": dict(selection.filters),
        "made_at": report.made_at,
        **({"repricing": report.repricing} if report.repricing else {}),
        "totals": as_json(OF_TRAFFIC, report.totals),
        "plan": report.plan,
        "findings": [_row(report.findings.columns, row) for row in report.findings.rows],
        "breakdowns": {table.key: [_row(table.columns, row) for row in table.rows] for table in report.breakdowns},
        "timeline": {"step": report.timeline.key, "rows": [_row(OF_TRAFFIC, row) for row in report.timeline.rows]},
        "method": {
            "prices": price_source(),
            "rules_as_of": RULES_AS_OF,
            **shares_of(report.totals),
            "notes": dict(report.method),
        },
    }
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def _row(columns: Sequence[Column], row: Row) -> dict[str, object]:
    identity = {key: getattr(row.finding, key) for key in _OF_A_FINDING} if row.finding else {"value": row.value}
    if row.finding:
        releases = row.releases or [""]
        identity |= {"first_release": releases[0], "last_release": releases[-1]}
    if row.hours:
        identity |= {"start": time_of(row.hours.start), "end": time_of(row.hours.stop)}
    return {"name": row.name, **identity, **as_json(columns, row.figures)}
