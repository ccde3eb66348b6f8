"""An opening's units in some order, and the places in it where a shared prefix may end."""

from array import array
from collections.abc import Callable, Sequence
from heapq import nlargest
from itertools import accumulate, groupby
from math import inf
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.records import Cut, Tally
from prefixwatch.engine.replay.tallies import Tallies
from prefixwatch.schema.ledger import LONG, SHORT

_READ_SAVES, _WRITE_COSTS, _LONG_WRITE_COSTS = 0.9, 0.25, 1.0
"""Of the input price. Only to choose between places, never to price."""
_WORTH_SPLITTING = _WORTH_ORDERING = 0.05
_MOSTLY = 0.7
WORTH_MARKING, WORTH_MOVING = 2048, 256  # bytes
HIDDEN_AT_EDGE = 96
"""Bytes of fixed text that share a chunk with the varying text beside them, on average at the least."""
_UNFINISHED = 2
"""Tells a lead from the key of the same units."""
_SAMPLED = 12


class Terms(NamedTuple):
    """What marking a prefix gains and costs."""

    ttls: tuple[int, int]
    is_written: bool
    """Conversations go on, so a breakpoint at their end pays to write it in any case."""
    long_pauses: float
    """For each conversation, its turns that only the long TTL lasts until."""

    def in_vain(self, ttl: int) -> float:
        """What it costs to mark text that no other conversation reads."""
        cost = (_LONG_WRITE_COSTS if ttl == LONG else _WRITE_COSTS) - _WRITE_COSTS * self.is_written
        return max(0, cost - self.long_pauses * (_READ_SAVES + _WRITE_COSTS)) if ttl == LONG else cost

    def gains(self, weight: float, pause: float | None) -> tuple[float, float]:
        """With each TTL, if it has lain unused for so long, or for longer than is remembered."""
        idle = inf if pause is None else pause
        short = (_READ_SAVES + _WRITE_COSTS) * (idle <= self.ttls[0]) - self.in_vain(SHORT)
        long = (_READ_SAVES + _LONG_WRITE_COSTS) * (idle <= self.ttls[1]) - self.in_vain(LONG)
        return short * weight, long * weight


