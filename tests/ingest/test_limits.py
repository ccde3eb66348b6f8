import io
import json
from datetime import timedelta

import msgspec
import pytest
from django.db.models import F
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.bombs import BOMBS, large_exchange
from ingest.api import bodies, density, quota
from ingest.models import Call
from tests.ingest.conftest import Sender
from tests.support.store import drain
from tests.support.traffic import Conversation

THREE = Conversation().steps(3).exchanges
VALUES = st.recursive(
    st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False) | st.text('\\",[{é') | st.just("x" * 300),
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text('\\",k'), inner),
)


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_with_its_reason(sender, name):
    bomb = BOMBS[name]
    answer = sender.post(bomb.make(), bomb.endpoint)
    assert (answer.status_code, bomb.reason in answer.json()["detail"]) == (bomb.status, True), answer.json()["detail"]
    assert sender.status()["pending"] == 0
    assert sender.tallies().keys() in ({"rejected"}, {"refused"})


def test_a_call_as_large_as_providers_take_is_accepted(sender):
    body = large_exchange(32)
    assert len(body) > 32_000_000
    assert sender.post(body).json()["accepted"] == 1


def test_a_body_that_says_it_is_too_large_is_refused_unread(sender):
    claim = {"CONTENT_LENGTH": str(bodies.MAX_INFLATED + 1), "wsgi.input": io.BytesIO()}
    assert sender.post(b"x", **claim).status_code == 413


def test_the_line_limit_is_exact(sender, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_LINES", 3)
    assert sender.exchanges(THREE).status_code == 202
    assert sender.exchanges(THREE + THREE[:1]).status_code == 413


def test_json_may_nest_as_deeply_as_is_stated(sender):
    nested = json.loads("[" * 200 + "]" * 200)
    chat = Conversation()
    chat.tools[0]["schema"]["examples"] = nested
    chat.history.append(("user", {"type": "other", "content": nested}))
    assert sender.exchanges([chat.step()]).json()["accepted"] == 1


def count_values(value):
    inner = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + sum(map(count_values, inner))


def count_marks(value):
    inner = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inner is None else max(1, len(inner)) + sum(map(count_marks, inner))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(VALUES, st.integers(1, 9))
def test_values_are_counted_without_decoding_them(value, chunk):
    value = [value, 0, 0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(density, "_CHUNK", chunk)
        for fewer in (0, 1):
            patch.setattr(density, "MAX_BATCH_VALUES", count_values(value) - fewer)
            patch.setattr(density, "MAX_JSON_VALUES", count_marks(value) - fewer)
            assert density.msgpack_is_too_dense(msgspec.msgpack.encode(value)) == bool(fewer)
            assert density.json_is_too_dense(json.dumps(value).encode()) == bool(fewer)


def test_a_full_backlog_gets_429_until_it_is_worked_off(sender, settings, monkeypatch):
    settings.PREFIXWATCH_MAX_BACKLOG = 3
    assert sender.exchanges(THREE).status_code == 202

    answers = [sender.exchanges(THREE) for _ in range(2)]

    assert [(answer.status_code, answer["Retry-After"]) for answer in answers] == [(429, "5")] * 2
    assert sender.tallies() == {"rejected": 2}
    assert Sender().exchanges(THREE).status_code == 202
    drain(sender.project)
    monkeypatch.setattr(quota, "_FRESH_SECONDS", 0)
    assert sender.exchanges(THREE).status_code == 202


def test_the_rate_counts_what_any_process_took_in_the_last_minute(sender, settings, monkeypatch):
    settings.PREFIXWATCH_MAX_CALLS_PER_MINUTE = 3
    monkeypatch.setattr(quota, "_FRESH_SECONDS", 0)  # so nothing is remembered in this process
    sender.exchanges(THREE[:2])
    drain(sender.project)
    first = Call.objects.earliest("pk")
    Call.objects.filter(pk=first.pk).delete()
    first.save()  # PostgreSQL now keeps it behind the other call of its batch, as it may any row
    assert sender.exchanges(THREE[2:]).status_code == 202

    answer = sender.exchanges(THREE)

    assert (answer.status_code, answer["Retry-After"]) == (429, "15")
    assert "3 calls in the last minute" in answer.json()["detail"]
    Call.objects.update(received_micros=F("received_micros") - timedelta(minutes=1) // timedelta(microseconds=1))
    assert sender.exchanges(THREE).status_code == 202
