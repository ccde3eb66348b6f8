"""What a fix has saved, against the reference cache's bill for the same later calls with the fault."""

from dataclasses import replace
from random import Random

import msgspec
import pytest
from pytest import approx

from prefixwatch.engine import Counterfactual, History, analyse, replay_calls
from prefixwatch.schema.fault import Fault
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


def test_tool_results_that_were_cleared_are_priced_like_trims():
    def clear(_, tools, fixed, profile, messages, reply):
        return tools, fixed, profile, [text[:60] for text in messages[:-4]] + messages[-4:], reply

    old = replace(TALKS, turns=6)
    assert share_with_edit("history.edited", old, replace(old, system=24_000), clear) == approx(1, abs=0.02)


@pytest.mark.parametrize("api", ["anthropic", GPT])
@pytest.mark.parametrize("singles", [0, 20])
def test_a_fan_out_saves_what_it_reads_by_waiting_on_a_cold_cache(api, singles):
    old = with_faults("concurrent", of=replace(FAN_OUT, api=api))
    new = replace(old, burst=3)
    beside = replace(FAN_OUT, api=api, conversations=singles, burst=1, apart=470), "v2", LATER + 0.1
    assert share_of_truth("concurrent", old, new, with_faults(of=new), beside) == approx(1, abs=0.01)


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


def test_text_that_the_fix_moved_into_a_message_stood_behind_the_fault():
    def moved(tools, fixed, profile, messages, reply):
        return tools, fixed, "", [profile + messages[0], *messages[1:]], reply

    old = replace(TALKS, turns=4, profile=4000)
    share = share_with_edit("system.volatile", old, replace(old, turns=8), clock_behind_the_breakpoint, moved)
    assert share == approx(1, abs=0.03)


def test_a_history_that_the_fix_made_longer_is_no_saving():
    def passages(time, tools, fixed, _, *rest):
        return tools, fixed, prose(f"passages {time}", 2000), *rest

    old = replace(TALKS, turns=4)
    short, long = (
        share_with_edit("system.edited", old, replace(old, system=size), passages) for size in (8000, 24_000)
    )
    assert long == approx(short, rel=0.02)


@pytest.mark.parametrize(("cause", "fixed"), [("history.trimmed", TALKS), ("concurrent", FAN_OUT)])
def test_a_fix_that_an_earlier_release_stored_still_saves(cause, fixed):
    sent, bills = story((with_faults(cause, of=fixed), "v1", 0), (fixed, "v2", LATER))
    before, after = ledgers_of(sent)
    stored = msgspec.to_builtins(fault_of(cause, before, after))
    for ledger in stored["baseline"]:
        del ledger["turns"], ledger["waited"]
        ledger["bills"] = [one[:5] for one in ledger["bills"]]
    assert 0.5 < realised(msgspec.convert(stored, Fault), after) / (bills[0] - bills[1]) <= 1
