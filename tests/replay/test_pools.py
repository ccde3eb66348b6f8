"""Prompts that draw passages or examples from a pool. Advice is followed to the letter."""

import random
import re
from dataclasses import dataclass, replace

import pytest
from pytest import approx

from tests.replay.reference import SHORT, Workload, plan_of, prose, send
from tests.support.traffic import judge


@dataclass(frozen=True)
class Pool(Workload):
    conversations: int = 300
    apart: float = 10
    system: int = 6000
    size: int = 12
    drawn: int = 4
    skew: float = 1.5
    passage: int = 4000
    spread: float = 0
    """By how much the passages' sizes differ."""
    is_sorted: bool = False
    marked: int = 0
    """The passages before the shared breakpoint."""

    def after(self, plan):
        fixes = " ".join(step.fix for step in plan.steps)
        named = re.search(r"after the first (\d+ )?passages? or example", fixes)
        marked = (
            int(named[1] or 1) + len(set.intersection(*map(set, self.draws())))
            if named
            else 0
            if "breakpoint" in fixes
            else self.marked
        )
        is_sorted = self.is_sorted or any(step.cause == "varying_first" for step in plan.steps)
        return replace(super().after(plan), is_sorted=is_sorted).marking(marked)

    def marking(self, passages):
        return replace(self, marked=passages, marks_profile=passages > 0)

    def draws(self):
        pick = random.Random(self.seed)
        for _ in range(self.conversations):
            ranks = sorted(range(self.size), key=lambda rank: pick.expovariate((rank + 1) ** -self.skew))
            ranks = pick.sample(ranks[: self.drawn], self.drawn)
            yield sorted(ranks) if self.is_sorted else ranks

    def requests(self):
        pick = random.Random(self.seed)
        sizes = [int(self.passage * (1 + pick.uniform(-self.spread, self.spread))) for _ in range(self.size)]
        pool = [prose(f"passage {self.seed} {rank}", size) + "\n\n" for rank, size in enumerate(sizes)]
        for number, ranks in enumerate(self.draws()):
            texts = [pool[rank] for rank in ranks]
            rest = "".join(texts[self.marked :]) + prose(f"question {number}", 200)
            fixed = prose(f"system {self.seed}", self.system)
            if "system.volatile" in self.faults:
                fixed = f"The time is {number * self.apart:.2f}.\n{fixed}"
            yield number * self.apart, f"c{number}", [], fixed, "".join(texts[: self.marked]), [rest], "Done."


APIS = ["anthropic", "openai-chat"]
POOLS = {
    "skewed": Pool(),
    "even": Pool(size=6, drawn=3, skew=0),
    "large": Pool(size=200, drawn=5, skew=1),
    "one passage in nearly every call": Pool(seed=3, drawn=3, skew=2, passage=1500),
    "behind a clock": Pool(faults=frozenset({"system.volatile"})),
    "unmarked": Pool(shared=None),
}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("name", POOLS)
def test_sorting_a_pool_and_marking_its_first_passages_saves_what_was_promised(name, api):
    pool = replace(POOLS[name], api=api)
    exchanges, before = send(pool)
    plan = plan_of(exchanges)
    assert all(step.estimated for step in plan.steps)
    exchanges, after = send(mended := pool.after(plan))
    assert mended.is_sorted
    assert before - after == approx(plan.saving_usd, abs=0.05 * plan.saving_usd + 0.01 * before)
    assert after == approx(min(send(mended.marking(depth))[1] for depth in range(4)), abs=0.02 * before)
    assert plan_of(exchanges).steps == ()


def test_a_sorted_pool_needs_only_its_breakpoint_moved():
    exchanges, before = send(pool := Pool(is_sorted=True))
    [step] = (plan := plan_of(exchanges)).steps
    assert step.cause == "misplaced_breakpoint"
    assert '"text": SHARED_TEXT + "".join(passages[:3]), "cache_control"' in step.code
    assert step.saving_usd == approx(before - send(pool.after(plan))[1], rel=0.03)


@pytest.mark.parametrize("api", APIS)
def test_a_ranking_holds_through_days_of_slow_traffic(api):
    exchanges, before = send(pool := Pool(seed=2, api=api, conversations=400, apart=600))
    plan = plan_of(exchanges)
    assert 0.8 < plan.saving_usd / (before - send(pool.after(plan))[1]) < 1


@pytest.mark.parametrize("seed", range(1, 4))
@pytest.mark.parametrize(
    "pool",
    [
        Pool(size=40, drawn=3, skew=0, conversations=100),
        Pool(api="openai-chat", size=6, drawn=3, skew=0, is_sorted=True),
        Pool(api="openai-chat", size=20, drawn=8, skew=1, passage=500, is_sorted=True),
    ],
    ids=["too large to pay for writes", "even and in one order", "short and in order"],
)
def test_no_order_is_advised_that_only_hindsight_favours(pool, seed):
    assert plan_of(send(replace(pool, seed=seed))[0]).steps == ()


def test_a_customers_documents_are_no_pool():
    class Documents(Workload):
        def requests(self):
            pick = random.Random(self.seed)
            for number in range(200):
                customer, document = pick.randrange(4), pick.randrange(3)
                own = prose(f"customer {customer}", 4000) + prose(f"document {customer} {document}", 4000)
                yield 5 * number, f"c{number}", [], prose("system", 6000), own, [prose(f"{number}", 200)], "Done."

    [step] = plan_of(send(Documents())[0]).steps
    assert "at the end of `system[1]`" in step.fix


