"""Tells an edit of a prompt from text that varies: the old words were in every opening, and do not come back.

Each wording is an *edition*, whose text is all fixed. Otherwise a plan would advise moving the edited line to the end.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from prefixwatch.engine.replay.layout import WORTH_MARKING, key_of
from prefixwatch.engine.replay.memory import Memory
from prefixwatch.engine.replay.records import Edition
from prefixwatch.engine.replay.sharing import Part, Sharing, bytes_of
from prefixwatch.engine.replay.sizes import Sizes

_FEWEST_OPENINGS, _HOURS_IN_ONE_PLACE = 5, 12
_FEWEST_IN_ALL = 10
"""On both sides of an edit. Fixed text that is cut in two ways may fall so in fewer by chance."""
_Key = tuple[int, int]
"""A prompt's model and tools, and its commonest unit."""


class _Prompt(NamedTuple):
    place: int
    parts: Sequence[Part]
    text: frozenset[int]


class Wording(NamedTuple):
    """Of one opening."""

    lineage: int = 0
    """Equal for a prompt's editions, so that the rule for its breakpoint need not be learnt anew."""
    edition: int = 0


def editions_of(openings: Sequence[tuple[Sizes, Sequence[Part], bool]], sharing: Sharing) -> list[Wording]:
    """For a stretch's openings, once they are counted. Each comes with whether it begins a conversation."""
    by_key: defaultdict[_Key, list[_Prompt]] = defaultdict(list)
    keys, counts, editions = [], sharing.memory.recurrences, sharing.memory.editions
    heads: dict[bytes, tuple[frozenset[int], int, int]] = {}
    for place, (sizes, parts, is_first) in enumerate(openings):
        if sizes.prefix not in heads:
            text = frozenset(chain.from_iterable(one.units for one in parts if one.section == "system"))
            heads[sizes.prefix] = text, *max(zip(map(counts.__getitem__, text), text, strict=True), default=(0, 0))
        text, count, commonest = heads[sizes.prefix]
        keys.append(key := (sizes.tools_key, commonest))
        if is_first and count > 1:  # a conversation that is under way may keep the old words
            by_key[key].append(_Prompt(place, parts, text))
    found: dict[int, Wording] = {}
    for key, prompts in by_key.items():
        known = _take_known(key, prompts[0].text, sharing.memory) or Edition(key_of(key), key[0], prompts[0].text)
        for prompt, number in zip(prompts, _follow(known, prompts, sharing), strict=True):
            found[prompt.place] = Wording(known.lineage, number)
        editions[key_of(key)] = known
    latest = {key: Wording(one.lineage, one.number) for key in {*keys} if (one := editions.get(key_of(key)))}
    return [found.get(place) or latest.get(key, Wording()) for place, key in enumerate(keys)]


def _take_known(key: _Key, text: frozenset[int], memory: Memory) -> Edition | None:
    """Which unit is the commonest can change, as when that one is edited. Most of the text then tells."""
    tools, commonest = key
    if (name := key_of(key)) not in memory.editions and memory.recurrences[commonest] >= _FEWEST_OPENINGS:
        same_tools = (pair for pair in memory.editions.items() if pair[1].tools_key == tools)
        name = next((other for other, one in same_tools if 2 * len(one.fixed & text) > len(one.fixed)), name)
    return memory.editions.pop(name, None)


def _follow(edition: Edition, prompts: Sequence[_Prompt], sharing: Sharing) -> Iterator[int]:
    """Gives each one's number, and brings `edition` up to date."""
    hour = sharing.memory.hour
    for place, prompt in enumerate(prompts):
        lost, is_no_chance = edition.fixed - prompt.text, edition.openings + len(prompts) - place >= _FEWEST_IN_ALL
        if (
            lost
            and is_no_chance
            and _may_be_edit(lost, edition, hour)
            and (new := _replacement(lost, prompts, place, sharing))
        ):
            after = prompts[place:]
            # In only a few openings, much new text may as well be one customer's.
            is_fixed = len(after) >= _FEWEST_OPENINGS or _size(new & prompt.text) < WORTH_MARKING
            sharing.count_like(lost | new if is_fixed else lost, prompt.text)
            edition.fixed, edition.new, edition.hour, edition.openings = prompt.text, new, hour, 0
            edition.number += 1
        elif lost:
            edition.fixed -= lost
        edition.openings += 1
        yield edition.number


def _may_be_edit(lost: frozenset[int], edition: Edition, hour: int) -> bool:
    """Text does vary if it changes more than hourly, or in one place twice a day."""
    hours = 1 if lost.isdisjoint(edition.new) else _HOURS_IN_ONE_PLACE
    is_small = _size(lost) < max(WORTH_MARKING, _size(edition.fixed - lost))
    return is_small and edition.openings >= _FEWEST_OPENINGS and hour >= edition.hour + hours


def _replacement(lost: frozenset[int], prompts: Sequence[_Prompt], place: int, sharing: Sharing) -> frozenset[int]:
    """The new units that all have from this place on. None if the old ones come back, or only a clock has changed."""
    after, later = prompts[place:], _masked(prompts[place:])
    is_clock = not later.isdisjoint(_masked(prompts[:place])) or any(map(sharing.is_known, later))
    if is_clock or not all(lost.isdisjoint(one.text) for one in after):
        return frozenset()
    kept = frozenset.intersection(*(one.text for one in after))
    new = frozenset(unit for unit in kept if sharing.memory.recurrences[unit] <= len(after))
    return new | later if len(later) == 1 else new


def _size(units: frozenset[int]) -> int:
    return sum(map(bytes_of, units))


def _masked(prompts: Sequence[_Prompt]) -> set[int]:
    return {part.masked for one in prompts for part in one.parts if part.masked}
