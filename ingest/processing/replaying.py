"""Keeps a project's ledgers current.

A *run* replays the calls from the last checkpoint that still holds up to the latest, in passes of about a second. It
ignores what arrives meanwhile, so it always ends. Calls that it had to replay again are paid for by a rest.
"""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import F, Max
from msgspec import Struct

from ingest.models import Call, Checkpoint, LedgerBook, Progress, first_call_id
from ingest.models.packing import pack, unpacker
from ingest.processing import fixes, pacing, steps
from ingest.storage import ledgers, replayed
from ingest.storage.progress import commit
from ingest.storage.replayed import PackedCall, Place
from prefixwatch.engine import Memory, merged, replay_stretch
from prefixwatch.schema.ledger import LEDGER_VERSION, Ledger
from prefixwatch.times import HOUR_MICROS, MINUTE_MICROS, to_micros

PASS_SECONDS = 1.0
_PASS_OVER_LOADING = 10
"""A pass lasts at least this many times as long as its checkpoint took to load."""
_SETTLED_AFTER = timedelta(minutes=2)
_LATENESS_SAMPLE = 1000
"""So many of the latest calls tell how late calls arrive."""
_REST_PER_CALL = timedelta(milliseconds=100)
_CALLS_PER_RUN, _REMEMBERED_PER_CALL = 100, 20
"""What a run costs in itself, and what its checkpoint does, in replayed calls."""
_SMALL_PROJECT = 20_000
_LONGEST_SMALL_REST, _LONGEST_REST = timedelta(seconds=50), timedelta(minutes=12)
_REST_AFTER_FAILURE = timedelta(seconds=30)


class _State(Struct):
    next_call: Place | None
    memory: Memory
    ledgers: list[Ledger]
    """Of the calls of the next one's hour that came before it."""
    begun_hour: int | None = None
    """The hour of the last stretch that was replayed, as only an hour's first stretch is long."""


_unpack_state = unpacker(_State)
_paused: dict[bytes, _State] = {}
"""By its checkpoint: the state at which this process's last pass broke off. The next need not unpack it again."""


def is_due(progress: Progress, now: datetime, *, patient: bool, is_busy: bool) -> bool:
    """While more calls wait, a new run would soon be outdated, so it starts only when it is overdue."""
    if not (progress.is_replaying or progress.stale_from_micros is not None or progress.replayed_by != LEDGER_VERSION):
        return False
    if is_busy and not progress.is_replaying:
        return patient and now - progress.replay_rests_until > _SETTLED_AFTER
    return not patient or now >= progress.replay_rests_until


def replay_some(progress: Progress, now: datetime) -> None:
    # An idle project has saved up one short rest.
    rested_until = max(progress.replay_rests_until, now - _LONGEST_SMALL_REST)
    _begin(progress, now + _REST_AFTER_FAILURE)
    work = _Pass(progress, now)
    is_done = work.run()
    books = [*work.books, *ledgers.days_with(progress.project_id, work.books)]
    waste = progress.replay_waste + work.wasted
    with commit(progress, ledgers_version=progress.ledgers_version + 1):
        ledgers.save(books, progress.ledgers_version + 1)
        Checkpoint.objects.bulk_create(work.checkpoints)
        _thin_checkpoints(progress.project_id)
    if not is_done:
        with commit(progress, replay_rests_until=min(rested_until, now), replay_waste=waste):
            return
    replayed_books = LedgerBook.objects.filter(project_id=progress.project_id, counted_below=progress.replayed_below)
    hours = list(replayed_books.values_list("hour", flat=True))
    for _ in range(2 if hours else 0):  # first, since plans leave out what is fixed
        review = fixes.Review(progress.project_id, hours)
        with commit(progress, ledgers_version=progress.ledgers_version + review.has_corrections):
            review.save(now)
        if not review.is_incomplete:
            break
    found = steps.find(progress.project_id, hours) if hours else []
    longest = _LONGEST_SMALL_REST if progress.analysed <= _SMALL_PROJECT else _LONGEST_REST
    crowding = pacing.crowding(now)
    rests_until = min(rested_until + waste * _REST_PER_CALL * crowding, now + min(longest * crowding, _LONGEST_REST))
    with commit(progress, is_replaying=False, replay_rests_until=rests_until, replay_waste=0):
        steps.record(progress.project_id, found, now)


def _begin(progress: Progress, rests_until: datetime) -> None:
    """The rest stands only if the pass fails, even by killing the worker."""
    changes: dict[str, object] = {"replay_rests_until": rests_until}
    stale_from = None if progress.is_replaying else progress.stale_from_micros
    if progress.replayed_by != LEDGER_VERSION:
        stale_from = 0
    if stale_from is not None:
        changes |= {"is_replaying": True, "stale_from_micros": None, "replayed_by": LEDGER_VERSION}
        changes["replayed_below"] = first_call_id(progress.project_id) + progress.analysed
    with commit(progress, **changes):
        if stale_from is not None:
            Checkpoint.objects.filter(project_id=progress.project_id, charted_micros__gte=stale_from).delete()


