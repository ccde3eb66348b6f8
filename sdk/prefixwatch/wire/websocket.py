"""Splits the frames of a Responses WebSocket into calls, each with a request and a reply as they would be over HTTP."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from prefixwatch.errors import BadExchange
from prefixwatch.schema.exchange import decode_json
from prefixwatch.schema.identity import REPORTED_HEADER
from prefixwatch.wire.values import Json, as_dict, as_list, as_text

_OPENINGS = ("response.created", "response.queued", "error")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")


class CallCopy(Protocol):
    """Takes one call's reply, as server-sent events. A call that got no answer is only finished."""

    def streaming(self, status: int, headers: Mapping[str, str]) -> None: ...
    def add(self, chunk: bytes) -> None: ...
    def finish(self) -> None: ...


class _Ids(msgspec.Struct):
    id: Any = None
    previous_response_id: Any = None


class _Frame(msgspec.Struct):
    type: str = ""
    stream_id: str | None = None
    previous_response_id: Any = None
    status: Any = None
    response: _Ids | None = None
    reported: str = msgspec.field(default="", name=REPORTED_HEADER)


@dataclass(slots=True)
class _Call:
    request: bytes
    copy: CallCopy | None
    response_id: str | None = None
    """None until the reply begins."""


_decode_frame = msgspec.json.Decoder(_Frame).decode


def is_responses_socket(url: str) -> bool:
    return url.partition("?")[0].rstrip("/").endswith("/responses")


def opens_reply(data: str | bytes) -> bool:
    return _read(data)[1].type in _OPENINGS


class ResponsesSocket:
    """Follows one connection: give it every frame in either direction, and close it when the connection ends.

    `begin` is given each request's body, and returns what takes the reply, or None to leave that call out.
    Calls with the same `stream_id` are answered in order, and those with different ones side by side.
    """

    def __init__(self, begin: Callable[[bytes], CallCopy | None]) -> None:
        self._begin = begin
        self._lanes: dict[str | None, deque[_Call]] = {}
        self._steered: dict[str, Json] = {}
        """By a response's id, the request that the provider will make up to continue it."""

    def sent(self, data: str | bytes) -> None:
        body, frame = _read(data)
        previous_id = as_text(frame.previous_response_id)
        if frame.type == "response.create":
            self._steered.pop(previous_id, None)
            self._lanes.setdefault(frame.stream_id, deque()).append(_Call(body, self._begin(body)))
        elif frame.type == "response.steer":
            self._steer(previous_id, _parse(body).get("input"))

    def received(self, data: str | bytes) -> None:
        event, frame = _read(data)
        ids = frame.response or _Ids()
        if frame.type == "response.created" and (steered := self._steered.pop(as_text(ids.previous_response_id), None)):
            body = msgspec.json.encode(steered)
            self._lanes.setdefault(frame.stream_id, deque()).appendleft(_Call(body, self._begin(body)))
        if not (lane := self._lanes.get(frame.stream_id)):
            return
        call = lane[0]
        if call.response_id is None:
            # Anything else is about the connection, or trails the previous reply.
            if frame.type not in _OPENINGS:
                return
            call.response_id = as_text(ids.id)
            if call.copy:
                call.copy.streaming(_status(frame), {REPORTED_HEADER: frame.reported} if frame.reported else {})
        if call.copy:
            call.copy.add(b"data: %b\n\n" % event.replace(b"\n", b" "))
        if frame.type in _ENDINGS:
            lane.popleft()
            if not lane:
                del self._lanes[frame.stream_id]
            if call.copy:
                call.copy.finish()

    def close(self) -> None:
        lanes, self._lanes = self._lanes, {}
        for lane in lanes.values():
            for call in lane:
                if call.copy:
                    call.copy.finish()

    def _steer(self, response_id: str, items: Any) -> None:
        """Steering makes the provider start another response by itself, with the same settings and this input."""
        for lane in self._lanes.values():
            if lane[0].response_id == response_id and response_id not in self._steered:
                settings = _parse(lane[0].request)
                self._steered[response_id] = settings | {"previous_response_id": response_id, "input": []}
        if request := self._steered.get(response_id):
            request["input"] += as_list(items)


def _read(data: str | bytes) -> tuple[bytes, _Frame]:
    raw = data.encode(errors="replace") if isinstance(data, str) else bytes(data)
    try:
        return raw, decode_json(_decode_frame, raw)
    except BadExchange:
        return raw, _Frame()


def _parse(body: bytes) -> Json:
    return as_dict(decode_json(msgspec.json.decode, body))


def _status(first: _Frame) -> int:
    if first.type != "error":
        return 200
    return first.status if isinstance(first.status, int) and 400 <= first.status < 600 else 400
