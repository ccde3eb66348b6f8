"""A real LiteLLM proxy, whose virtual keys come from a function in place of its database."""

import json
import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count, islice, product

import httpx
import pytest
import yaml
from websockets.sync.client import connect

import prefixwatch
from prefixwatch.schema.identity import distinct
from tests.hooks import sdks
from tests.hooks.environments import bare_variables, needs_own_environment, program
from tests.hooks.privacy import stored_without_marker
from tests.hooks.sockets import scripted_sockets
from tests.support.certificates import self_signed
from tests.support.replies import INPUT, READ
from tests.support.services import free_port, kill_family, wait_until
from tests.transcripts.samples import calls_in_transcript_of

pytestmark = needs_own_environment

KEYS = """
from litellm.proxy._types import UserAPIKeyAuth

async def check(request, api_key):
    name = api_key.rpartition("-")[2]
    return UserAPIKeyAuth(api_key=api_key, key_alias=name, team_alias=f"team of {name}", end_user_id=f"{name}@a.test")
"""
GEMINI, SOCKET = "gemini-2.5-flash", "gpt-5"
ROUTES = {
    "chat": ("/v1/chat/completions", sdks.chat_request, sdks.GPT, "openai-chat"),
    "translated": ("/v1/chat/completions", sdks.chat_request, sdks.CLAUDE, "anthropic"),
    "responses": ("/v1/responses", sdks.responses_request, sdks.GPT, "openai-responses"),
    "messages": ("/v1/messages", sdks.anthropic_request, sdks.CLAUDE, "anthropic"),
    "passed": ("/anthropic/v1/messages", sdks.anthropic_request, sdks.CLAUDE, "anthropic"),
}


@contextmanager
def litellm_proxy(folder, provider, sockets=None, **variables):
    """It is stopped as a service manager would, right after its last call."""
    models = {sdks.CLAUDE: ("anthropic", provider.url), sdks.GPT: ("openai", f"{provider.url}/v1")}
    models[GEMINI] = "gemini", provider.url
    if sockets:
        models[SOCKET] = "openai", sockets.options["base_url"]
    config = {
        "model_list": [
            {"model_name": name, "litellm_params": {"model": f"{maker}/{name}", "api_base": url, "api_key": sdks.KEY}}
            for name, (maker, url) in models.items()
        ],
        "litellm_settings": {"callbacks": "prefixwatch.litellm.callback", "telemetry": False},
        "general_settings": {
            "custom_auth": "keys.check",
            "master_key": f"{sdks.KEY}-master",
            "missing_session_id": "generate",
        },
        "router_settings": {"num_retries": 1, "disable_cooldowns": True},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "keys.py").write_text(KEYS)
    port, log = free_port(), folder / "litellm.log"
    command = [
        program("litellm-proxy", "litellm"),
        "--config",
        "config.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    variables = bare_variables(folder, ANTHROPIC_API_BASE=provider.url, ANTHROPIC_API_KEY=sdks.KEY, **variables)
    with log.open("wb") as output, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90) as client:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=output, stderr=output)

        def is_ready():
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return client.get("/health/liveliness").is_success

        try:
            wait_until(is_ready, "LiteLLM to start")
            yield client
            process.terminate()
            process.wait(60)
        finally:
            kill_family(process)


def post(client, route, key, headers, **body):
    path, _, model, _ = ROUTES[route]
    headers = {"Authorization": f"Bearer {sdks.KEY}-{key}", **headers}
    return client.post(path, json=body | {"model": model}, headers=headers)


def converse(client, route, key, headers, stream):
    sdks.two_calls(ROUTES[route][1], lambda **body: post(client, route, key, headers, **body, stream=stream).text)


def prefixwatch_warnings(folder):
    return [line for line in (folder / "litellm.log").read_text().splitlines() if "Prefixwatch" in line]


