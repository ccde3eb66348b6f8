import gc
import queue
import threading
import time
import tracemalloc
from email.utils import formatdate

import httpx
import pytest

import prefixwatch
from prefixwatch.hooks import outbox, registry, runtime, sender
from prefixwatch.schema.identity import REPORTED_HEADER
from prefixwatch.transport.dsn import parse_dsn
from prefixwatch.transport.relayed import project_mark
from prefixwatch.transport.requests import RequestFailed
from prefixwatch.transport.upload import upload
from prefixwatch.wire import Fingerprinter
from tests.hooks.collector import collecting, dsn_of
from tests.hooks.plain import URL, body, call, our_threads
from tests.support.services import free_port, wait_until


def answers(*first):
    remaining = list(first)
    return lambda batch: remaining.pop(0) if remaining else (202, {})


def test_a_call_is_left_to_a_gateway_only_if_that_reports_to_the_same_project(collector):
    def through_gateway_of(hash_key, model):
        reply = httpx.Response(200, json={}, headers={REPORTED_HEADER: project_mark(hash_key)})
        httpx.Client(transport=httpx.MockTransport(lambda _: reply)).post(URL, json=body(model=model))

    prefixwatch.init(collector.dsn)
    through_gateway_of(parse_dsn(collector.dsn).hash_key, "reported")
    through_gateway_of(b"another project", "unreported")
    assert [one.model for one in collector.flushed()] == ["unreported"]


def test_calls_leave_without_a_flush_in_batches_of_at_most_a_hundred(collector):
    prefixwatch.init(collector.dsn)
    for _ in range(250):
        call()

    wait_until(lambda: len(collector.calls) == 250, "the calls")
    assert max(len(batch.calls) for batch in collector.batches) <= 100
    assert len({sent.id for sent in collector.calls}) == 250


def test_fingerprinting_runs_off_the_callers_thread(collector, monkeypatch):
    threads, fingerprint = [], Fingerprinter.fingerprint
    spy = lambda *arguments: threads.append(threading.current_thread().name) or fingerprint(*arguments)  # noqa: E731
    monkeypatch.setattr(Fingerprinter, "fingerprint", spy)
    prefixwatch.init(collector.dsn)
    call()

    assert (len(collector.flushed()), threads) == (1, ["prefixwatch-fingerprint"])


def test_a_failed_batch_is_sent_again_unchanged_with_one_warning(collector, complaints, monkeypatch):
    monkeypatch.setattr(outbox, "_FIRST_PAUSE", 0.01)
    collector.respond = answers((500, {}), (503, {}))
    prefixwatch.init(collector.dsn)
    call()

    assert len(collector.flushed()) == 1
    assert [body for *_, body in collector.attempts] == [collector.attempts[0][2]] * 3
    assert len(complaints()) == 1


def test_a_batch_that_the_server_always_fails_on_does_not_block_later_ones(collector, monkeypatch):
    monkeypatch.setattr(outbox, "_FIRST_PAUSE", 0.01)
    monkeypatch.setattr(outbox, "_LONGEST_PAUSE", 0.04)
    collector.respond = lambda batch: (500 if batch.calls[0].agent == "cursed" else 202, {})
    for agent in ("cursed", "fine"):
        prefixwatch.init(collector.dsn, agent=agent)
        call()
        assert not prefixwatch.flush(0)

    assert [sent.agent for sent in wait_until(lambda: collector.calls, "the later batch")] == ["fine"]


def test_retry_after_is_obeyed_even_by_a_flush(collector):
    collector.respond = answers((429, {"Retry-After": "1"}))
    prefixwatch.init(collector.dsn)
    call()
    wait_until(lambda: prefixwatch.flush(0.05), "the retry")

    assert collector.attempts[1][0] - collector.attempts[0][0] >= 1


def test_retry_after_may_be_a_date(collector):
    collector.respond = answers((503, {"Retry-After": formatdate(time.time() + 200, usegmt=True)}))
    with pytest.raises(RequestFailed) as failure:
        upload(parse_dsn(collector.dsn), outbox.compress(outbox.encode_batch(())), 30)

    assert 150 < failure.value.retry_after <= 200


def test_a_batch_that_is_too_large_is_split_and_only_the_call_to_blame_is_dropped(collector):
    def respond(batch):
        return 413 if len(batch.calls) > 3 or any(sent.agent == "huge" for sent in batch.calls) else 202, {}

    collector.respond = respond
    prefixwatch.init(collector.dsn)
    for agent in [*"abcde", "huge", *"fgh"]:
        with prefixwatch.labels(agent=agent):
            call()

    assert [sent.agent for sent in collector.flushed()] == list("abcdefgh")
    assert collector.dropped == {"too_large": 1}


