"""A project's tags, and the values of one key in order of a figure."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from operator import itemgetter
from typing import NamedTuple, cast

from django.db.models import QuerySet, Value
from django.db.models.functions import Concat

from ingest.models import Tag, tag_id
from ingest.queries.figures import Figures, breakdown_by_owner
from ingest.queries.scope import Scope
from ingest.queries.tag_filter import TagFilter, split_tag, tags_by_key
from ingest.storage import sql
from ingest.storage.rollups import NOTHING
from ingest.storage.tags import core_keys

_FIRST_CANDIDATES, _LARGEST_BATCH = 2000, 4000
_WITHOUT_ROLLUPS = "SELECT id FROM ingest_tag WHERE NOT has_rollups AND id"
_MEMBERS = "SELECT tag_set, tag_id FROM ingest_tagsetmember WHERE project_id = %s AND tag_id"
_NEXT_KEY = "SELECT MIN(key) FROM ingest_tag WHERE project_id = %s AND key >"
_KEYS = f"""WITH RECURSIVE keys(name) AS (
    {_NEXT_KEY} '' UNION ALL SELECT ({_NEXT_KEY} name) FROM keys WHERE name IS NOT NULL
) SELECT name FROM keys WHERE name IS NOT NULL LIMIT %s"""


class Order(NamedTuple):
    figures: tuple[str, ...]
    """Those whose sum is ranked."""
    ceiling: str
    """The one of Tag.TOTALS that it cannot exceed."""


TAG_ORDERS = {
    "spend": Order(("cost_usd", "output_usd"), "spend_usd"),
    "avoidable": Order(("avoidable_usd",), "loss_usd"),
    "calls": Order(("calls",), "calls"),
}


def tag_keys(project_id: int, most: int) -> list[str]:
    """In alphabetical order. It steps from key to key, where DISTINCT would read every value."""
    return [key for (key,) in sql.select(_KEYS, project_id, project_id, most)]


def busiest_tags(scope: Scope, search: str, most: int) -> list[str]:
    """As KEY:VALUE, by their calls of all time. The scope's filters play no part."""
    tags = _seen_around(scope)
    if search:
        tags = tags.alias(written=Concat("key", Value(":"), "value")).filter(written__icontains=search)
    return [str(tag) for tag in tags.only("key", "value").order_by("-calls", "pk")[:most]]


def ranked_values(scope: Scope, key: str, order: Order, most: int, search: str = "") -> list[str]:
    """The values with the largest figures in the scope, exactly.

    They are summed in the order of their totals of all time, until no total that is left could earn a place.
    """
    candidates, size = _candidates(scope, key, order, search), most + most // 4
    best: list[tuple[str, float]] = []

    def could_place(candidate: tuple[str, float]) -> bool:
        return len(best) < most or candidate[1] > best[-1][1]

    while batch := [value for value, _ in takewhile(could_place, islice(candidates, min(size, _LARGEST_BATCH)))]:
        sums = _sums_by_value(scope, key, batch, {"calls", *order.figures})
        best += [
            (value, round(sum(getattr(sums[value], name) for name in order.figures), 9))
            for value in batch
            if value in sums and sums[value].calls > NOTHING
        ]
        # A stable sort: equal figures keep the candidates' order, and so pages never overlap.
        best, size = sorted(best, key=itemgetter(1), reverse=True)[:most], size * 4
    return [value for value, _ in best]


def figures_by_value(scope: Scope, key: str, values: Sequence[str], only: Collection[str]) -> dict[str, Figures]:
    sums = _sums_by_value(scope, key, values, only) if values else {}
    return {value: sums.get(value, Figures()) for value in values}


def _seen_around(scope: Scope) -> QuerySet[Tag]:
    hours = scope.hours
    return Tag.objects.filter(project_id=scope.project_id, last_hour__gte=hours.start, first_hour__lt=hours.stop)


def _candidates(scope: Scope, key: str, order: Order, search: str) -> Iterator[tuple[str, float]]:
    tags = _seen_around(scope).filter(key=key, **{"value__icontains": search} if search else {})
    if wanted := tags_by_key(scope.filters.get("tag", ())).get(key):
        tags = tags.filter(pk__in=[tag_id(scope.project_id, *split_tag(tag)) for tag in wanted])
    rows = tags.order_by(f"-{order.ceiling}", "-calls", "pk").values_list("value", order.ceiling)
    most, seen = _FIRST_CANDIDATES, set[str]()
    while True:  # no offset, since calls that arrive meanwhile change the order
        found = dict(rows[:most])
        yield from (row for row in found.items() if row[0] not in seen)
        if len(found) < most:
            return
        most, seen = most * 8, seen | found.keys()


def _sums_by_value(scope: Scope, key: str, values: Sequence[str], only: Collection[str]) -> dict[str, Figures]:
    """A value is read from rollups of its own, or from those of each of its sets or cores."""
    others = [tag for tag in scope.filters.get("tag", ()) if split_tag(tag)[0] != key]
    owned = {tag_id(scope.project_id, key, value): value for value in values}
    if not others:
        small = {tag: owned[tag] for (tag,) in sql.select_among(_WITHOUT_ROLLUPS, owned)}
        return breakdown_by_owner(_under(scope, key, values, []), owned | _sets_of(scope, small), only)
    if not core_keys(scope.project_id, [key]):
        return _sums_of_many_values(scope, key, owned, others, only)
    narrowed = _under(scope, key, values, others)
    owners = cast(TagFilter, narrowed.tag_filter).owners_among(owned)
    return breakdown_by_owner(narrowed, {owner: owned[tag] for owner, tag in owners.items()}, only)


def _sums_of_many_values(
    scope: Scope, key: str, owned: dict[int, str], others: Sequence[str], only: Collection[str]
) -> dict[str, Figures]:
    """Other keys rule out a value's own rollups, so they are dropped where they keep all its calls, as a team may."""
    of_sets = _sets_of(scope, owned)
    kept = set(cast(TagFilter, _under(scope, key, owned.values(), others).tag_filter).remaining_sets() or ())
    present = {value for tag_set, value in of_sets.items() if tag_set in kept}
    narrowed = {value for tag_set, value in of_sets.items() if tag_set not in kept}
    found: dict[str, Figures] = {}
    for some, further in ((present - narrowed, ()), (present & narrowed, others)):
        if some:
            found |= breakdown_by_owner(_under(scope, key, some, further), owned | of_sets, only)
    return found


def _sets_of(scope: Scope, values: dict[int, str]) -> dict[int, str]:
    """From values by the ids of their tags to values by those of their sets."""
    return {tag_set: values[tag] for tag_set, tag in sql.select_among(_MEMBERS, values, scope.project_id)}


def _under(scope: Scope, key: str, values: Collection[str], others: Sequence[str]) -> Scope:
    return replace(scope, filters={**scope.filters, "tag": [*others, *(f"{key}:{value}" for value in values)]})
