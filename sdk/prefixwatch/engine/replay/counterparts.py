"""Finds what each kind of prompt was in a fault's time. It may have struck only some, whose traffic can change."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache

from prefixwatch.engine.replay.merging import total_of
from prefixwatch.engine.replay.shapes import DEPTHS, RARE, RARE_SHARE, ByDepth
from prefixwatch.schema.turns import Turns

ByKind = Mapping[int, ByDepth]

_OTHERS, _MOST_KINDS = -1, 8
_SAME_SIZE = 0.02


class Counterparts:
    """Those of a fault's last week."""

    def __init__(self, turns: Mapping[int, Turns]) -> None:
        self._turns, self._least = turns, RARE_SHARE * total_of(turns.values()).calls
        totals = {kind: total_of(own.values()) for kind, own in by_kind(turns).items() if kind != _OTHERS}
        ample = {kind: total for kind, total in totals.items() if total.calls > self._least}
        self._common = {kind: total for kind, total in ample.items() if kind != RARE}
        # Prompts of one size may differ only in the fault, and be one kind once that is fixed.
        self._numbers = {kind: RARE if kind == RARE else self._of_that_size(total) for kind, total in ample.items()}
        self._among = cache(self._find)

    def counterpart(self, kind: int, kinds: ByKind) -> ByDepth:
        """Of one of some later kinds: itself as it was, or else those that have gone, the rare ones, or the whole."""
        known = {one: self._recognised(one, own) for one, own in kinds.items()}
        return self._among(known[kind], frozenset({RARE, *known.values()}))

    def _find(self, kind: int, present: frozenset[int]) -> ByDepth:
        then = _grouped(self._turns, {own: number for own, number in self._numbers.items() if number in present})
        ample = (then[one] for one in (kind, RARE) if total_of(then.get(one, {}).values()).calls > self._least)
        return next(ample, None) or _grouped(self._turns, {})[_OTHERS]

    def _recognised(self, kind: int, turns: ByDepth) -> int:
        """A prompt's number also depends on the text that others share with it, so its size may have to tell."""
        return self._numbers[kind] if kind in self._numbers else self._of_that_size(total_of(turns.values()))

    def _of_that_size(self, own: Turns) -> int:
        for kind, one in self._common.items():
            gap = abs(own.mean(own.tools) - one.mean(one.tools)) + abs(own.mean(own.head) - one.mean(one.head))
            if gap <= _SAME_SIZE * own.mean(own.head):
                return kind
        return _OTHERS


def by_kind(turns: Mapping[int, Turns]) -> ByKind:
    calls = Counter[int]()
    for key, one in turns.items():
        calls[key // DEPTHS] += one.calls
    return _grouped(turns, {kind: kind for kind, _ in calls.most_common(_MOST_KINDS)})


def _grouped(turns: Mapping[int, Turns], numbers: Mapping[int, int]) -> ByKind:
    """By these numbers for their kinds, or `_OTHERS`, and then in order of depth."""
    found: defaultdict[int, dict[int, Turns]] = defaultdict(dict)
    for depth, kind, one in sorted((key % DEPTHS, key // DEPTHS, one) for key, one in turns.items()):
        own = found[numbers.get(kind, _OTHERS)]
        own[depth] = total_of([own[depth], one]) if depth in own else one
    return found
