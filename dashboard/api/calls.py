from typing import Annotated, Any

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field

from dashboard import filters
from dashboard.api.errors import answers
from dashboard.api.filtering import FilteredRequest, filtered
from dashboard.api.remarks import PricedRequest, note_prices
from dashboard.api.schemas import Described, Id, one_of, schema_of
from ingest import queries
from ingest.api.auth import ReadToken
from ingest.models import Call as StoredCall
from prefixwatch.schema.result import Result

router = Router(auth=ReadToken(), tags=["Calls"])

Show: Any = one_of(queries.call_kinds(0))
CallResult: Any = schema_of(Result)


class Call(Described):
    number: int = Field(validation_alias="pk")
    """The server's number for it. The id that its sender gave it is in `result`."""
    finding_id: int | None
    """The finding of its break, drift or violation."""
    result: CallResult


class PagedCalls(Described):
    items: list[Call]
    count: int
    """Of all that the filters keep, with those that retention has removed."""
    older: str | None
    """Give it as `before` for the next page. A short page is not the last unless this is null."""


@filtered(router, "/calls", PagedCalls, 404)
def list_calls(
    request: FilteredRequest,
    show: Annotated[Show, Field(description="Keep the calls of this sort.")] = "all",
    finding: Annotated[Id | None, Field(description="Keep the calls of this finding, in place of `show`.")] = None,
    limit: Annotated[int, Field(ge=1, le=500)] = 100,
    before: Annotated[str, Field(description="The `older` of the page before.")] = "",
) -> dict[str, object]:
    """The latest first. For all of a period's calls, an export is quicker."""
    project = request.auth
    if finding is None:
        kind = queries.call_kinds(project.pk)[show]
    else:
        kind = queries.calls_of(get_object_or_404(project.findings, pk=finding))
    listing = queries.latest_calls(request.scope, kind, limit, filters.cursor(request.GET))
    return {"items": listing.calls, "count": round(listing.total), "older": listing.older and str(listing.older)}


@router.get("/calls/{call_id}", response=answers(Call, 404))
def get_call(request: PricedRequest, call_id: Id) -> StoredCall:
    """By its `number`."""
    note_prices(request)
    return get_object_or_404(request.auth.calls, pk=call_id)