class Layout:
    def __init__(
        self,
        units: Sequence[int],
        weights: Sequence[float],
        counts: Sequence[int],
        stops: Sequence[int],
        is_known: Callable[[int], bool],
        *,
        is_automatic: bool,
        terms: Terms,
    ) -> None:
        """`counts` never rise, and end at a rival.

        `stops` are the ends of blocks, where a breakpoint needs no block to be split.
        `is_known` tells whether an earlier stretch had a unit.
        """
        self.units, self.ends, self._is_automatic = units, [0.0, *accumulate(weights)], is_automatic
        self._terms, self._has_rivals = terms, len(counts) < len(units)
        self.levels: list[int] = []
        """The lengths at which fewer conversations go on alike."""
        self.wide = self.deep = length = 0
        """What at least half as many share as share anything, and what it pays best to mark."""
        self._gains = {0: 0.0}
        self._kin_rule: int | None = None
        self._base = 0
        """What all of its kin share."""
        self._is_known = is_known
        self._starts: dict[int, int] = {}
        """For each place that may be marked, where its level begins."""
        self.pauses: dict[int, float | None] = {}
        """For each of those, the seconds since a conversation last opened with the text before it."""
        for count, run in groupby(counts):
            if count < 2:
                break
            start, length = length, length + len(list(run))
            stop = max((stop for stop in stops if stop <= length), default=0)
            place = stop if self.ends[length] - self.ends[stop] < _WORTH_SPLITTING * self.ends[length] else length
            self.levels.append(length)
            self._starts.setdefault(place, start)
            self._gains.setdefault(place, self._gain(place, 1 if is_known(units[length - 1]) else 1 - 1 / count))
            if self._gains[place] > self._gains[self.deep]:
                self.deep = place
            self.wide = self.deep if 2 * count >= counts[0] else self.wide
        if self.deep == self.wide and not is_automatic:  # even a rare return counts for the rule
            least = (1 + _WORTH_SPLITTING) * self.ends[self.deep]
            self.deep = min((place for place in self._gains if self.ends[place] > least), default=self.deep)

    def _gain(self, place: int, reads: float) -> float:
        """For each call, if this share of them finds the prefix cached. An automatic cache has all shorter ones too."""
        if self._is_automatic:
            return self._gains[self.deep] + (self.ends[place] - self.ends[self.deep]) * _READ_SAVES * reads
        return self.ends[place] * (_READ_SAVES * reads - _WRITE_COSTS * (1 - reads))

    def use(self, kin: int, now: float, memory: Memory) -> None:
        """Finds how long each prefix has lain unused. A customer's text is worth no marking if it is back too late."""
        for place, start in self._starts.items():
            since_lead = memory.reopen(self._lead(start) ^ kin, now)
            pause = memory.reopen(self.key(place) ^ kin, now)
            if pause is None and self._is_known(self.units[place - 1]):
                pause = 0 if since_lead is None and (memory.forgets_openings or not start) else since_lead
            self.pauses[place] = pause
        memory.reopen(self._lead(max(self.levels, default=0)) ^ kin, now)

    def use_by_last_unit(self, lineage: int, now: float, memory: Memory, *, has_changed: bool) -> None:
        """A slow clock's first change gives the text that it stands in other units, though that text is no colder."""
        for place, pause in self.pauses.items():
            since_unit = memory.reopen(self.units[place - 1] ^ lineage, now)
            self.pauses[place] = since_unit if has_changed and not pause else pause

    def weigh(self, template: int, tallies: Tallies) -> None:
        self._count(tallies.to_add_to(template), self.wide, self.deep, self.ends[self.deep])

    def join(self, rule: int, common: int) -> None:
        """`common` is the length of the kin's base."""
        self._base = max(place for place in self._gains if place <= common)
        self._kin_rule = rule if self.ends[self._base] >= WORTH_MARKING else None

    def weigh_with_kin(self, template: int, tallies: Tallies) -> None:
        if self._kin_rule:
            deepest = self.deep, self.ends[self.deep]
            if self.wide > self._base:
                deepest = max(self._by_rule(template, tallies, ttl, self.wide) for ttl in (SHORT, LONG))
            self._count(tallies.to_add_to(self._kin_rule), self._base, *deepest)

    def is_past_base(self, weight: float) -> bool:
        """Whether a breakpoint there holds text that only some of its kin share."""
        base = self.ends[self._base or self.wide]
        return weight - base > max(_WORTH_SPLITTING * base, WORTH_MARKING / 2)

    def choose(self, template: int, tallies: Tallies, ttl: int) -> tuple[int, float]:
        """The length and the weight before the breakpoint, by one rule for all of the template's calls.

        If the rule is to mark, say, a document that is often asked about again, it also marks one that never is.
        """
        if self._kin_rule:
            mark = self._by_rule(self._kin_rule, tallies, ttl, self._base)
            if self._base in (mark[0], self.wide):
                return mark
        return self._by_rule(template, tallies, ttl, self.wide)

    def repays(self, template: int, tallies: Tallies, ttl: int, weight: float) -> bool:
        """Whether a miss here makes up for what the earlier stretches gained by marking less."""
        before, now = tallies.before_and_now(rule := self._kin_rule or template)
        missed = weight * (_READ_SAVES + (_LONG_WRITE_COSTS if ttl == LONG else _WRITE_COSTS))
        return self.is_past_base(weight) and tallies.repays((rule, ttl), -self._advantage(before, now, ttl), missed)

    def _advantage(self, tally: Tally, latest: Tally, ttl: int) -> float:
        """Of marking all that recurs, over marking what all share."""
        usual = self.ends[-1] * latest.share / (latest.deeper or 1)
        in_vain = _WORTH_ORDERING if self._is_automatic else self._terms.in_vain(ttl)
        return (tally.long_gain if ttl == LONG else tally.gain) - tally.others * usual * in_vain

    def _count(self, tally: Tally, shallow: int, length: int, weight: float) -> None:
        short, long = self._gains_by_ttl(length, weight) if length > shallow else (0, 0)
        if length > shallow:
            tally.deeper += 1
            tally.share += weight / self.ends[-1]
            tally.shallow_weight += self.ends[shallow]
        else:
            tally.others += 1
        if length > shallow or not self._is_automatic:  # a breakpoint that is further on gives up the shallow one
            short_lost, long_lost = self._gains_by_ttl(shallow, self.ends[shallow])
            tally.gain += short - short_lost
            tally.long_gain += long - long_lost

    def _gains_by_ttl(self, length: int, weight: float) -> tuple[float, float]:
        if self._is_automatic:
            return self._gains[length], self._gains[length]
        return self._terms.gains(weight, self.pauses.get(length))

    def _by_rule(self, rule: int, tallies: Tallies, ttl: int, shallow: int) -> tuple[int, float]:
        before, tally = tallies.before_and_now(rule)
        if not tally.deeper:
            return shallow, self.ends[shallow]
        usual = self.ends[-1] * tally.share / tally.deeper
        # Where the past alone says otherwise, the clearer of the two decides. Either would err by the other's margin.
        pays = self._advantage(tally, tally, ttl) + self._advantage(before, tally, ttl) * tallies.is_settled(rule) > 0
        # Where what all share is too short to cache, the other choice is no breakpoint, which is a policy of its own.
        if not pays and (self._is_automatic or self.ends[shallow] >= WORTH_MARKING):
            return shallow, self.ends[shallow]
        # A document that all the calls so far ask about cannot be told from the text before it, except by its size.
        with_document = max(_MOSTLY * usual, (1 + _WORTH_SPLITTING) * tally.shallow_weight / tally.deeper)
        if self.deep > shallow or self.ends[self.deep] >= with_document:
            return self.deep, self.ends[self.deep]
        if self.ends[deepest := max(self._gains)] >= with_document:  # it has recurred, if too seldom to pay by itself
            return deepest, self.ends[deepest]
        return len(self.units), usual

    def key(self, length: int) -> int:
        return key_of(self.units[:length])

    def cut(self, length: int, weight: float, every_unit: Sequence[int], only_with: int, forerunner: int) -> Cut:
        """`every_unit` has those too for which this layout's last one stands. `forerunner` is the key of one, or 0.

        A call that marks a document before it is seen to recur cannot tell where it ends. So it leaves it under a
        key of all that is known to recur and one unit more, which is the lead of those who come later.
        """
        if length == len(self.units) and length not in self._starts and not self._has_rivals:
            known = max(self.levels, default=0)
            rest = set(every_unit).difference(self.units[:known])
            return Cut(self._lead(known), 0, weight, sample_of(rest), only_with=only_with)
        if length >= self.deep and length > self.wide and length in self._starts:
            start = self._starts[length]
            document = set(self.units[start:length])
            return Cut(self.key(length), self._lead(start), weight, sample_of(document), only_with=only_with)
        if forerunner and all(map(self._is_known, self.units[:length])):
            return Cut(self.key(length), forerunner, weight, sample_of(set(self.units[:length])), only_with=only_with)
        return Cut(self.key(length), 0, weight, only_with=only_with)

    def _lead(self, known: int) -> int:
        return self.key(known + 1) ^ _UNFINISHED


def key_of(units: Sequence[int]) -> int:
    return xxh3_64_intdigest(array("Q", units))


def may_hold(earlier: tuple[int, ...], later: tuple[int, ...]) -> bool:
    """By their samples. Passages that recur in other company share a lead, but no one call has left them all."""
    least = earlier[-1] if len(earlier) == _SAMPLED else 0
    return all(unit in earlier for unit in later if unit >= least)


def sample_of(units: set[int]) -> tuple[int, ...]:
    return tuple(nlargest(_SAMPLED, units))
