"""What an answer says about its own amounts: the hours that they sum, and that their prices are changing."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from ingest import queries
from ingest.api.auth import ProjectRequest

_Run = Callable[..., HttpResponseBase]


class PricedRequest(ProjectRequest):
    repricing: str


def note_prices(request: PricedRequest) -> None:
    """Before any amount is read, since the repricing may end meanwhile."""
    request.repricing = queries.price_notice(request.auth.pk)


def with_remarks(run: _Run) -> _Run:
    @wraps(run)
    def answer(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        response = run(request, **arguments)
        if response.status_code != 200:
            return response
        if selection := getattr(request, "selection", None):
            ends = {"Prefixwatch-From": selection.start, "Prefixwatch-To": selection.end}
            for name, end in ends.items():
                if end:
                    response[name] = f"{end:%Y-%m-%dT%H:%MZ}"
        notice = getattr(request, "repricing", "")
        if notice and isinstance(response, HttpResponse) and response["Content-Type"].startswith("application/json"):
            response.content = msgspec.json.encode({"repricing": notice} | msgspec.json.decode(response.content))
        return response

    return answer
