"""The rules that name a call's parent, in the order in which they are tried. docs/architecture.md lists them too."""

from prefixwatch.engine import keys
from prefixwatch.engine.call import Call, seconds_between
from prefixwatch.engine.diff import SUMMARIES, is_handoff
from prefixwatch.engine.index import Index
from prefixwatch.engine.matching.candidates import Candidates
from prefixwatch.engine.matching.evidence import Evidence, Parent, same_head
from prefixwatch.engine.matching.strangers import is_own_conversation

_RECENT_SECONDS = 600
"""A repeat is recent for this long, or for as long as it can keep the other call's entry alive."""


def named_state(candidates: Candidates, name: str) -> Parent | None:
    """The call names history that the provider holds."""
    named = candidates.latest(keys.state(candidates.call, name))
    return named and Parent(named, "state")


def rerun(candidates: Candidates) -> Evidence | None:
    """A conversation is being played again word for word: the call continues the new run."""
    if not (repeated := candidates.repeated):
        return None
    since = repeated.call.position
    old = next((one.call for one in candidates.ranked if one.call.position < since and one.root == repeated.root), None)
    if old is None:
        return None
    new_run = (one for one in candidates.ranked if one.call.position > since)
    return next((one for one in new_run if (one.call.head, one.call.chain) == (old.head, old.chain)), None)


def retry(candidates: Candidates) -> Evidence | None:
    """The call repeats one that failed, or a recent one of its own conversation."""
    if not (repeated := candidates.repeated):
        return None
    call, before = candidates.call, repeated.call.fingerprint
    labelled = before.conversation and call.fingerprint.conversation
    under_way = call.last_turn and repeated.root != before.id
    recent = max((_RECENT_SECONDS, call.rules.ttl or 0, *(one.ttl for one in before.breakpoints)))
    is_own = (labelled or under_way) and seconds_between(repeated.call, call) <= recent
    return repeated if before.failed or is_own else None


def reply_or_history(candidates: Candidates) -> Evidence | None:
    """The call carries another's reply or history: the strongest evidence that is no stranger's likeness."""
    for evidence in candidates.ranked:
        if is_own_conversation(evidence, candidates):
            return evidence
    return None


def own_prompt(candidates: Candidates, found: Evidence) -> Evidence:
    """Where prompts take turns on one history, the call continues the last call that had its own."""
    if not is_handoff(found.call, candidates.call):
        return found
    candidates.add_same_prompt()
    own = (one for one in candidates.ranked if one.intact and (one.same_head or one.root == found.root))
    return next((one for one in own if not is_handoff(one.call, candidates.call)), found)


def same_label(candidates: Candidates) -> Parent | None:
    """The call has another's conversation label, tools and system prompt, and does not start that conversation anew."""
    call = candidates.call
    labelled = call.fingerprint.conversation and not candidates.repeated and candidates.latest(keys.label(call))
    return Parent(labelled, "label") if labelled and not _stands_alone(call, labelled.call) else None


def find_parent(call: Call, index: Index) -> Parent | None:
    """Server-held state decides if there is any, then what the call contains, and the label last."""
    candidates = Candidates(call, index)
    if (state := call.fingerprint.state) and state.name:
        return named_state(candidates, state.name)
    if found := candidates.search(_by_content):
        found = own_prompt(candidates, found)
        return Parent(found.judged, found.link, found.reply and found.reply.start)
    return same_label(candidates)


def _by_content(candidates: Candidates) -> Evidence | None:
    return rerun(candidates) or retry(candidates) or reply_or_history(candidates)


def _stands_alone(call: Call, labelled: Call) -> bool:
    """A lone question to another model, or under other settings: the same opening twice, or a request for a title."""
    if call.last_turn or same_head(labelled, call):
        return False
    sent = call.fingerprint
    has_likeness = sent.tools or sent.system or any(block.kind in SUMMARIES for block in sent.history)
    return not (labelled.last_turn and has_likeness)
