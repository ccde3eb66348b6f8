"""What fixes have saved: the calls since, priced as they would have been with the faults, less what they cost.

The replay has those calls' bill under the old breakpoints, and what fan-outs read by waiting. Histories are cut as the
old window cut them. Any other fault is taken to break prompts as often as it did, and at the same place. All is at
today's prices, so neither a new model nor a shorter prompt counts as a saving.
"""

from collections.abc import Collection, Sequence
from math import prod

from prefixwatch.engine.replay.choices import STRAY, Account, row_number
from prefixwatch.engine.replay.keeping import makes_longer
from prefixwatch.engine.replay.merging import added_turns, total_of
from prefixwatch.engine.replay.shapes import Broken, Shape, Window, place_of, shape_of
from prefixwatch.engine.replay.worth import promised_weight
from prefixwatch.schema.causes import CAUSES, SELDOM_CAUSES
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.ledger import (
    AS_SENT,
    CONTINUES,
    LONG,
    NONE,
    OPENS,
    OPENS_AT_ONCE,
    PAUSE_LIMITS,
    POLICIES,
    Ledger,
    Policy,
)

_OPENINGS = (OPENS, OPENS_AT_ONCE)
_SITUATIONS = (*_OPENINGS, CONTINUES)
_READS = AS_SENT + 1
"""Where the tokens read begin in a row of bills."""


