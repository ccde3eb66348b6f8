"""What the pages show agrees with the engine's own results, and with the calls that a figure leads to."""

import html
import re
from datetime import timedelta
from itertools import pairwise, product

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import given
from hypothesis import strategies as st

from dashboard.buckets import time_of
from dashboard.pages.views import calls as calls_view
from dashboard.teams.time_zone import COOKIE
from ingest.models import Call
from ingest.processing import retention
from ingest.queries import Figures, Scope, call_lists, extents, kept_ledgers, savings, timeline, totals
from prefixwatch.schema.catalog import Catalog
from prefixwatch.wording import amounts
from tests.pages import scenes
from tests.pages.reading import charts, every_call, get, hours_ago, link, words
from tests.support.people import add_project
from tests.support.store import drain, store
from tests.support.traffic import Conversation, judge

PAGES = ("", "findings/", "providers/", "capabilities/", "releases/", "calls/", "health/")


@pytest.fixture
def results(project):
    exchanges = scenes.a_bit_of_everything("-old", 60, release="v1") + scenes.a_bit_of_everything(release="v2")
    store(project, exchanges)
    return judge(exchanges)


def avoidable(results):
    return sum(share.usd for result in results for share in result.findings)


def hit_rate(results):
    return sum(result.tokens.read for result in results) / sum(result.tokens.input for result in results)


def test_the_overview_and_the_team_home_show_the_engines_figures(viewer, team, project, results):
    rate, spend = amounts.percent(hit_rate(results)), amounts.dollars(avoidable(results))
    overview, home = words(get(viewer, f"/p/{project.pk}/")), words(get(viewer, f"/t/{team.pk}/"))
    assert f"Hit rate, by tokens {rate}" in overview
    assert "Breaks 4 " in overview
    assert f"Avoidable spend {spend}" in overview
    assert f"Hit rate {rate}" in home
    assert f"Avoidable spend {spend}" in home
    listed = get(viewer, f"/p/{project.pk}/findings/").context["listed"]
    assert f"Open findings {len(listed)} " in home
    assert sum(row.finding.kind != "opportunity" for row in listed) == 3


def test_each_figure_is_set_against_the_previous_period(viewer, project):
    store(project, scenes.sound("before", hours=47.5) + scenes.reordered())
    text = words(get(viewer, f"/p/{project.pk}/?period=24h"))
    assert "▼ 15.2 pts · was 61.9%" in text  # 6,500 of 10,500 tokens, then 7,000 of 15,000
    assert "▲ · was $0" in text


def test_a_previous_period_that_the_project_only_partly_covers_says_so(viewer, project):
    busy_now = [one for number in range(3) for one in scenes.reordered(f"now{number}")]
    store(project, scenes.reordered("before", hours=7 * 24 + 12) + busy_now)
    assert "▼ 79% per hour · was 1 in 12 hours" in words(get(viewer, f"/p/{project.pk}/"))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_every_point_of_every_chart_leads_to_the_calls_behind_it(viewer, project, results, zone):
    viewer.cookies[COOKIE] = zone
    shown = charts(get(viewer, f"/p/{project.pk}/?period=14d"))
    assert len(shown) == 10
    for chart in shown.values():
        for series in (one for one in chart["series"] if not one["is_goal"]):
            for value, (*_, point) in zip(series["values"], chart["points"], strict=True):
                if value:
                    behind = [call.result for call in every_call(viewer, series["href"] + point)]
                    measure = {"count": len, "dollars": avoidable, "percent": hit_rate}[chart["unit"]]
                    assert measure(behind) == pytest.approx(value, abs=1e-8), (chart["name"], series["name"])
    for name in ("break-by-provider", "break-by-capability"):
        assert sum(sum(series["values"]) for series in shown[name]["series"]) == 4


@pytest.mark.parametrize("filters", [{}, {"capability": ["notes"]}, {"capability": ["(none)"], "release": ["v1"]}])
def test_every_kind_of_list_is_as_long_as_its_count(project, results, filters):
    scope = Scope(project.pk, filters=filters)
    kinds = [*call_lists.call_kinds(project.pk).values(), *map(call_lists.calls_of, project.findings.all())]
    counts = [sum(kind.by_hour(scope).values()) for kind in kinds]
    assert [len(call_lists.latest_calls(scope, kind, 100).calls) for kind in kinds] == counts
    assert sum(map(bool, counts)) >= 5


