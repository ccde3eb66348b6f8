import random
from decimal import Decimal

import pytest

from dashboard.rounding import Rounding
from prefixwatch.wording.amounts import dollars


def number(text):
    return Decimal(text.replace("\N{MINUS SIGN}", "-").replace("$", "").replace(",", ""))


@pytest.mark.parametrize("size", [0.0005, 1, 40, 900])
def test_parts_add_up_to_the_total_as_it_is_written(size):
    chance = random.Random(size)
    for _ in range(200):
        parts = [chance.uniform(size, 2 * size) for _ in range(5)] + [-size * chance.uniform(0.5, 1)]
        rounding = Rounding(total := sum(parts))
        assert rounding.text(total) == dollars(total)
        assert sum(map(number, rounding.parts(parts, total))) == number(dollars(total))
        assert number(rounding.text(parts[0])) + number(rounding.rest(total, parts[0])) == number(dollars(total))


def test_a_part_too_small_for_the_totals_decimals_is_not_zero():
    assert Rounding(1200.3).parts([1200, 0.3, 0], 1200.3) == ["$1,200", "$0.30", "$0"]
