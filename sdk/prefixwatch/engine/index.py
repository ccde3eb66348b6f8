"""Finds earlier calls by key: those of this run in memory, and the rest in an archive."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from prefixwatch.engine.call import Call, CallMaker, Position
from prefixwatch.schema.fingerprint import Fingerprint

HORIZON_MICROS = 24 * 3600 * 1_000_000
"""Calls further apart than this many microseconds are never linked."""
CALLS_PER_KEY = 8
"""A key gives only its latest calls, so that a popular one costs no more than any other."""


class InheritedState(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """All that a call's descendants need of its ancestors. Stored with the call."""

    root: str
    baseline: str | None = None
    """Of a failed call: its last successful ancestor."""
    origin: str | None = None
    """Of a call that continues server-held state: its last ancestor that sent everything itself."""
    held: int = 0
    """Bytes of history that the provider holds and the call did not send."""
    loaded: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Capabilities whose load has taken effect, each with the tools that it was seen to bring."""
    dropped: int = 0
    """Bytes that trims and cleared results have taken out of the history."""
    spared: int = 0
    """The bytes that calls have not had to read for that, which are set against the next break."""
    has_broken: bool = False
    """This call is that break."""
    cold_since: int = 0
    """Of a call in a cold burst: when, in microseconds, the burst's first call was sent."""


class Judged(NamedTuple):
    call: Call
    state: InheritedState


class Lookup(NamedTuple):
    key: int
    position: Position


class Archive(Protocol):
    """Calls that earlier runs judged. A run's own calls reach it only after the run."""

    latest_micros: int
    """None of its calls is later."""

    def indexed_before(self, lookups: Sequence[Lookup]) -> Sequence[Sequence[Position]]:
        """For each lookup, the CALLS_PER_KEY latest earlier calls under its key, in any order.

        Those beyond HORIZON_MICROS may be left out.
        """

    def looked_up_after(self, lookups: Sequence[Lookup]) -> Iterable[str]:
        """The ids of the calls after a lookup's position, and within HORIZON_MICROS of it, that looked its key up.

        Further ones after the position do no harm. One may be left out if the key has as many calls in between as
        it wanted.
        """

    def load(self, ids: Collection[str]) -> Mapping[str, tuple[Fingerprint, InheritedState]]:
        """Those of the calls that are still kept."""


class Index:
    """Calls must be added, and must look others up, in the order of their positions."""

    def __init__(self, maker: CallMaker, archive: Archive | None) -> None:
        self.lookup_keys: dict[int, int] = {}
        """The keys looked up since it was last replaced, each with how many of its calls were wanted."""
        self.fetches = 0
        """How often it has gone to the archive for keys."""
        self._maker = maker
        self._archive = archive
        self._judged: dict[str, Judged] = {}
        self._shelved: dict[str, tuple[Fingerprint, InheritedState]] = {}
        self._indexed: dict[int, tuple[Position, ...]] = {}
        self._archived: dict[Lookup, Sequence[Position]] = {}

    def add(self, judged: Judged, index_keys: Iterable[int]) -> None:
        position = judged.call.position
        self._judged[position.id] = judged
        for key in index_keys:
            self._indexed[key] = (*self._indexed.get(key, ())[1 - CALLS_PER_KEY :], position)

    def shelve(self) -> None:
        """Lets go of what it has derived from its calls, which is a third of their memory. It changes no answer."""
        self._shelved |= {name: (call.fingerprint, state) for name, (call, state) in self._judged.items()}
        self._judged = {}

    def prefetch(self, lookups: Iterable[Lookup]) -> None:
        """Spares the archive a query per call. It changes no answer."""
        if self._archive and (fetched := self._fetch(lookups)):
            self.get_all([max(positions).id for positions in fetched if positions])

    def latest(self, keys: Sequence[int], before: Position, most: int = CALLS_PER_KEY) -> list[list[Position]]:
        """For each key, the calls indexed under it, latest last. The fewer are wanted, the fewer late calls matter."""
        for key in keys:
            self.lookup_keys[key] = max(most, self.lookup_keys.get(key, 0))
        found: list[Sequence[Position]] = [self._indexed.get(key, ()) for key in keys]
        if self._archive:
            lookups = [Lookup(key, before) for key in keys]
            self._fetch(lookups)
            found = [
                sorted((*own, *self._archived[lookup]))[-CALLS_PER_KEY:]
                for own, lookup in zip(found, lookups, strict=True)
            ]
        earliest = before.micros - HORIZON_MICROS
        return [[position for position in positions[-most:] if position.micros >= earliest] for positions in found]

    def get(self, call_id: str | None) -> Judged | None:
        return None if call_id is None else self._judged.get(call_id) or next(iter(self.get_all([call_id])), None)

    def get_all(self, ids: Collection[str]) -> list[Judged]:
        known = self._judged
        if missing := {call_id for call_id in ids if call_id not in known}:
            for call_id, (fingerprint, state) in self._load(missing).items():
                known[call_id] = Judged(self._maker.make(fingerprint), state)
        return [known[call_id] for call_id in ids if call_id in known]

    def _load(self, ids: Collection[str]) -> Mapping[str, tuple[Fingerprint, InheritedState]]:
        """Only an index without an archive shelves its calls."""
        if self._archive:
            return self._archive.load(ids)
        return {call_id: self._shelved[call_id] for call_id in ids if call_id in self._shelved}

    def _fetch(self, lookups: Iterable[Lookup]) -> Sequence[Sequence[Position]]:
        missing = [lookup for lookup in dict.fromkeys(lookups) if lookup not in self._archived]
        fetched = self._archive.indexed_before(missing) if self._archive and missing else []
        self.fetches += bool(missing)
        self._archived.update(zip(missing, fetched, strict=True))
        return fetched
