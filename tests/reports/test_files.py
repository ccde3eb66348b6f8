import json
import os
import shutil
import subprocess
from datetime import timedelta
from html.parser import HTMLParser

import msgspec
import pytest
from django.db import connection
from openpyxl.utils.escape import unescape

from dashboard.reports import formats, streams
from dashboard.reports.formats import CALL_WRITERS, REPORT_WRITERS
from ingest import keys
from ingest.models import Key
from ingest.queries import scope
from tests.reports.files import csv_rows, csv_sections, named, workbook, xlsx_sections
from tests.reports.traffic import FORMULAS, ODD_NAMES, broken, mixed_traffic, oddly_named_traffic
from tests.support.fixes import store_a_fix
from tests.support.store import store
from tests.support.tangle import tangled_traffic
from tests.support.traffic import START, Conversation, judge

PATHS = [*(f"report.{kind}" for kind in REPORT_WRITERS), *(f"export/requests.{kind}" for kind in CALL_WRITERS)]


@pytest.fixture
def odd_project(project):
    project.name = '=cmd|"/../\r\n<b>報告'
    project.save()
    store(project, oddly_named_traffic())
    return project


def test_the_export_is_every_result_of_the_project_as_the_engine_gives_it(project, other_project, api, monkeypatch):
    monkeypatch.setattr(scope, "_CHUNK", 7)
    monkeypatch.setattr(formats, "FEW_CALLS", 7)
    traffic = mixed_traffic() + tangled_traffic(1)
    store(project, traffic)
    store(other_project, broken("anthropic", "theirs"))
    answer = api("export/requests.jsonl")
    assert answer.streaming
    assert sorted(answer.getvalue().splitlines()) == sorted(map(msgspec.json.encode, judge(traffic)))


@pytest.mark.skipif(connection.vendor != "sqlite", reason="counts SQLite's steps")
def test_late_chunks_of_an_export_take_no_more_work_than_early_ones(project, monkeypatch):
    monkeypatch.setattr(scope, "_CHUNK", 2)
    store(project, Conversation().steps(60).exchanges)
    steps = []
    connection.connection.set_progress_handler(lambda: steps.append(None), 1)
    try:
        marks = [len(steps) for _ in scope.packed_results(scope.Scope(project.pk).calls())]
    finally:
        connection.connection.set_progress_handler(None, 1)
    assert marks[-2] - marks[-3] < 1.5 * (marks[2] - marks[1])


def test_the_csv_export_has_the_same_calls_and_leaves_the_unknown_empty(busy_project, api):
    query = "?agent=unpriced&agent=silent&agent=writer"
    results = [json.loads(line) for line in api(f"export/requests.jsonl{query}").getvalue().splitlines()]
    rows = csv_rows(api(f"export/requests.csv{query}").getvalue())
    assert len(rows) == 7
    for row, result in zip(rows, results, strict=True):
        assert [row[key] for key in ("id", "time", "verdict")] == [result[key] for key in ("id", "time", "verdict")]
        for key in ("cost_usd", "saved_usd", "lost_usd"):
            assert (float(row[key]) if row[key] else None) == result[key]
        assert row["read_tokens"] == (str(result["tokens"]["read"]) if result["tokens"] else "")
        assert json.loads(row["estimated"]) == result["estimated"]


def test_formula_like_names_stay_text_in_csv(odd_project, api):
    report, calls = api("report.csv").content, api("export/requests.csv").getvalue()
    expected = {*(f"'{name}" for name in FORMULAS), *ODD_NAMES}
    assert report[:3] == calls[:3] == b"\xef\xbb\xbf"
    assert {row["agent"] for row in csv_rows(calls)} == expected
    sections = csv_sections(report)
    assert {row["Name"] for row in sections["By agent"]} - {"Total"} == expected
    assert named(sections["About"], "Project")["Notes"] == f"'{odd_project.name}"
    texts = [cell for rows in sections.values() for row in rows for cell in row.values() if isinstance(cell, str)]
    assert not [text for text in texts if text.lstrip().startswith(tuple("=+-@"))]


def test_the_workbook_keeps_names_as_text_and_figures_as_numbers(odd_project, api):
    book = workbook(api("report.xlsx").content)
    assert {cell.data_type for sheet in book for row in sheet for cell in row} == {"s", "n"}
    sheet = book["By agent"]
    names = {cell.value if cell.value in ODD_NAMES else unescape(cell.value) for cell in sheet["A"][1:]}
    assert names - {"Total"} == {name.replace("\uffff", "\ufffd") for name in FORMULAS + ODD_NAMES}
    first = {heading.value: cell for heading, cell in zip(sheet[1], sheet[2], strict=True)}
    assert (first["Calls"].value, first["Calls"].number_format) == (3, "#,##0")
    assert first["Hit rate"].number_format == "0.0%"
    assert first["Avoidable spend (USD)"].number_format == '"$"#,##0.0000'
    assert {sheet.freeze_panes for sheet in book.worksheets[1:]} == {"B2"}


def test_names_add_no_markup_to_the_html_file(odd_project, api):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(api("report.html").content.decode())
    assert "svg" in tags
    assert not tags & {"img", "b", "r", "script"}
    assert set(ODD_NAMES) <= {text.strip() for text in texts}


