"""How many tokens lie before each place in a prompt, learnt from reported usage wherever it can tell."""

from math import isclose

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from prefixwatch.engine.cache import CacheUsage, Point, cached_system
from prefixwatch.engine.chains import chain_of, size_of
from prefixwatch.engine.replay.memory import HeadSizes, Memory
from prefixwatch.engine.setup import Setup

_SCHEMA_DENSITY = {"claude": 1.9}
"""Tokens for a byte of tool definitions, over those for a byte of prose."""
_SMALLEST_SPREAD = 200  # bytes between two prompts, for their difference to tell anything
_LEAST_SCALE, _MOST_SCALE = 0.45, 1.6
"""Of the tools' weight. A read that it would take more to explain was of another entry."""
_NOISE = 0.02
"""Texts differ this much in tokens for a byte, so a smaller error says nothing of the tools."""


class Head:
    """The tools and the system prompt, as far as the cache holds them before the history."""

    def __init__(self, setup: Setup) -> None:
        rules = setup.target.rules
        self.system = cached = cached_system(setup.system, rules)
        self.density = _SCHEMA_DENSITY.get(rules.family, 1.0)
        self.tools = setup.toolset.size * self.density
        self.weight = self.tools + size_of(cached)
        self.trailing = size_of(setup.system) - size_of(cached)
        """The bytes of the system prompt that come after the history."""
        self.chain = setup.toolset.visible_digest + chain_of(cached)
        self.prefix = xxh3_64_digest(setup.model + self.chain)
        """Equal for calls whose model, tools and system prompt are the same to the cache."""
        self.loose_key = xxh3_64_intdigest(setup.model + setup.loose_prefix)
        self.tools_key = xxh3_64_intdigest(setup.model + setup.toolset.loose_digest)
        self.marked_end = Point(rules.order.index("system"), len(setup.system)) if setup.needs_breakpoints else None
        """Where a breakpoint after all of it stands."""
        self.tokens = self.correction = 0.0
        self.is_measured = False
        self.learnt_from: HeadSizes | None = None

    def learn_from(self, known: HeadSizes, correction: float) -> None:
        """Takes its tokens from a breakpoint at its end, or else from how calls with it grow."""
        (short_bytes, short_tokens), (long_bytes, long_tokens), shown = self.learnt_from = known
        self.correction, weight = correction, self.weight + correction
        tokens = guess = short_tokens * weight / max(1, weight + short_bytes)
        if long_bytes - short_bytes >= max(_SMALLEST_SPREAD, short_bytes / 4):
            tokens = short_tokens - short_bytes * (long_tokens - short_tokens) / (long_bytes - short_bytes)
        self.tokens = shown or min(max(tokens, guess / 2), guess * 2, short_tokens)
        self.is_measured = self.tokens != guess


