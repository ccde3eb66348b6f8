import re

import pytest
from playwright.sync_api import expect

from ingest.models import Progress
from ingest.processing import inbox, worker
from tests.pages import scenes
from tests.pages.reading import get, hours_ago, link, words
from tests.pages.workloads import single_turns
from tests.support.store import drain, store
from tests.support.traffic import Conversation, fingerprints


def savings(client, project, query=""):
    return get(client, f"/p/{project.pk}/savings/{query}")


def drawn(stretches):
    return [(one.paths, one.state, one.ttl) for one in stretches]


def test_the_bill_now_and_after_leads_savings_and_overview(viewer, project):
    # Now 20 x 10,100 written: $0.7575. After, 10,000 written, 19 x 10,000 read and 20 x 100 plain: $0.1005.
    store(project, single_turns("moderator", "end marked"))
    line = "1 step would have cut the input bill from $0.76 to $0.10. That saves $0.66 (86.7%)."
    overview = get(viewer, f"/p/{project.pk}/")
    assert words(overview).index(line) < words(overview).index("Hit rate")
    text = words(get(viewer, link(overview, "See the steps")))
    assert line in text
    assert "The hit rate goes from 0% to 94.1%" in text  # 190,000 of 202,000
    assert "1 Cache breakpoint missing or in the wrong place moderator · Anthropic $0.66" in text
    assert "matches what providers reported for 100% of tokens" in text
    assert "a month" not in text.lower()


def test_a_month_is_thirty_days_at_the_periods_rate(viewer, project):
    # Twice $0.657 in three days.
    store(project, [one for hours in (75, 3) for one in single_turns("moderator", "end marked", hours=hours)])
    assert "That saves $1.31 (86.7%), or $13.13 a month." in words(savings(viewer, project))
    assert "That saves $0.66 (86.7%)." in words(savings(viewer, project, "?period=24h"))


def test_avoidable_spend_is_a_part_of_the_total_and_leads_to_its_finding(viewer, project):
    # The break wrote 3,500 tokens that it could have read: 3,500 x $3.45 a million.
    store(project, [*single_turns("moderator", "end marked"), *scenes.reordered(agent="shuffler")])
    response = savings(viewer, project)
    assert "That saves $0.67 " in words(response)
    assert "Saved by ending breaks $0.01 " in words(response)
    assert "Saved by caching better $0.66 " in words(response)
    step = get(viewer, link(response, "Tools reordered"))
    assert "Step 2 of 2" in words(step)
    finding = get(viewer, link(step, "Tools reordered"))
    assert "What changed in a recent call" in words(finding)
    assert get(viewer, link(finding, "step 2")).context["step"] == step.context["step"]
    assert "Tools reordered" not in words(savings(viewer, project, "?agent=moderator"))


def test_a_step_that_is_rounded_the_other_way_has_that_amount_on_every_page(viewer, project):
    # Each saves $0.657, and both $1.314.
    store(project, [one for agent in ("moderator", "sorter") for one in single_turns(agent, "end marked")])
    plan = savings(viewer, project)
    rows = plan.context["listed"]
    assert [row.saving for row in rows] == ["$0.66", "$0.65"]
    for row in rows:
        agent, amount, step = row.step.agent, row.saving, get(viewer, row.url)
        assert f"{agent} Anthropic $0.76 {amount}" in words(plan)
        assert f"Saving in this period {amount} " in words(step)
        assert f"its steps save {amount} in all" in words(step) and f"{amount} less than now" in words(step)
        assert f"{agent} · Anthropic {amount}" in words(get(viewer, step.context["what_if_url"]))
        for path in ("", "findings/"):
            listed = words(get(viewer, f"/p/{project.pk}/{path}")).partition(f"{agent} · Anthropic")[2]
            assert re.findall(r"\$[\d.]+", listed)[0] == amount


