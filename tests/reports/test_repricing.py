"""Nothing that leaves the server mixes old and new prices without saying so."""

import json
from datetime import timedelta

from django.utils import timezone

from dashboard.reports import mailing
from dashboard.reports.formats.calls import as_csv
from ingest.queries import Scope
from prefixwatch.schema.catalog import Catalog, Price
from tests.reports.files import csv_rows, workbook
from tests.reports.test_mail import MONDAY, add_schedule
from tests.support.releases import release
from tests.support.store import drain, store

DEARER = Catalog((Price("claude-sonnet-4-6", input=30, read=3),))


def test_every_answer_and_file_says_so_until_all_is_current(busy_project, api):
    def warnings():
        call, finding = busy_project.calls.first().pk, busy_project.findings.first().pk
        paths = ("plan", "figures", "breakdown?by=day", "findings", f"findings/{finding}", "calls", f"calls/{call}")
        lines, rows = (api(f"export/requests.{kind}").getvalue() for kind in ("jsonl", "csv"))
        return {
            *("repricing" in api(path).json() for path in (*paths, "releases", "report.json")),
            *("priced anew" in api(f"report.{kind}").text for kind in ("csv", "html")),
            "priced anew" in str(list(workbook(api("report.xlsx").content)["Summary"].values)),
            *("repricing" in json.loads(line) for line in lines.splitlines()),
            *(row["repricing"] == "true" for row in csv_rows(rows)),
        }

    busy_project.set_catalog(DEARER)
    assert warnings() == {True}
    drain(busy_project)
    assert warnings() == {False}


def test_an_export_marks_the_calls_that_follow_an_edit(busy_project, monkeypatch):
    monkeypatch.setattr("ingest.queries.scope._CHUNK", 15)
    chunks = as_csv(Scope(busy_project.pk))
    before = next(chunks) + next(chunks)
    busy_project.set_catalog(DEARER)
    drain(busy_project)
    assert [row["repricing"] for row in csv_rows(before + b"".join(chunks))] == ["false"] * 15 + ["true"] * 5


def test_an_emailed_report_waits(busy_project, mail_server, monkeypatch):
    add_schedule(busy_project)
    busy_project.set_catalog(DEARER)
    monkeypatch.setattr(timezone, "now", lambda: MONDAY)
    mailing.record_due(MONDAY)
    mailing.ReportOutbox().send_due()
    assert not mail_server.messages
    monkeypatch.setattr(timezone, "now", lambda: MONDAY + timedelta(minutes=2))
    drain(busy_project)
    mailing.ReportOutbox().send_due()
    assert len(mail_server.messages) == 1


def test_the_gate_waits(project, api):
    store(project, release("v1", 0) + release("v2", 1))
    project.set_catalog(DEARER)
    waiting = api("releases/verdict?target=v2").json()
    assert (waiting["outcome"], waiting["awaits_prices"]) == ("too_few", True)
    drain(project)
    assert api("releases/verdict?target=v2").json()["outcome"] == "pass"
