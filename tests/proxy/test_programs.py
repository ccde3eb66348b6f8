"""Real coding agents and Node SDKs, through `prefixwatch run`, from a scripted provider to a running server."""

import gzip
import itertools
import json
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest
from aiohttp import web

from tests.proxy.harness import COMMAND, ENVIRONMENT, MARKER, ResponsesProvider, upstream_of
from tests.support import replies
from tests.support.coding_agents import NODE_MODULES, CodingAgent, installed
from tests.support.docs import ROOT
from tests.support.provider import QuietHandler, serving
from tests.support.replies import INPUT, READ


class _Tap(QuietHandler):
    def do_POST(self):  # noqa: N802 - the name that http.server calls
        body = self.read_body()
        self.server.sent.append(str(self.headers).encode() + gzip.decompress(body))
        with urllib.request.urlopen(urllib.request.Request(self.server.to + self.path, body, self.headers)) as answer:
            self.answer(answer.status, answer.read())


@pytest.fixture(scope="module")
def project(request):
    installed("openai")  # so that no server is started for tests that are skipped
    return request.getfixturevalue("server").create_project("proxy")


@pytest.fixture
def landing(project, request):
    """Gives the flags for `run`, and a function for the results, which also looks for the marker in all that left."""
    server, environment = project.server, request.node.name

    def results():
        found = [result for result in project.results() if result["environment"] == environment]
        stored = server.stored_bytes()
        assert tap.sent and not any(MARKER.encode() in data for data in (*tap.sent, stored, str(found).encode()))
        return found

    with serving(_Tap, to=server.url, sent=[]) as tap:
        dsn = project.dsn.replace(server.url.removeprefix("http://"), tap.url.removeprefix("http://"))
        yield ["run", "--dsn", dsn, "--environment", environment], results


def outline(results):
    return [(result["verdict"], result["tokens"]["input"], result["tokens"]["read"]) for result in results]


def test_claude_code(provider, landing, tmp_path):
    (flags, results), claude = landing, CodingAgent("claude", tmp_path, api_key=MARKER)
    for arguments in (["-p", f"Say {MARKER}"], ["-c", "-p", "Again"]):
        assert MARKER in claude.run(*arguments, through=[COMMAND, *flags, "--"], ANTHROPIC_BASE_URL=provider.url)

    found = results()
    assert outline(found) == [("first", INPUT, READ), ("append", INPUT, READ)]
    [session] = (path.stem for path in claude.home.glob(".claude/projects/*/*.jsonl"))
    assert {(one["agent"], one["release"], one["conversation"]) for one in found} == {
        ("claude-code", "2.1.358", session)
    }


def test_claude_codes_subagent_is_an_agent_and_a_conversation_of_its_own(landing, tmp_path):
    (flags, results), claude = landing, CodingAgent("claude", tmp_path, api_key=MARKER)
    numbers = itertools.count(1)
    task = {"description": "Look", "prompt": MARKER, "subagent_type": "general-purpose", "run_in_background": False}

    async def answer(request):
        number = next(numbers)
        _, events = replies.anthropic(replies.Turn(number, (await request.json())["model"], MARKER, number == 1))
        if number == 1:
            events[1]["content_block"]["name"], events[2]["delta"]["partial_json"] = "Agent", json.dumps(task)
        content_type, frames = replies.framed(request.path, events)
        return web.Response(body=b"".join(frames), content_type=content_type)

    with upstream_of(answer) as upstream:
        through = [COMMAND, *flags, "--upstream", upstream, "--"]
        claude.run("-p", "Delegate", "--allowedTools=Agent", through=through, CLAUDE_CODE_GATEWAY_HINT_HEADERS="1")

    found = results()
    assert [(result["agent"], result["verdict"]) for result in found] == [
        ("claude-code", "first"),
        ("claude-code/general-purpose", "first"),
        ("claude-code", "append"),
    ]
    assert found[1]["conversation"].startswith(found[0]["conversation"] + "/")


@pytest.mark.parametrize("transport", ["websocket", "http"])
def test_codex(transport, landing, tmp_path):
    (flags, results), codex = landing, CodingAgent("codex", tmp_path, api_key=MARKER)
    provider = ResponsesProvider(sockets=transport == "websocket")
    with upstream_of(provider.handle) as upstream:
        through = [COMMAND, *flags, "--upstream", upstream, "--"]
        for arguments in ([f"Say {MARKER}"], ["resume", "--last", "Again"]):
            assert MARKER in codex.run("exec", "--skip-git-repo-check", *arguments, through=through)

    found = results()
    assert {request.get("type") for request in provider.requests} == {"response.create" if provider.sockets else None}
    assert outline(found) == [("first", INPUT, READ), *[("append", INPUT, READ)] * (len(provider.requests) - 1)]
    [(agent, release, thread)] = {(one["agent"], one["release"], one["conversation"]) for one in found}
    assert (agent, release) == ("codex", "0.177.4") and list(codex.home.rglob(f"*{thread}.jsonl"))


NODE_SDKS = {
    "anthropic": """
        const { messages: api } = new (await import("@anthropic-ai/sdk")).default(options);
        const request = { model: "claude-sonnet-4-6", max_tokens: 9, messages };
        messages.push({ role: "assistant", content: (await api.create(request)).content }, again);
        console.log((await api.stream(request).finalMessage()).content[0].text);
    """,
    "chat": """
        const api = new (await import("openai")).default(options).chat.completions;
        messages.push((await api.create({ model: "gpt-5", messages })).choices[0].message, again);
        console.log(await api.stream({ model: "gpt-5", messages }).finalContent());
    """,
    "responses": """
        const api = new (await import("openai")).default(options).responses;
        messages.push(...(await api.create({ model: "gpt-5", input: messages })).output, again);
        console.log((await api.stream({ model: "gpt-5", input: messages }).finalResponse()).output[0].content[0].text);
    """,
}


@pytest.mark.parametrize("way", ["relayed", "posted", "both"])
@pytest.mark.parametrize("sdk", NODE_SDKS)
def test_node_sdks_by_base_url_and_through_the_wrapper(sdk, way, provider, landing):
    flags, results = landing
    direct = provider.url + ("" if sdk == "anthropic" else "/v1")
    options = {"relayed": "", "posted": f"fetch, baseURL: '{direct}'", "both": "fetch"}[way]
    code = f"""
        import {{ watchFetch }} from "{Path(ROOT, "examples/prefixwatch-fetch.mjs").as_uri()}";
        const fetch = watchFetch({{ agent: "wrapped é", tags: {{ customer: "é, 100%", plan: undefined }} }});
        const options = {{ apiKey: "{MARKER}", {options} }};
        const messages = [{{ role: "user", content: "Say {MARKER}" }}], again = {{ role: "user", content: "Again" }};
        {NODE_SDKS[sdk]}
    """
    node = [shutil.which("node"), "--input-type=module", "-e", code]
    command = [COMMAND, *flags, "--agent", "plain", "--tag", "team=a", "--upstream", provider.url, "--", *node]
    assert MARKER in subprocess.check_output(command, cwd=NODE_MODULES.parent, env=ENVIRONMENT, text=True, timeout=120)

    found = results()
    assert outline(found) == [("first", INPUT, READ), ("append", INPUT, READ)]
    assert {result["agent"] for result in found} == {"plain" if way == "relayed" else "wrapped é"}
    assert found[1]["tags"] == {"team": "a"} | ({} if way == "relayed" else {"customer": "é, 100%"})
