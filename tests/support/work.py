"""How much work the database does for something, counted so that the machine's speed has no part in it."""

import pytest
from django.apps import apps
from django.db import connection

from ingest.storage import sql

_ROWS_READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
    WHERE relnamespace = 'public'::regnamespace AND relname !~ 'inbox'"""


def _in_rows(act):
    [(before,)] = sql.select(_ROWS_READ)
    act()
    return sql.select(_ROWS_READ)[0][0] - before


def _in_steps(act):
    steps = []
    connection.connection.set_progress_handler(lambda: steps.append(1), 100)
    act()
    connection.connection.set_progress_handler(None, 0)
    return len(steps)


@pytest.fixture
def work_of(db):
    """In rows on PostgreSQL, and in steps of its virtual machine on SQLite. Ask for it before any fixture that stores.

    PostgreSQL's plans follow the dead rows and statistics that earlier tests left, and when autovacuum last came by.
    So the tables start as new, and the lock that this takes keeps autovacuum off them until the test is rolled back.
    """
    if not sql.on_postgresql():
        return _in_steps
    tables = [model._meta.db_table for model in apps.get_app_config("ingest").get_models()]
    sql.execute(f"TRUNCATE {', '.join(tables)} CASCADE")
    sql.execute("DELETE FROM pg_statistic WHERE starelid = ANY(%s::regclass[])", tables)
    return _in_rows
