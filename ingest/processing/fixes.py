"""Records the fixes that have been proved, ends those whose step is back, and drops those that never were one."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from functools import cache, cached_property, partial

from django.db.models import Max, Q
from msgspec.structs import replace

from ingest.dimensions import FINDING_LABELS, OTHER
from ingest.models import Finding, Fix
from ingest.models.packing import pack
from ingest.processing import steps
from ingest.processing.findings import is_being_replaced, reopen, return_of
from ingest.processing.proofs import HOURLY_DAYS, Prover
from ingest.storage import chances, ledgers
from ingest.storage.fixes import Place, place_of
from ingest.storage.rollups import NOTHING
from prefixwatch.engine import History, with_strangers, with_successors
from prefixwatch.schema.causes import SELDOM_CAUSES
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.ledger import Ledger
from prefixwatch.times import DAY_MICROS, HOUR_MICROS, from_micros, to_micros

_DAYS = 30
_RECENT_MICROS = 4 * DAY_MICROS
"""A service may be idle for a long weekend after a job has run."""
_UNPROVED = (Finding.Status.OPEN, Finding.Status.RESOLVED)


class Review:
    """Of the agents that have calls in the hours just replayed. It only reads, until `save`."""

    def __init__(self, project_id: int, hours: Collection[int]) -> None:
        self._project_id, end = project_id, max(hours) // 24 * 24 + 24
        self._hours = range(min(min(hours) // 24 * 24, end - 24 * _DAYS), end)
        self._replayed_from, self._is_import = min(hours) * HOUR_MICROS, max(hours) > min(hours) + 1
        self._new: list[Fix] = []
        self._back: list[tuple[Fix, int]] = []
        self._disproved: list[Fix] = []
        self._corrected: dict[Fix, Fault] = {}
        self._checked: dict[int, int] = {}
        self._calls = chances.LedgerCalls(project_id)
        findings = defaultdict(list)
        for finding in Finding.objects.filter(project_id=project_id).annotate(reopened_at=Max("fixes__ended_at")):
            findings[place_of(finding)].append(finding)
        is_recent = Q(ended_at=None) | Q(ended_at__gt=from_micros(self._replayed_from - _RECENT_MICROS))
        self._fixes = defaultdict(list)
        for fix in Fix.objects.filter(is_recent, project_id=project_id).select_related("finding"):
            self._fixes[fix.finding_id].append(fix)
        for place, history in self._read(end - 24 * HOURLY_DAYS).items():
            if OTHER not in place and history.since(self._replayed_from - 1):
                self._review(place, history, findings[place])

    @property
    def has_corrections(self) -> bool:
        return bool(self._corrected)

    @property
    def is_incomplete(self) -> bool:
        """The calls that have ended a fix may go on to prove the next."""
        return self._is_import and bool(self._back)

    def save(self, now: datetime) -> None:
        for pk, calls in self._checked.items():
            Finding.objects.filter(pk=pk).update(calls_when_checked=calls)
        for fix, fault in self._corrected.items():
            Fix.objects.filter(pk=fix.pk).update(**_columns(fault))
        locked = Finding.objects.select_for_update()
        for fix, micros in self._back:
            if row := locked.filter(pk=fix.finding_id, status=Finding.Status.FIXED).first():
                reopen(row, fix, from_micros(micros), now)
        for fix in self._disproved:
            if not fix.ended_at and (row := locked.filter(pk=fix.finding_id, status=Finding.Status.FIXED).first()):
                row.set_status(Finding.Status.OPEN, now)
            Finding.objects.filter(pk=fix.finding_id, reopened_after=fix.fixed_at).update(reopened_after=None)
            fix.delete()
        for fix in self._new:
            self._add(fix, now)

    def _add(self, fix: Fix, now: datetime) -> None:
        read = fix.finding
        if not read.pk:
            read.pk, read.status_changed_at = steps.add_finding(self._project_id, place_of(read), fix.fault, now), now
        row = Finding.objects.select_for_update().filter(pk=read.pk, status__in=_UNPROVED).first()
        if row is None or read.status_changed_at != row.status_changed_at:  # someone has just decided
            return
        if not fix.ended_at:
            row.faulty_releases = list(fix.fault.releases)
            row.set_status(Finding.Status.FIXED, now)
            if row.kind == Finding.Kind.OPPORTUNITY:
                steps.see_last(row, fix.fault)
        elif row.status == Finding.Status.OPEN:
            row.set_status(row.status, row.status_changed_at, reopened_after=fix.fixed_at)
        fix.finding, fix.verified_at = row, now
        fix.save()

    def _read(self, hourly_from: int) -> dict[Place, History]:
        stretches = [(24, self._hours.start, hourly_from), (1, hourly_from, self._hours.stop)]
        by_place: defaultdict[Place, list[Ledger]] = defaultdict(list)
        for ledger in ledgers.read([self._project_id], stretches)[self._project_id]:
            by_place[place_of(ledger)].append(ledger)
        return {place: History(own) for place, own in by_place.items()}

    @cached_property
    def _hourly(self) -> dict[Place, History]:
        """A day's ledger may hide a fix that was undone within the day."""
        day, end = self._replayed_from // DAY_MICROS * 24, self._hours.stop
        return self._read(max(day - 24 * HOURLY_DAYS, end - 24 * _DAYS))

    def _review(self, place: Place, history: History, findings: Sequence[Finding]) -> None:
        latest = max(one.last_micros for one in history.ledgers)
        history_of = cache(partial(history.without_bystanders, calls=self._calls))
        prover = Prover(self._project_id, place, self._hours, self._calls)
        labels = dict(zip(FINDING_LABELS, place, strict=True), kind=Finding.Kind.OPPORTUNITY)
        causes = (self._hourly[place] if self._is_import else history).causes | history.causes
        unknown = [Finding(cause=cause, **labels) for cause in sorted(causes - {one.cause for one in findings})]
        for finding in [*findings, *unknown]:
            reopened_at = getattr(finding, "reopened_at", None)
            not_before = to_micros(reopened_at) if reopened_at else 0
            for fix in self._fixes[finding.pk]:
                if self._is_disproved(fix, history):
                    self._disproved.append(fix)
                elif not fix.ended_at:
                    self._back += [(fix, micros) for micros in _returns(fix, history)][:1]
                    self._update_bystanders(fix, history)
                    if self._replayed_from <= fix.fault.fixed_micros:
                        self._correct(fix, prover.fault(history_of(finding.cause), finding, findings, not_before))
            if finding.status in _UNPROVED:
                not_before = self._add_undone(finding, findings, not_before) if self._is_import else not_before
                if fault := prover.fault(history_of(finding.cause), finding, findings, not_before):
                    self._new.append(self._fix(finding, fault, latest))
        self._checked |= prover.checked

    def _add_undone(self, finding: Finding, others: Sequence[Finding], not_before: int) -> int:
        """Finds the fixes that these calls would have proved and ended, had they come live. Returns the last end."""
        place, fix = place_of(finding), None
        history = self._hourly[place]
        showing = _showing(finding, history)
        for start, end in history.comebacks(showing, max(not_before, self._replayed_from)):
            last = max(one.last_micros for one in showing if one.first_micros < start)
            for until in (start, start - HOUR_MICROS):  # the hour in which a step came back may not show it
                prover = Prover(self._project_id, place, self._hours, self._calls, until)
                if not fix and until > last and (fault := prover.past_fault(finding, others, last, not_before)):
                    fix = self._fix(finding, fault, max(fault.dated_micros, fault.last_seen_micros))
            if fix and (ended := _end_of(fix, History([one for one in history.ledgers if one.first_micros <= end]))):
                if ended > fix.fault.fixed_micros and not history.disproves(fix.fault, self._calls):
                    fix.ended_at, not_before = from_micros(ended), ended
                    self._new.append(fix)
                fix = None
        return not_before

    def _fix(self, finding: Finding, fault: Fault, proved_micros: int) -> Fix:
        return Fix(
            project_id=self._project_id, finding=finding, proved_at=from_micros(proved_micros), **_columns(fault)
        )

    def _is_disproved(self, fix: Fix, history: History) -> bool:
        news = history.since(max(to_micros(fix.proved_at), self._replayed_from - _RECENT_MICROS))
        return any(one.release in fix.fault.old_releases for one in news) and history.disproves(fix.fault, self._calls)

    def _update_bystanders(self, fix: Fix, history: History) -> None:
        """Another program goes on being deployed after the fix, and saves nothing by it."""
        known, active = fix.fault, {one.release for one in history.since(self._replayed_from - 1)}
        new = [one for one in history.ledgers if one.release in active and one.release not in known.releases]
        bystanders = with_strangers(known.bystanders, new, self._calls)
        if known.fixed_in in (bystanders.all_but or ()):
            # A release that is first seen on the earliest day may be older.
            since = max(known.baseline[0].first_micros, self._hours.start * HOUR_MICROS + DAY_MICROS)
            bystanders = with_successors(bystanders, known.releases, history.ledgers, since)
        if bystanders != known.bystanders:
            self._corrected[fix] = replace(known, bystanders=bystanders)

    def _correct(self, fix: Fix, anew: Fault | None) -> None:
        """For calls from before a fix that arrive after its proof. A new price leaves the promise as it was."""
        known = fix.fault
        if anew and (
            anew.fixed_micros < known.fixed_micros
            or (anew.last_seen_micros <= known.fixed_micros == anew.fixed_micros and anew.calls > known.calls)
        ):
            self._corrected[fix] = anew


