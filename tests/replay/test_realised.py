"""What a fix has saved, against the reference cache's bill for the same later calls with the fault."""

from dataclasses import replace
from random import Random

import msgspec
import pytest
from pytest import approx

from prefixwatch.engine import Counterfactual, History, analyse, replay_calls
from prefixwatch.engine.replay.breaks import Broken, place_of
from prefixwatch.engine.replay.choices import Account
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.ledger import POLICIES
from tests.replay.reference import LONG, SHORT, Workload, prose
from tests.support.fixes import with_faults
from tests.support.story import story
from tests.support.traffic import fingerprints

GPT = "openai-chat"
TALKS = Workload(conversations=3, turns=10, question=3000, end=SHORT, tools=4)
FAN_OUT = Workload(conversations=18, burst=6, apart=4000)
LATER = 9


def ledgers_of(sent):
    exchanges = sorted((one for part in sent for one in part), key=lambda one: one["time"])
    ledgers = list(replay_calls((one.judged, one.result) for one in analyse(fingerprints(exchanges))))
    return ([one for one in ledgers if one.release == release] for release in ("v1", "v2"))


def fault_of(cause, before, after):
    return History(before + after).fault(cause, before, before[-1].last_micros, in_place=False)


def realised(fault, ledgers):
    return sum(Counterfactual([fault]).savings(one)[0] for one in ledgers)


def share_of_truth(cause, old, unfixed, fixed, *beside, edit=None, unfixed_edit=None):
    sent, bills = story((old, "v1", 0), (fixed, "v2", LATER), *beside, edit=edit)
    _, with_fault = story((old, "v1", 0), (unfixed, "v2", LATER), *beside, edit=unfixed_edit or edit)
    before, after = ledgers_of(sent)
    return realised(fault_of(cause, before, after), after) / (sum(with_fault) - sum(bills))


def share_with_edit(cause, old, new, faulty, mended=lambda *prompt: prompt):
    def edit(phase, time, *prompt):
        return mended(*prompt) if phase else faulty(time, *prompt)

    return share_of_truth(cause, old, new, new, edit=edit, unfixed_edit=lambda _, *rest: faulty(*rest))


@pytest.mark.parametrize(
    ("always", "later", "every"),
    [
        ({}, {}, 4),
        ({}, {"turns": 20}, 99),
        ({}, {"question": 1200}, 4),
        ({"shared": None}, {"system": 16_000}, 4),
        ({"api": GPT}, {"turns": 20}, 99),
    ],
    ids=["seldom", "longer", "smaller turns", "no shared breakpoint", "GPT"],
)
def test_fewer_trims_are_priced_by_the_old_window(always, later, every):
    old = with_faults("history.trimmed", of=replace(TALKS, **always))
    new = replace(old, **later)
    assert share_of_truth("history.trimmed", old, new, replace(new, trims_every=every)) == approx(1, abs=0.02)


