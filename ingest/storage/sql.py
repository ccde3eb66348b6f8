"""Bulk reads and writes for the worker's hot path, where building model objects would cost more than the database."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import Error, connection, transaction
from django.db.models import Case, F, Model, QuerySet

Row = Sequence[Any]
_ROWS_A_STATEMENT = 200


def on_postgresql() -> bool:
    return connection.vendor == "postgresql"


@contextmanager
def by_index() -> Iterator[None]:
    """Every look-up here is by key. PostgreSQL would scan a table that was small when it last took its statistics."""
    if not on_postgresql():
        execute("PRAGMA cache_size = -16000")  # in KB: the pages that a slice changes, so that each is written once
        yield
        return
    execute("SET enable_seqscan = off; SET enable_bitmapscan = off")
    try:
        yield
    finally:
        with suppress(Error):  # they went with the connection
            execute("RESET enable_seqscan; RESET enable_bitmapscan")


@contextmanager
def snapshot() -> Iterator[None]:
    """Every query sees the same rows while more arrive."""
    if connection.in_atomic_block:
        yield
    elif on_postgresql():
        with transaction.atomic():
            execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield
    else:
        execute("BEGIN DEFERRED")  # Django's own would be IMMEDIATE, and keep writers out
        try:
            yield
        finally:
            execute("ROLLBACK")


def wipe_log() -> None:
    """SQLite's log holds deleted text until it is written over. It gives up at once if the database is in use."""
    if on_postgresql() or connection.in_atomic_block:
        return
    [(patience,)] = select("PRAGMA busy_timeout")
    execute("PRAGMA busy_timeout = 0")
    try:
        select("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        execute(f"PRAGMA busy_timeout = {patience}")


def execute(statement: str, *parameters: Any) -> int:
    """Gives the number of rows that it changed."""
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return int(cursor.rowcount)


def select(query: str, *parameters: Any) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(query, parameters)
        return list(cursor.fetchall())


def select_among(query: str, values: Collection[int | str], *parameters: Any) -> list[Any]:
    """`query` ends in a column, which must equal one of any number of `values`."""
    if not values:
        return []
    kind = "text" if isinstance(next(iter(values)), str) else "bigint"
    value = f"value::{kind}" if on_postgresql() else "value"
    return select(f"{query} {among(f'SELECT {value} FROM {json_list()}')}", *parameters, as_json(list(values)))


def among(subquery: str) -> str:
    """As IN, but with each value looked up, whatever PostgreSQL believes of their number."""
    return f"= ANY(ARRAY({subquery}))" if on_postgresql() else f"IN ({subquery})"


def json_list() -> str:
    """A table with the column `value`, made of one parameter, which `as_json` gives."""
    return "json_array_elements_text(%s::json)" if on_postgresql() else "json_each(%s)"


def aggregate(rows: QuerySet[Any], by: Sequence[F | Case], aggregates: Sequence[str]) -> list[Any]:
    """Each group's values of `by`, and its aggregates. They are SQL, as Django is slow to build dozens of them."""
    keys = {f"key_{place}": expression for place, expression in enumerate(by)}
    try:
        subquery, parameters = rows.annotate(**keys).query.sql_with_params()
    except EmptyResultSet:
        return []
    groups = f"GROUP BY {', '.join(keys)}" if keys else ""
    return select(f"SELECT {', '.join([*keys, *aggregates])} FROM ({subquery}) chosen {groups}", *parameters)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def insert(model: type[Model], columns: Sequence[str], rows: Sequence[Row]) -> None:
    target = f"{model._meta.db_table} ({', '.join(columns)})"
    if not on_postgresql():
        # Many rows a statement: each step gives up the interpreter's lock, which is slow to get back from a request.
        # Straight to the driver: Django would rewrite the thousands of placeholders each time.
        start, places = f"INSERT INTO {target} VALUES ", f"({', '.join('?' * len(columns))})"
        with connection.wrap_database_errors:
            for first in range(0, len(rows), _ROWS_A_STATEMENT):
                some = rows[first : first + _ROWS_A_STATEMENT]
                connection.connection.execute(start + ", ".join([places] * len(some)), [*chain.from_iterable(some)])
    elif rows:
        with (
            connection.cursor() as cursor,
            connection.wrap_database_errors,
            cursor.copy(f"COPY {target} FROM STDIN") as copy,
        ):
            for row in rows:
                copy.write_row(row)


def upsert(model: type[Model], columns: Sequence[str], rows: Sequence[Row], on_conflict: str) -> None:
    names, places = ", ".join(columns), ", ".join(["%s"] * len(columns))
    execute_each(f"INSERT INTO {model._meta.db_table} ({names}) VALUES ({places}) {on_conflict}", rows)


def merge(model: type[Model], columns: Sequence[str], rows: Sequence[Row], on_conflict: str) -> None:
    """An upsert of rows that differ in their keys and hold no bytes, which PostgreSQL can take in one statement."""
    if not on_postgresql():
        upsert(model, columns, rows, on_conflict)
    elif rows:
        table, names = model._meta.db_table, ", ".join(columns)
        given = f"SELECT {names} FROM json_populate_recordset(NULL::{table}, %s)"
        execute(
            f"INSERT INTO {table} ({names}) {given} {on_conflict}",
            as_json([dict(zip(columns, row, strict=True)) for row in rows]),
        )


def execute_each(statement: str, rows: Sequence[Row]) -> None:
    if rows:
        with connection.cursor() as cursor:
            cursor.executemany(statement, rows)


def describe(error: object) -> str:
    """Only the first line, since a database goes on to quote the row."""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}".replace("\0", "")
