"""Chooses, for agents that share a cache, the repairs and the policy that lower their bill the most."""

from collections.abc import Collection, Sequence
from copy import copy
from functools import cached_property, lru_cache
from typing import NamedTuple

from prefixwatch.engine.replay.merging import added_bills
from prefixwatch.schema.ledger import AS_SENT, LONG, NONE, POLICIES, SHORT, Ledger, Policy

WORTHWHILE = 0.005
"""A step must save this share of the bill that remains. Less is within the replay's own error."""
_WORTH_A_MOVE = 0.025
"""Of a breakpoint or of text. Between places that are about as good, the replay's rule wavers, and gains by luck."""
STRAY = 0.05
"""Up to this share of calls may have other breakpoints by chance."""
_VALUE_TOKENS, _LONGER_VALUE = 12, 1.5
"""Of a line such as a clock. Moving it must also pay if it is so many times as long."""
_FEWEST_CALLS = 4
"""With fewer, a write that nobody read says only that the recording ended."""


class Account:
    """The replayed bills of some calls, added up."""

    def __init__(self, ledgers: Sequence[Ledger]) -> None:
        self._ledgers = ledgers
        self.bills = dict(sorted(added_bills([one for ledger in ledgers for one in ledger.bills]).items()))
        self._summed: dict[frozenset[str], list[float]] = {}

    @cached_property
    def shares(self) -> list[float]:
        """Of the calls, by their weight, that were sent under each of POLICIES."""
        weights = [*map(sum, zip([0] * len(POLICIES), *(ledger.policies for ledger in self._ledgers), strict=True))]
        return [weight / (sum(weights) or 1) for weight in weights]

    @cached_property
    def sent(self) -> Policy:
        return POLICIES[self.shares.index(max(self.shares))]

    @cached_property
    def is_pooled(self) -> bool:
        return any(one.sketch and one.sketch.pool for one in self._ledgers)

    def cost_of_moving_values(self, repairs: Collection[str]) -> float:
        """A value that seldom changes is mostly read. In the newest message, every call would pay for it."""
        if "system.volatile" not in repairs:
            return 0
        tokens = sum(one.replayed_tokens for one in self._ledgers)
        premium = sum(one.premiums[0] for one in self._ledgers) / (tokens or 1)
        others = (one for one in self.bills.values() if "system.volatile" not in one.causes)
        # A call on a cold cache pays for it in any case. One that reads half of its input is surely warm.
        warm = sum(one.calls * min(1, 2 * one.rows[-1][-2] / (one.rows[-1][-1] or 1)) for one in others)
        return warm * _VALUE_TOKENS * premium

    @property
    def causes(self) -> set[str]:
        return {cause for causes, _ in self.bills for cause in causes}

    def within(self, situation: int) -> "Account":
        part = copy(self)
        part.bills = {key: bills for key, bills in self.bills.items() if bills.situation == situation}
        part._summed = {}
        return part

    def row(self, repairs: Collection[str]) -> list[float]:
        """The dollars under each of POLICIES and AS_SENT, then the tokens read, and last the input tokens."""
        if (key := frozenset(repairs)) not in self._summed:
            self._summed[key] = [*map(sum, zip(*self._rows(key), strict=True))] or [0.0] * (2 * AS_SENT + 3)
        return self._summed[key]

    def cell(self, repairs: frozenset[str], column: int) -> float:
        """Of that row, and far quicker: a chart takes several for each hour of each agent."""
        return sum([bills.rows[row_number(bills.causes, repairs)][column] for bills in self.bills.values()])

    def _rows(self, repairs: frozenset[str]) -> list[list[float]]:
        return [bills.rows[row_number(bills.causes, repairs)] for bills in self.bills.values()]

    def calls_with(self, cause: str) -> int:
        return sum(bills.calls_with(cause) for bills in self.bills.values())


@lru_cache(maxsize=4096)
def row_number(causes: tuple[str, ...], repairs: frozenset[str]) -> int:
    return sum(1 << bit for bit, cause in enumerate(causes) if cause in repairs)


class Choice(NamedTuple):
    repairs: frozenset[str]
    policy: int
    """A place in POLICIES, or AS_SENT."""
    policy_cause: str

    @property
    def causes(self) -> list[str]:
        return sorted({*self.repairs, *filter(None, [self.policy_cause])})

    def without(self, cause: str) -> "Choice":
        kept = (AS_SENT, "") if cause == self.policy_cause else self[1:]
        return Choice(self.repairs - {cause}, *kept)

    def bill(self, account: Account) -> float:
        return account.cell(self.repairs, self.policy) + account.cost_of_moving_values(self.repairs)


