"""Whether a release is worse than the one before it. Its JSON is that of `prefixwatch gate --json` and of the API."""

from typing import Literal

from msgspec import Struct

Outcome = Literal["pass", "fail", "too_few"]
MAX_RISE_PERCENT = 10.0
HIGHEST_MAX_RISE_PERCENT = 10_000
FEWEST_CONVERSATIONS = 10
FEWEST_CALLS = 30
"""Each release needs both before its calls are said to be no worse."""


class CostChange(Struct, frozen=True, kw_only=True):
    """The input cost of one model's calls, each set against the base's calls at the same turn of a conversation."""

    provider: str
    model: str
    outcome: Outcome
    calls: int
    usd_per_call: float
    base_usd_per_call: float
    """What the same calls cost in the base."""
    is_over_limit: bool
    """It rose by more than is allowed. It still passes where chance may explain that."""


class NewFinding(Struct, frozen=True, kw_only=True):
    """A finding that the base did not have. It passes where chance may explain that."""

    id: int
    cause: str
    outcome: Outcome
    conversations: int
    """How many of those that were compared have it."""


class AgentVerdict(Struct, frozen=True, kw_only=True):
    """Of one agent in one environment. Only conversations that began in their own release are compared."""

    environment: str
    agent: str
    base: str | None
    """The release that it is compared with. Null if there is none, and then it passes."""
    outcome: Outcome
    calls: int
    conversations: int = 0
    base_conversations: int = 0
    costs: tuple[CostChange, ...] = ()
    """For each priced model of which both releases have enough calls."""
    findings: tuple[NewFinding, ...] = ()

    @property
    def is_suspect(self) -> bool:
        """Something looks worse, and more calls are needed to rule out chance."""
        return "too_few" in {one.outcome for one in self.costs} | {one.outcome for one in self.findings}


class ReleaseVerdict(Struct, frozen=True, kw_only=True):
    release: str
    outcome: Outcome
    max_rise_percent: float
    agents: tuple[AgentVerdict, ...]
    """The busiest first. Empty while the release has no calls."""
    awaits_prices: bool = False
    """Stored calls are being priced anew, so no agent is judged and the outcome is `too_few`."""
