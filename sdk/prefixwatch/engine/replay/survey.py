"""The first of the two passes over a stretch, which finds its openings and lays them out."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from prefixwatch.engine.replay.draws import draws_of
from prefixwatch.engine.replay.editions import editions_of
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.openings import Layouts
from prefixwatch.engine.replay.pools import Pool
from prefixwatch.engine.replay.sharing import Sharing
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.schema.result import Result

_USUAL_TTL, _LONG_TTL = 300, 3600
_cause = attrgetter("cause")


class Survey:
    """A call has an *opening* of its own if it starts a conversation, or changes its tools or system prompt."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._sharing = memory, Sharing(memory)
        self._fresh: list[tuple[Sizes, Result]] = []
        self._sent: dict[str | None, tuple[bytes, float]] = {}
        """Each call's prefix and time."""

    def add(self, sizes: Sizes, result: Result) -> None:
        call, sharing = sizes.usage.call, self._sharing
        now = call.fingerprint.micros / 1e6
        self._sent[result.id] = sizes.prefix, now
        before, then = self._sent.get(result.parent) or (None, now)
        if before is None and (tip := self._memory.tips.get(result.parent or "")):
            before, then = tip.prefix, tip.time
        sharing.later_turns[call.stream] += 2 if result.verdict == "append" else -1
        if _USUAL_TTL < now - then <= _LONG_TTL:
            sharing.long_pauses[call.stream] += 1
        if result.root == result.id or not (before == sizes.prefix or (before and call.continues_state)):
            sharing.notice(sizes, with_history=result.root == result.id)
            self._fresh.append((sizes, result))

    def lay_out(self) -> dict[str, Layouts]:
        """By the call's name."""
        sharing, fresh = self._sharing, self._fresh
        parts = [sharing.parts_of(sizes, with_history=result.root == result.id) for sizes, result in fresh]
        sharing.count(parts)
        wordings = editions_of(
            [(sizes, own, result.root == result.id) for (sizes, result), own in zip(fresh, parts, strict=True)],
            sharing,
        )
        layouts = {
            result.id: Layouts(sizes, own, rivals, wording, sharing)
            for (sizes, result), own, rivals, wording in zip(fresh, parts, sharing.rivals(parts), wordings, strict=True)
        }
        for layout in layouts.values():
            layout.use()
        # Text that recurs only because one conversation breaks again and again is no reason to mark it.
        opening: list[Layouts] = []
        later: list[Layouts] = []
        for _, result in fresh:
            (opening if result.root == result.id or result.verdict == "handoff" else later).append(layouts[result.id])
        Layouts.weigh(opening, sharing)
        for one in later:
            one.follow_kin()
        by_kin: defaultdict[int, list[Layouts]] = defaultdict(list)
        for _, result in fresh:  # a turn that draws its passages anew has a say in the rule for a pool
            if not (one := layouts[result.id]).is_later_turn or "system.edited" in map(_cause, result.changes):
                by_kin[one.kin].append(one)
        for members in by_kin.values():
            members[-1].is_last = True
            if any(one.may_be_pooled for one in members):
                self._look_for_pool(members)
        return layouts

    def _look_for_pool(self, kin: Sequence[Layouts]) -> None:
        draws = draws_of(kin[0].kin, [(one.parts, one.as_sent) for one in kin], self._memory)
        if (pool := Pool(kin[0].kin, draws, [one.now for one in kin], self._sharing)).exists:
            usage, sizes = kin[0].sizes.usage, kin[0].sizes
            if usage.needs_breakpoints:
                least = (usage.rules.minimum or 0) * sizes.end_weight / (sizes.total or 1)
                found = pool.with_breakpoints(kin[0].terms, least)
            else:
                found = pool.with_automatic_cache()
            for one, pooled in zip(kin, found, strict=True):
                one.pooled = pooled
