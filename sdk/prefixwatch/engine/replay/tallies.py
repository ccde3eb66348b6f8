"""The evidence, for each kind of prompt, on whether to mark only what all its openings share or all that recurs."""

from collections import defaultdict
from copy import copy

from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.records import Tally

_ENOUGH_OPENINGS = 8


class Tallies:
    """Those in memory, during one stretch."""

    def __init__(self, memory: Memory) -> None:
        self._current = memory.tallies
        self._earlier: dict[int, Tally] = {}
        self._repaid: defaultdict[tuple[int, int], float] = defaultdict(float)

    def to_add_to(self, rule: int) -> Tally:
        if rule not in self._earlier:
            self._earlier[rule] = copy(self._current.setdefault(rule, Tally()))
        return self._current[rule]

    def to_decide_by(self, rule: int) -> Tally | None:
        """The past alone, where it says enough. A close call would otherwise go whichever way suits each quiet hour."""
        return self._earlier[rule] if self.is_settled(rule) else self._current.get(rule)

    def before_and_now(self, rule: int) -> tuple[Tally, Tally]:
        current = self._current.get(rule) or Tally()
        return self._earlier.get(rule, current), current

    def repays(self, rule: tuple[int, int], debt: float, amount: float) -> bool:
        """Whether that brings what this stretch has repaid closer to the debt. If so, it is counted."""
        if is_due := self._repaid[rule] + amount / 2 < debt:
            self._repaid[rule] += amount
        return is_due

    def is_settled(self, rule: int) -> bool:
        earlier = self._earlier.get(rule)
        return earlier is not None and earlier.openings >= max(_ENOUGH_OPENINGS, self._current[rule].openings / 2)
