import asyncio
import contextvars
import inspect
import re
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest

import prefixwatch
from prefixwatch.results import results_of
from tests.hooks import sdks
from tests.hooks.plain import call

RUNS = range(4)


@pytest.fixture(autouse=True)
def started(collector):
    prefixwatch.init(collector.dsn, agent="default", release="v1", environment="prod")


def labelled(collector):
    return [(sent.agent, sent.conversation) for sent in collector.flushed()]


def assert_runs_are_apart(collector):
    """The second call of each run carries the reply to its first, so a swapped label would lose the link."""
    assert sorted(labelled(collector)) == [(f"agent{run}", f"talk{run}") for run in RUNS for _ in range(2)]
    assert [result.link for result in results_of(collector.calls) if result.parent] == ["reply"] * len(RUNS)


def together(works):
    async def gather():
        await asyncio.gather(*works)

    asyncio.run(gather())


def test_pydantic_ai_labels_concurrent_runs_and_streams(provider, collector):
    def start(run):
        agent, options = sdks.pydantic_agent(provider.url, f"agent{run}"), {"conversation_id": f"talk{run}"}
        return sdks.stream_pydantic(agent, **options) if run % 2 else agent.run(sdks.QUESTION, **options)

    together(map(start, RUNS))
    assert_runs_are_apart(collector)


def test_openai_agents_labels_concurrent_runs_and_streams(provider, collector):
    from agents import RunConfig, Runner, SQLiteSession

    def start(run):
        agent, talk = sdks.openai_agent(provider.url, f"agent{run}"), f"talk{run}"
        options = {"session": SQLiteSession(talk)} if run < 2 else {"run_config": RunConfig(group_id=talk)}
        return sdks.stream_openai_agent(agent, **options) if run % 2 else Runner.run(agent, sdks.QUESTION, **options)

    together(map(start, RUNS))
    assert_runs_are_apart(collector)


def test_langchain_labels_concurrent_runs_and_streams(provider, collector):
    def start(run):
        agent = sdks.langchain_agent(provider.url, f"agent{run}")
        given = {"messages": [sdks.USER]}, {"configurable": {"thread_id": f"talk{run}"}}
        return [
            lambda: agent.ainvoke(*given),
            lambda: sdks.drain(agent.astream(*given, stream_mode="messages")),
            lambda: asyncio.to_thread(agent.invoke, *given),
            lambda: asyncio.to_thread(lambda: list(agent.stream(*given, stream_mode="messages"))),
        ][run]()

    together(map(start, RUNS))
    assert_runs_are_apart(collector)


def graph_of(**nodes):
    from langgraph.graph import MessagesState, StateGraph

    return StateGraph(MessagesState).add_sequence(list(nodes.items())).set_entry_point(next(iter(nodes))).compile()


def test_each_langgraph_node_is_an_agent(provider, collector):
    model = sdks.langchain_model(provider.url)

    def node(state):
        return {"messages": [model.invoke(state["messages"])]}

    def streaming(state):
        list(model.stream(state["messages"]))

    unnamed, named = (sdks.langchain_agent(provider.url, name, tools=()) for name in (None, "forecaster"))
    graph = graph_of(planner=node, writer=graph_of(draft=streaming), unnamed=unnamed, named=named, agent=node)
    graph.invoke({"messages": [sdks.USER]}, {"configurable": {"thread_id": "talk"}})
    unnamed.invoke({"messages": [sdks.USER]})

    in_graph = ["planner", "writer/draft", "unnamed", "forecaster", "default"]
    assert labelled(collector) == [*((agent, "talk") for agent in in_graph), ("default", "")]


def test_a_frameworks_thread_id_that_tells_how_to_reach_a_user_is_hashed_unless_it_is_given(collector, provider):
    agent = sdks.langchain_agent(provider.url, "bot", tools=())
    for thread in ("user@example.com", "user@example.com", "whatsapp:+15550100123", "ticket-15550100123"):
        agent.invoke({"messages": [sdks.USER]}, {"configurable": {"thread_id": thread}})
    with prefixwatch.labels(conversation="user@example.com"):
        agent.invoke({"messages": [sdks.USER]})

    mail, again, phone, *plain = (conversation for _, conversation in labelled(collector))
    assert mail == again != phone and all(re.fullmatch("#[0-9a-f]{16}", one) for one in (mail, phone))
    assert plain == ["ticket-15550100123", "user@example.com"]


