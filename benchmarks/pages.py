"""Server time and number of queries for every page and API read, over 30 days of synthetic calls from a dozen agents.

    python -m benchmarks.pages [--postgresql] [--calls 1000000]

A second project has 100,000 calls, each with an agent and a release of its own. The calls are copies of really analysed
ones: see pages_traffic.py. Pages are asked for in this process, through all middleware, by a viewer in New York, whose
days do not fit the daily rollups. CPU is that of this process and of its PostgreSQL backend. Exits with 1 if a page's
95th percentile of CPU time is over the target.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import django
import psutil
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from benchmarks.storage import open_storage

if TYPE_CHECKING:
    from ingest.models import Project

TARGET_MS = 300
DISTINCT_VALUES = 100_000
_LISTS = ("savings", "findings", "providers", "capabilities", "releases", "calls", "report")


def make_projects(calls: int) -> None:
    from django.contrib.auth.models import User

    from benchmarks.pages_traffic import fill, seeds
    from dashboard.teams import operations

    if User.objects.exists():
        return
    team = operations.create_team("Benchmark", User.objects.create_user("owner"))
    busy, noisy = (operations.add_project(team, name)[0] for name in ("Busy", "Noisy"))
    conversations = seeds(busy)
    fill(busy, conversations, calls)
    unique = min(calls, DISTINCT_VALUES)
    fill(
        noisy, conversations, unique, lambda number, labels: labels | dict.fromkeys(("agent", "release"), f"v{number}")
    )
    if connection.vendor == "postgresql":
        connection.cursor().execute("ANALYZE")  # as autovacuum would have done over the month


def addresses(project: "Project") -> dict[str, str]:
    home, month = f"/p/{project.pk}/", "?period=30d"
    call = project.calls.filter(cause="tools.reordered", verdict="break").earliest("charted_micros")
    last = project.calls.latest("charted_micros")
    rare = "&agent=research-assistant-eu&environment=staging&capability=archive-eu"
    step = project.findings.filter(kind="opportunity").earliest("pk")
    place = f"&of_environment={step.environment}&of_agent={step.agent}&of_provider={step.provider}"
    paths = {
        "overview, default period": "",
        "overview": month,
        "overview, all time": "?period=all",
        "overview, one provider": f"{month}&provider=anthropic",
        "overview, one capability": f"{month}&capability=billing-eu",
        **{name: f"{name}/{month}" for name in _LISTS},
        "step": f"savings/step/{month}{place}&cause={step.cause}",
        "what-if": f"savings/what-if/{month}{place}",
        "finding": f"findings/{call.finding_id}/{month}",
        "calls, breaks": f"calls/{month}&show=break",
        "calls, behind avoidable spend": f"calls/{month}&show=avoidable",
        "calls, rare filter": f"calls/{month}{rare}&show=load",
        "calls, no match": f"calls/{month}&provider=google&show=violation",
        "calls, oldest page": f"calls/{month}&before={call.charted_micros}_{call.pk}",
        "call": f"calls/{call.pk}/",
        "conversation": f"calls/{call.pk}/conversation/",
        "search": f"search/?q={last.name}",
        **{f"filter menu, {name}": f"choices/{month}&dimension={name}" for name in ("agent", "release", "capability")},
        "ingest health": "health/",
    }
    reads = {
        **{name: name + month for name in ("plan", "figures", "findings", "calls", "releases", "releases/comparison")},
        **{f"breakdown by {name}": f"breakdown{month}&by={name}" for name in ("agent", "day")},
        "finding": f"findings/{call.finding_id}{month}",
        "releases/verdict": f"releases/verdict{month}&target={last.series.release}",
        "report": f"report.json{month}",
        "status": "status",
    }
    return {
        "team home": f"/t/{project.ownership.team_id}/{month}",
        **{name: home + path for name, path in paths.items()},
        "alerts": f"{home}alerts/",
        **{f"API, {name}": f"/api/v1/{path}" for name, path in reads.items()},
    }


def database_process() -> psutil.Process | None:
    return psutil.Process(connection.connection.info.backend_pid) if connection.vendor == "postgresql" else None


def cpu_seconds(backend: psutil.Process | None) -> float:
    """A parallel query's helpers are children of the database's first process, which has their time once they end."""
    if not (backend and (first := backend.parent())):
        return time.process_time()
    return time.process_time() + sum(backend.cpu_times()[:2]) + sum(first.cpu_times()[2:4])


def measure(client: Client, url: str, repeats: int) -> tuple[float, float, float, int]:
    """In milliseconds, the 95th percentiles of CPU and of wall time and the first request's CPU; and its queries.

    The first may have to work out a plan, which the process then keeps until the next replay.
    """
    backend = database_process()
    first = -cpu_seconds(backend)
    with CaptureQueriesContext(connection) as queries:
        response = client.get(url)
    first += cpu_seconds(backend)
    assert response.status_code in (200, 302), (url, response.status_code)
    count = len(queries)
    cpu, wall = [], []
    for _ in range(repeats):
        cpu_before, wall_before = cpu_seconds(backend), time.perf_counter()
        client.get(url)
        wall.append(time.perf_counter() - wall_before)
        cpu.append(cpu_seconds(backend) - cpu_before)
    cpu_p95, wall_p95 = (1000 * statistics.quantiles(times, n=20, method="inclusive")[-1] for times in (cpu, wall))
    return cpu_p95, wall_p95, 1000 * first, count


def slowest_of(project: "Project", urls: dict[str, str], repeats: int) -> float:
    from django.contrib.auth.models import User

    from dashboard.teams.time_zone import COOKIE
    from ingest import keys
    from ingest.models import Key

    client = Client(headers={"host": "localhost", "Authorization": f"Bearer {keys.issue(project, Key.Kind.READ)[1]}"})
    client.force_login(User.objects.get())
    client.cookies[COOKIE] = "America/New_York"
    slowest = 0.0
    print(f"{'':32}{'CPU p95 ms':>12}{'wall p95 ms':>13}{'first ms':>10}{'queries':>9}")
    for name, url in urls.items():
        cpu, wall, first, queries = measure(client, url, repeats)
        print(f"{name:32}{cpu:12.0f}{wall:13.0f}{first:10.0f}{queries:9}", flush=True)
        slowest = max(slowest, cpu)
    return slowest


def verdict(slowest: float) -> bool:
    print(f"\nSlowest: {slowest:.0f} ms of CPU; the target is {TARGET_MS}.")
    return slowest < TARGET_MS


def report(repeats: int) -> bool:
    from ingest.models import FindingRollup, Project, TrafficRollup

    slowest = 0.0
    for project in Project.objects.order_by("pk"):
        rollups = sum(model.objects.filter(project=project).count() for model in (TrafficRollup, FindingRollup))
        print(
            f"\n{project.name} on {connection.vendor}: {project.calls.count():,} calls, {rollups:,} rollup rows, "
            f"{project.label_values.count():,} label values, {project.findings.count():,} findings"
        )
        slowest = max(slowest, slowest_of(project, addresses(project), repeats))
    return verdict(slowest)


@contextmanager
def set_up(description: str) -> Iterator[argparse.Namespace]:
    """Reads the options, and points Django at an empty database."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgresql", action="store_true", help="start one, set up as in docker-compose.yml")
    parser.add_argument("--keep", type=Path, help="keep the filled database here, and start from it if it is there")
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args()
    with ExitStack() as stack:
        options.storage = storage = open_storage(stack, options.postgresql, options.keep)
        os.environ.update(
            DJANGO_SETTINGS_MODULE="dashboard.settings",
            PREFIXWATCH_DATA_DIR=str(storage.data_dir),
            DATABASE_URL=storage.database.url if storage.database else "",
            REDIS_URL="",
        )
        django.setup()
        call_command("migrate", verbosity=0)
        yield options


def main() -> bool:
    with set_up(__doc__) as options:
        make_projects(options.calls)
        return report(options.repeats)


if __name__ == "__main__":
    sys.exit(not main())
