"""Sums over a scope, from rollups and ledgers. Every page and report takes its figures from here, so they agree."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

from django.db.models import Case, F, IntegerField, OuterRef, Q, QuerySet, Subquery, When

from ingest.dimensions import BREAKDOWNS, SERIES_LABELS
from ingest.models import Finding, FindingRollup, Project, TagFindingRollup, TagTrafficRollup, TrafficRollup
from ingest.queries.saving_sums import replayed_sums
from ingest.queries.scope import Scope
from ingest.queries.tag_filter import EachOf
from ingest.storage import sql
from ingest.storage.spans import Stretch, stretches_between

_DECIMALS = 9
_AVOIDABLE = f"FILTER (WHERE kind = '{Finding.Kind.LOSS}' AND status != '{Finding.Status.EXPECTED}')"
_EXPECTED = f"FILTER (WHERE kind = '{Finding.Kind.LOSS}' AND status = '{Finding.Status.EXPECTED}')"
_FROM_TRAFFIC = {name: f"SUM({name})" for name in TrafficRollup.SUMS}
_FROM_LOSSES = {
    "lost_tokens": f"SUM(tokens) {_AVOIDABLE}",
    "avoidable_usd": f"SUM(usd) {_AVOIDABLE}",
    "estimated_usd": f"SUM(estimated_usd) {_AVOIDABLE}",
    "unpriced_tokens": f"SUM(unpriced_tokens) {_AVOIDABLE}",
    "expected_usd": f"SUM(usd) {_EXPECTED}",
}
_FROM_FINDINGS = {f"finding_{name}": f"SUM({name})" for name in FindingRollup.SUMS} | _FROM_LOSSES
_COLUMNS = {
    name: f"series__{name}" if name in SERIES_LABELS else name for name in (*BREAKDOWNS, "hour", "project", "owner")
}
_FINDING_COLUMNS = {"finding": "finding_id", "cause": "finding__cause"}
ROLLUP_FIGURES = (*_FROM_TRAFFIC, "avoidable_usd", "unpriced_tokens")
"""For `only`: those of traffic and its losses, which need no replay."""
SPEND_FIGURES = (
    "cost_usd", "output_usd", "calls", "failed", "costed", "unpriced", "unreported", "output_reported", "output_costed",
    "cost_estimated", "output_estimated",
)  # fmt: skip
"""What `total_usd` and its caveats follow from, for `only`."""

Key = tuple[Any, ...]


@dataclass(slots=True)
class Figures:
    """Sums of prefixwatch.engine.measures, which says what those up to `load_usd` mean.

    By capability, a call and its tokens are split evenly among those usable in it, and a change and its cost among
    those that it is blamed on. So counts can be fractions, and every breakdown sums to the total.
    """

    calls: float = 0
    failed: float = 0
    unreported: float = 0
    unpriced: float = 0
    costed: float = 0
    input_tokens: float = 0
    read_tokens: float = 0
    written_tokens: float = 0
    cost_usd: float = 0
    saved_usd: float = 0
    output_reported: float = 0
    output_costed: float = 0
    output_tokens: float = 0
    reasoning_tokens: float = 0
    output_usd: float = 0
    cost_estimated: float = 0
    output_estimated: float = 0
    breaks: float = 0
    drifts: float = 0
    violations: float = 0
    allowed: float = 0
    handoffs: float = 0
    allowed_usd: float = 0
    loads: float = 0
    load_usd: float = 0
    miss_no_breakpoint: float = 0
    miss_too_short: float = 0
    miss_expired: float = 0
    miss_break: float = 0
    miss_lookback: float = 0
    miss_concurrent: float = 0
    miss_cold: float = 0
    miss_provider: float = 0

    finding_calls: float = 0
    finding_tokens: float = 0
    finding_usd: float = 0
    finding_estimated_usd: float = 0
    finding_unpriced_tokens: float = 0
    """These five are of findings of any kind and status, and are meant for a breakdown by finding."""
    lost_tokens: float = 0
    avoidable_usd: float = 0
    """Over breaks and drift. From here on, findings marked expected are left out."""
    estimated_usd: float = 0
    """The part of `avoidable_usd` that is an estimate."""
    unpriced_tokens: float = 0
    """The part of `lost_tokens` that has no price, and so is missing from `avoidable_usd`."""
    expected_usd: float = 0
    """What the findings marked expected lost."""
    possible_saving_usd: float = 0
    """What the scope's plan saves beyond `avoidable_usd`."""
    planned_input_tokens: float = 0
    planned_read_tokens: float = 0
    """With that plan carried out. Both are 0 where the replay cannot tell."""
    realised_usd: float = 0
    """What the calls since verified fixes would have cost with the faults, less what they cost."""
    promised_usd: float = 0
    """What the plan had promised for those fixes, at its rate per call."""

    @property
    def total_usd(self) -> float:
        """All spend that is known, on input and on output."""
        return round(self.cost_usd + self.output_usd, _DECIMALS)

    @property
    def total_unpriced(self) -> float:
        """Above zero if `total_usd` leaves something out for want of a price. A call may count twice."""
        return min(self.unpriced, round(self.calls - self.costed, 6)) + self.output_unpriced

    @property
    def total_unreported(self) -> float:
        """Likewise for want of usage. A call that cannot have read the cache has a cost without saying so."""
        return min(self.unreported, round(self.calls - self.costed, 6)) + self.output_unreported

    @property
    def total_estimated(self) -> float:
        """At least this many calls have an estimate in `total_usd`."""
        return max(self.cost_estimated, self.output_estimated)

    @property
    def output_unreported(self) -> float:
        return round(self.calls - self.failed - self.output_reported, 6)

    @property
    def output_unpriced(self) -> float:
        return round(self.output_reported - self.output_costed, 6)

    @property
    def usd_per_call(self) -> float | None:
        """Of input, over the calls whose cost is known."""
        return self.cost_usd / self.costed if self.costed >= 1 else None

    @property
    def hit_rate(self) -> float | None:
        return self.read_tokens / self.input_tokens if self.input_tokens >= 1 else None

    @property
    def is_saving_unknown(self) -> bool:
        """The replay does not cover these calls."""
        return bool(self.calls) and not (self.possible_saving_usd or self.planned_input_tokens)

    @property
    def achievable_rate(self) -> float | None:
        """The hit rate with the plan carried out, and with the breaks and drift of unpriced calls mended too."""
        tokens = self.planned_input_tokens
        return min(1, max(0, self.planned_read_tokens + self.unpriced_tokens) / tokens) if tokens >= 1 else None

    @classmethod
    def total(cls, parts: Iterable["Figures"]) -> "Figures":
        columns = zip(*map(_every_figure, parts), strict=True)
        return cls(*(round(total, _DECIMALS) if total else 0 for total in map(sum, columns)))


