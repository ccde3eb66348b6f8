"""Keeps the sums by the minute in step with the calls, so that no rule or preview has to read calls."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from math import dist

from django.db import transaction
from django.db.models import Case, F, Max, Q, Sum, When

from dashboard.alerts import compactions, steps
from dashboard.alerts.models import LossMinute, Minute, TagWatch, TrafficMinute, Watch, tag_filter_digest
from ingest.models import Call, Finding, Progress, first_call_id
from ingest.queries import NOTHING, Scope, breakdown, loss_sums, usage_sums
from ingest.storage import sql
from ingest.storage.locks import try_lock
from prefixwatch.times import MINUTE_MICROS, from_micros, to_micros

DAY_MINUTES = 24 * 60
KEPT_MINUTES = 9 * DAY_MINUTES
"""The preview's week, and the two days before it that a rule can look back on."""
LATE_AFTER_MINUTES = 60
"""Minutes from a call to its arrival, beyond which it is part of a recording."""
_AHEAD_AFTER_MINUTES = 15
_RECOUNT_MINUTES = 60
"""The minutes after a new call that are always counted anew, as it may have changed the verdicts in them."""
_LONGEST_STRETCH_MINUTES = 120
_TAGS_KEPT_UNUSED = timedelta(days=1)
_PLACE = ("minute", "timing", "series_id", "usable")


def minute_of(time: datetime) -> int:
    return to_micros(time) // MINUTE_MICROS


def start_of(minute: int) -> datetime:
    return from_micros(minute * MINUTE_MICROS)


def mistimed(project_id: int, now: datetime) -> dict[str, int]:
    """Of the last hour's calls: how many had no usable time, and how many are off as by a wrong time zone."""
    minute = minute_of(now)
    cells = TrafficMinute.objects.filter(
        project_id=project_id, tag_filter=0, minute__gte=minute - DAY_MINUTES, heard__gte=minute - 60
    )
    is_off = Q(timing=Minute.Timing.LATE) | Q(minute__gt=F("heard") + _AHEAD_AFTER_MINUTES)
    timeless = Sum("calls", filter=Q(timing=Minute.Timing.TIMELESS), default=0)
    return cells.aggregate(timeless=timeless, off_clock=Sum("calls", filter=is_off, default=0))


def refresh_tagged(project_id: int, tags: Sequence[str], now: datetime) -> bool:
    """Brings the minutes of these tags up to date, if there are any. False if someone else is counting."""
    if not tags:
        return True
    with try_lock(f"tag-minutes-{project_id}") as held:
        if held:
            watch, _ = TagWatch.objects.get_or_create(project_id=project_id, tag_filter=tag_filter_digest(tags))
            refresh(watch, now, tags)
            watch.used_at = now
            watch.save(force_update=True)
        return held


def forget_unused_tags(project_id: int, now: datetime) -> None:
    unused = TagWatch.objects.filter(project_id=project_id, used_at__lt=now - _TAGS_KEPT_UNUSED)
    with try_lock(f"tag-minutes-{project_id}") as held:
        if held and (digests := list(unused.values_list("tag_filter", flat=True))):
            with transaction.atomic():
                for model in (TrafficMinute, LossMinute, TagWatch):
                    model.objects.filter(project_id=project_id, tag_filter__in=digests).delete()


