"""Whether a project's calls arrive, how far the worker has come, and what was sent lately and not stored."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Max, Min, Sum
from django.utils import timezone

from ingest.models import Call, InboxBatch, IngestTally, Progress, Project
from ingest.storage.progress import REPLAY_IS_BEHIND, unfinished

_TALLY_DAYS = 7


class TallyRow(NamedTuple):
    kind: str
    title: str
    today: int
    week: int
    last_hour: datetime | None
    last_reason: str


def tally_rows(project: Project) -> list[TallyRow]:
    now = timezone.now()
    hours = list(project.tallies.filter(hour__gte=now - timedelta(days=_TALLY_DAYS)).order_by("hour"))
    rows = []
    for kind, title in IngestTally.Kind.choices:
        own = [tally for tally in hours if tally.kind == kind]
        today = sum(tally.count for tally in own if tally.hour >= now - timedelta(days=1))
        last = (own[-1].hour, own[-1].last_reason) if own else (None, "")
        rows.append(TallyRow(kind, title, today, sum(tally.count for tally in own), *last))
    return rows


def waiting_times(project: Project) -> tuple[datetime | None, datetime | None]:
    """When the oldest and the newest of the waiting batches arrived."""
    found = project.inbox.filter(dead_lettered=False).aggregate(oldest=Min("received_at"), newest=Max("received_at"))
    return found["oldest"], found["newest"]


def dead_lettered(project: Project, most: int) -> list[InboxBatch]:
    return list(project.inbox.filter(dead_lettered=True).defer("payload").order_by("-pk")[:most])


def newest_call(project: Project) -> Call | None:
    return project.calls.order_by("-charted_micros", "-pk").first()


def backlog(project: Project, *, dead_lettered: bool = False) -> int:
    """Calls that wait to be analysed."""
    return int(project.inbox.filter(dead_lettered=dead_lettered).aggregate(calls=Sum("calls", default=0))["calls"])


def inbox_status(project: Project) -> dict[str, int]:
    # In this order, so that `analysed` is never older than a `pending` of 0.
    pending = (
        backlog(project) or (unfinished() | Progress.objects.filter(is_replaying=True)).filter(pk=project.pk).count()
    )
    analysed = Progress.objects.get(pk=project.pk).analysed
    return {"pending": pending, "analysed": analysed, "set_aside": backlog(project, dead_lettered=True)}


def is_replay_behind(project: Project) -> bool:
    return Progress.objects.filter(REPLAY_IS_BEHIND, pk=project.pk).exists()
