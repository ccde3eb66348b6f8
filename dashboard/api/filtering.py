"""Endpoints that take the filters of the dashboard's own addresses."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, get_origin

from django.utils import timezone
from ninja import Router
from ninja.pagination import paginate

from dashboard import filters
from dashboard.api.errors import answers
from dashboard.api.remarks import PricedRequest, note_prices
from ingest.dimensions import BREAKDOWNS
from ingest.queries import Scope
from prefixwatch.schema.fingerprint import MAX_LABEL

View = Callable[..., Any]
_MOMENT = "A date such as 2026-03-31, or an ISO 8601 time. It outranks `period`."
_LABELS = {"type": "array", "maxItems": filters.MAX_VALUES, "items": {"type": "string", "maxLength": MAX_LABEL}}
_PARAMETERS = {
    "period": (
        "A period that ends now, or the last whole week or month. Weeks start on Monday.",
        {"type": "string", "enum": list(filters.PERIODS), "default": "all"},
    ),
    "from": (f"The start. {_MOMENT}", {"type": "string"}),
    "to": (f"The end; a date's whole day is included. {_MOMENT}", {"type": "string"}),
    "time_zone": ("The IANA time zone of dates, days, weeks and months.", {"type": "string", "default": "UTC"}),
    **{
        name: (f"Keep this {name}; repeat it for several. `{filters.NONE}` is no {name}.", _LABELS)
        for name in BREAKDOWNS
    },
    "tag": (
        "Keep this tag, written `KEY:VALUE`. Repeat it: a call must have one of the values of every key.",
        _LABELS | {"items": {"type": "string", "maxLength": filters.MAX_TAG}},
    ),
}


class FilteredRequest(PricedRequest):
    selection: filters.Selection
    scope: Scope


def filtered(
    router: Router, path: str, response: Any, *refusals: int, without: tuple[str, ...] = (), **described: Any
) -> Callable[[View], View]:
    """Adds a GET endpoint, whose view gets a FilteredRequest. One that gives a list is paged."""
    shared = {name: parameter for name, parameter in _PARAMETERS.items() if name not in without}
    # The pages' own parser reads these, so they are declared by hand.
    described["parameters"] = [
        {"in": "query", "name": name, "description": description, "schema": schema}
        for name, (description, schema) in shared.items()
    ]
    is_paged = get_origin(response) is list

    def add(view: View) -> View:
        own = [name for name in list(inspect.signature(view).parameters)[1:] if f"{{{name}}}" not in path]
        known = [*own, *(("limit", "offset") if is_paged else ()), *shared]

        @wraps(view)
        def answer(request: FilteredRequest, **arguments: Any) -> Any:
            # A mistyped filter would otherwise pass for the whole project's figures.
            if unknown := request.GET.keys() - known:
                raise filters.FilterError(f"`{min(unknown)[:40]}` is not a parameter. There are: {', '.join(known)}.")
            with timezone.override(filters.time_zone(request.GET, default="UTC")):
                request.selection = filters.parse(request.GET, default_period="all")
                request.scope = request.selection.scope(request.auth.pk)
                note_prices(request)
                return view(request, **arguments)

        endpoint = router.get(path, response=answers(response, *refusals), openapi_extra=described)
        return endpoint(paginate(answer) if is_paged else answer)

    return add
