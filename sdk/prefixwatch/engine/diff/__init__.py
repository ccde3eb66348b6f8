"""What changed between two calls? Usage plays no part in it."""

from prefixwatch.engine.diff.blocks import DISTINCTIVE_SIZE, LONG_NOTE, SUMMARIES, drops_old_thinking, history_diff
from prefixwatch.engine.diff.capabilities import loads_in, usable_capabilities
from prefixwatch.engine.diff.comparison import Comparison, compare, compare_openings, inherits_prefix
from prefixwatch.engine.diff.handoffs import is_handoff
from prefixwatch.engine.diff.ordering import order_tools
from prefixwatch.engine.diff.settings import changed_settings, share_prefix_settings
