import pytest

from tests.support.traffic import Conversation, judge, tool

NOTES = {"notes": ["write_note", "read_note"], "archive": ["look_up"]}


def verdict(chat, **options):
    result = judge(chat.steps(1, **options).exchanges)[-1]
    return result.verdict, result.cause


def deferring(**labels):
    chat = Conversation(**labels)
    chat.tools = [
        tool("load_capability"),
        *(tool(name, defer_loading=True) for name in ("write_note", "read_note", "look_up")),
    ]
    return chat


def reveal(chat, *names):
    if chat.api == "anthropic":
        additions = [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}} for name in names]
        chat.history += [("system", addition) for addition in additions]
    else:
        listed = ", ".join(f"`{name}`" for name in names)
        chat.history.append(("system", f"The following tool(s) are now available: {listed}"))


@pytest.mark.parametrize("labels", [{"capabilities": NOTES}, {}], ids=["labelled", "learned"])
def test_deferred_entries_reordered_on_a_load_are_a_free_violation_of_that_capability(labels):
    chat = deferring(**labels).steps(1, calls=("load_capability", {"id": "notes"}))
    reveal(chat, "read_note", "write_note")
    chat.tools[1:] = reversed(chat.tools[1:])

    before, result = judge(chat.steps(1).exchanges)

    assert (result.verdict, result.cause, result.path) == ("violation", "deferred.reordered", "tools[1]")
    assert result.tools.expected == result.tools.before == ("load_capability", "write_note", "read_note", "look_up")
    assert (result.capabilities, result.loaded, result.usable, before.usable) == (("notes",),) * 3 + ((),)
    assert (result.lost_tokens, result.lost_usd, result.miss) == (0, 0, None)
    assert [(finding.kind, finding.subject) for finding in result.findings] == [("violation", "notes")]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda tools: tools.append(tool("new", defer_loading=True)), ("append", None)),
        (lambda tools: tools.append(tools.pop(0)), ("append", None)),
        (lambda tools: tools.insert(2, tool("new", defer_loading=True)), ("violation", "deferred.reordered")),
        (lambda tools: tools.pop(), ("violation", "deferred.removed")),
        (lambda tools: tools[1].update(description="Other."), ("violation", "deferred.edited")),
        (lambda tools: tools[1].pop("defer_loading"), ("break", "tools.added")),
    ],
)
def test_deferred_entries_must_be_append_only(change, expected):
    chat = deferring().steps(1)
    change(chat.tools)
    assert verdict(chat) == expected


def test_editing_a_deferred_entry_that_the_history_refers_to_breaks_there():
    chat = deferring().steps(1)
    reveal(chat, "write_note")
    chat.step()
    chat.tools[1]["description"] = "Other."
    result = judge(chat.steps(1).exchanges)[-1]
    assert (result.verdict, result.cause, result.changes[0].section) == ("break", "tools.edited", "history")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda tools: tools[1].update(schema={}), ("append", None)),
        (lambda tools: tools[1].update(description="Other."), ("break", "tools.edited")),
        (lambda tools: tools.append(tool("new", defer_loading=True)), ("break", "tools.added")),
    ],
)
def test_openai_shows_a_deferred_functions_name_and_description_but_not_its_schema(change, expected):
    chat = deferring(api="openai-responses").steps(1)
    change(chat.tools)
    assert verdict(chat) == expected


def loading(api="openai-chat", **labels):
    return Conversation(api, **labels).steps(1, calls=("load_capability", {"id": "notes"}))


@pytest.mark.parametrize("labels", [{"capabilities": NOTES}, {}], ids=["labelled", "learned"])
def test_a_load_on_chat_is_allowed_once(labels):
    chat = loading(**labels)
    chat.tools.insert(1, tool("write_note"))
    allowed = judge(chat.steps(1, read=0, calls=("load_capability", {"id": "notes"})).exchanges)[-1]
    assert (allowed.verdict, allowed.capabilities, allowed.tools.moved) == ("allowed", ("notes",), ("write_note",))
    assert (allowed.lost_tokens, allowed.miss, allowed.findings) == (2944, "break", ())

    chat.tools.append(tool("read_note"))
    assert verdict(chat) == ("break", "tools.added")


