import pytest
from django.template import loader
from playwright.sync_api import expect

from dashboard.teams.time_zone import COOKIE
from ingest import keys
from ingest.models import Key
from prefixwatch.schema.catalog import Catalog, Price, Route
from tests.support.people import PASSWORD
from tests.support.services import wait_until


def test_an_owner_signs_in_and_invites_a_viewer_who_joins(open_page, live_server, settings, team, project, owner):
    settings.PREFIXWATCH_URL = live_server.url
    page = open_page(live_server.url, timezone_id="Asia/Tokyo", permissions=["clipboard-read", "clipboard-write"])
    page.goto(f"/t/{team.pk}/members/")
    page.get_by_label("Email").fill("owner@example.com")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("Password").press("Enter")
    expect(page.get_by_text("Times are in Asia/Tokyo")).to_be_visible()
    page.get_by_label("Email address").fill("new@example.com")
    page.get_by_role("button", name="Invite").click()
    page.get_by_role("button", name="Copy").click()
    link = wait_until(lambda: page.evaluate("navigator.clipboard.readText()"), "the link to be copied")

    phone = open_page(live_server.url, viewport={"width": 360, "height": 700})
    phone.goto(link)
    phone.get_by_label("Choose a password").fill(PASSWORD)
    phone.get_by_role("button", name="Create account").click()
    phone.get_by_role("link", name="Members").click()
    expect(phone.get_by_role("row", name="new@example.com")).to_contain_text("Viewer")
    assert phone.get_by_role("button", name="Invite").count() == 0
    assert phone.evaluate("document.documentElement.scrollWidth") == 360


def test_the_theme_follows_the_system_until_one_is_chosen_by_keyboard(open_page, live_server, team, owner):
    page = open_page(live_server.url, owner, color_scheme="dark")
    page.goto(f"/t/{team.pk}/members/")
    assert page.locator("html").get_attribute("data-theme") == "dark"
    page.get_by_label("Account and theme").focus()
    for key in ("Enter", "Tab", "Tab", "Tab", "Enter", "Escape"):
        page.keyboard.press(key)
    assert page.locator("details[open]").count() == 0
    page.reload()
    assert page.locator("html").get_attribute("data-theme") == "light"


def test_the_policy_allows_no_inline_script_eval_or_other_origin(db, client):
    policy = client.get("/accounts/login/")["Content-Security-Policy"].split("; ")
    assert {"default-src 'self'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)


@pytest.mark.parametrize(
    ("cookie", "zone"), [("Asia/Calcutta", "Asia/Calcutta, with"), ("../x", "UTC."), ("Europe", "UTC.")]
)
def test_times_are_in_the_browsers_zone_if_it_is_one(team, viewer, cookie, zone):
    viewer.cookies[COOKIE] = cookie
    assert f"Times are in {zone}" in viewer.get(f"/t/{team.pk}/members/").text


def test_the_error_page_needs_no_request_or_database():
    assert "Something went wrong" in loader.render_to_string("500.html")


@pytest.mark.parametrize("width", [1360, 1000, 360])
def test_long_names_leave_buttons_in_view_on_cards(open_page, live_server, team, project, owner, width):
    name = "arn:aws:bedrock:us_east_1:123456789012:application_inference_profile/" + "a1b2c3" * 10
    project.set_catalog(
        Catalog((Price(name, 12.5, 1.25, 15.625, 25),), {name: name}, routes=(Route(name, name, "aws"),))
    )
    keys.issue(project, Key.Kind.READ, name[:100])
    page = open_page(live_server.url, owner, viewport={"width": width, "height": 800})
    settings = [f"/p/{project.pk}/settings/{part}/" for part in ("prices", "deployments", "gateways", "keys")]
    for path in (*settings, f"/t/{team.pk}/members/"):
        page.goto(path)
        assert page.locator(".table-wrap").evaluate("table => table.scrollWidth <= table.clientWidth"), path
        expect(page.locator(".card.flush")).to_have_css("background-color", "rgb(255, 255, 255)")
