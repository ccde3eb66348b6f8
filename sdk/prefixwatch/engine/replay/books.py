"""Keeps one stretch's ledgers."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

from prefixwatch.engine.measures import counted_tokens
from prefixwatch.engine.replay.as_sent import Prompt
from prefixwatch.engine.replay.bills import Bill, plain_row
from prefixwatch.engine.replay.kinds import Kinds
from prefixwatch.engine.replay.merging import BillsKey, added_bills
from prefixwatch.engine.replay.obstacles import CERTAIN
from prefixwatch.engine.replay.shapes import Depths
from prefixwatch.engine.replay.sketches import Sketcher
from prefixwatch.engine.replay.tariffs import Lengths, Tariff, can_be_summed
from prefixwatch.schema.ledger import AS_SENT, CONTINUES, LONG, PAUSE_LIMITS, POLICIES, SHORT, Bills, Example, Ledger
from prefixwatch.schema.result import Result

_Rows = list[list[float]]
_Agent = tuple[str, str]
_READS = slice(AS_SENT + 1, -1)


class Book:
    """A ledger in the making. Each call adds a line of numbers, and the columns are summed when it is closed."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        ledger.policies, ledger.pauses = [0] * len(POLICIES), [0] * (len(PAUSE_LIMITS) + 1)
        self.sharers: set[bytes] = set()
        """The streams whose entries its calls use."""
        self.sketcher = Sketcher()
        self.kinds = Kinds()
        self._sent: list[tuple[float, ...]] = []
        self._replayed: list[tuple[float, ...]] = []
        self._rows: defaultdict[BillsKey, list[_Rows]] = defaultdict(list)
        self._unpriced: defaultdict[Tariff, list[Lengths]] = defaultdict(list)
        """Most calls simply go on, and are priced together."""
        self._set_back: defaultdict[BillsKey, int] = defaultdict(int)
        self._broken: defaultdict[BillsKey, _Rows] = defaultdict(list)
        self._depths = Depths()
        self._latest: Prompt | None = None

    def enter(self, result: Result, micros: int) -> None:
        """Counts what really happened."""
        ledger, cost, counts = self.ledger, result.cost_usd, counted_tokens(result) or (0, 0, 0)
        ledger.last_micros = micros
        self._sent.append((result.time is None, cost is None and result.maybe_billed, cost or 0, counts[0], counts[1]))
        for finding in result.findings:
            ledger.lost_usd[finding.cause] = ledger.lost_usd.get(finding.cause, 0) + (finding.usd or 0)

    def add(self, result: Result, bill: Bill) -> None:
        """Counts what was replayed."""
        ledger, reach = self.ledger, bill.reach
        self._latest = prompt = reach.prompt
        predicted = delivered = 0
        if bill.obstacle not in CERTAIN and not prompt.call.fingerprint.reply.rewritten:
            predicted, delivered = bill.predicted, bill.read if bill.obstacle else bill.predicted
        error = abs(bill.read - bill.predicted)
        self._replayed.append((prompt.sizes.total, error, predicted, delivered, reach.drops_note, *bill.premiums()))
        self._depths.add(reach, result)
        if bill.is_plain and result.parent and can_be_summed(bill.lengths):
            self._unpriced[bill.tariff].append((*bill.lengths, *bill.as_sent))
            ledger.policies[bill.place] += 1 + max(bill.lengths[-1], bill.as_sent[1])
        else:
            self._rows[key := (bill.causes, reach.situation)].append(rows := bill.rows())
            self._set_back[key] += reach.is_set_back
            if not reach.is_intact and rows[0][_READS] != rows[-1][_READS]:
                self._broken[key].append([1, prompt.sizes.head_tokens, *[row[-2] for row in rows]])
            ledger.large_trims += reach.large_trims
            ledger.system_notes += reach.note > 0
            ledger.policies[bill.place] += 1 + round(max(rows[-1][_READS]))
        if reach.pause is not None and prompt.is_timed:
            ledger.pauses[bisect_left(PAUSE_LIMITS, reach.pause)] += 1
        if reach.last_sharer and prompt.usage.needs_breakpoints:
            self.sharers.add(reach.last_sharer.sender.stream)
        for cause in bill.causes:
            if cause not in ledger.examples or ledger.examples[cause].change is None:
                change = next((change for change in result.changes if change.cause == cause), None)
                ledger.examples[cause] = Example(result.id, change)

    def close(self, shares_with: set[_Agent]) -> Ledger:
        ledger = self.ledger
        ledger.calls, ledger.shares_with = len(self._sent), sorted(shares_with)
        ledger.untimed, ledger.left_out, ledger.spent_usd, ledger.input_tokens, ledger.read_tokens = _sums(self._sent)
        if prompt := self._latest:
            sums = _sums(self._replayed)
            ledger.replayed_tokens, ledger.mispredicted_tokens, ledger.predicted_tokens = sums[:3]
            ledger.delivered_tokens, ledger.passing_notes, ledger.premiums = sums[3], sums[4], (sums[5], sums[6])
            ledger.family, ledger.framework = prompt.call.rules.family, prompt.call.fingerprint.framework
            ledger.needs_breakpoints, ledger.ttls = prompt.usage.needs_breakpoints, prompt.ttls
        bills = [
            Bills(key[0], len(calls), [*map(_sums, zip(*calls, strict=True))], key[1], self._set_back[key])
            for key, calls in self._rows.items()
        ]
        for one in bills:
            one.broken = tuple(map(round, _sums(self._broken[one.causes, one.situation])))
        bills += [
            Bills((), len(lines), [plain_row(_sums(lines), tariff)], CONTINUES)
            for tariff, lines in self._unpriced.items()
        ]
        ledger.bills, ledger.turns = [*added_bills(bills).values()], self._depths.turns()
        ledger.kinds = self.kinds.kinds()
        ledger.sketch, long_sketch = self.sketcher.sketch(SHORT), self.sketcher.sketch(LONG)
        ledger.long_sketch = None if long_sketch == ledger.sketch else long_sketch
        return ledger


class Books:
    def __init__(self, hour: int, uncounted: Container[str]) -> None:
        self._hour, self._uncounted = hour, uncounted
        self._books: dict[tuple[str, ...], Book] = {}
        self._left_out: dict[tuple[str, ...], Book] = {}

    def enter(self, result: Result, micros: int) -> Book:
        key = result.environment, result.agent, result.release, result.provider, result.model, result.api
        books = self._left_out if result.id in self._uncounted else self._books
        if (book := books.get(key)) is None:
            book = books[key] = Book(Ledger(self._hour, *key, micros, micros))
        book.enter(result, micros)
        return book

    def close(self) -> list[Ledger]:
        sharing: defaultdict[_Agent, set[_Agent]] = defaultdict(set)
        for book in (*self._books.values(), *self._left_out.values()):
            own = book.ledger.environment, book.ledger.agent
            for stream in book.sharers:
                environment, agent, _ = stream.decode().split("\0")
                if (environment, agent) != own:
                    sharing[own].add((environment, agent))
                    sharing[environment, agent].add(own)
        return [book.close(sharing[key[0], key[1]]) for key, book in self._books.items()]


def _sums(lines: Sequence[Sequence[float]]) -> list[Any]:
    return [*map(sum, zip(*lines, strict=True))]
