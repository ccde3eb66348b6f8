"""How a system prompt and a history differ from the ones before them."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from prefixwatch.engine.call import Call
from prefixwatch.engine.chains import chain_of, common_length, size_of
from prefixwatch.engine.diff.tools import kind_of_edit
from prefixwatch.schema.causes import Edit, cause_name
from prefixwatch.schema.fingerprint import SHORT_HASH_SIZE, Block
from prefixwatch.schema.result import Change

DISTINCTIVE_SIZE = 22  # twenty characters, in quotes
SUMMARIES = ("summary", "compaction")
LONG_NOTE = 1024
"""In bytes. An automatic cache reads up to a dropped note, so one that is longer costs more to store than to drop."""


class HistoryDiff(NamedTuple):
    change: Change | None = None
    left_at: int | None = None
    """How many of the earlier call's blocks it shares, where it leaves the rest behind and that is no fault."""
    is_branch: bool = False


def system_changes(instructed: Call, replayed: Call | None, call: Call) -> list[Change]:
    """`instructions` are compared with one call's, and the rest with another's unless the provider holds it."""
    if instructed is replayed and instructed.system_chain == call.system_chain:
        return []

    def in_key(block: Block) -> bool:
        return call.rules.caches_instructions if block.kind == "instructions" else replayed is not None

    before = [block for block in instructed.fingerprint.system if block.kind == "instructions" and in_key(block)]
    before += [block for block in replayed.fingerprint.system if block.kind != "instructions"] if replayed else []
    places = [place for place, block in enumerate(call.fingerprint.system) if in_key(block)]
    after = [call.fingerprint.system[place] for place in places]
    if len(before) != len(after):
        differing = [common_length(chain_of(before), chain_of(after))]
    else:
        differing = [index for index, block in enumerate(after) if block.exact != before[index].exact]
    changes: dict[str, Change] = {}
    for index in differing:
        paired = index < min(len(before), len(after))
        cause = "system.volatile" if paired and before[index].masked == after[index].masked else "system.edited"
        place = places[index] if index < len(places) else len(call.fingerprint.system)
        line = _first_differing_line(before[index], after[index]) if paired else None
        changes.setdefault(cause, Change(cause, f"system[{place}]", "system", place, line=line))
    return list(changes.values())


def _first_differing_line(before: Block, after: Block) -> int | None:
    return common_length(before.lines, after.lines, SHORT_HASH_SIZE) + 1 if before.lines and after.lines else None


def history_diff(earlier: Call, call: Call, reply_at: int | None) -> HistoryDiff:
    if call.chain.startswith(earlier.chain) or call.completes_prefill_of(earlier):
        return HistoryDiff()
    if call.compaction and call.compaction != earlier.compaction:
        return HistoryDiff(left_at=0)
    kept_before, kept = _rendered(earlier, call)
    before, after = [earlier.fingerprint.history[i] for i in kept_before], [call.fingerprint.history[i] for i in kept]
    shared = common_length(chain_of(before), chain_of(after))
    if shared == len(before):
        return HistoryDiff()
    summarised = _summarised(before, after, shared)
    forks = shared == len(after) or (reply_at is None and not summarised and not _carries(before, after, shared))
    is_past_breakpoint = (cached := earlier.cached_blocks) and kept_before[shared] >= cached
    if is_past_breakpoint or (call.rules.writes == "everywhere" and _is_long_note(before, after, shared)):
        # A passing note gives way to the answer. Another question in place of the last one is still a fork.
        answered = "m" not in earlier.roles[kept_before[shared] :] and "m" in call.roles[kept_before[shared] :]
        return HistoryDiff(left_at=kept_before[shared], is_branch=forks and not answered)
    if forks:
        return HistoryDiff(left_at=kept_before[shared], is_branch=True)
    resumes = len(after) if reply_at is None else sum(place < reply_at for place in kept)
    trimmed = summarised or _trimmed(before, after, shared, resumes)
    kind: Edit = "trimmed" if trimmed else kind_of_edit(before[shared], after[shared])
    index, block = kept[shared], before[shared]
    path = call.fingerprint.block_path(index)
    names = (block.name,) if block.name and kind != "trimmed" else ()
    shift = kept_before[shared] - index
    return HistoryDiff(Change(cause_name("history", kind), path, "history", index, names, (block.kind,), shift=shift))


