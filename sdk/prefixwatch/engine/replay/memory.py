"""All that the replay of one stretch hands to the next."""

from itertools import islice
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest

from prefixwatch.schema.ledger import NONE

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


class Sender(Struct, frozen=True, array_like=True, gc=False):
    """What may set apart calls that send the same text."""

    stream: bytes = b""
    tools: bytes = b""
    prefix: bytes = b""
    back_end: str = ""
    cache_key: str = ""


_ANYONE = Sender()


class Entry(Struct, array_like=True, gc=False):
    """The use of one prefix. A call that marks it leaves it cached, whether by a read or by a write."""

    last_used: float
    burst_began: float
    readable_at: float
    idle_before_burst: float
    keep_for: int
    ttl: int
    tokens: int
    sender: Sender
    """These three describe the call that used it last."""
    sample: tuple[int, ...]
    """Of the cut that it was last used for."""

    def wait(self, now: float) -> float:
        """The TTL that it needs for a call at this time to read it. A write cannot be read at once."""
        idle = now - self.last_used
        return self.idle_before_burst if now < self.readable_at and idle < self.idle_before_burst else idle


def use(
    entries: dict[int, Entry],
    key: int,
    now: float,
    readable_at: float,
    keep_for: int,
    ttl: int = 0,
    tokens: int = 0,
    sender: Sender = _ANYONE,
    sample: tuple[int, ...] = (),
) -> Entry | None:
    """Records a use, and gives the entry as it was."""
    if (before := entries.get(key)) is None:
        began, idle = now, 1e9
    elif now < before.readable_at:
        began, idle = before.burst_began, before.idle_before_burst
        if before.readable_at < readable_at:
            readable_at = before.readable_at
    else:
        began, idle = now, now - before.last_used
    entries[key] = Entry(now, began, readable_at, idle, keep_for, ttl, tokens, sender, sample)
    return before


class Cut(Struct, array_like=True, gc=False):
    """A prefix that conversations may share."""

    key: int
    lead: int
    """Another key, under which a call of an earlier stretch may have left it, or 0."""
    weight: float
    """Its bytes, with those of tools weighted by their density."""
    sample: tuple[int, ...] = ()
    """The greatest of its units beyond those in a lead: its own lead, or the one that is its key."""
    causes: tuple[str, ...] = ()
    """The repairs that make it a prefix."""
    moves_text: bool = False
    only_with: int = NONE
    """SHORT or LONG, if a breakpoint with the other TTL belongs elsewhere."""


class Opening(Struct, array_like=True, gc=False):
    kin: int
    as_sent: list[Cut]
    repaired: list[Cut]
    """Where a breakpoint belongs, with each TTL. An automatic cache has one for each degree of sharing."""
    recurring_weight: float
    """Of the prefix that recurs as the text stands."""
    family: int
    """Stands for the fixed part of the system prompt, if it has one."""
    varying_weight: float
    """Of the rest of the system prompt."""
    forerunner: Cut | None = None
    """Where later openings may show that less is shared: all that it wrote, for the next to find its own part in.
    With causes, it serves only repaired prompts, whose order says nothing."""
    is_unsorted: bool = False
    """It has passages from a pool, and putting them in order would lose the prefixes that it has now."""
    sorted_head: int = 0
    """If some of those are in its system prompt: the key of its tools and system prompt, once they are in order."""


class Tally(Struct, array_like=True, gc=False):
    """Of the openings under one rule, to choose between marking what all of them share and marking all that recurs."""

    deeper: float = 0
    others: float = 0
    """How many have more that recurs than all share, and how many do not."""
    gain: float = 0
    long_gain: float = 0
    """From marking all that recurs, with the short TTL and with the long one, before the others' writes."""
    share: float = 0
    shallow_weight: float = 0
    """Summed over the deeper ones: the share of the prompt that recurs, and the weight of what all share."""

    @property
    def openings(self) -> float:
        return self.deeper + self.others


class Forms(Struct, array_like=True, gc=False):
    """Of a system block that holds dates, numbers or ids. The first three are the last form's."""

    exact: bytes
    chunks: bytes
    lines: bytes
    is_volatile: bool
    """Whether forms differ by a few values alone."""
    in_all: frozenset[int]
    """The chunks that every form has had."""


class Edition(Struct, array_like=True, gc=False):
    """One wording of a system prompt."""

    lineage: int
    tools: int
    fixed: frozenset[int]
    """The units that all its openings have had."""
    number: int = 0
    hour: int = 0
    """In which an edit began it."""
    openings: int = 0


class Base(Struct, array_like=True, gc=False):
    """What all the openings of a kind share, and the hour that last showed it."""

    length: int
    weight: float
    key: int
    hour: int


class Tip(Struct, array_like=True, gc=False):
    """What a call's children need of it."""

    time: float
    keep_for: int
    prefix: bytes
    back_end: str
    length: int
    chain: int
    without_notes: tuple[int, ...]
    """The hash and the tokens of its history less its last block, then less two, where those may be passing notes."""
    total: int
    end_tokens: int
    end_key: int
    """Of its prefix up to its last stored block."""
    left: int
    ttl: int
    """What it left in the cache as it was sent, and for how long."""
    opening: int
    """Its key in `Memory.openings`."""
    carried: dict[str, int] | None
    """For each repair, the tokens by which it would have made the prompt longer."""
    has_audio: bool
    depth: int = 0
    """How many calls its conversation has had."""


class Burst(Struct, array_like=True, gc=False):
    """First calls that were sent at once, on a cold cache or after a single call on one."""

    calls: int
    has_gained: tuple[bool, bool]
    """By that call, under each TTL."""


class Memory(Struct):
    hour: int = 0
    recurrences: dict[int, int] = {}
    """How many conversations each chunk, block or tool list has opened."""
    system_blocks: dict[int, Forms] = {}
    """By masked hash."""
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
    dropped: dict[int, bool] = {}
    """The chunks and blocks that such turns have dropped or brought."""
    closing_notes: dict[int, int] = {}
    """By kind of prompt: how many of its last blocks a conversation's latest second call has dropped."""
    heads: dict[int, HeadSizes] = {}
    tool_scales: dict[int, float] = {}
    """By model and tool list: by how much reads have shown its tokens to differ from what its weight suggests.
    Until they do, a guess stands under the key with its last bit flipped."""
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
            self.dropped,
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
            self.tallies,
            self.bases,
            self.replacing,
            self.closing_notes,
            self.heads,
            self.tool_scales,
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