_every_figure = attrgetter(*(one.name for one in fields(Figures)))


def totals(scope: Scope, only: Collection[str] | None = None) -> Figures:
    return breakdown(scope, only=only).get((), Figures())


def breakdown(
    scope: Scope, *by: str, only: Collection[str] | None = None, findings: Q | None = None
) -> dict[Key, Figures]:
    """Figures for each combination of values that has any.

    `by` takes BREAKDOWNS, `project`, `hour` (since 1970), and `finding` (its id) or `cause`, which have only
    the figures from `finding_calls` on. `only` names the figures to fetch, and is the way to make a long series quick.
    `findings` narrows the findings that count, as in Q(finding__cause="tools.added").
    """
    start, end = scope.hours.start, scope.hours.stop
    stretches = [(1, start, end)] if "hour" in by else stretches_between([start, end])
    found: defaultdict[Key, Figures] = defaultdict(Figures)
    for name, key, amount in _sums(scope, stretches, by, only, findings):
        setattr(found[key], name, amount)
    for name, key, amount in replayed_sums(scope, stretches, by, only, findings):
        setattr(found[key], name, getattr(found[key], name) + amount)
    return dict(found)


def breakdown_by_owner(scope: Scope, values: Mapping[int, str], only: Collection[str]) -> dict[str, Figures]:
    """Under tags, the figures of their rollups. `values` says under what to add up those of each owner."""
    found: defaultdict[str, Figures] = defaultdict(Figures)
    stretches = stretches_between([scope.hours.start, scope.hours.stop])
    for name, (value,), amount in _sums(
        scope, stretches, ["owner"], only, None, key_of=lambda key: (values.get(*key),)
    ):
        if value is not None:  # or the set has only just arrived
            setattr(found[value], name, amount)
    return dict(found)


