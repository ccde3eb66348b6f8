from ingest.models.calls import Call, ExpiredCalls, IndexEntry, Part, StaleCall, first_call_id
from ingest.models.fixes import Fix
from ingest.models.groups import Finding, LabelValue, Series
from ingest.models.inbox import LANES, InboxBatch, IngestTally, Progress
from ingest.models.ledgers import Checkpoint, LedgerBook
from ingest.models.projects import DeletedProject, Key, Project
from ingest.models.rollups import FindingRollup, Rollup, TrafficRollup
from ingest.models.tags import (
    Member,
    Tag,
    TagCoreMember,
    TagFindingRollup,
    TagRollup,
    TagSetMember,
    TagTrafficRollup,
    core_id,
    tag_id,
    tag_set_id,
)
