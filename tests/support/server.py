"""A real server in a process of its own: web, Celery workers and beat."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

from tests.support.services import free_port, kill_family, own_storage, wait_until

SERVER_COMMAND = str(Path(sys.executable).with_name("prefixwatch-server"))
_DATABASE = "prefixwatch.sqlite3"
_BLOBS = ("SELECT packed_fingerprint, packed_result FROM ingest_call", "SELECT data FROM ingest_part")


def as_lines(exchanges):
    return "".join(json.dumps(exchange) + "\n" for exchange in exchanges).encode()


def migrated_database():
    """An empty SQLite database, made by the real command once for all the workers of a run, since it takes seconds."""
    folder = Path(os.environ["TEST_RUN_DIR"])
    with FileLock(folder / "migrated.lock"):
        if not (folder / "migrated").exists():
            Server(folder / "migrating").run("migrate")
            (folder / "migrating").rename(folder / "migrated")
    return folder / "migrated" / _DATABASE


class Server:
    command = SERVER_COMMAND
    migrates_itself = False
    """Set it where the first start is what is tested."""

    def __init__(self, data_dir, *arguments, **environment):
        self.data_dir = Path(data_dir)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = self.data_dir.with_name(f"{self.data_dir.name}.log")
        self.arguments = arguments
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("PREFIXWATCH_", "DJANGO_"))},
            "DATABASE_URL": "",
            "REDIS_URL": "",
            "PREFIXWATCH_DATA_DIR": str(data_dir),
            "PREFIXWATCH_URL": self.url,
            **environment,
        }

    def skip_first_migration(self):
        if "TEST_RUN_DIR" in os.environ and not self.environment["DATABASE_URL"] and not self.data_dir.exists():
            self.data_dir.mkdir(mode=0o700, parents=True)
            shutil.copy(migrated_database(), self.data_dir / _DATABASE)

    def start(self):
        if not self.migrates_itself:
            self.skip_first_migration()
        with self.log.open("ab") as log:
            command = [self.command, "serve", "--port", str(self.port), *self.arguments]
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        wait_until(self._is_ready, "the server to start")
        return self

    def stop(self, *exception):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        kill_family(self.process)

    __enter__, __exit__ = start, stop

    def web_process(self):
        return psutil.Process(self.process.pid).children()[-1]

    def run(self, *arguments):
        """A `prefixwatch-server` command on the same data; gives what it printed."""
        done = subprocess.run([self.command, *arguments], env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create_project(self, name="test"):
        return ServedProject(self, **json.loads(self.run("create_project", name, "--json")))

    def request(self, path, key="", body=None, headers=()):
        """Gives the status and the body."""
        request = urllib.request.Request(self.url + path, body, {"Authorization": f"Bearer {key}", **dict(headers)})
        try:
            with urllib.request.urlopen(request, timeout=120) as answer:
                return answer.status, answer.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()

    def stored_bytes(self):
        """Its files and its log, and what its SQLite database holds deflated."""
        from ingest.models.packing import unpacker  # not at the top, as benchmarks use this file without Django

        found = [path.read_bytes() for path in (*self.data_dir.rglob("*"), self.log) if path.is_file()]
        for path in self.data_dir.glob("*.sqlite3"):
            with closing(sqlite3.connect(path)) as database:
                blobs = [blob for query in _BLOBS for row in database.execute(query) for blob in row]
            found += [repr(unpacker(object)(blob)).encode() for blob in blobs]
        return b"".join(found)

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(OSError):
            return self.request("/healthz")[0] == 200


@dataclass
class ServedProject:
    server: Server
    key: str
    dsn: str
    read_token: str
    write_token: str = ""
    """Release 0.1.0 has none."""

    def post(self, exchanges):
        status, body = self.server.request("/api/v1/exchanges", self.key, as_lines(exchanges))
        assert status == 202, body
        return json.loads(body)

    def status(self):
        return json.loads(self.server.request("/api/v1/status", self.read_token)[1])

    def results(self):
        """The export, once nothing is pending."""
        wait_until(lambda: self.status()["pending"] == 0, "the worker")
        status, body = self.server.request("/api/v1/export/requests.jsonl", self.read_token)
        assert status == 200, body
        return [json.loads(line) for line in body.splitlines()]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by all tests. Making a project takes a second, so share those too, and keep apart by `agent`."""
    with own_storage() as storage, Server(tmp_path_factory.mktemp("server") / "data", **storage) as running:
        yield running
