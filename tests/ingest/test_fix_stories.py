"""Traffic that changes while nobody fixes anything, and fixes that are made beside other traffic."""

from dataclasses import replace

import pytest
from pytest import approx

from ingest import queries
from ingest.queries import Scope
from ingest.storage import chances
from tests.replay.reference import LONG, plan_of, prose
from tests.support.fixes import BEGINS, HEALTHY, with_faults
from tests.support.store import store
from tests.support.story import story

CLOCK, VARYING = with_faults("system.volatile"), with_faults("varying_first")
UNMARKED, OTHERS = replace(HEALTHY, shared=None, end=None), replace(HEALTHY, seed=1)
SLOW = replace(HEALTHY, pause=900, apart=200)
HOURLONG = replace(HEALTHY, shared=LONG, end=LONG)
TITLES = replace(UNMARKED, seed=3, turns=1, system=600, tools=0)
QUESTIONS = replace(HEALTHY, seed=4, turns=1, end=None)
MIDNIGHT = -48 - BEGINS.hour
"""In hours of the story: so long ago that its ledgers are read by the day."""
either_fault = pytest.mark.parametrize("faulty", [CLOCK, UNMARKED], ids=["clock", "no breakpoint"])


def outcome(project, *parts):
    """What was fixed, what that saved, and the plan."""
    for part in parts:
        store(project, part)
    scope = Scope(project.pk)
    steps = {step.cause: step.saving_usd for step in queries.plan_of(scope).steps}
    return [one.cause for one in project.findings.filter(status="fixed")], queries.totals(scope).realised_usd, steps


def on_another_model(exchanges):
    return [one | {"request": one["request"] | {"model": "claude-sonnet-4-5"}} for one in exchanges]


@either_fault
def test_a_nightly_job_is_not_fixed_by_the_release_that_runs_beside_it(project, faulty):
    web = replace(OTHERS, conversations=104, apart=900, shared=LONG)
    (web, first, second), _ = story((web, "web-7", 0), (faulty, "batch-3", 1), (faulty, "batch-3", 25))
    fixed, realised, steps = outcome(project, web[:384] + first, web[384:] + second)
    assert (fixed, realised) == ([], 0) and steps


@either_fault
def test_a_model_that_goes_quiet_is_not_fixed_by_another(project, faulty):
    sent, _ = story((faulty, "v1", 0), (OTHERS, "v1", 0.001), (replace(OTHERS, conversations=60), "v2", 1))
    fixed, realised, steps = outcome(project, on_another_model(sent[0]) + sent[1], sent[2])
    assert (fixed, realised) == ([], 0) and steps


@either_fault
@pytest.mark.parametrize("beside", ["model", "release"])
def test_a_fix_saves_nothing_on_the_calls_that_ran_beside_the_fault_and_is_not_undone_by_them(project, faulty, beside):
    release, relabel = ("v1", on_another_model) if beside == "model" else ("web", list)
    busy = replace(OTHERS, conversations=100, apart=150)
    sent, bills = story((busy, release, 0), (faulty, "v1", 0.2), (replace(HEALTHY, conversations=24), "v2", 2))
    _, [with_fault] = story((replace(faulty, conversations=24), "v2", 2))
    fixed, realised, _ = outcome(project, relabel(sent[0]) + sent[1] + sent[2])
    assert len(fixed) == 1 and realised == approx(with_fault - bills[2], rel=0.1)
    later, _ = story((replace(busy, seed=2, conversations=20), release, 5))
    assert outcome(project, [one | {"id": f"later-{one['id']}"} for one in relabel(later[0])])[:2] == (fixed, realised)


def test_a_customer_that_leaves_has_fixed_nothing_but_one_whose_calls_are_mended_has(project):
    a, b = ({"tags": {"customer": name, "team": "mail"}} for name in "ab")
    many = replace(OTHERS, conversations=60)
    sent, _ = story((CLOCK, "v1", 0, a), (OTHERS, "v1", 0.001, b), (many, "v1", 1, b), (HEALTHY, "v1", 2, a))
    assert outcome(project, sent[0] + sent[1], sent[2])[:2] == ([], 0)
    assert outcome(project, sent[3])[0] == ["system.volatile"]


