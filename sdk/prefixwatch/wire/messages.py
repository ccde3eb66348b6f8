"""What the APIs' messages have in common: parts, breakpoints, and the signs of a capability being loaded."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from prefixwatch.schema.fingerprint import Block, Role
from prefixwatch.wire.api import Piece
from prefixwatch.wire.hashing import Hasher
from prefixwatch.wire.summaries import is_summary
from prefixwatch.wire.values import Json, as_dict, as_text

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("assistant", "model"), "model"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_NAME = r"[\w.:/-]{1,128}"
_ANNOUNCEMENT = re.compile(rf"(?:<system>\s*)?The following tool\(s\) are now available:((?:[ ,]*`{_NAME}`)+)")
_LOADED_CONTEXT = re.compile(rf'(?:<system>\s*)?<(?:pyai:)?context id="capability:({_NAME})">')
_DURATION = re.compile(r"(\d{1,4})([smh])")
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_CAPABILITY_LIST = "deferred_capabilities"
_MCP_NAME = re.compile(r"mcp__(.+?)__.+")


def role_of(name: Any) -> Role:
    return _ROLES.get(as_text(name), "user")


def breakpoint_ttl(part: Json) -> int | None:
    """The TTL asked for by a part's cache breakpoint, in any API's spelling; None if it has no breakpoint."""
    for key in ("cache_control", "prompt_cache_breakpoint", "cachePoint"):
        if isinstance(found := part.get(key), dict):
            return _seconds(found.get("ttl"))
    return None


def whole_message(block: Block, holders: Iterable[Json]) -> Piece:
    """A message that is one block, such as a tool's result. The last breakpoint on any of `holders` follows it."""
    ttls = [ttl for holder in holders if (ttl := breakpoint_ttl(holder)) is not None]
    return Piece((block,), tuple((1, ttl) for ttl in ttls[-1:]))


def _seconds(ttl: Any) -> int:
    found = _DURATION.fullmatch(as_text(ttl))
    return int(found[1]) * _SECONDS[found[2]] if found else 0


def read_parts(parts: Iterable[Any], read: Callable[[Any], Block | None]) -> Piece:
    """One message's blocks and breakpoints. `read` gives None for a part that is outside the cache key."""
    blocks: list[Block] = []
    marks = []
    for part in parts:
        if (block := read(part)) is not None:
            blocks.append(replace(block, opens_message=False) if blocks else block)
        if isinstance(part, dict) and (ttl := breakpoint_ttl(part)) is not None:
            marks.append((len(blocks), ttl))
    return Piece(tuple(blocks), tuple(marks))


def text_block(hasher: Hasher, role: Role, text: Any, kind: str = "text") -> Block | None:
    if text is None or text == "":
        return None
    if role == "model" or not isinstance(text, str):
        return hasher.block(role, kind, text)
    announced, context = _ANNOUNCEMENT.match(text), _LOADED_CONTEXT.match(text)
    return hasher.block(
        role,
        "summary" if role == "user" and is_summary(text) else kind,
        text,
        loads=[context[1]] if context and context[1] != _CAPABILITY_LIST else (),
        reveals=re.findall(f"`({_NAME})`", announced[1]) if announced else (),
    )


def loads_of(tool: Any, arguments: Any) -> list[str]:
    """The capability that a model's tool call asks to load, if it is such a call."""
    if tool != "load_capability":
        return []
    try:
        fields = msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments
    except msgspec.DecodeError:
        return []
    capability = as_text(as_dict(fields).get("id"))
    return [capability] if re.fullmatch(r"[\w.:-]{1,64}", capability) else []


def mcp_server_of(tool_name: str) -> str:
    found = _MCP_NAME.fullmatch(tool_name)
    return found[1] if found else ""


def without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}
