"""Starting and stopping, on other platforms and at bad moments."""

import subprocess
import sys

import psutil
import pytest

from tests.support.server import Server
from tests.support.services import free_port, is_alive, own_storage, wait_until
from tests.support.traffic import Conversation

MAIN = "from dashboard.manage import main; main()"
AS_ON_MACOS = "import multiprocessing; multiprocessing.set_start_method('spawn', force=True)"
BEFORE_A_MIGRATION_IS_NOTED = """
import os, signal
from django.db.migrations.executor import MigrationExecutor
record = MigrationExecutor.record_migration
MigrationExecutor.record_migration = lambda self, one: {} if one.app_label == "auth" else record(self, one)
"""


def server_with(prelude, folder, *arguments, **environment):
    """Its commands first run the prelude."""
    script = folder / "server"
    script.write_text(f"#!{sys.executable}\n{prelude}\nif __name__ == '__main__':\n    {MAIN}\n")
    script.chmod(0o700)
    server = Server(folder / "data", *arguments, **environment)
    server.command, server.migrates_itself = str(script), True
    return server


def outcome_of(server, *arguments):
    done = subprocess.run(
        [server.command, *arguments], env=server.environment, capture_output=True, text=True, timeout=120
    )
    return done.returncode, done.stderr


def test_it_serves_where_the_web_process_is_not_forked(tmp_path):
    with server_with(AS_ON_MACOS, tmp_path) as server:
        project = server.create_project()
        project.post(Conversation().steps(1).exchanges)
        assert len(project.results()) == 1


def test_no_process_outlives_a_supervisor_that_is_killed(tmp_path):
    with Server(tmp_path / "data") as server:
        others = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        assert len(others) >= 2
        wait_until(lambda: not any(map(is_alive, others)), "the web and analysis processes to end")


@pytest.mark.parametrize("command", [("create_project", "first"), ("migrate",)])
def test_a_first_start_that_is_killed_in_mid_migration_does_not_stop_the_next(tmp_path, command):
    with own_storage() as storage:
        server = server_with(BEFORE_A_MIGRATION_IS_NOTED.format("os._exit(9)"), tmp_path, **storage)
        assert outcome_of(server, *command)[0] == 9
        assert Server(server.data_dir, **storage).create_project().key


def test_ctrl_c_during_start_up_prints_nothing(tmp_path):
    server = server_with(BEFORE_A_MIGRATION_IS_NOTED.format("signal.default_int_handler(2, None)"), tmp_path)
    assert outcome_of(server, "serve", "--port", str(server.port)) == (130, "")


def test_a_database_that_is_out_of_reach_is_named(tmp_path):
    server = Server(tmp_path / "data", DATABASE_URL=f"postgres://nobody@127.0.0.1:{free_port()}/none")
    status, message = outcome_of(server, "serve", "--port", str(server.port))
    assert status == 1 and message.startswith("The database cannot be used") and "Traceback" not in message


def test_an_old_sqlite_is_named(tmp_path):
    server = server_with("import sqlite3; sqlite3.sqlite_version_info = (3, 34, 1)", tmp_path)
    status, message = outcome_of(server, "serve", "--port", str(server.port))
    assert status == 1 and "needs 3.35 or later" in message and "Traceback" not in message


def test_a_web_process_is_not_forked_while_the_sample_loads(tmp_path):
    script = """
import os, threading, time, django
django.setup()
from dashboard.server.management.commands.serve import _no_forking
steps, loading = [], threading.Event()
def load():
    with _no_forking():
        loading.set()
        time.sleep(0.2)
        steps.append("loaded")
threading.Thread(target=load).start()
loading.wait()
if not os.fork():
    print(steps)
"""
    environment = Server(tmp_path, DJANGO_SETTINGS_MODULE="dashboard.settings").environment
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "['loaded']\n"
