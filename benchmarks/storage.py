"""Where a benchmark's server keeps its data."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tests.support.compose import POSTGRESQL_TUNING
from tests.support.services import PostgreSQL


class Storage(NamedTuple):
    data_dir: Path
    database: PostgreSQL | None
    """Set up as in docker-compose.yml. Without it, SQLite is used."""


def open_storage(stack: ExitStack, postgresql: bool, kept: Path | None = None) -> Storage:
    """It is empty, and goes with the stack, unless it is `kept` in a folder."""
    data_dir = (kept or Path(stack.enter_context(tempfile.TemporaryDirectory()))) / "data"
    data_dir.mkdir(parents=True, exist_ok=True)
    if not postgresql:
        return Storage(data_dir, None)
    return Storage(data_dir, stack.enter_context(PostgreSQL(kept and kept / "postgresql", **POSTGRESQL_TUNING)))
