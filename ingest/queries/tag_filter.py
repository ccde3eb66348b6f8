"""Which calls and rollups a scope's tags keep. Values of one key are alternatives, and every key must match."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.lookups import In
from django.db.models.sql.compiler import SQLCompiler

from ingest.models import Tag, TagCoreMember, TagSetMember, tag_id
from ingest.storage import sql
from ingest.storage.tags import CALLS_FOR_OWN_ROLLUPS, core_keys


def split_tag(written: str) -> tuple[str, str]:
    """The key and the value of `KEY:VALUE`."""
    key, _, value = written.partition(":")
    return key, value


def tags_by_key(tags: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for tag in tags:
        found[split_tag(tag)[0]].append(tag)
    return dict(found)


class EachOf(In):
    """As `__in` a subquery, but looked up one by one.

    PostgreSQL takes every set of tags for a busy one, and would sooner read the rollups of all.
    """

    def as_postgresql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> tuple[str, Sequence[object]]:
        (column, first), (subquery, rest) = compiler.compile(self.lhs), compiler.compile(self.rhs)
        return f"{column} = ANY(ARRAY{subquery})", (*first, *rest)


class _Sets(NamedTuple):
    """The sets of tags, or the cores, that have one of each group of `others`."""

    model: type[TagSetMember | TagCoreMember]
    project_id: int
    others: Sequence[Collection[int]]

    def with_one_of(self, tags: Collection[int]) -> QuerySet[Any, int]:
        return self.members(tags).filter(*map(self.has_one_of, self.others)).values_list("tag_set", flat=True)

    def has_one_of(self, tags: Collection[int]) -> Exists:
        return Exists(self.members(tags).filter(tag_set=OuterRef("tag_set")))

    def members(self, tags: Collection[int]) -> QuerySet[Any]:
        return self.model.objects.filter(project_id=self.project_id, tag_id__in=tags)


class TagFilter:
    def __init__(self, project_id: int, tags: Sequence[str]) -> None:
        written = tags_by_key(tags)
        by_key = [{tag_id(project_id, *split_tag(tag)) for tag in one} for one in written.values()]
        query = f"SELECT id, calls, has_rollups FROM {Tag._meta.db_table} WHERE id"
        stored = sql.select_among(query, set().union(*by_key))
        calls = {tag: count for tag, count, _ in stored}
        self._with_rollups = {tag for tag, _, has_rollups in stored if has_rollups}

        def calls_of(ids: Collection[int]) -> int:
            return sum(calls.get(tag, 0) for tag in ids)

        self._rarest, *self._others = sorted(by_key, key=calls_of)
        self._is_rare = calls_of(self._rarest) < CALLS_FOR_OWN_ROLLUPS
        self._sets = _Sets(TagSetMember, project_id, self._others)
        has_cores = self._others and core_keys(project_id, written) == written.keys()
        self._cores = _Sets(TagCoreMember, project_id, self._others) if has_cores else None

    def call_condition(self) -> Q:
        """The calls of a rare tag are looked up. Those of a common one are met soon enough in the order of time."""
        if self._is_rare:
            return Q(tag_set__in=self._sets.with_one_of(self._rarest))
        return Q(*map(self._sets.has_one_of, (self._rarest, *self._others)))

    def owners_with_days(self) -> Q:
        """Cores or, under one key, the tags that have rollups of their own. It is empty if there are none."""
        if self._cores:
            return Q(EachOf(F("owner"), self._cores.with_one_of(self._rarest)))
        return Q(owner__in=self._with_rollups) if self._with_rollups and not self._others else Q()

    def remaining_sets(self) -> QuerySet[Any, int] | None:
        """The sets of tags that hold all other calls."""
        rest = self._rarest if self._others else self._rarest - self._with_rollups
        return self._sets.with_one_of(rest) if rest and not self._cores else None

    def owners_among(self, tags: Collection[int]) -> dict[int, int]:
        """Under several keys: each core or set that it reads, with the one of these tags that it has."""
        sets = self._cores or self._sets
        return dict(sets.members(tags).filter(tag_set__in=sets.with_one_of(self._rarest)).values_list("tag_set", "tag"))
