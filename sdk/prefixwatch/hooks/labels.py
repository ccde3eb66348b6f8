"""Labels that the application gives to the calls made in a block of code."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar, Token
from typing import Any, NamedTuple, TypeVar, cast

from prefixwatch.hooks.faults import Contained, warn_once
from prefixwatch.schema.tags import CheckedTags, check_tags

F = TypeVar("F", bound=Callable[..., Any])


class Labels(NamedTuple):
    conversation: str = ""
    agent: str = ""
    release: str = ""
    environment: str = ""
    capabilities: Mapping[str, list[str]] = {}
    tags: Mapping[str, str] = {}
    framework: str = ""

    def over(self, weaker: "Labels") -> "Labels":
        return Labels(
            self.conversation or weaker.conversation,
            self.agent or weaker.agent,
            self.release or weaker.release,
            self.environment or weaker.environment,
            {**weaker.capabilities, **self.capabilities},
            {**weaker.tags, **self.tags},
            self.framework or weaker.framework,
        )


class _Block:
    def __init__(self, labels: Labels) -> None:
        self.labels = labels


_blocks: ContextVar[tuple[_Block, ...]] = ContextVar("prefixwatch_labels", default=())
_reading_tags = Contained("read a tag")


def as_label(value: object) -> str:
    return "" if value is None else str(value)


def as_tags(given: Any, check: Callable[[Any], CheckedTags] = check_tags) -> dict[str, str]:
    """Returns the valid tags, and logs why any other is left out."""
    with _reading_tags:
        tags, problems = check(given)
        warn_of_tags(problems)
        return tags
    return {}


def warn_of_tags(problems: Iterable[str]) -> None:
    for problem in problems:
        warn_once(f"Prefixwatch keeps the calls, but {problem}.")


def labels(
    *,
    conversation: object = None,
    agent: str | None = None,
    release: str | None = None,
    environment: str | None = None,
    capabilities: Mapping[str, Iterable[str]] | None = None,
    tags: Mapping[str, object] | None = None,
) -> "Labelling":
    """Label the calls that are sent inside a `with` block or a decorated function, and by tasks started in it.

    The innermost label wins. The tags of nested blocks are merged, key by key.
    """
    owned = {
        str(name): [tools] if isinstance(tools, str) else [str(tool) for tool in tools]
        for name, tools in (capabilities or {}).items()
    }
    named = as_label(conversation), as_label(agent), as_label(release), as_label(environment)
    return Labelling(Labels(*named, owned, as_tags(tags)))


class Labelling:
    """Any number of `with` blocks, or a decorator for any kind of function."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._open: dict[_Block, Token[tuple[_Block, ...]]] = {}

    def __enter__(self) -> None:
        block = _Block(self._labels)
        self._open[block] = _blocks.set((*_blocks.get(), block))

    def __exit__(self, *failure: object) -> None:
        # In generators, blocks end in any order and in any context, so only this one is taken out.
        here = _blocks.get()
        if (block := next((one for one in (*reversed(here), *list(self._open)) if one in self._open), None)) is None:
            return
        try:
            _blocks.reset(self._open.pop(block))
        except ValueError:  # the generator ended in another task or thread; the one it began in still lists the block
            block.labels = Labels()
        _blocks.set(tuple(other for other in here if other is not block))

    def __call__(self, function: F) -> F:
        from prefixwatch.hooks.decorating import around_each_step  # late, as `init` without a DSN loads this module

        return cast(F, around_each_step(function, lambda: _Steps(self._labels)))


class _Steps:
    """Entered each time that one run of a function resumes. Its blocks never reach the code that consumes it."""

    def __init__(self, labels: Labels) -> None:
        self._own: tuple[_Block, ...] = (_Block(labels),)

    def __enter__(self) -> None:
        self._outer = _blocks.get()
        self._token = _blocks.set((*self._outer, *self._own))

    def __exit__(self, *failure: object) -> None:
        self._own = tuple(block for block in _blocks.get() if block not in self._outer)
        with suppress(ValueError):  # an abandoned coroutine is closed in whatever context collects it
            _blocks.reset(self._token)


def label_task(labels: Labels) -> None:
    """Labels the rest of this task, in place of any labels that it inherited."""
    _blocks.set((_Block(labels),))


def given_over(weaker: Labels) -> Labels:
    for block in _blocks.get():
        weaker = block.labels.over(weaker)
    return weaker