@pytest.mark.parametrize("rust", ["0", "1"])
def test_concurrent_calls_of_every_route_land_once_with_their_own_labels(
    rust, tmp_path, provider, collector, hooks_project
):
    provider.text, release = f"Sunny {sdks.MARKER}", f"litellm-{rust}"
    talks = {f"{route}{stream}": (route, stream) for route in ROUTES for stream in (False, True)}
    variables = {"PREFIXWATCH_DSN": collector.dsn, "PREFIXWATCH_RELEASE": release, "PREFIXWATCH_ENVIRONMENT": release}
    with litellm_proxy(tmp_path, provider, LITELLM_RUST=rust, **variables) as client, ThreadPoolExecutor(10) as pool:
        talk = partial(pool.submit, converse, client)
        for done in [
            talk(route, key, {"x-litellm-session-id": f"talk-{key}"}, stream) for key, (route, stream) in talks.items()
        ]:
            done.result()
        converse(client, "chat", "unlabelled", {}, False)
        converse(client, "chat", "traced", {"x-litellm-trace-id": "one-turn-only"}, False)
        provider.status = 503
        assert post(client, "messages", "failing", {}, **sdks.anthropic_request(None)).status_code == 503

    results = stored_without_marker(collector, hooks_project, release)
    assert len(results) == len(provider.requests)
    of = {
        key: [result for result in results if result["agent"] == key]
        for key in (*talks, "unlabelled", "traced", "failing")
    }
    for key, (route, _) in talks.items():
        first, second = of[key]
        assert (first["verdict"], second["verdict"], second["link"]) == ("first", "append", "reply"), key
        for result in of[key]:
            assert result["api"] == ROUTES[route][3]
            assert (result["tokens"]["input"], result["tokens"]["read"]) == (INPUT, READ)
            assert result["tags"] == {"team": f"team of {key}", "key_alias": key, "end_user": first["tags"]["end_user"]}
            assert result["conversation"] == ("" if route == "passed" else f"talk-{key}"), key
    end_users = {result["tags"]["end_user"] for result in results}
    assert len(end_users) == len(of) and all(re.fullmatch("#[0-9a-f]{16}", user) for user in end_users)
    for key in ("unlabelled", "traced"):
        assert [(result["conversation"], result["verdict"]) for result in of[key]] == [("", "first"), ("", "append")]
    assert [result["status"] for result in of["failing"]] == [503, 503]
    assert ["LITELLM_RUST hides" in line for line in prefixwatch_warnings(tmp_path)] == [True] * int(rust)


def test_claude_codes_calls_are_marked_on_either_route_and_end_users_can_be_named(tmp_path, provider, collector):
    user = {"metadata": {"user_id": '{"device_id": "d", "session_id": "s"}'}}
    with litellm_proxy(tmp_path, provider, PREFIXWATCH_DSN=collector.dsn, PREFIXWATCH_END_USER="clear") as client:
        post(client, "messages", "ann", {"User-Agent": "claude-cli/2.1.358"}, **sdks.anthropic_request(None))
        post(client, "passed", "bob", {}, **sdks.anthropic_request(None), **user)
        post(client, "messages", "eve", {}, **sdks.anthropic_request(None))

    assert {call.tags["end_user"]: call.framework for call in collector.calls} == {
        "ann@a.test": "claude-code",
        "bob@a.test": "claude-code",
        "eve@a.test": "",
    }


@pytest.mark.parametrize("rust", ["0", "1"])
def test_an_application_with_hooks_leaves_its_calls_to_a_proxy_of_its_own_project(rust, tmp_path, provider, collector):
    prefixwatch.init(collector.dsn, agent="application")
    with litellm_proxy(tmp_path, provider, PREFIXWATCH_DSN=collector.dsn, LITELLM_RUST=rust) as client:
        for route, stream in product(ROUTES, (False, True)):
            converse(client, route, route, {}, stream)
        provider.status = 503
        for route in ROUTES:
            post(client, route, route, {}, **ROUTES[route][1](None))
        unknown = {"model": "not-configured", "messages": [{"role": "user", "content": "Hello"}]}
        client.post(ROUTES["chat"][0], json=unknown, headers={"Authorization": f"Bearer {sdks.KEY}-chat"})

    agents = Counter((call.agent, call.status) for call in collector.flushed())
    assert agents.pop(("application", 400)) == 1, "a call that the proxy refuses is seen by the application alone"
    assert {agent for agent, _ in agents} == set(ROUTES), agents
    assert agents.total() == len(provider.requests)


