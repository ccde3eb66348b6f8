"""The one table of causes, and of the reasons for a miss. A new cause starts with a row here."""

from typing import Literal, NamedTuple

Part = Literal["model", "settings", "tools", "deferred", "system", "history"]
Edit = Literal["changed", "added", "removed", "reordered", "edited", "key_order", "volatile", "trimmed"]
Miss = Literal["no_breakpoint", "too_short", "expired", "break", "lookback", "concurrent", "cold", "provider"]


class Cause(NamedTuple):
    """A way in which a request can differ from the one before it."""

    part: Part
    edit: Edit
    title: str
    fix: str
    """A template, which `wording.advice` fills with the user's own tools and blocks."""
    drifts: bool = False
    """It also keeps separate conversations from sharing their tools and system prompt."""


def cause_name(part: Part, edit: Edit) -> str:
    return f"{part}.{edit}"


_TABLE = (
    Cause(
        "model", "changed", "Model changed mid-conversation",
        "The {path} changed{values}, and each has a cache of its own. Keep a conversation on one {path}, or hand the "
        "other's work to a sub-agent.",
    ),
    Cause(
        "settings", "changed", "Setting changed mid-conversation",
        "{names} changed{values}, and it is part of the cache key. Choose it when the conversation starts and keep it.",
    ),
    Cause("tools", "added", "Tools added", "{names} joined the tool list mid-conversation. {add_instead}"),
    Cause(
        "tools", "removed", "Tools removed",
        "{names} left the tool list mid-conversation. Keep sending the whole list, and {narrow_instead}.",
    ),
    Cause(
        "tools", "reordered", "Tools reordered",
        "{names} moved in the tool list. Send tools in one fixed order: sort them once, or pass them through "
        "`prefixwatch.order_tools`.",
        drifts=True,
    ),
    Cause(
        "tools", "edited", "Tool definition edited",
        "The {parts} of {names} changed. Keep a definition fixed for the whole conversation, and put what varies in a "
        "message or a tool result.",
    ),
    Cause(
        "tools", "key_order", "Tool schema keys reordered",
        "The keys in the {parts} of {names} came in another order. Build the schema once and reuse it, or serialise it "
        "with sorted keys.",
        drifts=True,
    ),
    Cause(
        "tools", "volatile", "Changing value in a tool definition",
        "A date, number or id in the {parts} of {names} changed. Take it out of the definition, and give it in a "
        "message or a tool result.",
        drifts=True,
    ),
    Cause(
        "deferred", "reordered", "Deferred tools reordered",
        "{names} moved among the deferred entries. That costs nothing, but breaks the append-only contract: leave "
        "declared entries in place and add new ones at the end, as `prefixwatch.order_tools` does.",
    ),
    Cause(
        "deferred", "removed", "Deferred tools removed",
        "{names} left the deferred entries. That costs nothing, but breaks the append-only contract: keep sending "
        "every entry once it has been declared.",
    ),
    Cause(
        "deferred", "edited", "Deferred tool edited",
        "The {parts} of {names} changed while deferred. That costs nothing until the history refers to it: keep a "
        "declared entry as it is.",
    ),
    Cause(
        "system", "edited", "System prompt edited",
        "The system prompt changed at {place}. Keep it fixed for the whole conversation, and send what is new in a "
        "message at the end.",
    ),
    Cause(
        "system", "volatile", "Changing value in the system prompt",
        "A date, time, number or id changed at {place}. Move it out of the system prompt, into the newest user "
        "message.",
        drifts=True,
    ),
    Cause(
        "history", "edited", "Earlier message edited",
        "The {block} at {path} was changed or dropped after it had been sent. Store messages exactly as they were "
        "sent, reminders and thinking included, and only append.",
    ),
    Cause(
        "history", "key_order", "Earlier message re-serialised",
        "The JSON in the {block} at {path} came back with other key order or spacing. Keep the original string, or "
        "serialise it the same way each time.",
    ),
    Cause(
        "history", "volatile", "Changing value in an earlier message",
        "A date, number or id in the {block} at {path} changed after it had been sent. Generate it once and store it "
        "with the message.",
    ),
    Cause(
        "history", "trimmed", "History trimmed or compacted",
        "Turns were dropped or summarised from {path} on. Trim seldom and in large steps, not on every call. If this "
        "is a planned compaction, it is an expected cost.",
    ),
)  # fmt: skip
CAUSES = {cause_name(cause.part, cause.edit): cause for cause in _TABLE}

