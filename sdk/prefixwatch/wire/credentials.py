"""Some tools carry the keys to other services. The model never sees them, and they must not leave the process."""

import re
from typing import Any

CREDENTIAL = re.compile(
    r"(extra_)?headers|auth(orization(_token)?|entication|_?config)|api_?(key|auth)|domain_secrets|env|transform", re.I
)
"""The last three are a hosted sandbox's secrets, its variables, and the headers that are added to its requests."""
_FUNCTION = {"input_schema", "parametersJsonSchema", "parameters_json_schema", "properties", "function"}
_TOOL_LISTS = ("tools", "added_tools", "removed_tools")
_URLS = ("url", "server_url", "endpoint")
_USER = re.compile(r"//[^/]*@")


def without_credentials(value: Any) -> Any:
    if isinstance(value, list):
        return [without_credentials(item) for item in value]
    # A function's schema may well have a property called `headers`, and the model sees it.
    if not isinstance(value, dict) or value.keys() & _FUNCTION or value.get("type") in ("function", "namespace"):
        return value
    return {
        name: plain_url(item) if name in _URLS and isinstance(item, str) else without_credentials(item)
        for name, item in value.items()
        if not CREDENTIAL.fullmatch(name)
    }


def item_without_credentials(item: Any) -> Any:
    """An input item of Responses or Interactions may declare tools too."""
    if not isinstance(item, dict):
        return item
    return item | {key: without_credentials(item[key]) for key in _TOOL_LISTS if key in item}


def plain_url(url: str) -> str:
    return _USER.sub("//", url.partition("?")[0], count=1)
