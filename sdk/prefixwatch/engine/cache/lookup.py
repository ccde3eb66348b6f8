"""Which earlier call's cache entry a call could have read, and who kept that entry alive."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from prefixwatch.engine import keys
from prefixwatch.engine.cache.model import Point
from prefixwatch.engine.cache.usage import Amount, CacheUsage, least
from prefixwatch.engine.call import Call, Position, seconds_between
from prefixwatch.engine.chains import common_length
from prefixwatch.engine.diff import Comparison, compare, compare_openings, share_prefix_settings
from prefixwatch.engine.index import Index
from prefixwatch.engine.matching import Parent

CONCURRENT_SECONDS = 2
"""An entry may be unreadable for this long after its writer was sent."""


class CacheLookup(Struct, frozen=True, gc=False):
    """A call, and the earlier one whose cache entry it could have read."""

    usage: CacheUsage
    earlier: CacheUsage | None
    comparison: Comparison
    """Its verdict is `first` where the earlier call is of another conversation."""
    answered: bool = False
    """The call carries the earlier one's reply, so the two did not overlap."""
    refreshed_by: CacheUsage | None = None
    """A call in between that used the same entry, as a keep-alive does."""
    kept_warm: Amount = Amount()
    """What other conversations kept alive of the tools and system prompt, where the rest of the entry expired."""
    lapsed: CacheUsage | None = None
    """With no earlier call to read from: the last one that had the same tools and system prompt, too long ago."""
    cold_since: int = 0
    """As `InheritedState` has it."""

    @property
    def idle(self) -> float:
        """Seconds since the entry was last used."""
        return seconds_between((self.refreshed_by or self.earlier).call, self.usage.call) if self.earlier else 0

    @property
    def continues(self) -> bool:
        return self.comparison.verdict not in ("first", "unknown")

    @property
    def parting(self) -> Point | None:
        """Beyond which the two were never meant to agree."""
        if self.earlier is None:
            return None
        shared = self.comparison.left_at
        if not self.continues:
            shared = 0 if self.comparison.changes else common_length(self.earlier.call.chain, self.usage.call.chain)
        return None if shared is None else self.earlier.point("history", shared)

    def readable(self, idle: float) -> Amount:
        """What it would have read with the prefix kept."""
        if self.earlier is None or self.usage.unmarked or self.usage.too_short:
            return Amount()
        alive = self.earlier.left_after(idle)
        if self.kept_warm.tokens > alive.tokens:
            alive = self.kept_warm
        if parting := self.parting:
            alive = least(self.earlier.left_before(parting), alive)
        return least(alive, Amount(self.usage.total, self.usage.input is None))


def find_ancestor_entry(usage: CacheUsage, parent: Parent, comparison: Comparison, index: Index) -> CacheLookup:
    """The parent's entry or, since a failed call leaves none, that of the last ancestor that succeeded."""
    call, ancestor = usage.call, parent.judged
    answered = parent.reply_at is not None or parent.link == "state"
    if ancestor.call.fingerprint.failed and not call.fingerprint.failed:
        if (baseline := index.get(ancestor.state.baseline)) is None:
            return find_shared_prefix(usage, index)
        ancestor, answered = baseline, True
        comparison = compare(ancestor, call, _place_of_reply(ancestor.call, call), index)
    if comparison.verdict == "handoff":  # it can read only what its own prompt left
        shared = find_shared_prefix(usage, index)
        return replace(shared, earlier=None, comparison=Comparison("first")) if shared.comparison.changes else shared
    lookup = CacheLookup(usage, earlier := CacheUsage(ancestor), comparison, answered)
    if earlier.expired_after(lookup.idle):  # an entry lives from its last use, by whichever call
        lookup = replace(lookup, refreshed_by=_keep_alive(earlier.call, call, index))
        if earlier.expired_after(lookup.idle):
            return _with_other_conversations(_reset_if_harmless(lookup, earlier), earlier, index)
    return lookup


