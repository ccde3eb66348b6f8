"""What a call could read: each entry that it would find under some policy, with the repairs that it takes."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from prefixwatch.engine.replay.as_sent import Prompt
from prefixwatch.engine.replay.entries import Entry
from prefixwatch.engine.replay.keeping import Keeping, makes_longer
from prefixwatch.engine.replay.layout import WORTH_MOVING
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.notes import Passing, count_turn, passing_text
from prefixwatch.engine.replay.records import Cut, Opening, Tip
from prefixwatch.schema.fingerprint import HASH_SIZE
from prefixwatch.schema.ledger import CONTINUES, OPENS, OPENS_AT_ONCE
from prefixwatch.schema.result import Result

_OVERLAP_SECONDS = 0.5
"""No reply begins this soon, so a call sent within it was not waiting for the one before."""
MOST_NOTES = 2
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
    """The sources of one call. Adding them records the call's use of them, as each policy would have it."""

    def __init__(self, prompt: Prompt, result: Result, opening: Opening, parent: Tip | None, memory: Memory) -> None:
        self.prompt, self.opening, self.parent, self.result, self.memory = prompt, opening, parent, result, memory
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
        self.length = len(prompt.call.roles)
        """Of the history that it stores."""
        self.depth = parent.depth + 1 if parent else len(prompt.call.roles.replace("m", " ").split())
        self.chain = xxh3_64_intdigest(prompt.call.chain)
        self.unshared_by: tuple[str, ...] = ("varying_first",) * opening.is_unsorted
        """Repairs that take away what it now shares with other conversations by chance."""
        self.note = 0
        """The tokens of its system prompt that would be a passing note, once `system.edited` is repaired."""
        self.passing: Passing | None = None
        self._notes = notes = self._notes_dropped(parent) if parent else 0
        if parent and (notes or result.changes):
            self._forget_dropped_text(parent, notes)
        if parent and result.parent == result.root and (notes or memory.closing_notes):
            memory.closing_notes[opening.kin] = notes
        elif not parent and memory.closing_notes.get(opening.kin):
            self._leave_note_last(memory.closing_notes[opening.kin])

    def add_parent(self) -> None:
        if self.parent:
            self._add_parent(self.parent, self._notes)
        elif self.opening.kin in self.memory.replacing:
            self._find_passing()

    @property
    def situation(self) -> int:
        if self.result.parent:
            return CONTINUES
        is_at_once = self.prompt.is_timed and self.pause is not None and self.pause < _OVERLAP_SECONDS
        return OPENS_AT_ONCE if is_at_once else OPENS

    def chain_to(self, length: int) -> int:
        return xxh3_64_intdigest(self.prompt.call.chain[: length * HASH_SIZE])

    def add(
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
        edits = [change.index for change in self.result.changes if change.part == "history"]
        if changed := [parent.length - notes] if notes else edits:
            kept = sizes.weight_before(self.prompt.usage.point("history", changed[0])) + WORTH_MOVING
            as_sent = [cut for cut in opening.as_sent if cut.weight <= kept]
            if as_sent != opening.as_sent or any(cut.weight > kept for cut in opening.repaired):
                repaired = [cut for cut in opening.repaired if cut.weight <= sizes.head + WORTH_MOVING]
                self.opening = replace(opening, as_sent=as_sent, repaired=repaired)

    def _leave_note_last(self, notes: int) -> None:
        """Moving a passing note ahead of the question, to share it, would have the next call break."""
        kept = self.prompt.sizes.weight_before(self.prompt.usage.point("history", max(0, self.length - notes)))
        if any(cut.weight > kept for cut in self.opening.repaired):
            repaired = [cut for cut in self.opening.repaired if cut.weight <= kept]
            self.opening, self.unshared_by = replace(self.opening, repaired=repaired, is_unsorted=False), ()

    def _add_parent(self, parent: Tip, notes: int) -> None:
        prompt, result, call = self.prompt, self.result, self.prompt.call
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
            self.drops_note, self.length = True, self.length - notes
            self.end_tokens = prompt.sizes.tokens_before(prompt.usage.point("history", max(0, self.length)))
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
            if self.opening.kin in self.memory.replacing and not needs:
                count_turn(self.memory, self.opening.kin, ())
                self._find_passing()
            if tokens > self.end_tokens and not call.fingerprint.reply.rewritten:
                tokens = self.end_tokens
        if not prompt.usage.looks_back_over(0 if call.continues_state else parent.length - notes, len(call.roles)):
            needs += ("lookback",)
        if self.result.link != "retry" or idle > _OVERLAP_SECONDS or not prompt.is_timed:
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
        if needs == ("system.edited",) and (keeping.replaced or self.opening.kin in self.memory.replacing):
            edit = keeping.edit
            replaced = {*edit.dropped_pieces, *edit.new_pieces} if keeping.replaces and edit.dropped_pieces else ()
            count_turn(self.memory, self.opening.kin, replaced)
            self._find_passing(edit.new_pieces, keeping.replaced)
        return self.note > 0 or self.carry(next(filter(makes_longer, needs)), parent, keeping)

    def _find_passing(self, new: Collection[int] = (), at_least: int = 0) -> None:
        if not self.drops_note:
            self.passing = passing = passing_text(self.memory, self.opening.kin, self.prompt.sizes, new, at_least)
            self.note = passing.tokens if passing and passing.is_note else 0

    def _keeping(self, parent: Tip) -> Keeping:
        return Keeping(self.prompt.sizes, parent, self.memory, self.opening.varying_weight, self.result.changes)

    def give_up(self, passing: Passing) -> None:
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
        if call.continues_state or self.chain_to(parent.length) == parent.chain:
            return 0
        for notes, (chain, tokens) in enumerate(
            zip(parent.without_notes[::2], parent.without_notes[1::2], strict=True), 1
        ):
            if tokens and self.chain_to(parent.length - notes) == chain:
                return notes
        return 0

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
        while length > 1 and len(found) < 2 * MOST_NOTES and call.roles[length - 1] != "m":
            length -= 1
            weight -= call.fingerprint.history[length].size
            found += self.chain_to(length), sizes.tokens(weight)
        return found
