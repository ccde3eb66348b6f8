"""Cuts a period into the stretches that a chart has one point for, by the viewer's clock."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import pairwise
from typing import TypeVar

from django.utils import timezone

from prefixwatch.times import HOUR_MICROS, from_micros, to_micros

T = TypeVar("T")
_MONDAY = datetime.fromisoformat("1970-01-05")
_STEPS = ((1, 50, "hour"), (3, 42, "3 hours"), (6, 34, "6 hours"), (24, 100, "day"), (7 * 24, 60, "week"))
"""Hours in a bucket, the most buckets for which that serves, and its name."""
_MOST_BUCKETS = 40


@dataclass(frozen=True)
class Buckets:
    edges: list[int]
    """In hours since 1970. The first and last bucket may be short, and so may a day on which the clocks change."""
    step: int
    name: str

    def spread(self, by_hour: Mapping[int, float]) -> list[float]:
        return list(map(sum, self._sort(by_hour.items())))

    def gather(self, finer: "Buckets", values: Sequence[T]) -> list[list[T]]:
        return self._sort(zip(finer.edges, values, strict=False))

    def _sort(self, by_hour: Iterable[tuple[int, T]]) -> list[list[T]]:
        groups: list[list[T]] = [[] for _ in self.edges[1:]]
        for hour, value in by_hour:
            if self.edges[0] <= hour < self.edges[-1]:
                groups[bisect_right(self.edges, hour) - 1].append(value)
        return groups

    def titles(self) -> list[str]:
        return [self._title(start, end) for start, end in pairwise(self.edges)]

    def _title(self, start: int, end: int) -> str:
        if self.step < 24:
            first, last = (timezone.localtime(time_of(hour)) for hour in (start, end))
            return f"{first:%a} {first.day} {first:%b, %H:%M} to {last:%H:%M}"
        first, last = (timezone.localtime(time_of(hour)) for hour in (start, end))
        if first.minute or last.minute:
            return f"{first.day} {first:%b, %H:%M} to {last.day} {last:%b %Y, %H:%M}"
        last = timezone.localtime(time_of(end - 1))
        day = f"{last.day} {last:%b %Y}"
        return f"{last:%a} {day}" if first.date() == last.date() else f"{first.day} {first:%b} to {day}"


def time_of(hour: int) -> datetime:
    return from_micros(hour * HOUR_MICROS)


def on_local_clock(hour: datetime) -> datetime:
    """The viewer's full hour that falls within this UTC hour, by which days are cut in a zone half an hour off."""
    return timezone.localtime(hour + timedelta(minutes=59)).replace(minute=0)


def hours_around(hour: int, step: str, within: range) -> range:
    """Those that are summed with it as one hour, day or month of the viewer's."""
    if step == "hour":
        return range(hour, hour + 1)
    first = datetime.combine(on_local_clock(time_of(hour)).date(), time())
    first = first if step == "day" else first.replace(day=1)
    after = first + timedelta(days=1) if step == "day" else (first + timedelta(days=31)).replace(day=1)
    start, stop = (to_micros(timezone.make_aware(midnight)) // HOUR_MICROS for midnight in (first, after))
    return range(max(start, within.start), min(stop, within.stop))


def day_start(now: datetime) -> str:
    """Sums are kept by the UTC hour, so they cannot be cut at the midnight of a zone such as India's."""
    seasons = {timezone.localtime(time_of(to_micros(now) // HOUR_MICROS - 24 * days)).minute for days in (0, 122, 244)}
    when = " for part of the year" * (len(seasons) > 1)
    return f", with days that start {60 - max(seasons)} minutes before midnight{when}" if any(seasons) else ""


def local_buckets(hours: range, *, coarse: bool = False) -> Buckets:
    """`coarse` is for several lines in one chart, which are mere noise where each has few calls in a bucket."""
    step, name = _step_for(hours)
    if coarse and step < 24 and len(hours) > 4 * 24:
        step, name = 24, "day"
    if step == 1:
        return Buckets([*hours, hours.stop], step, name)
    length = timedelta(hours=step)
    start = timezone.make_naive(time_of(hours.start))
    start -= (start - _MONDAY) % length
    clock_times = (start + number * length for number in range(len(hours) // step + 3))
    inner = {to_micros(timezone.make_aware(one)) // HOUR_MICROS for one in clock_times}
    return Buckets(sorted({hours.start, hours.stop, *(hour for hour in inner if hour in hours)}), step, name)


def trend_edges(hours: range) -> list[int]:
    """For a line without an axis, where UTC days serve as well as the viewer's and are quicker to read."""
    step, _ = _step_for(hours)
    return sorted({hours.start, hours.stop, *range(hours.start + -hours.start % step, hours.stop, step)})


def _step_for(hours: range) -> tuple[int, str]:
    weeks = -(-len(hours) // (7 * 24 * _MOST_BUCKETS))
    longest = (weeks * 7 * 24, f"{weeks} weeks")
    return next(((step, name) for step, most, name in _STEPS if len(hours) <= step * most), longest)
