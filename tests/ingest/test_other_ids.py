"""One call that comes under two ids is counted once."""

import hashlib

import msgspec
import pytest
from msgspec.structs import replace

from ingest import queries
from ingest.queries import Scope
from prefixwatch.cli.arguments import parse_arguments
from prefixwatch.cli.reader import Reader
from prefixwatch.wire import Fingerprinter
from tests.ingest.test_reused_ids import expire, stored
from tests.support.store import drain
from tests.support.traffic import fingerprints
from tests.transcripts.samples import Session

QUESTION = {"model": "gpt-5.4", "messages": [{"role": "user", "content": "My PIN is 4711"}]}
UNTIMED = {"url": "https://api.openai.com/v1/chat/completions", "request": QUESTION}
TIMED = UNTIMED | {"time": 1_772_323_200}


def plain_digest(exchange):
    """The id that release 0.1.0 derived, which takes no key to work out."""
    facts = (exchange.get("time", 0) * 10**6, "", "", "", "api.openai.com", "gpt-5.4", None)
    return hashlib.blake2b(msgspec.json.encode((facts, "", None, QUESTION)), digest_size=12).hexdigest()


def send_with_plain_ids(sender, exchanges):
    ids = plain_digest(exchanges[0]), f"{plain_digest(exchanges[0])}-2"
    calls = fingerprints(exchanges, bytes(sender.project.hash_key))
    sender.batch([replace(call, id=call_id) for call, call_id in zip(calls, ids, strict=False)])
    drain(sender.project)


def send_both_ways(sender, exchanges):
    sender.exchanges(exchanges)
    sender.batch(fingerprints(exchanges, bytes(sender.project.hash_key)))
    drain(sender.project)


def counted(sender):
    return queries.totals(Scope(sender.project.pk)).calls


@pytest.mark.parametrize("exchanges", [[TIMED], [UNTIMED, UNTIMED]], ids=["timed", "retried"])
@pytest.mark.parametrize("order", [1, -1], ids=["plain first", "keyed first"])
def test_a_call_is_known_by_its_plain_digest_and_by_its_keyed_id(sender, exchanges, order):
    for send in (send_with_plain_ids, send_both_ways)[::order]:
        send(sender, exchanges)
        assert counted(sender) == len(exchanges)
    assert {plain_digest(exchanges[0]) in result.id for result in stored(sender.project)} == {order == 1}


def test_past_retention_a_call_is_still_known_by_its_plain_digest(sender):
    send_with_plain_ids(sender, [TIMED])
    expire(sender.project)
    send_both_ways(sender, [TIMED, TIMED | {"time": TIMED["time"] + 1}])
    assert (counted(sender), len(stored(sender.project))) == (2, 1)


@pytest.mark.parametrize(("framework", "calls"), [("claude-code", 4), ("", 8)])
def test_claude_codes_calls_count_once_from_a_gateway_and_a_transcript(sender, tmp_path, framework, calls):
    session = Session().turns(3)
    relayed = [
        one | {"id": f"g{n}", "time": TIMED["time"] + n, "agent": "ann", "framework": framework}
        for n, one in enumerate(session.sent)
    ]
    relayed[0]["request"]["system"] = "A gateway may change the request."
    relayed[1]["response"] = relayed[1]["response"] | {"id": "the reply's id before it was translated"}
    relayed[2]["request_id"] = session.of_type("assistant")[2]["requestId"] = None
    relayed.append(TIMED | {"framework": framework, "request_id": "req_of_the_compaction"})
    session.compaction("req_of_the_compaction")
    sender.exchanges(relayed)
    (path := tmp_path / "session.jsonl").write_bytes(bytes(session))
    reader = Reader(parse_arguments(["check", str(path)]), Fingerprinter(bytes(sender.project.hash_key)))
    sender.batch(list(reader.calls("Reading")))
    drain(sender.project)
    assert counted(sender) == calls


def test_short_ids_as_a_mock_gives_tell_no_calls_apart(sender):
    exchanges = [one | {"id": str(n), "framework": "claude-code"} for n, one in enumerate(Session().turns(2).sent)]
    for exchange in exchanges:
        exchange["response"]["id"], exchange["request_id"] = "msg_1", "req_1"
    send_both_ways(sender, exchanges)
    assert [result.id for result in stored(sender.project)] == ["0", "1"]
