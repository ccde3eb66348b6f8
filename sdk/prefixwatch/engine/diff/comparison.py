"""What the client did between two calls. Usage plays no part in it."""

from collections.abc import Sequence

from msgspec import Struct

from prefixwatch.engine.call import Call
from prefixwatch.engine.diff.blocks import HistoryDiff, history_diff, system_changes
from prefixwatch.engine.diff.capabilities import Loaded, Ownership, Step, step_of, take_effect
from prefixwatch.engine.diff.handoffs import is_handoff
from prefixwatch.engine.diff.settings import changed_model, changed_settings
from prefixwatch.engine.diff.tools import deferred_changes, referenced_edits, tool_diff, visible_changes
from prefixwatch.engine.index import Index, Judged
from prefixwatch.schema.causes import CAUSES
from prefixwatch.schema.fingerprint import Block
from prefixwatch.schema.result import Change, ToolDiff, Verdict


class Comparison(Struct, frozen=True, gc=False):
    verdict: Verdict
    changes: tuple[Change, ...] = ()
    """The one that earns the verdict comes first."""
    tools: ToolDiff | None = None
    capabilities: tuple[str, ...] = ()
    loaded: Loaded = ()
    """In this step."""
    left_at: int | None = None
    """Where the call leaves the earlier history without a fault: at a fork, a passing note or a compaction."""
    forks: bool = False
    reply_at: int | None = None
    """Where the earlier call's reply stands in the history, if it does."""

    @property
    def cause(self) -> Change | None:
        return self.changes[0] if self.changes else None

    @property
    def only_history_changed(self) -> bool:
        return bool(self.changes) and all(change.part == "history" for change in self.changes)


def compare(parent: Judged, call: Call, reply_at: int | None, index: Index) -> Comparison:
    earlier, already = parent.call, parent.state.loaded
    # The earlier call itself or, if that continued server-held state, the one that opened the state.
    opener = index.get(parent.state.origin) if earlier.continues_state else parent
    origin = opener and opener.call
    added = _added_blocks(earlier, call, reply_at)
    step = step_of(added, already)
    model = changed_model(earlier, call)
    if earlier.fingerprint.api != call.fingerprint.api:
        # Every tool and block is spelled anew, so nothing else can be told.
        return Comparison(
            "handoff" if is_handoff(earlier, call) else "break",
            (model,) if model else (),
            loaded=take_effect(call, added, step, ()),
        )
    breaking = [*([model] if model else []), *changed_settings(earlier, call)]
    declared = None if inherits_prefix(call) else origin if inherits_prefix(earlier) else earlier
    on_tools: list[Change] = []
    violations: list[Change] = []
    tools = None
    if declared and declared.toolset.digest != call.toolset.digest:
        tools = tool_diff(declared, call, step.revealed)
        on_tools, violations = visible_changes(declared, call), deferred_changes(declared, call)
        breaking += referenced_edits(declared, call) if violations else []
    # The provider holds opening messages and history, but not `instructions`.
    replayed = None if call.continues_state else origin
    breaking += system_changes(earlier, replayed, call)
    history = history_diff(replayed, call, reply_at) if replayed else HistoryDiff()
    breaking += [history.change] if history.change else []
    allowed = _is_allowed(call, on_tools, step)
    changes = _in_prefix_order(call, breaking, [] if allowed else on_tools)
    verdict: Verdict = "branch" if history.is_branch else "append"
    verdict = "break" if changes else "allowed" if allowed else "violation" if violations else verdict
    verdict = "handoff" if changes and is_handoff(earlier, call) else verdict
    loaded = take_effect(call, added, step, tools.added if tools else ()) if step.loads else ()
    capabilities = tuple(sorted(name for name, _ in loaded))
    if tools and not capabilities:
        changed = [name for change in on_tools or violations for name in change.names] or tools.added
        capabilities = Ownership(call, already, declared).of(changed)
    everything = (*changes, *(on_tools if allowed else ()), *violations)
    return Comparison(
        verdict, everything, tools, capabilities if tools else (), loaded, history.left_at, history.is_branch, reply_at
    )


def compare_openings(other: Call, call: Call) -> Comparison | None:
    """How a first call drifted from another conversation's tools and system prompt, if that is all that differs."""
    on_tools = visible_changes(other, call)
    changes = _in_prefix_order(call, system_changes(other, other, call), on_tools)
    if not changes or any(not CAUSES[change.cause].drifts for change in changes):
        return None
    if not on_tools:
        return Comparison("first", tuple(changes))
    return Comparison("first", tuple(changes), tool_diff(other, call, ()), Ownership(call, ()).of(on_tools[0].names))


def inherits_prefix(call: Call) -> bool:
    """A thread's continuation sends no tools and no system prompt."""
    return bool(call.fingerprint.state and call.fingerprint.state.kind == "thread" and call.continues_state)


def _added_blocks(earlier: Call, call: Call, reply_at: int | None) -> Sequence[Block]:
    history = call.fingerprint.history
    if call.continues_state:
        return history
    if reply_at is not None:
        return history[reply_at:]
    if call.chain.startswith(earlier.chain):
        return history[len(earlier.fingerprint.history) :]
    sent = {block.exact for block in earlier.fingerprint.history}
    return [block for block in history if block.exact not in sent]


def _is_allowed(call: Call, on_tools: Sequence[Change], step: Step) -> bool:
    """Chat Completions has no deferred channel, so a load there can only add to `tools`."""
    if call.fingerprint.api != "openai-chat" or [change.cause for change in on_tools] != ["tools.added"]:
        return False
    labels = call.fingerprint.capabilities
    gained = set(on_tools[0].names)
    if any(capability not in labels for capability in step.loads):  # it reveals whatever no other capability owns
        gained.intersection_update(tool for tools in labels.values() for tool in tools)
    return gained <= {*step.revealed, *(tool for name in step.loads for tool in labels.get(name, ()))}


def _in_prefix_order(call: Call, others: Sequence[Change], on_tools: Sequence[Change]) -> list[Change]:
    """Changes to tools come ranked among themselves; the model and a setting come first in their section."""
    order = call.rules.order

    def place(change: Change) -> tuple[int, int]:
        leads = change.part in ("model", "settings")
        return order.index(change.section), -1 if leads else 0 if change.section == "tools" else change.index

    return sorted((*others, *on_tools), key=place)
