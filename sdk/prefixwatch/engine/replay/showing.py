"""Finds the ledgers in which a step of the plan is still to do."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from prefixwatch.engine.replay.choices import STRAY, Account, choose
from prefixwatch.engine.replay.shapes import total_in
from prefixwatch.engine.replay.succession import comes_with_another, count_calls
from prefixwatch.engine.replay.worth import (
    REMAINDER,
    has_cause,
    is_worthwhile,
    lost_per_opening,
    promised_weight,
    weight_in,
)
from prefixwatch.schema.causes import POLICY_CAUSES, SELDOM_CAUSES
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.ledger import AS_SENT, CONTINUES, OPENS, POLICIES, Ledger, Policy

FEWEST_CALLS = 5


class _Era(NamedTuple):
    """The ledgers of one release that a step would better."""

    cause: str
    worth: float
    ledgers: list[Ledger]


class Steps:
    """Of one environment, agent and provider."""

    def __init__(self, ledgers: Sequence[Ledger]) -> None:
        self.ledgers = sorted(ledgers, key=attrgetter("first_micros"))

    @property
    def causes(self) -> set[str]:
        """Of the steps that it may have had. A plan has no right name for a policy once most calls follow it."""
        in_text = {cause for ledger in self.ledgers for bills in ledger.bills for cause in bills.causes}
        return in_text | {era.cause for era in self._policy_eras}

    def showing(self, cause: str) -> list[Ledger]:
        """Those in which a step is still to do."""
        if cause == "concurrent":  # calls on a warm cache lower its share of the bill, and mend nothing
            return [one for one in self.ledgers if Account([one]).calls_with(cause) > 1]
        every = self._policy_eras if cause in POLICY_CAUSES else self._text_eras(cause)
        eras = [era for era in every if era.cause == cause]
        least = REMAINDER * max((era.worth for era in eras), default=0)
        least_per_opening = REMAINDER * max((lost_per_opening(era.ledgers, cause) for era in eras), default=0)
        found = [
            one
            for era in eras
            if era.worth >= least or lost_per_opening(era.ledgers, cause) > least_per_opening
            for one in era.ledgers
        ]
        return sorted(found, key=attrgetter("first_micros"))

    def _text_eras(self, cause: str) -> list[_Era]:
        releases = defaultdict(list)
        for ledger in self.ledgers:
            if has_cause(ledger, cause) and is_worthwhile(ledger, cause):
                releases[ledger.release].append(ledger)
        eras = [_Era(cause, weight_in(own, cause), own) for own in releases.values()]
        if cause == "varying_first":  # beside another's variant of its text, sound text seems to vary
            return [era for era in eras if not comes_with_another(era.ledgers, self.ledgers)]
        if cause in SELDOM_CAUSES:  # a release may go on with the little that is left
            return [era._replace(ledgers=[one for one in self.ledgers if _trims_as_in(era, one)]) for era in eras]
        return eras

    @cached_property
    def _policy_eras(self) -> list[_Era]:
        """For each way of placing breakpoints. The hours in which one way gave way to another belong to neither."""
        replayed = [one for one in self.ledgers if one.bills]
        settled = {
            (one.release, *own) for one in replayed if len(own := policies_in(one)) == 1 and one.calls >= FEWEST_CALLS
        }
        eras: defaultdict[tuple[str, Policy, bool], list[Ledger]] = defaultdict(list)
        for ledger in replayed:
            if sum((ledger.release, policy) in settled for policy in policies_in(ledger)) < 2:
                account = Account([ledger])
                row = account.row(())
                is_out_of_place = row[AS_SENT] > (1 + STRAY) * row[POLICIES.index(account.sent)]
                eras[ledger.release, account.sent, is_out_of_place].append(ledger)
        found = []
        unmarked = {one.hour for (_, sent, _), era in eras.items() if not sent.shared for one in era}
        for (_, sent, is_out_of_place), era in eras.items():
            # Sound breakpoints seem out of place where they miss what other calls failed to write.
            follows = sent.shared and all({one.hour - 1, one.hour} & unmarked for one in era) and len(era) <= 2
            if is_out_of_place and (follows or comes_with_another(era, self.ledgers)):
                continue
            account = Account(era)
            choice = choose(account, (), keeps_shared=any(one.shares_with for one in era))
            if (cause := choice.policy_cause) and count_calls(era) >= FEWEST_CALLS:
                found.append(_Era(cause, 1 - choice.bill(account) / choice.without(cause).bill(account), era))
        return found


def _trims_as_in(era: _Era, ledger: Ledger) -> bool:
    """Large trims are what the step advises. Small ones go on where conversations are too long to price."""
    if ledger.release != era.ledgers[0].release:
        return False
    later = total_in(ledger.turns, CONTINUES)
    is_frequent = 2 * later.trims > later.calls or weight_in([ledger], era.cause) >= REMAINDER * era.worth
    return is_frequent and 2 * ledger.large_trims <= later.trims


def policies_in(ledger: Ledger) -> list[int]:
    """The places in POLICIES of the breakpoints that more than stray calls had."""
    return [place for place, share in enumerate(Account([ledger]).shares) if share > STRAY]


def is_back(fault: Fault, news: Sequence[Ledger]) -> bool:
    is_worth_it = weight_in(news, fault.cause) > REMAINDER * promised_weight(fault) or (
        Account(news).within(OPENS).calls_with(fault.cause) >= FEWEST_CALLS
        and lost_per_opening(news, fault.cause) > REMAINDER * lost_per_opening(fault.baseline, fault.cause)
    )
    return is_worth_it and count_calls(news) >= FEWEST_CALLS
