"""Which text an agent's conversations share.

A prompt's opening is a row of *units*: its tool list, the chunks of its large texts, and its other blocks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.records import Forms
from prefixwatch.engine.replay.rivals import Rivals, rivals_in
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.engine.replay.tallies import Tallies
from prefixwatch.schema.fingerprint import SHORT_HASH_SIZE, Block, Section, chunk_size

_MOST_BLOCKS, _HASH_BITS, _LARGEST = 200, 48, 0xFFFF
_SMALL_BLOCK = 1024
_A_LITTLE, _NEARLY_ALL = 0.3, 0.9
_SEVERAL = 0


class Part(NamedTuple):
    """A tool list or a block."""

    section: Section
    place: int
    units: Sequence[int]
    weights: Sequence[float]
    masked: int = 0
    """Of a system block whose forms differ by a few values: the one unit that it would be without them."""
    apart: frozenset[int] = frozenset()
    """The chunks that `masked` does not stand for, since other blocks have them too."""


class Sharing:
    """The openings of one stretch. All of them are counted before any is laid out."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.tallies = memory, Tallies(memory)
        self.later_turns: defaultdict[bytes, float] = defaultdict(float)
        """By stream: twice the calls that continue a conversation, less those that open one."""
        self.long_pauses: Counter[bytes] = Counter()
        self.openings: Counter[bytes] = Counter()
        """By stream: the turns that only a long TTL would have lasted until, and the conversations that began."""
        self.began = inf
        """The time of its first opening."""
        self._found: Counter[int] = Counter()
        self._units: dict[bytes, tuple[Sequence[int], Sequence[float]]] = {}
        self._commonest: dict[int, int] = {}
        """Of each volatile block's units."""
        self._unchunked: set[bytes] = set()

    def notice(self, sizes: Sizes, *, with_history: bool) -> None:
        """Finds the system blocks that differ from call to call by nothing but a few dates, numbers or ids."""
        self.began = min(self.began, sizes.usage.call.fingerprint.micros / 1e6)
        self.openings[sizes.usage.call.stream] += with_history
        history = sizes.usage.call.fingerprint.history[:_MOST_BLOCKS] if with_history else ()
        self._unchunked.update(block.exact for block in history if not block.chunks)
        known, system = self.memory.system_blocks, sizes.usage.call.fingerprint.system
        for key, block in {masked_unit(block): block for block in system if block.own_masked}.items():
            self._found[key] += 1  # also before a slow clock has first changed
            if (last := known.get(key)) is None:
                known[key] = Forms(block.exact, block.chunks, block.lines, False, frozenset(block.chunk_ids))
            elif last.exact != block.exact:
                is_volatile, in_all = _differs_little(block, last), last.in_all.intersection(block.chunk_ids)
                known[key] = Forms(block.exact, block.chunks, block.lines, is_volatile, in_all)

    def parts_of(self, sizes: Sizes, *, with_history: bool) -> list[Part]:
        call, parts = sizes.usage.call, []
        for section in call.rules.order:
            if section == "tools":
                parts += [Part(section, 0, [unit_of(call.toolset.loose_digest)], [sizes.tools])] if sizes.tools else []
            elif section == "system" or (with_history and not call.continues_state):
                for place, block in enumerate(getattr(call.fingerprint, section)[:_MOST_BLOCKS]):
                    if block.kind != "instructions" or call.rules.caches_instructions:
                        parts.append(Part(section, place, *self._units_of(block), self._masked(section, block)))
        return parts

    def count(self, openings: Sequence[Sequence[Part]]) -> None:
        for parts in openings:
            self._found.update({unit for part in parts for unit in part.units})
        known = self.memory.recurrences
        known.update({unit: known.get(unit, 0) + count for unit, count in self._found.items()})
        holders = self.memory.volatile_holders
        for masked, units in {part.masked: part.units for parts in openings for part in parts if part.masked}.items():
            commonest = self._commonest[masked] = max(units, key=known.__getitem__)
            holders[commonest] = masked if holders.pop(commonest, masked) == masked else _SEVERAL

    def count_like(self, units: Iterable[int], fixed: Iterable[int]) -> None:
        """Counts them as often as the commonest of `fixed`."""
        counts = self.memory.recurrences
        most = max(map(counts.__getitem__, fixed), default=1)
        for unit in units:
            self._found[unit] += most - counts.get(unit, 0)
            counts[unit] = most

    def rivals(self, openings: Sequence[Sequence[Part]]) -> list[Rivals]:
        return rivals_in([*map(row_of, openings)], self.memory.recurrences, self._found)

    def is_known(self, unit: int) -> bool:
        """Whether an earlier stretch had it."""
        return self.memory.recurrences[unit] > self._found[unit]

    def with_chunks_apart(self, part: Part) -> Part:
        """A block may have a clock, and words of one customer's or conversation's own as well."""
        # Counts alone would not tell, as a release without the clock may have had the same text.
        if not part.masked or self.memory.volatile_holders[commonest := self._commonest[part.masked]] != _SEVERAL:
            return part
        if self.memory.recurrences[part.masked] >= _NEARLY_ALL * self.memory.recurrences[commonest]:
            return part
        return part._replace(apart=frozenset(map(_unit_of_chunk, self.memory.system_blocks[part.masked].in_all)))

    def _units_of(self, block: Block) -> tuple[Sequence[int], Sequence[float]]:
        """A history has chunks only up to the model's first turn, yet an example is one text wherever it stands."""
        whole = unit_of(block.exact, block.size)
        if (
            not block.chunks
            or block.exact in self._unchunked
            or (block.role == "user" and whole in self.memory.recurrences)
        ):
            return [whole], [block.size]
        if (known := self._units.get(block.exact)) is None:
            sizes = [*map(chunk_size, ids := block.chunk_ids)]
            units = [*map(_unit_of_chunk, ids)]
            scale = block.size / (sum(sizes) or 1)
            known = self._units[block.exact] = units, [size * scale for size in sizes]
        return known

    def _masked(self, section: Section, block: Block) -> int:
        key = masked_unit(block) if section == "system" and block.own_masked else 0
        return key if key and self.memory.system_blocks[key].is_volatile else 0


