"""What a fault that broke prompts at one place would take from later calls."""

from collections.abc import Sequence
from typing import NamedTuple

from prefixwatch.engine.replay.shapes import ByDepth, Trend, later_turns, opening_tokens, total_in
from prefixwatch.schema.turns import Turns

_BY_CHANCE = 0.1
"""Mean sizes of messages differ by this share for no reason."""


class Shape(NamedTuple):
    """Of the mean call: the tokens up to the end of its tools, of its system prompt, and of all that it could read."""

    tools: float
    head: float
    readable: float


class Broken(NamedTuple):
    """Sums over the calls that a fault broke."""

    calls: int = 0
    head: int = 0
    read: int = 0

    def read_behind(self, head: float) -> float:
        """What one with such a head would still read. An agent's other prompts may be longer or shorter."""
        return self.read * head / self.head if self.head else 0


def shape_of(turns: Turns) -> Shape:
    return Shape(*map(turns.mean, (turns.tools, turns.head, turns.readable)))


class Shortening(NamedTuple):
    """What shorter histories would take from calls: of the tokens that they sent, could read, and did read."""

    sent: float = 0
    readable: float = 0
    read: float = 0


class Break:
    """In one kind of prompt and one situation, `then` with the fault and `now` without."""

    def __init__(self, broken: Broken, then: ByDepth, now: ByDepth, situation: int) -> None:
        self._then, self._now = then, now
        self.old, self.new = total_in(then, situation), total_in(now, situation)
        self._before, self._after = before, after = shape_of(self.old), shape_of(self.new)
        self._read = broken.read_behind(before.head)
        self._behind = max(0, before.head - self._read)
        shrinkage = before.head - before.tools - after.head + after.tools
        gain = opening_tokens(now) - opening_tokens(then) if 0 in now and 0 in then else shrinkage
        # The lower saving: what the system prompt has lost, the messages have gained, unless either has kept its size.
        has_changed = abs(gain) > _BY_CHANCE * opening_tokens(now)
        self._moved = max(0, min(self._behind, max(min(gain, abs(shrinkage)), shrinkage * has_changed)))
        self._longer_questions = gain - self._moved if 0 in now and 0 in then else 0

    def rescaled(self, share: float, history_left: float | None) -> float:
        """A prompt is lost from the fault on, so its share of the reads follows what now stands before and behind that.

        Without `history_left`, the history counts as long as it was.
        """
        if not (0 < self._read < self._before.readable and self._after.head):
            return share
        if history_left is None:
            head = self._after.head + self._moved
            shape = Shape(self._after.tools, head, head + self._before.readable - self._before.head)
            now = 1 - place_of(self._read, self._before, shape) / shape.readable
        else:
            now = self.share_of_reads(history_left, warmth=1)
        then = 1 - self._read / self._before.readable
        return max(0, min(1, share + min(1, share / then) * (now - then)))

    def share_of_reads(self, history_left: float, warmth: float) -> float:
        """That which a broken call would lose, if calls read the share `warmth` of what they could."""
        old, new = self.old, self.new
        readable = new.mean(new.head + history_left * max(0, new.kept))
        shape = Shape(self._after.tools, self._after.head + self._moved, readable)
        # A call that resumes an earlier form of its prompt reads the whole head, and the history up to then.
        resumed, reread = old.resumes / (old.breaks or 1), old.reread / (old.breaks or 1)
        by_others = (self._read - resumed * self._before.head - reread) / (1 - resumed or 1)
        read = place_of(max(0, by_others), self._before, shape)
        if resumed:
            rate = Trend(self._then, lambda one: (one.resumes, one.breaks))
            history = Trend(self._then, lambda one: (one.reread, one.breaks))
            size = new.mean(new.added) / max(1, old.mean(old.added))
            read += sum(
                new.mean(calls) * (min(1, rate.at(depth)) * (shape.head - read) + size * history.at(depth))
                for depth, calls in later_turns(self._now)
            )
        return max(0, 1 - read / (warmth * readable or 1))

    def repeated_text(self, warmth: float) -> Shortening:
        """That which each turn used to replace in the system prompt, and now adds to the history."""
        added = max(1, self.new.mean(self.new.added))
        gain = added - self.old.mean(self.old.added)
        each_turn = max(0, min(self._behind, added, max(min(gain, self._moved), gain - self._longer_questions)))
        opening = opening_tokens(self._now) or opening_tokens(self._then) + self._moved
        sent = each_turn / added * max(0, self.new.history - self.new.calls * opening)
        readable = max(0, sent - each_turn * self.new.calls)
        return Shortening(sent, readable, warmth * readable)


def place_of(tokens: float, before: Sequence[float], after: Sequence[float]) -> float:
    """Where a place lies once the parts of a prompt end elsewhere. One near an end keeps its distance from that.

    In the middle third it may have kept either, and the later place loses less.
    """
    for start, end, new_start, new_end in zip((0, *before), before, (0, *after), after, strict=False):
        if tokens < end:
            shifts = new_start - start, new_end - end
            shift = (shifts[0], max(shifts), shifts[1])[min(2, int(3 * max(0, tokens - start) / (end - start)))]
            return max(new_start, min(new_end, tokens + shift))
    return tokens + after[-1] - before[-1]
