"""Draws a plan from ledgers. A saving is the difference between two replayed bills, so the model's error cancels."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from prefixwatch.engine.replay.choices import Account, Choice, choose
from prefixwatch.engine.replay.kinds import added_kinds, deep_in
from prefixwatch.engine.replay.merging import merged
from prefixwatch.schema.causes import CAUSES
from prefixwatch.schema.ledger import AS_SENT, LONG, NONE, PAUSE_LIMITS, POLICIES, Ledger, Policy
from prefixwatch.schema.plan import AgentPlan, Breakpoints, Plan, Step, WhatIf
from prefixwatch.times import DAY_MICROS

_RELIABLE = 0.97
_KEY_CAUSES = ("cache_key_missing", "cache_key_overloaded")
_KEY_SUSPECTED_UNDER, _FEWEST_MISSES = 0.8, 3
"""Providers miss now and then. A cache key is blamed only where they deliver less than this share, this often."""
_FEW_READS = 0.05
_NEVER_ONCE = ("concurrent", "varying_first")
"""One call may overlap another by chance, or be the first with its text in a new order. No change prevents that."""
_DECIMALS = 9


class Agent(NamedTuple):
    environment: str
    agent: str
    provider: str


class StepShare(NamedTuple):
    cause: str
    calls: int
    saving_usd: float
    further_usd: float
    """The part of the saving that is not already counted as avoidable spend."""
    read_tokens: float


class Draft(NamedTuple):
    """A plan, which can also say what it does to any part of its calls. The parts add up to the plan."""

    plan: Plan
    groups: "dict[Agent, _Group]"

    def tokens_of(self, ledger: Ledger) -> tuple[float, float]:
        """Its input tokens, and those read, with the plan carried out."""
        group = self.groups.get(Agent(ledger.environment, ledger.agent, ledger.provider))
        more_input, more_read = group.more_tokens(Account([ledger])) if group else (0, 0)
        return ledger.input_tokens + more_input, ledger.read_tokens + more_read

    def step_shares(self, ledger: Ledger) -> list[StepShare]:
        """A saving is negative in a part that only writes what others read."""
        group = self.groups.get(agent := Agent(ledger.environment, ledger.agent, ledger.provider))
        return group.step_shares(agent, Account([ledger])) if group else []


def make_plan(ledgers: Iterable[Ledger], excluded: Collection[tuple[str, str, str, str]] = ()) -> Plan:
    """`excluded` holds the environment, agent, provider and cause of each step that is not to be proposed."""
    return draft_plan(ledgers, excluded).plan


def draft_plan(ledgers: Iterable[Ledger], excluded: Collection[tuple[str, str, str, str]] = ()) -> Draft:
    everything = merged(merged(merged(ledgers, 1), 24), sys.maxsize)
    everything.sort(key=lambda one: one.last_micros)
    groups: dict[Agent, _Group] = {}
    by_agent: defaultdict[Agent, list[Ledger]] = defaultdict(list)
    for ledger in everything:
        by_agent[Agent(ledger.environment, ledger.agent, ledger.provider)].append(ledger)
    span = max((one.last_micros for one in everything), default=0) - min(
        (one.first_micros for one in everything), default=0
    )
    is_timed = not any(ledger.untimed for ledger in everything)
    months = span / (30 * DAY_MICROS) if span >= DAY_MICROS and is_timed else None
    steps: list[Step] = []
    agents: list[AgentPlan] = []
    avoidable = more_read = more_input = 0.0
    shown = {
        provider: _share_delivered([one for one in everything if one.provider == provider])
        for provider in {agent.provider for agent in by_agent}
    }
    for members in _sharing_a_cache(by_agent, {one[:3] for one in excluded if one[3] == "no_breakpoint"}):
        group = _Group({agent: by_agent[agent] for agent in members}, shown[members[0].provider], excluded)
        own = group.make_steps(months)
        groups |= dict.fromkeys(members, group) if own else {}
        steps += own
        agents += [group.agent_plan(agent, own) for agent in members if group.accounts[agent].bills]
        avoidable += group.avoidable_usd
        more_read += group.more_read
        more_input += group.more_input
    saving = sum(step.saving_usd for step in steps)
    tokens, read = sum(one.input_tokens for one in everything), sum(one.read_tokens for one in everything)
    replayed = sum(one.replayed_tokens for one in everything)
    plan = Plan(
        spent_usd=round(sum(ledger.spent_usd for ledger in everything), _DECIMALS),
        saving_usd=round(saving, _DECIMALS),
        monthly_usd=months and round(saving / months, _DECIMALS),
        avoidable_usd=round(avoidable, _DECIMALS),
        fidelity=round(1 - sum(one.mispredicted_tokens for one in everything) / replayed, 4) if agents else None,
        hit_rate=round(read / tokens, 6) if tokens else None,
        achievable_hit_rate=round(min(1, max(0, read + more_read) / (tokens + more_input)), 6) if tokens else None,
        calls=sum(ledger.calls for ledger in everything),
        left_out=sum(ledger.left_out for ledger in everything),
        steps=tuple(sorted(steps, key=lambda step: -step.saving_usd)),
        agents=tuple(sorted(agents, key=lambda agent: -agent.spent_usd)),
    )
    return Draft(plan, groups)


def _share_delivered(ledgers: Sequence[Ledger]) -> float:
    """Of the reads that were predicted. A plan promises no more than the provider has shown."""
    predicted, calls = sum(one.predicted_tokens for one in ledgers), sum(one.calls for one in ledgers)
    # Where a fault leaves next to nothing to read, one chance miss must not cancel its repair.
    if predicted > sum(one.replayed_tokens for one in ledgers) * min(_FEW_READS, _FEWEST_MISSES / (calls or 1)):
        share = sum(ledger.delivered_tokens for ledger in ledgers) / predicted
        return 1 if share >= _RELIABLE else share
    return float(any(ledger.bills and (ledger.family != "unknown" or ledger.read_tokens) for ledger in ledgers))


def _sharing_a_cache(
    by_agent: dict[Agent, list[Ledger]], uncached: Collection[tuple[str, str, str]]
) -> Iterator[list[Agent]]:
    """Agents that read each other's entries get one policy, or one would be told to drop what the other reads.

    `uncached` agents are meant to stay so, and are left to themselves.
    """
    neighbours: defaultdict[Agent, set[Agent]] = defaultdict(set)
    for agent, ledgers in by_agent.items():
        for other in {Agent(*stream, agent.provider) for ledger in ledgers for stream in ledger.shares_with}:
            if other in by_agent and agent not in uncached and other not in uncached:
                neighbours[agent].add(other)
                neighbours[other].add(agent)
    seen: set[Agent] = set()
    for agent in sorted(by_agent):
        members = [] if agent in seen else [agent]
        seen.add(agent)
        for member in members:
            members += sorted(neighbours[member] - seen)
            seen |= neighbours[member]
        if members:
            yield members


class _Group:
    def __init__(
        self, ledgers: dict[Agent, list[Ledger]], shown: float, excluded: Collection[tuple[str, str, str, str]]
    ) -> None:
        self._ledgers, self._shown = ledgers, shown
        self.accounts = {agent: Account(own) for agent, own in ledgers.items()}
        every = [ledger for own in ledgers.values() for ledger in own]
        account = Account(every) if len(ledgers) > 1 else next(iter(self.accounts.values()))
        unwanted = {cause for *agent, cause in excluded if tuple(agent) in ledgers}
        for cause in _KEY_CAUSES:
            if shown >= _KEY_SUSPECTED_UNDER or account.calls_with(cause) < _FEWEST_MISSES:
                unwanted.add(cause)
        unwanted |= {cause for cause in _NEVER_ONCE if account.calls_with(cause) <= 1}
        if sum(ledger.large_trims for ledger in every) > 0:  # that is what the step would advise
            unwanted.add("history.trimmed")
        streams = {agent[:2] for agent in ledgers}
        choice = choose(account, unwanted, keeps_shared=any(set(ledger.shares_with) - streams for ledger in every))
        self._choice = choice if shown else Choice(frozenset(), AS_SENT, "")
        self._saving = shown * (account.row(())[AS_SENT] - self._choice.bill(account))
        self.more_input, self.more_read = self.more_tokens(account)
        self._lost = sum(usd for one in every for cause, usd in one.lost_usd.items() if cause not in unwanted)
        self.avoidable_usd = self._further = 0.0
        self._scales: defaultdict[Agent, dict[str, float]] = defaultdict(dict)
        """For each step, its saving over what leaving it out would cost."""

    def make_steps(self, months: float | None) -> list[Step]:
        steps = list(self._steps(months))
        if repaired := sum(step.saving_usd for step in steps if step.cause in CAUSES):
            self.avoidable_usd = min(self._lost, repaired)
            self._further = 1 - self.avoidable_usd / repaired
        return steps

    def more_tokens(self, account: Account) -> tuple[float, float]:
        """Of input, and read."""
        repairs = self._choice.repairs
        return account.cell(repairs, -1) - account.cell(frozenset(), -1) if repairs else 0, self._more_read(account)

    def _more_read(self, account: Account) -> float:
        repairs, policy, _ = self._choice
        return self._shown * (account.cell(repairs, AS_SENT + 1 + policy) - account.cell(frozenset(), -2))

    def step_shares(self, agent: Agent, account: Account) -> list[StepShare]:
        choice, more_read = self._choice, self._more_read(account)
        bill = choice.bill(account)
        savings = {
            cause: scale * (choice.without(cause).bill(account) - bill) for cause, scale in self._scales[agent].items()
        }
        weight = sum(map(abs, savings.values())) or 1
        return [
            StepShare(
                self._name(agent, cause),
                account.calls_with("" if cause == choice.policy_cause else cause),
                usd,
                usd * self._further if cause in CAUSES else usd,
                max(0, more_read) * abs(usd) / weight,
            )
            for cause, usd in savings.items()
        ]

    def _steps(self, months: float | None) -> Iterator[Step]:
        """They share the saving by what leaving each one out would cost."""
        choice = self._choice
        worth = {
            (agent, cause): loss
            for agent, account in self.accounts.items()
            for cause in choice.causes
            if (loss := choice.without(cause).bill(account) - choice.bill(account)) > 10**-_DECIMALS
        }
        shares = dict(worth)
        for agent, account in self.accounts.items():
            if (step := (agent, choice.policy_cause)) in worth:
                # What a policy saves only once the text is repaired is owed more to that repair.
                alone = account.row(())[AS_SENT] - account.row(())[choice.policy]
                shares[step] = min(worth[step], (worth[step] + max(0, alone)) / 2)
        per_agent: defaultdict[Agent, float] = defaultdict(float)
        for (agent, _), share in shares.items():
            per_agent[agent] += share
        # An agent that would write for the others gains nothing itself, and the others' gains bear that.
        gains = {
            agent: max(0, self.accounts[agent].row(())[AS_SENT] - choice.bill(self.accounts[agent]))
            for agent in per_agent
        }
        for (agent, cause), loss in worth.items():
            ledgers, account = self._ledgers[agent], self.accounts[agent]
            if not gains[agent]:
                continue
            saving = self._saving * gains[agent] / sum(gains.values()) * shares[agent, cause] / per_agent[agent]
            self._scales[agent][cause] = saving / loss
            examples = [ledger.examples[cause] for ledger in ledgers if cause in ledger.examples]
            yield Step(
                cause=self._name(agent, cause),
                **agent._asdict(),
                saving_usd=round(saving, _DECIMALS),
                monthly_usd=months and round(saving / months, _DECIMALS),
                calls=account.calls_with("" if cause == choice.policy_cause else cause),
                needs=tuple(
                    self._name(agent, other)
                    for other in choice.causes
                    if other != cause and (agent, other) in worth
                    if choice.without(other).without(cause).bill(account) - choice.without(other).bill(account)
                    < loss / 2
                ),
                estimated=self._shown < 1
                or account.is_pooled
                or any(one.untimed or one.family not in ("claude", "openai") for one in ledgers if one.bills),
                example=max(reversed(examples), key=lambda example: example.change is not None, default=None),
            )

    def _name(self, agent: Agent, cause: str) -> str:
        """The policy is the group's, but an agent may mark every call where the others mark none, or the reverse."""
        account = self.accounts[agent]
        if cause == "no_breakpoint" and not account.shares[POLICIES.index(Policy(NONE, NONE))]:
            return "misplaced_breakpoint"
        return "no_breakpoint" if cause == self._choice.policy_cause and account.sent == (NONE, NONE) else cause

    def agent_plan(self, agent: Agent, steps: Sequence[Step]) -> AgentPlan:
        ledgers, account, choice = self._ledgers[agent], self.accounts[agent], self._choice
        main = max((one for one in ledgers if one.bills), key=lambda one: (one.sketch is not None, one.spent_usd))
        spent = sum(ledger.spent_usd for ledger in ledgers)
        as_sent = spent - sum(ledger.mended_usd for ledger in ledgers)
        alone = account.row(())
        repaired = [choice._replace(policy=place).bill(account) for place in range(len(POLICIES))]

        def breakpoints(policy: Policy) -> Breakpoints:
            return Breakpoints(*(None if ttl == NONE else main.ttls[ttl - 1] for ttl in policy))

        def bill(replayed: float) -> float:
            saving = alone[AS_SENT] - replayed
            return round(as_sent - (saving * self._shown if saving > 0 else saving), _DECIMALS)

        what_if = {
            breakpoints(policy): WhatIf(breakpoints(policy), bill(alone[place]), bill(repaired[place]))
            for place, policy in reversed(list(enumerate(POLICIES)))
            if main.needs_breakpoints or policy.shared == policy.end != NONE
        }
        advised = account.sent if choice.policy == AS_SENT else POLICIES[choice.policy]
        sketch = main.long_sketch if main.long_sketch and advised.shared == LONG else main.sketch
        notes = sum(one.passing_notes + one.system_notes * ("system.edited" in choice.repairs) for one in ledgers)
        kinds = added_kinds(one.kinds for one in ledgers)
        is_deep, deep_only_like = deep_in(kinds.values(), advised.shared, choice.repairs)
        pauses = map(sum, zip(*(ledger.pauses for ledger in ledgers), strict=True))
        return AgentPlan(
            **agent._asdict(),
            model=main.model,
            api=main.api,
            family=main.family,
            framework=main.framework,
            needs_breakpoints=main.needs_breakpoints,
            spent_usd=round(spent, _DECIMALS),
            saving_usd=round(
                sum(step.saving_usd for step in steps if (step.environment, step.agent) == agent[:2]), _DECIMALS
            ),
            sent=breakpoints(account.sent),
            advised=breakpoints(advised),
            is_deep=is_deep,
            deep_only_like=deep_only_like,
            has_passing_notes=notes >= account.calls_with("") / 4,
            as_sent_usd=round(as_sent, _DECIMALS),
            what_if=tuple(reversed(what_if.values())),
            pauses=tuple(zip((*PAUSE_LIMITS, None), pauses, strict=True)),
            sketch=sketch and replace(sketch, kin=0),  # it depends on the key of the hashes
        )
