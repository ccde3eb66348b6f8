"""Tells an edit of a prompt from text that varies: the old words were in every opening, and do not come back.

Each wording is an *edition*, whose text is all fixed. Otherwise a plan would advise moving the edited line to the end.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import chain
from typing import NamedTuple

from prefixwatch.engine.replay.layout import key_of
from prefixwatch.engine.replay.memory import Edition
from prefixwatch.engine.replay.sharing import Part, Sharing, bytes_of
from prefixwatch.engine.replay.sizes import Sizes

_FEWEST_OPENINGS = 8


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
    by_key: defaultdict[int, list[_Prompt]] = defaultdict(list)
    keys, counts, editions = [], sharing.memory.recurrences, sharing.memory.editions
    for place, (sizes, parts, is_first) in enumerate(openings):
        text = frozenset(chain.from_iterable(one.units for one in parts if one.section == "system"))
        _, commonest = max(zip(map(counts.__getitem__, text), text, strict=True), default=(0, 0))
        keys.append(key := key_of((sizes.tools_key, commonest)))
        if is_first and text:  # a conversation that is under way may keep the old words
            by_key[key].append(_Prompt(place, parts, text))
    found: dict[int, Wording] = {}
    for key, prompts in by_key.items():
        known = editions.pop(key, None) or Edition(key, prompts[0].text)
        for prompt, number in zip(prompts, _follow(known, prompts, sharing), strict=True):
            found[prompt.place] = Wording(known.lineage, number)
        # Under two keys, as the next edit may be of the unit that one is made from.
        for unit in nlargest(2, known.fixed, key=lambda unit: (counts[unit], unit)):
            editions[key_of((openings[prompts[0].place][0].tools_key, unit))] = known
    latest = {
        key: Wording(editions[key].lineage, editions[key].number) if key in editions else Wording() for key in {*keys}
    }
    return [found.get(place) or latest[key] for place, key in enumerate(keys)]


def _follow(edition: Edition, prompts: Sequence[_Prompt], sharing: Sharing) -> Iterator[int]:
    """Gives each one's number, and brings `edition` up to date. Text that changes more than hourly does vary."""
    hour = sharing.memory.hour
    for place, prompt in enumerate(prompts):
        if lost := edition.fixed - prompt.text:
            edition.fixed -= lost
            is_small = sum(map(bytes_of, lost)) < sum(map(bytes_of, edition.fixed))
            if is_small and edition.openings >= _FEWEST_OPENINGS and edition.hour != hour:
                since = [one.text for one in prompts[place:]]
                if all(map(lost.isdisjoint, since)) and not _is_clock(prompts[:place], prompts[place:], sharing):
                    sharing.count_as_fixed(lost, frozenset.intersection(*since), len(since))
                    edition.fixed, edition.hour, edition.openings = prompt.text, hour, 0
                    edition.number += 1
        edition.openings += 1
        yield edition.number


def _is_clock(before: Sequence[_Prompt], after: Sequence[_Prompt], sharing: Sharing) -> bool:
    """Whether a block with volatile values is the same on both sides but for those."""
    earlier, later = ({part.masked for one in side for part in one.parts} - {0} for side in (before, after))
    return not earlier.isdisjoint(later) or any(map(sharing.is_known, later))
