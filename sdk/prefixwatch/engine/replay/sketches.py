"""Draws one opening for people: what in it is shared, what varies, and where its breakpoints are and belong."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from prefixwatch.engine.replay.openings import Layouts
from prefixwatch.engine.replay.sharing import Part, bytes_of
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.schema.ledger import LONG, SHORT, Segment, Sketch

_MOST_SEGMENTS = 40
_TTLS = SHORT, LONG


class _Place(NamedTuple):
    """Of the shared breakpoint, as a Sketch gives it."""

    path: str = ""
    offset: int = 0
    block: int = 0


_UNKNOWN = _Place("?")
"""Where text is marked that has not recurred, or by a later turn, which lacks the opening message."""


class _Sample(NamedTuple):
    """One opening, with the weight and the tokens that recur in it, and those of them that it missed."""

    sizes: Sizes
    layouts: Layouts
    weight: float
    tokens: int
    missed: int


class Sketcher:
    """Draws, for each TTL, an opening of the group that misses the most, and counts how many others it stands for."""

    def __init__(self) -> None:
        self._groups: dict[int, defaultdict[_Place | None, list[_Sample]]] = {ttl: defaultdict(list) for ttl in _TTLS}
        """By where their shared breakpoint belongs. None has those whose shared text is too short to cache."""

    def add(self, sizes: Sizes, layouts: Layouts) -> None:
        tokens = sizes.tokens(weight := layouts.repaired.ends[layouts.repaired.deep])
        missed = max(0, sizes.usage.rules.cacheable(tokens) - (sizes.usage.read or 0))
        sample, short, long = _Sample(sizes, layouts, weight, tokens, missed), *map(layouts.marked, _TTLS)
        place = _place_of(*short, sizes, layouts)
        self._groups[SHORT][place].append(sample)
        self._groups[LONG][place if long == short else _place_of(*long, sizes, layouts)].append(sample)

    def sketch(self, ttl: int) -> Sketch | None:
        groups = dict(self._groups[ttl])
        guessed = groups.pop(_UNKNOWN, None)
        if not groups:
            return _sketch_of(*_typical(guessed), ttl) if guessed else None
        sums = {
            place: (sum(one.missed for one in own), sum(one.tokens for one in own)) for place, own in groups.items()
        }
        own = max(sums, key=sums.__getitem__)
        counts = {place: len(samples) for place, samples in groups.items() if place}
        in_block = sum(count for place, count in counts.items() if own and place._replace(offset=own.offset) == own)
        openings = counts[own] if own else 0, in_block, sum(counts.values())
        return replace(_sketch_of(*_typical(groups[own]), ttl), openings=openings, weight=1 + sums[own][1])


def _place_of(length: int, weight: float, sizes: Sizes, layouts: Layouts) -> _Place | None:
    if weight != layouts.as_sent.ends[length] or layouts.is_later_turn:
        return _UNKNOWN
    return _place_after(length, sizes, layouts) if sizes.tokens(weight) >= (sizes.usage.rules.minimum or 0) else None


def _typical(samples: Sequence[_Sample]) -> tuple[Sizes, Layouts]:
    """The latest with about the most text that recurs. One that is not seen to have rivals counts both as shared."""
    has_rivals, most = max((one.layouts.has_rivals, one.weight) for one in samples)
    alike = (one for one in reversed(samples) if one.layouts.has_rivals == has_rivals and one.weight / 0.9 >= most)
    return next(alike)[:2]


def _place_after(length: int, sizes: Sizes, layouts: Layouts) -> _Place:
    for part in layouts.parts if length else ():
        if length <= len(part.units):
            offset = sum(map(bytes_of, part.units[:length])) if length < len(part.units) else 0
            return _Place(_path(part, sizes), offset, part.place)
        length -= len(part.units)
    return _Place()


def _sketch_of(sizes: Sizes, layouts: Layouts, ttl: int) -> Sketch:
    usage, sent = sizes.usage, sizes.usage.call.fingerprint
    shared, weight = layouts.shared_units(ttl), 0.0
    segments: list[Segment] = []
    for part in layouts.parts:
        path, start = _path(part, sizes), 0
        extents = [*map(bytes_of, part.units)] if len(part.units) > 1 else [0]
        is_shared = [unit in shared or (part.masked in shared and layouts.recurs(unit)) for unit in part.units]
        for kind, run in groupby(zip(is_shared, part.weights, extents, strict=True), key=lambda unit: unit[0]):
            _, run_weight, extent = map(sum, zip(*run, strict=True))
            tokens = sizes.tokens(weight + run_weight) - sizes.tokens(weight)
            segments.append(
                Segment(
                    path, part.section, part.place, "shared" if kind else "varying", tokens, start, start + int(extent)
                )
            )
            weight, start = weight + run_weight, start + int(extent)
    del segments[_MOST_SEGMENTS:]
    if (rest := sizes.total - sum(segment.tokens for segment in segments)) > sizes.total / 50:
        segments.append(Segment(sent.history_path, "history", len(sent.history), "varying", rest, 0, 0))
    breakpoints = tuple((sizes.tokens_before(point), ttl or 0) for point, ttl in usage.entries)
    length, fixed_end = layouts.marked(ttl)[0], _fixed_end(shared, sizes, layouts)
    place, is_deep = _place_after(length, sizes, layouts), layouts.is_deep(ttl)
    pool = layouts.pooled.rules[ttl] if layouts.pooled else None
    return Sketch(
        sent.id, tuple(segments), breakpoints, *place, kin=layouts.kin, fixed_end=fixed_end, pool=pool, is_deep=is_deep
    )


def _fixed_end(shared: set[int], sizes: Sizes, layouts: Layouts) -> _Place | None:
    is_fixed = [unit in shared or part.masked in shared for part in layouts.parts for unit in part.units]
    comes_first = any(is_fixed) and is_fixed == sorted(is_fixed, reverse=True)
    return _place_after(sum(is_fixed), sizes, layouts) if comes_first else None


def _path(part: Part, sizes: Sizes) -> str:
    if part.section == "history":
        return sizes.usage.call.fingerprint.block_path(part.place)
    return "tools" if part.section == "tools" else f"system[{part.place}]"
