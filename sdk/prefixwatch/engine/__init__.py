"""From fingerprints to results, with no I/O and no clock. Outsiders import from here alone.

`stages.py` takes each call through `matching`, `diff`, `cache` and `pricing`, in that order. `replay` then
works out what the same calls would have cost after a change.
"""

from prefixwatch.engine.analysis import Analysis, analyse
from prefixwatch.engine.call import CallMaker, Position, rank_prefix
from prefixwatch.engine.chances import FEWEST_AFFECTED, SeenCall, by_chance, has_become_seldom, has_had_its_chances
from prefixwatch.engine.diff import order_tools
from prefixwatch.engine.index import CALLS_PER_KEY, HORIZON_MICROS, InheritedState, Judged, Lookup
from prefixwatch.engine.measures import SUMS, Measures, UsageMeasures, measure, measure_loads
from prefixwatch.engine.providers import (
    RULES_AS_OF,
    Match,
    match_catalog,
    price_source,
    provider_at,
    provider_ids,
    provider_names,
    rules_for,
)
from prefixwatch.engine.replay import (
    BASELINE_HOURS,
    Counterfactual,
    Draft,
    History,
    Memory,
    draft_plan,
    has_cause,
    has_merely_left,
    in_stretches,
    make_plan,
    mended,
    merged,
    pieces_of,
    replay_calls,
    replay_stretch,
    with_strangers,
    with_successors,
)
from prefixwatch.engine.repricing import reprice
from prefixwatch.engine.waits import MOST_MISSES, Delay, Wait, delay_of, hit_wait, missed_wait
