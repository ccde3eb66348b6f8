"""Judges calls in order, and judges again those in an archive that they turn out to bear on."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from msgspec import Struct

from prefixwatch.engine import keys
from prefixwatch.engine.call import Call, CallMaker, Position
from prefixwatch.engine.index import Archive, Index, InheritedState, Judged, Lookup
from prefixwatch.engine.stages import judge
from prefixwatch.schema.catalog import Catalog
from prefixwatch.schema.fingerprint import Fingerprint
from prefixwatch.schema.result import Result

SLICE_CALLS = 2000
_FETCHES_BEFORE_WIDENING = 30
"""Calls that keep needing more than their likely keys have the next ones fetched for all at once."""


class Analysis(Struct, frozen=True, gc=False):
    """A result, with what an archive must keep of the call."""

    result: Result
    call: Fingerprint
    position: Position
    state: InheritedState
    index_keys: set[int]
    lookup_keys: dict[int, int]
    is_new: bool
    """False for an archived call that was judged again. Its result may or may not have changed."""
    judged: Judged
    """What the replay takes, beside the result."""


def analyse(
    calls: Iterable[Fingerprint],
    catalog: Catalog | None = None,
    archive: Archive | None = None,
    again: Iterable[str] = (),
) -> Iterator[Analysis]:
    """Yield each call's analysis in the order of positions. Their ids must be names, as `identity` gives them.

    With an archive, `calls` must be new to it. Whatever order and batches calls come in, storing all that this
    yields leaves the archive with the results of one run over all of them. `again` names archived calls to judge
    anew, as when the catalog has changed.
    """
    maker = CallMaker(catalog or Catalog())
    index = Index(maker, archive)
    if archive:
        yield from _analyse(map(maker.make, calls), index, archive, again)
        return
    for some in _in_slices(calls):
        yield from _analyse(map(maker.make, some), index)
        index.shelve()


def _in_slices(calls: Iterable[Fingerprint]) -> Iterator[list[Fingerprint]]:
    """In the order of time. The calls of one instant stay together, as their ranks order them."""
    some: list[Fingerprint] = []
    for call in sorted(calls, key=attrgetter("micros")):
        if len(some) >= SLICE_CALLS and call.micros > some[-1].micros:
            yield some
            some = []
        some.append(call)
    yield some


def _analyse(
    calls: Iterable[Call], index: Index, archive: Archive | None = None, again: Iterable[str] = ()
) -> Iterator[Analysis]:
    new = {call.fingerprint.id: call for call in calls}
    queue = _Queue(index, archive, new.values())
    if archive:
        queue.revisit(again)
        queue.revisit_dependants(new.values())
    for call in queue:
        call_id = call.fingerprint.id
        index.lookup_keys = {}
        result, state = judge(call, index)
        index_keys = keys.index_keys_of(call)
        archived = None if call_id in new else index.get(call_id)
        index.add(judged := Judged(call, state), () if archived else index_keys)
        yield Analysis(
            result, call.fingerprint, call.position, state, index_keys, index.lookup_keys, archived is None, judged
        )
        if archived and archived.state != state:  # its children found it under one of its keys
            queue.revisit_dependants([call])


class _Queue:
    def __init__(self, index: Index, archive: Archive | None, calls: Iterable[Call]) -> None:
        self._index = index
        self._archive = archive
        self._heap: list[tuple[Position, Call]] = []
        self._queued: set[str] = set()
        self._push(list(calls))

    def __iter__(self) -> Iterator[Call]:
        widened = False
        while self._heap:
            if not widened and self._index.fetches > _FETCHES_BEFORE_WIDENING:
                widened = True
                calls = [call for _, call in self._heap]
                self._index.prefetch(
                    Lookup(key, one.position) for one in calls for key in keys.further_lookup_keys(one)
                )
            yield heapq.heappop(self._heap)[1]

    def revisit(self, ids: Iterable[str]) -> None:
        self._push([judged.call for judged in self._index.get_all(set(ids) - self._queued)])

    def revisit_dependants(self, calls: Iterable[Call]) -> None:
        """The archived calls that looked up a key of these, and are later."""
        if archive := self._archive:
            late = [call for call in calls if call.position.micros <= archive.latest_micros]
            lookups = [Lookup(key, call.position) for call in late for key in keys.index_keys_of(call)]
            self.revisit(archive.looked_up_after(lookups))

    def _push(self, calls: Sequence[Call]) -> None:
        for call in calls:
            self._queued.add(call.fingerprint.id)
            heapq.heappush(self._heap, (call.position, call))
        if self._archive:
            self._index.prefetch(Lookup(key, call.position) for call in calls for key in keys.likely_lookup_keys(call))
