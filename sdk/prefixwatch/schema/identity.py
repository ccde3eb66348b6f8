"""Tells a repeated call from another call that reuses its id.

A repeat has the same id, request and time. Calls are stored and linked under a *name*: the id for the first call
that has it, and the id with a suffix for the others. Which call is first depends on the order of arrival, so
names are never shown and never decide a verdict.

Claude Code's calls can be reported both from its transcripts and by a proxy, which see different times and may see
different requests. Such a call goes by its request id, or else by its reply's id, and that alone makes a repeat.
"""

import re
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from prefixwatch.schema.fingerprint import MAX_ID, Fingerprint

SEPARATOR = "\x01"
"""It sorts before every character of an id, so a suffix does not change the order of two ids."""
CLAUDE_CODE = "claude-code"
"""The framework of its calls, and of the Agent SDK's."""
REPORTED_HEADER = "x-prefixwatch-reported"
"""On the reply of a LiteLLM proxy that reports the call. Its value is the project's mark."""
MAX_NAME = MAX_ID + 17
_SUFFIX = re.compile(rf"{SEPARATOR}[0-9a-f]{{16}}\Z")
_encode = msgspec.msgpack.Encoder().encode


def content_digest(call: Fingerprint) -> int:
    """A signed 64-bit digest of the call's time, model and prompt.

    It is stored, so it leaves out settings and breakpoints, of which a later release may read more.
    """
    if call.framework == CLAUDE_CODE and call.id in (call.request_id, call.reply.id):
        return xxh3_64_intdigest(_encode(call.id)) - 2**63
    sections = [b"".join([part.exact for part in section]) for section in (call.tools, call.system, call.history)]
    time = call.micros if call.timed else None
    return xxh3_64_intdigest(_encode((time, call.model, call.state and call.state.name, sections))) - 2**63


def suffixed(call_id: str, digest: int) -> str:
    return f"{call_id}{SEPARATOR}{digest + 2**63:016x}"


def id_of(name: str) -> str:
    """The id that the sender gave."""
    return _SUFFIX.sub("", name) if SEPARATOR in name else name


def renamed(call: Fingerprint, name: str) -> Fingerprint:
    return call if call.id == name else replace(call, id=name)


class Names:
    """Gives calls their names, and remembers which are taken."""

    def __init__(self, taken: Iterable[tuple[str, int]] = ()) -> None:
        """`taken` holds names, each with its call's content digest."""
        self._digests = dict(taken)

    def claim(self, call_id: str, digest: int) -> tuple[str, bool]:
        """The call's name, and whether the call is new."""
        name = suffixed(call_id, digest)
        # An id that looks suffixed gets a suffix too, so that `id_of` gives it back whole.
        if name not in self._digests and self._digests.get(call_id, digest) == digest and id_of(call_id) == call_id:
            name = call_id
        is_new = name not in self._digests
        self._digests[name] = digest
        return name, is_new


def distinct(calls: Iterable[Fingerprint]) -> Iterator[Fingerprint]:
    """Each call once, with its name in place of its id."""
    names = Names()
    for call in calls:
        name, is_new = names.claim(call.id, content_digest(call))
        if is_new:
            yield renamed(call, name)
