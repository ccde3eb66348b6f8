import gc
import os
from pathlib import Path
from typing import Any

from celery import Celery, signals
from django.conf import settings
from django.db import close_old_connections

_HEARTBEAT_SECONDS = 10


def make_app() -> Celery:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
    os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's are of the code, and load every page and the API
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        os.environ.pop(f"CELERY_{name}", None)  # another application's, and they would outrank our settings
    made = Celery("prefixwatch", set_as_current=False)
    made.config_from_object("django.conf:settings", namespace="CELERY")
    made.autodiscover_tasks()
    return made


app = make_app()
app.set_default()


def queue_of(task: str) -> str:
    return settings.CELERY_TASK_ROUTES.get(task, {}).get("queue", settings.CELERY_TASK_DEFAULT_QUEUE)


def queues() -> list[str]:
    return sorted({settings.CELERY_TASK_DEFAULT_QUEUE, *map(queue_of, settings.CELERY_TASK_ROUTES)})


@signals.task_prerun.connect
def drop_broken_connections(**signal: Any) -> None:
    """As Django does before each request, so that the first task after a database restart succeeds."""
    close_old_connections()


@signals.celeryd_init.connect
def require_broker(**signal: Any) -> None:
    if not settings.REDIS_URL:
        raise SystemExit("A worker in a process of its own needs REDIS_URL. Without Redis, use `serve`.")


@signals.worker_init.connect
def calm_garbage_collector(**signal: Any) -> None:
    """A slice makes many objects and few cycles, so collecting at the usual pace only walks them over and over."""
    gc.freeze()
    gc.set_threshold(200_000)


@signals.worker_ready.connect
def show_life_while_working(sender: Any, **signal: Any) -> None:
    if settings.PREFIXWATCH_HEARTBEAT_FILE:
        show_life()
        sender.timer.call_repeatedly(_HEARTBEAT_SECONDS, show_life)


@signals.beat_init.connect
def show_life_while_scheduling(**signal: Any) -> None:
    if settings.PREFIXWATCH_HEARTBEAT_FILE:
        signals.after_task_publish.connect(show_life)


def show_life(**signal: Any) -> None:
    Path(settings.PREFIXWATCH_HEARTBEAT_FILE).touch()
