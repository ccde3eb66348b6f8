"""Providers and gateways send all sorts of things. These read what is there, and never raise."""

from typing import Any

from msgspec.structs import replace

from prefixwatch.schema.exchange import clean_label
from prefixwatch.schema.fingerprint import MAX_TOKENS, Usage

Json = dict[str, Any]


def as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """A lone value counts as a list of one, as several APIs allow."""
    return value if isinstance(value, list) else [] if value is None else [value]


def dicts(value: Any) -> list[Json]:
    return [item for item in as_list(value) if isinstance(item, dict)] if value is not None else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_label(value: Any) -> str:
    return clean_label(value) if isinstance(value, str) else ""


def as_count(*candidates: Any) -> int | None:
    """The first that is a plausible number of tokens. Some loggers write numbers as text."""
    for candidate in candidates:
        if candidate is None:
            continue
        value = float(candidate) if isinstance(candidate, str) and candidate.isdecimal() else candidate
        if type(value) in (int, float) and 0 <= value <= MAX_TOKENS:
            return int(value)
    return None


def usage_excluding_cache(uncached: Any, read: Any, written: Any, written_long: Any) -> Usage | None:
    """For APIs whose input count leaves out what was read and written."""
    counts = as_count(uncached), as_count(read), as_count(written)
    total = None if counts[0] is None else as_count(sum(count or 0 for count in counts))
    return reported(Usage(total, counts[1], counts[2], as_count(written_long)))


def with_output(usage: Usage | None, output: Any, reasoning: Any = None, media: Any = None) -> Usage | None:
    """`output` holds the other two."""
    if usage is None or (total := as_count(output)) is None:
        return usage
    reasoning, media = (count and min(count, total) for count in (as_count(reasoning), as_count(media)))
    return replace(usage, output=total, reasoning=reasoning, output_media=media or None)


def web_searches(usage: Json) -> int:
    """In Anthropic's spelling, OpenRouter's and Perplexity's."""
    tools = as_dict(usage.get("server_tool_use") or usage.get("server_tool_use_details"))
    return as_count(tools.get("web_search_requests"), usage.get("num_search_queries")) or 0


def without_output(usage: Usage | None) -> Usage | None:
    return usage and replace(usage, output=None, reasoning=None, output_media=None)


def reported(usage: Usage) -> Usage | None:
    return None if usage.input is None and usage.read is None and usage.written is None else usage
