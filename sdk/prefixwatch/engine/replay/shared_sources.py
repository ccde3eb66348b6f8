"""What a call could read through the breakpoint after its shared text, as that stands and once it is moved."""

from prefixwatch.engine.replay.entries import Entry, Sender, use
from prefixwatch.engine.replay.layout import WORTH_MOVING, may_hold
from prefixwatch.engine.replay.records import Cut, Opening
from prefixwatch.engine.replay.sources import Reach
from prefixwatch.schema.causes import CAUSES


def add_shared(reach: Reach) -> None:
    opening, cache = reach.opening, reach.prompt.cache
    _add_repaired(reach, _add_as_sent(reach))
    if opening.forerunner:
        unrepaired = (cache.with_tools, cache.name) if opening.is_young else ()
        for name in (*unrepaired, cache.name ^ 1):
            _use(reach, opening.forerunner, name)


def _add_as_sent(reach: Reach) -> float:
    """Gives the weight of the longest prefix that an earlier call had."""
    prompt, cache, found = reach.prompt, reach.prompt.cache, 0.0
    for cut in reach.opening.as_sent:
        if tokens := prompt.call.rules.cacheable(prompt.sizes.tokens(cut.weight)):
            reach.shared_tokens = tokens
            reach.marks.append((cut, tokens))
            if same := _use(reach, cut, cache.with_tools):
                reach.add(reach.shared, tokens, same, (), cut)
            if like := _use(reach, cut, cache.name):
                reach.last_sharer, reach.pause, found = like, prompt.now - like.last_used, cut.weight
                if like.sender is not cache.sender and (needs := _differences(reach, like.sender)):
                    reach.add(reach.shared, tokens, like, needs, cut)
    for source in reach.shared if reach.unshared_by else ():
        source.unless = reach.unshared_by
    return found


def _add_repaired(reach: Reach, found: float) -> None:
    prompt, opening, as_sent = reach.prompt, reach.opening, len(reach.marks)
    for cut in opening.repaired:
        if tokens := prompt.call.rules.cacheable(prompt.sizes.tokens(cut.weight)):
            like = _use(reach, cut, prompt.cache.name ^ 1)
            gains = _marks_more(cut, opening) or (like and not _is_found_anyway(reach, cut, like, found))
            # Moved text takes the breakpoint along in every call, also in one that it leaves with less before it.
            is_earlier = prompt.usage.needs_breakpoints and cut.weight < opening.recurring_weight - WORTH_MOVING
            if cut.moves_text if is_earlier else gains:
                reach.is_set_back = not gains and (reach.is_set_back or len(reach.marks) == as_sent)
                reach.marks.append((cut, tokens))
                if like:
                    reach.last_sharer, reach.pause = reach.last_sharer or like, prompt.now - like.last_used
                    reach.add(reach.shared, tokens, like, (*cut.causes, *_differences(reach, like.sender)), cut)


def _marks_more(cut: Cut, opening: Opening) -> bool:
    """Than the text does as it stands, where a slow clock may keep one TTL's breakpoint ahead of the other's."""
    if opening.is_unsorted or cut.weight > opening.recurring_weight + WORTH_MOVING:
        return True
    is_clock = "system.volatile" in cut.causes
    return is_clock and any(one.only_with and one.weight < cut.weight for one in opening.as_sent[:1])


def _is_found_anyway(reach: Reach, cut: Cut, entry: Entry, found: float) -> bool:
    """Whether the text as it stands finds as much, and as fresh. It may find only the tools."""
    now, sharer = reach.prompt.now, reach.last_sharer
    return sharer is not None and entry.wait(now) == sharer.wait(now) and cut.weight <= found + WORTH_MOVING


def _use(reach: Reach, cut: Cut, cache: int) -> Entry | None:
    prompt, entries, key = reach.prompt, reach.memory.shared, cut.key ^ cache
    if cut.lead and (left := entries.get(cut.lead ^ cache)) and may_hold(left.sample, cut.sample):
        entries.setdefault(key, entries.pop(cut.lead ^ cache))
    return use(entries, key, prompt.now, prompt.readable_at, prompt.keep_for, 0, 0, prompt.cache.sender, cut.sample)


def _differences(reach: Reach, other: Sender) -> tuple[str, ...]:
    """The repairs that it takes to read what a call with the same text left."""
    own, needs = reach.prompt.cache.sender, []
    if other.tools != own.tools:
        named = [change.cause for change in reach.result.changes if change.part == "tools"]
        needs += [cause for cause in named if CAUSES[cause].drifts] or ["tools.reordered"]
    if other.back_end != own.back_end:
        needs.append("back_end_changed")
    if reach.prompt.cache.keyed and other.cache_key != own.cache_key:
        needs.append("cache_key_unique")
    return tuple(needs)
