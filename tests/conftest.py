import gc
import shutil
import zlib
from random import Random
from types import SimpleNamespace

import pytest
from django.db import connection
from hypothesis import HealthCheck, settings

from ingest.api import quota
from ingest.storage import activity

pytest_plugins = [
    "tests.support.browser",
    "tests.support.clock",
    "tests.support.people",
    "tests.support.receivers",
    "tests.support.server",
    "tests.support.work",
]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_QUICK_FOLDERS = ("cli", "engine", "replay", "transcripts", "wire")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Workers take whole files in this order. With the quick ones last, none is left to finish a slow one alone."""
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: (item.path.parent.name in _QUICK_FOLDERS, item.path))


@pytest.fixture(scope="session")
def django_db_keepdb(django_db_modify_db_settings):
    """On SQLite, Django finds its test database already migrated."""
    from tests.support.server import migrated_database  # not before pytest has loaded it as a plugin

    if on_sqlite := connection.vendor == "sqlite":
        shutil.copy(migrated_database(), connection.settings_dict["TEST"]["NAME"])
    return on_sqlite


@pytest.fixture(scope="module", autouse=True)
def spare_the_garbage_collector():
    """What outlives a file is mostly imported SDKs, and each full collection would take a second to walk them."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def forget_earlier_projects():
    """The process remembers these for a second by a project's id, which SQLite gives out again in the next test."""
    quota._readings.clear()
    activity._rejections.clear()


@pytest.fixture(autouse=True)
def seed_hash_keys(request, monkeypatch):
    """Hashes settle ties, so a test whose projects had random keys might fail once and never again."""
    monkeypatch.setattr(
        "ingest.models.projects.secrets", SimpleNamespace(token_bytes=Random(request.node.nodeid).randbytes)
    )


@pytest.fixture
def no_replay(monkeypatch):
    """For tests of analysis alone. The replay is paced apart, and finds steps in much of the made-up traffic."""
    monkeypatch.setattr("ingest.processing.replaying._Pass.run", lambda _: True)


@pytest.fixture
def first_layout(monkeypatch):
    """Blobs are stored as the first release stored them, which is what the migrations after it read."""

    def seal(data):
        return b"\1" + data if len(data) <= 500 else b"\2" + zlib.compress(data)

    monkeypatch.setattr("ingest.models.packing._seal", seal)
