"""Openings that draw passages or examples from a pool, and so share a prefix only as far as they drew the same ones.

The rule that a program can follow is to send them in one order, and to mark the first so many: that is the *depth*.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt
from operator import attrgetter
from statistics import fmean, pvariance
from typing import NamedTuple

from msgspec.structs import replace

from prefixwatch.engine.replay.draws import DEEPEST, FEWEST_CHUNKS, Draw, Passage
from prefixwatch.engine.replay.layout import WORTH_MARKING, Terms, key_of
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.records import Cut, Tally
from prefixwatch.engine.replay.sharing import Sharing
from prefixwatch.schema.ledger import LONG, SHORT, PoolRule

_LIKE_SIZE, _SAME_SIZE = 0.4, 0.8
_IN_NEW_COMPANY, _OUT_OF_ORDER = 0.25, 0.1
"""The shares of a kin's openings that show a pool, and that it is unsorted."""
_UNEVEN = 1.5
_COMPANY, _ORDER, _AS_SENT, _REPAIRED = range(4)
"""They tell a kin's keys apart."""
_uses = attrgetter("uses")
_Pauses = dict[int, float | None]
"""By a cut's key: the seconds since a conversation last opened with it."""


class Pooled(NamedTuple):
    """What its pool's rule makes of one opening."""

    draw: Draw
    in_order: Sequence[Passage]
    rules: dict[int, PoolRule]
    """By TTL."""
    as_sent: list[Cut]
    repaired: list[Cut]
    pauses: tuple[_Pauses, _Pauses] = ({}, {})
    """As it was sent, and once it is repaired. Empty unless earlier stretches alone decide the depth."""

    def shared_units(self, ttl: int) -> set[int]:
        return self.draw.fixed.union(*(one.units for one in self.in_order[: self.rules[ttl].repaired_depth]))


class Pool:
    """A kin's openings in one stretch, and the times when they were sent."""

    def __init__(self, kin: int, draws: Sequence[Draw], times: Sequence[float], sharing: Sharing) -> None:
        self._kin, self._draws, self._times = kin, draws, times
        self._memory, self._tallies = sharing.memory, sharing.tallies
        company, order = (self._tallies.to_add_to(key_of((kin, of))) for of in (_COMPANY, _ORDER))
        for draw, now in zip(draws, times, strict=True):
            _vote(company, _is_in_new_company(draw, kin, self._memory, now))
            _vote(order, _is_out_of_order(draw, kin, self._memory, now))
        self.exists = company.deeper > max(1, _IN_NEW_COMPANY * company.openings)
        self._sorts = order.deeper > max(1, _OUT_OF_ORDER * order.openings)

    def with_automatic_cache(self) -> list[Pooled]:
        rules = dict.fromkeys((SHORT, LONG), PoolRule(self._sorts, 0, 1))
        return [
            Pooled(draw, order, rules, draw.cuts_as_sent(), _of_use(draw.cuts_repaired(order, sorts=self._sorts)))
            for draw, order in self._in_order()
        ]

    def with_breakpoints(self, terms: Terms, least: float) -> list[Pooled]:
        """No prefix is cached that weighs under `least`."""
        ordered = self._in_order()
        usual = fmean([one.weight for draw in self._draws for one in draw.passages] or [WORTH_MARKING])
        as_sent = [draw.padded(draw.cuts_as_sent(), usual) for draw in self._draws]
        repaired = [draw.padded(draw.cuts_repaired(order, sorts=self._sorts), usual) for draw, order in ordered]
        unmoved, unmoved_pauses = self._depths(_AS_SENT, as_sent, terms, least)
        moved, moved_pauses = self._depths(_REPAIRED, repaired, terms, least)
        pauses = zip(unmoved_pauses, moved_pauses, strict=True)
        rules = {ttl: PoolRule(self._sorts and moved[ttl] > 0, unmoved[ttl], moved[ttl]) for ttl in (SHORT, LONG)}
        return [
            Pooled(draw, order, rules, _marked(own, unmoved), _of_use(_marked(better, moved)), idle)
            for (draw, order), own, better, idle in zip(ordered, as_sent, repaired, pauses, strict=True)
        ]

    def _in_order(self) -> list[tuple[Draw, Sequence[Passage]]]:
        """Where uses differ by little more than chance, an order that went by them would gain from hindsight alone."""
        drawn, kin = self._memory.drawn, self._kin
        for draw, now in zip(self._draws, self._times, strict=True):
            for place, passage in enumerate(draw.passages):
                count, time, first_place = drawn.pop(passage.last_unit ^ kin, (0, now, place))
                drawn[passage.last_unit ^ kin] = count + 1, time, first_place
        uses = [drawn[key][0] for key in {one.last_unit ^ kin for draw in self._draws for one in draw.passages}]
        is_uneven = bool(uses) and pvariance(uses) > _UNEVEN * fmean(uses)

        def rank(passage: Passage) -> tuple[int, float, int]:
            """Not by its hash, which differs between a server and the command line."""
            count, time, place = drawn[passage.last_unit ^ kin]
            return -count * is_uneven, time, place

        return [(draw, sorted(draw.passages, key=rank) if self._sorts else draw.passages) for draw in self._draws]

    def _depths(
        self, variant: int, rows: Sequence[Sequence[Cut]], terms: Terms, least: float
    ) -> tuple[dict[int, int], list[_Pauses]]:
        """The one that pays best with each TTL, and each row's pauses."""
        rules = [key_of((self._kin, variant, depth)) for depth in range(DEEPEST + 1)]
        tallies, every_pause = [*map(self._tallies.to_add_to, rules)], []
        for cuts, now in zip(rows, self._times, strict=True):
            pauses = {key: self._memory.reopen(key ^ rules[0], now) for key in dict.fromkeys(cut.key for cut in cuts)}
            every_pause.append(pauses)
            for cut, tally in zip(cuts, tallies, strict=True):
                short, long = terms.gains(cut.weight * (cut.weight >= least), pauses[cut.key])
                tally.gain, tally.long_gain = tally.gain + short, tally.long_gain + long
                _vote(tally, cut.weight >= least)
        decided = [self._tallies.to_decide_by(rule) or Tally() for rule in rules]
        # To mark what is mostly too short to cache is to send no breakpoint, which is a policy of its own.
        depths = [depth for depth, tally in enumerate(decided) if tally.deeper >= tally.others] or [0]
        short, long = (max(depths, key=lambda depth: getattr(decided[depth], of)) for of in ("gain", "long_gain"))
        return {SHORT: short, LONG: long}, every_pause if self._tallies.is_settled(rules[0]) else [{}] * len(rows)


