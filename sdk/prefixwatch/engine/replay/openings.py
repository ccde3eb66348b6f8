"""Where the shared breakpoint belongs in an opening, as it was sent and with its text in the best order.

A program places it by a rule, which cannot know whose text will come back. So openings are grouped, and each group gets
one rule for each TTL. A *kin* is the openings of one agent, model and tool list that have the same commonest text. Its
rule says whether to go past their *base*, which all of them share. A *template* is those of a kin that also agree on
what most share, such as a main customer's block. Its rule says whether to go past that.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from functools import partial
from itertools import accumulate, groupby, takewhile
from operator import itemgetter

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from prefixwatch.engine.replay.as_sent import Cache
from prefixwatch.engine.replay.editions import Wording
from prefixwatch.engine.replay.entries import use
from prefixwatch.engine.replay.layout import (
    HIDDEN_AT_EDGE,
    WORTH_MARKING,
    WORTH_MOVING,
    Layout,
    Terms,
    key_of,
    sample_of,
)
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.pools import Pooled
from prefixwatch.engine.replay.records import Base, Cut, Opening
from prefixwatch.engine.replay.rivals import Rivals
from prefixwatch.engine.replay.sharing import Part, Sharing, masked_unit, row_of, unit_of, without_values
from prefixwatch.engine.replay.sizes import Sizes
from prefixwatch.schema.ledger import LONG, NONE, SHORT

_NEARLY_ALL = 0.9
_FEW_OPENINGS = 8
_RECUT, _FORMS = 1024, 5
_Mark = tuple[int, float]
"""The length and the weight before a breakpoint."""
_Ranked = tuple[int, int, float]
"""A unit's count, hash and weight."""


