"""Whole bills, worked by hand from providers' price pages."""

import base64
import json

import pytest

from prefixwatch.schema.catalog import Catalog, Price
from tests.support import replies
from tests.support.traffic import DEFAULTS, Conversation, judge

INTERACTIONS = "https://generativelanguage.googleapis.com/v1beta/interactions"
XAI = {"url": "https://api.x.ai/v1/chat/completions", "model": "grok-4-0709"}
GOOGLE_CHAT = {
    "url": "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
    "model": "gemini-2.5-flash",
}

# Each read 8,000 of 10,000 input tokens, and output 300 tokens after 700 of reasoning.
CLAUDE = {"input_tokens": 500, "cache_read_input_tokens": 8000, "cache_creation_input_tokens": 1500}
CLAUDE_OUTPUT = {"output_tokens": 1000, "output_tokens_details": {"thinking_tokens": 700}}
CHAT = {"prompt_tokens": 10_000, "prompt_tokens_details": {"cached_tokens": 8000}, "total_tokens": 11_000}
REASONED = {"completion_tokens_details": {"reasoning_tokens": 700}}
RESPONSES = {"input_tokens": 10_000, "input_tokens_details": {"cached_tokens": 8000}, "total_tokens": 11_000}
RESPONSES |= {"output_tokens": 1000, "output_tokens_details": {"reasoning_tokens": 700}}
GEMINI = {"promptTokenCount": 10_000, "cachedContentTokenCount": 8000, "totalTokenCount": 11_000}
GEMINI |= {"candidatesTokenCount": 300, "thoughtsTokenCount": 700}
INTERACTION = {"total_input_tokens": 10_000, "total_cached_tokens": 8000, "total_tokens": 11_000}
INTERACTION |= {"total_output_tokens": 300, "total_thought_tokens": 700}
CONVERSE = {"inputTokens": 500, "cacheReadInputTokens": 8000, "cacheWriteInputTokens": 1500, "outputTokens": 1000}

SONNET = 500 * 3 + 8000 * 0.3 + 1500 * 3.75, 1000 * 15
GPT = 2000 * 2.5 + 8000 * 0.25, 1000 * 15
FLASH = 2000 * 0.3 + 8000 * 0.03, 1000 * 2.5
GROK = 2000 * 3 + 8000 * 0.75, 1000 * 15
BILLS = {
    "anthropic": ("anthropic", CLAUDE | CLAUDE_OUTPUT, {}, 700, SONNET),
    "chat": ("openai-chat", CHAT | REASONED | {"completion_tokens": 1000}, {}, 700, GPT),
    "xai": ("openai-chat", CHAT | REASONED | {"completion_tokens": 300}, XAI, 700, GROK),
    "gemini's chat": ("openai-chat", CHAT | {"completion_tokens": 300}, GOOGLE_CHAT, 700, FLASH),
    "responses": ("openai-responses", RESPONSES, {}, 700, GPT),
    "gemini": ("gemini", GEMINI, {}, 700, FLASH),
    "thoughts inside": ("gemini", GEMINI | {"candidatesTokenCount": 1000}, {}, 700, FLASH),
    "interactions": ("interactions", INTERACTION, {}, 700, FLASH),
    "converse": ("bedrock-converse", CONVERSE, {}, None, SONNET),
}


def with_usage(value, usage):
    if not isinstance(value, dict):
        return value
    return {key: usage if key in ("usage", "usageMetadata") else with_usage(one, usage) for key, one in value.items()}


def call(api, usage, *, events=None, **where):
    """`events` is a slice of the stream's events to send, in place of the whole reply."""
    if api == "interactions":
        exchange = Conversation("gemini", url=INTERACTIONS).step()
        exchange["request"] = {"model": DEFAULTS["gemini"][1], "input": "Hello"}
    else:
        exchange = Conversation(api, **where).step()
    path = "/" + exchange["url"].split("/", 3)[3]
    whole, stream = replies.api_of(path)(replies.Turn(1, "", "Sunny", False))
    if events is None:
        return exchange | {"response": with_usage(whole, usage)}
    stream = [with_usage(event, usage) for event in stream]
    if api == "anthropic":
        stream[0]["message"]["usage"] = CLAUDE | {"output_tokens": 1}
    return exchange | {"response_base64": base64.b64encode(b"".join(replies.framed(path, stream[events])[1])).decode()}


def result_of(*arguments, catalog=None, **options):
    return judge([call(*arguments, **options)], catalog)[0]