def _marked(cuts: Sequence[Cut], depths: dict[int, int]) -> list[Cut]:
    if depths[SHORT] == depths[LONG]:
        return [cuts[depths[SHORT]]]
    return [replace(cuts[depths[ttl]], only_with=ttl) for ttl in sorted(depths, key=depths.__getitem__)]


def _of_use(repaired: list[Cut]) -> list[Cut]:
    return repaired if any(cut.causes for cut in repaired) else []


def _vote(tally: Tally, answer: bool | None) -> None:
    tally.deeper += answer is True
    tally.others += answer is False


def _is_in_new_company(draw: Draw, kin: int, memory: Memory, now: float) -> bool | None:
    """Whether its rarest passage last came with others, as a customer's document never does. None if it is new."""
    least = _LIKE_SIZE * max((one.weight for one in draw.passages), default=0)
    alike = [one for one in draw.passages if one.weight >= least]
    if len(alike) < 2 or sum(one.weight for one in alike) < WORTH_MARKING / 2:
        return False
    commonest, rarest = max(alike, key=_uses), min(reversed(alike), key=_uses)
    # A rubric is commoner than the transcript that it judges, yet belongs behind it.
    if len(alike) == 2 and commonest.weight < _SAME_SIZE * rarest.weight:
        return False
    names = [one.last_unit for one in alike]
    together = memory.reopen(key_of((kin, _COMPANY, *names)), now)
    alone = {name: memory.reopen(key_of((kin, _COMPANY, name)), now) for name in names}[rarest.last_unit]
    return None if alone is None else together != alone


def _is_out_of_order(draw: Draw, kin: int, memory: Memory, now: float) -> bool | None:
    """Whether two neighbours have also come the other way round, or the second is clearly the commoner."""
    is_known = is_reversed = False
    for one, later in pairwise(draw.passages):
        is_known |= memory.reopen(key_of((kin, _ORDER, one.last_unit, later.last_unit)), now) is not None
        is_reversed |= key_of((kin, _ORDER, later.last_unit, one.last_unit)) in memory.opened
        if len(one.units) >= FEWEST_CHUNKS:  # a shorter one is seen only behind some neighbours, and so counts too few
            is_reversed |= later.uses > one.uses + 3 * sqrt(one.uses + later.uses)
    return is_reversed if is_known or is_reversed else None
