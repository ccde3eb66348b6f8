"""How much more a project may send. It is read from what is stored, so every process agrees and none has to write."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import connection
from django.utils import timezone

from ingest.models import Project, first_call_id
from ingest.storage import sql
from prefixwatch.times import to_micros

_BACKLOG_BYTES = 16 * 2**30
_BACKLOG_WAIT_SECONDS = 5
_RATE_WAIT_SECONDS = 15
_FRESH_SECONDS = 1.0
# Most posts need a reading, which would cost more to build from models than the rest of a small post.
# Ids follow the order of arrival, so no stored calls need counting. A batch's calls arrive at one instant, and the
# window finds their least id: to order them by id too would take PostgreSQL off the index.
_USAGE = """SELECT SUM(calls), SUM(weight), SUM(calls) FILTER (WHERE received_at >= %s),
    (SELECT %s + analysed - (SELECT MIN(id) OVER (ORDER BY received_micros) FROM ingest_call
        WHERE project_id = %s AND received_micros >= %s ORDER BY received_micros LIMIT 1)
        FROM ingest_progress WHERE project_id = %s)
    FROM ingest_inboxbatch WHERE project_id = %s AND NOT dead_lettered"""


class OverQuota(Exception):
    retry_after: int

    def __init__(self, reason: str, retry_after: int) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


@dataclass
class _Reading:
    taken_at: float
    refusal: tuple[str, int] | None
    room: int
    waiting: int


_readings: dict[int, _Reading] = {}


def check(project: Project) -> None:
    """Raises OverQuota. A request is let in whole or not at all, so the last one may pass the limit."""
    reading = _readings.get(project.pk)
    if (
        not reading
        or time.monotonic() - reading.taken_at > _FRESH_SECONDS
        or (reading.room <= 0 and not reading.refusal)
    ):
        reading = _readings[project.pk] = _read(project)
    if reading.refusal:
        raise OverQuota(*reading.refusal)


def spend(project: Project, calls: int) -> None:
    _readings[project.pk].room -= calls
    _readings[project.pk].waiting += calls


def backlog(project: Project) -> int:
    """About how many calls wait, as of `check`."""
    return _readings[project.pk].waiting


def _read(project: Project) -> _Reading:
    most_waiting, most_a_minute = settings.PREFIXWATCH_MAX_BACKLOG, settings.PREFIXWATCH_MAX_CALLS_PER_MINUTE
    waiting, weight, recent = _usage(project.pk, timezone.now() - timedelta(minutes=1))
    if waiting >= most_waiting or weight >= _BACKLOG_BYTES:
        reason = f"This project's backlog is full: {waiting:,} calls wait to be analysed."
        return _Reading(time.monotonic(), (reason, _BACKLOG_WAIT_SECONDS), 0, waiting)
    if recent >= most_a_minute:
        reason = f"This project has sent {recent:,} calls in the last minute, and its limit is {most_a_minute:,}."
        return _Reading(time.monotonic(), (reason, _RATE_WAIT_SECONDS), 0, waiting)
    return _Reading(time.monotonic(), None, min(most_waiting - waiting, most_a_minute - recent), waiting)


def _usage(project_id: int, since: datetime) -> tuple[int, int, int]:
    """The calls that wait, their weight, and the calls that have arrived since then."""
    moment = connection.ops.adapt_datetimefield_value(since)
    [row] = sql.select(_USAGE, moment, first_call_id(project_id), project_id, to_micros(since), project_id, project_id)
    waiting, weight, recently_waiting, recently_analysed = (int(count or 0) for count in row)
    return waiting, weight, recently_waiting + recently_analysed
