"""Every call's result, a chunk at a time, so that memory does not grow with their number."""

from collections.abc import Iterator

from msgspec.json import Encoder

from dashboard.reports.formats.csv_text import OPENING, as_text, encode
from ingest.models.packing import unpack_result
from ingest.queries import Scope, exported_results
from prefixwatch.schema.result import Result, Tokens

_WORDS = (
    "environment", "agent", "release", "conversation", "provider", "api", "model",
    "verdict", "cause", "path", "drift", "miss", "parent",
)  # fmt: skip
HEADER = (
    "id", "time", *_WORDS, "capabilities", "loaded", "status", "failed",
    "input_tokens", "read_tokens", "written_tokens", "lost_tokens",
    "cost_usd", "saved_usd", "lost_usd", "priced", "estimated", "request_id", "trace_id",
    "output_tokens", "reasoning_tokens", "output_usd", "total_usd", "first_byte_ms", "tags",
    "cost_estimated", "output_estimated", "repricing",
)  # fmt: skip
_CHUNK_BYTES = 256 * 1024
_UNREPORTED = Tokens(None, None, None)
_encode_json = Encoder().encode
_BOOLEANS = ("false", "true")


def as_json_lines(scope: Scope) -> Iterator[bytes]:
    encoder, lines = Encoder(), bytearray()
    for chunk, is_repricing in exported_results(scope):
        ending = b',"repricing":true}\n' if is_repricing else b"}\n"
        # One at a time, because a result that lists hundreds of tools is far larger unpacked.
        for packed in chunk:
            encoder.encode_into(unpack_result(packed), lines, -1)
            lines[-1:] = ending
            if len(lines) > _CHUNK_BYTES:
                yield bytes(lines)
                lines.clear()
    yield bytes(lines)


def as_csv(scope: Scope) -> Iterator[bytes]:
    yield OPENING + encode([HEADER])
    for chunk, is_repricing in exported_results(scope):
        yield encode((*_row(unpack_result(packed)), _BOOLEANS[is_repricing]) for packed in chunk)


def _row(result: Result) -> tuple[object, ...]:
    tokens = result.tokens or _UNREPORTED
    return (
        as_text(result.id),
        result.time and result.time.isoformat().replace("+00:00", "Z"),
        *[(word := getattr(result, name)) and as_text(word) for name in _WORDS],
        as_text(", ".join(result.capabilities)),
        as_text(", ".join(result.loaded)),
        result.status,
        _BOOLEANS[result.failed],
        tokens.input,
        tokens.read,
        tokens.written,
        result.lost_tokens,
        *map(_in_full, (result.cost_usd, result.saved_usd, result.lost_usd)),
        _BOOLEANS[result.priced],
        _BOOLEANS[result.estimated],
        as_text(result.request_id),
        as_text(result.trace_id),
        result.output_tokens,
        result.reasoning_tokens,
        *map(_in_full, (result.output_usd, result.total_usd)),
        result.first_byte_ms,
        _encode_json(result.tags).decode() if result.tags else None,
        _BOOLEANS[result.cost_estimated],
        _BOOLEANS[result.output_estimated],
    )


def _in_full(usd: float | None) -> str | None:
    """Never with an exponent."""
    return None if usd is None else f"{usd:.9f}".rstrip("0").rstrip(".")
