"""Replays calls a stretch at a time, into a ledger for each environment, agent, release, provider and model."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TypeVar

from prefixwatch.engine.cache import CacheUsage
from prefixwatch.engine.index import Judged
from prefixwatch.engine.providers import Rates
from prefixwatch.engine.replay.as_sent import Prompt, read_as_sent
from prefixwatch.engine.replay.bills import Bill
from prefixwatch.engine.replay.books import Books
from prefixwatch.engine.replay.memory import Memory, Opening, Tip
from prefixwatch.engine.replay.openings import Layouts
from prefixwatch.engine.replay.sharing import Sharing
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.engine.replay.sources import Reach
from prefixwatch.schema.ledger import Ledger
from prefixwatch.schema.result import Result
from prefixwatch.times import HOUR_MICROS

FIRST_STRETCH_CALLS, STRETCH_CALLS, _STRETCH_BLOCKS = 2000, 200, 2_000_000
"""What an agent's conversations share is learnt from the past, and from all of a stretch before it is replayed.

An hour's first stretch is long, to learn from. The others are short, since a live project's last one is replayed
again as it grows, and since a short one stays in the processor's cache.
"""
_NO_OPENING = Opening([], [], 0, 0, 0)
_T = TypeVar("_T")
Replayed = tuple[Judged, Result]


def replay_calls(calls: Iterable[Replayed]) -> Iterator[Ledger]:
    """`calls` come in the order in which they were judged."""
    memory = Memory()
    for stretch in in_stretches(calls, lambda one: (one[0].call.fingerprint.micros, len(one[0].call.roles))):
        yield from replay_stretch(stretch, memory)


def in_stretches(
    calls: Iterable[_T], time_and_blocks: Callable[[_T], tuple[int, int]], begun_hour: int | None = None
) -> Iterator[list[_T]]:
    """Cuts calls, which come in order, at each hour and wherever a stretch is full.

    `begun_hour` is that of the stretch before these, if any.
    """
    stretch: list[_T] = []
    room = blocks = 0
    for call in calls:
        micros, own_blocks = time_and_blocks(call)
        if (hour := micros // HOUR_MICROS) != begun_hour or len(stretch) == room or blocks > _STRETCH_BLOCKS:
            if stretch:
                yield stretch
            room = STRETCH_CALLS if hour == begun_hour else FIRST_STRETCH_CALLS
            stretch, blocks, begun_hour = [], 0, hour
        stretch.append(call)
        blocks += own_blocks
    if stretch:
        yield stretch


def replay_stretch(calls: Sequence[Replayed], memory: Memory, uncounted: Container[str] = ()) -> list[Ledger]:
    """Carries on from `memory`, and changes it. The calls named in `uncounted` use the cache, but enter no ledger."""
    memory.move_to(calls[0][0].call.fingerprint.micros // HOUR_MICROS)
    books = Books(memory.hour, uncounted)
    batch = [(Sizes(CacheUsage(judged)), result) for judged, result in calls]
    layouts = _lay_out([(sizes, result) for sizes, result in batch if not result.failed], memory)
    for sizes, result in batch:
        book, parent = books.enter(result, sizes.usage.call.fingerprint.micros), memory.tips.get(result.parent or "")
        if result.failed:
            memory.tips |= {result.id: parent} if parent else {}  # its retry continues what it continued
            continue
        sizes.settle(memory)
        if fresh := layouts.get(result.id):
            for sketcher in book.sketchers:
                sketcher.add(sizes, fresh)
            opening = memory.add_opening(fresh.opening())
        else:
            opening = parent.opening if parent else memory.add_opening(_NO_OPENING)
        reach = Reach(prompt := Prompt(sizes), result, memory.openings[opening], parent, memory)
        predicted, entries = read_as_sent(prompt, memory, reach.intact_entry())
        rates = prompt.call.target.rates(prompt.call.fingerprint, sizes.total)
        if rates and _is_replayable(sizes.usage, rates, result):
            uses = memory.use_key(prompt.cache_key, prompt.now) if prompt.cache_key else 0
            book.add(result, Bill(reach, rates, predicted, entries, uses))
        memory.tips[result.id] = _tip(reach, opening, entries)
        if result.parent and result.link != "retry" and result.verdict in ("append", "break", "reset"):
            memory.continued[result.parent] = prompt.now
        if sizes.prefix not in memory.systems:
            memory.systems[sizes.prefix] = [block.chunks or block.exact for block in sizes.system]
    return books.close()


def _lay_out(calls: Sequence[tuple[Sizes, Result]], memory: Memory) -> dict[str, Layouts]:
    """The openings of the calls that start a conversation, or change its tools or system prompt."""
    sharing, fresh = Sharing(memory), []
    prefixes: dict[str | None, bytes] = {}
    for sizes, result in calls:
        sizes.learn(memory)
        prefixes[result.id] = sizes.prefix
        tip = memory.tips.get(result.parent or "")
        before = prefixes.get(result.parent, tip and tip.prefix)
        if result.root == result.id or not (before == sizes.prefix or (before and sizes.usage.call.continues_state)):
            sharing.notice(sizes)
            fresh.append((sizes, result))
    parts = [sharing.parts_of(sizes, with_history=result.root == result.id) for sizes, result in fresh]
    layouts = {
        result.id: Layouts(sizes, own, rivals, sharing)
        for (sizes, result), own, rivals in zip(fresh, parts, sharing.count(parts), strict=True)
    }
    for layout in layouts.values():
        layout.use()
    # Text that recurs only because one conversation breaks again and again is no reason to mark it.
    opening = [result.id for _, result in fresh if result.root == result.id or result.verdict == "handoff"]
    Layouts.weigh(map(layouts.__getitem__, opening), sharing)
    return layouts


def _is_replayable(usage: CacheUsage, rates: Rates, result: Result) -> bool:
    is_reported = usage.input is not None and (usage.read is not None or usage.unmarked)
    has_cache = rates.read is not None and usage.rules.writes != "never"
    return is_reported and has_cache and bool(result.cost_usd) and not (usage.rules.reads_own_writes and usage.written)


def _tip(reach: Reach, opening: int, entries: Sequence[tuple[int, int]]) -> Tip:
    prompt, call = reach.prompt, reach.prompt.call
    left, ttl = entries[-1] if entries else (0, 0)
    return Tip(
        time=prompt.now,
        keep_for=prompt.keep_for,
        prefix=prompt.sizes.prefix,
        back_end=call.fingerprint.reply.back_end,
        length=len(call.roles),
        chain=reach.chain,
        without_notes=reach.without_notes(),
        total=prompt.sizes.total,
        end_tokens=reach.end_tokens,
        end_key=reach.end_key,
        left=left,
        ttl=ttl,
        opening=opening,
        carried=reach.carried or None,
        has_audio=bool((usage := call.fingerprint.reply.usage) and usage.audio),
    )
