"""Puts each period's report into the outbox once, and mails it from there."""

from collections.abc import Container
from datetime import date, datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone

from dashboard.mail import NO_MAIL_SERVER, Email
from dashboard.outbox import DeliveryError, Outbox
from dashboard.reports.display import context_of
from dashboard.reports.formats import MEDIA_TYPES, REPORT_WRITERS, file_name
from dashboard.reports.models import Mailing, Schedule
from dashboard.reports.report import build_report

_FINDINGS_IN_THE_BODY = 4
_ATTACHED = ("xlsx", "html")


class ReportOutbox(Outbox[Mailing]):
    """Has a single queue, so that only one report is being made at a time. An instance serves one round."""

    model = Mailing
    back_off_seconds = (*(60 * 2**doubling for doubling in range(9)), 6 * 3600)
    give_up_after = timedelta(days=3)

    def __init__(self) -> None:
        self._latest: dict[tuple[int, date, date], Email] = {}

    def send(self, message: Mailing) -> bool:
        if not settings.MAIL_CONFIGURED:
            raise DeliveryError(NO_MAIL_SERVER)
        if (key := (message.schedule_id, message.first_day, message.last_day)) not in self._latest:
            self._latest = {key: compose(message)}
        self._latest[key].send(message.recipient, f"report-{message.pk}")
        return True


def compose(mailing: Mailing) -> Email:
    """Writes the totals and top findings into the body, and attaches the files."""
    schedule, project = mailing.schedule, mailing.schedule.project
    selection = schedule.selection(mailing.first_day, mailing.last_day)
    with timezone.override(schedule.zone):
        report = build_report(project, selection)
        if report.repricing:  # a message cannot be reloaded, so it waits
            raise DeliveryError("It waits until the stored calls have their new prices.")
        context = context_of(report, most_findings=_FINDINGS_IN_THE_BODY) | {
            "frequency": schedule.frequency,
            "report_path": reverse("reports:report", args=[project.pk]) + selection.query(),
            "schedules_path": reverse("reports:schedules", args=[project.pk]),
        }
        return Email(
            f"Prompt cache report for {project.name}, {report.period}",
            render_to_string("reports/email.txt", context),
            render_to_string("reports/email.html", context),
            [
                (file_name(project, selection, "report", kind), REPORT_WRITERS[kind](report), MEDIA_TYPES[kind])
                for kind in _ATTACHED
            ],
        )


def record_due(now: datetime) -> None:
    """Every period that has come due, those that passed while the server was down included."""
    for schedule in Schedule.objects.filter(next_day__lte=now.date() + timedelta(days=1)):
        while schedule.next_at <= now:
            day, schedule.next_day = schedule.next_day, schedule.day_after(schedule.next_day)
            with transaction.atomic():
                if not Schedule.objects.filter(pk=schedule.pk, next_day=day).update(next_day=schedule.next_day):
                    break  # another worker was first, or the schedule has been edited
                _record(schedule, schedule.period_before(day), now, by_hand=False)


def record_by_hand(schedule: Schedule) -> None:
    """The last whole period. A message of it that is still waiting is tried at once, and not doubled."""
    now = timezone.now()
    period = schedule.period_before(now.astimezone(schedule.zone).date())
    with transaction.atomic():
        waiting = schedule.mailings.filter(first_day=period[0], last_day=period[1], status=Mailing.Status.PENDING)
        _record(schedule, period, now, by_hand=True, but={mailing.recipient for mailing in waiting})
        waiting.update(due_at=now)


def latest_mailings(schedule: Schedule) -> list[tuple[str, Mailing | None]]:
    """Gives each recipient's newest waiting message, or else their newest, so that no success hides a failure."""
    mailings = sorted(schedule.mailings.all(), key=lambda mailing: mailing.status == Mailing.Status.PENDING)
    latest = {mailing.recipient: mailing for mailing in mailings}
    return [(recipient, latest.get(recipient)) for recipient in schedule.recipients]


def _record(
    schedule: Schedule, period: tuple[date, date], now: datetime, by_hand: bool, but: Container[str] = ()
) -> None:
    shared = {"first_day": period[0], "last_day": period[1], "by_hand": by_hand, "created_at": now, "due_at": now}
    mailings = [Mailing(schedule=schedule, recipient=to, **shared) for to in schedule.recipients if to not in but]
    Mailing.objects.bulk_create(mailings, ignore_conflicts=True)
