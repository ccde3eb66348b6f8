"""What a call could read: each entry that it would find under some policy, with the repairs that it takes."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from prefixwatch.engine.replay.as_sent import Prompt
from prefixwatch.engine.replay.keeping import Keeping, makes_longer
from prefixwatch.engine.replay.layout import WORTH_MOVING, may_hold
from prefixwatch.engine.replay.memory import Cut, Entry, Memory, Opening, Sender, Tip, use
from prefixwatch.engine.replay.notes import Passing, count_turn, passing_text
from prefixwatch.schema.causes import CAUSES
from prefixwatch.schema.fingerprint import HASH_SIZE
from prefixwatch.schema.ledger import CONTINUES, OPENS, OPENS_AT_ONCE
from prefixwatch.schema.result import Result

_OVERLAP_SECONDS = 0.5
"""No reply begins this soon, so a call sent within it was not waiting for the one before."""
_MOST_NOTES = 2
_SAME_TOKENS = 128
"""Two estimates of where the fixed text ends may differ by so many."""


class Source(Struct, gc=False):
    tokens: int
    wait: float
    """The TTL that it takes, in seconds."""
    needs: tuple[str, ...] = ()
    cut: Cut | None = None
    """Where the shared breakpoint must stand to find it."""
    grows: bool = False
    """It also holds what repairs have added to the conversation: up to `Reach.inherited`."""
    unless: tuple[str, ...] = ()
    """Repairs that take it away."""


class Reach:
    """The sources of one call. Making it records the call's use of them, as each policy would have it."""

    def __init__(self, prompt: Prompt, result: Result, opening: Opening, parent: Tip | None, memory: Memory) -> None:
        self.prompt, self.opening, self.parent, self._result, self._memory = prompt, opening, parent, result, memory
        self.shared: list[Source] = []
        """Found through the breakpoint after the shared text."""
        self.own: list[Source] = []
        """Found through the breakpoint at the end."""
        self.marks: list[tuple[Cut, int]] = []
        """Where the shared breakpoint may stand, and the tokens before it: as the text is, and then once repaired."""
        self.shared_tokens = 0
        """The most of those as the text is."""
        self.end_tokens = prompt.sizes.end_tokens
        self.inherited: dict[str, int] = {}
        self.carried: dict[str, int] = {}
        """By repair: the tokens that it would have added to the parent's prompt, and to this one."""
        self.last_sharer: Entry | None = None
        self.is_intact = self.drops_note = False
        """Whether the call holds all that its parent sent, or all but a passing note."""
        self.is_set_back = False
        """See `Bills.set_back`."""
        self.large_trims = 0
        """As a ledger has them."""
        self.pause: float | None = None
        self.end_key = 0
        self._answered_at = parent.time if parent and result.link in ("reply", "state") else 0
        self._length = len(prompt.call.roles)
        self.depth = parent.depth + 1 if parent else len(prompt.call.roles.replace("m", " ").split())
        self.chain = xxh3_64_intdigest(prompt.call.chain)
        self.unshared_by: tuple[str, ...] = ("varying_first",) * opening.is_unsorted
        """Repairs that take away what it now shares with other conversations by chance."""
        self.note = 0
        """The tokens of its system prompt that would be a passing note, once `system.edited` is repaired."""
        self._passing: Passing | None = None
        notes = self._notes_dropped(parent) if parent else 0
        if parent and (notes or result.changes):
            self._forget_dropped_text(parent, notes)
        if parent and result.parent == result.root and (notes or memory.closing_notes):
            memory.closing_notes[opening.kin] = notes
        elif not parent and memory.closing_notes.get(opening.kin):
            self._leave_note_last(memory.closing_notes[opening.kin])
        self._add_shared()
        if parent:
            self._add_parent(parent, notes)
        elif opening.kin in memory.replacing:
            self._find_passing()
        self._add_ends()
        if self._passing:
            self._give_up(self._passing)

    @property
    def situation(self) -> int:
        if self._result.parent:
            return CONTINUES
        is_at_once = self.prompt.is_timed and self.pause is not None and self.pause < _OVERLAP_SECONDS
        return OPENS_AT_ONCE if is_at_once else OPENS

    def _chain(self, length: int) -> int:
        return xxh3_64_intdigest(self.prompt.call.chain[: length * HASH_SIZE])

    def _add(
        self, sources: list[Source], tokens: int, entry: Entry, needs: tuple[str, ...] = (), cut: Cut | None = None
    ) -> None:
        prompt = self.prompt
        idle = prompt.now - entry.last_used if prompt.is_timed else 0
        # A call that carries its parent's reply was sent after all that the parent used had been written.
        wait = idle if entry.burst_began <= self._answered_at else prompt.wait(entry)
        sources.append(Source(tokens, wait, needs, cut))
        if wait > prompt.ttls[0] and idle < _OVERLAP_SECONDS:
            sources.append(Source(tokens, idle, (*needs, "concurrent"), cut))

    def _forget_dropped_text(self, parent: Tip, notes: int) -> None:
        """A conversation that has let part of its opening go no longer shares that."""
        opening, sizes = self.opening, self.prompt.sizes
        edits = [change.index for change in self._result.changes if change.part == "history"]
        if changed := [parent.length - notes] if notes else edits:
            kept = sizes.weight_before(self.prompt.usage.point("history", changed[0])) + WORTH_MOVING
            as_sent = [cut for cut in opening.as_sent if cut.weight <= kept]
            if as_sent != opening.as_sent or any(cut.weight > kept for cut in opening.repaired):
                repaired = [cut for cut in opening.repaired if cut.weight <= sizes.head + WORTH_MOVING]
                self.opening = replace(opening, as_sent=as_sent, repaired=repaired)

    def _leave_note_last(self, notes: int) -> None:
        """Moving a passing note ahead of the question, to share it, would have the next call break."""
        kept = self.prompt.sizes.weight_before(self.prompt.usage.point("history", max(0, self._length - notes)))
        if any(cut.weight > kept for cut in self.opening.repaired):
            repaired = [cut for cut in self.opening.repaired if cut.weight <= kept]
            self.opening, self.unshared_by = replace(self.opening, repaired=repaired, is_unsorted=False), ()

    def _add_shared(self) -> None:
        prompt, opening, cache = self.prompt, self.opening, self.prompt.cache
        now, sizes, rules, found = prompt.now, prompt.sizes, prompt.call.rules, 0.0
        for cut in opening.as_sent:
            if tokens := rules.cacheable(sizes.tokens(cut.weight)):
                self.shared_tokens = tokens
                self.marks.append((cut, tokens))
                if same := self._use(cut, cache.with_tools):
                    self._add(self.shared, tokens, same, (), cut)
                if like := self._use(cut, cache.name):
                    self.last_sharer, self.pause, found = like, now - like.last_used, cut.weight
                    if like.sender is not cache.sender and (needs := self._differences(like.sender)):
                        self._add(self.shared, tokens, like, needs, cut)
        as_sent = len(self.marks)
        for source in self.shared if self.unshared_by else ():
            source.unless = self.unshared_by
        for cut in opening.repaired:
            if tokens := rules.cacheable(sizes.tokens(cut.weight)):
                like = self._use(cut, cache.name ^ 1)
                same_use = like and self.last_sharer and like.wait(now) == self.last_sharer.wait(now)
                same_use = same_use and cut.weight <= found + WORTH_MOVING  # not if it found only, say, the tools
                more = cut.weight - opening.recurring_weight
                gains = more > WORTH_MOVING or (like and not same_use) or opening.is_unsorted
                if "system.volatile" in cut.causes:  # a slow clock may keep one TTL's breakpoint ahead of the text
                    gains = gains or any(one.only_with and one.weight < cut.weight for one in opening.as_sent[:1])
                # Moved text takes the breakpoint along in every call, also in one that it leaves with less before it.
                is_earlier = more < -WORTH_MOVING and prompt.usage.needs_breakpoints
                if cut.moves_text if is_earlier else gains:
                    self.is_set_back = not gains and (self.is_set_back or len(self.marks) == as_sent)
                    self.marks.append((cut, tokens))
                    if like:
                        self.last_sharer, self.pause = self.last_sharer or like, now - like.last_used
                        needs = *cut.causes, *self._differences(like.sender)
                        self._add(self.shared, tokens, like, needs, cut)
        if opening.forerunner:
            unrepaired = () if opening.forerunner.causes else (cache.with_tools, cache.name)
            for name in (*unrepaired, cache.name ^ 1):
                self._use(opening.forerunner, name)

    def _use(self, cut: Cut, cache: int) -> Entry | None:
        prompt, entries, key = self.prompt, self._memory.shared, cut.key ^ cache
        if cut.lead and (left := entries.get(cut.lead ^ cache)) and may_hold(left.sample, cut.sample):
            entries.setdefault(key, entries.pop(cut.lead ^ cache))
        return use(entries, key, prompt.now, prompt.readable_at, prompt.keep_for, 0, 0, prompt.cache.sender, cut.sample)

    def _differences(self, other: Sender) -> tuple[str, ...]:
        """The repairs that it takes to read what a call with the same text left."""
        own, needs = self.prompt.cache.sender, []
        if other.tools != own.tools:
            named = [change.cause for change in self._result.changes if change.part == "tools"]
            needs += [cause for cause in named if CAUSES[cause].drifts] or ["tools.reordered"]
        if other.back_end != own.back_end:
            needs.append("back_end_changed")
        if self.prompt.cache.keyed and other.cache_key != own.cache_key:
            needs.append("cache_key_unique")
        return tuple(needs)

    def _add_parent(self, parent: Tip, notes: int) -> None:
        prompt, result, call = self.prompt, self._result, self.prompt.call
        self.pause = idle = prompt.now - parent.time if prompt.is_timed else 0
        changes = result.changes and tuple(change for change in result.changes if change.part != "deferred")
        # The retry of a call that changed the prefix and failed may show no change of its own.
        is_known = changes or call.continues_state or parent.prefix == prompt.sizes.prefix
        if result.verdict in ("branch", "allowed", "unknown") or not is_known:
            return
        if idle > prompt.ttls[1]:  # nothing could have been read, so the history may as well be pruned now
            return
        if changes and any(change.part == "model" and change.path != "host" for change in changes):
            return  # another model is another product, whose price says nothing of a saving
        if notes:
            self.drops_note, self._length = True, self._length - notes
            self.end_tokens = prompt.sizes.tokens_before(prompt.usage.point("history", max(0, self._length)))
            changes = tuple(change for change in changes if change.part != "history")
        needs: tuple[str, ...] = ("handoff",) if result.verdict == "handoff" else ()
        if changes and not needs:
            needs = tuple(dict.fromkeys(change.cause for change in changes))
        if parent.back_end != call.setup.back_end:
            needs += ("back_end_changed",)
        self.is_intact = not needs
        self.inherited = self.carried = parent.carried or {}
        tokens = parent.without_notes[2 * notes - 1] if notes else parent.end_tokens
        if needs and any(map(makes_longer, needs)):
            if not self._keep(parent, needs):
                return
            if self.note:
                tokens = prompt.sizes.tokens_before(prompt.usage.point("history", parent.length)) - self.note
        else:
            if self.opening.kin in self._memory.replacing and not needs:
                count_turn(self._memory, self.opening.kin, ())
                self._find_passing()
            if tokens > self.end_tokens and not call.fingerprint.reply.rewritten:
                tokens = self.end_tokens
        if not prompt.usage.looks_back_over(0 if call.continues_state else parent.length - notes, len(call.roles)):
            needs += ("lookback",)
        if self._result.link != "retry" or idle > _OVERLAP_SECONDS or not prompt.is_timed:
            self.own.append(source := Source(tokens, idle, needs, grows=True))
            if notes and self.opening.is_unsorted:  # passages that move ahead of a question take it out of the cache
                question = prompt.sizes.added_tokens(call.fingerprint.history[parent.length - notes - 1].size)
                source.unless = self.unshared_by
                self.own.append(Source(tokens - round(question), idle, needs, grows=True))

    def _keep(self, parent: Tip, needs: tuple[str, ...]) -> bool:
        """Makes a repair that keeps what the parent sent, or makes a passing note of it. False if neither can be."""
        keeping = self._keeping(parent)
        if "history.trimmed" in needs:
            self.large_trims = 1 if keeping.is_large_trim else -1
        if needs == ("system.edited",) and (keeping.replaced or self.opening.kin in self._memory.replacing):
            edit = keeping.edit
            replaced = {*edit.dropped_pieces, *edit.new_pieces} if keeping.replaces and edit.dropped_pieces else ()
            count_turn(self._memory, self.opening.kin, replaced)
            self._find_passing(edit.new_pieces, keeping.replaced)
        return self.note > 0 or self.carry(next(filter(makes_longer, needs)), parent, keeping)

    def _find_passing(self, new: Collection[int] = (), at_least: int = 0) -> None:
        if not self.drops_note:
            self._passing = passing = passing_text(self._memory, self.opening.kin, self.prompt.sizes, new, at_least)
            self.note = passing.tokens if passing and passing.is_note else 0

    def _keeping(self, parent: Tip) -> Keeping:
        return Keeping(self.prompt.sizes, parent, self._memory, self.opening.varying_weight, self._result.changes)

    def _give_up(self, passing: Passing) -> None:
        """What the call reads of that text, from its parent or by chance from others, it gives up with the repair."""
        self.unshared_by += ("system.edited",)
        for source in self.shared:
            kept = self.prompt.sizes.head_tokens - passing.tokens if source.needs else passing.tokens_before
            source.unless += ("system.edited",) * (source.tokens > kept + _SAME_TOKENS)
        for source in [*self.own] if self.note else ():
            if "system.edited" not in source.needs:
                self.own.append(replace(source, tokens=source.tokens - self.note))
                source.unless += ("system.edited",)

    def carry(self, cause: str, parent: Tip, keeping: Keeping | None = None) -> bool:
        """Keeps, as this repair would, all that the parent sent. False once the prompt has grown too long for that."""
        carried = (keeping or self._keeping(parent)).carried(cause)
        self.inherited, self.carried = (parent.carried or {}, carried) if carried else ({}, {})
        return bool(carried)

    def _notes_dropped(self, parent: Tip) -> int:
        """How many closing blocks of the parent gave way to its answer."""
        call = self.prompt.call
        if call.continues_state or self._chain(parent.length) == parent.chain:
            return 0
        for notes, (chain, tokens) in enumerate(
            zip(parent.without_notes[::2], parent.without_notes[1::2], strict=True), 1
        ):
            if tokens and self._chain(parent.length - notes) == chain:
                return notes
        return 0

    def _add_ends(self) -> None:
        """Any call that ended where this one's history passes: an ancestor, a twin, or one of another persona."""
        prompt, usage, call, opening = self.prompt, self.prompt.usage, self.prompt.call, self.opening
        if call.continues_state or not call.rules.cacheable(self.end_tokens):
            return
        entries, end = self._memory.ends, usage.point("history", max(0, self._length)) if self.drops_note else usage.end
        key = self.end_key = prompt.key(end) if self.drops_note else prompt.end_key
        now, readable_at, keep_for = prompt.now, prompt.readable_at, prompt.keep_for
        if key in entries or not (self.is_intact and self.own):
            for point in prompt.points_before(end):
                if point.rank == end.rank and (entry := entries.get(found := prompt.key(point))):
                    self._add(self.own, entry.tokens, entry)
                    if found != key and now - entry.last_used <= prompt.ttls[0]:
                        use(entries, found, now, readable_at, keep_for, 0, entry.tokens)
                    break
                if point.rank < end.rank or (not call.last_turn and point < end):
                    break
        use(entries, key, now, readable_at, keep_for, 0, self.end_tokens)
        if self._result.changes:
            self._add_common_prefix()
        if opening.sorted_head:
            self._add_sorted_history()
        if opening.family and opening.varying_weight and call.last_turn:
            persona = opening.family ^ prompt.cache.name ^ int.from_bytes(call.toolset.visible_digest[:8])
            if self._result.parent is None:
                self._add_other_persona(persona)
            use(entries, self.chain ^ persona, now, readable_at, keep_for, 0, 0, prompt.cache.sender)

    def _add_sorted_history(self) -> None:
        """An earlier turn that drew the same passages in another order would have left its history to read."""
        prompt, entries, end = self.prompt, self._memory.ends, self.prompt.usage.end
        head = self.opening.sorted_head ^ prompt.cache.name
        for point in prompt.points_before(end) if self._result.changes else ():
            if point.rank == end.rank and (entry := entries.get(self._chain(point.length) ^ head)):
                self._add(self.own, entry.tokens, entry, ("varying_first",))
                break
        use(entries, self.chain ^ head, prompt.now, prompt.readable_at, prompt.keep_for, 0, self.end_tokens)

    def _add_other_persona(self, persona: int) -> None:
        sizes = self.prompt.sizes
        for length in range(self._length, self._length - _MOST_NOTES - 1, -1):
            entry = self._memory.ends.get(self._chain(max(0, length)) ^ persona)
            if entry and entry.sender.prefix != sizes.prefix:
                weight = sizes.weight_before(self.prompt.usage.point("history", length)) - self.opening.varying_weight
                self._add(self.own, sizes.tokens(weight), entry, ("varying_first",))
                return

    def _add_common_prefix(self) -> None:
        """An automatic cache also reads a changed history up to the change."""
        usage, changes = self.prompt.usage, self._result.changes
        if not (usage.needs_breakpoints or self.pause is None or self.drops_note) and changes[0].part == "history":
            self.own.append(
                Source(self.prompt.sizes.tokens_before(usage.point("history", changes[0].index)), self.pause)
            )

    def intact_entry(self) -> int:
        """What the call reads of its parent's last entry as both were sent, if it simply went on from there."""
        parent, usage = self.parent, self.prompt.usage
        if not (parent and self.is_intact and self.own) or self.drops_note or self.own[0].needs or usage.explicit:
            return 0
        is_there = self.own[0].wait <= parent.ttl and parent.left >= parent.end_tokens
        return min(parent.left, usage.total) if is_there and usage.last_entry == usage.end else 0

    def without_notes(self) -> tuple[int, ...]:
        """As a tip has them. A block of the model's is no passing note."""
        sizes, call = self.prompt.sizes, self.prompt.call
        found: tuple[int, ...] = ()
        length, weight = len(call.roles), sizes.end_weight
        while length > 1 and len(found) < 2 * _MOST_NOTES and call.roles[length - 1] != "m":
            length -= 1
            weight -= call.fingerprint.history[length].size
            found += self._chain(length), sizes.tokens(weight)
        return found
