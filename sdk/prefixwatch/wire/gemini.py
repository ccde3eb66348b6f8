"""Gemini's generateContent, on Google AI and on Vertex."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from prefixwatch.schema.fingerprint import Block, Pass, Role, Tool, Usage
from prefixwatch.wire import deltas
from prefixwatch.wire.api import Answer, Api, Piece, Prompt
from prefixwatch.wire.credentials import without_credentials
from prefixwatch.wire.hashing import Hasher
from prefixwatch.wire.messages import loads_of, mcp_server_of, read_parts, role_of, text_block, without
from prefixwatch.wire.streams import more_text
from prefixwatch.wire.tool_lists import tool_list_reader
from prefixwatch.wire.values import Json, as_count, as_dict, as_label, as_list, as_text, dicts, with_output

_KINDS = {"functionCall": "tool_call", "functionResponse": "tool_result", "inlineData": "media", "fileData": "media"}
_UNDERSCORE = re.compile(r"_([a-z])")
_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\.")


def read_request(body: Json, hasher: Hasher, host: str, path_model: str) -> Prompt:
    body = _camel(body)
    prompt = Prompt(path_model, history_path="contents")
    prompt.add_system(read_cached_content(hasher, body.get("cachedContent")))
    prompt.add_system(hasher.once(_read_system, body.get("systemInstruction")))
    prompt.add_tools(_read_tool_list(hasher, body.get("tools")))
    prompt.add_history(hasher.each(_read_content, body.get("contents")))
    prompt.misshapen = body.get("contents") is None
    return prompt


def read_cached_content(hasher: Hasher, name: Any) -> Piece:
    if not as_text(name):
        return Piece()
    # Another name is another prefix, though names look like generated ids.
    return Piece((replace(hasher.block("system", "cached_content", {"name": name}), own_masked=b""),))


def _camel(fields: Any) -> Json:
    """Google takes each field in camel case and in snake case."""
    return {_in_camel_case(key) if "_" in key else key: value for key, value in as_dict(fields).items()}


def _in_camel_case(key: str) -> str:
    return _UNDERSCORE.sub(lambda found: found[1].upper(), key)


def _read_tool(hasher: Hasher, entry: Json) -> Iterator[Tool]:
    for kind, value in sorted(_camel(entry).items()):
        if kind == "functionDeclarations":
            yield from hasher.joined(_read_function, as_list(value), tuple)
        elif value is not None:
            yield hasher.tool(kind, {kind: without_credentials([*map(_camel, as_list(value))])})


def _read_function(hasher: Hasher, function: Any) -> Tool:
    name = as_text(as_dict(function).get("name"))
    return hasher.tool(name, _camel(function), owner=mcp_server_of(name))


_read_tool_list = tool_list_reader(_read_tool)


def _read_system(hasher: Hasher, content: Any) -> Piece:
    return _read_parts(hasher, "system", content)


def _read_content(hasher: Hasher, content: Any) -> Piece:
    return _read_parts(hasher, role_of(as_dict(content).get("role")), content)


def _read_parts(hasher: Hasher, role: Role, content: Any) -> Piece:
    parts = content.get("parts") if isinstance(content, dict) else content
    return read_parts(as_list(parts), lambda part: _read_part(hasher, role, part))


def _read_part(hasher: Hasher, role: Role, part: Any) -> Block | None:
    if not isinstance(part, dict):
        return text_block(hasher, role, part)
    # Nothing says that a thought signature is inside the cache key.
    fields = {key: value for key, value in without(_camel(part), "thoughtSignature").items() if value is not None}
    if fields.get("thought"):
        return hasher.block(role, "thinking", fields)
    if "text" in fields or not fields:
        return text_block(hasher, role, fields.get("text"))
    kind = next((key for key in fields if key in _KINDS), min(fields))
    fields[kind] = inner = _camel(fields[kind])
    if kind != "functionCall":
        return hasher.block("tool" if kind == "functionResponse" else role, _KINDS.get(kind, kind), fields)
    name = as_text(inner.get("name"))
    return hasher.block(
        role,
        "tool_call",
        fields,
        ids=[as_text(inner.get("id"))],
        calls=[_call_sign(inner)],
        name=name,
        loads=loads_of(name, inner.get("args")),
    )


def _call_sign(call: Json) -> Any:
    return call.get("name"), call.get("args") or {}


def read_reply(events: list[Json]) -> Answer:
    answer = Answer(unfinished=True)
    chunks: dict[str, list[str]] = {}
    queries: set[str] = set()
    tool_tokens = None
    for event in map(_camel, events):
        answer.id = answer.id or as_label(event.get("responseId"))
        answer.model = answer.model or as_label(event.get("modelVersion"))
        answer.error |= bool(event.get("error"))
        usage = _camel(event.get("usageMetadata"))
        if (total := as_count(usage.get("promptTokenCount"))) is not None:
            read, modalities = usage.get("cachedContentTokenCount", 0), ("promptTokensDetails", "cacheTokensDetails")
            prompt = input_usage(total, read, *map(usage.get, modalities))
            tool_tokens = usage.get("toolUsePromptTokenCount")
            counts = map(usage.get, ("candidatesTokenCount", "thoughtsTokenCount", "totalTokenCount"))
            answer.usage = add_output(prompt, *counts, by_modality=usage.get("candidatesTokensDetails"))
            answer.tier = as_label(usage.get("serviceTier")) or _vertex_tier(as_label(usage.get("trafficType")))
        answer.unfinished &= not _camel(event.get("promptFeedback")).get("blockReason")
        for candidate in map(_camel, dicts(event.get("candidates"))):
            answer.unfinished &= not candidate.get("finishReason")
            if grounding := _camel(candidate.get("groundingMetadata")):
                queries.update(map(as_text, as_list(grounding.get("webSearchQueries"))))
                answer.other_fees |= _has_other_fees(grounding)
            for part in map(_camel, as_list(as_dict(candidate.get("content")).get("parts"))):
                if call := as_dict(part.get("functionCall")):
                    answer.ids.append(as_text(call.get("id")))
                    answer.calls.append(_call_sign(call))
                elif (text := as_text(part.get("text"))) and not part.get("thought"):
                    chunks.setdefault(str(candidate.get("index", 0)), []).append(text)
        if any(more := more_text(event)):
            chunks.setdefault("0", []).extend(more)
    # Google's own SDK sends a streamed reply back chunk by chunk; others join the chunks.
    answer.texts = [text for texts in chunks.values() for text in (max(texts, key=len), "".join(texts))]
    add_hosted_tools(answer, len(queries - {""}), tool_tokens)
    return answer


def _has_other_fees(grounding: Json) -> bool:
    """Maps, image search and Vertex's retrieval have fees of their own."""
    has_places = any(chunk.get("maps") for chunk in dicts(grounding.get("groundingChunks")))
    return has_places or bool(grounding.get("imageSearchQueries") or grounding.get("retrievalQueries"))


