"""Tags as people meet them: ranked, as a filter, on a call, in files and in rules."""

import csv
import io
import json
from urllib.parse import urlencode

import pytest

from dashboard.alerts import minutes
from dashboard.alerts.models import Rule, TagWatch, TrafficMinute
from ingest.queries import savings
from ingest.storage import replayed
from tests.alerts.scene import Scene, breaking, healthy
from tests.pages import scenes
from tests.pages.reading import every_call, get, link, words
from tests.support.store import store

ODD = '=<b>"x" & y:z %41 '
RULE = {"name": "Acme", "threshold": 1, "window": 60, "min_calls": 1}


@pytest.fixture
def home(project):
    store(
        project,
        scenes.sound("big", steps=9, tags={"customer": "big", "team": "search"})
        + scenes.reordered(tags={"customer": ODD, "team": "mail"})
        + scenes.sound("small", steps=1, tags={"customer": "small", "team": "search"})
        + scenes.sound("untagged", steps=2),
    )
    return f"/p/{project.pk}/"


def ranked(response):
    return [row.name for row in response.context["rows"]]


def test_values_are_ranked_and_lead_to_their_calls(viewer, home):
    page = get(viewer, f"{home}tags/")
    assert ranked(page)[-1] == "small" and '<b>"x' not in page.text
    assert ranked(get(viewer, f"{home}tags/?sort=calls")) == ["big", ODD, "small"]
    assert ranked(get(viewer, link(page, "Avoidable spend")))[0] == ODD
    assert ranked(get(viewer, f"{home}tags/?tag=team:search")) == ["big", "small"]
    assert ranked(get(viewer, f"{home}tags/?key=team&sort=calls")) == ["search", "mail"]
    assert ranked(get(viewer, f"{home}tags/?find=%25")) == [ODD]
    overview = get(viewer, link(page, ODD))
    [row] = [row for row in page.context["rows"] if row.name == ODD]
    shown = overview.context["totals"]
    assert (shown.calls, shown.breaks) == (4, 1)
    assert (shown.total_usd, shown.avoidable_usd) == pytest.approx((row.figures.total_usd, row.figures.avoidable_usd))


def test_pages_of_a_ranking_hold_each_value_once(viewer, project):
    names = [f"c{number}" for number in range(60)]
    store(project, [one for name in names for one in scenes.sound(name, steps=1, tags={"customer": name})])
    pages = [get(viewer, f"/p/{project.pk}/tags/?page={number}") for number in (1, 2, 3, 99)]
    assert sorted(name for page in pages[:3] for name in ranked(page)) == sorted(names)
    assert ranked(pages[3]) == ranked(pages[2]) and "51 to 60" in words(pages[3]) and "Next" not in words(pages[2])


@pytest.mark.parametrize(
    ("tags", "calls"),
    [
        (["team:search"], 10),
        (["customer:small", f"customer:{ODD}"], 5),
        (["customer:small", f"customer:{ODD}", "team:search"], 1),
    ],
)
def test_every_page_and_file_keeps_the_same_calls(viewer, home, tags, calls):
    query = "?" + urlencode({"tag": tags}, doseq=True)
    for path in ("", "providers/", "capabilities/", "tags/"):
        assert get(viewer, home + path + query).context["totals"].calls == calls
    for path in ("findings/", "releases/", "report/"):
        assert '<b>"x' not in get(viewer, home + path + query).text
    assert len(every_call(viewer, f"{home}calls/{query}")) == calls
    assert json.loads(get(viewer, f"{home}report.json{query}").getvalue())["totals"]["calls"] == calls
    export = get(viewer, f"{home}requests.csv{query}").getvalue().decode("utf-8-sig")
    found = [json.loads(row["tags"])["customer"] for row in csv.DictReader(io.StringIO(export))]
    assert len(found) == calls and set(found) <= {"big", "small", ODD}


def test_only_the_savings_page_waits_for_a_replay_that_leaves_calls_out(viewer, home, monkeypatch):
    monkeypatch.setattr(savings, "MOST_REPLAYED", 3)
    replays, load = [], replayed.Loader.load
    monkeypatch.setattr(replayed.Loader, "load", lambda *arguments: replays.append(1) or load(*arguments))
    overview = get(viewer, f"{home}?tag=team:search")
    get(viewer, f"{home}calls/?tag=team:search")
    assert not replays
    assert "this plan covers the calls after" in words(get(viewer, link(overview, "Replay those"))) and replays


def test_a_saving_that_was_not_replayed_is_unknown_and_has_no_arrow(viewer, project, monkeypatch):
    for name, hours in (("earlier", 40), ("later", 3), ("latest", 2)):
        store(project, scenes.uncached(name, hours, tags={"team": "search"}))
    query = "?period=24h&tag=team:search"

    def saving():
        arrow = get(viewer, f"/p/{project.pk}/{query}").context["comparison"].possible_saving
        return json.loads(get(viewer, f"/p/{project.pk}/report.json{query}").getvalue())["totals"], arrow

    totals, arrow = saving()
    assert totals["possible_saving_usd"] > 0 and arrow
    monkeypatch.setattr(savings, "MOST_REPLAYED", 3)
    monkeypatch.setattr(savings, "_kept", {})
    totals, arrow = saving()
    assert totals["possible_saving_usd"] is None and arrow is None


def test_a_call_shows_its_tags_and_the_menu_finds_them(viewer, project, home):
    call = next(call for call in project.calls.all() if call.result.tags.get("team") == "mail")
    assert get(viewer, link(get(viewer, f"{home}calls/{call.pk}/"), ODD)).context["totals"].calls == 4
    menu = get(viewer, f"{home}choices/?dimension=tag&q=TEAM:&tag=customer:big")
    assert words(menu) == "customer:big team:search team:mail"


@pytest.mark.parametrize("tag", ["customer", "customer:", ":acme", "k" * 65 + ":v"])
def test_a_bad_tag_is_explained(viewer, home, tag):
    answer = viewer.get(home, {"tag": tag})
    assert answer.status_code == 400 and "KEY:VALUE" in words(answer)


def test_a_rule_counts_only_the_calls_with_its_tags(project):
    scene, acme = Scene(project), {"tags": {"customer": "acme"}}
    scene.send(
        breaking(scene.now, 1, **acme) + breaking(scene.now, 5, tags={"customer": "zed"}) + healthy(scene.now, 3)
    )
    scene.tick()
    scene.only_rule(Rule.Kind.BREAKS, threshold=3, filters={"tag": ["customer:acme"]})
    assert scene.settle() == []
    scene.send(breaking(scene.now, 3, **acme))
    assert scene.settle() == ["firing"]
    assert scene.messages[0].data.value == 4

    minutes.forget_unused_tags(project.pk, scene.now + minutes._TAGS_KEPT_UNUSED * 2)
    assert not TagWatch.objects.exists()
    assert sum(TrafficMinute.objects.values_list("calls", flat=True)) == 15


def test_a_rule_takes_typed_tags_and_previews_them(editor, project, home):
    preview, new = (f"{home}alerts/rules/{path}?kind=breaks" for path in ("new/preview/", "new/"))
    assert "Would not have fired" in words(editor.post(preview, RULE | {"tag": "team:search"}))
    assert "Would have fired once" in words(editor.post(preview, RULE | {"tag": "team:mail"}))
    assert "KEY:VALUE" in words(editor.post(preview, RULE | {"tag": "team=mail"}))
    editor.post(new, RULE | {"tag": " team: mail\r\n\r\ncustomer:a:b"})
    assert project.rules.get(name="Acme").filters == {"tag": ["team:mail", "customer:a:b"]}
