"""What the window that used to trim histories would make of later conversations."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from prefixwatch.engine.replay.breaks import Broken, Shortening, place_of, shape_of
from prefixwatch.engine.replay.merging import total_of
from prefixwatch.engine.replay.shapes import ByDepth, Trend, depths_with, later_turns, opening_tokens, total_in
from prefixwatch.schema.ledger import CONTINUES

_EVEN = 0.98
"""A window of messages drops as many as it gains. One of tokens now and then drops more.
Either always drops more if it leaves a reserve for several turns."""
_MISS_OVER_PREMIUM = 1.1
"""Roughly, as a read costs about a tenth."""


class _Refit(NamedTuple):
    """How a window takes turns of another size."""

    scale: float
    extra: float
    """A full history is so many times as long, and so many tokens more."""
    pace: float = 1
    head_start: float = 0
    """It fills so many times as fast, and as if it were so many turns ahead."""
    frequency: float = 1


class Window:
    """How often one kind of prompt was trimmed at each depth, and to what size."""

    def __init__(self, turns: ByDepth, trimmed: Broken) -> None:
        self._trimmed, self._old, self._first = trimmed, total_in(turns, CONTINUES), opening_tokens(turns)
        # From the median trim on, the window is full. Those calls also stand for any that go deeper than they did.
        so_far = zip(turns, accumulate(one.trims for one in turns.values()), strict=True)
        full = next(depth for depth, trims in so_far if 2 * trims >= self._old.trims)
        self._turns = {depth: one for depth, one in turns.items() if depth < full}
        self._turns[full] = total_of(one for depth, one in turns.items() if depth >= full)
        self._spared = Trend(turns, lambda one: (one.spared, one.trims))
        """It grows where each turn leaves something behind, such as a cleared tool result."""

    def cut(self, turns: ByDepth, warmth: float, *, reads_spared: bool) -> Shortening:
        """These calls read the share `warmth` of what they could. An automatic cache also reads what a trim spares."""
        cuts = (self._cut(turns, refit, warmth, reads_spared=reads_spared) for refit in self._refits(turns))
        return min(cuts, key=lambda cut: cut.read - _MISS_OVER_PREMIUM * cut.sent)

    def _cut(self, turns: ByDepth, refit: _Refit, warmth: float, *, reads_spared: bool) -> Shortening:
        old, new, depths = self._old, total_in(turns, CONTINUES), [*self._turns]
        before, after = shape_of(old), shape_of(new)
        floor = place_of(self._trimmed.read_behind(before.head), before[:2], after[:2])
        sent = readable = read = 0.0
        for depth, calls in later_turns(turns):
            old_depth = round(1 + refit.head_start + (depth - 1) * refit.pace)
            then, now = self._turns[depths[max(1, bisect_right(depths, old_depth)) - 1]], turns[depths_with(depth)[0]]
            if then.trims:
                rate, spared = min(1, refit.frequency * then.mean(then.trims)), self._spared.at(depth)
                extra = refit.extra + spared - then.spared / then.trims
                history = max(refit.scale * then.mean(then.history) + extra, spared + new.mean(new.asked))
                intact = refit.scale * (then.kept / (then.calls - then.trims or 1) + old.mean(old.added)) + extra
                unkept = now.mean(now.kept) - (1 - rate) * max(0, intact - new.mean(new.added))
                still_read = floor + reads_spared * (spared - old.spared / old.trims)
                sent += calls * (now.mean(now.history) - history)
                readable += calls * unkept
                read += calls * (unkept + (rate - now.mean(now.trims)) * (after.head - still_read))
        at_stake = new.kept + (new.calls - new.trims) * (after.head - floor)
        beyond_floor = max(0, warmth * new.readable - floor * new.calls)
        return Shortening(sent, readable, read * beyond_floor / at_stake if at_stake > 0 else 0)

    def _refits(self, turns: ByDepth) -> Iterator[_Refit]:
        """As a window of messages, as one of tokens, or as both if its trims do not tell which it was."""
        old, new, first = self._old, total_in(turns, CONTINUES), opening_tokens(turns)
        added, old_added = max(1, new.mean(new.added)), max(1, old.mean(old.added))
        size, even = added / old_added, old.even_trims / old.trims
        if not 1 - _EVEN < even < _EVEN:  # larger turns make the former larger, but for its two ends
            yield _Refit(size, new.mean(new.asked) - size * old.mean(old.asked) + (1 - size) * old.spared / old.trims)
        if even < _EVEN:  # they fill the latter sooner, and leave more of it empty
            full = self._turns[max(self._turns)]
            # A trim drops a part that grows with the turns, and maybe a fixed reserve, which large turns use up sooner.
            grows = min(1, max(2 * even, full.mean(full.trims)))
            head_start = (first - self._first) / old_added if first and self._first else 0
            yield _Refit(1, (old_added - added) / 2, size, head_start, size / (1 - grows + grows * size))
