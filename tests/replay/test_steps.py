"""Each kind of step, beside the healthy traffic that looks like it. Dollars are worked out by hand."""

import random
from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest
from msgspec import structs
from pytest import approx

from prefixwatch.engine import Memory, analyse, make_plan, replay_calls, replay_stretch
from prefixwatch.schema.catalog import Catalog, Price
from prefixwatch.schema.ledger import Ledger
from prefixwatch.times import HOUR_MICROS
from tests.replay.reference import LONG, SHORT, Workload, plan_of, prose, send
from tests.support.traffic import MARKER, START, Conversation, fingerprints

CHAT = Workload(conversations=8, turns=6, end=SHORT)
GPT = "openai-chat"


def causes(exchanges, **options):
    return [step.cause for step in plan_of(exchanges, **options).steps]


def faulty(workload, *faults):
    return replace(workload, faults=frozenset(faults))


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        (Workload(), []),
        (CHAT, []),
        (replace(CHAT, api=GPT), []),
        (Workload(shared=None, apart=5000), []),
        (Workload(shared=None, system=2000), []),
        (Workload(shared=LONG, apart=700), []),
        (Workload(conversations=1, end=SHORT), []),
        (Workload(shared=None), ["no_breakpoint"]),
        (Workload(shared=None, end=SHORT), ["misplaced_breakpoint"]),
        (replace(CHAT, end=None), ["misplaced_breakpoint"]),
        (Workload(end=SHORT), ["unread_writes"]),
        (Workload(apart=5000), ["unread_writes"]),
        (Workload(apart=700), ["expired"]),
        (replace(CHAT, shared=LONG, end=LONG), ["lifetime_too_long"]),
        (faulty(Workload(), "varying_first"), ["varying_first"]),
        (faulty(Workload(api=GPT), "varying_first"), ["varying_first"]),
        (faulty(Workload(burst=10, apart=5000), "concurrent"), ["concurrent"]),
        (faulty(Workload(tools=6), "tools.reordered"), ["tools.reordered"]),
        (faulty(CHAT, "system.volatile"), ["system.volatile"]),
        (faulty(CHAT, "history.trimmed"), ["history.trimmed"]),
    ],
)
def test_a_plan_names_what_is_wrong_and_nothing_else(workload, expected):
    assert causes(send(workload)[0]) == expected


def test_single_turns_are_told_to_mark_the_system_prompt_and_nothing_after_it():
    [step] = plan_of(send(Workload(shared=None))[0]).steps
    # 2,000 tokens: written once for 0.75 more, then read 29 times for 2.70 less.
    assert step.saving_usd == approx(2000 * (29 * 2.70 - 0.75) / 1e6, rel=0.005)
    assert "at the end of `system[0]`, with a TTL of 5m, and none after it" in step.fix
    assert step.code.count("cache_control") == 1


@pytest.mark.parametrize(("reply_ms", "expected"), [(200, ["no_breakpoint"]), (900, ["no_breakpoint", "concurrent"])])
def test_calls_that_wait_for_a_quick_reply_are_no_fan_out(reply_ms, expected):
    exchanges = [
        one | {"time": (START + timedelta(milliseconds=200 * number)).isoformat(), "first_byte_ms": reply_ms}
        for number, one in enumerate(send(Workload(shared=None))[0])
    ]
    plan = plan_of(exchanges)
    assert [step.cause for step in plan.steps] == expected
    assert plan.saving_usd == approx(2000 * (29 * 2.70 - 0.75) / 1e6, rel=0.005)


def test_a_breakpoint_that_is_right_is_kept_where_only_the_history_lacks_one():
    [step] = plan_of(send(replace(CHAT, end=None))[0]).steps
    assert "Keep the cache breakpoint that you have, and add one on the last block, with a TTL of 5m." in step.fix
    assert step.code == '"cache_control": {"type": "ephemeral"}  # at the top level, which marks the last block'


def test_the_few_calls_that_still_have_the_short_ttl_are_told_of_that_and_not_of_places():
    slow = Workload(conversations=12, apart=900)
    exchanges, _ = send(slow, replace(slow, seed=1, conversations=30, shared=LONG))
    assert [step.cause for step in plan_of(exchanges).steps] == ["expired"]


def test_faults_that_hide_each_other_are_priced_together_and_name_each_other():
    plan = plan_of(send(faulty(replace(CHAT, shared=None, end=None), "system.volatile"))[0])
    assert {(step.cause, step.needs) for step in plan.steps} == {
        ("system.volatile", ("no_breakpoint",)),
        ("no_breakpoint", ("system.volatile",)),
    }


def test_a_step_that_is_excluded_is_not_counted_on_by_the_others():
    exchanges = send(faulty(replace(CHAT, shared=None, end=None), "system.volatile"))[0]
    assert causes(exchanges, excluded={("", "", "anthropic", "system.volatile")}) == []


def test_an_excluded_change_of_breakpoints_does_not_come_back_under_another_name():
    exchanges = send(Workload(shared=None, end=SHORT))[0]
    assert causes(exchanges) == ["misplaced_breakpoint"]
    excluded = {("", "", "anthropic", "misplaced_breakpoint")}
    assert set(causes(exchanges, excluded=excluded)) <= {"unread_writes"}


