from datetime import datetime
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field

from dashboard import formatting
from dashboard.api.calls import Call
from dashboard.api.errors import answers
from dashboard.api.filtering import FilteredRequest, filtered
from dashboard.api.remarks import PricedRequest, note_prices
from dashboard.api.schemas import Described, Id, one_of, schema_of
from dashboard.teams import operations
from ingest import queries
from ingest.api.auth import ReadToken, WriteToken
from ingest.dimensions import FINDING_LABELS
from ingest.models import Finding as StoredFinding
from ingest.models import Fix
from ingest.queries import NOTHING, Figures, FindingRow, Scope
from prefixwatch.schema.plan import Step
from prefixwatch.schema.result import Change

router = Router(auth=ReadToken(), tags=["Findings"])

_EXAMPLES = 8
_PLACE = attrgetter(*FINDING_LABELS, "cause")
Status: Any = one_of(StoredFinding.Status.values)
Wanted: Any = one_of([*StoredFinding.Status.values, "all"])
Kind: Any = one_of(StoredFinding.Kind.values)
LatestChange: Any = schema_of(Change) | None
Planned: Any = schema_of(Step) | None


class Amounts(Described):
    """Of a finding's calls among those that the filters keep."""

    calls: float = Field(validation_alias="figures.finding_calls")
    tokens: float = Field(validation_alias="figures.finding_tokens")
    usd: float | None
    """What it cost or, for an opportunity, could save. Null if none of its tokens has a price."""
    estimated_usd: float = Field(validation_alias="figures.finding_estimated_usd")
    """The part of `usd` that is an estimate."""
    unpriced_tokens: float = Field(validation_alias="figures.finding_unpriced_tokens")
    """The part of `tokens` that `usd` leaves out."""
    saving_usd: float = Field(validation_alias="figures.possible_saving_usd")
    """What the plan could save by mending it, beyond what it is seen to lose."""

    @staticmethod
    def resolve_usd(row: FindingRow) -> float | None:
        return row.usd or (None if row.figures.finding_unpriced_tokens > NOTHING else 0)


def _own(name: str) -> Any:
    return Field(validation_alias=f"finding.{name}")


class VerifiedFix(Described):
    release: str
    fixed_at: datetime
    verified_at: datetime
    """When the calls since had given the finding enough chances to show."""
    baseline_calls: int = Field(validation_alias="fault.calls")
    baseline_saving_usd: float = Field(validation_alias="fault.promised_usd")
    """What the plan said that it would have saved on those last calls before the fix."""


class Finding(Amounts):
    """One root cause."""

    id: int = _own("pk")
    kind: Kind = _own("kind")
    cause: str = _own("cause")
    status: Status = _own("status")
    title: str
    fix: str = _own("fix")
    subject_kind: str = _own("subject_kind")
    subject: str = _own("subject")
    """The capability, tool or setting at fault, if there is one."""
    environment: str = _own("environment")
    agent: str = _own("agent")
    provider: str = _own("provider")
    first_seen: datetime = _own("first_seen")
    last_seen: datetime = _own("last_seen")
    first_release: str = _own("first_release")
    last_release: str = _own("last_release")
    status_changed_at: datetime = _own("status_changed_at")
    reopened_after: datetime | None = _own("reopened_after")
    """When it had been resolved or fixed, if it has come back since."""
    verified_fix: VerifiedFix | None
    """While its status is `fixed`."""
    realised_usd: float = Field(validation_alias="figures.realised_usd")
    """What the calls since a fix, of those that the filters keep, would have cost with it, less what they cost."""
    promised_usd: float = Field(validation_alias="figures.promised_usd")
    """What the plan had promised, for as many calls."""

    @staticmethod
    def resolve_verified_fix(row: FindingRow) -> Fix | None:
        return row.finding.fixes.last() if row.finding.status == StoredFinding.Status.FIXED else None

    @staticmethod
    def resolve_title(row: FindingRow) -> str:
        return formatting.finding_title(row.finding)


class InRelease(Amounts):
    release: str


class Delay(Described):
    """Median times to the first byte, over `pairs` streamed calls that missed and as many like calls that hit."""

    missed_ms: int
    hit_ms: int
    pairs: int


class FindingWithEvidence(Finding):
    change: LatestChange
    """Its latest, from which `fix` is written. It outlives the calls."""
    example: Call | None
    """A recent call that shows it. Prompt text is never given."""
    step: Planned
    """The step of the plan that mends it."""
    delay: Delay | None
    releases: list[InRelease]
    """Those that have it, the one with the most calls first."""


@filtered(router, "/findings", list[Finding])
def list_findings(request: FilteredRequest, status: Wanted = "all") -> list[FindingRow]:
    """Those with calls that the filters keep: avoidable spend and then possible savings, the most expensive first.

    Last come those that were fixed before these calls, and saved something on them.
    """
    rows = {row.finding: row for row in queries.finding_rows(request.scope)}
    for fixed in queries.fix_rows(request.scope):
        rows.setdefault(fixed.finding, FindingRow(fixed.finding, fixed.figures))
    return [row for row in rows.values() if status in (row.finding.status, "all")]


@filtered(router, "/findings/{finding_id}", FindingWithEvidence, 404)
def get_finding(request: FilteredRequest, finding_id: Id) -> SimpleNamespace:
    return _with_evidence(request.scope, get_object_or_404(request.auth.findings, pk=finding_id))


def _with_evidence(scope: Scope, finding: StoredFinding) -> SimpleNamespace:
    by_release = queries.finding_by_release(scope, finding)
    calls = queries.latest_calls(scope, queries.calls_of(finding), _EXAMPLES).calls
    figures = Figures.total(row.figures for row in by_release.values())
    if fixed := queries.fix_row(scope, finding):
        figures.realised_usd, figures.promised_usd = fixed.figures.realised_usd, fixed.figures.promised_usd
    return _extended(
        FindingRow(finding, figures),
        change=finding.change,
        step=next((step for step in queries.plan_of(scope).steps if _PLACE(step) == _PLACE(finding)), None),
        delay=queries.finding_delay(scope, finding),
        example=queries.best_example(finding, calls),
        releases=[_extended(row, release=name) for name, row in by_release.items()],
    )


def _extended(row: FindingRow, **more: object) -> SimpleNamespace:
    return SimpleNamespace(**vars(row), usd=row.usd, **more)


def _add_action(action: str, status: StoredFinding.Status, description: str) -> None:
    def mark(request: PricedRequest, finding_id: Id) -> SimpleNamespace:
        finding = get_object_or_404(request.auth.findings, pk=finding_id)
        operations.mark_finding(finding, status)
        note_prices(request)
        return _with_evidence(Scope(request.auth.pk), finding)

    mark.__name__, mark.__doc__ = f"{action}_finding", description  # the OpenAPI page is made from these
    router.post(f"/findings/{{finding_id}}/{action}", auth=WriteToken(), response=answers(FindingWithEvidence, 404))(
        mark
    )


_add_action(
    "resolve",
    StoredFinding.Status.RESOLVED,
    "A newer call that has it reopens it. Releases that already had it get a day to be replaced.",
)
_add_action("reopen", StoredFinding.Status.OPEN, "Makes a fixed, resolved or expected finding open again.")
_add_action("expect", StoredFinding.Status.EXPECTED, "It no longer counts toward avoidable spend, savings or alerts.")
