"""A large project: its pages, ingestion and disk, with 100,000 customers, 5 teams and 8 features over 30 days.

    python -m benchmarks.tags [--postgresql] [--calls 1000000]

The calls are those of pages_traffic.py. A conversation's customer is drawn so that the nth largest has 1/n of the
largest's calls, and 100,000 calls among them have one customer each, so that every customer occurs. The pages and
API reads of pages.py are measured too, and in the same way. Then a real server takes in the standard traffic, tagged,
on that project and on an empty database, as in ingest.py. Exits with 1 if a target is missed.
"""

import json
import sys
from contextlib import ExitStack
from random import Random
from typing import TYPE_CHECKING, Any

from django.db import connection
from django.utils import timezone

from benchmarks import pages, workload
from benchmarks.ingest import Bench, cost_ratio
from benchmarks.rounds import Rounds
from benchmarks.storage import Storage, open_storage
from prefixwatch.times import DAY_MICROS

if TYPE_CHECKING:
    from benchmarks.pages_traffic import Labeller
    from ingest.models import Project

CUSTOMERS = 100_000
MOST_COST_RATIO = 1.3
_UNTAGGED_CALLS, _INGESTED_CALLS = 20_000, 40_000
_TABLES = [f"ingest_tag{name}" for name in ("", "setmember", "coremember", "trafficrollup", "findingrollup")]


def tagger(calls: int) -> "Labeller":
    every = max(1, calls // CUSTOMERS)

    def tagged(number: int, labels: dict[str, Any]) -> dict[str, Any]:
        chance = Random(labels["conversation"])
        customer = int(CUSTOMERS ** chance.random()) if number % every else number // every + 1
        tags = {"customer": f"c{customer}", "team": f"t{customer % 5}", "feature": f"f{chance.randrange(8)}"}
        return labels | {"tags": tags}

    return tagged


def make_project(calls: int) -> "Project":
    from django.contrib.auth.models import User

    from benchmarks.pages_traffic import fill, seeds
    from dashboard.teams import operations
    from ingest.models import Project

    if kept := Project.objects.filter(name="Tagged").first():
        return kept
    team = operations.create_team("Benchmark", User.objects.create_user("owner"))
    plain, tagged = (operations.add_project(team, name)[0] for name in ("Plain", "Tagged"))
    conversations, backend = seeds(plain), pages.database_process()
    for project, count, relabel in ((plain, min(calls, _UNTAGGED_CALLS), None), (tagged, calls, tagger(calls))):
        before = pages.cpu_seconds(backend)
        fill(project, conversations, count, relabel)
        micros = 1e6 * (pages.cpu_seconds(backend) - before) / count
        print(f"{project.name}: {micros:.0f} µs of CPU to copy and write a call")
    print(f"Tags take {bytes_of_tags() / calls:.0f} bytes a call", flush=True)
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")  # as autovacuum would have done over the month
    return tagged


def bytes_of_tags() -> int:
    from ingest.storage import sql

    if sql.on_postgresql():
        query, names = "SELECT pg_total_relation_size(%s)", (*_TABLES, "calls_by_tag_set")
    else:
        query, names = "SELECT SUM(pgsize) FROM dbstat WHERE name = %s", (*_TABLES, "calls_by_tag_set", "tags_by_key")
    return sum(sql.select(query, name)[0][0] for name in names)


def addresses(project: "Project") -> dict[str, str]:
    month, ranking = "?period=30d", "tags/?period=30d&key=customer"
    paths = {
        **{f"customers by {sort}": f"{ranking}&sort={sort}" for sort in ("spend", "avoidable")},
        "customers, last day": "tags/?period=24h&key=customer",
        "customers, page 10": f"{ranking}&page=10",
        "customers, search": f"{ranking}&find=c777",
        "customers of a team": f"{ranking}&tag=team:t1",
        "customers of one agent": f"{ranking}&agent=research-assistant-eu",
        "teams": f"tags/{month}&key=team",
        "features of a team": f"tags/{month}&key=feature&tag=team:t1",
        "features of a customer": f"tags/{month}&key=feature&tag=customer:c1",
        "filter menu": f"choices/{month}&dimension=tag",
        "filter menu, search": f"choices/{month}&dimension=tag&q=c777",
    }
    for name, tags in {
        "no tag": "",
        "largest customer": "&tag=customer:c1",
        "small customer": "&tag=customer:c777",
        "team": "&tag=team:t1",
        "team and feature": "&tag=team:t1&tag=feature:f1",
    }.items():
        paths |= {f"overview, {name}": month + tags, f"calls, {name}": f"calls/{month}{tags}"}
    reads = {
        "API, breakdown by customer": f"/api/v1/breakdown{month}&by=tag&tag_key=customer",
        "API, plan of a team": f"/api/v1/plan{month}&tag=team:t1",
    }
    return {name: f"/p/{project.pk}/{path}" for name, path in paths.items()} | reads


def ingestion_ratio(project: "Project", storage: Storage) -> float:
    """The calls follow on from the project's last, at its own rate."""
    from benchmarks.pages_traffic import DAYS
    from dashboard.alerts.evaluation import evaluate_project
    from ingest import keys
    from ingest.models import Key

    evaluate_project(project.pk, timezone.now())  # or the alerts would count the whole fill during the measurement
    tagged, progress = tagger(2 * CUSTOMERS), project.progress
    progress.refresh_from_db()
    rounds = Rounds([json.dumps(tagged(1, json.loads(line))).encode() for line in workload.lines(17)])
    key, token = (keys.issue(project, kind)[1] for kind in (Key.Kind.INGEST, Key.Kind.READ))
    span = min(rounds.span, DAYS * DAY_MICROS * len(rounds.calls) // progress.analysed)
    with ExitStack() as stack:
        empty = Bench(stack, rounds, open_storage(stack, bool(storage.database)))
        full = Bench(stack, rounds, storage, ({"key": key, "dsn": "", "read_token": token}, progress.latest_micros))
        return cost_ratio(empty, full, _INGESTED_CALLS, span)


def main() -> bool:
    with pages.set_up(__doc__) as options:
        project = make_project(options.calls)
        slowest = pages.slowest_of(project, pages.addresses(project) | addresses(project), options.repeats)
        are_pages_quick, ratio = pages.verdict(slowest), ingestion_ratio(project, options.storage)
        print(f"Ingestion costs {ratio:.2f} times that on an empty database; the target is {MOST_COST_RATIO}.")
        return are_pages_quick and ratio <= MOST_COST_RATIO


if __name__ == "__main__":
    sys.exit(not main())
