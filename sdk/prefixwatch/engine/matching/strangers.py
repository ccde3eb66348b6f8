"""Tells a conversation whose history was changed from a stranger that looks like it.

Templates, worked examples and stock phrases give strangers the same turns, and a false alarm costs more trust than a
missed link. So evidence that would make a break of the history must pass one of PROOFS.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from prefixwatch.engine import keys
from prefixwatch.engine.call import Call
from prefixwatch.engine.chains import chain_of, size_of
from prefixwatch.engine.diff import DISTINCTIVE_SIZE, SUMMARIES, history_diff
from prefixwatch.engine.index import CALLS_PER_KEY, Judged
from prefixwatch.engine.matching.candidates import Candidates
from prefixwatch.engine.matching.evidence import Evidence
from prefixwatch.schema.fingerprint import Block

_LONGEST_STOCK = 200
"""Bytes. A longer answer is seldom given twice."""


class _Claim:
    """The claim that a call continues an earlier one whose history it changed."""

    def __init__(self, evidence: Evidence, candidates: Candidates, *, contested: bool) -> None:
        """`contested`: some other call explains this one with no break, so stock turns alone will not do."""
        self.evidence, self.earlier, self.call, self._candidates = evidence, evidence.call, candidates.call, candidates
        self.contested = contested

    @cached_property
    def keeps_id(self) -> bool:
        """The call keeps an id that was generated for the earlier one's reply or last turn."""
        ids, history = {*self.earlier.reply_hashes, *self.earlier.last_turn_hashes}, self.call.fingerprint.history
        return any(block.kind != "text" and not ids.isdisjoint(block.evidence) for block in history)

    @cached_property
    def keeps_end(self) -> bool:
        """The call keeps the earlier one's last question, or such an id."""
        places = self._candidates.weigher.place_by_hash
        return all(block.exact in places for block in self.earlier.question) or self.keeps_id

    @cached_property
    def is_coincidence(self) -> bool:
        """The two open differently and have one text in common, and something else speaks against a rewrite."""
        evidence, earlier, history = self.evidence, self.earlier, self.call.fingerprint.history
        before = history[: evidence.answered_at]
        if evidence.shared or self.keeps_id or any(block.kind in SUMMARIES for block in before):
            return False
        theirs = {block.masked for block in earlier.fingerprint.history}
        answers = [block.masked in theirs for block in before if block.role == "model"]
        if sum(answers) + bool(evidence.reply) > 1:
            return False
        short = not evidence.reply or size_of(history[evidence.reply.start : evidence.reply.end]) < _LONGEST_STOCK
        if short and self._has_stock_answers:
            return True
        if self.keeps_end:  # a conversation does not gain answers in its past
            return not all(answers)
        others = (other.call for found in self.holders for other in found)
        return any(len(one.chain) > len(earlier.chain) and one.chain.startswith(earlier.chain) for one in others)

    @property
    def _has_stock_answers(self) -> bool:
        """Some answer in either conversation has been seen in a third."""
        call, index = self.call, self._candidates.index
        answers = [*call.reply_hashes, *_latest_answers(call), *_latest_answers(self.earlier)]
        found = index.latest([keys.reply(call, value) for value in answers], call.position)
        others = index.get_all({one.id for positions in found for one in positions})
        return any(other.state.root != self.evidence.root for other in others)

    @cached_property
    def answer_counts(self) -> bool:
        """An edit or a trim mostly keeps the last question. Without it, an answer may only echo a worked example."""
        evidence, earlier = self.evidence, self.earlier
        before = self.call.fingerprint.history[evidence.shared : evidence.answered_at] if evidence.reply else ()
        if self.keeps_end or any(block.kind in SUMMARIES for block in before):
            return True
        theirs = {block.masked for block in earlier.fingerprint.history}
        if any(block.role == "model" and block.kind == "text" and block.masked not in theirs for block in before):
            return False  # a conversation does not gain answers in its past
        if evidence.root != earlier.fingerprint.id or not earlier.last_turn or earlier.last_turn.end <= evidence.shared:
            return True
        # It opened with answers in place, which may be examples. Only a trim down to its reply is told from a new set.
        return list(self.call.turns_backwards()) == [evidence.reply] and evidence.answered_at < earlier.last_turn.start

    @cached_property
    def has_nothing_new(self) -> bool:
        """So far, the history is the earlier one but for volatile values or its oldest turns."""
        ours, shared = self.call.fingerprint.history[: self.evidence.answered_at], self.evidence.shared
        if len(ours) == len(self.earlier.roles):
            return not self.contested and _masked(ours) == _masked(self.earlier.fingerprint.history)
        return not self.contested and len(ours) > shared and self.earlier.chain.endswith(chain_of(ours[shared:]))

    @cached_property
    def holders(self) -> list[list[Judged]]:
        """For each of the earlier call's answers that this one keeps, the latest calls that gave it or hold it last."""
        earlier, call, index = self.earlier, self.call, self._candidates.index
        answers = list(earlier.reply_hashes)
        if self.keeps_end or not self.evidence.reply:
            answers += _latest_answers(earlier)
        kept = [keys.reply(call, value) for value in answers if value in self._candidates.weigher.turn_by_hash]
        return [index.get_all([one.id for one in positions]) for positions in index.latest(kept, call.position)]


