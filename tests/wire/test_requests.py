import json

import pytest

from prefixwatch.errors import BadExchange
from prefixwatch.schema.batch import encode_batch
from prefixwatch.schema.text import limit
from prefixwatch.wire import hashing, is_generation_url
from tests.support.traffic import APIS, MARKER, Conversation, fingerprints, judge

ANTHROPIC = "https://api.anthropic.com/v1/messages"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers"
HELLO = [{"role": "user", "content": "Hello"}]


def read(url, request, **options):
    return fingerprints([{"url": url, "request": request}], **options)


def block(content, role="user"):
    [call] = read(ANTHROPIC, {"model": "m", "messages": [{"role": role, "content": content}]})
    return call.history[0]


@pytest.mark.parametrize(
    ("url", "api", "model"),
    [
        (f"{ANTHROPIC}?beta=true", "anthropic", "m"),
        (f"{BEDROCK}/anthropic.claude-v1%3A0/invoke-with-response-stream", "anthropic", "anthropic.claude-v1:0"),
        (f"{VERTEX}/anthropic/models/claude@1:streamRawPredict", "anthropic", "claude@1"),
        (f"{VERTEX}/google/models/gemini-x:streamGenerateContent?alt=sse&key=secret", "gemini", "gemini-x"),
        (f"{BEDROCK}/arn%3Aaws%3Ab%2Fprofile/converse-stream", "bedrock-converse", "arn:aws:b/profile"),
        ("https://x.openai.azure.com/openai/deployments/prod/chat/completions", "openai-chat", "prod"),
        ("http://user:secret@localhost:8000/v1/responses/", "openai-responses", "m"),
    ],
)
def test_the_path_gives_the_api_and_neither_query_nor_password_is_kept(url, api, model):
    calls = read(url, {"model": "m", "anthropic_version": "1", "messages": HELLO, "contents": "Hello", "input": "Hi"})
    assert [(call.api, call.model) for call in calls] == [(api, model)]
    assert b"secret" not in encode_batch(calls)


@pytest.mark.parametrize(
    "url",
    [
        f"{ANTHROPIC}/count_tokens",
        f"{ANTHROPIC}/batches",
        f"{VERTEX}/anthropic/models/count-tokens:rawPredict",
        f"{VERTEX}/google/models/gemini-x:countTokens",
        "https://api.openai.com/v1/embeddings",
        "https://api.openai.com/v1/responses/compact",
        "https://api.openai.com/v1/threads/thread_1/messages",
        "https://chat.example/api/channels/7/messages",
    ],
)
def test_other_calls_are_skipped(url):
    assert not is_generation_url(url)
    assert read(url, {"model": "m", "messages": HELLO}) == []


def test_another_vendors_body_through_invoke_model_is_skipped():
    assert read(f"{BEDROCK}/amazon.titan-embed/invoke", {"inputText": "Hello"}) == []


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Hello", [{"text": "Hello", "type": "text", "cache_control": MARKER}]),
        (
            [{"type": "tool_result", "tool_use_id": "a", "content": "Done"}],
            [
                {
                    "content": [{"type": "text", "text": "Done"}],
                    "is_error": False,
                    "tool_use_id": "a",
                    "type": "tool_result",
                }
            ],
        ),
    ],
)
def test_what_the_provider_parses_away_is_the_same_block(one, other):
    assert block(one) == block(other)


def test_a_marker_inside_the_users_own_json_is_content():
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    assert block([call]).exact != block([call | {"input": {"cache_control": MARKER}}]).exact


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("At 2026-03-09T08:59:41.5Z", "At 2027-11-19T18:00:07Z", True),
        ("Monday, March 9, 9:05 AM", "Friday, October 23rd, 11:15 pm", True),
        ("Run 3f2b8c1e-abcd-4e5f-9a7b-deadbeef0001", "Run b0c1d2e3-1234-4abc-8def-0123456789ab", True),
        ("Call call_AbCdEfGhIjKlMnOpQrStUvWx", "Call call_Zy3XwVuTsRqPoNmLkJiHg4Fe", True),
        ("Balance: 1,204.50", "Balance: -7", True),
        ("今天是2026年3月9日", "今天是2026年12月31日", True),
        ("The user is Ada", "The user is Grace", False),
        ("Give 3 examples", "Give 3 reasons", False),
        ("Reply now.", "Reply now. 2026", False),
    ],
)
def test_only_dates_times_numbers_and_ids_are_volatile(one, other, alike):
    assert (block(one).masked == block(other).masked) == alike


