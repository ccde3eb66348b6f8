"""What Prefixwatch keeps of a provider call: keyed hashes, sizes, names, labels and usage.

These structs are encoded by position, in batches and in the server's database. Add a field only at the end and
with a default; anything else needs a new batch version and a migration.
"""

import struct
from typing import Annotated, Literal

from msgspec import Meta, Struct

from prefixwatch.schema.tags import MAX_TAG_KEY, MAX_TAGS, TAG_KEY

MAX_LABEL = 200
MAX_ID = 500
MAX_BLOCKS = 50_000
MAX_TOOLS = 5_000
MAX_BREAKPOINTS = 100
MAX_SETTINGS = 50
MAX_PASSES = 100
MAX_CHUNKS = 8_192
MAX_TOKENS = 100_000_000
MAX_BYTES = 2**31 - 1
MAX_WAIT_MS = 86_400_000
LATEST_TIME = 7_258_118_400_000_000  # the year 2200, in microseconds
REVISION = 2
"""Raised when fingerprints gain a setting, so that its absence from an older one is not taken for a change."""
HASH_SIZE = 8
SHORT_HASH_SIZE = 3
"""Enough for a hash that is only ever compared with one other, to name a change that is already certain."""
_NO_NUL = r"^[^\x00]*$"

Label = Annotated[str, Meta(max_length=MAX_LABEL, pattern=_NO_NUL)]
Word = Annotated[str, Meta(max_length=MAX_LABEL)]
"""It is not searched for NUL on each decoding, which costs more than all else. One that a text column may come to hold
must be among `Fingerprint.labels`."""
Hash = Annotated[bytes, Meta(min_length=HASH_SIZE, max_length=HASH_SIZE)]
LooseHash = Annotated[bytes, Meta(max_length=HASH_SIZE)]
Count = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
Size = Annotated[int, Meta(ge=0, le=MAX_BYTES)]
Names = Annotated[tuple[Label, ...], Meta(max_length=MAX_TOOLS)]
Hashes = Annotated[tuple[Hash, ...], Meta(max_length=16)]
TagKey = Annotated[str, Meta(max_length=MAX_TAG_KEY, pattern=TAG_KEY)]

Role = Literal["system", "user", "model", "tool"]
Section = Literal["tools", "system", "history"]
TextCapture = Literal["none", "prefix", "all"]
"""How much text is kept for word diffs: none, that of tools and the system prompt, or that of messages too."""


def loose_hash_size(role: Role) -> int:
    """Drift looks system prompts up by their masked hashes, among any number of others."""
    return HASH_SIZE if role == "system" else SHORT_HASH_SIZE


def chunk_size(chunk_id: int) -> int:
    return chunk_id & 0xFFFF


class Block(Struct, frozen=True, array_like=True, omit_defaults=True, cache_hash=True, gc=False):
    """One piece of a system prompt or of the history, as the provider's cache key sees it."""

    exact: Hash
    own_sorted: LooseHash
    own_masked: LooseHash
    """Empty, as they mostly are, where sorting or masking changes nothing."""
    size: Size
    role: Role
    kind: Word
    """text, summary, tool_call, tool_result, thinking, media, instructions, or the provider's own name for it."""
    opens_message: bool = True
    evidence: Hashes = ()
    """Of a model's block: its ids and text that are long enough to identify a reply."""
    weak_evidence: Hashes = ()
    """Of a model's block: what identifies a reply only together with the question before it."""
    name: Word = ""
    """The tool that is called."""
    loads: Names = ()
    reveals: Names = ()
    lines: bytes = b""
    """Of a system block: a short hash of each line."""
    text: str | None = None
    chunks: Annotated[bytes, Meta(max_length=8 * MAX_CHUNKS)] = b""
    """Of a large text in the system prompt or the opening message: each chunk's size in 2 bytes, and its hash in 6."""

    @property
    def chunk_ids(self) -> tuple[int, ...]:
        return struct.unpack_from(f"<{len(self.chunks) // 8}Q", self.chunks)

    @property
    def line_ids(self) -> list[bytes]:
        return [self.lines[at : at + SHORT_HASH_SIZE] for at in range(0, len(self.lines), SHORT_HASH_SIZE)]

    @property
    def sorted(self) -> bytes:
        """Its hash with JSON keys sorted and JSON spacing removed."""
        return self.own_sorted or self.exact[: loose_hash_size(self.role)]

    @property
    def masked(self) -> bytes:
        """Its hash when sorted, with dates, times, numbers and generated ids masked."""
        return self.own_masked or self.sorted


class Tool(Struct, frozen=True, array_like=True, omit_defaults=True, cache_hash=True, gc=False):
    """One entry of the tool list. Its hashes cover what the provider shows the model."""

    name: Label
    exact: Hash
    sorted: LooseHash
    masked: LooseHash
    size: Size
    parts: tuple[tuple[Word, LooseHash], ...] = ()
    """A hash of each top-level field, such as `description`."""
    outside_key: bool = False
    """An Anthropic deferred entry, which the provider removes before it hashes the prefix."""
    deferred: bool = False
    """Not usable until something in the history reveals it."""
    owner: Label = ""
    """The capability that the entry itself names: a namespace or an MCP server."""
    text: str | None = None


