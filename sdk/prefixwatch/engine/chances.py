"""Whether a fault that has stopped showing has had enough chances to, going by how often it showed before."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from math import prod
from typing import NamedTuple

_BY_LUCK = 0.0025
_FEWEST_CHANCES, _FEWEST_CONVERSATIONS = 10, 3
FEWEST_AFFECTED = 2
"""One conversation shows no rate, even if it is the only one that came before."""
_SELDOM = 0.5
_GAPS = 2
"""Faults come in bursts, so the quiet must also be this many times as long as any that the fault has come back from."""


class SeenCall(NamedTuple):
    conversation: int
    opens: bool
    loaded: tuple[str, ...]
    """The capabilities that it loaded."""
    shows: bool


def by_chance(shown: int, own: int, others: float) -> float:
    """How likely it is that all the sightings fall among `own` chances, and none among `others`: Fisher's test."""
    return prod((own - drawn) / (own + others - drawn) for drawn in range(shown))


def is_beyond_luck(shown: int, before: int, after: float) -> bool:
    return by_chance(shown, before, after) <= _BY_LUCK


def are_enough(shown: int, before: int, after: float) -> bool:
    return after >= _FEWEST_CHANCES and is_beyond_luck(shown, before, after)


def outlasts_gaps(stretches: Iterable[tuple[bool, int]], quiet: float) -> bool:
    """Takes, in order, whether each earlier stretch of calls showed the fault and how long it was."""
    runs = [(shows, sum(size for _, size in run)) for shows, run in groupby(stretches, key=lambda one: one[0])]
    return outlasts(max((size for shows, size in runs[1:-1] if not shows), default=0), quiet)


def outlasts(gap: float, quiet: float) -> bool:
    return quiet > _GAPS * gap


def has_had_its_chances(before: Sequence[SeenCall], after: Sequence[SeenCall], scale: float = 1) -> bool:
    """Both are in order, and each call `after` stands for `scale` calls. Conversations must bear it out as calls do."""
    if not any(call.shows for call in before):
        return False
    old, new = _chances(before, after)
    shown = Counter(call.conversation for call in old if call.shows)
    earlier, later = (len({call.conversation for call in side}) for side in (old, new))
    return (
        len(shown) >= FEWEST_AFFECTED
        and not _is_one_off(before, shown, earlier)
        and are_enough(shown.total(), len(old), scale * len(new))
        and later >= _FEWEST_CONVERSATIONS
        and is_beyond_luck(len(shown), earlier, scale * later)
        and outlasts_gaps(((call.shows, 1) for call in old), scale * len(new))
    )


def has_become_seldom(before: Sequence[SeenCall], after: Sequence[SeenCall], *, are_large: bool) -> bool:
    """Whether conversations that have been trimmed once go on to be trimmed far less often. Shorter ones prove nothing.

    Trims that `are_large` leave room for several turns, so there is no need to wait for those.
    """
    if not any(call.shows for call in before):
        return False
    old, new = _chances(before, after) if are_large else ([*_following_a_sighting(side)] for side in (before, after))
    shown, still = (sum(call.shows for call in side) for side in (old, new))
    return (
        len({call.conversation for call in new}) >= _FEWEST_CONVERSATIONS
        and are_enough(shown, len(old), len(new) - still)
        and still / len(new) <= _SELDOM * shown / len(old)
    )


def _chances(before: Sequence[SeenCall], after: Sequence[SeenCall]) -> Iterator[list[SeenCall]]:
    is_chance = _like(list(_with_turns(before)))
    return ([call for call, turn in _with_turns(side) if is_chance(call, turn)] for side in (before, after))


def _following_a_sighting(calls: Iterable[SeenCall]) -> Iterator[SeenCall]:
    affected: set[int] = set()
    for call in calls:
        if call.conversation in affected:
            yield call
        elif call.shows:
            affected.add(call.conversation)


def _with_turns(calls: Iterable[SeenCall]) -> Iterator[tuple[SeenCall, int]]:
    """A conversation whose start is not among the calls is at least at its second turn."""
    turns: dict[int, int] = {}
    for call in calls:
        turns[call.conversation] = 0 if call.opens else turns.get(call.conversation, 0) + 1
        yield call, turns[call.conversation]


def _like(calls: Sequence[tuple[SeenCall, int]]) -> Callable[[SeenCall, int], bool]:
    """What the fault's calls have in common: they open a conversation, have got so far in one, or load a capability."""
    sightings = [(call, turn) for call, turn in calls if call.shows]
    later = [(call, turn) for call, turn in sightings if turn]
    if 4 * len(later) < len(sightings):
        return lambda call, turn: not turn
    opened = {call.conversation for call, turn in calls if not turn}
    earliest = min((turn for call, turn in later if call.conversation in opened), default=1)
    loads = {name for call, _ in later for name in call.loaded} if all(call.loaded for call, _ in later) else None
    return lambda call, turn: turn >= earliest and (loads is None or not loads.isdisjoint(call.loaded))


def _is_one_off(calls: Sequence[SeenCall], shown: Counter[int], conversations: int) -> bool:
    """An edit of a prompt breaks, once, the conversations that are under way. That ends with nobody fixing anything."""
    first = next(place for place, call in enumerate(calls) if call.shows)
    under_way = {call.conversation for call in calls[: first + 1]}
    return len(shown) < conversations and max(shown.values(), default=0) <= 1 and under_way >= shown.keys()
