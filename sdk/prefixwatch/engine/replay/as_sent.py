"""The provider's cache with each request's own breakpoints: what every call would read if nothing were changed."""

from collections.abc import Iterator

from xxhash import xxh3_64_intdigest

from prefixwatch.engine.cache import Point
from prefixwatch.engine.chains import chain_of
from prefixwatch.engine.replay.entries import Entry, Sender, use
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.sizes import Head, Sizes
from prefixwatch.engine.setup import Setup
from prefixwatch.schema.fingerprint import HASH_SIZE

_FURTHEST_LOOKBACK = 60  # blocks, where runs of them count as one position or there is no limit
_READABLE_AFTER_SECONDS = 1.5


class Cache:
    """Which of the provider's caches a call meets, and the TTLs that it could ask for."""

    def __init__(self, setup: Setup) -> None:
        rules, settings = setup.target.rules, setup.settings
        if setup.needs_breakpoints:
            self.ttls = rules.ttl or rules.assured, rules.long_ttl or rules.ttl or rules.assured
        else:
            longest = rules.ttl if "24h" in rules.retentions else setup.ttl
            self.ttls = setup.ttl or rules.assured, longest or rules.assured
        self.cache_key, self.keyed = settings.get("prompt_cache_key", ""), "prompt_cache_key" in rules.settings
        in_key = [(name, value) for name, value in settings.items() if name in rules.settings]
        in_key = sorted(pair for pair in in_key if pair[1] not in rules.settings[pair[0]].defaults)
        head = [
            pair for pair in in_key if rules.settings[pair[0]].lost_from != "history" and pair[0] != "prompt_cache_key"
        ]
        self.name = xxh3_64_intdigest(f"{setup.api} {setup.host} {setup.target.model} {head}".encode())
        """Equal for calls that can share entries, given one cache key and one back end."""
        self.route = xxh3_64_intdigest(f"{setup.back_end} {self.cache_key * self.keyed}".encode(), self.name)
        self.head = xxh3_64_intdigest(setup.derive(Head).chain + str(in_key).encode(), self.route)
        tools = setup.toolset.visible_digest
        self.with_tools = xxh3_64_intdigest(tools, self.route)
        self.sender = Sender(setup.stream, tools, setup.derive(Head).prefix, setup.back_end, self.cache_key)


class Prompt:
    """A call as the replay sees it: its time, and its prefixes' keys."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.usage = sizes, sizes.usage
        self.call = call = sizes.usage.call
        sent, cache = call.fingerprint, call.setup.derive(Cache)
        # Calls with no time have an order, but never overlap.
        self.now, self.is_timed = sent.micros / 1e6, sent.timed
        waited_ms = sent.whole_reply_ms if sent.first_byte_ms is None else sent.first_byte_ms
        # Less the millisecond that rounding may have added, as the next call can follow at once.
        waited = _READABLE_AFTER_SECONDS if waited_ms is None else min(_READABLE_AFTER_SECONDS, (waited_ms - 1) / 1000)
        self.readable_at = self.now + waited
        """What it writes can be read once its reply has begun."""
        self.cache, self.ttls, self.keep_for = cache, cache.ttls, cache.ttls[1]
        # A history that is only the end of one is nobody else's.
        self._head = xxh3_64_intdigest(sent.id.encode(), cache.head) if call.continues_state else cache.head
        self._chain = call.chain[call.compacted * HASH_SIZE :] if call.compacted else call.chain
        self.end_key = xxh3_64_intdigest(self._chain, self._head)

    def key(self, point: Point) -> int:
        call = self.call
        if point.rank == self.usage.end.rank:
            length = max(0, point.length - (call.compacted or 0))
            return xxh3_64_intdigest(self._chain[: length * HASH_SIZE], self._head)
        if call.rules.order[point.rank] == "tools":
            tools = [tool for tool in call.fingerprint.tools[: point.length] if not tool.outside_key]
            return xxh3_64_intdigest(chain_of(tools), self.cache.route)
        return xxh3_64_intdigest(call.system_chain[: point.length * HASH_SIZE], self.cache.with_tools)

    def wait(self, entry: Entry) -> float:
        return entry.wait(self.now) if self.is_timed else 0

    def points_before(self, point: Point) -> Iterator[Point]:
        """Those at which a breakpoint here looks for an entry, nearest first."""
        usage, sent = self.usage, self.call.fingerprint
        for rank in range(point.rank, -1, -1):
            start = point.length if rank == point.rank else len(getattr(sent, usage.rules.order[rank]))
            for length in range(start, max(0, start - _FURTHEST_LOOKBACK), -1):
                if not usage.is_within_lookback(earlier := Point(rank, length), point):
                    return
                yield earlier


def read_as_sent(prompt: Prompt, memory: Memory, inherited: int) -> tuple[int, list[tuple[int, int]]]:
    """The tokens that a call reads, and the tokens and TTL of each entry that it leaves.

    `inherited` is what it can read of its parent's last entry, which spares the search for it.
    """
    usage, sizes, entries, now = prompt.usage, prompt.sizes, memory.as_sent, prompt.now
    read, left = inherited, []
    for point, ttl in reversed(usage.entries):
        is_end = point == usage.end
        if not (tokens := usage.rules.cacheable(sizes.end_tokens if is_end else sizes.tokens_before(point))):
            continue
        key, ttl = prompt.end_key if is_end else prompt.key(point), ttl or prompt.ttls[0]
        if tokens > read and (not inherited or key in entries):
            read = max(read, _look_back(prompt, point, memory))
        alive = (before := entries.get(key)) and now - before.last_used <= before.ttl
        use(entries, key, now, prompt.readable_at, ttl, before.ttl if before and alive else ttl, tokens)
        memory.marked_points[_place(prompt, point)] = True
        left.append((tokens, ttl))
    return read, left[::-1]


def _look_back(prompt: Prompt, point: Point, memory: Memory) -> int:
    for earlier in [point] if prompt.usage.explicit else prompt.points_before(point):
        if _place(prompt, earlier) in memory.marked_points:
            entry = memory.as_sent.get(key := prompt.key(earlier))
            if entry and prompt.wait(entry) <= entry.ttl:
                use(memory.as_sent, key, prompt.now, prompt.readable_at, entry.keep_for, entry.ttl, entry.tokens)
                if earlier.rank < prompt.usage.end.rank and prompt.sizes.learn_from_read(earlier, memory):
                    return prompt.sizes.tokens_before(earlier)
                return min(entry.tokens, prompt.sizes.total)
    return 0


def _place(prompt: Prompt, point: Point) -> int:
    return prompt.cache.name ^ (point.length * 4 + point.rank)
