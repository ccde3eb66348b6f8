"""Anthropic Messages: direct, and through Bedrock's InvokeModel, Vertex and Foundry."""

from collections.abc import Iterator
from typing import Any

from prefixwatch.schema.fingerprint import MAX_PASSES, Block, Diagnosis, Pass, Role, ServerState, Tool, Usage
from prefixwatch.wire import deltas
from prefixwatch.wire.api import Answer, Api, Piece, Prompt
from prefixwatch.wire.hashing import Hasher
from prefixwatch.wire.messages import (
    breakpoint_ttl,
    loads_of,
    mcp_server_of,
    read_parts,
    role_of,
    text_block,
    without,
)
from prefixwatch.wire.streams import more_text
from prefixwatch.wire.tool_lists import tool_list_reader
from prefixwatch.wire.values import (
    Json,
    as_count,
    as_dict,
    as_label,
    as_list,
    as_text,
    dicts,
    usage_excluding_cache,
    web_searches,
    with_output,
    without_output,
)

_KINDS = {
    "tool_use": "tool_call", "redacted_thinking": "thinking", "image": "media", "document": "media",
}  # fmt: skip
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_ATTRIBUTION = "x-anthropic-billing-header:"
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")  # any other is free if nothing was output


def read_request(body: Json, hasher: Hasher, host: str, path_model: str) -> Prompt | None:
    # InvokeModel carries other vendors' bodies too, and other services have a /v1/messages of their own.
    telling = ("anthropic_version",) if path_model else ("model", "max_tokens")
    if "messages" not in body or not any(map(body.get, telling)):
        return None
    prompt = Prompt(path_model or as_label(body.get("model")))
    prompt.add_tools(_read_tool_list(hasher, body.get("tools")))
    # The ARN of a Bedrock inference profile need not name its model.
    reaches_claude = "claude" in prompt.model.lower() or prompt.model.startswith("arn:") or host == "api.anthropic.com"
    prompt.add_system(hasher.once(_read_claude_system if reaches_claude else _read_system, body.get("system")))
    prompt.add_history(hasher.each(_read_message, body.get("messages")))
    prompt.misshapen = not isinstance(body["messages"], list)
    if (ttl := breakpoint_ttl(body)) is not None:
        prompt.mark_end(ttl)
    choice = as_dict(body.get("tool_choice"))
    output_config = {"format": body.get("output_format")} | as_dict(body.get("output_config"))
    prompt.settings = {
        "tool_choice": without(choice, "disable_parallel_tool_use") if "name" in choice else choice.get("type"),
        "disable_parallel_tool_use": choice.get("disable_parallel_tool_use"),
        "speed": body.get("speed"),
        "inference_geo": body.get("inference_geo"),
        "skills": as_dict(body.get("container")).get("skills") or None,
        **claude_settings(body.get("thinking"), output_config),
    }
    if thread := as_dict(body.get("thread")):
        prompt.state = ServerState("thread", as_label(thread.get("previous_message_id")))
    prompt.compared_with = as_label(as_dict(body.get("diagnostics")).get("previous_message_id"))
    return prompt


def claude_settings(thinking: Any, output_config: Any) -> Json:
    """The settings that Converse passes through in Anthropic's own spelling."""
    return {
        "thinking": as_dict(thinking).get("type"),
        "thinking_budget": as_dict(thinking).get("budget_tokens"),
        "effort": as_dict(output_config).get("effort"),
        "output_format": as_dict(output_config).get("format"),
        "task_budget": as_dict(as_dict(output_config).get("task_budget")).get("remaining"),
    }


def _read_tool(hasher: Hasher, entry: Json) -> Iterator[Tool]:
    server = as_text(entry.get("mcp_server_name"))
    name = as_text(entry.get("name")) or server or as_text(entry.get("type"))
    deferred = _is_deferred(entry)
    shown = without(entry, "type") if entry.get("type") == "custom" else entry
    yield hasher.tool(name, shown, outside_key=deferred, deferred=deferred, owner=server or mcp_server_of(name))


_read_tool_list = tool_list_reader(_read_tool)


def _is_deferred(entry: Json) -> bool:
    """An MCP toolset is deferred if every tool that it enables is."""
    if entry.get("type") != "mcp_toolset":
        return entry.get("defer_loading") is True
    default = {"defer_loading": entry.get("defer_loading")} | as_dict(entry.get("default_config"))
    configs = [default, *(default | as_dict(config) for config in as_dict(entry.get("configs")).values())]
    return all(config.get("defer_loading") is True or config.get("enabled") is False for config in configs)


def _read_system(hasher: Hasher, system: Any) -> Piece:
    return read_parts(as_list(system), lambda part: _read_part(hasher, "system", part))


def _read_claude_system(hasher: Hasher, system: Any) -> Piece:
    """Claude's endpoints take Claude Code's attribution block off, if it comes first."""
    parts = as_list(system)
    attributed = parts and as_text(as_dict(parts[0]).get("text")).startswith(_ATTRIBUTION)
    return _read_system(hasher, parts[1:] if attributed else parts)


def _read_message(hasher: Hasher, message: Any) -> Piece:
    fields = as_dict(message)
    role = role_of(fields.get("role"))
    parts = as_list(fields.get("content"))
    if config := fields.get("output_config"):
        parts = [*parts, {"type": "output_config", "value": config}]
    return read_parts(parts, lambda part: _read_part(hasher, role, part))


