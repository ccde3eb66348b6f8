"""A history as strings, which can be searched and compared far faster than its blocks."""

from msgspec import Struct

from prefixwatch.engine.chains import chain_of, size_of
from prefixwatch.schema.fingerprint import Block


class Outline(Struct, frozen=True, gc=False):
    blocks: tuple[Block, ...] = ()
    chain: bytes = b""
    roles: str = ""
    """A letter for each block, so that turns are found by string search: `m` is the model's, `u` the user's."""
    compacted: int | None = None
    """The place of the provider's last compaction block. The provider ignores all before it."""
    size: int = 0
    """Of all that it does not ignore."""


EMPTY = Outline()


def outline_of(history: tuple[Block, ...], earlier: Outline = EMPTY) -> Outline:
    """If the history begins with the `earlier` one, only the rest of it is read."""
    if history[: len(earlier.blocks)] != earlier.blocks:
        earlier = EMPTY
    new = history[len(earlier.blocks) :]
    roles = earlier.roles + "".join([block.role[0] for block in new])
    if "compaction" in [block.kind for block in new]:
        compacted = max(place for place, block in enumerate(history) if block.kind == "compaction")
        return Outline(history, earlier.chain + chain_of(new), roles, compacted, size_of(history[compacted:]))
    return Outline(history, earlier.chain + chain_of(new), roles, earlier.compacted, earlier.size + size_of(new))
