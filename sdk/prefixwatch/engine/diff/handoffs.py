"""Tells another agent's system prompt from an edited one."""

import re
from collections import Counter
from collections.abc import Sequence

from prefixwatch.engine.call import Call
from prefixwatch.schema.fingerprint import Block, chunk_size

_MOST_SHARED = 0.2
_FEWEST_PIECES = 3
"""One small edit can change fewer chunks or lines than this, so they show nothing."""
_TRANSFER = re.compile(r"transfer_?(back_?)?to|hand_?off", re.IGNORECASE)


def is_handoff(earlier: Call, call: Call) -> bool:
    """Whether the model has just asked for a transfer, or under a fifth of either system prompt's text is in the other.

    Prompts that differ only by volatile values are one prompt.
    """
    if earlier.system_chain == call.system_chain:
        return False
    one, other, turn = earlier.fingerprint.system, call.fingerprint.system, call.last_turn
    if {block.masked for block in one} == {block.masked for block in other}:
        return False
    if turn and any(_TRANSFER.match(block.name) for block in call.fingerprint.history[turn.start : turn.end]):
        return True
    return _is_mostly_new(one, other) and _is_mostly_new(other, one)


def _is_mostly_new(blocks: Sequence[Block], others: Sequence[Block]) -> bool:
    alike = {block.masked for block in others}
    known = {chunk for block in others for chunk in block.chunk_ids}
    changed = [block for block in blocks if block.masked not in alike]
    new = [chunk for block in changed for chunk in block.chunk_ids if chunk not in known]
    least = (1 - _MOST_SHARED) * sum(sum(map(chunk_size, block.chunk_ids)) or block.size for block in blocks)
    in_chunks = sum(map(chunk_size, new))
    if in_chunks + sum(block.size for block in changed if not block.chunks) <= least:
        return False
    lines, theirs = (Counter(line for block in own for line in block.line_ids) for own in (blocks, others))
    shared = lines.keys() & theirs.keys()
    if len(new) >= _FEWEST_PIECES and in_chunks > least:
        # Short lines in another order share no chunk. One shared line is allowed for: the empty one.
        return len(shared) - 1 < _MOST_SHARED * len(lines)
    # Any line may be most of a short prompt. Only one that repeats is taken for an empty line or a rule.
    return len(lines) - len(shared) >= _FEWEST_PIECES and all(max(lines[one], theirs[one]) > 1 for one in shared)
