"""Finds, in one agent's ledgers, the steps of its plan that have been carried out, and those that have been undone."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from prefixwatch.engine.chances import are_enough, outlasts, outlasts_gaps
from prefixwatch.engine.replay.bystanders import Calls, bystanders_of
from prefixwatch.engine.replay.choices import STRAY, Account
from prefixwatch.engine.replay.evidence import chances_of, has_other_traffic, is_one_off, pays
from prefixwatch.engine.replay.merging import merged
from prefixwatch.engine.replay.planner import make_plan
from prefixwatch.engine.replay.realised import exposure, with_what_came_along
from prefixwatch.engine.replay.showing import FEWEST_CALLS, Steps, is_back, policies_in
from prefixwatch.engine.replay.succession import count_calls, ran_as_extra, share_after
from prefixwatch.engine.replay.worth import has_cause, is_worthwhile, weight_in
from prefixwatch.schema.causes import POLICY_CAUSES, SELDOM_CAUSES
from prefixwatch.schema.fault import Bystanders, Fault
from prefixwatch.schema.ledger import AS_SENT, POLICIES, Ledger
from prefixwatch.times import DAY_MICROS, HOUR_MICROS

BASELINE_HOURS = 7 * 24
_MOSTLY = 0.8
_MOST_COMEBACKS, _ROLLED_BACK_AFTER_CALLS = 8, 30
_NOBODY = Bystanders()
_SHORTEST_SILENCE_MICROS = HOUR_MICROS // 12
_WITHDRAWN_AFTER_MICROS = 8 * 24 * HOUR_MICROS
"""By then a weekly job has run again."""


class History(Steps):
    """The ledgers of one environment, agent and provider."""

    def __init__(
        self, ledgers: Sequence[Ledger], bystanders: Bystanders = _NOBODY, *, is_withdrawn: bool = False
    ) -> None:
        """`is_withdrawn`: a job or a canary is gone, which the like program's calls prove though they save nothing."""
        self._with_bystanders = ledgers
        left_out = replace(bystanders, releases=(), all_but=None) if is_withdrawn else bystanders
        super().__init__([one for one in ledgers if one not in left_out])
        self._bystanders = bystanders
        self.extra_until: int | None = None
        """When the fault last showed, if it was a job's or a canary's."""

    def without_bystanders(self, cause: str, calls: Calls) -> "History":
        """The calls by which a fix of this cause is proved."""
        is_step = cause in POLICY_CAUSES or cause == "varying_first"
        faulty = self.showing(cause) if is_step else [one for one in self.ledgers if has_cause(one, cause)]
        if not faulty or (found := bystanders_of(faulty, self.ledgers, calls)) == self._bystanders:
            return self
        own = History(self.ledgers, found)
        if found.all_but and self.since(max(one.last_micros for one in own.ledgers) + _WITHDRAWN_AFTER_MICROS):
            own = History(self.ledgers, found, is_withdrawn=True)
        own.extra_until = max(one.last_micros for one in faulty) if found.all_but else None
        return own

    def since(self, micros: int) -> list[Ledger]:
        return [ledger for ledger in self.ledgers if ledger.last_micros > micros]

    def baseline(self, releases: Collection[str], first_micros: int, last_micros: int) -> list[Ledger]:
        start = max(first_micros, last_micros - BASELINE_HOURS * HOUR_MICROS)
        return [one for one in self.since(start - 1) if one.first_micros <= last_micros and one.release in releases]

    def outlasts_gaps(self, baseline: Sequence[Ledger], shows: Callable[[Ledger], bool], last_micros: int) -> bool:
        hours: defaultdict[str, defaultdict[int, list[Ledger]]] = defaultdict(lambda: defaultdict(list))
        for ledger in baseline:
            hours[ledger.release][ledger.hour].append(ledger)
        quiet, whole = self.calls_since(last_micros), History(self._with_bystanders)
        return all(
            outlasts_gaps(((any(map(shows, hour)), count_calls(hour)) for hour in own.values()), quiet)
            and whole._outlasts_absences(own, last_micros)
            for own in hours.values()
        )

    def _outlasts_absences(self, hours: Mapping[int, Sequence[Ledger]], last_micros: int) -> bool:
        """A release that gave way to others and came back once was rolled back to. One that did so twice is a job."""
        absences = (
            self.calls_since(max(one.last_micros for one in own)) - self.calls_since(later[0].first_micros - 1)
            for (hour, own), (next_hour, later) in pairwise(hours.items())
            if next_hour > hour + 1
        )
        return outlasts(sorted([0, 0, *absences])[-2], self.calls_since(last_micros))

    def calls_since(self, micros: int) -> float:
        return sum(one.calls * share_after(one, micros) for one in self.ledgers)

    def fault(
        self, cause: str, baseline: Sequence[Ledger], last_micros: int, *, in_place: bool, portion: float = 1
    ) -> Fault:
        """`in_place`: the releases that had it went on without it, so no later one is to be credited."""
        releases, later = {one.release for one in baseline}, self.since(last_micros)
        new = [one for one in later if one.release not in releases]
        first = later[0] if in_place or not new else new[0]
        arrival = next(one.first_micros for one in self.ledgers if one.release == first.release)
        is_rollout = first.release not in releases and arrival > baseline[0].first_micros
        # A plan promises only what the provider has shown, for which calls that all miss give it no occasion.
        earlier = [_reads_alone(one) for one in self.ledgers if one.last_micros < baseline[0].first_micros]
        promised = _promised(baseline, cause) or _promised([*baseline, *earlier], cause)
        ran_without = count_calls([one for one in earlier if one.release == first.release]) >= FEWEST_CALLS
        return Fault(
            cause=cause,
            baseline=[
                replace(one, sketch=None, long_sketch=None, examples={}) for one in merged(baseline, sys.maxsize)
            ],
            portion=portion,
            promised_usd=portion * promised,
            releases=tuple(sorted(releases)),
            last_seen_micros=last_micros,
            fixed_in=first.release,
            fixed_micros=arrival if is_rollout else max(first.first_micros, last_micros + 1),
            bystanders=self._bystanders,
            is_burst=ran_without and first.release in releases and last_micros - baseline[0].first_micros < DAY_MICROS,
        )

    def fixed_step(self, cause: str, not_before: int = 0) -> Fault | None:
        """The step's fault, if the calls since `not_before` and since it last showed prove it gone."""
        if not (showing := self.showing(cause)):
            return None
        shown, last = set(map(id, showing)), max(one.last_micros for one in showing)
        around = self.baseline({one.release for one in showing}, showing[0].first_micros, last)
        baseline = [one for one in around if id(one) in shown] if cause in POLICY_CAUSES else around
        last_seen = max(last, self._last_under_policy_of(baseline, cause) if cause in POLICY_CAUSES else 0)
        *earlier, final = baseline
        goes_on = any(one.release == final.release for one in self.since(last))
        # The fix may have come within the final hour. Trims are counted one by one, so that hour is safe to credit.
        is_mixed = cause in SELDOM_CAUSES or weight_in([final], cause) < _MOSTLY * weight_in(earlier, cause)
        if earlier and goes_on and is_mixed:
            baseline, last = earlier, max(one.last_micros for one in earlier)
        quiet_since = max(last_seen, not_before)
        if not (after := self.since(quiet_since)):
            return None

        def is_proved_by(ledgers: Sequence[Ledger]) -> bool:
            shown, before, chances_in = chances_of(cause, baseline)
            counts = (
                chances_in(one) * exposure(cause, baseline, one) * share_after(one, quiet_since) for one in ledgers
            )
            return are_enough(shown, before, sum(counts))

        if not (is_proved_by(after) and self.outlasts_gaps(around, lambda one: id(one) in shown, quiet_since)):
            return None
        in_place = is_proved_by([one for one in after if one.release in {old.release for old in baseline}])
        fault = replace(self.fault(cause, baseline, last, in_place=in_place), last_seen_micros=last_seen)
        if has_other_traffic(fault, after):
            return None
        if cause in POLICY_CAUSES:
            fault = replace(fault, policy=_new_policy(Account(baseline), Account(after)))
        return fault if fault.promised_usd and pays(fault, after) and not is_one_off(fault, baseline) else None

    def with_what_came_along(self, fault: Fault) -> Fault:
        return with_what_came_along(fault, self.since(fault.last_seen_micros))

    def return_of(self, fault: Fault, is_excused: Callable[[Ledger], bool]) -> int | None:
        """When a step that had been carried out showed again."""
        later = [one for one in self.ledgers if one.first_micros > fault.last_seen_micros and not is_excused(one)]
        news = Steps(later).showing(fault.cause)
        if not is_back(fault, news):
            return None
        # The fix's own first calls may seem to have it, after those that did.
        own = [one for one in news if one.release == fault.fixed_in]
        others = [one for one in news if one.release != fault.fixed_in]
        return (news if is_back(fault, own) else others or news)[0].first_micros

    def rollback_of(self, fault: Fault) -> int | None:
        """When the old releases took all the traffic again, as they do not while they are being replaced."""
        fixed_until = max((one.last_micros for one in self.ledgers if fault.is_fixed_in(one)), default=None)
        calls = History(self.ledgers, fault.bystanders).calls_since(fixed_until) if fixed_until else 0
        return fixed_until + 1 if fixed_until and calls >= _ROLLED_BACK_AFTER_CALLS else None

    def disproves(self, fault: Fault, calls: Calls) -> bool:
        """Whether the old releases, by running again, have shown themselves a job that the fix never replaced."""
        old = [one for one in self.ledgers if one.release in fault.old_releases]
        others = [one for one in self.ledgers if one.release not in fault.old_releases]
        new = [one for one in others if one.release == fault.fixed_in or one not in fault.bystanders]
        has_first_run = old and old[0].first_micros <= min(one.first_micros for one in fault.baseline)
        return bool(has_first_run) and ran_as_extra(old, new, calls)

    def comebacks(self, showing: Sequence[Ledger], since_micros: int) -> list[tuple[int, int]]:
        """After each of a fault's longest silences that ended since then: when its first and last ledger began."""
        found, longest = [], defaultdict[str, int](int)
        for last, ledger in pairwise(showing):
            if ledger.first_micros > max(since_micros, last.last_micros + _SHORTEST_SILENCE_MICROS):
                quiet = [one for one in self.since(last.last_micros) if one.first_micros < ledger.first_micros]
                if outlasts(longest[last.release], count_calls(quiet)):
                    found.append((count_calls(quiet), ledger.first_micros))
                own = count_calls([one for one in quiet if one.release == last.release])
                longest[last.release] = max(longest[last.release], own)
        starts = sorted(micros for _, micros in sorted(found)[-_MOST_COMEBACKS:])
        return [
            (start, max(one.first_micros for one in showing if one.first_micros < following))
            for start, following in pairwise([*starts, sys.maxsize])
        ]

    def _last_under_policy_of(self, baseline: Sequence[Ledger], cause: str) -> int:
        """Up to when calls had the old breakpoints beside the new ones, and paid for it."""
        old, later = POLICIES.index(Account(baseline).sent), self.since(baseline[-1].last_micros)
        if not later or POLICIES.index(Account(later[-1:]).sent) == old:
            return 0
        usual = {way for one in baseline for way in policies_in(one)} - {old}
        beside = [one for one in later if old in policies_in(one) and not usual and is_worthwhile(one, cause)]
        return max((one.last_micros for one in beside), default=0)


def _promised(ledgers: Sequence[Ledger], cause: str) -> float:
    return sum(step.saving_usd for step in make_plan(ledgers).steps if step.cause == cause)


def _reads_alone(ledger: Ledger) -> Ledger:
    return replace(ledger, bills=[], lost_usd={}, policies=[0] * len(POLICIES))


def _new_policy(before: Account, after: Account) -> int:
    """The one that has gained the most, as other calls may rightly have kept theirs.

    If it would not have paid for all of them, the best one stands for the mixture.
    """
    gains = [now - then for then, now in zip(before.shares, after.shares, strict=True)]
    policy = gains.index(max(gains)) if max(gains) > STRAY else POLICIES.index(after.sent)
    row = before.row(before.causes)
    return row.index(min(row[:AS_SENT])) if after.shares[policy] < 1 and row[policy] > row[AS_SENT] else policy