@pytest.mark.parametrize(
    "run", [lambda agent, *given: agent.invoke(*given), lambda agent, *given: asyncio.run(agent.ainvoke(*given))]
)
def test_langchains_side_calls_are_agents_of_their_own(run, provider, collector):
    from langchain.agents.middleware import LLMToolEmulator, SummarizationMiddleware

    model = sdks.langchain_model(provider.url)
    summarising = SummarizationMiddleware(model, trigger=("messages", 4), keep=("messages", 2))
    agent = sdks.langchain_agent(provider.url, middleware=[summarising, LLMToolEmulator(model=model)])
    history = [sdks.USER, {"role": "assistant", "content": "Where?"}, {"role": "user", "content": "Here"}]
    run(agent, {"messages": history}, {"configurable": {"thread_id": "talk"}})

    agents = ["forecaster", "forecaster/tool_emulation", "forecaster/summarization", "forecaster"]
    assert labelled(collector) == [(agent, "talk") for agent in agents]
    assert [result.parent for result in results_of(collector.calls)] == [None, None, None, collector.calls[0].id]


def test_pydantic_ai_says_which_capability_owns_which_tool(provider, collector):
    from pydantic_ai.capabilities import Capability

    weather = Capability(id="weather", tools=[sdks.get_weather])
    asyncio.run(sdks.stream_pydantic(sdks.pydantic_agent(provider.url, tools=(), capabilities=[weather])))

    assert [sent.capabilities for sent in collector.flushed()] == [{"weather": ("get_weather",)}] * 2


@pytest.mark.parametrize("given", [None, "019b0000-0000-7000-8000-000000000000"])
def test_pydantic_ais_fresh_id_for_a_rebuilt_history_does_not_cut_the_conversation(provider, collector, given):
    from pydantic_ai import ModelRequest, ModelResponse, TextPart, UserPromptPart

    agent, history = sdks.pydantic_agent(provider.url, tools=()), []
    for question in ("Is it raining?", "And tomorrow?"):
        answer = agent.run_sync(question, message_history=history, conversation_id=given).output
        history = [*history, ModelRequest([UserPromptPart(question)]), ModelResponse([TextPart(answer)])]

    first, second = results_of(collector.flushed())
    assert first.conversation and (second.parent, second.conversation) == (first.id, given or "")


def test_pydantic_ais_id_outlasts_a_summary_made_within_the_run(provider, collector):
    from pydantic_ai import ModelRequest, UserPromptPart
    from pydantic_ai.capabilities import ProcessHistory

    def summarise(messages):
        texts = ("Summary of the conversation: the weather was looked up.", "Go on.")
        return [ModelRequest([UserPromptPart(text)]) for text in texts] if len(messages) == 3 else messages

    sdks.pydantic_agent(provider.url, capabilities=[ProcessHistory(summarise)]).run_sync(sdks.QUESTION)
    first, *later = (sent.conversation for sent in collector.flushed())
    assert first and set(later) == {first}


def test_a_pydantic_ai_model_class_defined_after_init_is_labelled(collector):
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.test import TestModel

    class Custom(TestModel):
        async def request(self, messages, model_settings, model_request_parameters):
            call()
            return ModelResponse([TextPart("Hello")])

    Agent(Custom(), name="custom").run_sync("Hello", conversation_id="talk")
    assert labelled(collector) == [("custom", "talk")]


def test_calls_made_by_a_tool_are_not_the_agents(provider, collector):
    async def get_weather() -> str:
        call()
        await sdks.pydantic_agent(provider.url, "inner", tools=()).run("Is it raining?")
        return "Sunny"

    asyncio.run(sdks.stream_pydantic(sdks.pydantic_agent(provider.url, "outer", [get_weather])))
    asyncio.run(sdks.stream_openai_agent(sdks.openai_agent(provider.url, "outer", get_weather)))

    calls = sorted(collector.flushed(), key=lambda sent: sent.micros)
    assert [sent.agent for sent in calls] == ["outer", "default", "inner", "outer"] * 2


def test_a_block_outranks_the_framework_and_init_outranks_a_guessed_name(provider, collector):
    agent = sdks.pydantic_agent(provider.url, None, tools=())
    agent.run_sync("Hello", conversation_id="talk")
    with prefixwatch.labels(agent="given"):
        agent.run_sync("Hello", conversation_id="talk")

    assert labelled(collector) == [("default", "talk"), ("given", "talk")]


def test_blocks_nest_and_take_any_value_as_an_id(collector):
    with prefixwatch.labels(conversation=UUID(int=1), capabilities={"notes": {"read_note"}}):
        with prefixwatch.labels(agent="inner", release="v2", capabilities={"archive": "look_up"}):
            call()
        call()
    call()

    inner, outer, bare = collector.flushed()
    assert (inner.agent, inner.release, inner.environment) == ("inner", "v2", "prod")
    assert inner.capabilities == {"notes": ("read_note",), "archive": ("look_up",)}
    assert (outer.agent, outer.conversation, inner.conversation) == ("default", str(UUID(int=1)), str(UUID(int=1)))
    assert (bare.conversation, bare.capabilities) == ("", {})


