from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from prefixwatch.errors import BadExchange
from prefixwatch.schema.exchange import Body, Exchange, clean_label, decode_json
from prefixwatch.schema.fingerprint import (
    MAX_BLOCKS,
    MAX_BREAKPOINTS,
    MAX_ID,
    MAX_TOOLS,
    MAX_WAIT_MS,
    REVISION,
    Block,
    Fingerprint,
    Reply,
    TextCapture,
)
from prefixwatch.schema.identity import CLAUDE_CODE
from prefixwatch.schema.tags import check_tags
from prefixwatch.times import to_micros
from prefixwatch.wire.api import Answer, Prompt
from prefixwatch.wire.hashing import DISTINCTIVE, TOO_MANY_BLOCKS, TOO_MANY_TOOLS, Hasher
from prefixwatch.wire.routes import find_route
from prefixwatch.wire.streams import is_stream, read_events
from prefixwatch.wire.values import as_dict, as_list, as_text, without_output

MAX_BODY = 64 * 1024 * 1024
# Applications fill these with user ids.
_SECRET_SETTINGS = ("prompt_cache_key", "cache_salt")
# `check` holds every call in memory, so they share what nearly all have alike.
_NONE: dict[str, Any] = {}
_shared = lru_cache(maxsize=256)(str)


class Fingerprinter:
    """Fingerprints exchanges under one hash key. Keep it between calls, and use it from one thread at a time.

    `memory` is how many messages it remembers, at about 600 bytes each, so as not to hash them again. Text that it
    keeps counts toward the same amount.
    """

    def __init__(self, hash_key: bytes = b"", text: TextCapture = "none", memory: int = 60_000) -> None:
        self.hash_key = hash_key
        self._hasher = Hasher(hash_key, text, memory)
        self._text = text

    def fingerprint(self, exchange: Exchange) -> Fingerprint | None:
        """None if it is not a generation call. Raises BadExchange for a request that cannot be read."""
        if (route := find_route(exchange.url)) is None:
            return None
        if not isinstance(exchange.request, dict) and len(exchange.request) > MAX_BODY:
            raise BadExchange(f"`request` is larger than {MAX_BODY // 2**20} MB")
        self._hasher.start_request()
        try:
            body = exchange.body()
            prompt = route.api.read_request(body, self._hasher, route.host, route.model)
            if prompt is None:
                return None
            settings = {
                name: self._hasher.setting(value, secret=name in _SECRET_SETTINGS)
                for name, value in prompt.settings.items()
                if value is not None
            }
        except RecursionError:
            raise BadExchange("request: JSON is nested too deeply") from None
        # As when a logger wrapped the body. It would pass as an empty call that never breaks.
        if prompt.misshapen and (exchange.status is None or 200 <= exchange.status < 300):
            raise BadExchange(f"`request` has no list of `{prompt.history_path}`: give the body as it was sent")
        if max(len(prompt.system), len(prompt.history)) > MAX_BLOCKS:
            raise BadExchange(TOO_MANY_BLOCKS)
        if max(len(prompt.tools), len(exchange.capabilities)) > MAX_TOOLS:
            raise BadExchange(TOO_MANY_TOOLS)
        answer = route.api.read_reply(read_events(exchange.response, route.api.deltas))
        streamed = is_stream(exchange.response)
        if streamed and answer.unfinished:
            answer.usage = without_output(answer.usage)
        wait = exchange.first_byte_ms
        wait = round(wait) if wait is not None and 0 <= wait <= MAX_WAIT_MS else None
        goes_by_reply = exchange.framework == CLAUDE_CODE and len(answer.id) >= DISTINCTIVE
        return Fingerprint(
            id=clean_label(answer.id if goes_by_reply else exchange.id, MAX_ID),
            micros=to_micros(exchange.time) if exchange.time else 0,
            timed=exchange.time is not None,
            api=route.api.name,
            host=route.host,
            model=_shared(prompt.model),
            reply=self._reply(answer, prompt, _prefill(body, prompt)),
            status=exchange.status,
            environment=clean_label(exchange.environment),
            agent=clean_label(exchange.agent),
            release=clean_label(exchange.release),
            conversation=clean_label(exchange.conversation),
            breakpoints=tuple(prompt.breakpoints[-MAX_BREAKPOINTS:]),
            settings=settings or _NONE,
            history_path=prompt.history_path,
            history_offset=prompt.history_offset,
            request_id=clean_label(exchange.request_id),
            trace_id=clean_label(exchange.trace_id),
            state=prompt.state,
            capabilities={
                clean_label(name): tuple(map(clean_label, tools[:MAX_TOOLS]))
                for name, tools in exchange.capabilities.items()
            }
            or _NONE,
            tools=prompt.tools,
            system=tuple(prompt.system),
            history=self._history(prompt.history),
            revision=REVISION,
            tags=check_tags(exchange.tags).tags or _NONE,
            first_byte_ms=wait if streamed else None,
            framework=clean_label(exchange.framework),
            whole_reply_ms=None if streamed else wait,
        )

    def _history(self, blocks: list[Block]) -> tuple[Block, ...]:
        if self._text != "prefix":
            return tuple(blocks)
        # A system message in mid-conversation is a message: that opt-in does not cover it.
        return tuple(block if block.text is None else replace(block, text=None) for block in blocks)

    def _reply(self, answer: Answer, prompt: Prompt, prefill: str) -> Reply:
        texts = [text for text in dict.fromkeys(answer.texts) if text]
        if len(texts) > 1:  # frameworks often join a reply's texts before they send it back
            texts.append("".join(texts))
        joined = (prefill + texts[-1]).strip() if prefill and texts else ""
        texts += [joined] if len(joined) >= DISTINCTIVE else []
        strong, weak = self._hasher.evidence(texts, answer.ids, answer.calls)
        return Reply(
            answer.id,
            _shared(answer.model),
            answer.usage,
            strong,
            weak,
            answer.tier,
            answer.several_passes or _is_unknown(prompt),
            answer.first_pass,
            answer.rewritten,
            answer.diagnosis and replace(answer.diagnosis, compared_with=prompt.compared_with),
            # A stream that fails midway has still read and written the cache, and is billed for it.
            answer.error and not (answer.usage and answer.usage.input),
            answer.speed,
            answer.region,
            self._hasher.digest(joined.encode()) if joined else b"",
            tuple(answer.extra_passes),
            answer.unbilled,
            answer.back_end,
            answer.web_searches,
            answer.file_searches,
            answer.other_fees,
            answer.ran_container,
        )


def _is_unknown(prompt: Prompt) -> bool:
    """Only the call's usage was recorded. Like usage summed over passes, it is billed and not judged."""
    return not (prompt.history or prompt.system or prompt.tools or prompt.state)


def _prefill(body: Body, prompt: Prompt) -> str:
    """The start of the model's answer, where the request ends in one."""
    items = body.get(prompt.history_path)
    prefilled = any(block.role == "model" and block.kind == "text" for block in prompt.history[-1:])
    if not (prefilled and isinstance(items, list)):
        return ""
    message = as_dict(decode_json(msgspec.json.decode, items[-1], "request"))
    parts = as_list(message.get("content") or message.get("parts"))
    return next(filter(None, (as_text(as_dict(part).get("text", part)) for part in reversed(parts))), "")
