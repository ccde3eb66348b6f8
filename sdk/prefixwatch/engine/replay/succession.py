"""Tells from the times of calls whether a release replaced others, or ran next to them as a job or a canary does."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Protocol

from prefixwatch.schema.ledger import Ledger
from prefixwatch.times import HOUR_MICROS

_MOST_PROBES, _MOST_RUNS = 9, 3
_FEWEST_EXPECTED = 5
"""With fewer calls due in some time, their absence shows nothing."""
_BETWEEN_RUNS_MICROS = 6 * HOUR_MICROS
_NEXT_RUN_MICROS = 26 * HOUR_MICROS
"""By then a daily job has run again."""
_FAR_BUSIER, _ALMOST_AS_LONG = 4, 0.75


class CallTimes(Protocol):
    def has_any(self, ledger: Ledger, times: range) -> bool: ...


def share_after(ledger: Ledger, micros: int) -> float:
    """Of its calls, if they came evenly."""
    if not ledger.first_micros <= micros < ledger.last_micros:
        return ledger.first_micros > micros
    return (ledger.last_micros - micros) / (ledger.last_micros - ledger.first_micros)


def count_calls(ledgers: Sequence[Ledger]) -> int:
    return sum(one.calls for one in ledgers)


def ran_beside(own: Sequence[Ledger], others: Collection[Ledger], calls: CallTimes) -> bool:
    """Whether the others' calls went on in the middle of the ledgers that hold most of these calls."""
    probed = own[:: len(own) // _MOST_PROBES + 1]

    def goes_on(ledger: Ledger, times: range) -> bool:
        """A ledger also spans a pause, such as that between a deploy and its rollback. A sparse one cannot show it."""
        if not _overlaps(ledger, times):
            return False
        expected = ledger.calls * (share_after(ledger, times.start) - share_after(ledger, times.stop))
        return expected < _FEWEST_EXPECTED or calls.has_any(ledger, times)

    middles = [(one, _middle(one.first_micros, one.last_micros)) for one in probed]
    beside = [one for one, times in middles if any(goes_on(other, times) for other in others)]
    return 2 * count_calls(beside) > count_calls(probed)


def ran_as_extra(own: Sequence[Ledger], others: Sequence[Ledger], calls: CallTimes) -> bool:
    """Whether the latest of these releases came on top of older ones, rather than in their place. Both are in order.

    Nothing may be older than a job's first run, and the stragglers of a replaced release are too few to count.
    """
    runs = _runs(own, others)
    latest = {one.release for one in runs[-1]}
    runs = sorted((run for run in runs if any(one.release in latest for one in run)), key=count_calls)[-_MOST_RUNS:]
    return 3 * sum(count_calls(run) for run in runs if _is_extra(run, others, calls)) >= sum(map(count_calls, runs))


def successors(ledgers: Sequence[Ledger], since_micros: int) -> dict[str, bool]:
    """For each release that arrived after that time: whether all those then running outlasted it by over a day,
    and did not give way to it later, as they do to a canary that is promoted.
    """
    releases, found = _by_release(ledgers), {}
    arrivals = {release: own for release, own in releases.items() if own[0].first_micros > since_micros}
    for release, own in arrivals.items():
        start, others = own[0].first_micros, [one for name, its in releases.items() if name != release for one in its]
        running = {one.release for one in others if _overlaps(one, range(start - _NEXT_RUN_MICROS, start))}
        is_outlasted = min((_end(releases[name]) for name in running), default=0) > start + _NEXT_RUN_MICROS
        found[release] = is_outlasted and not _took_over(own, [one for one in others if one.release in running], others)
        if found[release]:
            del releases[release]  # or it would hold back its own successor
    return found


def comes_with_another(some: Sequence[Ledger], ledgers: Sequence[Ledger]) -> bool:
    """Whether these ledgers of a release are from while another one ran, and it ran without that before and after."""
    releases, hours = _by_release(ledgers), {one.hour for one in some}
    rest = {one.hour for one in releases.pop(some[0].release)} - hours
    for its in releases.values() if rest and min(rest) < min(hours) else ():
        shared = {one.hour + later for one in its for later in (0, 1)}  # entries outlast their hour
        if 2 * len(hours & shared) > len(hours) and max(rest - shared, default=0) > min(hours):
            return True
    return False


def _runs(own: Sequence[Ledger], others: Sequence[Ledger]) -> list[list[Ledger]]:
    """Cut at each long pause in which others went on."""
    runs, end = [[own[0]]], own[0].last_micros
    for ledger in own[1:]:
        pause = _middle(end, ledger.first_micros)
        if ledger.first_micros - end > _BETWEEN_RUNS_MICROS and any(_overlaps(one, pause) for one in others):
            runs.append([])
        runs[-1].append(ledger)
        end = max(end, ledger.last_micros)
    return runs


def _is_extra(run: Sequence[Ledger], others: Sequence[Ledger], calls: CallTimes) -> bool:
    start, end = run[0].first_micros, _end(run)
    going_on = [its for its in _by_release(others).values() if its[0].first_micros < start < _end(its)]
    if not (older := [one for its in going_on for one in its]):
        return False
    if ran_beside(run, others, calls):
        return not _took_over(run, older, others)
    # A release that stands in for another until a rollback has that one's traffic, and silences it out of hours.
    is_busier = max(map(_calls_an_hour, run)) >= _FAR_BUSIER * max(map(_calls_an_hour, older))
    return _end(older) > end and (is_busier or _fell_in_a_usual_pause(start, end, others))


def _took_over(run: Sequence[Ledger], older: Sequence[Ledger], others: Sequence[Ledger]) -> bool:
    """Whether the older releases were down to stragglers for good, well before any other one was there."""
    start, releases = run[0].first_micros, {one.release for one in older}
    usual = max((_calls_an_hour(one) for one in older if _overlaps(one, range(start - HOUR_MICROS, start))), default=0)
    last_busy = max(one.last_micros for one in older if _FAR_BUSIER * _calls_an_hour(one) > usual)
    newer = (
        one.first_micros for one in others if one.last_micros > max(start, last_busy) and one.release not in releases
    )
    missing_calls = usual * (min([_end(run), *newer]) - last_busy) / HOUR_MICROS
    return missing_calls >= 2 * _FEWEST_EXPECTED


def _fell_in_a_usual_pause(start: int, end: int, others: Sequence[Ledger]) -> bool:
    """As a nightly job does beside a service that is idle at night."""
    longest = last = 0
    for ledger, later in pairwise(others):
        last = max(last, ledger.last_micros)
        pause = later.first_micros - last
        if later.first_micros > (start + end) // 2:
            return pause > 2 * (end - start) and longest >= _ALMOST_AS_LONG * pause
        longest = max(longest, pause)
    return False


def _by_release(ledgers: Sequence[Ledger]) -> dict[str, list[Ledger]]:
    found = defaultdict(list)
    for ledger in ledgers:
        found[ledger.release].append(ledger)
    return found


def _calls_an_hour(ledger: Ledger) -> float:
    return ledger.calls / max(1, (ledger.last_micros - ledger.first_micros) / HOUR_MICROS)


def _end(ledgers: Sequence[Ledger]) -> int:
    return max(one.last_micros for one in ledgers)


def _middle(first: int, last: int) -> range:
    return range(first + (last - first) // 4, last - (last - first) // 4 + 1)


def _overlaps(ledger: Ledger, times: range) -> bool:
    return ledger.last_micros >= times.start and ledger.first_micros < times.stop