@pytest.mark.parametrize("events", [None, slice(None)], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", BILLS)
def test_the_total_is_the_bill(name, events):
    api, usage, where, reasoning, (of_input, of_output) = BILLS[name]
    result = result_of(api, usage, events=events, **where)
    assert (result.tokens.input, result.output_tokens, result.reasoning_tokens) == (10_000, 1000, reasoning)
    assert (result.cost_usd, result.output_usd) == pytest.approx((of_input / 1e6, of_output / 1e6))
    assert result.total_usd == pytest.approx((of_input + of_output) / 1e6)


@pytest.mark.parametrize("name", BILLS)
def test_a_stream_that_was_cut_off_leaves_its_output_unreported(name):
    api, usage, where, *_ = BILLS[name]
    result = result_of(api, usage, events=slice(1), **where)
    assert (result.output_tokens, result.output_usd, result.total_usd) == (None, None, None)
    assert result.cost_usd == (pytest.approx(SONNET[0] / 1e6) if api == "anthropic" else None)


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("gemini", {"usageMetadata": GEMINI, "candidates": [{"content": {"parts": [{"text": "Sun"}]}}]}),
        ("openai-chat", {"usage": CHAT | {"completion_tokens": 1000}, "choices": [{"delta": {"content": "Sun"}}]}),
    ],
)
def test_a_running_count_is_not_taken_for_the_last(api, event):
    [result] = judge([Conversation(api).step() | {"response": f"data: {json.dumps(event)}\n\n"}])
    assert (result.tokens.input, result.output_tokens) == (10_000, None)


def test_cached_tokens_that_only_the_total_holds_are_not_output():
    usage = {"prompt_tokens": 2000, "cache_read_input_tokens": 8000, "completion_tokens": 50, "total_tokens": 10_050}
    assert result_of("openai-chat", usage).output_tokens == 50


@pytest.mark.parametrize(
    ("api", "usage", "where", "per_million"),
    [
        ("anthropic", CLAUDE | CLAUDE_OUTPUT | {"input_tokens": 250_000}, {"model": "claude-sonnet-4-5"}, 22.5),
        ("anthropic", CLAUDE | CLAUDE_OUTPUT | {"inference_geo": "us"}, {}, 16.5),
        ("anthropic", CLAUDE | CLAUDE_OUTPUT | {"service_tier": "unheard_of"}, {}, None),
        ("gemini", GEMINI | {"promptTokenCount": 250_000, "totalTokenCount": 251_000}, {"model": "gemini-2.5-pro"}, 15),
        ("gemini", GEMINI, {"model": "unlisted"}, None),
    ],
)
def test_output_follows_the_tier_and_region_of_the_input(api, usage, where, per_million):
    assert result_of(api, usage, **where).output_usd == (per_million and pytest.approx(per_million / 1000))


def test_the_flex_tier_halves_the_output_price():
    exchange = call("openai-responses", RESPONSES) | {"time": "2026-11-01T09:00:00Z"}
    exchange["response"]["service_tier"] = "flex"
    assert judge([exchange])[0].output_usd == pytest.approx(0.0075)


def test_an_image_has_its_own_price_or_none():
    usage = GEMINI | {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 200}]}
    priced = result_of("gemini", usage, model="gemini-2.5-flash-image")
    assert priced.output_usd == pytest.approx((800 * 2.5 + 200 * 30) / 1e6)
    assert result_of("gemini", usage).output_usd is None


def test_an_advisors_output_is_billed_at_its_own_price():
    own = CLAUDE | CLAUDE_OUTPUT
    advisor = {"type": "advisor_message", "model": "claude-opus-4-6", **CLAUDE, "output_tokens": 200}
    result = result_of("anthropic", own | {"iterations": [own | {"type": "message"}, advisor]})
    assert result.output_usd == pytest.approx((1000 * 15 + 200 * 25) / 1e6)


@pytest.mark.parametrize(("output", "usd"), [(12, 0.012), (0, 0), (None, 0.01)])
def test_a_stated_price_without_output_keeps_the_lists_ratio(output, usd):
    catalog = Catalog((Price("claude-sonnet-4-6", 2, 0.2, output=output),))
    result = result_of("anthropic", CLAUDE | CLAUDE_OUTPUT, catalog=catalog)
    assert (result.output_tokens, result.output_usd) == (1000, usd)
    assert result.total_usd == pytest.approx(result.cost_usd + usd)