def test_a_key_that_the_server_refuses_warns_once_and_never_shows(server, complaints):
    prefixwatch.init(dsn_of(server.url))
    for _ in range(2):
        call()
        assert not prefixwatch.flush(30)

    [warning] = complaints()
    assert "401" in warning
    assert "Check the DSN" in warning
    assert "pwi_" not in warning


def test_refused_calls_are_reported_once_the_server_accepts_again(collector):
    collector.respond = answers((401, {}))
    prefixwatch.init(collector.dsn)
    call()
    assert not prefixwatch.flush(30)
    call()

    assert (len(collector.flushed()), collector.dropped) == (1, {"refused": 1})


def test_the_real_server_takes_a_report_of_drops(hooks_project, complaints, monkeypatch):
    monkeypatch.setattr(sender._fingerprinting, "_warned", False)
    prefixwatch.init(hooks_project.dsn)
    httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(400))).post(URL, content=b'{"messages": [')

    assert prefixwatch.flush(30)
    assert complaints() == ["Prefixwatch could not fingerprint a call. The application is not affected."]


@pytest.mark.parametrize("dsn", ["nonsense", "http://pwi_cut.00@127.0.0.1/project", 7])
def test_a_malformed_dsn_warns_once_and_patches_nothing(dsn, complaints, monkeypatch):
    send = httpx.Client.send
    prefixwatch.init(dsn)
    prefixwatch.init(dsn)

    assert httpx.Client.send is send
    assert ["DSN" in warning for warning in complaints()] == [True]


def test_with_no_dsn_nothing_happens(complaints):
    send, threads = httpx.Client.send, set(our_threads())
    prefixwatch.init()
    call()

    assert prefixwatch.flush()
    assert (httpx.Client.send, set(our_threads()) - threads, complaints()) == (send, set(), [])


def test_settings_come_from_the_environment_and_a_wrong_opt_in_sends_no_text(collector, monkeypatch, complaints):
    given = {"DSN": f" {collector.dsn}\n", "AGENT": "a", "RELEASE": "r", "ENVIRONMENT": "e", "TEXT": "yes"}
    for name, value in given.items():
        monkeypatch.setenv(f"PREFIXWATCH_{name}", value)
    prefixwatch.init(release="given")
    call()

    [sent] = collector.flushed()
    assert (sent.agent, sent.release, sent.environment, sent.history[0].text) == ("a", "given", "e", None)
    assert "sending no text" in complaints()[0]


def test_a_second_init_replaces_the_first(collector, monkeypatch):
    monkeypatch.setattr(runtime, "EXIT_TIMEOUT", 30)
    with collecting() as other:
        for dsn, agent in ((collector.dsn, "one"), (collector.dsn, "two"), (other.dsn, "three")):
            prefixwatch.init(dsn, agent=agent)
            call()
        assert [sent.agent for sent in other.flushed()] == ["three"]
    assert [sent.agent for sent in collector.calls] == ["one", "two"]


@pytest.mark.parametrize(("again", "calls"), [({"text": "none"}, 1), ({"dsn": ""}, 0), ({"dsn": "mistyped"}, 0)])
def test_a_second_init_withdraws_text_whatever_it_says_of_the_dsn(collector, again, calls):
    prefixwatch.init(collector.dsn, text="all")
    prefixwatch.init(**again)
    call()
    assert [sent.history[0].text for sent in collector.flushed()] == [None] * calls


def test_shutdown_delivers_and_undoes_everything(collector, monkeypatch):
    monkeypatch.setattr(runtime, "EXIT_TIMEOUT", 30)
    send, threads = httpx.Client.send, set(our_threads())
    prefixwatch.init(collector.dsn)
    call()
    prefixwatch.shutdown()
    call()

    assert httpx.Client.send is send
    wait_until(lambda: set(our_threads()) <= threads, "the threads to end")
    assert len(collector.calls) == 1


def test_shutdown_keeps_a_wrapper_that_another_library_added_later(collector):
    prefixwatch.init(collector.dsn)
    ours, seen = httpx.Client.send, []
    with pytest.MonkeyPatch.context() as theirs:
        theirs.setattr(httpx.Client, "send", lambda *args, **kwargs: seen.append(1) or ours(*args, **kwargs))
        prefixwatch.shutdown()
        call()
        prefixwatch.init(collector.dsn)
        call()
    httpx.Client.send = ours.__wrapped__

    assert (len(seen), len(collector.flushed())) == (2, 1)


