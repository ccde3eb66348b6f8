"""Looks up the earlier calls that a call may continue: near the end of its history first, and further if in doubt."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from prefixwatch.engine import keys
from prefixwatch.engine.call import Call, Turn
from prefixwatch.engine.index import CALLS_PER_KEY, Index, Judged
from prefixwatch.engine.matching.evidence import Evidence, Weigher
from prefixwatch.schema.result import Link

_TURNS_SEARCHED = 50
"""A parent is missed if more of the model's turns than this went unrecorded in between."""


class Candidates:
    def __init__(self, call: Call, index: Index) -> None:
        self.call = call
        self.index = index
        self._weigher = Weigher(call)
        self.ranked: list[Evidence] = []
        """The strongest first."""
        self.repeated: Evidence | None = None
        """Of the latest call that sent the very same request."""
        self.settled: dict[tuple[str, Link, bool], bool] = {}
        """Whether evidence proved to be no stranger's. Each widening of the search would ask again."""
        self._seen: set[str] = set()

    def latest(self, key: int) -> Judged | None:
        for position in reversed(self.index.latest([key], self.call.position)[0]):
            if (other := self.index.get(position.id)) and self._may_link(other.call):
                return other
        return None

    def search(self, choose: Callable[["Candidates"], Evidence | None]) -> Evidence | None:
        """Widens the search until what `choose` picks accounts for the history up to the model's last turn."""
        call, last, length = self.call, self.call.last_turn, len(self.call.roles)
        if last is None:
            self._add([keys.request(call, length)])
            return choose(self)
        crowded = self._add([keys.reply(call, value) for value in call.last_turn_hashes])
        best = choose(self)
        if best and not (crowded or self.repeated) and best.intact_reach >= last.end and not _may_be_outranked(best):
            return best
        family = keys.family(call)
        self._add([*self._keys_of(last, length), *([] if family is None else [family])])
        if (best := choose(self)) and best.reply and not best.intact:  # this call's own opening may contradict it
            self._add([keys.request(call, call.roles.find("m"))])
            best = choose(self)
        if best and (best.reach if best.reply else best.intact_reach) >= last.end:
            return best
        turns = list(islice(call.turns_backwards(), _TURNS_SEARCHED))
        steps = zip(turns[1:], turns, strict=False)
        self._add([key for turn, later in steps for key in self._keys_of(turn, later.start)])
        return choose(self)

    def add_same_prompt(self) -> None:
        """Also the conversation's latest calls, and those with this call's own tools and system prompt."""
        call = self.call
        starts = [turn.start for turn in islice(call.turns_backwards(), CALLS_PER_KEY)] + [call.roles.find("m")]
        own = [keys.request(call, length) for length in starts if length > 0]
        own += [keys.label(call)] if call.fingerprint.conversation else []
        self._add([*own, *filter(None, [keys.family(call)])])

    def _keys_of(self, turn: Turn, until: int) -> Iterator[int]:
        """Calls that gave this turn or hold it last, and calls whose whole history ends around it."""
        yield from (keys.reply(self.call, value) for value in self.call.hashes_in(turn))
        ends = {turn.start, turn.end, *range(max(turn.end, until - CALLS_PER_KEY), until + 1)}
        yield from (keys.request(self.call, length) for length in ends)

    def _add(self, lookup_keys: Sequence[int]) -> bool:
        """True if some key had more calls than the index gives."""
        found = self.index.latest(lookup_keys, self.call.position)
        if not any(found):
            return False
        fresh = {position.id for positions in found for position in positions} - self._seen
        self._seen |= fresh
        for other in self.index.get_all(fresh):
            for evidence in self._weigher.weigh(other) if self._may_link(other.call) else ():
                if evidence.link != "retry":
                    self.ranked.append(evidence)
                elif not self.repeated or other.call.position > self.repeated.call.position:
                    self.repeated = evidence
        self.ranked.sort(key=Evidence.strength, reverse=True)
        return CALLS_PER_KEY in map(len, found)

    def _may_link(self, earlier: Call) -> bool:
        one, other = earlier.fingerprint.conversation, self.call.fingerprint.conversation
        return one == other or not one or not other


def _may_be_outranked(evidence: Evidence) -> bool:
    """Another prompt may have had the same opening question and answer; a forked conversation may have gone on."""
    earlier = evidence.call
    return evidence.intact_reach < len(earlier.roles) or not (evidence.same_head or earlier.last_turn)
