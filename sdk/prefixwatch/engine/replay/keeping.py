"""What a conversation would hold, had a call kept all that its parent sent."""

from collections.abc import Sequence

from prefixwatch.engine.chains import size_of
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.notes import SystemEdit, system_edit
from prefixwatch.engine.replay.records import Tip
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.schema.causes import CAUSES
from prefixwatch.schema.result import Change

_LONGEST_PROMPT = 190_000
_SEVERAL_TURNS, _MUCH_HISTORY = 2, 0.4


class Keeping:
    def __init__(self, sizes: Sizes, parent: Tip, memory: Memory, varying: float, changes: Sequence[Change]) -> None:
        """`varying` is the weight of the system prompt that other conversations do not share."""
        causes = {one.cause for one in changes if one.part == "system"}
        edits_system = sizes.prefix != parent.prefix and causes != {"system.volatile"}
        self._sizes, self._parent, self._changes, call = sizes, parent, changes, sizes.usage.call
        turn = call.fingerprint.history[call.last_turn.start if call.last_turn else 0 :]
        self._turn_tokens = sizes.added_tokens(size_of(turn))
        self.edit = edit = system_edit(sizes.system, memory.systems[parent.prefix]) if edits_system else SystemEdit()
        new, varying = min(edit.new, sizes.head), min(edit.edited, varying)
        shrinkage, moved = parent.total + self._turn_tokens - sizes.total, sizes.tokens(new)
        self.replaces = shrinkage + moved > moved / 3
        """As against adding to the system prompt."""
        self.replaced = sizes.tokens(max(new, varying)) if self.replaces and new > varying / 2 else 0
        """Where most of what varies in the edited blocks has given way to new text, all of it goes into a message."""
        self._dropped = shrinkage + (self.replaced or moved)

    def carried(self, cause: str) -> dict[str, int] | None:
        """By repair, the tokens that it adds. None once the prompt has doubled, or a trimmed history has."""
        inherited, total = self._parent.carried or {}, self._sizes.total
        carried = inherited | {cause: inherited.get(cause, 0) + max(0, round(self._dropped))}
        fits = total + sum(carried.values()) <= min(2 * total, max(total, _LONGEST_PROMPT))
        if untrimmed := carried.get("history.trimmed"):
            fits &= untrimmed <= self._window_tokens()
        # What is kept would be priced as text, and audio costs several times that.
        return carried if fits and not self._parent.has_audio else None

    def _window_tokens(self) -> int:
        """Of the history, less an opening that trims leave alone."""
        sizes, start = self._sizes, next((one.index for one in self._changes if one.part == "history"), 0)
        return sizes.total - sizes.tokens_before(sizes.usage.point("history", start))

    @property
    def is_large_trim(self) -> bool:
        history = self._parent.total - self._sizes.head_tokens
        return self._dropped > max(_SEVERAL_TURNS * self._turn_tokens, _MUCH_HISTORY * history)


def makes_longer(cause: str) -> bool:
    return cause == "handoff" or (cause in CAUSES and CAUSES[cause].edit in ("edited", "trimmed", "removed"))
