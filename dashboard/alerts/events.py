"""Rules that announce something once, and have nothing to recover from: a verified fix, and a costlier release."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import msgspec
from django.db import transaction
from django.db.models import Q

from dashboard.alerts import wording
from dashboard.alerts.announcing import announce_firing
from dashboard.alerts.causes import absolute
from dashboard.alerts.composing import message_of
from dashboard.alerts.models import Alert, Rule
from dashboard.formatting import finding_title, provider_name, realised
from ingest import queries
from ingest.models import Finding, Fix
from ingest.models.packing import digest_of
from prefixwatch.wording.amounts import dollars, percent

_NEWS_FOR, _RELEASE_WATCHED_FOR = timedelta(days=1), timedelta(days=7)
_COMPARED_WITHIN = timedelta(days=30)
_MOST_RELEASES, _MOST_LISTED = 5, 3
_GROWTH = 1.25
"""A release is judged again once its calls have grown so much."""


class News(NamedTuple):
    headline: str
    summary: str
    value: float
    url: str


class Event(NamedTuple):
    key: str
    at: datetime
    finding: Finding | None
    calls: float
    news: Callable[[], News | None]
    """None while there is nothing to tell."""


def events_of(rule: Rule, now: datetime, within: timedelta | None = None) -> Iterator[Event]:
    """By default, those that are still news."""
    if rule.kind == Rule.Kind.FIXED:
        return _fixes(rule, now - within if within else max(rule.created_at, now - _NEWS_FOR))
    since = now - within if within else max(rule.created_at - _NEWS_FOR, now - _RELEASE_WATCHED_FOR)
    return _releases(rule, since, now)


def announce(rule: Rule, now: datetime) -> None:
    events = list(events_of(rule, now))
    known = {alert.key: alert for alert in rule.alerts.filter(key__in=[event.key for event in events])}
    rule.alerts.filter(fired_at=None).exclude(key__in=known).delete()
    for event in events:
        alert = known.get(event.key) or Alert(project_id=rule.project_id, rule=rule, key=event.key, noticed_at=now)
        is_judged = alert.condition == rule.condition and event.calls < _GROWTH * alert.calls_to_recover
        if not (alert.fired_at or is_judged):
            alert.condition, alert.held_at, alert.calls_to_recover = rule.condition, now, event.calls
            news = event.news()
            with transaction.atomic():
                if not Rule.objects.select_for_update().filter(pk=rule.pk).exists():
                    return
                alert.save()
                if news:
                    message = message_of(alert, rule, now, since=event.at, **news._asdict())
                    alert.fired_at, alert.message_json = now, msgspec.to_builtins(message)
                    alert.ended_at, alert.ending = now, Alert.Ending.ANNOUNCED
                    alert.save()
    _send_unsent(rule, now)


def _send_unsent(rule: Rule, now: datetime) -> None:
    """What a snooze or the hourly limit holds back is sent later, for a day."""
    may_be_owed = Q(deliveries=None) | ~Q(notes_json=[])  # the limit may have kept it from only some channels
    for alert in rule.alerts.filter(may_be_owed, fired_at__gt=now - _NEWS_FOR).distinct().order_by("pk"):
        with transaction.atomic():
            announce_firing(alert, rule, partial(getattr, alert, "message"), now)
            alert.save(update_fields=["notes_json"])


def _fixes(rule: Rule, since: datetime) -> Iterator[Event]:
    fixes = Fix.objects.filter(project_id=rule.project_id, verified_at__gte=since, ended_at=None)
    for fix in fixes.select_related("finding"):
        if fix.finding.cause in (rule.causes or [fix.finding.cause]):
            yield Event(f"fix {fix.pk}", fix.fixed_at, fix.finding, 1, partial(_of_fix, rule, fix))


def _of_fix(rule: Rule, fix: Fix) -> News | None:
    finding, scope = fix.finding, replace(rule.selection.scope(rule.project_id), start=fix.fixed_at)
    if not (row := next((row for row in queries.fix_rows(scope) if row.fix == fix), None)):
        return None
    where = _where(finding.agent, finding.environment, fix.release)
    saved = realised(row.figures, "so far") if row.figures.realised_usd or row.figures.promised_usd else ""
    return News(
        f"Fixed{where}: {finding_title(finding)} on {provider_name(finding.provider)}",
        f"It has had enough chances to show since {fix.fixed_at:%Y-%m-%d at %H:%M} UTC, and has not. {saved}".strip(),
        row.figures.realised_usd,
        absolute("pages:finding", rule.project_id, finding.pk),
    )


def _releases(rule: Rule, since: datetime, now: datetime) -> Iterator[Event]:
    if queries.awaits_prices(rule.project_id):  # or they would count as judged, with no verdict
        return
    scope = replace(rule.selection.without("release").scope(rule.project_id), start=now - _COMPARED_WITHIN)
    for environment in queries.environments_with_new_releases(scope, since):
        own = scope.narrowed(environment=environment)
        times = queries.release_times(rule.project_id, [environment], scope.filters.get("agent", ()))
        calls = queries.breakdown(replace(own, start=since), "release", only=["calls"])
        for release in sorted(times, key=times.__getitem__)[-_MOST_RELEASES:]:
            if (
                times[release] >= since
                and (release,) in calls
                and release in (rule.filters.get("release") or [release])
            ):
                key, news = f"release {digest_of(environment, release)}", partial(_of_release, rule, own, release)
                yield Event(key, times[release], None, calls[release,].calls, news)


def _of_release(rule: Rule, scope: queries.Scope, release: str) -> News | None:
    verdict = queries.judge_release(scope, release, max_rise_percent=rule.threshold)
    rises = [(agent, cost) for agent in verdict.agents for cost in agent.costs if cost.outcome == "fail"]
    if not rises:
        return None
    rises.sort(key=lambda pair: pair[1].calls * (pair[1].base_usd_per_call - pair[1].usd_per_call))
    lines = [
        f"{agent.agent or 'The agent'} on {cost.model}: {dollars(cost.usd_per_call)} of input per call over "
        f"{wording.counted(cost.calls, 'call')}, against {dollars(cost.base_usd_per_call)} "
        f"for like calls in {agent.base}."
        for agent, cost in rises[:_MOST_LISTED]
    ]
    lines += [f"And {len(rises) - _MOST_LISTED} more."] * (len(rises) > _MOST_LISTED)
    agent, cost = rises[0]
    rise = cost.usd_per_call / cost.base_usd_per_call - 1
    compared = rule.selection.without("release").narrowed(environment=agent.environment)
    return News(
        f"Release {release} costs {percent(rise)} more per call{_where(agent.agent, agent.environment)}",
        " ".join(lines),
        100 * rise,
        absolute("pages:releases", rule.project_id) + compared.query(base=agent.base, target=release),
    )


def _where(agent: str, environment: str, release: str = "") -> str:
    return (
        f" for {agent}" * bool(agent)
        + f" in {environment}" * bool(environment)
        + f", release {release}" * bool(release)
    )
