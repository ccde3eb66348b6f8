"""A fingerprint together with what the engine derives from it alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_128_digest

from prefixwatch.engine.chains import common_length, size_of
from prefixwatch.engine.outline import EMPTY, Outline, outline_of
from prefixwatch.engine.providers import Targets
from prefixwatch.engine.setup import Setup, Toolset, setup_key, toolset_of
from prefixwatch.schema.catalog import Catalog
from prefixwatch.schema.fingerprint import HASH_SIZE, Block, Fingerprint, Tool
from prefixwatch.schema.identity import SEPARATOR, id_of

_MOST_REMEMBERED = 4096
_WORTH_REMEMBERING = 12  # blocks


class Position(NamedTuple):
    """A call's place in the order of judging."""

    micros: int
    rank: str
    """Orders the calls of one instant: by the length of their history, then by the id that they were given."""
    id: str


def rank_prefix(depth: int, name: str) -> str:
    return f"{depth:05}{id_of(name)}{SEPARATOR}"


class Turn(NamedTuple):
    """A run of the model's blocks in a history."""

    start: int
    end: int


class Call:
    def __init__(self, fingerprint: Fingerprint, setup: Setup, outline: Outline) -> None:
        self.fingerprint, self.setup = fingerprint, setup
        self.target, self.rules, self.toolset = setup.target, setup.target.rules, setup.toolset
        self.stream, self.model, self.system_chain, self.head = (
            setup.stream,
            setup.model,
            setup.system_chain,
            setup.head,
        )
        self.chain, self.roles, self.compacted = outline.chain, outline.roles, outline.compacted
        self.history_size = outline.size
        self.last_turn = self._turn_before(len(outline.roles))
        self.continues_state = bool(fingerprint.state and fingerprint.state.name)
        """Its history is only what it adds to one that the provider holds."""
        # The replay needs neither. A cached_property would cost every call a dictionary of 700 bytes.
        self._position: Position | None = None
        self._last_turn_hashes: list[bytes] | None = None

    @property
    def position(self) -> Position:
        self._position = self._position or self._find_position()
        return self._position

    def _find_position(self) -> Position:
        """Calls that share an id too are ordered first by what is the same under any hash key, then by content."""
        call, tools = self.fingerprint, self.toolset.size + size_of(self.toolset.outside_key)
        history = size_of(call.history) if self.compacted else self.history_size
        plain = f"{call.model} {call.reply.id} {tools} {self.setup.system_size} {history}"
        last_resort = xxh3_64_hexdigest(plain.encode())[:6] + xxh3_64_hexdigest(self.head + self.chain)[:6]
        return Position(call.micros, rank_prefix(len(call.history), call.id) + last_resort, call.id)

    @property
    def last_turn_hashes(self) -> list[bytes]:
        """The last of each kind in the last turn's last block: nearly always enough, and few enough to index."""
        if self._last_turn_hashes is None and self.last_turn:
            self._last_turn_hashes = self.last_hashes_of(self.last_turn)
        return self._last_turn_hashes or []

    @property
    def reply_hashes(self) -> list[bytes]:
        reply = self.fingerprint.reply
        return [*reply.evidence, *self._after_question(reply.weak_evidence, len(self.roles))]

    @property
    def latest_question(self) -> int:
        return max(0, self.roles.rfind("u"))

    @property
    def question(self) -> Sequence[Block]:
        """All that follows the model's last turn, leaving a prefill aside."""
        asked = self.roles.rstrip("m")
        return self.fingerprint.history[asked.rfind("m") + 1 : len(asked)]

    @property
    def compaction(self) -> bytes | None:
        return None if self.compacted is None else self.fingerprint.history[self.compacted].exact

    @property
    def cached_blocks(self) -> int | None:
        """How many blocks of the history lie before its last breakpoint, if the provider caches none beyond that."""
        implicit = self.rules.writes != "at_breakpoints" and self.fingerprint.settings.get("cache_mode") != "explicit"
        marked = [one.index + 1 for one in self.fingerprint.breakpoints if one.section == "history"]
        return None if implicit else max(marked, default=None)

    def completes_prefill_of(self, earlier: "Call") -> bool:
        """Whether it holds all that the other call sent, with that call's reply joined to its prefill."""
        joined, place = earlier.fingerprint.reply.joined, len(earlier.roles) - 1
        if not joined or common_length(earlier.chain, self.chain) != place:
            return False
        return any(
            joined in (*block.evidence, *block.weak_evidence) for block in self.fingerprint.history[place : place + 1]
        )

    def turns_backwards(self) -> Iterator[Turn]:
        turn = self.last_turn
        while turn:
            yield turn
            turn = self._turn_before(turn.start)

    def _turn_before(self, place: int) -> Turn | None:
        roles = self.roles
        start = end = roles.rfind("m", 0, place) + 1
        while start and roles[start - 1] == "m":
            start -= 1
        return Turn(start, end) if end else None

    def turn_from(self, start: int) -> Turn:
        """Empty if the block at `start` is not the model's."""
        end = start
        while self.roles[end : end + 1] == "m":
            end += 1
        return Turn(start, end)

    def hashes_in(self, turn: Turn) -> list[bytes]:
        """What would show that this turn is some call's reply."""
        blocks = self.fingerprint.history[turn.start : turn.end]
        strong = [value for block in blocks for value in block.evidence]
        return strong + self._after_question([value for block in blocks for value in block.weak_evidence], turn.start)

    def last_hashes_of(self, turn: Turn) -> list[bytes]:
        block = self.fingerprint.history[turn.end - 1]
        return [*block.evidence[-1:], *self._after_question(block.weak_evidence[-1:], turn.start)]

    def _after_question(self, weak: Sequence[bytes], index: int) -> list[bytes]:
        """Binds weak hashes to what was answered at `index`: all since the last turn, and the user's last words."""
        if not weak:
            return []
        asked, start = self.roles.rfind("u", 0, index), self.roles.rfind("m", 0, index) + 1
        words = self.fingerprint.history[asked].exact if asked >= 0 else b""
        question = xxh3_128_digest(words + self.chain[start * HASH_SIZE : index * HASH_SIZE])
        return [question + value for value in weak]


