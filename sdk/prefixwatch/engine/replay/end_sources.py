"""What a call could read through the breakpoint at its end, from other calls than its parent."""

from prefixwatch.engine.replay.entries import use
from prefixwatch.engine.replay.sources import MOST_NOTES, Reach, Source


def add_ends(reach: Reach) -> None:
    """Any call that ended where this one's history passes: an ancestor, a twin, or one of another persona."""
    prompt, usage, call, opening = reach.prompt, reach.prompt.usage, reach.prompt.call, reach.opening
    if call.continues_state or not call.rules.cacheable(reach.end_tokens):
        return
    entries, end = reach.memory.ends, usage.point("history", max(0, reach.length)) if reach.drops_note else usage.end
    key = reach.end_key = prompt.key(end) if reach.drops_note else prompt.end_key
    now, readable_at, keep_for = prompt.now, prompt.readable_at, prompt.keep_for
    if key in entries or not (reach.is_intact and reach.own):
        for point in prompt.points_before(end):
            if point.rank == end.rank and (entry := entries.get(found := prompt.key(point))):
                reach.add(reach.own, entry.tokens, entry)
                if found != key and now - entry.last_used <= prompt.ttls[0]:
                    use(entries, found, now, readable_at, keep_for, 0, entry.tokens)
                break
            if point.rank < end.rank or (not call.last_turn and point < end):
                break
    use(entries, key, now, readable_at, keep_for, 0, reach.end_tokens)
    if reach.result.changes:
        _add_common_prefix(reach)
    if opening.sorted_head:
        _add_sorted_history(reach)
    if opening.family and opening.varying_weight and call.last_turn:
        persona = opening.family ^ prompt.cache.name ^ int.from_bytes(call.toolset.visible_digest[:8])
        if reach.result.parent is None:
            _add_other_persona(reach, persona)
        use(entries, reach.chain ^ persona, now, readable_at, keep_for, 0, 0, prompt.cache.sender)


def _add_sorted_history(reach: Reach) -> None:
    """An earlier turn that drew the same passages in another order would have left its history to read."""
    prompt, entries, end = reach.prompt, reach.memory.ends, reach.prompt.usage.end
    head = reach.opening.sorted_head ^ prompt.cache.name
    for point in prompt.points_before(end) if reach.result.changes else ():
        if point.rank == end.rank and (entry := entries.get(reach.chain_to(point.length) ^ head)):
            reach.add(reach.own, entry.tokens, entry, ("varying_first",))
            break
    use(entries, reach.chain ^ head, prompt.now, prompt.readable_at, prompt.keep_for, 0, reach.end_tokens)


def _add_other_persona(reach: Reach, persona: int) -> None:
    sizes = reach.prompt.sizes
    for length in range(reach.length, reach.length - MOST_NOTES - 1, -1):
        entry = reach.memory.ends.get(reach.chain_to(max(0, length)) ^ persona)
        if entry and entry.sender.prefix != sizes.prefix:
            weight = sizes.weight_before(reach.prompt.usage.point("history", length)) - reach.opening.varying_weight
            reach.add(reach.own, sizes.tokens(weight), entry, ("varying_first",))
            return


def _add_common_prefix(reach: Reach) -> None:
    """An automatic cache also reads a changed history up to the change."""
    usage, changes = reach.prompt.usage, reach.result.changes
    if not (usage.needs_breakpoints or reach.pause is None or reach.drops_note) and changes[0].part == "history":
        reach.own.append(
            Source(reach.prompt.sizes.tokens_before(usage.point("history", changes[0].index)), reach.pause)
        )
