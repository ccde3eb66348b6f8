import threading
from decimal import Decimal

import pytest
from django.db import connections
from django.http import QueryDict

from dashboard import filters
from dashboard.reports import report
from dashboard.reports.columns import OF_TRAFFIC
from ingest.models import Finding
from ingest.queries import totals
from ingest.storage import labels
from tests.pages.reading import get
from tests.replay.reference import plan_of
from tests.reports.files import csv_sections, named, xlsx_sections
from tests.reports.traffic import broken, mixed_traffic
from tests.support.store import store
from tests.support.tangle import tangled_traffic
from tests.support.traffic import judge

SHEETS = {"csv": csv_sections, "xlsx": xlsx_sections}


def test_totals_are_the_sums_of_the_calls_results(busy_project, api):
    results = judge(mixed_traffic())
    shares = [share for result in results for share in result.findings]
    reported = api("report.json").json()["totals"]
    assert reported["calls"] == len(results)
    assert reported["cost_usd"] == pytest.approx(sum(result.cost_usd or 0 for result in results))
    assert reported["saved_usd"] == pytest.approx(sum(result.saved_usd or 0 for result in results))
    assert reported["avoidable_usd"] == pytest.approx(sum(share.usd or 0 for share in shares)) != 0
    plan = plan_of(mixed_traffic())
    assert reported["possible_saving_usd"] == pytest.approx(plan.saving_usd - plan.avoidable_usd) != 0
    assert api("report.json").json()["plan"] == api("plan").json()
    assert all(step.title in api(f"report.{kind}").text for step in plan.steps for kind in ("html", "csv"))


@pytest.mark.parametrize("query", ["agent=(none)&agent=support", "capability=two", "from=2026-06-02&provider=openai"])
def test_filtered_figures_are_the_dashboards(busy_project, api, query):
    expected = totals(filters.parse(QueryDict(query), "all").scope(busy_project.pk))
    reported = api(f"report.json?{query}").json()["totals"]
    assert 0 < expected.calls < len(mixed_traffic())
    assert {column.key: reported[column.key] or 0 for column in OF_TRAFFIC} == {
        column.key: getattr(expected, column.key) for column in OF_TRAFFIC
    }


def test_every_breakdown_adds_up_in_every_format(project, api, monkeypatch):
    monkeypatch.setattr(labels, "NEW_VALUES_A_DAY", 4)
    store(project, mixed_traffic() + tangled_traffic(3))
    for extension, read in SHEETS.items():
        sections = read(api(f"report.{extension}").content)
        assert {"(none)", "(other)"} <= {row["Name"] for row in sections["By agent"]}
        assert named(sections["By capability"], "one")["Calls"] % 1
        tables = [rows for title, rows in sections.items() if title == "Findings" or title.startswith("By ")]
        assert len(tables) == 9
        for *rows, total in tables:
            for heading in total.keys() - {"Hit rate"}:
                if isinstance(total[heading], Decimal):
                    cells = [row[heading] for row in rows if isinstance(row[heading], Decimal)]
                    last_digit = Decimal("0.0001" if "USD" in heading else "1" if "okens" in heading else "0.01")
                    assert abs(sum(cells) - total[heading]) <= (len(cells) + 1) * last_digit / 2
    document = api("report.json").json()
    for rows in (document["findings"], document["timeline"]["rows"], *document["breakdowns"].values()):
        for key in (rows[0].keys() & document["totals"].keys()) - {"hit_rate", "caveats"}:
            assert sum(row[key] or 0 for row in rows) == pytest.approx(document["totals"][key] or 0, abs=1e-6)


@pytest.mark.parametrize("extension", SHEETS)
def test_unknown_and_estimated_amounts_are_no_plain_numbers_in_cells(busy_project, api, extension):
    agents = SHEETS[extension](api(f"report.{extension}").content)["By agent"]
    unpriced, silent, total = (named(agents, name) for name in ("unpriced", "silent", "Total"))
    assert {unpriced[f"{name} (USD)"] for name in ("Input cost", "Saved by caching", "Avoidable spend")} == {"unpriced"}
    assert {silent[name] for name in ("Input tokens", "Hit rate", "Input cost (USD)")} == {"unreported"}
    assert {total[name] for name in ("Output tokens", "Output cost (USD)")} == {"unreported"}
    assert silent["Estimated part of avoidable spend (USD)"] == silent["Avoidable spend (USD)"] > 0
    assert silent["Notes"] == "Includes an estimate: avoidable spend."
    assert (
        "Partly unpriced: input cost, saved by caching, avoidable spend, possible saving, total spend."
        in total["Notes"]
    )
    assert named(agents, "writer")["Avoidable spend (USD)"] == 0
    assert named(agents, "writer")["Saved by caching (USD)"] < 0


