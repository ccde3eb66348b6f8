"""The evidence, for each kind of prompt, on whether to mark only what all its openings share or all that recurs."""

from copy import copy

from prefixwatch.engine.replay.memory import Memory, Tally

_ENOUGH_OPENINGS = 8


class Tallies:
    """Those in memory, during one stretch."""

    def __init__(self, memory: Memory) -> None:
        self._current = memory.tallies
        self._earlier: dict[int, Tally] = {}

    def to_add_to(self, rule: int) -> Tally:
        if rule not in self._earlier:
            self._earlier[rule] = copy(self._current.setdefault(rule, Tally()))
        return self._current[rule]

    def to_decide_by(self, rule: int) -> Tally | None:
        """The past alone, where it says enough. A close call would otherwise go whichever way suits each quiet hour."""
        current, earlier = self._current.get(rule), self._earlier.get(rule)
        if current and earlier and earlier.openings >= max(_ENOUGH_OPENINGS, current.openings / 2):
            return earlier
        return current
