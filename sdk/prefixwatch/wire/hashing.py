"""Makes blocks and tools under a project's key, and remembers them: a conversation resends nearly all that it sent."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Raw
from xxhash import xxh3_128_intdigest

from prefixwatch.errors import BadExchange
from prefixwatch.schema.exchange import clean_label, decode_json
from prefixwatch.schema.fingerprint import (
    HASH_SIZE,
    MAX_BLOCKS,
    MAX_CHUNKS,
    MAX_TOOLS,
    SHORT_HASH_SIZE,
    Block,
    Role,
    TextCapture,
    Tool,
    loose_hash_size,
)
from prefixwatch.wire.canonical import BINARY, encode, keyed_form, loose_forms
from prefixwatch.wire.chunks import SMALLEST_TEXT, chunks_of
from prefixwatch.wire.memo import Entry, Memo


class _Message(Protocol):
    @property
    def blocks(self) -> tuple[Block, ...]: ...


T = TypeVar("T")
J = TypeVar("J")
M = TypeVar("M", bound=_Message)
DISTINCTIVE = 20
"""An id or text shorter than this turns up in unrelated conversations."""
TOO_MANY_BLOCKS = f"`request` has more than {MAX_BLOCKS:,} blocks"
TOO_MANY_TOOLS = f"the call has more than {MAX_TOOLS:,} tools or capabilities"
_ENTRY_SIZE = 600  # bytes of memory for a message without its text
_MOST_BLOCKS = 2 * MAX_BLOCKS  # the system prompt's and the history's
_MOST_EVIDENCE = 8
_OPENING_ITEMS = 6
_MOST_LINES = 5_000
_BINARY_SIZE = 6_000  # an image costs about 1,500 tokens, however many bytes it has
_FIELD_NAME = re.compile(r"\w{1,40}", re.ASCII)
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_TOOL_NAME = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_PLAIN_SETTING = re.compile(r"[\w.:-]{1,40}", re.ASCII)


class Hasher:
    def __init__(self, key: bytes, text: TextCapture, memory: int) -> None:
        self._keyed = hashlib.blake2b(key=key, digest_size=HASH_SIZE)
        self._text = text
        self._memo = Memo(memory * _ENTRY_SIZE)
        self.start_request()

    def start_request(self) -> None:
        """Hashing stops as soon as a request is sure to be past a limit."""
        self._blocks_left = _MOST_BLOCKS
        self._tools_left = MAX_TOOLS
        self._in_opening = False
        self._memo.age()

    def each(self, read: Callable[["Hasher", Any], M], field: Any) -> list[M]:
        """`read` applied to each item of a body's field. Where a list was expected, any other value is its one item."""
        if isinstance(field, list):
            if len(field) > _MOST_BLOCKS:
                raise BadExchange(TOO_MANY_BLOCKS)
            opening = self._recall_opening(read, field[:_OPENING_ITEMS])
            return opening + self._recall(read, field[len(opening) :])
        return [] if field is None else self._recall_opening(read, [encode(field)])

    def once(self, read: Callable[["Hasher", Any], T], field: Any) -> T:
        """`read` applied to a body's field as a whole."""
        return self._recall(read, [encode(field)])[0]

    def joined(self, read: Callable[["Hasher", Any], T], items: list[Any], join: Callable[[list[T]], J]) -> J:
        """`join` applied to what `read` makes of each item."""
        memo, known, seed = self._memo, self._memo.recent.get, id(read)
        if not (entry := known(whole := xxh3_128_intdigest(encode(items), seed + 1)) or memo.revive(whole)):
            raws = items if items and isinstance(items[0], Raw) else map(encode, items)
            parts = [known(key := xxh3_128_intdigest(raw, seed)) or self._learn(key, read, raw) for raw in raws]
            entry = memo.add(whole, join([value for value, _ in parts]), sum([weight for _, weight in parts]))
        value: J = entry[0]
        return value

    def _recall_opening(self, read: Callable[["Hasher", Any], M], values: Iterable[bytes | Raw]) -> list[M]:
        """Reads messages up to the model's first, cutting their large texts into chunks."""
        messages = []
        self._in_opening = True
        for raw in values:
            messages += self._recall(read, [raw])
            if messages[-1].blocks and messages[-1].blocks[0].role == "model":
                break
        self._in_opening = False
        return messages

    def _recall(self, read: Callable[["Hasher", Any], T], values: Iterable[bytes | Raw]) -> list[T]:
        """Reads the same bytes only once, for as long as they are remembered."""
        known, seed = self._memo.recent.get, id(read) + self._in_opening
        return [(known(key := xxh3_128_intdigest(raw, seed)) or self._learn(key, read, raw))[0] for raw in values]

    def _learn(self, key: int, read: Callable[["Hasher", Any], T], raw: bytes | Raw) -> Entry:
        memo = self._memo
        return memo.revive(key) or memo.add(key, read(self, decode_json(msgspec.json.decode, raw, "request")))

    def digest(self, data: bytes) -> bytes:
        state = self._keyed.copy()
        state.update(data)
        return state.digest()

    def block(
        self,
        role: Role,
        kind: str,
        value: Any,
        *,
        ids: Sequence[str] = (),
        calls: Sequence[Any] = (),
        name: str = "",
        loads: Sequence[str] = (),
        reveals: Sequence[str] = (),
    ) -> Block:
        """`value` is a plain string for text, so that a text is the same block on every API."""
        self._blocks_left -= 1
        if self._blocks_left < 0:
            raise BadExchange(TOO_MANY_BLOCKS)
        form = keyed_form(value)
        data = encode(form)
        speaker = role.encode()
        exact = self.digest(speaker + data)
        in_order, masked = loose_forms(form, open_strings=role != "system")
        text = value if isinstance(value, str) else None
        strong: tuple[bytes, ...] = ()
        weak: tuple[bytes, ...] = ()
        if role == "model":
            strong, weak = self.evidence([text] if text else [], ids, calls)
            weak = weak if strong or weak else (exact,)
        keeps_text = self._text == "all" or (self._text == "prefix" and role == "system")
        return Block(
            exact,
            b"" if in_order == data else self.digest(speaker + in_order)[: loose_hash_size(role)],
            b"" if masked == in_order else self.digest(speaker + masked)[: loose_hash_size(role)],
            len(data) + _BINARY_SIZE * data.count(BINARY.encode()),
            role,
            kind if _FIELD_NAME.fullmatch(kind) else "other",
            evidence=strong,
            weak_evidence=weak,
            name=name if _TOOL_NAME.fullmatch(name) else "",  # a model can write anything there
            loads=tuple(map(clean_label, loads[:MAX_TOOLS])),
            reveals=tuple(map(clean_label, reveals[:MAX_TOOLS])),
            lines=self._lines(text) if text and role == "system" else b"",
            text=(data.decode() if text is None else text) if keeps_text else None,
            chunks=self._chunks(text) if text and (role == "system" or (role == "user" and self._in_opening)) else b"",
        )

    def tool(
        self, name: str, shown: dict[str, Any], *, outside_key: bool = False, deferred: bool = False, owner: str = ""
    ) -> Tool:
        """`shown` is the part of the definition that reaches the model."""
        self._tools_left -= 1
        if self._tools_left < 0:
            raise BadExchange(TOO_MANY_TOOLS)
        form = keyed_form(shown)
        data = encode(form)
        in_order, masked = loose_forms(form, open_strings=False)
        parts = [(key, value) for key, value in form.items() if key not in ("name", "type")]
        return Tool(
            clean_label(name),
            self.digest(data),
            self._short(in_order),
            self.digest(masked),
            len(data),
            tuple((key, self._short(encode(value))) for key, value in parts if _FIELD_NAME.fullmatch(key)),
            outside_key,
            deferred,
            clean_label(owner),
            None if self._text == "none" else msgspec.json.format(data, indent=1).decode(),
        )

    def evidence(
        self, texts: Sequence[str], ids: Sequence[str], calls: Sequence[Any]
    ) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
        """What a reply can be recognised by when it is sent back: its strong hashes, and its weak ones."""
        strong: list[bytes] = []
        weak: list[bytes] = []
        for sign in filter(None, dict.fromkeys([*map(str.strip, texts), *ids])):
            (strong if len(sign) >= DISTINCTIVE else weak).append(sign.encode())
        weak += map(_encode_sorted, calls)
        return self._ends(strong), self._ends(weak)

    def setting(self, value: Any, *, secret: bool = False) -> str:
        """A short word or number stays readable; anything that could hold text becomes a hash."""
        text = value if isinstance(value, str) else encode(keyed_form(value)).decode()
        return text if not secret and _PLAIN_SETTING.fullmatch(text) else f"#{self.digest(text.encode()).hex()}"

    def _ends(self, signs: list[bytes]) -> tuple[bytes, ...]:
        half = _MOST_EVIDENCE // 2
        return tuple(map(self.digest, signs if len(signs) <= _MOST_EVIDENCE else signs[:half] + signs[-half:]))

    def _short(self, data: bytes) -> bytes:
        return self.digest(data)[:SHORT_HASH_SIZE]

    def _chunks(self, text: str) -> bytes:
        data = text.encode()
        chunks = chunks_of(data) if len(data) >= SMALLEST_TEXT else []
        if not 1 < len(chunks) <= MAX_CHUNKS:
            return b""
        return b"".join([size.to_bytes(2, "little") + self.digest(chunk)[:6] for size, chunk in chunks])

    def _lines(self, text: str) -> bytes:
        return b"".join(map(self._short, text.encode().split(b"\n", _MOST_LINES)))
