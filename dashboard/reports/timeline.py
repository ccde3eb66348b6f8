"""A report's figures by hour, day or month of the current time zone."""

from collections.abc import Iterable, Iterator

from django.utils import dateformat, timezone

from dashboard.buckets import hours_around, on_local_clock, time_of
from dashboard.reports.columns import OF_TRAFFIC
from dashboard.reports.tables import Row, Table
from ingest.queries import Figures, Scope, breakdown, timeline

_MOST_HOURS, _MOST_DAYS = 49, 93
_STEPS_A_QUERY = 100
"""Each may add conditions, of which SQLite takes only so many."""
_NAMES = {"hour": "j M, H:i", "day": "j M Y", "month": "M Y"}
_VALUES = {"hour": "Y-m-d\\TH:iO", "day": "Y-m-d", "month": "Y-m"}


def timeline_of(scope: Scope, total: Figures) -> Table:
    """Every step from the first with a call to the last, quiet ones included."""
    busy = hours_with_calls(scope)
    hours = range(busy[0], busy[-1] + 1) if busy else range(0)
    step = "hour" if len(scope.hours) <= _MOST_HOURS else "day" if len(hours) <= _MOST_DAYS * 24 else "month"
    figures, rows = figures_by_step(scope, step, busy), []
    for hour, own in _steps_around([*hours[:: {"hour": 1, "day": 12, "month": 24 * 14}[step]], *busy], step, scope):
        moment = (timezone.localtime if step == "hour" else on_local_clock)(time_of(hour))
        names = dateformat.format(moment, _VALUES[step]), dateformat.format(moment, _NAMES[step])
        rows.append(Row(*names, figures.get(own, Figures()), hours=own))
    return Table(step, OF_TRAFFIC, rows, total)


def hours_with_calls(scope: Scope) -> list[int]:
    return sorted(hour for (hour,) in breakdown(scope, "hour", only=["calls"]))


def figures_by_step(scope: Scope, step: str, hours: Iterable[int]) -> dict[range, Figures]:
    """For each of the viewer's hours, days or months that holds one of these hours, in order."""
    steps = [own for _, own in _steps_around(hours, step, scope)]
    found: dict[range, Figures] = {}
    for first in range(0, len(steps), _STEPS_A_QUERY):
        some = steps[first : first + _STEPS_A_QUERY]
        edges = sorted({edge for own in some for edge in (own.start, own.stop)})
        by_start = dict(zip(edges, timeline(scope, edges, only=None).get((), ()), strict=False))
        found |= {own: Figures.total([by_start.get(own.start, Figures())]) for own in some}
    return found


def _steps_around(hours: Iterable[int], step: str, scope: Scope) -> Iterator[tuple[int, range]]:
    """The first of the hours in each step, and all that the step sums."""
    own = range(0)
    for hour in sorted(hours):
        if hour not in own:
            yield hour, (own := hours_around(hour, step, scope.hours))