def add_hosted_tools(answer: Answer, queries: int, tool_tokens: Any) -> None:
    """Search costs a fee per query, or per prompt before Gemini 3. What other tools bring in is billed as input."""
    if queries:
        answer.web_searches = 1 if _BEFORE_GEMINI_3.search(answer.model) else queries
    elif tokens := as_count(tool_tokens):
        answer.extra_passes.append(Pass("", Usage(tokens, 0, output=0)))


def input_usage(total: int, read: Any, by_modality: Any, read_by_modality: Any) -> Usage:
    audio, audio_read = (_tokens_of(counts, "audio") or None for counts in (by_modality, read_by_modality))
    return Usage(total, as_count(read), audio=audio, audio_read=audio_read)


def _tokens_of(by_modality: Any, *modalities: str) -> int | None:
    parts = [part for part in dicts(by_modality) if as_text(part.get("modality")).lower() in modalities]
    return as_count(sum(as_count(*map(part.get, ("tokenCount", "token_count", "tokens"))) or 0 for part in parts))


def add_output(prompt: Usage, *counts: Any, by_modality: Any) -> Usage | None:
    """Takes the counts of the answer, the thoughts and all tokens. Google leaves out a count that is zero."""
    answered, thoughts, total = map(as_count, counts)
    if answered is None and thoughts is None and total != prompt.input:
        return prompt
    # Thoughts are counted beside the answer, except by some previews of Gemini 2.5, whose total shows it.
    is_inside = total == (prompt.input or 0) + (answered or 0)
    media = _tokens_of(by_modality, "image", "audio", "video")
    return with_output(prompt, (answered or 0) + (0 if is_inside else thoughts or 0), thoughts or 0, media)


def _vertex_tier(traffic_type: str) -> str:
    """ON_DEMAND_FLEX is what Google AI and the price list call `flex`."""
    return traffic_type.lower().removeprefix("on_demand_").removeprefix("traffic_type_")


API = Api("gemini", (r"/(?P<model>[^/]+):(g|streamG)enerateContent$",), read_request, read_reply, deltas.gemini)
