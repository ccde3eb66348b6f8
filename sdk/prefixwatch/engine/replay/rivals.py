"""Texts that each recur, but not together, such as a transcript and the rubrics that judge it in turn.

Only one of the two can be part of a shared prefix. Counts alone would choose the one that recurs more often.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_Row = tuple[Sequence[int], Sequence[float]]
"""An opening's units, and their weights."""


class Rivals(NamedTuple):
    heavier: frozenset[int] = frozenset()
    lighter: frozenset[int] = frozenset()
    """These are better taken for text that varies."""

    def end_in(self, units: Sequence[int]) -> int:
        """The length past which a prefix would hold both."""
        if not self.lighter:
            return len(units)
        return max(next(place for place, unit in enumerate(units) if unit in side) for side in self)


def rivals_in(rows: Sequence[_Row], counts: Mapping[int, int], in_stretch: Mapping[int, int]) -> list[Rivals]:
    """For each opening of a stretch. `counts` take in the earlier stretches too."""
    found = [Rivals()] * len(rows)
    with_text: defaultdict[frozenset[int], list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        with_text[_heaviest_that_some_share(row, counts)].append(number)
    for heavier, numbers in with_text.items():
        if not heavier or len(numbers) < 2:
            continue
        beside = Counter(unit for number in numbers for unit in set(rows[number][0]))
        before = counts[min(heavier)] - in_stretch[min(heavier)]
        seldom = (unit for unit, times in beside.items() if 2 * times <= len(numbers))
        most = max(map(counts.__getitem__, beside))  # as an edited line counts, which is no rival
        elsewhere_too = {unit for unit in seldom if most > counts[unit] > before + beside[unit]}
        for number in numbers if elsewhere_too else ():
            weights = dict(zip(*rows[number], strict=True))
            lighter = elsewhere_too.intersection(weights)
            if lighter and sum(map(weights.__getitem__, lighter)) < sum(map(weights.__getitem__, heavier)):
                found[number] = Rivals(heavier, frozenset(lighter))
    return found


def _heaviest_that_some_share(row: _Row, counts: Mapping[int, int]) -> frozenset[int]:
    """Units with one count are taken for one text. The commonest text is left out."""
    units, weights = row
    found = [*map(counts.__getitem__, units)]
    if not (by_count := dict.fromkeys(sorted(set(found) - {1})[:-1], 0.0)):
        return frozenset()
    for count, weight in zip(found, weights, strict=True):
        if count in by_count:
            by_count[count] += weight
    heaviest = max(by_count, key=by_count.__getitem__)
    return frozenset(unit for unit, count in zip(units, found, strict=True) if count == heaviest)