def test_a_step_draws_the_prompt_as_it_is_and_as_it_should_be(viewer, project):
    store(project, single_turns("classifier", "varying first"))
    step = get(viewer, link(savings(viewer, project), "Varying text comes before fixed text"))
    sent, advised = step.context["drawing"]
    assert drawn(sent) == [("messages[0]", "varying", None), ("messages[0]", "stranded", 300)]
    assert drawn(advised) == [("messages[0]", "reusable", 300), ("messages[0]", "varying", None)]
    assert [one.tokens for one in advised] == pytest.approx([10_000, 100], abs=5)
    assert '"text": SHARED_TEXT, "cache_control": {"type": "ephemeral"}' in words(step)
    other = get(viewer, link(step, "Cache breakpoint missing or in the wrong place"))
    assert "It saves far less without step 1" in words(other)


@pytest.mark.parametrize(
    ("layout", "path", "block"),
    [("end marked", "system[0]", "system[0]"), ("one message", "messages[0]", "block 1 of messages[0]")],
)
def test_a_misplaced_breakpoint_is_drawn_where_its_words_put_it(viewer, project, layout, path, block):
    store(project, single_turns("moderator", layout))
    step = get(viewer, link(savings(viewer, project), "wrong place"))
    assert f"at the end of {block}, with a TTL of 5m, and none after it" in words(step)
    sent, advised = step.context["drawing"]
    assert drawn(sent) == [(path, "stranded", None), ("messages[0]", "varying", 300)]
    assert drawn(advised) == [(path, "reusable", 300), ("messages[0]", "varying", None)]


def test_a_ttl_step_sets_the_pauses_against_each_ttl(viewer, project):
    # 20 x 100 plain, with 20 x 10,000 written: $0.756. Or with 10,000 written for an hour and 19 x 10,000 read: $0.123.
    store(project, single_turns("slow", "guide marked", seconds_apart=400, hours=5))
    text = words(get(viewer, link(savings(viewer, project), "Cache expired between calls")))
    assert "1m to 5m 0 5m to 10m 19 10m to 30m 0" in text
    # As on Savings, the bill after is what the rounded saving leaves of the rounded bill.
    assert "Saving in this period $0.63" in text and "5m now 0% $0.76 1h advised 100% $0.13" in text
    assert "$0.13 $0.63 less than now" in text
    for bill, distance, way in re.findall(r"\$([\d.]+) \$([\d.]+) (less|more) than now", text):
        assert float(bill) + float(distance) * (1 if way == "less" else -1) == pytest.approx(0.76)


def test_a_cache_without_breakpoints_offers_its_ttls_alone(viewer, project):
    talk = Conversation("openai-responses", model="gpt-5.4", start=hours_ago(5))
    talk.settings["prompt_cache_retention"] = "in_memory"
    store(project, talk.steps(8, after=1200, read=0).exchanges)
    step = get(viewer, link(savings(viewer, project), "Cache expired between calls"))
    short, long = step.context["ttls"].ttls
    assert (short.is_sent, short.outlasts, long.is_advised, long.outlasts) == (True, 0, True, 1)
    assert short.usd - long.usd == pytest.approx(step.context["step"].saving_usd)
    assert [picker.title for picker in step.context["choices"].pickers] == ["Keep entries for"]


def test_the_reader_picks_breakpoints_and_sees_the_bill(open_page, live_server, viewer, project):
    store(project, single_turns("moderator", "end marked"))
    page = open_page(live_server.url, viewer)
    page.goto(f"/p/{project.pk}/savings/")
    page.get_by_role("link", name="wrong place").click()
    shared, end = (page.get_by_role("group", name=name) for name in ("after the shared text", "on the last block"))

    def shows(text):
        expect(page.locator("output")).to_have_text(text, use_inner_text=True)

    shows("$0.10 $0.66 less than now")
    shared.get_by_label("None").check()
    shows("$0.61 $0.15 less than now")  # 202,000 plain
    end.get_by_label("1h").check()
    shows("$1.21 $0.45 more than now")  # 202,000 written for an hour
    expect(page.locator(".outcomes [aria-current]")).to_contain_text("1h at the end")
    shared.get_by_label("5m").check()
    shows("Providers refuse this: the longer TTL must come first.")


