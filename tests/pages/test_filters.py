from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
import time_machine
from django.http import QueryDict
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from dashboard.buckets import local_buckets, time_of
from dashboard.filters import FilterError, parse
from ingest.dimensions import BREAKDOWNS

ZONES = ["UTC", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "America/Santiago"]


def read(query):
    return parse(QueryDict(query))


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def test_dates_are_whole_days_in_the_viewers_zone():
    with timezone.override("America/New_York"):
        day = read("from=2026-03-08&to=2026-03-08&period=1h")
        assert (day.start, day.end, day.label) == (utc(2026, 3, 8, 5), utc(2026, 3, 9, 4), "8 Mar 2026")


def test_days_do_not_overlap_in_a_zone_half_an_hour_off():
    with timezone.override("Asia/Kolkata"):
        first, second = read("from=2026-05-01&to=2026-05-01"), read("from=2026-05-02&to=2026-05-03")
        assert first.end == second.start
        assert second.label == "1 May 2026, 23:30 to 3 May 2026, 23:30"
        days = local_buckets(read("from=2026-05-02&to=2026-05-20").scope(0).hours)
        assert days.titles()[0] == "1 May, 23:30 to 2 May 2026, 23:30"


@pytest.mark.parametrize(
    "time",
    [
        "2026-05-01T12:30Z",
        "2026-05-01t12:30z",
        "2026-05-01T14:30+02:00",
        "2026-05-01T14:30%2B02:00",
        "2026-05-01 12:30",
    ],
)
def test_times_as_people_type_them_widen_to_whole_hours(time):
    selection = read(f"from={time}&to={time}")
    assert (selection.start, selection.end) == (utc(2026, 5, 1, 12), utc(2026, 5, 1, 13))


def test_the_previous_period_is_as_long_and_ends_where_this_one_starts():
    week = read("period=7d&agent=a")
    previous = week.previous()
    assert (previous.end, previous.end - previous.start) == (week.start, week.end - week.start)
    assert previous.filters == week.filters
    assert week.start <= timezone.now() - timedelta(days=7) and timezone.now() <= week.end + timedelta(minutes=5)
    assert read("period=all").previous() is None


@pytest.mark.parametrize(
    ("now", "zone", "period", "start", "end"),
    [
        (utc(2026, 3, 11), "America/New_York", "last_week", utc(2026, 3, 2, 5), utc(2026, 3, 9, 4)),
        (utc(2026, 3, 9, 3), "America/New_York", "last_week", utc(2026, 2, 23, 5), utc(2026, 3, 2, 5)),
        (utc(2026, 3, 9), "UTC", "last_week", utc(2026, 3, 2), utc(2026, 3, 9)),
        (utc(2026, 3, 31), "UTC", "last_month", utc(2026, 2, 1), utc(2026, 3, 1)),
        (utc(2026, 12, 31, 19), "Asia/Kolkata", "last_month", utc(2026, 11, 30, 18), utc(2026, 12, 31, 18)),
    ],
)
def test_last_week_and_last_month_follow_the_calendar_of_whoever_made_the_link(now, zone, period, start, end):
    with time_machine.travel(now):
        with timezone.override(zone):
            chosen = read(f"period={period}")
        with timezone.override("Asia/Tokyo"):
            assert read(chosen.query()[1:]) == chosen
    assert (chosen.start, chosen.end) == (start, end)
    assert "time_zone" not in chosen.over("7d").query() + chosen.previous().query()


def test_a_blank_is_no_filter_and_none_is_the_missing_label():
    assert read("agent=&from=&period=").scope(1).filters == {}
    assert "" in read("agent=(none)").scope(1).filters["agent"]


@given(st.dictionaries(st.sampled_from(BREAKDOWNS), st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1)))
def test_any_label_survives_the_url(labels):
    labels["tag"] = "customer:" + labels.get("agent", "acme")[:200]
    selection = read("from=2026-01-05&to=2026-01-09").narrowed(**labels)
    with timezone.override("Asia/Tokyo"):
        assert read(selection.query()[1:]) == selection


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("period=8d", "`period` must be one of 1h"),
        ("from=03/04/2026", "`from` must be a date"),
        ("to=2026-02-30", "`to` must be a date"),
        ("from=0001-01-01", "between the years"),
        ("to=9999-12-31", "between the years"),
        ("from=2026-02-02&to=2026-02-01", "earlier than `to`"),
        ("time_zone=../etc/passwd", "`time_zone` must be an IANA name"),
        ("agent=a%00b", "`agent` cannot hold a NUL"),
        ("from=%00", "`from` cannot hold a NUL"),
        ("model=" + "x" * 201, "at most 200 characters"),
        ("&".join(f"release={number}" for number in range(101)), "at most 100 values"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_value_is_named(query, message):
    with pytest.raises(FilterError, match=message):
        read(query)


@given(st.sampled_from(ZONES), st.integers(490_000, 500_000), st.integers(1, 3000) | st.integers(1, 2_000_000))
def test_buckets_cover_the_period_once_and_stay_few(zone, start, length):
    with timezone.override(zone):
        fine, coarse = (local_buckets(range(start, start + length), coarse=coarse) for coarse in (False, True))
    assert (fine.edges[0], fine.edges[-1]) == (start, start + length)
    assert all(one < other for one, other in pairwise(fine.edges))
    assert len(fine.edges) <= 103
    assert set(coarse.edges) <= set(fine.edges)


def test_days_start_at_the_viewers_midnight_across_a_change_of_clocks():
    with timezone.override("America/New_York"):
        buckets = local_buckets(read("from=2026-03-01&to=2026-03-20").scope(1).hours)
        assert {timezone.localtime(time_of(hour)).hour for hour in buckets.edges} == {0}
        assert buckets.titles()[7] == "Sun 8 Mar 2026"
