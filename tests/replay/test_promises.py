import os
import random

import pytest
from pytest import approx

from tests.replay.reference import LONG, SHORT, Workload, plan_of, send

FAULTS = ("system.volatile", "tools.reordered", "varying_first", "concurrent", "history.trimmed")
BREAKPOINTS = [(shared, end) for shared in (None, SHORT, LONG) for end in (None, SHORT, LONG)]
BREAKPOINTS.remove((SHORT, LONG))
CUT_IN_TWO_WAYS = 651, 740
"""In these seeds, the fixed text's first chunks depend on the varying text before it."""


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


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("REPLAY_SEEDS", 60))), *CUT_IN_TWO_WAYS}))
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