class Sizes:
    """A *weight* is a count of bytes, in which those of tools count by their density."""

    def __init__(self, usage: CacheUsage) -> None:
        self.usage, self.total = usage, usage.total
        self._head = head = usage.call.setup.derive(Head)
        self.tools, self.head, self.prefix, self.system = head.tools, head.weight, head.prefix, head.system
        self.rest = usage.call.history_size + usage.state.held + head.trailing
        self.end_weight = self.head + self.rest - head.trailing
        self.head_tokens, self.end_tokens = 0.0, 0
        """Known once it has been settled."""
        self._correction = 0.0
        """What reads have shown that the tools' weight lacks."""
        self._marked: tuple[float, int] | None = None
        """The weight and the reported tokens before its last breakpoint, where that lies within the history."""
        last = usage.last_entry
        if last < usage.end and last > usage.prefix_end and usage.written is not None and usage.left().tokens:
            self._marked = self.weight_before(last), usage.left().tokens

    @property
    def tools_key(self) -> int:
        """Equal for calls with one model and tool list."""
        return self._head.tools_key

    def learn(self, memory: Memory) -> None:
        usage, call = self.usage, self.usage.call
        if call.continues_state or call.fingerprint.reply.rewritten or usage.input is None:
            return
        shown = (usage.read or 0) + (usage.written or 0) if usage.last_entry == self._head.marked_end else 0
        _add_size(memory, self._head.loose_key, (self.rest, self.total), shown)
        if self.tools and self._head.density > 1 and not call.last_turn:
            self._guess_tools(memory)

    def _guess_tools(self, memory: Memory) -> None:
        """Tools that are mostly prose take fewer tokens than is usual, as first calls of two lengths show.

        To count too many would promise too much of a breakpoint within the system prompt.
        """
        own, key = (self.end_weight - self.tools, self.total), self._head.tools_key
        _add_size(memory, key, own)
        (short_bytes, short_tokens), (long_bytes, long_tokens), _ = memory.heads[key]
        if long_bytes - short_bytes >= _SMALLEST_SPREAD and long_tokens > short_tokens:
            weight = short_tokens * (long_bytes - short_bytes) / (long_tokens - short_tokens) - short_bytes
            memory.guessed_scales[key] = min(1, max(1 / self._head.density, weight / self.tools))

    def settle(self, memory: Memory) -> None:
        head = self._head
        scale = memory.tool_scales.get(head.tools_key) or memory.guessed_scales.get(head.tools_key, 1)
        self._correction = correction = self.tools * (scale - 1)
        if (known := memory.heads.get(head.loose_key)) and not self.usage.call.continues_state:
            if known is not head.learnt_from or correction != head.correction:
                head.learn_from(known, correction)
            self.head_tokens = head.tokens if head.tokens < self.total else self.total
        else:
            self.head_tokens = self.total * self.head / max(1, self.head + self.rest)
        self.end_tokens = self.tokens(self.end_weight) if head.trailing else self.total

    def learn_from_read(self, point: Point, memory: Memory) -> bool:
        """The call should read the entry here. Within the system prompt, its read then shows the tools' share."""
        read, weight = self.usage.read or 0, self.weight_before(point)
        if not (0 < self.tools <= weight < self.head and 0 < read < self.head_tokens):
            return False
        if isclose(read, self.tokens(weight), rel_tol=_NOISE):
            return False
        head, tokens = (self.head, self.head_tokens) if self._head.is_measured else (self.head + self.rest, self.total)
        scale = 1 + (read * head - tokens * weight) / (tokens - read) / self.tools
        if is_learnt := _LEAST_SCALE < scale < _MOST_SCALE:
            memory.tool_scales[self._head.tools_key] = scale
            self.settle(memory)
        return is_learnt

    def tokens(self, weight: float) -> int:
        if weight <= (start := self.head):
            if self._correction:
                weight, start = weight + self._correction * min(1, weight / self.tools), start + self._correction
            return round(self.head_tokens * weight / (start or 1))
        if weight >= (end := start + self.rest):
            return self.total
        at_start, at_end = self.head_tokens, self.total
        if self._marked and self._marked[1] >= at_start:
            if weight <= self._marked[0]:
                end, at_end = self._marked
            else:
                start, at_start = self._marked
        return round(at_start + (at_end - at_start) * (weight - start) / (end - start or 1))

    def added_tokens(self, size: float) -> float:
        """Of this many bytes of the history."""
        return (self.total - self.head_tokens) * size / (self.rest or 1)

    def weight_before(self, point: Point) -> float:
        usage, head = self.usage, self._head
        if point == head.marked_end:
            return self.head
        if point.rank == usage.end.rank:
            return self.end_weight - size_of(usage.call.fingerprint.history[point.length :])
        size, tools = usage.bytes_before(point), usage.point("tools", 0)
        return size + (head.density - 1) * (min(size, usage.call.toolset.size) if point >= tools else 0)

    def tokens_before(self, point: Point) -> int:
        return self.tokens(self.weight_before(point))


def _add_size(memory: Memory, key: int, own: tuple[float, int], shown: int = 0) -> None:
    """`own` is a call's bytes and tokens, and `shown` the tokens that a breakpoint has shown its head to be."""
    shortest, longest, known = memory.heads.get(key) or (own, own, 0)
    if shown or not shortest < own < longest:
        memory.heads[key] = min(shortest, own), max(longest, own), shown or known
