"""Sets up each connection to PostgreSQL, and refuses one whose session is shared with other clients."""

import threading
from typing import TYPE_CHECKING, Any

from django.db import OperationalError, connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from ingest.models import InboxBatch
from ingest.storage import sql

if TYPE_CHECKING:
    import psycopg

# By a statement, since PgBouncer refuses them as start-up options. What DATABASE_URL's own options say still wins.
_SET_UP = """SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
    ('jit', 'off'),  -- compiling a query costs more than any of ours takes
    ('tcp_keepalives_idle', '30'),  -- these free the lock of a worker whose machine died
    ('tcp_keepalives_interval', '10'),
    ('tcp_keepalives_count', '3')
) AS ours (name, wanted) USING (name) WHERE source <> 'client'"""
_seen_to_be_own = threading.Event()
"""Once is enough for a process: the trial takes a second connection, for which a full pool would make it wait."""


class SharedSession(OperationalError):
    pass


@receiver(connection_created)
def set_up(connection: BaseDatabaseWrapper, **signal: Any) -> None:
    if connection.vendor != "postgresql":
        return
    try:
        with connection.wrap_database_errors:
            # A pooler makes up the process id that it announces.
            if _backend_of(connection.connection) != connection.connection.info.backend_pid:
                _require_own_session(connection)
            connection.connection.execute(_SET_UP)
    except BaseException:
        connection.close()  # or the next query would use it all the same
        raise


def is_writable() -> bool:
    """False on a standby, or where an administrator or a provider has stopped writes."""
    if not sql.on_postgresql():
        return True
    query = "SELECT current_setting('transaction_read_only') = 'off' AND has_table_privilege(%s, 'INSERT')"
    [(writable,)] = sql.select(query, InboxBatch._meta.db_table)
    if not writable and not connection.in_atomic_block:
        connection.close()  # a new one may reach the new primary
    return bool(writable)


def _require_own_session(database: BaseDatabaseWrapper) -> None:
    """Locks belong to a session, so in a shared one two workers would hold the same, and neither could release it."""
    import psycopg  # not sooner, since it takes 10 MB that a server on SQLite has no use for

    if _seen_to_be_own.is_set():
        return
    with psycopg.connect(**database.get_connection_params(), autocommit=True) as other:
        backends = [_backend_of(one) for one in (database.connection, database.connection, other, other) * 3]
    first, second = backends[0], backends[2]
    if first == second or backends != [first, first, second, second] * 3:
        raise SharedSession(
            "DATABASE_URL leads to a pooler in transaction or statement mode, and Prefixwatch needs a session for "
            "each connection. Give its database pool_mode=session in PgBouncer, or connect to PostgreSQL directly."
        )
    _seen_to_be_own.set()


def _backend_of(driver: "psycopg.Connection[Any]") -> int:
    [(pid,)] = driver.execute("SELECT pg_backend_pid()")
    return int(pid)