class Counterfactual:
    """Of one agent's faults, which are priced together: two that each lose everything lose it once."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        """They come in the order in which they were fixed."""
        self._faults = faults
        in_policy = [fault for fault in faults if fault.policy is not None]
        in_text = [fault for fault in faults if fault.policy is None]
        causes = {fault.cause for fault in in_text}
        self._policy = Account(in_policy[0].baseline).sent if in_policy else None
        self._borne = _share_borne(in_policy[0], causes) if in_policy else {}
        self._advised = POLICIES[(in_policy and in_policy[-1].policy) or 0]
        # Ledgers of earlier releases have no turns and no waits, so their trims and fan-outs go by shares too.
        known = [fault for fault in in_text if fault.portion and any(one.turns for one in fault.baseline)]
        cuts, fan_outs = [*filter(_cuts_history, known)], [fault for fault in known if fault.cause == "concurrent"]
        self._window = _window_of(cuts[0], causes) if cuts else None
        self._waits = _share_of_waits(fan_outs[0]) if fan_outs else 0
        self._repairs = causes - {fault.cause for fault in (*cuts, *fan_outs)}
        """Those that go by shares."""
        rest = [fault for fault in in_text if fault.cause in self._repairs]
        self._losses = [_Loss(fault, _lost_shares(fault, rest[:place])) for place, fault in enumerate(rest)]
        self._losses += [_Loss(one, _lost_shares(one, rest) | dict.fromkeys(_OPENINGS, 0)) for one in fan_outs[:1]]
        self._losses += [_Loss(fault, _out_of_place(fault, causes)) for fault in in_policy[:1]]
        weights = [promised_weight(fault) for fault in faults]
        self._parts = [weight / sum(weights) if sum(weights) else 1 / len(weights) for weight in weights]

    def savings(self, ledger: Ledger, back: Collection[str] = ()) -> list[float]:
        """Each fault's part, in proportion to what the plan promised for it. It is negative if the fix costs more.

        An hour may hold calls from before a fix, or from after its cause came `back`. What those lost is no saving.
        """
        unfixed = self._repairs & {*back, *(fault.cause for fault in self._faults if fault.had(ledger))}
        whole, saving = Account([ledger]), 0.0
        column = self._column(self._policy, whole) if self._policy else AS_SENT
        policy = self._policy or whole.sent
        for situation in _SITUATIONS:
            account, shape = whole.within(situation), shape_of(ledger.turns, situation)
            row, premium = account.row(unfixed), _premium([ledger], policy, situation)
            bill, reads, lost = row[column] * self._borne.get(situation, 1), row[_READS + column], 0.0
            if situation != CONTINUES:
                lost = self._waits * _waited_share(ledger, whole, policy, column) if self._waits else 0
            elif self._window and shape:
                shape, dropped, lost = self._window.cut(ledger.turns, shape, reads / (account.calls_with("") or 1))
                # What the window drops would have been missed, as it is lost from the reads too.
                bill -= dropped * (bill + reads * premium if policy.end else row[0])
            kept = (1 - lost) * prod(1 - loss.share(ledger, situation, shape) for loss in self._losses)
            saving += bill + (1 - kept) * reads * premium - account.row(())[AS_SENT]
        return [saving * part for part in self._parts]

    def _column(self, old_policy: Policy, account: Account) -> int:
        """A breakpoint that has been lost since would have been lost anyway."""
        sent = self._advised if account.shares[POLICIES.index(self._advised)] > STRAY else account.sent
        marks = zip(old_policy, self._advised, sent, strict=True)
        return POLICIES.index(Policy(*(old if now or not fixed else NONE for old, fixed, now in marks)))


class _Loss:
    """The share of the reads that a fault took, by situation."""

    def __init__(self, fault: Fault, shares: dict[int, float]) -> None:
        self._fault, self._shares, self._turns = fault, shares, added_turns(fault.baseline)
        self._places = {one: (shape_of(self._turns, one), _broken(fault, [one])) for one in _SITUATIONS}

    def share(self, ledger: Ledger, situation: int, shape: Shape | None) -> float:
        """A prompt is lost from the fault on, so the share follows what now stands before and behind that."""
        share, (before, broken) = self._shares[situation], self._places[situation]
        if not (share and before and shape and 0 < (read := broken.read_behind(before.head)) < before.readable):
            return share and share * _reach(self._fault, ledger)
        tools, head, readable = shape
        if (shortfall := before.head - before.tools - head + tools) > 0:  # the fix may have moved it into a message
            old, new = self._turns.get(0), ledger.turns.get(0)
            gain = new.history / new.calls - old.history / old.calls if old and new else shortfall
            head += max(0, min(shortfall, gain))
        if situation != CONTINUES or makes_longer(self._fault.cause):  # such a fix has itself changed the history
            readable = head + before.readable - before.head
        then, now = 1 - read / before.readable, 1 - place_of(read, before, (tools, head, readable)) / readable
        return max(0, min(1, share + min(1, share / then) * (now - then)))


def exposure(cause: str, baseline: Sequence[Ledger], ledger: Ledger) -> float:
    """How far a fault would have reached these calls. A fan-out loses nothing on a cache that is still warm."""
    if cause != "concurrent" or not (before := _cold_share(baseline)):
        return 1
    return min(1, 2 * _cold_share([ledger]) / before)  # a mended fan-out sends two calls that are not at once


def _reach(fault: Fault, ledger: Ledger) -> float:
    """Trims lose only history, which is less of what calls read once turns are shorter or the shared text is longer."""
    if fault.cause in SELDOM_CAUSES and (before := _new_share(fault.baseline)):
        return min(1, _new_share([ledger]) / before)
    return exposure(fault.cause, fault.baseline, ledger)


def _broken(fault: Fault, situations: Collection[int], repairs: Collection[str] = ()) -> Broken:
    """By it alone, once those other faults are repaired."""
    lines = [
        (*one.broken[:2], one.broken[2 + row_number(one.causes, frozenset(repairs) - {fault.cause})])
        for one in Account(fault.baseline).bills.values()
        if one.broken and fault.cause in one.causes and one.situation in situations
    ]
    return Broken(*map(sum, zip(*lines, strict=True)))


def _cuts_history(fault: Fault) -> bool:
    """As trims do, and also edits such as the clearing of old tool results."""
    trims = total_of(added_turns(fault.baseline).values()).trims
    return (
        fault.cause in CAUSES
        and CAUSES[fault.cause].part == "history"
        and 2 * trims > _broken(fault, [CONTINUES]).calls
    )


def _window_of(fault: Fault, repairs: set[str]) -> Window:
    return Window(added_turns(fault.baseline), _broken(fault, [CONTINUES], repairs), _portion(fault))


def _waited_share(ledger: Ledger, account: Account, policy: Policy, column: int) -> float:
    """Of what first calls would have read under the old breakpoints."""
    reads = sum(account.within(one).row(())[_READS + column] for one in _OPENINGS)
    return min(1, ledger.waited[(policy.shared or policy.end) == LONG] / reads) if ledger.waited and reads else 0


def _share_of_waits(fault: Fault) -> float:
    """That which is owed to its fix. Some fan-outs may have waited all along, and some text was warm anyway."""
    account = Account(fault.baseline)
    lost = account.row(account.causes)[-2] - account.row(account.causes - {fault.cause})[-2]
    waited = sum(one.waited[2 + (LONG in account.sent)] for one in fault.baseline if one.waited)
    return lost / (lost + waited + _broken(fault, _OPENINGS).read or 1)


def _portion(fault: Fault) -> float:
    return fault.portion * (1 + fault.later_calls / fault.calls)


def _new_share(ledgers: Sequence[Ledger]) -> float:
    """The tokens that later turns add, over those that they could read."""
    account = Account(ledgers).within(CONTINUES)
    *_, read, sent = account.row(account.causes)
    return (sent - read) / (read or 1)


def _cold_share(ledgers: Sequence[Ledger]) -> float:
    warm = sum(
        calls for one in ledgers for limit, calls in zip(PAUSE_LIMITS, one.pauses, strict=False) if limit <= one.ttls[0]
    )
    account = Account(ledgers)
    return (account.calls_with("") - warm) / max(1, account.within(OPENS).calls_with(""))


def _premium(ledgers: Sequence[Ledger], policy: Policy, situation: int) -> float:
    """What a token costs more when it is missed than when it is read."""
    ttl = (policy.end or policy.shared) if situation == CONTINUES else (policy.shared or policy.end)
    return sum(one.premiums[ttl == LONG] for one in ledgers) / (sum(one.replayed_tokens for one in ledgers) or 1)


def _lost_shares(fault: Fault, earlier: Sequence[Fault]) -> dict[int, float]:
    """By situation, the share of reads that it took once the earlier faults were out of the way."""
    whole, repaired = Account(fault.baseline), {one.cause for one in earlier} - {fault.cause}
    alike = sum(one.portion for one in earlier if (one.cause, one.releases) == (fault.cause, fault.releases))
    shares, portion = {}, _portion(fault)
    for situation in _SITUATIONS:
        before, after = (whole.within(situation).row(repairs) for repairs in (repaired, {*repaired, fault.cause}))
        reads = before[-2] + min(1, alike + fault.portion) * (after[-2] - before[-2])
        if worth := reads * _premium(fault.baseline, whole.sent, situation):
            shares[situation] = max(0, min(1, portion * (before[AS_SENT] - after[AS_SENT]) / worth))
    return dict.fromkeys(_OPENINGS, shares.get(OPENS, 0.0)) | {CONTINUES: 0.0} | shares


def _share_borne(fault: Fault, repairs: set[str]) -> dict[int, float]:
    """By situation, its calls' bill over that under their usual policy. Some may have had a better one all along."""
    whole = Account(fault.baseline)
    column = POLICIES.index(whole.sent)
    rows = {situation: whole.within(situation).row(repairs) for situation in _SITUATIONS if whole.shares[column] < 1}
    return {situation: row[AS_SENT] / row[column] for situation, row in rows.items() if row[AS_SENT] < row[column]}


def _out_of_place(fault: Fault, repairs: set[str]) -> dict[int, float]:
    """Likewise for breakpoints that did worse than the policy nearest to them."""
    whole, shares = Account(fault.baseline), {}
    column = POLICIES.index(whole.sent)
    for situation in _SITUATIONS:
        row = whole.within(situation).row(repairs)
        worth = row[_READS + column] * _premium(fault.baseline, whole.sent, situation)
        shares[situation] = max(0, min(1, (row[AS_SENT] - row[column]) / worth)) if worth else 0
    return shares