@pytest.mark.parametrize("faulty", [UNMARKED, VARYING, HOURLONG], ids=["unmarked", "varying", "needless hour"])
@pytest.mark.parametrize("others_are_tagged", [True, False])
def test_a_customer_that_leaves_has_carried_out_no_step(project, faulty, others_are_tagged):
    a, b = (
        {"tags": {"customer": "a", "team": "mail"}},
        {"tags": {"customer": "b", "team": "mail"} if others_are_tagged else {}},
    )
    before = (lasting(faulty, 2, 30), "v1", 0, a), (lasting(OTHERS, 4, 12), "v1", 0.001, b)
    sent, _ = story(*before, (lasting(HEALTHY, 2, 30), "v1", 4, a))
    fixed, realised, steps = outcome(project, at_once(sent[:2]))
    assert (fixed, realised) == ([], 0) and steps
    assert outcome(project, sent[2])[0] == list(steps)


@pytest.mark.parametrize("faulty", [UNMARKED, VARYING], ids=["unmarked", "varying"])
def test_a_step_is_carried_out_though_a_customer_leaves_with_it(project, faulty):
    a, b = ({"tags": {"customer": name}} for name in "ab")
    earlier = (lasting(faulty, 2, 30), "v1", 0, a), (lasting(faulty, 2, 12), "v1", 0.001, b)
    sent, saved = mended_by(faulty, earlier, ("v1", 2.1, 3, 12), b)
    fixed, realised, _ = outcome(project, at_once(sent))
    assert (len(fixed), realised) == (1, approx(saved, rel=0.15))


def test_a_tag_that_names_the_version_does_not_keep_a_fix_from_being_proved(project):
    phases = [
        (one, "", hour, {"tags": {"build": str(hour)}}) for hour, one in enumerate([HEALTHY, CLOCK, HEALTHY, HEALTHY])
    ]
    assert outcome(project, *story(*phases)[0])[0] == ["system.volatile"]


@pytest.mark.parametrize(("api", "apart"), [("anthropic", 4000), ("openai-chat", 2400)])
def test_a_quiet_night_does_not_fix_varying_first(project, api, apart):
    day = replace(VARYING, api=api, conversations=60)
    sent, _ = story((day, "v1", 0), (replace(day, conversations=14, apart=apart), "v1", 2))
    fixed, _, steps = outcome(project, *sent)
    assert (fixed, list(steps)) == ([], ["varying_first"])


@pytest.mark.parametrize("tools", [4, 8])
def test_longer_conversations_do_not_fix_varying_first(project, tools):
    short = replace(VARYING, conversations=24, turns=2, tools=tools)
    sent, _ = story((short, "v1", 0), (replace(short, turns=12), "v2", 2))
    assert outcome(project, *sent)[0] == []


def test_varying_first_reopens_in_longer_conversations(project):
    repaired = replace(HEALTHY, conversations=30)
    sent, _ = story((replace(VARYING, turns=2), "v1", 0), (repaired, "v2", 1), (replace(VARYING, turns=12), "v3", 2))
    assert outcome(project, *sent[:2])[0] == ["varying_first"]
    assert outcome(project, sent[2])[0] == []


@pytest.mark.parametrize("labelled", [True, False])
def test_a_volatile_tool_is_not_fixed_by_a_new_name_but_only_when_the_last_one_is(project, labelled):
    def edit(phase, time, tools, fixed, profile, messages, reply):
        report = f"report{min(phase, 2)} run rows {len(messages) * (phase < 3)} {prose('t', 300)}"
        return [*tools, report], fixed, profile, messages, reply

    sent, bills = story(*[(HEALTHY, f"v{hour}" * labelled, hour) for hour in range(5)], edit=edit)
    assert outcome(project, *sent[:3])[:2] == ([], 0)
    fixed, realised, _ = outcome(project, *sent[3:])
    assert fixed == ["tools.volatile"] * 3 and realised == approx(2 * bills[0] - sum(bills[3:]), rel=0.15)