def test_one_set_of_labels_serves_any_number_of_blocks_at_once(collector):
    triage = prefixwatch.labels(agent="triage")

    async def work(pauses):
        with triage, triage:
            for _ in range(pauses):
                await asyncio.sleep(0)
            call()
        call()

    together(map(work, (1, 3, 2)))
    assert [agent for agent, _ in labelled(collector)] == ["triage", "default"] * 3


def test_threads_keep_their_own_labels(collector):
    def work(number):
        with prefixwatch.labels(agent=f"{number}", conversation=number):
            call(max_tokens=number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(40)))

    assert sorted(labelled(collector)) == sorted((f"{number}", f"{number}") for number in range(40))


def test_a_task_keeps_its_labels_after_the_block_has_ended(collector):
    async def main():
        with prefixwatch.labels(conversation="talk"):
            task = asyncio.create_task(asyncio.to_thread(call))
        await task

    asyncio.run(main())
    assert labelled(collector) == [("default", "talk")]


def test_generators_that_end_out_of_order_or_elsewhere_leave_no_label_behind(collector):
    def talk(name):
        with prefixwatch.labels(conversation=name):
            yield call()

    talks = [talk(name) for name in "abc"]
    for started in talks:
        next(started)
    talks[0].close()
    contextvars.Context().run(talks[2].close)
    talks[1].close()
    call()

    assert [conversation for _, conversation in labelled(collector)] == ["a", "b", "c", ""]


def test_a_decorator_labels_each_run_of_a_plain_or_async_function(collector):
    @prefixwatch.labels(agent="plain")
    def plain(depth):
        call()
        return depth and plain(depth - 1)

    async def work(number):
        with prefixwatch.labels(conversation=number):
            await asyncio.sleep(0)
            call()
        return number

    decorated = prefixwatch.labels(agent="async")(work)
    disguised = prefixwatch.labels(agent="disguised")(lambda: work(3))
    plain(1)
    together([decorated(1), decorated(2)])
    assert asyncio.run(disguised()) == 3
    call()

    assert labelled(collector) == [
        *[("plain", "")] * 2, ("async", "1"), ("async", "2"), ("disguised", "3"), ("default", ""),
    ]  # fmt: skip
    assert inspect.iscoroutinefunction(decorated) and inspect.signature(decorated) == inspect.signature(work)


def test_a_decorated_generator_labels_its_own_calls_and_not_its_consumers(collector):
    @prefixwatch.labels(agent="outer")
    def talk():
        call()
        with prefixwatch.labels(agent=(yield "name?")):
            with pytest.raises(KeyError):
                yield
            call()
        try:
            yield
        finally:
            call()
        return "done"

    finished, abandoned = talk(), talk()
    for run in (finished, abandoned):
        assert next(run) == "name?"
        run.send("inner")
        call()
        run.throw(KeyError())
    with pytest.raises(StopIteration, match="done"):
        next(finished)
    abandoned.close()

    assert [agent for agent, _ in labelled(collector)] == ["outer", "default", "inner"] * 2 + ["outer"] * 2
    assert inspect.isgeneratorfunction(talk)


def test_a_decorated_async_generator_is_labelled_whichever_task_resumes_it(collector):
    @prefixwatch.labels(agent="outer")
    async def talk():
        try:
            with prefixwatch.labels(agent=(yield "name?")):
                yield
                await asyncio.to_thread(call)
            yield
        finally:
            call()

    async def main():
        run = talk()
        assert await anext(run) == "name?"
        await run.asend("inner")
        call()
        await asyncio.ensure_future(anext(run))
        await run.aclose()
        assert [item async for item in talk()] == ["name?", None, None]

    asyncio.run(main())
    assert [agent for agent, _ in labelled(collector)] == ["default", "inner", "outer", "outer", "outer"]
    assert inspect.isasyncgenfunction(talk)


def test_an_async_generator_that_is_left_unfinished_is_closed_quietly(collector, caplog):
    @prefixwatch.labels(agent="outer")
    async def talk():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            call()

    runs = [talk() for _ in range(20)]
    together(map(anext, runs))

    assert labelled(collector) == [("outer", "")] * len(runs)
    assert "closing of asynchronous generator" not in caplog.text


def test_the_active_trace_id_is_recorded(collector):
    from opentelemetry.sdk.trace import TracerProvider

    with TracerProvider().get_tracer("test").start_as_current_span("run") as span:
        call()
    call()

    assert [sent.trace_id for sent in collector.flushed()] == [f"{span.get_span_context().trace_id:032x}", ""]
