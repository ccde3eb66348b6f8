"""`backup` and `restore` get SIGKILL at the worst moments."""

import os
import signal
import subprocess
import sys
from zipfile import ZipFile

import pytest

from dashboard.server.files import replacing
from tests.server.release import RELEASES
from tests.support.server import SERVER_COMMAND, Server
from tests.support.services import own_storage

BACKUP = RELEASES / "0.1.0/backup.zip"
KILLED = """
import os, signal, zipfile
from django.db.backends.base.base import BaseDatabaseWrapper
from dashboard.manage import main

def die(*arguments, **options):
    os.kill(os.getpid(), signal.SIGKILL)

def is_filled(database):
    with database.cursor() as cursor:
        tables = database.introspection.table_names(cursor)
        return "auth_user" in tables and bool(cursor.execute("SELECT 1 FROM auth_user").fetchall())

commit = BaseDatabaseWrapper.commit
{}
main()
"""
BEFORE_THE_COMMIT = "BaseDatabaseWrapper.commit = lambda self: die() if is_filled(self) else commit(self)"
AFTER_THE_COMMIT = "BaseDatabaseWrapper.commit = lambda self: (is_filled(self), commit(self))[0] and die()"


def run_until_killed(server, trap, *arguments):
    command = [sys.executable, "-c", KILLED.format(trap), *arguments]
    done = subprocess.run(command, env=server.environment, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


def is_refused(server, backup):
    command = [SERVER_COMMAND, "restore", backup]
    return "in use" in subprocess.run(command, env=server.environment, capture_output=True, text=True).stderr


@pytest.fixture
def unused(tmp_path):
    with own_storage() as storage:
        yield Server(tmp_path / "data", **storage)


def test_a_killed_restore_never_leaves_data_with_the_wrong_key_and_can_be_run_again(unused, tmp_path):
    run_until_killed(unused, BEFORE_THE_COMMIT, "restore", BACKUP)
    run_until_killed(unused, AFTER_THE_COMMIT, "restore", BACKUP)
    assert (unused.data_dir / "secret_key").read_bytes() == ZipFile(BACKUP).read("secret_key")

    (other := tmp_path / "other.zip").write_bytes(BACKUP.read_bytes())
    with ZipFile(other, "a") as archive:
        archive.writestr("more", "rows")
    assert is_refused(unused, other)
    assert "Restored" in unused.run("restore", BACKUP)
    assert is_refused(unused, BACKUP)
    assert "/sign-in/" in unused.run("sign_in_link", "viewer@example.com")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
def test_a_killed_backup_leaves_the_last_one_and_nothing_else(unused, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    (last := folder / "backup.zip").write_bytes(b"the last one")
    unused.skip_first_migration()
    unused.run("migrate")
    run_until_killed(unused, "zipfile.ZipFile.writestr = die", "backup", last)
    assert list(folder.iterdir()) == [last] and last.read_bytes() == b"the last one"


def test_where_a_draft_needs_a_name_the_next_write_clears_an_abandoned_one_but_no_live_one(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with replacing(tmp_path / "first") as first:
        [live] = tmp_path.iterdir()
        live.with_name(f"{live.name}0").write_text("abandoned")
        with replacing(tmp_path / "second") as second:
            second.write(b"2")
        first.write(b"1")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first": "1", "second": "2"}
