"""A PostgreSQL and a Redis of one's own, in scratch folders and on free ports.

`python -m tests.support.services COMMAND...` runs a command with TEST_DATABASE_URL and TEST_REDIS_URL set to them.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg
import redis

_REDIS_DATABASES = 16
_PORTS = range(12_000, 15_000)
_claims = []


def free_port():
    """One that stays free until it is used, and while its server is down, for as long as this process lives.

    It lies below the ports that the system hands out, and other test processes see that its UDP twin is taken.
    """
    for port in _PORTS:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            _claims.append(claim.dup())
            return port
    raise RuntimeError(f"no port is free in {_PORTS}")


def wait_until(condition, what, timeout=180, pause=0.05):
    deadline = time.monotonic() + timeout
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
    return outcome


def family(pid):
    """A process and all that it started."""
    with suppress(psutil.NoSuchProcess):
        return [process := psutil.Process(pid), *process.children(recursive=True)]
    return []


def each_of_families(roots, read):
    """What `read` gives for these processes and all that they started."""
    for member in (member for root in roots for member in family(root.pid)):
        with suppress(psutil.NoSuchProcess):
            yield read(member)


def cpu_seconds(*roots):
    return sum(each_of_families(roots, lambda process: sum(process.cpu_times()[:4])))


def kill_family(process):
    """SIGKILL, as when a container or a machine goes down."""
    members = family(process.pid) if process.poll() is None else []
    for member in members:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
    wait_until(lambda: not any(map(is_alive, members)), "the killed processes to end")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def find_program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    newest = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    return shutil.which(name, path=os.pathsep.join([*map(str, newest), os.environ["PATH"], "/usr/sbin"]))


class _Service:
    def __init__(self, kept_folder=None):
        self.is_kept = bool(kept_folder)
        self.folder = Path(kept_folder or tempfile.mkdtemp(prefix="prefixwatch-service-"))
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.log = self.folder / "log"
        self.account = {}

    def start(self):
        with self.log.open("ab") as log:
            # A session of its own, so that Ctrl-C reaches the tests and leaves it to `stop`.
            self.process = subprocess.Popen(
                self._command(), stdout=log, stderr=log, cwd=self.folder, start_new_session=True, **self.account
            )
        wait_until(self._is_ready, f"{type(self).__name__} to start")
        return self

    def kill(self):
        kill_family(self.process)

    def stop(self, *exception):
        self.process.send_signal(self._STOP)
        self.process.wait(180)
        if not self.is_kept:
            shutil.rmtree(self.folder)

    __enter__, __exit__ = start, stop

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(psycopg.OperationalError, redis.ConnectionError):
            self._connect()
            return True


class PostgreSQL(_Service):
    _STOP = signal.SIGINT

    def __init__(self, kept_folder=None, **settings):
        super().__init__(kept_folder)
        self.settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.account = {"user": "postgres", "group": "postgres", "extra_groups": []}
        if not (self.folder / "data").exists():
            self._create()
        self.url = f"postgres://prefixwatch:{(self.folder / 'password').read_text()}@127.0.0.1:{self.port}/postgres"

    def _create(self):
        (self.folder / "password").write_text(secrets.token_hex(8))
        if self.account:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, "postgres")
        # Sorted as English is, like most real databases, so that a query that counts on byte order fails here.
        options = "-U prefixwatch --pwfile=password -A scram-sha-256 -E UTF8 --no-sync --locale=C.UTF-8"
        command = [find_program("initdb"), "data", *options.split(), "--locale-provider=icu", "--icu-locale=en-US"]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.account)

    def _command(self):
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        return [find_program("postgres"), "-D", "data", *settings]

    def _connect(self):
        psycopg.connect(self.url).close()


class PgBouncer(_Service):
    """In front of the database at `url`, with its defaults unless `settings` says otherwise."""

    _STOP = signal.SIGTERM

    def __init__(self, url, **settings):
        super().__init__()
        target = urlsplit(url)
        self.url = target._replace(netloc=f"{target.username}:{target.password}@127.0.0.1:{self.port}").geturl()
        own = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": "", "auth_file": "users"}
        lines = ["[databases]", f"* = host={target.hostname} port={target.port or 5432}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in (own | settings).items()]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        (self.folder / "users").write_text(f'"{target.username}" "{target.password}"\n')
        if os.geteuid() == 0:  # it refuses to run as root
            self.account = {"user": "postgres", "group": "postgres", "extra_groups": []}
            shutil.chown(self.folder, "postgres")

    def _command(self):
        return [find_program("pgbouncer"), "pgbouncer.ini"]

    def _connect(self):
        psycopg.connect(self.url).close()


class Redis(_Service):
    _STOP = signal.SIGTERM

    def __init__(self, **settings):
        super().__init__()
        self.settings = {"port": self.port, "bind": "127.0.0.1", "save": "", **settings}
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def flush(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def _command(self):
        settings = [word for name, value in self.settings.items() for word in (f"--{name}", str(value))]
        return [find_program("redis-server"), *settings]

    def _connect(self):
        with redis.Redis.from_url(self.url) as client:
            client.ping()


def in_team_mode():
    """Whether the suite is running on PostgreSQL and Redis."""
    return bool(os.environ.get("TEST_DATABASE_URL") and os.environ.get("TEST_REDIS_URL"))


@contextmanager
def own_storage():
    """The environment for one server: an empty database and Redis namespace in team mode, and otherwise nothing."""
    if not in_team_mode():
        yield {}
        return
    database_url, redis_url = os.environ["TEST_DATABASE_URL"], os.environ["TEST_REDIS_URL"]
    name = f"prefixwatch_{secrets.token_hex(6)}"
    with ExitStack() as stack:
        claims = stack.enter_context(redis.Redis.from_url(_with_path(redis_url, 0)))
        number = next(number for number in range(1, _REDIS_DATABASES) if claims.sadd("test-namespaces", number))
        stack.callback(claims.srem, "test-namespaces", number)
        stack.callback(stack.enter_context(redis.Redis.from_url(_with_path(redis_url, number))).flushdb)
        admin = stack.enter_context(psycopg.connect(database_url, autocommit=True))
        admin.execute(f"CREATE DATABASE {name}")
        stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
        yield {"DATABASE_URL": _with_path(database_url, name), "REDIS_URL": _with_path(redis_url, number)}


def _with_path(url, path):
    return urlsplit(url)._replace(path=f"/{path}").geturl()


def main(command):
    if missing := [name for name in ("initdb", "redis-server") if not find_program(name)]:
        sys.exit(f"Install PostgreSQL 15 or later and Redis: {' and '.join(missing)} cannot be found.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with PostgreSQL(fsync="off") as database, Redis() as broker:
        environment = {**os.environ, "TEST_DATABASE_URL": database.url, "TEST_REDIS_URL": broker.url}
        return subprocess.call(command, env=environment)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
