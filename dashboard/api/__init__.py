"""The HTTP API. Each module is a thin router over the queries, operations and forms that the pages use."""

from importlib.metadata import version

from ninja import NinjaAPI

from dashboard.api import errors
from dashboard.api.bodies import StrictJson
from dashboard.api.remarks import with_remarks

_ABOUT = """Send calls with an ingest key, and read with a read token. A write token reads too, and changes findings,
rules, channels and prices. Each belongs to one project, and goes in `Authorization: Bearer`.

Null means unknown or not applicable, never zero. Dollars are US dollars, and rates are shares from 0 to 1.
While amounts may still be at prices that have been edited, an answer has the further key `repricing`, which says so.
The headers `Prefixwatch-From` and `Prefixwatch-To` give the bounds that an answer really covers."""
_ROUTERS = ("plan", "figures", "findings", "calls", "releases", "rules", "channels", "catalog", "files")

api = NinjaAPI(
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
