"""What a step is worth in some ledgers."""

from collections.abc import Sequence

from prefixwatch.engine.replay.choices import WORTHWHILE, Account
from prefixwatch.schema.causes import POLICY_CAUSES, SELDOM_CAUSES
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.ledger import AS_SENT, CONTINUES, OPENS, OPENS_AT_ONCE, Ledger

REMAINDER = 0.25
"""A step that is down to this share of its worth has been carried out. The rest is tuning."""


def has_cause(ledger: Ledger, cause: str) -> bool:
    return cause in ledger.lost_usd or any(bills.calls_with(cause) for bills in ledger.bills)


def is_worthwhile(ledger: Ledger, cause: str) -> bool:
    return _worth(Account([ledger]), cause) > WORTHWHILE * ledger.spent_usd


def weight_in(ledgers: Sequence[Ledger], cause: str) -> float:
    """A step's worth, apart from the number, sizes and prices of the calls."""
    return _worth(Account(ledgers), cause) / (sum(one.premiums[0] for one in ledgers) or 1)


def promised_weight(fault: Fault) -> float:
    return fault.promised_usd / (sum(ledger.premiums[0] for ledger in fault.baseline) or 1)


def costliest_situation(cause: str, account: Account) -> int:
    return max((OPENS, OPENS_AT_ONCE, CONTINUES), key=lambda one: _worth(account.within(one), cause))


def lost_per_opening(ledgers: Sequence[Ledger], cause: str) -> float:
    """The tokens that a fault in the text loses on a first call. What follows in a conversation cannot dilute it."""
    if cause in POLICY_CAUSES or cause in SELDOM_CAUSES or cause == "concurrent":
        return 0
    opens, premium = Account(ledgers).within(OPENS), sum(one.premiums[0] for one in ledgers)
    return _worth(opens, cause) * sum(one.replayed_tokens for one in ledgers) / (premium * opens.calls_with("") or 1)


def _worth(account: Account, cause: str) -> float:
    """What the step saves once all else is put right."""
    repairs = account.causes
    best, without = (account.row(own)[: AS_SENT + 1] for own in (repairs, repairs - {cause}))
    return (best[AS_SENT] if cause in POLICY_CAUSES else min(without)) - min(best)
