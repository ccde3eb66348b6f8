"""Learns which kinds of prompt replace system text on nearly every turn, as with retrieved passages.

That text is not worth keeping in the history. Its repair is a *passing note*, which every call pays for in full.
"""

from prefixwatch.engine.diff.blocks import LONG_NOTE
from prefixwatch.engine.replay.memory import Memory, Notes
from prefixwatch.engine.replay.sizes import Sizes

_TIMES_AS_MANY, _AMPLE_TURNS = 3, 64


def count_turn(memory: Memory, kin: int, sizes: Sizes, replaced: int | None) -> None:
    """`replaced` is the tokens that surely gave way to others, or None if the system prompt only stayed or grew."""
    if replaced and kin not in memory.notes:
        memory.notes[kin] = Notes(fixed=sizes.total)
    if (notes := memory.notes.get(kin)) is None:
        return
    notes.replacing, notes.others = notes.replacing + (replaced is not None), notes.others + (replaced is None)
    if notes.replacing + notes.others > _AMPLE_TURNS:
        notes.replacing, notes.others = notes.replacing / 2, notes.others / 2
    if replaced:
        notes.fixed, notes.longest = min(notes.fixed, round(sizes.head_tokens) - replaced), max(notes.longest, replaced)


def note_in_system(memory: Memory, kin: int, sizes: Sizes) -> int:
    """Its tokens. One turn does not show them all, as it may have passages in common with the last."""
    if (notes := memory.notes.get(kin)) is None or notes.replacing <= _TIMES_AS_MANY * notes.others:
        return 0
    tokens = min(round(sizes.head_tokens) - notes.fixed, notes.longest)
    return tokens if tokens > (0 if sizes.usage.needs_breakpoints else sizes.tokens(LONG_NOTE)) else 0
