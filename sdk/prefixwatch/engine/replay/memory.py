"""All that the replay of one stretch hands to the next."""

from itertools import islice
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest

from prefixwatch.engine.replay.entries import Entry
from prefixwatch.engine.replay.records import Base, Burst, Edition, Forms, Opening, Tally, Tip

_MEMORY_HOURS = 24
"""After this many hours with no call, nothing is remembered."""
_MOST_REMEMBERED, _MOST_TIPS = 100_000, 40_000
_MOST_UNITS = 600_000
"""Of `recurrences`, within an hour. Each new hour cuts them to _MOST_REMEMBERED."""
_MOST_CONTINUED = 500
"""Only a fork reads what a call left that has since been continued, so few of those are kept."""
_MOST_OPENED, _AMPLE_OPENINGS, _MOST_EDITIONS = 20_000, 256, 500
_LONGEST_TTL = 3600
"""That a breakpoint can ask for."""
_AMPLE_COUNT, _FADES_IN_HOURS = 64, 8
HeadSizes = tuple[tuple[float, int], tuple[float, int], int]
"""Of some tools and a system prompt: the history's bytes and the input tokens of the shortest and the longest call with
them, and the tokens that a breakpoint has shown them to be."""


class Memory(Struct):
    hour: int = 0
    recurrences: dict[int, int] = {}
    """How many conversations each chunk, block or tool list has opened."""
    system_blocks: dict[int, Forms] = {}
    """By masked hash."""
    volatile_holders: dict[int, int] = {}
    """By a volatile block's commonest chunk: that block, or 0 once blocks with other words have had the chunk."""
    tallies: dict[int, Tally] = {}
    editions: dict[int, Edition] = {}
    bases: dict[int, Base] = {}
    """By kind of prompt."""
    opened: dict[int, float] = {}
    """When a conversation last opened with each prefix, from the earliest on."""
    lacked: dict[int, int] = {}
    """For text that most openings of a kind have: the last hour in which one did not."""
    drawn: dict[int, tuple[int, float, int]] = {}
    """By passage of a pool: its uses, which do not fade, and the time and the place at which it was first drawn."""
    replacing: dict[int, tuple[float, float]] = {}
    """By kind of prompt, once a turn has replaced text in its system prompt: how many do so, and how many do not."""
    replaced: dict[int, bool] = {}
    """The chunks and blocks that such turns have dropped or brought."""
    closing_notes: dict[int, int] = {}
    """By kind of prompt: how many of its last blocks a conversation's latest second call has dropped."""
    heads: dict[int, HeadSizes] = {}
    tool_scales: dict[int, float] = {}
    guessed_scales: dict[int, float] = {}
    """By model and tool list: its tokens over what its weight suggests, as reads have shown and as guessed."""
    marked_points: dict[int, bool] = {}
    as_sent: dict[int, Entry] = {}
    shared: dict[int, Entry] = {}
    ends: dict[int, Entry] = {}
    tips: dict[str, Tip] = {}
    continued: dict[str, float] = {}
    """By a tip's name: when it was continued."""
    openings: dict[int, Opening] = {}
    systems: dict[bytes, list[bytes]] = {}
    """By a tip's prefix: each of its system blocks' chunks, or else its hash. Tips share these two, to stay small."""
    uses_of_keys: dict[str, int] = {}
    """By minute and cache key."""
    bursts: dict[float, Burst] = {}
    """By when they began."""

    def move_to(self, hour: int) -> None:
        """Called before each stretch. Forgets what can no longer be read, and the oldest of the rest."""
        if hour - self.hour > _MEMORY_HOURS:
            for table in astuple(self)[1:]:
                table.clear()
        if hour != self.hour:
            self._begin_hour(hour)
        self._forget_continued()
        # Each table loses more than it must, so that this is seldom done.
        if len(self.tips) > _MOST_TIPS:
            self._keep_tips(dict(islice(self.tips.items(), len(self.tips) - _MOST_TIPS * 9 // 10, None)))
        if max(len(self.openings), len(self.systems)) > 2 * len(self.tips):
            self._keep_tips(self.tips)
        tables: tuple[dict[int, Any], ...] = (
            self.opened,
            self.tallies,
            self.bases,
            self.lacked,
            self.drawn,
            self.replaced,
        )
        for table in tables:
            if len(table) > _MOST_OPENED:
                _forget(table, [*table], _MOST_OPENED * 9 // 10)
        if len(self.editions) > _MOST_EDITIONS:
            _forget(self.editions, [*self.editions], _MOST_EDITIONS * 9 // 10)
        if len(self.recurrences) > _MOST_UNITS:
            self._forget_units(_MOST_UNITS * 2 // 3)
        for entries in (self.as_sent, self.shared, self.ends):
            if len(entries) > _MOST_REMEMBERED:
                by_use = sorted((entry.last_used, key) for key, entry in entries.items())
                _forget(entries, [key for _, key in by_use], _MOST_REMEMBERED * 9 // 10)

    def use_key(self, cache_key: str, now: float) -> int:
        """How often it has now been used in this minute."""
        minute = f"{int(now // 60)} {cache_key}"
        uses = self.uses_of_keys[minute] = self.uses_of_keys.get(minute, 0) + 1
        return uses

    def reopen(self, key: int, now: float) -> float | None:
        """The seconds since it last opened a conversation, if that is remembered."""
        before, self.opened[key] = self.opened.pop(key, None), now
        return None if before is None else now - before

    @property
    def forgets_openings(self) -> bool:
        """Whether they come so fast that one may be forgotten while it is still cached."""
        return len(self.opened) >= _MOST_OPENED * 9 // 10

    def add_opening(self, opening: Opening) -> int:
        self.openings.setdefault(key := xxh3_64_intdigest(msgpack.encode(opening)), opening)
        return key

    def _forget_continued(self) -> None:
        """With each goes the entry at its end, unless another call has used that since."""
        for name in [*islice(self.continued, max(0, len(self.continued) - _MOST_CONTINUED))]:
            continued_at = self.continued.pop(name)
            if tip := self.tips.pop(name, None):
                for entries in (self.as_sent, self.ends):
                    if (entry := entries.get(tip.end_key)) and entry.last_used <= continued_at:
                        del entries[tip.end_key]

    def _keep_tips(self, tips: dict[str, Tip]) -> None:
        """And only the openings and system prompts that they refer to."""
        self.tips = tips
        self.openings = {tip.opening: self.openings[tip.opening] for tip in tips.values()}
        self.systems = {tip.prefix: self.systems[tip.prefix] for tip in tips.values()}

    def _begin_hour(self, hour: int) -> None:
        now, self.hour, self.uses_of_keys = hour * 3600, hour, {}
        self._keep_tips({name: tip for name, tip in self.tips.items() if now - tip.time <= tip.keep_for})
        for entries in (self.as_sent, self.shared, self.ends):
            for key in [key for key, entry in entries.items() if now - entry.last_used > entry.keep_for]:
                del entries[key]
        self.opened = {key: time for key, time in self.opened.items() if now - time <= _LONGEST_TTL}
        self.lacked = {key: last for key, last in self.lacked.items() if hour - last <= _MEMORY_HOURS}
        tables: tuple[dict[int, Any], ...] = (
            self.system_blocks,
            self.volatile_holders,
            self.tallies,
            self.bases,
            self.replacing,
            self.closing_notes,
            self.heads,
            self.tool_scales,
            self.guessed_scales,
            self.marked_points,
        )
        for table in tables:
            _forget(table, [*table], _MOST_REMEMBERED // 20)
        # Halving large counts lets a new release's text catch up with the old one's. Small ones fade too, or in time
        # a rare customer's text would count as much as everyone's.
        self.recurrences |= {
            unit: count - min(count, _AMPLE_COUNT) // _FADES_IN_HOURS - max(0, count - _AMPLE_COUNT) // 2
            for unit, count in self.recurrences.items()
            if count >= _FADES_IN_HOURS
        }
        for key, tally in self.tallies.items():
            if tally.openings > _AMPLE_OPENINGS:
                self.tallies[key] = Tally(*(amount / 2 for amount in astuple(tally)))
        self._forget_units(_MOST_REMEMBERED)

    def _forget_units(self, keep: int) -> None:
        if len(counts := self.recurrences) > keep:
            _forget(counts, sorted(counts, key=lambda unit: counts[unit] > 1), keep)


def _forget(table: dict[Any, Any], in_order: list[Any], keep: int) -> None:
    for key in islice(in_order, max(0, len(table) - keep)):
        del table[key]
