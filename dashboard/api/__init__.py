"""The HTTP API. Each module is a thin router over the queries, operations and forms that the pages use."""

from functools import cached_property
from importlib.metadata import version
from typing import Any

from ninja import NinjaAPI
from ninja.openapi.schema import OpenAPISchema

from dashboard.api import errors
from dashboard.api.bodies import StrictJson
from dashboard.api.remarks import with_remarks

_ABOUT = """Send calls with an ingest key, and read with a read token. A write token reads too, and changes findings,
rules, channels and prices. Each belongs to one project, and goes in `Authorization: Bearer`.

Null means unknown or not applicable, never zero. Dollars are US dollars, and rates are shares from 0 to 1.
While amounts may still be at prices that have been edited, an answer has the further key `repricing`, which says so.
The headers `Prefixwatch-From` and `Prefixwatch-To` give the bounds that an answer really covers."""
_ROUTERS = ("plan", "figures", "findings", "calls", "releases", "rules", "channels", "catalog", "files")


class _Api(NinjaAPI):
    """Describes itself once, since that takes a third of a second and anybody may ask."""

    def get_openapi_schema(self, **where: Any) -> OpenAPISchema:
        return self._description

    @cached_property
    def _description(self) -> OpenAPISchema:
        return super().get_openapi_schema()


api = _Api(
    title="Prefixwatch",
    version=version("prefixwatch-server"),
    description=_ABOUT,
    urls_namespace="api",
    parser=StrictJson(),
)
errors.add_handlers(api)
api.add_decorator(with_remarks, mode="view")
api.add_router("", "ingest.api.writing.router")
api.add_router("", "ingest.api.reading.router")
for _name in _ROUTERS:
    api.add_router("", f"dashboard.api.{_name}.router")
