"""Learns which kinds of prompt replace system text on nearly every turn, as with retrieved passages.

That text is not worth keeping in the history. Its repair is a *passing note*, which every call pays for in full.
"""

from collections.abc import Container, Iterable, Sequence

from prefixwatch.engine.diff.blocks import LONG_NOTE
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.schema.fingerprint import HASH_SIZE, Block, chunk_size

_TIMES_AS_MANY, _AMPLE_TURNS = 3, 64


def pieces_in(hashes: Iterable[bytes]) -> set[int]:
    """Of blocks, each given by its chunks or else by its hash."""
    return {
        int.from_bytes(one[at : at + HASH_SIZE], "little") for one in hashes for at in range(0, len(one), HASH_SIZE)
    }


def sized_pieces(block: Block) -> Sequence[tuple[int, int]]:
    if block.chunks:
        return [(chunk, chunk_size(chunk)) for chunk in block.chunk_ids]
    return [(int.from_bytes(block.exact, "little"), block.size)]


def count_turn(memory: Memory, kin: int, *, replaces: bool) -> None:
    replacing, others = memory.replacing.get(kin, (0, 0))
    fade = 0.5 if replacing + others > _AMPLE_TURNS else 1
    memory.replacing[kin] = fade * replacing + replaces, fade * others + (not replaces)


def passing_tokens(memory: Memory, sizes: Sizes, new: Container[int] = ()) -> int:
    """Of the system text that is `new`, or that other turns have dropped: two turns may have a passage in common."""
    pieces = (pair for block in sizes.system for pair in sized_pieces(block))
    return sizes.tokens(min(sizes.head, sum(size for piece, size in pieces if piece in new or piece in memory.dropped)))


def is_note(memory: Memory, kin: int, sizes: Sizes, tokens: int) -> bool:
    replacing, others = memory.replacing[kin]
    least = 0 if sizes.usage.needs_breakpoints else sizes.tokens(LONG_NOTE)
    return replacing > _TIMES_AS_MANY * others and tokens > least
