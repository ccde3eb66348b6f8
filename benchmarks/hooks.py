"""What the hooks cost an agent: CPU time against the floor, and bytes sent per call.

Calls go through a real httpx client with an in-process transport, and batches to a sink in another process.
Usage: python benchmarks/hooks.py [FILE | --conversations N]
"""

import argparse
import json
import multiprocessing
import statistics
import time
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import msgspec
import workload

import prefixwatch
from prefixwatch.hooks.sender import BATCH_CALLS
from prefixwatch.schema.exchange import Exchange, parse_exchange
from prefixwatch.transport.dsn import format_dsn, join_key


class Figures(NamedTuple):
    calls: int
    floor: float
    caller: float
    """CPU seconds added to the calling thread."""
    total: float
    sent: int
    batches: int


class _Sink(BaseHTTPRequestHandler):
    sent = multiprocessing.Array("q", 2)

    def do_POST(self) -> None:
        self.sent[0] += len(self.rfile.read(int(self.headers["Content-Length"])))
        self.sent[1] += 1
        self.send_response(202)
        self.end_headers()
        self.wfile.write(b'{"accepted": 0}')

    def log_message(self, *args: Any) -> None:
        pass


def _replay(exchanges: list[Exchange], bodies: list[bytes]) -> tuple[float, float]:
    """The CPU seconds of this thread, and of the whole process."""
    replies = iter([bytes(exchange.response) for exchange in exchanges])
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, content=next(replies))))
    thread, process = time.thread_time(), time.process_time()
    for exchange, body in zip(exchanges, bodies, strict=True):
        with prefixwatch.labels(conversation=exchange.conversation, agent=exchange.agent, release=exchange.release):
            client.post(exchange.url, content=body)
    if not prefixwatch.flush(60):
        raise SystemExit("the sink did not take a batch")
    return time.thread_time() - thread, time.process_time() - process


def measure(lines: Iterable[bytes], dsn: str) -> Figures:
    """A batch at a time: the floor, the calls without hooks, and the calls with them."""
    _Sink.sent[:] = [0, 0]
    lines = iter(lines)
    calls, floor, caller, total = 0, 0.0, 0.0, 0.0
    while exchanges := [parse_exchange(line) for line in islice(lines, BATCH_CALLS)]:
        bodies = [msgspec.json.encode(exchange.request) for exchange in exchanges]
        floor += workload.floor(bodies)
        prefixwatch.init(dsn, patch=False)
        bare = _replay(exchanges, bodies)
        prefixwatch.init(dsn)
        hooked = _replay(exchanges, bodies)
        calls, caller, total = calls + len(bodies), caller + hooked[0] - bare[0], total + hooked[1] - bare[1]
    prefixwatch.shutdown()
    return Figures(calls, floor, caller, total, *_Sink.sent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, help="exchanges as JSON Lines; the standard workload if left out")
    parser.add_argument("--conversations", type=int, default=17)
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of this many")
    options = parser.parse_args()
    sink = HTTPServer(("127.0.0.1", 0), _Sink)
    multiprocessing.get_context("fork").Process(target=sink.serve_forever, daemon=True).start()
    dsn = format_dsn(f"http://127.0.0.1:{sink.server_port}", join_key("benchmark", bytes(16)), "benchmark")

    def run() -> Figures:
        if not options.file:
            return measure(workload.lines(options.conversations), dsn)
        with options.file.open("rb") as file:
            return measure(filter(bytes.strip, file), dsn)

    runs = [run() for _ in range(options.runs)]
    median = statistics.median
    report = {
        "calls": runs[0].calls,
        "floor, microseconds a call": round(median(run.floor / run.calls for run in runs) * 1e6),
        "added to the caller's thread, in floors (target 0.25)": round(median(r.caller / r.floor for r in runs), 3),
        "added in all, in floors (target 2)": round(median(run.total / run.floor for run in runs), 2),
        "added in all, microseconds a call": round(median(run.total / run.calls for run in runs) * 1e6),
        "bytes sent a call (target 2,000)": round(median(run.sent / run.calls for run in runs)),
        "calls a batch": round(median(run.calls / run.batches for run in runs)),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
