"""Whether a release has new findings, or costs more per call, than the one before it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from ingest.dimensions import OTHER
from ingest.models import Finding
from ingest.queries import like_calls
from ingest.queries.figures import breakdown
from ingest.queries.findings import finding_rows
from ingest.queries.like_calls import Conversation
from ingest.queries.pending_prices import awaits_prices
from ingest.queries.releases import release_times
from ingest.queries.scope import Scope
from prefixwatch.schema.gate import (
    FEWEST_CALLS,
    FEWEST_CONVERSATIONS,
    MAX_RISE_PERCENT,
    AgentVerdict,
    CostChange,
    NewFinding,
    Outcome,
    ReleaseVerdict,
)

_FALSE_ALARM = 0.002
"""How likely a fail by chance may be, for costs and again for findings. The release's agents and models share it."""
_SUSPECT = 0.05
"""What is less likely than this, yet not certain enough to fail, needs more calls."""
_JUDGED_SHARE = 0.8
"""Of a release's calls. The agents that make the rest are too seldom run to wait for."""
_CALLS_READ, _MOST_AGENTS = 20_000, 40
"""Of each release."""


def judge_release(
    scope: Scope, release: str, base: str | None = None, max_rise_percent: float = MAX_RISE_PERCENT
) -> ReleaseVerdict:
    """Sets each agent against `base` or else its own predecessor, so that no change in the mix can fail a release."""
    if awaits_prices(scope.project_id):  # the newest calls get theirs first, which would pass for a rise
        return ReleaseVerdict(
            release=release, outcome="too_few", max_rise_percent=max_rise_percent, agents=(), awaits_prices=True
        )
    calls: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for (environment, agent, name), figures in breakdown(
        scope, "environment", "agent", "release", only=["calls"]
    ).items():
        if name and OTHER not in (environment, agent, name):  # that stands for many unlike ones
            calls[environment, agent][name] = figures.calls
    streams = sorted((key for key in calls if release in calls[key]), key=lambda key: (-calls[key][release], key))
    streams = streams[:_MOST_AGENTS]
    models = breakdown(scope.narrowed(release=release), "environment", "agent", "provider", "model", only=["calls"])
    expected = Finding.objects.filter(project_id=scope.project_id, status=Finding.Status.EXPECTED)
    judge = _Judge(
        release,
        base,
        1 + max_rise_percent / 100,
        _FALSE_ALARM / max(1, len(models)),
        _CALLS_READ // max(4, len(streams)),
        set(expected.values_list("pk", flat=True)),
    )
    agents = tuple(judge.agent(scope, *stream, calls[stream]) for stream in streams)
    return ReleaseVerdict(release=release, outcome=_overall(agents), max_rise_percent=max_rise_percent, agents=agents)


@dataclass
class _Judge:
    release: str
    base: str | None
    most_cost_ratio: float
    false_alarm: float
    sample_size: int
    expected: Collection[int]

    def agent(self, scope: Scope, environment: str, agent: str, calls: Mapping[str, float]) -> AgentVerdict:
        times = release_times(scope.project_id, [environment], [agent])
        base = self._base_among({name: time for name, time in times.items() if name in calls}, calls)
        count = round(calls[self.release])
        if base is None:
            return AgentVerdict(environment=environment, agent=agent, base=None, outcome="pass", calls=count)
        old, new = (scope.narrowed(environment=environment, agent=agent, release=name) for name in (base, self.release))
        before = like_calls.conversations_in(old, self.sample_size, times[base], self.expected)
        after = like_calls.conversations_in(new, self.sample_size, times[self.release], self.expected)
        costs, findings = tuple(self._costs(before, after)), tuple(self._findings(old, new, before, after))
        outcomes = {one.outcome for one in costs} | {one.outcome for one in findings}
        if not _are_enough(before, after) or (not costs and any(_priced_alike(before, after))):
            outcomes.add("too_few")
        return AgentVerdict(
            environment=environment,
            agent=agent,
            base=base,
            outcome="fail" if "fail" in outcomes else "too_few" if "too_few" in outcomes else "pass",
            calls=count,
            conversations=len(after),
            base_conversations=len(before),
            costs=costs,
            findings=findings,
        )

    def _base_among(self, times: Mapping[str, datetime], calls: Mapping[str, float]) -> str | None:
        """A release that was replaced before it had enough calls never will, so any other comes first."""
        if self.base is not None:
            return self.base if self.base in times else None
        earlier = [name for name in times if times[name] < times[self.release]]
        return max(earlier, key=lambda name: (calls[name] >= FEWEST_CALLS, times[name], name), default=None)

    def _costs(self, before: list[Conversation], after: list[Conversation]) -> Iterator[CostChange]:
        for provider, model, (old, new) in _priced_alike(before, after):
            if len(old) >= FEWEST_CONVERSATIONS and _are_enough(new):
                calls, usd, base_usd, by_chance = like_calls.compare_costs(old, new)
                is_over_limit = usd > base_usd * self.most_cost_ratio
                yield CostChange(
                    provider=provider,
                    model=model,
                    outcome=self._outcome(by_chance) if is_over_limit else "pass",
                    calls=calls,
                    usd_per_call=usd,
                    base_usd_per_call=base_usd,
                    is_over_limit=is_over_limit,
                )

    def _findings(
        self, old: Scope, new: Scope, before: list[Conversation], after: list[Conversation]
    ) -> Iterator[NewFinding]:
        """A possible saving comes and goes with the traffic, so it counts only through the cost."""
        known = {(row.finding.cause, row.finding.subject) for row in finding_rows(old)}  # with whichever provider
        for finding in (row.finding for row in finding_rows(new)):
            is_fault = finding.kind != Finding.Kind.OPPORTUNITY and finding.pk not in self.expected
            if is_fault and (finding.cause, finding.subject) not in known:
                seen, by_chance = like_calls.compare_sightings(finding.pk, before, after)
                yield NewFinding(
                    id=finding.pk, cause=finding.cause, outcome=self._outcome(by_chance), conversations=seen
                )

    def _outcome(self, by_chance: float) -> Outcome:
        return "fail" if by_chance <= self.false_alarm else "too_few" if by_chance <= _SUSPECT else "pass"


def _priced_alike(
    before: list[Conversation], after: list[Conversation]
) -> Iterator[tuple[str, str, list[list[Conversation]]]]:
    for provider, model in sorted({(turn.provider, turn.model) for turns in after for turn in turns}):
        old, new = (like_calls.priced_with(provider, model, side) for side in (before, after))
        if new and _are_enough(old):  # a model that the base seldom used is no reason to wait
            yield provider, model, like_calls.at_shared_turns(old, new)


def _are_enough(*sides: list[Conversation]) -> bool:
    return all(len(side) >= FEWEST_CONVERSATIONS and sum(map(len, side)) >= FEWEST_CALLS for side in sides)


def _overall(agents: Sequence[AgentVerdict]) -> Outcome:
    if any(one.outcome == "fail" for one in agents):
        return "fail"
    compared = [one for one in agents if one.base is not None]
    passed = sum(one.calls for one in compared if one.outcome == "pass")
    is_covered = passed >= _JUDGED_SHARE * sum(one.calls for one in compared)
    return "pass" if agents and is_covered and not any(one.is_suspect for one in agents) else "too_few"
