from datetime import timedelta

import pytest
import time_machine
from django.core.cache import caches
from django.utils import timezone

from ingest import queries, tasks
from ingest.models import Progress
from ingest.processing import inbox, pacing, worker
from ingest.projects import create_project
from prefixwatch.schema.catalog import Catalog
from tests.support.traffic import Conversation, fingerprints

pytestmark = pytest.mark.django_db
CHAT = Conversation().steps(30).exchanges


@pytest.fixture
def clock():
    with time_machine.travel(timezone.now(), tick=False) as clock:
        yield clock


@pytest.fixture
def project(clock):
    inbox.accept(project := create_project("paced"), fingerprints(CHAT[:2]))
    return project


def others_send(count):
    for number in range(count):
        Progress.objects.filter(project=create_project(f"other {number}")).update(last_received_at=timezone.now())


def take_turn(project):
    caches["wakeups"].clear()
    tasks.drain(project.pk, None)


def test_among_few_senders_a_project_gathers_for_under_half_a_second(project, clock):
    others_send(4)
    clock.shift(0.1)
    assert (pacing.due_projects(), pacing.seconds_to_gather(project.pk)) == ([project.pk], pytest.approx(0.3))


def test_among_many_it_gathers_for_longer_and_keeps_no_worker_waiting(project, clock):
    others_send(100)
    clock.shift(5)
    take_turn(project)
    assert (pacing.due_projects(), queries.backlog(project)) == ([], 2)
    clock.shift(1)
    assert pacing.due_projects() == [project.pk]
    take_turn(project)
    assert queries.backlog(project) == 0


@pytest.mark.parametrize("reason", ["a full slice", "a new catalog", "a clock that runs ahead"])
def test_no_crowd_holds_up(project, monkeypatch, reason):
    others_send(100)
    assert pacing.seconds_to_gather(project.pk) is None
    if reason == "a full slice":
        monkeypatch.setattr(pacing, "_ENOUGH_CALLS", 2)
    elif reason == "a new catalog":
        project.set_catalog(Catalog(models={"blue": "gpt-5.4"}))
    else:
        project.inbox.update(received_at=timezone.now() + timedelta(hours=1))
    assert (pacing.due_projects(), pacing.seconds_to_gather(project.pk)) == ([project.pk], 0)


@pytest.mark.parametrize(("others", "replays"), [(0, 10), (149, 3)])
def test_among_many_senders_a_project_is_replayed_less_often(project, clock, others, replays):
    others_send(others)
    for exchange in CHAT[2:]:
        inbox.accept(project, fingerprints([exchange]))
        worker.work_slice(project.pk, patient=True)
        clock.shift(2)
    assert Progress.objects.get(pk=project.pk).ledgers_version == pytest.approx(replays, abs=1)
