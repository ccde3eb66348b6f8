import json
import re
import stat

import httpx
import pytest
import time_machine

import prefixwatch
from prefixwatch.results import results_of
from prefixwatch.schema.exchange import parse_exchange
from prefixwatch.testing import PrefixBroken, assert_stable_prefix
from prefixwatch.wire import Fingerprinter
from tests.hooks import sdks
from tests.hooks.plain import body, call, run_python
from tests.support.docs import examples
from tests.support.replies import READ


def tool(name, **more):
    return {"name": name, "description": "A tool", "input_schema": {}, **more}


def talk(provider, first, second):
    """Two turns of one conversation, with these fields."""
    with httpx.Client(base_url=provider.url) as client:
        request = body(**first)
        answer = {"role": "assistant", "content": client.post("/v1/messages", json=request).json()["content"]}
        client.post("/v1/messages", json=body(**second, messages=[*request["messages"], answer, sdks.USER]))


def test_a_healthy_agent_passes_and_its_results_can_be_read(provider):
    send = httpx.Client.send
    with assert_stable_prefix() as watch:
        talk(provider, {}, {})

    assert [(result.id, result.verdict) for result in watch.results] == [("call-1", "first"), ("call-2", "append")]
    assert httpx.Client.send is send


def test_a_break_fails_with_the_word_diff_and_the_fix(provider):
    with pytest.raises(PrefixBroken) as failure, assert_stable_prefix():
        talk(provider, {"system": "The time is 09:14."}, {"system": "The time is 09:15."})

    assert "system.volatile" in str(failure.value)
    assert "[-14-]{+15+}" in str(failure.value)
    assert "Fix: " in str(failure.value)


def test_a_violation_fails_with_the_tool_orders(provider):
    one, two = tool("one", defer_loading=True), tool("two", defer_loading=True)
    with pytest.raises(PrefixBroken, match=r"(?s)deferred.reordered.*sent: +two, one"), assert_stable_prefix():
        talk(provider, {"tools": [one, two]}, {"tools": [two, one]})


def test_calls_keep_their_order_under_a_frozen_clock():
    with time_machine.travel(0, tick=False), assert_stable_prefix() as watch:
        call(model="long", messages=[sdks.USER] * 3)
        call(model="short")

    assert [result.model for result in watch.results] == ["long", "short"]


def test_an_allowed_cause_passes_but_hides_no_other(provider):
    first, second = {"tools": [tool("one")]}, {"tools": [tool("one"), tool("two")]}
    with assert_stable_prefix(allow="tools.added"):
        talk(provider, first, second)

    with pytest.raises(PrefixBroken, match=r"by name: 'system.edited'"), assert_stable_prefix(allow=["tools.added"]):
        talk(provider, first | {"system": "Be brief."}, second | {"system": "Be kind."})


def test_a_misspelt_cause_is_refused():
    with pytest.raises(ValueError, match=r"'tool.added' is not a cause"), assert_stable_prefix(allow=["tool.added"]):
        call()


def test_a_test_that_made_no_call_fails_unless_that_is_expected():
    with pytest.raises(AssertionError, match="saw no provider call"), assert_stable_prefix():
        pass
    with assert_stable_prefix() as watch:
        watch.require_calls = False


def test_the_helper_and_init_do_not_disturb_each_other(collector):
    prefixwatch.init(collector.dsn, patch=False)
    with assert_stable_prefix():
        call()
    assert collector.flushed() == []

    prefixwatch.init(collector.dsn)
    with assert_stable_prefix():
        call()
    call()
    assert [sent.history[0].text for sent in collector.flushed()] == [None, None]


