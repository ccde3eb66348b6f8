"""Findings become fixed by evidence alone, and what that saved is held against the reference cache's bills."""

import json
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256

import pytest
from pytest import approx

from ingest import queries
from ingest.queries import Figures, Scope
from prefixwatch.schema.catalog import Catalog, Price
from tests.replay.reference import LONG, Workload, send
from tests.support.fixes import BEGINS, HEALTHY, saving, store_a_fix, traffic, with_faults
from tests.support.store import drain, store
from tests.support.traffic import Conversation

CLOCK = with_faults("system.volatile")
UNMARKED = replace(HEALTHY, shared=None, end=None)
SLOW = replace(HEALTHY, pause=900, apart=200)
SINGLE = Workload(agent="support", conversations=24)
FAN_OUT = replace(SINGLE, burst=12, apart=4000)
LONG_TALKS = replace(HEALTHY, turns=6, question=3000)
GPT = replace(HEALTHY, api="openai-chat")
WINDOW = with_faults("history.trimmed", of=replace(LONG_TALKS, conversations=6, turns=14))
CASES = {
    "clock": (CLOCK, HEALTHY),
    "clock on GPT": (with_faults("system.volatile", of=GPT), GPT),
    "clock and order": (with_faults("system.volatile", "tools.reordered"), HEALTHY),
    "clock and no breakpoint": (with_faults("system.volatile", of=UNMARKED), HEALTHY),
    "no breakpoint": (UNMARKED, HEALTHY),
    "history unmarked": (replace(LONG_TALKS, end=None), LONG_TALKS),
    "short TTL": (SLOW, replace(SLOW, shared=LONG, end=LONG)),
    "varying first": (with_faults("varying_first", of=SINGLE), SINGLE),
    "fan-out": (with_faults("concurrent", of=FAN_OUT), FAN_OUT),
}


def statuses(project):
    """Bursts an hour apart make a longer TTL pay for the shared text, which is no part of these stories."""
    findings = project.findings.all()
    return {one.status for one in findings if one.cause != "expired" or len(findings) == 1}


def realised(project, **scope):
    return queries.totals(Scope(project.pk, **scope)).realised_usd


def twice(workload):
    return replace(workload, conversations=2 * workload.conversations)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("way", ["in turn", "unlabelled", "at once"])
def test_a_repair_is_verified_and_priced(project, case, way):
    faulty, repaired = CASES[case]
    first, second = ("", "") if way == "unlabelled" else ("v1", "v2")
    before, after = traffic(faulty, first, 0), traffic(twice(repaired), second, 5)
    if way != "at once":
        store(project, before)
        assert statuses(project) == {"open"} and not realised(project)
    store(project, before + after)

    scope, right = Scope(project.pk), saving(twice(faulty), twice(repaired))
    assert statuses(project) == {"fixed"}
    assert {(fix.release, fix.fixed_at) for fix in project.fixes.all()} == {(second, BEGINS + timedelta(hours=5))}
    assert realised(project) == approx(right, rel=0.1)
    assert queries.totals(scope).promised_usd == approx(right, rel=0.15)
    assert not queries.plan_of(scope).steps


def test_what_only_the_very_first_conversation_had_is_never_proved_fixed(project):
    chats = [Conversation(name=f"c{number}", start=BEGINS + timedelta(minutes=number)) for number in range(450)]
    for chat in chats:
        chat.step()
        if chat is chats[0]:
            chat.system += " One more rule."
        chat.step(read=0 if chat is chats[0] else None)
    store(project, [exchange for chat in chats for exchange in chat.exchanges])
    assert project.findings.filter(cause="system.edited").get().status == "open"


def test_a_fixed_step_does_not_stay_in_the_plan_for_the_first_call_after_the_deploy(project):
    faulty, calls = with_faults("varying_first", of=SINGLE), replace(SINGLE, conversations=60)
    store(project, traffic(faulty, "v1", 0) + traffic(calls, "v2", 0.15))
    assert statuses(project) == {"fixed"} and not queries.plan_of(Scope(project.pk)).steps