class Layouts:
    """One opening as it was sent, and with volatile values out and its text ordered by how widely it is shared."""

    def __init__(self, sizes: Sizes, parts: Sequence[Part], rivals: Rivals, wording: Wording, sharing: Sharing) -> None:
        self.sizes, self._memory, counts = sizes, sharing.memory, sharing.memory.recurrences
        self._tallies, self._began, self.has_rivals = sharing.tallies, sharing.began, bool(rivals.lighter)
        call, is_automatic = sizes.usage.call, not sizes.usage.needs_breakpoints
        self._cache, self.now = call.setup.derive(Cache), call.fingerprint.micros / 1e6
        long_pauses = sharing.long_pauses[call.stream] / (sharing.openings[call.stream] or 1)
        self.terms = Terms(self._cache.ttls, sharing.later_turns[call.stream] > 0, long_pauses)
        lay_out = partial(Layout, is_known=sharing.is_known, is_automatic=is_automatic, terms=self.terms)
        self.parts = parts = [*map(sharing.with_chunks_apart, parts)]
        units, weights = row_of(parts)
        stops = [*accumulate(len(part.units) for part in parts)]
        found = [*map(counts.__getitem__, units)]
        self._head_length = sum(len(part.units) for part in parts if part.section != "history")
        self.as_sent = lay_out(units, weights, [*accumulate(found[: rivals.end_in(units)], min)], stops)
        self._volatile, self._in_place = {part.masked for part in parts if part.masked}, units
        if self._volatile:
            pairs = [pair for part in parts for pair in without_values(part)]
            self._in_place, weights = [unit for unit, _ in pairs], [weight for _, weight in pairs]
            found = [*map(counts.__getitem__, self._in_place)]
        self.may_be_pooled = len({1, *found}) > 3
        self.pooled: Pooled | None = None
        self.is_later_turn, self._edition = False, wording.edition
        if rivals.lighter:
            found = [1 if unit in rivals.lighter else count for unit, count in zip(self._in_place, found, strict=True)]
        if sizes.tools:  # no text can be moved ahead of the tools, so they are part of whatever is shared
            found[self._in_place.index(unit_of(call.toolset.loose_digest))] = max(found)
        self._hidden = _take_out_recut(found, weights) if len({1, *found}) > 2 else 0
        ranked = self._in_best_order(found, weights)
        ordered_counts, ordered, ordered_weights = zip(*ranked, strict=True)
        self.repaired = lay_out(ordered, ordered_weights, ordered_counts, ())
        self._first_new = ordered[-1]
        self._find_kin(found, ranked[:-1])
        self.lineage = wording.lineage or self.kin

    def _in_best_order(self, found: Sequence[int], weights: Sequence[float]) -> list[_Ranked]:
        """The last one stands for all that does not recur."""
        # Among equals the unit decides, so that sections which come in any order are one text.
        ranked = _recurring(every := sorted(zip(found, self._in_place, weights, strict=True), reverse=True))
        first_new = next((unit for count, unit, _ in every if count < 2), self.as_sent.key(len(self.as_sent.units)))
        return [*ranked, (1, first_new, sum(weights) - sum(weight for _, _, weight in ranked))]

    def _find_kin(self, found: Sequence[int], recurring: Sequence[_Ranked]) -> None:
        call = self.sizes.usage.call
        tools = unit_of(call.toolset.loose_digest)
        most = next((count for count, unit, _ in recurring if unit != tools), 0)
        texts = (unit for count, unit in zip(found, self._in_place, strict=True) if count == most and unit != tools)
        shape = f"{len(call.fingerprint.system)} {next(texts, 0)} {self._edition}".encode()
        self.kin = xxh3_64_intdigest(call.stream + call.model + call.toolset.loose_digest + shape)
        head = self.as_sent.key(min(self.as_sent.wide, self._head_length))  # a reworded prompt starts afresh
        self._template, self._is_young, self.is_last = self.kin ^ head, most <= _FEW_OPENINGS, False

    def recurs(self, unit: int) -> bool:
        return self._memory.recurrences[unit] > 1

    def use(self) -> None:
        if self.sizes.usage.needs_breakpoints:
            self.as_sent.use(self.kin, self.now, self._memory)
            self.repaired.use(self.kin ^ 1, self.now, self._memory)
            if any(block.own_masked for block in self.sizes.system):
                lineage = self.lineage ^ self._edition
                self.repaired.use_by_last_unit(lineage, self.now, self._memory, has_changed=bool(self._volatile))

    @staticmethod
    def weigh(openings: "Iterable[Layouts]", sharing: Sharing) -> None:
        """All of a stretch's, once each has been used."""
        by_kin: defaultdict[tuple[int, int], list[tuple[int, Layout]]] = defaultdict(list)
        for one in openings:
            for variant, layout in enumerate((one.as_sent, one.repaired)):
                layout.weigh(one._template ^ variant, sharing.tallies)
                if one.sizes.usage.needs_breakpoints:
                    by_kin[one.kin ^ variant, one.lineage ^ variant].append((one._template ^ variant, layout))
        for (kin, lineage), members in by_kin.items():
            base = _base(kin, [layout for _, layout in members], sharing.memory)
            for template, layout in members:
                layout.join(_rule_of(lineage, base), base.length)
                layout.weigh_with_kin(template, sharing.tallies)

    def follow_kin(self) -> None:
        """A later turn with an opening of its own has no say in the rule, but is marked by it."""
        self.is_later_turn = True
        for variant, layout in enumerate((self.as_sent, self.repaired)):
            if base := self._memory.bases.get(self.kin ^ variant):
                # By weight, as its text is in other units once a slow clock has first changed.
                common = bisect_right(layout.ends, base.weight + WORTH_MOVING) - 1
                layout.join(_rule_of(self.lineage ^ variant, base), common)

    def marked(self, ttl: int) -> _Mark:
        """Where the shared breakpoint goes as the text stands. With nothing better known, after the system prompt."""
        if self.pooled:
            return self.pooled.draw.lead, self.as_sent.ends[self.pooled.draw.lead]
        length, weight = self._unmoved(ttl)
        if length < self._head_length and weight < WORTH_MARKING:
            return self._head_length, self.as_sent.ends[self._head_length]
        return length, weight

    def shared_units(self, ttl: int) -> set[int]:
        if self.pooled:
            return self.pooled.shared_units(ttl)
        return self._shared_within(self._moved(ttl)[0])

    def is_deep(self, ttl: int, repairs: Set[str] = frozenset()) -> bool:
        """Its text moves only with all the repairs that it takes. A pool's rule says for itself where to mark."""
        if self.pooled:
            return False
        length, weight = self._moved(ttl)
        if repairs >= set(self._causes(length, shared := self._shared_within(length))):
            if self.repaired.is_past_base(weight):
                return True
            if self._moves_text(shared):
                return False
        return self.as_sent.is_past_base(self._unmoved(ttl)[1])

    def _unmoved(self, ttl: int) -> _Mark:
        return self.as_sent.choose(self._template, self._tallies, ttl)

    def _moved(self, ttl: int) -> _Mark:
        return self.repaired.choose(self._template ^ 1, self._tallies, ttl)

    def _shared_within(self, length: int) -> set[int]:
        return set(self.repaired.units[:length]) - {self._first_new}

    def _repaired_cut(self, length: int, weight: float, only_with: int, forerunner: int) -> Cut:
        shared = self._shared_within(length)
        cut = self.repaired.cut(length, weight, self._in_place, only_with, forerunner)
        if length == len(shared):  # the order of the levels may change with their counts
            cut.key = key_of(sorted(shared))
        weight += self._hidden
        for part in self.parts:
            is_shared = bytes(map(shared.__contains__, part.units))
            edges = is_shared.count(b"\0\1") + is_shared.count(b"\1\0")
            weight += 0 if part.masked in shared else HIDDEN_AT_EDGE * edges
        return replace(cut, weight=weight, causes=self._causes(length, shared), moves_text=self._moves_text(shared))

    def _causes(self, length: int, shared: set[int]) -> tuple[str, ...]:
        if shared.isdisjoint(self._volatile):
            return ("varying_first",)
        return ("system.volatile", *("varying_first",) * (length > len(shared) or self._is_reordered(shared)))

    def _is_reordered(self, shared: set[int]) -> bool:
        return not shared.issuperset(self._in_place[: len(shared)])

    def _moves_text(self, shared: set[int]) -> bool:
        return not shared.isdisjoint(self._volatile) or self._is_reordered(shared)

    def opening(self) -> Opening:
        if self.pooled:
            return self._pooled_opening(self.pooled)
        places, moved, recurring = self._places()
        key = xxh3_64_intdigest(self.sizes.usage.call.stream, self.sizes.tools_key ^ self._edition)
        earlier, repaired_earlier = (key * (key ^ self._cache.name ^ bit in self._memory.shared) for bit in (0, 1))
        as_sent, repaired = [], []
        for (length, weight), only_with in places.items():
            if length:
                as_sent.append(cut := self.as_sent.cut(length, weight, self.as_sent.units, only_with, earlier))
                self._catch_up(cut, self.as_sent.pauses.get(length), is_repaired=False)
        for (length, weight), only_with in moved.items():
            if length:
                its_earlier = repaired_earlier if length >= self.repaired.wide else 0
                repaired.append(cut := self._repaired_cut(length, weight, only_with, its_earlier))
                self._catch_up(cut, self.repaired.pauses.get(length), is_repaired=True)
        shared, system = self._shared_within(max(moved)[0]), self._system()
        family = max(shared.intersection(self.repaired.units[: self.repaired.wide], dict(system)), default=0)
        varying = sum(weight for unit, weight in system if unit not in shared)
        forerunner = None
        if self._is_young or self.is_last:  # the next stretch may show that less is fixed than this one does
            forerunner = Cut(key, 0, 0, sample_of(shared | self._written()))
        return Opening(self.kin, as_sent, repaired, recurring, family, varying, forerunner, self._is_young)

    def _pooled_opening(self, pooled: Pooled) -> Opening:
        for cut in pooled.as_sent:
            self._catch_up(cut, pooled.pauses[0].get(cut.key), is_repaired=False)
        for cut in pooled.repaired:
            self._catch_up(cut, pooled.pauses[1].get(cut.key), is_repaired=True)
        system = dict(self._system())
        varying = sum(weight for unit, weight in system.items() if unit not in pooled.draw.fixed)
        lead, is_unsorted = self.as_sent.ends[pooled.draw.lead], any(rule.sorts for rule in pooled.rules.values())
        drawn = [one for one in pooled.draw.passages if one.last_unit in system]
        # What varies beyond the passages and their edges would part two turns in any order.
        is_all_known = drawn and varying - sum(one.weight for one in drawn) < WORTH_MOVING * len(drawn)
        head = key_of([self.kin, *sorted(one.last_unit for one in drawn)]) if is_unsorted and is_all_known else 0
        return Opening(
            self.kin, pooled.as_sent, pooled.repaired, lead, 0, varying, is_unsorted=is_unsorted, sorted_head=head
        )

    def _places(self) -> tuple[dict[_Mark, int], dict[_Mark, int], float]:
        """Of the cuts as it was sent and once repaired, each with its `only_with`. Last is the weight that recurs."""
        if self.sizes.usage.needs_breakpoints:
            return _by_ttl(self.marked), _by_ttl(self._moved), max(self._unmoved(SHORT)[1], self._unmoved(LONG)[1])
        layout, repaired, (length, recurring) = self.as_sent, self.repaired, self._unmoved(SHORT)
        weights = {one: layout.ends[one] for one in (*layout.levels[-3:], self._head_length)} | {length: recurring}
        shallow = (*repaired.levels[:1], repaired.wide)  # the second may take in a main customer's text
        moved = sorted({self._moved(SHORT), *((one, repaired.ends[one]) for one in shallow)})
        recurring = min(recurring, layout.ends[layout.deep])
        return dict.fromkeys(sorted(weights.items()), NONE), dict.fromkeys(moved, NONE), recurring

    def _catch_up(self, cut: Cut, pause: float | None, *, is_repaired: bool) -> None:
        """A rule that has only now come to mark this place would have left it cached in the earlier stretches too."""
        if pause is None or (then := self.now - pause) >= self._began:
            return
        entries, cache = self._memory.shared, self._cache
        names = [cache.name ^ 1] if is_repaired else [cache.name, cache.with_tools]
        if cut.key ^ names[0] in entries:
            return
        layout, ttl = (
            self.repaired if is_repaired else self.as_sent,
            cut.only_with or (LONG if pause > cache.ttls[0] else SHORT),
        )
        if not self.pooled and layout.repays(self._template ^ is_repaired, self._tallies, ttl, cut.weight):
            return
        for name in names:
            use(entries, cut.key ^ name, then, then, cache.ttls[1], sender=cache.sender)

    def _system(self) -> list[tuple[int, float]]:
        return [pair for part in self.parts if part.section == "system" for pair in without_values(part)]

    def _written(self) -> set[int]:
        """The units that it pays to write, where nothing shows yet what is shared."""
        is_free = not self.sizes.usage.needs_breakpoints
        parts = [part for part in self.parts if is_free or part.section != "history"]
        masked = {masked_unit(block) for block in self.sizes.system if block.own_masked}
        return masked.union(*(part.units for part in parts))


