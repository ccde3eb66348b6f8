"""Draws one opening for people: what in it is shared, what varies, and where its breakpoints are and belong."""

from itertools import groupby

from prefixwatch.engine.replay.sharing import Layouts, Part
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.schema.fingerprint import chunk_size
from prefixwatch.schema.ledger import Segment, Sketch

_MOST_SEGMENTS = 40


def sketch_of(sizes: Sizes, layouts: Layouts) -> Sketch:
    usage, sent = sizes.usage, sizes.usage.call.fingerprint
    shared, (marked, _) = layouts.shared_units(), layouts.marked()
    segments: list[Segment] = []
    weight, length, shared_path, shared_offset, shared_place = 0.0, 0, "", 0, 0
    for part in layouts.parts:
        path, start = _path(part, sizes), 0
        extents = [*map(chunk_size, part.units)] if len(part.units) > 1 else [0]
        if length < marked:
            shared_path, shared_place = path, part.place
            shared_offset = sum(extents[: marked - length]) if marked - length < len(extents) else 0
        length += len(part.units)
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
    return Sketch(sent.id, tuple(segments), breakpoints, shared_path, shared_offset, shared_place)


def _path(part: Part, sizes: Sizes) -> str:
    if part.section == "history":
        return sizes.usage.call.fingerprint.block_path(part.place)
    return "tools" if part.section == "tools" else f"system[{part.place}]"
