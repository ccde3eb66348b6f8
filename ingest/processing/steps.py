"""Gives the steps of a project's plans their findings, and reopens those that have come back."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from ingest.dimensions import FINDING_LABELS, OTHER
from ingest.models import Finding
from ingest.models.packing import digest_of
from ingest.processing.findings import ROLLING_DEPLOY
from ingest.storage import ledgers
from ingest.storage.fixes import Fixes, Place
from ingest.storage.steps import StepKey, expected_among, findings_by_step
from prefixwatch.engine import draft_plan, make_plan
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.ledger import Ledger
from prefixwatch.times import HOUR_MICROS, from_micros, to_micros
from prefixwatch.wording.steps import with_words

_DAYS = (30, 7, 1)
"""A step depends on the period. These end with the last day that was replayed, and the latest words are kept."""
_AMPLE_SPAN_MICROS = 6 * HOUR_MICROS


class Found(NamedTuple):
    key: StepKey
    fix: str
    ledgers: list[Ledger]
    """Those in which it saves something."""
    is_back: bool


def find(project_id: int, hours: Collection[int]) -> list[Found]:
    """The steps of the plans for these hours, and for the days that lead up to them."""
    end = max(hours) // 24 * 24 + 24
    starts = sorted({min(hours) // 24 * 24, *(end - 24 * days for days in _DAYS)})
    fixes = Fixes(project_id)
    every = [fixes.mend(one)[0] for one in ledgers.read([project_id], [(24, starts[0], end)])[project_id]]
    excluded = expected_among(findings_by_step(project_id)[project_id])
    back = set(_come_back(project_id, end, excluded))
    periods = {len(within): within for start in starts if (within := [one for one in every if one.hour >= start])}
    found = []
    for within in periods.values():
        draft = draft_plan(within, excluded)
        saving = defaultdict(list)
        for ledger in within:
            for share in draft.step_shares(ledger):
                if share.saving_usd > 0:
                    saving[ledger.environment, ledger.agent, ledger.provider, share.cause].append(ledger)
        for step in with_words(draft.plan).steps:
            key = step.environment, step.agent, step.provider, step.cause
            if within is periods[max(periods)] or not _may_yet_be_read(step.cause, saving[key]):
                found.append(Found(key, step.fix, saving[key], key in back))
    return found


def _may_yet_be_read(cause: str, own: Sequence[Ledger]) -> bool:
    """Writes look unread in a day that has only begun."""
    span = max(one.last_micros for one in own) - min(one.first_micros for one in own)
    return cause in ("unread_writes", "lifetime_too_long") and span < _AMPLE_SPAN_MICROS


def record(project_id: int, found: Sequence[Found], now: datetime) -> None:
    known = {key: finding.id for key, finding in findings_by_step(project_id)[project_id].items()}
    for key, fix, own, is_back in found:
        first, last = min(own, key=lambda one: one.first_micros), max(own, key=lambda one: one.last_micros)
        first_seen, last_seen = from_micros(first.first_micros), from_micros(last.last_micros)
        if key not in known:
            known[key] = _create(project_id, key, first, fix, now)
        row = Finding.objects.select_for_update().get(pk=known[key])
        if row.kind != Finding.Kind.OPPORTUNITY or row.status == Finding.Status.FIXED:
            continue
        if first_seen <= row.first_seen:
            row.first_seen, row.first_release = first_seen, first.release
        if last_seen >= row.last_seen:
            row.last_seen, row.last_release = last_seen, last.release
        if row.status != Finding.Status.RESOLVED:
            row.faulty_releases = sorted({*row.faulty_releases, *(one.release for one in own)})
        row.packed_sighting = msgspec.msgpack.encode(fix)
        row.save()
        if is_back and row.status == Finding.Status.RESOLVED:
            row.set_status(Finding.Status.OPEN, now, reopened_after=row.status_changed_at)


def add_finding(project_id: int, place: Place, fault: Fault, now: datetime) -> int:
    """For a step whose calls came together with those that carry it out, as in an import."""
    words = "".join(step.fix for step in with_words(make_plan(fault.baseline)).steps if step.cause == fault.cause)
    return _create(project_id, (*place, fault.cause), min(fault.baseline, key=lambda one: one.first_micros), words, now)


def see_last(finding: Finding, fault: Fault) -> None:
    """Until it was proved fixed, a plan for both sides of the fix may have found it in the later calls too."""
    last = max(fault.baseline, key=lambda one: one.last_micros)
    finding.last_seen, finding.last_release = from_micros(fault.last_seen_micros), last.release
    finding.save(update_fields=["last_seen", "last_release"])


def _create(project_id: int, key: Sequence[str], first: Ledger, fix: str, now: datetime) -> int:
    return Finding.objects.create(
        project_id=project_id,
        digest=digest_of(*key, "", ""),
        **dict(zip((*FINDING_LABELS, "cause"), key, strict=True)),
        kind=Finding.Kind.OPPORTUNITY,
        packed_sighting=msgspec.msgpack.encode(fix),
        first_seen=from_micros(first.first_micros),
        first_release=first.release,
        last_seen=from_micros(first.first_micros),
        status_changed_at=now,
    ).pk


def _come_back(project_id: int, end: int, excluded: Sequence[StepKey]) -> Iterator[StepKey]:
    """The resolved steps that are in the plan for the last two days' hours since, leaving a rolling deploy aside."""
    resolved = Finding.objects.filter(
        project_id=project_id, kind=Finding.Kind.OPPORTUNITY, status=Finding.Status.RESOLVED
    )
    recent = ledgers.read([project_id], [(1, end - 48, end)])[project_id] if resolved else []
    for row in resolved:
        since, until = to_micros(row.status_changed_at), to_micros(row.status_changed_at + ROLLING_DEPLOY)
        known, key = set(row.faulty_releases) - {"", OTHER}, (row.environment, row.agent, row.provider, row.cause)
        news = [
            one
            for one in recent
            if one.provider == row.provider and one.first_micros > (until if one.release in known else since)
        ]
        if any((one.environment, one.agent, one.provider, one.cause) == key for one in make_plan(news, excluded).steps):
            yield key