def seconds_between(earlier: Call, call: Call) -> float:
    """0 if either has no time."""
    one, other = earlier.fingerprint, call.fingerprint
    return (other.micros - one.micros) / 1e6 if one.timed and other.timed else 0


class CallMaker:
    """Works out once what the calls of one run share."""

    def __init__(self, catalog: Catalog) -> None:
        self._targets = Targets(catalog)
        # By identity. Holding each keeps its id.
        self._toolsets: dict[int, tuple[Toolset, tuple[Tool, ...]]] = {}
        self._setups: dict[tuple[object, ...], Setup] = {}
        self._outlines: dict[tuple[str, bytes], Outline] = {}
        """The latest of each conversation, as far as its label and first block tell."""

    def make(self, fingerprint: Fingerprint) -> Call:
        setup = self._setups.get(key := setup_key(fingerprint)) or self._set_up(key, fingerprint)
        return Call(fingerprint, setup, self._outline(fingerprint))

    def _set_up(self, key: tuple[object, ...], fingerprint: Fingerprint) -> Setup:
        if (known := self._toolsets.get(id(fingerprint.tools))) is None:
            known = self._toolsets[id(fingerprint.tools)] = toolset_of(fingerprint.tools), fingerprint.tools
        if len(self._setups) > _MOST_REMEMBERED:
            self._setups.clear()
        setup = self._setups[key] = Setup(fingerprint, self._targets.of(fingerprint), known[0])
        return setup

    def _outline(self, fingerprint: Fingerprint) -> Outline:
        if len(history := fingerprint.history) < _WORTH_REMEMBERING:
            return outline_of(history)
        if len(self._outlines) > _MOST_REMEMBERED:
            self._outlines.clear()
        key = fingerprint.conversation, history[0].exact
        outline = self._outlines[key] = outline_of(history, self._outlines.get(key, EMPTY))
        return outline
