"""The proxy's copies of calls. It holds hundreds at once, for minutes, so it keeps them compressed."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

import zstandard
from msgspec.structs import replace

from prefixwatch.hooks.call import REPLY_HEAD, CapturedCall, Decompress, ReplyCopy
from prefixwatch.hooks.capture import Capture
from prefixwatch.proxy.encodings import decompressed
from prefixwatch.schema.exchange import Exchange
from prefixwatch.wire.fingerprinter import MAX_BODY

_COMPRESS_AFTER_SECONDS = 0.02
_PIECE_BYTES = 16 * 2**10
_COMPRESSIBLE_BYTES = 4 * 2**20
"""Compressing more at once would hold up other streams."""

_compressor = zstandard.ZstdCompressor(level=1)


class _CompressedReply(ReplyCopy):
    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[bytes] = []
        self._rest = ReplyCopy()

    def __len__(self) -> int:
        return sum(map(len, self._pieces)) + len(self._rest)

    def add(self, chunk: bytes | memoryview) -> None:
        self.seen += len(chunk)
        self._rest.add(chunk)
        if len(self._rest) >= _PIECE_BYTES and self.seen <= REPLY_HEAD:
            self._pieces.append(_compress(self._rest.joined()))
            self._rest = ReplyCopy()

    def joined(self) -> bytes:
        return b"".join([*map(zstandard.decompress, self._pieces), self._rest.joined()])


@dataclass(slots=True)
class RelayedCall(CapturedCall):
    reply: ReplyCopy = field(default_factory=_CompressedReply)
    request_encoding: str = ""

    def exchange(self) -> Exchange:
        return replace(CapturedCall.exchange(self), request=decompressed(self.request_encoding, self.request, MAX_BODY))


class RelayCapture(Capture):
    def streaming(self, status: int, headers: Mapping[str, str], decompress: Decompress | None = None) -> None:
        super().streaming(status, headers, decompress)
        # Not at once, so that the reply's first bytes leave first, and a short call is spared it.
        asyncio.get_running_loop().call_later(_COMPRESS_AFTER_SECONDS, self._compress_request)

    def naming_headers(self) -> dict[str, str]:
        return self._open[0].naming_headers()

    def _compress_request(self) -> None:
        for call in self._open:
            if isinstance(call, RelayedCall) and not call.request_encoding and len(call.request) <= _COMPRESSIBLE_BYTES:
                call.request, call.request_encoding = _compress(call.request), "zstd"


@dataclass(slots=True, kw_only=True)
class PostedCall(CapturedCall):
    posted: Exchange

    def exchange(self) -> Exchange:
        return self.posted


def _compress(data: bytes) -> bytes:
    # Copied, since the result keeps the room that was set aside for the worst case.
    return bytes(memoryview(_compressor.compress(data)))
