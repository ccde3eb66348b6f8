"""Keeps calls that share a timestamp in the engine's order on disk, so that a look-up never reads all of them.

A rank is as long as an id, and most calls have their timestamp to themselves. So it is stored only where two meet.
"""

from collections import Counter
from collections.abc import Collection

from ingest.models import Progress
from ingest.storage import sql
from ingest.storage.archive import StoredCalls
from ingest.storage.index import EntriesOfCall, rank_entries
from ingest.storage.progress import commit
from prefixwatch.engine import CallMaker
from prefixwatch.schema.catalog import Catalog
from prefixwatch.schema.fingerprint import Fingerprint

# One call at each timestamp tells of all: either it is alone, or all have their ranks.
# The order leaves the planner one index to choose.
_ONE_AT = """SELECT id FROM ingest_call
    WHERE (micros, project_id) >= (CAST(value AS bigint), %s) AND micros <= CAST(value AS bigint)
    ORDER BY micros, project_id LIMIT 1"""


def need_room(project_id: int, archive: StoredCalls, calls: Collection[Fingerprint]) -> bool:
    """Whether these new calls meet one without a rank in the archive. Analysis must then wait for `make_room`."""
    timestamps = {call.micros for call in calls if call.micros <= archive.latest_micros}
    return any(call.rank is None for call in _one_at_each(project_id, timestamps).values())


def make_room(progress: Progress, archive: StoredCalls, calls: Collection[Fingerprint]) -> set[int]:
    """Ranks the stored calls that these new ones meet, and gives the timestamps at which new calls need a rank.

    Calls of all lanes count, since the replay takes them in one order.
    """
    counts = Counter(call.micros for call in calls)
    stored = _one_at_each(progress.project_id, counts)
    if alone := {name: call for name, call in stored.items() if call.rank is None}:
        maker = CallMaker(Catalog())
        loaded = archive.load(alone).items()
        ranked = [alone[name]._replace(rank=maker.make(call).position.rank) for name, (call, _) in loaded]
        with commit(progress):
            ranks = [(one.rank, one.row_id) for one in ranked]
            sql.execute_each("UPDATE ingest_call SET rank = %s WHERE id = %s", ranks)
            rank_entries(ranked)
    return {micros for micros, count in counts.items() if count > 1} | {call.micros for call in stored.values()}


def _one_at_each(project_id: int, timestamps: Collection[int]) -> dict[str, EntriesOfCall]:
    found = sql.among(f"SELECT ({_ONE_AT}) FROM {sql.json_list()}")
    query = f"SELECT name, id, micros, rank, entry_keys FROM ingest_call WHERE project_id + 0 = %s AND id {found}"
    rows = sql.select(query, project_id, project_id, sql.as_json(list(timestamps))) if timestamps else []
    return {name: EntriesOfCall(*columns) for name, *columns in rows}
