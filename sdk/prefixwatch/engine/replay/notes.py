"""Learns which system text an agent's turns replace, such as retrieved passages.

If nearly every turn does so, that text is not worth keeping in the history. Its repair is then a *passing note*, which
every call pays for in full.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from prefixwatch.engine.diff import LONG_NOTE
from prefixwatch.engine.replay.layout import HIDDEN_AT_EDGE
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.schema.fingerprint import HASH_SIZE, Block, chunk_size

_TIMES_AS_MANY, _AMPLE_TURNS = 3, 64


class SystemEdit(NamedTuple):
    """A *piece* is a chunk, or a block that has none."""

    new_pieces: Collection[int] = ()
    dropped_pieces: Collection[int] = ()
    new: int = 0
    edited: int = 0
    """The bytes of the new pieces, and of the blocks that have any."""


class Passing(NamedTuple):
    """The text that a repair of `system.edited` takes out of one call's system prompt."""

    tokens: int
    tokens_before: int
    is_note: bool


def system_edit(system: Sequence[Block], before: Sequence[bytes]) -> SystemEdit:
    """`before` has each block's chunks, or else its hash."""
    earlier = dict.fromkeys(_piece(one[at : at + HASH_SIZE]) for one in before for at in range(0, len(one), HASH_SIZE))
    blocks = [dict(_pieces(block)) for block in system]
    kept = dict.fromkeys(piece for block in blocks for piece in block if piece in earlier)
    # One that has changed places, as a passage does with its rank, would be sent again too.
    known = {piece for piece, then in zip(kept, filter(kept.__contains__, earlier), strict=True) if piece == then}
    new = {piece: size for block in blocks for piece, size in block.items() if piece not in known}
    edited = sum(sum(block.values()) for block in blocks if not known.issuperset(block))
    return SystemEdit(new.keys(), earlier.keys() - known, sum(new.values()), edited)


def count_turn(memory: Memory, kin: int, replaced: Collection[int]) -> None:
    """`replaced` has the old pieces and the new, if any. A kin is forgotten once its turns have long kept theirs."""
    replacing, others = memory.replacing.pop(kin, (0, 0))
    fade = 0.5 if replacing + others > _AMPLE_TURNS else 1
    if (replacing := fade * replacing + bool(replaced)) >= 1:
        memory.replacing[kin] = replacing, fade * others + (not replaced)
    memory.replaced.update(dict.fromkeys(sorted(replaced), True))


def passing_text(memory: Memory, kin: int, sizes: Sizes, new: Collection[int], at_least: int) -> Passing | None:
    """What is `new`, and what other turns have replaced: two turns may have a passage in common."""
    if kin not in memory.replacing:
        return None
    before, passing, edges = sizes.tools, 0, -len(sizes.system)
    for block in sizes.system:
        for passes, run in groupby(_pieces(block), lambda piece: piece[0] in new or piece[0] in memory.replaced):
            size, edges = sum(size for _, size in run), edges + 1
            passing, before = passing + size * passes, before + size * (not passes and not passing)
    tokens = max(at_least, sizes.tokens(min(passing, sizes.head)))
    tokens -= min(tokens // 4, sizes.tokens(HIDDEN_AT_EDGE * min(edges, 2)))
    replacing, others = memory.replacing[kin]
    is_long = sizes.usage.needs_breakpoints or tokens > sizes.tokens(LONG_NOTE)
    return Passing(tokens, sizes.tokens(before), is_long and replacing > _TIMES_AS_MANY * others) if tokens else None


def _pieces(block: Block) -> Iterator[tuple[int, int]]:
    """Each with its size."""
    if block.chunks:
        return zip(chunks := block.chunk_ids, map(chunk_size, chunks), strict=True)
    return iter([(_piece(block.exact), block.size)])


def _piece(digest: bytes) -> int:
    return int.from_bytes(digest, "little")
