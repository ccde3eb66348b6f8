"""Tags: a call's free pairs, such as its team or customer. A bad tag is left out and named, and its call is kept."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

MAX_TAGS = 10
MAX_TAG_KEY = 64
MAX_TAG_VALUE = 200
TAG_KEY = r"^[^:\x00-\x1f]+\Z"
"""A filter is written `KEY:VALUE`, so a key holds no colon."""
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class CheckedTags(NamedTuple):
    tags: dict[str, str]
    problems: list[str]
    """Why some were left out. They name keys, and never values."""


def check_tags(given: object) -> CheckedTags:
    """Keeps the first ten valid pairs of a mapping, with their values as text. None or "" is the same as no tag."""
    if given is None or given == {}:
        return CheckedTags({}, [])
    if not isinstance(given, Mapping):
        return CheckedTags({}, ["`tags` is left out, as it is not a set of keys and values"])
    tags: dict[str, str] = {}
    left_out: dict[str, list[object]] = {}
    for key, value in given.items():
        if (text := _as_text(value)) == "":
            continue
        if reason := _fault(key, text) or (len(tags) == MAX_TAGS and f"a call holds at most {MAX_TAGS} tags"):
            left_out.setdefault(reason, []).append(key)
        elif text:
            tags[key] = text
    return CheckedTags(tags, [f"{_named(keys)} left out, as {reason}" for reason, keys in left_out.items()])


def parse_tags(pairs: Iterable[str]) -> CheckedTags:
    """Reads tags that are written `KEY=VALUE`."""
    split = [pair.partition("=") for pair in pairs if pair.strip()]
    tags, problems = check_tags({key.strip(): value.strip() for key, _, value in split})
    if bare := [key.strip() for key, equals, _ in split if not equals]:
        problems.append(f"{_named(bare)} left out, as a tag is written KEY=VALUE")
    return CheckedTags(tags, problems)


def _as_text(value: object) -> str | None:
    """None for a list or a mapping."""
    if isinstance(value, Collection) and not isinstance(value, str):
        return None
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _fault(key: object, text: str | None) -> str:
    if not (isinstance(key, str) and len(key) <= MAX_TAG_KEY and re.match(TAG_KEY, key)) or UNSTORABLE.search(key):
        return f"a key is text of 1 to {MAX_TAG_KEY} characters, with no colon"
    if text is None or len(text) > MAX_TAG_VALUE or UNSTORABLE.search(text):
        return f"a value is a number, or text of up to {MAX_TAG_VALUE} characters"
    return ""


def _named(keys: Sequence[object]) -> str:
    first = ascii(str(keys[0])[:MAX_TAG_KEY])
    return f"the tag {first} is" if len(keys) == 1 else f"the tag {first} and {len(keys) - 1:,} more are"
