"""Who listens to calls. Packages are patched while anyone listens to all of them, and never imported from here."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from types import ModuleType

import wrapt

from prefixwatch.hooks import (
    aiohttp,
    botocore,
    capture,
    dspy,
    httpx,
    langchain,
    openai_agents,
    pydantic_ai,
    stopping,
    strands,
    websockets,
)
from prefixwatch.hooks.call import Listener
from prefixwatch.hooks.faults import Contained
from prefixwatch.hooks.labels import Labels
from prefixwatch.hooks.patching import Patches

_HOOKS: dict[str, Callable[[ModuleType, Patches], None]] = {
    "httpx": httpx.patch,
    "httpx2": httpx.patch,
    "aiohttp": aiohttp.patch,
    "botocore.endpoint": botocore.patch,
    "dspy._vendor.lm15.transports": dspy.patch,
    "websockets.asyncio.connection": websockets.patch,
    "websockets.sync.connection": websockets.patch,
    "langchain_core.language_models.chat_models": langchain.patch,
    "strands.models._model_proxy": strands.patch,
    "pydantic_ai.models": pydantic_ai.patch,
    "agents.run_internal.run_loop": openai_agents.patch,
    "uvicorn.server": stopping.patch_uvicorn,
    "billiard.pool": stopping.patch_billiard,
}
_patching = {name: Contained(f"hook this version of {name}") for name in _HOOKS}
_patches = Patches()
_listeners: dict[Listener, bool] = {}
_wiring = threading.RLock()
"""Nothing is imported under it, as a thread that is importing may be waiting for it."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wiring.acquire, after_in_parent=_wiring.release, after_in_child=_wiring.release)


def connect(listener: Listener, *, everywhere: bool = True) -> None:
    """Without `everywhere` it hears only of attached clients."""
    _listeners[listener] = everywhere
    _rewire()


def disconnect(listener: Listener) -> None:
    capture.finish_open(listener)
    _listeners.pop(listener, None)
    _rewire()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    connect(listener)
    try:
        yield
    finally:
        disconnect(listener)


def configure(defaults: Labels, hash_key: bytes, prepare: Callable[[], None] | None) -> None:
    with _wiring:
        capture.audience = capture.audience._replace(defaults=defaults, hash_key=hash_key, prepare=prepare)


def _rewire() -> None:
    with _wiring:
        listeners = _listeners.copy()
        everywhere = tuple(listener for listener, hears_all in listeners.items() if hears_all)
        capture.audience = capture.audience._replace(everywhere=everywhere, attached=tuple(listeners))
        if not everywhere:
            _patches.undo()
            return
    for name in _HOOKS:
        if sys.modules.get(name):
            _patch(name, import_module(name))  # which waits if another thread is still importing it
        else:
            _patch_once_imported(name)


@cache
def _patch_once_imported(name: str) -> None:
    wrapt.register_post_import_hook(partial(_patch, name), name)


def _patch(name: str, module: ModuleType) -> None:
    with _wiring, _patching[name]:
        if capture.audience.everywhere:
            _HOOKS[name](module, _patches)