def refresh(watch: Watch | TagWatch, now: datetime, tags: Sequence[str] = ()) -> None:
    """Moves the watch on, in memory."""
    progress = Progress.objects.get(pk=watch.project_id)
    if progress.catalog_version != watch.catalog_version and progress.repriced_up_to is None:
        watch.catalog_version, watch.counted = progress.catalog_version, 0
    if progress.analysed != watch.counted:
        _count_calls(watch, progress, now, tags)
    # Ledgers know no tags, so a rule with a tag filter sees no steps.
    if isinstance(watch, Watch) and progress.ledgers_version != watch.ledgers_version and not progress.is_replaying:
        steps.recount(watch.project_id, watch.ledgers_version, (minute_of(now) - KEPT_MINUTES) // 60)
        watch.ledgers_version = progress.ledgers_version


def _count_calls(watch: Watch | TagWatch, progress: Progress, now: datetime, tags: Sequence[str]) -> None:
    first = first_call_id(watch.project_id)
    arrived = Call.objects.filter(pk__gte=first + watch.counted, pk__lt=first + progress.analysed)
    scope = Scope(watch.project_id, start_of(minute_of(now) - KEPT_MINUTES), filters={"tag": tags})
    # A first count reads only its own days and tags. Later, any new call may change the verdict of one of those.
    if not watch.counted:
        arrived = scope.calls()
    touched = arrived.annotate(minute=F("charted_micros") / MINUTE_MICROS).filter(
        minute__gte=minute_of(now) - KEPT_MINUTES
    )
    revised = {micros // MINUTE_MICROS for micros in compactions.times_of_earlier_trims(touched)}
    stretches = list(_stretches(revised.union(touched.values_list("minute", flat=True).distinct())))
    for stretch in stretches:
        _recount(scope, stretch)
    if stretches and stretches[0].stop <= minute_of(now):
        for hour in _hours_unlike_the_pages(watch.project_id, stretches[0].stop // 60, tags):
            _recount(scope, range(hour * 60, (hour + 1) * 60))
    watch.counted = progress.analysed


def _hours_unlike_the_pages(project_id: int, since: int, tags: Sequence[str] = ()) -> list[int]:
    """A late call can change verdicts a day after it. The rollups show where, without a day of calls being read."""
    scope = Scope(project_id, start_of(since * 60), filters={"tag": tags})
    losses = ~Q(finding__kind=Finding.Kind.OPPORTUNITY)
    findings = breakdown(scope, "hour", "finding", only=["finding_calls", "finding_usd"], findings=losses)
    moves = breakdown(scope, "hour", only=["allowed", "allowed_usd"])
    shown = {key: (sums.finding_calls, sums.finding_usd) for key, sums in findings.items()}
    shown |= {(hour, None): (sums.allowed, sums.allowed_usd) for (hour,), sums in moves.items()}
    cells = LossMinute.objects.filter(project_id=project_id, tag_filter=tag_filter_digest(tags), minute__gte=since * 60)
    rows = (
        cells.filter(opportunity=False)
        .annotate(hour=F("minute") / 60)
        .values_list("hour", "finding_id")
        .annotate(count=Sum(Case(When(finding=None, then="breaks"), default="calls")), cost=Sum("usd"))
    )
    counted = {row[:2]: row[2:] for row in rows}
    unlike = [key for key in shown | counted if dist(shown.get(key, (0, 0)), counted.get(key, (0, 0))) > NOTHING]
    return sorted({hour for hour, _ in unlike})


def _stretches(touched: Iterable[int]) -> Iterator[range]:
    start = stop = 0
    for minute in sorted(touched):
        if minute > stop or minute - start > _LONGEST_STRETCH_MINUTES:
            if start:
                yield range(start, min(stop, minute))
            start = minute
        stop = minute + _RECOUNT_MINUTES + 1
    if start:
        yield range(start, stop)


def _recount(scope: Scope, stretch: range) -> None:
    owner = {"project_id": scope.project_id, "tag_filter": tag_filter_digest(scope.filters["tag"])}
    calls = Call.objects.filter(
        scope.tag_condition(),
        project_id=scope.project_id,
        charted_micros__gte=stretch.start * MINUTE_MICROS,
        charted_micros__lt=stretch.stop * MINUTE_MICROS,
    ).annotate(
        minute=F("charted_micros") / MINUTE_MICROS,
        timing=Case(
            When(charted_micros=F("received_micros"), then=Minute.Timing.TIMELESS),
            When(charted_micros__lt=F("received_micros") - LATE_AFTER_MINUTES * MINUTE_MICROS, then=Minute.Timing.LATE),
            default=Minute.Timing.LIVE,
        ),
    )
    traffic = usage_sums(calls, _PLACE, heard=Max("received_micros") / MINUTE_MICROS)
    losses = loss_sums(calls.annotate(one_off=compactions.is_one_off()), (*_PLACE, "one_off"))
    losses = [row | {"opportunity": False} for row in losses]
    with transaction.atomic():
        for model, rows, own in ((TrafficMinute, traffic, Q()), (LossMinute, losses, Q(opportunity=False))):
            model.objects.filter(own, **owner, minute__gte=stretch.start, minute__lt=stretch.stop).delete()
            if rows:
                sql.insert(model, (*owner, *rows[0]), [(*owner.values(), *row.values()) for row in rows])
