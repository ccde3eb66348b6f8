"""Reads and writes the ledgers of hours and days."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_

from django.db.models import BigIntegerField, ExpressionWrapper, F, Q, QuerySet

from ingest.models import Call, ExpiredCalls, LedgerBook
from ingest.models.packing import Blob, pack, unpack_ledgers
from ingest.storage import sql
from ingest.storage.spans import Stretch
from prefixwatch.engine import merged
from prefixwatch.schema.ledger import Ledger
from prefixwatch.times import DAY_MICROS, HOUR_MICROS


def read(project_ids: Collection[int], stretches: Sequence[Stretch]) -> defaultdict[int, list[Ledger]]:
    """For each project."""
    found: defaultdict[int, list[Ledger]] = defaultdict(list)
    for project_id, packed in books_in(project_ids, stretches).values_list("project_id", "packed"):
        found[project_id] += unpack_ledgers(packed)
    return found


def books_in(project_ids: Collection[int], stretches: Sequence[Stretch]) -> QuerySet[LedgerBook]:
    wanted = [Q(project_id__in=project_ids, span=span, hour__gte=since, hour__lt=end) for span, since, end in stretches]
    return LedgerBook.objects.filter(reduce(or_, wanted, Q(pk__in=[])))


def packed_by_id(book_ids: Collection[int]) -> dict[int, Blob]:
    return dict(sql.select_among("SELECT id, packed FROM ingest_ledgerbook WHERE id", book_ids))


def book_of(project_id: int, hour: int) -> LedgerBook:
    place = {"project_id": project_id, "span": 1, "hour": hour}
    return LedgerBook.objects.filter(**place).first() or LedgerBook(**place)


def seal_if_calls_are_gone(book: LedgerBook) -> bool:
    """Made anew, its ledgers would lose the calls that retention has taken. It is left to the caller to save it."""
    if not (book.unsealed_calls and _is_in_reach_of_retention(book)):
        return False
    during = Q(charted_micros__gte=book.hour * HOUR_MICROS, charted_micros__lt=(book.hour + 1) * HOUR_MICROS)
    calls = Call.objects.filter(during, project_id=book.project_id)
    if ids_within(calls, book.sealed_below, book.counted_below).count() >= book.unsealed_calls:
        return False
    book.packed_sealed, book.sealed_below, book.unsealed_calls = book.packed, book.counted_below, 0
    return True


def _is_in_reach_of_retention(book: LedgerBook) -> bool:
    """Spares each pass a count of a busy hour. Calls go in the order of arrival, and are charted under a day ahead."""
    early = Call.objects.filter(project_id=book.project_id, received_micros__lte=book.hour * HOUR_MICROS - DAY_MICROS)
    has_expired = ExpiredCalls.objects.filter(project_id=book.project_id).order_by("minute").values_list("pk")[:1]
    return bool(has_expired) and not early.order_by("received_micros").values_list("pk")[:1]


def ids_within(calls: QuerySet[Call], lowest: int, below: int) -> QuerySet[Call]:
    # `+ 0`, or the database would walk the ids rather than the hours. Django would take the sum for 32 bits.
    arrival = ExpressionWrapper(F("id") + 0, BigIntegerField())
    return calls.alias(arrival=arrival).filter(arrival__gte=lowest, arrival__lt=below)


def fill(book: LedgerBook, ledgers: Sequence[Ledger], counted_below: int) -> LedgerBook:
    sealed = unpack_ledgers(book.packed_sealed) if book.packed_sealed else []
    book.packed, book.counted_below = pack(merged([*sealed, *ledgers], 1)), counted_below
    book.unsealed_calls = sum(ledger.calls for ledger in ledgers)
    return book


def days_with(project_id: int, hours: Sequence[LedgerBook]) -> list[LedgerBook]:
    """The books of the days that hold these hours, as they are once those are saved."""
    days = []
    for day in sorted({book.hour - book.hour % 24 for book in hours}):
        stored = LedgerBook.objects.filter(project_id=project_id, span=1, hour__gte=day, hour__lt=day + 24)
        packed = dict(stored.values_list("hour", "packed"))
        packed |= {book.hour: book.packed for book in hours if day <= book.hour < day + 24}
        ledgers = merged((ledger for blob in packed.values() for ledger in unpack_ledgers(blob)), 24)
        days.append(LedgerBook(project_id=project_id, span=24, hour=day, packed=pack(ledgers)))
    return days


def save(books: Sequence[LedgerBook], version: int) -> None:
    for book in books:
        book.pk, book.version = None, version
    contents = ["version", "packed", "counted_below", "sealed_below", "packed_sealed", "unsealed_calls"]
    LedgerBook.objects.bulk_create(
        books, update_conflicts=True, unique_fields=["project", "span", "hour"], update_fields=contents
    )
