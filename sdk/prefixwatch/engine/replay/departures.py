"""Whether a step has stopped showing only because the calls that had it have gone, as when a customer leaves."""

from collections.abc import Iterator, Mapping, Sequence

from prefixwatch.engine.replay.stretches import Replayed, replay_calls
from prefixwatch.engine.replay.worth import REMAINDER, weight_in

_MOSTLY = 0.8
_Tags = Mapping[str, str]


def has_merely_left(cause: str, before: Sequence[Replayed], after: Sequence[_Tags]) -> bool:
    """Takes some calls in a row from the time of the fault, and the tags of some calls since."""

    def weight(calls: Sequence[Replayed]) -> float:
        return weight_in(list(replay_calls(calls)), cause)

    least = min(map(weight, _those_who_stayed(before, after)), default=None)
    return least is not None and least < REMAINDER * weight(before)


def _those_who_stayed(before: Sequence[Replayed], after: Sequence[_Tags]) -> Iterator[list[Replayed]]:
    """For each key that has lost values and hardly gained any: the calls whose value is still there."""
    for key in {key for _, result in before for key in result.tags}:
        stayed = {result.tags.get(key) for _, result in before} & {tags.get(key) for tags in after}
        calls = [(judged, result) for judged, result in before if result.tags.get(key) in stayed]
        is_some = (1 - _MOSTLY) * len(before) < len(calls) < len(before)  # fewer may be the first of a rollout
        if is_some and sum(tags.get(key) in stayed for tags in after) > _MOSTLY * len(after):
            yield calls
