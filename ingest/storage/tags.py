"""Adds tagged calls to their tags' sums, and takes them out again. ingest.models.tags explains the tables."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ingest.models import (
    Member,
    Tag,
    TagCoreMember,
    TagFindingRollup,
    TagRollup,
    TagSetMember,
    TagTrafficRollup,
    core_id,
    tag_id,
)
from ingest.models.packing import unpack_names
from ingest.storage import sql
from ingest.storage.rollups import SPANS, Placement, Rows, add_rows, amounts_of
from prefixwatch.engine import measure
from prefixwatch.schema.result import NO_CAPABILITY, Result
from prefixwatch.times import HOUR_MICROS

CALLS_FOR_OWN_ROLLUPS = 5000
"""Up to here, the rows of a tag's sets are few enough to read for every figure of a page."""
MOST_CORE_VALUES = 100
"""A key with more values is left out of cores. It must never rise, as the cores that lack the key would not count."""

_KEYS: dict[type[TagTrafficRollup | TagFindingRollup], tuple[str, ...]] = {
    TagTrafficRollup: TagRollup.KEY,
    TagFindingRollup: (*TagRollup.KEY, "finding_id"),
}
_TAG_COLUMNS = ("id", "project_id", "key", "value", "has_rollups", "first_hour", "last_hour", *Tag.TOTALS)
_ADD_TO_TAG = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" + f" + ingest_tag.{name}" * (name in Tag.TOTALS) for name in _TAG_COLUMNS[4:]
)


def core_keys(project_id: int, keys: Collection[str]) -> set[str]:
    """Those that have few values."""
    # In order: asked for one key's rows, PostgreSQL would expect many of them, and scan the table.
    beyond = "SELECT key FROM ingest_tag WHERE project_id = %s AND key >= asked.value ORDER BY key LIMIT 1 OFFSET %s"
    query = f"SELECT value FROM {sql.json_list()} asked WHERE COALESCE(({beyond}), '') != value"
    return {key for (key,) in sql.select(query, sql.as_json(list(keys)), project_id, MOST_CORE_VALUES)}


@dataclass(slots=True)
class _Totals:
    first_hour: int
    last_hour: int
    calls: int = 0
    spend_usd: float = 0.0
    loss_usd: float = 0.0