def test_two_images_differ_even_when_masked_and_weigh_the_same_whatever_their_bytes():
    small, large = (block([{"type": "image", "source": {"data": data}}]) for data in ("A1" * 50, "B2" * 500_000))
    assert (small.masked != large.masked, small.size) == (True, large.size)


def test_gemini_is_read_alike_in_snake_case():
    camel = {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "tools": [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": {"a_b": 1}}]}],
        "contents": [{"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"a_b": 1}}}]}],
    }
    snake = json.dumps(camel)
    for name in ("system_instruction", "function_declarations", "parameters_json_schema", "function_call"):
        snake = snake.replace(name[0] + name.title().replace("_", "")[1:], name)
    one, other = (read(f"{VERTEX}/google/models/g:generateContent", body)[0] for body in (camel, snake))
    assert (one.tools, one.system, one.history) == (other.tools, other.system, other.history)


def test_a_tool_result_cut_mid_emoji_is_still_judged():
    chat = Conversation().steps(1, calls=("search", {"score": float("nan")}))
    chat.history[-1] = (*chat.history[-1][:3], "Cut here: \ud83d")
    assert [result.verdict for result in judge(chat.steps(2).exchanges)] == ["first", "append", "append"]


@pytest.mark.parametrize("api", APIS)
def test_no_text_is_kept_unless_opted_in(api):
    chat = Conversation(api)
    chat.system, chat.tools[0]["description"] = "in-prefix system", "in-prefix description"
    chat.settings = {"prompt_cache_key": "never", "response_format": {"schema": "never"}, "user": "never"}
    chat.history = [("user", "in-history question")]
    chat.step(calls=("search", {"query": "in-history arguments"}))
    chat.history += [("system", "in-history reminder")] * (api != "gemini")
    chat.step(says="never, as this is the last reply")

    def found(calls):
        return [word for word in (b"in-prefix", b"in-history", b"never") if word in encode_batch(calls)]

    everything = fingerprints(chat.exchanges, text="all")
    assert found(everything) == [b"in-prefix", b"in-history"]
    for level, kept in (("none", []), ("prefix", [b"in-prefix"])):
        assert found(fingerprints(chat.exchanges, text=level)) == kept
        assert found(limit(everything, level)) == kept


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("history", ["Hello", 7, {"role": "user"}, [None, 7]])
def test_a_request_that_the_provider_refused_for_its_shape_is_still_a_call(api, history):
    exchange = Conversation(api).step(status=400)
    exchange["request"] |= dict.fromkeys(("messages", "input", "contents"), history)
    assert [(result.verdict, result.failed) for result in judge([exchange])] == [("first", True)]


def test_prose_that_a_model_writes_in_place_of_a_name_is_not_kept():
    chat = Conversation().steps(1, calls=('search(query="private words")', {}))
    chat.steps(2, calls=("load_capability", {"id": "private words"}))
    assert b"private" not in encode_batch(fingerprints(chat.exchanges))


@pytest.mark.parametrize(
    ("api", "entry"),
    [
        ("gemini", {"exaAiSearch": {"api_key": "SECRET"}}),
        ("gemini", {"mcpServers": [{"name": "docs", "streamableHttpTransport": {"headers": {"x": "SECRET"}}}]}),
        ("openai-responses", {"type": "mcp", "server_url": "https://docs.example?SECRET", "authorization": "SECRET"}),
        ("openai-responses", {"type": "shell", "environment": {"network_policy": {"domain_secrets": ["SECRET"]}}}),
        ("openai-chat", {"type": "mcp", "mcp": {"server_label": "docs", "headers": {"x": "SECRET"}}}),
    ],
)
def test_a_tools_credentials_are_neither_kept_nor_compared(api, entry):
    exchanges = Conversation(api).steps(2).exchanges
    for number, exchange in enumerate(exchanges):
        exchange["request"]["tools"].append(json.loads(json.dumps(entry).replace("SECRET", f"SECRET{number}")))
    assert b"SECRET" not in encode_batch(fingerprints(exchanges, text="all"))
    assert judge(exchanges)[-1].verdict == "append"


def test_hashes_differ_between_projects():
    one, other = (read(ANTHROPIC, {"model": "m", "messages": HELLO}, hash_key=key)[0] for key in (b"one", b"other"))
    assert one.history[0].exact != other.history[0].exact


@pytest.mark.parametrize(
    ("request_body", "reason"),
    [
        ([], "request: Expected `object`, got `array`"),
        ("private words", "request: not valid JSON"),
        ('{"model": "m", "messages": [', "request: not valid JSON"),
        ('{"model": "m", "messages": [%s]}' % ("[" * 5000 + "]" * 5000), "nested too deeply"),
        ({"model": "m", "messages": HELLO * 50_001}, "more than 50,000 blocks"),
    ],
)
def test_a_request_that_cannot_be_read_is_refused_with_the_cause_and_none_of_its_text(request_body, reason):
    with pytest.raises(BadExchange) as refusal:
        read(ANTHROPIC, request_body)
    assert reason in str(refusal.value) and "private" not in str(refusal.value)


@pytest.mark.parametrize(
    ("request_body", "most_hashed"),
    [
        ({"messages": [{"role": "user", "content": str(number)} for number in range(300)]}, 0),
        ({"messages": [{"role": "user", "content": [f"{one} {two}" for one in range(30)]} for two in range(30)]}, 100),
        ({"messages": HELLO, "tools": [{"name": f"t{number}"} for number in range(300)]}, 100),
    ],
)
def test_hashing_stops_once_a_request_is_past_a_limit(request_body, most_hashed, monkeypatch):
    hashed, keyed_form = [], hashing.keyed_form
    monkeypatch.setattr(hashing, "keyed_form", lambda value: hashed.append(value) or keyed_form(value))
    monkeypatch.setattr(hashing, "_MOST_BLOCKS", 100)
    monkeypatch.setattr(hashing, "MAX_TOOLS", 100)
    with pytest.raises(BadExchange, match="more than"):
        read(ANTHROPIC, {"model": "m", **request_body})
    assert len(hashed) == most_hashed
    others = [{"model": "m", "messages": [{"role": "user", "content": str(number)}]} for number in range(101)]
    assert len(fingerprints([{"url": ANTHROPIC, "request": request} for request in others])) == 101


def test_credentials_in_an_input_items_tools_are_neither_kept_nor_compared():
    exchanges = Conversation("openai-responses").steps(2).exchanges
    for number, exchange in enumerate(exchanges):
        remote = {"type": "mcp", "server_label": "docs", "authorization": f"SECRET{number}"}
        exchange["request"]["input"].insert(0, {"type": "additional_tools", "role": "developer", "tools": [remote]})
    assert b"SECRET" not in encode_batch(fingerprints(exchanges, text="all"))
    assert judge(exchanges)[-1].verdict == "append"


@pytest.mark.parametrize(
    ("api", "name"),
    [
        ("openai-chat", "messages"),
        ("openai-responses", "input"),
        ("bedrock-converse", "messages"),
        ("gemini", "contents"),
    ],
)
def test_a_request_that_a_logger_wrapped_is_refused_and_not_taken_for_empty(api, name):
    exchange = Conversation(api).step()
    with pytest.raises(BadExchange, match=f"no list of `{name}`"):
        fingerprints([exchange | {"request": {"model": "any", "body": exchange["request"]}}])


@pytest.mark.parametrize("api", ["anthropic", "openai-chat", "bedrock-converse"])
def test_messages_that_were_logged_as_a_string_are_refused(api):
    exchange = Conversation(api).step()
    exchange["request"]["messages"] = json.dumps(exchange["request"]["messages"])
    with pytest.raises(BadExchange, match="no list of `messages`"):
        fingerprints([exchange])
