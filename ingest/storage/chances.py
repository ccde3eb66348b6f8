"""Stored calls as chances for a fault to show."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain, islice
from math import ceil
from operator import attrgetter, or_
from typing import NamedTuple

from django.db.models import BinaryField, Case, Q, QuerySet, When

from ingest.dimensions import SERIES_LABELS
from ingest.models import Call, Finding, Project, Series, tag_id
from ingest.models.packing import unpack_named_result, unpack_names, view_result
from ingest.storage import replayed, sql
from ingest.storage.archive import StoredCalls
from prefixwatch.engine import FEWEST_AFFECTED, Judged, SeenCall, pieces_of
from prefixwatch.schema.ledger import Ledger
from prefixwatch.schema.result import Result
from prefixwatch.times import to_micros

_SAMPLE, _MOST_LEDGERS, _MOST_COMPARED, MOST_REPLAYED, _MOST_PROMPTS = 3000, 100, 300, 2000, 40
_labels = attrgetter(*SERIES_LABELS)


class Sampled(NamedTuple):
    micros: int
    id: int
    release: str
    tag_set: int | None
    call: SeenCall


def sample(finding: Finding, ledgers: Sequence[Ledger], times: range) -> list[Sampled]:
    """The latest of the ledgers' calls within these times, in order. The ledgers say where to look."""
    found: list[Sampled] = []
    for ledger in sorted(ledgers, key=attrgetter("last_micros"), reverse=True)[:_MOST_LEDGERS]:
        rows = _calls(finding.project_id, ledger, times).exclude(verdict="unknown").order_by("-charted_micros")
        masked = Case(When(~Q(cause="") & ~Q(cause=finding.cause), then="packed_result"), output_field=BinaryField())
        columns = "charted_micros", "pk", "thread", "verdict", "loaded", "finding_id", "tag_set", masked
        for micros, pk, thread, verdict, loaded, finding_id, tag_set, other in rows.values_list(*columns)[:_SAMPLE]:
            # A call has the finding of its first change alone, which may hide this one.
            is_hidden = other and any(change.cause == finding.cause for change in unpack_named_result(other).changes)
            if is_hidden and finding.subject:
                continue
            seen = SeenCall(
                thread, verdict == "first", unpack_names(loaded), bool(is_hidden) or finding_id == finding.pk
            )
            found.append(Sampled(micros, pk, ledger.release, tag_set, seen))
        if len(found) >= 2 * _SAMPLE:
            break
    return sorted(set(found))


def first_calls(project: Project, ledgers: Sequence[Ledger], times: range) -> list[tuple[Judged, Result]]:
    """Of the ledgers' series within these times, in a row, as the replay takes them."""
    series = reduce(or_, {_labels(one): _series(project.pk, one) for one in ledgers}.values())
    calls = project.calls.filter(series__in=series, charted_micros__gte=times.start, charted_micros__lt=times.stop)
    rows = [*islice(chain.from_iterable(replayed.stretches_of(calls)), MOST_REPLAYED)]
    return [*replayed.Loader(project.pk, project.catalog).load(rows)]


def tags_of_some(project_id: int, ledgers: Sequence[Ledger], times: range) -> list[dict[str, str]]:
    """Of the ledgers' calls within these times: the same share of each one's, from all over the period."""
    probed = ledgers[:: -(len(ledgers) // _MOST_LEDGERS + 1)]
    share = _SAMPLE / sum(one.calls for one in probed)
    found = (_calls(project_id, one, times).order_by("-charted_micros")[: ceil(share * one.calls)] for one in probed)
    return [view_result(packed).tags for rows in found for packed in rows.values_list("packed_result", flat=True)]


def latest_sightings(finding: Finding) -> QuerySet[Call]:
    """Up to its `last_seen`, which is set back to judge it as it once stood."""
    calls = Call.objects.filter(finding=finding, charted_micros__lte=to_micros(finding.last_seen))
    return calls.order_by("-charted_micros")


def is_too_rare(finding: Finding) -> bool:
    """Spares the samples. Only a finding with no subject may also show in calls that have another."""
    threads = Call.objects.filter(finding=finding).values_list("thread", flat=True)[:_SAMPLE]
    return bool(finding.subject) and len(found := list(threads)) < _SAMPLE and len(set(found)) < FEWEST_AFFECTED


def sets_with_its_tags(finding: Finding, tag_sets: set[int | None]) -> set[int | None]:
    """Those that have every tag which the finding's latest calls all have."""
    if not any(tag_sets):
        return tag_sets
    latest = latest_sightings(finding).values_list("packed_result", flat=True)
    each = [set(view_result(packed).tags.items()) for packed in latest[:_MOST_COMPARED]]
    query = "SELECT tag_set FROM ingest_tagsetmember WHERE project_id = %s AND tag_id = %s AND tag_set"
    for key, value in set.intersection(*each) if each else ():
        tag = tag_id(finding.project_id, key, value)
        tag_sets = {one for (one,) in sql.select_among(query, [*filter(None, tag_sets)], finding.project_id, tag)}
    return tag_sets


class LedgerCalls:
    """Implements prefixwatch.engine.replay.bystanders.Calls."""

    def __init__(self, project_id: int) -> None:
        self._project_id = project_id
        self._prompts: dict[tuple[object, ...], list[frozenset[int]]] = {}

    def has_any(self, ledger: Ledger, times: range) -> bool:
        return bool(_calls(self._project_id, ledger, times).order_by("charted_micros").values_list("pk")[:1])

    def prompts(self, ledger: Ledger) -> list[frozenset[int]]:
        times = range(ledger.first_micros, ledger.last_micros + 1)
        if (key := (_labels(ledger), times)) not in self._prompts:
            rows = _calls(self._project_id, ledger, times).order_by("-charted_micros")[:_MOST_COMPARED]
            each = {row[0]: row[1:] for row in rows.values_list("thread", "name", "packed_fingerprint")}
            calls = StoredCalls(self._project_id, 0).fingerprints(islice(each.values(), _MOST_PROMPTS))
            self._prompts[key] = [*map(pieces_of, calls.values())]
        return self._prompts[key]


def _calls(project_id: int, ledger: Ledger, times: range) -> QuerySet[Call]:
    during = max(times.start, ledger.first_micros), min(times.stop - 1, ledger.last_micros)
    return Call.objects.filter(
        project_id=project_id, series__in=_series(project_id, ledger), charted_micros__range=during
    )


def _series(project_id: int, ledger: Ledger) -> QuerySet[Series]:
    return Series.objects.filter(project_id=project_id, **{name: getattr(ledger, name) for name in SERIES_LABELS})


def with_releases_compared(sightings: QuerySet[Call]) -> Iterable[tuple[Call, str, str]]:
    """Each of the first, with its release and that of the call that it differs from. A deploy itself sets two apart."""
    calls = list(sightings.select_related("series").defer("packed_fingerprint", "packed_state")[:_MOST_COMPARED])
    names = [call.named_result.compared_with for call in calls]
    others = Call.objects.filter(project_id__in={call.project_id for call in calls}, name__in=set(filter(None, names)))
    releases = dict(others.values_list("name", "series__release"))
    return [
        (call, call.series.release, releases.get(name or "", call.series.release))
        for call, name in zip(calls, names, strict=True)
    ]
