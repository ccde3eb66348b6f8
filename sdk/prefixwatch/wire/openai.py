"""What Chat Completions and Responses share: tools, cache options and usage."""

from collections.abc import Iterator
from typing import Any

from prefixwatch.schema.fingerprint import Block, Role, Tool, Usage
from prefixwatch.wire.api import Prompt
from prefixwatch.wire.credentials import without_credentials
from prefixwatch.wire.hashing import Hasher
from prefixwatch.wire.messages import breakpoint_ttl, mcp_server_of, text_block
from prefixwatch.wire.tool_lists import tool_list_reader
from prefixwatch.wire.values import Json, as_count, as_dict, as_label, as_text, dicts, reported, with_output

_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_PARTS = ("image_url", "input_image", "file", "input_file", "input_audio", "document_url")


def start_prompt(body: Json, hasher: Hasher, path_model: str) -> Prompt:
    options, reasoning = as_dict(body.get("prompt_cache_options")), as_dict(body.get("reasoning"))
    prompt = Prompt(
        path_model or as_label(body.get("model")), compared_with=as_label(options.get("comparison_response_id"))
    )
    prompt.add_tools(read_tool_list(hasher, body.get("tools")))
    prompt.settings = {
        "tool_choice": body.get("tool_choice"),
        "parallel_tool_calls": body.get("parallel_tool_calls"),
        "effort": reasoning.get("effort"),
        "thinking": _thinking_mode(reasoning),
        "thinking_budget": reasoning.get("max_tokens"),
        "reasoning_context": reasoning.get("context"),
        "service_tier": body.get("service_tier"),
        "prompt_cache_key": body.get("prompt_cache_key"),
        "cache_salt": body.get("cache_salt"),
        "cache_retention": body.get("prompt_cache_retention"),
        "cache_mode": options.get("mode"),
        "cache_ttl": options.get("ttl"),
    }
    return prompt


def _thinking_mode(reasoning: Json) -> str | None:
    """OpenRouter's switch, in Claude's words. An effort or a budget implies it, and is compared in its place."""
    if reasoning.get("enabled") is False:
        return "disabled"
    return "adaptive" if reasoning.get("enabled") and not reasoning.keys() & {"effort", "max_tokens"} else None


def finish_prompt(prompt: Prompt, body: Json, output_format: Any, verbosity: Any) -> Prompt:
    plain = as_dict(output_format).get("type") == "text"
    prompt.settings |= {"output_format": None if plain else output_format, "verbosity": verbosity}
    if (ttl := breakpoint_ttl(body)) is not None:
        prompt.mark_end(ttl)
    return prompt


def _read_tool(hasher: Hasher, entry: Json) -> Iterator[Tool]:
    kind, entry = as_text(entry.get("type")), without_credentials(entry)
    fields = as_dict(entry.get(kind or "function")) or entry
    name = as_text(fields.get("name") or fields.get("server_label")) or kind
    members = dicts(fields.get("tools"))
    deferred = _is_deferred(fields) or (bool(members) and all(map(_is_deferred, members)))
    if _is_deferred(fields):  # the model sees its name and description, and the schema only once it is found
        fields = {key: fields.get(key) for key in ("name", "description", "server_label", "server_description")}
    elif members:
        fields = fields | {"tools": [member for member in members if not _is_deferred(member)]}
    owner = name if kind in ("namespace", "mcp") else mcp_server_of(name)
    yield hasher.tool(name, fields, deferred=deferred, owner=owner)


read_tool_list = tool_list_reader(_read_tool)


def _is_deferred(tool: Json) -> bool:
    return tool.get("defer_loading") is True


def read_content_part(hasher: Hasher, role: Role, part: Any) -> Block | None:
    if not isinstance(part, dict):
        return text_block(hasher, role, part)
    kind = as_text(part.get("type"))
    if kind in _TEXT_PARTS:
        return text_block(hasher, role, part.get("text"))
    return hasher.block(role, "media" if kind in _MEDIA_PARTS else kind, part)


def read_usage(usage: Json) -> Usage | None:
    details = as_dict(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    other_hosts = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens")
    prompt = reported(
        Usage(
            as_count(usage.get("prompt_tokens"), usage.get("input_tokens")),
            as_count(details.get("cached_tokens"), *map(usage.get, other_hosts)),
            as_count(details.get("cache_write_tokens"), usage.get("cache_creation_input_tokens")),
            as_count(as_dict(details.get("cache_write_tokens_details")).get("ttl_12h_tokens")),
            audio=as_count(details.get("audio_tokens")) or None,
        )
    )
    return prompt and _add_output(prompt, usage)


def _add_output(prompt: Usage, usage: Json) -> Usage | None:
    """OpenAI counts reasoning inside the output, xAI's chat beside it, and Gemini's only in the total, which tells."""
    if (output := as_count(usage.get("completion_tokens"), usage.get("output_tokens"))) is None:
        return prompt
    details = as_dict(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    reasoning = as_count(details.get("reasoning_tokens"), usage.get("reasoning_tokens"))
    if (total := as_count(usage.get("total_tokens"))) is None or prompt.input is None:
        is_beside = (reasoning or 0) > output
    else:
        rest, read, written = total - prompt.input - output, prompt.read or 0, prompt.written or 0
        # Some gateways count cached tokens only in the total.
        if not reasoning and rest > 0 and rest not in (read, written, read + written):
            reasoning = rest
        is_beside = rest == reasoning
    media = sum(as_count(details.get(name)) or 0 for name in ("audio_tokens", "image_tokens"))
    return with_output(prompt, output + (reasoning or 0) * is_beside, reasoning, media)
