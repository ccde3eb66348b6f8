"""The ledgers of a chart's buckets. A viewer's day is made of hours, too many to read anew after every replay."""

import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from threading import Lock

from msgspec.structs import replace

from ingest.models import Project
from ingest.models.packing import unpack_ledgers
from ingest.storage import ledgers
from ingest.storage.spans import Stretch
from prefixwatch.engine import merged
from prefixwatch.schema.ledger import Ledger

_MOST_KEPT = 5000
"""Ledgers, of some 5 KB each."""
_Versions = tuple[tuple[int, int], ...]
"""The id and the version of each of a bucket's books."""

_kept: dict[tuple[bytes, _Versions], list[Ledger]] = {}
_keeping = Lock()


def joined_ledgers(edges: Mapping[Project, Sequence[int]], stretches: Sequence[Stretch]) -> dict[int, list[Ledger]]:
    """For each project. The hours between two of its edges are added up, and kept until one of them is replayed."""
    projects = {project.pk: project for project in edges}
    found = ledgers.read(projects, [one for one in stretches if one[0] > 1])
    hours = ledgers.books_in(projects, [one for one in stretches if one[0] == 1])
    buckets: defaultdict[tuple[int, int], _Versions] = defaultdict(tuple)
    for project_id, hour, pk, version in hours.order_by("hour").values_list("project_id", "hour", "pk", "version"):
        buckets[project_id, bisect_right(edges[projects[project_id]], hour)] += ((pk, version),)
    keys = {(bytes(projects[project_id].hash_key), books): project_id for (project_id, _), books in buckets.items()}
    with _keeping:
        known = {key: _kept[key] for key in keys if key in _kept}
    missing = keys.keys() - known
    packed = ledgers.packed_by_id([pk for _, books in missing for pk, _ in books])
    for key in missing:
        parts = [one for pk, _ in key[1] if pk in packed for one in unpack_ledgers(packed[pk])]
        known[key] = [replace(one, sketch=None, examples={}) for one in merged(parts, sys.maxsize)]
    _keep(known)
    for key, project_id in keys.items():
        found[project_id] += known[key]
    return found


def _keep(used: Mapping[tuple[bytes, _Versions], list[Ledger]]) -> None:
    """Those that have gone unused the longest make room."""
    with _keeping:
        for key, joined in used.items():
            _kept.pop(key, None)
            _kept[key] = joined
        count = sum(map(len, _kept.values()))
        while count > _MOST_KEPT:
            count -= len(_kept.pop(next(iter(_kept))))
