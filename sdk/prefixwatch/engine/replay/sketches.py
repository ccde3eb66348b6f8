"""Draws one opening for people: what in it is shared, what varies, and where its breakpoints are and belong."""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from prefixwatch.engine.replay.openings import Layouts
from prefixwatch.engine.replay.sharing import Part, bytes_of
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.schema.ledger import Segment, Sketch

_MOST_SEGMENTS = 40


class _Place(NamedTuple):
    """Of the shared breakpoint, as a Sketch gives it."""

    path: str = ""
    offset: int = 0
    block: int = 0


class _Kind:
    """The openings whose shared breakpoint belongs in one place."""

    def __init__(self) -> None:
        self.openings = self.recurring_tokens = self.missed_tokens = 0
        self._best = False, 0.0
        self.drawn: tuple[Sizes, Layouts]

    def add(self, sizes: Sizes, layouts: Layouts) -> None:
        """The latest with about the most text that recurs is drawn."""
        recurs = layouts.repaired.ends[layouts.repaired.deep]
        # An opening that is not seen to have rivals would count both of them as shared.
        if (layouts.has_rivals, recurs / 0.9) >= self._best:
            self.drawn, self._best = (sizes, layouts), max(self._best, (layouts.has_rivals, recurs))
        self.openings += 1
        self.recurring_tokens += (tokens := sizes.tokens(recurs))
        self.missed_tokens += max(0, sizes.usage.rules.cacheable(tokens) - (sizes.usage.read or 0))


class Sketcher:
    """Draws an opening of the kind that misses the most, and counts how many others it stands for."""

    def __init__(self, ttl: int) -> None:
        self._ttl = ttl
        self._kinds: defaultdict[_Place | None, _Kind] = defaultdict(_Kind)
        """None has those whose shared text, as it stands, is too short to cache."""
        self._guessed = _Kind()
        """Those that mark text which has not recurred, so that nothing shows where it ends.
        Later turns are among them, since they lack the opening message and have no say in the rule."""

    def add(self, sizes: Sizes, layouts: Layouts) -> None:
        length, weight = layouts.marked(self._ttl)
        if weight != layouts.as_sent.ends[length] or layouts.is_later_turn:
            self._guessed.add(sizes, layouts)
        else:
            is_cached = sizes.tokens(weight) >= (sizes.usage.rules.minimum or 0)
            self._kinds[_place_after(length, sizes, layouts) if is_cached else None].add(sizes, layouts)

    def sketch(self) -> Sketch | None:
        if not self._kinds:
            return _sketch_of(*self._guessed.drawn, self._ttl) if self._guessed.openings else None
        own, kind = max(self._kinds.items(), key=lambda pair: (pair[1].missed_tokens, pair[1].recurring_tokens))
        counts = {place: one.openings for place, one in self._kinds.items() if place}
        in_block = sum(count for place, count in counts.items() if own and place._replace(offset=own.offset) == own)
        openings = kind.openings if own else 0, in_block, sum(counts.values())
        return replace(_sketch_of(*kind.drawn, self._ttl), openings=openings, weight=1 + kind.recurring_tokens)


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
    place, is_deep = _place_after(length, sizes, layouts), layouts.is_deep(ttl, moves_text=False)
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
