"""A release's verdict as sentences."""

from collections.abc import Iterator

from prefixwatch.schema.causes import TITLES
from prefixwatch.schema.gate import (
    FEWEST_CALLS,
    FEWEST_CONVERSATIONS,
    AgentVerdict,
    CostChange,
    NewFinding,
    Outcome,
    ReleaseVerdict,
)
from prefixwatch.wording.amounts import dollars

_HEADLINES: dict[Outcome, str] = {
    "pass": "Release {} passes.",
    "fail": "Release {} fails.",
    "too_few": "Release {} has had too few calls to tell yet.",
}
_BY_CHANCE: dict[Outcome, str] = {
    "pass": " Chance may explain that.",
    "fail": " That is beyond chance.",
    "too_few": " More calls will tell whether that is chance.",
}


def headline(verdict: ReleaseVerdict) -> str:
    if verdict.awaits_prices:
        return f"Release {verdict.release} cannot be judged while stored calls are being priced anew."
    if not verdict.agents:
        return f"Release {verdict.release} has had no calls yet. Check that its calls carry this `release` label."
    return _HEADLINES[verdict.outcome].format(verdict.release)


def place_of(agent: AgentVerdict) -> str:
    place = (agent.agent or "Calls without an agent") + (f" in {agent.environment}" if agent.environment else "")
    return f"{place}, against {agent.base}:" if agent.base else f"{place}:"


def reasons(agent: AgentVerdict) -> Iterator[str]:
    if agent.base is None:
        yield "It has no earlier release to be compared with."
        return
    yield from (_new_finding(finding, agent) for finding in agent.findings)
    yield from map(_cost_change, agent.costs)
    if agent.outcome == "too_few" and not agent.is_suspect:
        yield (
            f"Each release needs {FEWEST_CONVERSATIONS} conversations and {FEWEST_CALLS} calls with one model. "
            f"This one has begun {agent.conversations:,} so far, and the base {agent.base_conversations:,}."
        )
    elif not agent.costs and agent.outcome == "pass":
        yield "Costs are not compared, since the two share no model with a price and enough calls."


def _new_finding(finding: NewFinding, agent: AgentVerdict) -> str:
    name = f"New finding {finding.id}, {TITLES.get(finding.cause, finding.cause)},"
    if not finding.conversations:
        return f"{name} is in none of the latest conversations that began in this release."
    return (
        f"{name} is in {finding.conversations:,} of {agent.conversations:,} conversations, "
        f"and in none of the base's {agent.base_conversations:,}.{_BY_CHANCE[finding.outcome]}"
    )


def _cost_change(cost: CostChange) -> str:
    usd, base_usd = cost.usd_per_call, cost.base_usd_per_call
    change = f" ({usd / base_usd - 1:+.0%})" if base_usd else ""
    amounts = f"{dollars(1000 * usd)} per 1,000 calls, and like calls cost {dollars(1000 * base_usd)}{change}"
    return f"Input to {cost.model} costs {amounts}.{_BY_CHANCE[cost.outcome] if cost.is_over_limit else ''}"
