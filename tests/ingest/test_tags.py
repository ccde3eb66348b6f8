"""Under any tags, the figures are those of the calls that have them, however those are stored."""

from dataclasses import asdict
from datetime import timedelta
from importlib import import_module
from random import Random

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from ingest import queries
from ingest.models import Call, Tag, TagCoreMember, TagFindingRollup, TagSetMember, TagTrafficRollup
from ingest.processing import retention
from ingest.projects import clear_deleted, create_project, delete_project
from ingest.queries import TAG_ORDERS, Scope, breakdown, tag_filter, tag_ranking
from ingest.storage import tags
from prefixwatch.schema.catalog import Catalog, Price
from tests.alerts.scene import breaking, chat
from tests.support.store import drain, store
from tests.support.traffic import fingerprints

STORED = (*TagTrafficRollup.SUMS, "lost_tokens", "avoidable_usd", "estimated_usd", "unpriced_tokens")
"""The other figures take in the replay."""
FILTERS = [
    ["team:search"],
    ["customer:c0"],
    ["customer:c5"],
    ["customer:c0", "customer:c5", "customer:nobody"],
    ["team:search", "customer:c0"],
    ["team:search", "team:mail", "customer:c1", "customer:c2"],
    ["team:search", "feature:none"],
    ["team:search", "feature:chat"],
    ["team:search", "team:mail", "feature:chat", "tier:free"],
    ["team:mail", "feature:draft", "customer:c0"],
]


@pytest.fixture(autouse=True)
def early_rollups(monkeypatch):
    """So that some of these few tags get rollups of their own on the way, and others never do."""
    for module in (tags, tag_filter):
        monkeypatch.setattr(module, "CALLS_FOR_OWN_ROLLUPS", 12)
    monkeypatch.setattr(tags, "MOST_CORE_VALUES", 4)  # customers pass it on the way


def conversations():
    """Over four days. Each has a system prompt and an agent of its own, so that none bears on another's verdicts."""
    chance, found = Random(3), []
    for number in range(24):
        start = timezone.now() - timedelta(hours=chance.randrange(1, 96))
        options = {"agent": f"agent-{number}", "model": chance.choice(["claude-sonnet-4-5", "claude-of-our-own"])}
        options["capabilities"] = {"refunds": ["refund"], "finding": ["search"], "saving": ["save"]}
        own = {
            "customer": f"c{min(chance.randrange(8), chance.randrange(8))}",
            "team": chance.choice(["search", "mail"]),
            "feature": ("chat", "draft", "chat")[number % 3],
        } | ({"tier": "free"} if number % 5 else {})
        exchanges = breaking(start, chance.randrange(4), **options)
        found.append([one | {"tags": own} for one in exchanges] if number % 8 else exchanges)
    return found


def totals(scope):
    return breakdown(scope, only=STORED).get((), queries.Figures())


def has(own, wanted):
    return all(f"{key}:{own.get(key)}" in wanted for key in {tag.partition(":")[0] for tag in wanted})


def assert_true_figures(project, talks):
    """A filter on agents picks the same calls through the ordinary rollups."""
    now = timezone.now()
    for wanted in FILTERS:
        agents = ["nobody", *(talk[0]["agent"] for talk in talks if has(talk[0].get("tags", {}), wanted))]
        for start, more in ((None, {}), (now - timedelta(hours=61), {}), (None, {"capability": ["refunds"]})):
            tagged, same = (Scope(project.pk, start, None, more | one) for one in ({"tag": wanted}, {"agent": agents}))
            for by in ((), ("hour", "model"), ("capability",), ("finding",)):
                found, expected = breakdown(tagged, *by, only=STORED), breakdown(same, *by, only=STORED)
                assert found.keys() == expected.keys()
                assert all(asdict(found[key]) == pytest.approx(asdict(expected[key])) for key in found)
            assert set(tagged.calls()) == set(same.calls())
        whole, same = (totals(Scope(project.pk, filters=one)) for one in ({"tag": wanted}, {"agent": agents}))
        assert (whole.calls, whole.input_tokens) == (same.calls, same.input_tokens)


def test_figures_hold_through_late_calls_new_prices_and_retention(project):
    talks = conversations()
    exchanges = [one for talk in talks for one in talk]
    Random(1).shuffle(exchanges)
    for first in range(0, len(exchanges), 8):
        store(project, exchanges[first : first + 8])
    assert set(Tag.objects.filter(key="customer").values_list("has_rollups", flat=True)) == {True, False}
    assert 0 < TagCoreMember.objects.filter(tag__key="customer").values("tag").distinct().count() <= 4
    assert_true_figures(project, talks)

    before = totals(search := Scope(project.pk, filters={"tag": ["team:search"]}))
    project.set_catalog(Catalog(prices=(Price("claude-of-our-own", input=9, read=1, write=11),)))
    drain(project)
    repriced = totals(search)
    assert before.unpriced and before.avoidable_usd and not repriced.unpriced and repriced.cost_usd > before.cost_usd
    assert_true_figures(project, talks)
    assert Tag.objects.get(value="search").spend_usd == pytest.approx(repriced.cost_usd + repriced.output_usd)

    Call.objects.update(received_micros=0)
    while retention.step(project.pk):
        pass
    assert not Call.objects.exists() and totals(search) == repriced


def test_the_upgrade_sums_up_the_cores_of_stored_calls(project, monkeypatch):
    talks, migration = conversations(), import_module("ingest.migrations.0021_tag_cores")
    monkeypatch.setattr(migration, "_CORE_TAGS", migration._CORE_TAGS.replace("<= 100", "<= 4"))
    with monkeypatch.context() as before:
        before.setattr(tags.TagTally, "_cores", lambda tally: {})
        store(project, [one for talk in talks for one in talk[1:]])

    migration.sum_up_cores(apps, connection.schema_editor())

    assert set(TagCoreMember.objects.values_list("tag__key", flat=True)) == {"team", "feature", "tier"}
    store(project, [talk[0] for talk in talks])  # late, so that their conversations are taken out and added again
    assert_true_figures(project, talks)