def test_an_unlisted_models_output_is_unpriced_until_it_is_stated():
    result = result_of("anthropic", CLAUDE | CLAUDE_OUTPUT, model="own", catalog=Catalog((Price("own", 2, 0.2),)))
    assert (result.priced, result.output_usd, result.total_usd) == (True, None, None)


SEARCHED = CLAUDE | CLAUDE_OUTPUT | {"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 2}}
VERTEX = (
    "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/anthropic/models/{model}:rawPredict"
)


@pytest.mark.parametrize("events", [None, slice(None)], ids=["whole", "streamed"])
@pytest.mark.parametrize("catalog", [None, Catalog((Price("claude-sonnet-4-6", 3, 0.3),))], ids=["listed", "stated"])
def test_claudes_searches_cost_a_cent_each(events, catalog):
    result = result_of("anthropic", SEARCHED, events=events, catalog=catalog)
    assert result.total_usd == pytest.approx(sum(SONNET) / 1e6 + 0.03)


def test_claudes_searches_cost_the_same_on_vertex():
    exchange = call("anthropic", SEARCHED) | {"url": VERTEX.format(model="claude-sonnet-4-6")}
    exchange["request"]["anthropic_version"] = "vertex-2023-10-16"
    assert judge([exchange])[0].output_usd == pytest.approx(0.015 + 0.03)


def web_call(action, **more):
    return {"type": "web_search_call", "action": {"type": action}, **more}


@pytest.mark.parametrize(
    ("items", "stated", "fees"),
    [
        ([web_call("search"), web_call("open_page"), web_call("search", status="failed")], {}, 0.01),
        ([web_call("search")], {"web_search": {"num_requests": 3}}, 0.03),
        ([{"type": "file_search_call"}] * 2, {}, 0.005),
    ],
)
def test_openai_charges_for_searches_and_not_for_pages(items, stated, fees):
    exchange = call("openai-responses", RESPONSES)
    exchange["response"] |= {"output": items, "tool_usage": stated}
    assert judge([exchange])[0].total_usd == pytest.approx(sum(GPT) / 1e6 + fees)


@pytest.mark.parametrize(
    ("model", "tool", "fee"),
    [("gpt-4.1", "web_search_preview", 0.025), ("gpt-4.1", "web_search", 0.01), ("gpt-5", "web_search_preview", 0.01)],
)
def test_openais_older_search_tool_costs_more_on_models_that_do_not_reason(model, tool, fee):
    exchange = call("openai-responses", RESPONSES, model=model)
    exchange["request"]["tools"] = [{"type": tool}]
    [without] = judge([exchange])
    exchange["response"]["output"] = [web_call("search")]
    assert judge([exchange])[0].output_usd == pytest.approx(without.output_usd + fee)


def test_a_search_with_no_known_fee_is_not_taken_to_be_free():
    exchange = call("openai-responses", RESPONSES, url="https://api.x.ai/v1/responses", model=XAI["model"])
    exchange["response"]["output"] = [web_call("search")]
    [result] = judge([exchange])
    assert (result.cost_usd, result.total_usd) == (pytest.approx(GROK[0] / 1e6), None)


@pytest.mark.parametrize(
    ("model", "queries", "more"),
    [
        ("gemini-2.5-flash", ["rain", "snow"], 0.035),
        ("gemini-3-flash-preview", ["rain", "", "snow", "rain"], 2 * 0.014),
        ("gemini-2.5-flash", [], 5000 * 0.3 / 1e6),
    ],
)
def test_gemini_charges_for_searches_or_for_what_other_tools_bring_in(model, queries, more):
    exchange = call("gemini", GEMINI | {"toolUsePromptTokenCount": 5000, "totalTokenCount": 16_000}, model=model)
    exchange["response"]["modelVersion"] = model
    exchange["response"]["candidates"][0]["groundingMetadata"] = {"webSearchQueries": queries}
    assert judge([exchange])[0].total_usd == pytest.approx(result_of("gemini", GEMINI, model=model).total_usd + more)


def test_an_interaction_is_billed_for_its_search_and_its_audio():
    usage = INTERACTION | {"grounding_tool_count": [{"type": "google_search", "count": 1}]}
    usage["input_tokens_by_modality"] = [{"modality": "audio", "tokens": 1000}]
    assert result_of("interactions", usage).total_usd == pytest.approx((sum(FLASH) + 1000 * 0.7) / 1e6 + 0.035)


def test_audio_input_has_its_own_prices():
    usage = GEMINI | {"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 4000}]}
    usage["cacheTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 3000}]
    result = result_of("gemini", usage, model="gemini-3-flash-preview")
    cost = 1000 * 0.5 + 1000 * 1 + 5000 * 0.05 + 3000 * 0.1
    assert (result.cost_usd, result.saved_usd) == pytest.approx((cost / 1e6, (6000 * 0.5 + 4000 * 1 - cost) / 1e6))
    spoken = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 800}}
    assert result_of("openai-chat", spoken, model="gpt-audio").cost_usd == pytest.approx((200 * 2.5 + 800 * 32) / 1e6)


def grounded(**metadata):
    exchange = call("gemini", GEMINI)
    exchange["response"]["candidates"][0]["groundingMetadata"] = metadata
    return exchange


def with_item(kind, **more):
    exchange = call("openai-responses", RESPONSES)
    exchange["response"]["output"].append({"type": kind, **more})
    return exchange


def with_block(kind):
    exchange = call("anthropic", CLAUDE | CLAUDE_OUTPUT)
    exchange["response"]["content"].append({"type": kind})
    return exchange


def on_vertex(host, model="claude-sonnet-4-6"):
    exchange = call("anthropic", CLAUDE | CLAUDE_OUTPUT, model=model)
    exchange["request"]["anthropic_version"] = "vertex-2023-10-16"
    return exchange | {"url": VERTEX.format(model=model).replace("aiplatform.googleapis.com", host)}


SONAR = {"url": "https://api.perplexity.ai/chat/completions", "model": "sonar"}
UNCACHED = {"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 0}, "completion_tokens": 5}
MAPPED = INTERACTION | {"grounding_tool_count": [{"type": "google_maps", "count": 1}]}


@pytest.mark.parametrize(
    ("exchange", "cost", "output"),
    [
        (grounded(), "exact", "exact"),
        (grounded(webSearchQueries=["rain"]), "exact", "estimated"),
        (grounded(groundingChunks=[{"maps": {"title": "Cafe"}}]), "exact", "unpriced"),
        (grounded(retrievalQueries=["rain"]), "exact", "unpriced"),
        (call("interactions", MAPPED), "exact", "unpriced"),
        (with_item("web_search_call"), "exact", "exact"),
        (with_item("image_generation_call"), "exact", "unpriced"),
        (with_item("image_generation_call", status="failed"), "exact", "exact"),
        (with_item("code_interpreter_call"), "exact", "estimated"),
        (with_block("bash_code_execution_tool_result"), "exact", "estimated"),
        (call("openai-chat", UNCACHED, **SONAR), "exact", "estimated"),
        (on_vertex("aiplatform.googleapis.com"), "exact", "exact"),
        (on_vertex("us-east5-aiplatform.googleapis.com"), "exact", "exact"),
        (on_vertex("aiplatform.unknown.googleapis.com"), "estimated", "estimated"),
        (on_vertex("aiplatform.unknown.googleapis.com", "claude-sonnet-4@20250514"), "exact", "exact"),
    ],
)
def test_an_amount_that_a_reply_does_not_settle_is_never_exact(exchange, cost, output):
    [result] = judge([exchange])
    amounts = (result.cost_usd, result.cost_estimated), (result.output_usd, result.output_estimated)
    kinds = ["unpriced" if usd is None else "estimated" if is_rough else "exact" for usd, is_rough in amounts]
    assert kinds == [cost, output]


def test_grounding_in_the_middle_of_a_stream_is_read():
    def chunk(**more):
        return {"candidates": [{"content": {"parts": [{"text": "Here."}]}, **more}], "usageMetadata": GEMINI}

    places = chunk(groundingMetadata={"groundingChunks": [{"maps": {"title": "Cafe"}}]})
    events = [*[chunk()] * 50, places, *[chunk()] * 50, chunk(finishReason="STOP")]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    [result] = judge([call("gemini", GEMINI) | {"response": stream}])
    assert (result.output_tokens, result.output_usd) == (1000, None)


def test_a_loss_among_audio_is_an_estimate_that_errs_low():
    chat = Conversation("gemini").steps(2)
    chat.tools.reverse()
    chat.step(read=0)
    as_text = judge(chat.exchanges)[-1]
    chat.exchanges[-1]["response"]["usageMetadata"]["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 4000}]
    spoken = judge(chat.exchanges)[-1]
    assert (as_text.estimated, spoken.estimated, spoken.findings[0].estimated) == (False, True, True)
    assert 0 < spoken.lost_usd < spoken.lost_tokens * (1 - 0.1) / 1e6