def reworded(phase, time, tools, fixed, *rest):
    return tools, prose(f"e{phase}", 200) + fixed, *rest


@pytest.mark.parametrize("labelled", [True, False])
def test_a_deploy_that_rewords_the_prompt_is_no_varying_text(project, labelled):
    calls = replace(UNMARKED, turns=1, conversations=96, apart=225)
    sent, bills = story(*[(calls, f"v{number}" * labelled, 6 * number) for number in range(2)], edit=reworded)
    _, marked = story(*[(replace(calls, shared=HEALTHY.shared), "", 6 * number) for number in range(2)], edit=reworded)
    assert outcome(project, *sent) == ([], 0, {"no_breakpoint": approx(sum(bills) - sum(marked), rel=0.02)})


def test_such_deploys_fix_nothing(project):
    calls = replace(HEALTHY, turns=1, conversations=96, apart=225)
    sent, bills = story(*[(calls, f"v{number}", 6 * number) for number in range(4)], edit=reworded)
    _, best = story(*[(replace(calls, end=None), "", 6 * number) for number in range(4)], edit=reworded)
    right = {"unread_writes": approx(sum(bills) - sum(best), rel=0.05)}
    assert outcome(project, *sent) == ([], 0, right)
    assert {step.cause: step.saving_usd for step in plan_of([one for part in sent for one in part]).steps} == right


def test_losing_the_breakpoints_is_no_cost_of_the_longer_ttl(project):
    lost = replace(SLOW, shared=None, end=None)
    sent, bills = story((SLOW, "v1", 0), (replace(SLOW, shared=LONG, end=LONG), "v2", 3), (lost, "v3", 6))
    _, with_fault = story((SLOW, "v1", 0), (SLOW, "v2", 3), (lost, "v3", 6))
    assert outcome(project, *sent)[1] == approx(sum(with_fault) - sum(bills), rel=0.1)


@pytest.mark.parametrize("labelled", [True, False])
def test_breakpoints_that_a_release_loses_are_one_finding_from_its_first_hour_until_they_are_back(project, labelled):
    phases = [(HEALTHY, "v0")] * 3 + [(UNMARKED, "v1")] * 4 + [(HEALTHY, "v2")] * 2
    sent, _ = story(*[(workload, release * labelled, hour) for hour, (workload, release) in enumerate(phases)])
    assert list(outcome(project, *sent[:4])[2]) == ["no_breakpoint"]
    outcome(project, *sent[4:])
    assert list(project.findings.exclude(cause="expired").values_list("cause", "status")) == [
        ("no_breakpoint", "fixed")
    ]


def lasting(workload, hours, hourly):
    return replace(workload, conversations=int(hours * hourly), apart=3600 / hourly)


def at_once(sent):
    return sorted((one for part in sent for one in part), key=lambda one: one["time"])


def mended_by(faulty, earlier, last, *labels):
    """The story that ends with a healthy phase, and what that phase saved."""
    release, start, hours, hourly = last
    sent, bills = story(*earlier, (lasting(HEALTHY, hours, hourly), release, start, *labels))
    _, with_fault = story(*earlier, (lasting(faulty, hours, hourly), release, start, *labels))
    return sent, sum(with_fault) - sum(bills)


