"""What the replay remembers of prompts and conversations."""

from msgspec import Struct

from prefixwatch.schema.ledger import NONE


class Cut(Struct, array_like=True, gc=False):
    """A prefix that conversations may share."""

    key: int
    lead: int
    """Another key, under which a call of an earlier stretch may have left it, or 0."""
    weight: float
    """Its bytes, with those of tools weighted by their density."""
    sample: tuple[int, ...] = ()
    """The greatest of its units beyond those in a lead: its own lead, or the one that is its key."""
    causes: tuple[str, ...] = ()
    """The repairs that make it a prefix."""
    moves_text: bool = False
    only_with: int = NONE
    """SHORT or LONG, if a breakpoint with the other TTL belongs elsewhere."""


class Opening(Struct, array_like=True, gc=False):
    kin: int
    as_sent: list[Cut]
    repaired: list[Cut]
    """Where a breakpoint belongs, with each TTL. An automatic cache has one for each degree of sharing."""
    recurring_weight: float
    """Of the prefix that recurs as the text stands."""
    family: int
    """Stands for the fixed part of the system prompt, if it has one."""
    varying_weight: float
    """Of the rest of the system prompt."""
    forerunner: Cut | None = None
    """Where later openings may show that less is shared: all that it wrote, for the next to find its own part in."""
    is_young: bool = False
    """Few openings have had its text. Otherwise a forerunner serves only repaired prompts, whose order says nothing."""
    is_unsorted: bool = False
    """It has passages from a pool, and putting them in order would lose the prefixes that it has now."""
    sorted_head: int = 0
    """If some of those are in its system prompt: the key of its tools and system prompt, once they are in order."""


class Tally(Struct, array_like=True, gc=False):
    """Of the openings under one rule, to choose between marking what all of them share and marking all that recurs."""

    deeper: float = 0
    others: float = 0
    """How many have more that recurs than all share, and how many do not."""
    gain: float = 0
    long_gain: float = 0
    """From marking all that recurs, with the short TTL and with the long one, before the others' writes."""
    share: float = 0
    shallow_weight: float = 0
    """Summed over the deeper ones: the share of the prompt that recurs, and the weight of what all share."""

    @property
    def openings(self) -> float:
        return self.deeper + self.others


class Forms(Struct, array_like=True, gc=False):
    """Of a system block that holds dates, numbers or ids. The first three are the last form's."""

    exact: bytes
    chunks: bytes
    lines: bytes
    is_volatile: bool
    """Whether forms differ by a few values alone."""
    in_all: frozenset[int]
    """The chunks that every form has had."""


class Edition(Struct, array_like=True, gc=False):
    """One wording of a system prompt."""

    lineage: int
    tools_key: int
    fixed: frozenset[int]
    """The units that all its openings have had."""
    number: int = 0
    hour: int = 0
    """In which an edit began it."""
    openings: int = 0
    new: frozenset[int] = frozenset()
    """The units that this edit brought."""


class Base(Struct, array_like=True, gc=False):
    """What all the openings of a kind share, and the hour that last showed it."""

    length: int
    weight: float
    key: int
    hour: int


class Tip(Struct, array_like=True, gc=False):
    """What a call's children need of it."""

    time: float
    keep_for: int
    prefix: bytes
    back_end: str
    length: int
    chain: int
    without_notes: tuple[int, ...]
    """The hash and the tokens of its history less its last block, then less two, where those may be passing notes."""
    total: int
    end_tokens: int
    end_key: int
    """Of its prefix up to its last stored block."""
    left: int
    ttl: int
    """What it left in the cache as it was sent, and for how long."""
    opening: int
    """Its key in `Memory.openings`."""
    carried: dict[str, int] | None
    """For each repair, the tokens by which it would have made the prompt longer."""
    has_audio: bool
    depth: int = 0
    """How many calls its conversation has had."""


class Burst(Struct, array_like=True, gc=False):
    """First calls that were sent at once, on a cold cache or after a single call on one."""

    calls: int
    has_gained: tuple[bool, bool]
    """By that call, under each TTL."""
