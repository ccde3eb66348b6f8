"""Tags, and the sums of the calls that have them. They outlive the calls, as the other rollups do.

A call is summed once under its whole set of tags, however many it has, so any combination of filters has exact figures.
A tag with many calls has sums of its own as well, which spare its readers its many sets. So has a set's *core*, which
is the set without the keys that have many values: a team and a feature are then read without every customer.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import xor

from django.db import models

from ingest.models.groups import Finding, Series
from ingest.models.packing import digest_of
from ingest.models.projects import UNCHECKED, Project
from ingest.models.rollups import FindingRollup, TrafficRollup
from prefixwatch.schema.fingerprint import MAX_LABEL
from prefixwatch.schema.tags import MAX_TAG_KEY, MAX_TAG_VALUE


def tag_id(project_id: int, key: str, value: str) -> int:
    return digest_of(project_id, key, value)


def tag_set_id(project_id: int, tags: Mapping[str, str]) -> int | None:
    return digest_of(project_id, sorted(tags.items())) if tags else None


def core_id(tag_ids: Iterable[int]) -> int:
    return reduce(xor, tag_ids)


class Tag(models.Model):
    """One key with one value. No period or filter has more than its totals, so a ranking can pass over most tags."""

    TOTALS = ("calls", "spend_usd", "loss_usd")

    id = models.BigIntegerField(primary_key=True)
    project = models.ForeignKey(Project, models.DO_NOTHING, **UNCHECKED)
    key = models.CharField(max_length=MAX_TAG_KEY)
    value = models.CharField(max_length=MAX_TAG_VALUE)
    first_hour = models.IntegerField()
    last_hour = models.IntegerField()
    has_rollups = models.BooleanField()
    calls = models.BigIntegerField()
    spend_usd = models.FloatField()
    loss_usd = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["project", "key"], name="tags_by_key")]

    def __str__(self) -> str:
        """As a filter spells it."""
        return f"{self.key}:{self.value}"


class Member(models.Model):
    KEY = ("project_id", "tag_id", "tag_set")

    project = models.ForeignKey(Project, models.DO_NOTHING, **UNCHECKED)
    tag = models.ForeignKey(Tag, models.DO_NOTHING, **UNCHECKED)
    tag_set = models.BigIntegerField()

    class Meta:
        abstract = True


class TagSetMember(Member):
    pk = models.CompositePrimaryKey(*Member.KEY)


class TagCoreMember(Member):
    """A key may since have gained many values. Its older cores stay, as they still hold true for their other keys."""

    pk = models.CompositePrimaryKey(*Member.KEY)


class TagRollup(models.Model):
    """As a Rollup that is split by capability. A set of tags has hours, and a tag or a core has days as well."""

    KEY = ("project_id", "owner", "span", "hour", "series_id", "capability")

    project = models.ForeignKey(Project, models.DO_NOTHING, **UNCHECKED)
    owner = models.BigIntegerField()
    """The id of a set of tags, of a core, or of a tag that has rollups."""
    span = models.SmallIntegerField()
    hour = models.IntegerField()
    series = models.ForeignKey(Series, models.DO_NOTHING, **UNCHECKED)
    capability = models.CharField(max_length=MAX_LABEL, blank=True)

    class Meta:
        abstract = True


class TagTrafficRollup(TagRollup):
    pk = models.CompositePrimaryKey(*TagRollup.KEY)
    SUMS = TrafficRollup.SUMS


class TagFindingRollup(TagRollup):
    pk = models.CompositePrimaryKey(*TagRollup.KEY, "finding_id")
    finding = models.ForeignKey(Finding, models.DO_NOTHING, **UNCHECKED)
    SUMS = FindingRollup.SUMS


for _model in (TagTrafficRollup, TagFindingRollup):
    for _name in _model.SUMS:
        _model.add_to_class(_name, models.FloatField())