class Breakpoint(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A cache breakpoint, after the block at `index` of its section."""

    section: Section
    index: Size
    ttl: Size = 0
    """In seconds; 0 is the provider's default."""


class Usage(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Tokens as reported. None is unreported, never zero."""

    input: Count | None = None
    """Cached tokens included, on every API."""
    read: Count | None = None
    written: Count | None = None
    written_long: Count | None = None
    """The part of `written` that has the longer TTL."""
    output: Count | None = None
    """Reasoning included, on every API."""
    reasoning: Count | None = None
    output_media: Count | None = None
    """The part of `output` that is images, audio or video, which have prices of their own."""
    audio: Count | None = None
    audio_read: Count | None = None
    """The parts of `input` and of `read` that are audio."""


class Diagnosis(Struct, frozen=True, omit_defaults=True, gc=False):
    """The provider's own account of a miss, in its own words."""

    type: Label
    reason: Label = ""
    missed_tokens: Count | None = None
    compared_with: Label = ""
    """The id of the reply that the request asked to be compared with."""


class Pass(Struct, frozen=True, array_like=True, gc=False):
    """A reading of the prompt that is billed on top of a reply's usage: a compaction, an advisor, a tool's results."""

    model: Label
    """Empty for the model that answered."""
    usage: Usage


class Reply(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    id: Word = ""
    model: Word = ""
    usage: Usage | None = None
    evidence: Hashes = ()
    weak_evidence: Hashes = ()
    tier: Word = ""
    several_passes: bool = False
    """Server-side tools ran, so `usage` sums several readings of the prompt. Or the prompt was not recorded."""
    first_pass: Usage | None = None
    rewritten: bool = False
    """The provider cleared or compacted history on its side."""
    diagnosis: Diagnosis | None = None
    error: bool = False
    speed: Word = ""
    region: Word = ""
    """As served, like `tier`: an account's defaults or a fallback can differ from what was asked."""
    joined: LooseHash = b""
    """Where the request ends in a prefill: the reply hash of that text and this reply as one."""
    extra_passes: Annotated[tuple[Pass, ...], Meta(max_length=MAX_PASSES)] = ()
    unbilled: bool = False
    """It was refused before any output, for a reason that the provider does not charge for."""
    back_end: Word = ""
    """Who served it, where a router says so."""
    web_searches: Count = 0
    file_searches: Count = 0
    """Those by hosted tools for which the provider charges a fee."""
    other_fees: bool = False
    """A hosted tool ran whose fee is not listed, such as image generation or maps."""
    ran_container: bool = False
    """The provider ran code, which it bills by the session or the hour, and may give free."""


class ServerState(Struct, frozen=True, array_like=True, gc=False):
    """History that the provider holds, and that the request only names."""

    kind: Literal["response", "conversation", "thread"]
    name: Label
    """Empty where the request opens a thread."""


class Fingerprint(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    id: Annotated[str, Meta(max_length=MAX_ID)]
    micros: Annotated[int, Meta(ge=0, le=LATEST_TIME)]
    """When it was sent, since the epoch. Without `timed`, this only gives its place in the order."""
    timed: bool
    api: Word
    host: Word
    model: Word
    reply: Reply
    status: Annotated[int, Meta(ge=0, le=999)] | None = None
    """0 where no answer came."""
    environment: Word = ""
    agent: Word = ""
    release: Word = ""
    conversation: Word = ""
    breakpoints: Annotated[tuple[Breakpoint, ...], Meta(max_length=MAX_BREAKPOINTS)] = ()
    settings: Annotated[dict[Label, Label], Meta(max_length=MAX_SETTINGS)] = {}
    """Settings that bear on some provider's cache. A value that could hold text is `#` and a hash."""
    history_path: Word = "messages"
    history_offset: Size = 0
    """How many opening messages went into `system`."""
    request_id: Word = ""
    trace_id: Word = ""
    state: ServerState | None = None
    capabilities: Annotated[dict[Label, Names], Meta(max_length=MAX_TOOLS)] = {}
    tools: tuple[Tool, ...] = ()
    system: tuple[Block, ...] = ()
    history: tuple[Block, ...] = ()
    revision: Size = 1
    tags: Annotated[dict[TagKey, Label], Meta(max_length=MAX_TAGS)] = {}
    first_byte_ms: Annotated[int, Meta(ge=0, le=MAX_WAIT_MS)] | None = None
    """Only of a stream. The first byte of any other reply comes when all of it has been generated."""
    framework: Word = ""
    whole_reply_ms: Annotated[int, Meta(ge=0, le=MAX_WAIT_MS)] | None = None
    """How long a reply took that was no stream."""

    def block_path(self, place: int) -> str:
        """Where in the request the message is that holds this block of the history."""
        message = self.history_offset + sum(block.opens_message for block in self.history[: place + 1]) - 1
        return f"{self.history_path}[{message}]"

    @property
    def labels(self) -> tuple[str, ...]:
        route = self.api, self.host, self.model, self.reply.model, self.reply.back_end
        return self.id, *route, self.environment, self.agent, self.release, self.conversation, self.framework

    @property
    def failed(self) -> bool:
        return self.reply.error or (self.status is not None and not 200 <= self.status < 300)
