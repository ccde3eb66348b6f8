"""A report's figures by hour, day or month of the current time zone."""

from collections import defaultdict

from django.utils import dateformat, timezone

from dashboard.buckets import hours_around, on_local_clock, time_of
from dashboard.reports.columns import OF_TRAFFIC
from dashboard.reports.tables import Row, Table
from ingest.queries import Figures, Scope, breakdown

_MOST_HOURS, _MOST_DAYS = 49, 93
_NAMES = {"hour": "j M, H:i", "day": "j M Y", "month": "M Y"}
_VALUES = {"hour": "Y-m-d\\TH:iO", "day": "Y-m-d", "month": "Y-m"}


def timeline_of(scope: Scope, total: Figures) -> Table:
    """Every step from the first with a call to the last, quiet ones included."""
    by_hour = {hour: figures for (hour,), figures in breakdown(scope, "hour").items()}
    hours = range(min(by_hour, default=0), max(by_hour, default=-1) + 1)
    step = "hour" if len(scope.hours) <= _MOST_HOURS else "day" if len(hours) <= _MOST_DAYS * 24 else "month"
    parts: defaultdict[tuple[str, str, range], list[Figures]] = defaultdict(list)
    for hour in sorted({*by_hour, *hours[:: {"hour": 1, "day": 12, "month": 24 * 14}[step]]}):
        moment = (timezone.localtime if step == "hour" else on_local_clock)(time_of(hour))
        names = dateformat.format(moment, _VALUES[step]), dateformat.format(moment, _NAMES[step])
        parts[(*names, hours_around(hour, step, scope.hours))].append(by_hour.get(hour, Figures()))
    rows = [Row(value, name, Figures.total(sums), hours=own) for (value, name, own), sums in parts.items()]
    return Table(step, OF_TRAFFIC, rows, total)