def test_an_announced_newcomer_is_allowed_on_chat():
    chat = Conversation("openai-chat").steps(1)
    reveal(chat, "export")
    chat.tools.append(tool("export"))
    assert verdict(chat) == ("allowed", "tools.added")


@pytest.mark.parametrize(
    ("also", "cause"),
    [
        (lambda chat: chat.tools.append(tool("look_up")), "tools.added"),
        (lambda chat: chat.tools.reverse(), "tools.added"),
        (lambda chat: chat.tools.pop(0), "tools.removed"),
        (lambda chat: setattr(chat, "system", "Another prompt."), "system.edited"),
    ],
)
def test_a_load_on_chat_allows_nothing_else(also, cause):
    chat = loading(capabilities=NOTES)
    chat.tools.append(tool("write_note"))
    also(chat)
    assert verdict(chat) == ("break", cause)


def test_a_load_that_adds_tools_is_a_break_on_an_api_other_than_chat():
    chat = loading("gemini", capabilities=NOTES)
    chat.tools.append(tool("write_note"))
    assert verdict(chat) == ("break", "tools.added")


def test_without_a_load_a_change_is_blamed_on_the_owners_of_the_changed_tools():
    chat = Conversation()
    chat.tools += [tool("mcp__github__list"), tool("mcp__jira__list")]
    chat.step()
    chat.tools.pop()
    result = judge(chat.steps(1).exchanges)[-1]
    assert (result.capabilities, result.usable) == (("jira",), ("github",))


def test_a_shuffle_is_one_root_cause_whichever_tools_it_moves():
    chat = Conversation(capabilities={"web": ["search"], "files": ["save"]}).steps(1)
    for _ in range(3):
        chat.tools.append(chat.tools.pop(0))
        chat.step()
    assert {(one.cause, one.subject) for result in judge(chat.exchanges) for one in result.findings} == {
        ("tools.reordered", "")
    }


@pytest.mark.parametrize(
    ("api", "model", "settings", "name"),
    [
        ("anthropic", None, {"tool_choice": {"type": "any"}}, "tool_choice"),
        ("anthropic", None, {"thinking": {"type": "adaptive"}}, "thinking"),
        ("anthropic", "claude-opus-5", {"thinking": {"type": "adaptive"}}, None),
        ("anthropic", "claude-opus-5", {"thinking": {"type": "disabled"}}, "thinking"),
        ("anthropic", None, {"output_config": {"effort": "low"}}, "effort"),
        ("anthropic", "claude-opus-5-5", {"output_config": {"effort": "medium"}}, None),
        ("anthropic", "claude-opus-5-5", {"output_config": {"effort": "high"}}, "effort"),
        ("anthropic", None, {"speed": "fast"}, "speed"),
        ("anthropic", None, {"tool_choice": {"type": "auto"}, "output_config": {"effort": "high"}}, None),
        ("anthropic", None, {"temperature": 0.2, "max_tokens": 5, "stream": True, "metadata": {"user_id": "u"}}, None),
        ("bedrock-converse", None, {"additionalModelRequestFields": {"thinking": {"type": "adaptive"}}}, "thinking"),
        ("openai-chat", None, {"reasoning_effort": "high"}, "effort"),
        ("openai-chat", "claude-sonnet-4-6", {"reasoning": {"enabled": True}}, "thinking"),
        ("openai-chat", "claude-sonnet-4-6", {"reasoning": {"enabled": False}}, None),
        ("openai-chat", "claude-opus-5", {"reasoning": {"enabled": True}}, None),
        ("openai-chat", None, {"response_format": {"type": "json_object"}}, "output_format"),
        ("openai-chat", None, {"tool_choice": "none", "parallel_tool_calls": True, "reasoning_effort": "none"}, None),
        ("openai-responses", None, {"parallel_tool_calls": False}, "parallel_tool_calls"),
        ("openai-responses", None, {"service_tier": "flex"}, "service_tier"),
        ("openai-responses", None, {"prompt_cache_key": "other", "text": {"format": {"type": "text"}}}, None),
        ("openai-responses", "gpt-5.6", {"prompt_cache_key": "other"}, "prompt_cache_key"),
        ("openai-responses", "gpt-5.6", {"prompt_cache_options": {"comparison_response_id": "resp_1"}}, None),
        ("gemini", None, {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}, None),
    ],
)
def test_only_settings_inside_the_key_break_and_a_stated_default_is_no_change(api, model, settings, name):
    chat = Conversation(api, model=model).steps(1)
    chat.settings = settings
    result = judge(chat.steps(1).exchanges)[-1]
    assert (result.cause, result.path) == ("settings.changed" if name else None, name)