MIXES = {
    "clock, chats": (CLOCK, HEALTHY, OTHERS, 15),
    "varying, chats": (VARYING, HEALTHY, OTHERS, 60),
    "unmarked, fewer chats": (UNMARKED, HEALTHY, OTHERS, 15),
    "unmarked, more chats": (UNMARKED, HEALTHY, OTHERS, 60),
    "unmarked, titles": (UNMARKED, HEALTHY, TITLES, 200),
    "needless hour, chats": (HOURLONG, HEALTHY, OTHERS, 15),
    "needless hour, titles": (HOURLONG, HEALTHY, TITLES, 200),
    "history, titles": (replace(HEALTHY, end=None, turns=8), replace(HEALTHY, turns=8), TITLES, 300),
    "history, few questions": (replace(HEALTHY, end=None, turns=8), replace(HEALTHY, turns=8), QUESTIONS, 60),
    "history, many questions": (replace(HEALTHY, end=None, turns=8), replace(HEALTHY, turns=8), QUESTIONS, 400),
    "short ttl, titles": (SLOW, replace(SLOW, shared=LONG, end=LONG), TITLES, 200),
    "short ttl, documents": (SLOW, replace(SLOW, shared=LONG, end=LONG), replace(TITLES, question=12000), 50),
}


@pytest.mark.parametrize(("faulty", "mended", "others", "hourly"), MIXES.values(), ids=MIXES)
def test_a_fix_of_some_of_an_agents_calls_saves_nothing_on_the_others(project, faulty, mended, others, hourly):
    def ending_with(workload):
        phases = (faulty, "v1", 0), (workload, "v2", 4)
        own = [(lasting(one, 2, 24), release, hour) for one, release, hour in phases]
        return story(*own, *[(lasting(others, 2, hourly), release, hour + 0.001) for _, release, hour in phases])

    (sent, bills), (_, with_fault) = ending_with(mended), ending_with(faulty)
    fixed, realised, steps = outcome(project, at_once(sent))
    assert (len(fixed), realised, steps) == (1, approx(sum(with_fault) - sum(bills), rel=0.05), {})


@either_fault
def test_a_rollback_within_the_hour_is_a_fix(project, faulty):
    earlier = (lasting(HEALTHY, 2.1, 24), "v1", 0), (lasting(faulty, 0.6, 24), "v2", 2.15)
    sent, saved = mended_by(faulty, earlier, ("v1", 2.8, 4, 24))
    fixed, realised, _ = outcome(project, at_once(sent))
    assert (len(fixed), realised) == (1, approx(saved, rel=0.1))


@either_fault
def test_an_imported_rollback_within_the_day_is_a_fix(project, faulty):
    earlier = (lasting(HEALTHY, 7, 6), "v1", MIDNIGHT + 1), (lasting(faulty, 3, 12), "v2", MIDNIGHT + 9)
    sent, saved = mended_by(faulty, earlier, ("v1", MIDNIGHT + 13, 60, 2))
    fixed, realised, _ = outcome(project, at_once(sent))
    assert (len(fixed), realised) == (1, approx(saved, rel=0.1))


@either_fault
def test_an_imported_fix_that_rolls_out_with_a_new_model_is_a_fix(project, faulty):
    sent, saved = mended_by(faulty, [(lasting(faulty, 8.3, 6), "", MIDNIGHT + 1)], ("", MIDNIGHT + 9, 60, 3))
    fixed, realised, _ = outcome(project, at_once([sent[0], on_another_model(sent[1])]))
    assert (len(fixed), realised) == (1, approx(saved, rel=0.1))


@pytest.mark.parametrize(
    ("main", "small", "cause"),
    [
        (replace(SLOW, conversations=30), 200, "expired"),
        (replace(HEALTHY, end=None, conversations=30, turns=8), 600, "misplaced_breakpoint"),
    ],
    ids=["ttl", "history"],
)
def test_calls_too_small_to_cache_do_not_rename_the_step(main, small, cause):
    titles = replace(TITLES, conversations=small, apart=90)
    sent, _ = story((main, "v1", 0), (titles, "v1", 0.01))
    assert [step.cause for step in plan_of(at_once(sent)).steps] == [cause]


