"""The ordering rule: what was declared stays where it was sent, and newcomers go to the tail in reveal order."""

from bisect import bisect
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import filterfalse
from typing import Any, TypeVar

T = TypeVar("T")


def expected_order(before: Iterable[str], sent: Iterable[str], revealed: Iterable[str] = ()) -> list[str]:
    """The names in `sent`, arranged by the rule."""
    names = dict.fromkeys(sent)
    return [name for name in dict.fromkeys((*before, *revealed, *names)) if name in names]


def moved(sent: Iterable[str], expected: Iterable[str], settled: Iterable[str] = ()) -> tuple[str, ...]:
    """A smallest set of names whose moving turns `expected` into `sent`, sparing `settled` ones where it can."""
    return _moved(tuple(sent), tuple(expected), frozenset(settled))


@lru_cache(maxsize=1)  # a call's tool diff and its change mostly ask the same
def _moved(sent: tuple[str, ...], expected: tuple[str, ...], settled: frozenset[str]) -> tuple[str, ...]:
    rank_of = {name: rank for rank, name in enumerate(expected)}
    # The heaviest increasing subsequence. Only those that no lower and heavier one beats are kept, each by its end.
    ranks, weights, ends, previous, unit = [-1], [0], [-1], [], len(sent) + 1
    for place, name in enumerate(sent):
        start = bisect(ranks, rank := rank_of[name])
        weight = weights[start - 1] + unit + (name in settled)
        previous.append(ends[start - 1])
        beaten = slice(start, bisect(weights, weight, start))
        ranks[beaten], weights[beaten], ends[beaten] = (rank,), (weight,), (place,)
    stayed, place = set(), ends[-1]
    while place >= 0:
        stayed.add(place)
        place = previous[place]
    return tuple([name for place, name in enumerate(sent) if place not in stayed])


def order_tools(previous: Iterable[Any], tools: Iterable[T], revealed: Iterable[str] = ()) -> list[T]:
    """Arrange `tools` so that a request keeps the order of the one before it.

    `previous` is what that request sent. Tools may be names, any API's definitions, or objects with a `name`; for
    Gemini, give the function declarations. Those that are new go to the end: first the ones in `revealed`, in that
    order, then the rest as given. Converse's last `cachePoint` follows them all.
    """
    by_name: dict[str, T] = {}
    cache_point: list[T] = []
    for tool in tools:
        if _is_breakpoint(tool):
            cache_point = [tool]
        elif (name := _name_of(tool)) in by_name:
            raise ValueError(f"two tools are named {name!r}")
        else:
            by_name[name] = tool
    before = map(_name_of, filterfalse(_is_breakpoint, previous))
    return [by_name[name] for name in expected_order(before, by_name, revealed)] + cache_point


def _is_breakpoint(tool: Any) -> bool:
    return isinstance(tool, Mapping) and "cachePoint" in tool


def _name_of(tool: Any) -> str:
    if isinstance(tool, Mapping):
        inner = tool.get("function") or tool.get("custom") or tool.get("toolSpec") or tool.get("systemTool") or tool
        name = inner.get("name") or inner.get("server_label") or inner.get("mcp_server_name") or inner.get("type")
    else:
        name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", None)
    if not isinstance(name, str):
        advice = "give names, or definitions that have one, such as Gemini's function declarations"
        raise TypeError(f"cannot tell the name of this {type(tool).__name__}: {advice}")
    return name
