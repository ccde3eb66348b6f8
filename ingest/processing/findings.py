"""Keeps one row per root cause: when and in which releases it was seen, and whether it has come back."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

import msgspec
from django.db.models import Q, QuerySet, Sum

from ingest.dimensions import FINDING_LABELS, OTHER
from ingest.models import Call, Finding, FindingRollup, Fix
from ingest.models.packing import digest_of
from ingest.storage.chances import with_releases_compared
from ingest.storage.labels import Labels
from ingest.storage.rollups import NOTHING
from prefixwatch.schema import result as engine
from prefixwatch.schema.catalog import Catalog
from prefixwatch.schema.exchange import clean_label
from prefixwatch.times import from_micros, to_micros

_SIGHTING = ("kind", "packed_sighting", "first_seen", "last_seen", "first_release", "last_release")
ROLLING_DEPLOY = timedelta(days=1)
_REOPENING_UNDONE_WITHIN = timedelta(hours=12)  # under the shortest retention, so that its calls are still there


class FindingBook:
    def __init__(self, project_id: int, labels: Labels, results: Iterable[engine.Result], now: datetime) -> None:
        self._project_id = project_id
        self._labels = labels
        self._now = now
        self._earliest: dict[int, int] = {}
        self._moves: set[tuple[int, int]] = set()
        digests = {
            digest_of(*self._identity(result, share).values()) for result in results for share in result.findings
        }
        # Locked, so that someone who resolves a finding meanwhile is not overwritten.
        stored = Finding.objects.select_for_update().filter(project_id=project_id, digest__in=digests)
        self._rows = {row.digest: row for row in stored}
        self._first_seen_before = {digest: row.first_seen for digest, row in self._rows.items()}

    def record(self, result: engine.Result, share: engine.Finding, charted_micros: int, former_id: int | None) -> int:
        """The id of the finding to which the call's share belongs. A call that is judged anew names its former one."""
        identity, seen = self._identity(result, share), from_micros(charted_micros)
        digest = digest_of(*identity.values())
        if (row := self._rows.get(digest)) is None:
            row = self._rows[digest] = Finding.objects.create(
                project_id=self._project_id,
                digest=digest,
                kind=Finding.Kind.VIOLATION if share.kind == "violation" else Finding.Kind.LOSS,
                first_seen=seen,
                last_seen=seen,
                first_release=result.release,
                status_changed_at=self._now,
                **identity,
            )
        if row.kind == Finding.Kind.OPPORTUNITY:  # a step of the plan, whose cause has now shown as a loss
            row.kind, row.first_seen, row.last_seen, row.first_release = Finding.Kind.LOSS, seen, seen, result.release
        if seen < row.first_seen:
            row.first_seen, row.first_release = seen, result.release
        if seen >= row.last_seen:
            _see_last(row, seen, result, share)
        self._earliest[digest] = min(charted_micros, self._earliest.get(digest, charted_micros))
        if former_id not in (None, row.pk):
            self._moves.add((former_id, digest))
        return row.pk

    def save(self) -> None:
        """Call it once the slice's calls and rollups are written."""
        if self._moves:
            self._follow_providers()
        for digest, row in self._rows.items():
            row.save(update_fields=_SIGHTING)
            if row.status == Finding.Status.RESOLVED:
                news = _news_since(row.status_changed_at, row).filter(charted_micros__gte=self._earliest[digest])
                if news.exists():
                    row.set_status(Finding.Status.OPEN, self._now, reopened_after=row.status_changed_at)
            elif row.status == Finding.Status.FIXED:
                fix = row.fixes.get(ended_at=None)
                if not fix.fault.is_seldom_now and (returned_at := return_of(fix, self._earliest[digest])):
                    reopen(row, fix, returned_at, self._now)

    def _follow_providers(self) -> None:
        """Hands a finding's status on when its calls go by another provider, as after a gateway is corrected."""
        formers = Finding.objects.in_bulk({former_id for former_id, _ in self._moves})
        superseded = set()
        for former_id, digest in sorted(self._moves):
            former, row = formers.get(former_id), self._rows[digest]
            if former is None or _digest_under(former, row.provider) != digest:
                continue
            superseded.add(former_id)
            # One that ran alongside has calls of its own, about which nobody has decided.
            is_successor = self._first_seen_before.get(digest, former.last_seen) >= former.last_seen
            is_undecided = row.status == Finding.Status.OPEN and not row.reopened_after
            if is_successor and is_undecided and former.status != Finding.Status.OPEN:
                former.fixes.update(finding=row)
                row.faulty_releases = former.faulty_releases
                row.set_status(former.status, former.status_changed_at)
        _empty_among(superseded).delete()

    def _identity(self, result: engine.Result, share: engine.Finding) -> dict[str, str]:
        capped = self._labels.capped
        return {
            **{name: capped(name, getattr(result, name)) for name in FINDING_LABELS},
            "cause": share.cause,
            "subject_kind": share.subject_kind if share.root_subject else "",
            "subject": capped("subject", clean_label(share.root_subject)),
        }


