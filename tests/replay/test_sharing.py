"""Where the shared breakpoint goes when only some conversations share a text. Advice is followed to the letter."""

import random
from dataclasses import dataclass, replace

import pytest
from pytest import approx

from tests.replay.reference import LONG, SHORT, Workload, plan_of, prose, send

WEEK = 7 * 24 * 3600


@dataclass(frozen=True)
class Listed(Workload):
    calls: tuple = ()
    """Each one's time, second system block and question."""

    def requests(self):
        for number, (time, profile, question) in enumerate(self.calls):
            yield time, f"c{number}", [], prose("system", self.system), profile, [question], "Done."


def followed(workload):
    """The plan, and what it really saves."""
    exchanges, before = send(workload)
    plan = plan_of(exchanges)
    return plan, before - send(workload.after(plan))[1]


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


def questions_on_documents(seed, questions):
    pick, calls = random.Random(seed), []
    for number in range(60):
        time, document = pick.uniform(0, WEEK / 4), prose(f"document {number}", pick.randint(8000, 30_000))
        for turn in range(1 + int(pick.expovariate(1 / questions))):
            calls.append((time, document, prose(f"question {number} {turn}", 120)))
            time += 5 + pick.expovariate(1 / 100)
    return tuple(calls)


@pytest.mark.parametrize("seed", range(4))
def test_a_document_that_fills_a_quiet_hour_is_marked_by_the_same_rule_as_the_others(seed):
    healthy = Listed(calls=questions_on_documents(seed, 2), system=6000, marks_profile=True)
    assert followed(healthy)[0].steps == ()
    unmarked = replace(healthy, shared=None, marks_profile=False)
    plan, saved = followed(unmarked)
    assert unmarked.after(plan) == healthy
    assert 0.85 * saved < plan.saving_usd < 1.03 * saved


@pytest.mark.parametrize("seed", range(4))
def test_a_few_customers_in_a_quiet_week_do_not_decide_the_advice_for_all(seed):
    pick = random.Random(seed)
    customers = pick.choices(range(40), [1 / rank for rank in range(1, 41)], k=150)
    times = (pick.randrange(7) * WEEK / 7 + pick.uniform(0, 8 * 3600) for _ in customers)
    calls = [
        (time, prose(f"customer {customer}", 6000), prose(f"question {time}", 200))
        for time, customer in zip(times, customers, strict=True)
    ]
    workload = Listed(calls=tuple(calls), shared=None, marks_profile=True)
    plan, saved = followed(workload)
    assert workload.after(plan) == replace(workload, shared=LONG, marks_profile=False)
    assert plan.saving_usd == approx(saved, rel=0.05)


JUDGED = tuple(
    (100 * number + 4 * rubric, prose(f"transcript {number}", 12_000), prose(f"rubric {rubric}", 1500))
    for number in range(30)
    for rubric in range(4)
)


@pytest.mark.parametrize("api", ["anthropic", "openai-chat"])
def test_a_judge_is_told_to_share_the_transcript_though_its_rubrics_recur_more_often(api):
    best = Listed(api=api, calls=JUDGED, system=300, marks_profile=True)
    assert followed(best)[0].steps == ()
    exchanges, before = send(replace(best, calls=tuple((time, last, first) for time, first, last in JUDGED)))
    plan = plan_of(exchanges)
    assert plan.steps[0].cause == "varying_first"
    assert plan.saving_usd == approx(before - send(best)[1], rel=0.05)


def test_a_judge_with_its_text_in_order_needs_only_a_breakpoint():
    plan, saved = followed(Listed(calls=JUDGED, system=300, shared=None))
    assert [(step.cause, step.saving_usd) for step in plan.steps] == [("no_breakpoint", approx(saved, rel=0.02))]


@pytest.mark.parametrize("seed", range(3))
def test_a_variant_that_comes_first_is_not_moved_out_of_a_prefix_that_is_read(seed):
    class Variants(Workload):
        def requests(self):
            pick = random.Random(self.seed)
            for number, time in enumerate(sorted(pick.uniform(0, WEEK / 7) for _ in range(150))):
                fixed = prose(f"variant {pick.randrange(2)}", 1500) + prose("system", 8000)
                yield time, f"c{number}", [], fixed, "", [prose(f"question {number}", 200)], "Done."

    assert followed(Variants(seed=seed, shared=LONG))[0].steps == ()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "fault", [{"faults": frozenset({"varying_first"})}, {"shared": None}], ids=["order", "unmarked"]
)
def test_a_conversation_that_is_alone_in_its_hour_leaves_its_text_for_the_next(fault, seed):
    slow = Workload(seed=seed, conversations=4, turns=6, apart=5000, pause=700, system=12_000, shared=LONG, end=LONG)
    plan, saved = followed(replace(slow, **fault))
    assert plan.saving_usd == approx(saved, rel=0.08)


@pytest.mark.parametrize("tool_bytes", [1.3, 2, 4])
def test_a_breakpoint_that_is_read_is_kept_however_many_tokens_the_tools_take(tool_bytes):
    chat = Workload(conversations=60, turns=3, tools=20, tool_bytes=tool_bytes, profile=8000, shared=LONG, end=LONG)
    plan, saved = followed(chat)
    assert plan.agents[0].advised.shared
    assert (plan.saving_usd, plan.fidelity) == (approx(saved, rel=0.03), approx(1, abs=0.005))


