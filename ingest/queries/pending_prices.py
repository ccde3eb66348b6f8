"""Which stored amounts may not follow the project's prices yet. Ask before reading them."""

from collections.abc import Iterator

from ingest.models import Progress, Project
from ingest.queries.scope import Scope, packed_results


def awaits_prices(project_id: int) -> bool:
    return _progress(project_id).awaits_prices


def price_notice(project_id: int) -> str:
    """Empty when all amounts are current."""
    progress = _progress(project_id)
    if progress.awaits_prices:
        return "Stored calls are being priced anew, so these amounts may mix old and new prices."
    if progress.outdated_plan_from_micros is not None:
        return "The calls have their new prices. Savings are being worked out anew, and may still be at the old prices."
    return ""


def exported_results(scope: Scope) -> Iterator[tuple[list[bytes], bool]]:
    """Each chunk, and whether it may have other prices than the rest. An export can outlast an edit."""
    start = _progress(scope.project_id)
    unedited = Project.objects.filter(pk=scope.project_id, catalog_version=start.project.catalog_version)
    for chunk in packed_results(scope.calls()):
        yield chunk, start.awaits_prices or not unedited.exists()


def _progress(project_id: int) -> Progress:
    return Progress.objects.select_related("project").get(pk=project_id)