def test_a_depth_is_chosen_that_reaches_the_models_minimum():
    exchanges, before = send(pool := Pool(system=1200, size=8, drawn=5, passage=1200))
    mended = pool.after(plan_of(exchanges))
    assert mended.marked >= 3
    assert send(mended)[1] < 0.7 * before


def test_a_prefix_that_falls_just_short_of_the_minimum_is_no_miss_of_the_providers():
    exchanges, before = send(pool := Pool(api="openai-chat", system=1000, passage=3050, conversations=150))
    plan = plan_of(exchanges)
    assert plan.saving_usd == approx(before - send(pool.after(plan))[1], rel=0.05)


def test_an_order_is_not_advised_whose_breakpoint_would_write_more_than_it_lets_calls_read():
    assert plan_of(send(Pool(system=600, size=30, skew=1.2, passage=1100, conversations=200))[0]).steps == ()


def test_an_example_that_is_a_pair_of_messages_is_one_text_wherever_it_stands():
    class Examples(Pool):
        def requests(self):
            for number, ranks in enumerate(self.draws()):
                pairs = [prose(f"{side} {rank}", size) for rank in ranks for side, size in (("in", 1500), ("out", 300))]
                yield number * self.apart, f"c{number}", [], prose("system", 6000), "", [*pairs, f"{number}?"], "Done."

    exchanges, before = send(examples := Examples(api="openai-chat"))
    plan = plan_of(exchanges)
    assert plan.saving_usd == approx(before - send(examples.after(plan))[1], rel=0.1)
    assert plan.saving_usd > 0.2 * before


class Retrieving(Pool):
    """Each turn draws its own passages, and sends them in the system prompt or as a passing note."""

    def requests(self):
        drawn = replace(self, conversations=self.conversations * self.turns).draws()
        for time, name, tools, fixed, _, messages, reply in Workload.requests(self):
            passages = "\n\n".join(prose(f"passage {rank}", self.passage) for rank in next(drawn))
            prompt = ("", [*messages, passages]) if self.has_note else (passages, messages)
            yield time, name, tools, fixed, *prompt, reply


RETRIEVING = Retrieving(conversations=50, turns=6, size=50, drawn=3, skew=0.5, passage=1200, end=SHORT)


def test_passages_that_every_turn_replaces_become_a_passing_note():
    exchanges, before = send(RETRIEVING)
    [step] = plan_of(exchanges).steps
    assert "is a passing note" in step.fix
    assert 0.7 * step.saving_usd < sum(result.lost_usd for result in judge(exchanges)) < step.saving_usd
    exchanges, after = send(replace(RETRIEVING, has_note=True))
    assert (step.saving_usd, plan_of(exchanges).steps) == (approx(before - after, rel=0.08), ())


@pytest.mark.parametrize("size", [12, 50])
def test_on_an_automatic_cache_a_passing_note_gives_up_the_passages_that_were_shared_by_chance(size):
    retrieving = replace(RETRIEVING, api="openai-chat", conversations=30, size=size)
    exchanges, before = send(retrieving)
    [step] = plan_of(exchanges).steps
    assert step.fix.endswith("is a passing note: leave it out of the history that you store.")
    exchanges, after = send(replace(retrieving, has_note=True))
    assert step.saving_usd == approx(before - after, rel=0.05)
    assert {result.verdict for result in judge(exchanges)} == {"first", "append"}


@pytest.mark.parametrize("seed", range(3))
def test_passages_from_a_pool_so_small_that_they_are_mostly_read_are_sorted_where_they_are(seed):
    exchanges, before = send(few := replace(RETRIEVING, seed=seed, api="openai-chat", conversations=30, size=6))
    assert send(replace(few, has_note=True))[1] > before
    [step] = plan_of(exchanges).steps
    exchanges, after = send(replace(few, is_sorted=True))
    assert (step.cause, step.saving_usd) == ("varying_first", approx(before - after, abs=0.05 * before))
    assert plan_of(exchanges).steps == ()


def test_a_customers_block_is_no_part_of_the_passing_note_behind_it():
    class WithCustomers(Retrieving):
        def requests(self):
            for time, name, tools, fixed, *rest in super().requests():
                customer = int(name.split("-")[1]) % 20
                yield time, name, tools, fixed + "\n" + prose(customer, 1000 + 400 * customer), *rest

    retrieving = replace(WithCustomers(**vars(RETRIEVING)), api="openai-chat", conversations=28, size=500)
    exchanges, before = send(retrieving)
    assert plan_of(exchanges).saving_usd == approx(before - send(replace(retrieving, has_note=True))[1], rel=0.1)


@pytest.mark.parametrize("api", APIS)
def test_a_passing_note_from_a_small_pool_is_not_moved_ahead_of_the_question(api):
    noted = replace(RETRIEVING, api=api, has_note=True, turns=2, size=4, drawn=2, passage=4000)
    assert plan_of(send(noted)[0]).steps == ()


def test_passages_that_change_places_would_be_sent_again():
    exchanges, before = send(same := replace(RETRIEVING, api="openai-chat", conversations=8, turns=12, size=4))
    plan = plan_of(exchanges, excluded=[("", "", "openai", "varying_first")])
    assert plan.saving_usd == approx(before - send(replace(same, has_note=True))[1], rel=0.15)


def test_later_turns_do_not_share_the_passages_that_they_have_dropped():
    plan = plan_of(send(replace(RETRIEVING, api="openai-chat", has_note=True))[0])
    assert (plan.steps, plan.fidelity) == ((), approx(1, abs=0.01))
