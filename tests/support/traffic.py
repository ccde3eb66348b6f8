"""Made-up conversations on any of the five APIs, as exchanges."""

import copy
import json
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from prefixwatch.results import results_of
from prefixwatch.schema.exchange import parse_exchange
from prefixwatch.wire import Fingerprinter
from prefixwatch.wire.intake import Intake

START = datetime(2026, 6, 1, 9, tzinfo=UTC)
MARKER = {"type": "ephemeral"}
SYSTEM = "You are a careful assistant.\n" + "Follow the house rules in every answer.\n" * 250
DEFAULTS = {
    "anthropic": ("https://api.anthropic.com/v1/messages", "claude-sonnet-4-6"),
    "openai-chat": ("https://api.openai.com/v1/chat/completions", "gpt-5.4"),
    "openai-responses": ("https://api.openai.com/v1/responses", "gpt-5.4"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/models/{model}:generateContent", "gemini-2.5-flash"),
    "bedrock-converse": (
        "https://bedrock-runtime.us-east-1.amazonaws.com/model/{model}/converse",
        "global.anthropic.claude-sonnet-4-6",
    ),
}
APIS = tuple(DEFAULTS)


def tool(name, **extra):
    schema = {"type": "object", "properties": {"query": {"type": "string"}, "limit": {"type": "integer"}}}
    return {"name": name, "description": f"Does {name}.", "schema": schema, **extra}


_fingerprinter = lru_cache(maxsize=3)(Fingerprinter)
"""Tests send the same long texts again and again, and one remembers their hashes."""


def fingerprints(exchanges, hash_key=b"", text="none"):
    intake = Intake(_fingerprinter(hash_key, text), datetime.now(UTC))
    calls = [call for exchange in exchanges for call in intake.add(parse_exchange(json.dumps(exchange).encode()))]
    return calls + intake.finish()


def judge(exchanges, catalog=None):
    """The engine's results, in the order of the exchanges."""
    calls = fingerprints(exchanges)
    results = {result.id: result for result in results_of(calls, catalog)}
    return [results[call.id] for call in calls]


class Conversation:
    """Change `tools`, `system`, `history`, `model` or `settings` between steps to put a fault in.

    The history holds ("user" | "assistant" | "system" | "thinking", text), ("call", id, name, arguments) and
    ("result", id, name, text). Keywords that are not named here become labels.
    """

    def __init__(self, api="anthropic", name="c", *, model=None, url=None, start=START, marker=MARKER, **labels):
        self.api, self.name, self.time, self.marker, self.labels = api, name, start, marker, labels
        self.url, self.model = url or DEFAULTS[api][0], model or DEFAULTS[api][1]
        self.tools = [tool("search"), tool("fetch"), tool("save")]
        self.system = SYSTEM
        self.settings = {}
        self.history = [("user", f"The opening question of conversation {name}.")]
        self.exchanges = []
        self.tokens = self.cached = 0

    def fork(self, name):
        other = copy.deepcopy(self)
        other.name, other.exchanges = name, []
        return other

    def step(self, *, after=10, read=None, tokens=None, status=200, calls=None, says=None, usage=True):
        """Send a request; on success, take the reply and add the next question or tool result.

        Usage is that of a cache that holds the last prompt, unless `read` says otherwise: 3,000 tokens, then 500 more
        each time. `calls` is a tool's name and arguments.
        """
        number = len(self.exchanges) + 1
        self.time += timedelta(seconds=after)
        call_id = f"call_{self.name}_{number:020}"
        text = says or f"Answer {number} in conversation {self.name}, at some length."
        reply = ("call", call_id, *calls) if calls else ("assistant", text)
        total = tokens or (self.tokens + 500 if self.tokens else 3000)
        read = min(self.cached, total) if read is None else read
        counts = (total, read, total - read if self.marker else 0) if usage else None
        wire = _WIRES[self.api]
        response = (
            wire.reply(f"resp_{self.name}_{number}", reply, counts) if status == 200 else {"error": {"code": status}}
        )
        exchange = {
            "id": f"{self.name}-{number}",
            "time": self.time.isoformat(),
            "url": self.url.format(model=self.model),
            "request": copy.deepcopy(wire.request(self) | self.settings),
            "status": status,
            "response": response,
            **self.labels,
        }
        self.exchanges.append(exchange)
        if status == 200:
            self.tokens, self.cached = total, total if self.marker else 0
            follow_up = f"Follow-up {number} in conversation {self.name}."
            self.history += [reply, ("result", call_id, calls[0], follow_up) if calls else ("user", follow_up)]
        return exchange

    def steps(self, count, **options):
        for _ in range(count):
            self.step(**options)
        return self


def _definition(entry, schema_key):
    return {schema_key if key == "schema" else key: value for key, value in entry.items()}


class _Anthropic:
    def request(self, chat):
        body = {"model": chat.model, "max_tokens": 100, "system": chat.system}
        body["tools"] = [_definition(entry, "input_schema") for entry in chat.tools]
        body["messages"] = [self.message(item) for item in chat.history]
        return body | ({"cache_control": chat.marker} if chat.marker else {})

    def message(self, item):
        match item:
            case ("call", call_id, name, arguments):
                role, block = "assistant", {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
            case ("result", call_id, _, content):
                role, block = "user", {"type": "tool_result", "tool_use_id": call_id, "content": content}
            case ("thinking", text):
                role, block = "assistant", {"type": "thinking", "thinking": text, "signature": "c2ln"}
            case (role, text):
                block = text if isinstance(text, dict) else {"type": "text", "text": text}
        return {"role": role, "content": [block]}

    def reply(self, reply_id, item, counts):
        body = {"id": reply_id, "type": "message", **self.message(item)}
        if counts:
            total, read, written = counts
            cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
            body["usage"] = {"input_tokens": total - read - written, **cached}
        return body


class _Chat:
    def request(self, chat):
        tools = [{"type": "function", "function": _definition(entry, "parameters")} for entry in chat.tools]
        messages = [self.message(item) for item in [("system", chat.system), *chat.history]]
        return {"model": chat.model, "tools": tools, "messages": messages}

    def message(self, item):
        match item:
            case ("call", call_id, name, arguments):
                function = {"name": name, "arguments": json.dumps(arguments)}
                return {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
            case ("result", call_id, _, text):
                return {"role": "tool", "tool_call_id": call_id, "content": text}
        return {"role": item[0], "content": item[1]}

    def reply(self, reply_id, item, counts):
        usage = counts and {"prompt_tokens": counts[0], "prompt_tokens_details": {"cached_tokens": counts[1]}}
        return {"id": reply_id, "choices": [{"index": 0, "message": self.message(item)}], "usage": usage}


class _Responses:
    def request(self, chat):
        tools = [{"type": "function", **_definition(entry, "parameters")} for entry in chat.tools]
        items = [self.message(item) for item in chat.history]
        return {"model": chat.model, "instructions": chat.system, "tools": tools, "input": items}

    def message(self, item):
        match item:
            case ("call", call_id, name, arguments):
                return {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
            case ("result", call_id, _, text):
                return {"type": "function_call_output", "call_id": call_id, "output": text}
            case ("thinking", text):
                return {"type": "reasoning", "encrypted_content": text}
        kind = "output_text" if item[0] == "assistant" else "input_text"
        return {"type": "message", "role": item[0], "content": [{"type": kind, "text": item[1]}]}

    def reply(self, reply_id, item, counts):
        usage = counts and {"input_tokens": counts[0], "input_tokens_details": {"cached_tokens": counts[1]}}
        return {"id": reply_id, "output": [self.message(item)], "usage": usage}


class _Gemini:
    def request(self, chat):
        return {
            "systemInstruction": {"parts": [{"text": chat.system}]},
            "tools": [{"functionDeclarations": [_definition(entry, "parameters") for entry in chat.tools]}],
            "contents": [self.message(item) for item in chat.history],
        }

    def message(self, item):
        match item:
            case ("call", _, name, arguments):
                return {"role": "model", "parts": [{"functionCall": {"name": name, "args": arguments}}]}
            case ("result", _, name, text):
                return {"role": "user", "parts": [{"functionResponse": {"name": name, "response": {"text": text}}}]}
        return {"role": "model" if item[0] == "assistant" else "user", "parts": [{"text": item[1]}]}

    def reply(self, reply_id, item, counts):
        usage = counts and {"promptTokenCount": counts[0]} | (
            {"cachedContentTokenCount": counts[1]} if counts[1] else {}
        )
        return {"candidates": [{"content": self.message(item)}], "usageMetadata": usage}


class _Converse:
    def request(self, chat):
        messages = [self.message(item) for item in chat.history]
        if chat.marker:
            messages[-1]["content"].append({"cachePoint": chat.marker | {"type": "default"}})
        tools = [{"toolSpec": _definition(entry, "inputSchema")} for entry in chat.tools]
        return {"system": [{"text": chat.system}], "toolConfig": {"tools": tools}, "messages": messages}

    def message(self, item):
        match item:
            case ("call", call_id, name, arguments):
                role, block = "assistant", {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}
            case ("result", call_id, _, text):
                role, block = "user", {"toolResult": {"toolUseId": call_id, "content": [{"text": text}]}}
            case (role, text):
                block = {"text": text}
        return {"role": role, "content": [block]}

    def reply(self, reply_id, item, counts):
        body = {"output": {"message": self.message(item)}}
        if counts:
            total, read, written = counts
            cached = {"cacheReadInputTokens": read, "cacheWriteInputTokens": written}
            body["usage"] = {"inputTokens": total - read - written, **cached}
        return body


_WIRES = dict(zip(APIS, (_Anthropic(), _Chat(), _Responses(), _Gemini(), _Converse()), strict=True))
