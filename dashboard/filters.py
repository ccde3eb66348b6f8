"""A query string to a Scope, and back. Needs no signed-in user, so the API takes the same parameters.

selection = parse(request.GET)              # raises FilterError
totals(selection.scope(project.pk))
reverse("pages:calls", args=[project.pk]) + selection.narrowed(agent="support").query()
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from urllib.parse import urlencode

from django.core.exceptions import BadRequest
from django.http import QueryDict
from django.utils import dateformat, timezone

from dashboard.buckets import on_local_clock
from dashboard.teams.time_zone import zone_names
from ingest.dimensions import FILTERS, SERIES_LABELS
from ingest.queries import Cursor, Scope, split_tag
from prefixwatch.schema.catalog import Catalog
from prefixwatch.schema.fingerprint import MAX_LABEL
from prefixwatch.schema.tags import MAX_TAG_KEY, MAX_TAG_VALUE, MAX_TAGS
from prefixwatch.times import EPOCH

PERIODS = {
    "1h": "Last hour",
    "6h": "Last 6 hours",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "14d": "Last 14 days",
    "30d": "Last 30 days",
    "90d": "Last 90 days",
    "last_week": "Last week",
    "last_month": "Last month",
    "all": "All time",
}
DEFAULT_PERIOD = "7d"
TIME_PARAMETERS = ("period", "from", "to", "time_zone")
PARAMETERS = (*TIME_PARAMETERS, *FILTERS)
NONE = "(none)"
"""Stands for a missing label, in pages and in URLs. A blank parameter is no filter at all."""
MAX_VALUES = 100
MAX_TAG = MAX_TAG_KEY + len(":") + MAX_TAG_VALUE
_LAST_YEAR = 2199


class FilterError(BadRequest):
    """Its message is fit to show, and names the parameters at fault in backticks."""

    def mended(self, query: QueryDict) -> QueryDict:
        """The query without those parameters."""
        mended = query.copy()
        for name in re.findall(r"`(\w+)`", str(self)):
            mended.pop(name, None)
        return mended


class ReversedDates(FilterError):
    def mended(self, query: QueryDict) -> QueryDict:
        mended = query.copy()
        mended["from"], mended["to"] = text(query, "to"), text(query, "from")
        return mended


@dataclass(frozen=True)
class Selection:
    period: str
    """A key of PERIODS, or empty where `from` or `to` was given."""
    start: datetime | None
    end: datetime | None
    """Both are whole UTC hours, which is what rollups hold. None is open."""
    filters: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    time_zone: str = ""
    """Of a calendar week or month, whose ends depend on it."""

    def scope(self, project_id: int) -> Scope:
        wanted = {
            name: (*values, "") if name in SERIES_LABELS and NONE in values else values
            for name, values in self.filters.items()
        }
        return Scope(project_id, self.start, self.end, wanted)

    def previous(self) -> "Selection | None":
        """The period of the same length just before. None if this one has no start."""
        if self.start is None:
            return None
        length = max(self.start, self.end or _hour_after(timezone.now())) - self.start
        return self.between(max(self.start - length, EPOCH), self.start)

    def between(self, start: datetime | None, end: datetime | None) -> "Selection":
        return replace(self, period="" if start or end else "all", start=start, end=end, time_zone="")

    def over(self, period: str) -> "Selection":
        """A calendar week or month is that of the current time zone."""
        if period == "all":
            return self.between(None, None)
        if days := _calendar_days(period):
            start, end = (_hour_before(timezone.make_aware(datetime.combine(day, time()))) for day in days)
            return replace(self, period=period, start=start, end=end, time_zone=str(timezone.get_current_timezone()))
        length, now = timedelta(hours=int(period[:-1]) * (24 if period.endswith("d") else 1)), timezone.now()
        return replace(self.between(_hour_before(now - length), _hour_after(now)), period=period)

    def narrowed(self, **labels: str) -> "Selection":
        return replace(self, filters={**self.filters, **{name: (value or NONE,) for name, value in labels.items()}})

    def tagged(self, key: str, value: str) -> "Selection":
        """With this value in place of any others of that key."""
        others = [tag for tag in self.filters.get("tag", ()) if split_tag(tag)[0] != key]
        return replace(self, filters={**self.filters, "tag": (*others, f"{key}:{value}")})

    def without(self, *names: str) -> "Selection":
        return replace(self, filters={name: values for name, values in self.filters.items() if name not in names})

    def following(self, catalog: Catalog) -> "Selection":
        """A stored filter on a gateway or a deployment keeps its calls once they go by the real name."""
        filters = {
            name: tuple(dict.fromkeys((*values, *(real for one in values for real in real_names(catalog, name, one)))))
            for name, values in self.filters.items()
        }
        return replace(self, filters=filters)

    def parameters(self) -> list[tuple[str, str]]:
        """Dates are written as instants, and a week or month with its zone, so that a link means the same to all."""
        ends = [(name, f"{end:%Y-%m-%dT%H:%MZ}") for name, end in (("from", self.start), ("to", self.end)) if end]
        labels = [(name, value) for name in FILTERS for value in self.filters.get(name, ())]
        zone = [("time_zone", self.time_zone)] if self.time_zone else []
        return ([("period", self.period), *zone] if self.period else ends) + labels

    def query(self, **more: object) -> str:
        """With its question mark."""
        return "?" + urlencode([*self.parameters(), *more.items()], safe=":()")

    @property
    def first_day(self) -> date | None:
        return on_local_clock(self.start).date() if self.start else None

    @property
    def last_day(self) -> date | None:
        return (on_local_clock(self.end) - timedelta(minutes=1)).date() if self.end else None

    @property
    def label(self) -> str:
        """The period in words, in the viewer's time zone."""
        return PERIODS[self.period] if self.period else self.bounds

    @property
    def bounds(self) -> str:
        """What is really summed, which may be wider than what was asked for."""
        if not (ends := [timezone.localtime(end) for end in (self.start, self.end) if end]):
            return PERIODS["all"]
        if all(end.time() == time() for end in ends):
            words = [dateformat.format(day, "j M Y") for day in (self.first_day, self.last_day) if day]
        else:
            words = [dateformat.format(end, "j M Y, H:i") for end in ends]
        if len(words) == 1:
            return f"Since {words[0]}" if self.start else f"Until {words[0]}"
        day, _, hour = words[1].partition(", ")
        if words[0].partition(", ")[0] == day:
            return f"{words[0]} to {hour}" if hour else day
        return " to ".join(words)