def test_a_timeline_is_right_wherever_its_stretches_are_cut(project, results):
    first = extents([project.pk])[project.pk].start - 30

    @given(st.sets(st.integers(first, first + 130), min_size=2, max_size=6).map(sorted))
    def check(edges):
        only = ("calls", "avoidable_usd")
        line = timeline(Scope(project.pk), edges, only=only).get((), [Figures()] * (len(edges) - 1))
        for figures, stretch in zip(line, pairwise(edges), strict=True):
            inside = [result for result in results if time_of(stretch[0]) <= result.time < time_of(stretch[1])]
            assert (figures.calls, figures.avoidable_usd) == pytest.approx((len(inside), avoidable(inside)), abs=1e-8)

    check()


def test_capabilities_are_told_apart_by_case_and_whole_name(viewer, project):
    for name in ("notes", "Notes", "note"):
        store(project, scenes.sound(f"talk-{name}", capabilities={name: ["search"]}, agent=name, steps=1))
    assert [call.name for call in every_call(viewer, f"/p/{project.pk}/calls/?capability=notes")] == ["talk-notes-1"]


@pytest.mark.parametrize("most_hours", [1, 24])
def test_paging_misses_and_repeats_nothing(viewer, project, results, monkeypatch, most_hours):
    timeless = [one | {"time": None} for one in scenes.sound("timeless", steps=9)]
    store(project, timeless)
    monkeypatch.setattr(calls_view, "_CALLS_A_PAGE", 7)
    monkeypatch.setattr(call_lists, "_MOST_HOURS", most_hours)
    listed = every_call(viewer, f"/p/{project.pk}/calls/")
    assert listed == list(project.calls.order_by("-charted_micros", "-pk"))


def test_a_rare_filter_reads_only_the_hours_that_hold_matches(viewer, project, results):
    """A row that the rollups know nothing of, in an hour between two matches, is never seen."""
    stray = project.calls.filter(verdict="append").earliest("charted_micros")
    Call.objects.filter(pk=stray.pk).update(
        verdict="violation", charted_micros=stray.charted_micros + 30 * 3600 * 10**6
    )
    listed = every_call(viewer, f"/p/{project.pk}/calls/?show=violation")
    assert [call.name for call in listed] == ["deferred_reorder-2", "deferred_reorder-old-2"]


def test_a_list_says_when_retention_has_taken_calls_that_still_count(viewer, project, results):
    retention.delete_calls(project.calls.filter(name__contains="-old"))
    response = get(viewer, f"/p/{project.pk}/calls/?show=break")
    assert (response.context["count"], len(response.context["calls"]), response.context["older"]) == (4, 2, None)
    assert "At least 2 of these are past the project's retention" in words(response)


def test_the_number_of_queries_does_not_grow_with_the_data(viewer, team, project, results):
    def counts():
        finding, call = project.findings.get(cause="tools.reordered", agent="reordered"), project.calls.earliest("pk")
        paths = (*PAGES, f"findings/{finding.pk}/", f"calls/{call.pk}/", f"calls/{call.pk}/conversation/")
        found = {}
        for url in (f"/t/{team.pk}/", *(f"/p/{project.pk}/{path}" for path in paths)):
            savings._kept.clear()
            kept_ledgers._kept.clear()
            with CaptureQueriesContext(connection) as queries:
                get(viewer, url)
            found[url] = len(queries)
        return found

    before = counts()
    for number in range(3):
        store(
            project, scenes.a_bit_of_everything(f"-{number}", 10 * number + 5, agent=f"a{number}", release=f"r{number}")
        )
        store(add_project(team, f"Other {number}"), scenes.reordered())
    assert counts() == before


def test_a_label_with_endless_values_leaves_filters_short_and_totals_whole(viewer, project):
    store(project, [one for n in range(260) for one in scenes.sound(f"c{n}", steps=1, agent=f"user-{n}")])
    menu = get(viewer, f"/p/{project.pk}/choices/?dimension=agent&agent=user-7")
    assert menu.text.count("<input") == 31
    assert words(menu).startswith("user-7 1 call (other) 60 calls")
    assert words(get(viewer, f"/p/{project.pk}/choices/?dimension=agent&q=OTHER")) == "(other) 60 calls"
    assert totals(Scope(project.pk)).calls == 260
    assert len(every_call(viewer, f"/p/{project.pk}/calls/?agent=(other)")) == 60


def test_calls_outside_the_period_are_pointed_to(viewer, project):
    store(project, scenes.reordered(hours=24 * 400))
    for path in PAGES[:-1]:
        response = get(viewer, f"/p/{project.pk}/{path}")
        assert "No calls in this period 4 calls lie outside it" in words(response)
        assert "No calls" not in words(get(viewer, link(response, "Show all time")))
    assert "No call matches these filters" in words(get(viewer, f"/p/{project.pk}/?agent=nobody"))
    store(project, scenes.sound())
    assert "4 more calls are older than this period" in words(get(viewer, f"/p/{project.pk}/"))


