"""A call's bill under every policy, with each set of the repairs that bear on it."""

from collections.abc import Sequence
from functools import cache
from math import inf

from prefixwatch.engine.cache import Point
from prefixwatch.engine.providers import Rates
from prefixwatch.engine.replay.obstacles import UNEXPLAINED, drops_breakpoints, obstacle_to
from prefixwatch.engine.replay.sources import Reach, Source
from prefixwatch.engine.replay.tariffs import Lengths, Tariff, priced
from prefixwatch.schema.causes import TEXT_CAUSES
from prefixwatch.schema.ledger import LONG, NONE, POLICIES, SHORT

_MOST_CAUSES = 5
_SLACK = 0.1
"""The share by which a read may differ from its prediction, since sizes only estimate tokens."""
_NOTHING: frozenset[str] = frozenset()
_UNMOVED = 0, 0, 0
_PLACES: dict[tuple[int, int], int] = {policy: place for place, policy in enumerate(POLICIES)}
# Plain tuples, as Python unpacks them several times as fast.
_AS_ASKED = tuple((shared, end) for shared, end in POLICIES)
_AUTOMATIC = tuple((max(end, SHORT), max(end, SHORT)) for _, end in POLICIES)
_WITH_TTL = {ttl: tuple((shared and ttl, end and ttl) for shared, end in POLICIES) for ttl in (SHORT, LONG)}


