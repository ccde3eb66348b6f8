"""The ledgers and plans that a process keeps between replays give the figures that it would read afresh."""

from dataclasses import replace
from datetime import timedelta

import pytest
from msgspec import structs
from pytest import approx

from ingest import queries
from ingest.models.packing import pack
from ingest.queries import Figures, Scope, kept_ledgers, savings
from prefixwatch.times import HOUR_MICROS, to_micros
from tests.support.fixes import BEGINS, HEALTHY, traffic, with_faults
from tests.support.store import store

FIGURES = ("possible_saving_usd", "planned_input_tokens", "planned_read_tokens", "finding_usd", "realised_usd")
FIRST = to_micros(BEGINS) // HOUR_MICROS
EDGES = [FIRST - 1, FIRST + 9, FIRST + 19]
UNMARKED = replace(HEALTHY, shared=None, end=None)


def assert_buckets_are_their_hours(project, **filters):
    scope = Scope(project.pk, filters=filters)
    hours, buckets = queries.breakdown(scope, "hour"), queries.timeline(scope, EDGES, only=FIGURES)[()]
    assert buckets[0].planned_read_tokens
    for start, end, bucket in zip(EDGES, EDGES[1:], buckets, strict=False):
        expected = Figures.total(figures for (hour,), figures in hours.items() if start <= hour < end)
        assert [getattr(bucket, name) for name in FIGURES] == approx([getattr(expected, name) for name in FIGURES])


def causes(scope):
    return {step.cause for step in queries.plan_of(scope).steps}


@pytest.fixture
def books_read(monkeypatch):
    books, unpack = [], kept_ledgers.unpack_ledgers
    monkeypatch.setattr(kept_ledgers, "unpack_ledgers", lambda packed: books.append(packed) or unpack(packed))
    return books


def test_only_the_books_beside_a_late_call_are_read_again(project, books_read):
    store(project, [one for hour in (0, 2, 10, 12) for one in traffic(UNMARKED, f"v{hour // 11}", hour)])
    assert_buckets_are_their_hours(project)
    store(project, traffic(UNMARKED, "late", 12.5))
    books_read.clear()
    assert_buckets_are_their_hours(project)
    assert_buckets_are_their_hours(project, release=["v0", "late"])
    assert len(books_read) == 3  # the two hours of its bucket, and its day


def test_a_page_has_one_plan_though_a_replay_ends_meanwhile(project):
    store(project, traffic(UNMARKED, "v1", 0))
    with queries.plans_held():
        first = queries.totals(scope := Scope(project.pk)).possible_saving_usd
        store(project, traffic(UNMARKED, "v1", 2))
        assert queries.plan_of(scope).saving_usd == approx(first)
    assert queries.plan_of(scope).saving_usd == approx(2 * first, rel=0.01)


def test_an_earlier_periods_plan_outlasts_later_calls_but_not_a_fix_or_a_late_call(project):
    store(project, traffic(UNMARKED, "v1", 0) + traffic(UNMARKED, "v1", 2))
    earlier = Scope(project.pk, BEGINS, BEGINS + timedelta(hours=2))
    first = savings.savings_of(earlier)[project.pk]
    store(project, traffic(UNMARKED, "v1", 3))
    assert savings.savings_of(earlier)[project.pk] is first
    store(project, traffic(UNMARKED, "v1", 1))
    assert queries.plan_of(earlier).calls == 2 * first.draft.plan.calls and "no_breakpoint" in causes(earlier)
    store(project, traffic(HEALTHY, "v2", 5))
    assert "no_breakpoint" not in causes(earlier)
    fix = project.fixes.get(finding__cause="no_breakpoint")
    project.fixes.update(packed_fault=pack(structs.replace(fix.fault, releases=("v0",), last_seen_micros=0)))
    assert "no_breakpoint" in causes(earlier)


def test_a_fix_within_a_bucket_mends_only_the_hours_before_it(project):
    window = with_faults("history.trimmed", of=replace(HEALTHY, question=3000, conversations=6, turns=14))
    store(project, traffic(window, "", 0))
    store(project, traffic(replace(window, trims_every=4), "", 5))
    assert project.fixes.exists()
    assert_buckets_are_their_hours(project)


def test_no_more_ledgers_are_kept_than_there_is_room_for(project, monkeypatch):
    monkeypatch.setattr(kept_ledgers, "_MOST_KEPT", 1)
    store(project, traffic(UNMARKED, "v1", 0) + traffic(UNMARKED, "v1", 10))
    assert_buckets_are_their_hours(project)
    assert sum(map(len, kept_ledgers._kept.values())) == 1
