"""The one report from which the page, every file and the email are made."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.utils import dateformat, timezone

from dashboard import formatting
from dashboard.buckets import day_start
from dashboard.filters import Selection
from dashboard.reports.columns import OF_FINDINGS, OF_TRAFFIC, Column
from dashboard.reports.method import explain
from dashboard.reports.plan import fix_facts, lead_of, plan_facts
from dashboard.reports.tables import Row, Table
from dashboard.reports.timeline import timeline_of
from ingest.dimensions import BREAKDOWNS, DIMENSIONS
from ingest.models import Finding, Project
from ingest.queries import (
    Figures,
    FixRow,
    Scope,
    breakdown,
    fix_rows,
    plan_of,
    plans_held,
    price_notice,
    release_times,
    tags_by_key,
    totals,
)
from ingest.storage import sql
from prefixwatch.schema.plan import Plan

_FIRST = ("provider", "model", "agent", "capability", "release")
_BREAKDOWNS = tuple(dict.fromkeys((*_FIRST, *BREAKDOWNS)))


@dataclass(frozen=True)
class Report:
    project: Project
    selection: Selection
    period: str
    """In dates, since "Last 7 days" means nothing in a file."""
    time_zone: str
    made_at: datetime
    totals: Figures
    plan: Plan
    fixes: Sequence[FixRow]
    findings: Table
    breakdowns: Sequence[Table]
    timeline: Table
    repricing: str
    """Says which amounts may be at old prices, if any are."""

    @property
    def tables(self) -> list[Table]:
        return [self.findings, *self.breakdowns, self.timeline]

    @property
    def about(self) -> list[tuple[str, str]]:
        return [
            ("Project", self.project.name + " (synthetic sample)" * self.project.synthetic),
            ("Period", f"{self.period} ({self.time_zone}{self.day_start})"),
            ("Filters", describe_filters(self.selection.filters)),
            ("Made", dateformat.format(self.made_at, "j M Y, H:i")),
            *[("Warning", self.repricing)] * bool(self.repricing),
        ]

    @property
    def day_start(self) -> str:
        return day_start(self.made_at)

    @property
    def plan_lead(self) -> str:
        return lead_of(self.plan)

    @property
    def plan_facts(self) -> list[tuple[str, str]]:
        return plan_facts(self.plan)

    @property
    def fix_facts(self) -> list[tuple[str, str]]:
        return fix_facts(self.fixes, self.totals)

    @property
    def method(self) -> list[tuple[str, str]]:
        return explain(self.project, self.totals)


def build_report(project: Project, selection: Selection) -> Report:
    """Days and times are those of the current time zone."""
    scope = selection.scope(project.pk)
    with sql.snapshot(), plans_held():
        repricing = price_notice(project.pk)
        total, plan, fixes = totals(scope), plan_of(scope), fix_rows(scope)
        findings = _finding_rows(project, scope)
        breakdowns = [_ranked(name, OF_TRAFFIC, _label_rows(scope, name), total) for name in _BREAKDOWNS]
        causes = [
            Row(cause, formatting.cause_title(cause), sums) for (cause,), sums in breakdown(scope, "cause").items()
        ]
        timeline = timeline_of(scope, total)
    return Report(
        project=project,
        selection=selection,
        period=selection.bounds,
        time_zone=str(timezone.get_current_timezone()),
        made_at=timezone.localtime().replace(microsecond=0),
        totals=total,
        plan=plan,
        fixes=fixes,
        findings=_ranked("finding", OF_FINDINGS, findings, total),
        breakdowns=[_ranked("cause", OF_FINDINGS, causes, total), *breakdowns],
        timeline=timeline,
        repricing=repricing,
    )


def describe_filters(filters: Mapping[str, Sequence[str]]) -> str:
    wanted = [
        f"{DIMENSIONS[name].title}: {', '.join(formatting.label_of(value, name) for value in values)}"
        for name, values in filters.items()
        if name != "tag"
    ]
    wanted += [f"Tag: {', '.join(tags)}" for tags in tags_by_key(filters.get("tag", ())).values()]
    return "; ".join(wanted) or "All traffic"


def _label_rows(scope: Scope, dimension: str) -> list[Row]:
    # A missing label and one that reads "(none)" share a row, as they share a filter.
    parts = defaultdict(list)
    for (value,), figures in breakdown(scope, dimension).items():
        parts[formatting.label(value)].append(figures)
    return [Row(value, formatting.label_of(value, dimension), Figures.total(sums)) for value, sums in parts.items()]


def _finding_rows(project: Project, scope: Scope) -> list[Row]:
    sums = {pk: figures for (pk,), figures in breakdown(scope, "finding").items()}
    calls = breakdown(scope, "finding", "release", only=["finding_calls"])
    first_seen, releases = release_times(project.pk, (), ()), defaultdict(list)
    for _, release, pk in sorted((first_seen[release], release, pk) for pk, release in calls if release in first_seen):
        releases[pk].append(release)
    findings = project.findings.in_bulk(sums).items()
    return [
        Row(str(pk), formatting.finding_title(finding), sums[pk], finding, releases[pk]) for pk, finding in findings
    ]


def _ranked(key: str, columns: Sequence[Column], rows: Iterable[Row], total: Figures) -> Table:
    """Causes and findings by what fixing them is worth, and traffic by its cost."""

    def rank(row: Row) -> tuple[object, ...]:
        sums = row.figures
        worth = sums.avoidable_usd + sums.possible_saving_usd
        is_fixed = bool(row.finding and row.finding.status == Finding.Status.FIXED)
        return (
            is_fixed,
            -sums.total_usd,
            -worth,
            -sums.unpriced_tokens,
            -sums.calls,
            -sums.finding_calls,
            row.name,
            row.value,
        )

    filled = [row for row in rows if any(getattr(row.figures, column.key) for column in columns)]
    return Table(key, columns, sorted(filled, key=rank), total)