def test_what_if_gives_the_bill_of_each_policy():
    for what_if in plan_of(send(CHAT)[0]).agents[0].what_if:
        changed = replace(CHAT, shared=what_if.breakpoints.shared, end=what_if.breakpoints.end)
        assert what_if.usd == approx(send(changed)[1], rel=0.01)


def test_an_agent_is_not_told_to_drop_a_breakpoint_that_another_reads():
    writer = Workload(agent="writer", apart=401)
    exchanges = send(writer, Workload(agent="reader", apart=8, conversations=400, question=50))[0][:400]
    assert causes(exchanges) == []
    ledgers = list(replay_calls((one.judged, one.result) for one in analyse(fingerprints(exchanges))))
    assert make_plan(ledger for ledger in ledgers if ledger.agent == "writer").steps == ()


def test_reads_of_what_unseen_traffic_wrote_are_not_taken_for_waste():
    sampled = send(Workload(conversations=600, question=50))[0][30::30]
    assert causes(sampled) == []


def test_a_month_is_reckoned_only_from_a_day_or_more():
    day, minutes = (plan_of(send(Workload(conversations=count, apart=2400))[0]) for count in (73, 10))
    assert (day.monthly_usd, minutes.monthly_usd) == (approx(day.saving_usd * 15), None)


def test_calls_with_no_time_get_no_advice_on_ttls():
    exchanges = [exchange | {"time": None} for exchange in send(replace(CHAT, shared=LONG, end=LONG))[0]]
    assert causes(exchanges) == []


def test_calls_without_chunks_are_replayed_by_block():
    def bare(blocks):
        return tuple(structs.replace(block, chunks=b"") for block in blocks)

    calls = fingerprints(send(Workload(shared=None))[0])
    old = [structs.replace(call, system=bare(call.system), history=bare(call.history)) for call in calls]
    [step] = make_plan(replay_calls((one.judged, one.result) for one in analyse(old))).steps
    assert (step.cause, step.saving_usd) == ("no_breakpoint", approx(2000 * (29 * 2.70 - 0.75) / 1e6, rel=0.005))


def test_a_table_of_figures_is_not_taken_for_fixed_text_with_a_clock():
    exchanges = send(Workload(shared=None))[0]
    for number, exchange in enumerate(exchanges):
        pick = random.Random(number)
        exchange["request"]["system"] = "\n".join(f"row {row}: {pick.random():.9f}" for row in range(400))
    assert causes(exchanges) == []


def test_documents_that_are_seldom_asked_about_again_are_not_worth_a_breakpoint():
    exchanges = send(Workload(conversations=60, question=20_000))[0]
    for number, exchange in enumerate(exchanges):
        document = prose(f"document {number - (number % 10 == 9)}", 19_900)
        exchange["request"]["messages"][0]["content"][0]["text"] = f"{document}\n{prose(f'q{number}', 99)}"
    assert causes(exchanges) == []


def with_misses(exchanges, every):
    for exchange in exchanges[::every]:
        exchange["response"]["usage"]["prompt_tokens_details"]["cached_tokens"] = 0
    return exchanges


def test_a_missing_cache_key_is_blamed_only_for_many_misses_and_promised_no_more_than_was_shown():
    assert causes(with_misses(send(replace(CHAT, api=GPT))[0], 12)) == []
    exchanges, healthy = send(replace(CHAT, api=GPT))
    plan = plan_of(with_misses(exchanges, 2))
    [step] = plan.steps
    assert (step.cause, step.estimated, plan.fidelity < 0.7) == ("cache_key_missing", True, True)
    assert step.saving_usd == approx((plan.spent_usd - healthy) / 2, rel=0.15)


def test_one_missed_read_does_not_cancel_the_repair_of_a_fault_that_leaves_no_others():
    exchanges, _ = send(Workload(api=GPT, conversations=60, faults=frozenset({"system.volatile"})))
    twin = exchanges[-1] | {"id": "twin", "conversation": "twin", "time": (START + timedelta(seconds=1200)).isoformat()}
    assert plan_of([*exchanges, twin]).saving_usd == approx(plan_of(exchanges).saving_usd, rel=0.03)


def test_a_host_that_has_never_read_anything_is_promised_nothing():
    exchanges = send(faulty(Workload(api=GPT), "varying_first"))[0]
    for exchange in exchanges:
        exchange["url"], exchange["request"]["model"] = "http://llm.example/v1/chat/completions", "house"
    assert causes(exchanges, catalog=Catalog(prices=(Price("house", 1, 0.1),))) == []


def test_a_gateway_that_drops_breakpoints_is_named():
    exchanges, healthy = send(CHAT)
    for exchange, unmarked in zip(exchanges, send(replace(CHAT, shared=None, end=None))[0], strict=True):
        exchange |= {"url": "https://llm.example/v1/messages", "response": unmarked["response"]}
    plan = plan_of(exchanges, Catalog(hosts={"llm.example": "anthropic"}))
    assert [(step.cause, step.saving_usd) for step in plan.steps] == [
        ("breakpoints_dropped", approx(plan.spent_usd - healthy, rel=0.01))
    ]


