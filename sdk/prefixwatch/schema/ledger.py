"""What the replay records of some calls. Ledgers add up, so a plan can be drawn from those of any hours and filters.

The server stores them, and makes them anew from its calls whenever LEDGER_VERSION changes. Those whose calls are gone
stay as they are, so a new field needs a default.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from prefixwatch.schema.fingerprint import Section
from prefixwatch.schema.result import Change
from prefixwatch.schema.turns import Turns

LEDGER_VERSION = 9
NONE, SHORT, LONG = range(3)
"""A breakpoint's TTL: there is no breakpoint, or it has the model's default TTL, or its longer one."""
OPENS, OPENS_AT_ONCE, CONTINUES = range(3)
"""A call's situation: it opens a conversation, does so as one of a fan-out, or continues one."""
PAUSE_LIMITS = (60, 300, 600, 1800, 3600, 12 * 3600)
"""In seconds. Pauses are counted up to each, and beyond the last."""


class Policy(NamedTuple):
    """A rule for an agent's cache breakpoints: one after the text that conversations share, and one at the end."""

    shared: int
    end: int


POLICIES = tuple(Policy(shared, end) for shared in range(3) for end in range(3) if (shared, end) != (SHORT, LONG))
"""Providers want longer TTLs first."""
AS_SENT = len(POLICIES)
"""The place, in a row of bills, of the breakpoints left as they are."""


class Bills(Struct, array_like=True, gc=False):
    """The replayed bills of the calls in one situation on which the same repairs bear."""

    causes: tuple[str, ...]
    calls: int
    rows: list[list[float]]
    """A row for each set of repaired causes, numbered by their bits. It holds the dollars under each of POLICIES and
    AS_SENT, then the tokens read under each, and last the input tokens."""
    situation: int = OPENS
    set_back: int = 0
    """Those of the calls that have `varying_first` only because a new order of the text would cost them something."""
    broken: tuple[int, ...] = ()
    """Of those whose own prefix the causes broke: how many, the tokens of their heads, and their reads in each row."""

    def calls_with(self, cause: str) -> int:
        """All of them, for no cause."""
        if cause and cause not in self.causes:
            return 0
        return self.calls - self.set_back * (cause == "varying_first")


class Segment(Struct, frozen=True, gc=False):
    """A stretch of a prompt."""

    path: str
    """`tools`, `system[0]`, `messages[0]` and the like."""
    section: Section
    place: int
    """The block's place in its section."""
    kind: Literal["shared", "varying"]
    tokens: int
    start: int
    end: int
    """In bytes of the block's text; both 0 for all of it."""


class PoolRule(Struct, frozen=True, gc=False):
    """For prompts that draw passages from a pool."""

    sorts: bool
    """Whether they are to be put in order, the most used first."""
    depth: int
    repaired_depth: int
    """How many belong before the shared breakpoint: as the text stands, and once it is repaired."""


class Sketch(Struct, frozen=True, gc=False):
    """The opening of a typical conversation."""

    call: str
    segments: tuple[Segment, ...]
    breakpoints: tuple[tuple[int, int], ...]
    """As sent: the tokens before each, and its TTL in seconds."""
    shared_path: str
    """The block after which, or within which, the shared breakpoint belongs if no text is moved."""
    shared_offset: int
    """The bytes of that block before the breakpoint; 0 for all of it."""
    shared_place: int = 0
    """That block's place in its section, as a message may have several."""
    openings: tuple[int, int, int] = (0, 0, 0)
    """How many openings would have the shared breakpoint at that very place, in that block, and anywhere."""
    weight: int = 0
    """The tokens that recur in the openings that it stands for."""
    kin: int = 0
    """Equal for prompts of one kind."""
    fixed_end: tuple[str, int, int] | None = None
    """The path, offset and place at which the shared text ends once volatile values are out, if it then comes first."""
    pool: PoolRule | None = None
    is_deep: bool = False
    """Whether the shared breakpoint goes behind text that only some conversations share."""


class Kind(NamedTuple):
    """The first calls with one kind of prompt."""

    tokens: int
    call: str
    is_deep: tuple[bool, ...]
    """As a sketch has it: for each TTL, with each set of the repairs that move text."""


class Example(Struct, frozen=True, gc=False):
    call: str
    change: Change | None = None


class Ledger(Struct, gc=False):
    hour: int
    """Since the epoch."""
    environment: str
    agent: str
    release: str
    provider: str
    model: str
    api: str
    first_micros: int
    last_micros: int
    calls: int = 0
    untimed: int = 0
    left_out: int = 0
    """Calls that are not replayed, since their price or their usage is unknown."""
    spent_usd: float = 0
    lost_usd: dict[str, float] = {}
    """Avoidable spend, by cause."""
    input_tokens: int = 0
    read_tokens: int = 0
    replayed_tokens: int = 0
    mispredicted_tokens: int = 0
    predicted_tokens: int = 0
    delivered_tokens: int = 0
    """The reads that the replay predicted where it knows of no obstacle, and how many of those took place."""
    family: str = ""
    needs_breakpoints: bool = True
    ttls: tuple[int, int] = (0, 0)
    """SHORT and LONG in seconds. They are equal where there is no choice."""
    premiums: tuple[float, float] = (0, 0)
    """What all the replayed tokens would cost more if they were missed than if they were read, under each TTL."""
    bills: list[Bills] = []
    policies: list[int] = []
    """The weight of the calls sent under each of POLICIES: 1 for each, and 1 for each token that it could have read.
    So small or one-off calls, however many, do not hide the breakpoints of the calls that matter."""
    pauses: list[int] = []
    """Within conversations or, for a first call, since its shared text was last sent; counted by PAUSE_LIMITS."""
    passing_notes: int = 0
    """Calls that dropped the last block of the call before them."""
    shares_with: list[tuple[str, str]] = []
    """The other environments and agents whose entries these calls use."""
    examples: dict[str, Example] = {}
    sketch: Sketch | None = None
    framework: str = ""
    mended_usd: float = 0
    """What fixes that came later have taken off `bills`. It is worked out on reading."""
    long_sketch: Sketch | None = None
    """Takes the place of `sketch` with the long TTL, if the shared breakpoint then belongs elsewhere."""
    large_trims: int = 0
    """The trims that took much of the history at once, less the others."""
    system_notes: int = 0
    """Calls whose system prompt has text that would be a passing note, once `system.edited` is repaired."""
    turns: dict[int, Turns] = {}
    """By kind of prompt and the least depth of their calls, as `replay.shapes` numbers them."""
    waited: tuple[int, ...] = ()
    """As `Waits` has them."""
    kinds: dict[int, Kind] = {}
