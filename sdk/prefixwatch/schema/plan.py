"""What to change, and what it would have saved. Its JSON is the output of `prefixwatch plan --json` and of the API."""

from msgspec import Struct

from prefixwatch.schema.ledger import Example, Sketch


class Breakpoints(Struct, frozen=True):
    """The TTL in seconds of a breakpoint after the shared text, and of one on the last stored block. None for none."""

    shared: int | None
    end: int | None


class Step(Struct, frozen=True, kw_only=True):
    cause: str
    environment: str
    agent: str
    provider: str
    saving_usd: float
    monthly_usd: float | None
    """None where the calls span less than a day."""
    calls: int
    needs: tuple[str, ...]
    """The causes of this agent's other steps without which it saves far less."""
    estimated: bool
    """It rests on a cache whose rules are not all known, on calls with no time, or on a ranking of passages."""
    example: Example | None
    title: str = ""
    fix: str = ""
    code: str = ""
    """These three are written on reading, by `wording.steps`."""


class WhatIf(Struct, frozen=True):
    breakpoints: Breakpoints
    usd: float
    repaired_usd: float
    """The bill with these breakpoints alone, and with the plan's other steps too."""


class AgentPlan(Struct, frozen=True, kw_only=True):
    """The facts behind the steps of one environment, agent and provider."""

    environment: str
    agent: str
    provider: str
    model: str
    api: str
    family: str
    needs_breakpoints: bool
    spent_usd: float
    saving_usd: float
    sent: Breakpoints
    advised: Breakpoints
    has_passing_notes: bool
    as_sent_usd: float
    """The bill to hold `what_if` against: `spent_usd`, less what verified fixes would have saved the earlier calls."""
    what_if: tuple[WhatIf, ...]
    pauses: tuple[tuple[int | None, int], ...]
    """Each limit in seconds, with the pauses up to it and above the one before."""
    sketch: Sketch | None
    framework: str = ""
    is_deep: bool = False
    """Whether the shared breakpoint goes behind text that only some conversations share."""
    deep_only_like: str | None = None
    """If it does so in just some kinds of prompt: the id of a call of such a kind."""


class Plan(Struct, frozen=True, kw_only=True):
    spent_usd: float
    """What the input really cost."""
    saving_usd: float
    monthly_usd: float | None
    avoidable_usd: float
    """The part of `saving_usd` that results already show as lost to breaks and drift."""
    fidelity: float | None
    """The share of input tokens of which the replay, with nothing changed, rightly says whether they were read."""
    hit_rate: float | None
    achievable_hit_rate: float | None
    calls: int
    left_out: int
    steps: tuple[Step, ...]
    agents: tuple[AgentPlan, ...]
    caveat: str = ""
    """From a server: how the calls that it covers differ from those that were asked for."""
