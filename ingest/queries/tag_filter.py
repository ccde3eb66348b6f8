"""Which calls and rollups a scope's tags keep. Values of one key are alternatives, and every key must match."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.lookups import In
from django.db.models.sql.compiler import SQLCompiler

from ingest.models import Tag, TagSetMember, tag_id
from ingest.storage import sql
from ingest.storage.tags import CALLS_FOR_OWN_ROLLUPS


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


class TagFilter:
    def __init__(self, project_id: int, tags: Sequence[str]) -> None:
        self._project_id = project_id
        by_key = [{tag_id(project_id, *split_tag(tag)) for tag in one} for one in tags_by_key(tags).values()]
        query = f"SELECT id, calls, has_rollups FROM {Tag._meta.db_table} WHERE id"
        stored = sql.select_among(query, set().union(*by_key))
        calls = {tag: count for tag, count, _ in stored}
        self._with_rollups = {tag for tag, _, has_rollups in stored if has_rollups}

        def calls_of(ids: Collection[int]) -> int:
            return sum(calls.get(tag, 0) for tag in ids)

        self._rarest, *self._others = sorted(by_key, key=calls_of)
        self._is_rare = calls_of(self._rarest) < CALLS_FOR_OWN_ROLLUPS

    def call_condition(self) -> Q:
        """The calls of a rare tag are looked up. Those of a common one are met soon enough in the order of time."""
        if self._is_rare:
            return Q(tag_set__in=self._sets(self._rarest))
        return Q(*map(self._has_one_of, (self._rarest, *self._others)))

    def tags_with_rollups(self) -> set[int]:
        """Those that are read from their own rollups, which know nothing of other keys."""
        return set() if self._others else self._with_rollups

    def remaining_sets(self) -> QuerySet[TagSetMember, int] | None:
        """The sets of tags that hold all other calls."""
        rest = self._rarest - self.tags_with_rollups()
        return self._sets(rest) if rest else None

    def _sets(self, tags: Collection[int]) -> QuerySet[TagSetMember, int]:
        return self._members(tags).filter(*map(self._has_one_of, self._others)).values_list("tag_set", flat=True)

    def _has_one_of(self, tags: Collection[int]) -> Exists:
        return Exists(self._members(tags).filter(tag_set=OuterRef("tag_set")))

    def _members(self, tags: Collection[int]) -> QuerySet[TagSetMember]:
        return TagSetMember.objects.filter(project_id=self._project_id, tag_id__in=tags)
