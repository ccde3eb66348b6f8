"""Proves that a finding has had enough chances to show and has not, as things stand or as they stood."""

import sys
from collections import Counter
from collections.abc import Sequence
from copy import copy
from datetime import datetime, timedelta
from operator import attrgetter

from django.db.models import Max
from msgspec.structs import replace

from ingest.models import Call, Finding, Project
from ingest.storage import chances, ledgers
from ingest.storage.chances import Sampled
from ingest.storage.fixes import Place, place_of
from prefixwatch.engine import (
    BASELINE_HOURS,
    History,
    SeenCall,
    has_become_seldom,
    has_cause,
    has_had_its_chances,
    has_merely_left,
    replay_calls,
)
from prefixwatch.schema.causes import SELDOM_CAUSES
from prefixwatch.schema.fault import Fault
from prefixwatch.schema.ledger import Ledger
from prefixwatch.times import HOUR_MICROS, from_micros, to_micros

HOURLY_DAYS = 2
_ALWAYS_CHECKED_UP_TO, _GROWTH = 1000, 1.25
"""A finding that stays in doubt for longer than so many calls is checked each time that they have grown so much."""
_MOSTLY = 0.8
_SUCCESSION, _CALLS_BETWEEN = timedelta(days=1), 30


class Prover:
    """For one environment, agent and provider, from the ledgers of these hours that end before `until_micros`."""

    def __init__(
        self, project_id: int, place: Place, hours: range, calls: chances.LedgerCalls, until_micros: int = sys.maxsize
    ) -> None:
        self._project_id, self._place, self._hours, self._calls = project_id, place, hours, calls
        self._until_micros = until_micros
        self.checked: dict[int, int] = {}
        """The new `calls_when_checked` of findings."""

    def fault(self, history: History, finding: Finding, others: Sequence[Finding], not_before: int) -> Fault | None:
        """The history is without the bystanders of the finding's cause."""
        if history.extra_until and history.extra_until < (self._hours.stop - 24 * HOURLY_DAYS) * HOUR_MICROS:
            history = self._by_hour(finding.cause, history.extra_until)  # a day's ledger hides a handover
        went_on_until = _end_of_successors(finding, others, history) if finding.pk else 0
        not_before = max(not_before, went_on_until)
        if finding.kind == Finding.Kind.OPPORTUNITY:
            fault = self._fixed_step(history, finding.cause, not_before)
        else:
            fault = self._fixed_loss(history, finding, not_before)
            if not fault and finding.cause in SELDOM_CAUSES:
                fault = self._made_seldom(history, finding, not_before)
        if fault and went_on_until:  # the saving is its last successor's
            fault = replace(fault, portion=0, promised_usd=0)
        return fault and history.with_what_came_along(fault.not_fixed_before(not_before))

    def past_fault(
        self, finding: Finding, others: Sequence[Finding], last_micros: int, not_before: int
    ) -> Fault | None:
        """As it stood at `until_micros`, having last shown at about `last_micros`."""
        then, *alike = (self._as_it_stood(one) for one in [finding, *others] if one.cause == finding.cause)
        if not then:
            return None
        return self.fault(self._by_hour(finding.cause, last_micros), then, [*filter(None, alike)], not_before)

    def _as_it_stood(self, finding: Finding) -> Finding | None:
        if finding.kind == Finding.Kind.OPPORTUNITY:
            return finding
        sightings = Call.objects.filter(finding=finding, charted_micros__lt=self._until_micros)
        if not (last := sightings.aggregate(last=Max("charted_micros"))["last"]):
            return None
        finding = copy(finding)
        finding.last_seen, finding.calls_when_checked = from_micros(last), 0
        return finding

    def _fixed_step(self, history: History, cause: str, not_before: int) -> Fault | None:
        if not (rough := history.fixed_step(cause, not_before)):
            return None
        history = self._by_hour(cause, rough.last_seen_micros)
        fault = history.fixed_step(cause, not_before)
        return None if fault and self._has_merely_left(history, fault) else fault

    def _has_merely_left(self, history: History, fault: Fault) -> bool:
        first, last = min(one.first_micros for one in fault.baseline), fault.last_seen_micros
        first_half = range(first, (first + last) // 2 + 1)  # its fix may roll out in the second
        before = chances.first_calls(Project.objects.get(pk=self._project_id), fault.baseline, first_half)
        after = chances.tags_of_some(self._project_id, history.since(last), range(last + 1, sys.maxsize))
        return has_merely_left(fault.cause, before, after)

    def _made_seldom(self, history: History, finding: Finding, not_before: int) -> Fault | None:
        if not (fault := self._fixed_step(history, finding.cause, not_before)):
            return None
        last, quiet_since = fault.last_seen_micros, max(fault.last_seen_micros, not_before)
        before = chances.sample(finding, history.baseline(fault.releases, 0, last), range(last + 1))
        after = chances.sample(finding, later := history.since(quiet_since), range(quiet_since + 1, sys.maxsize))
        is_seldom = has_become_seldom(
            _without_resets(before), _without_resets(after), are_large=sum(one.large_trims for one in later) > 0
        )
        return replace(fault, is_seldom_now=True) if is_seldom else None

    def _fixed_loss(self, history: History, finding: Finding, not_before: int) -> Fault | None:
        last = to_micros(finding.last_seen)
        quiet_since, checked = max(last, not_before), finding.calls_when_checked
        calls = round(history.calls_since(quiet_since))
        if not calls or (_ALWAYS_CHECKED_UP_TO < checked <= calls < _GROWTH * checked):
            return None
        if max(calls, checked) > _ALWAYS_CHECKED_UP_TO:
            self.checked[finding.pk] = calls
        if chances.is_too_rare(finding):
            return None
        after = chances.sample(finding, history.since(quiet_since), range(quiet_since + 1, sys.maxsize))
        scale = max(1, calls / len(after)) if after and calls > _ALWAYS_CHECKED_UP_TO else 1
        if hidden := [one for one in after if one.call.shows]:
            last = quiet_since = hidden[-1].micros
            after, scale = [one for one in after if one.micros > last], 1
        if not after:
            return None
        sightings = chances.latest_sightings(finding)
        releases = {own for _, own, other in chances.with_releases_compared(sightings) if own == other}
        releases |= {release for release, count in Counter(one.release for one in hidden).items() if count > 1}
        earlier = chances.sample(finding, history.baseline(releases, 0, last), range(last + 1))
        earlier, after = _under_its_tags(finding, earlier, after)
        before = [one.call for one in earlier]
        if not has_had_its_chances(before, [one.call for one in after], scale):
            return None
        history = self._by_hour(finding.cause, last)
        first = min(to_micros(finding.first_seen), next(one.micros for one in earlier if one.call.shows))
        baseline = history.baseline(releases, first, last)
        if not (baseline and history.outlasts_gaps(baseline, lambda one: has_cause(one, finding.cause), quiet_since)):
            return None
        in_place = has_had_its_chances(before, [one.call for one in after if one.release in releases], scale)
        portion = _portion(finding, baseline)
        baseline, saves_from = self._without_mended_calls(baseline, first, last) if in_place else (baseline, 0)
        fault = history.fault(finding.cause, baseline, last, in_place=in_place, portion=portion)
        return fault.not_fixed_before(saves_from)

    def _without_mended_calls(self, baseline: list[Ledger], first: int, last: int) -> tuple[list[Ledger], int]:
        """The fault's last hour may hold some. If the other hours are too few to go by, its calls are replayed anew.

        Also gives when the saving may begin. Calls that came before the fault in a busy hour must not count as mended.
        """
        whole = [one for one in baseline if one.last_micros <= last]
        if len(whole) == len(baseline) or sum(one.calls for one in whole) >= chances.MOST_REPLAYED:
            return whole, 0
        project, start, saves_from = Project.objects.get(pk=self._project_id), baseline[0].first_micros, 0
        calls = chances.first_calls(project, baseline, range(start, last + 1))
        if len(calls) == chances.MOST_REPLAYED:
            calls = chances.first_calls(project, baseline, range(max(start, first), last + 1))
            saves_from = max(one.last_micros for one in baseline) + 1
        return [*replay_calls(calls)] or baseline, saves_from

    def _by_hour(self, cause: str, last_seen_micros: int) -> History:
        """A day's ledger may hold calls from both sides of a fix."""
        day = last_seen_micros // HOUR_MICROS // 24 * 24
        start, end = day - BASELINE_HOURS, min(day + 48, self._hours.stop)
        stretches = [(24, self._hours.start, start), (1, start, end), (24, end, self._hours.stop)]
        found = ledgers.read([self._project_id], stretches)[self._project_id]
        own = [one for one in found if place_of(one) == self._place and one.last_micros < self._until_micros]
        return History(own).without_bystanders(cause, self._calls)


def _without_resets(sample: Sequence[Sampled]) -> list[SeenCall]:
    """A trim is no finding once the cache has expired, so a longer TTL would make trims seem more frequent."""
    resets = Call.objects.filter(verdict="reset").only("pk").in_bulk([one.id for one in sample])
    return [one.call for one in sample if one.id not in resets]


def _end_of_successors(finding: Finding, others: Sequence[Finding], history: History) -> int:
    """Its cause may have gone on under another subject as it ended under this one, as when a tool is renamed."""
    end = finding.last_seen
    for other in sorted((one for one in others if one.cause == finding.cause), key=attrgetter("first_seen")):
        if _midway(finding) < other.first_seen <= end + _SUCCESSION and _midway(other) > finding.last_seen:
            between = history.calls_since(to_micros(end)) - history.calls_since(to_micros(other.first_seen))
            end = max(end, other.last_seen) if between < _CALLS_BETWEEN else end
    return to_micros(end) if end > finding.last_seen else 0


def _midway(finding: Finding) -> datetime:
    return finding.first_seen + (finding.last_seen - finding.first_seen) / 2


def _under_its_tags(
    finding: Finding, earlier: list[Sampled], after: list[Sampled]
) -> tuple[list[Sampled], list[Sampled]]:
    """A fault that one customer's calls had, while others' ran beside them, is not fixed when that customer leaves."""
    first, midway = (
        to_micros(finding.first_seen),
        to_micros(_midway(finding)),
    )  # its fix may roll out in the second half
    own = chances.sets_with_its_tags(finding, {one.tag_set for one in (*earlier, *after)})
    during = [one.tag_set in own for one in earlier if first <= one.micros <= midway]
    if sum(during) >= _MOSTLY * len(during):  # such a tag may as well name the version that had it
        return earlier, after
    return [one for one in earlier if one.tag_set in own], [one for one in after if one.tag_set in own]


def _portion(finding: Finding, baseline: Sequence[Ledger]) -> float:
    """Of what all the findings with its cause lost."""
    if not (finding.subject and (lost := sum(one.lost_usd.get(finding.cause, 0) for one in baseline))):
        return 1
    hours, releases = {one.hour for one in baseline}, {one.release for one in baseline}
    rollups = finding.rollups.filter(by_capability=False, span=1, hour__in=hours, series__release__in=releases)
    return min(1, sum(rollups.values_list("usd", flat=True)) / lost)
