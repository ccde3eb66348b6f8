"""The evidence that a call continues an earlier one, going by the two calls alone."""

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from prefixwatch.engine.call import Call, Position, Turn
from prefixwatch.engine.chains import common_length
from prefixwatch.engine.diff import changed_settings
from prefixwatch.engine.index import Judged
from prefixwatch.schema.result import Link


class Parent(NamedTuple):
    judged: Judged
    link: Link
    reply_at: int | None = None
    """Where in the child's history the parent's reply stands, if it does."""


class Evidence(NamedTuple):
    judged: Judged
    link: Link
    same_head: bool
    shared: int
    """How many blocks open both histories."""
    reach: int
    """How far into this history the earlier call's history or reply reaches."""
    reply: Turn | None = None
    intact: bool = False
    """All that the earlier call sent is in place, and so is its reply if that is the link."""

    @property
    def call(self) -> Call:
        return self.judged.call

    @property
    def root(self) -> str:
        return self.judged.state.root

    def strength(self) -> tuple[int, bool, int, Position, bool]:
        return self.reach, self.same_head, self.intact_reach, self.call.position, self.link == "reply"

    @property
    def intact_reach(self) -> int:
        return self.reach if self.intact else self.shared

    @property
    def answered_at(self) -> int:
        """Where the earlier call's history ends in this one, as far as the evidence shows."""
        return self.reply.start if self.reply else self.reach


def same_head(earlier: Call, call: Call) -> bool:
    return earlier.head == call.head and not changed_settings(earlier, call)


class Weigher:
    def __init__(self, call: Call) -> None:
        self.call = call

    def weigh(self, other: Judged) -> Iterator[Evidence]:
        call, earlier = self.call, other.call
        shared = 0 if earlier.continues_state else common_length(earlier.chain, call.chain)
        whole = not earlier.continues_state and (shared == len(earlier.roles) or call.completes_prefill_of(earlier))
        head = same_head(earlier, call)
        if whole and shared == len(call.fingerprint.history):
            if head:
                yield Evidence(other, "retry", head, shared, shared, intact=True)
            return
        if whole and (reply := self._reply_in_place(earlier, shared)):
            yield Evidence(other, "reply", head, shared, reply.end, reply, intact=True)
            return
        if reply := self._reply_elsewhere(earlier, shared):
            yield Evidence(other, "reply", head, shared, reply.end, reply)
        shares_turn = "m" in call.roles[:shared]
        if whole and (shares_turn or (head and "m" in call.roles[shared:])):
            yield Evidence(other, "history", head, shared, shared, intact=True)
        elif head and not earlier.continues_state:
            reach = self._reach_past_change(earlier, shared)
            if reach or shares_turn:
                yield Evidence(other, "history", head, shared, max(reach, shared))

    def _reply_in_place(self, earlier: Call, shared: int) -> Turn | None:
        turn = self.call.turn_from(max(shared, self.call.roles.find("m", shared)))
        return None if set(earlier.reply_hashes).isdisjoint(self.call.hashes_in(turn)) else turn

    def _reply_elsewhere(self, earlier: Call, shared: int) -> Turn | None:
        """A model may say the same thing twice, so the turn that follows the same question comes first."""
        call, theirs = self.call, earlier.fingerprint.history
        replied = set(earlier.reply_hashes)
        if replied and theirs and theirs[-1].exact in call.chain:
            for turn in takewhile(lambda turn: turn.start > shared, call.turns_backwards()):
                asked = call.fingerprint.history[turn.start - 1].exact == theirs[-1].exact
                if asked and not replied.isdisjoint(call.hashes_in(turn)):
                    return turn
        if not (replied and (found := replied & self._turn_by_hash.keys())):
            return None
        found -= {value for block in theirs for value in block.evidence}  # said before, so it proves nothing
        return max((turn for turn in map(self._turn_by_hash.__getitem__, found) if turn.end > shared), default=None)

    def _reach_past_change(self, earlier: Call, shared: int) -> int:
        """How far its history reaches into this one after an edit or a trim, or 0.

        Templates share worked examples, stock acknowledgements and prefills, so a shared turn is not enough. This call
        must hold the other's last block too, and either go on from there, or be a second try at it.
        """
        history, theirs, last = self.call.fingerprint.history, earlier.fingerprint.history, self.call.last_turn
        places = self._place_by_hash
        if last is None or not theirs or theirs[-1].exact not in places:
            return 0
        turns = [block for block in theirs[shared:] if block.role == "model" and places.get(block.exact, -1) >= shared]
        if not turns:
            return 0
        hashes = [block.exact for block in history]
        later = range(hashes.index(turns[-1].exact, shared), len(history))
        ends = [place + 1 for place in later if hashes[place] == theirs[-1].exact]
        has_call_id = any(block.kind == "tool_call" and block.evidence for block in turns)
        retried = earlier.fingerprint.failed and theirs[shared].masked == history[shared].masked
        return max((end for end in ends if end < last.end or has_call_id or retried), default=0)

    @cached_property
    def _turn_by_hash(self) -> dict[bytes, Turn]:
        turns = reversed(list(self.call.turns_backwards()))
        return {value: turn for turn in turns for value in self.call.hashes_in(turn)}

    @cached_property
    def _place_by_hash(self) -> dict[bytes, int]:
        return {block.exact: place for place, block in enumerate(self.call.fingerprint.history)}
