"""How many tokens lie before each place in a prompt, learnt from reported usage wherever it can tell."""

from functools import lru_cache

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from prefixwatch.engine.cache import CacheUsage, Point
from prefixwatch.engine.chains import chain_of, size_of
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.setup import Setup

_SCHEMA_DENSITY = {"claude": 1.9}
"""Tokens for a byte of tool definitions, over those for a byte of prose."""
_SMALLEST_SPREAD = 200  # bytes between two prompts, for their difference to tell anything


class Head:
    """The tools and the system prompt, as far as the cache holds them before the history."""

    def __init__(self, setup: Setup) -> None:
        rules = setup.target.rules
        cached = [one for one in setup.system if rules.caches_instructions or one.kind != "instructions"]
        self.system = cached
        self.density = _SCHEMA_DENSITY.get(rules.family, 1.0)
        self.tools = setup.toolset.size * self.density
        self.weight = self.tools + size_of(cached)
        self.trailing = size_of(setup.system) - size_of(cached)
        """The bytes of the system prompt that come after the history."""
        self.chain = setup.toolset.visible_digest + chain_of(cached)
        self.prefix = xxh3_64_digest(setup.model + self.chain)
        """Equal for calls whose model, tools and system prompt are the same to the cache."""
        self.loose_key = xxh3_64_intdigest(setup.model + setup.loose_prefix)
        self.marked_end = Point(rules.order.index("system"), len(setup.system)) if setup.needs_breakpoints else None
        """Where a breakpoint after all of it stands."""


@lru_cache(maxsize=256)
def _head_tokens(head: float, short_bytes: float, short_tokens: int, long_bytes: float, long_tokens: int) -> float:
    """From the history's bytes and the input tokens of the shortest and the longest call with this head."""
    tokens = guess = short_tokens * head / max(1, head + short_bytes)
    if long_bytes - short_bytes >= max(_SMALLEST_SPREAD, short_bytes / 4):
        tokens = short_tokens - short_bytes * (long_tokens - short_tokens) / (long_bytes - short_bytes)
    return min(max(tokens, guess / 2), guess * 2, short_tokens)


class Sizes:
    """A *weight* is a count of bytes, in which those of tools count by their density."""

    def __init__(self, usage: CacheUsage) -> None:
        self.usage, self.total = usage, usage.total
        self._head = head = usage.call.setup.derive(Head)
        self.tools, self.head, self.prefix, self.system = head.tools, head.weight, head.prefix, head.system
        self.rest = usage.call.history_size + usage.state.held + head.trailing
        self.head_tokens = self.total * self.head / max(1, self.head + self.rest)
        self._marked: tuple[float, int] | None = None
        """The weight and the reported tokens before its last breakpoint, where that lies within the history."""
        if usage.prefix_end < usage.last_entry < usage.end and usage.written is not None and usage.left().tokens:
            self._marked = self.weight_before(usage.last_entry), usage.left().tokens

    def learn(self, memory: Memory) -> None:
        usage, call = self.usage, self.usage.call
        if call.continues_state or call.fingerprint.reply.rewritten or usage.input is None:
            return
        own: tuple[float, int] = self.rest, self.total
        shortest, longest, known = memory.heads.get(key := self._head.loose_key) or (own, own, 0)
        shown = (usage.read or 0) + (usage.written or 0) if usage.last_entry == self._head.marked_end else 0
        if shown or not shortest < own < longest:
            memory.heads[key] = min(shortest, own), max(longest, own), shown or known

    def settle(self, memory: Memory) -> None:
        """Takes the head's size from a breakpoint at its end, or else from how calls with it grow."""
        if not (known := memory.heads.get(self._head.loose_key)) or self.usage.call.continues_state:
            return
        self.head_tokens = min(known[2] or _head_tokens(self.head, *known[0], *known[1]), self.total)

    def tokens(self, weight: float) -> int:
        if weight <= self.head:
            return round(self.head_tokens * weight / (self.head or 1))
        if weight >= self.head + self.rest:
            return self.total
        start: tuple[float, float] = self.head, self.head_tokens
        end: tuple[float, float] = self.head + self.rest, self.total
        if self._marked and self._marked[1] >= self.head_tokens:
            start, end = (start, self._marked) if weight <= self._marked[0] else (self._marked, end)
        return round(start[1] + (end[1] - start[1]) * (weight - start[0]) / (end[0] - start[0] or 1))

    def added_tokens(self, size: float) -> float:
        """Of this many bytes of the history."""
        return (self.total - self.head_tokens) * size / (self.rest or 1)

    def weight_before(self, point: Point) -> float:
        usage, head = self.usage, self._head
        if point.rank == usage.end.rank:
            after = 0 if point == usage.end else size_of(usage.call.fingerprint.history[point.length :])
            return self.head + self.rest - head.trailing - after
        if point == head.marked_end:
            return self.head
        size, tools = usage.bytes_before(point), usage.point("tools", 0)
        return size + (head.density - 1) * (min(size, usage.call.toolset.size) if point >= tools else 0)

    def tokens_before(self, point: Point) -> int:
        return self.tokens(self.weight_before(point))
