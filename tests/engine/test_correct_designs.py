"""Traffic that changes its prompts and is right to, beside the look-alikes that are faults."""

import copy
from datetime import timedelta

import pytest

from tests.support.traffic import APIS, MARKER, START, SYSTEM, Conversation, judge

HOUR_MARKER = MARKER | {"ttl": "1h"}
COMPACTION = {"type": "compaction", "content": "The user asked two things, and was answered."}


def verdicts(exchanges):
    return [result.verdict for result in judge(exchanges)]


def with_passing_notes(chat, *, marked_at):
    """Ends each request in a note that is never stored, with the breakpoint on the block at `marked_at`."""
    for number, exchange in enumerate(chat.exchanges):
        body = exchange["request"]
        del body["cache_control"]
        body["messages"].append({"role": "user", "content": [{"type": "text", "text": f"Recalled: {'x' * number}"}]})
        body["messages"][marked_at]["content"][0]["cache_control"] = MARKER
    return chat.exchanges


@pytest.mark.parametrize("has_replies", [True, False])
def test_a_note_after_the_last_breakpoint_may_pass(has_replies):
    exchanges = with_passing_notes(Conversation(conversation="c").steps(4), marked_at=-2)
    results = judge([exchange if has_replies else exchange | {"response": None} for exchange in exchanges])
    assert [result.verdict for result in results] == ["first", "append", "append", "append"]
    assert not any(result.findings for result in results)


def test_a_passing_note_that_bears_the_breakpoint_is_a_break():
    assert verdicts(with_passing_notes(Conversation().steps(3), marked_at=-1)) == ["first", "break", "break"]


def with_closing_notes(chat, size):
    for number in range(3):
        chat.history.append(note := ("user", f"Recalled {number}: ".ljust(size, "x")))
        chat.step()
        chat.history.remove(note)
    return chat


@pytest.mark.parametrize("labels", [{}, {"conversation": "c"}])
@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "gemini"])
def test_an_automatic_cache_lets_a_long_closing_note_pass(api, labels):
    results = judge(with_closing_notes(Conversation(api, **labels), 3000).exchanges)
    assert [result.verdict for result in results] == ["first", "append", "append"]
    assert not any(result.findings for result in results)


@pytest.mark.parametrize(
    ("chat", "size"),
    [(Conversation("openai-chat"), 100), (Conversation("openai-chat", model="gpt-5.6"), 3000), (Conversation(), 3000)],
    ids=["short", "written at the end only", "under the breakpoint"],
)
def test_other_closing_notes_break(chat, size):
    assert verdicts(with_closing_notes(chat, size).exchanges) == ["first", "break", "break"]


def test_a_long_note_that_is_dropped_from_before_a_tool_call_breaks():
    chat = Conversation("openai-chat")
    chat.history.append(note := ("user", "Recalled: ".ljust(3000, "x")))
    chat.step(calls=("search", {"for": "lanterns"}))
    chat.step()
    chat.history.remove(note)
    assert verdicts(chat.steps(1).exchanges) == ["first", "append", "break"]


def test_an_edit_before_the_breakpoint_is_a_break_whatever_follows_it():
    chat = Conversation().steps(2)
    chat.history[0] = ("user", "Another opening, written afterwards.")
    assert verdicts(with_passing_notes(chat.steps(1), marked_at=-2))[-1] == "break"


def compacted(keeps_history):
    chat = Conversation().steps(3)
    chat.exchanges[-1]["response"]["content"].insert(0, COMPACTION)
    chat.history.insert(-2, ("assistant", COMPACTION))
    for keeps in keeps_history:
        if not keeps:
            del chat.history[: chat.history.index(("assistant", COMPACTION))]
        chat.step()
    return chat


@pytest.mark.parametrize("keeps_history", [(False, False), (True, False), (True, True)])
def test_history_before_a_compaction_block_may_be_kept_or_dropped(keeps_history):
    assert verdicts(compacted(keeps_history).exchanges) == ["first", *["append"] * 4]


def test_an_edit_after_a_compaction_block_is_a_break():
    chat = compacted((False, False))
    chat.history[2] = ("user", "Not what was asked at the time.")
    assert judge(chat.steps(1).exchanges)[-1].cause == "history.edited"


def test_history_before_a_compaction_item_may_be_dropped_on_responses():
    chat = Conversation("openai-responses").steps(4)
    for exchange in chat.exchanges[2:]:
        exchange["request"]["input"][:3] = [{"type": "compaction", "id": "cmp_1", "encrypted_content": "c2VjcmV0"}]
    assert verdicts(chat.exchanges) == ["first", "append", "append", "append"]


def pruned(*, after, api="anthropic", marker=MARKER, change=None):
    chat = Conversation(api, marker=marker).steps(3)
    chat.history[1] = ("assistant", "[pruned]")
    if change:
        change(chat)
    return judge(chat.steps(1, after=after, read=0).exchanges)[-1]


@pytest.mark.parametrize(("api", "after"), [("anthropic", 301), ("bedrock-converse", 301), ("openai-chat", 1801)])
def test_history_that_changes_after_its_entry_expired_is_a_reset(api, after):
    result = pruned(api=api, after=after)
    assert (result.verdict, result.miss, result.lost_tokens, result.findings) == ("reset", "expired", 0, ())


@pytest.mark.parametrize(
    "options",
    [
        {"after": 299},
        {"after": 1000, "marker": HOUR_MARKER},
        {"after": 10_000, "api": "gemini"},
        {"after": 1000, "change": lambda chat: chat.tools.reverse()},
    ],
    ids=["still alive", "a longer TTL", "an unknown TTL", "tools changed too"],
)
def test_anything_else_is_no_reset(options):
    assert pruned(**options).verdict == "break"