def _columns(fault: Fault) -> dict[str, object]:
    return {"release": fault.fixed_in, "fixed_at": from_micros(fault.dated_micros), "packed_fault": pack(fault)}


def _returns(fix: Fix, history: History) -> Iterator[int]:
    """A break or drift reopens with the call that has it, unless that is of a release which is being replaced."""
    is_step = fix.finding.kind == Finding.Kind.OPPORTUNITY or fix.fault.is_seldom_now
    if is_step and (
        micros := history.return_of(
            fix.fault, lambda one: is_being_replaced(fix, one.release, from_micros(one.last_micros))
        )
    ):
        yield micros
    if (micros := history.rollback_of(fix.fault)) and (is_step or to_micros(fix.finding.last_seen) >= micros):
        yield micros


def _end_of(fix: Fix, history: History) -> int | None:
    """For one that is proved only after the calls that ended it have been stored."""
    is_loss = fix.finding.kind != Finding.Kind.OPPORTUNITY and not fix.fault.is_seldom_now
    sighted = [to_micros(at) for at in [is_loss and return_of(fix)] if at]
    ended = min([*_returns(fix, history), *sighted], default=None)
    return ended if ended and history.since(ended - 1) else None


def _showing(finding: Finding, history: History) -> list[Ledger]:
    if finding.kind == Finding.Kind.OPPORTUNITY or finding.cause in SELDOM_CAUSES:
        return history.showing(finding.cause)
    rollups = finding.rollups.filter(by_capability=False, span=1, calls__gt=NOTHING)
    seen = set(rollups.values_list("hour", "series__release"))
    return [one for one in history.ledgers if (one.hour, one.release) in seen]
