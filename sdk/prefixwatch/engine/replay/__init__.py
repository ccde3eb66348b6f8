"""What would the same traffic have cost after a change?

`stretches` replays calls into ledgers, which hold their bill under every repair and policy. `planner` picks from those.
`showing` finds where a step is still to do, by its `worth`. `fixes` finds those that have been carried out, unless
`evidence` or `departures` objects. `realised` says what they have saved, and `mending` takes them out of later plans.
`bystanders` finds the calls that have no part in either, and `succession` which release took whose place.
"""

from prefixwatch.engine.replay.bystanders import pieces_of, with_strangers, with_successors
from prefixwatch.engine.replay.departures import has_merely_left
from prefixwatch.engine.replay.fixes import BASELINE_HOURS, History
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.mending import mended
from prefixwatch.engine.replay.merging import merged
from prefixwatch.engine.replay.planner import Draft, draft_plan, make_plan
from prefixwatch.engine.replay.realised import Counterfactual
from prefixwatch.engine.replay.stretches import in_stretches, replay_calls, replay_stretch
from prefixwatch.engine.replay.worth import has_cause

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