def choose(account: Account, excluded: Collection[str], *, keeps_shared: bool) -> Choice:
    """`keeps_shared`: agents outside the account read its shared entries, which must therefore stay."""
    repairs = frozenset(cause for cause in account.causes if cause not in excluded)
    least = WORTHWHILE * min(account.row(repairs)[: AS_SENT + 1])
    sent, is_brief = account.sent, account.calls_with("") < _FEWEST_CALLS

    def best(repairs: frozenset[str]) -> tuple[float, Choice]:
        row = account.row(repairs)
        options, is_unmarked = [(row[AS_SENT], Choice(repairs, AS_SENT, ""))], _is_mostly_unmarked(account, row)
        for policy in sorted(POLICIES, key=lambda policy: (sum(map(int.__ne__, policy, sent)), sum(policy))):
            causes = ["no_breakpoint"] if is_unmarked else _causes_in(account, policy, row, least)
            gives_up = any(map(int.__lt__, policy, sent)) and is_brief
            is_excluded = any(cause in excluded for cause in causes)
            if not (is_excluded or gives_up or (keeps_shared and policy.shared < sent.shared)):
                options.append((row[POLICIES.index(policy)], Choice(repairs, POLICIES.index(policy), causes[0])))
        lowest = min(bill for bill, _ in options)
        # The smallest change that comes close.
        choice = next(choice for bill, choice in options if bill <= lowest + least)
        is_mere_move = (choice.policy == POLICIES.index(sent) or account.is_pooled) and not is_unmarked
        return lowest, options[0][1] if is_mere_move and row[AS_SENT] < (1 + _WORTH_A_MOVE) * lowest else choice

    bars = {
        "varying_first": least * _WORTH_A_MOVE / WORTHWHILE,
        "system.volatile": least + _LONGER_VALUE * account.cost_of_moving_values(repairs),
    }
    while repairs:
        bill, cause = min((best(repairs - {cause})[0] - bars.get(cause, least), cause) for cause in repairs)
        if bill > best(repairs)[0]:
            break
        repairs -= {cause}
    choice = best(repairs)[1]
    return (
        choice
        if choice.bill(account) < (1 - WORTHWHILE) * account.row(())[AS_SENT]
        else Choice(frozenset(), AS_SENT, "")
    )


def _is_mostly_unmarked(account: Account, row: Sequence[float]) -> bool:
    """By weight or else by waste, as just after a release has lost its breakpoints."""
    unmarked = POLICIES.index(Policy(NONE, NONE))
    waste = (row[unmarked] - row[POLICIES.index(account.sent)]) * account.shares[unmarked]
    waste = min(waste, row[AS_SENT] - row[POLICIES.index(account.sent)])  # they may be too small to cache
    return account.sent == (NONE, NONE) or 0 < row[AS_SENT] - min(row[:AS_SENT]) < 2 * waste


def _causes_in(account: Account, policy: Policy, row: Sequence[float], least: float) -> list[str]:
    """Where most calls follow the policy already, as after a fix, it mends what the others do."""
    if policy == account.sent:
        bill = row[POLICIES.index(policy)]
        waste, place = max((share * (row[place] - bill), place) for place, share in enumerate(account.shares))
        if 0 < row[AS_SENT] - bill < 2 * waste and POLICIES[place] != (NONE, NONE):
            return _causes_of(policy, POLICIES[place], [*row[:AS_SENT], row[place]], least)
    return _causes_of(policy, account.sent, row, least)


def _causes_of(policy: Policy, sent: Policy, row: Sequence[float], least: float) -> list[str]:
    """What a change of policy mends: the breakpoints' places, their TTL, or both. The one that saves more is first."""
    shared, end = policy.shared and (sent.shared or sent.end), policy.end and (sent.end or SHORT)
    placed = Policy(LONG if shared and end == LONG else shared, end)
    as_sent, classed, moved, final = row[AS_SENT], *(row[POLICIES.index(one)] for one in (sent, placed, policy))
    only_removes = all(before or not after for before, after in zip(sent, policy, strict=True))
    places = "unread_writes" if only_removes and classed - moved > as_sent - classed else "misplaced_breakpoint"
    if policy == placed:
        return [places]
    ttl = "expired" if sum(policy) > sum(placed) else "lifetime_too_long"
    if moved - final <= as_sent - moved:
        return [places, ttl]
    return [ttl, places] if as_sent - moved > least else [ttl]