def real_names(catalog: Catalog, name: str, value: str) -> list[str]:
    """What the calls that had this value of a filter go by now."""
    if name == "provider":
        return [route.provider for route in catalog.routes_at(value)]
    return [catalog.models[value]] if name == "model" and value in catalog.models else []


def parse(query: QueryDict, default_period: str = DEFAULT_PERIOD) -> Selection:
    """`from` and `to` outrank `period`. They are dates, both included, or ISO 8601 times.

    Dates, weeks and months are those of `time_zone`, or else of the current time zone.
    """
    filters = {name: values for name in FILTERS if (values := _tags(query) if name == "tag" else labels(query, name))}
    period = one_of(query, "period", list(PERIODS)) if text(query, "period") else default_period
    with timezone.override(time_zone(query)):
        start, end = _moment(query, "from"), _moment(query, "to")
        if start and end and start >= end:
            fault = FilterError if text(query, "from") == text(query, "to") else ReversedDates
            raise fault("`from` must be earlier than `to`.")
        return Selection("", start, end, filters) if start or end else Selection("", None, None, filters).over(period)


def time_zone(query: QueryDict, default: str = "") -> str:
    """The zone that the query names, or else `default`, or else the current one."""
    if (name := text(query, "time_zone")) and name not in zone_names():
        raise FilterError("`time_zone` must be an IANA name such as Europe/Paris.")
    return name or default or str(timezone.get_current_timezone())


