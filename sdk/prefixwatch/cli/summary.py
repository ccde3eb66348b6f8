"""Results added up for the report, by root cause and by provider. It keeps one example of each, not every result."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from prefixwatch.engine import (
    MOST_MISSES,
    Delay,
    Measures,
    UsageMeasures,
    Wait,
    delay_of,
    hit_wait,
    measure,
    missed_wait,
)
from prefixwatch.schema.causes import Miss
from prefixwatch.schema.result import Explanation, Finding, Result, Verdict
from prefixwatch.wording.advice import with_advice
from prefixwatch.wording.amounts import partly_priced, spend

_NOTHING_CACHED = Explanation("nothing_cached")
_MOST_HITS = 2000


@dataclass
class Sum:
    """Tokens and their dollars over some calls: a cost or a loss."""

    calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    """Of the priced calls alone."""
    unpriced_tokens: int = 0
    estimated: bool = False

    def add(self, tokens: int, usd: float | None, estimated: bool) -> None:
        self.calls += 1
        self.tokens += tokens
        self.usd += usd or 0
        self.unpriced_tokens += tokens if usd is None else 0
        self.estimated |= estimated and tokens > 0

    @property
    def money(self) -> str:
        """What is known of the amount, and what is not."""
        return "~" * bool(self.estimated and self.usd) + partly_priced(self.usd, self.unpriced_tokens)


class RootCause(NamedTuple):
    environment: str
    agent: str
    provider: str
    cause: str
    subject: str


@dataclass
class Group:
    """The calls that share a root cause."""

    key: RootCause
    example: Result
    """The most expensive, and of equals the first."""
    finding: Finding
    loss: Sum = field(default_factory=Sum)
    kinds: Counter[str] = field(default_factory=Counter)
    first_release: str = ""
    last_release: str = ""
    waits: deque[Wait] = field(default_factory=lambda: deque(maxlen=MOST_MISSES))

    def add(self, result: Result, finding: Finding) -> None:
        self.loss.add(finding.tokens, finding.usd, finding.estimated)
        self.kinds[finding.kind] += 1
        if wait := missed_wait(result):
            self.waits.appendleft(wait)
        self.first_release = self.first_release or result.release
        self.last_release = result.release or self.last_release
        if (finding.usd or 0, finding.tokens) > (self.finding.usd or 0, self.finding.tokens):
            self.example, self.finding = result, finding


@dataclass
class Output:
    tokens: int = 0
    reasoning: int = 0
    usd: float = 0.0
    unpriced: int = 0
    unreported: int = 0
    estimated: int = 0
    """These three count calls."""

    def add(self, usage: UsageMeasures) -> None:
        self.tokens += usage.output_tokens
        self.reasoning += usage.reasoning_tokens
        self.usd += usage.output_usd
        self.unpriced += usage.output_reported - usage.output_costed
        self.unreported += usage.calls - usage.failed - usage.output_reported
        self.estimated += usage.output_estimated

    @property
    def money(self) -> str:
        return "~" * bool(self.estimated) + spend(self.usd, self.unpriced, self.unreported)


@dataclass
class Traffic:
    calls: int = 0
    alarms: int = 0
    unreported: int = 0
    input: int = 0
    read: int = 0
    cost: Sum = field(default_factory=Sum)
    avoidable: Sum = field(default_factory=Sum)
    output: Output = field(default_factory=Output)

    @property
    def total_spend(self) -> str:
        cost, output = self.cost, self.output
        unreported = min(self.unreported, self.calls - cost.calls) + output.unreported
        mark = "~" * bool(cost.estimated or output.estimated)
        return mark + spend(cost.usd + output.usd, cost.unpriced_tokens + output.unpriced, unreported)

    def add(self, measures: Measures) -> None:
        usage, change, findings = measures
        self.calls += usage.calls
        self.alarms += change.breaks + change.violations if change else 0
        self.unreported += usage.unreported
        self.input += usage.input_tokens
        self.read += usage.read_tokens
        self.output.add(usage)
        if usage.costed or (usage.unpriced and usage.input_tokens):
            self.cost.add(usage.input_tokens, usage.cost_usd if usage.costed else None, bool(usage.cost_estimated))
        for finding, share in findings:
            self.avoidable.add(share.tokens, finding.usd, finding.estimated)


class Opinions(NamedTuple):
    """What the provider and Prefixwatch each say of a call."""

    theirs: str
    ours: str
    comparable: bool


@dataclass
class Tally:
    example: Result
    calls: int = 0


class Summary:
    def __init__(self) -> None:
        self.total = Traffic()
        self.providers: defaultdict[str, Traffic] = defaultdict(Traffic)
        self.verdicts: Counter[Verdict] = Counter()
        self.failed = 0
        self.misses: Counter[Miss] = Counter()
        self.notes: dict[tuple[Miss, str], Tally] = {}
        self.diagnoses: dict[Opinions, Tally] = {}
        self.unpriced: Counter[tuple[str, str]] = Counter()
        """Calls, by provider and model."""
        self._faults: dict[RootCause, Group] = {}
        self._allowed: dict[RootCause, Group] = {}
        self._hits: defaultdict[tuple[str, ...], deque[Wait]] = defaultdict(lambda: deque(maxlen=_MOST_HITS))

    @property
    def costly(self) -> list[Group]:
        return [group for group in _most_expensive_first(self._faults) if group.loss.tokens]

    @property
    def harmless(self) -> list[Group]:
        return [group for group in _most_expensive_first(self._faults) if not group.loss.tokens]

    @property
    def allowed(self) -> list[Group]:
        return _most_expensive_first(self._allowed)

    def delay_of(self, group: Group) -> Delay | None:
        kinds = {wait.like for wait in group.waits}
        return delay_of(group.waits, (hit for like in kinds for hit in self._hits[like]))

    def add(self, result: Result) -> None:
        """Results come in time order."""
        measures = measure(result)
        self.total.add(measures)
        self.providers[result.provider].add(measures)
        self.verdicts[result.verdict] += 1
        self.failed += result.failed
        for finding in result.findings:
            _file(self._faults, result, finding)
        if move := _allowed_move(result):
            _file(self._allowed, result, move)
        if hit := hit_wait(result):
            self._hits[hit.like].appendleft(hit)
        if result.miss:
            self.misses[result.miss] += 1
        if result.miss in ("concurrent", "cold", "provider") and result.explanation not in (None, _NOTHING_CACHED):
            self.notes.setdefault((result.miss, with_advice(result).note or ""), Tally(result)).calls += 1
        if said := result.diagnosis:
            theirs = f"{said.type} ({said.reason})" if said.reason else said.type
            key = Opinions(theirs, result.cause or result.drift or result.verdict, result.diagnosis_comparable)
            self.diagnoses.setdefault(key, Tally(result)).calls += 1
        if measures.usage.unpriced:
            self.unpriced[result.provider, result.model] += 1


def _allowed_move(result: Result) -> Finding | None:
    """Shaped as a finding, to be grouped like one."""
    if not result.bears_allowed_move:
        return None
    subject = ", ".join(result.capabilities)
    cost = result.lost_tokens, result.lost_usd, result.estimated
    return Finding(
        "break",
        result.changes[0].cause,
        "capability" if subject else "",
        subject,
        *cost,
        with_advice(result).note or "",
    )


def _file(groups: dict[RootCause, Group], result: Result, finding: Finding) -> None:
    key = RootCause(result.environment, result.agent, result.provider, finding.cause, finding.root_subject)
    if key not in groups:
        groups[key] = Group(key, result, finding)
    groups[key].add(result, finding)


def _most_expensive_first(groups: dict[RootCause, Group]) -> list[Group]:
    return sorted(
        groups.values(), key=lambda group: (-group.loss.usd, -group.loss.tokens, -group.loss.calls, group.key)
    )