def _by_ttl(place_with: Callable[[int], _Mark]) -> dict[_Mark, int]:
    """The shallower place first, each with its `Cut.only_with`."""
    short, long = place_with(SHORT), place_with(LONG)
    return {short: NONE} if short[0] == long[0] else dict(sorted([(short, SHORT), (long, LONG)]))


def _take_out_recut(counts: list[int], weights: Sequence[float]) -> float:
    """Varying text can shift the first cuts of the fixed text behind it, which then comes in two or three forms.

    Those would part the calls, so they are counted once. Gives their weight.
    """
    most, start, taken = max(counts), None, 0.0
    for place, count in enumerate(counts):
        if count == most and start and (weight := sum(weights[start:place])) < _RECUT:
            counts[start:place], taken = [1] * (place - start), taken + weight
        if count == most or _FORMS * count < most:
            start = place + 1 if count == 1 else None
    return taken


def _recurring(ranked: list[_Ranked]) -> list[_Ranked]:
    """Stray chunks that only some calls have would part them, and go."""
    levels = [list(level) for count, level in groupby(ranked, key=itemgetter(0)) if count > 1]
    weights = [sum(map(itemgetter(2), level)) for level in levels]
    return [
        unit
        for level, weight in zip(levels, weights, strict=True)
        if level[0][0] >= _NEARLY_ALL * ranked[0][0] or weight >= (1 - _NEARLY_ALL) * sum(weights)
        for unit in level
    ]


def _rule_of(lineage: int, base: Base) -> int:
    """It starts afresh when the base ends elsewhere, but not when a slow clock in it changes."""
    return key_of((lineage, round(base.weight / WORTH_MARKING)))


def _base(kin: int, layouts: Sequence[Layout], memory: Memory) -> Base:
    """What they all share, also with those of the last day."""
    columns = zip(*(one.units[: one.wide] for one in layouts), strict=False)
    common = sum(1 for _ in takewhile(lambda units: len(set(units)) == 1, columns))
    base, first = memory.bases.get(kin), layouts[0]
    if not (base and 0 < base.length < common and first.key(base.length) == base.key and memory.hour - base.hour < 24):
        base = memory.bases[kin] = Base(common, first.ends[common], first.key(common), memory.hour)
    return base
