"""The values that a project's calls have had in each dimension."""

from datetime import datetime

from ingest.models import Project


def values_by_arrival(project: Project, dimension: str) -> list[str]:
    return list(project.label_values.filter(dimension=dimension).order_by("pk").values_list("value", flat=True))


def latest_values(project: Project, dimension: str, most: int) -> list[str]:
    seen = project.label_values.filter(dimension=dimension).order_by("-first_seen", "-pk")
    return list(seen.values_list("value", flat=True)[:most])


def has_imported(project: Project, since: datetime, older_than: datetime) -> bool:
    """Whether a value has arrived lately on calls that are old, as when someone sends a recording."""
    return project.label_values.filter(admitted_at__gte=since, first_seen__lt=older_than).exists()