def test_unpriced_traffic_says_so_and_is_never_zero_dollars(editor, project):
    store(project, scenes.reordered(url="http://127.0.0.1:4000/v1/messages"))
    overview = get(editor, f"/p/{project.pk}/")
    assert "4 of 4 calls are unpriced" in words(overview)
    assert "Avoidable spend unpriced" in words(overview)
    assert "was achievable" not in words(overview)
    assert "/settings/gateways/?host=127.0.0.1" in link(overview, "Name the provider behind 127.0.0.1")
    call = project.calls.get(verdict="break")
    for path in (f"findings/{call.finding_id}/", f"calls/{call.pk}/", f"calls/{call.pk}/conversation/", "findings/"):
        text = words(get(editor, f"/p/{project.pk}/{path}"))
        assert "unpriced" in text and "$" not in text, path
    assert f"unpriced {call.lost_tokens:,} tokens" in words(get(editor, f"/p/{project.pk}/findings/"))


def test_what_unpriced_calls_lost_was_achievable_too(viewer, project):
    store(project, scenes.sound() + scenes.reordered(model="unlisted"))
    figures = totals(Scope(project.pk))
    assert figures.achievable_rate == pytest.approx((figures.read_tokens + 3500) / figures.input_tokens)
    assert "at least 66.7% was achievable" in words(get(viewer, f"/p/{project.pk}/"))


def test_a_partly_priced_row_says_so_of_its_cost_its_saving_and_its_loss(editor, project):
    store(project, scenes.sound() + scenes.reordered(model="unlisted"))
    text = words(get(editor, f"/p/{project.pk}/providers/"))
    assert re.search(r"Anthropic [^$]*\$[^$]*\$[\d.]+ \+ unpriced \$[\d.]+ \+ unpriced unpriced", text), text


@pytest.mark.parametrize(
    ("scene", "label", "settings_page"),
    [
        ({"url": "http://gw.example/v1/messages"}, "Name the provider behind gw.example", "gateways/?host=gw.example"),
        ({"model": "unlisted"}, "Set a price", "prices/"),
    ],
)
def test_an_unpriced_loss_leads_to_the_setting_that_prices_it(editor, project, scene, label, settings_page):
    store(project, scenes.reordered(**scene))
    call = project.calls.get(verdict="break")
    for path in ("", "providers/", f"findings/{call.finding_id}/", f"calls/{call.pk}/"):
        assert link(get(editor, f"/p/{project.pk}/{path}"), label) == f"/p/{project.pk}/settings/{settings_page}"


def test_a_gateway_that_is_named_is_not_asked_for_again(editor, project):
    store(project, scenes.reordered(url="http://gw.example:4000/v1/messages", model="unlisted"))
    project.set_catalog(Catalog(hosts={"gw.example": "anthropic"}))
    text = words(get(editor, f"/p/{project.pk}/"))
    assert "gw.example:4000 is named already" in text and "Name the provider" not in text
    drain(project)
    assert "missing from the dollar amounts. Set a price." in words(get(editor, f"/p/{project.pk}/"))


@pytest.mark.parametrize(
    ("path", "dimensions"),
    [("", ["provider", "capability"]), ("providers/", ["provider"]), ("capabilities/", ["capability"])],
)
def test_violations_and_allowed_moves_take_the_place_of_empty_charts(viewer, project, path, dimensions):
    exchanges = scenes.deferred_reorder() + scenes.chat_load()
    for exchange in exchanges:
        del exchange["response"]["usage"]
    store(project, exchanges)
    response = get(viewer, f"/p/{project.pk}/{path}")
    shown = charts(response)
    names = {"violation": "Anthropic", "allowed": "OpenAI"}
    assert {name for name in shown if "avoidable" not in name} == {f"{v}-by-{by}" for v in names for by in dimensions}
    assert response.text.count("<figure") == len(shown)
    for verdict, by in product(names, dimensions):
        chart = shown[f"{verdict}-by-{by}"]
        [series], [(*_, point)] = chart["series"], chart["points"]
        assert (series["name"], series["values"]) == (names[verdict] if by == "provider" else "notes", [1])
        [call] = every_call(viewer, series["href"] + point)
        assert call.verdict == verdict
        assert "Tool order" in words(get(viewer, f"/p/{project.pk}/calls/{call.pk}/"))


