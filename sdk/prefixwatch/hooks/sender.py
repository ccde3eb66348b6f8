"""Fingerprints calls on a background thread and gathers them into batches. A sender belongs to one process."""

import queue
import threading
import time
from collections import Counter

from prefixwatch.hooks.call import CapturedCall
from prefixwatch.hooks.faults import Contained, logger
from prefixwatch.hooks.outbox import Outbox
from prefixwatch.schema.batch import MAX_REFERENCES, UNREAD, references
from prefixwatch.schema.fingerprint import Fingerprint, TextCapture
from prefixwatch.schema.identity import REPORTED_HEADER
from prefixwatch.transport.dsn import Dsn
from prefixwatch.transport.relayed import project_mark
from prefixwatch.wire import Fingerprinter
from prefixwatch.wire.derived_ids import under_shared_id

QUEUE_BYTES = 48 * 2**20
BATCH_CALLS = 100
_BATCH_REFERENCES = MAX_REFERENCES // 10
_LINGER = 0.4
_HEAD_START = 0.05
_REMEMBERED_MESSAGES = 40_000

_fingerprinting = Contained("fingerprint a call")
_batching = Contained("make a batch")


class Sender:
    def __init__(self, dsn: Dsn, text: TextCapture, queue_bytes: int | None = None) -> None:
        self._queue_bytes = queue_bytes
        self._fingerprinter = Fingerprinter(dsn.hash_key, text, _REMEMBERED_MESSAGES)
        self._outbox = Outbox(dsn)
        self._project_mark = project_mark(dsn.hash_key)
        # Both are re-entrant: the garbage collector may submit an abandoned stream in the middle of `submit`.
        # Their classes are looked up only now, as gevent may have replaced them since this module was imported.
        self._queue: queue.SimpleQueue[CapturedCall | threading.Event | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._bytes = 0
        self._dropped: Counter[str] = Counter()
        self._unread_kinds: set[str] = set()
        self._batch: list[Fingerprint] = []
        self._references = 0
        self._due: float | None = None

    def start(self) -> None:
        # Two threads, so that prompts turn into small fingerprints even while the server hangs.
        threading.Thread(target=self._run, name="prefixwatch-fingerprint", daemon=True).start()
        threading.Thread(target=self._outbox.run, name="prefixwatch-upload", daemon=True).start()

    def submit(self, call: CapturedCall) -> None:
        if call.headers.get(REPORTED_HEADER) == self._project_mark:
            return  # a LiteLLM proxy reports it, as the provider got it
        size = call.size
        with self._lock:
            if self._bytes and self._bytes + size > (self._queue_bytes or QUEUE_BYTES):
                self._dropped["queue_full"] += 1
                return
            self._bytes += size
        self._queue.put(call)

    def flush(self, timeout: float) -> bool:
        end, batched = time.monotonic() + timeout, threading.Event()
        self._queue.put(batched)
        return batched.wait(timeout) and self._outbox.wait_until_empty(end - time.monotonic())

    def close(self) -> None:
        self._queue.put(None)
        self._outbox.close()

    def _run(self) -> None:
        while self._step():
            pass

    def _step(self) -> bool:
        idle = self._queue.empty()
        try:
            item = self._queue.get(timeout=None if self._due is None else max(0, self._due - time.monotonic()))
        except queue.Empty:
            self._seal()
            return True
        if isinstance(item, CapturedCall):
            if idle:  # leave the GIL to the caller, which has just got its reply, until it waits on the network again
                time.sleep(_HEAD_START)
            self._add(item)
        elif item is not None:
            self._seal()
            item.set()
        return item is not None

    def _add(self, call: CapturedCall) -> None:
        self._due = self._due or time.monotonic() + _LINGER
        reason = self._note_unread(call.unread) if call.unread else self._fingerprint(call)
        with self._lock:
            self._bytes -= call.size
            if reason:
                self._dropped[reason] += 1
        if len(self._batch) >= BATCH_CALLS or self._references >= _BATCH_REFERENCES or time.monotonic() >= self._due:
            self._seal()

    def _fingerprint(self, call: CapturedCall) -> str:
        """Adds the call to the batch, or gives the reason why it was dropped."""
        with _fingerprinting:
            if fingerprint := self._fingerprinter.fingerprint(call.exchange()):
                self._batch.append(under_shared_id(fingerprint))
                self._references += references(fingerprint)
            return ""
        return "unreadable"

    def _note_unread(self, kind: str) -> str:
        if kind not in self._unread_kinds:
            self._unread_kinds.add(kind)
            logger.warning("Prefixwatch does not read %s, and only counts such calls.", kind)
        return UNREAD + kind

    def _seal(self) -> None:
        batch, self._batch, self._references, self._due = self._batch, [], 0, None
        fresh: Counter[str] = Counter()
        with self._lock:
            dropped, self._dropped = self._dropped, fresh
        with _batching:
            self._outbox.put(batch, dropped)
