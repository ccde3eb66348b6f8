"""Which capabilities a call has loaded, can use, and is to blame a change to its tools on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from prefixwatch.engine.call import Call
from prefixwatch.schema.fingerprint import Block

Loaded = tuple[tuple[str, tuple[str, ...]], ...]


class Step(NamedTuple):
    """What the blocks added since the parent asked for and revealed."""

    loads: tuple[str, ...] = ()
    """First loads only: a capability is loaded once."""
    revealed: tuple[str, ...] = ()


def step_of(added: Iterable[Block], already: Loaded) -> Step:
    events = [block for block in added if block.loads or block.reveals]
    if not events:
        return Step()
    spent = {name for name, _ in already}
    return Step(
        tuple(dict.fromkeys(name for block in events for name in block.loads if name not in spent)),
        tuple(dict.fromkeys(name for block in events for name in block.reveals)),
    )


def loads_in(blocks: Iterable[Block]) -> dict[str, tuple[str, ...]]:
    """Each load that a reveal answered, with the tools revealed. A load alone proves nothing: it may have failed."""
    answered: dict[str, tuple[str, ...]] = {}
    asked: list[str] = []
    reveals: list[tuple[str, ...]] = []

    def settle() -> None:
        # Parallel loads are answered one by one where the API allows it, and otherwise all at once.
        together = tuple(name for names in reveals for name in names)
        for place, capability in enumerate(asked if reveals else ()):
            answered.setdefault(capability, reveals[place] if len(reveals) == len(asked) else together)
        asked.clear()
        reveals.clear()

    results_seen = False
    for block in blocks:
        # A tool search is how some models are told of a load; any other new turn closes the step.
        if block.role == "model" and results_seen and (reveals or "search" not in block.name + block.kind):
            settle()
        results_seen = block.role != "model"
        asked += [name for name in block.loads if name not in asked and name not in answered]
        if block.reveals and asked:
            reveals.append(block.reveals)
    settle()
    return answered


class Ownership:
    def __init__(self, call: Call, loaded: Loaded, earlier: Call | None = None) -> None:
        self._owners: dict[str, list[str]] = {}
        labels = (earlier.fingerprint.capabilities if earlier else {}) | call.fingerprint.capabilities
        for claims in (labels.items(), loaded):
            taken = set(self._owners)
            for capability, tools in claims:
                for tool in tools:
                    if tool not in taken:
                        self._owners.setdefault(tool, []).append(capability)
        for tool, owner in ((earlier.toolset.owners if earlier else {}) | call.toolset.owners).items():
            self._owners.setdefault(tool, [owner])

    def of(self, tools: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted({owner for tool in tools for owner in self._owners.get(tool, ())}))


def take_effect(call: Call, added: Sequence[Block], step: Step, gained: Sequence[str]) -> Loaded:
    """The loads of this step that brought something, each with what it brought."""
    answered, labels = loads_in(added), call.fingerprint.capabilities
    unclaimed = tuple(name for name in gained if not any(name in tools for tools in labels.values()))
    loaded = []
    for capability in step.loads:
        if capability in labels:
            tools = tuple(name for name in labels[capability] if name in gained or name in step.revealed)
        else:
            tools = answered.get(capability) or unclaimed
        if tools:
            loaded.append((capability, tools))
    return tuple(loaded)


def usable_capabilities(call: Call, loaded: Loaded) -> tuple[str, ...]:
    if not (loaded or call.fingerprint.capabilities or call.toolset.owners):
        return ()
    ready = [tool.name for tool in call.fingerprint.tools if not tool.deferred]
    revealed = [name for block in call.fingerprint.history for name in block.reveals]
    held = [name for _, tools in loaded for name in tools] if call.continues_state else []
    return Ownership(call, loaded).of((*ready, *revealed, *held))