@pytest.mark.parametrize("trouble", ["down", "hanging", "500"])
def test_calls_succeed_and_memory_stays_bounded_while_the_server_is_in_trouble(trouble, collector, monkeypatch):
    monkeypatch.setattr(outbox, "OUTBOX_BYTES", 5_000)
    collector.respond = lambda batch: (500, {})
    if trouble == "hanging":
        collector.awake.clear()
    prefixwatch.init(dsn_of(f"http://127.0.0.1:{free_port()}") if trouble == "down" else collector.dsn, text="none")

    tracemalloc.start()
    try:
        for _ in range(20):
            assert [call("word " * 40_000).status_code for _ in range(5)] == [200] * 5
            assert not prefixwatch.flush(0)
        wait_until(lambda: runtime._sender()._queue.empty(), "the fingerprints")
        gc.collect()  # httpx leaves each response in a cycle, with or without hooks
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()

    assert sum(trace.size for trace in snapshot.traces) < 5_000_000  # of the 20 MB that were sent
    with runtime._sender()._outbox._changed:
        assert runtime._sender()._outbox._bytes <= 5_000
    if trouble != "down":
        collector.respond = answers()
        collector.awake.set()
        assert len(collector.flushed()) + collector.dropped["undelivered"] == 100
        assert collector.dropped["undelivered"] > 0


def test_calls_that_outrun_fingerprinting_are_dropped_and_counted(collector, monkeypatch):
    monkeypatch.setattr(sender, "QUEUE_BYTES", 350_000)
    released, fingerprint = threading.Event(), Fingerprinter.fingerprint
    monkeypatch.setattr(Fingerprinter, "fingerprint", lambda *arguments: released.wait(30) and fingerprint(*arguments))
    prefixwatch.init(collector.dsn)
    for _ in range(10):
        call("x" * 100_000)
    released.set()

    assert (len(collector.flushed()), collector.dropped) == (3, {"queue_full": 7})


def test_the_sender_waits_on_the_queue_that_gevent_would_put_in_after_init(collector, monkeypatch):
    """The native queue would block every greenlet of the application, for good."""
    prefixwatch.init(collector.dsn)
    monkeypatch.setattr(queue, "SimpleQueue", queue.Queue)
    call()

    assert (type(runtime._sender()._queue), len(collector.flushed())) == (queue.Queue, 1)


def test_reporting_resumes_after_a_thread_could_not_be_started(collector):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    prefixwatch.init(collector.dsn)
    with pytest.MonkeyPatch.context() as exhausted:
        exhausted.setattr(threading.Thread, "start", refuse)
        assert call().status_code == 200
    call()

    assert len(collector.flushed()) == 1


def test_a_batch_lost_to_an_unforeseen_error_is_counted_and_fails_the_flush(collector):
    prefixwatch.init(collector.dsn)
    with pytest.MonkeyPatch.context() as broken:
        broken.setattr(outbox, "upload", lambda *_: 1 / 0)
        call()
        assert not prefixwatch.flush(30)
    call()

    assert (len(collector.flushed()), collector.dropped) == (1, {"undelivered": 1})


def test_an_address_that_cannot_be_encoded_is_a_failed_upload(collector):
    with pytest.raises(RequestFailed, match="cannot reach"):
        upload(parse_dsn(collector.dsn.replace("/project", "/caf\xe9/project")), b"", 30)


def test_text_that_was_opted_in_to_is_not_hoarded(collector, monkeypatch):
    monkeypatch.setattr(sender, "_REMEMBERED_MESSAGES", 1000)
    monkeypatch.setattr(outbox.Outbox, "put", lambda *_: None)
    prefixwatch.init(collector.dsn, text="all")
    tracemalloc.start()
    try:
        for number in range(60):
            call(f"{number} {'word ' * 20_000}")
        assert prefixwatch.flush(30)
        held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/prefixwatch/*")])
    finally:
        tracemalloc.stop()

    assert sum(trace.size for trace in held.traces) < 2_000_000  # of the 6 MB that were sent


def test_a_listener_that_joins_while_the_last_one_leaves_is_heard(monkeypatch):
    heard, undo = [], registry._patches.undo
    joining = threading.Thread(target=registry.connect, args=[heard.append])

    def slow_undo():
        joining.start()
        joining.join(0.2)
        undo()

    with monkeypatch.context() as racing, registry.listening(print):
        racing.setattr(registry._patches, "undo", slow_undo)
    joining.join()
    call()
    registry.disconnect(heard.append)

    assert len(heard) == 1