def test_what_if_bills_the_calls_on_both_sides_of_a_fix_as_the_provider_would(project):
    store(project, traffic(UNMARKED, "v1", 0) + traffic(HEALTHY, "v2", 5))
    [agent] = queries.plan_of(Scope(project.pk)).agents
    assert agent.as_sent_usd == approx(2 * send(HEALTHY)[1], rel=0.01)
    for one in agent.what_if:
        changed = replace(HEALTHY, shared=one.breakpoints.shared, end=one.breakpoints.end)
        assert one.usd == approx(2 * send(changed)[1], rel=0.01)


@pytest.mark.parametrize("releases", [("v1", "v2", "v3"), ("", "", "")])
def test_trimming_seldom_is_a_fix_until_trims_are_frequent_again(project, releases):
    seldom = replace(WINDOW, trims_every=4)
    store(project, traffic(WINDOW, releases[0], 0))
    store(project, traffic(seldom, releases[1], 5))
    assert statuses(project) == {"fixed"} and not queries.plan_of(Scope(project.pk)).steps
    assert realised(project) == approx(saving(WINDOW, seldom), rel=0.15)
    store(project, traffic(seldom, releases[1], 7))
    assert statuses(project) == {"fixed"}
    store(project, traffic(WINDOW, releases[2], 9))
    assert statuses(project) == {"open"}


@pytest.mark.parametrize("change", [{}, {"question": 1500}, {"system": 24_000}], ids=["same", "turns", "system"])
@pytest.mark.parametrize(("every", "least"), [(99, 0.85), (4, 0.6)], ids=["never", "seldom"])
def test_the_saving_of_fewer_trims_does_not_grow_with_text_that_trims_never_lost(project, change, every, least):
    faulty = replace(WINDOW, **change)
    repaired = replace(faulty, trims_every=every)
    store(project, traffic(WINDOW, "v1", 0))
    store(project, traffic(repaired, "v2", 5))
    assert least < realised(project) / saving(faulty, repaired) <= 1


@pytest.mark.parametrize(("pause", "cause"), [(250, "history.trimmed"), (900, "unread_writes")])
def test_fewer_trims_and_a_longer_ttl_are_priced_together_whichever_is_the_fix(project, pause, cause):
    faulty = replace(WINDOW, pause=pause)
    repaired = replace(faulty, trims_every=4, shared=LONG, end=LONG)
    store(project, traffic(faulty, "v1", 0) + traffic(repaired, "v2", 5))
    assert project.findings.get(cause=cause).status == "fixed"
    assert realised(project) == approx(saving(faulty, repaired), abs=0.02 * send(repaired)[1])


def test_one_large_trim_at_the_end_of_each_conversation_is_a_fix(project):
    faulty = replace(WINDOW, turns=8)
    store(project, traffic(faulty, "v1", 0) + traffic(replace(faulty, trims_every=5), "v2", 5))
    assert realised(project) == approx(saving(faulty, replace(faulty, trims_every=5)), rel=0.02)


def test_trims_that_end_within_their_only_hour_are_priced_by_the_calls_before(project):
    faulty = replace(WINDOW, turns=8)
    store(project, traffic(faulty, "", 0) + traffic(with_faults(of=faulty), "", 0.4))
    assert realised(project) == approx(saving(faulty, with_faults(of=faulty)), rel=0.02)


def test_fewer_long_conversations_are_no_fix_of_a_sliding_window(project):
    store(project, traffic(WINDOW, "v1", 0))
    short = replace(WINDOW, conversations=150, turns=3)
    store(project, traffic(short, "v2", 5) + traffic(replace(WINDOW, conversations=3), "v2", 5.01))
    assert statuses(project) == {"open"}


@pytest.mark.parametrize("case", CASES)
def test_a_fault_left_in_is_not_fixed(project, case):
    store(project, traffic(CASES[case][0], "v1", 0))
    store(project, traffic(twice(CASES[case][0]), "v2", 5))
    assert statuses(project) == {"open"} and not realised(project)