def row_of(parts: Sequence[Part]) -> tuple[list[int], list[float]]:
    return [unit for part in parts for unit in part.units], [weight for part in parts for weight in part.weights]


def without_values(part: Part) -> Iterable[tuple[int, float]]:
    if not part.masked:
        return zip(part.units, part.weights, strict=True)
    if not part.apart:
        return [(part.masked, sum(part.weights))]
    weights: defaultdict[int, float] = defaultdict(float)
    for unit, weight in zip(part.units, part.weights, strict=True):
        weights[unit if unit in part.apart else part.masked] += weight
    return weights.items()


def unit_of(digest: bytes, size: int = 0) -> int:
    """Its size leads, so that units are in one order on a server and on the command line, whose hashes differ."""
    return min(size, _LARGEST) << _HASH_BITS | int.from_bytes(digest[: _HASH_BITS // 8])


def masked_unit(block: Block) -> int:
    """Its size may vary with its values. The largest puts it into every sample."""
    return unit_of(block.masked, _LARGEST)


def _unit_of_chunk(chunk: int) -> int:
    return chunk_size(chunk) << _HASH_BITS | chunk >> 64 - _HASH_BITS


def bytes_of(chunk: int) -> int:
    return chunk >> _HASH_BITS


def _differs_little(block: Block, last: Forms) -> bool:
    """A table of figures also differs by numbers alone, but is no fixed text with a value in it."""
    if block.chunks and last.chunks:
        changed = sum(map(chunk_size, set(block.chunk_ids) - set(replace(block, chunks=last.chunks).chunk_ids)))
        return changed <= max(_SMALL_BLOCK / 2, _A_LITTLE * block.size)
    changed_bytes = sum(one != other for one, other in zip(block.lines, last.lines, strict=False))
    return block.size <= _SMALL_BLOCK or changed_bytes <= max(2 * SHORT_HASH_SIZE, _A_LITTLE * len(last.lines))
