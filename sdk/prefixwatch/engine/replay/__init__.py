"""What would the same traffic have cost after a change?

`stretches` replays calls into ledgers, which hold their bill under every repair and policy. `planner` picks from those.
`fixes` finds the steps that have been carried out, unless `departures` objects, and `realised` what they have saved.
`bystanders` finds the calls that have no part in either, and `succession` which release took whose place.
"""

from prefixwatch.engine.replay.bystanders import pieces_of, with_strangers, with_successors
from prefixwatch.engine.replay.departures import has_merely_left
from prefixwatch.engine.replay.fixes import BASELINE_HOURS, History, has_cause
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.merging import merged
from prefixwatch.engine.replay.planner import Draft, draft_plan, make_plan
from prefixwatch.engine.replay.realised import Counterfactual, mended
from prefixwatch.engine.replay.stretches import in_stretches, replay_calls, replay_stretch

__all__ = [
    "BASELINE_HOURS",
    "Counterfactual",
    "Draft",
    "History",
    "Memory",
    "draft_plan",
    "has_cause",
    "has_merely_left",
    "in_stretches",
    "make_plan",
    "mended",
    "merged",
    "pieces_of",
    "replay_calls",
    "replay_stretch",
    "with_strangers",
    "with_successors",
]
