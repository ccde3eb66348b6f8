"""A job and a service that are deployed apart under one agent's name."""

from dataclasses import replace
from itertools import groupby

import pytest
from pytest import approx

from tests.ingest.test_fix_stories import (
    CLOCK,
    OTHERS,
    SLOW,
    UNMARKED,
    VARYING,
    at_once,
    either_fault,
    lasting,
    outcome,
)
from tests.replay.reference import LONG
from tests.support.fixes import HEALTHY
from tests.support.story import story

WEB = replace(OTHERS, shared=LONG)
either_way = pytest.mark.parametrize("live", [True, False], ids=["live", "imported"])


def in_parts(sent, live):
    """By the hour, or all at once."""
    return [[*part] for _, part in groupby(at_once(sent), lambda one: live and one["time"][:13])]


@either_fault
@either_way
@pytest.mark.parametrize(
    "releases",
    [[(0, 4), (4, 3)], [(0, 1.5), (1.5, 5)], [(0, 7), (4, 3)], [(1.2, 6)]],
    ids=["after the job", "during it", "rolling", "first seen during it"],
)
def test_a_new_release_of_a_service_does_not_fix_the_job_beside_it(project, faulty, live, releases):
    service = [(lasting(WEB, hours, 10), f"web-{start}", start) for start, hours in releases]
    sent, _ = story(*service, (lasting(faulty, 2, 12), "batch-3", 1.01))
    fixed, realised, steps = outcome(project, *in_parts(sent, live))
    assert (fixed, realised) == ([], 0) and steps


@either_fault
@either_way
def test_new_releases_of_the_job_do_and_save_nothing_on_the_service(project, faulty, live):
    def ending_with(job):
        service = [(lasting(WEB, 5, 10), f"web-{number}", 5 * number) for number in range(3)]
        later = (lasting(job, 2, 24), "batch-4", 6.01), (lasting(job, 1, 24), "batch-5", 10.99)
        return story(*service, (lasting(faulty, 1, 24), "batch-3", 1.01), *later)

    (sent, bills), (_, with_fault) = ending_with(HEALTHY), ending_with(faulty)
    fixed, realised, _ = outcome(project, *in_parts(sent, live))
    assert (len(fixed), realised) == (1, approx(sum(with_fault) - sum(bills), rel=0.02))
    assert project.fixes.get().release == "batch-4"


@either_fault
def test_a_straggler_of_an_older_release_does_not_hide_the_fix(project, faulty):
    def ending_with(last):
        old = replace(HEALTHY, system=7500)
        replaced = (lasting(old, 1, 24), "v1", 0), (lasting(old, 6, 4), "v1", 1)
        return story(*replaced, (lasting(faulty, 2, 24), "v2", 1.01), (lasting(last, 3, 24), "v3", 4.01))

    (sent, bills), (_, with_fault) = ending_with(HEALTHY), ending_with(faulty)
    fixed, realised, _ = outcome(project, at_once(sent))
    assert (len(fixed), realised) == (1, approx(sum(with_fault) - sum(bills), rel=0.05))


@either_fault
def test_a_weekly_job_with_the_prompt_of_the_service_is_not_fixed_by_its_pause(project, faulty):
    sent, _ = story((lasting(replace(HEALTHY, shared=LONG), 85, 2), "web-7", 0), (lasting(faulty, 2, 12), "job", 1.01))
    assert outcome(project, at_once(sent))[:2] == ([], 0)


@pytest.mark.parametrize("deployed_at", [1.5, 4])
def test_a_ttl_that_the_next_release_keeps_is_not_fixed_by_a_job_with_another(project, deployed_at):
    """At this pace the hour is needless, but costs only the first release's write."""
    service = (lasting(WEB, deployed_at, 12), "web-7", 0), (lasting(WEB, 4, 12), "web-8", deployed_at)
    sent, _ = story(*service, (lasting(HEALTHY, 2, 24), "batch-3", deployed_at - 0.49))
    assert outcome(project, *in_parts(sent, live=True))[:2] == ([], 0)
    assert project.findings.get(cause="lifetime_too_long").status == "open"


def test_a_release_that_kept_the_ttl_and_is_gone_does_not_hide_the_fix(project):
    hour = replace(SLOW, shared=LONG, end=LONG)
    sent, bills = story((SLOW, "v1", 0), (replace(HEALTHY, conversations=1), "v2", 3), (hour, "v3", 5))
    _, [with_fault] = story((SLOW, "v3", 5))
    assert outcome(project, *sent)[:2] == (["expired"], approx(with_fault - bills[2], rel=0.02))


