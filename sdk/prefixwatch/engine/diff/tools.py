"""How one tool list differs from the one before it."""

from collections.abc import Sequence

from prefixwatch.engine.call import Call
from prefixwatch.engine.chains import chain_of, common_length
from prefixwatch.engine.diff.ordering import expected_order, moved
from prefixwatch.schema.causes import Edit, cause_name
from prefixwatch.schema.fingerprint import Block, Tool
from prefixwatch.schema.result import Change, ToolDiff

_EDITS: tuple[Edit, ...] = ("edited", "key_order", "volatile")


def kind_of_edit(before: Block | Tool, after: Block | Tool) -> Edit:
    return "key_order" if before.sorted == after.sorted else "volatile" if before.masked == after.masked else "edited"


def tool_diff(earlier: Call, call: Call, revealed: Sequence[str]) -> ToolDiff:
    before, sent = ({tool.name: tool for tool in one.fingerprint.tools} for one in (earlier, call))
    expected = expected_order(before, sent, revealed)
    return ToolDiff(
        before=tuple(before),
        sent=tuple(sent),
        expected=tuple(expected),
        moved=moved(sent, expected, before),
        added=tuple(name for name in sent if name not in before),
        removed=tuple(name for name in before if name not in sent),
        edited=tuple(name for name, tool in sent.items() if name in before and before[name].exact != tool.exact),
        deferred=tuple(name for name, tool in (before | sent).items() if tool.deferred),
    )


def visible_changes(earlier: Call, call: Call) -> list[Change]:
    """Changes inside the cache key: removals, then additions, then the rest by position."""
    if earlier.toolset.visible_digest == call.toolset.visible_digest:
        return []
    lists = _Lists(earlier.toolset.visible, call.toolset.visible, call)
    changes = [
        *lists.change("tools.removed", lists.removed, lists.first_difference),
        *lists.change("tools.added", lists.added),
    ]
    rest = lists.reordering("tools.reordered", [name for name in lists.sent if name in lists.before])
    for kind in _EDITS:
        rest += lists.edits(
            cause_name("tools", kind), [name for name in lists.edited if lists.kind_of_edit(name) == kind]
        )
    return changes + sorted(rest, key=lambda change: change.index)


def deferred_changes(earlier: Call, call: Call) -> list[Change]:
    """Ways in which the entries outside the cache key were not append-only."""
    before, sent = earlier.toolset.outside_key, call.toolset.outside_key
    if chain_of(sent).startswith(chain_of(before)):
        return []
    lists = _Lists(before, sent, call)
    rest = lists.reordering("deferred.reordered", list(lists.sent)) + lists.edits("deferred.edited", lists.edited)
    removal = lists.change("deferred.removed", lists.removed, lists.first_difference)
    return removal + sorted(rest, key=lambda change: change.index)


def referenced_edits(earlier: Call, call: Call) -> list[Change]:
    """A deferred entry is expanded where the history first refers to it, so editing it then breaks there."""
    lists = _Lists(earlier.toolset.outside_key, call.toolset.outside_key, call)
    edited = set(lists.edited)
    for index, block in enumerate(earlier.fingerprint.history if edited else ()):
        if names := [name for name in block.reveals if name in edited]:
            [edit] = lists.edits(cause_name("tools", lists.kind_of_edit(names[0])), names)
            return [Change(edit.cause, edit.path, "history", index, edit.names, edit.parts)]
    return []


class _Lists:
    def __init__(self, before: Sequence[Tool], sent: Sequence[Tool], call: Call) -> None:
        self.before = {tool.name: tool for tool in before}
        self.sent = {tool.name: tool for tool in sent}
        self.removed = [name for name in self.before if name not in self.sent]
        self.added = [name for name in self.sent if name not in self.before]
        self.edited = [name for name, tool in self.sent.items() if self.before.get(name, tool).exact != tool.exact]
        self._places = {tool.name: place for place, tool in enumerate(call.fingerprint.tools)}
        shared = common_length(chain_of(before), chain_of(sent))
        self.first_difference = self._places[sent[shared].name] if shared < len(sent) else len(call.fingerprint.tools)

    def kind_of_edit(self, name: str) -> Edit:
        return kind_of_edit(self.before[name], self.sent[name])

    def change(
        self, cause: str, names: Sequence[str], index: int | None = None, parts: Sequence[str] = ()
    ) -> list[Change]:
        if not names:
            return []
        index = self._places[names[0]] if index is None else index
        return [Change(cause, f"tools[{index}]", "tools", index, tuple(names), tuple(parts))]

    def edits(self, cause: str, names: list[str]) -> list[Change]:
        differing = set(self.before[names[0]].parts) ^ set(self.sent[names[0]].parts) if names else set()
        return self.change(cause, names, parts=sorted({part for part, _ in differing}))

    def reordering(self, cause: str, sent: list[str]) -> list[Change]:
        # The order among newcomers is theirs to choose.
        expected = expected_order(self.before, sent)
        misplaced = next((name for name, wanted in zip(sent, expected, strict=True) if name != wanted), None)
        return (
            [] if misplaced is None else self.change(cause, moved(sent, expected, self.before), self._places[misplaced])
        )
