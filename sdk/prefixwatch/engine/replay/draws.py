"""An opening as fixed text and *passages*, which are the other texts in it that recur."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, groupby
from statistics import median, median_low
from typing import NamedTuple

from msgspec.structs import replace

from prefixwatch.engine.replay.layout import HIDDEN_AT_EDGE, WORTH_MOVING, Layout, key_of
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.records import Cut
from prefixwatch.engine.replay.sharing import Part, without_values

DEEPEST = 10
_FIRST_LOOK = 100  # openings
_AMPLE_OPENINGS, _NEARLY_ALL = 16, 0.8
FEWEST_CHUNKS, _OF_THE_USUAL, _EDGES = 5, 0.25, 768
"""The chunks at a passage's edges vary with its neighbours. They are no passage, and add up to so many bytes."""


class Passage(NamedTuple):
    uses: int
    last_unit: int
    weight: float
    units: Sequence[int]
    hidden: int
    """The bytes of its end that share a chunk with what follows."""


class Draw:
    def __init__(
        self,
        parts: Sequence[Part],
        as_sent: Layout,
        counts: Mapping[int, int],
        fixed: set[int],
        last_units: Collection[int] = (),
        shortest: float = 0,
    ) -> None:
        by_part = [[*without_values(part)] for part in parts]
        units, weights = zip(*(pair for pairs in by_part for pair in pairs), strict=True)
        found, ends = [*map(counts.__getitem__, units)], [0.0, *accumulate(weights)]
        stops, self.fixed = {0, *accumulate(map(len, by_part))}, fixed
        self.passages: list[Passage] = []
        self._as_sent, self.fixed_weight, self.lead = as_sent, 0.0, 0
        """`lead` is the length of the fixed text that comes first."""
        start = before = 0
        is_leading = True
        ended = accumulate(map(last_units.__contains__, units), initial=0)
        for (count, is_fixed, _), run in groupby(zip(found, map(fixed.__contains__, units), ended, strict=False)):
            stop = start + (length := len(list(run)))
            is_peak = found[start - 1] < count > found[stop % len(found)]
            if is_fixed:
                follows_passage = self.passages and ends[start] - ends[before] <= _EDGES
                self.fixed_weight += ends[stop] - ends[before if follows_passage else start]
                self.lead, before = stop if is_leading else self.lead, stop
            elif count < 2:
                is_leading = False
            elif (length >= shortest and (is_peak or length >= FEWEST_CHUNKS)) or stops.issuperset((start, stop)):
                edge = 0 if start in stops else ends[start] - ends[before]
                weight = ends[stop] - ends[start] + min(edge, _EDGES)
                hidden = 0 if stop in stops else HIDDEN_AT_EDGE
                self.passages.append(Passage(count, units[stop - 1], weight, units[start:stop], hidden))
                is_leading, before = False, stop
            start = stop
        self._causes = ("system.volatile",) * any(part.masked for part in parts)
        self._causes += ("varying_first",) * (self.fixed_weight - ends[self.lead] > WORTH_MOVING)
        self.lead = min(self.lead, max(as_sent.levels, default=0))

    def cuts_as_sent(self) -> list[Cut]:
        """After the fixed text, and after each passage."""
        layout, weight = self._as_sent, self.fixed_weight
        cuts = [Cut(layout.key(self.lead), 0, layout.ends[self.lead])]
        for passage in self.passages[:DEEPEST]:
            weight += passage.weight
            if passage.last_unit in layout.units:  # unless it stands for a block without its volatile values
                length = layout.units.index(passage.last_unit) + 1
                cuts.append(Cut(layout.key(length), 0, min(weight, layout.ends[length]) + passage.hidden))
        return cuts

    def cuts_repaired(self, in_order: Sequence[Passage], *, sorts: bool) -> list[Cut]:
        key, weight = key_of(sorted(self.fixed)), self.fixed_weight
        cuts = [Cut(key, 0, weight, causes=self._causes)]
        causes = tuple(dict.fromkeys(self._causes + ("varying_first",) * sorts))
        for passage in in_order[:DEEPEST]:
            key, weight = key ^ passage.last_unit, weight + passage.weight  # in any order, as a learnt one wavers
            cuts.append(Cut(key, 0, weight + passage.hidden, causes=causes))
        return cuts

    def padded(self, cuts: list[Cut], usual_weight: float) -> list[Cut]:
        """For every depth. A passage that has not recurred is written all the same, and nothing shows where it ends."""
        key, whole = self._as_sent.key(len(self._as_sent.units)), self._as_sent.ends[-1]
        weights = (cuts[-1].weight + more * usual_weight for more in range(1, DEEPEST + 2 - len(cuts)))
        return cuts + [replace(cuts[-1], key=key, weight=min(whole, weight)) for weight in weights]


def draws_of(kin: int, openings: Sequence[tuple[Sequence[Part], Layout]], memory: Memory) -> list[Draw]:
    """A first look at some shows how long passages are, and where one ends whose neighbour is as common."""
    counts, fixed = memory.recurrences, _fixed(kin, [parts for parts, _ in openings], memory)
    seen = [one for opening in openings[:_FIRST_LOOK] for one in Draw(*opening, counts, fixed).passages]
    shortest = _OF_THE_USUAL * median([len(one.units) for one in seen for _ in one.units] or [0])
    last_units = {one.last_unit for one in seen}
    draws = [Draw(*opening, counts, fixed, last_units, shortest) for opening in openings]
    _even_out(draws)
    return draws


def _even_out(draws: Sequence[Draw]) -> None:
    """A text's weight takes in the chunks at its edge, which vary with its neighbour. So each gets its usual one."""
    weights: defaultdict[int, list[float]] = defaultdict(list)
    for draw in draws:
        for passage in draw.passages:
            weights[passage.last_unit].append(passage.weight)
    usual = {unit: median_low(own) for unit, own in weights.items()}
    # A passage that all of them draw is fixed text, whose edge shows only behind another passage.
    least = min(draw.fixed_weight for draw in draws)
    fixed = median_low([draw.fixed_weight for draw in draws if draw.fixed_weight > least + HIDDEN_AT_EDGE] or [least])
    for draw in draws:
        draw.fixed_weight = fixed
        draw.passages = [one._replace(weight=usual[one.last_unit]) for one in draw.passages]


def _fixed(kin: int, openings: Sequence[Sequence[Part]], memory: Memory) -> set[int]:
    """The units that no opening has lacked for a day. A few openings may all have drawn one passage by chance."""
    rows = [{unit for part in parts for unit, _ in without_values(part)} for parts in openings]
    in_all, counts = set.intersection(*rows), memory.recurrences
    least = _NEARLY_ALL * max(map(counts.__getitem__, in_all), default=0)
    memory.lacked |= {unit ^ kin: memory.hour for unit in set.union(*rows) - in_all if counts[unit] >= max(2, least)}
    least *= len(rows) < _AMPLE_OPENINGS
    return {unit for unit in in_all if counts[unit] >= least and unit ^ kin not in memory.lacked}
