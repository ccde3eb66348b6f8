"""Amounts that stand beside their total, rounded so that they add up to it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from prefixwatch.wording.amounts import dollars


class Part(NamedTuple):
    units: int
    """Of the last decimal that is written."""
    exact: float


class Rounding:
    def __init__(self, amount: float) -> None:
        """Keeps as many decimals as this amount is written with."""
        self._decimals = len(dollars(amount).partition(".")[2])

    def text(self, amount: float) -> str:
        return self._written(self.units(amount), amount)

    def rest(self, total: float, part: float) -> str:
        """What the two leave as they are written."""
        return self._written(self.units(total) - self.units(part), total - part)

    def parts(self, amounts: Sequence[float], total: float) -> list[str]:
        return [self.sum([part]) for part in self.share_out(amounts, total)]

    def share_out(self, amounts: Sequence[float], total: float) -> list[Part]:
        """Those with the largest remainders are rounded up."""
        exact = [amount * 10**self._decimals for amount in amounts]
        units = list(map(math.floor, exact))
        by_remainder = sorted(range(len(units)), key=lambda place: units[place] - exact[place])
        for place in by_remainder[: max(0, self.units(total) - sum(units))]:
            units[place] += 1
        return list(map(Part, units, amounts))

    def sum(self, parts: Sequence[Part]) -> str:
        return self._written(sum(part.units for part in parts), sum(part.exact for part in parts))

    def value(self, parts: Sequence[Part]) -> float:
        """The amount that `sum` writes."""
        return sum(part.units for part in parts) / 10.0**self._decimals

    def units(self, amount: float) -> int:
        return round(round(amount, self._decimals) * 10.0**self._decimals)

    def _written(self, units: int, exact: float) -> str:
        if not units:
            return dollars(exact)  # only nothing at all is $0
        return "\N{MINUS SIGN}" * (units < 0) + f"${abs(units) / 10**self._decimals:,.{self._decimals}f}"