def timeline(
    scope: Scope, edges: Sequence[int], *by: str, only: Collection[str] | None, findings: Q | None = None
) -> dict[Key, list[Figures]]:
    """A breakdown with figures for each stretch between two `edges`: hours that take the place of the period."""
    found: defaultdict[Key, list[Figures]] = defaultdict(lambda: [Figures() for _ in edges[1:]])
    for name, key, amount in _sums(scope, stretches_between(edges), by, only, findings, _place_among(edges)):
        setattr(found[key[:-1]][key[-1]], name, amount)
    for name, key, amount in replayed_sums(scope, stretches_between(edges), (*by, "hour"), only, findings, edges):
        if edges[0] <= key[-1] < edges[-1]:
            figures = found[key[:-1]][bisect_right(edges, key[-1]) - 1]
            setattr(figures, name, getattr(figures, name) + amount)
    return dict(found)


def extents(project_ids: Collection[int]) -> dict[int, range]:
    """For each of the projects that has calls, the hours from the first to the last."""
    hours = TrafficRollup.objects.filter(project_id=OuterRef("pk"), by_capability__in=[False], span=1).values("hour")
    ends = Project.objects.filter(pk__in=project_ids).values_list(
        "pk", Subquery(hours.order_by("hour")[:1]), Subquery(hours.order_by("-hour")[:1])
    )
    return {pk: range(first, last + 1) for pk, first, last in ends if first is not None}


def _place_among(edges: Sequence[int]) -> Case:
    """Which stretch a row's hour is in. Most are of one length, so a few divisions serve."""
    cases, place = [], 0
    for length, run in groupby(end - start for start, end in pairwise(edges)):
        first, place = place, place + len(list(run))
        cases.append(When(hour__lt=edges[place], then=first + (F("hour") - edges[first]) / length))
    return Case(*cases, output_field=IntegerField())


def _sums(
    scope: Scope,
    stretches: Sequence[Stretch],
    by: Sequence[str],
    only: Collection[str] | None,
    findings: Q | None,
    *further: Case,
    key_of: Callable[[Key], Key] = tuple,
) -> Iterator[tuple[str, Key, float]]:
    """Each figure's name, with the values of `by` and `further`, and the sum for them unless that is nothing."""
    columns: list[F | Case] = [*(F((_COLUMNS | _FINDING_COLUMNS)[name]) for name in by), *further]
    traffic, of_findings = (TagTrafficRollup, TagFindingRollup) if scope.tag_filter else (TrafficRollup, FindingRollup)
    shares: QuerySet[Any] = of_findings.objects.filter(findings or Q())
    if only is None or _FROM_LOSSES.keys() & only:
        shares = shares.annotate(kind=F("finding__kind"), status=F("finding__status"))
    sources = [(shares, _FROM_FINDINGS)]
    if _FINDING_COLUMNS.keys().isdisjoint(by):
        sources.append((traffic.objects.all(), _FROM_TRAFFIC))
    for rollups, available in sources:
        names = [name for name in available if only is None or name in only]
        if not names or not stretches:
            continue
        parts: defaultdict[Key, list[Sequence[float]]] = defaultdict(list)
        for part in map(rollups.filter, _rows_for(scope, stretches, "capability" in by)):
            for row in sql.aggregate(part, columns, [available[name] for name in names]):
                parts[key_of(row[: len(columns)])].append(row[len(columns) :])
        for key, rows in parts.items():
            for name, column in zip(names, zip(*rows, strict=True), strict=True):
                # The rows of tags are all split by capability, and three thirds must make a whole call again.
                if (total := sum(filter(None, column), 0.0)) and (
                    amount := round(float(f"{total:.13g}") if scope.tag_filter else total, _DECIMALS)
                ):
                    yield name, key, amount


def _rows_for(scope: Scope, stretches: Sequence[Stretch], by_capability: bool) -> Iterator[Q]:
    """Conditions that share no call, each for a query of its own."""
    labels = scope.series_condition() & (Q(capability__in=scope.capabilities) if scope.capabilities else Q())
    if not scope.tag_filter:
        # `__in`, because Django writes a comparison with True in a form that SQLite cannot look up by key.
        kind = Q(project_id__in=scope.project_ids, by_capability__in=[by_capability or bool(scope.capabilities)])
        yield _during(stretches, kind) & labels
        return
    if owners := scope.tag_filter.owners_with_days():
        yield _during(stretches, Q(owners, project_id=scope.project_id)) & labels
    if (sets := scope.tag_filter.remaining_sets()) is not None:
        of_sets = Q(EachOf(F("owner"), sets), project_id=scope.project_id)
        yield _during([(1, stretches[0][1], stretches[-1][2])], of_sets) & labels


def _during(stretches: Sequence[Stretch], kind: Q) -> Q:
    rows = Q()
    for span, since, until in stretches:
        rows |= kind & Q(span=span, hour__gte=since, hour__lt=until)
    return rows