def test_a_file_is_named_after_the_letters_of_the_project_and_the_days(odd_project, api):
    disposition = api("report.xlsx?from=2026-06-01&to=2026-06-30")["Content-Disposition"]
    name = "prefixwatch-cmd-b%E5%A0%B1%E5%91%8A-report-2026-06-01-to-2026-06-30.xlsx"
    assert disposition == f"attachment; filename*=utf-8''{name}"


@pytest.mark.parametrize("path", PATHS)
def test_each_file_needs_a_read_token_and_can_be_made_without_calls(project, api, client, path):
    assert api(path).status_code == 200
    ingest_key = keys.issue(project, Key.Kind.INGEST)[1]
    assert client.get(f"/api/v1/{path}", headers={"Authorization": f"Bearer {ingest_key}"}).status_code == 401


@pytest.mark.parametrize(
    "query", ["period=1y", "from=03/04/2026", "to=9999-12-31", "agent=%00", "time_zone=../UTC", "agnet=support"]
)
def test_a_bad_parameter_is_named_in_a_400(api, query):
    for path in PATHS:
        answer = api(f"{path}?{query}")
        assert answer.status_code == 400
        assert f"`{query.partition('=')[0]}`" in answer.json()["detail"]


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Etc/GMT+12"])
@pytest.mark.parametrize("query", ["to=1970-01-01T00:00Z", "from=1970-01-01&to=2199-12-31", "from=2199-12-31"])
def test_the_ends_of_time_are_periods_like_any_other(api, query, zone):
    assert {api(f"{path}?{query}&time_zone={zone.replace('+', '%2B')}").status_code for path in PATHS} == {200}


def test_only_a_few_large_exports_run_at_once_and_small_ones_always_do(
    busy_project, other_project, api, viewer, outsider, monkeypatch
):
    monkeypatch.setattr(formats, "FEW_CALLS", 2)
    store(other_project, broken("anthropic", "theirs"))
    ours, theirs = (f"/p/{one.pk}/requests.csv?period=all" for one in (busy_project, other_project))
    unread = [api("export/requests.jsonl") for _ in range(streams.MOST_OF_A_PROJECT)]
    for refusal in (api("export/requests.csv"), viewer.get(ours)):
        assert (refusal.status_code, refusal["Retry-After"]) == (429, "10")
        assert "Too many large exports" in refusal.text
    assert len(api("export/requests.jsonl?agent=writer").getvalue().splitlines()) == 1
    unread.append(outsider.get(theirs))
    assert outsider.get(theirs).status_code == 429
    assert all(answer.status_code == 200 and answer.getvalue() for answer in unread)
    assert viewer.get(ours).getvalue()


def test_the_longest_filters_stay_within_excels_limits(api):
    query = "&".join(f"{name}={number}{'😀' * 190}" for name in ("agent", "release") for number in range(100))
    summary = workbook(api(f"report.xlsx?{query}").content)["Summary"]
    [filters] = [row[1] for row in summary.values if row[0] == "Filters"]
    assert len(filters.encode("utf-16-le")) // 2 <= 32_767 and filters.endswith("…")
    assert max(row.height or 0 for row in summary.row_dimensions.values()) <= 409


@pytest.mark.skipif(not shutil.which("soffice") and not os.environ.get("CI"), reason="no LibreOffice on PATH")
def test_libreoffice_opens_the_workbook_with_its_figures_and_takes_no_name_for_a_formula(odd_project, api, tmp_path):
    store(odd_project, mixed_traffic())
    (tmp_path / "report.xlsx").write_bytes(written := api("report.xlsx").content)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "saved", "report.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    saved = (tmp_path / "saved" / "report.xlsx").read_bytes()
    ours, theirs = xlsx_sections(written), xlsx_sections(saved)
    assert not [cell for sheet in workbook(saved) for row in sheet for cell in row if cell.data_type in "fe"]
    assert {"=1+1", "@SUM(1)", "1.10", "café 支援"} <= {row["Name"] for row in theirs["By agent"]}
    assert named(theirs["By agent"], "Total")["Avoidable spend (USD)"] > 0
    for sections in (ours, theirs):
        for row in (*sections["By agent"], *sections["Findings"]):  # each program spells control characters its own way
            row.update(Name=None, Where=None)
    assert theirs == ours


def test_a_report_names_only_the_releases_that_a_finding_has_in_its_period(project, api):
    for day, release in enumerate(("8", "9", "10", "11")):
        store(project, broken("anthropic", release, release=release, start=START + timedelta(days=day)))
    days = f"from={START + timedelta(days=1):%F}&to={START + timedelta(days=2):%F}"
    [finding] = api(f"report.json?{days}").json()["findings"]
    assert (finding["first_release"], finding["last_release"]) == ("9", "10")
    assert all("release 9 to 10" in api(f"report.{kind}?{days}").text for kind in ("csv", "html"))
    assert "release 11" in api("report.csv?release=11").text


def test_the_spreadsheets_list_the_verified_fixes(project, api):
    said = f"Saved ${store_a_fix(project):.2f}, where"
    _, fix = csv_sections(api("report.csv").content)["Verified fixes"]
    assert fix["Name"] == "Changing value in the system prompt" and said in fix["Notes"]
    assert (fix["Name"], fix["Notes"], None) in workbook(api("report.xlsx").content)["Summary"].values