@pytest.mark.parametrize(
    ("api", "causes"),
    [
        ("anthropic", ["tools.reordered", "system.edited", "settings.changed"]),
        ("openai-chat", ["settings.changed", "tools.reordered", "system.edited"]),
        ("gemini", ["system.edited", "tools.reordered"]),
    ],
)
def test_changes_come_in_the_providers_prefix_order(api, causes):
    chat = Conversation(api).steps(1)
    chat.tools.reverse()
    chat.system, chat.settings = "Other.", {"tool_choice": {"type": "any"}, "reasoning_effort": "high"}
    assert [change.cause for change in judge(chat.steps(1).exchanges)[-1].changes] == causes


def test_the_line_of_the_system_prompt_and_the_part_of_a_tool_are_named():
    chat = Conversation()
    chat.system = "One.\nTwo.\nToday is 2026-03-09.\nFour."
    chat.step()
    chat.system = chat.system.replace("09", "10")
    chat.tools[2]["description"] = "Other."
    result = judge(chat.steps(1).exchanges)[-1]

    of_tool, of_system = result.changes
    assert (of_tool.path, of_tool.names, of_tool.parts) == ("tools[2]", ("save",), ("description",))
    assert (of_system.path, of_system.line) == ("system[0]", 3)
    assert "`description` of `save`" in result.findings[0].fix


def test_a_history_path_counts_the_messages_as_the_request_does():
    chat = Conversation("openai-chat").steps(3)
    chat.history[2] = ("user", "Something else.")
    assert judge(chat.steps(1).exchanges)[-1].path == "messages[3]"


@pytest.mark.parametrize(
    ("model", "expected"), [("gpt-6.1", ("break", "system.edited")), ("gpt-6.2", ("append", None))]
)
def test_instructions_are_outside_the_key_from_gpt_6_2(model, expected):
    chat = Conversation("openai-responses", model=model).steps(1)
    chat.system = "Other."
    assert verdict(chat) == expected


@pytest.mark.parametrize(
    ("api", "model", "expected"),
    [
        ("anthropic", "claude-sonnet-4-6", "break"),
        ("anthropic", "claude-sonnet-4-5", "append"),
        ("openai-responses", "gpt-5.6", "break"),
        ("openai-responses", "gpt-5.4", "append"),
    ],
)
@pytest.mark.parametrize("at_a_question", [True, False])
def test_dropping_thinking_is_harmless_only_where_the_provider_would_have(api, model, expected, at_a_question):
    chat = Conversation(api, model=model).steps(1, calls=("search", {}))
    chat.history.insert(1, ("thinking", "Let me think."))
    chat.step(calls=None if at_a_question else ("fetch", {}))
    del chat.history[1]
    assert verdict(chat)[0] == (expected if at_a_question else "break")


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("arn:aws:bedrock:us-east-1:1:application-inference-profile/a1b2", "append"),
        ("claude-sonnet-4-6", "append"),
        ("deepseek-chat", "break"),
    ],
)
def test_claude_codes_attribution_block_counts_only_for_other_vendors(model, expected):
    chat = Conversation(model=model, url="https://gateway.example/v1/messages")
    for checksum in ("a1", "b2"):
        chat.system = [
            {"type": "text", "text": text} for text in (f"x-anthropic-billing-header: cch={checksum}", "Hi.")
        ]
        chat.step()
    assert judge(chat.exchanges)[-1].verdict == expected


def test_another_host_is_a_change_of_model_and_a_dated_snapshot_of_the_same_model_is_not():
    chat = Conversation(model="claude-sonnet-4-5").steps(1)
    chat.model += "-20250929"
    for exchange in chat.steps(1).exchanges:
        exchange["response"]["model"] = chat.model
    chat.url = "https://gateway.example/v1/messages"
    results = judge(chat.steps(1).exchanges)
    assert [(result.cause, result.path) for result in results[1:]] == [(None, None), ("model.changed", "host")]


