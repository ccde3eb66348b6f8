"""A *chain* is the hashes of some tools or blocks, end to end."""

from collections.abc import Sequence

from prefixwatch.schema.fingerprint import HASH_SIZE, Block, Tool


def chain_of(parts: Sequence[Block] | Sequence[Tool]) -> bytes:
    return b"".join([part.exact for part in parts])


def size_of(parts: Sequence[Block] | Sequence[Tool]) -> int:
    return sum([part.size for part in parts])


def common_length(one: bytes, other: bytes, hash_size: int = HASH_SIZE) -> int:
    """How many leading hashes two chains share."""
    length = min(len(one), len(other))
    if one[:length] == other[:length]:
        return length // hash_size
    differing_bits = (int.from_bytes(one[:length]) ^ int.from_bytes(other[:length])).bit_length()
    return (length * 8 - differing_bits) // (hash_size * 8)
