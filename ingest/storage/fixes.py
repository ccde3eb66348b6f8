"""A project's fixes, as they bear on its ledgers."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from django.db.models import Exists, OuterRef

from ingest.dimensions import FINDING_LABELS
from ingest.models import Finding, Fix
from ingest.models.packing import digest_of
from ingest.storage.spans import Stretch, stretches_between
from prefixwatch.engine import Counterfactual, mended
from prefixwatch.schema.ledger import Ledger
from prefixwatch.times import HOUR_MICROS, to_micros

Place = tuple[str, ...]
place_of = attrgetter(*FINDING_LABELS)
"""Of a ledger or a finding."""


class Realised(NamedTuple):
    ledger: Ledger
    finding: Finding
    figures: dict[str, float]
    """By the names of `Figures`."""


def states_of_fixes(project_ids: Collection[int]) -> defaultdict[int, list[int]]:
    """For each project, a number for each fix, which changes with anything that `Fixes` reads of it."""
    alike = {name: OuterRef(f"finding__{name}") for name in ("project_id", *FINDING_LABELS, "cause")}
    is_to_do = Exists(Finding.objects.filter(status=Finding.Status.OPEN, **alike))
    rows = Fix.objects.filter(project_id__in=project_ids)
    found = defaultdict(list)
    for project_id, *state in rows.values_list("project_id", "pk", "ended_at", "packed_fault", is_to_do):
        found[project_id].append(digest_of(*state))
    return found


class Fixes:
    def __init__(self, project_id: int | None) -> None:
        """None saves the query for a project that is known to have none."""
        self._every: defaultdict[Place, list[Fix]] = defaultdict(list)
        self._done: defaultdict[Place, list[Fix]] = defaultdict(list)
        """Those that leave nothing of a step to do."""
        self._counterfactuals: dict[tuple[int, ...], Counterfactual] = {}
        fixes = Fix.objects.filter(project_id=project_id or 0).exclude(finding__kind=Finding.Kind.VIOLATION)
        found = list(fixes.select_related("finding")) if project_id else []
        unfixed = Finding.objects.filter(project_id=project_id or 0, status=Finding.Status.OPEN)
        to_do = set(unfixed.values_list(*FINDING_LABELS, "cause")) if found else set()
        for fix in found:
            place = place_of(fix.finding)
            if not (fix.ended_at and fix.fault.is_burst):
                self._every[place].append(fix)
            if not fix.ended_at and (*place, fix.finding.cause) not in to_do:
                self._done[place].append(fix)

    def mend(self, ledger: Ledger) -> tuple[Ledger, list[tuple[Finding, float, float]]]:
        """The ledger as plans take it, and for each fixed finding the dollars and the tokens read that it held back."""
        if not (fixes := self._done.get(place_of(ledger))):
            return ledger, []
        after, gains = mended(ledger, [fix.fault for fix in fixes])
        return after, [(fix.finding, *gain) for fix, gain in zip(fixes, gains, strict=True) if gain[0] or gain[1]]

    def edges_for_mending(self) -> set[int]:
        """Between two of these hours, ledgers are mended alike whether they are added up before or after."""
        hours = {fix.fault.last_seen_micros // HOUR_MICROS for own in self._done.values() for fix in own}
        return hours | {hour + 1 for hour in hours}

    def stretches_within(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """From the first fix on, and by the hour on the days on which one began or ended."""
        fixes = [fix for own in self._every.values() for fix in own]
        times = [fix.fault.fixed_micros for fix in fixes] + [to_micros(fix.ended_at) for fix in fixes if fix.ended_at]
        hours = {micros // HOUR_MICROS for micros in times}
        cuts, cut = hours | {hour + 1 for hour in hours}, []
        for span, since, until in stretches if hours else ():
            if (since := max(since, min(hours))) < until:
                edges = [since, *sorted(hour for hour in cuts if since < hour < until), until]
                cut += stretches_between(edges) if span > 1 else [(span, since, until)]
        return cut

    def realised_in(self, ledger: Ledger) -> Iterator[Realised]:
        fixes = [
            fix
            for fix in self._every.get(place_of(ledger), ())
            if fix.fault.is_fixed_in(ledger) and not (fix.ended_at and ledger.first_micros >= to_micros(fix.ended_at))
        ]
        if not fixes:
            return
        if (key := tuple(fix.pk for fix in fixes)) not in self._counterfactuals:
            self._counterfactuals[key] = Counterfactual([fix.fault for fix in fixes])
        ended = {fix.fault.cause for fix in fixes if fix.ended_at and ledger.last_micros >= to_micros(fix.ended_at)}
        for fix, usd in zip(fixes, self._counterfactuals[key].savings(ledger, ended), strict=True):
            promised = fix.fault.promised_usd * ledger.calls / fix.fault.calls
            yield Realised(ledger, fix.finding, {"realised_usd": usd, "promised_usd": promised})