def reopen(finding: Finding, fix: Fix, returned_at: datetime, now: datetime) -> None:
    """What the fix saved until then stands."""
    fix.ended_at = returned_at
    fix.save(update_fields=["ended_at"])
    finding.set_status(Finding.Status.OPEN, now, reopened_after=fix.fixed_at)


def is_being_replaced(fix: Fix, release: str, at: datetime) -> bool:
    return release in fix.fault.old_releases - {OTHER} and at <= fix.proved_at + ROLLING_DEPLOY


def return_of(fix: Fix, not_before: int = 0) -> datetime | None:
    """The time of the first call that has a fixed finding, and does not owe that to a rolling deploy."""
    since = max(not_before, fix.fault.last_seen_micros + 1)
    calls = Call.objects.filter(finding_id=fix.finding_id, charted_micros__gte=since)
    excused = Q(series__release__in=fix.fault.old_releases - {OTHER})
    excused &= Q(charted_micros__lte=to_micros(fix.proved_at + ROLLING_DEPLOY))
    compared = with_releases_compared(calls.exclude(excused).order_by("charted_micros", "pk"))
    news = (call.charted_at for call, _, other in compared if not is_being_replaced(fix, other, call.charted_at))
    return next(news, None)


def follow_gateways(project_id: int, catalog: Catalog) -> None:
    """Once a gateway's provider is named, its findings go by that name, and keep their ids, status and alerts."""
    rows = {row.digest: row for row in Finding.objects.select_for_update().filter(project_id=project_id)}
    for row in list(rows.values()):
        if provider := catalog.provider_behind(row.provider):
            digest = _digest_under(row, provider)
            if rows.setdefault(digest, row) is row:  # or its calls join the finding that is there
                row.provider, row.digest = provider, digest
                row.save(update_fields=["provider", "digest"])


def forget(departed: Mapping[int, Collection[int]], now: datetime) -> None:
    """Takes, by finding, the charted times of calls that may have left it, as when a late parent explains them."""
    _empty_among(departed.keys()).filter(status=Finding.Status.OPEN).delete()
    for row in Finding.objects.select_for_update().filter(pk__in=departed):
        calls = _calls_of(row).order_by("charted_micros", "pk")
        if to_micros(row.first_seen) in departed[row.pk] and (first := calls.first()):
            row.first_seen, row.first_release = first.charted_at, first.result.release
        if to_micros(row.last_seen) in departed[row.pk] and (last := calls.last()):
            share = next(one for one in last.named_result.findings if one.cause == row.cause)
            _see_last(row, last.charted_at, last.named_result, share)
        row.save(update_fields=_SIGHTING)
        resolved_at, is_recent = row.reopened_after, now - row.status_changed_at < _REOPENING_UNDONE_WITHIN
        if resolved_at and is_recent:
            _undo_reopening(row, resolved_at)


def _undo_reopening(finding: Finding, closed_at: datetime) -> None:
    """If none of the calls that reopened it has it any more."""
    if not (fix := finding.fixes.filter(fixed_at=closed_at).last()):
        if not _news_since(closed_at, finding).exists():
            finding.set_status(Finding.Status.RESOLVED, closed_at)
    elif not _calls_of(finding).filter(charted_micros__gte=to_micros(fix.ended_at or closed_at)).exists():
        finding.fixes.filter(pk=fix.pk).update(ended_at=None)
        finding.set_status(Finding.Status.FIXED, fix.verified_at)


def _digest_under(finding: Finding, provider: str) -> int:
    labels = (provider if name == "provider" else getattr(finding, name) for name in FINDING_LABELS)
    return digest_of(*labels, finding.cause, finding.subject_kind, finding.subject)


def _calls_of(finding: Finding) -> QuerySet[Call]:
    return Call.objects.filter(finding=finding)


def _news_since(resolved_at: datetime, finding: Finding) -> QuerySet[Call]:
    """The stored calls that reopen a finding. During a rolling deploy, a release known to have it is no news."""
    known = Q(series__release__in=set(finding.faulty_releases) - {"", OTHER})
    excused = known & Q(charted_micros__lte=to_micros(resolved_at + ROLLING_DEPLOY))
    since = to_micros(resolved_at)
    return _calls_of(finding).filter(~excused, charted_micros__gt=since, received_micros__gt=since)


def _see_last(row: Finding, seen: datetime, result: engine.Result, share: engine.Finding) -> None:
    row.last_seen, row.last_release = seen, result.release
    sighting = engine.Sighting(share, result.api, result.model, result.changes[:1], result.framework)
    row.packed_sighting = msgspec.msgpack.encode(sighting)


def _empty_among(finding_ids: Collection[int]) -> QuerySet[Finding]:
    """Those that no call is left in. Their rollups are cleared away."""
    rollups = FindingRollup.objects.filter(finding_id__in=finding_ids, by_capability=False, span=24)
    alive = rollups.values("finding_id").annotate(total=Sum("calls")).filter(total__gt=NOTHING)
    empty = set(finding_ids) - {row["finding_id"] for row in alive}
    FindingRollup.objects.filter(finding_id__in=empty).delete()
    return Finding.objects.filter(pk__in=empty)
