"""What a LiteLLM proxy knows of a request: whose it is, and the Messages calls that its Rust engine sends unseen."""

import os
import re
from typing import Any

import msgspec

from prefixwatch.hooks import capture
from prefixwatch.hooks.contacts import hashed, without_contact
from prefixwatch.hooks.labels import Labels, as_label, as_tags
from prefixwatch.schema.identity import CLAUDE_CODE
from prefixwatch.wire.values import Json, as_dict, as_text, dicts

_NAMES_A_SESSION = re.compile(r"\{|user_\w+_session_")
"""Claude Code fills the end user's field with its session, which would make a new end user of each."""
_REDACTED = "redacted-by-litellm"


def labels_of(key: Any, data: Json, hash_key: bytes) -> Labels:
    """Takes the caller's virtual key, and the request with what LiteLLM has added to it."""
    end_user = _end_user(as_label(key.end_user_id), hash_key)
    tags = {"team": key.team_alias or key.team_id, "key_alias": key.key_alias, "end_user": end_user}
    framework = CLAUDE_CODE if _is_from_claude_code(data) else ""
    conversation = without_contact(_conversation(data), hash_key)
    return Labels(conversation, as_label(key.key_alias), tags=as_tags(tags), framework=framework)


def _end_user(given: str, hash_key: bytes) -> str:
    """Callers choose it, not whoever set up the proxy, and it is often an email address."""
    if not given or _NAMES_A_SESSION.match(given):
        return ""
    if os.environ.get("PREFIXWATCH_END_USER", "").strip().lower() == "clear":
        return given
    return hashed(given, hash_key)


def _is_from_claude_code(data: Json) -> bool:
    """A pass-through route gives no headers, but only the body."""
    user = as_text(as_dict(data.get("metadata")).get("user_id"))
    has_session = bool(_NAMES_A_SESSION.match(user)) and "session" in user
    return has_session or as_text(_headers(data).get("user-agent")).startswith("claude-cli/")


def _headers(data: Json) -> Json:
    return as_dict(as_dict(data.get("proxy_server_request")).get("headers"))


def _conversation(data: Json) -> str:
    """LiteLLM also takes a trace id or a random one for a session's. Either would keep a conversation's turns apart."""
    headers = _headers(data)
    metadata = as_dict(data.get("metadata")) | as_dict(data.get("litellm_metadata"))
    session = as_label(data.get("litellm_session_id") or metadata.get("session_id"))
    made_up = metadata.get("litellm_session_id_generated") or session == headers.get("x-litellm-trace-id")
    return as_label(headers.get("x-litellm-session-id")) or ("" if made_up else session)


def start_request() -> None:
    capture.stand_ins.set([])


def log_request(details: Json) -> None:
    """Begins a copy from the log, which is discarded if an HTTP client then sends the call."""
    logged, waiting = as_dict(details.get("additional_args")), capture.stand_ins.get()
    if waiting is None or details.get("call_type") != "anthropic_messages":
        return
    body = logged.get("complete_input_dict")
    if copy := capture.begin("POST", logged.get("api_base"), None, lambda: msgspec.json.encode(body), attached=False):
        waiting.append(copy)


def log_reply(details: Json, reply: Any) -> None:
    if details.get("call_type") == "anthropic_messages" and (waiting := capture.stand_ins.get()):
        whole = as_text(details.get("original_response"))
        body = whole.encode() if whole.startswith("{") else msgspec.json.encode(_as_message(reply.model_dump()))
        waiting.pop().answered(200, {}, body)


def log_failure(error: Exception) -> None:
    if waiting := capture.stand_ins.get():
        status = getattr(error, "status_code", 0)
        waiting.pop().answered(0 if status == 408 else status, {}, b"")  # LiteLLM's status for its own timeout


def _as_message(completion: Json) -> Json:
    """The log has a streamed reply only as a Chat completion, whose input count includes cached tokens."""
    message, usage = completion["choices"][0]["message"], as_dict(completion.get("usage"))
    cached = {name: usage.get(name) or 0 for name in ("cache_read_input_tokens", "cache_creation_input_tokens")}
    text = as_text(message.get("content")).removeprefix(_REDACTED)
    calls = [{"type": "tool_use", "id": call.get("id")} for call in dicts(message.get("tool_calls"))]
    return {
        "type": "message",
        "id": completion.get("id"),
        "model": completion.get("model"),
        "content": [{"type": "text", "text": text}, *calls],
        "usage": {
            **usage,
            **cached,
            "input_tokens": usage["prompt_tokens"] - sum(cached.values()),
            "output_tokens": usage.get("completion_tokens"),
            "cache_creation": as_dict(usage.get("prompt_tokens_details")).get("cache_creation_token_details"),
        },
    }
