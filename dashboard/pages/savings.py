"""A plan as pages tell it: the bill now and after, and each step with its links."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from math import isclose
from typing import NamedTuple

from dashboard.buckets import time_of
from dashboard.formatting import finding_cost
from dashboard.pages.frame import Page
from dashboard.rounding import Part, Rounding
from ingest import queries
from ingest.models import Finding
from ingest.queries import FindingRow
from prefixwatch.schema.plan import AgentPlan, Plan, Step
from prefixwatch.wording.steps import fidelity_sentence

Place = tuple[str, str, str]
"""An environment, an agent and a provider."""
PLACE_PARAMETERS = ("of_environment", "of_agent", "of_provider")
"""They are no filters: a step has the same amounts on its own page as in the plan that led there."""
_QUIET, _CENT = timedelta(days=1), 0.01


def place_of(one: Step | AgentPlan | Finding) -> Place:
    return one.environment, one.agent, one.provider


class StepRow(NamedTuple):
    number: int
    step: Step
    url: str
    saving: str
    share: float
    """Of the largest step's saving."""
    needs: list["StepRow"]
    findings: list[FindingRow]
    """Its own, or those of the breaks that it mends."""
    quiet_since: datetime | None
    """When it was last seen, if the period's calls go on without it. It may have been mended already."""

    @property
    def own_finding(self) -> Finding | None:
        return next((row.finding for row in self.findings if row.finding.kind == Finding.Kind.OPPORTUNITY), None)

    @property
    def is_resolved(self) -> bool:
        return {row.finding.status for row in self.findings} - {Finding.Status.EXPECTED} == {Finding.Status.RESOLVED}


class Bill(NamedTuple):
    """A plan's amounts as they are written, which add up."""

    spent: str
    after: str
    saving: str
    avoidable: str
    never_cached: str


@dataclass
class Savings:
    page: Page

    @cached_property
    def plan(self) -> Plan:
        return queries.plan_of(self.page.scope)

    @cached_property
    def is_partial(self) -> bool:
        return queries.is_plan_partial(self.page.scope)

    @property
    def after_usd(self) -> float:
        return self.plan.spent_usd - self.plan.saving_usd

    @property
    def never_cached_usd(self) -> float:
        """The part of the saving that is not avoidable spend."""
        return round(self.plan.saving_usd - self.plan.avoidable_usd, 6)

    @cached_property
    def bill(self) -> Bill:
        spent, saving, avoidable = self.plan.spent_usd, self.plan.saving_usd, self.plan.avoidable_usd
        rounding = Rounding(saving)
        return Bill(
            spent=rounding.text(spent),
            after=rounding.rest(spent, saving),
            saving=rounding.text(saving),
            avoidable=rounding.text(avoidable),
            never_cached=rounding.rest(saving, avoidable),
        )

    @property
    def mended(self) -> str:
        steps = [row.step for row in self.rows if row.is_resolved or row.quiet_since]
        return self.saving_of(steps) if steps else ""

    @property
    def share(self) -> float:
        return self.plan.saving_usd / self.plan.spent_usd

    @property
    def fidelity(self) -> str:
        return fidelity_sentence(self.plan)

    @property
    def is_estimated(self) -> bool:
        return any(step.estimated for step in self.plan.steps)

    @cached_property
    def findings(self) -> list[FindingRow]:
        return queries.finding_rows(self.page.scope)

    @cached_property
    def rows(self) -> list[StepRow]:
        page, steps, rows = self.page, self.plan.steps, {}
        findings = defaultdict(list)
        for one in self.findings:
            findings[place_of(one.finding), one.finding.cause].append(one)
        lately = time_of(min(page.hours.stop, page.extent.stop)) - _QUIET
        for number, step in enumerate(steps, 1):
            key, url = (place_of(step), step.cause), self._url("step", step, cause=step.cause)
            last_seen = max((one.finding.last_seen for one in findings[key]), default=lately)
            share, quiet_since = step.saving_usd / steps[0].saving_usd, last_seen if last_seen < lately else None
            rows[key] = StepRow(number, step, url, self.saving_of([step]), share, [], findings[key], quiet_since)
        for (place, _), row in rows.items():
            row.needs.extend(rows[place, cause] for cause in row.step.needs if (place, cause) in rows)
        return list(rows.values())

    def saving_of(self, steps: Iterable[Step]) -> str:
        """Every page writes steps so, rounded to add up to the plan's saving."""
        return Rounding(self.plan.saving_usd).sum([self._parts[place_of(step), step.cause] for step in steps])

    def saving_at(self, place: Place) -> str:
        return self.saving_of(row.step for row in self.rows_at(place))

    def bill_of(self, agent: AgentPlan, usd: float) -> tuple[str, str]:
        """Another bill of the agent's and its distance from the bill as sent, which add up as they are written."""
        rounding, saving = Rounding(agent.as_sent_usd), agent.as_sent_usd - usd
        if isclose(saving, agent.saving_usd, abs_tol=1e-5):  # its steps may have been rounded the other way
            parts = [part for (place, _), part in self._parts.items() if place == place_of(agent)]
            written = Rounding(self.plan.saving_usd).value(parts)
            saving = written if 0 < written < agent.as_sent_usd and abs(written - saving) < _CENT else saving
        return rounding.rest(agent.as_sent_usd, saving), rounding.text(abs(saving))

    def amount_of(self, row: FindingRow) -> str:
        """Where a finding's amount is its step's saving, it is written as that."""
        is_planned = row.figures.possible_saving_usd > 0 and not self.is_partial
        part = self._parts.get((place_of(row.finding), row.finding.cause)) if is_planned else None
        if part and isclose(part.exact, row.usd, abs_tol=1e-5):
            return Rounding(self.plan.saving_usd).sum([part])
        return finding_cost(row)

    @cached_property
    def _parts(self) -> dict[tuple[Place, str], Part]:
        steps, total = self.plan.steps, self.plan.saving_usd
        parts = Rounding(total).share_out([step.saving_usd for step in steps], total)
        return {(place_of(step), step.cause): part for step, part in zip(steps, parts, strict=True)}

    def what_if_url(self, agent: AgentPlan) -> str:
        return self._url("what_if", agent)

    def rows_at(self, place: Place) -> list[StepRow]:
        return [row for row in self.rows if place_of(row.step) == place]

    def row_for(self, place: Place, cause: str) -> StepRow | None:
        return next((row for row in self.rows_at(place) if row.step.cause == cause), None)

    def _url(self, name: str, of: Step | AgentPlan, **more: str) -> str:
        place = dict(zip(PLACE_PARAMETERS, place_of(of), strict=True))
        return self.page.url(name) + self.page.selection.query(**more, **place)
