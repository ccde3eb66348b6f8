"""What fixes have saved: the calls since, priced as they would have been with the faults, less what they cost.

The replay has those calls' bill under the old breakpoints, and what fan-outs read by waiting. Histories are cut as the
old window cut them: see `windows`. Any other fault is taken to break each kind of prompt as often as it did,
and at the same place: see `breaks` and `counterparts`. All is at today's prices, so a new model or a shorter prompt
is no saving.
"""

from collections.abc import Collection, Sequence
from math import prod

from msgspec.structs import replace

from prefixwatch.engine.replay.breaks import Break, Broken, Shortening
from prefixwatch.engine.replay.choices import STRAY, Account, row_number
from prefixwatch.engine.replay.counterparts import ByKind, Counterparts, by_kind
from prefixwatch.engine.replay.fan_outs import waits_in
from prefixwatch.engine.replay.keeping import makes_longer
from prefixwatch.engine.replay.merging import added_turns, total_of
from prefixwatch.engine.replay.shapes import total_in
from prefixwatch.engine.replay.windows import Window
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
    SHORT,
    Ledger,
    Policy,
)

_OPENINGS = (OPENS, OPENS_AT_ONCE)
_SITUATIONS = (*_OPENINGS, CONTINUES)
_EDIT, _TRIM = "system.edited", "history.trimmed"
_READS = AS_SENT + 1
"""Where the tokens read begin in a row of bills."""


class Counterfactual:
    """Of one agent's faults, which are priced together: two that each lose everything lose it once."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        """They come in the order in which they were fixed."""
        self._faults = faults
        along = [replace(one, cause=one.came_with[0], policy=one.came_with[1]) for one in faults if one.came_with]
        along = [one for one in along if all(_subject(one) != _subject(fault) for fault in faults)]
        in_policy = [fault for fault in (*faults, *along) if fault.policy is not None]
        in_text = [fault for fault in (*faults, *along) if fault.policy is None]
        causes = {fault.cause for fault in in_text}
        self._policy = Account(in_policy[0].baseline).sent if in_policy else None
        self._borne = _share_borne(in_policy[0], causes) if in_policy else {}
        self._advised = POLICIES[(in_policy and in_policy[-1].policy) or 0]
        # Ledgers of earlier releases have no turns and no waits, so their trims and fan-outs go by shares too.
        known = [fault for fault in in_text if fault.portion and any(one.turns for one in fault.baseline)]
        cuts, fan_outs = [*filter(_cuts_history, known)], [fault for fault in known if fault.cause == "concurrent"]
        edits = [fault for fault in known if fault.cause == _EDIT]
        self._histories = [_OldHistory(fault, causes) for fault in (*cuts[:1], *edits)]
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
        whole, kinds, saving = Account([ledger]), by_kind(ledger.turns), 0.0
        column = self._column(self._policy, whole) if self._policy else AS_SENT
        policy = self._policy or whole.sent
        for situation in _SITUATIONS:
            account = whole.within(situation)
            row, premium = account.row(unfixed), _premium([ledger], policy, situation)
            bill, reads = row[column] * self._borne.get(situation, 1), row[_READS + column]
            shared = row[_READS + POLICIES.index(Policy(policy.shared, NONE))] * ledger.needs_breakpoints
            dropped, kept = self._with_faults(ledger, kinds, situation, reads, shared)
            if situation != CONTINUES and self._waits:
                kept *= 1 - self._waits * _waited_share(ledger, whole, policy, column)
            # What would not have been sent is lost from the reads too, so it is taken off as if it were missed.
            bill -= dropped * (bill + reads * premium if policy.end else row[0])
            saving += bill + (1 - kept) * reads * premium - account.row(())[AS_SENT]
        saving = max(0, saving) if unfixed else saving  # the fault's own calls may have lost more than is usual
        return [saving * part for part in self._parts]

    def _with_faults(
        self, ledger: Ledger, kinds: ByKind, situation: int, reads: float, shared: float
    ) -> tuple[float, float]:
        """The share of these calls' tokens that would not have been sent, and of their reads that would be left.

        The `shared` reads owe nothing to the history, so a shorter one takes none of them.
        """
        if not reads and situation != CONTINUES:
            return 0, 1
        if not (every := total_in(ledger.turns, situation)).readable:
            return 0, prod(1 - loss.plain_share(ledger, situation) for loss in self._losses)
        dropped, kept, warmth = 0.0, 0.0, reads / every.readable
        for kind, turns in kinds.items():
            if (own := total_in(turns, situation)).readable:
                cuts = [one.cut(ledger, kinds, kind, warmth) for one in self._histories if situation == CONTINUES]
                cut = Shortening(*map(sum, zip(*cuts, strict=True)))
                left = 1 - cut.readable / own.kept if own.kept > 0 else 1
                shares = (loss.share(ledger, kinds, kind, situation, warmth, left) for loss in self._losses)
                dropped += cut.sent
                kept += (own.readable - min(cut.read, max(0, reads - shared)) / (warmth or 1)) * prod(
                    1 - share for share in shares
                )
        return dropped / (every.head + every.history), kept / every.readable

    def _column(self, old_policy: Policy, account: Account) -> int:
        """A breakpoint that has been lost since would have been lost anyway."""
        sent = self._advised if account.shares[POLICIES.index(self._advised)] > STRAY else account.sent
        marks = zip(old_policy, self._advised, sent, strict=True)
        return POLICIES.index(Policy(*(old if now or not fixed else NONE for old, fixed, now in marks)))


class _OldHistory:
    """Of a fault whose fix made histories longer."""

    def __init__(self, fault: Fault, repairs: set[str]) -> None:
        self._fault, self._kinds = fault, Counterparts(added_turns(fault.baseline))
        self._broken = _broken(fault, [CONTINUES], repairs)

    def cut(self, ledger: Ledger, kinds: ByKind, kind: int, warmth: float) -> Shortening:
        then, cut = self._kinds.counterpart(kind, kinds), Shortening()
        if self._fault.cause == _EDIT and total_in(then, CONTINUES).breaks:
            cut = Break(self._broken, then, kinds[kind], CONTINUES).repeated_text(warmth)
        elif self._fault.cause != _EDIT and total_in(then, CONTINUES).trims:
            cut = Window(then, self._broken).cut(kinds[kind], warmth, reads_spared=not ledger.needs_breakpoints)
        return Shortening(*(_portion(self._fault) * tokens for tokens in cut))


class _Loss:
    """The share of the reads that a fault took, by situation."""

    def __init__(self, fault: Fault, shares: dict[int, float]) -> None:
        self._fault, self._shares, self._kinds = fault, shares, Counterparts(turns := added_turns(fault.baseline))
        self._then = {one: (total_in(turns, one), _broken(fault, [one])) for one in _SITUATIONS}

    def plain_share(self, ledger: Ledger, situation: int) -> float:
        return self._shares[situation] and self._shares[situation] * _reach(self._fault, ledger)

    def share(self, ledger: Ledger, kinds: ByKind, kind: int, situation: int, warmth: float, left: float) -> float:
        """Of one kind's reads, if shorter histories have `left` that share of what it could read of them."""
        (every, broken), cause = self._then[situation], self._fault.cause
        if not (broken.calls and every.readable and (self._shares[situation] or cause == _EDIT)):
            return self.plain_share(ledger, situation)
        own = Break(broken, self._kinds.counterpart(kind, kinds), kinds[kind], situation)
        has_most_breaks = every.breaks / 2 <= broken.calls <= 2 * every.breaks
        part = own.old.breaks / every.breaks if has_most_breaks else own.old.readable / every.readable
        # The plan's share is net of the history that its own repair adds, so it suits only calls that still have edits.
        if situation == CONTINUES and cause == _EDIT and every.breaks and _EDIT not in ledger.lost_usd:
            return min(1, own.old.mean(_portion(self._fault) * part * broken.calls)) * own.share_of_reads(left, warmth)
        share = min(1, self._shares[situation] * part * every.readable / (own.old.readable or 1))
        return own.rescaled(share, left if situation == CONTINUES and not makes_longer(cause) else None)


