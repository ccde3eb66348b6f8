"""The steps that have findings of their own, hour by hour, for alerts."""

from collections import defaultdict
from typing import NamedTuple

from django.db.models import Max, Min

from ingest.dimensions import SERIES_LABELS
from ingest.models import LedgerBook
from ingest.queries.savings import ledgers_in, savings_of
from ingest.queries.scope import Scope


class StepSums(NamedTuple):
    hour: int
    labels: tuple[str, ...]
    """Of a series."""
    finding_id: int
    cause: str
    calls: int
    tokens: float
    usd: float
    share_of_bill: float
    """What the step saves over the whole scope, of its agent's bill."""


def hours_replayed_since(project_id: int, ledgers_version: int, earliest_hour: int) -> range:
    books = LedgerBook.objects.filter(project_id=project_id, span=1, hour__gte=earliest_hour)
    first, last = books.filter(version__gt=ledgers_version).aggregate(Min("hour"), Max("hour")).values()
    return range(0) if first is None else range(first, last + 1)


def step_sums(scope: Scope, hours: range) -> list[StepSums]:
    """What the scope's plan saves in some of its hours."""
    savings = savings_of(scope)[scope.project_id]
    spent = {(one.environment, one.agent, one.provider): one.spent_usd for one in savings.draft.plan.agents}
    saved: defaultdict[int, float] = defaultdict(float)
    found = []
    by_hour = [(1, scope.hours.start, scope.hours.stop)]
    hourly = ledgers_in(scope, by_hour, {scope.project_id: savings})[scope.project_id] if savings.has_steps else []
    for ledger, figures, cause, pk in savings.shares_of(hourly).in_steps:
        if pk and "finding_usd" in figures:
            saved[pk] += figures["finding_usd"] / spent[ledger.environment, ledger.agent, ledger.provider]
            if ledger.hour in hours:
                labels = tuple(getattr(ledger, name) for name in SERIES_LABELS)
                amounts = round(figures["finding_calls"]), figures["finding_tokens"], figures["finding_usd"]
                found.append(StepSums(ledger.hour, labels, pk, cause, *amounts, 0))
    return [one._replace(share_of_bill=saved[one.finding_id]) for one in found]