def test_a_router_that_changes_back_ends_is_named():
    chat = Conversation(GPT, url="https://openrouter.ai/api/v1/chat/completions", model="openai/gpt-5.4")
    for number in range(6):
        chat.step(read=0)["response"]["provider"] = f"Host {number}"
    assert causes(chat.exchanges) == ["back_end_changed"]


def test_a_breakpoint_on_a_passing_note_is_moved_ahead_of_it():
    chat = Conversation().steps(8, read=0)
    for number, exchange in enumerate(chat.exchanges):
        exchange["request"]["messages"].append({"role": "user", "content": f"Step {'i' * number}."})
    [step] = plan_of(chat.exchanges).steps
    assert step.cause == "misplaced_breakpoint" and "ahead of the passing note" in step.fix


def test_a_short_retention_is_lengthened_only_where_the_model_offers_a_longer_one():
    def paused(model):
        chat = Conversation(GPT, model=model)
        chat.settings = {"prompt_cache_retention": "in_memory"}
        return causes(chat.steps(6, after=900, read=0).exchanges)

    assert (paused("gpt-5.4"), paused("gpt-4o")) == (["expired"], [])


def test_ledgers_and_memory_survive_storage_and_give_the_same_plan():
    exchanges = send(faulty(replace(CHAT, apart=1500, pause=700, tools=3), "system.volatile", "varying_first"))[0]
    calls = [(one.judged, one.result) for one in analyse(fingerprints(exchanges))]
    ledgers, memory = [], Memory()
    for hour in sorted({judged.call.position.micros // HOUR_MICROS for judged, _ in calls}):
        own = [call for call in calls if call[0].call.position.micros // HOUR_MICROS == hour]
        more = replay_stretch(own, memory)
        ledgers += msgspec.msgpack.decode(msgspec.msgpack.encode(more), type=list[Ledger])
        memory = msgspec.msgpack.decode(msgspec.msgpack.encode(memory), type=Memory)
    assert len(ledgers) > 2 and make_plan(reversed(ledgers)) == make_plan(replay_calls(calls))


def nodes(prompts, turns=4, **labels):
    """Each prompt answers in turn on one history."""
    chat = Conversation(**labels)
    for turn in range(turns * len(prompts)):
        chat.system = prompts[turn % len(prompts)]
        chat.step(read=0)
    return chat.exchanges


def verdicts(exchanges):
    return [one.result.verdict for one in analyse(fingerprints(exchanges))]


@pytest.mark.parametrize("labels", [{}, {"conversation": "thread"}])
def test_another_prompt_altogether_is_a_handoff_and_then_continues_its_own_last_call(labels):
    exchanges = nodes([prose("router", 3000), prose("writer", 5000)], **labels)
    assert verdicts(exchanges) == ["first", "handoff", *["append"] * 6]


@pytest.mark.parametrize(
    "prompts",
    [
        ["Route the question.", "Write the answer."],
        [prose("a", 3000), prose("a", 3000) + prose("b", 30_000)],
        [prose("a", 2000) + prose("b", 3000), prose("a", 2000) + prose("c", 3000)],
        ["\n".join(f"Rule {word}" for word in order(prose("a", 3000).split())) for order in (sorted, list)],
        ["\n".join(f"Row {n * step}" for n in range(500)) for step in (3, 7)],
    ],
    ids=["short", "one holds the other", "a shared part", "reordered lines", "numbers"],
)
def test_prompts_that_are_alike_or_too_short_to_tell_still_break(prompts):
    assert verdicts(nodes(prompts, turns=2)) == ["first", "break", "break", "break"]


def test_a_clock_in_a_nodes_prompt_is_not_hidden_by_handoffs():
    prompts = [f"It is 9:0{n}.\n{prose(('router', 'writer')[n % 2], 3000)}" for n in range(4)]
    assert verdicts(nodes(prompts, turns=1, conversation="thread")) == ["first", "handoff", "break", "break"]


def test_handoffs_of_a_long_history_are_priced():
    exchanges = []
    for number in range(5):
        chat = Conversation(name=f"c{number}", start=START + timedelta(minutes=number), marker=MARKER)
        chat.tools, chat.system, chat.history = [], prose("triage", 2000), [("user", prose(f"case {number}", 80_000))]
        chat.step(tokens=20_500)
        chat.system = prose("billing", 2000)
        exchanges += chat.steps(1, tokens=20_520, read=0).exchanges
    [step] = [step for step in plan_of(exchanges).steps if step.cause == "handoff"]
    assert step.saving_usd > 5 * 20_000 * 1.5 / 1e6


def test_a_history_that_drops_audio_is_not_advised_to_keep_it():
    """Audio is read at over three times the price of text, and usage does not say which tokens are audio."""
    exchanges, _ = send(faulty(replace(CHAT, api=GPT), "history.trimmed"))
    assert causes(exchanges) == ["history.trimmed"]
    for exchange in exchanges:
        exchange["response"]["usage"]["prompt_tokens_details"]["audio_tokens"] = 500
    assert causes(exchanges) == []
