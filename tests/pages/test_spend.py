"""The whole bill, and what a finding costs in time."""

import pytest

from ingest.queries import Scope, finding_delay, totals
from prefixwatch.schema.catalog import Catalog, Price
from tests.api.conftest import Api
from tests.pages.reading import get, hours_ago, words
from tests.support.store import drain, store
from tests.support.streams import hits_and_misses
from tests.support.traffic import Conversation

# Three calls write 3,000, 500 and 4,000 tokens, read 3,000, and output 100 each.
INPUT, OUTPUT = (7500 * 3.75 + 3000 * 0.3) / 1e6, 300 * 15 / 1e6


def page(client, project, path=""):
    return words(get(client, f"/p/{project.pk}/{path}"))


def reorder_of(project):
    return project.findings.get(cause="tools.reordered")


def test_pages_show_the_whole_bill(viewer, project):
    store(project, hits_and_misses(10, extra_ms=0, start=hours_ago(2)))
    assert totals(Scope(project.pk)).total_usd == pytest.approx(10 * (INPUT + OUTPUT))
    overview = page(viewer, project)
    assert "$0.29 spent on input" in overview and "Total spend $0.34 $0.05 of it on output" in overview
    assert "$0.34 $0.04 $0.29" in page(viewer, project, "providers/")
    assert "Total spend $0.34" in page(viewer, project, "report/?period=7d")
    call = page(viewer, project, f"calls/{project.calls.filter(verdict='break').first().pk}/")
    assert "Output tokens 100 $0.0015 Total spend $0.02" in call
    assert "First byte after" in call


def test_a_report_has_the_bill_by_day_model_and_tag(viewer, project):
    for name, days, model, customer, count in (
        ("a", 3, "claude-sonnet-4-6", "acme", 1),
        ("b", 1, "claude-sonnet-4-6", "acme", 2),
        ("c", 1, "claude-haiku-4-5", "zenith", 12),
    ):
        labels = {"model": model, "tags": {"customer": customer}}
        store(project, hits_and_misses(count, extra_ms=0, name=name, start=hours_ago(24 * days), **labels))

    def bills(query, table):
        report = get(viewer, f"/p/{project.pk}/report/?period=7d&{query}").context["report"]
        rows = next(one for one in report.tables if one.key == table).rows
        return pytest.approx([row.figures.total_usd / (INPUT + OUTPUT) for row in rows])

    assert bills("", "model") == [12 / 3, 3]  # Haiku costs a third
    assert bills("", "day") == [1, 0, 2 + 12 / 3]
    for query in ("tag=customer:acme", "model=claude-sonnet-4-6"):
        assert bills(query, "day") == [1, 0, 2]


def test_output_that_is_unreported_or_unpriced_is_not_zero(editor, project):
    store(project, Conversation(start=hours_ago(2)).steps(2).exchanges)
    assert "Total spend $0.01 + unreported output is unreported" in page(editor, project)
    store(project, hits_and_misses(1, extra_ms=0, name="new", start=hours_ago(2), model="own"))
    project.set_catalog(Catalog((Price("own", 3, 0.3),)))
    drain(project)
    assert "2 calls that did not report it, and of 3 calls without an output price" in page(editor, project)
    price = {"model": "own", "input": "3", "read": "0.3", "output": "$100"}
    editor.post(f"/p/{project.pk}/settings/prices/?edit=+own", price)
    drain(project)
    figures = totals(Scope(project.pk))
    assert (figures.output_usd, figures.output_unpriced, figures.output_unreported) == (0.03, 0, 2)


@pytest.mark.parametrize(("conversations", "extra_ms", "said"), [(30, 900, True), (30, 0, False), (10, 900, False)])
def test_a_finding_says_how_much_longer_its_calls_waited(viewer, project, conversations, extra_ms, said):
    store(project, hits_and_misses(conversations, extra_ms=extra_ms, start=hours_ago(2)))
    assert ("Longer wait" in page(viewer, project, f"findings/{reorder_of(project).pk}/")) == said
    if said:
        delay = finding_delay(Scope(project.pk), reorder_of(project))
        assert (delay.extra_ms, delay.pairs) == (pytest.approx(900, abs=60), 30)
        assert finding_delay(Scope(project.pk, filters={"release": ["other"]}), reorder_of(project)) is None


def test_the_work_for_a_delay_does_not_grow_with_the_calls(work_of, project, monkeypatch):
    monkeypatch.setattr("ingest.queries.delays._MOST_CALLS", 30)
    monkeypatch.setattr("ingest.queries.delays._HITS_OF_EACH", 30)

    def work():
        finding, delays = reorder_of(project), []
        steps = work_of(lambda: delays.append(finding_delay(Scope(project.pk), finding)))
        assert delays[0].pairs == 30
        return steps

    store(project, hits_and_misses(30, extra_ms=900, start=hours_ago(2)))
    few = work()
    store(project, hits_and_misses(200, extra_ms=900, name="more", start=hours_ago(2)))
    assert work() < 1.5 * few


def test_a_bill_that_holds_an_estimate_says_so_everywhere(viewer, project):
    labels = {"start": hours_ago(2), "tags": {"customer": "acme"}}
    exchange = Conversation("gemini", **labels).step()
    exchange["response"]["usageMetadata"]["candidatesTokenCount"] = 10
    exchange["response"]["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["rain"]}
    store(project, [exchange])
    for path in ("", "providers/", "tags/", f"calls/{project.calls.get().pk}/"):
        assert "≈$0.04" in page(viewer, project, path)
    assert "Total spend is an estimate for 1 of the calls" in page(viewer, project)
    assert "Total spend $0.04 Includes an estimate" in page(viewer, project, "report/")
    assert Api(project).get("figures")["caveats"] == {"output_usd": ["estimated"], "total_usd": ["estimated"]}
