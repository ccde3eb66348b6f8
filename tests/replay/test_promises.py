import os
import random
from dataclasses import replace

import pytest
from pytest import approx

from tests.replay.reference import LONG, SHORT, Workload, plan_of, send

FAULTS = ("system.volatile", "tools.reordered", "varying_first", "concurrent", "history.trimmed")
BREAKPOINTS = [(shared, end) for shared in (None, SHORT, LONG) for end in (None, SHORT, LONG)]
BREAKPOINTS.remove((SHORT, LONG))


def generated(seed):
    pick = random.Random(seed)
    turns, burst = pick.choice([(1, 1), (1, 8), (2, 1), (6, 1)])
    shared, end = pick.choice(BREAKPOINTS)
    return Workload(
        seed=seed,
        api=pick.choice(["anthropic", "anthropic", "openai-chat"]),
        conversations=48 // turns,
        turns=turns,
        burst=burst,
        apart=pick.choice([15, 100, 700, 5000]),
        pause=pick.choice([15, 15, 700]),
        question=pick.choice([300, 1500, 4000]),
        system=pick.choice([6000, 14000]),
        tools=pick.choice([0, 6]),
        shared=shared,
        end=end,
        faults=frozenset(pick.sample(FAULTS, pick.choice([0, 1, 1, 2]))),
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("REPLAY_SEEDS", 60))))
def test_carrying_out_a_plan_saves_what_it_promised_and_leaves_nothing_to_do(seed):
    workload = generated(seed)
    exchanges, before = send(workload)
    plan = plan_of(exchanges)
    assert plan.spent_usd == approx(before)
    assert all(step.saving_usd > 0 and step.fix for step in plan.steps)
    assert sum(step.saving_usd for step in plan.steps) == approx(plan.saving_usd)

    exchanges, after = send(workload.after(plan))
    assert before - after == approx(plan.saving_usd, abs=0.05 * plan.saving_usd + 0.01 * before)
    assert after <= before
    assert plan_of(exchanges).steps == ()


@pytest.mark.parametrize("marked", [{"shared": None}, {}, {"marks_profile": True}], ids=["none", "before", "after"])
@pytest.mark.parametrize(("system", "profile"), [(12_000, 24_000), (24_000, 6000)])
@pytest.mark.parametrize(("regulars", "by_regulars"), [(1, 0.3), (1, 0.5), (1, 0.9), (6, 0.9)])
def test_one_breakpoint_serves_regulars_and_strangers_alike(regulars, by_regulars, system, profile, marked):
    """A program cannot know which customer will come back."""
    customers = {"regulars": regulars, "by_regulars": by_regulars}
    workload = Workload(conversations=60, system=system, profile=profile, **customers, **marked)
    exchanges, before = send(workload)
    plan = plan_of(exchanges)
    exchanges, after = send(workload.after(plan))
    assert before - after == approx(plan.saving_usd, abs=0.005 * before)
    least = min(send(replace(workload, shared=SHORT, marks_profile=marks))[1] for marks in (False, True))
    assert after == approx(least, abs=0.02 * before)
    assert plan_of(exchanges).steps == ()


@pytest.mark.parametrize("others", [10, 120])
def test_no_block_is_named_for_all_where_kinds_of_prompt_end_their_fixed_text_in_different_ones(others):
    fixed_profile = Workload(seed=1, profile=24_000, by_regulars=1)
    own_profiles = Workload(seed=2, conversations=others, apart=7, profile=24_000)
    exchanges, before = send(fixed_profile, own_profiles)
    [step] = plan_of(exchanges).steps
    assert "after each kind of prompt's own fixed text, which ends in `system[1]` in only some" in step.fix
    exchanges, after = send(replace(fixed_profile, marks_profile=True), own_profiles)
    assert (before - after, plan_of(exchanges).steps) == (approx(step.saving_usd, rel=0.01), ())


@pytest.mark.parametrize("shared", [None, SHORT])
@pytest.mark.parametrize(
    ("conversations", "apart", "regulars", "best"),
    [
        (120, 10, 4, {"shared": SHORT, "marks_profile": True}),
        (120, 100, 4, {"shared": LONG, "marks_profile": True}),
        (120, 100, 40, {"shared": SHORT}),
        (600, 700, 12, {"shared": LONG}),
    ],
    ids=["back in seconds", "back in minutes", "back in over an hour", "for days on end"],
)
def test_a_customers_own_text_is_marked_only_if_it_comes_back_within_the_ttl(
    conversations, apart, regulars, best, shared
):
    customers = {"profile": 6000, "regulars": regulars, "by_regulars": 1}
    workload = Workload(conversations=conversations, apart=apart, system=6000, shared=shared, **customers)
    exchanges, before = send(workload)
    plan = plan_of(exchanges)
    assert workload.after(plan) == replace(workload, **best)
    assert plan.saving_usd == approx(before - send(workload.after(plan))[1], rel=0.01)


@pytest.mark.parametrize("shared", [None, SHORT])
@pytest.mark.parametrize(
    "layout", [{"marks_profile": True}, {"by_regulars": 1}], ids=["marked too late", "marked too early"]
)
def test_a_clocks_step_says_where_the_breakpoint_then_belongs(layout, shared):
    workload = Workload(profile=6000, shared=shared, faults=frozenset({"system.volatile"}), **layout)
    exchanges, before = send(workload)
    plan = plan_of(exchanges)
    assert before - send(workload.after(plan))[1] == approx(plan.saving_usd, rel=0.02)
