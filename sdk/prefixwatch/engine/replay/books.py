"""Keeps one stretch's ledgers."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container

from prefixwatch.engine.measures import counted_tokens
from prefixwatch.engine.replay.as_sent import Prompt
from prefixwatch.engine.replay.bills import Bill
from prefixwatch.engine.replay.merging import BillsKey, added_pairs
from prefixwatch.engine.replay.obstacles import CERTAIN
from prefixwatch.engine.replay.sharing import Layouts
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.engine.replay.sketches import sketch_of
from prefixwatch.schema.ledger import PAUSE_LIMITS, POLICIES, Bills, Example, Ledger
from prefixwatch.schema.result import Result

_NOWHERE = ("",) * 6
_Rows = list[list[float]]


class Books:
    def __init__(self, hour: int, uncounted: Container[str]) -> None:
        self._hour, self._uncounted = hour, uncounted
        self._ledgers: dict[tuple[str, ...], Ledger] = {}
        self._rows: defaultdict[int, dict[BillsKey, list[_Rows]]] = defaultdict(dict)
        self._sketches: dict[int, tuple[float, Sizes, Layouts]] = {}
        self._latest: dict[int, Prompt] = {}
        """These three by their ledger's identity."""
        self._sharers: defaultdict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)

    def enter(self, sizes: Sizes, result: Result) -> Ledger:
        """Counts what really happened."""
        key = result.environment, result.agent, result.release, result.provider, result.model, result.api
        if result.id in self._uncounted:
            key = _NOWHERE
        micros = sizes.usage.call.fingerprint.micros
        if (ledger := self._ledgers.get(key)) is None:
            ledger = self._ledgers[key] = Ledger(self._hour, *key, micros, micros)
            ledger.policies, ledger.pauses = [0] * len(POLICIES), [0] * (len(PAUSE_LIMITS) + 1)
        ledger.last_micros = micros
        ledger.calls += 1
        ledger.untimed += result.time is None
        ledger.left_out += result.cost_usd is None and result.maybe_billed
        ledger.spent_usd += result.cost_usd or 0
        if counts := counted_tokens(result):
            ledger.input_tokens += counts[0]
            ledger.read_tokens += counts[1]
        for finding in result.findings:
            ledger.lost_usd[finding.cause] = ledger.lost_usd.get(finding.cause, 0) + (finding.usd or 0)
        return ledger

    def consider_sketch(self, ledger: Ledger, sizes: Sizes, layouts: Layouts) -> None:
        """The latest opening with about the most text that recurs is drawn."""
        recurs, most = layouts.repaired.ends[layouts.repaired.deep], self._sketches.get(id(ledger), (0,))[0]
        if recurs >= 0.9 * most:
            self._sketches[id(ledger)] = max(most, recurs), sizes, layouts

    def add(self, ledger: Ledger, result: Result, bill: Bill) -> None:
        """Counts what was replayed."""
        reach, prompt, usage = bill.reach, bill.reach.prompt, bill.reach.prompt.usage
        self._latest[id(ledger)] = prompt
        ledger.replayed_tokens += usage.total
        ledger.premiums = added_pairs(ledger.premiums, bill.premiums())
        ledger.mispredicted_tokens += abs(bill.read - bill.predicted)
        if bill.obstacle not in CERTAIN and not usage.call.fingerprint.reply.rewritten:
            ledger.predicted_tokens += bill.predicted
            ledger.delivered_tokens += bill.read if bill.obstacle else bill.predicted
        ledger.policies[bill.place] += 1
        ledger.passing_notes += reach.drops_note
        if reach.pause is not None and prompt.is_timed:
            ledger.pauses[bisect_left(PAUSE_LIMITS, reach.pause)] += 1
        if reach.last_sharer and usage.needs_breakpoints and reach.last_sharer.stream != usage.call.stream:
            environment, agent, _ = reach.last_sharer.stream.decode().split("\0")
            self._sharers[result.environment, result.agent].add((environment, agent))
            self._sharers[environment, agent].add((result.environment, result.agent))
        self._rows[id(ledger)].setdefault((bill.causes, reach.situation), []).append(bill.rows())
        for cause in bill.causes:
            if cause not in ledger.examples or ledger.examples[cause].change is None:
                change = next((change for change in result.changes if change.cause == cause), None)
                ledger.examples[cause] = Example(result.id, change)

    def close(self) -> list[Ledger]:
        self._ledgers.pop(_NOWHERE, None)
        for ledger in self._ledgers.values():
            ledger.bills = [
                Bills(causes, len(calls), _summed(calls), situation)
                for (causes, situation), calls in self._rows[id(ledger)].items()
            ]
            ledger.shares_with = sorted(self._sharers[ledger.environment, ledger.agent])
            if prompt := self._latest.get(id(ledger)):
                ledger.family, ledger.framework = prompt.call.rules.family, prompt.call.fingerprint.framework
                ledger.needs_breakpoints, ledger.ttls = prompt.usage.needs_breakpoints, prompt.ttls
            if drawn := self._sketches.get(id(ledger)):
                ledger.sketch = sketch_of(*drawn[1:])
        return list(self._ledgers.values())


def _summed(calls: list[_Rows]) -> _Rows:
    return [[*map(sum, zip(*rows, strict=True))] for rows in zip(*calls, strict=True)]
