"""The shape of an agent's prompts at each depth of its conversations, for each kind of prompt."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from operator import mul
from statistics import fmean

from prefixwatch.engine.chains import size_of
from prefixwatch.engine.replay.merging import total_of
from prefixwatch.engine.replay.sources import Reach
from prefixwatch.schema.causes import SELDOM_CAUSES
from prefixwatch.schema.ledger import CONTINUES
from prefixwatch.schema.result import Result
from prefixwatch.schema.turns import Turns

ByDepth = Mapping[int, Turns]

_KINDS, DEPTHS = 1 << 12, 1 << 20
"""A key of a ledger's `turns` is a kind of prompt times DEPTHS, plus a depth."""
RARE, RARE_SHARE, _RARE_CALLS = 0, 0.1, 20
"""Kinds with fewer calls share one number, or an agent with ever new prompts would make its ledgers large."""
_DEPTH_BITS = 3
_SHRUNK = 0.9
"""A prompt that grew by less than this share of its newest turn has lost text. Sizes are only estimates."""
_INTACT, _TO_REPAIR = (0, 0, 0.0, 0, 0, 0.0), (0, 0, 0.0, 1, 0, 0.0)
"""A call's `Turns` from `trims` on."""


class Depths:
    """A ledger's `turns` in the making."""

    def __init__(self) -> None:
        self._lines: defaultdict[tuple[int, int], list[tuple[float, ...]]] = defaultdict(list)

    def add(self, reach: Reach, result: Result) -> None:
        sizes, call, parent = reach.prompt.sizes, reach.prompt.call, reach.parent
        head, total, depth, change = sizes.head_tokens, sizes.total, reach.depth, _INTACT
        tools = head * sizes.tools / sizes.head if sizes.tools and call.rules.order[0] == "tools" else 0
        added = asked = history = total - head
        if not result.parent:
            depth = 0
            if result.changes or (reach.marks and reach.marks[-1][0].causes):
                change = _TO_REPAIR
        elif turn := call.last_turn:
            size = 0
            for block in call.fingerprint.history[turn.end :]:  # quicker than `size_of`, for the usual single block
                size += block.size
            asked = history * size / (sizes.rest or 1)
            if parent and reach.is_intact:
                added = total - parent.total
            else:
                added = asked + sizes.added_tokens(size_of(call.fingerprint.history[turn.start : turn.end]))
                reread = (reach.prompt.usage.read or 0) - head
                change = *_trim(reach, result, added), 1, reread >= 1, reread * (reread >= 1)
        kept = 0 if change[0] else call.rules.cacheable(round(total - added)) - head
        self._lines[reach.opening.kin, depth].append((1, tools, head, history, added, asked, kept, *change))

    def turns(self) -> dict[int, Turns]:
        calls = Counter[int]()
        for (kin, _), lines in self._lines.items():
            calls[kin] += len(lines)
        least = max(_RARE_CALLS, RARE_SHARE * calls.total())
        found: defaultdict[int, list[tuple[float, ...]]] = defaultdict(list)
        for (kin, depth), lines in self._lines.items():
            found[(kin % _KINDS if calls[kin] >= least else RARE) * DEPTHS + depths_with(depth).start] += lines
        return {key: Turns(*map(round, map(sum, zip(*found[key], strict=True)))) for key in sorted(found)}


def depths_with(depth: int) -> range:
    """Those that are summed with it."""
    width = 1 << max(0, depth.bit_length() - _DEPTH_BITS)
    return range(depth - depth % width, depth - depth % width + width)


def _trim(reach: Reach, result: Result, added: float) -> tuple[int, int, float]:
    """Its `trims`, `even_trims` and `spared`. An edit that takes out part of a turn is as good as a trim."""
    prompt, parent = reach.prompt, reach.parent
    has_shrunk = parent is not None and prompt.sizes.total - parent.total < _SHRUNK * added
    for change in result.changes:
        if change.cause in SELDOM_CAUSES or (has_shrunk and change.part == "history"):
            spared = prompt.sizes.tokens_before(prompt.usage.point("history", change.index)) - prompt.sizes.head_tokens
            return 1, parent is not None and parent.length <= len(prompt.call.roles), spared
    return 0, 0, 0


def total_in(turns: Mapping[int, Turns], situation: int) -> Turns:
    """Of the later turns, or else of the first calls."""
    return total_of(one for key, one in turns.items() if bool(key % DEPTHS) == (situation == CONTINUES))


def later_turns(turns: ByDepth) -> Iterator[tuple[int, float]]:
    """Each depth, with its number of calls."""
    for least, one in turns.items():
        yield from ((depth, one.calls / len(depths_with(least))) for depth in depths_with(least) if least)


def opening_tokens(turns: ByDepth) -> float:
    """Of a first call's messages; 0 if there was none."""
    return turns[0].mean(turns[0].history) if 0 in turns else 0


class Trend:
    """A mean at each depth: as measured up to the median depth, and along a line from there on, however deep."""

    def __init__(self, turns: ByDepth, sum_and_count: Callable[[Turns], tuple[int, int]]) -> None:
        sums = ((fmean(depths_with(depth)), *sum_and_count(one)) for depth, one in turns.items() if depth)
        points = [(depth, total / calls, calls) for depth, total, calls in sums if calls] or [(0, 0, 1)]
        so_far = [*accumulate(calls for *_, calls in points)]
        median = max(0, min(bisect_left(so_far, so_far[-1] / 2), len(points) - 2))
        self._early, (depths, means, weights) = points[:median], zip(*points[median:], strict=True)
        self._depth, self._mean = fmean(depths, weights), fmean(means, weights)
        offsets = [depth - self._depth for depth in depths]
        rise, run = (fmean([*map(mul, offsets, values)], weights) for values in (means, offsets))
        self._slope = max(0, rise / run) if len(depths) > 1 else 0

    def at(self, depth: float) -> float:
        measured = (mean for own, mean, _ in self._early if depth <= own)
        return max(0, next(measured, self._mean + self._slope * (depth - self._depth)))