def _is_long_note(before: Sequence[Block], after: Sequence[Block], shared: int) -> bool:
    """Whether the earlier call's closing blocks, and nothing else, gave way to its answer."""
    if not 0 < shared < len(after) or after[shared].role != "model":
        return False
    return not any(_speakers(before[shared - 1 :])) and size_of(before[shared:]) > LONG_NOTE


def drops_old_thinking(call: Call) -> bool:
    context = call.fingerprint.settings.get("reasoning_context")
    return context == "current_turn" or (context != "all_turns" and not call.rules.keeps_old_thinking)


def _rendered(earlier: Call, call: Call) -> tuple[list[int], list[int]]:
    """The places in each history that reach the model now: some drop the thinking from before the latest question."""
    before, after = earlier.fingerprint.history, call.fingerprint.history
    start_before, start = (earlier.compacted or 0, call.compacted) if call.compacted is not None else (0, 0)
    if not drops_old_thinking(call):
        return list(range(start_before, len(before))), list(range(start, len(after)))
    question = call.latest_question
    # Where the question stands in the earlier history, which may still have thinking that this one left out.
    others = [place for place, block in enumerate(before) if block.kind != "thinking" and place >= start_before]
    rank = sum(block.kind != "thinking" for block in after[start:question])
    then = others[rank] if rank < len(others) else len(before)
    return (
        [place for place in range(start_before, len(before)) if before[place].kind != "thinking" or place >= then],
        [place for place in range(start, len(after)) if after[place].kind != "thinking" or place >= question],
    )


def _carries(before: Sequence[Block], after: Sequence[Block], shared: int) -> bool:
    """Whether anything from beyond the change is still there that would not be there by chance.

    A stock "yes", or a reminder or a prefill that ends every request, comes back after a fork too.
    """
    if (end := before[-1]).role == "model" and end.kind == "text" and end.exact == after[-1].exact:
        before = before[:-1]
    counts = Counter(block.exact for block in before)
    hashes = {block.exact for block in after[shared:]}
    replies = {value for block in after[shared:] for value in block.evidence}
    replies -= {value for block in before[:shared] for value in block.evidence}
    past_a_turn = False
    for place, block in enumerate(before[shared:], shared):
        past_a_turn |= block.role == "model"
        distinctive = past_a_turn and counts[block.exact] == 1 and block.size >= DISTINCTIVE_SIZE
        if (distinctive and block.exact in hashes) or not replies.isdisjoint(block.evidence):
            return True
        if block.role == "model" and place + 1 < len(before) and {block.exact, before[place + 1].exact} <= hashes:
            return True
    return False


def _summarised(before: Sequence[Block], after: Sequence[Block], shared: int) -> bool:
    """A summary that replaces every turn carries nothing, and only its own words tell it from a new question."""
    return (
        any(block.kind in SUMMARIES for block in after[shared : shared + 2])
        and not any(_speakers(before[:shared]))
        and any(_speakers(before))
        and len(after) < len(before)
        and size_of(after) < size_of(before)
    )


def _trimmed(before: Sequence[Block], after: Sequence[Block], shared: int, resumes: int) -> bool:
    """Whether the oldest turns gave way to fewer blocks. The very first exchange is often kept."""
    first_place = {block.exact: place for place, block in reversed(list(enumerate(before))) if place >= shared}
    anchor = next((place for place in range(shared, resumes) if after[place].exact in first_place), None)
    dropped = before[shared : len(before) if anchor is None else first_place[after[anchor].exact]]
    inserted = after[shared : resumes if anchor is None else anchor]
    turns_kept = sum(_speakers(before[:shared]))
    if turns_kept > 1:
        return False
    oldest = shared == 0 or (not turns_kept and before[shared].role == "model")
    if oldest and not inserted and len(_speakers([*dropped[-1:], after[shared]])) == 2:  # just one turn
        return True
    if len(_speakers(dropped)) > max(1, len(_speakers(inserted))):
        return True
    # A second summary keeps the first one's acknowledgement, so the turns that went lie beyond it.
    return len(_speakers(before[shared:])) - len(_speakers(after[shared:resumes])) >= 2


def _speakers(blocks: Sequence[Block]) -> list[bool]:
    return [by_model for by_model, _ in groupby(block.role == "model" for block in blocks)]