@either_fault
def test_a_nightly_job_is_not_fixed_by_a_service_that_is_deployed_every_day(project, faulty):
    service = [(lasting(WEB, 24, 3), f"web-{day}", 24 * day) for day in range(3)]
    sent, _ = story(*service, *[(lasting(faulty, 1, 24), "batch-3", 24 * day + 1.01) for day in range(3)])
    assert outcome(project, at_once(sent))[:2] == ([], 0)


@either_fault
@either_way
def test_a_nightly_job_with_the_prompt_of_the_service_is_not_fixed_by_its_next_release(project, faulty, live):
    web = replace(HEALTHY, shared=LONG)
    service = (lasting(web, 52, 3), "web-7", 0), (lasting(web, 18, 3), "web-8", 52)
    sent, _ = story(*service, *[(lasting(faulty, 1, 24), "job", 24 * day + 1.01) for day in range(3)])
    assert outcome(project, *in_parts(sent, live))[:2] == ([], 0)


@either_fault
def test_a_nightly_job_is_fixed_by_its_own_release_beside_a_busier_service(project, faulty):
    nights = [(lasting(faulty, 1, 24), "job-1", 24 * day + 1.01) for day in range(3)]
    nights += [(lasting(HEALTHY, 1, 24), "job-2", 24 * day + 1.01) for day in (3, 4)]
    sent, _ = story((lasting(WEB, 104, 4), "web-7", 0), *nights)
    assert outcome(project, at_once(sent))[0]
    assert project.fixes.get().release == "job-2"


def phase(workload, release, start, hours, hourly):
    """Of a story that began two weeks ago."""
    return lasting(workload, hours, hourly), release, start - 14 * 24


def night(workload, release, day):
    return phase(workload, release, 24 * day + 1.01, 1, 12)


FIRST_RUNS = {
    "deployed after it": (CLOCK, 0, phase(HEALTHY, "web-7", 0, 3, 4), phase(HEALTHY, "web-8", 3, 4, 4)),
    "deployed during it": (UNMARKED, 0, phase(HEALTHY, "web-7", 0, 1.5, 6), phase(HEALTHY, "web-8", 1.5, 3, 6)),
    "seeming to share it": (VARYING, 0, phase(HEALTHY, "web-7", 0, 4, 3), phase(HEALTHY, "web-8", 4, 4, 3)),
    "idle at night": (UNMARKED, 2, *(phase(HEALTHY, "web-7", 24 * day + 9, 1, 8) for day in range(3))),
}


@pytest.mark.parametrize("service", FIRST_RUNS)
def test_the_first_run_of_a_job_is_not_fixed_by_a_service_with_its_prompt(project, service):
    faulty, day, *phases = FIRST_RUNS[service]
    sent, _ = story(*phases, night(faulty, "job", day))
    assert outcome(project, at_once(sent))[:2] == ([], 0)


def test_such_a_job_is_fixed_by_a_release_that_leaves_the_service_running_and_saves_on_no_other(project):
    def ending_with(job):
        service = phase(HEALTHY, "web-7", 0, 56, 0.25), phase(HEALTHY, "web-8", 56, 2, 4)
        return story(*service, night(CLOCK, "job-1", 0), night(job, "job-2", 1))

    (sent, bills), (_, with_fault) = ending_with(HEALTHY), ending_with(CLOCK)
    assert outcome(project, at_once(sent))[1] == approx(with_fault[-1] - bills[-1], rel=0.05)
    assert project.fixes.get().release == "job-2"


def test_a_withdrawn_canary_is_fixed_once_a_weekly_job_would_have_run_again_and_saves_nothing(project):
    main = [phase(HEALTHY, "v1", 24 * day, 3, 4) for day in (0, 7, 9)]
    sent, _ = story(phase(UNMARKED, "v2", 1, 1, 6), *main)
    assert outcome(project, at_once(sent[:3]))[:2] == ([], 0)
    assert outcome(project, sent[3])[:2] == (["no_breakpoint"], 0)


@either_way
def test_a_fix_is_dropped_when_the_faulty_release_turns_out_to_be_a_job(project, live):
    """Seen before the service, the job's first run looks like a release that is being replaced."""
    service = [phase(HEALTHY, "web", start, 3, 4) for start in (1.2, 12, 24)]
    sent, _ = story(night(CLOCK, "job", 0), *service, night(CLOCK, "job", 1))
    if live:
        assert outcome(project, at_once(sent[:3]))[1] > 0
    assert outcome(project, at_once(sent))[:2] == ([], 0) and not project.fixes.exists()
