import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing

import pytest
from django.core.management import CommandError, call_command

from benchmarks.bombs import BOMBS
from dashboard.celery import queues
from dashboard.server import embedded, probes
from dashboard.server.management.commands import serve
from tests.support.server import SERVER_COMMAND, Server
from tests.support.services import free_port, in_team_mode, wait_until
from tests.support.traffic import Conversation


@pytest.fixture(scope="module")
def served(server):
    return server.create_project("uploads")


def test_deep_nesting_does_not_overflow_a_server_threads_stack(served):
    assert served.server.request("/api/v1/exchanges", served.key, BOMBS["nested JSON"].make())[0] == 400
    assert served.server.request("/api/v1/batches", served.key, b"\x81\xa1x" + b"\x91" * 500_000)[0] == 400


@pytest.mark.skipif(in_team_mode(), reason="several servers may share a PostgreSQL")
def test_a_second_server_on_the_same_data_is_refused(server):
    command = [SERVER_COMMAND, "serve", "--port", str(free_port())]
    second = subprocess.run(command, env=server.environment, capture_output=True, text=True, timeout=120)
    assert second.returncode == 1 and f"already running on {server.data_dir}, at {server.url}" in second.stderr


def test_each_periodic_task_is_scheduled_only_beside_its_worker(settings):
    scheduled = {queue: set(embedded._scheduler([queue]).scheduler.schedule) for queue in queues()}
    assert scheduled["analysis"] == {"sweep"}
    assert sorted(name for names in scheduled.values() for name in names) == sorted(settings.CELERY_BEAT_SCHEDULE)


def test_the_scheduler_sleeps_until_a_task_is_due(monkeypatch):
    scheduler, sent, ticks = embedded._scheduler(["analysis"]).scheduler, [], 0
    monkeypatch.setattr(scheduler, "apply_entry", lambda entry, producer: sent.append(entry.name))
    while len(sent) < 2:
        time.sleep(max(0, scheduler.tick()))
        ticks += 1
    assert sent == ["sweep"] * 2 and ticks <= 10


def test_a_port_in_use_is_named(server):
    with pytest.raises(CommandError, match=f"Cannot listen on 127.0.0.1:{server.port}"):
        call_command("serve", port=server.port)


@pytest.mark.parametrize(("host", "name"), [("0.0.0.0", socket.gethostname()), ("192.0.2.7",) * 2, ("::1", "[::1]")])
def test_without_a_url_the_server_answers_to_the_address_that_it_listens_on(host, name, settings, client):
    settings.ALLOWED_HOSTS = []
    settings.PREFIXWATCH_URL = ""
    serve._adopt_address(host, 8123)

    assert f"http://{name}:8123" == settings.PREFIXWATCH_URL
    assert client.get("/api/v1/openapi.json", headers={"Host": f"{name}:8123"}).status_code == 200
    stranger = client.get("/", headers={"Host": "other.example"})
    assert stranger.status_code == 400 and b"PREFIXWATCH_ALLOWED_HOSTS" in stranger.content


@pytest.mark.django_db
def test_health_is_answered_under_any_name_and_fails_with_a_dead_worker(client, monkeypatch):
    assert client.get("/healthz", headers={"Host": "192.0.2.7:8000"}).status_code == 200
    (ended := threading.Thread(name="analysis worker")).start()
    ended.join()
    monkeypatch.setattr(probes, "vital_threads", [threading.current_thread(), ended])
    answer = client.get("/healthz")
    assert answer.status_code == 503 and b"analysis worker" in answer.content


def test_deleted_text_does_not_linger_in_sqlites_log(tmp_path):
    def is_on_disk():
        files = [path.read_bytes() for path in server.data_dir.glob("*.sqlite3*")]
        return any(form in file for file in files for form in (b"Erase-this", as_stored))

    def run(code):
        server.run("shell", "--command", f"from ingest import tasks; from ingest.models import Project; {code}")

    with Server(tmp_path / "data") as server:
        project, chat = server.create_project(), Conversation()
        run("Project.objects.update(text_capture='all')")
        chat.history = [("user", "Erase-this")]
        project.post(chat.steps(1).exchanges)
        assert project.results()
        with closing(sqlite3.connect(server.data_dir / "prefixwatch.sqlite3")) as database:
            [(as_stored,)] = database.execute("SELECT packed_fingerprint FROM ingest_call")
        assert b"Erase-this" in server.stored_bytes() and is_on_disk()

        run("Project.objects.update(text_capture='none')")
        wait_until(lambda: run("tasks.run_retention()") or not is_on_disk(), "the text to go", timeout=60)
