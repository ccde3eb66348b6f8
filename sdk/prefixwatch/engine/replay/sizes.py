"""How many tokens lie before each place in a prompt, learnt from reported usage wherever it can tell."""

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from prefixwatch.engine.cache import CacheUsage, Point
from prefixwatch.engine.chains import chain_of, size_of
from prefixwatch.engine.replay.memory import Memory

_SCHEMA_DENSITY = {"claude": 1.9}
"""Tokens for a byte of tool definitions, over those for a byte of prose."""
_SMALLEST_SPREAD = 200  # bytes between two prompts, for their difference to tell anything


class Sizes:
    """A *weight* is a count of bytes, in which those of tools count by their density."""

    def __init__(self, usage: CacheUsage) -> None:
        self.usage, call = usage, usage.call
        self.total = usage.total
        self.density = _SCHEMA_DENSITY.get(call.rules.family, 1.0)
        self.tools = call.toolset.size * self.density
        system = call.fingerprint.system
        cached = system if call.rules.caches_instructions else [one for one in system if one.kind != "instructions"]
        self.head = self.tools + size_of(cached)
        self.system_chain = call.system_chain if cached is system else chain_of(cached)
        self.prefix = xxh3_64_digest(call.model + call.toolset.visible_digest + self.system_chain)
        """Equal for calls whose model, tools and system prompt are the same to the cache."""
        self.rest = size_of(call.fingerprint.history[call.compacted :]) + usage.state.held
        self._trailing = 0 if cached is system else size_of(system) - size_of(cached)
        self.rest += self._trailing
        self._key = xxh3_64_intdigest(call.model + call.setup.loose_prefix)
        self.head_tokens = self.total * self.head / max(1, self.head + self.rest)
        self._marked: tuple[float, int] | None = None
        """The weight and the reported tokens before its last breakpoint, where that lies within the history."""
        if usage.written is not None and usage.prefix_end < usage.last_entry < usage.end and usage.left().tokens:
            self._marked = self.weight_before(usage.last_entry), usage.left().tokens

    def learn(self, memory: Memory) -> None:
        usage, call = self.usage, self.usage.call
        if call.continues_state or call.fingerprint.reply.rewritten or usage.input is None:
            return
        own: tuple[float, int] = self.rest, self.total
        known = memory.heads.get(self._key) or (*own, *own, 0)
        shown = (usage.read or 0) + (usage.written or 0) if self._ends_head(usage.last_entry) else 0
        shortest, longest = min(known[:2], own), max(known[2:4], own)
        memory.heads[self._key] = (*shortest, *longest, shown or known[4])

    def settle(self, memory: Memory) -> None:
        """Takes the head's size from a breakpoint at its end, or else from how calls with it grow."""
        if not (known := memory.heads.get(self._key)) or self.usage.call.continues_state:
            return
        short_bytes, short_tokens, long_bytes, long_tokens, shown = known
        tokens = guess = short_tokens * self.head / max(1, self.head + short_bytes)
        if long_bytes - short_bytes >= max(_SMALLEST_SPREAD, short_bytes / 4):
            tokens = short_tokens - short_bytes * (long_tokens - short_tokens) / (long_bytes - short_bytes)
        self.head_tokens = min(shown or min(max(tokens, guess / 2), guess * 2, short_tokens), self.total)

    def tokens(self, weight: float) -> int:
        if weight <= self.head:
            return round(self.head_tokens * weight / (self.head or 1))
        start: tuple[float, float] = self.head, self.head_tokens
        end: tuple[float, float] = self.head + self.rest, self.total
        if self._marked and self._marked[1] >= self.head_tokens:
            start, end = (start, self._marked) if weight <= self._marked[0] else (self._marked, end)
        return min(self.total, round(start[1] + (end[1] - start[1]) * (weight - start[0]) / (end[0] - start[0] or 1)))

    def added_tokens(self, size: float) -> float:
        """Of this many bytes of the history."""
        return (self.total - self.head_tokens) * size / (self.rest or 1)

    def weight_before(self, point: Point) -> float:
        usage = self.usage
        if point.rank == usage.end.rank:
            return self.head + self.rest - self._trailing - size_of(usage.call.fingerprint.history[point.length :])
        if self._ends_head(point):
            return self.head
        size, tools = usage.bytes_before(point), usage.point("tools", 0)
        return size + (self.density - 1) * (min(size, usage.call.toolset.size) if point >= tools else 0)

    def tokens_before(self, point: Point) -> int:
        return self.tokens(self.weight_before(point))

    def _ends_head(self, point: Point) -> bool:
        usage = self.usage
        return usage.needs_breakpoints and point == usage.point("system", len(usage.call.fingerprint.system))