class Bill:
    def __init__(
        self, reach: Reach, rates: Rates, predicted: int, entries: Sequence[tuple[int, int]], uses_of_key: int
    ) -> None:
        """`predicted` and `entries` are what its own breakpoints read and leave."""
        self.reach, self._rates, self._entries = reach, rates, entries
        prompt, usage = reach.prompt, reach.prompt.usage
        plain, self._read_price = rates.input, rates.read or 0
        self._writes = (rates.write, rates.write_long) if usage.needs_breakpoints else (plain, plain)
        """The price of a token that is not read, but left for later calls: under each TTL."""
        self.place = _PLACES[self._nearest_policy()]
        self.sent = POLICIES[self.place]
        if not usage.needs_breakpoints:
            own = self._reads(reach.own, _NOTHING, 0, reach.end_tokens)
            shared = self._reads(reach.shared, _NOTHING, 0, usage.total)[SHORT]
            if not usage.read and 0 < shared < (1 + _SLACK) * (usage.rules.minimum or 0):  # it was just too short
                reach.shared, shared = [source for source in reach.shared if source.tokens > shared], 0
            predicted = max(own[SHORT], shared)
        self.read, self.predicted = usage.read or 0, predicted
        self.obstacle = None
        """Why it read less than predicted, if it did. Until that is repaired, no policy lowers what it cost."""
        slack = _SLACK * (self.read if self.read > predicted else predicted)
        slack = slack if slack > 2 * usage.rules.step else 2 * usage.rules.step
        if entries and drops_breakpoints(usage):
            self.obstacle, self._entries = "breakpoints_dropped", []
        elif self.read < predicted - slack:
            may_be_too_short = predicted - slack < (usage.rules.minimum or 0)
            self.obstacle = UNEXPLAINED if may_be_too_short else obstacle_to(reach, uses_of_key)
        elif self.read > predicted + slack:  # traffic that we do not see wrote it, or the provider kept it longer
            seen = Source(self.read, prompt.ttls[0] + 1 if LONG in self.sent else 0, unless=reach.unshared_by)
            reach.shared.append(seen)
            reach.own += [seen] if self.read > (1 + _SLACK) * reach.shared_tokens or not self.sent.shared else []
        # Within the estimate's error, the model's own figure makes that error cancel against other policies.
        self._read_as_sent = predicted if usage.needs_breakpoints and abs(self.read - predicted) <= slack else self.read
        needs = [self.obstacle] if self.obstacle and self.obstacle != UNEXPLAINED else []
        needs += reach.carried
        for cut, _ in reach.marks:
            needs += cut.causes
        for source in reach.own + reach.shared:
            needs += source.needs + source.unless
        self.causes = tuple(sorted([*dict.fromkeys(needs)][:_MOST_CAUSES])) if needs else ()
        self.tariff: Tariff = self._policies(), plain, self._read_price, self._writes
        self.lengths, self.as_sent = self._lengths(_NOTHING), (self._cost_as_sent(), self._read_as_sent)
        """With nothing repaired, and its own breakpoints' dollars and tokens read."""
        self.is_plain = usage.needs_breakpoints and not (needs or self.obstacle)

    def premiums(self) -> tuple[float, float]:
        """As a ledger has them."""
        total, (short, long) = self.reach.prompt.usage.total, self._writes
        return total * (short - self._read_price), total * (long - self._read_price)

    def rows(self) -> list[list[float]]:
        """As `Bills.rows` has them."""
        if self.is_plain:
            return [plain_row((*self.lengths, *self.as_sent), self.tariff)]
        usage, own, (as_sent, read) = self.reach.prompt.usage, self.place, self.as_sent
        unrepaired, rows = priced(self.lengths, self.tariff), []
        for repaired in _subsets(self.causes):
            if self.obstacle and self.obstacle not in repaired:
                rows.append(self._held_back(*unrepaired, as_sent))
                continue
            lengths = self._lengths(repaired) if repaired else self.lengths
            costs, reads = priced(lengths, self.tariff) if repaired else unrepaired
            before = None if self.obstacle else unrepaired[0][own]
            moves_text = not repaired.isdisjoint(TEXT_CAUSES)
            # Moved text takes the shared breakpoint along in every call, also in one that was cheaper without that.
            takes_along = usage.needs_breakpoints and self.sent.shared and moves_text
            if costs[own] == before and not (takes_along and as_sent < costs[own]):
                kept: tuple[float, float] = as_sent, read
            else:
                out_of_place = max(0, as_sent - before) if before and self._stays_out_of_place() else 0
                kept = costs[own] + out_of_place, reads[own]
                is_bounded = not (self.reach.own or self.obstacle or moves_text)
                if is_bounded and (marked := self._marked_too_early()) is not None:  # it reads no more than it marks
                    gained = max(0, min(marked, reads[own]) - read)
                    kept = as_sent - gained * (self._writes[self.sent.shared - 1] - self._read_price), read + gained
                elif is_bounded and self._is_marked_too_late():  # to read the shared text, it would have to move
                    kept = as_sent, read
            if not usage.needs_breakpoints:  # what would change nothing costs what it did
                costs = [as_sent if cost == before else cost for cost in costs]
            rows.append([*costs, kept[0], *reads, kept[1], lengths[0]])
        return rows

    def _held_back(self, costs: Sequence[float], reads: Sequence[int], as_sent: float) -> list[float]:
        """Its row while the obstacle stays. No policy gains anything, but one may give up what it did read."""
        read, own, share = self.read, self.place, self.read / (self.predicted or 1)
        dearer = [as_sent + share * max(0, cost - costs[own]) for cost in costs]
        return [*dearer, as_sent, *(min(read, one) for one in reads), read, self.reach.prompt.usage.total]

    def _stays_out_of_place(self) -> bool:
        """Whether its breakpoints are wrong whatever is repaired. One at the end of the fixed text moves with it."""
        reach, usage = self.reach, self.reach.prompt.usage
        if self.sent.end and usage.needs_breakpoints and (usage.last_entry != usage.end or reach.drops_note):
            return True
        return self._marked_too_early() is not None

    def _marked_too_early(self) -> int | None:
        """The tokens that its shared breakpoint caches, if those are fewer than it should."""
        marked = max((tokens for tokens, _ in self._entries[: -1 if self.sent.end else None]), default=0)
        is_early = self.reach.prompt.usage.needs_breakpoints and marked < self._shared(_NOTHING)[self.sent.shared]
        return marked if is_early else None

    def _is_marked_too_late(self) -> bool:
        if not (self.sent.shared and self._entries and self.reach.prompt.usage.needs_breakpoints):
            return False
        return self._entries[0][0] > (1 + _SLACK) * self._shared(_NOTHING)[self.sent.shared]

    def _lengths(self, repaired: frozenset[str]) -> Lengths:
        reach, prompt = self.reach, self.reach.prompt
        added = inherited = 0
        for cause in repaired if reach.carried else ():
            added, inherited = added + reach.carried.get(cause, 0), inherited + reach.inherited.get(cause, 0)
        stored = reach.end_tokens + added - (reach.note if "system.edited" in repaired else 0)
        total, end = prompt.sizes.total + added, prompt.call.rules.cacheable(stored)
        shared = self._shared(repaired)
        marked = shared if repaired and prompt.usage.needs_breakpoints else _UNMOVED
        from_shared = self._reads(reach.shared, repaired, 0, total, marked)
        if (from_shared[SHORT] > shared[SHORT] or from_shared[LONG] > shared[LONG]) and prompt.usage.needs_breakpoints:
            from_shared = 0, min(from_shared[SHORT], shared[SHORT]), min(from_shared[LONG], shared[LONG])
        from_own = self._reads(reach.own, repaired, inherited, stored)
        return total, end, shared[SHORT], shared[LONG], from_shared[SHORT], from_shared[LONG], *from_own[SHORT:]

    def _shared(self, repaired: frozenset[str]) -> tuple[int, int, int]:
        """The tokens before the shared breakpoint: with none, with the short TTL, and with the long one."""
        short = long = 0
        for cut, tokens in self.reach.marks:
            if repaired.issuperset(cut.causes):
                short, long = short if cut.only_with == LONG else tokens, long if cut.only_with == SHORT else tokens
        return 0, short, long

    def _reads(
        self,
        sources: Sequence[Source],
        repaired: frozenset[str],
        inherited: int,
        most: int,
        marked: Sequence[int] = _UNMOVED,
    ) -> tuple[int, int, int]:
        """The tokens read with no breakpoint, with the short TTL, and with the long one.

        `marked` is where a repair moves the shared breakpoint, which then leaves no entry in an earlier place.
        """
        prompt, short, long = self.reach.prompt, 0, 0
        for source in sources:
            if source.wait > prompt.ttls[1]:
                continue
            if repaired.issuperset(source.needs) and repaired.isdisjoint(source.unless):
                tokens = source.tokens + inherited * source.grows
                tokens = prompt.call.rules.cacheable(tokens if tokens < most else most)
                only_with, place = (source.cut.only_with, (1 + _SLACK) * tokens) if source.cut else (NONE, inf)
                if tokens > long and only_with != SHORT and place >= marked[LONG]:
                    long = tokens
                if tokens > short and source.wait <= prompt.ttls[0] and only_with != LONG and place >= marked[SHORT]:
                    short = tokens
        return 0, short, long

    def _cost_as_sent(self) -> float:
        prompt, rates, read = self.reach.prompt, self._rates, self._read_as_sent
        long = marked = read
        for tokens, ttl in self._entries:
            if tokens > read:
                long, marked = tokens if ttl > prompt.ttls[0] else long, tokens
        written = (long - read) * rates.write_long + (marked - long) * rates.write
        return read * self._read_price + written + (prompt.sizes.total - marked) * rates.input

    def _nearest_policy(self) -> tuple[int, int]:
        """To the call's own breakpoints."""
        prompt, usage = self.reach.prompt, self.reach.prompt.usage
        if not usage.needs_breakpoints:
            return SHORT, SHORT
        shared = end = NONE
        for point, ttl in usage.entries:
            kind = LONG if ttl and ttl > prompt.ttls[0] else SHORT
            if point.rank == usage.end.rank and (point.length == usage.end.length or self._is_past_shared(point)):
                end = kind
            else:
                shared = kind
        return end if shared and end > shared else shared, end

    def _is_past_shared(self, point: Point) -> bool:
        sizes = self.reach.prompt.sizes
        return sizes.tokens_before(point) > max(self.reach.shared_tokens, sizes.head_tokens) + 1

    def _policies(self) -> tuple[tuple[int, int], ...]:
        """For each of POLICIES, the one that this call would really follow."""
        prompt, call = self.reach.prompt, self.reach.prompt.call
        is_fixed = call.rules.writes == "at_breakpoints_and_end" and call.fingerprint.api == "bedrock-converse"
        if is_fixed or not (prompt.usage.needs_breakpoints or prompt.is_timed):
            return (self.sent,) * len(POLICIES)
        if not prompt.usage.needs_breakpoints:
            return _AUTOMATIC
        has_choice = prompt.is_timed and prompt.ttls[0] < prompt.ttls[1]
        return _AS_ASKED if has_choice else _WITH_TTL[max(*self.sent, SHORT)]


def plain_row(line: Lengths, tariff: Tariff) -> list[float]:
    """Of calls on which no repair bears. `line` has a bill's `lengths` and `as_sent`, or the sums of several."""
    costs, reads = priced(line, tariff)
    return [*costs, line[-2], *reads, line[-1], line[0]]


@cache
def _subsets(causes: tuple[str, ...]) -> list[frozenset[str]]:
    return [frozenset(cause for bit, cause in enumerate(causes) if bits >> bit & 1) for bits in range(2 ** len(causes))]
