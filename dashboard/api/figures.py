"""Sums over the calls that the filters keep."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from datetime import datetime
from typing import Annotated, Any

from ninja import Router
from pydantic import Field

from dashboard import filters
from dashboard.api.filtering import FilteredRequest, filtered
from dashboard.api.schemas import Described, made_schema, one_of
from dashboard.buckets import on_local_clock, time_of
from dashboard.formatting import miss_title
from dashboard.reports.columns import OF_TRAFFIC, Caveat, Column, as_json
from dashboard.reports.timeline import figures_by_step, hours_with_calls
from ingest import queries
from ingest.api.auth import ReadToken
from ingest.dimensions import FILTERS
from prefixwatch.schema.causes import MISSES

router = Router(auth=ReadToken(), tags=["Figures"])

_COLUMNS = (*OF_TRAFFIC, *(Column(f"miss_{miss}", f"Misses: {miss_title(miss).lower()}", "count") for miss in MISSES))
_AMOUNTS: dict[str, Any] = {column.key: (int | float | None, Field(description=column.title)) for column in _COLUMNS}
Figures: Any = made_schema(
    "Figures",
    Described,
    "Counts can be fractions, since a call is split evenly among the capabilities that it could use.",
    **_AMOUNTS,
    caveats=(dict[str, list[Caveat]], Field(description="By figure, what it leaves out or that it holds an estimate.")),
)
_TIMES: dict[str, Callable[[datetime], str]] = {
    "hour": lambda start: f"{start:%Y-%m-%dT%H:%MZ}",
    "day": lambda start: f"{on_local_clock(start):%Y-%m-%d}",
}
_MOST_TAG_VALUES = 1000
_TagKey = Annotated[
    str, Field(description=f"With `by=tag`: the key whose {_MOST_TAG_VALUES:,} busiest values to list.")
]
Grouping: Any = one_of([*FILTERS, *_TIMES])


class Group(Described):
    value: str
    """A label, which is empty for calls without one, the start of an hour in UTC, or a date in `time_zone`."""
    figures: Figures
    start: datetime | None = None
    end: datetime | None = None
    """What an hour or a day really sums. Sums are kept by the UTC hour, so a day may start before midnight."""


def figures_json(figures: queries.Figures) -> dict[str, object]:
    return as_json(_COLUMNS, figures)


@filtered(router, "/figures", Figures)
def get_figures(request: FilteredRequest) -> dict[str, object]:
    """The totals, as Overview and reports have them."""
    return figures_json(queries.totals(request.scope))


@filtered(router, "/breakdown", list[Group])
def get_breakdown(request: FilteredRequest, by: Grouping, tag_key: _TagKey = "") -> list[dict[str, object]]:
    """The figures for each value of a label or a tag, the busiest first, or for each hour or day that has calls."""
    if (by == "tag") != bool(key := filters.text(request.GET, "tag_key")):
        raise filters.FilterError("`tag_key` goes with `by=tag`, and only with that.")
    if by in _TIMES:
        return _by_time(request.scope, by)
    groups = _by_tag(request.scope, key) if key else _by_label(request.scope, by)
    return [{"value": value, "figures": figures_json(figures)} for value, figures in groups]


def _by_tag(scope: queries.Scope, key: str) -> Iterable[tuple[str, queries.Figures]]:
    values = queries.ranked_values(scope, key, queries.TAG_ORDERS["calls"], _MOST_TAG_VALUES)
    return queries.figures_by_value(scope, key, values, [one.name for one in fields(queries.Figures)]).items()


def _by_label(scope: queries.Scope, by: str) -> Iterable[tuple[str, queries.Figures]]:
    groups = [(value, figures) for (value,), figures in queries.breakdown(scope, by).items()]
    return sorted(groups, key=lambda group: (-group[1].calls, group[0]))


def _by_time(scope: queries.Scope, by: str) -> list[dict[str, object]]:
    if by == "hour":
        found = {range(hour, hour + 1): figures for (hour,), figures in sorted(queries.breakdown(scope, by).items())}
    else:
        found = figures_by_step(scope, by, hours_with_calls(scope))
    return [
        {"value": _TIMES[by](time_of(hours.start)), "start": time_of(hours.start), "end": time_of(hours.stop)}
        | {"figures": figures_json(queries.Figures.total([figures]))}
        for hours, figures in found.items()
    ]
