"""Turns the exchanges of one input into fingerprints, giving an id and a place in time to those that lack them."""

import hashlib
from collections import Counter
from datetime import datetime

import msgspec
from msgspec.structs import replace

from prefixwatch.schema.exchange import Exchange
from prefixwatch.schema.fingerprint import LATEST_TIME, Fingerprint
from prefixwatch.times import to_micros
from prefixwatch.wire import Fingerprinter
from prefixwatch.wire.derived_ids import DIGEST_SIZE, keyed_id, under_shared_id


class Intake:
    """Feed it an input's exchanges in order, then call `finish`; it may then take the next input.

    Each fingerprint comes back once, in the input's order, though not always from the call that added it: those
    without a time at the start of an input wait for the first that has one, so as to be placed just before it.
    """

    def __init__(self, fingerprinter: Fingerprinter, now: datetime) -> None:
        self.skipped = 0
        """How many exchanges were not generation calls."""
        self._fingerprinter = fingerprinter
        self._untimed_from = to_micros(now)
        self._previous: int | None = None
        self._waiting: list[Fingerprint] = []
        self._seen: Counter[str] = Counter()

    def add(self, exchange: Exchange) -> list[Fingerprint]:
        """Raises BadExchange, after which the next exchange can still be added."""
        call = self._fingerprinter.fingerprint(exchange)
        if call is None:
            self.skipped += 1
            return []
        call = under_shared_id(call)
        if not call.id:
            call = replace(call, id=self._derive_id(exchange, call))
        if call.timed:
            self._previous = call.micros
            return [*self._place_waiting(max(0, call.micros - len(self._waiting))), call]
        if self._previous is None:
            self._waiting.append(call)
            return []
        self._previous = min(self._previous + 1, LATEST_TIME)
        return [replace(call, micros=self._previous)]

    def finish(self) -> list[Fingerprint]:
        placed = self._place_waiting(self._untimed_from)
        self._untimed_from += len(placed)
        self._previous = None
        self._seen.clear()
        return placed

    def _place_waiting(self, start: int) -> list[Fingerprint]:
        waiting, self._waiting = self._waiting, []
        return [replace(call, micros=micros) for micros, call in enumerate(waiting, start)]

    def _derive_id(self, exchange: Exchange, call: Fingerprint) -> str:
        """The same for the same call however its JSON is spaced."""
        facts = (call.micros, call.environment, call.agent, call.conversation, call.host, call.model, call.status)
        # These four alone, as in every release: a stored call must be known when it is sent again.
        usage = (counts := call.reply.usage) and (counts.input, counts.read, counts.written, counts.written_long)
        content = msgspec.json.encode((facts, call.reply.id, usage, exchange.parsed_request()))
        plain = hashlib.blake2b(content, digest_size=DIGEST_SIZE).hexdigest()
        digest = keyed_id(call, plain, self._fingerprinter.hash_key)
        if call.timed or call.reply.id:
            return digest
        # With neither a time nor a reply to tell them apart, equal lines are retries, not one call logged twice.
        self._seen[digest] += 1
        return digest if self._seen[digest] == 1 else f"{digest}-{self._seen[digest]}"
