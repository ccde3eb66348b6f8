"""Celery inside `serve`. Workers and their scheduler are threads, which is the only way to share `memory://`.

Analysis has a process to itself: in one interpreter, it and the requests would slow each other down.
"""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from importlib import import_module
from multiprocessing.process import BaseProcess

import django
from celery.beat import Service
from celery.worker import WorkController
from django.conf import settings

from dashboard.celery import make_app, queue_of, queues
from ingest.processing import wakeups
from prefixwatch.engine import provider_names

logger = logging.getLogger(__name__)
_ANALYSIS = "analysis"


def preload() -> None:
    """Before the forks. An import after them is held twice, and unshares about as much again by touching its names."""
    import_module("dashboard.asgi")
    import_module(settings.ROOT_URLCONF)
    provider_names()  # loads the price list
    _worker(_ANALYSIS)  # never started: making one imports the tasks and most of Celery


def load_with_workers() -> Callable[..., Awaitable[None]]:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the supervisor's handler, if inherited, would swallow it
    # The supervisor passes Ctrl-C on as SIGTERM, and granian can hang if it gets both.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    # Not sooner: on macOS, and from Python 3.14, this process is started afresh and has no models until now.
    from dashboard.asgi import application  # isort: skip
    from dashboard.server.probes import vital_threads

    (analysis := multiprocessing.Process(target=_analyse, daemon=True)).start()  # before there are threads
    if not settings.REDIS_URL:
        wakeups.leave_to_sweep()
    vital_threads.append(_in_background("orphan-watch", _exit_with_parent))
    vital_threads.append(_in_background("analysis-watch", partial(_keep_running, analysis)))
    vital_threads.extend(_start_celery([queue for queue in queues() if queue != _ANALYSIS]))
    return application


def _analyse() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    django.setup()
    threads = [_in_background("orphan-watch", _exit_with_parent), *_start_celery([_ANALYSIS])]
    while all(thread.is_alive() for thread in threads):
        time.sleep(1)


def _keep_running(process: BaseProcess) -> None:
    while True:
        process.join()
        time.sleep(1)  # if the whole server is stopping, it ends here
        logger.error("The analysis process ended with status %s, and is started again", process.exitcode)
        # Afresh, since a fork would now inherit the other threads' locks and connections.
        (process := multiprocessing.get_context("spawn").Process(target=_analyse, daemon=True)).start()


def _start_celery(own_queues: Collection[str]) -> list[threading.Thread]:
    threads = [_in_background(f"{queue} worker", partial(_work, queue, _worker(queue))) for queue in own_queues]
    return [*threads, _in_background("scheduler", _scheduler(own_queues).start)]


def _worker(queue: str) -> WorkController:
    """An app each, because the choice of queues is kept on the app."""
    return WorkController(app=make_app(), queues=[queue], pool_cls="solo", hostname=queue, use_eventloop=False)


def _work(queue: str, worker: WorkController) -> None:
    """Celery gives up when Redis is read-only or out of memory, as it may be for a moment."""
    while True:
        worker.start()
        time.sleep(2)  # if the whole server is stopping, it ends here
        logger.error("The %s worker has stopped, and is started again", queue)
        worker = _worker(queue)


def _scheduler(own_queues: Collection[str]) -> Service:
    """Only for these, since any other queue's messages would pile up in this process."""
    app = make_app()
    schedule = {name: entry for name, entry in app.conf.beat_schedule.items() if queue_of(entry["task"]) in own_queues}
    app.conf.update(CELERY_BEAT_SCHEDULE=schedule)
    return Service(app, scheduler_cls=app.conf.beat_scheduler)


def _in_background(name: str, run: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def _exit_with_parent() -> None:
    """If the process above is killed, this one must not go on holding the port or the data."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
