"""Adds ledgers up. Always by the hour first, and then by the day, so that any way there gives the same floats."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add, attrgetter
from typing import Any

from msgspec.structs import replace

from prefixwatch.engine.replay.kinds import added_kinds
from prefixwatch.schema.ledger import Bills, Ledger, PoolRule, Sketch
from prefixwatch.schema.turns import Turns, Waits

BillsKey = tuple[tuple[str, ...], int]
"""Their causes and their situation."""
_Advice = tuple[int, tuple[str, int], tuple[str, int] | None, PoolRule | None, bool]
"""A kind of prompt, and the block for its breakpoint: as the text stands, and without its volatile values.
Then come the rule for its passages, and `is_deep`."""
_LABELS = attrgetter("environment", "agent", "release", "provider", "model", "api")
_SUMS = (
    "calls", "untimed", "left_out", "spent_usd", "input_tokens", "read_tokens", "replayed_tokens",
    "mispredicted_tokens", "predicted_tokens", "delivered_tokens", "passing_notes", "mended_usd", "large_trims",
    "system_notes",
)  # fmt: skip
_sums = attrgetter(*_SUMS)


def merged(ledgers: Iterable[Ledger], hours: int) -> list[Ledger]:
    """One for each set of labels in each span of so many hours. Those of one hour must come in their order."""
    found: defaultdict[tuple[object, ...], list[Ledger]] = defaultdict(list)
    for ledger in sorted(ledgers, key=attrgetter("hour")):
        found[ledger.hour // hours, _LABELS(ledger)].append(ledger)
    return [_joined(found[key]) for key in sorted(found)]


def added_bills(bills: Iterable[Bills]) -> dict[BillsKey, Bills]:
    found: dict[BillsKey, Bills] = {}
    for one in bills:
        if known := found.get(key := (one.causes, one.situation)):
            rows = [[*map(add, sums, row)] for sums, row in zip(known.rows, one.rows, strict=True)]
            broken = tuple(map(add, known.broken, one.broken)) or known.broken or one.broken
            one = Bills(one.causes, known.calls + one.calls, rows, one.situation, known.set_back + one.set_back, broken)
        found[key] = one
    return found


def added_turns(ledgers: Iterable[Ledger]) -> dict[int, Turns]:
    found: defaultdict[int, list[Turns]] = defaultdict(list)
    for ledger in ledgers:
        for key, turns in ledger.turns.items():
            found[key].append(turns)
    return {key: total_of(found[key]) for key in sorted(found)}


def total_of(turns: Iterable[Sequence[int]]) -> Turns:
    return Turns(*map(sum, zip(*turns, strict=True)))


def _joined(ledgers: Sequence[Ledger]) -> Ledger:
    if len(ledgers) == 1:
        return ledgers[0]
    lost: dict[str, float] = {}
    for ledger in ledgers:
        for cause, usd in ledger.lost_usd.items():
            lost[cause] = lost.get(cause, 0) + usd
    examples = [pair for ledger in ledgers for pair in ledger.examples.items()]
    typical = _typical_in_turn if ledgers[0].hour == ledgers[-1].hour else _typical
    sketch = long_sketch = typical([one.sketch for one in ledgers if one.sketch])
    if any(one.long_sketch for one in ledgers):
        long_sketch = typical([one.long_sketch or one.sketch for one in ledgers if one.sketch])
    return replace(
        next((one for one in reversed(ledgers) if one.bills), ledgers[0]),
        hour=ledgers[0].hour,
        first_micros=min(one.first_micros for one in ledgers),
        last_micros=max(one.last_micros for one in ledgers),
        **dict(zip(_SUMS, _added(map(_sums, ledgers)), strict=True)),
        lost_usd=lost,
        premiums=tuple(_added(one.premiums for one in ledgers)),
        bills=list(added_bills([bills for one in ledgers for bills in one.bills]).values()),
        policies=_added(one.policies for one in ledgers),
        pauses=_added(one.pauses for one in ledgers),
        turns=added_turns(ledgers),
        kinds=added_kinds(one.kinds for one in ledgers),
        waited=tuple(_added(Waits(*one.waited) for one in ledgers if one.waited)),
        shares_with=sorted({stream for one in ledgers for stream in one.shares_with}),
        examples=dict(examples) | {cause: one for cause, one in examples if one.change},
        sketch=sketch,
        long_sketch=None if long_sketch == sketch else long_sketch,
    )


def _added(rows: Iterable[Sequence[Any]]) -> list[Any]:
    # Not `sum`, which from Python 3.12 on rounds otherwise than adding one at a time does.
    return [reduce(add, column) for column in zip(*rows, strict=False)]


def _typical_in_turn(sketches: Sequence[Sketch]) -> Sketch | None:
    """Two at a time, since a server adds an hour's stretches up as they come, and must end with the same one."""
    return reduce(lambda known, later: _typical([known, later]) or later, sketches) if sketches else None


def _typical(sketches: Sequence[Sketch]) -> Sketch | None:
    """A later one takes the place of an earlier, unless it has much less shared text and knows no better."""
    if not sketches:
        return None
    chosen = (candidates := _common(sketches) or sketches)[0]
    for sketch in candidates:
        if _revises(sketch, chosen) or _shared_tokens(sketch) >= 0.9 * _shared_tokens(chosen):
            chosen = sketch
    openings = _added(_openings_like(chosen, one) for one in sketches if not _revises(chosen, one))
    weight = sum(one.weight for one in sketches if _advice(one) == _advice(chosen))
    return replace(chosen, openings=tuple(openings), weight=weight)


def _common(sketches: Sequence[Sketch]) -> list[Sketch]:
    """Those whose advice holds for a fair part of the text, as one quiet hour may mislead."""
    alike = Counter[_Advice]()
    for sketch in sketches:
        alike[_advice(sketch)] += sketch.weight
    least = max(1, alike.total() / 20)
    return [one for one in sketches if one.weight and alike[_advice(one)] >= least]


def _revises(later: Sketch, earlier: Sketch) -> bool:
    """Whether more calls have shown that the breakpoint of one kind of prompt belongs elsewhere."""
    return later.kin == earlier.kin and later.weight > 0 and _advice(later) != _advice(earlier)


def _advice(sketch: Sketch) -> _Advice:
    return sketch.kin, _block(sketch), sketch.fixed_end and sketch.fixed_end[::2], sketch.pool, sketch.is_deep


def _block(sketch: Sketch) -> tuple[str, int]:
    return sketch.shared_path, sketch.shared_place


def _openings_like(chosen: Sketch, other: Sketch) -> tuple[int, int, int]:
    in_place, in_block, anywhere = other.openings
    is_in_block = _block(chosen) == _block(other)
    return in_place * (is_in_block and chosen.shared_offset == other.shared_offset), in_block * is_in_block, anywhere


def _shared_tokens(sketch: Sketch) -> int:
    return sum(one.tokens for one in sketch.segments if one.kind == "shared")
