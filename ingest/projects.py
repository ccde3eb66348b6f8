"""Creating and deleting projects."""

from django.db import transaction

from ingest.models import (
    Call,
    DeletedProject,
    ExpiredCalls,
    FindingRollup,
    Part,
    Progress,
    Project,
    Tag,
    TagCoreMember,
    TagFindingRollup,
    TagSetMember,
    TagTrafficRollup,
    TrafficRollup,
)
from ingest.processing import retention
from ingest.storage import sql
from prefixwatch.schema.ledger import LEDGER_VERSION
from prefixwatch.times import EPOCH

_LARGE_TABLES = (
    Part,
    ExpiredCalls,
    TrafficRollup,
    FindingRollup,
    TagTrafficRollup,
    TagFindingRollup,
    TagSetMember,
    TagCoreMember,
    Tag,
)


@transaction.atomic
def create_project(name: str, **fields: object) -> Project:
    project = Project.objects.create(name=name, **fields)
    Progress.objects.create(
        project=project, catalog_json=project.catalog_json, replayed_by=LEDGER_VERSION, replay_rests_until=EPOCH
    )
    return project


@transaction.atomic
def delete_project(project: Project) -> None:
    """A small one is gone at once. Of a large one, a periodic task clears the calls and rollups away."""
    project_id = project.pk
    Progress.objects.filter(pk=project_id).delete()  # first, so that a worker in mid-slice cannot commit
    Project.objects.select_for_update().filter(pk=project_id).first()  # or a batch slips in, and the deletion fails
    project.delete()
    DeletedProject.objects.get_or_create(pk=project_id)
    clear_deleted(project_id)


@transaction.atomic
def clear_deleted(project_id: int) -> bool:
    """A chunk of each table. False once nothing is left."""
    with sql.by_index():
        counts = [len(retention.delete_calls(Call.objects.filter(project_id=project_id)))]
        for model in _LARGE_TABLES:
            counts.append(retention.delete_some(model.objects.filter(project_id=project_id)))
    if max(counts) < retention.CHUNK:
        DeletedProject.objects.filter(pk=project_id).delete()
        return False
    return True
