"""Replays calls a stretch at a time, into a ledger for each environment, agent, release, provider and model."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from prefixwatch.engine.cache import CacheUsage
from prefixwatch.engine.index import Judged
from prefixwatch.engine.providers import Rates
from prefixwatch.engine.replay.as_sent import Prompt, read_as_sent
from prefixwatch.engine.replay.bills import Bill
from prefixwatch.engine.replay.books import Book, Books
from prefixwatch.engine.replay.end_sources import add_ends
from prefixwatch.engine.replay.fan_outs import count_wait
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.openings import Layouts
from prefixwatch.engine.replay.records import Opening, Tip
from prefixwatch.engine.replay.shared_sources import add_shared
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.engine.replay.sources import Reach
from prefixwatch.engine.replay.survey import Survey
from prefixwatch.schema.ledger import Ledger
from prefixwatch.schema.result import Result
from prefixwatch.times import HOUR_MICROS

FIRST_STRETCH_CALLS, STRETCH_CALLS = 2000, 200
"""What an agent's conversations share is learnt from the past, and from all of a stretch before it is replayed.

An hour's first stretch is long, to learn from. The others are short, since a live project's last one is replayed
again as it grows, and since a short one stays in the processor's cache.
"""
_AMPLE_BLOCKS, _MOST_BLOCKS = 40_000, 2_000_000
"""Of history. Past the first, a long stretch has mostly later turns, which teach nothing and take the most memory."""
_NO_OPENING = Opening(0, [], [], 0, 0, 0)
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
        is_full = len(stretch) == room or blocks > (_MOST_BLOCKS if len(stretch) < STRETCH_CALLS else _AMPLE_BLOCKS)
        if (hour := micros // HOUR_MICROS) != begun_hour or is_full:
            if stretch:
                yield stretch
            room = STRETCH_CALLS if hour == begun_hour else FIRST_STRETCH_CALLS
            stretch, blocks, begun_hour = [], 0, hour
        stretch.append(call)
        blocks += own_blocks
    if stretch:
        yield stretch


def replay_stretch(calls: Iterable[Replayed], memory: Memory, uncounted: Container[str] = ()) -> list[Ledger]:
    """Carries on from `memory`, and changes it. The calls named in `uncounted` use the cache, but enter no ledger."""
    waiting: deque[tuple[Sizes, Result]] = deque()
    survey = Survey(memory)
    for judged, result in calls:
        if not waiting:
            memory.move_to(judged.call.fingerprint.micros // HOUR_MICROS)
        waiting.append((sizes := Sizes(CacheUsage(judged)), result))
        if not result.failed:
            sizes.learn(memory)
            survey.add(sizes, result)
    books, layouts = Books(memory.hour, uncounted), survey.lay_out()
    while waiting:  # a call is quickest to free while the processor still has it at hand
        sizes, result = waiting.popleft()
        book = books.enter(result, sizes.usage.call.fingerprint.micros)
        if not result.failed:
            _replay(sizes, result, layouts.get(result.id), book, memory)
        elif parent := memory.tips.get(result.parent or ""):
            memory.tips[result.id] = parent  # its retry continues what it continued
    return books.close()


def _replay(sizes: Sizes, result: Result, fresh: Layouts | None, book: Book, memory: Memory) -> None:
    parent, call = memory.tips.get(result.parent or ""), sizes.usage.call
    sizes.settle(memory)
    if fresh:
        book.sketcher.add(sizes, fresh)
        book.kinds.add(fresh)
        opening = memory.add_opening(_as_if_unbroken(fresh.opening(), result, parent, memory))
    else:
        opening = parent.opening if parent else memory.add_opening(_NO_OPENING)
    reach = Reach(prompt := Prompt(sizes), result, memory.openings[opening], parent, memory)
    add_shared(reach)
    reach.add_parent()
    add_ends(reach)
    if reach.passing:
        reach.give_up(reach.passing)
    if reach.opening is not memory.openings[opening]:
        opening = memory.add_opening(reach.opening)
    predicted, entries = read_as_sent(prompt, memory, reach.intact_entry())
    rates = call.target.rates(call.fingerprint, sizes.total)
    if rates and _is_replayable(sizes.usage, rates, result):
        uses = memory.use_key(key, prompt.now) if (key := prompt.cache.cache_key) else 0
        book.add(result, bill := Bill(reach, rates, predicted, entries, uses))
        if not result.parent:
            count_wait(bill, memory.bursts, book.ledger)
    memory.tips[result.id] = _tip(reach, opening, entries)
    if result.parent and result.link != "retry" and result.verdict in ("append", "break", "reset"):
        memory.continued[result.parent] = prompt.now
    if sizes.prefix not in memory.systems:
        memory.systems[sizes.prefix] = [block.chunks or block.exact for block in sizes.system]


def _as_if_unbroken(opening: Opening, result: Result, parent: Tip | None, memory: Memory) -> Opening:
    """Without its clock, a later turn would mark what its first call did, which may reach into the history."""
    if parent and result.cause == "system.volatile" and len(result.changes) == 1:
        repaired = memory.openings[parent.opening].repaired
        if repaired and all(result.cause in cut.causes for cut in repaired):
            return replace(opening, repaired=repaired)
    return opening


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
        depth=reach.depth,
    )