def over_socket(client, model, *requests):
    """The type of the event that ends each call. All are sent before any is answered."""
    url = f"ws://{client.base_url.netloc.decode()}/v1/responses"
    with connect(url, additional_headers={"Authorization": f"Bearer {sdks.KEY}-socket"}) as socket:
        for more in requests:
            socket.send(json.dumps({"type": "response.create", "model": model, "input": "Hello", **more}))
        kinds = (json.loads(socket.recv(60))["type"] for _ in count())
        return list(islice((kind for kind in kinds if kind in ("response.completed", "error")), len(requests)))


def test_over_a_websocket_an_application_reports_only_what_the_proxy_does_not(tmp_path, provider, collector):
    prefixwatch.init(collector.dsn, agent="application")
    certificate = self_signed("localhost", tmp_path)  # LiteLLM opens no WebSocket without TLS
    variables = {"PREFIXWATCH_DSN": collector.dsn, "SSL_CERT_FILE": str(certificate)}
    with scripted_sockets(certificate) as sockets, litellm_proxy(tmp_path, provider, sockets, **variables) as client:
        assert over_socket(client, SOCKET, {}, {}, {}) == ["response.completed"] * 3
        provider.failures = [400]  # LiteLLM calls Claude over HTTP, and answers a warm-up by itself
        assert over_socket(client, sdks.CLAUDE, {}, {}, {"generate": False}) == ["error", *["response.completed"] * 2]
        assert over_socket(client, "not-configured", {}) == ["error"]

    assert (len(sockets.frames), len(provider.requests)) == (3, 2)
    assert Counter((call.agent, call.model, call.failed) for call in collector.flushed()) == {
        ("socket", SOCKET, False): 3,
        ("socket", sdks.CLAUDE, True): 1,
        ("socket", sdks.CLAUDE, False): 1,
        ("application", sdks.CLAUDE, False): 1,
        ("application", "not-configured", True): 1,
    }


@pytest.mark.parametrize("rust", ["0", "1"])
def test_claude_codes_transcript_repeats_no_call_of_the_proxy(rust, tmp_path, provider, collector):
    headers = {"Authorization": f"Bearer {sdks.KEY}-ann", "User-Agent": "claude-cli/2.1.358"}
    user = {"metadata": {"user_id": '{"device_id": "d", "session_id": "s"}'}}
    ways = [("/anthropic/v1/messages", sdks.CLAUDE), *product(["/v1/messages"], (sdks.CLAUDE, sdks.GPT, GEMINI))]
    transcribed = []
    with litellm_proxy(tmp_path, provider, PREFIXWATCH_DSN=collector.dsn, LITELLM_RUST=rust) as client:

        def ask(path, model, stream, **more):
            body = sdks.anthropic_request(None) | user | more | {"model": model, "stream": stream}
            return client.post(path, json=body, headers=headers).raise_for_status()

        for way, stream, provider.request_id in product(ways, (False, True), ("req_{:024}", "")):
            transcribed += calls_in_transcript_of(partial(ask, *way, stream), tmp_path / "session.jsonl")
        provider.failures = [503, 503]  # a retry, and then a fallback
        falling_back = partial(ask, "/v1/messages", sdks.CLAUDE, True, fallbacks=[sdks.GPT])
        transcribed += calls_in_transcript_of(falling_back, tmp_path / "session.jsonl")

    assert len({call.id for call in transcribed}) + 2 == len(provider.requests) == len(collector.calls)
    assert len(list(distinct([*collector.calls, *transcribed]))) == len(provider.requests)


def test_without_a_dsn_the_proxy_works_and_says_that_it_is_not_watched(tmp_path, provider):
    with litellm_proxy(tmp_path, provider) as client:
        converse(client, "messages", "app", {}, True)

    [warning] = prefixwatch_warnings(tmp_path)
    assert "PREFIXWATCH_DSN is not set" in warning
