"""Whether a step that has stopped showing was carried out, or the traffic has merely changed."""

from collections.abc import Callable, Sequence

from prefixwatch.engine.chances import is_beyond_luck
from prefixwatch.engine.replay.choices import WORTHWHILE, Account
from prefixwatch.engine.replay.fan_outs import waits_in
from prefixwatch.engine.replay.realised import Counterfactual
from prefixwatch.engine.replay.worth import costliest_situation
from prefixwatch.schema.causes import POLICY_CAUSES, TTL_CAUSES
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.ledger import AS_SENT, PAUSE_LIMITS, POLICIES, Ledger

_MOSTLY = 0.8
_AMPLE_CALLS = 200


def is_one_off(fault: Fault, baseline: Sequence[Ledger]) -> bool:
    """Some calls of a single hour had it, and nothing is known to have changed since."""
    shown, chances, _ = chances_of(fault.cause, baseline)
    is_partial = 2 * shown < chances if fault.policy is None else POLICIES[fault.policy] == Account(baseline).sent
    return is_partial and fault.fixed_in in fault.releases and len({one.hour for one in baseline}) == 1


def has_other_traffic(fault: Fault, after: Sequence[Ledger]) -> bool:
    """Whether that may be all that has changed."""
    is_ttl = fault.cause in TTL_CAUSES
    return (
        (is_ttl and _keeps_its_policy(fault, after)) or _is_in_a_lull(fault, after) or _waited_by_chance(fault, after)
    )


def _keeps_its_policy(fault: Fault, after: Sequence[Ledger]) -> bool:
    """Whether a current release has the very breakpoints that had the fault. Then only the traffic has changed."""
    releases = {one.release for one in after if one.last_micros >= after[-1].first_micros} - fault.old_releases
    each = ([one for one in after if one.release == release and one.bills] for release in releases)
    return any(max(Account([*fault.baseline, *own]).shares) == 1 for own in each if own)


def _waited_by_chance(fault: Fault, after: Sequence[Ledger]) -> bool:
    """A fan-out that happens to follow a single call looks mended, and all its calls share that one piece of luck."""
    then, now = waits_in(fault.baseline), waits_in(after)
    if fault.cause != "concurrent" or 2 * now.prompt_short > now.short:
        return False
    return not is_beyond_luck(then.rushing, then.rushing + then.waiting, now.waiting)


def _is_in_a_lull(fault: Fault, after: Sequence[Ledger]) -> bool:
    """Whether as many calls still have its text out of order, and are too few to show that this costs nothing."""
    if fault.cause != "varying_first":
        return False
    then, now = Account(fault.baseline), Account(after)
    if not 0 < (still := now.calls_with(fault.cause)) < _AMPLE_CALLS:
        return False
    return still * then.calls_with("") >= _MOSTLY * then.calls_with(fault.cause) * now.calls_with("")


def chances_of(cause: str, baseline: Sequence[Ledger]) -> tuple[int, int, Callable[[Ledger], int]]:
    """How often the fault showed, in how many chances, and what counts a ledger's chances."""
    situation = costliest_situation(cause, whole := Account(baseline))

    def chances_in(ledger: Ledger) -> int:
        if cause != "expired":
            return sum(bills.calls for bills in ledger.bills if bills.situation == situation)
        short, long = ledger.ttls
        return sum(count for limit, count in zip(PAUSE_LIMITS, ledger.pauses, strict=False) if short < limit <= long)

    chances = sum(map(chances_in, baseline))
    return chances if cause in POLICY_CAUSES else whole.within(situation).calls_with(cause), chances, chances_in


def pays(fault: Fault, ledgers: Sequence[Ledger]) -> bool:
    """Whether these calls would have cost more with the fault. If not, it is the traffic that has changed."""
    account = Account(ledgers)
    best = account.row(account.causes)
    if fault.policy is None:  # the old breakpoints may have hidden it, so any text that could be read will do
        shown_in = account.within(costliest_situation(fault.cause, Account(fault.baseline)))
        return any(shown_in.row(account.causes)[AS_SENT + 1 : -1])
    counterfactual = Counterfactual([fault])
    saving = sum(counterfactual.savings(one)[0] for one in ledgers)
    once_repaired = best[POLICIES.index(Account(fault.baseline).sent)] - best[AS_SENT]
    return max(saving, once_repaired) > WORTHWHILE * sum(one.spent_usd for one in ledgers)
