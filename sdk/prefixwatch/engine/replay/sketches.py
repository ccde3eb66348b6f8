"""Draws one opening for people: what in it is shared, what varies, and where its breakpoints are and belong."""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from prefixwatch.engine.replay.sharing import Layouts, Part
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.schema.fingerprint import chunk_size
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
        self.openings = self.missed_tokens = 0
        self.most_recurring = 0.0
        self.drawn: tuple[Sizes, Layouts]

    def add(self, sizes: Sizes, layouts: Layouts) -> None:
        """The latest with about the most text that recurs is drawn."""
        if (recurs := layouts.repaired.ends[layouts.repaired.deep]) >= 0.9 * self.most_recurring:
            self.drawn, self.most_recurring = (sizes, layouts), max(self.most_recurring, recurs)
        self.openings += 1
        self.missed_tokens += max(0, sizes.tokens(recurs) - (sizes.usage.read or 0))


class Sketcher:
    """Draws an opening of the kind that misses the most, and counts how many others it stands for."""

    def __init__(self, ttl: int) -> None:
        self._ttl = ttl
        self._kinds: defaultdict[_Place | None, _Kind] = defaultdict(_Kind)

    def add(self, sizes: Sizes, layouts: Layouts) -> None:
        length, weight = layouts.marked(self._ttl)
        is_guess = weight != layouts.as_sent.ends[length]
        is_telling = not is_guess and sizes.tokens(weight) >= (sizes.usage.rules.minimum or 0)
        self._kinds[_place_after(length, sizes, layouts) if is_telling else None].add(sizes, layouts)

    def sketch(self) -> Sketch | None:
        if not (kinds := {place: kind for place, kind in self._kinds.items() if place}):
            return _sketch_of(*self._kinds[None].drawn, self._ttl) if self._kinds else None
        own = max(kinds, key=lambda place: (kinds[place].missed_tokens, kinds[place].openings))
        in_block = sum(kind.openings for place, kind in kinds.items() if place._replace(offset=own.offset) == own)
        openings = kinds[own].openings, in_block, sum(kind.openings for kind in kinds.values())
        return replace(_sketch_of(*kinds[own].drawn, self._ttl), openings=openings)


def _place_after(length: int, sizes: Sizes, layouts: Layouts) -> _Place:
    for part in layouts.parts if length else ():
        if length <= len(part.units):
            offset = sum(map(chunk_size, part.units[:length])) if length < len(part.units) else 0
            return _Place(_path(part, sizes), offset, part.place)
        length -= len(part.units)
    return _Place()


def _sketch_of(sizes: Sizes, layouts: Layouts, ttl: int) -> Sketch:
    usage, sent = sizes.usage, sizes.usage.call.fingerprint
    shared, weight = layouts.shared_units(ttl), 0.0
    segments: list[Segment] = []
    for part in layouts.parts:
        path, start = _path(part, sizes), 0
        extents = [*map(chunk_size, part.units)] if len(part.units) > 1 else [0]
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
    place, fixed_end = _place_after(layouts.marked(ttl)[0], sizes, layouts), _fixed_end(shared, sizes, layouts)
    return Sketch(sent.id, tuple(segments), breakpoints, *place, kin=layouts.kin, fixed_end=fixed_end)


def _fixed_end(shared: set[int], sizes: Sizes, layouts: Layouts) -> _Place | None:
    is_fixed = [unit in shared or part.masked in shared for part in layouts.parts for unit in part.units]
    comes_first = any(is_fixed) and is_fixed == sorted(is_fixed, reverse=True)
    return _place_after(sum(is_fixed), sizes, layouts) if comes_first else None


def _path(part: Part, sizes: Sizes) -> str:
    if part.section == "history":
        return sizes.usage.call.fingerprint.block_path(part.place)
    return "tools" if part.section == "tools" else f"system[{part.place}]"
