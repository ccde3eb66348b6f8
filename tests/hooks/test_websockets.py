import asyncio
import json

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import prefixwatch
from tests.hooks import sdks
from tests.hooks.privacy import stored_without_marker
from tests.hooks.sockets import scripted_sockets
from tests.support import replies


@pytest.fixture
def sockets():
    with scripted_sockets() as script:
        yield script


def turns():
    first = sdks.responses_request(None)
    result = sdks.responses_request(replies.Turn(1, "", "", True).call_id)["input"][-1:]
    return first, first | {"input": result, "previous_response_id": "resp_1"}


def openai(options):
    from openai import OpenAI

    with OpenAI(**options).responses.connect() as connection:
        for turn in turns():
            connection.response.create(**turn)
            next(event for event in connection if event.type == "response.completed")


async def async_openai(options):
    from openai import AsyncOpenAI

    async with AsyncOpenAI(**options).responses.connect() as connection:
        for turn in turns():
            await connection.response.create(**turn)
            while (await connection.recv()).type != "response.completed":
                pass


async def openai_agents(options):
    from agents import Agent, OpenAIResponsesWSModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIResponsesWSModel(sdks.GPT, AsyncOpenAI(**options))
    await Runner.run(Agent("forecaster", model=model, tools=[function_tool(sdks.get_weather)]), sdks.QUESTION)
    await model.close()


async def pydantic_ai(options):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel(sdks.GPT, provider=OpenAIProvider(openai_client=AsyncOpenAI(**options)))
    agent = Agent(model, name="forecaster", tools=[sdks.get_weather], model_settings={"openai_transport": "websocket"})
    await agent.run(sdks.QUESTION)


@pytest.mark.parametrize(
    ("sdk", "agent", "link"),
    [
        (openai, "", "state"),
        (async_openai, "", "state"),
        (openai_agents, "forecaster", "reply"),
        (pydantic_ai, "forecaster", "state"),
    ],
)
def test_each_response_on_a_socket_is_a_call(sdk, agent, link, sockets, collector, hooks_project, complaints):
    release = f"socket of {sdk.__name__}"
    prefixwatch.init(collector.dsn, release=release, environment=release)
    if running := sdk(sockets.options):
        asyncio.run(running)
    assert len(collector.flushed()) == len(sockets.frames)

    first, second = stored_without_marker(collector, hooks_project, release)
    assert (first["verdict"], second["verdict"], second["link"]) == ("first", "append", link)
    for result in (first, second):
        assert (result["api"], result["provider"], result["agent"]) == ("openai-responses", sockets.host, agent)
        assert (result["status"], result["tokens"]["read"]) == (200, replies.READ)
        assert (result["output_tokens"], result["first_byte_ms"] is None) == (9, False)
    assert complaints() == []


@pytest.mark.parametrize(("events", "status"), [(0, 0), (2, 200)])
def test_a_call_whose_connection_drops_is_reported_as_far_as_it_came(events, status, sockets, collector):
    sockets.events = events
    prefixwatch.init(collector.dsn)
    with connect(f"ws://{sockets.host}/v1/responses") as connection:
        connection.send(json.dumps({"type": "response.create", **turns()[0]}))
        with pytest.raises(ConnectionClosed):
            while connection.recv():
                pass

        assert [(call.status, call.reply.usage) for call in collector.flushed()] == [(status, None)]


def test_a_socket_that_leads_to_the_proxy_is_left_to_it(sockets, collector, monkeypatch):
    monkeypatch.setenv("PREFIXWATCH_PROXY", f"http://{sockets.host}")
    prefixwatch.init(collector.dsn)
    openai(sockets.options)
    assert (len(sockets.frames), collector.flushed()) == (2, [])


def test_other_sockets_and_frames_are_left_alone(sockets, collector, complaints):
    prefixwatch.init(collector.dsn)
    frames = {"realtime": json.dumps({"type": "response.create", **turns()[0]}), "responses": "not JSON"}
    for path, frame in frames.items():
        with connect(f"ws://{sockets.host}/v1/{path}") as connection:
            connection.send(frame)
            assert "response.created" in connection.recv()

    assert (sockets.frames, collector.flushed(), complaints()) == (list(frames.values()), [], [])
