"""Single calls, and what they refer to."""

from collections.abc import Iterable

from django.db.models import Q

from ingest.models import Call, Finding
from ingest.models.packing import digest_of, id_digest
from ingest.storage.archive import StoredCalls
from prefixwatch.schema.result import Finding as Share


def call_ids(project_id: int, *names: str | None) -> dict[str | None, int]:
    """Of those calls that are still stored."""
    return dict(StoredCalls(project_id, 0).select("name, id", list(filter(None, names))))


def findings_of(call: Call) -> list[tuple[Share, Finding | None]]:
    """The call's share in each finding, with that finding."""
    finding = Finding.objects.filter(pk=call.finding_id).first() if call.finding_id else None
    return [(share, finding) for share in call.result.findings]


def best_example(finding: Finding, calls: Iterable[Call]) -> Call | None:
    """A retry shows less than the call that it repeats, and one that lost nothing makes a poor example."""
    with_its_change = [call for call in calls if call.finding_id == finding.pk]
    return max(with_its_change, key=lambda call: (bool(call.cause), bool(call.lost_tokens)), default=None)


def search_calls(project_id: int, wanted: str, limit: int) -> tuple[list[Call], Call | None]:
    """The calls that have `wanted` as any of their ids, and the opening call of a conversation with that label."""
    named = Call.objects.filter(pk__in=call_ids(project_id, wanted).values())
    opening = Call.objects.filter(thread=digest_of(project_id, wanted, "")).order_by("micros", "depth").first()
    return list(dict.fromkeys((*named, *_calls_with_id(project_id, wanted, limit)))), opening


def _calls_with_id(project_id: int, value: str, limit: int) -> list[Call]:
    """The earliest calls that have this request id or trace id, or that were not the first to have this id."""
    if (digest := id_digest(project_id, value)) is None:
        return []
    # Only short digests of the ids are indexed, so each candidate is checked.
    # Without the project in the query, the database cannot choose an index that starts with it.
    candidates = Call.objects.filter(Q(request_digest=digest) | Q(trace_digest=digest) | Q(id_digest=digest))
    ids = candidates.order_by("micros", "pk").values_list("pk", "project_id")
    own = [pk for pk, owner in ids if owner == project_id]
    found: list[Call] = []
    while own and len(found) < limit:
        calls = (
            Call.objects.filter(pk__in=own[:limit]).defer("packed_fingerprint", "packed_state").order_by("micros", "pk")
        )
        found += [call for call in calls if value in (call.result.id, call.result.request_id, call.result.trace_id)]
        del own[:limit]
    return found[:limit]
