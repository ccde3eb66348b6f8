import json
import os
import runpy
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import prefixwatch
from tests.hooks import sdks
from tests.hooks.collector import dsn_of
from tests.support.docs import ROOT, examples
from tests.support.replies import READ
from tests.support.services import free_port

EXAMPLE = ROOT / "examples/notes_agent.py"
HEALTHY = [("first", None), ("append", None), ("append", None)]
ONE_MOVE = [("first", None), ("allowed", "tools.added"), ("append", None)]


def landed(project, environment):
    return [result for result in project.results() if result["environment"] == environment]


def assert_notes_agent(results, expected):
    assert [(result["verdict"], result["cause"]) for result in results] == expected
    assert results[1]["loaded"] == ["notes"]
    assert results[1]["capabilities"] == ["notes"] or expected is HEALTHY
    assert len({(result["agent"], result["conversation"]) for result in results}) == 1
    assert results[0]["agent"] == "notes-assistant"


@pytest.mark.parametrize(("api", "expected"), [("anthropic", HEALTHY), ("chat", ONE_MOVE)])
def test_the_notes_agent_keeps_its_prefix_under_the_newest_pydantic_ai(api, expected, hooks_project, monkeypatch):
    monkeypatch.setenv("PREFIXWATCH_DSN", hooks_project.dsn)
    monkeypatch.setenv("PREFIXWATCH_ENVIRONMENT", f"newest {api}")
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), api])
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    runpy.run_path(str(EXAMPLE), run_name="__main__")

    assert prefixwatch.flush(30)
    assert_notes_agent(landed(hooks_project, f"newest {api}"), expected)


@pytest.mark.skipif("OLD_PYDANTIC_AI" not in os.environ, reason=".ci/old-pydantic-ai makes the environments")
@pytest.mark.parametrize(
    ("version", "api", "expected"),
    [
        ("2.60.0", "anthropic", [("first", None), ("violation", "deferred.reordered"), ("append", None)]),
        ("2.60.0", "chat", ONE_MOVE),
        ("2.61.0", "anthropic", HEALTHY),
    ],
)
def test_the_notes_agent_under_old_pydantic_ai(version, api, expected, hooks_project):
    python = Path(os.environ["OLD_PYDANTIC_AI"], f"pydantic-ai-{version}/bin/python")
    settings = {"PREFIXWATCH_DSN": hooks_project.dsn, "PREFIXWATCH_ENVIRONMENT": f"{version} {api}"}
    subprocess.run([python, EXAMPLE, api], env=os.environ | settings, check=True)

    results = landed(hooks_project, f"{version} {api}")
    assert_notes_agent(results, expected)
    assert {result["release"] for result in results} == {f"pydantic-ai-{version}"}
    assert subprocess.run([python, "-c", "import django"], capture_output=True).returncode == 1


needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
PRELUDE = """
import { watchFetch } from "./prefixwatch-fetch.mjs";
const [url, first, second] = JSON.parse(process.env.GIVEN);
const post = (body) => ({ method: "POST", body: JSON.stringify(body), headers: { "x-api-key": "secret" } });
"""


def start_node(code, dsn, provider, through=()):
    given = [f"{provider.url}/v1/messages?key=secret", *map(sdks.anthropic_request, (None, f"toolcall_{1:020}"))]
    return subprocess.Popen(
        [*through, "node", "--input-type=module", "-e", code],
        env=os.environ | {"PREFIXWATCH_DSN": dsn, "GIVEN": json.dumps(given)},
        cwd=EXAMPLE.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@needs_node
def test_the_fetch_wrapper_posts_whole_streamed_and_cancelled_calls(provider, hooks_project):
    provider.gate = threading.Event()
    code = """
        const watched = watchFetch({ environment: "node", sendPromptsToServer: true });
        console.log((await (await watched(new Request(url, post(first)))).json()).stop_reason);
        for await (const chunk of (await watched(url, post({ ...second, stream: true }))).body) {
          if (Buffer.from(chunk).includes("sunny")) break;
        }
        console.log("read before the end");
        await (await watched(new URL(url), post({ ...second, stream: true }))).text();
        await watched(url.replace("messages", "embeddings"), post(first));
        await watched.flush();
    """
    with start_node(PRELUDE + code, hooks_project.dsn, provider) as node:
        assert [node.stdout.readline(), node.stdout.readline()] == ["tool_use\n", "read before the end\n"]
        provider.gate.set()
        assert node.communicate(timeout=60) == ("", "")

    results = landed(hooks_project, "node")
    assert [(result["verdict"], result["request_id"], result["tokens"]["read"]) for result in results] == [
        ("first", "req_1", READ),
        ("append", "req_2", READ),
        ("append", "req_3", READ),
    ]
    assert [result["first_byte_ms"] is None for result in results] == [True, False, False]


@needs_node
@pytest.mark.parametrize("trouble", ["malformed", "refused", "down"])
def test_the_fetch_wrapper_warns_once_and_never_fails_the_agent(trouble, provider, server):
    dsn = {"malformed": "nonsense", "refused": dsn_of(server.url), "down": dsn_of(f"http://127.0.0.1:{free_port()}")}
    code = """
        const watched = watchFetch({ sendPromptsToServer: true });
        for (const body of [first, second]) console.log((await (await watched(url, post(body))).json()).stop_reason);
    """
    with start_node(PRELUDE + code, dsn[trouble], provider) as node:
        output, warnings = node.communicate(timeout=60)

    assert (node.returncode, output.split()) == (0, ["tool_use", "end_turn"])
    assert ["DSN" in line for line in warnings.splitlines()] == [True]


@needs_node
@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ("{}", "a DSN alone sends nothing"),
        ("{ sendPromptsToServer: 'false' }", "a DSN alone sends nothing"),
        ("{ proxy: 'http://127.0.0.2:PORT' }", "must be on this machine"),
    ],
)
def test_the_fetch_wrapper_sends_no_prompt_unless_it_is_told_to(options, warning, provider, webhook_receiver):
    code = f"""
        const watched = watchFetch({options.replace("PORT", str(free_port()))});
        console.log((await (await watched(url, post(first))).json()).stop_reason);
        await watched.flush();
    """
    with start_node(PRELUDE + code, dsn_of(webhook_receiver.url), provider) as node:
        output, warnings = node.communicate(timeout=60)

    assert (output, webhook_receiver.requests) == ("tool_use\n", []) and warning in warnings