def scripted(api, fault, **labels):
    chat = Conversation(api, **labels).steps(2)
    fault(chat)
    return chat.steps(2).exchanges


def again(exchanges, seconds):
    rerun = copy.deepcopy(exchanges)
    for number, exchange in enumerate(rerun, 1):
        exchange["id"] += f"+{seconds}"
        exchange["time"] = (START + timedelta(seconds=seconds + 10 * number)).isoformat()
    return rerun


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("labels", [{}, {"conversation": "test"}])
@pytest.mark.parametrize(
    "fault",
    [lambda chat: chat.tools.reverse(), lambda chat: chat.history.__setitem__(0, ("user", "An opening, rewritten."))],
    ids=["tools", "history"],
)
def test_a_scripted_conversation_breaks_each_time_that_it_is_run(api, labels, fault):
    run = scripted(api, fault, **labels)
    found = verdicts([*run, *again(run, 60), *again(run, 120), *again(run, 5000)])
    assert [place for place, verdict in enumerate(found) if verdict not in ("first", "append")] == [2, 6, 10, 14]


def test_a_strangers_identical_opening_is_a_first_call():
    opening = Conversation().steps(1).exchanges
    assert [(one.verdict, one.parent) for one in judge([*opening, *again(opening, 5)])] == [("first", None)] * 2


def test_a_failed_opening_is_retried_once_and_not_by_every_stranger():
    chat = Conversation()
    exchanges = [chat.step(status=529), chat.step()]
    assert [one.link for one in judge([*exchanges, *again(exchanges[1:], 60)])] == [None, "retry", None]


def test_a_recent_repeat_within_a_conversation_is_a_retry_and_repeats_no_alarm():
    run = scripted("anthropic", lambda chat: chat.tools.reverse())[:3]
    assert [(one.link, one.verdict) for one in judge([*run, *again(run[2:], 60)])[2:]] == [
        ("reply", "break"),
        ("retry", "append"),
    ]


def toolset(name, **config):
    return {"type": "mcp_toolset", "mcp_server_name": name, **config}


@pytest.mark.parametrize(
    ("config", "verdict"),
    [
        ({"default_config": {"defer_loading": True}}, "append"),
        ({"default_config": {"enabled": False}, "configs": {"a": {"enabled": True, "defer_loading": True}}}, "append"),
        ({"default_config": {"defer_loading": True}, "configs": {"a": {"defer_loading": False}}}, "break"),
        ({}, "break"),
    ],
)
def test_an_mcp_toolset_may_be_added_if_all_of_it_is_deferred(config, verdict):
    chat = Conversation().steps(2)
    chat.exchanges[-1]["request"]["tools"].append(toolset("crm", **config))
    assert verdicts(chat.exchanges)[-1] == verdict


TRIAGE = "You sort requests.\n\nAsk what is wrong.\n\nThen pass the customer on."
BILLING = "You handle invoices.\n\nRefund at most one month.\n\nQuote the invoice's number."
PARAGRAPH = "You are the shop's assistant, and you answer questions about orders, invoices and returns.\n"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("before", "after", "tool_name", "verdict"),
    [
        (TRIAGE, BILLING, "search", "handoff"),
        ("You sort requests.", "You handle invoices.", "transfer_to_billing", "handoff"),
        ("You sort requests.", BILLING, "handoff", "handoff"),
        ("You sort requests.", "You sort all requests.", "search", "break"),
        ("You sort requests.", "You sort all requests.", "transfer_funds", "break"),
        ("It is 9:00.", "It is 9:01.", "transfer_to_billing", "break"),
        (TRIAGE, TRIAGE.replace("wrong", "needed"), "search", "break"),
        (PARAGRAPH + "a\nb\nc\nd\ne\nf", PARAGRAPH + "g\nh\ni\nj\nk\nl", "search", "break"),
    ],
    ids=["lines", "a transfer", "a handoff tool", "an edit", "another tool", "a clock", "one line", "one long line"],
)
def test_a_short_prompt_is_handed_off_if_its_lines_or_a_transfer_show_it(api, before, after, tool_name, verdict):
    chat = Conversation(api)
    chat.system = before
    chat.step(calls=(tool_name, {}))
    chat.system = after
    assert verdicts(chat.steps(1).exchanges) == ["first", verdict]


@pytest.mark.parametrize("preamble", [PARAGRAPH, SYSTEM], ids=["short", "long"])
@pytest.mark.parametrize(
    ("lines", "tool_name", "expected"),
    [
        (("You sort requests.", "You handle invoices."), "transfer_to_billing", ["handoff", "append"]),
        (("The user is Ann.", "The user is Bob."), "search", ["break", "break"]),
        (("This is turn 1.", "This is turn 2."), "transfer_to_billing", ["break", "break"]),
    ],
    ids=["a transfer", "a name", "a counter"],
)
def test_one_line_after_a_shared_preamble_is_a_handoff_only_after_a_transfer(preamble, lines, tool_name, expected):
    chat = Conversation()
    for line in (*lines, lines[0]):
        chat.system = preamble + line
        chat.step(calls=(tool_name, {}))
    assert verdicts(chat.exchanges) == ["first", *expected]


def test_a_transfer_excuses_no_later_edit():
    chat = Conversation()
    chat.system = "You handle invoices."
    chat.steps(1, calls=("transfer_to_billing", {})).step()
    chat.system = "You handle all invoices."
    assert verdicts(chat.steps(1).exchanges) == ["first", "append", "break"]