@pytest.mark.parametrize(
    ("faulty", "later"),
    [
        (CLOCK, replace(HEALTHY, agent="another")),
        (CLOCK, replace(HEALTHY, conversations=2)),
        (with_faults("tools.reordered"), replace(HEALTHY, conversations=60, turns=1)),
        (with_faults("history.trimmed", of=LONG_TALKS), replace(LONG_TALKS, conversations=30, turns=3)),
        (SLOW, twice(HEALTHY)),
        (SLOW, replace(twice(HEALTHY), shared=LONG, end=LONG)),
        (with_faults("concurrent", of=FAN_OUT), twice(SINGLE)),
        (
            with_faults("concurrent", of=FAN_OUT),
            with_faults("concurrent", of=replace(FAN_OUT, conversations=240, apart=100)),
        ),
        (CLOCK, with_faults("system.volatile", "tools.reordered", of=replace(twice(HEALTHY), tools=9))),
        (replace(LONG_TALKS, end=None), replace(LONG_TALKS, end=None, turns=1, conversations=40)),
    ],
    ids=[
        "quiet",
        "too few",
        "first calls",
        "short talks",
        "no pauses",
        "long TTL unused",
        "no fan-out",
        "warm cache",
        "hidden",
        "no history",
    ],
)
def test_traffic_that_offers_no_chance_proves_nothing(project, faulty, later):
    store(project, traffic(faulty, "v1", 0))
    assert project.findings.exists()
    store(project, traffic(later, "v2", 5))
    assert not project.fixes.exists()


def test_a_rare_fault_needs_more_calls(project):
    store(
        project,
        traffic(replace(CLOCK, conversations=2), "v1", 0)
        + traffic(twice(HEALTHY), "v1", 0.2)
        + traffic(replace(CLOCK, conversations=2), "v1", 0.5),
    )
    store(project, traffic(HEALTHY, "v2", 5))
    assert statuses(project) == {"open"}
    store(project, traffic(replace(HEALTHY, conversations=90), "v2", 6))
    assert statuses(project) == {"fixed"}


@pytest.mark.parametrize("labelled", [True, False])
def test_an_edit_that_breaks_the_conversations_under_way_is_no_fault_to_fix(project, labelled):
    exchanges = traffic(replace(HEALTHY, conversations=120, apart=5), "v1" * labelled, 0)
    for one in exchanges[200:]:
        one["request"]["system"][0]["text"] += " Be brief."
        one["release"] = "v2" * labelled
    store(project, exchanges)
    assert project.findings.filter(cause="system.edited").exists() and not project.fixes.exists()


@pytest.mark.parametrize("case", ["clock", "no breakpoint", "varying first"])
def test_a_smaller_prompt_and_a_cheaper_model_are_no_saving(project, case):
    project.set_catalog(Catalog(prices=(Price("claude-sonnet-4-5", input=1, read=0.1, write=1.25),)))
    faulty, repaired = (replace(one, system=5000) for one in CASES[case])
    store(project, traffic(replace(faulty, system=15_000), "v1", 0))
    store(project, json.loads(json.dumps(traffic(repaired, "v2", 5)).replace("sonnet-4-6", "sonnet-4-5")))
    assert realised(project) == approx(saving(faulty, repaired) / 3, rel=0.05)


def test_a_later_fix_adds_only_its_own_saving(project):
    hour = replace(SLOW, shared=LONG, end=LONG)
    worst = with_faults("system.volatile", of=SLOW)
    for number, workload in enumerate([worst, SLOW, hour]):
        store(project, traffic(workload, f"v{number}", 5 * number))
    assert realised(project, filters={"release": ["v1"]}) == approx(saving(worst, SLOW), rel=0.05)
    assert realised(project, filters={"release": ["v2"]}) == approx(saving(worst, hour), rel=0.05)


@pytest.mark.parametrize("case", ["clock and order", "no breakpoint", "varying first"])
def test_a_rolling_deploy_and_a_return(project, case):
    faulty, repaired = CASES[case]
    store(project, traffic(faulty, "v1", 0) + traffic(faulty, "v1", 1) + traffic(repaired, "v2", 1.001))
    assert statuses(project) == {"open"}
    store(project, traffic(repaired, "v2", 2))
    store(project, traffic(replace(faulty, conversations=5), "v1", 3) + traffic(repaired, "v2", 3.001))
    assert statuses(project) == {"fixed"} and {fix.release for fix in project.fixes.all()} == {"v2"}
    assert realised(project) == approx(3 * saving(faulty, repaired), rel=0.05)

    store(project, traffic(faulty, "v3", 4))
    assert statuses(project) == {"open"} and all(fix.finding.reopened_after for fix in project.fixes.all())
    assert queries.plan_of(Scope(project.pk)).steps
    assert realised(project) == approx(3 * saving(faulty, repaired), rel=0.05)

    store(project, traffic(repaired, "v4", 5))
    assert project.fixes.filter(ended_at=None).last().release == "v4"
    assert realised(project) == approx(4 * saving(faulty, repaired), rel=0.05)


