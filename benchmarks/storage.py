"""Where a benchmark's server keeps its data."""

import sqlite3
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import psycopg

from tests.support.compose import POSTGRESQL_TUNING
from tests.support.services import PostgreSQL, wait_until

_IS_BEHIND = "is_replaying OR stale_from_micros IS NOT NULL"


class Storage(NamedTuple):
    data_dir: Path
    database: PostgreSQL | None
    """Set up as in docker-compose.yml. Without it, SQLite is used."""

    def run(self, statement: str) -> list[tuple]:
        """Straight in the database, as the server's own answers would count in its CPU."""
        if self.database:
            connection = psycopg.connect(self.database.url, autocommit=True)
        else:
            connection = sqlite3.connect(self.data_dir / "prefixwatch.sqlite3", 60, isolation_level=None)
        with closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def put_off_replay(self) -> None:
        self.run("UPDATE ingest_progress SET replay_rests_until = '2200-01-01 00:00:00'")

    def finish_replay(self) -> None:
        """Waits for the worker, and cuts the replay's rest short."""

        def is_replayed() -> bool:
            if self.run("SELECT 1 FROM ingest_inboxbatch LIMIT 1"):
                return False
            self.run("UPDATE ingest_progress SET replay_rests_until = '2000-01-01 00:00:00' WHERE NOT is_replaying")
            return not self.run(f"SELECT 1 FROM ingest_progress WHERE {_IS_BEHIND}")

        wait_until(is_replayed, "the replay", 600, pause=0.3)


def open_storage(stack: ExitStack, postgresql: bool, kept: Path | None = None) -> Storage:
    """It is empty, and goes with the stack, unless it is `kept` in a folder."""
    data_dir = (kept or Path(stack.enter_context(tempfile.TemporaryDirectory()))) / "data"
    data_dir.mkdir(parents=True, exist_ok=True)
    if not postgresql:
        return Storage(data_dir, None)
    return Storage(data_dir, stack.enter_context(PostgreSQL(kept and kept / "postgresql", **POSTGRESQL_TUNING)))
