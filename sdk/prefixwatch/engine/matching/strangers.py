"""Tells a conversation that was changed from a stranger that looks like it.

Templates, worked examples and stock phrases give strangers the same turns, and a false alarm costs more trust than a
missed link. So a link that would make a break needs more signs for it than there are doubts against it.
docs/architecture.md lists both.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice

from prefixwatch.engine import keys
from prefixwatch.engine.call import Call, Turn
from prefixwatch.engine.chains import chain_of, size_of
from prefixwatch.engine.diff import DISTINCTIVE_SIZE, SUMMARIES, history_diff
from prefixwatch.engine.index import CALLS_PER_KEY, Judged
from prefixwatch.engine.matching.candidates import Candidates
from prefixwatch.engine.matching.evidence import Evidence
from prefixwatch.schema.fingerprint import Block

_LONGEST_STOCK = 200
"""Bytes. A longer answer is seldom given twice."""


def is_own_conversation(evidence: Evidence, candidates: Candidates) -> bool:
    earlier, call = evidence.call, candidates.call
    if evidence.intact and earlier.head == call.head:
        return True
    if earlier.fingerprint.conversation and call.fingerprint.conversation:
        return True
    # Where one conversation's call is all in place, another conversation that differs by then is not this one.
    intact = None if evidence.intact else next((one for one in candidates.ranked if one.intact), None)
    if intact and evidence.shared < intact.reach and evidence.root != intact.root:
        return False
    name = earlier.fingerprint.id, evidence.link, intact is not None
    if name not in candidates.settled:
        candidates.settled[name] = _Claim(evidence, candidates, contested=intact is not None).holds()
    return candidates.settled[name]


class _Claim:
    """The claim that a call continues an earlier one, though it changed what that one sent."""

    def __init__(self, evidence: Evidence, candidates: Candidates, *, contested: bool) -> None:
        """`contested`: some other call explains this one's history with no break."""
        self.evidence, self.earlier, self.call, self.contested = evidence, evidence.call, candidates.call, contested
        self._index = candidates.index
        self.past = self.call.fingerprint.history[: evidence.answered_at]
        """What stands where the earlier call's history did."""

    def holds(self) -> bool:
        evidence = self.evidence
        if not (evidence.intact or evidence.reply or history_diff(self.earlier, self.call, None).change):
            return True  # a branch raises no alarm
        doubts = 0 if evidence.intact else sum(self._doubts())
        return any(signs > doubts for signs in accumulate(self._signs())) or self._keeps_id()

    def _signs(self) -> Iterator[int]:
        """The cheapest first, since the first is mostly enough."""
        history, may_be_stock = self.call.fingerprint.history, self._may_be_a_stock_exchange()
        for turn in self._own_answers():
            if not (may_be_stock and turn == self.evidence.reply):
                yield 2 if size_of(history[turn.start : turn.end]) >= _LONGEST_STOCK else 1
        if not (may_be_stock and len(self.call.roles) < len(self.earlier.roles)):  # a sliding window keeps its length
            yield self._has_nothing_new and not self.contested and not self._others_keep_what_changed()
        question = self.earlier.question if self._keeps_question and not may_be_stock else ()
        kept = [*self.past[: self.evidence.shared], *question]
        asked = {block.exact for block in kept if block.role != "model" and block.size >= DISTINCTIVE_SIZE}
        yield len(asked - {block.exact for stranger in self._strangers for block in stranger.fingerprint.history})

    def _doubts(self) -> Iterator[bool]:
        evidence, earlier, turn = self.evidence, self.earlier, self.call.last_turn
        yield turn is not None and turn.start > evidence.answered_at  # calls in between would have gone unrecorded
        holders = (other.call for other in self._holders(earlier.reply_hashes))
        yield any(len(one.chain) > len(earlier.chain) and one.chain.startswith(earlier.chain) for one in holders)
        if self._has_nothing_new or any(block.kind in SUMMARIES for block in self.past):
            return
        if len(self.past) >= len(earlier.roles):  # a conversation does not gain answers in its past
            theirs = set(_masked(earlier.fingerprint.history))
            yield any(one.role == "model" and one.kind == "text" and one.masked not in theirs for one in self.past)
        if not self._keeps_question:
            yield bool(self._strangers) or _masked(earlier.fingerprint.system) != _masked(self.call.fingerprint.system)
            # It opened with answers in place, so the reply may stand here as one of another set of worked examples.
            last = self._opening(evidence.judged).last_turn
            yield last is not None and evidence.shared < last.end and len(self.past) >= last.start

    def _may_be_a_stock_exchange(self) -> bool:
        """Only the last question and its short answer are kept, and strangers have most other answers of the two."""
        call, earlier, reply = self.call, self.earlier, self.evidence.reply
        if not reply or size_of(call.fingerprint.history[reply.start : reply.end]) >= _LONGEST_STOCK:
            return False
        asked = len(earlier.question)
        before = _masked(earlier.fingerprint.history[:-asked][-1:])
        if (before and before == _masked(self.past[:-asked][-1:])) or not self._keeps_question:
            return False
        answers = {*_latest_answers(earlier), *_latest_answers(call)} - {*earlier.reply_hashes, *call.reply_hashes}
        stock = sum(any(state.root != self.evidence.root for _, state in self._holders([one])) for one in answers)
        return 2 * stock > len(answers)

    def _own_answers(self) -> Iterator[Turn]:
        """The latest turns that the call keeps, and that the earlier conversation alone was given."""
        call, evidence = self.call, self.evidence
        seen: set[bytes] = set()
        kept = (turn for turn in call.turns_backwards() if turn.end <= evidence.reach)
        for turn in islice(kept, CALLS_PER_KEY):
            values = call.hashes_in(turn) if turn == evidence.reply else call.last_hashes_of(turn)
            if any(value not in seen and self._is_own(value) for value in reversed(values)):
                seen.update(values)
                yield turn

    def _is_own(self, answer: bytes) -> bool:
        """What a conversation opened with is not its own, since it may be a worked example."""
        root, holders = self.evidence.root, self._holders([answer])
        opened = any(other.fingerprint.id == root and answer not in other.reply_hashes for other, _ in holders)
        return not opened and {state.root for _, state in holders} == {root}

    def _keeps_id(self) -> bool:
        """The call keeps an id that was generated for the earlier one's reply or last turn, and for no stranger."""
        ids = {*self.earlier.reply_hashes, *self.earlier.last_turn_hashes}
        blocks = (block for block in self.call.fingerprint.history if block.kind != "text")
        kept = ids.intersection(value for block in blocks for value in block.evidence)
        return any({state.root for _, state in self._holders([value])} == {self.evidence.root} for value in kept)

    @property
    def _keeps_question(self) -> bool:
        """The earlier call's last question stands where it was answered."""
        return chain_of(self.past).endswith(chain_of(self.earlier.question))

    @cached_property
    def _has_nothing_new(self) -> bool:
        """So far, the history is the earlier one but for volatile values or its oldest turns."""
        if self.evidence.intact:
            return True
        if len(self.past) == len(self.earlier.roles):
            return _masked(self.past) == _masked(self.earlier.fingerprint.history)
        rest = self.past[self.evidence.shared :]
        return bool(rest) and self.earlier.chain.endswith(chain_of(rest))

    def _others_keep_what_changed(self) -> bool:
        """Like conversations go on as they opened: under prompts of their own, or past the length that this one had."""
        length = len(self.earlier.roles)
        for lookalike in self._lookalikes:
            first, other = self._opening(lookalike), lookalike.call
            if first.head == other.head and first.chain != other.chain and other.chain.startswith(first.chain):
                has_own_prompt = len(first.roles) <= length and _differ_alike(self.earlier, self.call, first)
                if has_own_prompt or (not self.evidence.intact and len(other.roles) > length):
                    return True
        return False

    def _opening(self, judged: Judged) -> Call:
        return (self._index.get(judged.state.root) or judged).call

    @cached_property
    def _lookalikes(self) -> list[Judged]:
        """The calls that have one of the latest answers of these two."""
        return self._holders({*_latest_answers(self.earlier), *_latest_answers(self.call)})

    @property
    def _strangers(self) -> list[Call]:
        return [other for other, state in self._lookalikes if state.root != self.evidence.root]

    def _holders(self, answers: Iterable[bytes]) -> list[Judged]:
        """The latest calls that gave one of these answers, or hold it last."""
        found = self._index.latest([keys.reply(self.call, value) for value in answers], self.call.position)
        return self._index.get_all(dict.fromkeys(one.id for positions in found for one in positions))


def _differ_alike(earlier: Call, call: Call, other: Call) -> bool:
    """`call` has another model, tool list or system prompt than `earlier`, and `other` has too in each such case."""
    parts = zip(*((one.model, one.toolset.digest, one.system_chain) for one in (earlier, call, other)), strict=True)
    return earlier.head != call.head and all(before == now or before != theirs for before, now, theirs in parts)


def _latest_answers(call: Call) -> list[bytes]:
    turns = islice(call.turns_backwards(), CALLS_PER_KEY)
    return call.reply_hashes + [value for turn in turns for value in call.last_hashes_of(turn)]


def _masked(blocks: Sequence[Block]) -> list[bytes]:
    return [block.masked for block in blocks]
