"""Keeps the ledgers that pages have read, since a replay changes only a few of a period's books."""

import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from threading import Lock

from ingest.models import Project
from ingest.models.packing import unpack_ledgers
from ingest.storage import ledgers
from ingest.storage.spans import Stretch
from prefixwatch.engine import merged
from prefixwatch.schema.ledger import Ledger

_MOST_KEPT = 8000
"""Ledgers, of about 10 KB each."""
_Books = tuple[tuple[int, int], ...]
"""The id and the version of each."""

_kept: dict[tuple[bytes, _Books], list[Ledger]] = {}
_keeping = Lock()


def kept_ledgers(edges: Mapping[Project, Sequence[int]], stretches: Sequence[Stretch]) -> dict[int, list[Ledger]]:
    """For each project. The hours between two of its edges, if it has any, are added up: a viewer's day has 24."""
    projects = {project.pk: project for project in edges}
    books = ledgers.books_in(projects, stretches).order_by("hour")
    bundles: defaultdict[tuple[int, int, int], _Books] = defaultdict(tuple)
    for project_id, span, hour, pk, version in books.values_list("project_id", "span", "hour", "pk", "version"):
        own = edges[projects[project_id]]
        bundles[project_id, span, bisect_right(own, hour) if own and span == 1 else hour] += ((pk, version),)
    keys = {(bytes(projects[project_id].hash_key), one): project_id for (project_id, _, _), one in bundles.items()}
    with _keeping:
        known = {key: _kept[key] for key in keys if key in _kept}
    missing = keys.keys() - known
    packed = ledgers.packed_by_id([pk for _, bundle in missing for pk, _ in bundle])
    for key in missing:
        parts = [one for pk, _ in key[1] if pk in packed for one in unpack_ledgers(packed[pk])]
        known[key] = merged(parts, sys.maxsize)
    _keep(known)
    found: dict[int, list[Ledger]] = {project_id: [] for project_id in projects}
    for key, project_id in keys.items():
        found[project_id] += known[key]
    return found


def _keep(used: Mapping[tuple[bytes, _Books], list[Ledger]]) -> None:
    """Those that have gone unused the longest make room."""
    with _keeping:
        for key, bundle in used.items():
            _kept.pop(key, None)
            _kept[key] = bundle
        count = sum(map(len, _kept.values()))
        while count > _MOST_KEPT:
            count -= len(_kept.pop(next(iter(_kept))))
