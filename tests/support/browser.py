"""Pages in a real Chromium. A console error, or a request to another origin, fails the test.

def test_something(open_page, live_server, owner):
    page = open_page(live_server.url, owner)
    page.goto("/")

A locator's `click` and `press` return only once the page that they lead to has loaded, as `goto` does. Those of
`page.mouse` and `page.keyboard` do not, so put them in `page.expect_navigation()` if they leave the page.
"""

import os
import re
import shutil
import threading

import pytest
from django.conf import settings
from playwright.sync_api import Locator, expect, sync_playwright

from dashboard.teams.time_zone import COOKIE
from tests.support.services import wait_until

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
PATIENCE = 120_000
expect.set_options(timeout=PATIENCE)


def _until_loaded(action):
    """Playwright waits only for a new page's first bytes, when half of it may be missing and no script is bound."""

    def act(locator, *arguments, **options):
        action(locator, *arguments, **options)
        locator.page.wait_for_load_state()

    return act


def _serving_threads():
    return {thread for thread in threading.enumerate() if "process_request_thread" in thread.name}


@pytest.fixture(scope="module")
def chromium():
    """Per module, as Playwright holds this thread's event loop, which other tests need."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium on PATH")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Django takes that loop for async code
        patch.setattr(Locator, "click", _until_loaded(Locator.click))
        patch.setattr(Locator, "press", _until_loaded(Locator.press))
        browser = playwright.chromium.launch(executable_path=path, args=[*QUIET, LOOPBACK_ONLY])
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium):
    """Opens a blank page in a new profile, signed in as `client` if given. Options go to `Browser.new_context`.

    `failing` is a pattern for the console errors that the test causes on purpose.
    """
    contexts, problems, serving = [], [], _serving_threads()

    def open_page(origin, client=None, failing="$^", **options):
        options = {"viewport": {"width": 1360, "height": 900}, "timezone_id": "UTC"} | options
        context = chromium.new_context(base_url=origin, **options)
        context.set_default_timeout(PATIENCE)
        contexts.append(context)
        if client:
            session = settings.SESSION_COOKIE_NAME
            cookies = {session: client.cookies[session].value, COOKIE: options["timezone_id"]}
            context.add_cookies([{"name": name, "value": value, "url": origin} for name, value in cookies.items()])

        def watch(request):  # not a route, which would switch the browser's cache off
            if not request.url.startswith((f"{origin}/", f"blob:{origin}/")):
                problems.append(f"request to another origin: {request.url}")

        def hear(line):
            if line.type == "error" and not re.search(failing, problem := f"{line.text} {line.location}"):
                problems.append(problem)

        context.on("request", watch)
        context.on("console", hear)
        context.on("weberror", lambda error: problems.append(str(error.error)))
        return context.new_page()

    yield open_page
    for context in contexts:
        context.close()
    # The database is emptied next, which must not happen under a request.
    wait_until(lambda: _serving_threads() <= serving, "the live server's last requests")
    assert not problems
