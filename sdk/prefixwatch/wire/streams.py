"""A reply's JSON events, whether it came as one document, as server-sent events or as an AWS event stream."""

import base64
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from prefixwatch.errors import BadExchange
from prefixwatch.schema.exchange import decode_json
from prefixwatch.wire.deltas import Deltas
from prefixwatch.wire.values import Json, as_dict, dicts

_DATA_LINE = re.compile(rb"^data: ?(.*)$", re.MULTILINE)
_JSON_LINE = re.compile(rb"\ndata: ?(\{.*)")
_BARE_JSON = re.compile(rb"\n\{")  # `in` stops at every brace, and takes three times as long
_MORE_TEXT = "moreText"
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_PRELUDE = struct.Struct(">III")
_CHECKSUM_SIZE = 4
_EVENT_TYPE = re.compile(rb":(event|exception)-type\x07\x00(.)", re.DOTALL)


def read_events(body: bytes | Raw, deltas: Deltas | None = None) -> list[Json]:
    """Whatever can be read: a reply may be cut short, or be a proxy's error page."""
    data = bytes(body).removeprefix(b"\xef\xbb\xbf")
    if data[:1] == b"\0":  # the high byte of a frame's length
        return list(_aws_events(data))
    if not is_stream(data):
        return dicts(_parse(data))
    events: list[Json] = []
    # The last event may be cut short, and Gemini's errors have no `data:`.
    if deltas and (last := data.rfind(b"\ndata: {")) > 0 and not _BARE_JSON.search(data):
        with suppress(ValueError, RecursionError):
            events, data = _condensed(_JSON_LINE.findall(b"\n" + data, 0, last + 1), deltas), data[last:]
    return events + [event for chunk in _BLANK_LINE.split(data) for event in _server_sent(chunk)]


def _condensed(lines: list[bytes], deltas: Deltas) -> list[Json]:
    """Of a run of events that only add text, the first is read whole, and the rest are left to `more_text`."""
    texts = deltas(b"[%b]" % b",".join(lines))
    if len(texts) != len(lines):
        raise ValueError("an event takes several lines")
    texts.append(None)
    events, start = [], 0
    while start < len(lines):
        end = texts.index(None, start)
        events.append(msgspec.json.decode(lines[start]))
        if end > start + 1:
            events[-1][_MORE_TEXT] = tuple(texts[start + 1 : end])
        start = max(end, start + 1)
    return events


def more_text(event: Json) -> tuple[str, ...]:
    """The texts of the events that followed this one. No JSON decodes to a tuple, so no provider can send them."""
    return texts if isinstance(texts := event.get(_MORE_TEXT), tuple) else ()


def is_stream(body: bytes | Raw) -> bool:
    opening = bytes(memoryview(body)[:64]).removeprefix(b"\xef\xbb\xbf").lstrip()
    return opening[:1] not in (b"{", b"[", b"")


def _parse(data: bytes) -> Any:
    try:
        return decode_json(msgspec.json.decode, data)
    except BadExchange:
        return None


def _server_sent(chunk: bytes) -> list[Json]:
    lines = _DATA_LINE.findall(chunk)
    if not lines and chunk.lstrip()[:1] == b"{":  # Gemini's error in mid-stream
        return dicts(_parse(chunk))
    if len(lines) > 1 and (whole := _parse(b"\n".join(lines))):
        return dicts(whole)
    # Logs often lose the blank lines between events.
    return dicts([_parse(line) for line in lines if line.startswith(b"{")])


def _aws_events(data: bytes) -> Iterator[Json]:
    """Converse's events come as {type: payload}; InvokeModel's wrap the model's own event in base64."""
    start = 0
    while start + _PRELUDE.size <= len(data):
        length, headers_length, _ = _PRELUDE.unpack_from(data, start)
        if length < _PRELUDE.size + _CHECKSUM_SIZE or start + length > len(data):
            return
        frame = data[start + _PRELUDE.size : start + length - _CHECKSUM_SIZE]
        start += length
        if not (found := _EVENT_TYPE.search(frame, 0, headers_length)):
            continue
        name = frame[found.end() : found.end() + found[2][0]].decode(errors="replace")
        payload = as_dict(_parse(frame[headers_length:]))
        if found[1] == b"exception":
            yield {"error": name}
        elif name == "chunk":
            with suppress(ValueError, TypeError):
                yield as_dict(_parse(base64.b64decode(payload.get("bytes", ""))))
        else:
            yield {name: payload}