def test_a_window_of_tokens_does_not_shrink_with_the_turns():
    def uneven(tools, fixed, profile, messages, reply):
        sizes = [len(text) * Random(text).randint(20, 100) // 100 for text in messages]
        return tools, fixed, profile, [text[:size] for text, size in zip(messages, sizes, strict=True)], reply

    def window(_, *prompt):
        *head, messages, reply = uneven(*prompt)
        while sum(map(len, messages)) > 12_000:
            messages = messages[2:]
        return *head, messages, reply

    old = replace(TALKS, conversations=10, turns=20)
    assert share_with_edit("history.trimmed", old, replace(old, question=1800), window, uneven) == approx(1, abs=0.1)


def test_a_window_with_a_reserve_is_not_taken_for_one_of_tokens_where_that_would_save_more():
    old = with_faults("history.trimmed", of=replace(TALKS, conversations=1, turns=21, trims_every=2))
    new = replace(old, question=1500)
    assert share_of_truth("history.trimmed", old, new, replace(new, trims_every=5)) == approx(1, abs=0.05)


@pytest.mark.parametrize("later", [1, 6], ids=["fewer", "more"])
def test_prompts_that_were_never_trimmed_save_nothing_however_many_they_become(later):
    old, others = with_faults("history.trimmed", of=TALKS), replace(TALKS, seed=1, tools=0, turns=20, question=600)
    beside = (replace(others, conversations=2), "v1", 0.01), (replace(others, conversations=later), "v2", LATER + 0.01)
    assert share_of_truth("history.trimmed", old, old, replace(old, trims_every=4), *beside) == approx(1, abs=0.02)


@pytest.mark.parametrize("later", [{"system": 24_000}, {"turns": 14}], ids=["system", "longer"])
def test_tool_results_that_were_cleared_are_priced_like_trims(later):
    def clear(_, tools, fixed, profile, messages, reply):
        return tools, fixed, profile, [text[:60] for text in messages[:-4]] + messages[-4:], reply

    old = replace(TALKS, turns=6)
    assert share_with_edit("history.edited", old, replace(old, **later), clear) == approx(1, abs=0.02)


@pytest.mark.parametrize("api", ["anthropic", GPT])
@pytest.mark.parametrize("singles", [0, 20])
def test_a_fan_out_saves_what_it_reads_by_waiting_on_a_cold_cache(api, singles):
    old = with_faults("concurrent", of=replace(FAN_OUT, api=api))
    new = replace(old, burst=3)
    beside = replace(FAN_OUT, api=api, conversations=singles, burst=1, apart=470), "v2", LATER + 0.1
    assert share_of_truth("concurrent", old, new, with_faults(of=new), beside) == approx(1, abs=0.01)


def test_a_fan_out_that_is_slow_to_send_saves_only_on_the_calls_that_came_before_the_first_reply():
    def slowly(workload):
        return [
            (replace(workload, conversations=1, burst=1), "v2", LATER + (n * 0.4 + 4 * bool(n)) / 3600)
            for n in range(8)
        ]

    sent, _ = story((with_faults("concurrent", of=FAN_OUT), "v1", 0), *slowly(FAN_OUT))
    before, after = ledgers_of(sent)
    # Those at 0.4, 0.8 and 1.2 seconds would have written 2,000 tokens each, which they read.
    assert realised(fault_of("concurrent", before, after), after) == approx(3 * 2000 * (3.75 - 0.3) / 1e6, rel=0.01)


def test_fan_outs_that_happen_to_follow_a_single_call_are_not_fixed():
    faulty, single = with_faults("concurrent", of=FAN_OUT), replace(FAN_OUT, conversations=3, burst=1)
    sent, _ = story((faulty, "v1", 0), (single, "v2", LATER), (faulty, "v2", LATER + 0.02))
    before, after = ledgers_of(sent)
    assert not History(before + after).fixed_step("concurrent")


def test_a_fan_out_and_a_longer_ttl_are_priced_together():
    old = with_faults("concurrent", of=replace(FAN_OUT, apart=2000))
    sent, bills = story((old, "v1", 0), (with_faults(of=replace(old, shared=LONG)), "v2", LATER))
    before, after = ledgers_of(sent)
    ttl = msgspec.structs.replace(fault_of("expired", before, after), policy=POLICIES.index(Account(after).sent))
    both = Counterfactual([fault_of("concurrent", before, after), ttl])
    assert sum(usd for one in after for usd in both.savings(one)) == approx(bills[0] - bills[1], rel=0.01)


def test_fan_outs_that_always_waited_save_nothing():
    old, others = with_faults("concurrent", of=FAN_OUT), replace(FAN_OUT, seed=1)
    beside = (others, "v1", 0.2), (others, "v2", LATER + 0.2)
    assert share_of_truth("concurrent", old, old, FAN_OUT, *beside) == approx(1, abs=0.01)


def test_a_fan_out_saves_nothing_where_a_long_ttl_keeps_the_cache_warm():
    new = with_faults("concurrent", of=replace(FAN_OUT, shared=LONG, apart=2000))
    assert share_of_truth("concurrent", replace(new, apart=4000), new, with_faults(of=new)) == approx(1, abs=0.01)


def clock_behind_the_breakpoint(time, tools, fixed, profile, *rest):
    return tools, fixed, f"Now: 2026-01-01T{time % 86_400 // 3600:02.0f}:00:{time % 60:09.6f}Z\n{profile}", *rest


@pytest.mark.parametrize(
    ("always", "later"),
    [({}, {"turns": 10}), ({}, {"system": 24_000}), ({"api": GPT}, {"turns": 10}), ({}, {"tools": 20})],
    ids=["longer", "system", "GPT", "tools"],
)
def test_a_fault_within_the_prompt_loses_what_now_stands_behind_it(always, later):
    old = replace(TALKS, turns=4, **always)
    share = share_with_edit("system.volatile", old, replace(old, **later), clock_behind_the_breakpoint)
    assert share == approx(1, abs=0.03)


@pytest.mark.parametrize("later", [{"turns": 8}, {"system": 24_000}], ids=["longer", "system"])
def test_text_that_the_fix_moved_into_a_message_stood_behind_the_fault(later):
    def moved(tools, fixed, profile, messages, reply):
        return tools, fixed, "", [profile + messages[0], *messages[1:]], reply

    old = replace(TALKS, turns=4, profile=4000)
    share = share_with_edit("system.volatile", old, replace(old, **later), clock_behind_the_breakpoint, moved)
    assert share == approx(1, abs=0.03)


def test_a_history_that_the_fix_made_longer_is_no_saving():
    def passages(time, tools, fixed, _, *rest):
        return tools, fixed, prose(f"passages {time}", 2000), *rest

    old = replace(TALKS, turns=4)
    short, long = (
        share_with_edit("system.edited", old, replace(old, system=size), passages) for size in (8000, 24_000)
    )
    assert long == approx(short, rel=0.02)


def test_passages_that_came_to_be_kept_in_the_history_count_against_the_saving():
    def replaced(_, tools, fixed, profile, messages, reply):
        return tools, fixed, prose(messages[-1], 2000), messages, reply

    def kept(tools, fixed, profile, messages, reply):
        return tools, fixed, "", [text + prose(text, 2000) * (n % 2 == 0) for n, text in enumerate(messages)], reply

    old = replace(TALKS, turns=5, question=1200)
    assert share_with_edit("system.edited", old, replace(old, turns=8), replaced, kept) == approx(1, abs=0.03)


def test_a_prompt_that_took_turns_between_modes_lost_no_more_in_longer_conversations():
    def in_a_mode(_, tools, fixed, profile, messages, reply):
        return tools, fixed, f"Mode: {['plan', 'act', 'check'][len(messages) % 3]}\n{profile}", messages, reply

    old = replace(TALKS, turns=6, question=1200, profile=4000)
    assert share_with_edit("system.edited", old, replace(old, turns=12), in_a_mode) == approx(1, abs=0.03)


@pytest.mark.parametrize(("cause", "fixed"), [("history.trimmed", TALKS), ("concurrent", FAN_OUT)])
def test_a_fix_that_an_earlier_release_stored_still_saves(cause, fixed):
    sent, bills = story((with_faults(cause, of=fixed), "v1", 0), (fixed, "v2", LATER))
    before, after = ledgers_of(sent)
    stored = msgspec.to_builtins(fault_of(cause, before, after))
    for ledger in stored["baseline"]:
        del ledger["turns"], ledger["waited"]
        ledger["bills"] = [one[:5] for one in ledger["bills"]]
    assert 0.5 < realised(msgspec.convert(stored, Fault), after) / (bills[0] - bills[1]) <= 1


def test_a_place_that_rounding_leaves_just_short_of_an_end_is_at_that_end():
    head = 1_681_933 / 210
    assert place_of(Broken(1, 941_952, 941_952).read_behind(head), (0, head), (0, 2 * head)) == approx(2 * head)
