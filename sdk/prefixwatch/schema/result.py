"""What the engine says of a call. Its JSON is the output of `prefixwatch check --json` and of the export."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from msgspec import Struct

from prefixwatch.schema.causes import CAUSES, Edit, Miss, Part
from prefixwatch.schema.fingerprint import Diagnosis, Section

Verdict = Literal["first", "append", "branch", "reset", "handoff", "break", "allowed", "violation", "unknown"]
Link = Literal["state", "retry", "reply", "history", "label"]
FindingKind = Literal["break", "drift", "violation"]
SubjectKind = Literal["", "capability", "tool", "setting"]
Topic = Literal[
    "no_breakpoint", "too_short", "expired", "lookback", "concurrent",
    "nothing_cached", "shared_unread", "shared_expired", "shared_unmarked",
    "fallback", "rewritten", "other_tier", "thinking_dropped", "first_image", "suspect_setting", "system_moved",
    "unexplained", "allowed", "unanswered", "read_unanswered",
]  # fmt: skip

UNANSWERED = (0, 499, 504, 524)
"""Statuses of a call that somebody stopped waiting for. The provider may have gone on with it, and billed it."""
ALARMS: tuple[Verdict, ...] = ("break", "violation")
NO_CAPABILITY = "(none)"


class Change(Struct, frozen=True, gc=False):
    cause: str
    path: str
    """Where it is in the request: `tools[1]`, `system[0]`, `messages[4]`, `model` or a setting's name."""
    section: Section
    index: int
    """The prefix is lost from this tool or block of the section on."""
    names: tuple[str, ...] = ()
    """The tools or the setting concerned."""
    parts: tuple[str, ...] = ()
    """The fields of a tool that differ, or the kind of a block."""
    line: int | None = None
    """Within a system block, from 1."""
    before: str | None = None
    after: str | None = None
    """A model's or setting's values, where they are not hashed."""
    shift: int = 0
    """How many blocks later the place is in the earlier call, which may hold old thinking that this one left out."""

    @property
    def earlier_index(self) -> int:
        return self.index + self.shift

    @property
    def part(self) -> Part:
        return CAUSES[self.cause].part

    @property
    def edit(self) -> Edit:
        return CAUSES[self.cause].edit


class Explanation(Struct, frozen=True, omit_defaults=True, gc=False):
    """The facts from which a note is written."""

    topic: Topic
    number: int = 0
    """Tokens, seconds or positions, as the topic has it."""
    remedy: str = ""

    @property
    def is_about_billing(self) -> bool:
        return self.topic in ("unanswered", "read_unanswered")


class ToolDiff(Struct, frozen=True, gc=False):
    before: tuple[str, ...]
    sent: tuple[str, ...]
    expected: tuple[str, ...]
    moved: tuple[str, ...]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    edited: tuple[str, ...]
    deferred: tuple[str, ...]
    """Which of `before` and `sent` are deferred entries."""


class Tokens(Struct, frozen=True, gc=False):
    input: int | None
    read: int | None
    written: int | None


class Finding(Struct, frozen=True, omit_defaults=True, gc=False):
    """A call's share in one root cause: environment, agent and provider, with `cause` and `root_subject`."""

    kind: FindingKind
    cause: str
    subject_kind: SubjectKind
    subject: str
    tokens: int
    usd: float | None
    """Avoidable spend. None if unpriced."""
    estimated: bool
    fix: str = ""
    """Written on reading, by `wording.advice`, as a result's `note` is."""
    has_allowed_tools: bool = False
    """The model can be limited to some of its tools with no change to the list."""

    @property
    def root_subject(self) -> str:
        """What tells root causes apart. An order belongs to the whole list, whichever capability's load upset it."""
        return "" if self.cause in CAUSES and CAUSES[self.cause].edit == "reordered" else self.subject


class Sighting(Struct, frozen=True, gc=False):
    """All of a result that a finding's fix is written from. It names no call, so it may outlive the call."""

    share: Finding
    api: str = ""
    model: str = ""
    changes: tuple[Change, ...] = ()
    framework: str = ""


class Result(Struct, frozen=True, kw_only=True, gc=False):
    id: str
    time: datetime | None
    api: str
    provider: str
    """A genai-prices provider id, or else the host."""
    model: str
    status: int | None
    failed: bool
    environment: str
    agent: str
    release: str
    conversation: str
    request_id: str
    trace_id: str
    root: str
    """The first call of the run of calls that this one continues, which groups calls that have no label."""
    parent: str | None
    link: Link | None
    """The evidence for the parent."""
    verdict: Verdict
    cause: str | None
    path: str | None
    drift: str | None
    compared_with: str | None
    """The call against which `changes` were found: the parent, the call drifted from, or, after failed calls, the
    last successful ancestor."""
    changes: tuple[Change, ...]
    """Every change, the one that earns the verdict first."""
    tools: ToolDiff | None
    capabilities: tuple[str, ...]
    """To which the change to tools, and its cost, is attributed evenly."""
    loaded: tuple[str, ...]
    """Loaded since the parent."""
    usable: tuple[str, ...]
    """Among which the call's tokens are split evenly for hit rates."""
    tokens: Tokens | None
    achievable_tokens: int | None
    """What would have been read with the prefix kept. None where `read` is unreported."""
    miss: Miss | None
    note: str | None
    """What to know about a miss or an allowed move that makes no finding."""
    lost_tokens: int
    lost_usd: float | None
    """Allowed moves included. Avoidable spend is the sum over findings."""
    estimated: bool
    cost_usd: float | None
    """Of the input tokens. None if unpriced or unreported, as is `saved_usd`."""
    saved_usd: float | None
    """Against the same input uncached, net of write premiums."""
    priced: bool
    findings: tuple[Finding, ...]
    diagnosis: Diagnosis | None
    """The provider's own account."""
    diagnosis_comparable: bool
    """The provider compared the call with the same parent as we did."""
    explanation: Explanation | None = None
    tags: dict[str, str] = {}
    output_tokens: int | None = None
    """Reasoning included. None if unreported, as is `reasoning_tokens`."""
    reasoning_tokens: int | None = None
    output_usd: float | None = None
    """With the fees for hosted searches."""
    total_usd: float | None = None
    """`cost_usd` and `output_usd` together. None unless both are known."""
    first_byte_ms: int | None = None
    """From sending the request to the first byte of a streamed reply."""
    framework: str = ""
    """The agent framework that made the call, whose settings a fix can then name."""
    cost_estimated: bool = False
    """`cost_usd` and `saved_usd` are estimates, as a regional surcharge may apply."""
    output_estimated: bool = False
    """So is `output_usd`: for that reason, or as a hosted tool may have cost more or been free."""

    @property
    def is_alarm(self) -> bool:
        return self.verdict in ALARMS

    def fails(self, allowed: Collection[str]) -> bool:
        """Whether it is an alarm that `allowed` causes do not excuse. One of those must not hide another change."""
        return self.is_alarm and not (self.changes and all(change.cause in allowed for change in self.changes))

    @property
    def bears_allowed_move(self) -> bool:
        """A loss that makes no finding is an allowed move's. The retry of a failed move is an append, yet bears it."""
        unexplained = self.lost_tokens > 0 and not self.findings
        return bool(self.changes) and (self.verdict == "allowed" or unexplained)

    @property
    def maybe_billed(self) -> bool:
        """False for a call that the provider turned down, which costs nothing."""
        return not self.failed or self.status in UNANSWERED
