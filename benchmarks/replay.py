"""What the replay adds to the server's CPU and disk for each call, and how far the plan lags.

    python -m benchmarks.replay [--rates 500 20] [--minutes 2 20]

The standard traffic arrives live at each rate, on a simulated clock. The endpoint, the worker and the alert rules run
in one process on SQLite, without the web server's own cost, which errs against the replay.
The exit status is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count

import time_machine

from benchmarks import workload
from benchmarks.growth import set_up_django
from benchmarks.rounds import BATCH, Rounds
from prefixwatch.times import to_micros

MOST_ADDED, LONGEST_LAG_SECONDS = 0.3, 900
_START = datetime(2026, 12, 16, 9, 50, tzinfo=UTC)
_LEAST_TICK_SECONDS = 1


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0

    def timing(self, function: Callable[..., object]) -> Callable[..., object]:
        def timed(*arguments: object) -> object:
            started = time.process_time()
            try:
                return function(*arguments)
            finally:
                self.seconds += time.process_time() - started

        return timed


def bodies_at(rate: float, rounds: Rounds) -> Iterator[tuple[int, bytes]]:
    span = round(len(rounds.calls) / rate * 1e6)
    for number in count():
        yield from rounds.batches(to_micros(_START) + number * span, span)


def measure(rate: float, minutes: float, rounds: Rounds, replay: Stopwatch) -> tuple[int, float, float, float, float]:
    """The calls, the server's other CPU-seconds, the replay's, its bytes, and its longest lag in seconds."""
    from django.db.models import Sum
    from django.db.models.functions import Length
    from django.test import Client

    from dashboard.alerts.evaluation import due, evaluate_project
    from ingest import keys
    from ingest.models import Checkpoint, Key, LedgerBook, Progress
    from ingest.processing import worker
    from ingest.projects import create_project
    from ingest.queries import Scope, plan_of

    with time_machine.travel(now := _START, tick=False) as clock:
        project = create_project("replay")
        token = keys.issue(project, Key.Kind.INGEST)[1]
        client = Client(headers={"Authorization": f"Bearer {token}", "Host": "localhost"})
        bodies, sent, lag, current_at = bodies_at(rate, rounds), 0, 0.0, now
        server, replay.seconds = Stopwatch(), 0.0

        @server.timing
        def tick(arrived: list[tuple[int, bytes]]) -> None:
            for _, body in arrived:
                assert client.post("/api/v1/batches", body, "application/octet-stream").status_code == 202
            while worker.work_slice(project.pk, patient=True):
                pass
            if now.second % 5 == 0 and due(now).filter(pk=project.pk).exists():
                evaluate_project(project.pk, now)

        while (elapsed := (now - _START).total_seconds()) <= 60 * minutes or current_at < now:
            clock.move_to(now := now + timedelta(seconds=max(_LEAST_TICK_SECONDS, BATCH / rate)))
            arrived = []
            while elapsed <= 60 * minutes and sent < rate * (now - _START).total_seconds():
                arrived.append(next(bodies))
                sent += arrived[-1][0]
            tick(arrived)
            lag = max(lag, (now - current_at).total_seconds())
            current_at = now if Progress.objects.get(pk=project.pk).stale_from_micros is None else current_at
        assert plan_of(Scope(project.pk)).calls == sent
    tables = (model.objects.filter(project=project) for model in (LedgerBook, Checkpoint))
    size = sum(rows.aggregate(size=Sum(Length("packed"), default=0))["size"] for rows in tables)
    return sent, server.seconds - replay.seconds, replay.seconds, size, lag


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rates", type=float, nargs="+", default=[500, 20], help="calls a second")
    parser.add_argument("--minutes", type=float, nargs="+", default=[2, 20], help="for each rate")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        set_up_django({"PREFIXWATCH_DATA_DIR": folder})
        from dashboard.alerts import steps
        from dashboard.celery import calm_garbage_collector
        from ingest.processing import replaying, wakeups

        wakeups.leave_to_sweep()
        replay, rounds, missed = Stopwatch(), Rounds(list(workload.lines(17))), False
        replaying.replay_some, steps.recount = map(replay.timing, (replaying.replay_some, steps.recount))
        measure(BATCH, 0.05, rounds, replay)  # so that what is loaded on first use counts on neither side
        calm_garbage_collector()
        print("| Calls a second | Calls | Other CPU a call | The replay adds | Its disk a call | Longest lag |")
        for rate, minutes in zip(options.rates, options.minutes, strict=True):
            calls, other, own, size, lag = measure(rate, minutes, rounds, replay)
            cpu = f"{other / calls * 1e6:.0f} µs | {own / other:.0%}"
            print(f"| {rate:g} | {calls:,} | {cpu} | {size / calls:.0f} B | {lag:.0f} s |", flush=True)
            missed |= own > MOST_ADDED * other or lag > LONGEST_LAG_SECONDS
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
