"""A gateway that reports calls says so in its replies, so that nothing nearer to the caller counts them again.

This is ASGI middleware, as LiteLLM lets no callback add to its WebSocket messages or to some of its errors.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from prefixwatch.hooks import capture, runtime
from prefixwatch.hooks.call import CapturedCall
from prefixwatch.hooks.faults import Contained
from prefixwatch.hooks.patching import Setting
from prefixwatch.schema.identity import REPORTED_HEADER
from prefixwatch.transport.relayed import project_mark
from prefixwatch.wire.websocket import opens_reply

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Any, Send], Awaitable[None]]

_telling = Contained("tell a caller that its call is reported")


def telling_callers(app: App) -> App:
    async def serve(scope: Message, receive: Any, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await app(scope, receive, send)
        caller = _Caller(send)
        try:
            with Setting(capture.on_copy, caller.note):
                return await app(scope, receive, caller.send)
        finally:
            caller.leave()

    return serve


class _Caller:
    """One request or WebSocket. A reply is marked only if a call was copied for it, so that none is lost."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._calls: list[CapturedCall] = []
        self._is_waiting = True

    def note(self, call: CapturedCall) -> None:
        if self._is_waiting:
            self._calls.append(call)

    def leave(self) -> None:
        """Tasks that were started meanwhile may live on, and must not keep prompts in memory."""
        self._calls, self._is_waiting = [], False

    async def send(self, message: Message) -> None:
        with _telling:
            if message["type"] == "http.response.start":
                message = message | {"headers": self._marked_headers(message)} if self._calls else message
                self.leave()
            elif self._calls and (frame := message.get("text")) and opens_reply(frame):
                message = message | {"text": msgspec.json.encode(msgspec.json.decode(frame) | _mark()).decode()}
                # A caller may have sent further requests without waiting for this reply.
                self._calls = [call for call in self._calls if not (call.status or call.has_ended)]
        await self._send(message)

    def _marked_headers(self, start: Message) -> list[tuple[bytes, bytes]]:
        added = {name.encode(): value.encode() for name, value in (_mark() | self._calls[-1].naming_headers()).items()}
        return [*(pair for pair in start.get("headers", ()) if pair[0].lower() not in added), *added.items()]


def _mark() -> dict[str, str]:
    return {REPORTED_HEADER: project_mark(runtime.hash_key())}
