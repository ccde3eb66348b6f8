"""An agent's bill under other breakpoints and TTLs, and its pauses against each TTL."""

from typing import NamedTuple

from dashboard.pages.savings import Savings
from dashboard.rounding import Rounding
from prefixwatch.schema.plan import AgentPlan, Breakpoints
from prefixwatch.wording.steps import policy_name, ttl_name


class Picker(NamedTuple):
    name: str
    title: str
    ttls: list[int | None]
    chosen: int | None


class Outcome(NamedTuple):
    breakpoints: Breakpoints
    name: str
    bill: str
    distance: str
    change_usd: float
    """Against the bill as sent."""
    share: float
    """Of the highest bill."""
    is_repaired: bool
    """The agent's other steps are taken too."""


class Choices(NamedTuple):
    pickers: list[Picker]
    outcomes: list[Outcome]
    """The cheapest first."""
    spent_share: float
    has_repairs: bool


class Pauses(NamedTuple):
    title: str
    number: int
    share: float
    """Of the most common length."""
    survives: int
    """The place among the TTLs of the shortest that outlasts these, or the number of TTLs if none does."""


class TtlRow(NamedTuple):
    ttl: int
    outlasts: float
    """This share of the pauses."""
    usd: float
    bill: str
    is_sent: bool
    is_advised: bool


class TtlComparison(NamedTuple):
    pauses: list[Pauses]
    ttls: list[TtlRow]


def choices_for(agent: AgentPlan, savings: Savings) -> Choices | None:
    """None where the model leaves nothing to choose."""
    if len(agent.what_if) < 2:
        return None
    ttls, advised = _ttls(agent), agent.advised
    pickers = [Picker("end", "Keep entries for", [*ttls], advised.end)]
    if agent.needs_breakpoints:
        pickers = [
            Picker("shared", "Breakpoint after the shared text", [None, *ttls], advised.shared),
            Picker("end", "Breakpoint on the last block", [None, *ttls], advised.end),
        ]
    has_repairs = any(one.usd != one.repaired_usd for one in agent.what_if)
    bills = [(one.usd, one.breakpoints, False) for one in agent.what_if]
    bills += [(one.repaired_usd, one.breakpoints, True) for one in agent.what_if if has_repairs]
    highest = max(agent.as_sent_usd, *(usd for usd, _, _ in bills))
    outcomes = [
        Outcome(
            breakpoints,
            policy_name(breakpoints, needs_breakpoints=agent.needs_breakpoints),
            *savings.bill_of(agent, usd),
            _change(usd, agent.as_sent_usd),
            usd / highest,
            is_repaired,
        )
        for usd, breakpoints, is_repaired in sorted(bills, key=lambda bill: bill[0])
    ]
    return Choices(pickers, outcomes, agent.as_sent_usd / highest, has_repairs)


def compare_ttls(agent: AgentPlan, savings: Savings) -> TtlComparison | None:
    """Each TTL is billed with the breakpoints where the plan has them. None without a choice of TTL, or any pause."""
    ttls, advised = _ttls(agent), agent.advised
    if not agent.needs_breakpoints:  # one TTL holds for all of the prompt
        advised = Breakpoints(advised.end, advised.end)
    counts = [count for _, count in agent.pauses]
    if len(ttls) < 2 or not any(counts) or not _longest(advised):
        return None
    bills = {one.breakpoints: one.repaired_usd for one in agent.what_if}

    def row(ttl: int) -> TtlRow:
        is_advised = ttl == _longest(advised)
        breakpoints = advised if is_advised else Breakpoints(advised.shared and ttl, advised.end and ttl)
        outlasted = sum(count for limit, count in agent.pauses if limit and limit <= ttl)
        usd = bills[breakpoints]
        bill, _ = savings.bill_of(agent, usd)
        return TtlRow(ttl, outlasted / sum(counts), usd, bill, ttl == _longest(agent.sent), is_advised)

    starts = [0, *(limit or 0 for limit, _ in agent.pauses)]
    pauses = [
        Pauses(_between(start, limit), count, count / max(counts), sum(not limit or ttl < limit for ttl in ttls))
        for start, (limit, count) in zip(starts, agent.pauses, strict=False)
    ]
    return TtlComparison(pauses, [row(ttl) for ttl in ttls])


def _change(usd: float, spent: float) -> float:
    """The replay's own rounding is no change, and nor is one that is too small to be written."""
    return usd - spent if Rounding(spent).units(usd - spent) and abs(usd - spent) >= spent / 2000 else 0


def _ttls(agent: AgentPlan) -> list[int]:
    return sorted({one.breakpoints.end for one in agent.what_if if one.breakpoints.end})


def _longest(breakpoints: Breakpoints) -> int:
    return max(breakpoints.shared or 0, breakpoints.end or 0)


def _between(start: int, limit: int | None) -> str:
    if limit is None:
        return f"Over {ttl_name(start)}"
    return f"{ttl_name(start)} to {ttl_name(limit)}" if start else f"Up to {ttl_name(limit)}"
