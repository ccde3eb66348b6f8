"""Carries fixes back into the ledgers from before them, so that a plan holds only what is left to do."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from prefixwatch.engine.replay.choices import Account
from prefixwatch.engine.replay.merging import added_bills
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.ledger import AS_SENT, POLICIES, Bills, Ledger


class Mended(NamedTuple):
    ledger: Ledger
    gains: list[tuple[float, float]]
    """For each fault, the dollars that its fix would have saved, and the further tokens read."""


def mended(ledger: Ledger, faults: Sequence[Fault]) -> Mended:
    """The ledger as if these fixes had come before its calls."""
    gains = [(0.0, 0.0)] * len(faults)
    for place, fault in sorted(enumerate(faults), key=lambda pair: pair[1].policy is not None):
        if fault.had(ledger):
            before = Account([ledger]).row(())
            if fault.policy is None:
                ledger = _settled(ledger, fault.cause, is_repaired=True)
            else:
                ledger = _under(ledger, fault.policy)
            after = Account([ledger]).row(())
            gains[place] = before[AS_SENT] - after[AS_SENT], after[-2] - before[-2]
        elif fault.is_seldom_now:  # what is left of it is what the plan asked for
            ledger = _settled(ledger, fault.cause, is_repaired=False)
    return Mended(replace(ledger, mended_usd=sum(usd for usd, _ in gains)), gains)


def _settled(ledger: Ledger, cause: str, *, is_repaired: bool) -> Ledger:
    """With no choice left of whether to repair the cause."""

    def settled(bills: Bills) -> Bills:
        if cause not in bills.causes:
            return bills
        bit, others = bills.causes.index(cause), tuple(one for one in bills.causes if one != cause)
        rows = [row for bits, row in enumerate(bills.rows) if bits >> bit & 1 == is_repaired]
        return replace(bills, causes=others, rows=rows)

    lost = {one: usd for one, usd in ledger.lost_usd.items() if one != cause}
    return replace(ledger, bills=list(added_bills(map(settled, ledger.bills)).values()), lost_usd=lost)


def _under(ledger: Ledger, policy: int) -> Ledger:
    def sent_so(row: list[float]) -> list[float]:
        return [*row[:AS_SENT], row[policy], *row[AS_SENT + 1 : -2], row[AS_SENT + 1 + policy], row[-1]]

    return replace(
        ledger,
        bills=[replace(bills, rows=[*map(sent_so, bills.rows)]) for bills in ledger.bills],
        policies=[sum(ledger.policies) * (place == policy) for place in range(len(POLICIES))],
    )