def test_json_says_what_is_unknown_and_how_much(busy_project, api):
    document = api("report.json").json()
    unpriced = named(document["breakdowns"]["agent"], "unpriced")
    assert (unpriced["cost_usd"], unpriced["caveats"]["cost_usd"]) == (None, ["unpriced"])
    assert document["method"]["unpriced_share"] == document["method"]["unreported_share"] == 3 / 20
    assert 0 < document["method"]["estimated_share"] < 1
    assert document["method"]["prices"] in document["method"]["notes"]["Prices"]


def test_a_finding_marked_expected_leaves_avoidable_spend_and_the_top(busy_project, api):
    before = api("report.json").json()
    top = next(finding for finding in before["findings"] if finding["avoidable_usd"])
    assert "order" in top["fix"]
    Finding.objects.get(pk=top["id"]).mark(Finding.Status.EXPECTED)
    after = api("report.json").json()
    assert after["totals"]["avoidable_usd"] == pytest.approx(before["totals"]["avoidable_usd"] - top["avoidable_usd"])
    assert after["findings"][-1]["id"] == top["id"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", {"2026-06-01": 13, "2026-06-02": 0, "2026-06-03": 7}),
        ("time_zone=Pacific/Honolulu", {"2026-05-31": 13, "2026-06-01": 0, "2026-06-02": 7}),
        ("from=2026-06-03&to=2026-06-03&time_zone=Asia/Kolkata", {"2026-06-03T14:30+0530": 7}),
    ],
)
def test_the_timeline_follows_the_time_zone_and_keeps_quiet_days(busy_project, api, query, expected):
    assert {row["value"]: row["calls"] for row in api(f"report.json?{query}").json()["timeline"]["rows"]} == expected


@pytest.mark.parametrize(
    ("zone", "note"),
    [
        ("Europe/Paris", "3 Jun 2026 (Europe/Paris)"),
        (
            "Asia/Kolkata",
            "2 Jun 2026, 23:30 to 3 Jun 2026, 23:30 (Asia/Kolkata, with days that start 30 minutes before",
        ),
        ("Asia/Kathmandu", "3 Jun 2026, 23:45 (Asia/Kathmandu, with days that start 15 minutes before midnight)"),
        ("America/St_Johns", "3 Jun 2026, 23:30 (America/St_Johns, with days that start 30 minutes before midnight)"),
        ("Australia/Lord_Howe", "30 minutes before midnight for part of the year)"),
    ],
)
def test_a_report_says_where_its_days_do_not_start_at_midnight(busy_project, api, zone, note):
    assert note in api(f"report.html?from=2026-06-03&to=2026-06-03&time_zone={zone}").text


def test_answers_and_files_state_the_bounds_that_they_summed(busy_project, api):
    query = "from=2026-06-01&to=2026-06-03&time_zone=Asia/Kolkata"
    days, export = api(f"breakdown?by=day&{query}"), api(f"export/requests.csv?{query}")
    for answer in (days, export):
        assert (answer["Prefixwatch-From"], answer["Prefixwatch-To"]) == ("2026-05-31T18:00Z", "2026-06-03T18:00Z")
    assert "2026-05-31T2330-to-2026-06-03T2330.csv" in export["Content-Disposition"]
    for day in (days.json()["items"][0], api(f"report.json?{query}").json()["timeline"]["rows"][0]):
        assert (day["value"], day["start"], day["end"]) == (
            "2026-06-01",
            "2026-05-31T18:00:00Z",
            "2026-06-01T18:00:00Z",
        )


def test_calls_that_arrive_while_a_report_is_made_are_in_none_of_it(transactional_db, project, monkeypatch):
    store(project, broken("anthropic", "early"))

    def arrive():
        store(project, broken("anthropic", "late"))
        connections.close_all()

    def totals_then_arrival(scope):
        found = totals(scope)
        (worker := threading.Thread(target=arrive)).start()
        worker.join()
        return found

    monkeypatch.setattr(report, "totals", totals_then_arrival)
    made = report.build_report(project, filters.parse(QueryDict(), "all"))
    assert project.calls.count() == 6
    assert [row.figures.calls for row in made.timeline.rows] == [made.totals.calls] == [3]


def test_a_findings_link_shows_the_calls_that_the_report_counted(busy_project, viewer):
    page = get(viewer, f"/p/{busy_project.pk}/report/?from=2026-06-01&to=2026-06-02&provider=anthropic")
    place, row = next(pair for pair in enumerate(page.context["report"].findings.rows) if pair[1].figures.lost_tokens)
    linked = get(viewer, page.context["findings"]["rows"][place]["path"]).context
    assert linked["selection"] == page.context["report"].selection
    assert linked["row"].figures.finding_calls == row.figures.finding_calls > 0