class TagTally:
    def __init__(self, project_id: int) -> None:
        self._project_id = project_id
        self._members: dict[int, dict[int, tuple[str, str]]] = {}
        """By set of tags, and then by the tag's id."""
        self._totals: dict[int, _Totals] = {}
        self._traffic: Rows = defaultdict(dict)
        self._findings: Rows = defaultdict(dict)

    def add(self, result: Result, place: Placement, sign: int = 1) -> None:
        if place.tag_set is None:
            return
        hour, measures = place.charted_micros // HOUR_MICROS, measure(result)
        for capabilities, finding_id, names, amounts in amounts_of(result, measures, place):
            among = unpack_names(capabilities) or (NO_CAPABILITY,)
            share = sign / len(among)
            for capability in among:
                key = (self._project_id, place.tag_set, 1, hour, place.series_id, capability)
                row = self._traffic[key] if finding_id is None else self._findings[(*key, finding_id)]
                for name, amount in zip(names, amounts, strict=True):
                    if amount:
                        row[name] = row.get(name, 0.0) + amount * share
        loss_usd = sum(max(its.usd, 0) for _, its in measures.findings)
        for tag in self._members_of(place.tag_set, result.tags):
            totals = self._totals.get(tag) or self._totals.setdefault(tag, _Totals(hour, hour))
            totals.first_hour, totals.last_hour = min(totals.first_hour, hour), max(totals.last_hour, hour)
            totals.calls += sign
            totals.spend_usd += sign * (measures.usage.cost_usd + measures.usage.output_usd)
            totals.loss_usd += sign * loss_usd

    def save(self) -> None:
        if not self._members:
            return
        with_rollups, cores = self._save_tags(), self._cores()
        self._save_members(TagSetMember, self._members)
        self._save_members(TagCoreMember, {core_id(tags): tags for tags in cores.values()})
        owners: dict[object, set[int]] = {one: with_rollups.intersection(tags) for one, tags in self._members.items()}
        for tag_set, tags in cores.items():
            owners[tag_set].add(core_id(tags))
        for (model, key), rows in zip(_KEYS.items(), (self._traffic, self._findings), strict=True):
            own: Rows = defaultdict(dict)
            for (project_id, tag_set, _, hour, *rest), sums in rows.items():
                for owner in owners[tag_set]:
                    for span in SPANS:
                        row = own[project_id, owner, span, hour - hour % span, *rest]
                        for name, amount in sums.items():
                            row[name] = row.get(name, 0.0) + amount
            add_rows(model, key, rows | own)

    def _members_of(self, tag_set: int, tags: Mapping[str, str]) -> Mapping[int, tuple[str, str]]:
        if tag_set not in self._members:
            self._members[tag_set] = {tag_id(self._project_id, *pair): pair for pair in tags.items()}
        return self._members[tag_set]

    def _cores(self) -> dict[int, list[int]]:
        """By set of tags. A core takes two tags: that of one would have the tag's own id."""
        kept = core_keys(self._project_id, {key for tags in self._members.values() for key, _ in tags.values()})
        cores = {one: [tag for tag, (key, _) in tags.items() if key in kept] for one, tags in self._members.items()}
        return {tag_set: tags for tag_set, tags in cores.items() if len(tags) > 1}

    def _save_members(self, model: type[Member], tags_of: Mapping[int, Collection[int]]) -> None:
        rows = [(self._project_id, tag, tag_set) for tag_set, tags in tags_of.items() for tag in tags]
        sql.merge(model, Member.KEY, rows, "ON CONFLICT DO NOTHING")

    def _save_tags(self) -> set[int]:
        """Gives the ids of those that have rollups of their own."""
        query = "SELECT id, has_rollups, calls, first_hour, last_hour FROM ingest_tag WHERE id"
        stored = {tag: rest for tag, *rest in sql.select_among(query, self._totals)}
        pairs = {tag: pair for tags in self._members.values() for tag, pair in tags.items()}
        rows, with_rollups = [], set()
        for tag, new in self._totals.items():
            had_rollups, calls, first, last = stored.get(tag, (False, 0, new.first_hour, new.last_hour))
            if calls + new.calls >= CALLS_FOR_OWN_ROLLUPS or had_rollups:
                with_rollups.add(tag)
                if not had_rollups:
                    self._start_rollups(tag)
            hours = min(first, new.first_hour), max(last, new.last_hour)
            totals = (getattr(new, name) for name in Tag.TOTALS)
            rows.append((tag, self._project_id, *pairs[tag], tag in with_rollups, *hours, *totals))
        sql.merge(Tag, _TAG_COLUMNS, rows, _ADD_TO_TAG)
        return with_rollups

    def _start_rollups(self, tag: int) -> None:
        """Sums up the tag's past from its sets, so that it is whole however late the tag grew."""
        for model, key in _KEYS.items():
            table, rest = model._meta.db_table, ", ".join(key[4:])
            for span in SPANS:
                start = f"hour / {span} * {span}"
                statement = f"""INSERT INTO {table} ({", ".join((*key, *model.SUMS))})
                    SELECT project_id, %s, {span}, {start}, {rest}, {", ".join(f"SUM({name})" for name in model.SUMS)}
                    FROM {table} WHERE project_id = %s
                    AND owner IN (SELECT tag_set FROM ingest_tagsetmember WHERE project_id = %s AND tag_id = %s)
                    GROUP BY project_id, {start}, {rest}"""
                sql.execute(statement, tag, self._project_id, self._project_id, tag)
