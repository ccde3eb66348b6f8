"""A slice reads as much as it has calls, whatever the tables hold and whatever the planner believes of them."""

from datetime import timedelta
from unittest import mock

import pytest
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from benchmarks.rounds import Rounds
from ingest.api import quota
from ingest.models import Call, InboxBatch, Progress
from ingest.processing import inbox, replaying, retention
from ingest.projects import create_project
from ingest.storage import sql
from prefixwatch.times import DAY_MICROS
from tests.support.server import as_lines
from tests.support.store import drain
from tests.support.tangle import tangled_traffic

pytestmark = pytest.mark.django_db
MINUTE = 60 * 1_000_000
ROUNDS = Rounds(as_lines(tangled_traffic(0)).splitlines())


def send(project, minutes):
    for minute in minutes:
        for calls, payload in ROUNDS.batches(20_000 * DAY_MICROS + minute * MINUTE, MINUTE):
            inbox.put(project, [InboxBatch(project=project, calls=calls, payload=payload)])
    Progress.objects.update(replay_rests_until=timezone.now() + timedelta(days=1))
    with mock.patch.object(replaying, "is_due", return_value=False):  # it is paced apart, as test_plans.py shows
        drain(project)


def cost_of_a_round(work_of, project, minute):
    """One in order, a late one, and its deletion."""

    def act():
        send(project, [minute + 1])
        send(project, [minute])
        assert not list(retention.due())
        quota._read(project)
        Call.objects.filter(pk__in=newest).update(received_micros=F("received_micros") - 40 * DAY_MICROS)
        while retention.step(project.pk):
            pass

    newest = list(project.calls.order_by("-pk").values_list("pk", flat=True)[:60])
    return work_of(act)


@pytest.mark.parametrize(
    "statistics", ["none", "of an emptied table", "of a small table", "of another project", "fresh"]
)
def test_the_work_of_a_slice_does_not_grow_with_the_tables(work_of, statistics):
    if statistics != "none" and not sql.on_postgresql():
        pytest.skip("only PostgreSQL gathers statistics by itself")
    if statistics == "of an emptied table":
        with transaction.atomic():
            send(create_project("gone"), range(3))
            transaction.set_rollback(True)
        sql.execute("ANALYZE")
    if statistics == "of another project":
        send(create_project("other"), range(30))
        sql.execute("ANALYZE")
    project = create_project("growing")
    send(project, range(3))
    if statistics == "of a small table":
        sql.execute("ANALYZE")
    small = cost_of_a_round(work_of, project, 3)
    send(project, range(5, 45))
    if statistics == "fresh":
        sql.execute("ANALYZE")
    assert 0 < cost_of_a_round(work_of, project, 45) < 1.5 * small