@pytest.mark.parametrize("order", TAG_ORDERS)
@pytest.mark.parametrize(("hours", "wanted"), [(30, []), (200, ["team:mail"]), (200, ["customer:c1", "customer:c4"])])
def test_a_ranking_is_that_of_each_value_summed_alone(project, monkeypatch, order, hours, wanted):
    monkeypatch.setattr(tag_ranking, "_FIRST_CANDIDATES", 3)
    store(project, [one for talk in conversations() for one in talk])
    start, figures = timezone.now() - timedelta(hours=hours), TAG_ORDERS[order].figures
    others = [tag for tag in wanted if tag.startswith("team")]
    alone = {
        value: totals(Scope(project.pk, start, None, {"tag": [*others, f"customer:{value}"]}))
        for value in (f"c{number}" for number in range(8))
        if others == wanted or f"customer:{value}" in wanted
    }
    amounts = {value: sum(getattr(one, name) for name in figures) for value, one in alone.items() if one.calls}
    scope = Scope(project.pk, start, None, {"tag": wanted})
    whole = queries.ranked_values(scope, "customer", TAG_ORDERS[order], 100)
    assert whole and [amounts[value] for value in whole] == pytest.approx(sorted(amounts.values(), reverse=True))
    for most in (1, 2, 4):
        assert queries.ranked_values(scope, "customer", TAG_ORDERS[order], most) == whole[:most]


@pytest.mark.parametrize("other", ["team:mail", "customer:c0"])
def test_under_another_key_a_key_with_few_values_has_the_figures_of_each(project, other):
    for talk in conversations():
        store(project, talk)
    scope, values = Scope(project.pk, filters={"tag": [other]}), ["chat", "draft"]
    alone = {value: totals(Scope(project.pk, filters={"tag": [other, f"feature:{value}"]})) for value in values}
    assert all(one.calls for one in alone.values())
    assert queries.figures_by_value(scope, "feature", values, STORED) == alone
    assert queries.ranked_values(scope, "feature", TAG_ORDERS["calls"], 1) == [
        max(values, key=lambda one: alone[one].calls)
    ]


def test_two_keys_with_few_values_are_read_without_the_sums_of_each_customer(project):
    own = [{"team": "mail", "feature": "chat", "customer": f"c{number}"} for number in range(20)]
    store(project, [chat(timezone.now()).step() | {"tags": one} for one in own])
    TagTrafficRollup.objects.filter(owner__in=TagSetMember.objects.values("tag_set")).delete()
    team, both = (Scope(project.pk, filters={"tag": one}) for one in (["team:mail"], ["team:mail", "feature:chat"]))
    assert totals(both).calls == queries.figures_by_value(team, "feature", ["chat"], ["calls"])["chat"].calls == 20


@pytest.mark.parametrize("most_core_values", [1, 4])
def test_under_a_team_each_customer_has_only_its_calls_in_that_team(project, monkeypatch, most_core_values):
    monkeypatch.setattr(tags, "MOST_CORE_VALUES", most_core_values)
    calls = {("within", "mail"): 13, ("split", "mail"): 6, ("split", "search"): 14, ("outside", "search"): 15}
    for (customer, team), count in calls.items():
        exchanges = chat(timezone.now()).steps(count, after=0.01).exchanges
        store(project, [one | {"tags": {"customer": customer, "team": team}} for one in exchanges])
    scope = Scope(project.pk, filters={"tag": ["team:mail"]})
    assert queries.ranked_values(scope, "customer", TAG_ORDERS["calls"], 5) == ["within", "split"]
    found = queries.figures_by_value(scope, "customer", ["within", "split", "outside"], ["calls"])
    assert [figures.calls for figures in found.values()] == [13, 6, 0]


def test_the_largest_customer_leads_however_late_it_comes_and_no_series_is_added(project):
    now = timezone.now()
    small = [chat(now).step() | {"tags": {"customer": f"c{number}"}} for number in range(1100)]
    store(project, small)
    store(project, [one | {"tags": {"customer": "late"}} for one in chat(now).steps(5, after=0.01).exchanges])
    assert queries.ranked_values(Scope(project.pk), "customer", TAG_ORDERS["calls"], 3)[0] == "late"
    assert totals(Scope(project.pk, filters={"tag": ["customer:late"]})).calls == 5
    assert project.series.count() == 1


def test_tags_arrive_through_both_endpoints(sender):
    first, second = (chat(timezone.now()).step() | {"tags": {"via": via}} for via in ("lines", "batch"))
    assert sender.exchanges([first]).status_code == 202
    assert sender.batch(fingerprints([second], bytes(sender.project.hash_key))).status_code == 202
    drain(sender.project)
    for via in ("lines", "batch"):
        [call] = Scope(sender.project.pk, filters={"tag": [f"via:{via}"]}).calls()
        assert call.result.tags == {"via": via}


def test_a_project_has_its_own_tags_and_takes_them_with_it(db):
    kept, gone = create_project("kept"), create_project("gone")
    talks, gone_id = conversations(), gone.pk
    for one in (kept, gone):
        store(one, [exchange for talk in talks for exchange in talk])
    delete_project(gone)
    while clear_deleted(gone_id):
        pass
    for model in (Tag, TagSetMember, TagCoreMember, TagTrafficRollup, TagFindingRollup):
        assert set(model.objects.values_list("project_id", flat=True)) == {kept.pk}
    assert_true_figures(kept, talks)
