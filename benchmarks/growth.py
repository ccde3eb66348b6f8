"""Whether a call costs the server more when there are ten times as many, for each shape of traffic.

    python -m benchmarks.growth GENERATOR [--shapes NAME...] [--scale 2]

GENERATOR is a Python file whose SHAPES maps each name to a function from a count to exchanges. The endpoint and the
worker run in one process, on SQLite and on PostgreSQL, so that no idle time is counted in the short runs' favour.
The exit status is 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import resource
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks.pages import cpu_seconds, database_process
from prefixwatch.cli.send import BATCH_CALLS, BATCH_REFERENCES
from prefixwatch.schema.batch import encode_batch, in_batches
from prefixwatch.schema.exchange import parse_exchange
from prefixwatch.transport.upload import compress
from prefixwatch.wire import Fingerprinter
from prefixwatch.wire.intake import Intake
from tests.support.services import PostgreSQL

T = TypeVar("T")
MOST_GROWTH = 1.3
MOST_MEGABYTES = 300
_USUAL_COUNT = 1000
_COUNTS = {"long": 100, "shuffle": 100, "images": 20, "window": 600}
_BODIES_A_SLICE = 4


class Traffic(NamedTuple):
    endpoint: str
    calls: int
    units: float
    """Calls, or kilobytes of JSON where the calls grow with the count."""
    orders: list[list[Path]]
    """The bodies to post: in order, and reversed."""


def calls_grow(shape: str) -> bool:
    return shape == "long" or shape.startswith("sse-")


def make_traffic(generator: str, shape: str, count: int, folder: Path) -> Traffic:
    """Fingerprints, as `prefixwatch send` batches them. Streams and images leave no trace in those, so they go raw."""

    def saved(bodies: Iterable[bytes], name: str) -> list[Path]:
        paths = []
        for place, body in enumerate(bodies):
            paths.append(folder / f"{count}-{name}-{place}")
            paths[-1].write_bytes(body)
        return paths

    lines = [json.dumps(exchange).encode() for exchange in runpy.run_path(generator)["SHAPES"][shape](count)]
    units = sum(map(len, lines)) / 1000 if calls_grow(shape) else len(lines)
    if shape == "images" or shape.startswith("sse-"):
        paths = saved(lines, "raw")
        return Traffic("exchanges", len(lines), units, [paths, paths[::-1]])
    intake = Intake(Fingerprinter(b"benchmark"), datetime.now(UTC))
    calls = [call for line in lines for call in intake.add(parse_exchange(line))] + intake.finish()
    sent = {step: in_batches(calls[::step], BATCH_CALLS, BATCH_REFERENCES) for step in (1, -1)}
    orders = [saved(map(compress, map(encode_batch, batches)), str(step)) for step, batches in sent.items()]
    return Traffic("batches", len(calls), units, orders)


def set_up_django(environment: dict[str, str]) -> None:
    import django
    from django.core.management import call_command

    os.environ.update(environment, DJANGO_SETTINGS_MODULE="dashboard.settings", REDIS_URL="")
    django.setup()
    call_command("migrate", verbosity=0)


def cost_of(traffic: Traffic, order: int) -> float:
    """CPU-seconds for each unit, from the endpoint until nothing is pending, in a new project."""
    from django.test import Client

    from ingest import keys, queries
    from ingest.models import Key
    from ingest.processing import wakeups, worker
    from ingest.projects import create_project

    wakeups.leave_to_sweep()
    project = create_project("growth")
    client = Client(headers={"Authorization": f"Bearer {keys.issue(project, Key.Kind.INGEST)[1]}", "Host": "localhost"})
    cpu = partial(cpu_seconds, database_process())
    before = cpu()
    for place, path in enumerate(traffic.orders[order]):
        with path.open("rb") as body:  # given bytes, Django's test client would keep them until a collection
            sent = {"wsgi.input": body, "CONTENT_LENGTH": str(path.stat().st_size)}
            answer = client.post(f"/api/v1/{traffic.endpoint}", content_type="application/octet-stream", **sent)
        assert answer.status_code == 202, answer.content
        if place % _BODIES_A_SLICE == 0:
            worker.work_slice(project.pk, patient=True)
    while worker.work_slice(project.pk):
        pass
    spent = cpu() - before
    assert queries.inbox_status(project) == {"pending": 0, "analysed": traffic.calls, "set_aside": 0}
    return spent / traffic.units


def measure(environment: dict[str, str], small: Traffic, large: Traffic) -> tuple[list[tuple[float, float]], float]:
    """For each order, the large run's cost and its ratio to the small one's; and the peak memory in MB."""
    set_up_django(environment)
    cost_of(small, 0)  # warms the imports and caches
    figures = []
    for order in (0, 1):
        # A small run on either side, since the machine's speed drifts.
        before, cost, after = (cost_of(traffic, order) for traffic in (small, large, small))
        figures.append((cost, 2 * cost / (before + after)))
    return figures, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def in_own_process(function: Callable[..., T], *arguments: object) -> T:
    """So that its memory counts for nothing else."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("generator")
    parser.add_argument("--shapes", nargs="+", help="only these")
    parser.add_argument("--scale", type=int, default=1, help="multiply every count by this")
    options = parser.parse_args(arguments)
    missed = False
    with tempfile.TemporaryDirectory() as data, PostgreSQL() as postgresql:
        databases = {"SQLite": "", "PostgreSQL": postgresql.url}
        environments = {name: {"PREFIXWATCH_DATA_DIR": data, "DATABASE_URL": url} for name, url in databases.items()}
        for environment in environments.values():
            in_own_process(set_up_django, environment)
        print(f"{'':<25}{'In order':>25}{'Reversed':>25}{'Memory':>9}", flush=True)
        for shape in options.shapes or runpy.run_path(options.generator)["SHAPES"]:
            count, unit = _COUNTS.get(shape, _USUAL_COUNT) * options.scale, "a KB" if calls_grow(shape) else "a call"
            with tempfile.TemporaryDirectory() as bodies:
                sizes = [
                    in_own_process(make_traffic, options.generator, shape, n, Path(bodies)) for n in (count, 10 * count)
                ]
                for name, environment in environments.items():
                    figures, megabytes = in_own_process(measure, environment, *sizes)
                    met = max(growth for _, growth in figures) <= MOST_GROWTH and megabytes <= MOST_MEGABYTES
                    missed |= not met
                    cells = "".join(f"{cost * 1e6:>8,.0f} µs {unit:<6} {growth:>5.2f}x" for cost, growth in figures)
                    print(f"{shape:<14}{name:<11}{cells}{megabytes:>6.0f} MB{'' if met else '  missed'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