class _Pass:
    """It reads, and leaves `books` and `checkpoints` to be saved."""

    def __init__(self, progress: Progress, now: datetime) -> None:
        self._project_id, self._below = progress.project_id, progress.replayed_below
        self._progress, self._now = progress, now
        self._loader = replayed.Loader(progress.project_id, progress.catalog)
        self.books: list[LedgerBook] = []
        self.checkpoints: list[Checkpoint] = []
        started, is_continued = time.thread_time(), progress.replay_waste > 0
        self._state, self._book = self._resume()
        _paused.clear()
        self._deadline = started + max(PASS_SECONDS, _PASS_OVER_LOADING * (time.thread_time() - started))
        self.wasted = 0 if is_continued else _CALLS_PER_RUN + len(self._state.memory.tips) // _REMEMBERED_PER_CALL

    def run(self) -> bool:
        """True if it has reached the last call."""
        calls = Call.objects.filter(project_id=self._project_id)
        latest = calls.aggregate(latest=Max("charted_micros"))["latest"] or 0
        settled = min(latest, to_micros(self._now - self._lateness()))
        has_settled = False
        wanted, state = ledgers.ids_within(calls, 0, self._below), self._state
        for count, stretch in enumerate(replayed.stretches_of(wanted, state.next_call, state.begun_hour)):
            book = self._turn_to(stretch[0].charted_micros // HOUR_MICROS)
            is_over = count > 0 and time.thread_time() >= self._deadline
            is_unsettled = stretch[-1].charted_micros >= settled
            if count and (is_over or (is_unsettled and not has_settled)):
                self._save_state_before(stretch[0])
            if is_over:
                _paused[bytes(self.checkpoints[-1].packed)] = self._state
                return False
            has_settled = is_unsettled
            self._replay(stretch, book)
        self._close_hour()
        return True

    def _lateness(self) -> timedelta:
        """How late calls arrive, as each is sent once it has been answered. A younger checkpoint would seldom hold."""
        first = max(first_call_id(self._project_id), self._below - _LATENESS_SAMPLE)
        recent = Call.objects.filter(pk__gte=first, pk__lt=self._below)
        longest = recent.aggregate(micros=Max(F("received_micros") - F("charted_micros"), default=0))["micros"]
        return min(timedelta(microseconds=longest), _SETTLED_AFTER)

    def _resume(self) -> tuple[_State, LedgerBook | None]:
        checkpoints = Checkpoint.objects.filter(project_id=self._project_id)
        while latest := checkpoints.order_by("charted_micros", "pk").last():
            state = _paused.pop(bytes(latest.packed), None) or _unpack_state(latest.packed)
            book = ledgers.book_of(self._project_id, latest.charted_micros // HOUR_MICROS)
            if not ledgers.seal_if_calls_are_gone(book):
                return state, book
            with commit(self._progress):  # their ledgers hold calls that are now sealed
                book.save()
                checkpoints.filter(charted_micros__gte=book.hour * HOUR_MICROS).delete()
        return _State(None, Memory(), []), None

    def _turn_to(self, hour: int) -> LedgerBook:
        if self._book is None or self._book.hour != hour:
            self._close_hour()
            self._book = ledgers.book_of(self._project_id, hour)
            if ledgers.seal_if_calls_are_gone(self._book):
                with commit(self._progress):
                    self._book.save()
        return self._book

    def _close_hour(self) -> None:
        if self._book:
            self.books.append(ledgers.fill(self._book, merged(self._state.ledgers, 1), self._below))
        self._state.ledgers = []

    def _replay(self, stretch: Sequence[PackedCall], book: LedgerBook) -> None:
        sealed_below, counted_below = book.sealed_below, book.counted_below
        sealed = {call.name for call in stretch if call.id < sealed_below}
        new = replay_stretch(self._loader.load(stretch), self._state.memory, sealed)
        self._state.ledgers += new
        self._state.begun_hour = book.hour
        self.wasted += sum(call.id < counted_below for call in stretch)

    def _save_state_before(self, call: Place) -> None:
        self._state.ledgers = merged(self._state.ledgers, 1)
        self._state.next_call = Place(call.charted_micros, call.micros, call.rank)
        place = {"project_id": self._project_id, "charted_micros": call.charted_micros}
        self.checkpoints.append(Checkpoint(**place, saved_at=self._now, packed=pack(self._state)))


def _thin_checkpoints(project_id: int) -> None:
    """Keeps them about as far apart as they are old, so that a call makes a run go back a few times its lateness."""
    checkpoints = Checkpoint.objects.filter(project_id=project_id)
    rows = list(checkpoints.order_by("charted_micros", "pk").values_list("pk", "charted_micros"))
    spare, kept = [], None
    for pk, micros in rows[:-1]:
        bits = ((rows[-1][1] - micros) // MINUTE_MICROS).bit_length()
        if kept is not None and kept // MINUTE_MICROS >> bits == micros // MINUTE_MICROS >> bits:
            spare.append(pk)
        else:
            kept = micros
    checkpoints.filter(pk__in=spare).delete()
