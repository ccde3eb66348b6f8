"""The one way in for readers: pages, alerts, reports, metrics and the API. Nothing here writes."""

from ingest.queries.call_lists import ALL_CALLS, Cursor, call_kinds, calls_of, latest_calls
from ingest.queries.call_sums import loss_sums, usage_sums
from ingest.queries.calls import best_example, call_ids, findings_of, search_calls
from ingest.queries.catalog_use import LATEST_CALLS, Use, latest_uses
from ingest.queries.conversations import conversation_around
from ingest.queries.delays import finding_delay
from ingest.queries.figures import ROLLUP_FIGURES, SPEND_FIGURES, Figures, Key, breakdown, extents, timeline, totals
from ingest.queries.findings import (
    FindingRow,
    add_details,
    finding_by_release,
    finding_rows,
    first_releases_of_findings,
)
from ingest.queries.fixes import FixRow, fix_row, fix_rows
from ingest.queries.health import (
    backlog,
    dead_lettered,
    inbox_status,
    is_replay_behind,
    newest_call,
    tally_rows,
    waiting_times,
)
from ingest.queries.hourly_steps import hours_replayed_since, step_sums
from ingest.queries.label_values import has_imported, latest_values, values_by_arrival
from ingest.queries.pending_prices import awaits_prices, exported_results, price_notice
from ingest.queries.plans import is_plan_partial, plan_of
from ingest.queries.release_comparison import Release, finding_changes, release_pair, releases_in
from ingest.queries.release_verdict import judge_release
from ingest.queries.releases import environments_with_new_releases, release_times, releases_where
from ingest.queries.savings import plans_held
from ingest.queries.scope import Scope
from ingest.queries.tag_filter import split_tag, tags_by_key
from ingest.queries.tag_ranking import TAG_ORDERS, busiest_tags, figures_by_value, ranked_values, tag_keys
from ingest.storage.archive import StoredCalls
from ingest.storage.rollups import NOTHING
