"""Finds the events of a stream that only add to a text. Nearly all do, and typed decoding reads them ten times as fast.

Each function takes a JSON array of events, and gives for each the text that it adds to the one before it, which is
empty for reasoning and a tool's arguments, or None if it may say anything more.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import decode

Deltas = Callable[[bytes], list[str | None]]


class _Fields(Struct, gc=False):
    """Each event is decoded into a few of these, and no cycle is among them."""


class _ClaudeDelta(_Fields):
    type: str = ""
    text: str = ""


class _ClaudeEvent(_Fields):
    index: int = -1
    delta: _ClaudeDelta | None = None


def anthropic(events: bytes) -> list[str | None]:
    plain = ("text_delta", "thinking_delta", "input_json_delta")
    return [
        event.delta.text if event.delta and event.delta.type in plain and event.index == before.index else None
        for before, event in pairwise([_ClaudeEvent(), *decode(events, type=list[_ClaudeEvent])])
    ]


class _ToolCall(_Fields):
    id: str | None = None


class _ChatDelta(_Fields):
    content: str | None = None
    tool_calls: tuple[_ToolCall, ...] | None = None
    executed_tools: Any = None


class _Choice(_Fields):
    index: int = -1
    delta: _ChatDelta | None = None
    finish_reason: str | None = None


class _ChatEvent(_Fields):
    choices: tuple[_Choice, ...] = ()
    usage: Any = None
    x_groq: Any = None
    error: Any = None


def chat(events: bytes) -> list[str | None]:
    return [
        delta.content or ""
        if len(event.choices) == 1
        and (delta := (choice := event.choices[0]).delta)
        and not (choice.index or choice.finish_reason or event.usage or event.x_groq or event.error)
        and not (delta.executed_tools or (delta.tool_calls and any(call.id for call in delta.tool_calls)))
        else None
        for event in decode(events, type=list[_ChatEvent])
    ]


class _ResponsesEvent(_Fields):
    type: str = ""
    delta: str | None = None


def responses(events: bytes) -> list[str | None]:
    return [
        event.delta if event.type == "response.output_text.delta" else "" if event.delta else None
        for event in decode(events, type=list[_ResponsesEvent])
    ]


class _Part(_Fields):
    text: str | None = None
    thought: bool = False


class _Content(_Fields):
    parts: tuple[_Part, ...] = ()


class _Candidate(_Fields):
    content: _Content | None = None
    index: int = 0
    finish_reason: str = field(default="", name="finishReason")
    grounding: Raw = field(default=Raw(), name="groundingMetadata")


class _GeminiEvent(_Fields, rename="camel", forbid_unknown_fields=True):
    candidates: tuple[_Candidate, ...] = ()
    usage_metadata: Raw = Raw()
    model_version: str = ""
    response_id: str = ""
    create_time: str = ""


def gemini(events: bytes) -> list[str | None]:
    """Usage is cumulative, so an event's is of no use if the next has some too."""
    return [
        ("" if part.thought else part.text)
        if len(event.candidates) == 1
        and (content := (candidate := event.candidates[0]).content)
        and len(content.parts) == 1
        and (part := content.parts[0]).text
        and not candidate.grounding
        and not (candidate.index or candidate.finish_reason or (event.usage_metadata and not after.usage_metadata))
        else None
        for event, after in pairwise([*decode(events, type=list[_GeminiEvent]), _GeminiEvent()])
    ]