def with_what_came_along(fault: Fault, after: Sequence[Ledger]) -> Fault:
    """A TTL decides what a fault in the text costs, and the reverse. Priced alone, one may save more than both did."""
    after = [one for one in after if one.release == fault.fixed_in and not fault.had(one)]
    then, now = (total_in(added_turns(side), CONTINUES) for side in (fault.baseline, after))
    trims_less = now.calls and 2 * now.mean(now.trims) < then.mean(then.trims)
    if fault.policy is not None and trims_less and Account(fault.baseline).calls_with(_TRIM):
        return replace(fault, came_with=(_TRIM, None))
    old, new = Account(fault.baseline).sent, Account(after).sent
    if fault.policy is None and {max(old), max(new)} == {SHORT, LONG}:
        return replace(fault, came_with=("expired", POLICIES.index(new)))
    return fault


def _subject(fault: Fault) -> str:
    return fault.cause if fault.policy is None else "breakpoints"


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


def _waited_share(ledger: Ledger, account: Account, policy: Policy, column: int) -> float:
    """Of what first calls would have read under the old breakpoints."""
    reads = sum(account.within(one).row(())[_READS + column] for one in _OPENINGS)
    waits = waits_in([ledger])
    return min(1, (waits.long if (policy.shared or policy.end) == LONG else waits.short) / reads) if reads else 0


def _share_of_waits(fault: Fault) -> float:
    """That which is owed to its fix. Some fan-outs may have waited all along, and some text was warm anyway."""
    account = Account(fault.baseline)
    lost = account.row(account.causes)[-2] - account.row(account.causes - {fault.cause})[-2]
    waits = waits_in(fault.baseline)
    waited = waits.prompt_long if LONG in account.sent else waits.prompt_short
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
