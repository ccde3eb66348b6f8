"""Follows one call from its request to the end of its reply, whichever HTTP client carries it."""

import gc
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from prefixwatch.hooks import background
from prefixwatch.hooks.call import CapturedCall, Decompress, Listener, inflated
from prefixwatch.hooks.context import current_labels, current_trace_id
from prefixwatch.hooks.faults import Contained
from prefixwatch.hooks.labels import Labels
from prefixwatch.hooks.unread import has_unread_path, unread_api
from prefixwatch.wire import is_generation_url

_INSTANCE = os.urandom(6).hex()
_numbers = itertools.count()
_JSON_OBJECT = re.compile(rb"\s*\{")
_OPENING = 1024


class Audience(NamedTuple):
    everywhere: tuple[Listener, ...] = ()
    attached: tuple[Listener, ...] = ()
    """Those who hear of the calls of attached clients."""
    defaults: Labels = Labels()
    hash_key: bytes = b""
    prepare: Callable[[], None] | None = None
    """Called as each call begins."""


audience = Audience()
copying = Contained("copy a call")
_sending: ContextVar[list[bytes] | None] = ContextVar("prefixwatch_sending", default=None)
stand_ins: ContextVar[list["Capture"] | None] = ContextVar("prefixwatch_stand_ins", default=None)
"""Copies that were begun from a library's log. The next call that begins here is the same one, and replaces them."""
on_copy: ContextVar[Callable[[CapturedCall], None] | None] = ContextVar("prefixwatch_on_copy", default=None)
"""Where it is set, it is given each call that can be read, as its copy begins."""
_unfinished: WeakValueDictionary[str, "Capture"] = WeakValueDictionary()


class Capture:
    """Enter it around the sending of the request; an error in the block ends it as a call with no answer."""

    def __init__(self, call: CapturedCall, listeners: tuple[Listener, ...]) -> None:
        self._open = [call]  # popping is atomic, so that it finishes once
        self._listeners = listeners
        self._process = os.getpid()
        self._on_the_wire = [call.request]

    def __enter__(self) -> None:
        self._token = _sending.set(self._on_the_wire)

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._on_the_wire.clear()  # tasks that were started meanwhile keep the variable
        with suppress(ValueError):  # an abandoned coroutine is closed in whatever context collects it
            _sending.reset(self._token)
        if failure:
            self.finish()

    def __del__(self) -> None:
        self.finish()

    def answered(self, status: int, headers: Mapping[str, str], content: bytes) -> None:
        for call in self._open:
            call.status, call.headers = status, headers
        self.add(content)
        self.finish()

    def streaming(self, status: int, headers: Mapping[str, str], decompress: Decompress | None = None) -> None:
        """The reply follows through `add`, and then `finish`."""
        for call in self._open:
            call.status, call.headers, call.decompress = status, headers, decompress
            _unfinished[call.id] = self

    def add(self, chunk: bytes | memoryview) -> None:
        with copying:
            for call in self._open:
                if call.first_byte_ms is None and chunk:
                    call.first_byte_ms = (time.perf_counter() - call.began) * 1000
                call.reply.add(chunk)

    def passing(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                self.add(chunk)
                yield chunk
        finally:
            self.finish()

    def discard(self) -> None:
        self._listeners = ()
        self.finish()

    def finish(self) -> None:
        try:
            call = self._open.pop()
        except IndexError:
            return
        call.has_ended = True
        if self._process == os.getpid():  # a forked child inherits its parent's open streams
            background.report_or_keep(call, self._listeners)


def begin(
    method: str, url: object, headers: object, read_body: Callable[[], object], *, attached: bool
) -> Capture | None:
    """None for other traffic, and for a call that an outer HTTP client is already copying."""
    with copying:
        listeners = audience.attached if attached else audience.everywhere
        if listeners and background.is_poll(url):
            poll = CapturedCall(f"poll-{next(_numbers)}", 0, str(url).partition("?")[0], b"", Labels(), "")
            return Capture(poll, (background.take_poll,))
        if not listeners or method.upper() != "POST":
            return None
        address = str(url).partition("?")[0]
        if not (is_generation_url(address) or has_unread_path(address)):
            return None
        body = read_body()
        body = body.encode() if isinstance(body, str) else body
        unread = _why_unread(address, headers, body)
        body = body if isinstance(body, bytes) else b""
        if unread is None or _is_being_sent(body):
            return None
        while waiting := stand_ins.get():
            waiting.pop().discard()
        if prepare := audience.prepare:
            with copying:
                prepare()
        micros = time.time_ns() // 1000
        # Not a fresh random id: asking for one releases the GIL, and getting it back can take milliseconds.
        call_id = f"{micros:x}-{_INSTANCE}{os.getpid():x}-{next(_numbers):x}"
        labels = current_labels(audience.defaults, audience.hash_key)
        call = CapturedCall(call_id, micros, address, body, labels, current_trace_id(), unread)
        if not unread and (note := on_copy.get()):
            note(call)
        return Capture(call, listeners)
    return None


def _why_unread(address: str, headers: Any, body: object) -> str | None:
    """Empty for a call that can be read, and None for a request that is no call to a model."""
    if isinstance(body, bytes) and _JSON_OBJECT.match(inflated(body, _OPENING)):
        unread = unread_api(address, inflated(body)) if has_unread_path(address) else ""
        return unread or ("" if is_generation_url(address) else None)
    stated = {str(name).lower(): str(value) for name, value in dict(headers or ()).items()}
    if not (body and is_generation_url(address) and "json" in stated.get("content-type", "")):
        return None
    if not isinstance(body, bytes):
        return "streamed request bodies"
    opaque = stated.get("content-encoding", "").lower() not in ("", "identity", "gzip", "deflate")
    return "requests compressed with neither gzip nor deflate" if opaque else None


def _is_being_sent(body: bytes) -> bool:
    """A client's transport may pass the request on through another client, and compress it on the way."""
    return any(body == outer or inflated(body) == inflated(outer) for outer in _sending.get() or ())


def finish_open(listener: Listener) -> None:
    """Report the replies that are still open as far as they have been read, before `listener` leaves."""
    for reference in _unfinished.valuerefs():
        if (capture := reference()) and listener in capture._listeners:
            capture.finish()
    background.release(listener)


def finish_abandoned() -> None:
    """boto3's event streams hold themselves in a cycle, so one that was dropped ends only when that is collected."""
    if any((one := reference()) and one._open for reference in _unfinished.valuerefs()):
        gc.collect()