def test_another_stored_gemini_prefix_is_an_edit_not_a_volatile_value():
    chat = Conversation("gemini")
    chat.settings = {"cachedContent": "cachedContents/a1b2"}
    chat.step()
    chat.settings = {"cachedContent": "cachedContents/c3d4"}
    assert verdict(chat) == ("break", "system.edited")


@pytest.mark.parametrize(
    ("change", "seconds", "drift"),
    [
        (lambda chat: chat.tools.reverse(), 20, "tools.reordered"),
        (lambda chat: setattr(chat, "system", chat.system.replace("09:00", "09:01")), 20, "system.volatile"),
        (lambda chat: chat.tools.reverse(), 3600, None),
        (lambda chat: chat.tools.pop(), 20, None),
        (lambda chat: (chat.tools.reverse(), setattr(chat, "model", "gpt-5")), 20, None),
        (lambda chat: None, 20, None),
    ],
)
def test_a_first_call_drifts_only_from_a_live_prefix_that_it_nearly_shares(change, seconds, drift):
    one, other = Conversation("openai-chat", "one"), Conversation("openai-chat", "other")
    one.system = other.system = one.system + "Now: 09:00"
    change(other)
    result = judge([one.step(), other.step(after=seconds)])[-1]
    assert (result.verdict, result.cause, result.drift) == ("first", None, drift)
    assert (result.lost_tokens, result.estimated) == ((2944, True) if drift else (0, False))


def test_a_load_of_an_unknown_capability_does_not_excuse_a_known_ones_tools():
    chat = Conversation("openai-chat", capabilities=NOTES).steps(1, calls=("load_capability", {"id": "mistyped"}))
    chat.tools.append(tool("look_up"))
    assert verdict(chat) == ("break", "tools.added")


def test_a_swap_is_blamed_on_the_owners_of_both_tools():
    chat = Conversation(capabilities={"web": ["search"], "notes": ["write_note"]}).steps(1)
    chat.tools[0] = tool("write_note")
    assert judge(chat.steps(1).exchanges)[-1].capabilities == ("notes", "web")


def test_claudes_thinking_budget_counts_through_a_chat_gateway():
    chat = Conversation("openai-chat", model="claude-sonnet-4-6", url="http://gateway.example/v1/chat/completions")
    for budget in (1024, 8000):
        chat.settings = {"thinking": {"type": "enabled", "budget_tokens": budget}}
        chat.step()
    assert judge(chat.exchanges)[-1].path == "thinking_budget"


@pytest.mark.parametrize(("served", "verdict"), [("gpt-6.2", "append"), ("gpt-5.4", "break")])
def test_a_failed_call_to_a_deployment_is_judged_by_the_model_that_last_answered(served, verdict):
    chat = Conversation("openai-responses", model="chat-prod", url="https://example.openai.azure.com/v1/responses")
    chat.step()["response"]["model"] = served
    for minute in (1, 2):
        chat.system = f"It is 09:0{minute}."
        chat.step(status=429)
    assert [result.verdict for result in judge(chat.exchanges)] == ["first", verdict, verdict]


@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f"])
def test_a_time_of_day_is_volatile_with_any_space_that_a_locale_puts_in(space):
    chat = Conversation()
    for time in (f"11:59{space}AM", f"12:01{space}PM"):
        chat.system = f"It is {time}."
        chat.step()
    assert judge(chat.exchanges)[-1].cause == "system.volatile"


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("31-DEC-2026", "01-JAN-2027", "system.volatile"),
        ("THURSDAY, DECEMBER 31", "FRIDAY, JANUARY 1", "system.volatile"),
        ("You MAY refund", "You MUST refund", "system.edited"),
        ("COMMON", "DAEMON", "system.edited"),
    ],
)
def test_a_date_in_capitals_is_volatile_and_other_words_in_capitals_are_not(before, after, cause):
    chat = Conversation()
    for text in (before, after):
        chat.system = f"Notice: {text}."
        chat.step()
    assert judge(chat.exchanges)[-1].cause == cause


def test_an_edit_is_a_break_and_no_branch_where_only_a_later_question_is_carried():
    chat = Conversation(conversation="c").steps(3)
    chat.history = [("user", "Another opening question altogether."), ("assistant", "Noted."), chat.history[2]]
    assert verdict(chat)[0] == "break"