@needs_node
def test_the_manuals_typescript_example_lands(provider, hooks_project):
    [example] = examples("docs/proxy.md", "ts")
    given = "const [url, request] = JSON.parse(process.env.GIVEN), headers = {};\n"
    run = [sys.executable, "-m", "prefixwatch", "run", "--upstream", f"http://127.0.0.1:{free_port()}", "--"]
    with start_node(given + example, hooks_project.dsn, provider, through=run) as node:
        assert node.communicate(timeout=60)[1] == "prefixwatch: saw 1 call.\n"

    assert [result["agent"] for result in landed(hooks_project, "production")] == ["support"]


@needs_node
def test_the_fetch_wrapper_posts_an_interaction_with_its_tags_and_no_credential(provider, webhook_receiver):
    code = """
        const watched = watchFetch({ fetch: () => new Response("{}"), sendPromptsToServer: true, tags: { team: "a" } });
        const remote = [{ type: "mcp_server", headers: { key: "secret" } }];
        const network = { allowlist: [{ transform: { key: "secret" } }], domain_secrets: [{ value: "secret" }] };
        const environment = { api_key: "secret", env: { KEY: "secret" }, network };
        const more = { input: [{ added_tools: remote }], environment };
        await (await watched(new URL("/v1beta/interactions", url), post({ model: "gemini", ...more }))).text();
    """
    with start_node(PRELUDE + code, dsn_of(webhook_receiver.url), provider) as node:
        assert node.communicate(timeout=60) == ("", "")

    [posted] = (request.body.decode() for request in webhook_receiver.requests)
    assert "secret" not in posted and "mcp_server" in posted and json.loads(posted)["tags"] == {"team": "a"}


@needs_node
def test_the_fetch_wrapper_changes_no_request_and_reports_no_other_traffic_or_credential(provider, webhook_receiver):
    provider.gate = threading.Event()
    code = """
        const heard = [], echo = async (_, init) => (heard.push(init.body), new Response("{}"));
        const watched = watchFetch({ fetch: echo, sendPromptsToServer: true }), shared = { method: "POST" };
        await Promise.all(["a", "b"].map((body) => watched(url, Object.assign(shared, { body }))));
        console.log(heard.join(""));
        for (const path of ["/channels/1/messages", "/v1/messages", "/forms/responses", "/model/titan/invoke"]) {
          await (await watched(new URL(path, url), post({ text: "secret" }))).text();
        }
        const remote = [{ type: "mcp", server_url: "http://user:secret@localhost/?secret", authorization: "secret" }];
        const schema = { type: "function", parameters: { headers: "kept" } };
        const more = { api_key: "secret", mcp_servers: remote, tools: [schema], input: [{ tools: remote }] };
        await (await watched(url, post({ ...first, ...more }))).text();
        await watched.flush();

        const live = watchFetch({ sendPromptsToServer: true }), stop = new AbortController();
        await live(url, { ...post({ ...second, stream: true }), signal: stop.signal });
        await new Promise((resolve) => setTimeout(resolve, 50));
        stop.abort();
    """
    with start_node(PRELUDE + code, dsn_of(webhook_receiver.url), provider) as node:
        assert node.communicate(timeout=60) == ("ab\n", "")
    provider.gate.set()

    scrubbed, aborted = (request.body.decode() for request in webhook_receiver.requests)
    assert "secret" not in scrubbed + aborted and "kept" in scrubbed
    assert json.loads(json.loads(aborted)["request"])["stream"]