@pytest.mark.parametrize("seed", [b"20", b"22"])
def test_releases_that_share_only_their_tools_are_laid_out_apart_whatever_the_key(project, seed):
    """Under these keys the tools have the greatest hash of all that recurs."""
    project.hash_key = sha256(seed).digest()[: len(project.hash_key)]
    project.save()
    faulty, repaired = CASES["clock and order"]
    store(project, traffic(faulty, "v1", 0) + traffic(faulty, "v1", 1) + traffic(repaired, "v2", 1.001))
    store(project, traffic(repaired, "v2", 2))
    store(project, traffic(replace(faulty, conversations=5), "v1", 3) + traffic(repaired, "v2", 3.001))
    assert not project.findings.filter(cause="varying_first")


@pytest.mark.parametrize("case", ["clock", "no breakpoint"])
def test_a_rollback_reopens(project, case):
    faulty, repaired = CASES[case]
    for hour, (workload, release) in enumerate([(faulty, "v1"), (repaired, "v2"), (faulty, "v1")]):
        store(project, traffic(workload, release, hour))
    assert statuses(project) == {"open"} and project.fixes.get().ended_at


@pytest.mark.parametrize("case", ["clock", "no breakpoint", "varying first"])
def test_without_labels_the_hour_of_the_fix_counts_its_later_calls_alone(project, case):
    faulty, repaired = CASES[case]
    for hour, workload in [(0, repaired), (1, faulty), (2, faulty), (2.5, repaired), (3, repaired)]:
        store(project, traffic(workload, "", hour))
    assert statuses(project) == {"fixed"}
    assert realised(project) == approx(2 * saving(faulty, repaired), rel=0.1)
    assert {step.cause for step in queries.plan_of(Scope(project.pk)).steps} <= {"expired"}


@pytest.mark.parametrize("case", ["clock", "no breakpoint"])
def test_late_calls_date_a_fix_anew_and_a_new_price_leaves_its_promise(project, case):
    faulty, repaired = CASES[case]
    for hour, workload, release in [(0, faulty, "v1"), (9, repaired, "v2"), (3, faulty, "v1"), (6, repaired, "v2")]:
        store(project, traffic(workload, release, hour))
    fix, saved = project.fixes.get(), 2 * saving(faulty, repaired)
    assert (fix.fixed_at, fix.fault.calls) == (BEGINS + timedelta(hours=6), 96)
    project.set_catalog(Catalog(prices=(Price("claude-sonnet-4-6", input=6, read=0.6, write=7.5),)))
    drain(project)
    totals = queries.totals(Scope(project.pk))
    assert (totals.realised_usd, totals.promised_usd) == approx((2 * saved, saved), rel=0.05)


def test_someone_who_reopens_a_finding_is_not_overruled_by_the_same_calls(project):
    saved = store_a_fix(project)
    project.findings.get().mark("open")
    project.set_catalog(Catalog(prices=(Price("unused", input=1, read=1),)))
    drain(project)
    assert statuses(project) == {"open"} and realised(project) == approx(saved, rel=0.02)


def test_the_saving_adds_up_in_every_breakdown_and_filter(project):
    store(project, traffic(with_faults("system.volatile", "tools.reordered"), "v1", 0))
    store(project, traffic(HEALTHY, "v2", 5, tags={"team": "a"}) + traffic(HEALTHY, "v3", 40, tags={"team": "b"}))
    whole = realised(project)
    for by in ("finding", "cause", "release", "hour", "capability"):
        assert Figures.total(queries.breakdown(Scope(project.pk), by).values()).realised_usd == approx(whole)
    for scope in ({"filters": {"tag": ["team:b"]}}, {"start": BEGINS + timedelta(hours=30)}):
        assert realised(project, **scope) == approx(whole / 2, rel=0.01)
    assert not realised(project, filters={"release": ["v1"]})