def test_a_fan_out_over_a_document_is_told_to_mark_it_too():
    class FanOut(Listed):
        def requests(self):
            for number in range(100):
                waits = 4 * (number % 10 > 0 and "concurrent" not in self.faults)
                time, document = number // 10 * 60 + number % 10 * 0.03 + waits, prose(f"text {number // 10}", 20_000)
                yield time, f"c{number}", [], prose("system", self.system), document, [prose(number, 200)], "Done."

    plan, saved = followed(FanOut(faults=frozenset({"concurrent"})))
    assert {step.cause for step in plan.steps} == {"concurrent", "misplaced_breakpoint"}
    assert plan.saving_usd == approx(saved, rel=0.02)


def test_a_chat_marks_a_customers_text_where_its_last_breakpoint_writes_that_in_any_case():
    chat = Workload(conversations=40, turns=2, apart=5, end=SHORT, profile=8000, regulars=15, by_regulars=1)
    plan, saved = followed(chat)
    assert chat.after(plan).marks_profile
    assert plan.saving_usd == approx(saved, rel=0.01)


@pytest.mark.parametrize("api", ["anthropic", "openai-chat"])
def test_a_history_that_is_trimmed_in_large_steps_is_left_alone(api):
    window = Workload(api=api, conversations=8, turns=12, question=3000, end=SHORT)
    assert followed(replace(window, trims_every=3, faults=frozenset({"history.trimmed"})))[0].steps == ()


def test_a_seldom_trimmed_history_is_priced_at_twice_its_length_and_not_the_prompts():
    window = Workload(conversations=4, turns=25, question=1500, system=24_000, end=SHORT)
    exchanges, before = send(trimmed := replace(window, faults=frozenset({"history.trimmed"})))
    assert plan_of(exchanges).saving_usd == approx(before - send(replace(trimmed, trims_every=3))[1], rel=0.05)


@pytest.mark.parametrize("seed", range(1, 5))
def test_documents_that_take_hours_to_pay_are_marked_and_promised_what_they_save(seed):
    pick = random.Random(seed)
    documents = pick.choices(range(30), [1 / rank for rank in range(1, 31)], k=160)
    calls = [(150 * number, prose(one, 30_000), prose(f"{number}?", 200)) for number, one in enumerate(documents)]
    plan, saved = followed(workload := Listed(calls=tuple(calls), system=6000, shared=None))
    assert workload.after(plan) == replace(workload, shared=LONG, marks_profile=True)
    assert plan.saving_usd == approx(saved, rel=0.1)


class HourlyClock(Workload):
    def requests(self):
        for time, name, tools, fixed, _, [first, *later], reply in super().requests():
            clock = f"The current date and time are 2026-06-01 {10 + time // 3600:.0f}:00, in UTC.\n"
            if "system.volatile" in self.faults:
                yield time, name, tools, clock + fixed.split("\n", 1)[1], "", [first, *later], reply
            else:  # only single calls are mended
                yield time, name, tools, fixed, "", [first + clock], reply


def test_a_clock_is_not_moved_where_sending_it_with_every_message_would_cost_more():
    hourly = HourlyClock(api="openai-chat", conversations=80, turns=3, apart=100, question=400)
    assert plan_of(send(replace(hourly, faults=frozenset({"system.volatile"})))[0]).steps == ()


def test_a_clock_that_first_changes_in_the_second_hour_is_priced_from_the_first():
    hourly = HourlyClock(conversations=150, apart=60, system=24_000, faults=frozenset({"system.volatile"}))
    exchanges, before = send(hourly)
    assert plan_of(exchanges).saving_usd == approx(before - send(replace(hourly, faults=frozenset()))[1], rel=0.05)


@pytest.mark.parametrize("tool_bytes", [2, 4])
def test_a_breakpoint_within_the_system_prompt_is_priced_by_what_the_tools_take(tool_bytes):
    class Questions(Workload):
        def requests(self):
            for number, (*opening, [question], reply) in enumerate(super().requests()):
                yield *opening, [question[: 200 + 60 * (number % 10)]], reply

    plan, saved = followed(Questions(tools=12, tool_bytes=tool_bytes, system=4000, profile=8000, shared=None))
    assert plan.saving_usd == approx(saved, rel=0.05)


def test_a_customers_first_call_gains_from_a_new_order_though_it_reads_the_tools_already():
    customers = {
        "regulars": 12,
        "by_regulars": 1,
        "profile": 4000,
        "system": 16_000,
        "faults": frozenset({"varying_first"}),
    }
    plan, saved = followed(Workload(api="openai-chat", conversations=60, apart=200, tools=14, **customers))
    assert plan.saving_usd == approx(saved, rel=0.15)


def test_a_step_on_tools_does_not_count_on_a_breakpoint_that_stands_too_late():
    shuffled = Workload(tools=6, profile=8000, marks_profile=True, faults=frozenset({"tools.reordered"}))
    plan, saved = followed(shuffled)
    assert {step.cause for step in plan.steps} == {"tools.reordered", "misplaced_breakpoint"}
    assert plan.saving_usd == approx(saved, rel=0.05)


@pytest.mark.parametrize("seed", range(2, 5))
def test_an_hourly_clock_does_not_keep_the_long_ttl_from_the_text_behind_it(seed):
    class AtRandom(Workload):
        def requests(self):
            pick, time = random.Random(self.seed), 0
            for _, *call in super().requests():
                yield (time := time + 2 + pick.expovariate(1 / self.apart)), *call

    class Both(HourlyClock, AtRandom):
        pass

    plan, saved = followed(Both(seed, conversations=100, apart=700, tools=10, faults=frozenset({"system.volatile"})))
    assert plan.saving_usd == approx(saved, rel=0.05)
