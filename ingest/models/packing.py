"""How results and fingerprints are laid out as bytes in the database. Each blob's first byte names its layout."""

import struct
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, astuple, replace
from xxhash import xxh3_64_intdigest
from zlib_ng import zlib_ng

from prefixwatch.engine import InheritedState
from prefixwatch.results import as_shown
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.fingerprint import Block, Fingerprint, Section, Tool
from prefixwatch.schema.identity import id_of
from prefixwatch.schema.ledger import Ledger
from prefixwatch.schema.result import Result
from prefixwatch.schema.text import section_level

_T = TypeVar("_T")
Blob = bytes | memoryview
_PLAIN, _DEFLATED = b"\1", b"\2"
_WORTH_DEFLATING = 500
_SEPARATOR = "\x1f"
_STRETCH = 16
"""Blocks in a stored stretch of history. The last, shorter stretch stays with its call."""

_encode = msgspec.msgpack.Encoder().encode


class _ResultByPosition(Result, array_like=True, frozen=True):
    pass


class Skeleton(Struct, array_like=True, gc=False):
    """A fingerprint with its shared parts taken out. Its history is what follows the last whole stretch."""

    call: Fingerprint
    tools: int
    system: int
    stretches: tuple[int, ...]

    @property
    def digests(self) -> list[int]:
        return [self.tools, self.system, *self.stretches]


def unpacker(kind: type[_T]) -> Callable[[Blob], _T]:
    decode = msgspec.msgpack.Decoder(kind).decode
    return lambda blob: decode(_open(blob))


unpack_state = unpacker(InheritedState)
unpack_skeleton = unpacker(Skeleton)
unpack_tools = unpacker(tuple[Tool, ...])
unpack_blocks = unpacker(tuple[Block, ...])
unpack_fault = unpacker(Fault)
unpack_ledgers = unpacker(list[Ledger])
view_result: Callable[[Blob], Result] = unpacker(_ResultByPosition)
"""As `unpack_named_result` in half the time, but only for reading its fields: it equals no Result."""


def digest_of(*values: object) -> int:
    """A signed 64-bit number that stands for the values."""
    return xxh3_64_intdigest(_encode(values)) - 2**63


def pack(value: object) -> bytes:
    return _seal(_encode(value))


def pack_result(result: Result) -> bytes:
    return _seal(_encode(astuple(result)))


def unpack_result(blob: Blob) -> Result:
    return as_shown(unpack_named_result(blob))


def unpack_named_result(blob: Blob) -> Result:
    """With the names under which calls are stored, in place of their ids."""
    return Result(**asdict(view_result(blob)))


def pack_state(state: InheritedState) -> bytes:
    return _PLAIN + _encode(state)


def pack_numbers(numbers: Collection[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *sorted(numbers))


def unpack_numbers(blob: Blob) -> tuple[int, ...]:
    return struct.unpack(f"<{len(blob) // 8}q", blob)


class Packed(NamedTuple):
    text_level: int
    data: bytes


class Packer:
    """Splits fingerprints into skeletons, and gathers the parts that they share."""

    def __init__(self) -> None:
        self.parts: dict[int, Packed] = {}
        self._digests: dict[tuple[Section, tuple[Tool, ...] | tuple[Block, ...]], int] = {}

    def pack(self, call: Fingerprint) -> Packed:
        whole = len(call.history) - len(call.history) % _STRETCH
        skeleton = Skeleton(
            replace(call, id=id_of(call.id), tools=(), system=(), history=call.history[whole:]),
            self._add("tools", call.tools),
            self._add("system", call.system),
            tuple([self._add("history", call.history[at : at + _STRETCH]) for at in range(0, whole, _STRETCH)]),
        )
        levels = [self.parts[digest].text_level for digest in skeleton.digests]
        return Packed(max(section_level("history", skeleton.call.history), *levels), _seal(_encode(skeleton)))

    def _add(self, section: Section, part: tuple[Tool, ...] | tuple[Block, ...]) -> int:
        if (digest := self._digests.get((section, part))) is None:
            data = _encode(part)
            digest = self._digests[section, part] = digest_of(section, data)
            self.parts[digest] = Packed(section_level(section, part), _seal(data))
        return digest


def _seal(data: bytes) -> bytes:
    if len(data) <= _WORTH_DEFLATING:
        return _PLAIN + data
    deflater = zlib_ng.compressobj(1, wbits=12, memLevel=4)  # the default tables are slow to set up
    return _DEFLATED + deflater.compress(data) + deflater.flush()


def _open(blob: Blob) -> Blob:
    if (layout := blob[:1]) == _PLAIN:
        return blob[1:]
    if layout == _DEFLATED:
        return zlib_ng.decompress(blob[1:])
    raise ValueError("this data was stored by a later release of Prefixwatch")


def pack_names(names: Sequence[str]) -> str:
    """Each name between separators, so that a substring search finds whole names only."""
    return "".join(f"{_SEPARATOR}{name.replace(_SEPARATOR, ' ')}" for name in names) + _SEPARATOR if names else ""


def unpack_names(packed: str) -> tuple[str, ...]:
    return tuple(packed.split(_SEPARATOR)[1:-1])


def id_digest(project_id: int, value: str) -> int | None:
    """A signed 32-bit number, so that ids may collide. None for a missing id, which then takes no room."""
    return xxh3_64_intdigest(value.encode(), project_id) % 2**32 - 2**31 if value else None