def test_the_heat_map_and_the_table_of_providers_count_every_kind_of_change(viewer, project):
    store(project, scenes.deferred_reorder() + scenes.chat_load())
    overview = get(viewer, f"/p/{project.pk}/")
    for label, verdict in (("1 violation", "violation"), ("1 allowed move", "allowed")):
        [href] = re.findall(f'href="([^"]*capability=notes[^"]*)">{label}<', overview.text)
        assert [call.verdict for call in every_call(viewer, html.unescape(href))] == [verdict]
    providers = get(viewer, f"/p/{project.pk}/providers/").text
    assert 'provider=anthropic&amp;show=violation">1<' in providers
    assert 'provider=openai&amp;show=allowed">1<' in providers


def test_a_miss_and_a_finding_that_count_different_calls_have_different_names(viewer, project):
    short = Conversation(name="short", agent="brief", start=hours_ago(3), marker=None).steps(2, tokens=200)
    store(project, scenes.uncached() + short.exchanges)
    text = words(get(viewer, f"/p/{project.pk}/"))
    assert re.findall(r"Caching is not switched on \D*(\d+)", text) == ["3"]
    assert "No cache breakpoint 5" in text


@pytest.mark.parametrize("beside", [False, True])
def test_calls_from_a_clock_that_is_ahead_are_pointed_out(viewer, project, beside):
    store(project, scenes.reordered(hours=-9, agent="tokyo") + (scenes.sound() if beside else []))
    response = get(viewer, f"/p/{project.pk}/")
    assert "4 calls are dated in the future" in words(response)
    assert "The clock of tokyo is about 9 hours ahead" in words(response)
    with_them = get(viewer, link(response, "Include them"))
    assert with_them.context["totals"].calls == 4 + 3 * beside
    assert "in the future" not in words(with_them)
    assert "in the future" not in words(get(viewer, f"/p/{project.pk}/?agent=other"))


def test_agents_that_share_a_conversation_label_are_shown_apart(viewer, project):
    store(project, scenes.sound(agent="triage", conversation="7") + scenes.uncached(agent="billing", conversation="7"))
    triage = get(viewer, f"/p/{project.pk}/calls/{project.calls.get(name='sound-1').pk}/conversation/")
    assert "2 agents have calls in this conversation" in words(triage)
    billing = get(viewer, link(triage, "billing"))
    for response, agent in ((triage, "triage"), (billing, "billing")):
        assert f"Conversation 7 {agent} · Anthropic" in words(response)
        assert [call.result.agent for call in response.context["calls"]] == [agent] * 3
        assert response.context["totals"].hit_rate == totals(Scope(project.pk).narrowed(agent=agent)).hit_rate


def test_the_overview_splits_by_capability_only_where_there_are_any(viewer, project):
    store(project, scenes.reordered())
    assert "by capability" not in words(get(viewer, f"/p/{project.pk}/"))
    store(project, scenes.chat_load())
    assert "Hit rate by capability" in words(get(viewer, f"/p/{project.pk}/"))


def test_unreported_usage_is_no_hit_rate_and_its_loss_is_an_estimate(viewer, project):
    store(project, scenes.reordered(usage=False))
    text = words(get(viewer, f"/p/{project.pk}/"))
    assert "Hit rate, by tokens unreported" in text
    assert "4 of 4 calls did not report cached tokens" in text
    assert "the hit rate is unreported and" in words(get(viewer, f"/p/{project.pk}/calls/"))
    assert "≈$" in words(get(viewer, f"/p/{project.pk}/findings/"))


def test_a_provider_keeps_its_colour_under_any_filter(viewer, project):
    hosts = {"groq": "https://api.groq.com/openai/v1", "deepseek": "https://api.deepseek.com"}
    for name, host in hosts.items():
        store(project, scenes.sound(name, "openai-chat", url=f"{host}/chat/completions", agent=name))

    def colours(path):
        chart = charts(get(viewer, f"/p/{project.pk}/{path}"))["all-by-provider"]
        return {series["name"]: series["colour"] for series in chart["series"]}

    both = colours("")
    assert len(set(both.values())) == 2
    assert colours("providers/?agent=deepseek").items() < both.items()


def test_a_release_is_marked_on_the_viewers_clock(viewer, project, results):
    viewer.cookies[COOKIE] = "Etc/GMT-9"
    markers = charts(get(viewer, f"/p/{project.pk}/"))["hit-rate"]["markers"]
    first_seen = min(result.time for result in results if result.release == "v2")
    expected = first_seen + timedelta(hours=9)
    assert {name: at for at, name, _ in markers}["v2"] == f"{expected:%Y-%m-%dT%H:%M}"
