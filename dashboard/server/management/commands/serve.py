import gc
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from ipaddress import ip_address
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser
from django.db import connection, connections
from filelock import FileLock, Timeout
from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels

from dashboard.server.database import migrate_apart
from dashboard.server.embedded import load_with_workers, preload
from dashboard.server.management.base import ServerCommand


class Command(ServerCommand):
    help = "Migrate, then run the web server, the workers and the scheduler."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: loopback)")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--demo", action="store_true", help="add a sample project and print a sign-in link")

    def handle(self, *args: Any, host: str, port: int, demo: bool, **options: Any) -> None:
        host = "127.0.0.1" if host == "localhost" else host
        with _claim_data_folder():
            _check_port(host, port)
            if not os.environ.get("PREFIXWATCH_URL", "").strip():
                _adopt_address(host, port)
            settings.SERVED_URL_FILE.write_text(settings.PREFIXWATCH_URL)
            migrate_apart()
            self._serve(host, port, demo)

    def _serve(self, host: str, port: int, demo: bool) -> None:
        banner, afterwards = f"Prefixwatch is running at {settings.PREFIXWATCH_URL}", None
        if demo:
            from dashboard.sample.demo import prepare_demo

            prepared = prepare_demo()
            banner += f"\n\n  Sign in (works once):  {prepared.sign_in_url}\n  Your project's DSN:    {prepared.dsn}\n"
            afterwards = prepared.load_sample
        preload()
        connections.close_all()  # the web process is forked, and must not share them
        gc.freeze()  # or each process would touch, and so copy, the memory that they share
        threading.Thread(target=self._once_listening, args=(host, port, banner, afterwards), daemon=True).start()
        server = Granian(
            "prefixwatch",
            address=host,
            port=port,
            interface=Interfaces.ASGINL,
            websockets=False,
            http=HTTPModes.http1,  # to tell the versions apart, granian would wait for a first byte for ever
            http1_settings=HTTP1Settings(header_read_timeout=min(settings.CLIENT_TIMEOUT, 60) * 1000),
            workers_kill_timeout=5,
            respawn_failed_workers=True,
            log_level=LogLevels.error,
        )
        server.serve(target_loader=load_with_workers, wrap_loader=False)

    def _once_listening(self, host: str, port: int, banner: str, afterwards: Callable[[], object] | None) -> None:
        while True:
            time.sleep(0.1)
            with suppress(OSError), socket.create_connection((host, port)):
                break
        self.stdout.write(banner)
        self.stdout.flush()
        if afterwards:
            with _no_forking():
                afterwards()


@contextmanager
def _no_forking() -> Iterator[None]:
    """A web process that dies is forked anew, and must not inherit this thread's connection or its locks."""
    with (busy := threading.Lock()):
        os.register_at_fork(before=busy.acquire, after_in_parent=busy.release, after_in_child=busy.release)
        try:
            yield
        finally:
            connections.close_all()


def _claim_data_folder() -> AbstractContextManager[object]:
    """Any number of servers may share a PostgreSQL. On SQLite a second one is a mistake."""
    if connection.vendor != "sqlite":
        return nullcontext()
    try:
        return FileLock(settings.DATA_DIR / "serve.lock").acquire(timeout=3)  # a killed one takes a moment to let go
    except Timeout:
        raise CommandError(
            f"Prefixwatch is already running on {settings.DATA_DIR}, at {settings.PREFIXWATCH_URL}. Use it or stop it, "
            "or give this one another PREFIXWATCH_DATA_DIR. A demo prints a new sign-in link when it is restarted."
        ) from None


def _adopt_address(host: str, port: int) -> None:
    address = ip_address(host)
    name = socket.gethostname() if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    settings.PREFIXWATCH_URL = f"http://{name}:{port}"
    settings.ALLOWED_HOSTS.append(name)


def _check_port(host: str, port: int) -> None:
    try:
        ip_address(host)
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError, ValueError) as error:
        raise CommandError(
            f"Cannot listen on {host}:{port} ({error}). If Prefixwatch is already running there, use it or stop it; "
            "otherwise choose another port, with --port N or `make demo PORT=N`."
        ) from None