def _read_part(hasher: Hasher, role: Role, part: Any) -> Block | None:
    if not isinstance(part, dict):
        return text_block(hasher, role, part)
    kind = as_text(part.get("type"))
    if kind == "text":
        return text_block(hasher, role, part.get("text"))
    return hasher.block(
        "tool" if kind == "tool_result" else role,
        _KINDS.get(kind, kind),
        without(part, "caller") if part.get("caller") == {"type": "direct"} else part,
        ids=_ids(part),
        name=as_text(part.get("name")) if kind.endswith("tool_use") else "",
        loads=loads_of(part.get("name"), part.get("input")),
        reveals=[] if kind == "tool_removal" else list(_references(part)),
    )


def _ids(part: Json) -> list[str]:
    return [as_text(part.get("signature")), as_text(part.get("id"))]


def _references(part: Json) -> Iterator[str]:
    if part.get("type") == "tool_addition":
        tool = as_dict(part.get("tool"))
        yield as_text(tool.get("name") or as_dict(tool.get("definition")).get("name"))
    elif part.get("type") == "tool_reference":
        yield as_text(part.get("tool_name") or part.get("name"))
    for inner in (*dicts(part.get("content")), *dicts(part.get("tool_references"))):
        yield from _references(inner)


def read_reply(events: list[Json]) -> Answer:
    answer = Answer()
    usage: Json = {}
    texts: dict[str, list[str]] = {}
    refusals: list[Json] = []
    free_refusal = has_output = False
    for event in events:
        message = as_dict(event.get("message")) or event
        answer.id = answer.id or as_label(message.get("id"))
        answer.model = answer.model or as_label(message.get("model"))
        # A stream's counts are cumulative: later ones replace earlier ones.
        usage |= {key: value for key, value in as_dict(message.get("usage")).items() if value is not None}
        answer.rewritten |= bool(as_dict(message.get("context_management")).get("applied_edits"))
        answer.error |= bool(event.get("error"))
        if reason := as_dict(as_dict(message.get("diagnostics")).get("cache_miss_reason")):
            missed = as_count(reason.get("cache_missed_input_tokens"))
            answer.diagnosis = Diagnosis(as_label(reason.get("type")), missed_tokens=missed)
        if (ending := as_dict(event.get("delta")) or message).get("stop_reason") == "refusal":
            free_refusal = as_dict(ending.get("stop_details")).get("category") not in _BILLED_REFUSALS
        for place, part in enumerate(dicts(message.get("content") or event.get("content_block") or event.get("delta"))):
            refusals += dicts(part.get("trigger"))
            has_output |= part.get("type") not in (None, "fallback")
            answer.ids += _ids(part)
            answer.several_passes |= part.get("type") in _SERVER_CALLS
            answer.ran_container |= as_text(part.get("type")).endswith("code_execution_tool_result")
            answer.rewritten |= part.get("type") == "compaction"
            texts.setdefault(str(event.get("index", place)), []).extend((as_text(part.get("text")), *more_text(event)))
    answer.texts = ["".join(chunks) for chunks in texts.values()]
    answer.usage = _read_usage(usage) if any(map(_counts_all_output, events)) else without_output(_read_usage(usage))
    answer.tier = as_label(usage.get("service_tier"))
    answer.speed, answer.region = as_label(usage.get("speed")), as_label(usage.get("inference_geo"))
    answer.web_searches = web_searches(usage)
    answer.unbilled = free_refusal and not has_output and not usage.get("output_tokens")
    if passes := dicts(usage.get("iterations")):
        _read_passes(answer, passes, refusals)
    return answer


def _counts_all_output(event: Json) -> bool:
    """A stream opens with a token or two counted. A message put together from a cut stream has a null stop reason."""
    ending = as_dict(event.get("delta")) or event
    return "output_tokens" in as_dict(event.get("usage")) and ending.get("stop_reason", "") is not None


def _read_passes(answer: Answer, passes: list[Json], refusals: list[Json]) -> None:
    """The top-level usage sums the passes of the model that answered, and leaves out the rest."""
    fallbacks = [one for one in passes if one.get("type") == "fallback_message"]
    if fallbacks:
        answer.model = as_label(fallbacks[-1].get("model")) or answer.model
    own = [one for one in fallbacks if one.get("model") == fallbacks[-1].get("model")]
    own = own or [one for one in passes if one.get("type") == "message"]
    answer.several_passes = len(passes) > 1
    answer.first_pass = _read_usage(own[0]) if own and answer.several_passes else None
    categories = (refusal.get("category") for refusal in refusals)
    for one in passes[:MAX_PASSES]:
        refused = one.get("type") in ("message", "fallback_message")
        if one in own or (refused and next(categories, None) not in _BILLED_REFUSALS and not one.get("output_tokens")):
            continue
        if usage := _read_usage(one):
            answer.extra_passes.append(Pass(as_label(one.get("model")), usage))


def _read_usage(usage: Json) -> Usage | None:
    prompt = usage_excluding_cache(
        usage.get("input_tokens"),
        usage.get("cache_read_input_tokens"),
        usage.get("cache_creation_input_tokens"),
        as_dict(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"),
    )
    thinking = as_dict(usage.get("output_tokens_details")).get("thinking_tokens")
    return with_output(prompt, usage.get("output_tokens"), thinking)


API = Api(
    "anthropic",
    (
        r"/(v1|anthropic)/messages$",
        r"/model/(?P<model>.+)/invoke(-with-response-stream)?$",
        r"/publishers/anthropic/models/(?!count-tokens)(?P<model>[^/]+):(r|streamR)awPredict$",
    ),
    read_request,
    read_reply,
    deltas.anthropic,
)