def test_the_fixture_fails_the_test_itself(provider, tmp_path):
    (tmp_path / "test_agent.py").write_text(f"""
import httpx

def talk(*prompts):
    messages = []
    for system in prompts:
        messages.append({{"role": "user", "content": "And now?"}})
        reply = httpx.post("{provider.url}/v1/messages", json={{"model": "m", "system": system, "messages": messages}})
        messages.append({{"role": "assistant", "content": reply.json()["content"]}})

def test_stable(stable_prefix):
    talk("Be brief.", "Be brief.")

def test_broken(stable_prefix):
    talk("Be brief.", "Be kind.")

def test_intended(stable_prefix):
    stable_prefix.allow("system.edited")
    talk("Be brief.", "Be kind.")

def test_unwatched():
    talk("Be brief.", "Be kind.")
""")
    code = "import sys, pytest; pytest.main(['-q', '-p', 'prefixwatch', '-p', 'no:cacheprovider', sys.argv[1]])"
    output = run_python(code, str(tmp_path), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1").stdout

    assert re.search(r"^1 failed, 3 passed in", output, re.MULTILINE), output
    assert "[-brief-]{+kind+}" in output


def test_a_recording_gives_the_same_results_as_the_hooks_and_holds_no_key(provider, collector, tmp_path):
    prefixwatch.init(collector.dsn, agent="recorded")
    with prefixwatch.record(path := tmp_path / "calls.jsonl"):
        for sdk in (sdks.anthropic, sdks.openai_responses, sdks.boto3_converse):
            modes = sdk(provider.url)
            modes["sync"]()
            modes["stream"]()
        provider.status = 401
        remote = {"type": "url", "name": "crm", "url": f"http://localhost/?{sdks.KEY}", "authorization_token": sdks.KEY}
        url = provider.url.replace("//", f"//user:{sdks.KEY}@")
        httpx.post(
            f"{url}/v1/messages?key={sdks.KEY}", json=body(mcp_servers=[remote]), headers={"x-api-key": sdks.KEY}
        )
        httpx.post(f"{url}/chat/v1/messages", json={"password": sdks.KEY})

    lines = path.read_bytes().splitlines()
    recorded = list(results_of(Fingerprinter().fingerprint(parse_exchange(line)) for line in lines))
    assert recorded == list(results_of(collector.flushed()))
    assert [result.tokens and result.tokens.read for result in recorded] == [READ] * 12 + [None]
    assert sdks.KEY not in path.read_text()
    assert not any("headers" in json.loads(line) for line in lines)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_recording_holds_no_credential_of_a_tool_but_keeps_a_schema_that_names_one(tmp_path):
    key = sdks.KEY
    schema = {"properties": {"headers": {"type": "string"}, "api_key": {"type": "string"}}}
    kept = [
        tool("fetch", input_schema=schema),
        {"type": "function", "name": "fetch", "parameters": schema},
        {"functionDeclarations": [{"name": "fetch", "parameters": schema}]},
    ]
    remote = [
        {"type": "mcp", "server_url": f"http://user:{key}@localhost/?{key}", "authorization": key},
        {"mcpServers": [{"streamableHttpTransport": {"url": f"http://localhost/?{key}", "headers": {"key": key}}}]},
        {"exaAiSearch": {"api_key": key}},
        {"type": "shell", "environment": {"network_policy": {"domain_secrets": [{"name": "KEY", "value": key}]}}},
        {"environment": {"env": {"KEY": {"value": key}}, "network": {"allowlist": [{"transform": {"x": key}}]}}},
        {"retrieval": {"externalApi": {"authConfig": {"apiKeyConfig": {"apiKeyString": key}}}}},
    ]
    with prefixwatch.record(path := tmp_path / "calls.jsonl"):
        call(tools=kept + remote, api_key=key, data_sources=[{"parameters": {"authentication": {"key": key}}}])
        call(input=[{"type": "additional_tools", "tools": remote}])

    assert key not in path.read_text()
    assert json.loads(path.read_text().splitlines()[0])["request"]["tools"][:3] == kept


def test_the_manuals_examples_run(provider, collector, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFIXWATCH_DSN", collector.dsn)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    names = {"run_agent": lambda question: talk(provider, {}, {}), "question": "Hello", "ticket_id": 7}
    for page in ("hooks", "testing", "privacy"):
        for example in examples(f"docs/{page}.md", "python"):
            exec(example, names)
    names["test_the_agent_keeps_its_prefix"](request.getfixturevalue("stable_prefix"))

    assert {sent.conversation for sent in collector.flushed()} == {"", "7"}
    assert len((tmp_path / "calls.jsonl").read_text().splitlines()) == 2