def only_forks(claim: _Claim) -> bool:
    """A branch raises no alarm, so it needs no proof."""
    return not claim.evidence.reply and not history_diff(claim.earlier, claim.call, None).change


def keeps_a_unique_answer(claim: _Claim) -> bool:
    """No other conversation is seen to have it."""
    own = {claim.evidence.root}
    is_unique = claim.answer_counts and any({other.state.root for other in found} == own for found in claim.holders)
    return is_unique and not claim.is_coincidence


def keeps_a_rare_question(claim: _Claim) -> bool:
    """Where the answers are stock, the last question may not be. It must stand where it was answered."""
    evidence, question = claim.evidence, claim.earlier.question
    answered = chain_of(claim.call.fingerprint.history[evidence.shared : evidence.answered_at])
    if not (claim.answer_counts or claim.has_nothing_new) or not answered.endswith(chain_of(question)):
        return False
    strangers = [other.call for found in claim.holders for other in found if other.state.root != evidence.root]
    heard = {block.exact for stranger in strangers for block in stranger.fingerprint.history}
    return any(block.size >= DISTINCTIVE_SIZE and block.exact not in heard for block in question)


def keeps_all_but_volatile_or_old_turns(claim: _Claim) -> bool:
    """Unless that call or its like was continued as it stood, which shows that the client does not rewrite it."""
    if not claim.has_nothing_new:
        return False
    earlier, likeness = claim.earlier, _masked(claim.earlier.fingerprint.history)
    others: list[Call] = [other.call for found in claim.holders for other in found]
    alike = {one.chain for one in others if _masked(one.fingerprint.history) == likeness}
    longer = (one.chain[: len(earlier.chain)] for one in others if len(one.roles) > len(likeness))
    return {earlier.chain, *alike}.isdisjoint(longer)


PROOFS = (only_forks, keeps_a_unique_answer, keeps_a_rare_question, keeps_all_but_volatile_or_old_turns)


def is_own_conversation(evidence: Evidence, candidates: Candidates) -> bool:
    earlier = evidence.call.fingerprint
    if evidence.intact or (earlier.conversation and candidates.call.fingerprint.conversation):
        return True
    # Where one conversation's call is all in place, another conversation that differs by then is not this one.
    intact = next((one for one in candidates.ranked if one.intact), None)
    displaced = intact and evidence.shared < intact.reach and evidence.root != intact.root
    if displaced or (earlier.id, evidence.link) in candidates.ruled_out:
        return False
    claim = _Claim(evidence, candidates, contested=intact is not None)
    if not (is_proven := any(proof(claim) for proof in PROOFS)):
        candidates.ruled_out.add((earlier.id, evidence.link))
    return is_proven


def _latest_answers(call: Call) -> list[bytes]:
    return [value for turn in islice(call.turns_backwards(), CALLS_PER_KEY) for value in call.last_hashes_of(turn)]


def _masked(blocks: Sequence[Block]) -> list[bytes]:
    return [block.masked for block in blocks]
