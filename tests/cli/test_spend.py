import pytest

from tests.cli.samples import har, har_entry
from tests.support.streams import hits_and_misses
from tests.transcripts.samples import SESSION, Session


def test_the_report_has_the_whole_bill_and_the_wait(cli, save):
    words = cli("check", save(hits_and_misses(40, extra_ms=2000))).words
    assert "Input cost $1.16" in words
    assert "Output cost $0.18 12,000 tokens Total spend $1.34 " in words
    assert "s longer to the first byte" in words
    assert "for 40 like calls that hit" in words
    assert "first byte" not in cli("check", save(hits_and_misses(40, extra_ms=0))).words


@pytest.mark.parametrize(("rates", "usd"), [("3,0.3/$20", 0.002), ("3,0.3,4,6/20", 0.002), ("6,0.6", 0.003)])
def test_an_output_price_follows_a_slash(cli, save, rates, usd):
    done = cli("check", "--json", "--price", f"claude-sonnet-4-6={rates}", save(hits_and_misses(1, extra_ms=0)))
    assert {result["output_usd"] for result in done.results} == {usd}


@pytest.mark.parametrize(
    ("timings", "ms"),
    [({"blocked": -1, "connect": 30, "ssl": 20, "send": 1.2, "wait": 400, "receive": 9000}, 431), ({"wait": 0}, None)],
)
def test_a_har_file_gives_the_time_to_the_first_byte(cli, save, timings, ms):
    call = hits_and_misses(1, extra_ms=0)[0]
    entry = har_entry(call, mimeType="text/event-stream", text=call["response"]) | {"timings": timings}
    assert cli("check", "--json", save(har([entry]), "trace.har")).results[0]["first_byte_ms"] == ms


def test_a_negative_time_to_the_first_byte_is_refused(cli, save):
    done = cli("check", save([hits_and_misses(1, extra_ms=0)[0] | {"first_byte_ms": -1}]))
    assert done.status == 2
    assert "`first_byte_ms`" in done.err


def test_a_bill_from_an_unknown_vertex_region_is_an_estimate(cli, save):
    session = Session(provider="vertex").turns(2)
    words = cli("check", save(bytes(session), f"{SESSION}.jsonl")).words
    assert all(f"{name} ~$" in words for name in ("Input cost", "Output cost", "Total spend"))
    assert "~ marks an estimate: a regional surcharge" in words