MISSES: dict[Miss, str] = {
    "no_breakpoint": "Caching is not switched on",
    "too_short": "Prompt too short to cache",
    "expired": "Cache expired between calls",
    "break": "Prefix changed",
    "lookback": "Cached entry out of the breakpoint's reach",
    "concurrent": "Sent before the cache was written",
    "cold": "Nothing cached yet",
    "provider": "Provider missed an intact prefix",
}


class Repair(NamedTuple):
    """A step of a plan that mends no change between two calls."""

    title: str
    fix: str
    """A template, which `wording.steps` fills."""


_KEY = "Send a `prompt_cache_key` that stays the same through a conversation, with under 15 requests a minute on each."
STEPS = {
    "varying_first": Repair(
        "Varying text comes before fixed text",
        "{varying} come before {fixed}. Put the fixed text first, and the rest in order of how widely it is shared.",
    ),
    "no_breakpoint": Repair(
        MISSES["no_breakpoint"], "This model caches only up to a cache breakpoint, and these calls have none. {policy}"
    ),
    "misplaced_breakpoint": Repair(
        "Cache breakpoint missing or in the wrong place",
        "Text that recurs is paid for again, as no breakpoint ends it. {policy}",
    ),
    "unread_writes": Repair(
        "Cache writes that nobody reads", "A write costs extra, and too few of these are read to repay that. {policy}"
    ),
    "expired": Repair(MISSES["expired"], "Pauses outlast the TTL so often that a longer one pays. {policy}"),
    "lifetime_too_long": Repair("TTL longer than needed", "The longer TTL costs more than it saves. {policy}"),
    "concurrent": Repair(
        MISSES["concurrent"],
        "Send one call first for each prefix that they share, and start the rest once its reply begins.",
    ),
    "lookback": Repair(MISSES["lookback"], "Keep a second breakpoint where the previous request had its last one."),
    "handoff": Repair(
        "Handoffs write the history again",
        "Give these agents one system prompt and one tool list, and put each one's own instructions in a message.",
    ),
    "cache_key_missing": Repair("No cache key", f"Calls land on machines that lack their prefix. {_KEY}"),
    "cache_key_overloaded": Repair("Cache key overloaded", f"A busy key spills over to cold machines. {_KEY}"),
    "cache_key_unique": Repair(
        "A new cache key for each call", "Use one `prompt_cache_key` for all calls that share their prefix."
    ),
    "breakpoints_dropped": Repair(
        "A gateway drops the cache breakpoints",
        "Requests have breakpoints, yet replies say that nothing was written or read. Have the gateway forward them.",
    ),
    "back_end_changed": Repair(
        "A router changes back ends", "Each back end has a cache of its own. Pin the one that served the first call."
    ),
    "history_rewritten": Repair(
        "The provider rewrites the history often",
        "Raise the trigger of context editing, or set `clear_at_least`, so that it clears seldom and much at a time.",
    ),
    "thinking_dropped": Repair(
        "The chat template drops earlier thinking", "Use a template that renders past turns as it first did."
    ),
}
POLICY_CAUSES = ("no_breakpoint", "misplaced_breakpoint", "unread_writes", "expired", "lifetime_too_long")
TTL_CAUSES = ("expired", "lifetime_too_long")
SELDOM_CAUSES = ("history.trimmed",)
"""Their repair is to do it seldom, so they go on showing once they are mended."""
TEXT_CAUSES = ("varying_first", "system.volatile")
"""Their repair moves text within the prompt."""
TITLES: dict[str, str] = {name: one.title for table in (CAUSES, STEPS) for name, one in table.items()}
TITLES.update(MISSES.items())
