"""One provider call as it was on the wire, and its form as a line of JSON."""

import base64
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from prefixwatch.errors import BadExchange
from prefixwatch.schema.fingerprint import MAX_ID, MAX_LABEL, MAX_WAIT_MS
from prefixwatch.schema.tags import UNSTORABLE, check_tags
from prefixwatch.times import parse_time

T = TypeVar("T")
_NULL = Raw(b"null")
_LABELS = ("id", "conversation", "agent", "release", "environment", "request_id", "trace_id", "framework")


Body = dict[str, list[Raw] | dict[str, Any] | str | int | float | bool | None]
"""A request split into its fields. Items of lists stay unparsed, as most of them have been seen before."""
_decode_body = msgspec.json.Decoder(Body).decode


class Exchange(Struct, kw_only=True):
    url: str
    request: bytes | Raw | Body
    """The JSON body as sent."""
    response: bytes | Raw = b""
    """The decompressed reply: JSON, server-sent events or an AWS event stream."""
    status: int | None = None
    """0 where no answer came."""
    id: str = ""
    time: datetime | None = None
    conversation: str = ""
    agent: str = ""
    release: str = ""
    environment: str = ""
    request_id: str = ""
    trace_id: str = ""
    framework: str = ""
    capabilities: dict[str, list[str]] = {}
    tags: dict[str, str] = {}
    first_byte_ms: float | None = None
    """From sending the request to the first byte of the reply's body."""
    warnings: list[str] = []
    """What was left out of it, for whoever reads it to pass on."""

    def add_tags(self, defaults: Mapping[str, str]) -> None:
        """Its own tags win, and come first where there are too many."""
        self.tags, problems = check_tags(self.tags | dict(defaults) | self.tags)
        self.warnings += problems

    def body(self) -> Body:
        return self.request if isinstance(self.request, dict) else decode_json(_decode_body, self.request, "request")

    def parsed_request(self) -> Any:
        return decode_json(msgspec.json.decode, msgspec.json.encode(self.body()), "request")


class _Line(Struct):
    url: str
    request: Body | list[Raw] | str | float | bool | None
    response: Raw = _NULL
    response_base64: str | None = None
    status: int | None = None
    id: str | int | None = None
    time: str | float | None = None
    conversation: str | int | None = None
    agent: str | int | None = None
    release: str | int | float | None = None
    environment: str | None = None
    request_id: str | None = None
    trace_id: str | None = None
    framework: str | None = None
    capabilities: dict[str, list[str]] | None = None
    tags: Any = None
    first_byte_ms: float | None = None


_decode_line = msgspec.json.Decoder(_Line, strict=False).decode


def parse_exchange(line: bytes | Raw) -> Exchange:
    """Read one exchange from JSON, or raise BadExchange."""
    fields = decode_json(_decode_line, line)
    if fields.status is not None and not 0 <= fields.status <= 999:
        raise BadExchange("`status` is not an HTTP status")
    if fields.first_byte_ms is not None and not 0 <= fields.first_byte_ms <= MAX_WAIT_MS:
        raise BadExchange("`first_byte_ms` is not a number of milliseconds between 0 and a day")
    labels: dict[str, Any] = {
        name: _label(name, value) for name in _LABELS if (value := getattr(fields, name)) is not None
    }
    tags, problems = check_tags(fields.tags)
    return Exchange(
        url=fields.url,
        request=_as_request(fields.request),
        response=_from_base64(fields.response_base64) if fields.response_base64 else _unquote(fields.response),
        status=fields.status,
        time=None if fields.time is None or fields.time == "" else parse_time(fields.time),
        capabilities=fields.capabilities or {},
        tags=tags,
        first_byte_ms=fields.first_byte_ms,
        warnings=problems,
        **labels,
    )


def decode_json(decode: Callable[[bytes | Raw], T], data: bytes | Raw, subject: str = "") -> T:
    """Apply a msgspec decoder, or raise BadExchange about `subject`."""
    try:
        try:
            return decode(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # msgspec refuses NaN and lone surrogates, which SDKs send when a tool result is cut mid-emoji.
            lenient = json.loads(bytes(data), parse_constant=str)
            return decode(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))
    except json.JSONDecodeError as error:
        reason = f"not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
    except UnicodeDecodeError:
        reason = "not UTF-8 text"
    except RecursionError:
        reason = "JSON is nested too deeply"
    except ValueError as error:
        reason = str(error)
    raise BadExchange(f"{subject}: {reason}" if subject else reason)


def clean_label(text: str, limit: int = MAX_LABEL) -> str:
    """Make any string fit to store as a label or a name."""
    return label if (label := text[:limit]).isprintable() else UNSTORABLE.sub("\ufffd", label)


def _label(name: str, value: str | float) -> str:
    text = str(value)
    if len(text) > (limit := MAX_ID if name == "id" else MAX_LABEL):
        raise BadExchange(f"`{name}` is longer than {limit} characters")
    return text


def _as_request(value: Any) -> bytes | Body:
    """Loggers often keep a body as a string. Anything but an object is at fault only in a generation call."""
    return (
        value if isinstance(value, dict) else value.encode() if isinstance(value, str) else msgspec.json.encode(value)
    )


def _unquote(body: Raw) -> bytes | Raw:
    """A stream is kept as a string."""
    if memoryview(body)[0] == ord('"'):
        return decode_json(msgspec.json.Decoder(str).decode, body).encode()
    return b"" if body == _NULL else body


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        raise BadExchange("`response_base64` is not base64") from None
