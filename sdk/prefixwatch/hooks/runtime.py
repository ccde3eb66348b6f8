"""The settings in force, and this process's sender."""

import atexit
import os
import sys
from typing import cast, get_args

from prefixwatch.hooks import background, capture, registry
from prefixwatch.hooks.call import CapturedCall
from prefixwatch.hooks.faults import Contained, warn_once
from prefixwatch.hooks.labels import Labels
from prefixwatch.hooks.sender import Sender
from prefixwatch.schema.fingerprint import TextCapture
from prefixwatch.transport.dsn import BadDsn, Dsn, parse_dsn
from prefixwatch.transport.relayed import leads_to_proxy

EXIT_TIMEOUT = 2.0

_exiting = Contained("flush at exit")


class _Destination:
    """Senders are kept by process id. A forked child makes its own, and never touches its parent's locks."""

    def __init__(self, dsn: Dsn, text: TextCapture) -> None:
        self.settings = dsn, text
        self.senders: dict[int, Sender] = {}

    def sender(self) -> Sender:
        process = os.getpid()
        if sender := self.senders.get(process):
            return sender
        made = Sender(*self.settings)
        if (sender := self.senders.setdefault(process, made)) is made:
            try:
                made.start()
            except RuntimeError:  # no thread can be had just now, so the next call tries again
                self.senders.pop(process).close()
                raise
            self.senders = {process: made}
            _flush_when_child_exits()
        return sender


_destination: _Destination | None = None


def start(address: str, text: str, defaults: Labels, *, patch: bool) -> None:
    try:
        settings = parse_dsn(address), _text_capture(text)
    except BadDsn as error:
        warn_once(f"Prefixwatch is not reporting to this DSN: {error}.")
        stop()
        return
    if _destination is None or _destination.settings != settings:
        _switch_to(_Destination(*settings))
    registry.configure(defaults, hash_key(), _prepare)
    registry.connect(_submit, everywhere=patch)


def flush(timeout: float) -> bool:
    capture.finish_abandoned()
    background.release(_submit)
    sender = _sender()
    return sender is None or sender.flush(timeout)


def stop() -> None:
    registry.disconnect(_submit)
    registry.configure(Labels(), b"", None)
    _switch_to(None)


def hash_key() -> bytes:
    destination = _destination
    return destination.settings[0].hash_key if destination else b""


def _prepare() -> None:
    """Threads start as a call begins. It may end in the garbage collector or at exit, where they cannot."""
    if destination := _destination:
        destination.sender()


def _submit(call: CapturedCall) -> None:
    if leads_to_proxy(call.url):
        return  # the proxy reports it, under the provider's own host
    if destination := _destination:
        destination.sender().submit(call)


def _sender() -> Sender | None:
    destination = _destination
    return destination.senders.get(os.getpid()) if destination else None


def _switch_to(destination: _Destination | None) -> None:
    """Calls that end while the old sender is flushed already go to the new one."""
    global _destination
    old, _destination = _sender(), destination
    if old:
        old.flush(EXIT_TIMEOUT)
        old.close()


def _text_capture(value: str) -> TextCapture:
    if value.lower() in get_args(TextCapture):
        return cast(TextCapture, value.lower())
    if value:
        warn_once(f'Prefixwatch is sending no text: `text` must be "none", "prefix" or "all", not {value[:20]!r}.')
    return "none"


@atexit.register
def _flush_at_exit() -> None:
    with _exiting:
        capture.finish_open(_submit)
        flush(EXIT_TIMEOUT)


def _flush_when_child_exits() -> None:
    """A child of multiprocessing leaves by `os._exit`, which skips `atexit`."""
    if (util := sys.modules.get("multiprocessing.util")) and util.process.parent_process():
        atexit.unregister(_flush_at_exit)
        util.Finalize(None, _flush_at_exit, exitpriority=0)