def test_a_healthy_agent_has_nothing_to_save_but_a_what_if(viewer, project):
    store(project, single_turns("healthy", "guide marked"))
    response = savings(viewer, project)
    assert "Nothing to save Input cost $0.10 over 20 calls." in words(response)
    assert "finds nothing to save" in words(get(viewer, f"/p/{project.pk}/"))
    assert "No breakpoints $0.61" in words(get(viewer, link(response, "healthy")))


def test_a_what_if_can_be_saved_as_a_view(editor, project):
    store(project, single_turns("healthy", "guide marked"))
    path = link(savings(editor, project), "healthy")
    saved = editor.post(f"/p/{project.pk}/views/", {"name": "Its bills", "path": path}, follow=True)
    assert link(saved, "Its bills") == path and "No breakpoints $0.61" in words(saved)


def test_unpriced_calls_are_not_said_to_be_healthy(viewer, project):
    store(project, single_turns("moderator", "end marked", model="claude-house-blend"))
    text = words(savings(viewer, project))
    assert "20 of 20 calls are unpriced" in text
    assert "No plan for these calls" in text
    assert "nothing to save" not in (text + words(get(viewer, f"/p/{project.pk}/"))).lower()


def test_a_step_that_is_not_in_the_period_says_so(viewer, project):
    store(project, single_turns("moderator", "end marked"))
    url = link(savings(viewer, project), "wrong place")
    assert "This step is not in the plan" in words(get(viewer, url.replace("period=7d", "period=1h")))
    assert "This agent is not in the plan" in words(get(viewer, f"/p/{project.pk}/savings/what-if/?of_agent=nobody"))


def test_an_agents_name_stays_text_and_leads_to_its_step(viewer, project):
    name = "<b>a&b=c</b> (none)"
    store(project, single_turns(name, "end marked"))
    response = savings(viewer, project)
    step = get(viewer, link(response, "wrong place"))
    assert step.context["step"].agent == name
    assert name not in response.text + step.text


def test_a_step_and_its_finding_are_one_page(editor, project):
    store(project, single_turns("moderator", "end marked"))
    step = get(editor, link(get(editor, f"/p/{project.pk}/findings/"), "wrong place"))
    assert "Step 1 of 1" in words(step)
    assert "Mark as expected Resolve" in words(step)

    def mark(status):
        url = f"/p/{project.pk}/findings/{project.findings.get().pk}/status/"
        return words(editor.post(url, {"status": status}, follow=True))

    assert "wrong place resolved Step 1 of 1" in mark("resolved")
    assert "wrong place resolved moderator" in words(savings(editor, project))
    assert "Reopen" in mark("expected")
    # If it cannot be moved, dropping it still saves the price of writing 202,000 tokens.
    assert "1 Cache writes that nobody reads moderator · Anthropic $0.15" in words(savings(editor, project))
    assert "1 finding is marked as expected" in words(savings(editor, project))
    assert "Step 1 of 1" in mark("open")


def test_a_step_that_later_calls_lack_says_when_it_was_last_seen(viewer, project):
    store(project, [*scenes.reordered(hours=60), *scenes.sound()])
    assert "last seen 2 days ago" in words(savings(viewer, project))


def test_calls_that_await_their_replay_are_not_said_to_be_healthy(viewer, project):
    Progress.objects.filter(pk=project.pk).update(replay_rests_until=hours_ago(-1))
    inbox.accept(project, fingerprints(single_turns("moderator", "end marked"), bytes(project.hash_key)))
    worker.work_slice(project.pk, patient=True)
    assert "These calls have not been replayed" in words(savings(viewer, project))
    assert "The plan covers 0 of these 20 calls" in words(get(viewer, f"/p/{project.pk}/"))
    drain(project)
    assert "That saves $0.66" in words(savings(viewer, project))
