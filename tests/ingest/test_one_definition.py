"""The command line, the pages and the alerts add up the same measures, before an upgrade and after it."""

from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone
from msgspec import msgpack

from dashboard.alerts.models import Rule
from ingest.dimensions import FINDING_LABELS, SERIES_LABELS
from ingest.models import Finding, Series, TrafficRollup
from ingest.queries import Figures, Scope, breakdown, totals
from prefixwatch.cli.summary import Summary
from prefixwatch.schema.catalog import Catalog, Price
from tests.alerts.scene import Scene, breaking, chat
from tests.support.store import drain, store
from tests.support.tangle import tangled_traffic
from tests.support.traffic import judge

UPGRADE = import_module("ingest.migrations.0012_sightings_and_unpriced")


def without_a_read_price():
    """Five calls, of which the last four read cached tokens."""
    talk = chat(timezone.now(), "openai-responses", model="gpt-5-pro", capabilities={"a": ["search"], "b": ["save"]})
    talk.step(after=0.01, read=0)
    for _ in range(4):
        talk.step(after=0.01, read=1024)
    return talk.exchanges


def summary_of(traffic):
    summary = Summary()
    for result in judge(traffic):
        summary.add(result)
    return summary


def test_the_command_line_and_the_pages_agree(project):
    traffic = tangled_traffic(2) + without_a_read_price() + breaking(timezone.now(), 2, model="claude-of-our-own")
    store(project, traffic)
    summary, by_provider = summary_of(traffic), breakdown(Scope(project.pk), "provider")
    assert {provider for (provider,) in by_provider} == set(summary.providers)
    for (provider,), shown in by_provider.items():
        said = summary.providers[provider]
        unpriced = sum(calls for (name, _), calls in summary.unpriced.items() if name == provider)
        assert (shown.calls, shown.unreported, shown.unpriced) == (said.calls, said.unreported, unpriced)
        assert (shown.input_tokens, shown.read_tokens) == (said.input, said.read)
        assert shown.breaks + shown.violations == said.alarms
        assert (shown.lost_tokens, shown.unpriced_tokens) == (said.avoidable.tokens, said.avoidable.unpriced_tokens)
        assert (shown.cost_usd, shown.avoidable_usd) == pytest.approx((said.cost.usd, said.avoidable.usd))
    assert summary.unpriced["openai", "gpt-5-pro"] == 4
    assert summary.total.avoidable.usd and summary.total.avoidable.unpriced_tokens


@pytest.mark.parametrize("model", ["gpt-5.4", "gpt-5-pro"])
def test_an_alert_says_what_the_pages_and_the_command_line_say(project, model):
    scene = Scene(project)
    talk = chat(scene.now, "openai-responses", model=model).steps(2, after=0.01)
    for _ in range(4):
        talk.tools.reverse()
        talk.step(after=0.01, read=0)
        talk.step(after=0.01, read=1024)
    traffic = talk.exchanges
    scene.only_rule(Rule.Kind.BREAKS, threshold=1)
    scene.send(traffic)
    assert scene.settle() == ["firing"]
    alert, shown, said = scene.messages[0].data, totals(Scope(project.pk)), summary_of(traffic).total
    [cause] = alert.causes
    assert alert.value == shown.breaks == said.alarms == 4
    assert cause.unpriced_tokens == shown.unpriced_tokens == said.avoidable.unpriced_tokens
    if model == "gpt-5-pro":
        assert (cause.usd, said.avoidable.money, shown.unpriced) == (None, "unpriced", len(traffic) - 1)
    else:
        assert cause.usd == shown.avoidable_usd == pytest.approx(said.avoidable.usd)
        assert cause.usd > 0


@pytest.mark.usefixtures("first_layout")
def test_sums_of_the_first_release_are_brought_in_line_so_that_judging_anew_leaves_nothing_behind(project):
    unanswered = chat(timezone.now())
    unanswered.step(after=0.01, status=504)
    store(project, without_a_read_price() + unanswered.exchanges)
    rows = TrafficRollup.objects.order_by("pk").values_list("unpriced", "unreported")
    expected, before = list(rows.all()), totals(Scope(project.pk))
    assert (before.unpriced, before.unreported) == (4, 1)
    TrafficRollup.objects.update(unpriced=0, unreported=0)
    project.calls.update(content_digest=None)
    UPGRADE.count_unknowns(apps, connection.schema_editor())
    assert list(rows.all()) == expected
    project.set_catalog(Catalog(prices=(Price("gpt-5-pro", input=15, read=1.5),)))
    drain(project)
    assert {unpriced for unpriced, _ in rows.all()} == {0}
    assert totals(Scope(project.pk)).costed == 5


def test_a_finding_stores_what_happened_and_words_it_on_reading(project):
    store(project, breaking(timezone.now(), 1, conversation="private-chat"))
    finding = project.findings.get()
    assert finding.fix == project.calls.get(verdict="break").result.findings[0].fix
    assert "The `description` of `refund` changed" in finding.fix
    assert "fix" not in msgpack.decode(finding.packed_sighting)["share"]
    assert b"private-chat" not in bytes(finding.packed_sighting)


@pytest.mark.parametrize(("model", "names"), [(Series, SERIES_LABELS), (Finding, FINDING_LABELS)])
def test_every_dimension_has_its_column(model, names):
    assert set(names) <= {field.name for field in model._meta.fields}


def test_every_sum_of_the_traffic_is_a_figure():
    assert set(TrafficRollup.SUMS) <= set(Figures.__slots__)
