"""Tells an edit of a prompt from text that varies: the old words were in every opening, and do not come back.

Each wording is an *edition*, whose text is all fixed. Otherwise a plan would advise moving the edited line to the end.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import chain
from typing import NamedTuple

from prefixwatch.engine.replay.layout import key_of
from prefixwatch.engine.replay.memory import Edition, Memory
from prefixwatch.engine.replay.sharing import Part, Sharing, bytes_of
from prefixwatch.engine.replay.sizes import Sizes

_FEWEST_OPENINGS = 8


class _Prompt(NamedTuple):
    place: int
    parts: Sequence[Part]
    text: frozenset[int]


class Wording(NamedTuple):
    """Of one opening."""

    number: int = 0
    edition: Edition | None = None

    def lineage_of(self, kin: int) -> int:
        """Equal for a kin's editions, so that its rule need not be learnt anew. Openings ask in their order."""
        if self.edition and not self.number:
            self.edition.first_kin = kin
        return self.edition.first_kin if self.edition else kin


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
        known = editions.pop(key, None) or Edition(prompts[0].text)
        for prompt, number in zip(prompts, _follow(known, prompts, sharing), strict=True):
            found[prompt.place] = Wording(number, known)
        # Under two keys, as the next edit may be of the unit that one is made from.
        for unit in nlargest(2, known.fixed, key=lambda unit: (counts[unit], unit)):
            editions[key_of((openings[prompts[0].place][0].tools_key, unit))] = known
    latest = {key: Wording(editions[key].number, editions[key]) if key in editions else Wording() for key in {*keys}}
    return [found.get(place) or latest[key] for place, key in enumerate(keys)]


def _follow(edition: Edition, prompts: Sequence[_Prompt], sharing: Sharing) -> Iterator[int]:
    """Gives each one's number, and brings `edition` up to date."""
    for place, prompt in enumerate(prompts):
        if lost := edition.fixed - prompt.text:
            edition.fixed -= lost
            if _may_be_edit(edition, lost, prompt, sharing.memory):
                since = [one.text for one in prompts[place:]]
                if all(map(lost.isdisjoint, since)):
                    sharing.count_as_fixed(lost, frozenset.intersection(*since), len(since))
                    edition.fixed, edition.hour, edition.openings = prompt.text, sharing.memory.hour, 0
                    edition.number += 1
        edition.openings += 1
        yield edition.number


def _may_be_edit(edition: Edition, lost: frozenset[int], prompt: _Prompt, memory: Memory) -> bool:
    """Text that changes more than hourly does vary, and a clock is no edit however slow."""
    if edition.openings < _FEWEST_OPENINGS or edition.hour == memory.hour:
        return False
    if any(memory.recurrences[part.masked] > edition.openings for part in prompt.parts if part.masked):
        return False
    return sum(map(bytes_of, lost)) < sum(map(bytes_of, edition.fixed))
