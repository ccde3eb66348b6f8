from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from tests.pages import scenes
from tests.pages.reading import link, words
from tests.support.store import store

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
def search(viewer, project):
    return lambda text: viewer.get(f"/p/{project.pk}/search/", {"q": text}, follow=True)


def traced(name="sound", trace=TRACE, **more):
    return [one | {"request_id": f"req_{one['id']}", "trace_id": trace} for one in scenes.sound(name, **more)]


def names(response):
    return [call.name for call in response.context["calls"]]


def test_a_request_id_leads_to_its_call_and_a_trace_id_lists_its_calls(search, project, other_project):
    store(project, traced(hours=24 * 90) + traced("other", "another trace") + scenes.sound("bare"))
    store(other_project, traced("theirs"))

    assert search("req_sound-2").context["call"].name == "sound-2"
    assert names(search(TRACE)) == ["sound-1", "sound-2", "sound-3"]
    assert all("Nothing found" in words(search(text)) for text in ("req_theirs-1", TRACE[:-1], ""))


def test_a_trace_id_that_is_also_a_conversations_label_offers_both(search, viewer, project):
    store(project, traced(conversation=TRACE))
    assert "3 calls with this id" in words(found := search(TRACE))
    assert len(viewer.get(link(found, "The conversation")).context["calls"]) == 3


def test_ids_whose_digests_collide_are_told_apart(search, project, other_project, monkeypatch, no_replay):
    monkeypatch.setattr("ingest.models.packing.xxh3_64_intdigest", lambda *_: 7)
    monkeypatch.setattr("dashboard.pages.views.calls._FOUND", 2)
    store(other_project, traced("theirs", hours=9))
    store(project, traced("earlier", "another trace", hours=5) + traced())

    assert names(found := search(TRACE)) == ["sound-1", "sound-2"]
    assert "The first 2 calls" in words(found)


@pytest.mark.usefixtures("first_layout")
def test_the_upgrade_makes_earlier_calls_searchable(search, project):
    store(project, traced() + traced("long", "é" * 200, release="r" * 200, agent="a" * 200) + scenes.sound("bare"))
    assert {bytes(call.packed_result[:1]) for call in project.calls.all()} == {b"\1", b"\2"}
    digests = project.calls.order_by("pk").values_list("request_digest", "trace_digest")
    as_stored = list(digests.all())
    project.calls.update(request_digest=None, trace_digest=None)
    assert "Nothing found" in words(search(TRACE))

    import_module("ingest.migrations.0004_search_by_id").fill_digests(apps, connection.schema_editor())
    assert list(digests.all()) == as_stored
    assert names(search(TRACE)) == ["sound-1", "sound-2", "sound-3"]


def test_a_reused_id_lists_all_its_calls_and_each_leads_to_its_own_parent(search, viewer, project):
    for name in ("one", "other"):
        store(project, [call | {"id": str(place)} for place, call in enumerate(scenes.sound(name))])

    calls = search("1").context["calls"]

    assert [call.result.id for call in calls] == ["1", "1"]
    for call in calls:
        page = viewer.get(f"/p/{project.pk}/calls/{call.pk}/")
        assert project.calls.get(pk=page.context["parent_id"]).thread == call.thread
        assert b"\x01" not in page.content
    assert calls[0].thread != calls[1].thread