@pytest.mark.parametrize("live", [True, False])
def test_another_tool_that_breaks_hours_later_does_not_undo_a_fix(project, live):
    def run(mended_from):
        def edit(phase, time, tools, *rest):
            alpha = f"alpha run at {time * (phase < mended_from):.2f} {prose('t', 300)}"
            return [*tools, alpha, f"beta run at {time * (phase >= 8):.2f} {prose('u', 300)}"], *rest

        return story(*[(HEALTHY, f"v{(hour >= 2) + (hour >= 8)}", hour) for hour in range(10)], edit=edit)

    (sent, bills), (_, with_fault) = run(2), run(99)
    fixed, realised, _ = outcome(project, *(sent if live else [at_once(sent)]))
    saved = sum(with_fault) - sum(bills)
    assert (fixed, realised) == (["tools.volatile"], approx(saved, rel=0.15))


@either_fault
@pytest.mark.parametrize("live", [False, True], ids=["imported", "live"])
def test_a_fault_that_comes_in_bursts_saves_nothing_between_them(project, faulty, live):
    quiet = replace(HEALTHY, conversations=20)
    sent, _ = story(*((one, "v1", 2 * place) for place, one in enumerate([quiet, faulty, quiet, faulty])))
    if live:
        assert outcome(project, at_once(sent[:3]))[1] > 0
    assert outcome(project, at_once(sent))[:2] == ([], 0)


@pytest.mark.parametrize(
    ("faulty", "releases"),
    [(CLOCK, ["v1", "v2", "v1", "v2"]), (VARYING, ["v1", "v2", "v3", "v4"]), (UNMARKED, ["", "", ""])],
    ids=["rolled back", "lost again", "unlabelled"],
)
def test_an_import_keeps_what_a_fix_saved_until_it_was_undone(project, faulty, releases):
    def with_fixes(mended):
        return story(*zip([faulty, mended] * 2, releases, [0, 2, 4, 6], strict=False))

    (sent, bills), (_, with_fault) = (with_fixes(replace(one, conversations=20)) for one in (HEALTHY, faulty))
    assert outcome(project, at_once(sent))[1] == approx(sum(with_fault) - sum(bills), rel=0.05)
    assert project.fixes.first().ended_at


@either_fault
def test_a_build_tag_does_not_block_a_fix_that_rolls_out_slowly(project, faulty):
    old, new = ({"tags": {"build": build}} for build in "12")
    sent, _ = mended_by(faulty, [(lasting(faulty, 3, 12), "", 0, old)], ("", 2, 4, 12), new)
    assert len(outcome(project, at_once(sent))[0]) == 1


def test_the_first_calls_of_a_day_whose_next_turns_are_yet_to_come_are_no_unread_writes(project):
    begun = replace(HEALTHY, conversations=5, turns=1)
    sent, _ = story((HEALTHY, "v1", MIDNIGHT - 2), (begun, "v1", MIDNIGHT))
    assert outcome(project, *sent) == ([], 0, {}) and not project.findings.exists()


def test_a_longer_ttl_that_comes_with_a_fix_of_the_text_does_not_make_the_fault_dearer(project):
    faulty = replace(VARYING, turns=1, end=None, conversations=40)
    sent, bills = story((faulty, "v1", 0), (replace(faulty, faults=frozenset(), shared=LONG), "v2", 3))
    fixed, realised, _ = outcome(project, *sent)
    assert (fixed, realised) == (["varying_first"], approx(bills[0] - bills[1], rel=0.05))


def test_a_fault_that_comes_and_goes_within_a_busy_hour_saves_from_the_next(project, monkeypatch):
    monkeypatch.setattr(chances, "MOST_REPLAYED", 100)
    before, brief = (
        replace(QUESTIONS, seed=0, conversations=120, apart=5),
        {"conversations": 15, "pause": 5, "apart": 3},
    )
    faulty, mended = replace(CLOCK, **brief), replace(HEALTHY, **brief)
    later = replace(mended, conversations=40)
    sent, bills = story((before, "", 0), (faulty, "", 0.4), (mended, "", 0.5), (later, "", 2))
    _, [with_fault] = story((replace(faulty, conversations=40), "", 2))
    fixed, realised, _ = outcome(project, [one for part in sent for one in part])
    assert (fixed, realised) == (["system.volatile"], approx(with_fault - bills[3], rel=0.1))