def text(query: QueryDict, name: str, longest: int = MAX_LABEL) -> str:
    """One parameter, checked and without the spaces around it."""
    return next(reversed(labels(query, name, longest)), "").strip()


def one_of(query: QueryDict, name: str, choices: Sequence[str]) -> str:
    """The first of `choices` is the default."""
    value = text(query, name).lower() or choices[0]
    if value not in choices:
        raise FilterError(f"`{name}` must be one of {', '.join(choices)}.")
    return value


def labels(query: QueryDict, name: str, longest: int = MAX_LABEL) -> tuple[str, ...]:
    values = tuple(dict.fromkeys(filter(None, query.getlist(name))))
    if len(values) > MAX_VALUES:
        raise FilterError(f"`{name}` takes at most {MAX_VALUES} values.")
    if any("\x00" in value for value in values):
        raise FilterError(f"`{name}` cannot hold a NUL character.")
    if any(len(value) > longest for value in values):
        raise FilterError(f"`{name}` is at most {longest} characters long.")
    return values


def check_tag_filter(tags: Sequence[str]) -> None:
    pairs = list(map(split_tag, tags))
    if not all(0 < len(key) <= MAX_TAG_KEY and 0 < len(value) <= MAX_TAG_VALUE for key, value in pairs):
        raise FilterError(
            f"`tag` is written KEY:VALUE, such as customer:acme, with up to {MAX_TAG_KEY} characters in the key "
            f"and {MAX_TAG_VALUE} in the value."
        )
    if len({key for key, _ in pairs}) > MAX_TAGS:
        raise FilterError(f"`tag` takes at most {MAX_TAGS} keys, since no call has more.")


def _tags(query: QueryDict) -> tuple[str, ...]:
    check_tag_filter(tags := labels(query, "tag", MAX_TAG))
    return tags


def cursor(query: QueryDict) -> Cursor | None:
    if not (before := text(query, "before")):
        return None
    if not (found := re.fullmatch(r"([0-9]{1,16})_([0-9]{1,19})", before)):
        raise FilterError("`before` must be as the link to older calls gives it.")
    return Cursor(int(found[1]), int(found[2]))


def _calendar_days(period: str) -> tuple[date, date] | None:
    """The first day of the last whole week, from Monday, or month, and the day after its last."""
    today = timezone.localdate()
    if period == "last_week":
        monday = today - timedelta(days=today.weekday())
        return monday - timedelta(weeks=1), monday
    if period == "last_month":
        first = today.replace(day=1)
        return (first - timedelta(days=1)).replace(day=1), first
    return None


def _moment(query: QueryDict, name: str) -> datetime | None:
    if not (value := text(query, name).upper()):
        return None
    # A plus sign that was not escaped arrives as a space.
    value = re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)", "+", value)
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        raise FilterError(f"`{name}` must be a date such as 2026-03-31, or a time such as 2026-03-31T14:00Z.") from None
    if not EPOCH.year <= moment.year <= _LAST_YEAR:
        raise FilterError(f"`{name}` must lie between the years {EPOCH.year} and {_LAST_YEAR}.")
    moment = moment if moment.tzinfo else timezone.make_aware(moment)
    if len(value) <= len("2026-03-31"):
        # Both ends round the same way, so that days do not overlap in a zone that is half an hour off UTC.
        return _hour_before(moment + timedelta(days=name == "to"))
    return _hour_after(moment.astimezone(UTC) - timedelta.resolution) if name == "to" else _hour_before(moment)


def _hour_before(moment: datetime) -> datetime:
    return max(EPOCH, moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0))


def _hour_after(moment: datetime) -> datetime:
    return _hour_before(moment) + timedelta(hours=1)