def find_shared_prefix(usage: CacheUsage, index: Index) -> CacheLookup:
    """The latest call that cached the same tools and system prompt or, failing that, one that they drifted from."""
    call = usage.call
    if call.continues_state:
        return CacheLookup(usage, None, Comparison("unknown"))
    same, similar = index.latest([keys.prefix(call), keys.loose_prefix(call)], call.position, most=1)
    twin = _latest_of(same, index)
    if twin and _is_alive(twin, call):
        return CacheLookup(usage, twin, Comparison("first"), cold_since=_burst_joined(twin, call))
    near = _latest_of(similar, index)
    if near and _is_alive(near, call) and (drift := compare_openings(near.call, call)):
        return CacheLookup(usage, near, drift, cold_since=_burst_joined(near, call))
    sent = call.fingerprint
    return CacheLookup(usage, None, Comparison("first"), lapsed=twin, cold_since=sent.micros * sent.timed)


def _burst_joined(earlier: CacheUsage, call: Call) -> int:
    """When the earlier call's cold burst began, if this call too was sent before any of its entries could be read."""
    sent, began = call.fingerprint, earlier.state.cold_since
    return began if sent.timed and sent.micros - began < CONCURRENT_SECONDS * 1_000_000 else 0


def _latest_of(positions: Sequence[Position], index: Index) -> CacheUsage | None:
    found = index.get(positions[-1].id) if positions else None
    return found and CacheUsage(found)


def _keep_alive(earlier: Call, call: Call, index: Index) -> CacheUsage | None:
    """The latest call that repeated the earlier one or added to it, and read from the cache."""
    hashes = (*earlier.last_turn_hashes, *earlier.reply_hashes[-1:])
    lookup_keys = [keys.request(earlier, len(earlier.roles)), *(keys.reply(earlier, value) for value in hashes)]
    for other in _calls_between(earlier, call, lookup_keys, index):
        if other.read and other.call.head == earlier.head and other.call.chain.startswith(earlier.chain):
            return other
    return None


def _reset_if_harmless(lookup: CacheLookup, earlier: CacheUsage) -> CacheLookup:
    """A change to the history alone breaks nothing once every entry that held it has expired."""
    comparison = lookup.comparison
    if not comparison.only_history_changed:
        return lookup
    changed_at = earlier.point("history", comparison.changes[0].earlier_index)
    if any(at > changed_at and lookup.idle <= (ttl or 0) for at, ttl in earlier.entries):
        return lookup
    return replace(lookup, comparison=replace(comparison, verdict="reset"))


def _with_other_conversations(lookup: CacheLookup, earlier: CacheUsage, index: Index) -> CacheLookup:
    """They keep the tools and system prompt alive, which may be all that the earlier call cached."""
    all_shared = earlier.last_entry <= earlier.prefix_end
    if not all_shared and all(change.section == "history" for change in lookup.comparison.changes):
        return lookup  # the history expired either way, and the call was free to read the rest
    if not (shared := earlier.left_before(earlier.prefix_end)).tokens:
        return lookup
    for other in _calls_between(earlier.call, lookup.usage.call, [keys.prefix(earlier.call)], index):
        if not share_prefix_settings(earlier.call, other.call):
            continue
        if all_shared and any(at == earlier.last_entry for at, _ in other.entries):
            return replace(lookup, refreshed_by=other)
        alive = least(shared, other.prefix_left_after(seconds_between(other.call, lookup.usage.call)))
        return replace(lookup, kept_warm=Amount(alive.tokens, estimated=True))
    return lookup


def _calls_between(earlier: Call, call: Call, lookup_keys: Sequence[int], index: Index) -> Iterator[CacheUsage]:
    """Those indexed under any of the keys, latest first."""
    found = {position for positions in index.latest(lookup_keys, call.position) for position in positions}
    for position in sorted(found, reverse=True):
        if position > earlier.position and (other := index.get(position.id)):
            yield CacheUsage(other)


def _place_of_reply(earlier: Call, call: Call) -> int | None:
    hashes = set(earlier.reply_hashes)
    return next((turn.start for turn in call.turns_backwards() if not hashes.isdisjoint(call.hashes_in(turn))), None)


def _is_alive(earlier: CacheUsage, call: Call) -> bool:
    ttl = max((ttl or 0 for _, ttl in earlier.entries), default=earlier.ttl) or earlier.rules.assured
    return seconds_between(earlier.call, call) <= ttl
