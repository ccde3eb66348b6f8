"""OpenAI's Chat Completions, and the many hosts that copy it."""

from typing import Any

from prefixwatch.schema.fingerprint import Block
from prefixwatch.wire import deltas, openai
from prefixwatch.wire.api import Answer, Api, Piece, Prompt
from prefixwatch.wire.hashing import Hasher
from prefixwatch.wire.messages import breakpoint_ttl, loads_of, read_parts, role_of, whole_message, without
from prefixwatch.wire.streams import more_text
from prefixwatch.wire.values import Json, as_dict, as_label, as_list, as_text, dicts, web_searches

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")


def read_request(body: Json, hasher: Hasher, host: str, path_model: str) -> Prompt:
    prompt = openai.start_prompt(body, hasher, path_model)
    if not prompt.tools and "functions" in body:
        prompt.add_tools(openai.read_tool_list(hasher, body.get("functions")))
    prompt.add_messages(hasher.each(_read_message, body.get("messages")))
    prompt.misshapen = not isinstance(body.get("messages"), list)
    prompt.settings["effort"] = body.get("reasoning_effort") or prompt.settings["effort"]
    if thinking := as_dict(body.get("thinking")):
        prompt.settings |= {"thinking": thinking.get("type"), "thinking_budget": thinking.get("budget_tokens")}
    return openai.finish_prompt(prompt, body, body.get("response_format"), body.get("verbosity"))


def _read_message(hasher: Hasher, message: Any) -> Piece:
    fields = as_dict(message)
    role = role_of(fields.get("role"))
    content = as_list(fields.get("content"))
    if role == "tool":
        result = hasher.block(role, "tool_result", without(fields, "role", "name"))
        return whole_message(result, (*dicts(content), fields))

    def read(part: Any) -> Block | None:
        return part if isinstance(part, Block) else openai.read_content_part(hasher, role, part)

    if thinking := {key: fields[key] for key in _REASONING_FIELDS if fields.get(key)}:
        content = [hasher.block(role, "thinking", thinking), *content]
    if "tool_calls" in fields or "function_call" in fields:
        calls = [*dicts(fields.get("tool_calls")), *({"function": call} for call in dicts(fields.get("function_call")))]
        content = [*content, *(_read_tool_call(hasher, call) for call in calls)]
    piece = read_parts(content, read)
    blocks = piece.blocks or (hasher.block(role, "empty", ""),)
    ttl = breakpoint_ttl(fields)
    return Piece(blocks, piece.marks if ttl is None else (*piece.marks, (len(blocks), ttl)))


def _read_tool_call(hasher: Hasher, call: Json) -> Block:
    function = as_dict(call.get("function") or call.get("custom"))
    name = as_text(function.get("name"))
    return hasher.block(
        "model",
        "tool_call",
        {"id": call.get("id"), "name": name, "arguments": function.get("arguments", function.get("input"))},
        ids=[as_text(call.get("id"))],
        name=name,
        loads=loads_of(name, function.get("arguments")),
    )


def read_reply(events: list[Json]) -> Answer:
    answer = Answer(unfinished=True)
    texts: dict[str, list[str]] = {}
    for event in events:
        answer.id = answer.id or as_label(event.get("id"))
        answer.model = answer.model or as_label(event.get("model"))
        answer.tier = answer.tier or as_label(event.get("service_tier"))
        answer.back_end = answer.back_end or as_label(event.get("provider"))
        answer.error |= bool(event.get("error"))
        if usage := as_dict(event.get("usage") or as_dict(event.get("x_groq")).get("usage")):
            answer.usage = openai.read_usage(usage) or answer.usage
            answer.web_searches = web_searches(usage)
            answer.unfinished &= bool(event.get("choices"))
        for choice in dicts(event.get("choices")):
            answer.unfinished &= not choice.get("finish_reason")
            message = as_dict(choice.get("delta") or choice.get("message"))
            answer.ids += [as_text(call.get("id")) for call in dicts(message.get("tool_calls"))]
            answer.several_passes |= bool(message.get("executed_tools"))
            answer.other_fees |= bool(message.get("executed_tools"))
            chunks = texts.setdefault(str(choice.get("index")), [])
            chunks += [as_text(as_dict(part).get("text", part)) for part in as_list(message.get("content"))]
            chunks += more_text(event)
    answer.texts = ["".join(chunks) for chunks in texts.values()]
    return answer


API = Api(
    "openai-chat",
    (r"/deployments/(?P<model>[^/]+)/chat/completions$", r"/chat/completions$"),
    read_request,
    read_reply,
    deltas.chat,
)
