"""The shape of an agent's prompts at each depth of its conversations, and what an earlier window would make of it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from prefixwatch.engine.chains import size_of
from prefixwatch.engine.replay.merging import total_of
from prefixwatch.engine.replay.sources import Reach
from prefixwatch.schema.causes import SELDOM_CAUSES
from prefixwatch.schema.ledger import CONTINUES
from prefixwatch.schema.result import Result
from prefixwatch.schema.turns import Turns

_DEPTH_BITS = 3
_NO_TRIM = 0, 0, 0.0
_EVEN = 0.98
"""A window of messages drops as many as it gains. One of tokens now and then drops more."""
_CAUTION = 0.995
"""Where a history begins is an estimate, whose error should not raise a saving."""


class Depths:
    """A ledger's `turns` in the making."""

    def __init__(self) -> None:
        self._lines: defaultdict[int, list[tuple[float, ...]]] = defaultdict(list)

    def add(self, reach: Reach, result: Result) -> None:
        sizes, call, parent = reach.prompt.sizes, reach.prompt.call, reach.parent
        head, total, trim = sizes.head_tokens, sizes.total, _NO_TRIM
        tools = head * sizes.tools / sizes.head if sizes.tools and call.rules.order[0] == "tools" else 0
        added = asked = history = total - head
        if result.parent and (turn := call.last_turn):
            size = 0
            for block in call.fingerprint.history[turn.end :]:  # quicker than `size_of`, for the usual single block
                size += block.size
            asked = history * size / (sizes.rest or 1)
            if parent and reach.is_intact:
                added = total - parent.total
            else:
                added = asked + sizes.added_tokens(size_of(call.fingerprint.history[turn.start : turn.end]))
                trim = _trim(reach, result, added)
        kept = 0 if trim[0] else call.rules.cacheable(round(total - added)) - head
        self._lines[reach.depth if result.parent else 0].append((1, tools, head, history, added, asked, kept, *trim))

    def turns(self) -> dict[int, Turns]:
        found: defaultdict[int, list[tuple[float, ...]]] = defaultdict(list)
        for depth, lines in sorted(self._lines.items()):
            found[depth - depth % _width(depth)] += lines
        return {depth: Turns(*map(round, map(sum, zip(*lines, strict=True)))) for depth, lines in found.items()}


def _width(depth: int) -> int:
    """Of the depths that are summed with it."""
    return 1 << max(0, depth.bit_length() - _DEPTH_BITS)


def _trim(reach: Reach, result: Result, added: float) -> tuple[int, int, float]:
    """As `Turns` ends. An edit that takes out most of a turn is as good as a trim."""
    prompt, parent = reach.prompt, reach.parent
    has_shrunk = parent is not None and prompt.sizes.total - parent.total < added / 2
    for change in result.changes:
        if change.cause in SELDOM_CAUSES or (has_shrunk and change.part == "history"):
            spared = prompt.sizes.tokens_before(prompt.usage.point("history", change.index)) - prompt.sizes.head_tokens
            return 1, parent is not None and parent.length <= len(prompt.call.roles), spared
    return _NO_TRIM


class Shape(NamedTuple):
    """Of the mean call: the tokens up to the end of its tools, of its system prompt, and of all that it could read."""

    tools: float
    head: float
    readable: float


class Broken(NamedTuple):
    """Sums over the calls that a fault broke."""

    calls: int = 0
    head: int = 0
    read: int = 0

    def read_behind(self, head: float) -> float:
        """What one with such a head would still read. An agent's other prompts may be longer or shorter."""
        return self.read * head / self.head if self.head else 0


def shape_of(turns: Mapping[int, Turns], situation: int) -> Shape | None:
    own = total_of(one for depth, one in turns.items() if bool(depth) == (situation == CONTINUES))
    readable = own.head + max(0, own.kept)
    return Shape(own.tools / own.calls, own.head / own.calls, readable / own.calls) if readable else None


def place_of(tokens: float, before: Sequence[float], after: Sequence[float]) -> float:
    """Where a place lies once the parts of a prompt end elsewhere. One near an end keeps its distance from that."""
    for start, end, new_start, new_end in zip((0, *before), before, (0, *after), after, strict=False):
        if tokens < end:
            follows = max(0, min(1, 3 * (tokens - start) / (end - start) - 1))
            shift = follows * (new_end - end) + (1 - follows) * (new_start - start)
            return max(new_start, min(new_end, tokens + shift))
    return tokens + after[-1] - before[-1]


class Window:
    """How histories used to be trimmed: how often at each depth, and to what size."""

    def __init__(self, turns: Mapping[int, Turns], trimmed: Broken, portion: float) -> None:
        """`portion` makes up for mended calls among these."""
        self._trimmed, self._portion = trimmed, portion * _CAUTION
        self._all = every = total_of(one for depth, one in turns.items() if depth)
        self._counts_messages = every.even_trims >= _EVEN * every.trims
        # From the median trim on, the window is full. Those calls also stand for any that go deeper than they did.
        so_far = zip(turns, accumulate(one.trims for one in turns.values()), strict=True)
        full = next(depth for depth, trims in so_far if 2 * trims >= every.trims)
        self._turns = {depth: one for depth, one in turns.items() if depth < full}
        self._turns[full] = total_of(one for depth, one in turns.items() if depth >= full)

    def cut(self, turns: Mapping[int, Turns], shape: Shape, reads: float) -> tuple[Shape, float, float]:
        """Later turns' shape under it, and the shares that it takes of their tokens and of their mean `reads`."""
        every, old, depths = total_of(one for depth, one in turns.items() if depth), self._all, [*self._turns]
        added, old_added = max(1, every.added / every.calls), max(1, old.added / old.calls)
        if self._counts_messages:  # larger turns make it larger, but for its two ends
            size, pace = added / old_added, 1.0
            more = every.asked / every.calls - size * old.asked / old.calls + (1 - size) * old.spared / old.trims
        else:  # they fill it sooner, and leave more of it empty
            size, pace, more = 1, added / old_added, (old_added - added) / 2
        unasked = 1 - old.asked / old.calls / old_added  # the part of a turn that a first call lacks
        dropped = unkept = trims = 0.0
        for least, now in turns.items():
            for depth in range(least, least + (width := _width(least))):
                as_full = round((depth - unasked) * pace + unasked)
                then = self._turns[depths[max(1, bisect_right(depths, as_full)) - 1]]
                if depth and then.trims:
                    scale, intact = now.calls / then.calls, then.calls - then.trims
                    kept = size * then.kept + (more + size * old_added - added) * intact
                    dropped += (now.history - scale * (size * then.history + more * then.calls)) / width
                    unkept += (now.kept - scale * kept) / width
                    trims += (scale * then.trims - now.trims) / width
        head, trimmed = old.head / old.calls, self._trimmed
        floor = place_of(trimmed.read_behind(head), (old.tools / old.calls, head), shape[:2])
        its_head = trimmed.head / (trimmed.calls * head) if trimmed.head else 1
        lost = self._portion * (unkept + trims * its_head * (shape.head - floor))
        at_stake = every.kept + (every.calls - every.trims) * (shape.head - floor)
        return (
            shape._replace(readable=max(shape.head, shape.readable - unkept / every.calls)),
            self._portion * dropped / (every.head + every.history),
            (1 - floor / reads) * lost / at_stake if reads > floor and at_stake > 0 else 0,
        )
